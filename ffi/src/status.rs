//! Statuses, and the version of the ABI.

use core::ffi::c_char;

use resilience_core::GiveUp;
use resilience_core::engine::{ExitError, Reason};

/// Changes whenever a program built with an older header could break. It is in the soname.
pub const RSL_ABI_VERSION: u32 = 1;

/// Zero for yes, positive for a refusal or another plain no, and negative for an error.
pub type rsl_status = i32;

/// It is done, or the call is admitted.
pub const RSL_OK: rsl_status = 0;
/// The origin is not allowed.
pub const RSL_REFUSED_ACCESS: rsl_status = 1;
/// The service is overloaded.
pub const RSL_REFUSED_SYSTEM: rsl_status = 2;
/// A breaker is open, or its probes are all out.
pub const RSL_REFUSED_BREAKER: rsl_status = 3;
/// Too many calls are in flight.
pub const RSL_REFUSED_BULKHEAD: rsl_status = 4;
/// Calls come too fast.
pub const RSL_REFUSED_LIMIT: rsl_status = 5;
/// One of the library's own tables is full.
pub const RSL_REFUSED_CAPACITY: rsl_status = 6;
/// The server has been refusing calls, or has asked for a pause.
pub const RSL_REFUSED_THROTTLE: rsl_status = 7;
/// The attempts are used up, or no rule allows a retry.
pub const RSL_GAVE_UP_ATTEMPTS: rsl_status = 16;
/// The pause before a retry would pass the deadline.
pub const RSL_GAVE_UP_DEADLINE: rsl_status = 17;
/// Retries already make up their share of the load.
pub const RSL_GAVE_UP_BUDGET: rsl_status = 18;
/// There is no such event or rule.
pub const RSL_NOT_FOUND: rsl_status = 32;
/// A pointer that is needed is NULL.
pub const RSL_ERROR_NULL: rsl_status = -1;
/// A pointer is not aligned for its type.
pub const RSL_ERROR_MISALIGNED: rsl_status = -2;
/// A struct_size is not set, or the struct uses fields that this library lacks.
pub const RSL_ERROR_STRUCT_SIZE: rsl_status = -3;
/// A value is not one of the constants of its type.
pub const RSL_ERROR_ENUM: rsl_status = -4;
/// A setting or a name is not valid.
pub const RSL_ERROR_INVALID: rsl_status = -5;
/// The storage has not been through its init function.
pub const RSL_ERROR_UNINITIALIZED: rsl_status = -6;
/// The permit or token has already ended, or was given out by something else.
pub const RSL_ERROR_STALE: rsl_status = -7;
/// The permit belongs to another process.
pub const RSL_ERROR_FOREIGN: rsl_status = -8;
/// The rules were not accepted, and nothing has changed.
pub const RSL_ERROR_RULES: rsl_status = -9;
/// A table is too small.
pub const RSL_ERROR_CAPACITY: rsl_status = -10;
/// The shared segment cannot be used.
pub const RSL_ERROR_SEGMENT: rsl_status = -11;
/// Another agent already leases for the segment.
pub const RSL_ERROR_CONFLICT: rsl_status = -12;
/// Another writer has held the engine's lock for too long.
pub const RSL_ERROR_BUSY: rsl_status = -13;
/// The engine is closed.
pub const RSL_ERROR_CLOSED: rsl_status = -14;
/// The engine is open for reading only.
pub const RSL_ERROR_READ_ONLY: rsl_status = -15;
/// The shared segment is damaged; stop its processes and remove it.
pub const RSL_ERROR_DAMAGED: rsl_status = -16;
/// The shared segment is full of processes; raise the option `processes`.
pub const RSL_ERROR_PROCESSES: rsl_status = -17;
/// The library has met a bug of its own.
pub const RSL_ERROR_INTERNAL: rsl_status = -18;

pub(crate) const fn of_reason(reason: Reason) -> rsl_status {
    match reason {
        Reason::Access => RSL_REFUSED_ACCESS,
        Reason::System => RSL_REFUSED_SYSTEM,
        Reason::Breaker => RSL_REFUSED_BREAKER,
        Reason::Bulkhead => RSL_REFUSED_BULKHEAD,
        Reason::Limit => RSL_REFUSED_LIMIT,
        Reason::Capacity => RSL_REFUSED_CAPACITY,
        Reason::Throttle => RSL_REFUSED_THROTTLE,
    }
}

pub(crate) fn to_reason(status: rsl_status) -> Result<Reason, rsl_status> {
    Reason::ALL.into_iter().find(|reason| of_reason(*reason) == status).ok_or(RSL_ERROR_ENUM)
}

pub(crate) const fn of_give_up(give_up: GiveUp) -> rsl_status {
    match give_up {
        GiveUp::Attempts => RSL_GAVE_UP_ATTEMPTS,
        GiveUp::Deadline => RSL_GAVE_UP_DEADLINE,
        GiveUp::Budget => RSL_GAVE_UP_BUDGET,
    }
}

pub(crate) const fn of_exit_error(error: ExitError) -> rsl_status {
    match error {
        ExitError::Stale => RSL_ERROR_STALE,
        ExitError::Foreign => RSL_ERROR_FOREIGN,
    }
}

/// The `RSL_ABI_VERSION` that the library was built with. Compare the two after loading it.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_abi_version() -> u32 {
    RSL_ABI_VERSION
}

/// The library's release, such as "1.2.3", as a static string.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

pub(crate) const fn message(status: rsl_status) -> &'static core::ffi::CStr {
    match status {
        RSL_OK => c"ok",
        RSL_REFUSED_ACCESS => c"the origin is not allowed",
        RSL_REFUSED_SYSTEM => c"the service is overloaded",
        RSL_REFUSED_BREAKER => c"a breaker is open, or its probes are all out",
        RSL_REFUSED_BULKHEAD => c"too many calls are in flight",
        RSL_REFUSED_LIMIT => c"calls come too fast",
        RSL_REFUSED_CAPACITY => c"one of the library's own tables is full",
        RSL_REFUSED_THROTTLE => c"the server has been refusing calls, or has asked for a pause",
        RSL_GAVE_UP_ATTEMPTS => c"the attempts are used up, or no rule allows a retry",
        RSL_GAVE_UP_DEADLINE => c"the pause before a retry would pass the deadline",
        RSL_GAVE_UP_BUDGET => c"retries already make up their share of the load",
        RSL_NOT_FOUND => c"there is no such event or rule",
        RSL_ERROR_NULL => c"a pointer that is needed is NULL",
        RSL_ERROR_MISALIGNED => c"a pointer is not aligned for its type",
        RSL_ERROR_STRUCT_SIZE => {
            c"a struct_size is not set, or the struct uses fields that this library lacks"
        }
        RSL_ERROR_ENUM => c"a value is not one of the constants of its type",
        RSL_ERROR_INVALID => c"a setting or a name is not valid",
        RSL_ERROR_UNINITIALIZED => c"the storage has not been through its init function",
        RSL_ERROR_STALE => {
            c"the permit or token has already ended, or was given out by something else"
        }
        RSL_ERROR_FOREIGN => c"the permit belongs to another process",
        RSL_ERROR_RULES => c"the rules were not accepted, and nothing has changed",
        RSL_ERROR_CAPACITY => c"a table is too small",
        RSL_ERROR_SEGMENT => c"the shared segment cannot be used",
        RSL_ERROR_CONFLICT => c"another agent already leases for the segment",
        RSL_ERROR_BUSY => c"another writer has held the engine's lock for too long",
        RSL_ERROR_CLOSED => c"the engine is closed",
        RSL_ERROR_READ_ONLY => c"the engine is open for reading only",
        RSL_ERROR_DAMAGED => c"the shared segment is damaged; stop its processes and remove it",
        RSL_ERROR_PROCESSES => {
            c"the shared segment is full of processes; raise the option `processes`"
        }
        RSL_ERROR_INTERNAL => c"the library has met a bug of its own",
        _ => c"unknown status",
    }
}

/// What a status means, as a static string. It is never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_status_message(status: rsl_status) -> *const c_char {
    message(status).as_ptr()
}

/// The name of an `RSL_REFUSED_` status in rule files and metrics, such as "limit", as a static
/// string. It is empty for any other status.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_reason_name(status: rsl_status) -> *const c_char {
    let name = match to_reason(status) {
        Ok(Reason::Access) => c"access",
        Ok(Reason::System) => c"system",
        Ok(Reason::Breaker) => c"breaker",
        Ok(Reason::Bulkhead) => c"bulkhead",
        Ok(Reason::Limit) => c"limit",
        Ok(Reason::Capacity) => c"capacity",
        Ok(Reason::Throttle) => c"throttle",
        Err(_) => c"",
    };
    name.as_ptr()
}
