//! What calls have shown since the controller last decided, and who decides next.
//!
//! One word holds the sums. Whoever swaps it for a mark owns the controller's state until it swaps
//! the mark for zero. Meanwhile calls go on under the last decision and leave no sample. The mark
//! has a time, so that a caller that was killed or stopped there is replaced.

use super::number::{Number, ONE, ZERO, percent, ratio, whole};
use crate::arithmetic::Field;
use crate::atomic::{Acquire, Relaxed, Word, replace};
use crate::limits::{MAX_TIME_NS, SECOND_NS};

const CALLS: Field = Field::new(0, 8);
const TIMEOUTS: Field = Field::new(8, 8);
const LOGARITHMS: Field = Field::new(16, 20);
const IN_FLIGHT: Field = Field::new(36, 27);
/// Set in a mark, above its time.
const CLOSING: u64 = 1 << 63;

/// A full window takes no more samples, so that at high rates most calls only read.
pub(super) const MAX_CALLS: u64 = CALLS.max;
const MAX_SAMPLED_IN_FLIGHT: u64 = IN_FLIGHT.max / MAX_CALLS;
const MAX_REFUSALS: u64 = 64 * MAX_CALLS;
const MAX_LATENCY_NS: u64 = 1 << 42;
/// Added to each latency before its logarithm is taken, so that a scheduler's jitter on very quick
/// calls does not look like a queue.
const JITTER_NS: u64 = 250_000;
const STEPS_PER_DOUBLING: u64 = 64;
const ABANDONED_AFTER_NS: u64 = SECOND_NS;

/// The base-2 logarithm of a latency in microseconds, in steps. A parabola stands in for the curve
/// between two powers.
#[inline(always)]
fn logarithm(latency_ns: u64) -> u64 {
    let microseconds = (latency_ns + JITTER_NS) / 1000;
    let doublings = microseconds.ilog2();
    let rest = (microseconds << 8 >> doublings) & 255;
    u64::from(doublings) * STEPS_PER_DOUBLING + (rest + rest * (256 - rest) / 740 + 2) / 4
}

fn power_of_two(exponent: Number) -> Number {
    let doublings = exponent.floor().min(40);
    let rest = (exponent - whole(doublings)).min(ONE);
    whole(1 << doublings) * (ONE + rest - percent(34) * rest * (ONE - rest))
}

/// A closed window. Times are in microseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) calls: u64,
    pub(super) timeouts: u64,
    pub(super) refusals: u64,
    pub(super) mean_latency: Number,
    /// The geometric mean of latency with jitter. A few slow calls hardly move it, and a wait that
    /// all calls share does.
    pub(super) typical_latency: Number,
    /// How many other calls were in flight, on average, as one ended.
    pub(super) others: Number,
    pub(super) duration: Number,
    /// The seats that higher priorities may take on top of the limit.
    pub(super) kept_seats: u64,
}

impl Sample {
    pub(super) fn refused_share(&self) -> Number {
        ratio(self.refusals, self.refusals.saturating_add(self.calls))
    }

    /// The mean latency on the scale of the typical one.
    pub(super) fn mean_with_jitter(&self) -> Number {
        self.mean_latency + Number::from_ns(JITTER_NS)
    }
}

/// The right to write the controller's state.
#[must_use = "the window stays shut until it is reopened"]
pub(super) struct Closed {
    mark: u64,
    pub(super) sample: Sample,
}

/// The other words only refine an estimate, so every access to them is Relaxed: a latency or a
/// refusal that races with a close counts in the next window.
#[derive(Clone, Copy)]
pub(super) struct Window<'a> {
    /// Acquire loads pair with the `replace` that reopens it, which carries the state from one
    /// closer to the next.
    pub(super) sums: &'a Word,
    pub(super) total_ns: &'a Word,
    pub(super) refusals: &'a Word,
}

impl Window<'_> {
    /// The samples so far. A window that is being closed counts as full.
    #[inline(always)]
    pub(super) fn calls(self) -> u64 {
        let sums = self.sums.load(Acquire);
        if sums & CLOSING == 0 { CALLS.get(sums) } else { MAX_CALLS }
    }

    /// A sample that loses a race is dropped: there are then plenty.
    pub(super) fn add(self, latency_ns: u64, others: u64, has_timed_out: bool) {
        let (sums, latency_ns) = (self.sums.load(Acquire), latency_ns.min(MAX_LATENCY_NS));
        let sample = CALLS.put(1)
            | TIMEOUTS.put(has_timed_out.into())
            | LOGARITHMS.put(logarithm(latency_ns))
            | IN_FLIGHT.put(others.min(MAX_SAMPLED_IN_FLIGHT));
        let has_room = sums & CLOSING == 0 && CALLS.get(sums) < MAX_CALLS;
        if has_room && replace(self.sums, sums, sums + sample) {
            self.total_ns.fetch_add(latency_ns, Relaxed);
        }
    }

    /// The mean latency so far, if there are at least this many samples.
    pub(super) fn mean_ns(self, fewest: u64) -> Option<u64> {
        let sums = self.sums.load(Acquire);
        (sums & CLOSING == 0 && CALLS.get(sums) >= fewest).then_some(())?;
        self.total_ns.load(Relaxed).checked_div(CALLS.get(sums))
    }

    pub(super) fn add_refusal(self) {
        if self.calls() < MAX_CALLS && self.refusals.load(Relaxed) < MAX_REFUSALS {
            self.refusals.fetch_add(1, Relaxed);
        }
    }

    /// Ends the window for exactly one caller, if `is_due` for its number of samples.
    pub(super) fn close(
        self,
        start_ns: &Word,
        now_ns: u64,
        is_due: impl Fn(u64) -> bool,
    ) -> Option<Closed> {
        let (seen, mark) = (self.sums.load(Acquire), CLOSING | now_ns.min(MAX_TIME_NS));
        let sums = if seen & CLOSING == 0 {
            is_due(CALLS.get(seen)).then_some(seen)?
        } else {
            (now_ns.abs_diff(seen & !CLOSING) > ABANDONED_AFTER_NS).then_some(0)?
        };
        if !replace(self.sums, seen, mark) {
            return None;
        }
        let calls = CALLS.get(sums);
        // The sums of a later window can be the same, as those of any two empty ones are.
        if seen & CLOSING == 0 && !is_due(calls) {
            replace(self.sums, mark, seen);
            return None;
        }
        let exponent = ratio(LOGARITHMS.get(sums), calls * STEPS_PER_DOUBLING);
        let sample = Sample {
            calls,
            timeouts: TIMEOUTS.get(sums),
            refusals: self.refusals.swap(0, Relaxed),
            mean_latency: ratio(self.total_ns.swap(0, Relaxed), calls * 1000),
            typical_latency: if calls == 0 { ZERO } else { power_of_two(exponent) },
            others: ratio(IN_FLIGHT.get(sums), calls),
            duration: Number::from_ns(now_ns.saturating_sub(start_ns.load(Relaxed))),
            kept_seats: 0,
        };
        Some(Closed { mark, sample })
    }

    /// Runs `publish` and starts the next window, unless another caller has taken over. One that is
    /// stopped within `publish` may mix its older figures with its successor's. Each is valid alone,
    /// and the next windows correct them.
    pub(super) fn reopen(self, closed: Closed, publish: impl FnOnce()) {
        if self.sums.load(Acquire) == closed.mark {
            publish();
            replace(self.sums, closed.mark, 0);
        }
    }
}
