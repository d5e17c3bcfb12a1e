//! The keys of a limit that holds across hosts.
//!
//! Such a limit is a keyed bucket or window like any other, with an [`Outbox`] for its ring. Its keys
//! go by a name that is the same on every host. The agent collects what they use, and corrects their
//! counts by what other hosts report.

use super::Correction;
use super::select::Selected;
use crate::engine::call::arrival::{Arrival, Stop};
use crate::engine::tables::arena::{Arena, List, Step};
use crate::engine::{Call, Engine, Platform, ResourceId};
use crate::{Key, KeyChange, Outbox};

impl<'a> Arena<'a> {
    /// `None` for a step whose keys are not shared.
    pub(crate) fn outbox(self, step: Step) -> Option<Outbox<'a>> {
        Outbox::new(self.settings(step).filter(|_| step.shares_keys())?.ring()?)
    }
}

impl<P: Platform> Arrival<'_, '_, P> {
    /// Notes a change to the call's key for the other hosts, if the step shares its keys.
    #[inline(always)]
    pub(crate) fn share(&self, step: Step, change: KeyChange, amount: u64) {
        if step.shares_keys() {
            self.note_in_outbox(step, change, amount);
        }
    }

    #[inline(never)]
    fn note_in_outbox(&self, step: Step, change: KeyChange, amount: u64) -> Option<()> {
        let name = self.arena.selection(step)?.key_of(self.call)?.fleet_name()?;
        self.arena.outbox(step).map(|outbox| outbox.note(name, change, amount))
    }
}

/// What the one agent of an engine does with shared keys, which it knows by their
/// [`fleet_name`](Key::fleet_name). Each gives `None` if the rule is gone, or no permit record is free.
impl<'a> Engine<'a> {
    /// The hash under which a step that shares its keys names one. Zero for an absent key.
    #[inline(never)]
    pub fn shared_hash(&self, key: Key<'_>) -> u64 {
        key.fleet_name().map_or(0, |name| self.hash(Key::Unsigned(name)))
    }

    fn with_shared_step<P: Platform, T>(
        &self,
        (id, rule): (ResourceId, u32),
        now_ns: u64,
        platform: &P,
        act: impl FnOnce(&Arrival<'_, 'a, P>, Step) -> Option<T>,
    ) -> Option<T> {
        let is_wanted = |step: &Step| step.shares_keys() && self.arena.rule_of(*step) == rule;
        self.with_arrival(id, &Call::new(), now_ns, platform, |arrival, plan| {
            act(arrival, plan.steps().find(is_wanted)?)
        })?
    }

    fn select_shared(&self, step: Step, name: u64) -> Option<Selected> {
        let hash = self.hash(Key::Unsigned(name));
        let own = self.arena.override_in(List(self.arena.selection(step)?.overrides), hash);
        Some(Selected { step, own: own.unwrap_or(step), hash })
    }

    /// Acts on the outbox of a resource's rule.
    pub fn with_outbox<T>(
        &self,
        rule: (ResourceId, u32),
        platform: &impl Platform,
        act: impl FnOnce(Outbox<'a>) -> T,
    ) -> Option<T> {
        self.with_shared_step(rule, 0, platform, |_, step| self.arena.outbox(step).map(act))
    }

    /// The cost that counts against a key on this host.
    pub fn shared_count(
        &self,
        rule: (ResourceId, u32),
        name: u64,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Option<u64> {
        self.with_shared_step(rule, now_ns, platform, |arrival, step| {
            Some(arrival.quota_of(self.select_shared(step, name)?)?.used)
        })
    }

    /// Adds `change` to that cost. What a window loses comes off its oldest calls. A key that finds
    /// no entry is left out, since its own calls find none either.
    pub fn change_shared_count(
        &self,
        rule: (ResourceId, u32),
        (name, change): (u64, i64),
        now_ns: u64,
        platform: &impl Platform,
    ) -> Option<()> {
        self.with_shared_step(rule, now_ns, platform, |arrival, step| {
            let corrected =
                arrival.correct(self.select_shared(step, name)?, Correction::By(change));
            (!matches!(corrected, Err(Stop::Again))).then_some(())
        })
    }
}
