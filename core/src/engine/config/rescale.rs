//! What is left to do once new rules are in force. It is all for the one writer.

use crate::atomic::{Acquire, Relaxed, SeqCst, Word, fence, replace};
use crate::engine::Engine;
use crate::engine::rules::select::Selected;
use crate::engine::rules::{Bucket, KeyedWindow, StepKind};
use crate::engine::tables::arena::{List, PRIOR_AT, Step};
use crate::key_table::{KeyUse, Tenure};
use crate::keyed_window::KeyedWindowPolicy;
use crate::primitives::bucket::{full_at, word_for};
use crate::primitives::rate::halves;

impl Engine<'_> {
    /// The number under which a keyed step's rule keeps its keys.
    pub fn key_space(&self, step: Step) -> Option<u64> {
        self.arena.key_space(step).filter(|_| step.has(Step::KEYED))
    }

    /// Frees the keys of rules that are gone, and rescales every bucket that no call has rescaled
    /// yet. A word can tell only two settings apart, so this must end before they change again.
    ///
    /// `steps` are those of all current plans, and `keyed_step` finds one of them by its
    /// [`key_space`](Self::key_space).
    pub fn finish_reload(
        &self,
        steps: impl Iterator<Item = Step>,
        keyed_step: impl Fn(u64) -> Option<Step>,
        now_ns: impl Fn() -> u64,
    ) {
        self.keys.review_spaces(|space| match keyed_step(space) {
            None => Tenure::Removed,
            Some(step) if step.has(Step::SHADOW) => Tenure::Shadow,
            Some(_) => Tenure::Enforced,
        });
        // Relaxed: only writers use it, and their lock orders them.
        if self.header.rescaled_version().load(Relaxed) == self.version() {
            return;
        }
        // Pairs with the fence in the key table: a key that this pass misses was inserted by a
        // caller that sees the new version.
        fence(SeqCst);
        let (table, mut has_keys) = (self.keys.table(), false);
        let steps = steps.flat_map(|step| self.arena.with_inner_step(step));
        for step in steps.filter(|step| step.has(Step::RESCALES)) {
            if step.has(Step::KEYED) {
                has_keys = true;
                self.rescale_overrides(step, &now_ns);
                if self.key_space(step).and_then(&keyed_step) == Some(step) {
                    self.shorten_windows(step, &now_ns);
                }
            } else if let Some([state]) = self.arena.state(step) {
                while !self.rescale(Selected::whole(step), state, state.load(Acquire), now_ns()) {}
            }
        }
        // An entry does not tell its key, so those with settings of their own had to come first.
        for position in (0..self.keys.len()).take_while(|_| has_keys) {
            while let Some(entry) = table.visit(position)
                && entry.id().key_use() == KeyUse::Bucket
                && let Some(step) = keyed_step(entry.id().space())
                && !self.rescale(Selected::whole(step), entry.state, entry.seen, now_ns())
            {
            }
        }
        self.header.rescaled_version().store(self.version(), Relaxed);
    }

    fn rescale_overrides(&self, step: Step, now_ns: impl Fn() -> u64) {
        let (arena, table) = (self.arena, self.keys.table());
        let lists @ [overrides, _]: [List; 2] = arena.override_lists(step);
        for (hash, _) in lists.into_iter().flat_map(|list| arena.overrides(list)) {
            while let Some(entry) =
                arena.address(step, hash, KeyUse::Bucket).and_then(|at| table.find(at))
                && let own = arena.override_in(overrides, hash).unwrap_or(step)
                && !self.rescale(Selected { step, own, hash }, entry.state, entry.seen, now_ns())
            {
            }
            while let Some(policy) = self.shorter_window(step, Some(hash))
                && let Some(entry) =
                    arena.address(step, hash, KeyUse::Window).and_then(|at| table.find(at))
                && !policy.try_shorten(self.key_window(entry), now_ns())
            {}
        }
    }

    /// The window of one key, or else the longest of a step, if the last change made it shorter.
    fn shorter_window(&self, step: Step, hash: Option<u64>) -> Option<KeyedWindowPolicy> {
        let (arena, own) = (self.arena, KeyedWindow::policy(self.arena, step));
        let prior =
            own.and_then(|_| KeyedWindowPolicy::load(arena.settings(step)?.part(PRIOR_AT)?));
        let window = |own, list| match hash {
            Some(hash) => {
                arena.override_in(list, hash).map_or(own, |it| KeyedWindow::policy(arena, it))
            }
            None => KeyedWindow::longest(arena, own, list),
        };
        let [overrides, prior_overrides] = arena.override_lists(step);
        let before = window(prior, prior_overrides)?;
        window(own, overrides).filter(|now| now.period_ns < before.period_ns)
    }

    /// Makes the calls that a longer period left in a rule's windows expire within the new one.
    fn shorten_windows(&self, step: Step, now_ns: impl Fn() -> u64) -> Option<()> {
        let (policy, space) = (self.shorter_window(step, None)?, self.key_space(step)?);
        for position in 0..self.keys.len() {
            while let Some(entry) = self.keys.table().peek(position)
                && entry.id().key_use() == KeyUse::Window
                && entry.id().space() == space
                && !policy.try_shorten(self.key_window(entry), now_ns())
            {}
        }
        Some(())
    }

    /// False if a call changed the word first. `word` was read with Acquire, which pairs with that.
    fn rescale(&self, selected: Selected, state: &Word, word: u64, now_ns: u64) -> bool {
        let current = Bucket::current(self.arena, selected, word, now_ns);
        let is_new = |current: &u64| *current != word && selected.own.is(StepKind::Bucket);
        let Some(current) = current.filter(is_new) else { return true };
        // A full bucket's time moves on by a moment, which costs nothing. Two reloads would
        // otherwise restore its word, and let a paused call pay at the rate from before them.
        let is_full = full_at(current) < halves(now_ns);
        replace(state, word, if is_full { current + word_for(1) } else { current })
    }
}
