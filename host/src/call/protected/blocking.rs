//! The protected call that blocks its thread.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::run::{Run, Step, Terms, describe};
use super::{Attempt, CallError, FuturesNeedCallAsync, pooled};
use crate::call::inherited::Inherited;
use crate::call::live_refusals;
use crate::{Admission, Call, Guard, Outcome, Permit, current_priority, os, with_priority};

type Test<'a, E> = dyn Fn(&E) -> bool + 'a;
type Read<'a, E> = dyn Fn(&E) -> Option<Duration> + 'a;
type Fallback<'a, T, E> = dyn Fn(CallError<E>) -> Result<T, CallError<E>> + 'a;
pub(super) type BlockingRun<'r, 'a, E> = Run<'r, 'a, E, Test<'a, E>, Read<'a, E>>;

/// How to make a call, from [`Guard::call`]. It can be run any number of times, and building it
/// allocates only for closures that capture something.
#[must_use = "nothing is called until `run` or `run_pooled`"]
pub struct Protected<'a, T, E> {
    guard: &'a Guard,
    call: Call<'a>,
    terms: Terms<E, Test<'a, E>, Read<'a, E>>,
    fallback: Box<Fallback<'a, T, E>>,
}

impl Guard {
    /// Begins a call with this resource's timeout and retry rules, and a fallback.
    #[inline]
    pub fn call<'a, T, E>(&'a self) -> Protected<'a, T, E> {
        let terms = Terms::<E, Test<'a, E>, Read<'a, E>> {
            within: None,
            retries_timeouts: false,
            has_fallback: false,
            is_safe_to_retry: Box::new(|_| false),
            is_ignored: Box::new(|_| false),
            is_declined: Box::new(|_| false),
            retry_after: Box::new(|_| None),
            describe: |_| String::new(),
        };
        Protected { guard: self, call: Call::new(), terms, fallback: Box::new(|cause| Err(cause)) }
    }

    #[cold]
    fn warn_of_overrun(&self) {
        if self.should_warn() {
            os::warn(&format!(
                "libresilience: a call to {:?} outlived its timeout, which cannot interrupt `run`; \
                 pass `attempt.remaining()` on, or use `run_pooled` or `call_async`\n",
                self.resource()
            ));
        }
    }
}

impl<'a, T, E> Protected<'a, T, E> {
    /// Gives every attempt an origin, an entrance, keys, a cost or a priority.
    pub fn with(self, call: Call<'a>) -> Self {
        Self { call, ..self }
    }

    /// The caller's deadline, counted from the start of each run. No wait, attempt or pause is
    /// begun that would end after it.
    pub fn within(mut self, time: Duration) -> Self {
        self.terms.within = Some(time);
        self
    }

    /// Names the errors after which the work is safe to repeat. No others are retried, whatever
    /// the rules say.
    pub fn retry_on(mut self, is_safe: impl Fn(&E) -> bool + 'a) -> Self
    where
        E: fmt::Debug,
    {
        (self.terms.is_safe_to_retry, self.terms.describe) = (Box::new(is_safe), describe);
        self
    }

    /// Says that pooled work is safe to repeat after a timeout, even while it still runs.
    pub fn retry_on_timeout(mut self) -> Self {
        self.terms.retries_timeouts = true;
        self
    }

    /// Reads a server's Retry-After from an error. The pause is at least that long.
    pub fn retry_after(mut self, read: impl Fn(&E) -> Option<Duration> + 'a) -> Self {
        self.terms.retry_after = Box::new(read);
        self
    }

    /// Names the errors that say nothing of the dependency, such as "not found". They count as
    /// neutral and go straight to the caller, with no retry and no fallback.
    pub fn ignore(mut self, is_ignored: impl Fn(&E) -> bool + 'a) -> Self {
        self.terms.is_ignored = Box::new(is_ignored);
        self
    }

    /// Names the errors by which a working server asks for fewer calls, such as 429. They count as
    /// neutral and tell any throttle. Retries and the fallback follow as for other errors.
    pub fn declined_on(mut self, is_declined: impl Fn(&E) -> bool + 'a) -> Self {
        self.terms.is_declined = Box::new(is_declined);
        self
    }

    /// What to do when the call is refused, fails or runs out of time. It may hand the cause back.
    pub fn fallback(
        mut self,
        fallback: impl Fn(CallError<E>) -> Result<T, CallError<E>> + 'a,
    ) -> Self {
        (self.fallback, self.terms.has_fallback) = (Box::new(fallback), true);
        self
    }

    /// Runs the work on this thread, where nothing can interrupt it. Work that overruns its timeout
    /// counts as timed out, and its result is still returned.
    #[inline]
    pub fn run<Choice>(
        &self,
        mut work: impl FnMut(Attempt<'_>) -> Result<T, E>,
    ) -> Result<T, CallError<E>>
    where
        T: FuturesNeedCallAsync<Choice>,
    {
        self.protect(|run, admission| {
            let (permit, attempt) = (Permit::new(self.guard, admission), run.attempt(admission));
            let (result, inner_change) = live_refusals::watch(|| match self.call.priority {
                None => work(attempt),
                Some(priority) => with_priority(priority, || work(attempt)),
            });
            match result {
                Ok(value) => {
                    if permit.end(Outcome::Success) == Outcome::Timeout {
                        self.guard.warn_of_overrun();
                    }
                    Ok(value)
                }
                Err(error) => {
                    let facts = run.facts_of_error(&error, inner_change);
                    Err(run.end(Some(permit.into_id()), facts, CallError::Failed(error)))
                }
            }
        })
    }

    /// Runs the work on another thread, and returns at the deadline even if the work hangs. The work
    /// keeps its seat in any bulkhead until it really ends.
    ///
    /// Without a bulkhead that has `isolation = "thread"`, a call that finds
    /// [`MAX_POOL_THREADS`](crate::MAX_POOL_THREADS) of its resource's running is refused for capacity.
    pub fn run_pooled<Choice>(
        &self,
        work: impl Fn(Attempt<'_>) -> Result<T, E> + Send + Sync + 'static,
    ) -> Result<T, CallError<E>>
    where
        T: FuturesNeedCallAsync<Choice> + Send + 'static,
        E: Send + 'static,
    {
        let priority = self.call.priority.unwrap_or_else(current_priority);
        let inherited = Inherited::current();
        let work = Arc::new(move |attempt: Attempt<'_>| {
            with_priority(priority, || inherited.run(|| work(attempt)))
        });
        self.protect(|run, admission| {
            pooled::attempt(run, admission, self.call.direction, work.clone())
        })
    }

    /// `attempt` must end the admission's permit.
    #[inline(always)]
    fn protect(
        &self,
        mut attempt: impl FnMut(&mut BlockingRun<'_, 'a, E>, Admission) -> Result<T, Step<E>>,
    ) -> Result<T, CallError<E>> {
        let mut run = Run::new(self.guard, &self.terms);
        loop {
            match self.take_turn(&mut run).and_then(|admission| attempt(&mut run, admission)) {
                Ok(value) => return Ok(value),
                Err(Step::Return(cause)) => return Err(run.hand_over(cause)),
                Err(Step::FallBack(cause)) => {
                    return (self.fallback)(cause).map_err(|cause| run.hand_over(cause));
                }
                Err(Step::Retry(pause)) => self.guard.engine().sleep(pause),
            }
        }
    }

    #[inline(always)]
    fn take_turn(&self, run: &mut BlockingRun<'_, 'a, E>) -> Result<Admission, Step<E>> {
        let remaining = run.remaining();
        if remaining == Some(Duration::ZERO) {
            return Err(run.too_late(None));
        }
        let admitted = self.guard.admit_waiting(&self.call, remaining);
        let admission = admitted.map_err(|declined| run.declined(None, declined))?;
        if admission.wait_ns != 0 {
            self.guard.engine().sleep(Duration::from_nanos(admission.wait_ns));
        }
        if run.is_late() { Err(run.too_late(Some(admission.permit))) } else { Ok(admission) }
    }
}
