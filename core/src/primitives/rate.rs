//! Rates, and the ticks in which a rate's interval is a whole number.

use crate::ConfigError;
use crate::arithmetic::{divide_wide, scale};
use crate::limits::{MAX_DURATION_NS, MAX_TIME_NS, SECOND_NS};

/// `count` calls in each `period_ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// Calls in one period.
    pub count: u64,
    /// The period.
    pub period_ns: u64,
}

impl Rate {
    /// `count` calls in each `period_ns`.
    pub const fn new(count: u64, period_ns: u64) -> Self {
        Self { count, period_ns }
    }

    /// `count` calls a second.
    pub const fn per_second(count: u64) -> Self {
        Self::new(count, SECOND_NS)
    }

    /// `count` calls a minute.
    pub const fn per_minute(count: u64) -> Self {
        Self::new(count, 60 * SECOND_NS)
    }

    /// The time between calls in whole half-nanoseconds, which is also its length in ticks.
    #[cfg_attr(not(target_has_atomic = "64"), inline(always))]
    pub(crate) const fn interval_ticks(self) -> Result<u64, ConfigError> {
        if self.count == 0 || self.count > self.period_ns || self.period_ns > MAX_DURATION_NS {
            return Err(ConfigError::Rate);
        }
        Ok(divide_wide(2 * self.period_ns as u128, self.count))
    }
}

/// A time in half-nanoseconds, the unit of every stored bucket.
#[cfg_attr(target_has_atomic = "64", inline(always))]
#[cfg_attr(not(target_has_atomic = "64"), inline(never))]
pub(crate) fn halves(time_ns: u64) -> u64 {
    2 * time_ns.min(MAX_TIME_NS)
}

/// Converts between half-nanoseconds and one rate's ticks.
///
/// An interval rounded to any fixed unit would drift. A tick is therefore a little longer than
/// half a nanosecond, so that the interval is a whole number of them: now and then a
/// half-nanosecond passes without a tick. Buckets count in ticks and store half-nanoseconds. That
/// loses nothing, and lets anyone see that a bucket is full without knowing its rate.
#[derive(Clone, Copy)]
pub(crate) struct Ticks {
    /// The share of half-nanoseconds that start no tick, in units of 2^-64.
    pub(crate) skip: u64,
    /// Extra half-nanoseconds for each tick, in units of 2^-64.
    pub(crate) stretch: u64,
}

impl Ticks {
    #[cfg_attr(not(target_has_atomic = "64"), inline(always))]
    pub(crate) const fn new(rate: Rate, interval_ticks: u64) -> Self {
        let period = 2 * rate.period_ns;
        let left_over = period - interval_ticks * rate.count;
        let skip = divide_wide((left_over as u128) << 64, period);
        // Derived from the rounded `skip`, so that `start_of` is never more than one short.
        let stretch = match skip {
            0 => 0,
            _ => divide_wide((skip as u128) << 64, skip.wrapping_neg()),
        };
        Self { skip, stretch }
    }

    /// The tick that a half-nanosecond falls in.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    #[cfg_attr(not(target_has_atomic = "64"), inline(never))]
    pub(crate) const fn at(self, halves: u64) -> u64 {
        if self.skip == 0 { halves } else { halves - scale(halves, self.skip) }
    }

    /// The first half-nanosecond of a tick.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(crate) const fn start_of(self, tick: u64) -> u64 {
        if self.skip == 0 {
            return tick;
        }
        let estimate = tick.saturating_add(scale(tick.saturating_sub(1), self.stretch));
        estimate.saturating_add((self.at(estimate) < tick) as u64)
    }

    /// The first whole nanosecond at or after the start of a tick.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(crate) const fn start_ns(self, tick: u64) -> u64 {
        self.start_of(tick).div_ceil(2)
    }
}
