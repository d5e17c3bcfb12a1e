//! Text that the library hands over, and errors with their causes.

use std::ffi::c_char;
use std::path::Path;
use std::ptr;

use resilience::rules::RuleError;
use resilience::{CancelDeferral, Error, Fault};

use crate::boundary::{Checked, Optional, answer, check, run};
use crate::status::*;
use crate::values::rsl_text;

/// UTF-8 that the library allocated, with a NUL after its `length` bytes.
#[repr(C)]
pub struct rsl_string {
    pub data: *mut c_char,
    pub length: usize,
}

impl From<String> for rsl_string {
    fn from(text: String) -> Self {
        let length = text.len();
        Self { data: Box::into_raw((text + "\0").into_boxed_str()).cast(), length }
    }
}

impl Drop for rsl_string {
    fn drop(&mut self) {
        if !self.data.is_null() {
            let bytes = ptr::slice_from_raw_parts_mut(self.data.cast::<u8>(), self.length + 1);
            // SAFETY: it is the box that `from` gave up.
            drop(unsafe { Box::from_raw(bytes) });
        }
    }
}

/// Frees a string's text and empties it. NULL and an empty string are left alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_string_free(string: *mut rsl_string) {
    if check(string).is_ok() {
        // SAFETY: the pointer contract.
        unsafe { *string = rsl_string { data: ptr::null_mut(), length: 0 } };
    }
}

/// Why a function failed. A function that takes an `rsl_error **` sets it to a new error when its
/// status is negative, and to NULL otherwise.
#[repr(C)]
pub struct rsl_error {
    /// What the function returned.
    pub status: rsl_status,
    /// For `RSL_ERROR_RULES`: the line, counted from 1, or zero if no one line is at fault.
    pub line: u32,
    /// All that there is to say, for people.
    pub message: rsl_string,
    /// For `RSL_ERROR_RULES`: the file. Otherwise empty.
    pub file: rsl_string,
    /// The message without the file and the line.
    pub cause: rsl_string,
}

/// Frees an error and its strings. NULL is left alone.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_error_free(error: Option<Box<rsl_error>>) {
    drop(error);
}

/// What a function off the call path can fail with.
pub(super) enum Failure {
    Bare(rsl_status),
    Host(Error),
}

impl From<rsl_status> for Failure {
    fn from(status: rsl_status) -> Self {
        Self::Bare(status)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Host(error)
    }
}

impl From<RuleError> for Failure {
    fn from(error: RuleError) -> Self {
        Self::Host(error.into())
    }
}

impl Failure {
    pub(super) fn invalid(cause: impl ToString) -> Self {
        Self::Host(Error::Invalid(cause.to_string()))
    }

    fn into_error(self) -> rsl_error {
        let (status, message) = match &self {
            Self::Bare(status) => (*status, message(*status).to_string_lossy().into_owned()),
            Self::Host(error) => (of_error(error), error.to_string()),
        };
        let (file, line, cause) = match self {
            Self::Host(Error::Rules(error)) => (error.file, error.line.unwrap_or(0), error.cause),
            _ => (String::new(), 0, message.clone()),
        };
        let (message, file, cause) = (message.into(), file.into(), cause.into());
        rsl_error { status, line: line as u32, message, file, cause }
    }
}

#[cold]
pub(super) const fn of_fault(fault: Fault) -> rsl_status {
    match fault {
        Fault::Closed => RSL_ERROR_CLOSED,
        Fault::ReadOnly => RSL_ERROR_READ_ONLY,
        Fault::Damaged => RSL_ERROR_DAMAGED,
        Fault::TooManyProcesses => RSL_ERROR_PROCESSES,
        _ => RSL_ERROR_SEGMENT,
    }
}

pub(super) fn checked<T>(result: Result<T, Error>) -> Checked<T> {
    result.map_err(|error| of_error(&error))
}

const fn of_error(error: &Error) -> rsl_status {
    match error {
        Error::Rules(_) => RSL_ERROR_RULES,
        Error::Capacity(_) => RSL_ERROR_CAPACITY,
        Error::Invalid(_) => RSL_ERROR_INVALID,
        Error::Segment(_) => RSL_ERROR_SEGMENT,
        Error::Conflict(_) => RSL_ERROR_CONFLICT,
        Error::Busy => RSL_ERROR_BUSY,
        Error::Fault(fault) => of_fault(*fault),
        _ => RSL_ERROR_INTERNAL,
    }
}

/// Runs the body of a function that reports an `rsl_error`.
pub(super) unsafe fn attempt(
    error: *mut *mut rsl_error,
    body: impl FnOnce() -> Result<(), Failure>,
) -> rsl_status {
    let _deferral = CancelDeferral::begin();
    run(|| {
        // SAFETY: the pointer contract.
        let place = unsafe { Optional::new(error) }?;
        // A status comes back from `answer` only after a panic.
        let Attempted(result) = answer(|| Ok(Attempted(body())));
        let failure = result.err().map(|failure| Box::new(failure.into_error()));
        let status = failure.as_ref().map_or(Ok(()), |failure| Err(failure.status));
        place.write(failure.filter(|_| !error.is_null()).map_or(ptr::null_mut(), Box::into_raw));
        status
    })
}

struct Attempted(Result<(), Failure>);

impl From<rsl_status> for Attempted {
    fn from(status: rsl_status) -> Self {
        Self(Err(status.into()))
    }
}

#[inline(always)]
pub(super) fn handle<T>(handle: Option<&T>) -> Checked<&T> {
    handle.ok_or(RSL_ERROR_NULL)
}

impl rsl_text {
    pub(super) unsafe fn utf8<'a>(self, what: &str) -> Result<&'a str, Failure> {
        // SAFETY: the pointer contract.
        str::from_utf8(unsafe { self.bytes() }?)
            .map_err(|error| Failure::invalid(format!("the {what} is not UTF-8: {error}")))
    }

    pub(super) unsafe fn path<'a>(self) -> Checked<&'a Path> {
        // SAFETY: the pointer contract.
        unsafe { self.bytes() }.and_then(|bytes| super::os::path_of(bytes).ok_or(RSL_ERROR_INVALID))
    }
}
