//! Quotas: what a key has left, a call's true cost, and the headers that tell a client.

use std::ffi::c_char;

use resilience::PermitId;
use resilience::http::HeaderStyle;

use super::error::{checked, handle};
use super::guard::{rsl_guard, terminated, time_or_never};
use crate::boundary::{output, run};
use crate::call::{rsl_call, rsl_permit, with_call};
use crate::status::*;

/// Where a call stands with one limit.
#[repr(C)]
pub struct rsl_quota {
    /// The most cost that the limit admits at once: a window's count, or a bucket's burst.
    pub limit: u64,
    /// The cost that it would admit now.
    pub remaining: u64,
    /// The time until all of the limit is back.
    pub reset_after_ns: u64,
    /// A window's period, or the time that a bucket takes to refill.
    pub period_ns: u64,
    /// Of several calls' quotas, the tightest is that for which this is greatest.
    pub tightness: u64,
    /// The rule's id, for `rsl_guard_label`.
    pub rule: u32,
}

/// Writes where `call` stands with the limit that has the id `rule`, such as one that has refused
/// it. With zero, or a rule that is no limit of the call, that is its tightest limit: the one with
/// the least remaining. It takes nothing. `RSL_NOT_FOUND` if no limit applies. `call` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_quota(
    guard: Option<&rsl_guard>,
    call: *const rsl_call,
    rule: u32,
    quota: *mut rsl_quota,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        let (guard, place) = (handle(guard)?, output(quota)?);
        let found = checked(with_call(call, |call| guard.guard.quota_of(call, rule))?)?;
        let found = found.ok_or(RSL_NOT_FOUND)?;
        place.write(rsl_quota {
            limit: found.limit,
            remaining: found.remaining,
            reset_after_ns: found.reset_after.as_nanos() as u64,
            period_ns: found.period.as_nanos() as u64,
            tightness: found.tightness(),
            rule: found.rule,
        });
        Ok(())
    })
}

/// Makes `cost` the true cost of a call that has not yet ended. More goes into debt, and less comes
/// back. `call` is as it was admitted, and may be NULL. A later charge replaces this one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_charge(
    guard: Option<&rsl_guard>,
    permit: rsl_permit,
    call: *const rsl_call,
    cost: u32,
) -> rsl_status {
    run(|| {
        let guard = &handle(guard)?.guard;
        // SAFETY: the pointer contract.
        let charged = unsafe { with_call(call, |call| guard.charge(PermitId(permit), call, cost)) };
        checked(charged?)?.map_err(of_exit_error)
    })
}

/// Forgets what the key or origin of `call` owes to each limit that is divided by it.
/// `RSL_NOT_FOUND` if there is no such limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_reset(
    guard: Option<&rsl_guard>,
    call: *const rsl_call,
) -> rsl_status {
    run(|| {
        let guard = &handle(guard)?.guard;
        // SAFETY: the pointer contract.
        let is_keyed = checked(unsafe { with_call(call, |call| guard.reset(call)) }?)?;
        is_keyed.then_some(()).ok_or(RSL_NOT_FOUND)
    })
}

/// Which headers to send: one of the `RSL_HEADERS_` values, or their sum.
pub type rsl_header_style = u32;
/// `RateLimit-Policy` and `RateLimit`, of the IETF's draft.
pub const RSL_HEADERS_IETF: rsl_header_style = 1;
/// `X-RateLimit-Limit`, `X-RateLimit-Remaining`, and `X-RateLimit-Reset` in seconds from now.
pub const RSL_HEADERS_LEGACY: rsl_header_style = 2;

/// A header, in printable ASCII with a NUL after its name and its value.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rsl_header {
    pub name_length: u32,
    pub value_length: u32,
    pub name: [c_char; 24],
    pub value: [c_char; 200],
}

/// The headers of one response. Items past `count` are empty.
#[repr(C)]
pub struct rsl_headers {
    /// If a request makes calls to several resources, send the headers for which this is greatest.
    /// It is at most `INT64_MAX`, and zero if there are none.
    pub tightness: u64,
    pub count: u32,
    pub items: [rsl_header; 5],
}

/// Writes the headers that tell a client the quota of `call`, or none if no limit applies. `rule` and
/// `retry_after_ns` are those of its refusal, or zero if it was admitted. `call` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_quota_headers(
    guard: Option<&rsl_guard>,
    call: *const rsl_call,
    rule: u32,
    retry_after_ns: u64,
    style: rsl_header_style,
    headers: *mut rsl_headers,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        let (guard, place) = (&handle(guard)?.guard, output(headers)?);
        let style = match style {
            RSL_HEADERS_IETF => HeaderStyle::Ietf,
            RSL_HEADERS_LEGACY => HeaderStyle::Legacy,
            _ if style == RSL_HEADERS_IETF + RSL_HEADERS_LEGACY => HeaderStyle::Both,
            _ => return Err(RSL_ERROR_ENUM),
        };
        let refused = Some((rule, time_or_never(retry_after_ns)));
        let found = checked(with_call(call, |call| guard.quota_headers(call, refused, style))?)?;
        let items = std::array::from_fn(|at| {
            let (name, value) =
                found.items.get(at).map_or(("", ""), |(name, value)| (*name, &**value));
            let ((name, name_length), (value, value_length)) =
                (terminated(name.as_bytes()), terminated(value.as_bytes()));
            rsl_header { name_length, value_length, name, value }
        });
        place.write(rsl_headers {
            tightness: found.tightness,
            count: found.items.len() as u32,
            items,
        });
        Ok(())
    })
}
