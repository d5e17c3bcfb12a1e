//! The kernel's clocks, and the processor's cycle counter.

use resilience_core::limits::SECOND_NS;

use super::system::read_start;

const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

/// Whether [`cycles`] counts anything.
pub(crate) const HAS_CYCLES: bool = cfg!(target_arch = "x86_64");

#[inline]
fn read_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec::default();
    // SAFETY: `time` is a valid place for the result, and Linux always has these clocks.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64
}

#[inline]
pub(crate) fn monotonic_ns() -> u64 {
    read_ns(libc::CLOCK_MONOTONIC)
}

#[inline]
pub(crate) fn coarse_ns() -> u64 {
    read_ns(libc::CLOCK_MONOTONIC_COARSE)
}

/// A monotonic clock that no time server speeds up or slows, so cycles can be compared with it.
pub(crate) fn unadjusted_ns() -> u64 {
    read_ns(libc::CLOCK_MONOTONIC_RAW)
}

/// How far a time namespace has moved this process's monotonic clocks from the host's.
pub(crate) fn namespace_offset_ns() -> u64 {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let monotonic =
        offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
    let parts =
        monotonic.split_whitespace().map(|part| part.parse::<i64>().unwrap_or(0).cast_unsigned());
    parts
        .zip([SECOND_NS, 1])
        .fold(0, |sum, (part, unit_ns)| sum.wrapping_add(part.wrapping_mul(unit_ns)))
}

#[inline(always)]
pub(crate) fn cycles() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

/// Whether the kernel keeps its own time by the cycle counter, which it stops doing once the
/// processors disagree. `None` if it does not say. It allocates nothing.
pub(crate) fn kernel_trusts_cycles() -> Option<bool> {
    read_start(CLOCK_SOURCE, |name| Some(HAS_CYCLES && name.trim_ascii() == b"tsc"))
}
