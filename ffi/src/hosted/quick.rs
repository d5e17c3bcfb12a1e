//! The call path with one number for each answer, for languages in which an output pointer or a
//! 64-bit argument costs as much as the decision.

use std::ffi::c_char;
use std::sync::atomic::Ordering::Relaxed;

use resilience::{Admission, Call, Declined, Key, Refusal};

use super::engine::signed;
use super::error::{handle, of_fault};
use super::guard::{end_owned, redeemed, rsl_guard};
use crate::boundary::{Checked, answer, array, output};
use crate::call::{rsl_call, rsl_verdict, with_call};
use crate::status::*;
use crate::values::*;

/// The answer of a `_quick` function, which is made for bindings. A negative one is a status. Any
/// other is made of the `RSL_QUICK_` fields; one up to `RSL_QUICK_PERMIT` needs no more attention.
pub type rsl_quick = i64;

/// Admitted by an enter function: the mask of the short permit, which is never zero. End it exactly
/// once, from one thread: used again, it may end a later call.
#[expect(dead_code, reason = "it is for callers")]
pub const RSL_QUICK_PERMIT: i64 = 0x7FFF_FFFF;
/// Admitted: the call must wait for `rsl_guard_wait_quick`.
pub const RSL_QUICK_WAIT: i64 = 0x8000_0000;
/// Admitted: the call has a timeout, which `rsl_guard_timeout_quick` gives.
pub const RSL_QUICK_TIMEOUT: i64 = 0x1_0000_0000;
/// Admitted by an enter function: `rsl_guard_advice` has not been read since the rules changed, or
/// ever.
pub const RSL_QUICK_RULES_CHANGED: i64 = 0x2_0000_0000;
/// Ended: the mask of the `rsl_outcome` that was counted.
#[expect(dead_code, reason = "it is for callers")]
pub const RSL_QUICK_OUTCOME: i64 = 3;
/// In any answer: `rsl_engine_take_event` has something to give.
pub const RSL_QUICK_EVENTS: i64 = 0x2000_0000_0000_0000;
/// The call is refused, and every bit below `RSL_QUICK_EVENTS` has another meaning. Bits 29 to 60
/// are the rule's id, and bits 26 to 28 the `RSL_REFUSED_` status. The retry time in nanoseconds
/// is bits 0 to 21, times ten to the power of bits 22 to 25; a power of 15 means that there is
/// none. It is exact to six digits, and rounded up.
pub const RSL_QUICK_REFUSED: i64 = 0x4000_0000_0000_0000;

const POWER_SHIFT: u32 = 22;
const REASON_SHIFT: u32 = 26;
const RULE_SHIFT: u32 = 29;
const MAX_DIGITS: u64 = (1 << POWER_SHIFT) - 1;
const NO_TIME_POWER: u64 = 15;

fn pack(refusal: Refusal) -> rsl_quick {
    let (mut digits, mut power) = refusal.retry_after_ns().map_or((0, NO_TIME_POWER), |ns| (ns, 0));
    while digits > MAX_DIGITS {
        (digits, power) = (digits.div_ceil(10), power + 1);
    }
    RSL_QUICK_REFUSED
        | i64::from(refusal.rule) << RULE_SHIFT
        | i64::from(of_reason(refusal.reason)) << REASON_SHIFT
        | (power << POWER_SHIFT | digits) as i64
}

#[inline(always)]
pub(super) const fn flag(is_set: bool, flag: i64) -> i64 {
    if is_set { flag } else { 0 }
}

#[inline(always)]
pub(super) fn with_events(
    guard: &rsl_guard,
    answer: Result<rsl_quick, Declined>,
) -> Checked<rsl_quick> {
    let has_events = guard.guard.engine().event_count() > guard.next_event.load(Relaxed);
    match answer {
        Ok(answer) => Ok(answer),
        Err(Declined::Refused(refusal)) => Ok(pack(refusal)),
        Err(Declined::Fault(fault)) => Err(of_fault(fault)),
    }
    .map(|answer| answer | flag(has_events, RSL_QUICK_EVENTS))
}

#[inline(always)]
pub(super) fn admitted(admission: Admission) -> rsl_quick {
    i64::from(admission.permit.short())
        | flag(admission.wait_ns != 0, RSL_QUICK_WAIT)
        | flag(admission.timeout_ns != 0, RSL_QUICK_TIMEOUT)
}

#[inline(always)]
pub(super) fn enter(guard: Option<&rsl_guard>, call: &Call<'_>) -> Checked<rsl_quick> {
    let guard = handle(guard)?;
    let answer = guard.guard.admit(call).map(|admission| {
        let has_changed = guard.guard.engine().version() != guard.advised_version.load(Relaxed);
        admitted(admission) | flag(has_changed, RSL_QUICK_RULES_CHANGED)
    });
    with_events(guard, answer)
}

#[inline(always)]
pub(super) fn allow(guard: Option<&rsl_guard>, call: &Call<'_>) -> Checked<rsl_quick> {
    let guard = handle(guard)?;
    with_events(guard, guard.guard.allow_with(call).map(|()| 0))
}

#[inline(always)]
pub(super) unsafe fn keyed<'a>(key: *const c_char, length: i32) -> Checked<Call<'a>> {
    let length = length.try_into().map_err(|_| RSL_ERROR_INVALID)?;
    // SAFETY: the pointer contract.
    Ok(Call::new().key(Key::Bytes(unsafe { array(key.cast(), length) }?)))
}

/// `rsl_guard_enter` for the default call: a short permit and its flags, or a refusal.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_enter_quick(guard: Option<&rsl_guard>) -> rsl_quick {
    answer(|| enter(guard, &Call::new()))
}

/// `rsl_guard_enter_quick` with one key of text or other bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_enter_bytes_quick(
    guard: Option<&rsl_guard>,
    key: *const c_char,
    length: i32,
) -> rsl_quick {
    // SAFETY: the pointer contract.
    answer(|| enter(guard, &unsafe { keyed(key, length) }?))
}

/// `rsl_guard_enter_quick` with one key that is a number.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_enter_integer_quick(guard: Option<&rsl_guard>, key: i64) -> rsl_quick {
    answer(|| enter(guard, &Call::new().key(Key::Signed(key))))
}

/// `rsl_guard_enter_quick` for any call. `call` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_enter_call_quick(
    guard: Option<&rsl_guard>,
    call: *const rsl_call,
) -> rsl_quick {
    // SAFETY: the pointer contract.
    answer(|| unsafe { with_call(call, |call| enter(guard, call)) }?)
}

/// `rsl_guard_allow` for the default call: zero, but for `RSL_QUICK_EVENTS`, or a refusal.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_allow_quick(guard: Option<&rsl_guard>) -> rsl_quick {
    answer(|| allow(guard, &Call::new()))
}

/// `rsl_guard_allow_quick` with one key of text or other bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_allow_bytes_quick(
    guard: Option<&rsl_guard>,
    key: *const c_char,
    length: i32,
) -> rsl_quick {
    // SAFETY: the pointer contract.
    answer(|| allow(guard, &unsafe { keyed(key, length) }?))
}

/// `rsl_guard_allow_quick` with one key that is a number.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_allow_integer_quick(guard: Option<&rsl_guard>, key: i64) -> rsl_quick {
    answer(|| allow(guard, &Call::new().key(Key::Signed(key))))
}

/// `rsl_guard_allow_quick` for any call. `call` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_allow_call_quick(
    guard: Option<&rsl_guard>,
    call: *const rsl_call,
) -> rsl_quick {
    // SAFETY: the pointer contract.
    answer(|| unsafe { with_call(call, |call| allow(guard, call)) }?)
}

#[inline(always)]
pub(super) fn lengthen(guard: &rsl_guard, permit: i32) -> Checked<resilience::PermitId> {
    permit.try_into().map(|short| guard.guard.lengthen(short)).map_err(|_| RSL_ERROR_STALE)
}

#[inline(always)]
fn exit(guard: Option<&rsl_guard>, permit: i32, outcome: rsl_outcome) -> rsl_quick {
    answer(|| {
        let (guard, outcome) = (handle(guard)?, to_outcome(outcome)?);
        with_events(guard, Ok(end_owned(guard, lengthen(guard, permit)?, outcome)?.into()))
    })
}

/// Ends a call by its short permit, and answers with the outcome that was counted.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_exit_quick(
    guard: Option<&rsl_guard>,
    permit: i32,
    outcome: rsl_outcome,
) -> rsl_quick {
    exit(guard, permit, outcome)
}

/// `rsl_guard_exit_quick` with `RSL_SUCCESS`.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_succeed_quick(guard: Option<&rsl_guard>, permit: i32) -> rsl_quick {
    exit(guard, permit, RSL_SUCCESS)
}

/// `rsl_guard_exit_quick` with `RSL_FAILURE`.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_fail_quick(guard: Option<&rsl_guard>, permit: i32) -> rsl_quick {
    exit(guard, permit, RSL_FAILURE)
}

/// `rsl_guard_exit_quick` with `RSL_NEUTRAL`.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_cancel_quick(guard: Option<&rsl_guard>, permit: i32) -> rsl_quick {
    exit(guard, permit, RSL_NEUTRAL)
}

fn schedule(guard: &rsl_guard, permit: i32) -> Checked<(u64, u64)> {
    redeemed(guard.guard.schedule_of(lengthen(guard, permit)?))
}

/// The nanoseconds that a call must still wait before its work, or a negative status.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_wait_quick(guard: Option<&rsl_guard>, permit: i32) -> i64 {
    answer(|| {
        let guard = handle(guard)?;
        let (start_ns, _) = schedule(guard, permit)?;
        Ok(signed(start_ns.saturating_sub(guard.guard.engine().now_ns())))
    })
}

/// The nanoseconds that a call's work may take, zero if no rule says, or a negative status.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_timeout_quick(guard: Option<&rsl_guard>, permit: i32) -> i64 {
    answer(|| schedule(handle(guard)?, permit).map(|(_, timeout_ns)| signed(timeout_ns)))
}

/// The `rsl_permit` of a call that is in flight, or a negative status. Use it in place of the short
/// permit where a timer and the work may race to end the call.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_lengthen_quick(guard: Option<&rsl_guard>, permit: i32) -> i64 {
    answer(|| {
        let guard = handle(guard)?;
        let permit = lengthen(guard, permit)?;
        redeemed(guard.guard.schedule_of(permit)).map(|_| signed(permit.0))
    })
}

/// Unpacks an answer that has `RSL_QUICK_REFUSED`, and returns its `RSL_REFUSED_` status.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_quick_refusal(
    refusal: rsl_quick,
    verdict: *mut rsl_verdict,
) -> rsl_status {
    answer(|| {
        // SAFETY: the pointer contract.
        let place = unsafe { output(verdict) }?;
        if refusal < RSL_QUICK_REFUSED {
            return Err(RSL_ERROR_INVALID);
        }
        let reason = to_reason((refusal >> REASON_SHIFT & 7) as rsl_status)?;
        let retry_after_ns = match refusal as u64 >> POWER_SHIFT & 15 {
            NO_TIME_POWER => RSL_NEVER,
            power => (refusal as u64 & MAX_DIGITS).saturating_mul(10_u64.pow(power as u32)),
        };
        let rule = (refusal >> RULE_SHIFT) as u32;
        place.write(rsl_verdict { retry_after_ns, rule, ..rsl_verdict::default() });
        Ok(of_reason(reason))
    })
}
