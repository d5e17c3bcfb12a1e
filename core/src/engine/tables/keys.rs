//! The engine's key table: its growth, and which rules its entries belong to.
//!
//! Each keyed rule has a *space*, a number that its entries carry. A rule's tenure is a hint for
//! evictions and guards no other word, so it is Relaxed.

use core::ops::Range;

use super::header::Header;
use crate::atomic::{Pair, Relaxed, Word};
use crate::engine::features::HOSTED;
use crate::engine::{Engine, Platform};
use crate::key_table::{KeyTable, SHORT_SPACE, SPACE, Tenants, Tenure};
#[cfg(feature = "hosted")]
use crate::primitives::outbox::REACH;

/// Each space has two bits.
pub(super) const SPACES_IN_WORD: usize = 32;
/// The entries that get memory at a time: 256 KiB, which takes the kernel some tens of microseconds.
const STEP_ENTRIES: usize = 1 << 14;

#[derive(Clone, Copy)]
pub(crate) struct Keys<'a> {
    pub(super) header: Header<'a>,
    /// Empty in a fixed engine, whose rules are all enforced and stay.
    pub(super) spaces: &'a [Word],
    pub(super) entries: &'a [Pair],
    pub(super) first_level: u32,
    #[cfg(feature = "hosted")]
    pub(super) older_groups: &'a [Word],
    #[cfg(feature = "hosted")]
    pub(super) spill: &'a [Word],
}

/// The older groups of sliding windows: a row beside each entry, for keys that are used in two
/// quarters of their period.
#[cfg(feature = "hosted")]
pub(crate) type OlderGroups<'a> =
    super::sparse_rows::SparseRows<'a, { crate::keyed_window::OLDER_GROUPS }>;

/// The notes for other hosts that found no room in their limit's outbox: a slot for each entry.
#[cfg(feature = "hosted")]
pub(crate) type Spill<'a> = super::sparse_rows::SparseRows<'a, { 2 * REACH }>;

impl<'a> Keys<'a> {
    #[inline(always)]
    pub(crate) fn table(&self) -> KeyTable<'a> {
        KeyTable {
            entries: self.entries,
            evicted_up_to: self.header.evicted_up_to(),
            levels: HOSTED.then_some((self.first_level as usize, self.header.key_entries().0)),
        }
    }

    /// The entries of the levels so far.
    pub(crate) fn len(&self) -> usize {
        self.header.key_entries().within(self.entries.len())
    }

    /// The table's length with one more level, if that fits.
    pub(crate) fn next_len(&self) -> Option<usize> {
        let next = 4 * self.len() + self.first_level as usize;
        (HOSTED && self.first_level != 0 && next <= self.entries.len()).then_some(next)
    }

    /// Backs a part of the next level, and opens the level once that was its last part.
    pub(crate) fn grow(&self, platform: &dyn Platform) -> bool {
        let Some(next) = self.next_len() else { return false };
        let backed = self.header.backed_key_entries();
        let wanted = next.min(backed.within(next) + STEP_ENTRIES);
        let has_grown = backed.grow(self.entries.as_flattened(), 2, wanted, platform);
        if has_grown && wanted == next {
            self.header.key_entries().raise(next);
        }
        has_grown
    }

    pub(crate) const fn space_words(&self) -> &'a [Word] {
        self.spaces
    }

    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(crate) fn older_groups(&self) -> OlderGroups<'a> {
        OlderGroups::new(self.older_groups, self.entries.len())
    }

    #[cfg(feature = "hosted")]
    pub(crate) fn spill(&self) -> Spill<'a> {
        Spill::new(self.spill, self.entries.len() / REACH)
    }

    const fn has_spaces(&self) -> bool {
        HOSTED && !self.spaces.is_empty()
    }

    fn bits_of(&self, space: u64) -> Option<(&'a Word, usize)> {
        let space = space as usize;
        Some((self.spaces.get(space / SPACES_IN_WORD)?, 2 * (space % SPACES_IN_WORD)))
    }

    pub(crate) fn tenure(&self, space: u64) -> Tenure {
        match self.bits_of(space).map(|(word, shift)| word.load(Relaxed) >> shift & 3) {
            _ if !self.has_spaces() => Tenure::Enforced,
            Some(1) => Tenure::Enforced,
            Some(2) => Tenure::Shadow,
            _ => Tenure::Removed,
        }
    }

    /// Only for the writer.
    fn set_tenure(&self, space: u64, tenure: Tenure) {
        if let Some((word, shift)) = self.bits_of(space) {
            word.store(word.load(Relaxed) & !(3 << shift) | (tenure as u64) << shift, Relaxed);
        }
    }

    /// Every space, in a table that has them.
    fn numbers(&self) -> Range<u64> {
        1..((self.spaces.len() * SPACES_IN_WORD) as u64).min(SPACE.max + 1)
    }

    /// A space for a new rule. A short one leaves its keys a longer fingerprint. Spaces go round,
    /// since a reused one still counts its last rule's debts, so half of the short ones stay free
    /// while there are long ones.
    pub(crate) fn new_space(&self) -> Option<u64> {
        let (serial, all) = (self.header.next_serial(), self.numbers());
        if !self.has_spaces() {
            return Some(serial);
        }
        let is_free = |space: &u64| self.tenure(*space) == Tenure::Removed;
        let free_from = |first: u64, Range { start, end }| {
            (first.max(start)..end).chain(start..first.min(end)).find(is_free)
        };
        let (short, last) = (all.start..all.end.min(SHORT_SPACE.max + 1), self.header.last_space());
        let is_roomy = short.clone().filter(is_free).count() as u64 > SHORT_SPACE.max / 2;
        let long = (!is_roomy).then(|| free_from(serial % all.end, short.end..all.end)).flatten();
        let space = long.or_else(|| {
            free_from(last.load(Relaxed).saturating_add(1), short)
                .inspect(|space| last.store(*space, Relaxed))
        })?;
        self.set_tenure(space, Tenure::Enforced);
        Some(space)
    }

    /// Gives each space that is in use the tenure that its rule now has.
    pub(crate) fn review_spaces(&self, tenure: impl Fn(u64) -> Tenure) {
        let words = (0..).step_by(SPACES_IN_WORD).zip(self.spaces);
        for (first, _) in words.filter(|(_, word)| word.load(Relaxed) != 0) {
            for space in first..first + SPACES_IN_WORD as u64 {
                if self.tenure(space) != Tenure::Removed {
                    self.set_tenure(space, tenure(space));
                }
            }
        }
    }
}

/// An engine's rules, as its key table sees them.
pub(crate) struct KeyedRules<'e, 'a, P> {
    pub(crate) engine: &'e Engine<'a>,
    pub(crate) platform: &'e P,
}

impl<P: Platform> Tenants for KeyedRules<'_, '_, P> {
    fn has_shares(&self) -> bool {
        self.engine.keys.has_spaces()
    }

    fn tenure(&self, space: u64) -> Tenure {
        self.engine.keys.tenure(space)
    }

    fn settle(&self, word: u64) {
        self.engine.seats().settle(word);
    }

    #[cfg(feature = "hosted")]
    fn vacate(&self, entry: crate::key_table::Entry<'_>, now_ns: u64) {
        self.engine.key_window(entry).vacate(now_ns);
    }

    fn grow(&self) -> bool {
        self.engine.keys.grow(self.platform)
    }
}
