//! Waiting for a seat in a bulkhead that has a `queue` or a `max_wait`.

use std::time::Duration;

use resilience::{Call, Notifier, WaiterId};

use super::attempt::RSL_QUICK_QUEUE;
use super::engine::{free, signed};
use super::error::handle;
use super::guard::{enter_with, rsl_guard, time_or_never};
use super::quick::{rsl_quick, with_events};
use crate::boundary::{answer, output, run};
use crate::call::{rsl_call, rsl_verdict, with_call};
use crate::status::*;

/// Tells an event loop, or one thread, which waiters to ask about. It serves any engines.
pub struct rsl_notifier(Notifier);

/// Like `rsl_guard_enter`, and it blocks while it waits for a seat in a bulkhead with a `queue` or a
/// `max_wait`. `remaining_ns` is the time until the caller's deadline, or `RSL_NEVER`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_enter_waiting(
    guard: Option<&rsl_guard>,
    call: *const rsl_call,
    remaining_ns: u64,
    verdict: *mut rsl_verdict,
) -> rsl_status {
    let remaining = time_or_never(remaining_ns);
    // SAFETY: the pointer contract.
    unsafe { enter_with(guard, call, verdict, |guard, call| guard.admit_waiting(call, remaining)) }
}

/// Puts a call in line for a seat, without blocking, and answers with its waiter's id or a negative
/// status. The id is above zero, and is never used again in the process.
///
/// The call is copied, and may be NULL. It waits no longer than the bulkhead, its `max_wait_ns` and
/// `remaining_ns` allow, and is then refused. `notifier`, which may be NULL, is given the id
/// whenever `rsl_guard_await_seat` may have an answer, perhaps before this returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_join_queue(
    guard: Option<&rsl_guard>,
    call: *const rsl_call,
    remaining_ns: u64,
    notifier: Option<&rsl_notifier>,
) -> i64 {
    answer(|| {
        let (guard, remaining) = (handle(guard)?, time_or_never(remaining_ns));
        let notifier = notifier.map(|notifier| &notifier.0);
        let join = |call: &Call<'_>| WaiterId::join(&guard.guard, call, remaining, notifier);
        // SAFETY: the pointer contract.
        Ok(signed(unsafe { with_call(call, join) }?.0))
    })
}

/// Blocks for at most `block_ns` of real time, and answers as `rsl_guard_begin_quick` does:
/// `RSL_QUICK_QUEUE` means that the call still waits, and anything else ends the waiter. `guard` is
/// the one that it joined through.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_await_seat(
    guard: Option<&rsl_guard>,
    waiter: i64,
    block_ns: u64,
) -> rsl_quick {
    answer(|| {
        let guard = handle(guard)?;
        let waiter = WaiterId(waiter.cast_unsigned());
        let waited = waiter.wait(&guard.guard, Duration::from_nanos(block_ns));
        let answer = waited.map_err(of_exit_error)?.map_or(Ok(RSL_QUICK_QUEUE), |answer| {
            answer.map(|admission| guard.begun(admission, waiter.direction()))
        });
        with_events(guard, answer)
    })
}

/// Ends a waiter, from any thread, and gives back any seat that it has been given meanwhile. One
/// that has already ended gives `RSL_ERROR_STALE`.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_leave_queue(guard: Option<&rsl_guard>, waiter: i64) -> rsl_status {
    run(|| WaiterId(waiter.cast_unsigned()).leave(&handle(guard)?.guard).map_err(of_exit_error))
}

/// Makes a notifier. A forked child needs one of its own. It gives `RSL_ERROR_CAPACITY`, and a NULL
/// `*notifier`, if the process has no descriptor to spare.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_notifier_new(notifier: *mut *mut rsl_notifier) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let place = unsafe { output(notifier) }?.write(std::ptr::null_mut());
        let notifier = Notifier::new().map_err(|_| RSL_ERROR_CAPACITY)?;
        *place = Box::into_raw(Box::new(rsl_notifier(notifier)));
        Ok(())
    })
}

/// Frees a notifier, which no thread may be blocked in. Its waiters stay. NULL is left alone.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_notifier_free(notifier: Option<Box<rsl_notifier>>) {
    free(notifier);
}

/// A descriptor that is readable while there are ids to take, or a negative status. Never read or
/// close it. Windows has none, and gives `RSL_ERROR_INVALID`: block a thread in `rsl_notifier_take`.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_notifier_fd(notifier: Option<&rsl_notifier>) -> i32 {
    answer(|| handle(notifier)?.0.descriptor().ok_or(RSL_ERROR_INVALID))
}

/// The id of a waiter to give to `rsl_guard_await_seat`, zero if there is none within `block_ns`, or a
/// negative status. The waiter may have ended since, or may have to go on waiting.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_notifier_take(notifier: Option<&rsl_notifier>, block_ns: u64) -> i64 {
    answer(|| {
        let id = handle(notifier)?.0.take(Duration::from_nanos(block_ns));
        Ok(id.map_or(0, |id| signed(id.0)))
    })
}

/// Keeps back the next id that the calling thread would give to `notifier`, as when it ends a call.
/// Call it again on that thread, with NULL, for that id or zero. A runtime can then wake the waiter
/// itself, which is quicker than through the thread that takes ids.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_notifier_intercept(notifier: Option<&rsl_notifier>) -> i64 {
    answer(|| {
        let id = Notifier::intercept(notifier.map(|notifier| &notifier.0));
        Ok(id.map_or(0, |id| signed(id.0)))
    })
}
