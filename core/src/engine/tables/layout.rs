//! Capacities, and where each table lies in the engine's words.

use super::arena::{Arena, PLACE};
use super::header::{HEADER_WORDS, Header};
use super::holds::HOLD_NUMBER;
use super::keys::{Keys, SPACES_IN_WORD};
use super::permits::{self, Permits};
use super::plan::RESOURCE;
use super::resources::{RESOURCE_WORDS, Resources};
use super::rows::{RowShape, Rows};
use crate::Word;
use crate::engine::Engine;
use crate::engine::observe::events::{EVENT_WORDS, Events};
use crate::key_table::SPACE;

/// The highest number that [`Platform::owner`](crate::engine::Platform::owner) may return.
pub const MAX_OWNER: u16 = permits::OWNER.max as u16;
pub(crate) const MAX_HOLDS: usize = 64;

/// Two cache lines, since processors fetch them in pairs. It is the same on every target, because
/// it is part of the shared layout.
const PADDING_WORDS: usize = 16;

/// Only a hosted engine has the older groups of keyed windows, and the spill of outboxes.
const TABLES: usize = 8 + 2 * crate::engine::features::HOSTED as usize;

/// The most that each of an engine's tables can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacities {
    /// Resources.
    pub resources: u32,
    /// Calls in flight.
    pub permits: u32,
    /// Bulkheads and breakers that one call can pass through. At most 64.
    pub holds: u32,
    /// Entries in the key table. Give it two for each key.
    pub key_entries: u32,
    /// Events kept in the log.
    pub events: u32,
    /// Words for plans, steps and their state. At most 2^24.
    pub arena_words: u32,
    /// `None` for an engine of fixed rules, which has all its memory from the start.
    pub growth: Option<Growth>,
}

/// How a hosted engine's tables grow towards their [`Capacities`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Growth {
    /// The permit records that are added at a time.
    pub permit_step: u32,
    /// The key table's first level. Each later one is four times as long as the one before.
    pub first_key_entries: u32,
    /// Rules that are per key, over two versions of the rules. At most 65,535.
    pub keyed_rules: u32,
    /// The rows of statistics that a busy resource gets, so that CPUs do not share one: a power of
    /// two, at most 64. With zero, response times are not kept in a histogram either.
    pub stripes: u32,
}

impl Growth {
    /// The first level of a key table that starts small and ends at `entries` or just above, and
    /// that end. A `first` level that is given is kept.
    pub const fn key_levels(entries: u32, first: Option<u32>) -> (u32, u32) {
        const LONGEST_FIRST: u32 = 1 << 15;
        let mut multiple = 1;
        loop {
            let level = match first {
                Some(first) => first,
                None => entries.div_ceil(multiple),
            };
            let total = level.saturating_mul(multiple);
            if level == 0 || total >= entries && (first.is_some() || level <= LONGEST_FIRST) {
                return (level, total);
            }
            multiple = multiple.saturating_mul(4).saturating_add(1);
        }
    }
}

impl Capacities {
    /// The least memory: no growth, keys or events, and two holds for each call.
    pub const fn small(resources: u32, permits: u32, arena_words: u32) -> Self {
        Self { resources, permits, holds: 2, key_entries: 0, events: 0, arena_words, growth: None }
    }

    /// Whether every size is within what the engine's indices can hold.
    pub const fn is_valid(&self) -> bool {
        let grows_well = match self.growth() {
            Some(Growth { permit_step, first_key_entries, keyed_rules, stripes }) => {
                permit_step != 0
                    && first_key_entries <= self.key_entries
                    && keyed_rules as u64 <= SPACE.max
                    && (stripes == 0 || stripes.is_power_of_two() && stripes <= 64)
            }
            None => true,
        };
        grows_well
            && self.resources as u64 <= RESOURCE.max
            && self.holds as usize <= MAX_HOLDS
            && self.permits as u64 <= permits::INDEX.max + 1
            && (self.permits as usize * self.record_words() / 2) as u64 <= HOLD_NUMBER.max + 1
            && self.key_entries <= 1 << 29
            && self.events <= 1 << 20
            && self.arena_words as u64 <= PLACE.max + 1
    }

    /// The words that an engine of these capacities needs, or zero if they are not valid.
    pub const fn words(&self) -> usize {
        if !self.is_valid() {
            return 0;
        }
        let (tables, mut sum, mut table) = (self.table_words(), 0, 0);
        while let Some((_, [words, ..])) = tables.split_at_checked(table) {
            (sum, table) = (sum + *words, table + 1);
        }
        sum
    }

    #[inline(always)]
    const fn growth(&self) -> Option<Growth> {
        if crate::engine::features::HOSTED { self.growth } else { None }
    }

    #[inline(always)]
    const fn stripes(&self) -> u32 {
        match self.growth() {
            Some(growth) => growth.stripes,
            None => 0,
        }
    }

    /// Without stripes there is one core, and nothing to keep apart.
    #[inline(always)]
    const fn padded(&self, words: usize, to_words: usize) -> usize {
        if self.stripes() == 0 { words } else { words.next_multiple_of(to_words) }
    }

    const fn record_words(&self) -> usize {
        const LINE_WORDS: usize = PADDING_WORDS / 2;
        // A hosted record has two spare holds: see `Permits::move_start` and `note_cost`.
        let holds = self.holds as usize + 2 * self.growth().is_some() as usize;
        let words = permits::FIXED_WORDS + 2 * holds;
        // Calls mostly use a record's first line. With an even number of lines to a record, those
        // would crowd into a part of the cache.
        let spread = words.next_multiple_of(LINE_WORDS) | LINE_WORDS;
        let has_room = (self.permits as usize * spread / 2) as u64 <= HOLD_NUMBER.max + 1;
        if self.stripes() != 0 && has_room { spread } else { words }
    }

    #[inline(always)]
    const fn row_shape(&self) -> RowShape {
        RowShape {
            resources: self.resources,
            stripes: self.stripes(),
            grows: self.growth().is_some(),
        }
    }

    const fn table_words(&self) -> [usize; TABLES] {
        let spaces = match self.growth() {
            Some(growth) => (growth.keyed_rules as usize + 1).div_ceil(SPACES_IN_WORD),
            None => 0,
        };
        #[cfg(feature = "hosted")]
        let entries = if self.growth().is_some() { self.key_entries as usize } else { 0 };
        [
            HEADER_WORDS,
            self.resources as usize * RESOURCE_WORDS,
            self.padded(self.permits as usize * self.record_words(), PADDING_WORDS),
            self.row_shape().words(),
            self.padded(spaces, PADDING_WORDS),
            self.padded(2 * self.key_entries as usize, PADDING_WORDS),
            #[cfg(feature = "hosted")]
            self.padded(super::keys::OlderGroups::words(entries), PADDING_WORDS),
            #[cfg(feature = "hosted")]
            self.padded(
                super::keys::Spill::words(entries / crate::primitives::outbox::REACH),
                PADDING_WORDS,
            ),
            self.padded(self.events as usize * EVENT_WORDS, PADDING_WORDS),
            self.arena_words as usize,
        ]
    }
}

pub(crate) fn divide(mut memory: &[Word], capacities: Capacities, seed: u64) -> Option<Engine<'_>> {
    let mut sizes = capacities.is_valid().then(|| capacities.table_words())?.into_iter();
    let mut table = || memory.split_off(..sizes.next()?);
    let (header, growth) = (Header(table()?.first_chunk()?), capacities.growth());
    Some(Engine {
        header,
        resources: Resources { header, entries: table()?.as_chunks().0 },
        permits: Permits {
            header,
            words: table()?,
            ceiling: capacities.permits,
            holds: capacities.holds,
            record_words: capacities.record_words() as u32,
            step: growth.map_or(0, |growth| growth.permit_step),
            serial_mask: permits::ID_SERIAL.put(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 39),
        },
        rows: Rows { words: table()?, shape: capacities.row_shape() },
        keys: Keys {
            header,
            spaces: table()?,
            entries: table()?.as_chunks().0.get(..capacities.key_entries as usize)?,
            first_level: growth.map_or(capacities.key_entries, |growth| growth.first_key_entries),
            #[cfg(feature = "hosted")]
            older_groups: table()?,
            #[cfg(feature = "hosted")]
            spill: table()?,
        },
        events: Events {
            header,
            entries: table()?.as_chunks().0.get(..capacities.events as usize)?,
        },
        arena: Arena(table()?),
        seed,
    })
}
