//! Keeping a Rust value in a C program's memory, and the tokens that such values give out.

use core::ffi::c_char;
use core::ptr;

use resilience_core::{ConfigError, Denied};

use crate::boundary::{Checked, Optional, check, output};
use crate::status::*;
use crate::values::RSL_NEVER;

/// Every primitive must lie at a multiple of this. The compiler sees to it, except on 32-bit x86.
pub const RSL_ALIGNMENT: usize = 8;

#[repr(C, align(8))]
struct Tagged<T> {
    tag: u32,
    value: T,
}

/// A C struct that has room for a Rust value.
pub(crate) trait Storage: Sized {
    type Value;
    /// Marks storage that holds a value of this type.
    const TAG: [u8; 4];
}

#[inline(always)]
fn tagged<S: Storage>(storage: *const S) -> Checked<*mut Tagged<S::Value>> {
    const {
        assert!(size_of::<Tagged<S::Value>>() <= size_of::<S>());
        assert!(align_of::<Tagged<S::Value>>() == RSL_ALIGNMENT);
    }
    let place = storage.cast::<Tagged<S::Value>>();
    check(place).map(|()| place.cast_mut())
}

/// Puts a value in its storage, which is left alone after an error.
pub(crate) unsafe fn init<S: Storage>(
    storage: *mut S,
    build: impl FnOnce() -> Checked<S::Value>,
) -> Checked<()> {
    let place = tagged(storage)?;
    // SAFETY: the pointer contract, and `tagged` has checked the size and the alignment.
    unsafe { place.write(Tagged { tag: u32::from_le_bytes(S::TAG), value: build()? }) };
    Ok(())
}

#[inline(always)]
pub(crate) unsafe fn value<'a, S: Storage>(storage: *mut S) -> Checked<&'a S::Value> {
    let place = tagged(storage)?;
    // SAFETY: the pointer contract, and the tag shows that `init` has written the value.
    unsafe {
        if (*place).tag == u32::from_le_bytes(S::TAG) {
            Ok(&(*place).value)
        } else {
            Err(RSL_ERROR_UNINITIALIZED)
        }
    }
}

/// Tells the caller which setting was bad.
pub(super) fn explain<T>(
    built: Result<T, ConfigError>,
    cause: Optional<'_, rsl_cause>,
) -> Checked<T> {
    built.map_err(|error| rsl_cause::tell(error.message(), cause))
}

/// Why an init function gave `RSL_ERROR_INVALID`: static text with no NUL, to print with "%.*s".
#[repr(C)]
pub struct rsl_cause {
    pub data: *const c_char,
    pub length: i32,
}

impl rsl_cause {
    pub(crate) const fn new(text: &'static str) -> Self {
        Self { data: text.as_ptr().cast(), length: text.len() as i32 }
    }

    pub(super) fn tell(text: &'static str, cause: Optional<'_, Self>) -> rsl_status {
        cause.write(Self::new(text));
        RSL_ERROR_INVALID
    }
}

#[inline(always)]
pub(super) fn refuse(
    status: rsl_status,
    denied: Denied,
    retry_after_ns: Optional<'_, u64>,
) -> rsl_status {
    retry_after_ns.write(denied.retry_after_ns().unwrap_or(RSL_NEVER));
    status
}

/// One call's admission by a breaker or a bulkhead. Ending the call empties the token, so that
/// ending it again gives `RSL_ERROR_STALE`. Keep one copy of it: ending a second copy would free
/// another call's seat.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct rsl_token {
    pub opaque: [u64; 3],
}

impl rsl_token {
    pub(super) fn new<T>(issuer: &T, words: [u64; 2]) -> Self {
        Self { opaque: [ptr::from_ref(issuer).addr() as u64, words[0], words[1]] }
    }

    /// Empties a token that `issuer` gave out, and returns its words.
    pub(super) unsafe fn redeem<T>(token: *mut Self, issuer: &T) -> Checked<[u64; 2]> {
        // SAFETY: the pointer contract.
        let token = unsafe { output(token)?.assume_init_mut() };
        let [address, words @ ..] = token.opaque;
        if address != ptr::from_ref(issuer).addr() as u64 {
            return Err(RSL_ERROR_STALE);
        }
        *token = Self::default();
        Ok(words)
    }
}
