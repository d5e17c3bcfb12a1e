//! A call, from its request to its end.

pub(super) mod admit;
pub(super) mod advice;
pub(super) mod arrival;
pub(super) mod booking;
pub(super) mod direction;
pub(super) mod finish;
#[cfg(feature = "hosted")]
pub(super) mod forms;
#[cfg(feature = "hosted")]
pub(super) mod nested;
mod overdue;
#[cfg(feature = "hosted")]
mod pass;
mod pin;
pub(super) mod platform;
pub(super) mod policy;
#[cfg(feature = "hosted")]
mod progress;
#[cfg(feature = "hosted")]
pub(super) mod quota;
mod recover;
pub(super) mod request;
#[cfg(feature = "hosted")]
pub(super) mod resolved;
#[cfg(feature = "hosted")]
mod routine;
#[cfg(feature = "hosted")]
mod routine_end;
mod stopwatch;
mod upkeep;
pub(super) mod verdict;
