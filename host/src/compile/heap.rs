//! Which blocks of the core's arena are in use.
//!
//! Nothing is freed one by one. A collection marks what the current plans and the calls in flight
//! can reach, so a killed writer leaks nothing for longer than until the next one. Only the
//! holder of the writers' lock touches these words, so they are Relaxed.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use resilience_core::engine::{Allocator, Writer};

use super::{WriteLock, all_resources};
use crate::segment::Tables;

/// A cache line, so that no state shares one with settings that other calls read.
const BLOCK_WORDS: usize = 8;
/// Eight pages.
const HOT_RUN_WORDS: usize = 4096;

pub(super) struct Heap<'a> {
    tables: &'a Tables<'a>,
    blocks: usize,
    /// Words that are set aside for hot ones. The next collection frees what is left of them.
    hot: Range<usize>,
    hot_words_given: usize,
}

impl Heap<'_> {
    /// The first run of `wanted` free blocks at or after `from`.
    fn find(&self, from: usize, wanted: usize) -> Option<usize> {
        let is_used =
            |block: usize| self.tables.heap[block / 64].load(Relaxed) >> (block % 64) & 1 != 0;
        let mut start = from;
        for block in from..self.blocks {
            if is_used(block) {
                start = block + 1;
            } else if block + 1 - start == wanted {
                return Some(start);
            }
        }
        None
    }
}

impl Allocator for Heap<'_> {
    fn allocate(&mut self, words: usize) -> Option<usize> {
        let (cursor, wanted) = (self.tables.control.heap_cursor, words.div_ceil(BLOCK_WORDS));
        // Block 0 stays free, since place zero names nothing.
        let start = self
            .find((cursor.load(Relaxed) as usize).max(1), wanted)
            .or_else(|| self.find(1, wanted))?;
        for block in start..start + wanted {
            let word = &self.tables.heap[block / 64];
            word.store(word.load(Relaxed) | 1 << (block % 64), Relaxed);
        }
        cursor.store((start + wanted) as u64, Relaxed);
        self.tables.control.heap_used.fetch_add(wanted as u64, Relaxed);
        Some(start * BLOCK_WORDS)
    }

    fn allocate_hot(&mut self, words: usize) -> Option<usize> {
        let words = words.next_multiple_of(BLOCK_WORDS);
        self.hot_words_given += words;
        if self.hot.len() < words {
            // A writer of few steps sets nothing aside.
            let run = (self.hot_words_given / 8).min(HOT_RUN_WORDS).next_multiple_of(words);
            let Some(at) = self.allocate(run) else { return self.allocate(words) };
            self.hot = at..at + run;
        }
        self.hot.start += words;
        Some(self.hot.start - words)
    }
}

impl<'a> WriteLock<'a> {
    fn blocks(&self) -> usize {
        self.tables.of_core.arena_words as usize / BLOCK_WORDS
    }

    pub(super) fn writer(&self) -> Writer<'a, Heap<'a>> {
        self.tables.core.writer(
            Heap { tables: self.tables, blocks: self.blocks(), hot: 0..0, hot_words_given: 0 },
            self.instance.clock.now_ns(),
            &self.instance.segment,
        )
    }

    /// Whether a quarter of the arena is free, which large patterns leave to reloads and to others.
    pub(super) fn has_spare_state(&self) -> bool {
        used_words(self.tables) < u64::from(self.tables.of_core.arena_words) / 4 * 3
    }

    /// Frees every block that no call can reach.
    pub(super) fn collect(&self) {
        let (core, blocks) = (&self.tables.core, self.blocks());
        let mut marks = vec![0_u64; self.tables.heap.len()];
        let mut mark = |at: usize, words: usize| {
            for block in at / BLOCK_WORDS..(at + words).div_ceil(BLOCK_WORDS).min(blocks) {
                marks[block / 64] |= 1 << (block % 64);
            }
        };
        let plans: HashSet<_> =
            all_resources(self.tables).map(|(_, plan)| plan).chain(core.pinned_plans()).collect();
        let steps: HashSet<_> = plans.iter().flat_map(|plan| core.steps_of(*plan)).collect();
        plans.iter().for_each(|plan| core.visit_plan(*plan, &mut mark));
        let mut lists = HashSet::new();
        steps.iter().for_each(|step| core.visit_step(*step, |list| lists.insert(list), &mut mark));
        let used = marks.iter().map(|word| u64::from(word.count_ones())).sum();
        self.tables.control.heap_used.store(used, Relaxed);
        // Reading first leaves pages that were never used untouched.
        let changed =
            self.tables.heap.iter().zip(marks).filter(|(word, marks)| word.load(Relaxed) != *marks);
        changed.for_each(|(word, marks)| word.store(marks, Relaxed));
        self.tables.control.heap_cursor.store(0, Relaxed);
    }
}

/// The words of the arena that are in use, or were at the last collection.
pub(crate) fn used_words(tables: &Tables<'_>) -> u64 {
    tables.control.heap_used.load(Relaxed).saturating_mul(BLOCK_WORDS as u64)
}
