//! Structs that start with `struct_size`, so that a program and the library may differ in age.
//!
//! To grow one, add fields at its end and name them in its `growing!`. Zero must mean what programs
//! got before the field was there.

use core::mem::MaybeUninit;

use crate::boundary::{Checked, check};
use crate::status::*;

/// No struct will grow past this, so a larger `struct_size` was never set.
const MAX_STRUCT_BYTES: usize = 1024;

/// Implemented by `growing!`.
///
/// # Safety
/// The type is `repr(C)`, starts with its size as a `u32`, and is valid whatever its bits are.
pub(crate) unsafe trait Growing: Sized {
    /// Bit `n` is set if a field starts at byte `4 * n`, so that a shorter struct can end there.
    const CUTS: u64;

    /// Sets the fields whose default is not zero.
    #[inline(always)]
    fn set_defaults(&mut self) {}
}

/// Takes a struct, its fields after `struct_size`, and any defaults that are not zero.
macro_rules! growing {
    ($name:ident: $($field:ident $(= $default:expr)?),+) => {
        // SAFETY: the header's structs are `repr(C)`, and hold only numbers and raw pointers.
        unsafe impl $crate::growth::Growing for $name {
            const CUTS: u64 = 0 $(| 1 << (core::mem::offset_of!($name, $field) / 4))+;

            #[inline(always)]
            fn set_defaults(&mut self) {
                let Self { struct_size: _, $($field: _),+ } = self;
                $($(self.$field = $default;)?)+
            }
        }

        // A later field would lie in the padding, which older programs leave undefined.
        #[cfg(target_pointer_width = "64")]
        const _: () = {
            // SAFETY: as above.
            let zeros: $name = unsafe { core::mem::zeroed() };
            let filled = 4 $(+ size_of_val(&zeros.$field))+;
            assert!(filled == size_of::<$name>(), "fill the padding with a `reserved` field");
        };
    };
}
pub(crate) use growing;

#[inline(always)]
unsafe fn struct_size(first_field: *const u32) -> Checked<usize> {
    // SAFETY: the caller has checked the pointer.
    let bytes = unsafe { first_field.read() } as usize;
    let was_set = (4..=MAX_STRUCT_BYTES).contains(&bytes) && bytes.is_multiple_of(4);
    was_set.then_some(bytes).ok_or(RSL_ERROR_STRUCT_SIZE)
}

/// Copies the caller's struct over the start of one of `known_bytes`. All structs share this one
/// function, which saves flash.
#[inline(never)]
unsafe fn overlay(given: *const u8, known: *mut u8, known_bytes: usize, cuts: u64) -> Checked<()> {
    // SAFETY: the pointer contract, for as many bytes as the struct says that it has.
    unsafe {
        let given_bytes = struct_size(given.cast())?;
        // Half of a pointer would be followed.
        let cuts_a_field = given_bytes < known_bytes && cuts >> (given_bytes / 4) & 1 == 0;
        if cuts_a_field || (known_bytes..given_bytes).any(|newer| given.add(newer).read() != 0) {
            return Err(RSL_ERROR_STRUCT_SIZE);
        }
        known.copy_from_nonoverlapping(given, given_bytes.min(known_bytes));
    }
    Ok(())
}

/// Reads settings. A shorter struct gets defaults for the rest, and a longer one must leave the
/// fields that this library lacks zero.
#[inline(always)]
pub(crate) unsafe fn sized<T: Growing>(given: *const T) -> Checked<T> {
    check(given)?;
    // SAFETY: the pointer contract, and any bits are a `T`.
    unsafe {
        let mut copy: T = core::mem::zeroed();
        copy.set_defaults();
        overlay(given.cast(), (&raw mut copy).cast(), size_of::<T>(), T::CUTS)?;
        Ok(copy)
    }
}

/// [`sized`] for the call path: a struct from this library's own header is read where it lies.
#[inline(always)]
pub(crate) unsafe fn sized_in_place<T: Growing>(
    given: *const T,
    copy: &mut MaybeUninit<T>,
) -> Checked<&T> {
    check(given)?;
    // SAFETY: the pointer contract, for as many bytes as the struct says that it has.
    unsafe {
        if given.cast::<u32>().read() as usize == size_of::<T>() {
            Ok(&*given)
        } else {
            Ok(copy.write(sized(given)?))
        }
    }
}

/// Writes as much of `make`'s struct as the caller's has room for, and that size as `struct_size`.
/// `T` starts with that field and holds only numbers.
#[cfg(feature = "host")]
pub(crate) unsafe fn write_sized<T, E: From<rsl_status>>(
    place: *mut T,
    make: impl FnOnce() -> Result<T, E>,
) -> Result<(), E> {
    check(place)?;
    // SAFETY: the pointer contract, for as many bytes as the struct says that it has.
    unsafe {
        let room = struct_size(place.cast())?;
        let (value, bytes) = (make()?, room.min(size_of::<T>()));
        place.cast::<u8>().copy_from_nonoverlapping((&raw const value).cast(), bytes);
        place.cast::<u32>().write(bytes as u32);
    }
    Ok(())
}
