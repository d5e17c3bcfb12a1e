//! Each resource's counters, response times and recent rates.
//!
//! A resource has a row for each stripe, which only the holder of that stripe's permit record
//! writes, and one row for everybody else. No decision reads them, so every access is Relaxed.

use super::built_in::HOSTED;
use super::exit::Summary;
use super::layout::PADDING_WORDS;
use super::permit::BUSY;
use super::plan::ResourceWords;
use super::{Engine, Reason, ResourceId};
use crate::Outcome;
use crate::histogram::{BINS, bin_of};
use crate::limits::SECOND_NS;
use crate::sync::{Relaxed, Word, replace};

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
}

pub(super) const COUNTERS: usize = Counter::BreakerClosed as usize + 1;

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

pub(super) type FullRow = [Word; (COUNTERS + BINS).next_multiple_of(PADDING_WORDS)];

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    words: &'a [Word],
    is_exclusive: bool,
}

impl Row<'_> {
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn add(&self, counter: Counter, amount: u64) {
        if let Some(word) = self.words.get(counter as usize) {
            add(word, amount, self.is_exclusive);
        }
    }

    /// Counts how a call ended, and how long it took.
    #[inline(always)]
    pub(super) fn add_end(&self, outcome: Outcome, elapsed_ns: u64) {
        // Two copies, so that each addition need not ask again.
        if HOSTED && self.is_exclusive {
            add_end(self.words, outcome, elapsed_ns, true);
        } else {
            add_end(self.words, outcome, elapsed_ns, false);
        }
    }
}

#[cfg_attr(target_has_atomic = "64", inline(always))]
fn add(word: &Word, amount: u64, is_exclusive: bool) {
    if HOSTED && is_exclusive {
        word.store(word.load(Relaxed).wrapping_add(amount), Relaxed);
    } else {
        word.fetch_add(amount, Relaxed);
    }
}

#[inline(always)]
fn add_end(row: &[Word], outcome: Outcome, elapsed_ns: u64, is_exclusive: bool) -> Option<()> {
    let (counters, bins) = row.split_first_chunk::<COUNTERS>()?;
    add(counters.get(Counter::ended(outcome) as usize)?, 1, is_exclusive);
    if outcome != Outcome::Neutral {
        if elapsed_ns != 0 {
            add(counters.get(Counter::TotalTimeNs as usize)?, elapsed_ns, is_exclusive);
        }
        let bins = bins.first_chunk::<BINS>().filter(|_| HOSTED)?;
        add(bins.get(bin_of(elapsed_ns))?, 1, is_exclusive);
    }
    Some(())
}

impl<'a> Engine<'a> {
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    fn row_words(&self, row: usize) -> &'a [Word] {
        let at = row * self.shape.row_words;
        self.rows.get(at..at + self.shape.row_words).unwrap_or_default()
    }

    /// The place of the row that the holder of a permit record writes to, and whether only it does.
    #[inline(always)]
    fn row_of(&self, record_index: usize, resource: u32) -> (usize, bool) {
        let striped = self.shape.striped_permits;
        if HOSTED && record_index < striped {
            (record_index, true)
        } else {
            (striped + resource as usize, false)
        }
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn row(&self, record_index: usize, resource: u32) -> Row<'a> {
        let (row, is_exclusive) = self.row_of(record_index, resource);
        Row { words: self.row_words(row), is_exclusive }
    }

    /// The same row in an engine with cards, where its length is known.
    #[inline(always)]
    pub(super) fn full_row(&self, record_index: usize, resource: u32) -> Option<Row<'a>> {
        let (row, is_exclusive) = self.row_of(record_index, resource);
        Some(Row { words: self.full_rows.get(row)?, is_exclusive })
    }

    pub(super) fn common_row(&self, resource: u32) -> Row<'a> {
        self.row(usize::MAX, resource)
    }

    fn rows_of(&self, resource: u32) -> impl Iterator<Item = &'a [Word]> {
        let first = resource as usize * self.shape.stripes;
        let stripes = (first..first + self.shape.stripes).map(|row| self.row_words(row));
        stripes.chain([self.common_row(resource).words])
    }

    fn sum_rows(&self, resource: u32, skip: usize, sums: &mut [u64]) {
        for row in self.rows_of(resource) {
            for (sum, word) in sums.iter_mut().zip(row.iter().skip(skip)) {
                *sum = sum.wrapping_add(word.load(Relaxed));
            }
        }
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
        if (index as usize) < self.resources.len() {
            self.sum_rows(index, 0, &mut counts.0);
        }
        counts
    }

    /// The response times of the resource at `index`, in [bins](crate::histogram). All zero if
    /// the engine keeps no histogram.
    pub fn histogram(&self, index: u32) -> [u64; BINS] {
        let mut bins = [0; BINS];
        if (index as usize) < self.resources.len() {
            self.sum_rows(index, COUNTERS, &mut bins);
        }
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
        // Reading first leaves pages that were never used untouched.
        for word in self.rows_of(index).flatten().chain(rest).filter(|word| word.load(Relaxed) != 0)
        {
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
