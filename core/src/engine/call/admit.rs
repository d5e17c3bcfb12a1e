//! Admission, all or nothing.
//!
//! A call takes from each step of its plan in turn: probes, seats, and last of all tokens. Probes
//! and seats go back if a later step refuses. Tokens never do, since a refund could let an extra
//! call through, so the other limits are checked before the first one is taken.
//!
//! While a resource is refusing calls, each is checked against every step before it takes from
//! any. Refused calls then hold nothing even for a moment, and need no permit record.
//!
//! A caller that keeps a [resolved](super::resolved) plan begins with its steps' routines.
//! `take_rest` carries on from the first step that needs more, and `enter` has the last word.

use super::arrival::{Arrival, Halt, Stop, Taken};
use crate::atomic::{Acquire, fence};
use crate::engine::features::HOSTED;
use crate::engine::rules::Bulkhead;
use crate::engine::tables::arena::Step;
use crate::engine::tables::permits::Summary;
use crate::engine::tables::resources::{Resource, Snapshot};
use crate::engine::tables::rows::Row;
use crate::engine::{
    Admission, Booking, Call, Counter, Engine, EnterError, Platform, Reason, Refusal, ResourceId,
};
use crate::{Denied, Force, Outcome};

/// `None` if the call must be decided afresh.
type Verdict = Option<Result<Admission, EnterError>>;

/// A call that has a record, and has taken from the steps before some `position`.
#[cfg(feature = "hosted")]
pub(super) struct Part {
    pub(super) record: usize,
    pub(super) version: u64,
    pub(super) position: usize,
}

impl<'a> Engine<'a> {
    /// Decides a call. It never waits: an admitted call is told how long to.
    #[inline(never)]
    pub fn enter(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<Admission, EnterError> {
        let resource = self.resources.of(id.index).ok_or(EnterError::Gone)?;
        self.keep_up_if_due(id, now_ns, platform);
        loop {
            if let Some(verdict) = self.decide(id, resource, call, now_ns, platform) {
                return verdict;
            }
        }
    }

    /// Takes from the steps that a call has left. If one refuses, it gives everything back.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(super) fn take_rest(
        &self,
        Part { record, version, position }: Part,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Option<Admission> {
        let record = self.permits.record(record)?;
        let (summary, row) = (record.summary(), self.rows.at(record.summary().row_at())?);
        let arrival = self.arrival::<true, _>(summary.resource(), version, call, now_ns, platform);
        let mut taken = Taken::new(record, false);
        if let Some(plan) = self.arena.plan(record.plan())
            && !arrival.may_book(plan)
            && arrival.take_all(plan, position, &mut taken).is_ok()
        {
            arrival.describe(summary, taken);
            return Some(arrival.admit(row, taken));
        }
        self.roll_back(record.index, usize::MAX, now_ns, platform);
        self.permits.release(&record, row, summary.resource());
        None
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
    /// A call at a resource that is not forced.
    #[inline(always)]
    pub(super) fn arrival<'e, const IS_PINNED: bool, P>(
        &'e self,
        resource: u32,
        version: u64,
        call: &'e Call<'e>,
        now_ns: u64,
        platform: &'e P,
    ) -> Arrival<'e, 'a, P> {
        let (engine, arena, force) =
            (self, if IS_PINNED { self.arena } else { self.backed_arena() }, Force::Auto);
        Arrival {
            engine,
            arena,
            call,
            platform,
            resource,
            version,
            force,
            now_ns,
            is_pinned: IS_PINNED,
        }
    }

    /// The same for routines, which get the arena only along with a [step](super::resolved::Resolved::step).
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(super) const fn routine_arrival<'e, P>(
        &'e self,
        version: u64,
        is_pinned: bool,
        call: &'e Call<'e>,
        now_ns: u64,
        platform: &'e P,
    ) -> Arrival<'e, 'a, P> {
        let (engine, arena, force) = (self, crate::engine::tables::arena::Arena(&[]), Force::Auto);
        Arrival { engine, arena, call, platform, resource: 0, version, force, now_ns, is_pinned }
    }

    /// One try under the resource's present plan, which checks every step before it takes from any.
    #[cfg_attr(feature = "hosted", inline(never))]
    #[cfg_attr(not(feature = "hosted"), inline(always))]
    fn decide(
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
            return snapshot.still_holds(self.header).then_some(Err(EnterError::Gone));
        }
        let force = resource.force();
        if force == Force::Open {
            let refusal = Refusal { reason: Reason::Breaker, rule: 0, denied: Denied::NEVER };
            return Some(count(refusal, resource, row));
        }
        let mut arrival = Arrival {
            force,
            ..self.arrival::<false, _>(id.index, snapshot.version, call, now_ns, platform)
        };
        let mut is_checked = false;
        if HOSTED
            && let Some(plan) = arrival.arena.plan(snapshot.plan())
            && !arrival.may_book(plan)
        {
            match arrival.check_all(plan.words) {
                Ok(()) => is_checked = true,
                Err((_, Stop::Again | Stop::Damaged)) => {}
                Err(halt) => return arrival.refuse(snapshot, row, halt),
            }
        }

        let record = match self.pin(id.index, snapshot, row, false, platform) {
            Ok(record) => record?,
            Err(_) if self.recover_if_due(now_ns, platform) => return None,
            Err(refusal) => return Some(count(refusal, resource, row)),
        };
        arrival.is_pinned = true;
        record.note_timeout(0);
        let mut taken = Taken::new(record, true);
        let halt = match self.arena.plan(snapshot.plan()) {
            None => (Step(0), Stop::Damaged),
            Some(plan)
                if HOSTED
                    && arrival.may_book(plan)
                    && let Some(booked) = arrival.book(plan, &mut taken) =>
            {
                let Err(halt) = booked else {
                    self.permits.release(&record, row, id.index);
                    let early = Refusal { reason: Reason::Limit, rule: 0, denied: Denied::NEVER };
                    return Some(Err(EnterError::Refused(early)));
                };
                halt
            }
            Some(plan) => {
                let checked = if is_checked { Ok(()) } else { arrival.check_all(plan.words) };
                match checked.and_then(|()| arrival.take_all(plan, 0, &mut taken)) {
                    Ok(()) => {
                        arrival.describe(
                            Summary::new(plan.head).of_call(call.direction, row.at),
                            taken,
                        );
                        return Some(Ok(arrival.admit(row, taken)));
                    }
                    Err(halt) => halt,
                }
            }
        };
        self.roll_back(record.index, taken.held, now_ns, platform);
        let verdict = match halt {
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
    /// Notes in its record what the call has taken.
    #[inline(always)]
    fn describe(&self, summary: Summary, taken: Taken<'a>) {
        let start_ns = self.now_ns.saturating_add(taken.wait_ns);
        let summary = summary.holding(taken.held);
        let admitted_ns = match self.platform.booking() {
            _ if !HOSTED => start_ns,
            Booking::Due(booked) => booked.booked_ns,
            Booking::Never | Booking::Asks | Booking::Books => self.now_ns,
        };
        taken.record.describe(summary, admitted_ns);
        if HOSTED && start_ns != admitted_ns {
            self.engine.permits.move_start(taken.record.index, start_ns);
        }
    }

    /// Every step has passed the call, and its record is described.
    #[inline(always)]
    pub(super) fn admit(&self, row: Row<'_, 'a>, taken: Taken<'a>) -> Admission {
        let Taken { record, wait_ns, .. } = taken;
        let record = if HOSTED { record.reread() } else { record };
        row.add(Counter::Admitted, 1);
        let timeout_ns = record.timeout_ns();
        record.admit();
        Admission { permit: self.engine.permits.id_of(&record), wait_ns, timeout_ns }
    }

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
            match self.is_pinned {
                true => self.engine.note_refused_key(step, self.call, self.platform),
                false => self.engine.note_under_pin(
                    self.resource,
                    snapshot,
                    row.at,
                    step,
                    self.call,
                    self.platform,
                ),
            }
        }
        Some(count(Refusal { reason, rule, denied }, snapshot.resource, row))
    }
}

impl<'a> Engine<'a> {
    /// Counts a refusal against the call's key, if the step has one. It needs a pin.
    #[inline(never)]
    pub(super) fn note_refused_key(&self, step: Step, call: &Call<'_>, platform: &impl Platform) {
        let key = || self.arena.selection(step)?.key_of(call, platform);
        if HOSTED && let Some(key) = key() {
            self.arena.vote_for_hot_key(self.arena.info_of(step), key, self.hash(key));
        }
    }

    /// The same, for a call that has no pin.
    #[inline(never)]
    pub(super) fn note_under_pin(
        &self,
        index: u32,
        snapshot: Snapshot<'a>,
        row_at: usize,
        step: Step,
        call: &Call<'_>,
        platform: &impl Platform,
    ) {
        if let Some(row) = self.rows.at(row_at)
            && let Ok(Some(record)) = self.pin(index, snapshot, row, false, platform)
        {
            self.note_refused_key(step, call, platform);
            self.permits.release(&record, row, index);
        }
    }
}
