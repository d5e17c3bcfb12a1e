//! Admission, all or nothing.
//!
//! A call takes from each step of its plan in turn: probes, seats, and last of all tokens. Probes
//! and seats go back if a later step refuses. Tokens never do, since a refund could let an extra
//! call through, so the other limits are checked before the first one is taken.
//!
//! While a resource is refusing calls, each is checked against every step before it takes from
//! any. Refused calls then hold nothing even for a moment, and need no permit record.
//!
//! A call goes as far as it can [in a straight line](super::usual). `enter_from` carries on from
//! there, and `decide` starts afresh and has the last word.

use super::arrival::{Arrival, Halt, Stop, Taken};
#[cfg(feature = "hosted")]
use super::usual::{Begun, Checked, Part, first_free_hold};
use crate::atomic::{Acquire, fence};
use crate::engine::features::HOSTED;
use crate::engine::rules::Bulkhead;
use crate::engine::tables::arena::Step;
use crate::engine::tables::permits::Summary;
#[cfg(feature = "hosted")]
use crate::engine::tables::plan::IS_USUAL;
use crate::engine::tables::plan::PlanView;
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
        self.enter_as(id, call, now_ns, platform, |verdict| verdict)
    }

    /// Like [`enter`](Self::enter), and gives what `pack` makes of the verdict. Each way through
    /// packs its own, so a result that fits in registers never passes through memory.
    #[inline(always)]
    pub fn enter_as<T>(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
        pack: impl Fn(Result<Admission, EnterError>) -> T,
    ) -> T {
        #[cfg(feature = "hosted")]
        {
            let is_calm = |it: &Resource<'_>| !it.needs_upkeep(now_ns) && !it.is_wary();
            let begun = match self.resources.of(id.index).filter(is_calm) {
                Some(resource) => {
                    self.take_as_usual::<true>(id, resource, false, call, now_ns, platform)
                }
                None => Begun::Not,
            };
            match begun {
                Begun::Admitted(admission) => pack(Ok(admission)),
                Begun::Partly(part) => self.enter_from(part, id, call, now_ns, platform, pack),
                Begun::Not => self.enter_apart(id, call, now_ns, platform, pack),
            }
        }
        #[cfg(not(feature = "hosted"))]
        self.enter_checked(id, call, now_ns, platform, pack)
    }

    /// Does the upkeep, and checks first where a refusal is likely.
    #[cfg(feature = "hosted")]
    #[inline(never)]
    fn enter_apart<T>(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
        pack: impl Fn(Result<Admission, EnterError>) -> T,
    ) -> T {
        let Some(resource) = self.resources.of(id.index) else {
            return pack(Err(EnterError::Gone));
        };
        if resource.needs_upkeep(now_ns) {
            self.keep_up(id, now_ns, platform);
        }
        let is_wary = resource.is_wary();
        let checked = match is_wary {
            true => self.check_as_usual(id, resource, call, now_ns, platform),
            false => Checked::Passed,
        };
        match checked {
            // Searching a full table for a record once is enough, and a check comes next.
            Checked::Passed => {
                match self.take_as_usual::<false>(id, resource, !is_wary, call, now_ns, platform) {
                    Begun::Admitted(admission) => pack(Ok(admission)),
                    Begun::Partly(part) => self.enter_from(part, id, call, now_ns, platform, pack),
                    Begun::Not => self.enter_checked(id, call, now_ns, platform, pack),
                }
            }
            Checked::Refused(refusal) => pack(Err(EnterError::Refused(refusal))),
            Checked::Unsure => self.enter_checked(id, call, now_ns, platform, pack),
        }
    }

    /// Takes from the steps that a call has left. If one refuses, the call starts again with a check.
    #[cfg(feature = "hosted")]
    #[cold]
    #[inline(never)]
    fn enter_from<T>(
        &self,
        Part { record, version, place, timeout_ns }: Part,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
        pack: impl Fn(Result<Admission, EnterError>) -> T,
    ) -> T {
        let record = self.permits.record(record);
        let row = record.and_then(|record| self.rows.at(record.summary().row_at()));
        let (Some(record), Some(row)) = (record, row) else {
            return pack(Err(EnterError::Damaged));
        };
        let arrival = self.arrival::<true, _>(id.index, version, call, now_ns, platform);
        let mut taken =
            Taken { held: first_free_hold(place), timeout_ns, ..Taken::new(record, false) };
        if let Some(plan) = self.arena.plan(record.plan())
            && let Some(left) = plan.words.get(place..)
            && arrival.take_all(plan, left, plan.has(IS_USUAL), &mut taken).is_ok()
        {
            return pack(Ok(arrival.admit(plan, row, taken)));
        }
        self.roll_back(record.index, usize::MAX, now_ns, platform);
        self.permits.release(&record, row, id.index);
        self.enter_checked(id, call, now_ns, platform, pack)
    }

    #[inline(never)]
    fn enter_checked<T>(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
        pack: impl Fn(Result<Admission, EnterError>) -> T,
    ) -> T {
        let Some(resource) = self.resources.of(id.index) else {
            return pack(Err(EnterError::Gone));
        };
        loop {
            if let Some(verdict) = self.decide(id, resource, call, now_ns, platform) {
                return pack(verdict);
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

    /// One try under the resource's present plan, which checks every step before it takes from any.
    #[inline(always)]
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
        if HOSTED && let Some(plan) = arrival.arena.plan(snapshot.plan()) {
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
        let mut taken = Taken::new(record, true);
        let halt = match self.arena.plan(snapshot.plan()) {
            None => (Step(0), Stop::Damaged),
            Some(plan) => {
                let checked = if is_checked { Ok(()) } else { arrival.check_all(plan.words) };
                match checked.and_then(|()| arrival.take_all(plan, plan.words, false, &mut taken)) {
                    Ok(()) => return Some(Ok(arrival.admit(plan, row, taken))),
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
    /// Every step has passed the call.
    #[inline(always)]
    fn admit(&self, plan: PlanView<'a>, row: Row<'_, 'a>, taken: Taken<'a>) -> Admission {
        let Taken { record, held, wait_ns, timeout_ns, .. } = taken;
        row.add(Counter::Admitted, 1);
        let summary = Summary::new(plan.head, self.call.inbound, row.at).holding(held);
        record.describe(summary, self.now_ns.saturating_add(wait_ns));
        record.admit(timeout_ns);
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
                true => self.engine.note_refused_key(step, self.call),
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
    pub(super) fn note_refused_key(&self, step: Step, call: &Call<'_>) {
        let key = || self.arena.selection(step)?.key_of(call);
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
            self.note_refused_key(step, call);
            self.permits.release(&record, row, index);
        }
    }
}
