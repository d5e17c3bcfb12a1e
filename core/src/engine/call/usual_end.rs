//! The end of a call that has no more holds than a [usual](super::usual) plan gives, in a straight
//! line. At the first thing that is not routine, `finish` takes over and does what is left.

use super::finish::Ended;
use super::usual::USUAL_HOLDS;
use crate::Outcome;
use crate::engine::features::seldom;
use crate::engine::rules::Breaker;
use crate::engine::tables::holds::Held;
use crate::engine::tables::permits::{Record, Status};
use crate::engine::tables::plan::{IS_WATCHED, OBSERVES};
use crate::engine::{Engine, PermitId, Platform};

impl<'a> Engine<'a> {
    /// Gives the outcome that was counted. `None`, with nothing changed, unless the call is simply
    /// in flight.
    #[inline(always)]
    pub(super) fn exit_as_usual(
        &self,
        permit: PermitId,
        is_owned: bool,
        outcome: Outcome,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Option<Outcome> {
        let record = self.permits.in_flight(permit, platform.owner(), USUAL_HOLDS)?;
        // Upkeep, in any process, may be counting a watched call as overdue.
        if !(is_owned && !record.summary().has(IS_WATCHED) || record.try_status(Status::BUSY)) {
            return None;
        }
        // The commonest outcomes are compiled as constants.
        if outcome == Outcome::Success
            && self.end_as_usual(record, Outcome::Success, now_ns).is_some()
        {
            return Some(outcome);
        }
        seldom();
        Some(self.end_apart(record.index, outcome, now_ns, platform))
    }

    #[inline(never)]
    fn end_apart(
        &self,
        index: usize,
        outcome: Outcome,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Outcome {
        let record =
            self.permits.record_with(index, USUAL_HOLDS).filter(|_| outcome == Outcome::Failure);
        match record.and_then(
            #[inline(always)]
            |record| self.end_as_usual(record, Outcome::Failure, now_ns),
        ) {
            Some(()) => outcome,
            None => self.finish(index, Status::IN_FLIGHT, outcome, now_ns, platform),
        }
    }

    #[inline(always)]
    fn end_as_usual(&self, record: Record<'a>, outcome: Outcome, now_ns: u64) -> Option<()> {
        let (summary, elapsed_ns) = (record.summary(), record.elapsed_ns(now_ns));
        if summary.has(OBSERVES)
            || summary.has(IS_WATCHED) && record.overran(elapsed_ns)
            || summary.held() > USUAL_HOLDS as usize
            || self.resources.of(summary.resource())?.is_new_second(now_ns)
        {
            return None;
        }
        let ended = Ended { summary, outcome, now_ns, elapsed_ns };
        self.end_hold_routinely(record, 0, &ended)?;
        self.end_hold_routinely(record, 1, &ended)?;
        if summary.held() > 2 {
            seldom();
            self.end_hold_routinely(record, 2, &ended)?;
        }
        let row = self.rows.at(summary.row_at())?;
        row.add_end(outcome, elapsed_ns);
        self.permits.release(&record, row, summary.resource());
        Some(())
    }

    #[inline(always)]
    fn end_hold_routinely(&self, record: Record<'a>, position: usize, ended: &Ended) -> Option<()> {
        if position >= ended.summary.held() {
            return Some(());
        }
        match record.hold(position)?.held_plainly()? {
            Held::Seat(seat) => self.seats().give_back_routinely(seat),
            // If the process dies in between, recovery reports the ticket again, as neutral.
            Held::Ticket(held) => {
                Breaker::try_count(self.arena, held, ended)?.then(|| _ = held.take_out(false))
            }
            Held::Note(_) => None,
            Held::Nothing => Some(()),
        }
    }
}
