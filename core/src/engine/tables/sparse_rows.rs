//! A table that few engines need, and whose rows get memory a block at a time, when one of them is
//! first wanted. A bit says which blocks have it.

use crate::atomic::{AcqRel, Acquire, Word};
use crate::engine::Platform;

/// The words of a block, which is 64 KiB.
const BLOCK_WORDS: usize = 8192;

#[derive(Clone, Copy)]
pub(crate) struct SparseRows<'a, const WIDTH: usize> {
    /// They have memory from the start.
    pub(crate) bits: &'a [Word],
    rows: &'a [[Word; WIDTH]],
}

impl<'a, const WIDTH: usize> SparseRows<'a, WIDTH> {
    const BLOCK_ROWS: usize = BLOCK_WORDS / WIDTH;

    /// The size of a table of this many rows.
    pub(super) const fn words(rows: usize) -> usize {
        WIDTH * rows + rows.div_ceil(64 * Self::BLOCK_ROWS)
    }

    #[inline(always)]
    pub(super) fn new(words: &'a [Word], rows: usize) -> Self {
        let (rows, bits) = words.split_at_checked(WIDTH * rows).unwrap_or_default();
        Self { bits, rows: rows.as_chunks().0 }
    }

    pub(crate) const fn len(self) -> usize {
        self.rows.len()
    }

    #[inline(always)]
    fn bit_of(self, position: usize) -> Option<(&'a Word, u64)> {
        let block = position / Self::BLOCK_ROWS;
        Some((self.bits.get(block / 64)?, 1 << (block % 64)))
    }

    /// A row, if it has memory. Acquire pairs with the `fetch_or` in `back`.
    #[inline(always)]
    pub(crate) fn at(self, position: usize) -> Option<&'a [Word; WIDTH]> {
        let (word, bit) = self.bit_of(position)?;
        self.rows.get(position).filter(|_| word.load(Acquire) & bit != 0)
    }

    /// A row, which is given memory if need be and there is any to be had.
    #[cold]
    pub(crate) fn back(
        self,
        position: usize,
        platform: &dyn Platform,
    ) -> Option<&'a [Word; WIDTH]> {
        self.at(position).or_else(|| {
            let (word, bit) = self.bit_of(position)?;
            let block = self.rows.chunks(Self::BLOCK_ROWS).nth(position / Self::BLOCK_ROWS)?;
            platform.back(block.as_flattened()).then(|| word.fetch_or(bit, AcqRel))?;
            self.rows.get(position)
        })
    }
}
