//! Text on its way to a terminal.

use std::fmt::Display;
use std::io::{self, Write};

pub use resilience::printable;

/// Writes one printable line to standard error. If that is closed there is nobody left to tell.
pub fn warn(line: impl Display) {
    let line = printable(&line.to_string());
    // The test harness hides only what this macro prints.
    if cfg!(test) { eprintln!("{line}") } else { _ = writeln!(io::stderr(), "{line}") }
}

/// Whether the reader of standard output has gone, as `head` does when it has enough.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// A count with its noun: "1 rule", "2 rules".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
