//! What the engine has seen, as values, JSON and metrics.

pub(crate) mod events;
mod json;
pub(crate) mod metrics;
pub(crate) mod stats;
pub(crate) mod text;
