//! What gRPC's status codes mean for a protected call. Every binding asks here.

use crate::{Outcome, Reason};

const CANCELLED: u32 = 1;
const UNKNOWN: u32 = 2;
const DEADLINE_EXCEEDED: u32 = 4;
const PERMISSION_DENIED: u32 = 7;
const RESOURCE_EXHAUSTED: u32 = 8;
const INTERNAL: u32 = 13;
const UNAVAILABLE: u32 = 14;
const DATA_LOSS: u32 = 15;

/// The code that a server answers a refused call with.
pub const fn code_for(reason: Reason) -> u32 {
    match reason {
        Reason::Access => PERMISSION_DENIED,
        Reason::Limit => RESOURCE_EXHAUSTED,
        Reason::System
        | Reason::Breaker
        | Reason::Bulkhead
        | Reason::Capacity
        | Reason::Throttle => UNAVAILABLE,
    }
}

/// How a call that ended with a code counts, for its server and for its client. A caller's own
/// error, such as `NOT_FOUND`, shows a server that works.
pub const fn outcome(code: u32) -> Outcome {
    match code {
        UNKNOWN | INTERNAL | UNAVAILABLE | DATA_LOSS => Outcome::Failure,
        DEADLINE_EXCEEDED => Outcome::Timeout,
        CANCELLED | RESOURCE_EXHAUSTED => Outcome::Neutral,
        _ => Outcome::Success,
    }
}

/// Whether a code asks the client to send less.
pub const fn is_overload(code: u32) -> bool {
    matches!(code, RESOURCE_EXHAUSTED | UNAVAILABLE)
}

/// Whether the same call may do better later. `RESOURCE_EXHAUSTED` also means that a message is too
/// large, so it needs the server to have said when, in the trailer `grpc-retry-pushback-ms`.
pub const fn is_retryable(code: u32, has_pushback: bool) -> bool {
    code == UNAVAILABLE || (code == RESOURCE_EXHAUSTED && has_pushback)
}
