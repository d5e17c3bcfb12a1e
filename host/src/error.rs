//! What can go wrong, and the refusal of a call.

use std::ffi::CStr;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use resilience_core::engine::{Reason, Refusal};

use crate::Guard;
use crate::call::live_refusals::Live;
use crate::rules::RuleError;

/// Any error of this crate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// A rule refused the call.
    Rejected(Rejected),
    /// Rules were not accepted. Nothing has changed.
    Rules(RuleError),
    /// A table is full. The text names the option that sizes it.
    Capacity(String),
    /// An option or a name is not valid.
    Invalid(String),
    /// The shared segment cannot be used.
    Segment(String),
    /// Another agent already leases for the segment.
    Conflict(String),
    /// Another process has held the writers' lock for too long. It may be stopped.
    Busy,
    /// The engine cannot be used.
    Fault(Fault),
}

impl Error {
    /// The refusal, if that is what this is.
    pub fn rejected(&self) -> Option<&Rejected> {
        match self {
            Self::Rejected(rejected) => Some(rejected),
            _ => None,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(rejected) => rejected.fmt(out),
            Self::Rules(error) => error.fmt(out),
            Self::Capacity(cause)
            | Self::Invalid(cause)
            | Self::Segment(cause)
            | Self::Conflict(cause) => out.write_str(cause),
            Self::Busy => out
                .write_str("another writer still holds the engine's lock; is its process stopped?"),
            Self::Fault(fault) => fault.fmt(out),
        }
    }
}

impl std::error::Error for Error {}

impl From<RuleError> for Error {
    fn from(error: RuleError) -> Self {
        Self::Rules(error)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// Why an engine can decide nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
// A narrower one would be spliced into the word that it shares with a permit in a `Result`.
#[repr(usize)]
pub enum Fault {
    /// It has been closed.
    Closed,
    /// It was opened only to be looked at.
    ReadOnly,
    /// Something other than this library has written to its segment.
    Damaged,
    /// Its segment has no room for this process.
    TooManyProcesses,
    /// The system would not give this process the file lock that shows it to be alive.
    NoLifeLock,
}

impl Fault {
    /// What happened, in words.
    pub const fn message(self) -> &'static str {
        match self {
            Self::Closed => "the engine is closed",
            Self::ReadOnly => "the engine is open for reading only",
            Self::Damaged => "the shared segment is damaged; stop its processes and remove it",
            Self::TooManyProcesses => {
                "the shared segment has no room for another process; create it with a larger `processes` option"
            }
            Self::NoLifeLock => {
                "cannot open or lock the shared segment's file, by which a process shows that it is alive"
            }
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.message())
    }
}

impl std::error::Error for Fault {}

/// Why [`Guard::admit`] did not admit a call, as a plain value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declined {
    /// A rule refused it.
    Refused(Refusal),
    /// No rule was asked.
    Fault(Fault),
}

/// A refused call.
#[derive(Clone)]
pub struct Rejected {
    pub(crate) guard: Guard,
    pub(crate) refusal: Refusal,
    cause: Option<Arc<Cause>>,
    _live: Live,
}

/// The error that a refused retry was to follow, in words: its type need not be one that can be kept.
#[derive(Debug)]
struct Cause(String);

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Cause {}

impl Rejected {
    #[inline]
    pub(crate) fn new(guard: Guard, refusal: Refusal) -> Self {
        Self { guard, refusal, cause: None, _live: Live::new() }
    }

    pub(crate) fn set_cause(&mut self, cause: String) {
        self.cause = Some(Arc::new(Cause(cause)));
    }

    /// The kind of rule that refused it.
    pub fn reason(&self) -> Reason {
        self.refusal.reason
    }

    /// When to try again. See [`Refusal::retry_after_ns`] for when there is no such time.
    pub fn retry_after(&self) -> Option<Duration> {
        self.refusal.retry_after_ns().map(Duration::from_nanos)
    }

    /// Why a refusal for this reason may have no retry time, where the reason alone would mislead.
    pub const fn why_no_retry_time(reason: Reason) -> Option<&'static CStr> {
        match reason {
            Reason::Limit => {
                Some(c"the limit is zero, or the call costs more than it can ever admit")
            }
            _ => None,
        }
    }

    /// The resource that was called.
    pub fn resource(&self) -> &str {
        self.guard.resource()
    }

    /// The rule's name. `None` for an operator's force, and if a reload has since removed the rule.
    pub fn rule(&self) -> Option<String> {
        self.guard.label(self.refusal.rule).map(|(name, _)| name)
    }

    /// The rule's own message, if it has one.
    pub fn message(&self) -> Option<String> {
        self.guard
            .label(self.refusal.rule)
            .map(|(_, message)| message)
            .filter(|text| !text.is_empty())
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?} refused ({})", self.resource(), self.reason())?;
        if let Some((name, message)) = self.guard.label(self.refusal.rule) {
            write!(out, " by rule {name:?}")?;
            if !message.is_empty() {
                write!(out, ": {message:?}")?;
            }
        }
        if let Some(wait) = self.retry_after() {
            return write!(out, "; retry after {wait:.3?}");
        }
        let why = Self::why_no_retry_time(self.reason());
        why.map_or(Ok(()), |why| write!(out, "; {}", why.to_string_lossy()))
    }
}

impl fmt::Debug for Rejected {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            Some(cause) => write!(out, "Rejected({self}, after {cause})"),
            None => write!(out, "Rejected({self})"),
        }
    }
}

impl std::error::Error for Rejected {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}
