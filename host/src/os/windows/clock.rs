//! The performance counter, which is the same in every process. It is itself the cycle counter
//! where that can be trusted.

use resilience_core::limits::{MILLISECOND_NS, SECOND_NS};
use windows_sys::Win32::System::Performance::{QueryPerformanceCounter, QueryPerformanceFrequency};
use windows_sys::Win32::System::SystemInformation::GetTickCount64;

pub(crate) use self::monotonic_ns as unadjusted_ns;

pub(crate) const HAS_CYCLES: bool = false;
/// The frequency on nearly every machine, which needs no division.
const USUAL_HZ: u64 = 10_000_000;

#[inline]
pub(crate) fn monotonic_ns() -> u64 {
    let (mut ticks, mut hz) = (0, 0);
    // SAFETY: both are valid places for a result, and neither call can fail.
    unsafe {
        QueryPerformanceCounter(&raw mut ticks);
        QueryPerformanceFrequency(&raw mut hz);
    }
    match (ticks.cast_unsigned(), hz.cast_unsigned()) {
        (ticks, USUAL_HZ) => ticks * (SECOND_NS / USUAL_HZ),
        (ticks, hz) => ticks / hz * SECOND_NS + ticks % hz * SECOND_NS / hz,
    }
}

#[inline]
pub(crate) fn coarse_ns() -> u64 {
    // SAFETY: the call takes nothing and cannot fail.
    unsafe { GetTickCount64() * MILLISECOND_NS }
}

pub(crate) fn namespace_offset_ns() -> u64 {
    0
}

pub(crate) fn cycles() -> u64 {
    0
}

pub(crate) fn kernel_trusts_cycles() -> Option<bool> {
    Some(false)
}
