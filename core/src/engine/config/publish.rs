//! Putting plans in force. All but a force is for the one writer.
//!
//! A reload is: `finish_reload` for a writer that died, new steps and plans,
//! [`stage`](Engine::stage) for every resource, [`publish`](Engine::publish), and `finish_reload`
//! again. A writer that dies before the publishing store has changed nothing, and one that dies
//! after it leaves a working engine.

use crate::engine::features::HOSTED;
use crate::engine::tables::arena::Step;
use crate::engine::tables::plan::steps;
use crate::engine::tables::resources::{RESOURCE_WORDS, Resource};
use crate::engine::{Engine, Plan, Platform, ResourceId};
use crate::{BreakerState, Force, Transition};

/// The places for resources that get memory at a time, which fill a block of rows.
const STEP_RESOURCES: usize = 64;

impl<'a> Engine<'a> {
    /// Gives a new engine the memory that every table starts with, so that it has something to
    /// share out however soon it runs out of more. False if there is too little.
    pub fn prepare(&self, platform: &dyn Platform) -> bool {
        let fixed = [
            self.header.words(),
            self.keys.space_words(),
            #[cfg(feature = "hosted")]
            self.keys.older_groups().bits,
            #[cfg(feature = "hosted")]
            self.keys.spill().bits,
            self.events.entries.as_flattened(),
        ];
        if !fixed.into_iter().all(|words| words.is_empty() || platform.back(words)) {
            return false;
        }
        while self.keys.len() == 0 && self.keys.grow(platform) {}
        (self.keys.len() != 0 || self.keys.next_len().is_none())
            && (self.permits.len() != 0 || self.permits.grow(platform))
            && self.back_arena(1, platform)
    }

    /// Readies a free place in the resource table for a new resource. False if there is no memory
    /// for it.
    pub fn open_place(&self, index: u32, platform: &dyn Platform) -> bool {
        let (backed, table) = (self.resources.len(), self.resources.words());
        let wanted =
            (index as usize + 1).next_multiple_of(STEP_RESOURCES).min(table.len() / RESOURCE_WORDS);
        if wanted > backed
            && self.rows.words_of(backed, wanted).is_some_and(|rows| platform.back(rows))
        {
            self.header.resources().grow(table, RESOURCE_WORDS, wanted, platform);
        }
        let clear = |resource: &Resource<'a>| {
            self.rows.clear(index, *resource);
            resource.clear();
        };
        self.resources.get(index).inspect(clear).is_some()
    }

    /// Gives a resource its plan at once: for one in a place that was just opened, or one that was
    /// just retired.
    pub fn install(&self, id: ResourceId, plan: Plan) {
        self.resources.set_plan(id, Some(plan), self.version());
    }

    /// Stops new calls to a resource. Those that have begun show in `pinned_plans`.
    pub fn retire(&self, id: ResourceId) {
        // A step that applies to every call has matched if its resource was called, and that is
        // about to be forgotten.
        if let Some((_, plan)) =
            self.resource_at(id.index).filter(|_| self.last_used_ns(id.index) != 0)
        {
            for step in self.steps_of(plan).filter(|step| !step.has(Step::SELECTIVE)) {
                self.arena.note_match(self.arena.info_of(step));
            }
        }
        self.resources.set_plan(id, None, self.version());
    }

    /// Sets the plan that a resource has after the next [`publish`](Self::publish). Every index
    /// that was ever installed must be staged, with `None` if it is free.
    pub fn stage(&self, id: ResourceId, plan: Option<Plan>) {
        self.resources.set_plan(id, plan, self.version().wrapping_add(1));
    }

    /// Puts every staged plan in force with one store.
    pub fn publish(&self, now_ns: u64) {
        let version = self.version().wrapping_add(1);
        self.header.set_version(version);
        self.events.log_reload(version, now_ns);
    }

    /// A number that no earlier call returned.
    pub fn next_serial(&self) -> u64 {
        self.header.next_serial()
    }

    /// The resource at `index` and its plan, if there is one.
    pub fn resource_at(&self, index: u32) -> Option<(ResourceId, Plan)> {
        let snapshot = self.resources.current(index)?;
        let id = ResourceId::new(index, snapshot.generation());
        snapshot.is_of(id).then(|| (id, snapshot.plan()))
    }

    /// A plan's steps, in order.
    pub fn steps_of(&self, plan: Plan) -> impl Iterator<Item = Step> + use<'a> {
        steps(self.backed_arena().plan(plan).map_or(&[], |plan| plan.words))
    }

    /// Holds all of a resource's breakers open or closed, whatever their rules say and through
    /// any reload. It works on a resource that has none, too. A hosted engine logs it at `now_ns`.
    /// False if the resource is gone.
    pub fn force(&self, id: ResourceId, force: Force, now_ns: u64) -> bool {
        let Some(resource) = self.resources.find(id) else { return false };
        let state = || self.breaker_state(id, now_ns).unwrap_or(BreakerState::Closed);
        let from = (HOSTED && resource.force() != force).then(state);
        resource.set_force(force);
        if let Some(from) = from {
            self.events.log_force(id, force, Transition { from, to: state() }, now_ns);
        }
        true
    }

    /// The last value given to [`force`](Self::force).
    pub fn forced(&self, id: ResourceId) -> Force {
        self.resources.get(id.index).map_or(Force::Auto, Resource::force)
    }
}
