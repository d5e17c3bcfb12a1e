//! The small values that the engine and the primitives both take.

use core::ffi::c_char;

use resilience_core::{BreakerState, Force, Key, Outcome};

use crate::boundary::{Checked, array};
use crate::status::*;

/// No time: waiting will not help, or there is no bound.
pub const RSL_NEVER: u64 = 0xFFFF_FFFF_FFFF_FFFF;

/// Borrowed bytes, which need no NUL at the end. `data` may be NULL if `length` is zero.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rsl_text {
    pub data: *const c_char,
    pub length: usize,
}

impl rsl_text {
    #[inline(always)]
    pub(crate) unsafe fn bytes<'a>(self) -> Checked<&'a [u8]> {
        // SAFETY: the pointer contract.
        unsafe { array(self.data.cast(), self.length) }
    }
}

/// How a call ended.
pub type rsl_outcome = i32;
/// It worked.
pub const RSL_SUCCESS: rsl_outcome = 0;
/// It failed.
pub const RSL_FAILURE: rsl_outcome = 1;
/// It was cancelled, or its error says nothing of the dependency.
pub const RSL_NEUTRAL: rsl_outcome = 2;
/// It ran out of time, which counts as both failed and slow.
pub const RSL_TIMEOUT: rsl_outcome = 3;

#[inline(always)]
pub(crate) const fn to_outcome(outcome: rsl_outcome) -> Checked<Outcome> {
    match outcome {
        RSL_SUCCESS => Ok(Outcome::Success),
        RSL_FAILURE => Ok(Outcome::Failure),
        RSL_NEUTRAL => Ok(Outcome::Neutral),
        RSL_TIMEOUT => Ok(Outcome::Timeout),
        _ => Err(RSL_ERROR_ENUM),
    }
}

/// Whether a breaker admits calls.
pub type rsl_breaker_state = i32;
/// The resource has no breaker.
pub const RSL_STATE_NONE: rsl_breaker_state = 0;
/// It admits every call.
pub const RSL_STATE_CLOSED: rsl_breaker_state = 1;
/// It admits only its probes.
pub const RSL_STATE_HALF_OPEN: rsl_breaker_state = 2;
/// It admits no call.
pub const RSL_STATE_OPEN: rsl_breaker_state = 3;

pub(crate) const fn of_state(state: Option<BreakerState>) -> rsl_breaker_state {
    match state {
        None => RSL_STATE_NONE,
        Some(BreakerState::Closed) => RSL_STATE_CLOSED,
        Some(BreakerState::HalfOpen) => RSL_STATE_HALF_OPEN,
        Some(BreakerState::Open) => RSL_STATE_OPEN,
    }
}

/// The state that an operator holds a breaker in.
pub type rsl_force = i32;
/// Follow the outcomes of calls.
pub const RSL_FORCE_AUTO: rsl_force = 0;
/// Refuse every call.
pub const RSL_FORCE_OPEN: rsl_force = 1;
/// Admit every call.
pub const RSL_FORCE_CLOSED: rsl_force = 2;

pub(crate) const fn to_force(force: rsl_force) -> Checked<Force> {
    match force {
        RSL_FORCE_AUTO => Ok(Force::Auto),
        RSL_FORCE_OPEN => Ok(Force::Open),
        RSL_FORCE_CLOSED => Ok(Force::Closed),
        _ => Err(RSL_ERROR_ENUM),
    }
}

/// Which field of an `rsl_key` holds its value.
pub type rsl_key_kind = i32;
/// Neither: the call has no key at this position.
pub const RSL_KEY_ABSENT: rsl_key_kind = 0;
/// `text`.
pub const RSL_KEY_BYTES: rsl_key_kind = 1;
/// `integer`.
pub const RSL_KEY_SIGNED: rsl_key_kind = 2;
/// `integer`, read as a `uint64_t`.
pub const RSL_KEY_UNSIGNED: rsl_key_kind = 3;

/// A user, tenant or argument that calls are told apart by. 2 and "2" are one key.
#[repr(C)]
pub struct rsl_key {
    pub kind: rsl_key_kind,
    pub integer: i64,
    pub text: rsl_text,
}

impl rsl_key {
    #[inline(always)]
    pub(crate) unsafe fn read(&self) -> Checked<Key<'_>> {
        match self.kind {
            RSL_KEY_ABSENT => Ok(Key::Absent),
            // SAFETY: the pointer contract.
            RSL_KEY_BYTES => unsafe { self.text.bytes() }.map(Key::Bytes),
            RSL_KEY_SIGNED => Ok(Key::Signed(self.integer)),
            RSL_KEY_UNSIGNED => Ok(Key::Unsigned(self.integer as u64)),
            _ => Err(RSL_ERROR_ENUM),
        }
    }
}
