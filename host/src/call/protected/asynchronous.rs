//! The protected call for futures, on tokio's timers.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::time::Duration;

use super::run::{Run, Step, Terms, describe};
use super::{Attempt, CallError, FuturesNeedCallAsync};
use crate::call::live_refusals;
use crate::call::owned::OwnedCall;
use crate::call::queue::{MANUAL_CLOCK_POLL, bounded};
use crate::{Admission, Begun, Call, Engine, Guard, Permit, current_priority, with_priority};

type Test<'a, E> = dyn Fn(&E) -> bool + Send + Sync + 'a;
type Read<'a, E> = dyn Fn(&E) -> Option<Duration> + Send + Sync + 'a;
type Answer<'a, T, E> = Pin<Box<dyn Future<Output = Result<T, CallError<E>>> + Send + 'a>>;
type Fallback<'a, T, E> = dyn Fn(CallError<E>) -> Answer<'a, T, E> + Send + Sync + 'a;
type AsyncRun<'r, 'a, E> = Run<'r, 'a, E, Test<'a, E>, Read<'a, E>>;

/// How to make an async call, from [`Guard::call_async`]. Its methods are those of
/// [`Protected`](super::Protected).
#[must_use = "nothing is called until `run` is awaited"]
pub struct AsyncProtected<'a, T, E> {
    guard: &'a Guard,
    call: OwnedCall,
    terms: Terms<E, Test<'a, E>, Read<'a, E>>,
    fallback: Option<Box<Fallback<'a, T, E>>>,
}

impl Guard {
    /// [`call`](Self::call) for work that is a future. It needs a tokio runtime with its timers on.
    pub fn call_async<'a, T, E>(&'a self) -> AsyncProtected<'a, T, E> {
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
        AsyncProtected { guard: self, call: OwnedCall::new(&Call::new()), terms, fallback: None }
    }
}

impl<'a, T, E> AsyncProtected<'a, T, E> {
    /// Gives every attempt an origin, an entrance, keys, a cost or a priority.
    pub fn with(self, call: Call<'_>) -> Self {
        Self { call: OwnedCall::new(&call), ..self }
    }

    /// The caller's deadline, counted from the first poll of each run.
    pub fn within(mut self, time: Duration) -> Self {
        self.terms.within = Some(time);
        self
    }

    /// Names the errors after which the work is safe to repeat.
    pub fn retry_on(mut self, is_safe: impl Fn(&E) -> bool + Send + Sync + 'a) -> Self
    where
        E: fmt::Debug,
    {
        (self.terms.is_safe_to_retry, self.terms.describe) = (Box::new(is_safe), describe);
        self
    }

    /// Says that the work is safe to repeat after a timeout has dropped it.
    pub fn retry_on_timeout(mut self) -> Self {
        self.terms.retries_timeouts = true;
        self
    }

    /// Reads a server's Retry-After from an error.
    pub fn retry_after(mut self, read: impl Fn(&E) -> Option<Duration> + Send + Sync + 'a) -> Self {
        self.terms.retry_after = Box::new(read);
        self
    }

    /// Names the errors that say nothing of the dependency.
    pub fn ignore(mut self, is_ignored: impl Fn(&E) -> bool + Send + Sync + 'a) -> Self {
        self.terms.is_ignored = Box::new(is_ignored);
        self
    }

    /// Names the errors by which a working server asks for fewer calls, such as 429.
    pub fn declined_on(mut self, is_declined: impl Fn(&E) -> bool + Send + Sync + 'a) -> Self {
        self.terms.is_declined = Box::new(is_declined);
        self
    }

    /// What to await when the call is refused, fails or runs out of time.
    pub fn fallback<F>(mut self, fallback: impl Fn(CallError<E>) -> F + Send + Sync + 'a) -> Self
    where
        F: Future<Output = Result<T, CallError<E>>> + Send + 'a,
    {
        self.fallback = Some(Box::new(move |cause| Box::pin(fallback(cause))));
        self.terms.has_fallback = true;
        self
    }

    /// Awaits a future from `work` for each attempt, and drops it at the timeout or the deadline.
    /// Dropping this one cancels the call.
    pub async fn run<F, Choice>(
        &self,
        mut work: impl FnMut(Attempt<'a>) -> F,
    ) -> Result<T, CallError<E>>
    where
        F: IntoFuture<Output = Result<T, E>>,
        T: FuturesNeedCallAsync<Choice>,
    {
        let mut run = Run::new(self.guard, &self.terms);
        let cause = loop {
            let pause = match self.attempt(&mut run, &mut work).await {
                Ok(value) => return Ok(value),
                Err(Step::Return(cause)) => return Err(run.hand_over(cause)),
                Err(Step::FallBack(cause)) => break cause,
                Err(Step::Retry(pause)) => pause,
            };
            sleep(self.guard.engine(), pause).await;
        };
        match &self.fallback {
            Some(fallback) => fallback(cause).await.map_err(|cause| run.hand_over(cause)),
            None => Err(cause),
        }
    }

    async fn admit(&self, run: &mut AsyncRun<'_, 'a, E>) -> Result<Admission, Step<E>> {
        let remaining = run.remaining();
        if remaining == Some(Duration::ZERO) {
            return Err(run.too_late(None));
        }
        let begun = self.guard.begin(&bounded(&self.call.as_call(), remaining));
        let waiter = match begun.map_err(|declined| run.declined(None, declined))? {
            Begun::Admitted(admission) => return Ok(admission),
            Begun::Queue => self.guard.join_queue(&self.call.as_call(), remaining),
        };
        waiter.await.map_err(|declined| run.declined(None, declined))
    }

    async fn attempt<F: IntoFuture<Output = Result<T, E>>>(
        &self,
        run: &mut AsyncRun<'_, 'a, E>,
        work: &mut impl FnMut(Attempt<'a>) -> F,
    ) -> Result<T, Step<E>> {
        let admission = self.admit(run).await?;
        let (permit, engine) = (Permit::new(self.guard, admission), self.guard.engine());
        if admission.wait_ns != 0 {
            sleep(engine, Duration::from_nanos(admission.wait_ns)).await;
        }
        if run.is_late() {
            return Err(run.too_late(Some(permit.into_id())));
        }
        let (attempt, mut inner_change) = (run.attempt(admission), 0);
        // The work is dropped at the end of this block, before its seats go back.
        let finished = {
            let priority = self.call.priority.unwrap_or_else(current_priority);
            let mut future = pin!(async { work(attempt).await });
            let mut alarm = pin!(ring_at(engine, attempt.deadline_ns));
            poll_fn(|context| {
                let poll = || with_priority(priority, || future.as_mut().poll(context));
                let (polled, change) = live_refusals::watch(poll);
                inner_change = change.wrapping_add(inner_change);
                if polled.is_ready() {
                    return polled.map(Some);
                }
                alarm.as_mut().poll(context).map(|()| None)
            })
            .await
        };
        let (facts, cause) = match finished {
            Some(Ok(value)) => {
                permit.succeed();
                return Ok(value);
            }
            Some(Err(error)) => {
                (run.facts_of_error(&error, inner_change), CallError::Failed(error))
            }
            None => {
                let ending = run.late_ending(attempt.deadline_ns);
                (run.facts_of_lateness(ending, false), CallError::TimedOut)
            }
        };
        Err(run.end(Some(permit.into_id()), facts, cause))
    }
}

/// Sleeps, or moves a manual clock on.
async fn sleep(engine: &Engine, time: Duration) {
    if engine.0.clock.is_manual() { engine.sleep(time) } else { tokio::time::sleep(time).await }
}

/// Ends when the engine's clock reaches a time, or never.
async fn ring_at(engine: &Engine, time_ns: Option<u64>) {
    let Some(time_ns) = time_ns else { return std::future::pending().await };
    if engine.0.clock.is_manual() {
        while engine.now_ns() < time_ns {
            tokio::time::sleep(MANUAL_CLOCK_POLL).await;
        }
    } else {
        tokio::time::sleep(Duration::from_nanos(time_ns.saturating_sub(engine.now_ns()))).await;
    }
}
