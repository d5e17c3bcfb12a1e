//! The algorithms. Each works alone, and the engine runs the same code over its own words.

pub(crate) mod breaker;
pub(crate) mod bucket;
pub(crate) mod bulkhead;
#[cfg(feature = "hosted")]
pub(crate) mod charges;
#[cfg(feature = "hosted")]
pub(crate) mod group;
pub(crate) mod keyed;
#[cfg(feature = "hosted")]
pub mod keyed_window;
pub(crate) mod lease;
#[cfg(feature = "hosted")]
pub(crate) mod outbox;
pub(crate) mod rate;
pub(crate) mod retry;
pub(crate) mod shed;
pub(crate) mod tally;
pub(crate) mod tick_clock;
pub(crate) mod timeout;
pub mod waiters;
pub(crate) mod warm_up;
pub(crate) mod window;
