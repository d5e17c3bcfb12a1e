//! The ranges within which the arithmetic is exact.

/// A millisecond, in nanoseconds.
pub const MILLISECOND_NS: u64 = 1_000_000;
/// A second, in nanoseconds.
pub const SECOND_NS: u64 = 1_000_000_000;
/// The latest time, about 95 years. A later stamp counts as this one.
pub const MAX_TIME_NS: u64 = 3_000_000_000_000_000_000;
/// The longest duration, about 31 years. It also bounds burst x interval + wait.
pub const MAX_DURATION_NS: u64 = 1_000_000_000_000_000_000;
/// The shortest window, warm-up, open time and probe timeout.
pub const MIN_DURATION_NS: u64 = MILLISECOND_NS;
/// The most buckets in a window.
pub const MAX_BUCKETS: usize = 1000;
/// The most probes of a half-open breaker.
pub const MAX_PROBES: u32 = 31;
/// The most calls that a bulkhead can hold.
pub const MAX_IN_FLIGHT: u32 = 1_000_000;
/// The largest cold factor of a warm-up.
pub const MAX_COLD_FACTOR: u32 = 100;
/// A ratio of 1. Ratios are whole numbers of billionths.
pub const WHOLE_PPB: u32 = 1_000_000_000;

pub(crate) const fn is_duration(duration_ns: u64) -> bool {
    MIN_DURATION_NS <= duration_ns && duration_ns <= MAX_DURATION_NS
}
