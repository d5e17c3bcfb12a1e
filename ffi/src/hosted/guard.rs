//! Guards, and the calls that go through them.

use std::ffi::c_char;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use resilience::rules::bounds::{MAX_MESSAGE_BYTES, MAX_NAME_BYTES};
use resilience::{Admission, Call, Declined, ExitError, Fault, Guard, Outcome, PermitId};

use super::engine::{free, rsl_engine};
use super::error::{attempt, checked, handle, of_fault, rsl_error};
use crate::boundary::{Checked, Optional, output, run};
use crate::call::{of_outcome, rsl_call, rsl_permit, rsl_verdict, with_call};
use crate::status::*;
use crate::values::*;

/// The way in to one resource. It follows every reload.
pub struct rsl_guard {
    pub(super) guard: Guard,
    /// The version of the last advice that was read. Relaxed: it only prompts another reading.
    pub(super) advised_version: AtomicU64,
    /// A version, above whether its rules ask for a pool. Relaxed: the word is the whole answer.
    pub(super) pool_advice: AtomicU64,
    /// See [`rsl_engine::next_event`].
    pub(super) next_event: Arc<AtomicU64>,
}

#[inline(always)]
pub(super) fn redeemed<T>(result: Result<Result<T, ExitError>, Fault>) -> Checked<T> {
    result.map_err(of_fault)?.map_err(of_exit_error)
}

#[inline(always)]
pub(super) fn end_owned(
    guard: &rsl_guard,
    permit: PermitId,
    outcome: Outcome,
) -> Checked<rsl_outcome> {
    redeemed(guard.guard.exit_owned(permit, outcome)).map(of_outcome)
}

pub(super) fn time_or_never(time_ns: u64) -> Option<Duration> {
    (time_ns != RSL_NEVER).then(|| Duration::from_nanos(time_ns))
}

#[inline(always)]
fn decline(declined: Declined) -> (rsl_verdict, Checked<()>) {
    match declined {
        Declined::Refused(refusal) => {
            (rsl_verdict::refused(refusal), Err(of_reason(refusal.reason)))
        }
        Declined::Fault(fault) => (rsl_verdict::default(), Err(of_fault(fault))),
    }
}

/// Makes the guard of a resource. A resource that no rule covers is admitted and measured. After
/// a failure `*guard` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_engine_guard(
    engine: Option<&rsl_engine>,
    resource: rsl_text,
    guard: *mut *mut rsl_guard,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe {
        attempt(error, || {
            let place = output(guard)?.write(std::ptr::null_mut());
            let engine = handle(engine)?;
            *place = Box::into_raw(Box::new(rsl_guard {
                guard: engine.engine.guard(resource.utf8("resource's name")?)?,
                advised_version: AtomicU64::new(u64::MAX),
                pool_advice: AtomicU64::new(u64::MAX),
                next_event: engine.next_event.clone(),
            }));
            Ok(())
        })
    }
}

/// Frees a guard. Any guard of its engine can end its permits. NULL is left alone.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_free(guard: Option<Box<rsl_guard>>) {
    free(guard);
}

/// Asks to make a call, and never sleeps. `RSL_OK` admits it: wait for `wait_ns`, do the work, and
/// give the permit to `rsl_guard_exit`. `call` may be NULL for the default call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_enter(
    guard: Option<&rsl_guard>,
    call: *const rsl_call,
    verdict: *mut rsl_verdict,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe { enter_with(guard, call, verdict, Guard::admit) }
}

#[inline(always)]
pub(super) unsafe fn enter_with(
    guard: Option<&rsl_guard>,
    call: *const rsl_call,
    verdict: *mut rsl_verdict,
    admit: impl Fn(&Guard, &Call<'_>) -> Result<Admission, Declined>,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        let place = output(verdict)?;
        let (verdict, status) = match handle(guard)
            .and_then(|guard| with_call(call, |call| admit(&guard.guard, call)))
        {
            Ok(Ok(admission)) => (rsl_verdict::admitted(admission), Ok(())),
            Ok(Err(declined)) => decline(declined),
            Err(status) => (rsl_verdict::default(), Err(status)),
        };
        place.write(verdict);
        status
    })
}

/// Enters and succeeds in one step. `RSL_OK` only if the call may go now. `verdict` is written
/// only when it is refused. `call` and `verdict` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_allow(
    guard: Option<&rsl_guard>,
    call: *const rsl_call,
    verdict: *mut rsl_verdict,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        let (guard, place) = (handle(guard)?, Optional::new(verdict)?);
        with_call(call, |call| guard.guard.allow_with(call))?.or_else(|declined| {
            let (verdict, status) = decline(declined);
            place.write(verdict);
            status
        })
    })
}

/// Ends a call, from any thread. `counted`, which may be NULL, gets the outcome that was counted:
/// a call that overran its timeout is a timeout however it ended. A permit that has already ended
/// gives `RSL_ERROR_STALE` and changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_exit(
    guard: Option<&rsl_guard>,
    permit: rsl_permit,
    outcome: rsl_outcome,
    counted: *mut rsl_outcome,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let place = unsafe { Optional::new(counted) }?;
        redeemed(handle(guard)?.guard.exit(PermitId(permit), to_outcome(outcome)?))
            .map(|outcome| place.write(of_outcome(outcome)))
    })
}

/// Like `rsl_guard_exit` and cheaper, if no other thread can be using the permit at that moment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_exit_owned(
    guard: Option<&rsl_guard>,
    permit: rsl_permit,
    outcome: rsl_outcome,
    counted: *mut rsl_outcome,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let place = unsafe { Optional::new(counted) }?;
        let counted = end_owned(handle(guard)?, PermitId(permit), to_outcome(outcome)?)?;
        place.write(counted);
        Ok(())
    })
}

/// Counts a call as timed out while its work still runs. It keeps its seats until it exits. This
/// may race with `rsl_guard_exit`, and gives `RSL_ERROR_STALE` if that came first.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_time_out(guard: Option<&rsl_guard>, permit: rsl_permit) -> rsl_status {
    run(|| redeemed(handle(guard)?.guard.time_out(PermitId(permit))))
}

/// Decides whether to repeat a call that has failed `attempts` times: `RSL_OK` and the pause before
/// doing so, or an `RSL_GAVE_UP_` status. Ask only for errors that are safe to retry.
/// `retry_after_ns` is the pause that the server asked for, or zero. `remaining_ns` is the time
/// until the caller's deadline, or `RSL_NEVER`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_retry(
    guard: Option<&rsl_guard>,
    attempts: u32,
    retry_after_ns: u64,
    remaining_ns: u64,
    pause_ns: *mut u64,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let (guard, place) = (handle(guard)?, unsafe { output(pause_ns) }?);
        let remaining = time_or_never(remaining_ns);
        let pause =
            guard.guard.retry(attempts, Some(Duration::from_nanos(retry_after_ns)), remaining);
        place.write(pause.map_err(of_give_up)?.as_nanos() as u64);
        Ok(())
    })
}

/// Counts a fallback that was run in place of a call.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_count_fallback(guard: Option<&rsl_guard>) -> rsl_status {
    run(|| handle(guard).map(|guard| guard.guard.count_fallback()))
}

/// How the rules want a resource's calls run.
#[repr(C)]
pub struct rsl_advice {
    /// It holds while `rsl_engine_version` is this.
    pub version: u64,
    /// The timeout now in force, or zero. It may follow response times, so use each verdict's.
    pub timeout_ns: u64,
    /// Attempts in all. Zero if there is no retry rule.
    pub attempts: u32,
    /// The threads of the pool to run the work in. Zero if the caller runs it.
    pub pool_threads: u32,
    /// Calls that may wait for a seat. They do so before admission, so the pool needs no queue.
    pub pool_queue: u32,
    /// The same for all resources that share the pool, and across reloads that resize it.
    pub pool_id: u32,
}

/// Writes the advice, and clears this guard's `RSL_QUICK_RULES_CHANGED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_advice(
    guard: Option<&rsl_guard>,
    advice: *mut rsl_advice,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let (guard, place) = (handle(guard)?, unsafe { output(advice) }?);
        // The version comes first, so that a reload in between is announced again.
        let version = guard.guard.engine().version();
        let advice = checked(guard.guard.advice())?;
        let (pool_threads, pool_queue, pool_id) =
            advice.pool.map_or((0, 0, 0), |pool| (pool.threads, pool.queue, pool.id));
        let (timeout_ns, attempts) = (advice.timeout_ns, advice.attempts);
        place.write(rsl_advice {
            version,
            timeout_ns,
            attempts,
            pool_threads,
            pool_queue,
            pool_id,
        });
        guard.advised_version.store(version, Relaxed);
        Ok(())
    })
}

/// Holds the resource's breakers open or closed for every process, through reloads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_force(
    guard: Option<&rsl_guard>,
    force: rsl_force,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe { attempt(error, || Ok(handle(guard)?.guard.force(to_force(force)?)?)) }
}

/// Room for any name and a NUL.
pub const RSL_NAME_SIZE: usize = 513;
/// Room for any rule's message and a NUL.
pub const RSL_MESSAGE_SIZE: usize = 1025;
const _: () = assert!(RSL_NAME_SIZE > MAX_NAME_BYTES && RSL_MESSAGE_SIZE > MAX_MESSAGE_BYTES);

/// A rule's words, as UTF-8 with a NUL after each.
#[repr(C)]
pub struct rsl_label {
    pub name_length: u32,
    /// Zero if the rule has no message.
    pub message_length: u32,
    pub name: [c_char; RSL_NAME_SIZE],
    pub message: [c_char; RSL_MESSAGE_SIZE],
}

/// Bytes with a NUL after them, and how many they are.
pub(super) fn terminated<const SIZE: usize>(bytes: &[u8]) -> ([c_char; SIZE], u32) {
    let (mut text, length) = ([0; SIZE], bytes.len().min(SIZE - 1));
    text.iter_mut().zip(&bytes[..length]).for_each(|(place, byte)| *place = *byte as c_char);
    (text, length as u32)
}

/// Writes the name and the message of the rule that a refusal names, without allocating. An id
/// always stands for the same words. If the resource has no such rule, they are empty and the
/// status is `RSL_NOT_FOUND`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_label(
    guard: Option<&rsl_guard>,
    rule: u32,
    label: *mut rsl_label,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let (guard, place) = (handle(guard)?, unsafe { output(label) }?);
        let mut buffer = [0; Guard::MAX_LABEL_BYTES];
        let found = guard.guard.label_into(rule, &mut buffer);
        let (name, message) = found.unwrap_or_default();
        let ((name, name_length), (message, message_length)) =
            (terminated(name), terminated(message));
        place.write(rsl_label { name_length, message_length, name, message });
        found.map(drop).ok_or(RSL_NOT_FOUND)
    })
}

/// What to add to the words for a refusal whose `retry_after_ns` is `RSL_NEVER`, as a static string.
/// It is empty if the refusal's status says it all.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_why_no_retry_time(status: rsl_status) -> *const c_char {
    to_reason(status).ok().and_then(resilience::Rejected::why_no_retry_time).unwrap_or(c"").as_ptr()
}
