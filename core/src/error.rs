//! Why a setting or a call was turned down.

use core::fmt;

use crate::limits::MAX_TIME_NS;

/// A setting outside the [`limits`](crate::limits).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigError {
    /// See [`message`](Self::message).
    Rate,
    /// See [`message`](Self::message).
    Burst,
    /// See [`message`](Self::message).
    Duration,
    /// See [`message`](Self::message).
    Buckets,
    /// See [`message`](Self::message).
    ColdFactor,
    /// See [`message`](Self::message).
    Threshold,
    /// See [`message`](Self::message).
    Probes,
    /// See [`message`](Self::message).
    InFlight,
    /// See [`message`](Self::message).
    Attempts,
    /// See [`message`](Self::message).
    Capacity,
}

impl ConfigError {
    /// The range that the setting must be in.
    pub const fn message(self) -> &'static str {
        match self {
            Self::Rate => "a rate must be above zero and at most 10^9 a second",
            Self::Burst => "a burst must be at least 1, and refill within 31 years",
            Self::Duration => "a duration must be between 1 ms and 31 years",
            Self::Buckets => "a window must have 1 to 1000 buckets",
            Self::ColdFactor => "a cold factor must be between 2 and 100",
            Self::Threshold => "a threshold must be one that some calls reach and others do not",
            Self::Probes => "a breaker must have 1 to 31 probes",
            Self::InFlight => "a bulkhead holds at most 1,000,000 calls",
            Self::Attempts => "a retry rule must allow at least 1 attempt",
            Self::Capacity => "a capacity is out of range, or the memory is too small for it",
        }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message())
    }
}

impl core::error::Error for ConfigError {}

/// A primitive's refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Denied(u64);

impl Denied {
    /// Waiting will not help.
    pub(crate) const NEVER: Self = Self(u64::MAX);

    pub(crate) const fn after(wait_ns: u64) -> Self {
        Self(wait_ns)
    }

    pub(crate) fn until(ready_ns: u64, now_ns: u64) -> Self {
        Self(ready_ns.saturating_sub(now_ns.min(MAX_TIME_NS)))
    }

    /// When to try again. `None` if waiting will not help, as for a cost that can never fit.
    pub const fn retry_after_ns(self) -> Option<u64> {
        if self.0 == u64::MAX { None } else { Some(self.0) }
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.retry_after_ns() {
            Some(wait_ns) => write!(formatter, "refused; retry after {wait_ns} ns"),
            None => formatter.write_str("refused; waiting will not help"),
        }
    }
}

impl core::error::Error for Denied {}
