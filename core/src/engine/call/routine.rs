//! Admission for a caller that keeps a [resolved](super::resolved) plan: a [pass](super::pass) that
//! checks if the resource is refusing, and then one that takes.
//!
//! Most calls are *plain*: they have the usual cost and priority, and their plan reads neither their
//! origin nor their keys. Each pass is compiled again for those, with all of that as constants.

use super::admit::Part;
use super::arrival::Taken;
use super::forms::{Form, Forms, ROUTINE_HOLDS};
use super::progress::Progress;
use super::resolved::ResolvedPlan;
use crate::Priority;
use crate::atomic::{Acquire, fence};
use crate::engine::Direction;
use crate::engine::features::seldom;
use crate::engine::tables::permits::{Claim, Record};
use crate::engine::tables::resources::Snapshot;
use crate::engine::tables::rows::Row;
use crate::engine::{
    Admission, Alone, Call, Counter, Engine, EnterError, Platform, Reason, Refusal,
};

const PLAIN: Call<'static> = Call::new().priority(Priority::Normal);

/// When a call is made, and the stripe that counts it.
type Moment = (u64, usize);

/// Claims a record for the resource with this index, and pins the snapshot's plan with it.
trait Pin<'a>: FnOnce(u32, Snapshot<'a>, Row<'_, 'a>) -> Option<Record<'a>> {}
impl<'a, F: FnOnce(u32, Snapshot<'a>, Row<'_, 'a>) -> Option<Record<'a>>> Pin<'a> for F {}

impl<'a> Engine<'a> {
    /// Like [`enter`](Self::enter) and quicker, for a caller that keeps the resource's plan.
    #[inline(always)]
    pub fn enter_resolved(
        &self,
        plan: &ResolvedPlan<'a>,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<Admission, EnterError> {
        let (moment, mut progress) = ((now_ns, platform.stripe_hint()), Progress::CHECKED);
        // A call that the compiler knows is put in memory only where a copy of it is asked for.
        let copy = || *call;
        if call.cost == PLAIN.cost
            && call.priority.or_else(|| Some(platform.priority())) == PLAIN.priority
            && !plan.reads_names()
        {
            if plan.is_wary() {
                progress = self.check_plain_call(plan, call.direction, call.max_wait_ns, moment);
            }
            if progress.is_checked() {
                let (direction, owner) = (call.direction, platform.owner());
                progress = match call.is_inbound() {
                    true => self.take_plain_call::<true>(plan, direction, moment, owner),
                    false => self.take_plain_call::<false>(plan, direction, moment, owner),
                };
            }
        } else {
            let call = &copy();
            progress = platform.lend(move |it| self.begin_any_call(plan, call, moment, it));
        }
        if let Some(admission) = progress.admission() {
            return Ok(admission);
        }
        if let Some(refusal) = progress.refusal() {
            return Err(EnterError::Refused(refusal));
        }
        let (part, call) = (progress.part(), &copy());
        platform.lend(move |it| self.carry_on(part, plan, call, now_ns, it)).verdict(&self.permits)
    }

    /// Only routines that read a call's names ask anything of the platform.
    #[inline(never)]
    fn check_plain_call(
        &self,
        plan: &ResolvedPlan<'a>,
        direction: Direction,
        max_wait_ns: u64,
        moment: Moment,
    ) -> Progress {
        let call = &Call { direction, max_wait_ns, ..PLAIN };
        self.check(plan, Forms::NAMED, call, moment, &Alone).unwrap_or_else(Progress::none)
    }

    #[inline(never)]
    fn take_plain_call<const IS_INBOUND: bool>(
        &self,
        plan: &ResolvedPlan<'a>,
        direction: Direction,
        moment: Moment,
        owner: u16,
    ) -> Progress {
        // This tells the compiler whether it is inbound, which is all that routines ask.
        let call = &PLAIN.direction(match direction {
            _ if IS_INBOUND => Direction::Inbound,
            Direction::Inbound => Direction::Outbound,
            other => other,
        });
        self.take(plan, Forms::NAMED, call, moment, &Alone, self.pin_recent(owner))
            .unwrap_or_else(Progress::none)
    }

    #[inline(never)]
    fn begin_any_call(
        &self,
        plan: &ResolvedPlan<'a>,
        call: &Call<'_>,
        moment: Moment,
        platform: &impl Platform,
    ) -> Progress {
        if plan.is_wary() {
            let progress = self.check_any_call(plan, call, moment, platform);
            if !progress.is_checked() {
                return progress;
            }
        }
        self.take(plan, 0, call, moment, platform, self.pin_recent(platform.owner()))
            .unwrap_or_else(Progress::none)
    }

    #[inline(never)]
    fn check_any_call(
        &self,
        plan: &ResolvedPlan<'a>,
        call: &Call<'_>,
        moment: Moment,
        platform: &impl Platform,
    ) -> Progress {
        self.check(plan, 0, call, moment, platform).unwrap_or_else(Progress::none)
    }

    /// Finishes what the routines have left. If they could not begin, it first sees to the reason
    /// and tries them once more.
    #[cold]
    #[inline(never)]
    fn carry_on(
        &self,
        mut part: Option<Part>,
        plan: &ResolvedPlan<'a>,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Progress {
        if part.is_none() {
            self.keep_up_if_due(plan.id(), now_ns, platform);
            self.resolve(plan);
            let progress =
                self.take_afresh(plan, call, now_ns, platform).unwrap_or_else(Progress::none);
            if progress.admission().is_some() {
                return progress;
            }
            part = progress.part();
        }
        let admission = part.and_then(|part| self.take_rest(part, call, now_ns, platform));
        Progress::of(admission.map_or_else(|| self.enter(plan.id(), call, now_ns, platform), Ok))
    }

    /// Takes with any record. A refusing resource is left alone, so that a full table is not searched
    /// twice for each refusal.
    #[inline(never)]
    fn take_afresh(
        &self,
        plan: &ResolvedPlan<'a>,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Option<Progress> {
        (!plan.is_wary()).then_some(())?;
        let pin = |index, snapshot, row: Row<'_, 'a>| {
            self.pin(index, snapshot, row, false, platform).ok()?
        };
        self.take(plan, 0, call, (now_ns, platform.stripe_hint()), platform, pin)
    }

    /// Pins a plan with the record that is at hand.
    #[inline(always)]
    fn pin_recent(&self, owner: u16) -> impl Pin<'a> {
        #[inline(always)]
        move |index, snapshot: Snapshot<'a>, row: Row<'_, 'a>| {
            let claim = Claim::new(snapshot.plan(), owner);
            let record = self.permits.claim_recent(row, index, claim, ROUTINE_HOLDS)?;
            self.confirm(record, index, snapshot, row)
        }
    }

    /// Takes a call as far as its routines go, with the record that `pin` claims. `None`, with
    /// nothing changed, if it needs more than routine from the start or its plan has `unwanted` forms.
    #[inline(always)]
    fn take(
        &self,
        plan: &ResolvedPlan<'a>,
        unwanted: u64,
        call: &Call<'_>,
        (now_ns, stripe): Moment,
        platform: &impl Platform,
        pin: impl Pin<'a>,
    ) -> Option<Progress> {
        let (plan, resource) = plan.read_for(unwanted, now_ns)?;
        let (snapshot, summary) = (plan.snapshot(resource), plan.summary());
        plan.is_whole().then_some(())?;
        let index = summary.resource();
        let row = self.rows.for_call(index, snapshot.resource, stripe)?;
        let record = pin(index, snapshot, row)?;
        record.describe(summary.of_call(call.direction, row.at), now_ns);
        record.note_timeout(0);

        let arrival = self.routine_arrival(snapshot.version, true, call, now_ns, platform);
        let mut taken = Taken::new(record, false);
        let Err((form, _)) = arrival.pass(plan, Some(&mut taken)) else {
            return Some(Progress::of(Ok(arrival.admit(row, taken))));
        };
        Some(stop_at(form, plan.forms, record.index, snapshot.version))
    }

    /// Checks a call against each step, with no record, and counts its refusal. `None` if unsure.
    #[inline(always)]
    fn check(
        &self,
        plan: &ResolvedPlan<'a>,
        unwanted: u64,
        call: &Call<'_>,
        (now_ns, stripe): Moment,
        platform: &impl Platform,
    ) -> Option<Progress> {
        let (plan, resource) = plan.read_for(unwanted | Forms::flag(Form::General), now_ns)?;
        // No routine that only checks reads the version.
        let arrival = self.routine_arrival(0, false, call, now_ns, platform);
        let Err((form, denied)) = arrival.pass(plan, None) else {
            return Some(Progress::CHECKED);
        };
        let ((reason, denied), snapshot) = (denied?, plan.snapshot(resource));
        let refusal = Refusal { reason, rule: plan.rule(form)?, denied };
        let keyed = form.is_keyed().then(|| Some((plan.summary().resource(), plan.step(form)?)));
        // Pairs with the fence in `pinned_plans`, which comes before any word is reused.
        fence(Acquire);
        plan.is_whole().then_some(())?;
        snapshot.still_holds(self.header).then_some(())?;
        let row = self.rows.for_call(0, snapshot.resource, stripe)?;
        // The commonest is compiled as a constant.
        match reason {
            Reason::Limit => row.add(Counter::RefusedLimit, 1),
            reason => {
                seldom();
                row.add(Counter::refused(reason), 1);
            }
        }
        if let Some((index, step)) = keyed.flatten() {
            self.note_under_pin(index, snapshot, row.at, step, call, platform);
        }
        Some(Progress::of(Err(EnterError::Refused(refusal))))
    }
}

#[cold]
#[inline(never)]
fn stop_at(form: Form, forms: Forms, record: usize, version: u64) -> Progress {
    Progress::partly(Part { record, version, position: forms.position_of(form) })
}
