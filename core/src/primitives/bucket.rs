//! The token bucket and the leaky bucket: one algorithm (GCRA) on one word.
//!
//! The word holds the time at which the bucket is full again. A refusal writes nothing.

use crate::arithmetic::{mul_div, plus, times};
use crate::atomic::{Acquire, Word, compete};
use crate::limits::{MAX_DURATION_NS, MAX_TIME_NS};
use crate::primitives::rate::{Ticks, halves};
use crate::{ConfigError, Denied, Rate};

/// The word's lowest bit tells which of two successive policies its debt was priced under.
pub(crate) const PARITY_BIT: u64 = 1;
const MAX_HALVES: u64 = 2 * (MAX_TIME_NS + MAX_DURATION_NS);

/// When a bucket is full again, in half-nanoseconds.
#[inline(always)]
pub(crate) const fn full_at(word: u64) -> u64 {
    word >> 1
}

#[inline(always)]
pub(crate) fn word_for(full_at: u64) -> u64 {
    full_at.min(MAX_HALVES) << 1
}

/// What a call asks of a bucket.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) now_ns: u64,
    pub(crate) cost: u32,
    /// The longest that this call will wait, if the policy allows as much.
    pub(crate) max_wait_ns: u64,
    /// What a cold limiter adds to the price. The next call pays it.
    pub(crate) surcharge_ticks: u64,
}

impl Request {
    #[inline(always)]
    pub(crate) const fn new(now_ns: u64, cost: u32, max_wait_ns: u64) -> Self {
        Self { now_ns, cost, max_wait_ns, surcharge_ticks: 0 }
    }
}

/// How full a bucket is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BucketLevel {
    /// Whole tokens that can be taken now.
    pub remaining: u64,
    /// The time until it is full.
    pub reset_after_ns: u64,
}

record! {
    /// A bucket's settings, checked and converted to ticks.
    pub struct BucketPolicy[5] {
        interval_ticks,
        capacity_ticks,
        skip,
        stretch,
        max_wait_ns,
    }
}

impl BucketPolicy {
    /// A bucket that holds `burst` tokens, where a call may be told to wait up to `max_wait_ns`.
    #[cfg_attr(not(target_has_atomic = "64"), inline(always))]
    pub const fn new(rate: Rate, burst: u64, max_wait_ns: u64) -> Result<Self, ConfigError> {
        let interval_ticks = match rate.interval_ticks() {
            Ok(ticks) => ticks,
            Err(error) => return Err(error),
        };
        let capacity_ticks = times(interval_ticks, burst);
        if burst == 0 || capacity_ticks > 2 * MAX_DURATION_NS {
            return Err(ConfigError::Burst);
        }
        let room_ns = MAX_DURATION_NS - capacity_ticks / 2;
        let max_wait_ns = if max_wait_ns < room_ns { max_wait_ns } else { room_ns };
        let Ticks { skip, stretch } = Ticks::new(rate, interval_ticks);
        Ok(Self { interval_ticks, capacity_ticks, skip, stretch, max_wait_ns })
    }

    #[inline(always)]
    pub(crate) const fn ticks(&self) -> Ticks {
        Ticks { skip: self.skip, stretch: self.stretch }
    }

    /// The word after a call is admitted, and how long the call must wait.
    #[inline(always)]
    pub(crate) fn decide(&self, word: u64, request: Request) -> Result<(u64, u64), Denied> {
        let (full, price, fits) = self.spend(word, request.now_ns, request.cost);
        let wait_ns =
            if fits { 0 } else { self.wait_ns(full - self.capacity_ticks, price, request)? };
        Ok((word_for(self.ticks().start_of(plus(full, request.surcharge_ticks))), wait_ns))
    }

    /// The word after a call is admitted, if it need not wait.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(crate) fn decide_at_once(&self, word: u64, now_ns: u64, cost: u32) -> Option<u64> {
        let (full, _, fits) = self.spend(word, now_ns, cost);
        // What fits the bucket is within the bounds of a word.
        fits.then(|| self.ticks().start_of(full) << 1)
    }

    /// The tick at which the bucket is full again after a call, the call's price, and whether the
    /// bucket holds that.
    #[inline(always)]
    fn spend(&self, word: u64, now_ns: u64, cost: u32) -> (u64, u64, bool) {
        let ticks = self.ticks();
        let (now, price) = (ticks.at(halves(now_ns)), times(self.interval_ticks, cost.into()));
        let full = plus(ticks.at(full_at(word)).max(now), price);
        (full, price, full - now <= self.capacity_ticks)
    }

    #[inline(always)]
    fn wait_ns(&self, ready_tick: u64, price: u64, request: Request) -> Result<u64, Denied> {
        let (ticks, now_ns) = (self.ticks(), request.now_ns.min(MAX_TIME_NS));
        let allowed_ns = self.max_wait_ns.min(request.max_wait_ns);
        let wait_ns = ticks.start_ns(ready_tick).saturating_sub(now_ns);
        if wait_ns <= allowed_ns {
            return Ok(wait_ns);
        }
        // A cost above the burst waits even in a full bucket, and that wait alone may be too long.
        if price > self.capacity_ticks {
            let retry_ns = plus(now_ns, wait_ns - allowed_ns).min(MAX_TIME_NS);
            let turn = plus(ticks.at(halves(retry_ns)), price - self.capacity_ticks);
            if ticks.start_ns(turn).saturating_sub(retry_ns) > allowed_ns {
                return Err(Denied::NEVER);
            }
        }
        Err(Denied::after(wait_ns - allowed_ns))
    }

    /// Checks and takes in one atomic step, and returns the wait.
    #[inline(always)]
    pub(crate) fn take(&self, state: &Word, request: Request) -> Result<u64, Denied> {
        loop {
            // Acquire pairs with `compete`; the word is the whole state.
            let word = state.load(Acquire);
            let (next, wait_ns) = self.decide(word, request)?;
            if compete(state, word, next) {
                return Ok(wait_ns);
            }
        }
    }

    fn debt_ticks(&self, word: u64, now_ns: u64) -> u64 {
        let ticks = self.ticks();
        ticks.at(full_at(word)).saturating_sub(ticks.at(halves(now_ns)))
    }

    /// Tokens taken and not yet refilled, rounded up.
    pub(crate) fn used(&self, word: u64, now_ns: u64) -> u64 {
        self.debt_ticks(word, now_ns).div_ceil(self.interval_ticks.max(1))
    }

    /// The word of a bucket that lacks `debt_ticks`.
    pub(crate) fn owing(&self, debt_ticks: u64, now_ns: u64) -> u64 {
        let ticks = self.ticks();
        let now = ticks.at(halves(now_ns));
        word_for(ticks.start_of(now.saturating_add(debt_ticks)))
    }

    /// Restates a word of the `prior` policy under this one. The same tokens stay owed, so new
    /// settings give no free burst; calls that are already waiting keep their turns.
    ///
    /// What is owed above the burst refills at the quicker of the two rates, or a much lower limit
    /// could refuse everything for days.
    #[cold]
    pub(crate) fn rescale(&self, prior: &Self, word: u64, now_ns: u64) -> u64 {
        let debt = prior.debt_ticks(word, now_ns);
        if debt == 0 {
            return word & !PARITY_BIT;
        }
        let at_new_rate = |ticks| mul_div(ticks, self.interval_ticks, prior.interval_ticks);
        let (owed, at_prior_rate) = if self.interval_ticks > prior.interval_ticks {
            let fits =
                debt.min(mul_div(self.capacity_ticks, prior.interval_ticks, self.interval_ticks));
            (at_new_rate(fits), debt - fits)
        } else {
            let within = debt.min(prior.capacity_ticks);
            let queue = (debt - within).min(halves(prior.max_wait_ns));
            // The rest may be tokens of this very rate, which the other branch once left as time.
            let restored = plus(at_new_rate(within), debt - within - queue);
            (at_new_rate(debt - queue).max(restored.min(self.capacity_ticks)), queue)
        };
        word_for(plus(full_at(self.owing(owed, now_ns)), prior.ticks().start_of(at_prior_rate)))
    }

    /// The longest that a bucket can stay in debt after its last call.
    pub(crate) fn horizon_ns(&self) -> u64 {
        self.ticks().start_ns(self.capacity_ticks).saturating_add(self.max_wait_ns)
    }

    pub(crate) fn level(&self, word: u64, now_ns: u64) -> BucketLevel {
        let spare_ticks = self.capacity_ticks.saturating_sub(self.debt_ticks(word, now_ns));
        BucketLevel {
            remaining: mul_div(spare_ticks, 1, self.interval_ticks),
            reset_after_ns: full_at(word).div_ceil(2).saturating_sub(now_ns.min(MAX_TIME_NS)),
        }
    }
}

/// A token bucket: admits at most burst + rate x time. It starts full.
#[derive(Debug)]
pub struct TokenBucket(pub(crate) Pacer);

impl TokenBucket {
    const_fn! {
        /// A bucket that refills at `rate` and holds `burst` tokens.
        pub fn new(rate: Rate, burst: u64) -> Result<Self, ConfigError> {
            match Pacer::new(rate, burst, 0) {
                Ok(pacer) => Ok(Self(pacer)),
                Err(error) => Err(error),
            }
        }
    }

    /// Takes `cost` tokens if they are there.
    #[inline]
    pub fn take(&self, now_ns: u64, cost: u32) -> Result<(), Denied> {
        self.0.reserve_within(now_ns, cost, 0).map(drop)
    }

    /// How full it is.
    pub fn level(&self, now_ns: u64) -> BucketLevel {
        self.0.level(now_ns)
    }
}

/// A leaky bucket: spaces calls evenly, and tells each how long to wait for its turn.
#[derive(Debug)]
pub struct Pacer {
    pub(crate) policy: BucketPolicy,
    pub(crate) state: Word,
}

impl Pacer {
    const_fn! {
        /// A pacer that lets `burst` calls go at once after a pause, and refuses a call that
        /// would wait longer than `max_wait_ns`.
        #[inline(always)]
        pub fn new(rate: Rate, burst: u64, max_wait_ns: u64) -> Result<Self, ConfigError> {
            match BucketPolicy::new(rate, burst, max_wait_ns) {
                Ok(policy) => Ok(Self { policy, state: Word::new(0) }),
                Err(error) => Err(error),
            }
        }
    }

    /// Reserves a turn, and returns the nanoseconds to wait for it.
    #[inline]
    pub fn reserve(&self, now_ns: u64, cost: u32) -> Result<u64, Denied> {
        self.reserve_within(now_ns, cost, u64::MAX)
    }

    /// Like [`reserve`](Self::reserve), for a call that can wait no longer than `max_wait_ns`.
    #[cfg_attr(target_has_atomic = "64", inline)]
    #[cfg_attr(not(target_has_atomic = "64"), inline(always))]
    pub fn reserve_within(&self, now_ns: u64, cost: u32, max_wait_ns: u64) -> Result<u64, Denied> {
        self.policy.take(&self.state, Request::new(now_ns, cost, max_wait_ns))
    }

    /// How full it is.
    pub fn level(&self, now_ns: u64) -> BucketLevel {
        // Acquire pairs with `compete` in `take`.
        self.policy.level(self.state.load(Acquire), now_ns)
    }
}
