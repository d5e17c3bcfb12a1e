//! Priorities that nested calls inherit, and servers that push back.

use std::time::Duration;

use resilience::PermitId;

use super::error::handle;
use super::guard::{redeemed, rsl_guard};
use crate::boundary::{answer, run};
use crate::call::{of_priority, rsl_permit, rsl_priority, to_priority};
use crate::status::*;

/// Sets the priority that this thread's calls inherit, and returns the one to put back afterwards,
/// or a negative status. `RSL_PRIORITY_INHERITED` only asks. A thread starts at normal.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_thread_set_priority(priority: rsl_priority) -> rsl_priority {
    answer(|| {
        let previous = to_priority(priority)?
            .map_or_else(resilience::current_priority, resilience::replace_priority);
        Ok(of_priority(previous))
    })
}

/// Tells the resource's throttles that the server refused this call for its load, as with 429 or
/// 503. `retry_after_ns` is the pause that it asked for, or zero. End the permit afterwards.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_push_back(
    guard: Option<&rsl_guard>,
    permit: rsl_permit,
    retry_after_ns: u64,
) -> rsl_status {
    let retry_after = Some(Duration::from_nanos(retry_after_ns));
    run(|| redeemed(handle(guard)?.guard.push_back(PermitId(permit), retry_after)))
}
