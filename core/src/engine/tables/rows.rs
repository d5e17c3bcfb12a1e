//! Rows of counters and response times.
//!
//! A resource has one row. A busy one also gets a row for each *stripe*, picked by the CPU's
//! number, so that CPUs do not take turns at one cache line. No decision rests on an exact count,
//! so every access to one is Relaxed.

use super::header::Header;
use super::resources::Resource;
use crate::Outcome;
use crate::arithmetic::Field;
use crate::atomic::{Acquire, Relaxed, Release, Word, replace};
use crate::engine::Platform;
use crate::engine::features::HOSTED;
use crate::engine::observe::counters::{
    COUNTER_WORDS, Counter, FIXED_COUNTER_WORDS, FREE_LIST_AT, SILENCE_AT,
};
use crate::histogram::{BANDS, BINS, band_of, bin_of};

/// A row is cut into slices of two cache lines. A block holds the first slice of each of its rows,
/// then the second, and so on, so that calls to many resources touch few pages.
const SLICE_WORDS: usize = 16;
const BLOCK_ROWS: usize = 64;
const SLICES: usize = (COUNTER_WORDS + BINS + BANDS).div_ceil(SLICE_WORDS);
const BLOCK_WORDS: usize = SLICES * BLOCK_ROWS * SLICE_WORDS;
/// The resources that can have stripes.
const STRIPED_RESOURCES: u32 = 128;

/// What a resource keeps of its rows: where the first one starts, and how many follow it.
const FIRST: Field = Field::new(0, 32);
const STRIPE_MASK: Field = Field::new(36, 6);
/// The same mask, for an offset in words.
const OFFSET_MASK: Field = Field::new(32, 32);

#[derive(Clone, Copy)]
pub(crate) struct RowShape {
    pub(super) resources: u32,
    /// With none, rows are not cut up and have no histogram.
    pub(super) stripes: u32,
    pub(super) grows: bool,
}

impl RowShape {
    #[inline(always)]
    const fn is_sliced(self) -> bool {
        HOSTED && self.stripes != 0
    }

    #[inline(always)]
    const fn counter_words(self) -> usize {
        if HOSTED && self.grows { COUNTER_WORDS } else { FIXED_COUNTER_WORDS }
    }

    /// The stripes' rows follow the resources' own, from a new block on.
    const fn first_stripe_row(self) -> usize {
        (self.resources as usize).next_multiple_of(BLOCK_ROWS)
    }

    const fn stripe_rows(self) -> usize {
        let resources =
            if self.resources < STRIPED_RESOURCES { self.resources } else { STRIPED_RESOURCES };
        if self.stripes > 1 { (resources * self.stripes) as usize } else { 0 }
    }

    #[inline(always)]
    pub(super) const fn words(self) -> usize {
        match self.is_sliced() {
            true => self.end_of(self.first_stripe_row() + self.stripe_rows()),
            false => self.end_of(self.resources as usize),
        }
    }

    #[inline(always)]
    const fn start_of(self, row: usize) -> usize {
        match self.is_sliced() {
            true => row / BLOCK_ROWS * BLOCK_WORDS + row % BLOCK_ROWS * SLICE_WORDS,
            false => row * self.counter_words(),
        }
    }

    /// The words that the first `rows` reach over.
    #[inline(always)]
    const fn end_of(self, rows: usize) -> usize {
        self.start_of(if self.is_sliced() { rows.next_multiple_of(BLOCK_ROWS) } else { rows })
    }
}

/// One row, or some resource's row if the words that named it were damaged.
#[derive(Clone, Copy)]
pub(crate) struct Row<'e, 'a> {
    rows: &'e Rows<'a>,
    pub(crate) at: usize,
    first_slice: &'a [Word; SLICE_WORDS],
}

impl<'a> Row<'_, 'a> {
    #[cfg_attr(feature = "hosted", inline(always))]
    fn word(self, position: usize) -> Option<&'a Word> {
        let stride =
            if self.rows.shape.is_sliced() { BLOCK_ROWS * SLICE_WORDS } else { SLICE_WORDS };
        self.first_slice.get(position).or_else(|| {
            self.rows.words.get(self.at + position / SLICE_WORDS * stride + position % SLICE_WORDS)
        })
    }

    #[inline(always)]
    pub(crate) fn bin(self, bin: usize) -> Option<&'a Word> {
        let position = COUNTER_WORDS + bin;
        let at =
            self.at + position / SLICE_WORDS * BLOCK_ROWS * SLICE_WORDS + position % SLICE_WORDS;
        if self.rows.shape.is_sliced() { self.rows.words.get(at) } else { None }
    }

    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(crate) fn counter(self, counter: Counter) -> Option<&'a Word> {
        self.word(counter as usize)
    }

    pub(crate) fn counters(self) -> impl Iterator<Item = &'a Word> {
        (0..self.rows.shape.counter_words()).map_while(move |position| self.word(position))
    }

    /// For each band of the histogram, the calls in it that did not succeed.
    pub(crate) fn bands(self) -> impl Iterator<Item = &'a Word> {
        (BINS..BINS + BANDS).map_while(move |band| self.bin(band))
    }

    pub(crate) fn bins(self) -> impl Iterator<Item = &'a Word> {
        (0..BINS).map_while(move |bin| self.bin(bin))
    }

    /// The newest of the permit records that calls counted here have freed.
    #[inline(always)]
    pub(super) fn free_list(self) -> &'a Word {
        &self.first_slice[FREE_LIST_AT]
    }

    /// Where a resource's own row keeps its [`Silence`](crate::engine::Silence).
    pub(crate) fn silence(self) -> Option<&'a Word> {
        self.counters().nth(SILENCE_AT)
    }

    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn add(self, counter: Counter, amount: u64) {
        let position = counter as usize;
        if position < FIXED_COUNTER_WORDS || position < self.rows.shape.counter_words() {
            self.word(position).map(|word| word.fetch_add(amount, Relaxed));
        }
    }

    /// Adds all that a row of another table has counted.
    #[cfg(feature = "hosted")]
    pub(crate) fn add_all(self, other: Row<'_, '_>) {
        let counters = self.counters().zip(other.counters()).enumerate();
        let counters = counters.filter(|(at, _)| *at != FREE_LIST_AT).map(|(_, pair)| pair);
        let times = self.bins().chain(self.bands()).zip(other.bins().chain(other.bands()));
        for (sum, word) in counters.chain(times) {
            sum.fetch_add(word.load(Relaxed), Relaxed);
        }
    }

    /// Counts how a call ended, and how long it took.
    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn add_end(self, outcome: Outcome, elapsed_ns: u64) {
        self.add(Counter::ended(outcome), 1);
        if outcome == Outcome::Neutral {
            return;
        }
        self.add(Counter::TotalTimeNs, elapsed_ns);
        if HOSTED {
            let bin = bin_of(elapsed_ns);
            self.bin(bin).map(|word| word.fetch_add(1, Relaxed));
            if outcome != Outcome::Success {
                self.bin(BINS + band_of(bin)).map(|word| word.fetch_add(1, Relaxed));
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub(super) words: &'a [Word],
    pub(super) shape: RowShape,
}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub(crate) fn at(&self, at: usize) -> Option<Row<'_, 'a>> {
        Some(Row {
            rows: self,
            at,
            first_slice: self.words.get(at..at + SLICE_WORDS)?.first_chunk()?,
        })
    }

    /// The row that a resource has from the start.
    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn own(&self, index: u32) -> Option<Row<'_, 'a>> {
        self.at(self.shape.start_of(index as usize))
    }

    /// The row for a call on the CPU that `hint` stands for.
    #[inline(always)]
    pub(crate) fn for_call(
        &self,
        index: u32,
        resource: Resource<'a>,
        hint: usize,
    ) -> Option<Row<'_, 'a>> {
        if !HOSTED {
            return self.own(index);
        }
        // Acquire pairs with `replace` in `stripe`, which follows the backing of those rows.
        let rows = resource.rows().load(Acquire);
        self.at(FIRST.index(rows) + (hint.wrapping_mul(SLICE_WORDS) & OFFSET_MASK.index(rows)))
    }

    /// A resource's own row, and then those of its stripes.
    pub(crate) fn all(
        &self,
        index: u32,
        resource: Resource<'a>,
    ) -> impl Iterator<Item = Row<'_, 'a>> {
        // Acquire: as in `for_call`.
        let rows = if HOSTED { resource.rows().load(Acquire) } else { 0 };
        let stripes = STRIPE_MASK.index(rows) + usize::from(STRIPE_MASK.get(rows) != 0);
        let striped =
            (0..stripes).map_while(move |at| self.at(FIRST.index(rows) + at * SLICE_WORDS));
        self.own(index).into_iter().chain(striped)
    }

    /// The rows that the resources from `first` up to `end` have from the start.
    pub(crate) fn words_of(&self, first: usize, end: usize) -> Option<&'a [Word]> {
        self.words.get(self.shape.end_of(first)..self.shape.end_of(end))
    }

    /// Readies a place's rows for a new resource. Only for the writer.
    pub(crate) fn clear(&self, index: u32, resource: Resource<'a>) {
        if resource.rows().load(Relaxed) == 0 {
            // Release: the plan that is published next carries it to callers anyway.
            resource.rows().store(self.shape.start_of(index as usize) as u64, Release);
        }
        if resource.second_end_ns().load(Relaxed) == 0 {
            // It was never called, and its pages can stay untouched.
            return;
        }
        for word in self
            .all(index, resource)
            .flat_map(|row| row.counters().chain(row.bins()).chain(row.bands()))
        {
            if word.load(Relaxed) != 0 {
                word.store(0, Relaxed);
            }
        }
    }

    /// Gives a resource a row for each stripe, if it has none and some are left.
    pub(crate) fn stripe(
        &self,
        resource: Resource<'a>,
        header: Header<'_>,
        platform: &dyn Platform,
    ) {
        let (shape, stripes) = (self.shape, self.shape.stripes as usize);
        // Relaxed: each is confirmed by a `replace`.
        let (seen, used) = (resource.rows().load(Relaxed), header.stripe_rows().load(Relaxed));
        if STRIPE_MASK.get(seen) != 0 || used >= shape.stripe_rows() as u64 {
            return;
        }
        let first = shape.first_stripe_row() + used as usize;
        let block = self.words_of(first - first % BLOCK_ROWS, first + stripes);
        if block.is_some_and(|block| platform.back(block))
            && replace(header.stripe_rows(), used, used + stripes as u64)
        {
            let rows =
                FIRST.put(shape.start_of(first) as u64) | STRIPE_MASK.put(stripes as u64 - 1);
            replace(resource.rows(), seen, rows);
        }
    }
}
