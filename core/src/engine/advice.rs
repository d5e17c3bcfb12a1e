//! What the code around a call needs to know: where to run the work, and whether to retry it.

use super::permit::FREE;
use super::plan::links;
use super::step::{Kind, Link};
use super::{Counter, Engine, Platform, ResourceId};
use crate::{BulkheadPolicy, GiveUp, RetryPolicy, RetryRequest, TimeoutPolicy};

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
/// that follows response times: take that from each [`Admission`](super::Admission).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Advice {
    /// The timeout now in force. Zero if there is none.
    pub timeout_ns: u64,
    /// Attempts in all. Zero if there is no retry rule.
    pub attempts: u32,
    /// The pool to run the work in.
    pub pool: Option<Pool>,
}

impl Engine<'_> {
    /// How a resource's calls are run. `None` if it is gone.
    pub fn advice(&self, id: ResourceId) -> Option<Advice> {
        self.read_plan(id, |plan| {
            let mut advice = Advice::default();
            for link in links(plan.links).filter(|link| !link.has(Link::SHADOW)) {
                let policy = self.step(link)?.policy();
                match link.kind() {
                    Kind::Timeout => {
                        advice.timeout_ns =
                            TimeoutPolicy::load(policy)?.current_ns(self.state(link)?)
                    }
                    Kind::Retry => advice.attempts = RetryPolicy::load(policy)?.attempts as u32,
                    Kind::Bulkhead if advice.pool.is_none() => {
                        let BulkheadPolicy { threads, queue, .. } = BulkheadPolicy::load(policy)?;
                        let (id, queue) = (link.state_at() as u32, queue as u32);
                        advice.pool =
                            (threads != 0).then_some(Pool { id, threads: threads as u32, queue });
                    }
                    _ => {}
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
        // An engine with no permit to spare has no room for retries either.
        let record = self.pin(id, platform).map_err(|_| GiveUp::Budget)?.record;
        let decide = || {
            let link = self.links_of(record.plan()).find(|link| link.kind() == Kind::Retry)?;
            Some(RetryPolicy::load(self.step(link)?.policy())?.decide(
                self.budget(link)?,
                now_ns,
                request,
            ))
        };
        let decision = decide().unwrap_or(Err(GiveUp::Attempts));
        match decision {
            Ok(_) => self.row(record.index, id.index).add(Counter::Retries, 1),
            Err(GiveUp::Budget) => self.row(record.index, id.index).add(Counter::RetriesDenied, 1),
            Err(GiveUp::Attempts | GiveUp::Deadline) => {}
        }
        record.set_status(FREE);
        decision
    }
}
