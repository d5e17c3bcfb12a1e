//! The older groups of the key table's sliding windows: four words beside each entry.
//!
//! Only a key that is used in two quarters of its period needs them, so they get memory a block at
//! a time, when the first such key in the block does. A bit says which blocks have it.

use crate::atomic::{AcqRel, Acquire, Word};
use crate::engine::Platform;
use crate::keyed_window::OLDER_GROUPS;

type Groups = [Word; OLDER_GROUPS];

/// The entries of a block, which is 64 KiB.
const BLOCK_ENTRIES: usize = 2048;

#[derive(Clone, Copy)]
pub(crate) struct OlderGroups<'a> {
    /// They have memory from the start.
    pub(crate) bits: &'a [Word],
    groups: &'a [Groups],
}

impl<'a> OlderGroups<'a> {
    /// The size of the table for a key table of this many entries.
    pub(super) const fn words(entries: usize) -> usize {
        OLDER_GROUPS * entries + entries.div_ceil(64 * BLOCK_ENTRIES)
    }

    #[inline(always)]
    pub(super) fn new(words: &'a [Word], entries: usize) -> Self {
        let (groups, bits) = words.split_at_checked(OLDER_GROUPS * entries).unwrap_or_default();
        Self { bits, groups: groups.as_chunks().0 }
    }

    #[inline(always)]
    fn bit_of(self, position: usize) -> Option<(&'a Word, u64)> {
        let block = position / BLOCK_ENTRIES;
        Some((self.bits.get(block / 64)?, 1 << (block % 64)))
    }

    /// An entry's words, if they have memory. Acquire pairs with the `fetch_or` in `back`.
    #[inline(always)]
    pub(crate) fn at(self, position: usize) -> Option<&'a Groups> {
        let (word, bit) = self.bit_of(position)?;
        self.groups.get(position).filter(|_| word.load(Acquire) & bit != 0)
    }

    /// Gives an entry's words memory, if there is any to be had.
    #[cold]
    pub(crate) fn back(self, position: usize, platform: &dyn Platform) -> Option<&'a Groups> {
        let (word, bit) = self.bit_of(position)?;
        let block = self.groups.chunks(BLOCK_ENTRIES).nth(position / BLOCK_ENTRIES)?;
        platform.back(block.as_flattened()).then(|| word.fetch_or(bit, AcqRel))?;
        self.groups.get(position)
    }
}
