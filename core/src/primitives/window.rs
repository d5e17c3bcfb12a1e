//! The sliding window limit: at most N in any span of its interval, wherever that starts.

use crate::arithmetic::divide_wide;
use crate::atomic::{Pair, Pairs, compete, zero_pairs, zero_words};
use crate::limits::{MAX_BUCKETS, MILLISECOND_NS, is_duration};
#[cfg(feature = "hosted")]
use crate::primitives::charges::WindowCharges;
use crate::primitives::tally::{Head, Reading, Span, Stamping, Tally};
use crate::{ConfigError, Denied, Rate};

/// From 100,000 calls a second up, stamps are rounded up to a millisecond, which saves most calls
/// an atomic write. This is that rate's interval in ticks.
const ROUND_STAMPS_BELOW_TICKS: u64 = 20_000;

record! {
    /// A sliding window's settings, checked.
    pub struct WindowPolicy[5] {
        limit,
        interval_ns,
        bucket_ns,
        /// The time between calls at the full rate.
        interval_ticks,
        buckets,
    }
}

impl WindowPolicy {
    /// A window of `rate.period_ns`, in `buckets` parts, that admits `rate.count`.
    pub const fn new(rate: Rate, buckets: usize) -> Result<Self, ConfigError> {
        let interval_ticks = match rate.interval_ticks() {
            Ok(ticks) => ticks,
            Err(error) => return Err(error),
        };
        match bucket_ns(rate.period_ns, buckets) {
            Ok(bucket_ns) => Ok(Self {
                limit: rate.count,
                interval_ns: rate.period_ns,
                bucket_ns,
                interval_ticks,
                buckets: buckets as u64,
            }),
            Err(error) => Err(error),
        }
    }

    #[inline(always)]
    pub(crate) fn over<'a>(&self, head: &'a Head, buckets: &'a [Pair]) -> Window<'a> {
        let span = Span { interval_ns: self.interval_ns, bucket_ns: self.bucket_ns };
        // With a bucket for each call nothing may be lost, not even to rounding.
        let fast = self.interval_ticks <= ROUND_STAMPS_BELOW_TICKS && self.limit > self.buckets;
        Window {
            tally: Tally::new(head, buckets, span),
            stamping: Stamping::RoundedUp(if fast { MILLISECOND_NS } else { 1 }),
            limit: self.limit,
            #[cfg(feature = "hosted")]
            charges: None,
        }
    }
}

/// The width of one of a window's buckets. Rounded up, so that together they cover it.
pub(crate) const fn bucket_ns(window_ns: u64, buckets: usize) -> Result<u64, ConfigError> {
    if !is_duration(window_ns) {
        Err(ConfigError::Duration)
    } else if buckets == 0 || buckets > MAX_BUCKETS {
        Err(ConfigError::Buckets)
    } else {
        Ok(divide_wide((window_ns + buckets as u64 - 1) as u128, buckets as u64))
    }
}

/// A window limit over borrowed words.
#[derive(Clone, Copy)]
pub(crate) struct Window<'a> {
    pub(crate) tally: Tally<'a>,
    pub(crate) stamping: Stamping,
    pub(crate) limit: u64,
    #[cfg(feature = "hosted")]
    pub(crate) charges: Option<WindowCharges<'a>>,
}

impl Window<'_> {
    /// A reading with room for `cost`, and whether it took a scan to find the room.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(crate) fn check(&self, now_ns: u64, cost: u32) -> Result<(Reading, bool), Denied> {
        let room = self.limit.checked_sub(cost.into()).ok_or(Denied::NEVER)?;
        let reading = self.tally.read();
        if reading.count() <= room {
            return Ok((reading, false));
        }
        #[cfg(feature = "hosted")]
        if let Some(charges) = self.charges.filter(|charges| charges.matter(now_ns)) {
            return charges.check(self.tally, now_ns, room).map(|reading| (reading, true));
        }
        match self.tally.scan(now_ns, room) {
            (reading, _) if reading.count() <= room => Ok((reading, true)),
            (_, ready_ns) => Err(Denied::until(ready_ns, now_ns)),
        }
    }

    /// Checks and counts in one atomic step.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(crate) fn take(&self, now_ns: u64, cost: u32) -> Result<(), Denied> {
        while !self.try_count(self.check(now_ns, cost)?, now_ns, cost) {}
        Ok(())
    }

    /// Counts a call that `check` found room for. False if another call came between.
    #[inline(always)]
    pub(crate) fn try_count(
        &self,
        (reading, scanned): (Reading, bool),
        now_ns: u64,
        cost: u32,
    ) -> bool {
        if cost == 0 {
            // A stamp with no call under it would keep earlier calls in the window.
            return true;
        }
        self.tally.advance(now_ns, self.stamping);
        if scanned {
            self.tally.forget(reading.expired);
        }
        compete(self.tally.total, reading.total, reading.total.wrapping_add(cost.into()))
    }

    /// The cost that counts at `now_ns`.
    pub(crate) fn count(&self, now_ns: u64) -> u64 {
        #[cfg(feature = "hosted")]
        if let Some(charges) = self.charges.filter(|charges| charges.matter(now_ns)) {
            return charges.scan(self.tally, now_ns, 0).1;
        }
        self.tally.count(now_ns)
    }

    pub(crate) fn record(&self, now_ns: u64, amount: u64) {
        if amount != 0 {
            self.tally.record(now_ns, self.stamping, amount);
        }
    }
}

/// One try at [`Window::check`], or at [`Window::take`] if it `takes`, that needs no bucket: the
/// quick count leaves room, and the latest stamp covers the call.
#[cfg(feature = "hosted")]
#[inline(always)]
pub(crate) fn passes_quickly(head: &Head, limit: u64, now_ns: u64, cost: u32, takes: bool) -> bool {
    let tally = Tally::new(head, &[], Span { interval_ns: 0, bucket_ns: 0 });
    let (reading, cost) = (tally.read(), u64::from(cost));
    limit.checked_sub(cost).is_some_and(|room| reading.count() <= room)
        && (!takes
            || !tally.is_behind(now_ns, Stamping::RoundedUp(1))
                && compete(tally.total, reading.total, reading.total.wrapping_add(cost)))
}

/// A limit of N calls in any span of an interval, kept in a circular array of buckets.
///
/// Even traffic at the limit loses at most one bucket's share, and nothing when N is at most the
/// number of buckets. A stamp older than one already admitted counts as that later time.
#[derive(Debug)]
pub struct SlidingWindow<Buckets = Pairs<20>> {
    pub(crate) policy: WindowPolicy,
    head: Head,
    buckets: Buckets,
}

impl SlidingWindow {
    const_fn! {
        /// A window of 20 buckets.
        pub fn new(rate: Rate) -> Result<Self, ConfigError> {
            Self::with_buckets(rate)
        }
    }
}

impl<const BUCKETS: usize> SlidingWindow<Pairs<BUCKETS>> {
    const_fn! {
        /// A window with as many buckets as its type has.
        pub fn with_buckets(rate: Rate) -> Result<Self, ConfigError> {
            match WindowPolicy::new(rate, BUCKETS) {
                Ok(policy) => Ok(Self { policy, head: zero_words(), buckets: zero_pairs() }),
                Err(error) => Err(error),
            }
        }
    }
}

impl<Buckets: AsRef<[Pair]>> SlidingWindow<Buckets> {
    /// A window over the caller's zeroed buckets.
    pub fn with_storage(rate: Rate, buckets: Buckets) -> Result<Self, ConfigError> {
        let policy = WindowPolicy::new(rate, buckets.as_ref().len())?;
        Ok(Self { policy, head: zero_words(), buckets })
    }

    #[inline(always)]
    pub(crate) fn window(&self) -> Window<'_> {
        self.policy.over(&self.head, self.buckets.as_ref())
    }

    /// Counts `cost` calls if they fit.
    #[inline]
    pub fn take(&self, now_ns: u64, cost: u32) -> Result<(), Denied> {
        self.window().take(now_ns, cost)
    }

    /// Counts `amount` calls whether or not they fit.
    pub fn record(&self, now_ns: u64, amount: u32) {
        self.window().record(now_ns, amount.into());
    }

    /// The calls that still count at `now_ns`.
    pub fn count(&self, now_ns: u64) -> u64 {
        self.window().tally.count(now_ns)
    }
}
