//! Errors that name the file, the line and the cause, and are safe to print.

use std::fmt;

use crate::printable;

/// Why rules were refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleError {
    /// The file's name, or the label of text or of rules built in code.
    pub file: String,
    /// The line, counted from 1, where one is at fault.
    pub line: Option<usize>,
    /// What is wrong.
    pub cause: String,
}

impl RuleError {
    /// Makes an error. Characters that could steer a terminal are escaped.
    pub fn new(file: impl AsRef<str>, line: Option<usize>, cause: impl AsRef<str>) -> Self {
        Self { file: printable(file.as_ref()), line, cause: printable(cause.as_ref()) }
    }
}

impl fmt::Display for RuleError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(out, "{}:{line}: {}", self.file, self.cause),
            None => write!(out, "{}: {}", self.file, self.cause),
        }
    }
}

impl std::error::Error for RuleError {}

/// Why text is not a rate, a duration, a pattern or a format's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueError(pub(super) String);

impl fmt::Display for ValueError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for ValueError {}

/// Past this, notes are not worked out or kept.
pub(super) const MAX_NOTES: usize = 1000;

/// Where several files are parsed as one, the lines of each are numbered from a multiple of this.
pub(super) const LINES_PER_FILE: usize = 2 * super::bounds::MAX_FILE_BYTES as usize;

/// An error or a note that does not know its file yet.
#[derive(Debug)]
pub(super) struct Fault {
    pub line: Option<usize>,
    pub cause: String,
    /// Whether a note tells of something that its author is unlikely to have meant.
    pub is_slip: bool,
}

impl Fault {
    pub fn at(line: usize, cause: impl Into<String>) -> Self {
        let (line, cause) = (Some(line), cause.into());
        Self { line, cause, is_slip: false }
    }

    pub fn whole(cause: impl Into<String>) -> Self {
        let cause = cause.into();
        Self { line: None, cause, is_slip: false }
    }

    pub fn slip(self) -> Self {
        Self { is_slip: true, ..self }
    }

    /// Names its file, which is one of the `origins` that were parsed as one.
    pub fn locate(self, origins: &[&str]) -> RuleError {
        match self.line.and_then(|line| Some((origins.get(line / LINES_PER_FILE)?, line))) {
            Some((origin, line)) => RuleError::new(origin, Some(line % LINES_PER_FILE), self.cause),
            None => RuleError::new(origins.join(", "), None, self.cause),
        }
    }
}

/// A user's text for a message: quoted, escaped, and cut short if it is long.
pub(super) fn quoted(text: &str) -> String {
    const SHOWN_CHARACTERS: usize = 120;
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The known name that `unknown` is most likely a slip for.
pub(super) fn nearest<'a>(unknown: &str, known: &[&'a str]) -> Option<&'a str> {
    const LONGEST_SLIP_BYTES: usize = 100;
    if unknown.len() > LONGEST_SLIP_BYTES {
        return None;
    }
    let unknown = unknown.to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&unknown, &name.to_lowercase());
    known
        .iter()
        .map(|name| (likeness(name), *name))
        .filter(|(score, _)| *score >= 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// Says that a name is unknown, and what would be right.
pub(super) fn unknown(what: &str, name: &str, known: &[&str]) -> String {
    let advice = match nearest(name, known) {
        Some(right) => format!("did you mean `{right}`?"),
        None => format!("expected one of: {}", known.join(", ")),
    };
    format!("unknown {what} {}; {advice}", quoted(name))
}
