//! Numbers and flags as spreadsheets, scripts and people write them.

use anyhow::{Context, bail, ensure};

const MILLION: u64 = 1_000_000;
/// From here on a spreadsheet saves a number with an exponent and only its first digits.
const ROUNDED_BY_SPREADSHEETS: f64 = 1e11;

/// What is known of the mark in a number such as 1.234 or 1,234.
#[derive(Clone, Copy, Default)]
pub enum DecimalMark {
    /// The user has named it.
    Given(char),
    /// A point is decimal, and a comma could be either.
    #[default]
    LikelyPoint,
    /// A file with semicolons comes from a place where either could be either.
    Unknown,
}

/// Milliseconds, exactly and with no trailing zeros.
pub fn format_ms(nanoseconds: u64) -> String {
    let text = format!("{}.{:06}", nanoseconds / MILLION, nanoseconds % MILLION);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Whether a cell of a column of numbers or flags holds nothing.
pub fn is_missing(cell: &str) -> bool {
    ["", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"]
        .iter()
        .any(|word| cell.eq_ignore_ascii_case(word))
}

pub fn flag(cell: &str) -> anyhow::Result<bool> {
    let is = |words: &[&str]| words.iter().any(|word| cell.eq_ignore_ascii_case(word));
    if is(&["0", "false", "no", "f", "n", "0.0"]) || is_missing(cell) {
        Ok(false)
    } else if is(&["1", "true", "yes", "t", "y", "1.0"]) {
        Ok(true)
    } else {
        bail!("write 1, true or yes, or 0, false or no")
    }
}

/// A count, which may be written as 2.0.
pub fn count(cell: &str, mark: DecimalMark) -> anyhow::Result<u32> {
    let millionths = millionths(cell, mark)?;
    ensure!(millionths.is_multiple_of(MILLION), "it must be a whole number");
    u32::try_from(millionths / MILLION).ok().context("it is too large")
}

/// A number times a million, which makes nanoseconds of milliseconds.
pub fn millionths(cell: &str, mark: DecimalMark) -> anyhow::Result<u64> {
    const TOO_LARGE: &str = "it is too large; times are in milliseconds";
    if let Ok(whole) = cell.parse::<u64>() {
        return whole.checked_mul(MILLION).context(TOO_LARGE);
    }
    ensure!(!cell.starts_with(['-', '−']), "it cannot be negative");
    if cell.contains(['e', 'E'])
        && let Ok(value) = cell.replace(',', ".").parse::<f64>()
    {
        ensure!(
            value < ROUNDED_BY_SPREADSHEETS,
            "its last digits are lost; save the column as a plain number"
        );
        return Ok((value * MILLION as f64).round() as u64);
    }
    let (whole, fraction) = split_decimal(cell.trim_start_matches('+'), mark)?;
    let digits = format!("{}{fraction:0<6.6}", whole.replace(is_group_mark, ""));
    digits.parse().ok().context(TOO_LARGE)
}

fn is_group_mark(character: char) -> bool {
    matches!(character, ',' | '.' | '\'' | '’' | '_') || character.is_whitespace()
}

/// Whether digits stand in groups of three, with one kind of mark between them.
fn is_grouped(text: &str) -> bool {
    let Some(mark) = text.chars().find(|character| is_group_mark(*character)) else { return false };
    let mut groups = text.split(mark);
    groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3)
        && text.split(mark).all(is_digits)
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn split_decimal(text: &str, mark: DecimalMark) -> anyhow::Result<(&str, &str)> {
    let decimal = text.rsplit_once(['.', ',']).filter(|(whole, fraction)| {
        let mark = &text[whole.len()..=whole.len()];
        let is_whole = is_digits(whole) || is_grouped(whole) && !whole.contains(mark);
        is_whole && is_digits(fraction) && text.len() > 1
    });
    match (decimal, is_grouped(text)) {
        (Some(parts), false) => Ok(parts),
        (None, true) => Ok((text, "")),
        (Some(parts @ (whole, fraction)), true) => match mark {
            DecimalMark::Given(mark) => Ok(if text.contains(mark) { parts } else { (text, "") }),
            DecimalMark::LikelyPoint if text.contains('.') => Ok(parts),
            _ => {
                bail!("it could be {whole}{fraction} or a fraction; say which with --decimal-mark")
            }
        },
        (None, false) => bail!("it is not a number"),
    }
}
