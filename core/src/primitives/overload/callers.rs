//! Which priorities have been calling, and the room that the lower ones must leave for them.

use crate::Priority;
use crate::arithmetic::Field;
use crate::atomic::{Relaxed, Word};
use crate::primitives::expiring::CALLERS_TAG;

/// A tick is 1.07 s.
const TICK_BITS: u32 = 30;
const MEMORY_TICKS: u64 = 15;
const LEVELS: Field = Field::new(0, 16);
const TICK: Field = Field::new(16, 34);
/// For each level, the ticks after [`TICK`] in which it still counts as calling. It is long enough
/// for a health check that comes every ten seconds.
const fn ticks_left(priority: Priority) -> Field {
    Field::new(4 * priority as u32, 4)
}

/// The levels that have called in the last 16 s.
#[derive(Clone, Copy)]
pub(crate) struct Callers(u64);

impl Callers {
    pub(crate) const fn forgotten_at_ns(word: u64) -> u64 {
        if word == 0 { 0 } else { (TICK.get(word) + MEMORY_TICKS).saturating_mul(1 << TICK_BITS) }
    }

    /// Whether the word has no level but the ordinary one. Relaxed: it guards no other.
    #[inline(always)]
    pub(crate) fn are_ordinary(word: &Word) -> bool {
        LEVELS.get(ticks_left(Priority::Normal).with(word.load(Relaxed), 0)) == 0
    }

    /// Until when a level that is noted now need not be noted again.
    pub(crate) const fn noted_until_ns(now_ns: u64) -> u64 {
        (now_ns | ((1 << TICK_BITS) - 1)).saturating_add(1)
    }

    pub(crate) fn at(word: u64, now_ns: u64) -> Self {
        let tick = (now_ns >> TICK_BITS).max(TICK.get(word));
        let ticks = tick - TICK.get(word);
        let left = |level| ticks_left(level).put(ticks_left(level).get(word).saturating_sub(ticks));
        Self(CALLERS_TAG | TICK.put(tick) | Priority::ALL.map(left).iter().sum::<u64>())
    }

    /// The word with one more call, if that changes it: about once a second for each level.
    pub(crate) fn noted(word: u64, priority: Priority, now_ns: u64) -> Option<u64> {
        let (callers, left) = (Self::at(word, now_ns), ticks_left(priority));
        (left.get(callers.0) < MEMORY_TICKS).then(|| left.with(callers.0, MEMORY_TICKS))
    }

    /// Whether any level but the ordinary one is calling.
    pub(crate) fn are_ranked(self) -> bool {
        self.count(|level| level != Priority::Normal) != 0
    }

    pub(crate) fn levels_above(self, priority: Priority) -> u64 {
        self.count(|level| level < priority)
    }

    #[inline(always)]
    fn count(self, is_counted: impl Fn(Priority) -> bool) -> u64 {
        let is_calling = |level: &Priority| ticks_left(*level).get(self.0) != 0;
        Priority::ALL.into_iter().filter(is_calling).map(|level| u64::from(is_counted(level))).sum()
    }

    /// The part of `size` that a call must leave to the levels above its own.
    #[inline]
    pub(crate) fn reserved_from(self, priority: Priority, size: u64) -> u64 {
        reserve(self.levels_above(priority), size)
    }

    /// The part that the lowest level must leave.
    pub(crate) fn reserved(self, size: u64) -> u64 {
        reserve(self.count(|_| true).saturating_sub(1), size)
    }
}

/// The top level gets enough to ride out chance bunches of its calls, and each other a little.
#[inline(always)]
fn reserve(levels: u64, size: u64) -> u64 {
    match levels {
        0 => 0,
        _ => (size.isqrt().max(size / 10) + (levels - 1) * size.div_ceil(16)).min(size / 2),
    }
}
