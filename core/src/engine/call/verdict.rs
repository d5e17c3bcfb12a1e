//! What the engine answers.

use core::fmt;

use crate::Denied;
use crate::engine::PermitId;

/// An admitted call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "an admitted call must exit"]
pub struct Admission {
    /// What ends the call.
    pub permit: PermitId,
    /// How long to wait before starting the work.
    pub wait_ns: u64,
    /// How long the work may take once the wait is over. Zero if no rule says.
    pub timeout_ns: u64,
}

/// The kind of rule that refused a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum Reason {
    /// The origin is not allowed.
    Access,
    /// The service is overloaded.
    System,
    /// A breaker is open, or its probes are all out.
    Breaker,
    /// Too many calls are in flight.
    Bulkhead,
    /// Calls come too fast.
    Limit,
    /// One of the engine's own tables is full.
    Capacity,
    /// The server has been refusing calls, or has asked for a pause.
    Throttle,
}

impl Reason {
    /// Every reason, in order.
    pub const ALL: [Self; 7] = [
        Self::Access,
        Self::System,
        Self::Breaker,
        Self::Bulkhead,
        Self::Limit,
        Self::Capacity,
        Self::Throttle,
    ];

    /// The reverse of `as u32`. The compiler makes nothing of this search.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(crate) fn numbered(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|reason| *reason as u32 == number)
    }

    /// The reason as rule files and metrics spell it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Access => "access",
            Self::System => "system",
            Self::Breaker => "breaker",
            Self::Bulkhead => "bulkhead",
            Self::Limit => "limit",
            Self::Capacity => "capacity",
            Self::Throttle => "throttle",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// A refused call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The kind of rule.
    pub reason: Reason,
    /// The rule's id. Zero for an operator's force and for a full table that no rule owns.
    pub rule: u32,
    pub(crate) denied: Denied,
}

impl Refusal {
    /// A refusal because a table is full.
    pub const fn capacity() -> Self {
        Self { reason: Reason::Capacity, rule: 0, denied: Denied::after(crate::limits::SECOND_NS) }
    }

    /// When to try again. `None` if no time can be given: the cost can never fit, the origin is
    /// barred, a breaker is forced open, or a bulkhead waits for other calls to end.
    pub const fn retry_after_ns(&self) -> Option<u64> {
        self.denied.retry_after_ns()
    }
}

/// Why a call was not admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// A tag in a refusal's spare bits is compared along with unset ones, which Valgrind reports.
#[cfg_attr(feature = "hosted", repr(u64))]
pub enum EnterError {
    /// A rule refused it.
    Refused(Refusal),
    /// The resource was never installed, or has been retired.
    Gone,
    /// Something else has written to the engine's memory.
    Damaged,
}

/// Why a permit was not accepted. Nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitError {
    /// It has already ended, or is not one of this engine's.
    Stale,
    /// It belongs to another process, as one that a forked child inherits does.
    Foreign,
}

impl fmt::Display for EnterError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => write!(formatter, "refused: {}", refusal.reason),
            Self::Gone => formatter.write_str("the resource does not exist"),
            Self::Damaged => formatter.write_str("the engine's memory is damaged"),
        }
    }
}

impl fmt::Display for ExitError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Stale => "the permit has already ended, or is not this engine's",
            Self::Foreign => "the permit belongs to another process",
        })
    }
}

impl core::error::Error for EnterError {}
impl core::error::Error for ExitError {}
