//! Warm-up: a limit starts at a fraction of its rate, speeds up under load and cools when idle.
//!
//! The curve is Guava's: a call's interval falls in a straight line from cold factor x interval
//! to the plain interval as calls are admitted. Warmth is kept as the time that those calls take
//! at the full rate, so it means the same after the rate changes.
//!
//! Warmth only ever slows a limit down, so its words are advisory and every access is Relaxed.

use crate::arithmetic::mul_div;
use crate::atomic::{Pair, Relaxed, Word, replace, zero_words};
use crate::limits::{MAX_BUCKETS, MAX_COLD_FACTOR, MAX_TIME_NS, SECOND_NS, is_duration};
use crate::primitives::bucket::Request;
use crate::primitives::rate::halves;
use crate::primitives::window::Window;
use crate::{BucketPolicy, ConfigError, Denied, Pacer, SlidingWindow, TokenBucket, WindowPolicy};

/// Warmth when the current period began, when that was, and the calls admitted since.
pub(crate) type WarmthWords = [Word; 3];

record! {
    /// A warm-up curve.
    pub struct WarmUp[2] {
        /// The warmth at which the limit reaches its rate, in half-nanoseconds.
        full_warmth,
        cold_factor,
    }
}

impl WarmUp {
    /// A curve from rate / `cold_factor` to the full rate, which takes `period_ns` under load.
    pub const fn new(period_ns: u64, cold_factor: u32) -> Result<Self, ConfigError> {
        if !is_duration(period_ns) {
            return Err(ConfigError::Duration);
        }
        if cold_factor < 2 || cold_factor > MAX_COLD_FACTOR {
            return Err(ConfigError::ColdFactor);
        }
        let cold_factor = cold_factor as u64;
        Ok(Self { full_warmth: 4 * period_ns / (1 + cold_factor), cold_factor })
    }

    pub(crate) fn of_bucket<'a>(self, words: &'a WarmthWords, policy: &BucketPolicy) -> Warmth<'a> {
        self.over(words, policy.interval_ticks, 0)
    }

    pub(crate) fn of_window<'a>(self, words: &'a WarmthWords, policy: &WindowPolicy) -> Warmth<'a> {
        self.over(words, policy.interval_ticks, policy.interval_ns)
    }

    #[cfg(feature = "hosted")]
    pub(crate) fn of_keyed_window<'a>(
        self,
        words: &'a WarmthWords,
        policy: &crate::keyed_window::KeyedWindowPolicy,
    ) -> Warmth<'a> {
        let interval_ticks = policy.period_ns.saturating_mul(2) / policy.limit.max(1);
        self.over(words, interval_ticks, policy.period_ns)
    }

    fn over(self, words: &WarmthWords, interval_ticks: u64, window_ns: u64) -> Warmth<'_> {
        let cold_interval = interval_ticks.saturating_mul(self.cold_factor);
        // Long enough that a cold limit under load admits a call in every period.
        let period = halves(window_ns.max(SECOND_NS)).max(cold_interval);
        Warmth { curve: self, words, interval_ticks, cold_interval, period }
    }
}

/// One limit's warmth. Times are in half-nanoseconds.
#[derive(Clone, Copy)]
pub(crate) struct Warmth<'a> {
    curve: WarmUp,
    words: &'a WarmthWords,
    interval_ticks: u64,
    cold_interval: u64,
    /// The span over which traffic is judged heavy or light.
    period: u64,
}

impl Warmth<'_> {
    fn after(&self, warmth: u64, calls: u64) -> u64 {
        let gained = calls.saturating_mul(self.interval_ticks);
        warmth.saturating_add(gained).min(self.curve.full_warmth)
    }

    /// Whether a period's calls reach 0.8 of the cold rate, rounded down to whole calls.
    fn is_busy(&self, calls: u64) -> bool {
        calls != 0
            && calls.saturating_add(1).saturating_mul(self.cold_interval) > self.period / 5 * 4
    }

    /// The warmth once a period with `calls` in it has ended, `elapsed` after it began.
    fn cooled(&self, warmth: u64, calls: u64, elapsed: u64) -> u64 {
        let grace = self.cold_interval.max(self.period / 4);
        let busy_for = if self.is_busy(calls) { self.period.saturating_add(grace) } else { 0 };
        self.after(warmth, calls).saturating_sub(elapsed.saturating_sub(busy_for))
    }

    /// The warmth at the start of the period that `now_ns` is in, and the calls since.
    fn at(&self, now_ns: u64) -> (u64, u64) {
        let [warmth, began, calls] = self.words.each_ref().map(|word| word.load(Relaxed));
        match halves(now_ns).saturating_sub(began) {
            elapsed if elapsed < self.period => (self.after(warmth, 0), calls),
            elapsed => (self.cooled(warmth, calls, elapsed), 0),
        }
    }

    /// Adds to a bucket's request the area between the curve and the plain interval.
    pub(crate) fn price(&self, request: Request) -> Request {
        let (warmth, calls) = self.at(request.now_ns);
        let full = self.curve.full_warmth;
        let before = full - self.after(warmth, calls);
        if before == 0 {
            return request;
        }
        let after = full - self.after(warmth, calls.saturating_add(request.cost.into()));
        // A difference of two areas, so that their rounding cancels from one call to the next.
        let area = |coldness: u64| {
            let rise = coldness.saturating_mul(self.curve.cold_factor.saturating_sub(1));
            mul_div(rise, coldness, full.saturating_mul(2))
        };
        let surcharge_ticks = area(before).saturating_sub(area(after));
        Request { surcharge_ticks, ..request }
    }

    /// Lowers a window's limit. It steps once a period, since a limit that rose with each call
    /// would let the first window fill at the second one's rate.
    pub(crate) fn limit(&self, warm_limit: u64, now_ns: u64, cost: u32) -> u64 {
        let full = self.curve.full_warmth;
        let coldness = full - self.at(now_ns).0;
        if coldness == 0 {
            return warm_limit;
        }
        let slowing = coldness.saturating_mul(self.curve.cold_factor.saturating_sub(1));
        let limit = mul_div(warm_limit, full, full.saturating_add(slowing));
        // A call that fits the warm limit must get through, or nothing would ever warm it.
        limit.max(cost.into()).min(warm_limit)
    }

    /// Corrects the retry time of a call that the `warm` window refused under its lowered limit.
    /// That limit steps when the period ends, and from then on can only fall.
    #[cold]
    pub(crate) fn retry(&self, warm: Window<'_>, now_ns: u64, cost: u32, denied: Denied) -> Denied {
        let Some(wait_ns) = denied.retry_after_ns() else { return denied };
        let [_, began, _] = self.words;
        let step_ns = began.load(Relaxed).saturating_add(self.period).div_ceil(2);
        let mut ready_ns = now_ns.min(MAX_TIME_NS).saturating_add(wait_ns);
        if now_ns < step_ns {
            ready_ns = ready_ns.min(step_ns);
        }
        // Each pass waits for at least one more bucket to leave.
        for _ in 0..=MAX_BUCKETS {
            let window = Window { limit: self.limit(warm.limit, ready_ns, cost), ..warm };
            match window.check(ready_ns, cost).err().and_then(Denied::retry_after_ns) {
                Some(more_ns) if ready_ns < MAX_TIME_NS => {
                    ready_ns = ready_ns.saturating_add(more_ns);
                }
                _ => break,
            }
        }
        Denied::until(ready_ns, now_ns)
    }

    /// Warms by `cost` admitted calls.
    pub(crate) fn record(&self, now_ns: u64, cost: u32) {
        let [warmth, began, calls] = self.words;
        let (now, began_at) = (halves(now_ns), began.load(Relaxed));
        let elapsed = now.saturating_sub(began_at);
        if elapsed >= self.period && replace(began, began_at, now) {
            let cooled = self.cooled(warmth.load(Relaxed), calls.swap(0, Relaxed), elapsed);
            warmth.store(cooled, Relaxed);
        }
        let counted = calls.load(Relaxed);
        let warm = self.after(warmth.load(Relaxed), counted) == self.curve.full_warmth;
        if !(warm && self.is_busy(counted)) {
            calls.fetch_add(cost.into(), Relaxed);
        }
    }
}

/// Marks a limit as fully warm, whatever its curve.
pub(crate) fn set_warm(words: &WarmthWords, now_ns: u64) {
    let [warmth, began, _] = words;
    warmth.store(u64::MAX, Relaxed);
    began.store(halves(now_ns), Relaxed);
}

/// A [`TokenBucket`], [`Pacer`] or [`SlidingWindow`] that starts cold.
#[derive(Debug)]
pub struct Warming<Limiter> {
    curve: WarmUp,
    warmth: WarmthWords,
    limiter: Limiter,
}

impl<Limiter> Warming<Limiter> {
    const_fn! {
        /// Puts `limiter` on a warm-up curve.
        pub fn new(limiter: Limiter, curve: WarmUp) -> Self {
            Self { curve, warmth: zero_words(), limiter }
        }
    }

    /// The limiter itself, for reading its level.
    pub const fn limiter(&self) -> &Limiter {
        &self.limiter
    }

    fn pass(&self, pacer: &Pacer, request: Request) -> Result<u64, Denied> {
        let warmth = self.curve.of_bucket(&self.warmth, &pacer.policy);
        let wait_ns = pacer.policy.take(&pacer.state, warmth.price(request))?;
        warmth.record(request.now_ns, request.cost);
        Ok(wait_ns)
    }
}

impl Warming<TokenBucket> {
    /// See [`TokenBucket::take`].
    pub fn take(&self, now_ns: u64, cost: u32) -> Result<(), Denied> {
        self.pass(&self.limiter.0, Request::new(now_ns, cost, 0)).map(drop)
    }
}

impl Warming<Pacer> {
    /// See [`Pacer::reserve`].
    pub fn reserve(&self, now_ns: u64, cost: u32) -> Result<u64, Denied> {
        self.reserve_within(now_ns, cost, u64::MAX)
    }

    /// See [`Pacer::reserve_within`].
    pub fn reserve_within(&self, now_ns: u64, cost: u32, max_wait_ns: u64) -> Result<u64, Denied> {
        self.pass(&self.limiter, Request::new(now_ns, cost, max_wait_ns))
    }
}

impl<Buckets: AsRef<[Pair]>> Warming<SlidingWindow<Buckets>> {
    /// See [`SlidingWindow::take`].
    pub fn take(&self, now_ns: u64, cost: u32) -> Result<(), Denied> {
        let warmth = self.curve.of_window(&self.warmth, &self.limiter.policy);
        let window = self.limiter.window();
        Window { limit: warmth.limit(window.limit, now_ns, cost), ..window }
            .take(now_ns, cost)
            .map_err(|denied| warmth.retry(window, now_ns, cost, denied))?;
        warmth.record(now_ns, cost);
        Ok(())
    }
}
