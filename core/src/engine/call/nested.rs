//! A probe whose work calls the same breaker again.
//!
//! The inner call is refused, since the outer one has the probe. That makes the outer one neutral,
//! and so it would go on for ever. No probe can test such a dependency, so this one passes: if the
//! dependency is still down, the next failures open the breaker again.

use super::finish::Ended;
use crate::Outcome;
use crate::engine::rules::{Breaker, StepKind};
use crate::engine::tables::holds::Held;
use crate::engine::tables::permits::Status;
use crate::engine::{Engine, ExitError, PermitId, Platform, ResourceId};
use crate::primitives::breaker::is_closed;

/// A refusal that may have come out of another call's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InnerRefusal {
    /// What the refused call was for.
    pub resource: ResourceId,
    /// The [`rule`](crate::engine::Refusal::rule) that refused it.
    pub rule: u32,
    /// When it did.
    pub at_ns: u64,
}

impl Engine<'_> {
    /// Ends a call as neutral because of this refusal, and returns the outcome that was counted.
    /// If the call is a probe of the very breaker that refused, that probe passes.
    pub fn exit_refused(
        &self,
        permit: PermitId,
        inner: InnerRefusal,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<Outcome, ExitError> {
        let refuser_at = self.read_plan(inner.resource, |arena, plan| {
            let mut breakers = plan.steps().filter(|step| step.is(StepKind::Breaker));
            let has_rule =
                |step: &_| arena.settings(*step).is_some_and(|it| it.rule() == inner.rule);
            Some(breakers.find(has_rule).map(|step| step.state_at()))
        });
        let record = self.seize(permit, platform)?;
        let summary = record.summary();
        let is_from_its_work = inner.at_ns >= self.permits.admitted_ns(&record);
        for hold in record.holds(summary.held()) {
            if let Held::Ticket(held) = hold.held()
                && let Some(settings) = self.arena.settings_at(held.settings_at())
                && is_from_its_work
                && !is_closed(held.ticket)
                && refuser_at.flatten() == Some(settings.state_at())
                && held.take_out(record.status() != Status::IN_FLIGHT)
            {
                let passed = Ended { summary, outcome: Outcome::Success, now_ns, elapsed_ns: 0 };
                Breaker::report(self, held.settings_at(), held.ticket, &passed);
            }
        }
        Ok(self.finish(record.index, record.status(), Outcome::Neutral, now_ns, platform))
    }
}
