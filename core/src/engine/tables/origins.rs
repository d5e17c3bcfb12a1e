//! A list of origins: their sorted hashes, and a Bloom filter of a byte for each. The filter rules
//! out most other origins with one load, however long the list is.
//!
//! Lists belong to their steps, so every access is Relaxed.

use super::arena::search;
use crate::arithmetic::scale;
use crate::atomic::{Relaxed, Word, store_all};

const HASHES_PER_FILTER_WORD: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct Origins<'a> {
    hashes: &'a [Word],
    filter: &'a [Word],
}

impl<'a> Origins<'a> {
    /// The words that so many origins take.
    pub(crate) const fn words(count: usize) -> usize {
        count + count.div_ceil(HASHES_PER_FILTER_WORD)
    }

    #[inline(always)]
    pub(crate) fn new(words: &'a [Word]) -> Option<Self> {
        let filter_len = words.len().div_ceil(HASHES_PER_FILTER_WORD + 1);
        words.split_at_checked(filter_len).map(|(filter, hashes)| Self { hashes, filter })
    }

    /// A hash's word of the filter, and its bits there.
    #[inline(always)]
    fn bits_of(self, hash: u64) -> Option<(&'a Word, u64)> {
        let word = self.filter.get(scale(hash, self.filter.len() as u64) as usize)?;
        // A hash's lowest bit is always set.
        Some((word, 1 << (hash >> 1 & 63) | 1 << (hash >> 7 & 63)))
    }

    /// Fills zeroed words.
    pub(crate) fn write(self, sorted_hashes: &[u64]) {
        store_all(self.hashes, sorted_hashes);
        for (word, bits) in sorted_hashes.iter().filter_map(|hash| self.bits_of(*hash)) {
            word.store(word.load(Relaxed) | bits, Relaxed);
        }
    }

    #[inline(always)]
    pub(crate) fn contains(self, hash: u64) -> bool {
        self.bits_of(hash).is_some_and(|(word, bits)| word.load(Relaxed) & bits == bits)
            && search::<1>(self.hashes, hash).is_some()
    }
}
