//! Every decision that libresilience makes, with no operating system, allocator, clock or float.
//!
//! The primitives each work alone, in a `static` if you like. The [`engine`] composes the same
//! code by rule over one array of [`Word`]s. Time is always an argument: nanoseconds on any
//! monotonic clock, up to [`limits::MAX_TIME_NS`]. Stamps may arrive out of order.
//!
//! ```
//! use resilience_core::{Rate, TokenBucket, checked};
//!
//! static UPLINK: TokenBucket = checked!(TokenBucket::new(Rate::per_second(10), 2));
//!
//! assert!(UPLINK.take(0, 2).is_ok());
//! assert_eq!(UPLINK.take(0, 1).unwrap_err().retry_after_ns(), Some(100_000_000));
//! assert!(UPLINK.take(100_000_000, 1).is_ok());
//! ```
#![no_std]
#![deny(unsafe_code)]
#![deny(
    clippy::expect_used,
    clippy::float_arithmetic,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

#[macro_use]
mod atomic;

mod arithmetic;
pub mod engine;
mod error;
pub mod histogram;
mod key;
mod key_table;
pub mod limits;
mod primitives;
mod priority;
mod readings;

pub use atomic::{Pair, Pairs, Word};
pub use error::{ConfigError, Denied};
pub use key::Key;
pub use primitives::breaker::{
    Breaker, BreakerConfig, BreakerPolicy, BreakerState, Force, Outcome, Ticket, Transition, Trip,
};
pub use primitives::bucket::{BucketLevel, BucketPolicy, Pacer, TokenBucket};
pub use primitives::bulkhead::{Bulkhead, BulkheadPolicy, Seat, Sizing};
#[cfg(feature = "hosted")]
pub use primitives::charges::Charge;
pub use primitives::keyed::{KeyDenied, KeyedBucket};
#[cfg(feature = "hosted")]
pub use primitives::keyed_window;
#[cfg(feature = "hosted")]
pub use primitives::lease::{Heard, LEASE_WORDS, Lease, LeaseReport, REPORT_INTERVAL_NS, Renewal};
pub use primitives::line::{Line, LineId};
#[cfg(feature = "hosted")]
pub use primitives::outbox::{AGE_PARTS, KeyChange, KeyNote, Outbox, Overflow};
pub use primitives::rate::Rate;
pub use primitives::retry::{Backoff, GiveUp, RetryBudget, RetryPolicy, RetryRequest};
#[cfg(feature = "hosted")]
pub use primitives::throttle::ThrottlePolicy;
pub use primitives::tick_clock::TickClock;
pub use primitives::timeout::TimeoutPolicy;
#[cfg(feature = "hosted")]
pub use primitives::waiters;
pub use primitives::warm_up::{WarmUp, Warming};
pub use primitives::window::{SlidingWindow, WindowPolicy};
pub use priority::Priority;
pub use readings::{Readings, Signal};

/// Unwraps a constructor's result while compiling, so that a bad setting fails the build.
#[macro_export]
macro_rules! checked {
    ($constructed:expr) => {
        const {
            match $constructed {
                Ok(value) => value,
                Err(error) => panic!("{}", error.message()),
            }
        }
    };
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/primitives.md")]
struct Manual;
