//! Capacities, and where each table lies in the engine's words.

use super::events::EVENT_WORDS;
use super::express::HOLDS;
use super::plan::RESOURCE_WORDS;
use super::stats::{COUNTERS, FIXED_COUNTERS};
use super::{Engine, permit, seat, step};
use crate::Word;
use crate::histogram::BINS;
use crate::key_table::KeyTable;

/// The highest number that [`Platform::owner`](super::Platform::owner) may return.
pub const MAX_OWNER: u16 = permit::OWNER.max as u16;

/// Two cache lines, since processors fetch them in pairs. It is the same on every target, because
/// it is part of the shared layout.
const PADDING_WORDS: usize = 16;
const HEADER_WORDS: usize = 16;
pub(super) type Header = [Word; HEADER_WORDS];

/// The sizes of an engine's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacities {
    /// Resources.
    pub resources: u32,
    /// Calls in flight, besides one for each stripe of each resource.
    pub permits: u32,
    /// Bulkheads and breakers that one call can pass through. At most 64.
    pub holds: u32,
    /// Permit records that each resource has to itself, each with its own statistics, which its
    /// holder writes without atomic instructions. Zero or a power of two, at most 64.
    pub stripes: u32,
    /// Whether response times are kept in a histogram.
    pub histogram: bool,
    /// Entries in the key table. Give it two for each key.
    pub key_entries: u32,
    /// Events kept in the log.
    pub events: u32,
    /// Words for plans, steps and their state. At most 2^24.
    pub arena_words: u32,
}

/// The sizes that the call path computes positions from.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) stripes: usize,
    pub(super) stripe_mask: usize,
    /// Permit records that belong to a stripe. They come first.
    pub(super) striped_permits: usize,
    pub(super) all_permits: usize,
    pub(super) holds: usize,
    pub(super) permit_words: usize,
    pub(super) permit_lines: usize,
    pub(super) rows: usize,
    pub(super) row_words: usize,
    /// Whether plans get [cards](super::card). The express path needs records in whole lines.
    pub(super) has_cards: bool,
}

impl Capacities {
    /// The least memory: no stripes, histogram, keys or events, and two holds for each call.
    pub const fn small(resources: u32, permits: u32, arena_words: u32) -> Self {
        Self {
            resources,
            permits,
            holds: 2,
            stripes: 0,
            histogram: false,
            key_entries: 0,
            events: 0,
            arena_words,
        }
    }

    /// Whether every size is within what the engine's indices can hold.
    pub const fn is_valid(&self) -> bool {
        let permits = self.resources as u64 * self.stripes as u64 + self.permits as u64;
        (self.stripes == 0 || self.stripes.is_power_of_two() && self.stripes <= 64)
            && self.resources as u64 <= super::plan::RESOURCE.max
            && self.holds <= 64
            && permits <= permit::INDEX.max + 1
            && permits * self.holds as u64 <= seat::HOLD_NUMBER.max + 1
            && self.key_entries <= 1 << 28
            && self.events <= 1 << 20
            && self.arena_words as u64 <= step::PLACE.max + 1
    }

    /// The words that an engine of these capacities needs, or zero if they are not valid.
    pub const fn words(&self) -> usize {
        if !self.is_valid() {
            return 0;
        }
        let [header, resources, permits, rows, bins, keys, events, arena] = self.table_words();
        header + resources + permits + rows + bins + keys + events + arena
    }

    /// Without stripes there is one core, and nothing to keep apart.
    const fn padded(&self, words: usize) -> usize {
        if self.stripes == 0 { words } else { words.next_multiple_of(PADDING_WORDS) }
    }

    const fn shape(&self) -> Shape {
        let striped_permits = self.resources as usize * self.stripes as usize;
        let permit_words = permit::FIXED_WORDS + 2 * self.holds as usize;
        let permit_lines = permit_words.div_ceil(8);
        Shape {
            stripes: self.stripes as usize,
            stripe_mask: self.stripes.saturating_sub(1) as usize,
            striped_permits,
            all_permits: striped_permits + self.permits as usize,
            holds: self.holds as usize,
            permit_words: if self.stripes == 0 { permit_words } else { 8 * permit_lines },
            permit_lines,
            rows: striped_permits + self.resources as usize,
            row_words: if self.stripes == 0 {
                FIXED_COUNTERS
            } else {
                COUNTERS.next_multiple_of(8)
            },
            has_cards: self.stripes != 0 && self.holds as usize >= HOLDS,
        }
    }

    const fn table_words(&self) -> [usize; 8] {
        let shape = self.shape();
        let resources = self.resources as usize;
        [
            HEADER_WORDS,
            resources * RESOURCE_WORDS,
            self.padded(shape.all_permits * shape.permit_words),
            self.padded(shape.rows * shape.row_words),
            self.padded(if self.histogram { shape.rows * BINS } else { 0 }),
            self.padded(2 * self.key_entries as usize),
            self.padded(self.events as usize * EVENT_WORDS),
            self.arena_words as usize,
        ]
    }
}

pub(super) fn divide(mut memory: &[Word], capacities: Capacities, seed: u64) -> Option<Engine<'_>> {
    let mut sizes = capacities.is_valid().then(|| capacities.table_words())?.into_iter();
    let mut table = || memory.split_off(..sizes.next()?);
    let header: &Header = table()?.first_chunk()?;
    let [_, _, _, _, _, _, _, _, _, _, _, evicted_up_to, ..] = header;
    let (resources, permits, rows) = (table()?.as_chunks().0, table()?, table()?);
    Some(Engine {
        header,
        resources,
        permits,
        permit_lines: permits.as_chunks().0,
        rows,
        bins: table()?.as_chunks().0,
        keys: KeyTable {
            entries: table()?.as_chunks().0.get(..capacities.key_entries as usize)?,
            evicted_up_to,
        },
        events: table()?.as_chunks().0.get(..capacities.events as usize)?,
        arena: table()?,
        shape: capacities.shape(),
        seed,
        serial_mask: seed.wrapping_mul(0x9e37_79b9_7f4a_7c15),
    })
}

/// The header's words. Every call reads the version, so words that calls write are a line away.
impl<'a> Engine<'a> {
    #[inline(always)]
    pub(super) fn version_word(&self) -> &'a Word {
        &self.header[0]
    }

    pub(super) fn repriced_version_word(&self) -> &'a Word {
        &self.header[1]
    }

    pub(super) fn serial_word(&self) -> &'a Word {
        &self.header[2]
    }

    pub(super) fn permit_cursor_word(&self) -> &'a Word {
        &self.header[8]
    }

    pub(super) fn patrol_due_word(&self) -> &'a Word {
        &self.header[9]
    }

    pub(super) fn event_count_word(&self) -> &'a Word {
        &self.header[10]
    }
}
