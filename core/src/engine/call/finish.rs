//! The end of a call: its outcome goes to breakers and statistics, and its seats go back.

use crate::engine::features::HOSTED;
use crate::engine::rules::{Breaker, Rule, StepKind};
use crate::engine::tables::holds::{Held, HeldSeat};
use crate::engine::tables::layout::MAX_HOLDS;
use crate::engine::tables::permits::{Record, Status, Summary};
use crate::engine::tables::plan::{OBSERVES, Plan, PlanView};
use crate::engine::{Counter, Engine, ExitError, PermitId, Platform};
use crate::{LineId, Outcome};

/// The lines of the bulkheads that one call has left. It has room for a line from each hold.
type Lines = heapless::Vec<LineId, MAX_HOLDS>;

/// How a call ended, as its rules learn it.
#[derive(Clone, Copy)]
pub(crate) struct Ended {
    pub(crate) summary: Summary,
    pub(crate) outcome: Outcome,
    pub(crate) now_ns: u64,
    pub(crate) elapsed_ns: u64,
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
        self.end(permit, false, outcome, now_ns, platform)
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
        self.end(permit, true, outcome, now_ns, platform)
    }

    #[inline(always)]
    fn end(
        &self,
        permit: PermitId,
        _is_owned: bool,
        outcome: Outcome,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<Outcome, ExitError> {
        #[cfg(feature = "hosted")]
        if let Some(counted) = self.exit_routinely(permit, _is_owned, outcome, now_ns, platform) {
            return Ok(counted);
        }
        self.end_contested(permit, outcome, now_ns, platform)
    }

    #[cfg_attr(feature = "hosted", cold, inline(never))]
    fn end_contested(
        &self,
        permit: PermitId,
        outcome: Outcome,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<Outcome, ExitError> {
        let record = self.seize(permit, platform)?;
        Ok(self.finish(record.index, record.status(), outcome, now_ns, platform))
    }

    /// A call's record as it was just before this thread became the only one that can end it.
    #[inline(always)]
    pub(super) fn seize(
        &self,
        permit: PermitId,
        platform: &impl Platform,
    ) -> Result<Record<'a>, ExitError> {
        loop {
            let record = self.permits.redeem(permit, platform.owner())?;
            if record.try_status(Status::BUSY) {
                return Ok(record);
            }
        }
    }

    /// Ends a call that had this `status`, and that nobody else can end now. It takes the record's
    /// index, which fits a register where a record does not.
    #[inline(never)]
    pub(super) fn finish(
        &self,
        index: usize,
        status: Status,
        outcome: Outcome,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Outcome {
        let Some(record) = self.permits.record(index) else { return outcome };
        let (summary, elapsed_ns) = (record.summary(), record.elapsed_ns(now_ns));
        let overran = record.overran(elapsed_ns) && outcome != Outcome::Neutral;
        let outcome = if status.is_counted() || overran { Outcome::Timeout } else { outcome };
        let ended = Ended { summary, outcome, now_ns, elapsed_ns };
        self.end_holds(record, summary.held(), status != Status::IN_FLIGHT, &ended, platform);

        let Some(row) = self.rows.at(summary.row_at()) else {
            record.set_status(Status::FREE);
            return outcome;
        };
        if status.is_counted() {
            row.add(Counter::StillRunning, 1_u64.wrapping_neg());
        } else {
            self.roll_recent(summary.resource(), now_ns);
            row.add_end(outcome, elapsed_ns);
            if HOSTED && summary.has(OBSERVES) {
                self.observe_pinned(record.plan(), ended);
            }
        }
        self.permits.release(&record, row, summary.resource());
        outcome
    }

    /// Reports to each breaker and returns each seat. Tickets that are `contested` may also be
    /// taken by a thread that has found the call overdue.
    #[cfg_attr(feature = "hosted", inline(always))]
    pub(super) fn end_holds(
        &self,
        record: Record<'a>,
        held: usize,
        are_contested: bool,
        ended: &Ended,
        platform: &impl Platform,
    ) {
        let mut lines = Lines::new();
        for hold in record.holds(held) {
            match hold.held() {
                Held::Seat(seat) => {
                    self.seats().give_back(seat);
                    if HOSTED && !seat.is_plain() {
                        self.note_return(seat, *ended, &mut lines, platform);
                    }
                }
                Held::Ticket(held) if held.take_out(are_contested) => {
                    Breaker::report(self, held.settings_at(), held.ticket, ended);
                }
                #[cfg(feature = "hosted")]
                Held::Note(note) => {
                    if ended.outcome == Outcome::Timeout {
                        crate::engine::rules::Throttle::count_timeout(
                            self,
                            note,
                            ended.now_ns,
                            platform,
                        );
                    }
                    note.discard();
                }
                Held::Ticket(_) | Held::Nothing => {}
            }
        }
        // Last, since a waiter may run at once, and must find the call's other seats free too.
        if HOSTED {
            lines.iter().for_each(|line| platform.seat_freed(*line));
        }
    }

    /// Tells a bulkhead's controller that a seat has come back, and adds its line to `lines`.
    #[inline(never)]
    fn note_return(
        &self,
        seat: HeldSeat<'a>,
        _ended: Ended,
        lines: &mut Lines,
        _platform: &impl Platform,
    ) {
        #[cfg(feature = "hosted")]
        if let Some(settings_at) = seat.measured_at() {
            crate::engine::rules::sizing::observe(
                self.arena,
                settings_at,
                &_ended,
                _platform.owner(),
            );
        }
        seat.line().map(|line| lines.push(line));
    }

    /// Gives back what a call that is not to be made has taken.
    #[inline(never)]
    pub(super) fn roll_back(
        &self,
        index: usize,
        held: usize,
        now_ns: u64,
        platform: &impl Platform,
    ) {
        if let Some(record) = self.permits.record(index) {
            #[cfg(feature = "hosted")]
            for hold in record.holds(held) {
                if let Held::Note(note) = hold.held() {
                    crate::engine::rules::Throttle::take_back(self, note, now_ns, platform);
                }
            }
            // A neutral outcome changes no breaker's state, so nothing reads the summary.
            let ended = Ended {
                summary: record.summary(),
                outcome: Outcome::Neutral,
                now_ns,
                elapsed_ns: 0,
            };
            self.end_holds(record, held, true, &ended, platform);
        }
    }

    #[inline(never)]
    fn observe_pinned(&self, plan: Plan, ended: Ended) {
        self.arena.plan(plan).inspect(|plan| self.observe(*plan, &ended));
    }

    /// Lets each step that applies to such calls learn from one.
    pub(super) fn observe(&self, plan: PlanView<'a>, ended: &Ended) {
        if ended.outcome == Outcome::Neutral {
            return;
        }
        let direction = ended.summary.direction();
        // One timeout can be both the first of a plan's, for all calls, and the last, for commands.
        let mut first_timeout_at = None;
        for step in plan.steps().filter(|step| step.applies_to(direction)) {
            if step.is(StepKind::Timeout) {
                if first_timeout_at == Some(step.state_at()) {
                    continue;
                }
                first_timeout_at.get_or_insert(step.state_at());
            }
            step.kind().and_then(|kind| for_kind!(kind, R => R::finish(self.arena, step, ended)));
        }
    }

    /// The permit of the call that now holds a [short](PermitId::short) permit's record.
    #[inline(always)]
    pub fn lengthen(&self, short: u32) -> PermitId {
        self.permits.lengthen(short)
    }
}
