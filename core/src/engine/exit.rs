//! The end of a call: its outcome goes to breakers and statistics, and its seats go back.

use super::built_in::HOSTED;
use super::express;
use super::permit::{BUSY, FREE, IN_FLIGHT, Record, STATUS, TIMED_OUT, TIMING_OUT};
use super::plan::RESOURCE;
use super::seat::{PHASE, TARGET, TICKET_HELD};
use super::step::{Kind, Link};
use super::{Engine, ExitError, PermitId, Platform};
use crate::arithmetic::Field;
use crate::atomic::Relaxed;
use crate::primitives::shed::{LoadGate, Shedder};
use crate::{Outcome, TimeoutPolicy};

const HELD: Field = Field::new(20, 8);
const IS_INBOUND: Field = Field::new(28, 1);
const IS_OBSERVED: Field = Field::new(29, 1);
const IS_EXPRESS: Field = Field::new(30, 1);

/// What the exit needs to know of an admitted call.
#[derive(Clone, Copy)]
pub(super) struct Summary(pub(super) u64);

impl Summary {
    #[inline(always)]
    pub(super) fn new(resource: u32, held: usize, is_inbound: bool, is_observed: bool) -> Self {
        Self(
            RESOURCE.put(resource.into())
                | HELD.put(held as u64)
                | IS_INBOUND.put(is_inbound.into())
                | IS_OBSERVED.put(is_observed.into()),
        )
    }

    #[inline(always)]
    pub(super) fn express(resource: u32) -> Self {
        Self(Self::new(resource, express::HOLDS, false, false).0 | IS_EXPRESS.put(1))
    }

    #[inline(always)]
    pub(super) fn of(record: &Record<'_>) -> Self {
        Self(record.summary().load(Relaxed))
    }

    #[inline(always)]
    pub(super) const fn is_express(self) -> bool {
        IS_EXPRESS.get(self.0) != 0
    }

    #[inline(always)]
    pub(super) const fn resource(self) -> u32 {
        RESOURCE.get(self.0) as u32
    }
}

impl<'a> Engine<'a> {
    /// Ends a call, and returns the outcome that was counted: one that overran its timeout is a
    /// [`Timeout`](Outcome::Timeout) however it ended. Of two exits with one permit, one fails.
    #[inline(always)]
    pub fn exit(
        &self,
        permit: PermitId,
        outcome: Outcome,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<Outcome, ExitError> {
        match self.express_record(permit, platform) {
            Some(record) if record.try_status(BUSY) => {
                Ok(self.exit_express(&record, outcome, now_ns))
            }
            _ => self.exit_general(permit, outcome, now_ns, platform),
        }
    }

    #[inline(never)]
    fn exit_general(
        &self,
        permit: PermitId,
        outcome: Outcome,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<Outcome, ExitError> {
        loop {
            let record = self.redeem(permit, platform)?;
            match record.status() {
                IN_FLIGHT | TIMED_OUT if record.try_status(BUSY) => {
                    return Ok(self.finish(record.index, record.seen, outcome, now_ns, platform));
                }
                // The thread that is reporting the timeout finds this, and finishes the exit.
                TIMING_OUT if record.try_status(BUSY) => return Ok(Outcome::Timeout),
                IN_FLIGHT | TIMED_OUT | TIMING_OUT => {}
                _ => return Err(ExitError::Stale),
            }
        }
    }

    /// Like [`exit`](Self::exit), and one atomic instruction cheaper, for a caller that knows that
    /// no other thread is using the permit.
    #[inline(always)]
    pub fn exit_owned(
        &self,
        permit: PermitId,
        outcome: Outcome,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<Outcome, ExitError> {
        if let Some(record) = self.express_record(permit, platform) {
            return Ok(self.exit_express(&record, outcome, now_ns));
        }
        express::unusual();
        let record = self.redeem(permit, platform)?;
        match record.status() {
            IN_FLIGHT | TIMED_OUT => {
                Ok(self.finish(record.index, record.seen, outcome, now_ns, platform))
            }
            _ => Err(ExitError::Stale),
        }
    }

    /// Counts a call as timed out while its work still runs. It keeps its seats until it exits,
    /// and that exit counts for nothing. It is safe to race with [`exit`](Self::exit): an error
    /// means that the work ended first.
    pub fn time_out(
        &self,
        permit: PermitId,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<(), ExitError> {
        let mut record = self.redeem(permit, platform)?;
        if record.status() != IN_FLIGHT || !record.try_status(TIMING_OUT) {
            return Err(ExitError::Stale);
        }
        let (summary, elapsed_ns) = (Summary::of(&record), record.elapsed_ns(now_ns));
        for position in 0..HELD.index(summary.0) {
            self.report_ticket(&record, position, summary, Outcome::Timeout, now_ns, elapsed_ns);
        }
        self.measure(&record, summary, Outcome::Timeout, now_ns, elapsed_ns);
        record.seen = STATUS.with(record.seen, TIMING_OUT);
        if !record.try_status(TIMED_OUT) {
            self.end_holds(&record, summary, Outcome::Neutral, now_ns, 0, platform);
            record.set_status(FREE);
        }
        Ok(())
    }

    /// Moves the start of a call's work, and so of its timeout. No other thread may be
    /// ending the call.
    pub fn set_start(
        &self,
        permit: PermitId,
        start_ns: u64,
        platform: &impl Platform,
    ) -> Result<(), ExitError> {
        let record = self.redeem(permit, platform)?;
        if record.status() != IN_FLIGHT {
            return Err(ExitError::Stale);
        }
        record.start_ns().store(start_ns, Relaxed);
        Ok(())
    }

    /// When a call's work may start, and how long it may take: zero if no rule says.
    pub fn schedule_of(
        &self,
        permit: PermitId,
        platform: &impl Platform,
    ) -> Result<(u64, u64), ExitError> {
        let record = self.redeem(permit, platform)?;
        match record.status() {
            FREE | BUSY => Err(ExitError::Stale),
            _ => Ok((record.start_ns().load(Relaxed), record.timeout_ns().load(Relaxed))),
        }
    }

    /// It takes the record's number and head, which fit registers where a record does not.
    #[inline(never)]
    pub(super) fn finish(
        &self,
        index: usize,
        head: u64,
        outcome: Outcome,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Outcome {
        let Some(mut record) = self.record(index) else { return outcome };
        record.seen = head;
        let (summary, elapsed_ns) = (Summary::of(&record), record.elapsed_ns(now_ns));
        let was_counted = record.status() == TIMED_OUT;
        let overran = record.overran(elapsed_ns) && outcome != Outcome::Neutral;
        let outcome = if was_counted || overran { Outcome::Timeout } else { outcome };
        self.end_holds(&record, summary, outcome, now_ns, elapsed_ns, platform);
        if !was_counted {
            self.measure(&record, summary, outcome, now_ns, elapsed_ns);
        }
        record.set_status(FREE);
        outcome
    }

    /// Reports to each breaker and returns each seat.
    #[inline]
    pub(super) fn end_holds(
        &self,
        record: &Record<'a>,
        summary: Summary,
        outcome: Outcome,
        now_ns: u64,
        elapsed_ns: u64,
        platform: &impl Platform,
    ) {
        for position in 0..HELD.index(summary.0) {
            let line = record.holds.get(position).and_then(super::seat::line_of);
            if !self.return_hold(record, position) {
                self.report_ticket(record, position, summary, outcome, now_ns, elapsed_ns);
            } else if let Some(line) = line {
                platform.seat_freed(line);
            }
        }
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    fn report_ticket(
        &self,
        record: &Record<'a>,
        position: usize,
        summary: Summary,
        outcome: Outcome,
        now_ns: u64,
        elapsed_ns: u64,
    ) -> Option<()> {
        let [mark, ticket] = record.holds.get(position)?;
        let held = Some(mark.load(Relaxed)).filter(|mark| PHASE.get(*mark) == TICKET_HELD)?;
        // Cleared first: dying here leaves a probe to expire, and never gives it back twice.
        record.clear_hold(position);
        let (step, ticket) = (self.step_at(TARGET.index(held))?, ticket.load(Relaxed));
        let transition = step.circuit()?.report(ticket, outcome, now_ns, elapsed_ns);
        self.log_transition(summary.resource(), step, transition, now_ns);
        Some(())
    }

    #[inline(always)]
    fn measure(
        &self,
        record: &Record<'a>,
        summary: Summary,
        outcome: Outcome,
        now_ns: u64,
        elapsed_ns: u64,
    ) {
        if let Some(resource) = self.resources.get(summary.resource() as usize) {
            self.roll_recent(summary.resource(), resource, now_ns);
        }
        self.row(record.index, summary.resource()).add_end(outcome, elapsed_ns);
        if HOSTED && outcome != Outcome::Neutral && IS_OBSERVED.get(summary.0) != 0 {
            self.observe(record.plan(), summary, outcome, now_ns, elapsed_ns);
        }
    }

    #[inline(never)]
    fn observe(
        &self,
        plan: super::Plan,
        summary: Summary,
        outcome: Outcome,
        now_ns: u64,
        elapsed_ns: u64,
    ) {
        let is_inbound = IS_INBOUND.get(summary.0) != 0;
        let observe = |link: Link| {
            match link.kind() {
                Kind::Shed if is_inbound => Shedder(self.state(link)?).observe(elapsed_ns),
                Kind::Load if is_inbound => LoadGate(self.state(link)?).observe(elapsed_ns),
                Kind::Timeout => {
                    let step = self.step(link)?;
                    let policy =
                        TimeoutPolicy::load(step.policy()).filter(TimeoutPolicy::adapts)?;
                    policy.observe(
                        self.state(link)?,
                        step.ring()?.as_flattened(),
                        outcome,
                        now_ns,
                        elapsed_ns,
                    );
                }
                _ => {}
            }
            Some(())
        };
        self.links_of(plan).for_each(|link| _ = observe(link));
    }
}
