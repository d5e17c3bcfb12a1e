//! The whole protected call: fallback ( retry ( admission ( timeout ( the work ) ) ) ).

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use crate::call::pool::{Task, Waited};
use crate::clock::as_ns;
use crate::{Admission, Call, Declined, Engine, Error, Guard, Outcome, Permit, Refusal, Rejected};

/// Why a protected call gave no value.
#[derive(Debug)]
pub enum CallError<E> {
    /// A rule refused the last attempt.
    Rejected(Rejected),
    /// The work's own error, from the last attempt.
    Failed(E),
    /// The time ran out. Pooled work may still be running.
    TimedOut,
    /// The engine cannot be used.
    Engine(Error),
}

impl<E> From<Error> for CallError<E> {
    fn from(error: Error) -> Self {
        match error {
            Error::Rejected(rejected) => Self::Rejected(rejected),
            error => Self::Engine(error),
        }
    }
}

impl<E: fmt::Display> fmt::Display for CallError<E> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(rejected) => rejected.fmt(out),
            Self::Failed(error) => error.fmt(out),
            Self::TimedOut => out.write_str("the call timed out"),
            Self::Engine(error) => error.fmt(out),
        }
    }
}

impl<E: std::error::Error> std::error::Error for CallError<E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Failed(error) => error.source(),
            _ => None,
        }
    }
}

/// What the work is told of the attempt that it is making.
#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a> {
    engine: &'a Engine,
    number: u32,
    deadline_ns: Option<u64>,
}

impl Attempt<'_> {
    /// Which attempt this is, from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The time left until the rule's timeout or the caller's deadline, whichever is first. Give it
    /// to the socket or client that the work uses. `None` if there is neither.
    pub fn remaining(&self) -> Option<Duration> {
        remaining(self.engine, self.deadline_ns)
    }
}

fn remaining(engine: &Engine, deadline_ns: Option<u64>) -> Option<Duration> {
    deadline_ns.map(|deadline_ns| Duration::from_nanos(deadline_ns.saturating_sub(engine.now_ns())))
}

type Question<'a, E, Answer> = Box<dyn Fn(&E) -> Answer + 'a>;
type Fallback<'a, T, E> = Box<dyn Fn(CallError<E>) -> Result<T, CallError<E>> + 'a>;

/// How to make a call, from [`Guard::call`]. It can be run any number of times, and building it
/// allocates only for closures that capture something.
#[must_use = "nothing is called until `run` or `run_pooled`"]
pub struct Protected<'a, T, E> {
    guard: &'a Guard,
    call: Call<'a>,
    within: Option<Duration>,
    retries_timeouts: bool,
    is_safe_to_retry: Question<'a, E, bool>,
    is_ignored: Question<'a, E, bool>,
    retry_after: Question<'a, E, Option<Duration>>,
    fallback: Option<Fallback<'a, T, E>>,
}

/// An attempt that has been admitted, and has waited for its turn.
struct Turn {
    admission: Admission,
    number: u32,
    /// When the rule's timeout ends, if there is one.
    timeout_at_ns: Option<u64>,
    /// The earlier of that and the caller's deadline.
    deadline_ns: Option<u64>,
}

impl Guard {
    /// Begins a call with this resource's timeout and retry rules, and a fallback.
    pub fn call<'a, T, E>(&'a self) -> Protected<'a, T, E> {
        Protected {
            guard: self,
            call: Call::new(),
            within: None,
            retries_timeouts: false,
            is_safe_to_retry: Box::new(|_| false),
            is_ignored: Box::new(|_| false),
            retry_after: Box::new(|_| None),
            fallback: None,
        }
    }
}

impl<'a, T, E> Protected<'a, T, E> {
    /// Gives every attempt an origin, an entrance, keys or a cost.
    pub fn with(self, call: Call<'a>) -> Self {
        Self { call, ..self }
    }

    /// The caller's deadline, counted from the start of each run. No wait, attempt or pause is
    /// begun that would end after it.
    pub fn within(self, time: Duration) -> Self {
        Self { within: Some(time), ..self }
    }

    /// Names the errors after which the work is safe to repeat. No others are retried, whatever
    /// the rules say.
    pub fn retry_on(self, is_safe: impl Fn(&E) -> bool + 'a) -> Self {
        Self { is_safe_to_retry: Box::new(is_safe), ..self }
    }

    /// Says that pooled work is safe to repeat after a timeout, even while it still runs.
    pub fn retry_on_timeout(self) -> Self {
        Self { retries_timeouts: true, ..self }
    }

    /// Reads a server's Retry-After from an error. The pause is at least that long.
    pub fn retry_after(self, read: impl Fn(&E) -> Option<Duration> + 'a) -> Self {
        Self { retry_after: Box::new(read), ..self }
    }

    /// Names the errors that say nothing of the dependency, such as "not found". They count as
    /// neutral and go straight to the caller, with no retry and no fallback.
    pub fn ignore(self, is_ignored: impl Fn(&E) -> bool + 'a) -> Self {
        Self { is_ignored: Box::new(is_ignored), ..self }
    }

    /// What to do when the call gives no value. It may hand the cause back.
    pub fn fallback(self, fallback: impl Fn(CallError<E>) -> Result<T, CallError<E>> + 'a) -> Self {
        Self { fallback: Some(Box::new(fallback)), ..self }
    }

    /// Runs the work on this thread, where nothing can interrupt it. Work that overruns its timeout
    /// counts as timed out, and its result is still returned.
    pub fn run(
        &self,
        mut work: impl FnMut(Attempt<'_>) -> Result<T, E>,
    ) -> Result<T, CallError<E>> {
        let engine = self.guard.engine();
        self.protect(|Turn { admission, number, deadline_ns, .. }| {
            let permit = Permit::new(self.guard, admission);
            let result = work(Attempt { engine, number, deadline_ns });
            permit.end(self.outcome_of(&result));
            result.map_err(CallError::Failed)
        })
    }

    /// Runs the work in a pool of threads, and returns at the deadline even if the work hangs. The
    /// work keeps its seat in any bulkhead until it really ends.
    ///
    /// A bulkhead with `isolation = "thread"` sizes the pool. Without one the resource has 64
    /// threads, and a call that finds them all busy is refused for capacity.
    pub fn run_pooled(
        &self,
        work: impl Fn(Attempt<'_>) -> Result<T, E> + Send + Sync + 'static,
    ) -> Result<T, CallError<E>>
    where
        T: Send + 'static,
        E: Send + 'static,
    {
        let (guard, work) = (self.guard, Arc::new(work));
        self.protect(|Turn { admission, number, timeout_at_ns, deadline_ns }| {
            let permit = Permit::new(guard.clone(), admission);
            let (engine, work) = (guard.engine().clone(), work.clone());
            let run = move || {
                let attempt = Attempt { engine: &engine, number, deadline_ns };
                let result = catch_unwind(AssertUnwindSafe(|| work(attempt)));
                // If the caller has left, this drops what the work captured, which may panic.
                _ = catch_unwind(AssertUnwindSafe(|| drop(work)));
                result
            };
            let Some(task) = Task::start(guard, guard.advice()?.pool, run) else {
                return Err(guard.explain(Declined::Refused(Refusal::capacity())).into());
            };
            // A caller that is more impatient than the rule says nothing of the dependency.
            let count_timeout = || {
                if timeout_at_ns == deadline_ns {
                    _ = guard.time_out(admission.permit);
                }
            };
            match task.wait(deadline_ns, permit, count_timeout) {
                Waited::Done(result, permit) => {
                    let result = result.unwrap_or_else(|panic| resume_unwind(panic));
                    permit.end(self.outcome_of(&result));
                    result.map_err(CallError::Failed)
                }
                Waited::Late => Err(CallError::TimedOut),
            }
        })
    }

    fn outcome_of(&self, result: &Result<T, E>) -> Outcome {
        match result {
            Ok(_) => Outcome::Success,
            Err(error) if (self.is_ignored)(error) => Outcome::Neutral,
            Err(_) => Outcome::Failure,
        }
    }

    /// `attempt` must end its turn's permit.
    fn protect(
        &self,
        mut attempt: impl FnMut(Turn) -> Result<T, CallError<E>>,
    ) -> Result<T, CallError<E>> {
        let engine = self.guard.engine();
        let deadline_ns = self.within.map(|time| engine.now_ns().saturating_add(as_ns(time)));
        let mut number = 1;
        let cause = loop {
            let cause = match self.take_turn(number, deadline_ns).and_then(&mut attempt) {
                Err(CallError::Failed(error)) if (self.is_ignored)(&error) => {
                    return Err(CallError::Failed(error));
                }
                Err(cause) => cause,
                value => return value,
            };
            match self.pause_after(&cause, number, deadline_ns) {
                Some(pause) => engine.sleep(pause),
                None => break cause,
            }
            number += 1;
        };
        let Some(fallback) = &self.fallback else { return Err(cause) };
        self.guard.count_fallback();
        fallback(cause)
    }

    fn take_turn(&self, number: u32, deadline_ns: Option<u64>) -> Result<Turn, CallError<E>> {
        let (guard, engine) = (self.guard, self.guard.engine());
        let max_wait_ns = match remaining(engine, deadline_ns).map(as_ns) {
            Some(0) => return Err(CallError::TimedOut),
            Some(remaining_ns) => self.call.max_wait_ns.min(remaining_ns - 1),
            None => self.call.max_wait_ns,
        };
        let admission = guard
            .admit(&Call { max_wait_ns, ..self.call })
            .map_err(|declined| guard.explain(declined))?;
        let Admission { wait_ns, timeout_ns, .. } = admission;
        let timeout_at_ns = (timeout_ns != 0)
            .then(|| engine.now_ns().saturating_add(wait_ns).saturating_add(timeout_ns));
        if wait_ns != 0 {
            engine.sleep(Duration::from_nanos(wait_ns));
        }
        let deadline_ns = timeout_at_ns.into_iter().chain(deadline_ns).min();
        Ok(Turn { admission, number, timeout_at_ns, deadline_ns })
    }

    /// The pause before another attempt, if there is to be one.
    fn pause_after(
        &self,
        cause: &CallError<E>,
        attempts: u32,
        deadline_ns: Option<u64>,
    ) -> Option<Duration> {
        let retry_after = match cause {
            CallError::Failed(error) if (self.is_safe_to_retry)(error) => (self.retry_after)(error),
            CallError::TimedOut if self.retries_timeouts => None,
            _ => return None,
        };
        self.guard.retry(attempts, retry_after, remaining(self.guard.engine(), deadline_ns)).ok()
    }
}
