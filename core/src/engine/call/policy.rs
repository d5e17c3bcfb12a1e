//! How an attempt counts and what follows it. Every language reports facts, and does as it is told.

use crate::Outcome;

/// A caller that gives up after this many times the length of a slow success has met a hang.
const HANG_FACTOR: u64 = 3;
/// Any thread may be paused for this long, however quick the dependency is.
const SHORTEST_HANG_NS: u64 = 5_000_000;
/// Callers that may give up with no success between them, before that counts against a resource.
const FREE_GIVE_UPS: u64 = 10;
/// A cancellation may be a deadline that the library was not given, or mere impatience. It is taken
/// for a deadline once cancelled calls have waited this long in all.
const CANCELLED_WAITS_NS: u64 = 10_000_000_000;
/// A burst of impatient callers gives up all at once, so a hang must also have lasted this long.
const SHORTEST_SILENCE_NS: u64 = 10_000_000_000;

/// What became of an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The work returned a value.
    Returned,
    /// The work raised an error, or returned a result that the code calls bad.
    Raised,
    /// The work raised an error that the code ignores.
    Ignored,
    /// The server declined the work in a way that says nothing of its health, as with 429.
    Declined,
    /// Another guard's refusal came out of the work.
    InnerRefusal,
    /// The work made another guard's call, whose deadline passed before it could begin, and let that
    /// error out.
    InnerDeadline,
    /// The timeout rule's time ran out, or that of the work's own client.
    TimedOut,
    /// The caller's deadline passed.
    Deadline,
    /// The caller cancelled the call, or dropped its permit or its future.
    Cancelled,
    /// A server's client disconnected before its response had ended.
    ClientLeft,
    /// The work never began: it was refused, or time ran out first.
    NotStarted,
}

/// What the code around a call knows when an attempt is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    /// What became of it.
    pub ending: Ending,
    /// Whether the code says that the work may be repeated after this.
    pub is_safe_to_retry: bool,
    /// Whether there is a fallback to run.
    pub has_fallback: bool,
    /// Whether the work goes on without its caller, and so must keep its seats.
    pub is_still_running: bool,
    /// Whether the server refused it for its load, as with 429 or 503.
    pub is_pushed_back: bool,
    /// Attempts so far, this one included.
    pub attempts: u32,
    /// The pause that the server asked for, or zero.
    pub retry_after_ns: u64,
    /// The time left until the caller's deadline.
    pub remaining_ns: Option<u64>,
}

impl Facts {
    /// A first attempt, with no retry, fallback or deadline.
    pub const fn new(ending: Ending) -> Self {
        Self {
            ending,
            is_safe_to_retry: false,
            has_fallback: false,
            is_still_running: false,
            is_pushed_back: false,
            attempts: 1,
            retry_after_ns: 0,
            remaining_ns: None,
        }
    }
}

/// How long an attempt's work has run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    /// The time since it began. Zero if it has not.
    pub elapsed_ns: u64,
    /// What its timeout rule allows. Zero if it has none.
    pub timeout_ns: u64,
}

/// What a resource's earlier calls say of a healthy one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    /// None has succeeded.
    NoSuccess {
        /// Calls whose callers gave up.
        give_ups: u64,
        /// The sum of their [`Timing::unseen_deadline_ns`].
        cancelled_ns: u64,
    },
    /// Some have.
    Successes {
        /// The time within which 99 in 100 of them did.
        p99_ns: u64,
        /// The silence that this call is part of. It is empty if the call ended too soon to tell.
        silence: Silence,
    },
}

/// The calls since a resource's last success whose callers gave up after more than its median time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Silence {
    /// How many came before this one. The count stops at 15.
    pub give_ups: u64,
    /// The time since the first of them.
    pub lasted_ns: u64,
}

/// What the caller does after an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Hand over the attempt's value or error.
    Return,
    /// Pause, and make another attempt.
    Retry {
        /// For how long.
        pause_ns: u64,
    },
    /// Run the fallback.
    FallBack,
}

/// How an attempt counts, and what follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    /// What breakers and statistics are told.
    pub outcome: Outcome,
    /// What the caller does.
    pub next: Next,
}

impl Decision {
    /// Decides from the facts. The rest is asked for only where it matters: `history` when a caller
    /// has given up, and `retry` when the work may be repeated. That gives the pause, if the retry
    /// rule and its budget allow another attempt.
    pub fn of(
        facts: Facts,
        timing: Timing,
        history: impl FnOnce() -> History,
        retry: impl FnOnce() -> Option<u64>,
    ) -> Self {
        // Work that was given the time left fails with an error of its own when that runs out.
        // So does an inner call that inherited it.
        let is_timeout_spent = (1..=timing.elapsed_ns).contains(&timing.timeout_ns);
        let ending = match facts.ending {
            Ending::Raised | Ending::InnerDeadline if facts.remaining_ns == Some(0) => {
                Ending::Deadline
            }
            Ending::InnerDeadline if is_timeout_spent => Ending::TimedOut,
            ending => ending,
        };
        let outcome = match ending {
            Ending::NotStarted => Outcome::Neutral,
            _ if (1..timing.elapsed_ns).contains(&timing.timeout_ns) => Outcome::Timeout,
            Ending::Returned => Outcome::Success,
            Ending::Raised => Outcome::Failure,
            Ending::Ignored | Ending::Declined | Ending::InnerRefusal | Ending::InnerDeadline => {
                Outcome::Neutral
            }
            Ending::TimedOut => Outcome::Timeout,
            Ending::Deadline | Ending::Cancelled | Ending::ClientLeft => {
                if is_hang(ending, timing, history) { Outcome::Timeout } else { Outcome::Neutral }
            }
        };
        let last_resort = if facts.has_fallback { Next::FallBack } else { Next::Return };
        let next = match ending {
            Ending::Returned | Ending::Ignored | Ending::Cancelled | Ending::ClientLeft => {
                Next::Return
            }
            Ending::InnerRefusal
            | Ending::InnerDeadline
            | Ending::Deadline
            | Ending::NotStarted => last_resort,
            Ending::Raised | Ending::Declined | Ending::TimedOut => {
                let pause_ns = facts.is_safe_to_retry.then(retry).flatten();
                pause_ns.map_or(last_resort, |pause_ns| Next::Retry { pause_ns })
            }
        };
        Self { outcome, next }
    }
}

/// Whether a caller that gave up had met a hang, and was not merely impatient.
fn is_hang(ending: Ending, timing: Timing, history: impl FnOnce() -> History) -> bool {
    let Timing { elapsed_ns, timeout_ns } = timing;
    if elapsed_ns == 0 {
        return false;
    }
    if timeout_ns != 0 && elapsed_ns > timeout_ns / 2 {
        return true;
    }
    match history() {
        History::NoSuccess { give_ups, cancelled_ns } => {
            let is_unseen_deadline =
                ending == Ending::Cancelled && cancelled_ns >= CANCELLED_WAITS_NS;
            give_ups >= FREE_GIVE_UPS && (ending == Ending::Deadline || is_unseen_deadline)
        }
        History::Successes { p99_ns, silence } => {
            elapsed_ns > p99_ns.saturating_mul(HANG_FACTOR).max(SHORTEST_HANG_NS)
                || silence.give_ups >= FREE_GIVE_UPS && silence.lasted_ns >= SHORTEST_SILENCE_NS
        }
    }
}
