//! What became of each resource's calls. The engine's own statistics will not do, since they go
//! when an idle resource is reclaimed.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use resilience::primitives::histogram::{BINS, bin_of, quantile_ns};
use resilience::{Outcome, Priority, Reason, Stats};

use super::replay::Verdict;
use super::server::Answer;
use crate::table::Align::{Left, Right};
use crate::table::{Table, duration_cell, or_dash, refusals_cell};
use crate::text::printable;

/// Later resources share one more row, so that memory stays bounded.
const MAX_ROWS: usize = 50_000;

/// The calls of one priority.
#[derive(Default)]
struct Level {
    admitted: u64,
    refused: u64,
    longest_wait_ns: u64,
}

#[derive(Default)]
struct Row {
    levels: [Level; Priority::ALL.len()],
    refused: [u64; Reason::ALL.len()],
    failed: u64,
    timed_out: u64,
    openings: u64,
    good: u64,
    late: u64,
    /// A histogram, or empty if no server has answered.
    latencies: Vec<u64>,
}

#[derive(Default)]
pub struct Summary {
    positions: HashMap<Box<str>, usize>,
    rows: Vec<Row>,
    /// The times of the first call and the last.
    span_ns: Option<(u64, u64)>,
}

impl Summary {
    /// Rows are numbered from zero, in the order of their first calls.
    pub fn row_of(&mut self, resource: &str) -> usize {
        if let Some(row) = self.positions.get(resource) {
            return *row;
        }
        let row = self.positions.len();
        if row < MAX_ROWS {
            self.positions.insert(resource.into(), row);
        }
        self.rows.resize_with(row + 1, Row::default);
        row
    }

    pub fn resources(&self) -> impl Iterator<Item = &str> {
        self.positions.keys().map(|name| &**name)
    }

    pub fn count_entry(
        &mut self,
        row: usize,
        priority: Priority,
        arrival_ns: u64,
        verdict: Verdict,
    ) {
        let (_, last_ns) = self.span_ns.get_or_insert((arrival_ns, arrival_ns));
        *last_ns = arrival_ns.max(*last_ns);
        let row = &mut self.rows[row];
        let level = &mut row.levels[priority as usize];
        match verdict {
            Ok(wait_ns) => {
                level.admitted += 1;
                level.longest_wait_ns = level.longest_wait_ns.max(wait_ns);
            }
            Err(reason) => {
                level.refused += 1;
                row.refused[reason as usize] += 1;
            }
        }
    }

    pub fn count_exit(&mut self, row: usize, outcome: Outcome) {
        self.rows[row].failed += u64::from(outcome == Outcome::Failure);
        self.rows[row].timed_out += u64::from(outcome == Outcome::Timeout);
    }

    pub fn count_answer(&mut self, row: usize, answer: Answer) {
        let row = &mut self.rows[row];
        row.good += u64::from(answer.is_good);
        row.late += u64::from(answer.is_late);
        row.latencies.resize(BINS, 0);
        row.latencies[bin_of(answer.latency_ns)] += 1;
    }

    pub fn count_opening(&mut self, resource: &str) {
        let row = self.row_of(resource);
        self.rows[row].openings += 1;
    }

    pub fn write(&self, stats: &Stats, out: &mut impl Write) -> io::Result<()> {
        let mut named: Vec<_> =
            self.positions.iter().map(|(name, row)| (&**name, &self.rows[*row])).collect();
        named.sort_unstable_by_key(|(name, _)| *name);
        named.extend(self.rows.get(MAX_ROWS).map(|row| ("(all others)", row)));
        let rows = named.iter().map(|&(name, row)| {
            let refused: u64 = row.refused.iter().sum();
            let admitted: u64 = row.levels.iter().map(|level| level.admitted).sum();
            let longest_wait_ns = row.levels.iter().map(|level| level.longest_wait_ns).max();
            let counts =
                [admitted + refused, admitted, refused, row.failed, row.timed_out, row.openings];
            [name.to_owned()].into_iter().chain(counts.map(|count| count.to_string())).chain([
                duration_cell(Duration::from_nanos(longest_wait_ns.unwrap_or_default())),
                refusals_cell(|reason| row.refused[reason as usize]),
            ])
        });
        let columns = &[
            ("RESOURCE", Left),
            ("CALLS", Right),
            ("ADMITTED", Right),
            ("REFUSED", Right),
            ("FAILED", Right),
            ("TIMEOUTS", Right),
            ("OPENED", Right),
            ("MAX-WAIT", Right),
            ("REFUSED BY", Left),
        ];
        Table::new(columns, rows).write(out)?;
        write_levels(&named, out)?;
        if self.rows.iter().any(|row| !row.latencies.is_empty()) {
            writeln!(out)?;
            self.write_answers(&named, out)?;
        }
        for remark in crate::report::rule_remarks(stats) {
            writeln!(out, "{}", printable(&remark))?;
        }
        Ok(())
    }

    fn write_answers(&self, named: &[(&str, &Row)], out: &mut impl Write) -> io::Result<()> {
        let (first_ns, last_ns) = self.span_ns.unwrap_or_default();
        let seconds = Duration::from_nanos(last_ns - first_ns).as_secs_f64();
        let rows = named.iter().map(|&(name, row)| {
            let goodput = (seconds > 0.0).then(|| format!("{:.1}", row.good as f64 / seconds));
            let quantile = |percent: u32| {
                let time = quantile_ns(&row.latencies, percent * 10_000_000);
                or_dash(time.map(Duration::from_nanos).map(duration_cell))
            };
            let [good, late] = [row.good, row.late].map(|count| count.to_string());
            [name.to_owned(), good, late, or_dash(goodput), quantile(50), quantile(99)]
        });
        let columns = &[
            ("RESOURCE", Left),
            ("IN-TIME", Right),
            ("LATE", Right),
            ("GOODPUT/S", Right),
            ("P50", Right),
            ("P99", Right),
        ];
        Table::new(columns, rows).write(out)
    }
}

/// A table of the resources that were called with several priorities, if there are any.
fn write_levels(named: &[(&str, &Row)], out: &mut impl Write) -> io::Result<()> {
    let mut rows = Vec::new();
    for &(name, row) in named {
        let levels = Priority::ALL.into_iter().zip(&row.levels);
        let called =
            Vec::from_iter(levels.filter(|(_, level)| level.admitted + level.refused != 0));
        if called.len() > 1 {
            rows.extend(called.into_iter().map(|(priority, level)| {
                let [admitted, refused] = [level.admitted, level.refused].map(|n| n.to_string());
                let wait = duration_cell(Duration::from_nanos(level.longest_wait_ns));
                [name.to_owned(), priority.to_string(), admitted, refused, wait]
            }));
        }
    }
    if rows.is_empty() {
        return Ok(());
    }
    let columns = &[
        ("RESOURCE", Left),
        ("PRIORITY", Left),
        ("ADMITTED", Right),
        ("REFUSED", Right),
        ("MAX-WAIT", Right),
    ];
    writeln!(out)?;
    Table::new(columns, rows).write(out)
}
