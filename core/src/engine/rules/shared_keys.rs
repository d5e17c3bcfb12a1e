//! The keys of a limit that holds across hosts.
//!
//! Such a limit is a keyed bucket or window like any other, with an [`Outbox`] for its ring. Its keys
//! go by a name that is the same on every host. The agent collects what they use, and corrects their
//! counts by what other hosts report.

use super::select::Selected;
use super::{Correction, StepKind};
use crate::arithmetic::{mul_div, plus, scale};
use crate::engine::call::arrival::{Arrival, Stop};
use crate::engine::tables::arena::{Arena, List, Step};
use crate::engine::{Call, Engine, Platform, Quota, ResourceId, Writer};
use crate::key_table::{KeyUse, Tenure};
use crate::limits::SECOND_NS;
use crate::primitives::outbox::REACH;
use crate::{Denied, Key, KeyChange, KeyNote, Outbox, Overflow, REPORT_INTERVAL_NS};

/// An agent that can reach its server says within this time which keys are in debt.
const START_NS: u64 = 2 * SECOND_NS;
/// The spill is a row of levels, like the key table. Each is four times as long as the one before.
const FIRST_LEVEL_ROWS: usize = 2048;
const KEYS_AT_ONCE: usize = 32;

impl<'a> Arena<'a> {
    /// `None` for a step whose keys are not shared.
    pub(crate) fn outbox(self, step: Step) -> Option<Outbox<'a>> {
        Outbox::new(self.settings(step).filter(|_| step.shares_keys())?.ring()?)
    }
}

impl<A> Writer<'_, A> {
    /// Makes a new step that shares its keys wait for an agent. A private engine has none.
    pub fn expect_agent(&self, step: Step) {
        if let Some(outbox) = self.engine.arena.outbox(step) {
            outbox.expect_agent(self.now_ns);
        }
    }
}

fn saved(quota: Quota, saved_ns: u64) -> u64 {
    mul_div(quota.limit, saved_ns, quota.period_ns.max(1))
}

impl<P: Platform> Arrival<'_, '_, P> {
    /// Any key may have spent its allowance on other hosts. Until this one has heard, a key has one
    /// call, or what its rate has yielded since [`START_NS`] before the rule was loaded.
    #[inline(always)]
    pub(crate) fn hold_to_start(&self, selected: Selected) -> Result<(), Stop> {
        match selected.step.shares_keys().then(|| self.start_refusal(selected)).flatten() {
            Some(denied) => Err(Stop::Denied(denied)),
            None => Ok(()),
        }
    }

    /// How long a key's rate has been yielding, unless the key has its whole allowance.
    fn saved_ns(&self, selected: Selected) -> Option<u64> {
        let since_ns = self.arena.outbox(selected.step)?.starting_since_ns()?;
        let saved_ns = plus(self.now_ns.saturating_sub(since_ns), START_NS);
        (saved_ns < self.arena.horizon_ns(selected.own)?).then_some(saved_ns)
    }

    #[inline(never)]
    fn start_refusal(&self, selected: Selected) -> Option<Denied> {
        let (saved_ns, quota) = (self.saved_ns(selected)?, self.quota_of(selected)?);
        let wanted = plus(quota.used, self.call.cost.into());
        // Above the limit, the limit's own refusal has the better retry time.
        let is_held = quota.used != 0 && self.call.cost != 0 && wanted <= quota.limit;
        (is_held && saved(quota, saved_ns) < wanted).then(|| {
            let needed_ns = plus(mul_div(quota.period_ns, wanted, quota.limit), 1);
            let may_soon_hear = saved_ns < 2 * START_NS;
            Denied::after(if may_soon_hear {
                REPORT_INTERVAL_NS
            } else {
                needed_ns.saturating_sub(saved_ns)
            })
        })
    }

    /// A key's quota, where what [`hold_to_start`](Self::hold_to_start) keeps back counts as used.
    pub(crate) fn usable_quota(&self, selected: Selected) -> Option<Quota> {
        let quota = self.quota_of(selected)?;
        let usable = self.saved_ns(selected).map_or(quota.limit, |ns| saved(quota, ns).max(1));
        let used = plus(quota.used, quota.limit.saturating_sub(usable)).min(quota.limit);
        Some(Quota { used: used.max(quota.used), ..quota })
    }

    /// Notes a change to the call's key for the other hosts, if the step shares its keys.
    #[inline(always)]
    pub(crate) fn share(&self, step: Step, change: KeyChange, amount: u64) {
        if step.shares_keys() && amount != 0 {
            self.note_in_outbox(step, change, amount as u32);
        }
    }

    #[inline(never)]
    fn note_in_outbox(&self, step: Step, change: KeyChange, amount: u32) -> Option<()> {
        let key = self.arena.selection(step)?.key_of(self.call, self.platform)?.fleet_name()?;
        let note = KeyNote { limit: self.arena.key_space(step)? as u16, key, change, amount };
        let outbox = self.arena.outbox(step)?;
        if !outbox.add(note) {
            let rows = outbox.expects_agent().then(|| self.spill(note)).flatten();
            let spilled_rows = rows.unwrap_or(0) as u32;
            outbox.note_overflow(Overflow { spilled_rows, has_dropped: rows.is_none() });
        }
        Some(())
    }

    /// Puts a note in the first level of the spill that has room, and returns where that level ends.
    ///
    /// The spill keeps in proportion to the key table, or it would all fill while no agent runs.
    #[cold]
    fn spill(&self, note: KeyNote) -> Option<usize> {
        let (spill, mut start) = (self.engine.keys.spill(), 0);
        while start < spill.len() && start * REACH <= 2 * self.engine.keys.len() {
            let end = spill.len().min(4 * start + FIRST_LEVEL_ROWS);
            // Other bits of the name than those that chose its full part of the outbox.
            let row = start + scale((end - start) as u64, note.key.rotate_left(24)) as usize;
            let slots = spill.back(row, self.platform)?.as_chunks().0;
            if slots.iter().any(|slot| note.add_to(slot).is_some()) {
                return Some(end);
            }
            start = end;
        }
        None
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

    /// Empties a rule's outbox and its part of the spill into `collect`, and tells whether no note has
    /// been dropped. `turn` is that of [`Outbox::drain`].
    pub fn collect_shared(
        &self,
        rule: (ResourceId, u32),
        turn: u64,
        platform: &impl Platform,
        mut collect: impl FnMut(KeyNote),
    ) -> Option<bool> {
        self.with_shared_step(rule, 0, platform, |_, step| {
            let own = self.arena.key_space(step)? as u16;
            let overflow = self.arena.outbox(step)?.drain(turn, &mut collect);
            // Nobody else would clear the notes of a rule that is gone.
            let wanted =
                |limit: u16| limit == own || self.keys.tenure(limit.into()) == Tenure::Removed;
            let spill = self.keys.spill();
            let rows = 0..spill.len().min(overflow.spilled_rows as usize);
            let slots = rows.filter_map(|row| spill.at(row)).flat_map(|row| row.as_chunks().0);
            let notes = slots.filter_map(|slot| KeyNote::take_from(slot, wanted));
            notes.filter(|note| note.limit == own).for_each(collect);
            Some(!overflow.has_dropped)
        })
    }

    /// Notes that another host reset a key at `reset_ns`.
    pub fn note_shared_reset(
        &self,
        rule: (ResourceId, u32),
        name: u64,
        reset_ns: u64,
        platform: &impl Platform,
    ) -> Option<()> {
        self.with_shared_step(rule, reset_ns, platform, |arrival, step| {
            arrival.note_reset(self.select_shared(step, name)?)
        })
    }

    /// Acts on each of many keys in turn, under one pin, until `act` gives `None`.
    ///
    /// Few of them are in the cache. So their entries are first loaded some at a time, in a loop
    /// that is short enough for the processor to wait for all at once.
    fn with_shared_keys<P: Platform>(
        &self,
        rule: (ResourceId, u32),
        mut names: impl Iterator<Item = u64>,
        (now_ns, platform): (u64, &P),
        mut act: impl FnMut(&Arrival<'_, 'a, P>, Selected) -> Option<()>,
    ) -> Option<()> {
        self.with_shared_step(rule, now_ns, platform, |arrival, step| {
            let key_use = if step.is(StepKind::Bucket) { KeyUse::Bucket } else { KeyUse::Window };
            loop {
                let keys = names.by_ref().take(KEYS_AT_ONCE);
                let keys: Option<heapless::Vec<_, KEYS_AT_ONCE>> =
                    keys.map(|name| self.select_shared(step, name)).collect();
                let keys = keys?;
                for key in &keys {
                    self.keys.table().preload(self.arena.address(step, key.hash, key_use)?);
                }
                keys.iter().try_for_each(|key| act(arrival, *key))?;
                if !keys.is_full() {
                    return Some(());
                }
            }
        })
    }

    /// Tells `found` the cost that counts against each key on this host.
    pub fn shared_counts(
        &self,
        rule: (ResourceId, u32),
        names: &[u64],
        now_ns: u64,
        platform: &impl Platform,
        mut found: impl FnMut(u64),
    ) -> Option<()> {
        self.with_shared_keys(rule, names.iter().copied(), (now_ns, platform), |arrival, key| {
            arrival.quota_of(key).map(|quota| found(quota.used))
        })
    }

    /// Adds a change to that cost for each key, and returns how many it got to before any reload.
    /// What a window loses comes off its oldest calls. A key that finds no entry is left out, since
    /// its own calls find none either.
    pub fn change_shared_counts(
        &self,
        rule: (ResourceId, u32),
        changes: &[(u64, i64)],
        now_ns: u64,
        platform: &impl Platform,
    ) -> usize {
        let (names, mut done) = (changes.iter().map(|(name, _)| *name), 0);
        self.with_shared_keys(rule, names, (now_ns, platform), |arrival, key| {
            let corrected = arrival.correct(key, Correction::By(changes.get(done)?.1));
            (!matches!(corrected, Err(Stop::Again))).then(|| done += 1)
        });
        done
    }
}
