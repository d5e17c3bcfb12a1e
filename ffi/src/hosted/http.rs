//! What HTTP's statuses and methods mean for a protected call.

use std::time::Duration;

use resilience::http;

use crate::boundary::answer;
use crate::status::*;
use crate::values::{RSL_NEVER, rsl_text};

/// The HTTP status to answer an `RSL_REFUSED_` status with: 403 for access, 429 for a limit and 503
/// for the rest. Any other status gives `RSL_ERROR_ENUM`.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_http_status(refusal: rsl_status) -> i32 {
    answer(|| Ok(http::status_for(to_reason(refusal)?).into()))
}

/// The value of a Retry-After header: whole seconds, rounded up. Zero means that there is to be no
/// such header, and is the answer only for `RSL_NEVER`.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_http_retry_after_seconds(retry_after_ns: u64) -> u64 {
    match retry_after_ns {
        RSL_NEVER => 0,
        _ => http::retry_after_seconds(Duration::from_nanos(retry_after_ns)),
    }
}

/// 1 if a response counts against its server in a breaker (5xx but 501 and 505), else 0.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_http_is_failure(status: i32) -> i32 {
    status.try_into().is_ok_and(http::is_failure).into()
}

/// 1 if the same request may get a better response later (408, 429, 502, 503 and 504), else 0.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_http_is_retryable(status: i32) -> i32 {
    status.try_into().is_ok_and(http::is_retryable).into()
}

/// 1 if a request with this method may be sent twice, else 0. Text that cannot be read gives 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_http_is_idempotent(method: rsl_text) -> i32 {
    // SAFETY: the pointer contract.
    unsafe { method.bytes() }.is_ok_and(http::is_idempotent).into()
}
