//! The end of a call for as long as it is routine, in code that calls no function. `finish` takes
//! over at the first thing that is not, and does what is left.

use super::finish::Ended;
use super::forms::{Form, ROUTINE_HOLDS};
use crate::Outcome;
use crate::atomic::Relaxed;
use crate::engine::features::seldom;
use crate::engine::rules::Breaker;
use crate::engine::tables::permits::{Record, Status, Summary};
use crate::engine::tables::plan::OBSERVES;
use crate::engine::{Engine, PermitId, Platform};

impl<'a> Engine<'a> {
    /// Gives the outcome that was counted. `None`, with nothing changed, unless the call is simply
    /// in flight.
    #[inline(always)]
    pub fn exit_routinely(
        &self,
        permit: PermitId,
        is_owned: bool,
        outcome: Outcome,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Option<Outcome> {
        let record = self.permits.in_flight(permit, platform.owner(), ROUTINE_HOLDS)?;
        // Upkeep, in any process, may be counting a watched call as overdue.
        let summary = record.summary();
        if !(is_owned && !summary.is_special() || record.try_status(Status::BUSY)) {
            return None;
        }
        // The commonest outcomes are compiled as constants.
        let ended = match outcome {
            Outcome::Success => self.end_routinely(record, summary, Outcome::Success, now_ns),
            Outcome::Failure => self.fail_routinely(record.index, now_ns),
            Outcome::Neutral | Outcome::Timeout => None,
        };
        if ended.is_some() {
            return Some(outcome);
        }
        seldom();
        let index = record.index;
        Some(platform.lend(move |it| self.finish(index, Status::IN_FLIGHT, outcome, now_ns, it)))
    }

    #[inline(never)]
    fn fail_routinely(&self, index: usize, now_ns: u64) -> Option<()> {
        let record = self.permits.record_with(index, ROUTINE_HOLDS)?;
        self.end_routinely(record, record.summary(), Outcome::Failure, now_ns)
    }

    #[inline(always)]
    fn end_routinely(
        &self,
        record: Record<'a>,
        summary: Summary,
        outcome: Outcome,
        now_ns: u64,
    ) -> Option<()> {
        if summary.is_special() {
            seldom();
            let is_routine = !summary.has(OBSERVES) && summary.held() <= ROUTINE_HOLDS as usize;
            (is_routine && !record.overran(record.elapsed_ns(now_ns))).then_some(())?;
        }
        (!self.resources.of(summary.resource())?.is_new_second(now_ns)).then_some(())?;
        // Relaxed: see the permit table.
        let elapsed_ns = now_ns.checked_sub(record.start_ns().load(Relaxed))?;

        let hold = record.hold(Form::Breaker.hold()?)?;
        match hold.ticket() {
            // If the process dies in between, recovery reports the ticket again, as neutral.
            Some(held) => {
                let ended = Ended { summary, outcome, now_ns, elapsed_ns };
                Breaker::try_count(self.arena, held, &ended)?.then(|| held.take_out(false))?;
            }
            None => hold.is_empty().then_some(())?,
        }
        self.end_seat_routinely(record, Form::Bulkhead)?;
        // Loading the summary again is cheaper than keeping it.
        let summary = record.summary();
        if summary.held() > 2 {
            seldom();
            self.end_seat_routinely(record, Form::SystemBulkhead)?;
        }
        let row = self.rows.at(summary.row_at())?;
        row.add_end(outcome, elapsed_ns);
        self.permits.release(&record.reread(), row, summary.resource());
        Some(())
    }

    #[inline(always)]
    fn end_seat_routinely(&self, record: Record<'a>, form: Form) -> Option<()> {
        let hold = record.hold(form.hold()?)?;
        match hold.plain_seat() {
            Some(seat) => self.seats().give_back_routinely(seat).then_some(()),
            None => hold.is_empty().then_some(()),
        }
    }
}
