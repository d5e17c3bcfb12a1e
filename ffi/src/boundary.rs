//! Turning C's pointers into references, and keeping panics on this side.

use core::mem::MaybeUninit;

use crate::status::*;

pub(crate) type Checked<T> = Result<T, rsl_status>;

/// Runs the body of a function whose result is a number or a status.
#[inline(always)]
pub(crate) fn answer<T: From<rsl_status>>(body: impl FnOnce() -> Checked<T>) -> T {
    #[cfg(feature = "host")]
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body))
        .unwrap_or(Err(RSL_ERROR_INTERNAL));
    #[cfg(not(feature = "host"))]
    let result = body();
    result.unwrap_or_else(T::from)
}

/// Runs the body of a function whose result is a status.
#[inline(always)]
pub(crate) fn run(body: impl FnOnce() -> Checked<()>) -> rsl_status {
    answer(|| body().map(|()| RSL_OK))
}

#[inline(always)]
pub(crate) fn check<T>(pointer: *const T) -> Checked<()> {
    if pointer.is_null() {
        Err(RSL_ERROR_NULL)
    } else if !pointer.is_aligned() {
        Err(RSL_ERROR_MISALIGNED)
    } else {
        Ok(())
    }
}

#[inline(always)]
pub(crate) unsafe fn input<'a, T>(pointer: *const T) -> Checked<&'a T> {
    // SAFETY: the pointer contract, and it is neither NULL nor misaligned.
    check(pointer).map(|()| unsafe { &*pointer })
}

#[inline(always)]
pub(crate) unsafe fn output<'a, T>(pointer: *mut T) -> Checked<&'a mut MaybeUninit<T>> {
    // SAFETY: the pointer contract, and it is neither NULL nor misaligned.
    check(pointer).map(|()| unsafe { &mut *pointer.cast() })
}

/// An output that the caller may not want.
pub(crate) struct Optional<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<T> Optional<'_, T> {
    #[inline(always)]
    pub(crate) unsafe fn new(pointer: *mut T) -> Checked<Self> {
        // SAFETY: the pointer contract.
        (!pointer.is_null()).then(|| unsafe { output(pointer) }).transpose().map(Self)
    }

    #[inline(always)]
    pub(crate) fn write(self, value: T) {
        if let Some(place) = self.0 {
            place.write(value);
        }
    }
}

/// An array, which may be NULL if it is empty.
#[inline(always)]
pub(crate) unsafe fn array<'a, T>(first: *const T, count: usize) -> Checked<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check(first)?;
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(RSL_ERROR_INVALID);
    }
    // SAFETY: the pointer contract, and the checks above.
    Ok(unsafe { core::slice::from_raw_parts(first, count) })
}
