//! `Retry-After`, as servers really send it.

use std::time::{Duration, SystemTime};

/// A number this large is a Unix time, as some servers send: nobody asks for a wait of 31 years.
const FIRST_UNIX_TIME_SECONDS: f64 = 1e9;
const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// The wait that a `Retry-After` header asks for, or `None` if it is unreadable or already over.
///
/// It takes seconds, whole or not, HTTP's three forms of a date, an RFC 3339 time and a Unix time.
/// Of several numbers, as a repeated header gives, the largest counts. A time is measured from the
/// response's `date` header if that can be read, so that the two hosts' clocks need not agree.
pub fn retry_after(value: &str, date: &str, now: SystemTime) -> Option<Duration> {
    let until = |unix_seconds: f64| {
        let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        unix_seconds - parse_time(date).unwrap_or(now)
    };
    let largest = value.split(',').try_fold(0.0, |most, part| Some(parse_seconds(part)?.max(most)));
    let seconds = match largest {
        Some(seconds) if seconds < FIRST_UNIX_TIME_SECONDS => seconds,
        Some(unix_seconds) => until(unix_seconds),
        None => until(parse_time(value)?),
    };
    (seconds > 0.0).then(|| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

fn parse_seconds(text: &str) -> Option<f64> {
    let text = text.trim();
    let text = text.strip_suffix('s').unwrap_or(text);
    // Rust would also read "inf", "nan" and exponents.
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then(|| text.parse().ok())?
}

/// Seconds since 1970.
fn parse_time(text: &str) -> Option<f64> {
    let text = text.trim().to_ascii_lowercase();
    let words: Vec<&str> =
        text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let number = |word: &str| word.parse::<u16>().ok().map(i64::from);
    let month_of = |word: &str| Some(MONTHS.iter().position(|name| word == *name)? as i64 + 1);
    let (year, month, day, [hour, minute, second]) = match words[..] {
        // 2027-01-02T04:05:06Z
        [year, month, day_and_hour, minute, second, ..] if number(year).is_some() => {
            let (day, hour) = day_and_hour.split_once('t')?;
            (year, number(month)?, day, [hour, minute, second.trim_end_matches('z')])
        }
        // Sat, 02 Jan 2027 04:05:06 GMT, and Saturday, 02-Jan-27 04:05:06 GMT
        [_, day, month, year, hour, minute, second, ..] if number(day).is_some() => {
            (year, month_of(month)?, day, [hour, minute, second])
        }
        // Sat Jan  2 04:05:06 2027
        [_, month, day, hour, minute, second, year] => {
            (year, month_of(month)?, day, [hour, minute, second])
        }
        _ => return None,
    };
    let year = match number(year)? {
        year @ 0..70 => year + 2000,
        year @ 70..100 => year + 1900,
        year => year,
    };
    let [day, hour, minute, second] =
        [number(day)?, number(hour)?, number(minute)?, number(second)?];
    if !matches!((month, day, hour, minute, second), (1..=12, 1..=31, 0..24, 0..60, 0..=60)) {
        return None;
    }
    let minutes = (days_since_1970(year, month, day) * 24 + hour) * 60 + minute;
    Some(((minutes - zone_offset_minutes(&text).unwrap_or(0)) * 60 + second) as f64)
}

/// Reads a final `+0100` or `-05:00`.
fn zone_offset_minutes(text: &str) -> Option<i64> {
    let (before, zone) = text.split_at(text.rfind(['+', '-'])?);
    let zone: i16 = zone.replace(':', "").parse().ok().filter(|_| before.contains(':'))?;
    Some(i64::from(zone / 100 * 60 + zone % 100))
}

fn days_since_1970(year: i64, month: i64, day: i64) -> i64 {
    // In a year that starts in March, the leap day comes last and the months follow a formula.
    let (year, month) = if month <= 2 { (year - 1, month + 9) } else { (year, month - 3) };
    year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 719_469
}
