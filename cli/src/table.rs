//! Tables of text, for printing and for `top`.

use std::io::{self, Write};
use std::time::Duration;

use resilience::Reason;
use unicode_width::UnicodeWidthStr;

use crate::text::printable;

/// One long name should not push every other row's figures off the screen.
const MAX_PADDED_WIDTH: usize = 48;
pub const GAP: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

/// Its cells are printable, whatever was put in.
pub struct Table {
    pub columns: &'static [(&'static str, Align)],
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(
        columns: &'static [(&'static str, Align)],
        rows: impl IntoIterator<Item: IntoIterator<Item = String>>,
    ) -> Self {
        let rows = rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell)));
        Self { columns, rows: rows.map(Vec::from_iter).collect() }
    }

    pub fn rows(&self) -> &[Vec<String>] {
        &self.rows
    }

    pub fn widths(&self) -> Vec<usize> {
        let width = |(at, (title, _)): (usize, &(&str, Align))| {
            let cells = self.rows.iter().map(|row| row[at].width().min(MAX_PADDED_WIDTH));
            cells.fold(title.len(), usize::max)
        };
        self.columns.iter().enumerate().map(width).collect()
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let widths = self.widths();
        let titles = self.columns.iter().map(|(title, _)| title.to_string()).collect();
        for row in [&titles].into_iter().chain(&self.rows) {
            let mut line = String::new();
            for ((cell, width), (_, align)) in row.iter().zip(&widths).zip(self.columns) {
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                line += &match align {
                    Align::Left => format!("{cell}{padding}{:GAP$}", ""),
                    Align::Right => format!("{padding}{cell}{:GAP$}", ""),
                };
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// The cell of a value that does not exist.
pub fn or_dash(cell: Option<String>) -> String {
    cell.filter(|text| !text.is_empty()).unwrap_or_else(|| "-".to_owned())
}

/// Refusals by reason, the most frequent first: "limit 12, breaker 3".
pub fn refusals_cell(count: impl Fn(Reason) -> u64) -> String {
    let mut reasons = Reason::ALL.map(|reason| (reason, count(reason)));
    reasons.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let seen = reasons.iter().filter(|(_, count)| *count > 0);
    let words: Vec<_> = seen.map(|(reason, count)| format!("{reason} {count}")).collect();
    or_dash(Some(words.join(", ")))
}

/// A duration to two or three digits, in ASCII.
pub fn duration_cell(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    let (value, unit) = match seconds {
        0.0 => return "0".to_owned(),
        ..1e-3 => (seconds * 1e6, "us"),
        ..1.0 => (seconds * 1e3, "ms"),
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        _ => (seconds / 3600.0, "h"),
    };
    format!("{value:.*}{unit}", usize::from(value < 10.0))
}
