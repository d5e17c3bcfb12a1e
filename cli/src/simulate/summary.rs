//! What became of each resource's calls. The engine's own statistics will not do, since they go
//! when an idle resource is reclaimed.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use resilience::{Outcome, Reason, Stats};

use super::replay::Verdict;
use crate::table::Align::{Left, Right};
use crate::table::{Table, duration_cell, refusals_cell};
use crate::text::printable;

/// Later resources share one more row, so that memory stays bounded.
const MAX_ROWS: usize = 50_000;

#[derive(Default)]
struct Row {
    admitted: u64,
    refused: [u64; Reason::ALL.len()],
    failed: u64,
    timed_out: u64,
    longest_wait_ns: u64,
    openings: u64,
}

#[derive(Default)]
pub struct Summary {
    positions: HashMap<Box<str>, usize>,
    rows: Vec<Row>,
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

    pub fn count_entry(&mut self, row: usize, verdict: Verdict) {
        let row = &mut self.rows[row];
        match verdict {
            Ok(wait_ns) => {
                row.admitted += 1;
                row.longest_wait_ns = row.longest_wait_ns.max(wait_ns);
            }
            Err(reason) => row.refused[reason as usize] += 1,
        }
    }

    pub fn count_exit(&mut self, row: usize, outcome: Outcome) {
        self.rows[row].failed += u64::from(outcome == Outcome::Failure);
        self.rows[row].timed_out += u64::from(outcome == Outcome::Timeout);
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
        let rows = named.into_iter().map(|(name, row)| {
            let refused: u64 = row.refused.iter().sum();
            let calls = row.admitted + refused;
            let counts = [calls, row.admitted, refused, row.failed, row.timed_out, row.openings];
            [name.to_owned()].into_iter().chain(counts.map(|count| count.to_string())).chain([
                duration_cell(Duration::from_nanos(row.longest_wait_ns)),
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
        for remark in crate::report::rule_remarks(stats) {
            writeln!(out, "{}", printable(&remark))?;
        }
        Ok(())
    }
}
