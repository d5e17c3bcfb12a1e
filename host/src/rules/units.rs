//! Durations and rates as text, in exact arithmetic.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::bounds::MAX_DURATION;
use super::error::{ValueError, quoted};
use super::model::Rate;

const SECOND_NS: u128 = 1_000_000_000;

/// Each unit's length in nanoseconds and its spellings, longest unit first. The first spelling is
/// the one that is written.
const UNITS: [(u128, &[&str]); 7] = [
    (86_400 * SECOND_NS, &["d", "day", "days"]),
    (3_600 * SECOND_NS, &["h", "hr", "hrs", "hour", "hours"]),
    (60 * SECOND_NS, &["min", "m", "mins", "minute", "minutes"]),
    (SECOND_NS, &["s", "sec", "secs", "second", "seconds"]),
    (1_000_000, &["ms", "msec", "millisecond", "milliseconds"]),
    (1_000, &["us", "µs", "μs", "microsecond", "microseconds"]),
    (1, &["ns", "nanosecond", "nanoseconds"]),
];

/// Units that are read and never written, so that an earlier release can read what is published.
const LONG_UNITS: [(u128, &[&str]); 2] = [
    (30 * 86_400 * SECOND_NS, &["month", "months", "mo"]),
    (7 * 86_400 * SECOND_NS, &["week", "weeks", "w", "wk"]),
];
const UNIT_NAMES: &str = "ns, us, ms, s, min, h, day, week, month";

fn unit_ns(name: &str) -> Option<u128> {
    let name = name.trim().to_lowercase();
    let unit = UNITS.iter().chain(&LONG_UNITS).find(|(_, names)| names.contains(&&*name));
    unit.map(|(nanos, _)| *nanos)
}

/// A decimal number as a numerator and a denominator.
fn decimal(text: &str) -> Option<(u128, u128)> {
    let text = text.trim().replace('_', "");
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let digits = format!("{whole}{fraction}");
    if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let denominator = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    Some((digits.parse().ok()?, denominator))
}

/// The sum of one or more terms such as `1.5s`, rounded up to nanoseconds.
fn total_ns(text: &str) -> Option<u128> {
    let mut rest = text.trim();
    let mut total = 0u128;
    loop {
        let (number, tail) = rest.split_at(rest.find(char::is_alphabetic)?);
        let (unit, tail) =
            tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let (numerator, denominator) = decimal(number)?;
        total = total.checked_add(numerator.checked_mul(unit_ns(unit)?)?.div_ceil(denominator))?;
        if tail.is_empty() {
            return Some(total);
        }
        rest = tail;
    }
}

fn bounded(nanos: u128) -> Option<Duration> {
    let duration = Duration::from_nanos(nanos.try_into().ok()?);
    (duration <= MAX_DURATION).then_some(duration)
}

/// Parses a duration such as `500ms`, `1.5s`, `2 minutes` or `1h30min`.
pub fn parse_duration(text: &str) -> Result<Duration, ValueError> {
    let refuse = |why: &str| ValueError(format!("{} {why}", quoted(text)));
    let nanos = total_ns(text).ok_or_else(|| {
        refuse(&format!(
            "is not a duration; write a number and a unit ({UNIT_NAMES}), as in \"500ms\""
        ))
    })?;
    bounded(nanos).ok_or_else(|| refuse("is longer than the limit of 10^18 ns (31 years)"))
}

/// Writes a duration exactly, in the longest unit that divides it.
pub fn format_duration(duration: Duration) -> String {
    let nanos = duration.as_nanos();
    match UNITS.iter().find(|(unit, _)| nanos >= *unit && nanos.is_multiple_of(*unit)) {
        Some((unit, names)) => format!("{}{}", nanos / unit, names[0]),
        None => "0s".into(),
    }
}

impl Rate {
    /// `count` calls in each `period`.
    pub const fn new(count: u64, period: Duration) -> Self {
        Self { count, period }
    }

    /// `count` calls a second.
    pub const fn per_second(count: u64) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// `count` calls a minute.
    pub const fn per_minute(count: u64) -> Self {
        Self::new(count, Duration::from_secs(60))
    }

    /// A decimal count in each period. A fraction becomes a whole count in a period of its own,
    /// rounded so that the rate never rises.
    pub(super) fn from_decimal(count: &str, period: Duration) -> Option<Self> {
        let (numerator, denominator) = decimal(count)?;
        if numerator.is_multiple_of(denominator) {
            return Some(Self::new((numerator / denominator).try_into().ok()?, period));
        }
        let whole = (numerator / denominator).max(1);
        let scaled_ns = (whole * denominator).checked_mul(period.as_nanos())?;
        let period = bounded(scaled_ns.div_ceil(numerator))?;
        Some(Self::new(whole.try_into().ok()?, period))
    }
}

impl FromStr for Rate {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let refuse = |why: &str| ValueError(format!("{} {why}", quoted(text)));
        let malformed = || {
            refuse(&format!(
                "is not a rate; write a count and a period, as in \"100/s\", \"5/min\" or \"2/3s\" \
                 (the units are {UNIT_NAMES})"
            ))
        };
        let lower = text.to_lowercase();
        let parts = lower.split_once('/').or_else(|| lower.split_once(" per "));
        let (count, period) = parts.ok_or_else(malformed)?;
        let period_ns = unit_ns(period).or_else(|| total_ns(period));
        let period_ns = decimal(count).and(period_ns).ok_or_else(malformed)?;
        if period_ns == 0 {
            return Err(refuse("has a period of zero"));
        }
        bounded(period_ns)
            .and_then(|period| Self::from_decimal(count, period))
            .ok_or_else(|| refuse("is outside the range from 1 in 31 years to 10^9 a second"))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = format_duration(self.period);
        let bare_unit = period.strip_prefix('1').filter(|unit| unit_ns(unit).is_some());
        write!(out, "{}/{}", self.count, bare_unit.unwrap_or(&period))
    }
}
