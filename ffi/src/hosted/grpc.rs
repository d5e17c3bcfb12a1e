//! What gRPC's status codes mean for a protected call.

use resilience::{Reason, grpc};

use crate::call::of_outcome;
use crate::status::*;
use crate::values::rsl_outcome;

/// The gRPC code to answer a call that was not admitted with: PERMISSION_DENIED for access,
/// RESOURCE_EXHAUSTED for a limit, and UNAVAILABLE for any other refusal or error.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_grpc_code(why: rsl_status) -> i32 {
    grpc::code_for(to_reason(why).unwrap_or(Reason::Capacity)) as i32
}

/// How a call that ended with a code counts. UNKNOWN, INTERNAL, UNAVAILABLE and DATA_LOSS are
/// failures, DEADLINE_EXCEEDED is a timeout, and CANCELLED and RESOURCE_EXHAUSTED are neutral.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_grpc_outcome(code: i32) -> rsl_outcome {
    of_outcome(grpc::outcome(code as u32))
}

/// 1 if a code asks the client to send less (RESOURCE_EXHAUSTED and UNAVAILABLE), else 0.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_grpc_is_overload(code: i32) -> i32 {
    grpc::is_overload(code as u32).into()
}

/// 1 if the same call may do better later, else 0: after UNAVAILABLE, and after RESOURCE_EXHAUSTED
/// if the server sent the trailer grpc-retry-pushback-ms.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_grpc_is_retryable(code: i32, has_pushback: i32) -> i32 {
    grpc::is_retryable(code as u32, has_pushback != 0).into()
}
