//! Routines that the compiler calls, in a tenth of the flash of its own, which are tuned for speed.
//!
//! They end up private to the archive, so the firmware's own stay as they are. Writes are volatile,
//! or the compiler would turn each loop into a call to itself.

use core::mem::MaybeUninit;

/// Units may be uninitialised, as padding is.
unsafe fn copy<Unit>(
    target: *mut MaybeUninit<Unit>,
    source: *const MaybeUninit<Unit>,
    units: core::ops::Range<usize>,
) {
    for at in units {
        // SAFETY: the caller's ranges hold these units.
        unsafe { target.add(at).write_volatile(source.add(at).read_volatile()) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __aeabi_memcpy(target: *mut u8, source: *const u8, bytes: usize) {
    // SAFETY: the compiler passes `bytes` of each.
    unsafe { copy::<u8>(target.cast(), source.cast(), 0..bytes) }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn __aeabi_memcpy4(target: *mut u32, source: *const u32, bytes: usize) {
    // SAFETY: the compiler passes `bytes` of each, at multiples of 4.
    unsafe {
        copy::<u32>(target.cast(), source.cast(), 0..bytes / 4);
        copy::<u8>(target.cast(), source.cast(), bytes / 4 * 4..bytes);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __aeabi_memcpy8(target: *mut u32, source: *const u32, bytes: usize) {
    // SAFETY: the same contract, with a stricter alignment.
    unsafe { __aeabi_memcpy4(target, source, bytes) }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn __aeabi_memclr4(target: *mut u32, bytes: usize) {
    // SAFETY: the compiler passes `bytes` of memory, at a multiple of 4.
    unsafe {
        (0..bytes / 4).for_each(|at| target.add(at).write_volatile(0));
        (bytes / 4 * 4..bytes).for_each(|at| target.cast::<u8>().add(at).write_volatile(0));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __aeabi_memclr8(target: *mut u32, bytes: usize) {
    // SAFETY: the same contract, with a stricter alignment.
    unsafe { __aeabi_memclr4(target, bytes) }
}

/// Long division with one step for each bit of the quotient.
#[unsafe(no_mangle)]
extern "C" fn __udivmoddi4(
    mut dividend: u64,
    mut divisor: u64,
    remainder: Option<&mut u64>,
) -> u64 {
    let (mut steps, mut quotient) = (1, 0);
    while divisor <= dividend >> 1 && steps < u64::BITS {
        (divisor, steps) = (divisor << 1, steps + 1);
    }
    for _ in 0..steps {
        quotient <<= 1;
        if dividend >= divisor {
            (dividend, quotient) = (dividend - divisor, quotient | 1);
        }
        divisor >>= 1;
    }
    if let Some(remainder) = remainder {
        *remainder = dividend;
    }
    quotient
}
