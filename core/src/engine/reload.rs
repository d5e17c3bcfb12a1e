//! Putting plans in force, and finding out which words are no longer in use.
//!
//! All of it is for the one writer. A reload is: [`finish_repricing`](Engine::finish_repricing)
//! for a writer that died, new steps and plans, [`stage`](Engine::stage) for every resource,
//! [`publish`](Engine::publish), and `finish_repricing` again. A writer that dies before the
//! publishing store has changed nothing, and one that dies after it leaves a working engine.

use super::hot_keys::HOT_KEY_WORDS;
use super::plan::RESOURCE;
use super::plan::plan_words;
use super::step::{Kind, LIST_WORDS, Link, PLACE};
use super::{Engine, Plan, ResourceId};
use crate::atomic::{Acquire, Relaxed, SeqCst, Word, fence, replace};
use crate::primitives::bucket::{full_at, word_for};
use crate::primitives::rate::halves;

impl<'a> Engine<'a> {
    /// Gives a resource its plan at once: for a new resource, or one that was just retired.
    pub fn install(&self, id: ResourceId, plan: Plan) {
        self.set_plan(id, Some(plan), self.version());
    }

    /// Stops new calls to a resource. Those that have begun show in
    /// [`pinned_plans`](Self::pinned_plans).
    pub fn retire(&self, id: ResourceId) {
        if let Some((_, plan)) =
            self.resource_at(id.index).filter(|_| self.last_used_ns(id.index) != 0)
        {
            self.links_of(plan).for_each(|link| self.note_unselective_match(link));
        }
        self.set_plan(id, None, self.version());
    }

    /// Sets the plan that a resource has after the next [`publish`](Self::publish). Every index
    /// that was ever installed must be staged, with `None` if it is free.
    pub fn stage(&self, id: ResourceId, plan: Option<Plan>) {
        self.set_plan(id, plan, self.version().wrapping_add(1));
    }

    /// Puts every staged plan in force with one store.
    pub fn publish(&self, now_ns: u64) {
        let version = self.version().wrapping_add(1);
        // SeqCst pairs with the load in `version`.
        self.version_word().store(version, SeqCst);
        self.log_reload(version, now_ns);
    }

    /// A number that no earlier call returned. Relaxed: only the writer uses it.
    pub fn next_serial(&self) -> u64 {
        self.serial_word().fetch_add(1, Relaxed).wrapping_add(1)
    }

    /// Restates under the current settings every bucket that no call has restated yet. A word can
    /// tell only two settings apart, so this must end before they change again.
    ///
    /// `steps` are those of all current plans, and `keyed_step` finds one of them by its
    /// [`key_space`](Link::key_space).
    pub fn finish_repricing(
        &self,
        steps: impl Iterator<Item = Link>,
        keyed_step: impl Fn(u64) -> Option<Link>,
        now_ns: impl Fn() -> u64,
    ) {
        // Relaxed: only writers use it, and their lock orders them.
        if self.repriced_version_word().load(Relaxed) == self.version() {
            return;
        }
        // Pairs with the fence in the key table: a key that this pass misses was inserted by a
        // caller that sees the new version.
        fence(SeqCst);
        let mut has_keys = false;
        for link in steps.flat_map(|link| self.with_inner_steps(link)) {
            match self.state(link).filter(|_| link.has(Link::RETUNED)) {
                Some(_) if link.has(Link::KEYED) => has_keys = true,
                Some([state]) => while !self.reprice(link, state, state.load(Acquire), now_ns()) {},
                None => {}
            }
        }
        for position in (0..self.keys.entries.len()).take_while(|_| has_keys) {
            while let Some((space, entry)) = self.keys.bucket_at(position)
                && let Some(link) = keyed_step(space)
                && !self.reprice(link, entry.state, entry.seen, now_ns())
            {}
        }
        self.repriced_version_word().store(self.version(), Relaxed);
    }

    /// False if a call changed the word first. `word` was read with Acquire, which pairs with that.
    fn reprice(&self, link: Link, state: &Word, word: u64, now_ns: u64) -> bool {
        let priced = self.priced(link, word, now_ns).filter(|_| link.kind() == Kind::Bucket);
        let Some(priced) = priced.filter(|priced| *priced != word) else { return true };
        // A full bucket's time moves on by a moment, which costs nothing. Two reloads would
        // otherwise restore its word, and let a paused call pay at the rate from before them.
        let is_full = full_at(priced) < halves(now_ns);
        replace(state, word, if is_full { priced + word_for(1) } else { priced })
    }

    /// The plans that calls are using. With the current plans they reach every word that may still
    /// be read or written; all others can be reused.
    pub fn pinned_plans(&self) -> impl Iterator<Item = Plan> {
        // Pairs with `Sighting::still_holds` and with the fence in `read_plan`.
        fence(SeqCst);
        self.records().map(|record| record.plan())
    }

    /// The index of the resource that a plan was written for.
    pub fn resource_of(&self, plan: Plan) -> Option<u32> {
        self.view(plan).map(|view| RESOURCE.get(view.head) as u32)
    }

    /// The hash of each key that has a step of its own, and that step.
    pub fn overrides_of(&self, link: Link) -> impl Iterator<Item = (u64, Link)> + use<'a> {
        let scope =
            self.step(link).filter(|_| link.has(Link::SELECTS)).and_then(|step| step.scope());
        let pairs =
            scope.and_then(|scope| self.list(scope.overrides)).unwrap_or_default().as_chunks().0;
        // Relaxed, like all of a step's words.
        pairs.iter().map(|[hash, own]| (hash.load(Relaxed), Link(own.load(Relaxed))))
    }

    /// A step, and the steps that only it names.
    fn with_inner_steps(&self, link: Link) -> impl Iterator<Item = Link> + use<'a> {
        self.overrides_of(link).map(|(_, own)| own).chain(self.local_of(link)).chain([link])
    }

    /// Tells `reach` the place and length of a plan's own words. Its steps are visited apart, since
    /// many plans can share one.
    pub fn visit_plan(&self, plan: Plan, mut reach: impl FnMut(usize, usize)) {
        if let Some(view) = self.view(plan) {
            reach(plan.0, plan_words(view.head));
        }
    }

    /// Tells `reach` the place and length of each run of words that a step needs. A caller that
    /// lost a race can pin a plan that is gone, so the runs may be anything.
    pub fn visit_step(&self, link: Link, mut reach: impl FnMut(usize, usize)) {
        for link in self.with_inner_steps(link) {
            let Some(step) = self.step(link) else { continue };
            let (ring_at, pairs) = step.ring_extent();
            let scope = step.scope().filter(|_| link.has(Link::SELECTS)).unwrap_or_default();
            let book = self.book_of(link);
            let runs = [
                (link.step_at(), link.step_words()),
                (link.state_at(), link.state_words()),
                (ring_at, 2 * pairs),
                (PLACE.index(scope.origins), LIST_WORDS.index(scope.origins)),
                (PLACE.index(scope.overrides), LIST_WORDS.index(scope.overrides)),
                self.book_extent(book).unwrap_or_default(),
                self.hot_keys_at(book.0).map_or((0, 0), |at| (at, HOT_KEY_WORDS)),
            ];
            runs.into_iter().filter(|(_, len)| *len != 0).for_each(|(at, len)| reach(at, len));
        }
    }
}
