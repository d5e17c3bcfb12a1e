//! The end of an attempt: the core's policy, with the engine's figures put in and its decision
//! carried out.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use resilience_core::engine::{Decision, History, Timing};

use crate::call::per_process::{PerProcess, lock};
use crate::clock::as_ns;
use crate::instance::Instance;
use crate::{Counter, Ending, ExitError, Facts, Fault, Guard, Next, Outcome, PermitId};

/// What [`Guard::end_attempt`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ended {
    /// How the attempt counted. `None` if it had no permit, or one that had already ended.
    pub counted: Option<Outcome>,
    /// What the caller does now.
    pub next: Next,
}

/// The protected call's parts, for bindings. Rust programs want [`Guard::call`].
impl Guard {
    /// Ends an attempt, and says what follows. A retry is drawn from the budget and a fallback is
    /// counted. `permit` is `None` for an attempt that was not admitted.
    ///
    /// Work that is [still running](Facts::is_still_running) keeps its permit, which must be given to
    /// [`exit`](Self::exit), when the work ends, with the outcome that is returned here.
    /// Only a timeout counts before that.
    pub fn end_attempt(&self, permit: Option<PermitId>, facts: Facts) -> Ended {
        let retry_after = Some(Duration::from_nanos(facts.retry_after_ns));
        let retry = || {
            let remaining = facts.remaining_ns.map(Duration::from_nanos);
            self.retry(facts.attempts, retry_after, remaining).ok().map(as_ns)
        };
        let timing = permit.and_then(|permit| self.timing_of(permit, facts.ending));
        let timing = timing.unwrap_or_default();
        let history = || self.note_give_up(facts.ending, timing.elapsed_ns);
        let decision = Decision::of(facts, timing, history, retry);
        let counted = permit.and_then(|permit| {
            if facts.is_pushed_back || facts.retry_after_ns != 0 {
                _ = self.push_back(permit, retry_after.filter(|pause| !pause.is_zero()));
            }
            match (facts.ending, decision.outcome, facts.is_still_running) {
                (Ending::InnerRefusal, Outcome::Neutral, false) => {
                    self.exit_refused(permit).ok()?.ok()
                }
                (_, outcome, is_running) => self.settle(permit, outcome, is_running),
            }
        });
        if decision.next == Next::FallBack {
            self.count_fallback();
        }
        Ended { counted, next: decision.next }
    }

    /// `None` if the engine is closed, or the permit has already ended.
    fn settle(&self, permit: PermitId, outcome: Outcome, is_running: bool) -> Option<Outcome> {
        if !is_running {
            return self.exit(permit, outcome).ok()?.ok();
        }
        // Counting fails if the engine has counted the overrun first, and the permit then still stands.
        let is_counted = outcome == Outcome::Timeout && self.time_out(permit).ok()?.is_ok();
        (is_counted || self.schedule_of(permit).ok()?.is_ok()).then_some(outcome)
    }

    fn timing_of(&self, permit: PermitId, ending: Ending) -> Option<Timing> {
        // The exit itself turns an overrun into a timeout, so the usual ending reads no clock here.
        if ending == Ending::Returned {
            return None;
        }
        let timing = self.with_permit(|instance, process| {
            instance.core().timing_of(permit, instance.clock.now_ns(), process)
        });
        timing.ok()?.ok()
    }

    /// Only a permit that stands has a time, so the engine is open and this process may write to it.
    fn note_give_up(&self, ending: Ending, elapsed_ns: u64) -> History {
        self.instance().core().note_give_up(self.id(), ending, elapsed_ns, self.engine().now_ns())
    }

    /// Says that a call's work begins only now, as in a pool. Its time and its timeout start again.
    pub fn start_work(&self, permit: PermitId) -> Result<Result<(), ExitError>, Fault> {
        self.start_work_at(permit, self.engine().now_ns())
    }

    pub(super) fn start_work_at(
        &self,
        permit: PermitId,
        start_ns: u64,
    ) -> Result<Result<(), ExitError>, Fault> {
        self.with_permit(|instance, process| instance.core().start_work(permit, start_ns, process))
    }

    /// Stops a call's time and its timeout, for a wait that is not the dependency's, such as that
    /// between two reads of a response. A paused call may be ended. Pauses do not nest.
    pub fn pause(&self, permit: PermitId) -> Result<Result<(), ExitError>, Fault> {
        self.with_permit(|instance, process| {
            instance.core().pause(permit, instance.clock.now_ns(), process)
        })
    }

    /// Lets a call's time run on, if it is [paused](Self::pause).
    pub fn resume(&self, permit: PermitId) -> Result<Result<(), ExitError>, Fault> {
        self.with_permit(|instance, process| {
            instance.core().resume(permit, instance.clock.now_ns(), process)
        })
    }

    /// True the first time that it is asked of this resource and engine in this process. It keeps the
    /// warning about a timeout that can interrupt nothing to one line.
    pub fn should_warn(&self) -> bool {
        /// A pattern can give a timeout to any number of resources.
        const MAX_WARNINGS: usize = 1024;
        type Warned = Vec<(Weak<Instance>, BTreeSet<Box<str>>)>;
        static WARNED: PerProcess<Mutex<Warned>> = PerProcess::new();

        let (mut engines, engine) = (lock(WARNED.get()), Arc::downgrade(&self.engine().0));
        engines.retain(|(engine, _)| engine.strong_count() != 0);
        let at = engines.iter().position(|(other, _)| other.ptr_eq(&engine)).unwrap_or_else(|| {
            engines.push((engine, BTreeSet::new()));
            engines.len() - 1
        });
        let names = &mut engines[at].1;
        names.len() < MAX_WARNINGS && names.insert(self.resource().into())
    }

    pub(super) fn count(&self, counter: Counter) {
        let instance = self.instance();
        if instance.process().is_ok() {
            instance.core().count(self.id(), counter, instance.clock.now_ns());
        }
    }
}
