//! A call, from its request to its end.

pub(super) mod admit;
pub(super) mod advice;
pub(super) mod arrival;
pub(super) mod finish;
#[cfg(feature = "hosted")]
pub(super) mod footprint;
mod overdue;
mod pin;
pub(super) mod platform;
pub(super) mod policy;
#[cfg(feature = "hosted")]
pub(super) mod quota;
mod recover;
pub(super) mod request;
mod upkeep;
#[cfg(feature = "hosted")]
pub(super) mod usual;
#[cfg(feature = "hosted")]
mod usual_end;
pub(super) mod verdict;
