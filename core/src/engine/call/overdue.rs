//! Counting a call as timed out or slow while its work still runs.
//!
//! Whoever does so owns nothing of the call, which may end at any moment. One compare-and-swap of
//! the record's head decides who counts it, and one of each ticket who tells that breaker. So a
//! thread that stops or dies here holds up nobody, and the call's exit does what is left.

use super::finish::Ended;
use crate::Outcome;
use crate::engine::features::HOSTED;
use crate::engine::rules::{Breaker, StepKind};
use crate::engine::tables::holds::{HeldTicket, Hold};
use crate::engine::tables::permits::{Record, Status};
use crate::engine::tables::plan::{IS_WATCHED, OBSERVES};
use crate::engine::{Counter, Engine, ExitError, PermitId, Platform, ResourceId};

impl<'a> Engine<'a> {
    /// Counts a call as timed out while its work still runs, unless upkeep has. It keeps its seats
    /// until it exits, and that exit counts for nothing. It is safe to race with
    /// [`exit`](Self::exit): an error means that the work ended first.
    pub fn time_out(
        &self,
        permit: PermitId,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<(), ExitError> {
        loop {
            let record = self.permits.redeem(permit, platform.owner())?;
            if record.status() == Status::TIMED_OUT {
                return Err(ExitError::Stale);
            }
            if self.count_timeout(record, Status::TIMED_OUT, now_ns, platform) {
                return Ok(());
            }
        }
    }

    /// False if the record has changed since it was seen.
    fn count_timeout(
        &self,
        record: Record<'a>,
        status: Status,
        now_ns: u64,
        platform: &impl Platform,
    ) -> bool {
        // The swap confirms that these are still this call's.
        let (summary, elapsed_ns) = (record.summary(), record.elapsed_ns(now_ns));
        if !record.try_status(status) {
            return false;
        }
        if !record.status().is_counted() {
            self.roll_recent(summary.resource(), now_ns);
            if let Some(row) = self.rows.at(summary.row_at()) {
                row.add(Counter::StillRunning, 1);
                row.add_end(Outcome::Timeout, elapsed_ns);
            }
            self.report_early(
                record,
                Ended { summary, outcome: Outcome::Timeout, now_ns, elapsed_ns },
                platform,
            );
        }
        true
    }

    /// Counts every call that has outlived its timeout, or is slow to one of its breakers. Calls do
    /// this by themselves; it is for a reader of statistics.
    pub fn count_overdue(&self, now_ns: u64, platform: &impl Platform) {
        self.count_overdue_in(0..self.permits.len(), now_ns, platform);
    }

    pub(super) fn count_overdue_in(
        &self,
        indices: impl Iterator<Item = usize>,
        now_ns: u64,
        platform: &impl Platform,
    ) {
        for record in indices.filter_map(|index| self.permits.record(index)) {
            if !record.status().is_admitted() || record.status().is_counted() {
                continue;
            }
            let (summary, elapsed_ns) = (record.summary(), record.elapsed_ns(now_ns));
            let ended = Ended { summary, outcome: Outcome::Success, now_ns, elapsed_ns };
            let overran = record.overran(elapsed_ns);
            if !summary.has(IS_WATCHED)
                || !overran && self.due_tickets(record, ended).next().is_none()
            {
                continue;
            }
            if record.owner() != platform.owner() && !platform.is_alive(record.owner()) {
                // It is overdue only because its process is gone.
                self.take_over(record, now_ns, platform);
            } else if overran {
                self.count_timeout(record, Status::OVERDUE, now_ns, platform);
            } else if record.try_status(Status::SLOW) {
                self.report_early(record, ended, platform);
            }
        }
    }

    /// The tickets of the breakers that can judge the call already, each with the place of its
    /// breaker's state. Only taking a ticket out confirms that this was read from a live step.
    fn due_tickets(
        &self,
        record: Record<'a>,
        ended: Ended,
    ) -> impl Iterator<Item = (HeldTicket<'a>, usize)> {
        let arena = self.backed_arena();
        record.holds(ended.summary.held()).filter_map(Hold::ticket_of_call).filter_map(
            move |held| {
                let settings = arena.settings_at(held.settings_at())?;
                let is_due = !HOSTED
                    || ended.outcome == Outcome::Timeout
                    || Breaker::finds_slow(settings, ended.elapsed_ns)?;
                is_due.then(|| (held, settings.state_at()))
            },
        )
    }

    /// The call's own plan is pinned only until it exits, so this goes by the present one.
    fn report_early(&self, record: Record<'a>, ended: Ended, platform: &impl Platform) {
        let index = ended.summary.resource();
        let Some(snapshot) = self.resources.current(index) else { return };
        self.with_plan(ResourceId::new(index, snapshot.generation()), platform, |plan, _| {
            for (held, state_at) in self.due_tickets(record, ended) {
                let mut breakers = plan.steps().filter(|step| step.is(StepKind::Breaker));
                if let Some(breaker) = breakers.find(|step| step.state_at() == state_at)
                    && held.take_out(true)
                {
                    Breaker::report(self, breaker.settings_at(), held.ticket, &ended);
                }
            }
            #[cfg(feature = "hosted")]
            if ended.outcome == Outcome::Timeout {
                crate::engine::rules::Throttle::report(
                    self,
                    plan,
                    record,
                    [0, ended.now_ns],
                    platform,
                );
            }
            if HOSTED && ended.outcome == Outcome::Timeout && plan.has(OBSERVES) {
                self.observe(plan, &ended);
            }
        });
    }
}
