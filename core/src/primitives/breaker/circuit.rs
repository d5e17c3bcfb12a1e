//! The breaker's state machine, on one word that changes only by compare-and-swap.
//!
//! Each state holds the time at which it began, and those times only grow, so the word is also
//! the state's generation. A call keeps the word that admitted it, and its outcome counts only
//! while that word stands. A probe alone may be late: its success counts until another probe fails.
//!
//! Every load is Acquire and pairs with `replace`: whoever sees a new closed state also sees the
//! cleared window that came before it.

use super::policy::{
    BAD_SAMPLE, BreakerPolicy, GOOD_SAMPLE, Outcome, bad_in, good_in, is_full, is_half_full, midway,
};
use crate::Denied;
use crate::arithmetic::{Field, divide_up, plus};
use crate::atomic::{Acquire, Pair, Word, compete, replace};
use crate::limits::MAX_TIME_NS;
use crate::primitives::tally::{Reading, Span, Stamping, Tally, raise};

/// The state word, then the window's head.
pub(crate) type CircuitWords = [Word; 4];

const TAG: Field = Field::new(62, 2);
const CLOSED: u64 = 0;
const OPEN: u64 = 1;
const HALF_OPEN: u64 = 2;
/// Closed or open: when that began.
const SINCE_NS: Field = Field::new(0, 62);
/// Half-open: when the oldest probe in flight began, which names this round of probes.
const ROUND_US: Field = Field::new(10, 52);
const IN_FLIGHT: Field = Field::new(5, 5);
const SUCCEEDED: Field = Field::new(0, 5);
/// In a probe's ticket, in place of those two: the bad samples so far. Every failed probe adds one.
const FAILURES: Field = Field::new(0, 10);

/// Whether a breaker admits calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BreakerState {
    /// It admits every call.
    Closed,
    /// It admits only its probes.
    HalfOpen,
    /// It admits none. The first call after its open time makes it half-open.
    Open,
}

impl BreakerState {
    pub(crate) const fn of(word: u64) -> Self {
        match TAG.get(word) {
            CLOSED => Self::Closed,
            HALF_OPEN => Self::HalfOpen,
            _ => Self::Open,
        }
    }
}

/// A change of state. Exactly one call is told of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transition {
    /// The state before.
    pub from: BreakerState,
    /// The state after.
    pub to: BreakerState,
}

fn transition(from: u64, to: u64) -> Option<Transition> {
    let (from, to) = (BreakerState::of(from), BreakerState::of(to));
    (from != to).then_some(Transition { from, to })
}

/// Whether a state word, or a ticket taken from one, is closed.
#[inline(always)]
pub(crate) const fn is_closed(word: u64) -> bool {
    TAG.get(word) == CLOSED
}

const fn round_of(word: u64) -> u64 {
    TAG.put(TAG.get(word)) | ROUND_US.put(ROUND_US.get(word))
}

const fn round_began_ns(word: u64) -> u64 {
    ROUND_US.get(word) * 1000
}

fn began(tag: u64, now_ns: u64, not_before_ns: u64) -> u64 {
    TAG.put(tag) | SINCE_NS.put(now_ns.min(MAX_TIME_NS).max(not_before_ns))
}

/// What one call's outcome would do to a closed breaker's samples.
enum Effect {
    None,
    /// A success ends a run of errors.
    EndRun {
        total: u64,
    },
    /// The window must first make room.
    Shed,
    Add {
        total: u64,
        next: u64,
        trips: bool,
    },
}

impl BreakerPolicy {
    /// Refuses a call until a breaker with this word has been open for long enough.
    #[inline(always)]
    pub(crate) fn wait_out(&self, open: u64, now_ns: u64) -> Result<(), Denied> {
        let (ready_ns, now_ns) =
            (plus(SINCE_NS.get(open), self.open_for_ns), now_ns.min(MAX_TIME_NS));
        if now_ns < ready_ns { Err(Denied::until(ready_ns, now_ns)) } else { Ok(()) }
    }
}

/// A breaker over borrowed words.
#[derive(Clone, Copy)]
pub(crate) struct Circuit<'a> {
    policy: BreakerPolicy,
    state: &'a Word,
    pub(crate) samples: Tally<'a>,
    /// The samples' total just before the latest run of bad ones, if the policy counts those.
    run_start: Option<&'a Word>,
}

impl<'a> Circuit<'a> {
    #[inline(always)]
    pub(crate) fn new(policy: BreakerPolicy, words: &'a CircuitWords, buckets: &'a [Pair]) -> Self {
        let [state, head @ ..] = words;
        let interval_ns = policy.bucket_ns.wrapping_mul(policy.buckets().max(1) as u64);
        let span = Span { interval_ns, bucket_ns: policy.bucket_ns };
        let (buckets, run_start) = match buckets {
            [buckets @ .., [_, run_start]] if policy.counts_runs() => (buckets, Some(run_start)),
            _ => (buckets, None),
        };
        Self { policy, state, samples: Tally::new(head, buckets, span), run_start }
    }

    /// The word after one more probe joins an open or half-open breaker.
    #[cfg_attr(not(target_has_atomic = "64"), inline(always))]
    pub(crate) fn with_probe(&self, word: u64, now_ns: u64) -> Result<u64, Denied> {
        let now_ns = now_ns.min(MAX_TIME_NS);
        let now_us = divide_up(now_ns, 1000);
        let new_round = |round_us| TAG.put(HALF_OPEN) | ROUND_US.put(round_us) | IN_FLIGHT.put(1);
        if TAG.get(word) != HALF_OPEN {
            return self.policy.wait_out(word, now_ns).map(|()| new_round(now_us));
        }
        let (in_flight, succeeded) = (IN_FLIGHT.get(word), SUCCEEDED.get(word));
        let expiry_ns = plus(round_began_ns(word), self.policy.probe_timeout_ns);
        if in_flight == 0 || now_ns >= expiry_ns {
            Ok(new_round(now_us.max(ROUND_US.get(word) + 1)) | SUCCEEDED.put(succeeded))
        } else if in_flight + succeeded < self.policy.probes() {
            Ok(IN_FLIGHT.with(word, in_flight + 1))
        } else {
            // The probes will most likely report long before they expire.
            Err(Denied::after((expiry_ns - now_ns).min(self.policy.open_for_ns)))
        }
    }

    /// Admits a call, and returns its ticket.
    #[cfg_attr(target_has_atomic = "64", inline)]
    #[cfg_attr(not(target_has_atomic = "64"), inline(always))]
    pub(crate) fn admit(&self, now_ns: u64) -> Result<(u64, Option<Transition>), Denied> {
        loop {
            let word = self.state.load(Acquire);
            if is_closed(word) {
                return Ok((word, None));
            }
            let next = self.with_probe(word, now_ns)?;
            let failures = FAILURES.put(bad_in(self.samples.total.load(Acquire)));
            if replace(self.state, word, next) {
                return Ok((round_of(next) | failures, transition(word, next)));
            }
        }
    }

    /// Takes the outcome of the call that holds `ticket`.
    #[inline]
    pub(crate) fn report(
        &self,
        ticket: u64,
        outcome: Outcome,
        now_ns: u64,
        elapsed_ns: u64,
    ) -> Option<Transition> {
        self.report_over::<true>(ticket, outcome, now_ns, elapsed_ns)
    }

    /// Like [`report`](Self::report). A caller that knows that there are no buckets says so, and
    /// links none of the window's code.
    #[inline(always)]
    pub(crate) fn report_over<const BUCKETS: bool>(
        &self,
        ticket: u64,
        outcome: Outcome,
        now_ns: u64,
        elapsed_ns: u64,
    ) -> Option<Transition> {
        let is_bad = self.policy.is_bad(outcome, elapsed_ns);
        if is_closed(ticket) {
            self.sample::<BUCKETS>(ticket, is_bad?, now_ns)
        } else {
            self.end_probe(ticket, is_bad, now_ns)
        }
    }

    /// Takes an outcome if that is routine: the ticket is a closed one, and the outcome rolls no
    /// bucket, trips nothing and loses no race. Otherwise it changes nothing, and returns false.
    #[inline(always)]
    pub(crate) fn try_count(
        &self,
        ticket: u64,
        outcome: Outcome,
        now_ns: u64,
        elapsed_ns: u64,
    ) -> bool {
        if !self.is_routine(ticket, now_ns) {
            return false;
        }
        let Some(is_bad) = self.policy.is_bad(outcome, elapsed_ns) else { return true };
        if !is_bad {
            return self.try_count_good(ticket);
        }
        match self.weigh(ticket, true) {
            Effect::None => true,
            Effect::Add { total, next, trips: false } => {
                self.run_start.is_some() == self.policy.counts_runs()
                    && !self.policy.trips(self.run_at(total, next))
                    && compete(self.samples.total, total, next)
            }
            Effect::Add { .. } | Effect::EndRun { .. } | Effect::Shed => false,
        }
    }

    /// Whether the ticket is a closed one, and its outcome rolls no bucket.
    #[inline(always)]
    pub(crate) fn is_routine(&self, ticket: u64, now_ns: u64) -> bool {
        is_closed(ticket) && self.samples.is_in_latest_bucket(now_ns)
    }

    /// A good call lowers the share of bad ones, so it can trip only as one of the first `min_calls`.
    #[inline(always)]
    pub(crate) fn try_count_good(&self, ticket: u64) -> bool {
        #[cold]
        #[inline(always)]
        fn is_clean(reading: Reading) -> bool {
            !BreakerPolicy::has_bad(reading.count())
        }
        // The total is read before the state: see `weigh`.
        if self.policy.buckets() == 0 {
            return is_clean(self.samples.read()) || self.state.load(Acquire) != ticket;
        }
        let reading = self.samples.read();
        let trips_nothing = || {
            self.policy.is_past_min_calls(reading.count())
                || is_clean(reading) && !is_full(reading.count())
        };
        self.state.load(Acquire) != ticket
            || trips_nothing()
                && compete(
                    self.samples.total,
                    reading.total,
                    reading.total.wrapping_add(GOOD_SAMPLE),
                )
    }

    fn sample<const BUCKETS: bool>(
        &self,
        ticket: u64,
        is_bad: bool,
        now_ns: u64,
    ) -> Option<Transition> {
        if BUCKETS && self.samples.is_behind(now_ns, Stamping::BucketStart) {
            // With a pair lent to the run, a roll replaces the checkpoint of the bucket that leaves.
            if self.samples.buckets.len() < self.policy.buckets() {
                self.samples.forget(self.samples.scan(now_ns, 0).0.expired);
            }
            self.samples.advance(now_ns, Stamping::BucketStart);
        }
        loop {
            match self.weigh(ticket, is_bad) {
                Effect::None => return None,
                Effect::Shed if BUCKETS && self.shed() => {}
                Effect::Shed => return None,
                Effect::EndRun { total } => {
                    self.samples.forget(total);
                    return None;
                }
                Effect::Add { total, next, trips } => {
                    let ends_run = BUCKETS && is_bad && self.policy.trips(self.run_at(total, next));
                    if compete(self.samples.total, total, next) {
                        let opens = ends_run || trips && self.confirms::<BUCKETS>(now_ns);
                        return if opens { self.trip(ticket, now_ns) } else { None };
                    }
                }
            }
        }
    }

    /// The run of bad samples that there will be if the total goes from `total` to `next`.
    ///
    /// A success writes nothing: it shows as a change in the total's good calls. Each bad sample
    /// notes that change before it is added, so none that follows it can miss the run's start.
    #[inline(always)]
    fn run_at(&self, total: u64, next: u64) -> u64 {
        let Some(run_start) = self.run_start else { return 0 };
        let start = run_start.load(Acquire);
        if good_in(start) == good_in(total) {
            return next.wrapping_sub(start);
        }
        raise(run_start, total);
        BAD_SAMPLE
    }

    #[inline(always)]
    fn weigh(&self, ticket: u64, is_bad: bool) -> Effect {
        // The total is read before the state, and closing changes the total, so a sample from
        // before a trip cannot land in the window after it.
        let mut reading = self.samples.read();
        let total = reading.total;
        if self.state.load(Acquire) != ticket {
            return Effect::None;
        }
        if is_bad {
            // Read again after the total, which the swap confirms: a thread paused between the
            // first two loads would count as one run failures that had successes between them.
            reading.expired = self.samples.read().expired;
        } else if self.policy.buckets() == 0 {
            let is_in_run = BreakerPolicy::has_bad(reading.count());
            return if is_in_run { Effect::EndRun { total } } else { Effect::None };
        }
        if is_full(reading.count()) && self.policy.buckets() != 0 {
            return Effect::Shed;
        }
        let sample = if is_bad { BAD_SAMPLE } else { GOOD_SAMPLE };
        let trips = self.policy.trips(reading.count().wrapping_add(sample));
        Effect::Add { total, next: total.wrapping_add(sample), trips }
    }

    /// Drops the older calls of a full window, and keeps a quarter to three quarters of them. They are
    /// taken as spread evenly between two checkpoints. False if its words are damaged.
    #[cold]
    fn shed(self) -> bool {
        let reading = self.samples.read();
        let (mut newer, mut older) = (0, reading.count());
        if !is_full(older) {
            return true;
        }
        for [_, filed] in self.samples.buckets {
            match reading.total.wrapping_sub(filed.load(Acquire)) {
                since if since >= reading.count() => {}
                since if is_half_full(since) => older = older.min(since),
                since => newer = newer.max(since),
            }
        }
        let expired = reading.total.wrapping_sub(midway(newer, older));
        self.samples.forget(expired);
        // A checkpoint that is left far behind would come round again.
        self.samples.buckets.iter().for_each(|[_, filed]| raise(filed, expired));
        self.samples.read().expired != reading.expired
    }

    /// The quick count may include a bucket that a paused thread has yet to drop.
    #[inline(always)]
    fn confirms<const BUCKETS: bool>(&self, now_ns: u64) -> bool {
        !BUCKETS || self.policy.buckets() == 0 || self.policy.trips(self.samples.count(now_ns))
    }

    #[cold]
    #[cfg_attr(not(target_has_atomic = "64"), inline(always))]
    fn trip(self, ticket: u64, now_ns: u64) -> Option<Transition> {
        let open = began(OPEN, now_ns, SINCE_NS.get(ticket));
        replace(self.state, ticket, open).then(|| transition(ticket, open))?
    }

    #[cold]
    #[cfg_attr(not(target_has_atomic = "64"), inline(always))]
    fn end_probe(self, ticket: u64, is_bad: Option<bool>, now_ns: u64) -> Option<Transition> {
        loop {
            let total = self.samples.read().total;
            let word = self.state.load(Acquire);
            let is_late = round_of(word) != round_of(ticket);
            let still_counts =
                TAG.get(ticket) == HALF_OPEN && FAILURES.get(ticket) == FAILURES.get(bad_in(total));
            if TAG.get(word) != HALF_OPEN || is_late && !still_counts {
                return None;
            }
            if is_bad == Some(true)
                && !replace(self.samples.total, total, total.wrapping_add(BAD_SAMPLE))
            {
                continue;
            }
            let ended = match is_bad {
                _ if !is_late => IN_FLIGHT.with(word, IN_FLIGHT.get(word).checked_sub(1)?),
                // Its place is another's now, and that probe will decide if this one cannot.
                Some(false) => word,
                Some(true) | None => return None,
            };
            let succeeded = SUCCEEDED.get(word) + 1;
            // The round's start was rounded up to a microsecond; this is the earliest it stood for.
            let not_before_ns = round_began_ns(word).saturating_sub(999);
            let next = match is_bad {
                None => ended,
                Some(true) => began(OPEN, now_ns, not_before_ns),
                Some(false) if succeeded < self.policy.probes() => SUCCEEDED.with(ended, succeeded),
                Some(false) => {
                    let cleared = total.wrapping_add(GOOD_SAMPLE);
                    if !replace(self.samples.total, total, cleared) {
                        continue;
                    }
                    self.samples.forget(cleared);
                    began(CLOSED, now_ns, not_before_ns)
                }
            };
            if replace(self.state, word, next) {
                return transition(word, next);
            }
        }
    }

    /// Whether it is closed with nothing against the dependency, and so as good as new.
    pub(crate) fn is_idle(&self, now_ns: u64) -> bool {
        is_closed(self.state.load(Acquire)) && !BreakerPolicy::has_bad(self.samples.count(now_ns))
    }
}

#[cfg(all(test, not(resilience_loom)))]
mod tests {
    use super::*;
    use crate::atomic::{AcqRel, zero_pairs, zero_words};
    use crate::limits::SECOND_NS;
    use crate::{BreakerConfig, ConfigError, Trip};

    /// Each report stands for 2^20 calls, of which `bad_percent` fail.
    #[test]
    fn a_window_of_billions_of_calls_keeps_its_ratio() -> Result<(), ConfigError> {
        const BATCH: u64 = 1 << 20;
        for (step_ns, bad_percent) in [(0, 0), (0, 40), (SECOND_NS, 0), (SECOND_NS, 40)] {
            let ratio = BreakerConfig::new(Trip::ErrorRatio(500_000_000));
            let config = BreakerConfig { window_ns: 8000 * SECOND_NS, ..ratio };
            let (words, buckets) = (zero_words(), zero_pairs::<10>());
            let circuit = Circuit::new(BreakerPolicy::new(config, 10)?, &words, &buckets);
            let mut now_ns = 0;
            let mut opens = |bad: u64, outcome| {
                now_ns += step_ns;
                circuit.samples.total.fetch_add(bad * BAD_SAMPLE + (BATCH - bad), AcqRel);
                !circuit.try_count(0, outcome, now_ns, 0)
                    && circuit.report(0, outcome, now_ns, 0).is_some()
            };
            assert!(!(0..30_000).any(|_| opens(BATCH * bad_percent / 100, Outcome::Success)));
            // The window holds 512 to 2,048 batches, and these must bring it to a half.
            let batches = (1..5000).find(|_| opens(BATCH, Outcome::Failure)).unwrap_or(0);
            let fewest = if bad_percent == 0 { 256 } else { 85 };
            assert!((fewest..=1024).contains(&batches), "{batches} after {bad_percent}%");
        }
        Ok(())
    }
}
