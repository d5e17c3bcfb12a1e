//! The words that belong to the whole engine.

use crate::atomic::{AcqRel, Acquire, Relaxed, SeqCst, Word};
use crate::engine::Platform;
use crate::engine::features::HOSTED;

pub(crate) const HEADER_WORDS: usize = 16;

/// Every call reads the first eight words, so those that calls write are a cache line away.
#[derive(Clone, Copy)]
pub(crate) struct Header<'a>(pub(super) &'a [Word; HEADER_WORDS]);

impl<'a> Header<'a> {
    pub(crate) const fn words(self) -> &'a [Word] {
        self.0
    }

    /// SeqCst pairs with the store in `set_version`.
    #[inline(always)]
    pub(crate) fn version(self) -> u64 {
        if HOSTED { self.0[0].load(SeqCst) } else { 0 }
    }

    pub(crate) fn set_version(self, version: u64) {
        self.0[0].store(version, SeqCst);
    }

    /// The last version whose buckets have all been rescaled.
    pub(crate) fn rescaled_version(self) -> &'a Word {
        &self.0[1]
    }

    fn serial(self) -> &'a Word {
        &self.0[2]
    }

    /// A number that no earlier call returned. Relaxed: only the writer uses it.
    pub(crate) fn next_serial(self) -> u64 {
        self.serial().fetch_add(1, Relaxed).wrapping_add(1)
    }

    #[inline(always)]
    pub(crate) fn arena_words(self) -> Extent<'a> {
        Extent(&self.0[3])
    }

    #[inline(always)]
    pub(crate) fn permits(self) -> Extent<'a> {
        Extent(&self.0[4])
    }

    /// The entries of the key table's whole levels.
    #[inline(always)]
    pub(crate) fn key_entries(self) -> Extent<'a> {
        Extent(&self.0[5])
    }

    pub(crate) fn resources(self) -> Extent<'a> {
        Extent(&self.0[6])
    }

    pub(crate) fn stripe_rows(self) -> &'a Word {
        &self.0[7]
    }

    pub(crate) fn permit_cursor(self) -> &'a Word {
        &self.0[8]
    }

    pub(crate) fn recovery_due_ns(self) -> &'a Word {
        &self.0[9]
    }

    pub(crate) fn event_count(self) -> &'a Word {
        &self.0[10]
    }

    #[inline(always)]
    pub(crate) fn evicted_up_to(self) -> &'a Word {
        &self.0[11]
    }

    pub(crate) fn swept_at_ns(self) -> &'a Word {
        &self.0[12]
    }

    pub(crate) fn sweep_cursor(self) -> &'a Word {
        &self.0[13]
    }

    /// Takes over the words that say nothing of memory or of permits. Relaxed: it is not shared yet.
    #[cfg(feature = "hosted")]
    pub(crate) fn adopt(self, old: Header<'_>) {
        self.set_version(old.version());
        for (word, value) in self.lasting_words().into_iter().zip(old.lasting_words()) {
            word.store(value.load(Relaxed), Relaxed);
        }
    }

    #[cfg(feature = "hosted")]
    fn lasting_words(self) -> [&'a Word; 5] {
        let (version, space) = (self.rescaled_version(), self.last_space());
        [version, self.serial(), self.event_count(), self.evicted_up_to(), space]
    }

    /// The key table's entries that have memory, those of an unfinished level included.
    pub(crate) fn backed_key_entries(self) -> Extent<'a> {
        Extent(&self.0[14])
    }

    /// The short space of the key table that was given out last. Only the writer uses it.
    pub(crate) fn last_space(self) -> &'a Word {
        &self.0[15]
    }
}

/// How many items at the start of a table have memory behind them. Nothing past that is touched.
#[derive(Clone, Copy)]
pub(crate) struct Extent<'a>(pub(super) &'a Word);

impl Extent<'_> {
    /// The extent of a table that can hold `ceiling` items.
    #[inline(always)]
    pub(crate) fn within(self, ceiling: usize) -> usize {
        // Acquire pairs with `raise`.
        if HOSTED { self.0.load(Acquire).min(ceiling as u64) as usize } else { ceiling }
    }

    /// Whether an item that the table has room for is within it. Acquire pairs with `raise`.
    #[inline(always)]
    pub(crate) fn covers(self, item: usize) -> bool {
        (item as u64) < self.0.load(Acquire)
    }

    pub(crate) fn raise(self, items: usize) {
        self.0.fetch_max(items as u64, AcqRel);
    }

    /// Makes it at least `items` of `table`, each `width` words wide. The memory comes first, so
    /// racing callers do the same work twice at worst, and one that dies leaves nothing undone.
    pub(crate) fn grow(
        self,
        table: &[Word],
        width: usize,
        items: usize,
        platform: &dyn Platform,
    ) -> bool {
        let words = table.get(self.within(items) * width..items * width);
        let is_backed = words.is_some_and(|words| words.is_empty() || platform.back(words));
        if is_backed {
            self.raise(items);
        }
        is_backed
    }
}
