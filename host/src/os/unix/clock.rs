//! The kernel's clocks, and the processor's cycle counter.

use resilience_core::limits::SECOND_NS;

pub(crate) use super::backend::{HAS_CYCLES, kernel_trusts_cycles};
pub(crate) use super::kernel::namespace_offset_ns;
use super::{backend, kernel};

#[inline]
fn read_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec::default();
    // SAFETY: `time` is a valid place for the result, and the kernel always has these clocks.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64
}

#[inline]
pub(crate) fn monotonic_ns() -> u64 {
    read_ns(kernel::CLOCK)
}

#[inline]
pub(crate) fn coarse_ns() -> u64 {
    read_ns(backend::COARSE_CLOCK)
}

/// A monotonic clock that no time server speeds up or slows, so cycles can be compared with it.
pub(crate) fn unadjusted_ns() -> u64 {
    read_ns(libc::CLOCK_MONOTONIC_RAW)
}

#[inline(always)]
pub(crate) fn cycles() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}
