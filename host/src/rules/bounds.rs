//! The ranges that a valid rule stays within.

use std::time::Duration;

use resilience_core::limits;

/// The largest rule file or text.
pub const MAX_FILE_BYTES: u64 = 16 << 20;
/// The most rules of a source.
pub const MAX_RULES: usize = 200_000;
/// The most words, marks, runs of spaces and line ends in TOML or JSON.
pub const MAX_TOKENS: usize = 4_000_000;
/// The most tables, and lists within lists, in TOML.
pub const MAX_TABLES: usize = 250_000;
/// The most properties in a properties file, or keys and values in YAML with aliases written out.
pub const MAX_PROPERTIES: usize = 500_000;
/// The longest name of a resource, rule, origin, entrance or key.
pub const MAX_NAME_BYTES: usize = 512;
/// The longest refusal message.
pub const MAX_MESSAGE_BYTES: usize = 1024;
/// The longest pattern.
pub const MAX_PATTERN_BYTES: usize = 4096;
/// The most steps of one pattern: its characters and classes, with its repeats written out.
pub const MAX_PATTERN_STEPS: u64 = 500_000;
/// The most steps of all the patterns of a source.
pub const MAX_TOTAL_PATTERN_STEPS: u64 = 4_000_000;
/// The highest rate: one call a nanosecond.
pub const MAX_CALLS_PER_SECOND: u64 = limits::SECOND_NS;
/// The longest duration, and the longest `burst` x interval + `max_wait`.
pub const MAX_DURATION: Duration = Duration::from_nanos(limits::MAX_DURATION_NS);
/// The shortest window, `warm_up`, `open_for` and `probe_timeout`.
pub const MIN_SPAN: Duration = Duration::from_nanos(limits::MIN_DURATION_NS);
/// The most buckets in a window.
pub const MAX_BUCKETS: u32 = limits::MAX_BUCKETS as u32;
/// The lowest `cold_factor`.
pub const MIN_COLD_FACTOR: u32 = 2;
/// The highest `cold_factor`.
pub const MAX_COLD_FACTOR: u32 = limits::MAX_COLD_FACTOR;
/// The most probes of a half-open breaker.
pub const MAX_PROBES: u32 = limits::MAX_PROBES;
/// The most calls that a bulkhead runs at once, and the most that wait for it.
pub const MAX_IN_FLIGHT: u32 = limits::MAX_IN_FLIGHT;
/// The highest `max_load`.
pub const MAX_LOAD: f64 = 1_000_000.0;
