//! What all HTTP adapters share. Every binding asks here, so that they all give the same answers.

mod client_key;
mod host;
mod problem;
mod rate_limit;
mod retry_after;
mod routes;

use std::time::Duration;

pub use client_key::{ClientKey, FORWARDED_HEADER, TrustedProxies};
pub use host::host_name;
pub use problem::Problem;
pub use rate_limit::{HeaderStyle, QuotaHeaders};
pub use retry_after::retry_after;
pub use routes::{Finding, Mark, Routed, Routes, UNROUTED};

use crate::{Outcome, Reason};

/// Writes a line about a mistake in an adapter's wiring to standard error, unless that would block.
pub fn warn(advice: &str) {
    crate::os::warn(&format!("libresilience: {advice}\n"));
}

/// The status that a server answers a refused request with.
pub const fn status_for(reason: Reason) -> u16 {
    match reason {
        Reason::Access => 403,
        Reason::Limit => 429,
        Reason::System
        | Reason::Breaker
        | Reason::Bulkhead
        | Reason::Capacity
        | Reason::Throttle => 503,
    }
}

/// The value of a `Retry-After` header: whole seconds, never too early and never zero.
pub fn retry_after_seconds(retry_after: Duration) -> u64 {
    retry_after.as_secs().saturating_add(u64::from(retry_after.subsec_nanos() != 0)).max(1)
}

/// Whether a response counts against its server in a breaker. 501 and 505 do not: a healthy server
/// gives them to a request that it does not support.
pub const fn is_failure(status: u16) -> bool {
    matches!(status, 500..=599) && !matches!(status, 501 | 505)
}

/// How a response counts, for its server and for its client.
pub const fn outcome(status: u16) -> Outcome {
    match status {
        // The client was slow, over its quota or gone, so the server's work was never tried.
        408 | 429 | 499 => Outcome::Neutral,
        _ if is_failure(status) => Outcome::Failure,
        _ => Outcome::Success,
    }
}

/// Whether a response asks its client to send less.
pub const fn is_overload(status: u16) -> bool {
    matches!(status, 429 | 503)
}

/// Whether the same request may get a better response later. Repeat it only if it
/// [is idempotent](is_idempotent).
pub const fn is_retryable(status: u16) -> bool {
    matches!(status, 408 | 429 | 502..=504)
}

/// Whether sending a request twice has the effect of sending it once (RFC 9110, section 9.2.2).
pub fn is_idempotent(method: &[u8]) -> bool {
    ["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"]
        .iter()
        .any(|known| method.eq_ignore_ascii_case(known.as_bytes()))
}
