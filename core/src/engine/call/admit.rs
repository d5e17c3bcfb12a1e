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
use crate::engine::tables::plan::{CHECKS_WRITE, PlanView};
use crate::engine::tables::resources::{Resource, Snapshot};
use crate::engine::tables::rows::Row;
use crate::engine::{
    Admission, Call, Counter, Engine, EnterError, Platform, Reason, Refusal, ResourceId,
};
use crate::{Denied, Force, Outcome};

/// `None` if the call must be decided afresh, with every step checked first.
type Verdict = Option<Result<Admission, EnterError>>;

/// One call's request, and where it is counted.
struct Visit<'e, 'a, P> {
    engine: &'e Engine<'a>,
    id: ResourceId,
    resource: Resource<'a>,
    row: Row<'e, 'a>,
    call: &'e Call<'e>,
    now_ns: u64,
    platform: &'e P,
}

impl<P> Clone for Visit<'_, '_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for Visit<'_, '_, P> {}

impl Engine<'_> {
    /// Decides a call. It never waits: an admitted call is told how long to.
    #[inline(always)]
    pub fn enter(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<Admission, EnterError> {
        if HOSTED
            && let Ok(visit) = Visit::new(self, id, call, now_ns, platform)
            && !visit.resource.is_refusing()
            && !visit.resource.needs_upkeep(now_ns)
            && let Some(verdict) = visit.decide::<false>()
        {
            return verdict;
        }
        self.enter_checked(id, call, now_ns, platform)
    }

    #[inline(never)]
    fn enter_checked(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<Admission, EnterError> {
        loop {
            let visit = Visit::new(self, id, call, now_ns, platform)?;
            if HOSTED && visit.resource.needs_upkeep(now_ns) {
                self.keep_up(id, now_ns, platform);
            }
            if let Some(verdict) = visit.decide::<true>() {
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

impl<'e, 'a, P: Platform> Visit<'e, 'a, P> {
    #[inline(always)]
    fn new(
        engine: &'e Engine<'a>,
        id: ResourceId,
        call: &'e Call<'e>,
        now_ns: u64,
        platform: &'e P,
    ) -> Result<Self, EnterError> {
        // First, since it may be a real call, round which few values should have to be saved.
        let hint = platform.stripe_hint();
        let resource = engine.resources.of(id.index).ok_or(EnterError::Gone)?;
        let row = engine.rows.for_call(id.index, resource, hint).ok_or(EnterError::Damaged)?;
        Ok(Self { engine, id, resource, row, call, now_ns, platform })
    }

    /// One try under the resource's present plan. If it `CHECKS`, every step is checked first.
    /// Otherwise it hopes to be admitted, and leaves a refusal to a try that does.
    #[inline(always)]
    fn decide<const CHECKS: bool>(self) -> Verdict {
        let Self { engine, id, resource, row, call, now_ns, platform } = self;
        let snapshot = engine.resources.snapshot(resource);
        if !snapshot.is_of(id) {
            return snapshot.still_holds(engine.header).then_some(Err(EnterError::Gone));
        }
        let (version, force) = (snapshot.version, resource.force());
        if force == Force::Open {
            return CHECKS.then(|| {
                self.count(Refusal { reason: Reason::Breaker, rule: 0, denied: Denied::NEVER })
            });
        }
        let arrival = |arena, is_pinned| Arrival {
            engine,
            arena,
            call,
            platform,
            resource: id.index,
            version,
            force,
            now_ns,
            is_pinned,
        };

        let mut is_checked = false;
        if CHECKS && HOSTED {
            let unpinned = arrival(engine.backed_arena(), false);
            let plan = unpinned.arena.plan(snapshot.plan()).filter(|plan| !plan.has(CHECKS_WRITE));
            match plan.map(
                #[inline(always)]
                |plan| unpinned.check_all(plan.words),
            ) {
                Some(Ok(())) => is_checked = true,
                Some(Err(halt @ (_, Stop::Denied(_) | Stop::Full(_)))) => {
                    return self.refuse(&unpinned, snapshot, halt);
                }
                Some(Err((_, Stop::Again | Stop::Damaged))) | None => {}
            }
        }

        let record = match engine.pin(id.index, snapshot, row, false, platform) {
            Ok(record) => record?,
            Err(_) if !CHECKS || engine.recover_if_due(now_ns, platform) => return None,
            Err(refusal) => return Some(self.count(refusal)),
        };
        let arrival = arrival(engine.arena, true);
        let mut taken = Taken {
            record,
            held: 0,
            wait_ns: 0,
            timeout_ns: 0,
            is_checked: CHECKS,
            is_shadowed: false,
        };
        let halt = match engine.arena.plan(record.plan()) {
            None => (Step(0), Stop::Damaged),
            Some(plan) if !CHECKS && plan.has(CHECKS_WRITE) => {
                // Such a plan never takes without a check, so the next call need not come this far.
                resource.set_refusing(true);
                (Step(0), Stop::Again)
            }
            Some(plan) => {
                let checked =
                    if CHECKS && !is_checked { arrival.check_all(plan.words) } else { Ok(()) };
                match checked.and_then(
                    #[inline(always)]
                    |()| arrival.take_all(plan, &mut taken),
                ) {
                    Ok(()) => return Some(Ok(self.admit(plan, &taken))),
                    Err(halt) => halt,
                }
            }
        };
        engine.roll_back(record.index, taken.held, now_ns, platform);
        let verdict = match halt {
            (_, Stop::Damaged) => Some(Err(EnterError::Damaged)),
            _ if !CHECKS => None,
            halt => self.refuse(&arrival, snapshot, halt),
        };
        engine.permits.release(&record, row, id.index);
        verdict
    }

    #[inline(always)]
    fn admit(self, plan: PlanView<'a>, taken: &Taken<'a>) -> Admission {
        let Taken { record, held, wait_ns, timeout_ns, .. } = *taken;
        if taken.is_shadowed {
            self.row.add(Counter::Shadowed, 1);
        }
        self.row.add(Counter::Admitted, 1);
        let summary = Summary::new(plan, held, self.call.inbound, self.row.at);
        record.admit(summary, self.now_ns.saturating_add(wait_ns), timeout_ns);
        Admission { permit: self.engine.permits.id_of(&record), wait_ns, timeout_ns }
    }

    /// Turns a step's refusal into the call's.
    #[cfg_attr(feature = "hosted", inline(always))]
    fn refuse(self, arrival: &Arrival<'_, 'a, P>, snapshot: Snapshot<'a>, halt: Halt) -> Verdict {
        let (engine, (step, stop)) = (self.engine, halt);
        let (reason, denied) = match stop {
            Stop::Denied(denied) => (step.reason(), denied),
            Stop::Full(denied) => (Reason::Capacity, denied),
            Stop::Again | Stop::Damaged => return None,
        };
        let rule = arrival.arena.rule_of(step);
        if !arrival.is_pinned {
            // Pairs with the fence in `pinned_plans`, which comes before any word is reused.
            fence(Acquire);
            snapshot.still_holds(engine.header).then_some(())?;
        }
        // A dead process may hold what the call lacks.
        if !matches!(reason, Reason::Limit | Reason::Access)
            && engine.recover_if_due(self.now_ns, self.platform)
        {
            return None;
        }
        if HOSTED
            && reason == Reason::Bulkhead
            && arrival.is_pinned
            && Bulkhead::will_wait(arrival, step)
        {
            return Some(Err(EnterError::Refused(Refusal { reason, rule: 0, denied })));
        }
        if HOSTED && step.has(Step::KEYED) && reason != Reason::Capacity {
            self.note_refused_key(arrival, snapshot, step);
        }
        Some(self.count(Refusal { reason, rule, denied }))
    }

    #[inline(never)]
    fn note_refused_key(self, arrival: &Arrival<'_, 'a, P>, snapshot: Snapshot<'a>, step: Step) {
        let Self { engine, id, row, platform, .. } = self;
        if arrival.is_pinned {
            arrival.note_refused_key(step);
        } else if let Ok(Some(record)) = engine.pin(id.index, snapshot, row, false, platform) {
            arrival.note_refused_key(step);
            engine.permits.release(&record, row, id.index);
        }
    }

    #[inline(always)]
    fn count(self, refusal: Refusal) -> Result<Admission, EnterError> {
        self.resource.set_refusing(true);
        self.row.add(Counter::refused(refusal.reason), 1);
        Err(EnterError::Refused(refusal))
    }
}
