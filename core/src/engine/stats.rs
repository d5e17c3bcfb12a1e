//! Each resource's counters, response times and recent rates.
//!
//! A resource has a row for each stripe, which only the holder of that stripe's permit record
//! writes, and one row for everybody else. No decision reads them, so every access is Relaxed.

use super::built_in::HOSTED;
use super::exit::Summary;
use super::permit::BUSY;
use super::plan::ResourceWords;
use super::{Engine, Reason, ResourceId};
use crate::Outcome;
use crate::atomic::{Relaxed, Word, replace};
use crate::histogram::{BINS, bin_of};
use crate::limits::SECOND_NS;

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
    /// Calls refused for [`Reason::Access`].
    RefusedAccess,
    /// Calls refused for [`Reason::System`].
    RefusedSystem,
    /// Calls refused for [`Reason::Breaker`].
    RefusedBreaker,
    /// Calls refused for [`Reason::Bulkhead`].
    RefusedBulkhead,
    /// Calls refused for [`Reason::Limit`].
    RefusedLimit,
    /// Calls refused for [`Reason::Capacity`].
    RefusedCapacity,
    /// Admitted calls that a shadow rule would have refused.
    Shadowed,
    /// Retries granted.
    Retries,
    /// Retries that the budget did not allow.
    RetriesDenied,
    /// Fallbacks run.
    Fallbacks,
    /// Calls ended on behalf of a dead process.
    Recovered,
    /// Times that a breaker opened.
    BreakerOpened,
    /// Times that a breaker became half-open.
    BreakerHalfOpened,
    /// Times that a breaker closed.
    BreakerClosed,
    /// Calls refused for [`Reason::Throttle`].
    RefusedThrottle,
}

pub(super) const COUNTERS: usize = Counter::RefusedThrottle as usize + 1;
/// Fixed rules include no throttle.
pub(super) const FIXED_COUNTERS: usize = Counter::RefusedThrottle as usize;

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts([u64; COUNTERS]);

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

/// A resource's words for recent rates: the end of the last second that saw a call, the counts
/// when that second began, and the calls in the second before it.
#[inline(always)]
fn recent_words(resource: &ResourceWords) -> (&Word, &[Word], &[Word]) {
    (&resource[3], &resource[8..12], &resource[12..16])
}

/// Eight bins of one row's histogram. The table holds the first eight of every row, then the next
/// eight, so that calls to many resources touch few pages.
pub(super) type Bins = [Word; 8];

#[derive(Clone, Copy)]
pub(super) struct Row<'e, 'a> {
    engine: &'e Engine<'a>,
    number: usize,
    is_exclusive: bool,
}

impl<'a> Row<'_, 'a> {
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    fn counters(self) -> Option<&'a [Word]> {
        let at = self.number * self.engine.shape.row_words;
        self.engine.rows.get(at..at + self.engine.shape.row_words)
    }

    /// `None` if the engine keeps no histogram.
    #[inline(always)]
    fn bin(self, bin: usize) -> Option<&'a Word> {
        self.engine.bins.get(bin / 8 * self.engine.shape.rows + self.number)?.get(bin % 8)
    }

    fn bins(self) -> impl Iterator<Item = &'a Word> {
        (0..BINS).map_while(move |bin| self.bin(bin))
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    fn add_to(self, word: Option<&Word>, amount: u64) {
        match word {
            Some(word) if HOSTED && self.is_exclusive => {
                word.store(word.load(Relaxed).wrapping_add(amount), Relaxed)
            }
            Some(word) => _ = word.fetch_add(amount, Relaxed),
            None => {}
        }
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn add(self, counter: Counter, amount: u64) {
        self.add_to(self.counters().and_then(|counters| counters.get(counter as usize)), amount);
    }

    /// Counts how a call ended, and how long it took.
    #[inline(always)]
    pub(super) fn add_end(self, outcome: Outcome, elapsed_ns: u64) {
        // Two copies, so that each addition need not ask again.
        if HOSTED && self.is_exclusive {
            Self { is_exclusive: true, ..self }.count_end(outcome, elapsed_ns);
        } else {
            Self { is_exclusive: false, ..self }.count_end(outcome, elapsed_ns);
        }
    }

    #[inline(always)]
    fn count_end(self, outcome: Outcome, elapsed_ns: u64) {
        let Some(counters) = self.counters() else { return };
        self.add_to(counters.get(Counter::ended(outcome) as usize), 1);
        if outcome == Outcome::Neutral {
            return;
        }
        if elapsed_ns != 0 {
            self.add_to(counters.get(Counter::TotalTimeNs as usize), elapsed_ns);
        }
        if HOSTED {
            self.add_to(self.bin(bin_of(elapsed_ns)), 1);
        }
    }
}

fn accumulate<'a>(sums: &mut [u64], words: impl Iterator<Item = &'a Word>) {
    for (sum, word) in sums.iter_mut().zip(words) {
        *sum = sum.wrapping_add(word.load(Relaxed));
    }
}

impl<'a> Engine<'a> {
    /// The row that the holder of a permit record writes to.
    #[inline(always)]
    pub(super) fn row(&self, record_index: usize, resource: u32) -> Row<'_, 'a> {
        let striped = self.shape.striped_permits;
        let is_exclusive = HOSTED && record_index < striped;
        let number = if is_exclusive { record_index } else { striped + resource as usize };
        Row { engine: self, number, is_exclusive }
    }

    pub(super) fn common_row(&self, resource: u32) -> Row<'_, 'a> {
        self.row(usize::MAX, resource)
    }

    /// A resource's rows: one for each stripe, and then the common one.
    fn rows_of(&self, resource: u32) -> impl Iterator<Item = Row<'_, 'a>> {
        let resources = self.resources.len();
        let count = if (resource as usize) < resources { self.shape.stripes + 1 } else { 0 };
        (0..count).map(move |stripe| self.row(stripe * resources + resource as usize, resource))
    }

    /// Adds one to a counter of something that happens outside the engine, such as a fallback.
    pub fn count(&self, id: ResourceId, counter: Counter, now_ns: u64) {
        if let Some(sighting) = self.sight(id.index).filter(|sighting| sighting.is_of(id)) {
            self.roll_recent(id.index, sighting.resource, now_ns);
            self.common_row(id.index).add(counter, 1);
        }
    }

    /// The counters of the resource at `index`.
    pub fn counts(&self, index: u32) -> Counts {
        let mut counts = Counts::default();
        for counters in self.rows_of(index).filter_map(Row::counters) {
            accumulate(&mut counts.0, counters.iter());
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
        self.records()
            .filter(|record| record.status() != BUSY)
            .map(|record| Summary::of(&record).resource())
    }

    /// The calls of the resource at `index` in the last whole second before `now_ns`.
    pub fn recent(&self, index: u32, now_ns: u64) -> Recent {
        let Some(resource) = self.resources.get(index as usize) else { return Recent::default() };
        let end_ns = recent_words(resource).0.load(Relaxed);
        let [admitted, refused, succeeded, failed] =
            last_second(resource, end_ns, now_ns, self.counts(index).rated());
        Recent { admitted, refused, succeeded, failed }
    }

    /// The end of the last second in which the resource at `index` saw a call, or zero.
    pub fn last_used_ns(&self, index: u32) -> u64 {
        self.resources
            .get(index as usize)
            .map_or(0, |resource| recent_words(resource).0.load(Relaxed))
    }

    #[inline(always)]
    pub(super) fn is_new_second(&self, resource: &ResourceWords, now_ns: u64) -> bool {
        now_ns >= recent_words(resource).0.load(Relaxed)
    }

    /// The first call of each second notes where the counters stand.
    #[inline(always)]
    pub(super) fn roll_recent(&self, index: u32, resource: &ResourceWords, now_ns: u64) {
        if HOSTED && self.is_new_second(resource, now_ns) {
            self.begin_second(index, resource, now_ns);
        }
    }

    #[cold]
    fn begin_second(&self, index: u32, resource: &ResourceWords, now_ns: u64) {
        let (end, at_start, before) = recent_words(resource);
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

    /// Readies a free place in the resource table for a new resource.
    pub fn clear_resource(&self, index: u32) {
        let Some([_, _, rest @ ..]) = self.resources.get(index as usize) else { return };
        let rows = self
            .rows_of(index)
            .flat_map(|row| row.counters().into_iter().flatten().chain(row.bins()));
        // Reading first leaves pages that were never used untouched.
        for word in rows.chain(rest).filter(|word| word.load(Relaxed) != 0) {
            word.store(0, Relaxed);
        }
    }
}

fn last_second(resource: &ResourceWords, end_ns: u64, now_ns: u64, totals: [u64; 4]) -> [u64; 4] {
    let (_, at_start, before) = recent_words(resource);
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
