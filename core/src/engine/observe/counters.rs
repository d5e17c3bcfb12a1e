//! Each resource's counters, response times and recent rates.
//!
//! No decision rests on an exact count, so every access is Relaxed.

use core::fmt;

use crate::Outcome;
use crate::atomic::{Relaxed, Word, replace};
use crate::engine::features::HOSTED;
use crate::engine::tables::resources::Resource;
use crate::engine::tables::rows::Row;
use crate::engine::{Engine, Reason, ResourceId};
use crate::histogram::BINS;
use crate::limits::SECOND_NS;

/// The words of a row that hold its counters.
pub(crate) const COUNTER_WORDS: usize = 32;
/// A fixed engine has only the first of them: no fixed rule touches the others.
pub(crate) const FIXED_COUNTER_WORDS: usize = 20;
/// Two words among them are no counters. What most calls write lies in one cache line with the first.
pub(crate) const FREE_LIST_AT: usize = 7;
pub(crate) const SILENCE_AT: usize = COUNTER_WORDS - 1;

const _: () = assert!((Counter::EarlyCancelledNs as usize) < SILENCE_AT);
const _: () = assert!((Counter::StillRunning as usize) < FIXED_COUNTER_WORDS);

/// Something that is counted for each resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Calls admitted.
    Admitted,
    /// Calls that worked.
    Succeeded,
    /// Calls that failed.
    Failed,
    /// Calls whose outcome was neutral.
    Cancelled,
    /// Calls that ran out of time.
    TimedOut,
    /// The sum of the response times of all ended calls but the neutral ones, in nanoseconds.
    TotalTimeNs,
    /// Calls refused for [`Reason::Limit`].
    RefusedLimit,
    /// Calls refused for [`Reason::Breaker`].
    RefusedBreaker = FREE_LIST_AT as isize + 1,
    /// Calls refused for [`Reason::Bulkhead`].
    RefusedBulkhead,
    /// Calls refused for [`Reason::Capacity`].
    RefusedCapacity,
    /// Retries granted.
    Retries,
    /// Retries that the budget did not allow.
    RetriesDenied,
    /// Fallbacks run.
    Fallbacks,
    /// Times that a breaker opened.
    BreakerOpened,
    /// Times that a breaker became half-open.
    BreakerHalfOpened,
    /// Times that a breaker closed.
    BreakerClosed,
    /// Calls that have timed out, and whose work has yet to end. It falls as well as rises.
    StillRunning,
    /// Calls refused for [`Reason::Access`].
    RefusedAccess,
    /// Calls refused for [`Reason::System`].
    RefusedSystem,
    /// Admitted calls that a shadow rule would have refused.
    Shadowed,
    /// Calls ended on behalf of a dead process.
    Recovered,
    /// Calls refused for [`Reason::Throttle`].
    RefusedThrottle,
    /// Calls whose callers gave up before the resource had its first success.
    EarlyGiveUps,
    /// The time that those of them waited whose cancellation may have been a deadline.
    EarlyCancelledNs,
}

impl Counter {
    /// The counter of calls refused for `reason`.
    #[inline(always)]
    pub const fn refused(reason: Reason) -> Self {
        match reason {
            Reason::Access => Self::RefusedAccess,
            Reason::System => Self::RefusedSystem,
            Reason::Breaker => Self::RefusedBreaker,
            Reason::Bulkhead => Self::RefusedBulkhead,
            Reason::Limit => Self::RefusedLimit,
            Reason::Capacity => Self::RefusedCapacity,
            Reason::Throttle => Self::RefusedThrottle,
        }
    }

    /// The counter of calls that ended with `outcome`.
    #[inline(always)]
    pub const fn ended(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Success => Self::Succeeded,
            Outcome::Failure => Self::Failed,
            Outcome::Neutral => Self::Cancelled,
            Outcome::Timeout => Self::TimedOut,
        }
    }
}

/// The value of every [`Counter`] of one resource.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts([u64; COUNTER_WORDS]);

impl fmt::Debug for Counts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Counter::*;
        let shown = [Admitted, Succeeded, Failed, TimedOut, Cancelled, Retries, Fallbacks];
        let counters = shown.into_iter().chain(Reason::ALL.map(Counter::refused));
        out.debug_map().entries(counters.map(|it| (it, self.get(it)))).finish_non_exhaustive()
    }
}

impl Counts {
    /// One counter.
    pub fn get(&self, counter: Counter) -> u64 {
        self.0.get(counter as usize).copied().unwrap_or(0)
    }

    /// Calls refused for any reason.
    pub fn refused(&self) -> u64 {
        Reason::ALL
            .iter()
            .fold(0, |sum, reason| sum.wrapping_add(self.get(Counter::refused(*reason))))
    }

    /// Calls in flight. It is quick, and a process that is killed can leave it off by one.
    pub fn in_flight(&self) -> u64 {
        use Counter::*;
        let sum = |counters: &[Counter]| {
            counters.iter().fold(0, |sum: u64, counter| sum.wrapping_add(self.get(*counter)))
        };
        let ended = sum(&[Succeeded, Failed, Cancelled, TimedOut, Recovered]);
        sum(&[Admitted, StillRunning]).saturating_sub(ended)
    }

    fn rated(&self) -> [u64; 4] {
        let failed = self.get(Counter::Failed).wrapping_add(self.get(Counter::TimedOut));
        [self.get(Counter::Admitted), self.refused(), self.get(Counter::Succeeded), failed]
    }
}

/// Calls in the last whole second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recent {
    /// Calls admitted.
    pub admitted: u64,
    /// Calls refused.
    pub refused: u64,
    /// Calls that worked.
    pub succeeded: u64,
    /// Calls that failed or timed out.
    pub failed: u64,
}

pub(super) fn accumulate<'a>(sums: &mut [u64], words: impl Iterator<Item = &'a Word>) {
    for (sum, word) in sums.iter_mut().zip(words) {
        *sum = sum.wrapping_add(word.load(Relaxed));
    }
}

impl<'a> Engine<'a> {
    pub(super) fn rows_of(&self, index: u32) -> impl Iterator<Item = Row<'_, 'a>> {
        self.resources
            .get(index)
            .into_iter()
            .flat_map(move |resource| self.rows.all(index, resource))
    }

    /// Adds one to a counter of something that happens outside the engine, such as a fallback.
    pub fn count(&self, id: ResourceId, counter: Counter, now_ns: u64) {
        if self.resources.find(id).is_some() {
            self.roll_recent(id.index, now_ns);
            self.rows.own(id.index).inspect(|row| row.add(counter, 1));
        }
    }

    /// The counters of the resource at `index`.
    pub fn counts(&self, index: u32) -> Counts {
        let mut counts = Counts::default();
        if HOSTED {
            self.rows_of(index).for_each(|row| accumulate(&mut counts.0, row.counters()));
            (counts.0[FREE_LIST_AT], counts.0[SILENCE_AT]) = (0, 0);
        } else if let Some(row) = self.resources.get(index).and(self.rows.own(index)) {
            accumulate(&mut counts.0, row.counters());
        }
        counts
    }

    /// The response times of the resource at `index`, in [bins](crate::histogram). All zero if
    /// the engine keeps no histogram.
    pub fn histogram(&self, index: u32) -> [u64; BINS] {
        let mut bins = [0; BINS];
        self.rows_of(index).for_each(|row| accumulate(&mut bins, row.bins()));
        bins
    }

    /// The resource index of each call in flight. It reads the permits themselves, so it stays
    /// right when a process dies between two counters.
    pub fn in_flight(&self) -> impl Iterator<Item = u32> {
        let admitted = self.permits.in_use().filter(|record| record.status().is_admitted());
        admitted.map(|record| record.summary().resource())
    }

    /// The calls of the resource at `index` in the last whole second before `now_ns`.
    pub fn recent(&self, index: u32, now_ns: u64) -> Recent {
        let Some(resource) = self.resources.get(index) else { return Recent::default() };
        let end_ns = resource.second_end_ns().load(Relaxed);
        let [admitted, refused, succeeded, failed] =
            last_second(resource, end_ns, now_ns, self.counts(index).rated());
        Recent { admitted, refused, succeeded, failed }
    }

    /// The calls of a resource so far in this second, or in the one before if those were more.
    pub(crate) fn calls_in_a_second(&self, index: u32, resource: Resource<'a>) -> u64 {
        let ([admitted, refused, ..], (at_start, before)) =
            (self.counts(index).rated(), resource.recent());
        let calls = |words: &[Word]| {
            words.iter().take(2).fold(0, |sum: u64, word| sum.wrapping_add(word.load(Relaxed)))
        };
        admitted.wrapping_add(refused).saturating_sub(calls(at_start)).max(calls(before))
    }

    /// The end of the last second in which the resource at `index` saw a call, or zero.
    pub fn last_used_ns(&self, index: u32) -> u64 {
        self.resources.get(index).map_or(0, |resource| resource.second_end_ns().load(Relaxed))
    }

    /// The first count of each second notes where the counters stand.
    #[inline(always)]
    pub(crate) fn roll_recent(&self, index: u32, now_ns: u64) {
        if HOSTED
            && let Some(resource) = self.resources.of(index)
            && resource.is_new_second(now_ns)
        {
            self.begin_second(index, resource, now_ns);
        }
    }

    #[cold]
    fn begin_second(&self, index: u32, resource: Resource<'a>, now_ns: u64) {
        let (end, (at_start, before)) = (resource.second_end_ns(), resource.recent());
        let end_ns = end.load(Relaxed);
        let totals = self.counts(index).rated();
        let calls = last_second(resource, end_ns, now_ns, totals);
        if now_ns >= end_ns
            && replace(end, end_ns, (now_ns - now_ns % SECOND_NS).saturating_add(SECOND_NS))
        {
            at_start
                .iter()
                .zip(totals)
                .chain(before.iter().zip(calls))
                .for_each(|(word, value)| word.store(value, Relaxed));
        }
    }
}

fn last_second(resource: Resource<'_>, end_ns: u64, now_ns: u64, totals: [u64; 4]) -> [u64; 4] {
    let (at_start, before) = resource.recent();
    let mut calls = totals;
    for ((calls, at_start), before) in calls.iter_mut().zip(at_start).zip(before) {
        *calls = match now_ns.checked_sub(end_ns) {
            None => before.load(Relaxed),
            Some(..SECOND_NS) => calls.saturating_sub(at_start.load(Relaxed)),
            Some(_) => 0,
        };
    }
    calls
}
