//! Admission, all or nothing.
//!
//! A call takes from each step of its plan in turn: probes, seats, and last of all tokens. Probes
//! and seats go back if a later step refuses. Tokens never do, since a refund could let an extra
//! call through, so the other limits are checked before the first one is taken.
//!
//! While a resource is refusing calls, each is checked against every step before it takes from
//! any. Refused calls then hold nothing even for a moment, and need no permit record.

use super::arrival::{Arrival, Halt, Stop, Taken};
use crate::atomic::{Acquire, fence};
use crate::engine::features::HOSTED;
use crate::engine::rules::Bulkhead;
use crate::engine::tables::arena::Step;
use crate::engine::tables::permits::Summary;
use crate::engine::tables::plan::CHECKS_WRITE;
use crate::engine::tables::resources::{Resource, Snapshot};
use crate::engine::tables::rows::Row;
use crate::engine::{
    Admission, Call, Counter, Engine, EnterError, Platform, Reason, Refusal, ResourceId,
};
use crate::{Denied, Force, Outcome};

/// `None` if the call must be decided afresh.
type Verdict = Option<Result<Admission, EnterError>>;

impl<'a> Engine<'a> {
    /// Decides a call. It never waits: an admitted call is told how long to.
    #[inline(always)]
    pub fn enter(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<Admission, EnterError> {
        self.enter_or(id, call, now_ns, platform, Err)
    }

    /// Like [`enter`](Self::enter), and an error goes to `or_else`. That runs out of line, so that
    /// an admission need not be copied from one kind of result to another.
    #[inline(always)]
    pub fn enter_or<E>(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
        or_else: impl FnOnce(EnterError) -> Result<Admission, E>,
    ) -> Result<Admission, E> {
        let is_hopeful =
            |resource: &Resource<'_>| !resource.is_refusing() && !resource.needs_upkeep(now_ns);
        if HOSTED
            && let Some(resource) = self.resources.of(id.index).filter(is_hopeful)
            && let Some(Ok(admission)) = self.decide::<false>(id, resource, call, now_ns, platform)
        {
            return Ok(admission);
        }
        self.enter_checked(id, call, now_ns, platform, or_else)
    }

    #[inline(never)]
    fn enter_checked<E>(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
        or_else: impl FnOnce(EnterError) -> Result<Admission, E>,
    ) -> Result<Admission, E> {
        let Some(resource) = self.resources.of(id.index) else { return or_else(EnterError::Gone) };
        if HOSTED && resource.needs_upkeep(now_ns) {
            self.keep_up(id, now_ns, platform);
        }
        let verdict = match HOSTED.then(
            #[inline(always)]
            || self.decide::<true>(id, resource, call, now_ns, platform),
        ) {
            Some(Some(verdict)) => verdict,
            Some(None) | None => self.decide_in_the_end(id, resource, call, now_ns, platform),
        };
        verdict.or_else(or_else)
    }

    /// Apart, since a loop round the first try would slow it.
    #[cfg_attr(feature = "hosted", cold, inline(never))]
    fn decide_in_the_end(
        &self,
        id: ResourceId,
        resource: Resource<'a>,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<Admission, EnterError> {
        loop {
            if let Some(verdict) = self.decide::<true>(id, resource, call, now_ns, platform) {
                return verdict;
            }
        }
    }

    /// Enters and succeeds in one step, if the call may go without waiting.
    #[inline(always)]
    pub fn allow(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<(), EnterError> {
        let admission = self.enter(id, &Call { max_wait_ns: 0, ..*call }, now_ns, platform)?;
        let ended = self.exit_owned(admission.permit, Outcome::Success, now_ns, platform);
        ended.map(drop).map_err(|_| EnterError::Damaged)
    }
}

impl<'a> Engine<'a> {
    /// One try under the resource's present plan. If it `CHECKS`, every step is checked first.
    /// Otherwise it hopes to be admitted, and leaves anything else to a try that does.
    #[inline(always)]
    fn decide<const CHECKS: bool>(
        &self,
        id: ResourceId,
        resource: Resource<'a>,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Verdict {
        let Some(row) = self.rows.for_call(id.index, resource, platform.stripe_hint()) else {
            return Some(Err(EnterError::Damaged));
        };
        let snapshot = self.resources.snapshot(resource);
        if !snapshot.is_of(id) {
            return (CHECKS && snapshot.still_holds(self.header)).then_some(Err(EnterError::Gone));
        }
        let force = resource.force();
        if force != Force::Auto && !CHECKS {
            return None;
        } else if force == Force::Open {
            let refusal = Refusal { reason: Reason::Breaker, rule: 0, denied: Denied::NEVER };
            return Some(count(refusal, resource, row));
        }
        let mut arrival = Arrival {
            engine: self,
            arena: if CHECKS { self.backed_arena() } else { self.arena },
            call,
            platform,
            resource: id.index,
            version: snapshot.version,
            force,
            now_ns,
            is_pinned: !CHECKS,
        };

        let mut is_checked = false;
        if CHECKS
            && HOSTED
            && let Some(plan) = arrival.arena.plan(snapshot.plan())
            && !plan.has(CHECKS_WRITE)
        {
            match arrival.check_all(plan.words) {
                Ok(()) => is_checked = true,
                Err((_, Stop::Again | Stop::Damaged)) => {}
                Err(halt) => return arrival.refuse(snapshot, row, halt),
            }
        }

        let record = match self.pin(id.index, snapshot, row, false, platform) {
            Ok(record) => record?,
            Err(_) if !CHECKS || self.recover_if_due(now_ns, platform) => return None,
            Err(refusal) => return Some(count(refusal, resource, row)),
        };
        arrival.is_pinned = true;
        let mut taken = Taken::new(record, CHECKS);
        let halt = match self.arena.plan(snapshot.plan()) {
            None => (Step(0), Stop::Damaged),
            Some(plan) if !CHECKS && plan.has(CHECKS_WRITE) => {
                // Such a plan never takes without a check, so the next call need not come this far.
                resource.set_refusing(true);
                (Step(0), Stop::Again)
            }
            Some(plan) => {
                match if CHECKS && !is_checked { arrival.check_apart(plan.words) } else { Ok(()) }
                    .and_then(
                        #[inline(always)]
                        |()| arrival.take_all(plan, &mut taken),
                    ) {
                    Ok(()) => {
                        let Taken { held, wait_ns, timeout_ns, .. } = taken;
                        row.add(Counter::Admitted, 1);
                        let summary = Summary::new(plan, held, call.inbound, row.at);
                        record.admit(summary, now_ns.saturating_add(wait_ns), timeout_ns);
                        return Some(Ok(Admission {
                            permit: self.permits.id_of(&record),
                            wait_ns,
                            timeout_ns,
                        }));
                    }
                    Err(halt) => halt,
                }
            }
        };
        self.roll_back(record.index, taken.held, now_ns, platform);
        let verdict = match halt {
            _ if !CHECKS => None,
            (_, Stop::Damaged) => Some(Err(EnterError::Damaged)),
            halt => arrival.refuse(snapshot, row, halt),
        };
        self.permits.release(&record, row, id.index);
        verdict
    }
}

#[inline(always)]
fn count(
    refusal: Refusal,
    resource: Resource<'_>,
    row: Row<'_, '_>,
) -> Result<Admission, EnterError> {
    resource.set_refusing(true);
    row.add(Counter::refused(refusal.reason), 1);
    Err(EnterError::Refused(refusal))
}

impl<'a, P: Platform> Arrival<'_, 'a, P> {
    /// Turns a step's refusal into the call's.
    #[cfg_attr(feature = "hosted", inline(always))]
    fn refuse(&self, snapshot: Snapshot<'a>, row: Row<'_, 'a>, (step, stop): Halt) -> Verdict {
        let (reason, denied) = match stop {
            Stop::Denied(denied) => (step.reason(), denied),
            Stop::Full(denied) => (Reason::Capacity, denied),
            Stop::Again | Stop::Damaged => return None,
        };
        let rule = self.arena.rule_of(step);
        if !self.is_pinned {
            // Pairs with the fence in `pinned_plans`, which comes before any word is reused.
            fence(Acquire);
            snapshot.still_holds(self.engine.header).then_some(())?;
        }
        // A dead process may hold what the call lacks.
        if !matches!(reason, Reason::Limit | Reason::Access)
            && self.engine.recover_if_due(self.now_ns, self.platform)
        {
            return None;
        }
        if HOSTED && reason == Reason::Bulkhead && self.is_pinned && Bulkhead::will_wait(self, step)
        {
            return Some(Err(EnterError::Refused(Refusal { reason, rule: 0, denied })));
        }
        if HOSTED && step.has(Step::KEYED) && reason != Reason::Capacity {
            self.note_under_pin(snapshot, row.at, step);
        }
        Some(count(Refusal { reason, rule, denied }, snapshot.resource, row))
    }

    #[inline(never)]
    fn note_under_pin(&self, snapshot: Snapshot<'a>, row_at: usize, step: Step) {
        let engine = self.engine;
        if self.is_pinned {
            self.note_refused_key(step);
        } else if let Some(row) = engine.rows.at(row_at)
            && let Ok(Some(record)) = engine.pin(self.resource, snapshot, row, false, self.platform)
        {
            self.note_refused_key(step);
            engine.permits.release(&record, row, self.resource);
        }
    }
}
