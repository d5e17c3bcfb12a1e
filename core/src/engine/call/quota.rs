//! What limits offer besides a verdict: a look at what is left, a call's true cost, and a reset.
//!
//! None of it is on the path of a call. Each walks the resource's plan again, under a brief pin.

use super::arrival::{Arrival, Stop};
use super::booking::Booked;
use crate::arithmetic::{plus, times};
use crate::atomic::Relaxed;
use crate::engine::rules::select::Selected;
use crate::engine::rules::{Bucket, Correction, Rule, Stage};
use crate::engine::tables::arena::Step;
use crate::engine::tables::expiring::Expiring;
use crate::engine::tables::plan::PlanView;
use crate::engine::{Call, Engine, ExitError, PermitId, Platform, ResourceId};
use crate::primitives::expiring::pause_until;
use crate::{Charge, Force, KeyChange, Rate};

/// Where a call's key stands with one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    /// The most cost that the limit admits at once: a window's count, or a bucket's burst.
    pub limit: u64,
    /// The cost that counts now. It is above the limit for a key that is in debt.
    pub used: u64,
    /// The time until all of the limit is back.
    pub reset_after_ns: u64,
    /// A window's period, or the time that a bucket takes to refill.
    pub period_ns: u64,
    /// The rule's id.
    pub rule: u32,
}

impl Quota {
    pub(crate) const fn new(size: Rate, used: u64, reset_after_ns: u64) -> Self {
        Self { limit: size.count, used, reset_after_ns, period_ns: size.period_ns, rule: 0 }
    }

    /// The cost that the limit would admit now.
    pub const fn remaining(&self) -> u64 {
        self.limit.saturating_sub(self.used)
    }
}

impl<P: Platform> Arrival<'_, '_, P> {
    pub(crate) fn quota_of(&self, selected: Selected) -> Option<Quota> {
        let quota = for_kind!(selected.own.kind()?, R => R::quota(self, selected))?;
        let limit = if selected.own.has(Step::SHUT) { 0 } else { quota.limit };
        Some(Quota { limit, rule: self.arena.rule_of(selected.step), ..quota })
    }

    pub(crate) fn charge(&self, selected: Selected, charge: Charge) -> Result<(), Stop> {
        let kind = selected.own.kind().ok_or(Stop::Damaged)?;
        for_kind!(kind, R => R::charge(self, selected, charge))?;
        if selected.step.has(Step::KEYED)
            && charge.more() != 0
            && let Some(quota) = self.quota_of(selected).filter(|quota| quota.used > quota.limit)
            && let Some(until_ns) = Bucket::charged_until_ns(self.arena, selected.step)
        {
            until_ns.fetch_max(self.now_ns.saturating_add(quota.reset_after_ns), Relaxed);
        }
        Ok(())
    }

    /// Makes a charge, or a refund if the step `has_counted` the call and has not been reset since.
    fn charge_if(
        &self,
        selected: Selected,
        charge: Charge,
        has_counted: impl FnOnce() -> bool,
    ) -> Result<(), Stop> {
        let is_due = charge.more() != 0
            || charge.less() != 0
                && has_counted()
                && !self.was_reset_since(selected, charge.admitted_ns);
        // Later calls may have been given the turns that the last `max_wait` of its cost stood for.
        let steps = self.arena.with_inner_step(selected.own);
        let waits = steps.map(|step| Bucket::max_wait_ns(self.arena, step));
        let admitted_ns = charge.admitted_ns.saturating_sub(waits.max().unwrap_or(0));
        if is_due { self.charge(selected, Charge { admitted_ns, ..charge }) } else { Ok(()) }
    }

    pub(crate) fn correct(&self, selected: Selected, correction: Correction) -> Result<(), Stop> {
        let kind = selected.own.kind().ok_or(Stop::Damaged)?;
        if matches!(correction, Correction::Reset) {
            self.take_set_aside(selected);
        }
        for_kind!(kind, R => R::correct(self, selected, correction))
    }

    /// A key's word for its last reset, and what a reset at `reset_ns` puts there. Two periods later
    /// no refund is left for it to stop.
    fn reset_word(&self, selected: Selected, reset_ns: u64) -> Option<(Expiring<'_, '_>, u64)> {
        let end_ns = plus(reset_ns, times(2, self.quota_of(selected)?.period_ns));
        Some((self.engine.expiring(self.arena, selected.step, selected.hash)?, pause_until(end_ns)))
    }

    /// Comes before a key is reset, so that calls now in flight get no refund out of later ones.
    pub(crate) fn note_reset(&self, selected: Selected) -> Option<()> {
        if self.quota_of(selected)?.used != 0 && self.engine.in_flight().next().is_some() {
            let (word, now) = self.reset_word(selected, self.now_ns)?;
            word.update(self.now_ns, self.platform, |earlier| earlier.max(now));
        }
        Some(())
    }

    fn was_reset_since(&self, selected: Selected, admitted_ns: u64) -> bool {
        selected.step.has(Step::KEYED)
            && self
                .reset_word(selected, admitted_ns)
                .is_some_and(|(word, then)| word.read() >= then)
    }

    /// The step as it applies to the call, if it is a limit that counts the call's cost.
    fn select_limit(&self, step: Step) -> Option<Selected> {
        self.select(step, false).ok()?.filter(|_| step.is_limit() && !step.has(Step::GATE))
    }
}

impl<'a> Engine<'a> {
    /// Acts on a resource's plan as `call` would meet it. `None` if the resource is gone, or no
    /// permit record is free.
    pub(crate) fn with_arrival<P: Platform, T>(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &P,
        act: impl FnOnce(&Arrival<'_, 'a, P>, PlanView<'a>) -> T,
    ) -> Option<T> {
        self.with_plan(id, platform, |plan, version| {
            let arrival = Arrival {
                engine: self,
                arena: self.arena,
                call,
                platform,
                resource: id.index,
                version,
                force: Force::Auto,
                now_ns,
                is_pinned: true,
            };
            act(&arrival, plan)
        })
    }

    /// Runs `change` once on each limit that counts `call`, even if a reload comes between.
    fn change_limits<P: Platform>(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &P,
        mut change: impl FnMut(&Arrival<'_, 'a, P>, Selected) -> Result<(), Stop>,
    ) -> Option<()> {
        // A rule's state stays where it is through reloads, so its place says how far this has got.
        let mut done_up_to = 0;
        let mut pass = |arrival: &Arrival<'_, 'a, P>, plan: PlanView<'a>| {
            while let Some(step) = plan
                .steps()
                .filter(|step| step.state_at() > done_up_to)
                .min_by_key(|it| it.state_at())
            {
                let changed = arrival.select_limit(step).map(|selected| change(arrival, selected));
                if matches!(changed, Some(Err(Stop::Again))) {
                    return false;
                }
                done_up_to = step.state_at();
            }
            true
        };
        while !self.with_arrival(id, call, now_ns, platform, &mut pass)? {}
        Some(())
    }

    /// Tells `found` where `call` stands with each limit that could refuse it, and takes nothing.
    /// `None` if the resource is gone, or no permit record is free.
    pub fn quotas(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
        found: impl FnMut(Quota),
    ) -> Option<()> {
        self.with_arrival(id, call, now_ns, platform, |arrival, plan| {
            let own = plan
                .steps()
                .filter(|step| !step.has(Step::SHADOW | Step::METER) && !step.is_system());
            own.filter_map(|step| arrival.usable_quota(arrival.select_limit(step)?))
                .for_each(found);
        })
    }

    /// Forgets what the key or origin of `call` owes to each limit that is divided by it, and tells
    /// whether there is one. `None` if the resource is gone, or no permit record is free.
    pub fn reset(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Option<bool> {
        let mut is_keyed = false;
        self.change_limits(id, call, now_ns, platform, |arrival, selected| {
            if selected.step.has(Step::KEYED) {
                is_keyed = true;
                arrival.note_reset(selected);
                arrival.correct(selected, Correction::Reset)?;
                arrival.share(selected.step, KeyChange::Reset, 1);
            }
            Ok(())
        })?;
        Some(is_keyed)
    }

    /// Makes `cost` the cost of a call that is in flight. `call` is as it was admitted.
    /// False if no permit record is free, and nothing has changed. Of two that race, either counts.
    pub fn charge(
        &self,
        permit: PermitId,
        call: &Call<'_>,
        cost: u32,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<bool, ExitError> {
        let record = self.permits.redeem(permit, platform.owner())?;
        let id = self.resource_at(record.summary().resource()).ok_or(ExitError::Stale)?.0;
        // Another thread may end the call meanwhile, and its plan then be reused.
        let arena = self.backed_arena();
        let admitted_under = arena.plan(record.plan()).ok_or(ExitError::Stale)?;
        let admitted_ns = self.permits.admitted_ns(&record);
        let counted = self.permits.note_cost(&record, call.cost, cost);
        let charge = Charge { admitted_ns, counted, cost };

        let charged = self.change_limits(id, call, now_ns, platform, |arrival, selected| {
            // Only the state that counted the call can give some back, and only over the same period.
            let is_same = |earlier: Step| {
                let period_ns = |selected| Some(arrival.quota_of(selected)?.period_ns);
                earlier == selected.step
                    || earlier.state_at() == selected.step.state_at()
                        && self.permits.redeem(permit, platform.owner()).is_ok()
                        && arrival.select_limit(earlier).and_then(period_ns) == period_ns(selected)
            };
            arrival.charge_if(selected, charge, || admitted_under.steps().any(is_same))
        });
        self.permits.settle_cost(&record, charge, charged.is_some());
        Ok(charged.is_some())
    }

    /// Refunds a call that has booked a turn and will not be made, unless rules have been loaded since.
    pub fn cancel_booking(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        booked: Booked,
        now_ns: u64,
        platform: &impl Platform,
    ) {
        let charge = Charge { admitted_ns: booked.booked_ns, counted: call.cost, cost: 0 };
        self.change_limits(id, call, now_ns, platform, |arrival, selected| {
            let has_counted =
                || selected.step.stage() == Stage::Limit && arrival.version == booked.version;
            arrival.charge_if(selected, charge, has_counted)
        });
    }
}
