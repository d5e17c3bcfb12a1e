//! One attempt on a pool's thread, which its caller may leave behind.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::blocking::BlockingRun;
use super::run::Step;
use super::{Attempt, CallError};
use crate::call::last_refusal::Carried;
use crate::call::per_process::lock;
use crate::call::queue::MANUAL_CLOCK_POLL;
use crate::call::{live_refusals, pool};
use crate::{Admission, Declined, Direction, Outcome, Permit, Refusal};

/// Where the work's thread and its caller meet.
enum Stage<R> {
    NotStarted,
    Running {
        deadline_ns: Option<u64>,
    },
    Done(R),
    /// The caller has gone. Work that had begun ends the permit.
    Left,
}

pub(super) fn attempt<T: Send + 'static, E: Send + 'static>(
    run: &mut BlockingRun<'_, '_, E>,
    admission: Admission,
    direction: Direction,
    work: Arc<impl Fn(Attempt<'_>) -> Result<T, E> + Send + Sync + 'static>,
) -> Result<T, Step<E>> {
    let (guard, Admission { permit, timeout_ns, .. }) = (run.guard, admission);
    let handover = Arc::new((Mutex::new(Stage::NotStarted), Condvar::new()));
    let job = {
        let (guard, handover) = (guard.clone(), handover.clone());
        let (number, deadline_ns) = (run.number, run.deadline_ns);
        move || {
            let mut stage = lock(&handover.0);
            let Stage::NotStarted = *stage else { return };
            _ = guard.start_work(permit);
            let attempt = Attempt::begin(guard.engine(), number, timeout_ns, deadline_ns);
            *stage = Stage::Running { deadline_ns: attempt.deadline_ns };
            drop(stage);
            let result = catch_unwind(AssertUnwindSafe(|| live_refusals::watch(|| work(attempt))));
            let before =
                std::mem::replace(&mut *lock(&handover.0), Stage::Done((result, Carried::take())));
            match before {
                Stage::Left => _ = guard.exit(permit, Outcome::Neutral),
                _ => handover.1.notify_one(),
            }
        }
    };
    _ = guard.pause(permit);
    if !pool::spawn(guard, direction, job) {
        return Err(run.declined(Some(permit), Declined::Refused(Refusal::capacity())));
    }

    let clock = &guard.instance().clock;
    // The timeout starts with the work, so it cannot end sooner than this from any moment before.
    let longest_nap = match (timeout_ns, run.deadline_ns) {
        (0, None) => Duration::MAX,
        _ if clock.is_manual() => MANUAL_CLOCK_POLL,
        (0, Some(_)) => Duration::MAX,
        _ => Duration::from_nanos(timeout_ns),
    };
    let mut stage = lock(&handover.0);
    let (result, last_refusal) = loop {
        let (has_started, deadline_ns) = match std::mem::replace(&mut *stage, Stage::Left) {
            Stage::Done(result) => break result,
            Stage::Running { deadline_ns } => (true, deadline_ns),
            Stage::NotStarted | Stage::Left => (false, run.deadline_ns),
        };
        // The lock is held while a late call is counted, so that its work cannot end it first.
        let nap = match deadline_ns.unwrap_or(u64::MAX).saturating_sub(clock.now_ns()) {
            0 if has_started => {
                let facts = run.facts_of_lateness(run.late_ending(deadline_ns), true);
                return Err(run.end(Some(permit), facts, CallError::TimedOut));
            }
            0 => return Err(run.too_late(Some(permit))),
            left_ns => Duration::from_nanos(left_ns).min(longest_nap),
        };
        *stage = if has_started { Stage::Running { deadline_ns } } else { Stage::NotStarted };
        stage = handover.1.wait_timeout(stage, nap).unwrap_or_else(PoisonError::into_inner).0;
    };
    drop(stage);
    last_refusal.put();

    let permit = Permit::new(guard, admission);
    match result.unwrap_or_else(|panic| resume_unwind(panic)) {
        (Ok(value), _) => {
            permit.succeed();
            Ok(value)
        }
        (Err(error), inner_change) => {
            let facts = run.facts_of_error(&error, inner_change);
            Err(run.end(Some(permit.into_id()), facts, CallError::Failed(error)))
        }
    }
}
