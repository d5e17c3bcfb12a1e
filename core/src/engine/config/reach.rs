//! Finding out which of the arena's words are still in use. It is all for the one writer.
//!
//! A caller that lost a race can pin a plan that is gone, so what is read here may be anything.

use crate::atomic::{SeqCst, fence};
use crate::engine::observe::hot_keys::HOT_KEY_WORDS;
use crate::engine::rules::Bucket;
use crate::engine::tables::arena::{Arena, List, Step};
use crate::engine::tables::plan::RESOURCE;
use crate::engine::{Engine, Plan};

impl Arena<'_> {
    /// A step's overrides, and those that it had before a change of rate.
    pub(super) fn override_lists(self, step: Step) -> [List; 2] {
        let own = self.selection(step).map(|selection| List(selection.overrides));
        [own, Bucket::prior_overrides(self, step)].map(Option::unwrap_or_default)
    }
}

impl Engine<'_> {
    /// The plans that calls are using. With the current plans they reach every word that may still
    /// be read or written; all others can be reused.
    pub fn pinned_plans(&self) -> impl Iterator<Item = Plan> {
        // Pairs with `Snapshot::still_holds`, and with the fences of those who read without a pin.
        fence(SeqCst);
        self.permits.in_use().map(|record| record.plan())
    }

    /// The index of the resource that a plan was written for.
    pub fn resource_of(&self, plan: Plan) -> Option<u32> {
        self.backed_arena().plan(plan).map(|plan| RESOURCE.get(plan.head) as u32)
    }

    /// Tells `reach` the place and length of a plan's own words. Its steps are visited apart, since
    /// many plans can share one.
    pub fn visit_plan(&self, plan: Plan, mut reach: impl FnMut(usize, usize)) {
        self.backed_arena().plan(plan).inspect(|view| reach(plan.0, 1 + view.words.len()));
    }

    /// Tells `reach` the place and length of each run of words that a step needs. Many steps can
    /// share a list, so one is visited only if it `is_new` to the caller.
    pub fn visit_step(
        &self,
        step: Step,
        mut is_new: impl FnMut(List) -> bool,
        mut reach: impl FnMut(usize, usize),
    ) {
        let arena = self.backed_arena();
        let mut reach = |(at, len)| {
            if len != 0 {
                reach(at, len);
            }
        };
        for step in arena.with_inner_step(step) {
            let Some(settings) = arena.settings(step) else { continue };
            let ((ring_at, pairs), info) = (settings.ring_extent(), arena.info_of(step));
            reach((step.settings_at(), step.settings_words()));
            reach((step.state_at(), self.state_words(step)));
            reach((ring_at, 2 * pairs));
            reach(arena.info_extent(info).unwrap_or_default());
            reach(arena.hot_keys_at(info).map_or((0, 0), |at| (at, HOT_KEY_WORDS)));
            let origins = List(arena.selection(step).unwrap_or_default().origins);
            if origins != List::EMPTY && is_new(origins) {
                reach(origins.extent());
            }
            for list in arena.override_lists(step) {
                if list != List::EMPTY && is_new(list) {
                    reach(list.extent());
                    arena
                        .overrides(list)
                        .for_each(|(_, own)| reach((own.settings_at(), own.settings_words())));
                }
            }
        }
    }
}
