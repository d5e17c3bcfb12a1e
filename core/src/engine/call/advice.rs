//! What the code around a call needs to know: where to run the work, and whether to retry it.

use crate::engine::rules::{Retry, Rule, StepKind};
use crate::engine::tables::arena::Step;
use crate::engine::{Counter, Engine, Platform, ResourceId};
use crate::{GiveUp, RetryRequest};

/// A thread pool that a bulkhead asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    /// The same for all resources that share the bulkhead, and across reloads that resize it.
    pub id: u32,
    /// Threads.
    pub threads: u32,
    /// Calls that may wait for a seat. They do so before admission, so the pool needs no queue.
    pub queue: u32,
}

/// How a resource's calls are run. It holds until the engine's version changes, but for a timeout
/// that follows response times: take that from each [`Admission`](crate::engine::Admission).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Advice {
    /// The timeout now in force. Zero if there is none.
    pub timeout_ns: u64,
    /// Attempts in all. Zero if there is no retry rule.
    pub attempts: u32,
    /// The pool to run the work in.
    pub pool: Option<Pool>,
    /// The calls whose work runs in it: a bit for each [`Direction`](crate::engine::Direction).
    pub pooled_directions: u8,
}

impl Engine<'_> {
    /// How a resource's calls are run. `None` if it is gone.
    pub fn advice(&self, id: ResourceId) -> Option<Advice> {
        self.read_plan(id, |arena, plan| {
            let mut advice = Advice::default();
            for step in plan.steps().filter(|step| !step.has(Step::SHADOW)) {
                let earlier_pool = advice.pool.take();
                for_kind!(step.kind()?, R => R::advise(arena, step, &mut advice))?;
                // Every call that this pool is for must find room in the one that is named.
                if advice.pool.is_some() && step.directions() & !advice.pooled_directions != 0 {
                    advice.pooled_directions |= step.directions();
                } else {
                    advice.pool = earlier_pool;
                }
            }
            Some(advice)
        })
    }

    /// Decides whether to repeat a failed attempt, and returns the pause before doing so.
    pub fn retry(
        &self,
        id: ResourceId,
        request: RetryRequest,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<u64, GiveUp> {
        let decision = self.with_plan(id, platform, |plan, _| {
            let step = plan.steps().find(|step| step.is(StepKind::Retry))?;
            Retry::decide(self.arena, step, request, now_ns)
        });
        // An engine with no permit to spare has no room for retries either.
        let decision = decision.ok_or(GiveUp::Budget)?.unwrap_or(Err(GiveUp::Attempts));
        match decision {
            Ok(_) => self.count(id, Counter::Retries, now_ns),
            Err(GiveUp::Budget) => self.count(id, Counter::RetriesDenied, now_ns),
            Err(GiveUp::Attempts | GiveUp::Deadline) => {}
        }
        decision
    }
}
