//! Building steps and plans. One writer works at a time; the caller sees to that.
//!
//! New words are unreachable until their plan is installed or published, so stores are Relaxed.

use core::fmt;

use super::spec::StepSpec;
use crate::atomic::{Relaxed, Word, store_all};
use crate::engine::features::HOSTED;
use crate::engine::rules::select::KEY_SPACE;
use crate::engine::rules::{LAST_RANK, Rule, Stage, StepKind};
use crate::engine::tables::arena::*;
use crate::engine::tables::holds::SeatState;
use crate::engine::tables::plan::*;
use crate::engine::{Capacities, Engine, Platform, ResourceId};

/// The words of the arena that get memory at a time: 256 KiB.
const STEP_WORDS: usize = 1 << 15;

/// The arena has no room for a step or plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArenaFull;

impl fmt::Display for ArenaFull {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the engine has no room for these rules")
    }
}

impl core::error::Error for ArenaFull {}

/// Hands out runs of the arena.
pub trait Allocator {
    /// The place of `words` words that nothing reachable uses. Never zero.
    fn allocate(&mut self, words: usize) -> Option<usize>;

    /// The same, for words that every call uses. Those are best kept in few pages.
    fn allocate_hot(&mut self, words: usize) -> Option<usize> {
        self.allocate(words)
    }
}

impl<A: Allocator> Allocator for &mut A {
    fn allocate(&mut self, words: usize) -> Option<usize> {
        (**self).allocate(words)
    }

    fn allocate_hot(&mut self, words: usize) -> Option<usize> {
        (**self).allocate_hot(words)
    }
}

/// An allocator that never reuses anything.
#[derive(Clone, Copy, Debug)]
pub struct Bump {
    next: usize,
    end: usize,
}

impl Bump {
    /// An allocator of a new engine's whole arena.
    pub const fn new(capacities: Capacities) -> Self {
        Self { next: 1, end: capacities.arena_words as usize }
    }

    /// The arena words used so far.
    pub const fn used_words(&self) -> usize {
        self.next
    }
}

impl Allocator for Bump {
    fn allocate(&mut self, words: usize) -> Option<usize> {
        let next = self.next.checked_add(words).filter(|next| *next <= self.end)?;
        Some(core::mem::replace(&mut self.next, next))
    }
}

/// Builds steps and plans in an engine's arena.
pub struct Writer<'a, A> {
    pub(crate) engine: Engine<'a>,
    allocator: A,
    platform: &'a dyn Platform,
    pub(crate) now_ns: u64,
    shared_line: SharedLine,
}

/// Words for the state of one breaker, one bulkhead and one limit. What calls write of all three
/// lies in the first cache line, so one line moves between CPUs where three would.
#[derive(Clone, Copy, Default)]
struct SharedLine {
    /// Zero until some state needs it.
    at: usize,
    /// Which of its [`PARTS`](Self::PARTS) may still be given out.
    is_free: [bool; 3],
}

impl SharedLine {
    /// The stage that each part is for, its first word, and its length.
    const PARTS: [(Stage, usize, usize); 3] =
        [(Stage::Breaker, 0, 4), (Stage::Seats, 4, 3), (Stage::Limit, 7, 8)];
    const WORDS: usize = 15;
}

impl<'a> Engine<'a> {
    /// A writer that works at `now_ns`.
    pub fn writer<A: Allocator>(
        &self,
        allocator: A,
        now_ns: u64,
        platform: &'a dyn Platform,
    ) -> Writer<'a, A> {
        Writer { engine: *self, allocator, platform, now_ns, shared_line: SharedLine::default() }
    }

    /// Where tables grow, a bulkhead has a whole [`SeatState`].
    pub(super) const fn state_words(&self, step: Step) -> usize {
        match self.permits.grows() && step.is(StepKind::Bulkhead) && !step.has(Step::KEYED) {
            true => size_of::<SeatState>() / size_of::<Word>(),
            false => step.state_words(),
        }
    }

    /// Gives memory to the arena's first `words`.
    pub(super) fn back_arena(&self, words: usize, platform: &dyn Platform) -> bool {
        let wanted = words.next_multiple_of(STEP_WORDS).min(self.arena.0.len());
        words <= self.backed_arena().0.len()
            || self.header.arena_words().grow(self.arena.0, 1, wanted, platform)
    }
}

impl<'a, A: Allocator> Writer<'a, A> {
    /// Zeroed words, and their place.
    pub(crate) fn allocate(&mut self, len: usize) -> Result<(usize, &'a [Word]), ArenaFull> {
        self.allocate_as(false, len)
    }

    fn allocate_as(&mut self, is_hot: bool, len: usize) -> Result<(usize, &'a [Word]), ArenaFull> {
        if len == 0 {
            return Ok((0, &[]));
        }
        let at =
            if is_hot { self.allocator.allocate_hot(len) } else { self.allocator.allocate(len) };
        let at = at.ok_or(ArenaFull)?;
        let words = self.engine.arena.0.get(at..at + len).ok_or(ArenaFull)?;
        if HOSTED && !self.engine.back_arena(at + len, self.platform) {
            return Err(ArenaFull);
        }
        words.iter().for_each(|word| word.store(0, Relaxed));
        Ok((at, words))
    }

    pub(super) fn write(
        &mut self,
        len: usize,
        values: impl Iterator<Item = u64>,
    ) -> Result<List, ArenaFull> {
        let (at, words) = self.allocate(len)?;
        words.iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
        Ok(List::new(at, len))
    }

    /// Writes a step that starts afresh.
    #[inline]
    pub(super) fn new_step(&mut self, spec: &StepSpec) -> Result<Step, ArenaFull> {
        let (shape, ring_pairs) = spec.shape();
        self.fill(spec, shape, ring_pairs, None).map(|(step, _)| step)
    }

    /// Writes a step of this `shape` with the state of the `kept` one, and returns its words too.
    pub(super) fn fill(
        &mut self,
        spec: &StepSpec,
        shape: Step,
        ring_pairs: usize,
        kept: Option<Step>,
    ) -> Result<(Step, &'a [Word]), ArenaFull> {
        let owner = INFO.put(spec.info.0 as u64) | RULE.put(spec.rule.into());
        let (step, words) = self.place(shape, owner, ring_pairs, kept)?;
        let part = |offset| words.get(offset..).unwrap_or_default();
        spec.action.store(part(POLICY_AT));
        if shape.has(Step::SELECTS) {
            let space = match kept {
                _ if !shape.has(Step::KEYED) => Some(0),
                Some(kept) => self.engine.arena.key_space(kept),
                None => self.engine.keys.new_space(),
            };
            let selection = Selection {
                origin: spec.selectors.origin,
                entrance: spec.selectors.entrance,
                division: spec.selectors.per.to_word() | KEY_SPACE.put(space.ok_or(ArenaFull)?),
                origins: spec.selectors.origins.0,
                overrides: spec.selectors.overrides.0,
            };
            selection.store(part(SELECTION_AT));
        }
        if let Some(warm_up) = spec.warm_up.filter(|_| shape.has(Step::WARMS)) {
            warm_up.store(part(WARM_UP_AT));
        }
        Ok((step, words))
    }

    /// Finds room for a step's settings, and for what it cannot share of the `kept` step's state.
    pub(super) fn place(
        &mut self,
        shape: Step,
        owner: u64,
        ring_pairs: usize,
        kept: Option<Step>,
    ) -> Result<(Step, &'a [Word]), ArenaFull> {
        let state_at = match kept {
            Some(kept) => kept.state_at(),
            None => self.new_state(shape)?,
        };
        // The end of a call reads its breaker's settings.
        let is_hot = HOSTED && shape.is(StepKind::Breaker);
        let (settings_at, words) = self.allocate_as(is_hot, shape.settings_words())?;
        let kept_ring =
            kept.and_then(|kept| self.engine.arena.settings(kept)).map(Settings::ring_extent);
        let ring_at = match kept_ring {
            Some((at, pairs)) if pairs == ring_pairs => at,
            _ => self.allocate(2 * ring_pairs)?.0,
        };
        let places = PLACE.put(state_at as u64)
            | RING.put(ring_at as u64)
            | RING_PAIRS.put(ring_pairs as u64);
        store_all(words, &[owner, places]);
        Ok((shape.placed(settings_at, state_at), words))
    }

    /// Says whether the steps that are written next will serve the same calls.
    pub fn keep_together(&mut self, is_together: bool) {
        self.shared_line = SharedLine { at: 0, is_free: [is_together; 3] };
    }

    /// A place in the shared line, for a step whose state every call writes.
    fn part_of_line(&mut self, shape: Step) -> Option<usize> {
        let wanted = (shape.stage(), self.engine.state_words(shape));
        let parts = SharedLine::PARTS.into_iter().zip(&mut self.shared_line.is_free);
        let mut free = parts.filter(|(_, is_free)| **is_free && shape.has_only(0));
        let ((_, offset, _), is_free) =
            free.find(|((stage, _, len), _)| (*stage, *len) == wanted)?;
        *is_free = false;
        if self.shared_line.at == 0 {
            self.shared_line.at = self.allocate_as(true, SharedLine::WORDS).ok()?.0;
        }
        Some(self.shared_line.at + offset)
    }

    fn new_state(&mut self, shape: Step) -> Result<usize, ArenaFull> {
        if HOSTED && let Some(at) = self.part_of_line(shape) {
            return Ok(at);
        }
        let (at, words) = self.allocate(self.engine.state_words(shape))?;
        if let Some(salt) = words.get(SALT_AT).filter(|_| shape.has(Step::KEYED)) {
            salt.store(self.engine.header.next_serial(), Relaxed);
        }
        Ok(at)
    }

    /// Writes a resource's plan. Steps of one rank keep their order.
    pub fn plan(&mut self, id: ResourceId, steps: &[Step]) -> Result<Plan, ArenaFull> {
        if steps.len() as u64 > STEPS.max {
            return Err(ArenaFull);
        }
        let mut head = RESOURCE.put(id.index.into());
        if HOSTED {
            head |= self.plan_flags(steps);
        }
        head |= STEPS.put(steps.len() as u64);
        let ranked = (0..LAST_RANK + 1)
            .flat_map(|rank| steps.iter().filter(move |step| step.rank() == rank));
        let words =
            self.write(1 + steps.len(), [head].into_iter().chain(ranked.map(|step| step.0)))?;
        Ok(Plan(words.extent().0))
    }

    fn plan_flags(&self, steps: &[Step]) -> u64 {
        let (arena, mut flags) = (self.engine.arena, 0);
        for (step, kind) in steps.iter().filter_map(|step| Some((*step, step.kind()?))) {
            flags |= for_kind!(kind, R => {
                OBSERVES.put(R::observes(arena, step).unwrap_or(false).into())
                    | IS_WATCHED.put(R::is_watchful(arena, step).unwrap_or(false).into())
            });
        }
        let count =
            |stages: &[Stage]| steps.iter().filter(|step| stages.contains(&step.stage())).count();
        let first_of_limits = match count(&[Stage::Limit]) {
            0 | 1 => FIRST_OF_LIMITS.max as usize,
            _ => steps.len() - count(&[Stage::Limit, Stage::Last]),
        };
        flags
            | FIRST_OF_LIMITS.put(first_of_limits as u64)
            | BOOKS_TURNS.put(arena.books_turns(steps).into())
    }
}
