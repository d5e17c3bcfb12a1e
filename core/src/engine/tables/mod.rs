//! The engine's tables. Each hides its words behind a type.

pub(super) mod arena;
#[cfg(feature = "hosted")]
pub(super) mod expiring;
pub(super) mod header;
pub(super) mod holds;
pub(super) mod keys;
pub(super) mod layout;
pub(super) mod origins;
pub(super) mod permit_pool;
pub(super) mod permits;
pub(super) mod plan;
pub(super) mod resources;
pub(super) mod rows;
#[cfg(feature = "hosted")]
pub(super) mod sparse_rows;
