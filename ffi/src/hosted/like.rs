//! Calls that are like a kept one but for their key and cost, for languages in which filling in
//! an `rsl_call` costs more than the decision.

use std::ffi::c_char;

use resilience::Call;

use super::attempt::begin;
use super::error::handle;
use super::guard::rsl_guard;
use super::quick::{RSL_QUICK_RULES_CHANGED, allow, enter, keyed, rsl_quick};
use crate::boundary::{Checked, answer};
use crate::call::{rsl_call, with_call};
use crate::values::RSL_NEVER;

#[inline(always)]
unsafe fn ask(
    call: *const rsl_call,
    (key, length): (*const c_char, i32),
    cost: u32,
    decide: impl FnOnce(&Call<'_>) -> Checked<rsl_quick>,
) -> rsl_quick {
    // SAFETY: the pointer contract.
    answer(|| unsafe {
        with_call(call, |call| {
            let keys = if key.is_null() { call.keys } else { keyed(key, length)?.keys };
            decide(&Call { keys, cost, ..*call })
        })?
    })
}

/// `rsl_guard_enter_call_quick` with `cost` in place of the call's cost, and with one key of bytes
/// in place of its keys unless `key` is NULL. `call` is only read, so threads may share it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_enter_like_quick(
    guard: Option<&rsl_guard>,
    call: *const rsl_call,
    key: *const c_char,
    length: i32,
    cost: u32,
) -> rsl_quick {
    // SAFETY: the pointer contract.
    unsafe { ask(call, (key, length), cost, |call| enter(guard, call)) }
}

/// `rsl_guard_begin_call_quick` with the arguments of `rsl_guard_enter_like_quick`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_begin_like_quick(
    guard: Option<&rsl_guard>,
    call: *const rsl_call,
    key: *const c_char,
    length: i32,
    cost: u32,
) -> rsl_quick {
    // SAFETY: the pointer contract.
    unsafe { ask(call, (key, length), cost, |call| begin(guard, call)) }
}

/// `rsl_guard_allow_call_quick` with the arguments of `rsl_guard_enter_like_quick`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_allow_like_quick(
    guard: Option<&rsl_guard>,
    call: *const rsl_call,
    key: *const c_char,
    length: i32,
    cost: u32,
) -> rsl_quick {
    // SAFETY: the pointer contract.
    unsafe { ask(call, (key, length), cost, |call| allow(guard, call)) }
}

/// `rsl_guard_begin_like_quick` with a cost of 1, for a request whose guard was chosen by reading
/// the rules of `version`. Under any other, nothing is taken or counted, and the whole answer is
/// `RSL_QUICK_RULES_CHANGED`. `RSL_NEVER` stands for every version.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_begin_request_quick(
    guard: Option<&rsl_guard>,
    call: *const rsl_call,
    key: *const c_char,
    length: i32,
    version: u64,
) -> rsl_quick {
    let decide = |call: &Call<'_>| {
        if version != RSL_NEVER && version != handle(guard)?.guard.engine().version() {
            return Ok(RSL_QUICK_RULES_CHANGED);
        }
        begin(guard, call)
    };
    // SAFETY: the pointer contract.
    unsafe { ask(call, (key, length), 1, decide) }
}
