//! The whole protected call: fallback ( retry ( admission ( timeout ( the work ) ) ) ).

#[cfg(feature = "tokio")]
mod asynchronous;
mod blocking;
mod pooled;
mod run;

use std::fmt;
use std::time::Duration;

#[cfg(feature = "tokio")]
pub use asynchronous::AsyncProtected;
pub use blocking::Protected;

use crate::{Engine, Error, Rejected};

const TIMED_OUT: &str = "the call timed out";

/// Why a protected call gave no value.
#[derive(Debug)]
pub enum CallError<E> {
    /// A rule refused the last attempt. If that was a retry, its
    /// [`source`](std::error::Error::source) tells of the error before it.
    Rejected(Rejected),
    /// The work's own error, from the last attempt.
    Failed(E),
    /// The time ran out. Pooled work may still be running.
    TimedOut,
    /// The engine cannot be used.
    Engine(Error),
}

impl<E> From<Error> for CallError<E> {
    fn from(error: Error) -> Self {
        match error {
            Error::Rejected(rejected) => Self::Rejected(rejected),
            error => Self::Engine(error),
        }
    }
}

impl<E: fmt::Display> fmt::Display for CallError<E> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(rejected) => rejected.fmt(out),
            Self::Failed(error) => error.fmt(out),
            Self::TimedOut => out.write_str(TIMED_OUT),
            Self::Engine(error) => error.fmt(out),
        }
    }
}

impl<E: std::error::Error> std::error::Error for CallError<E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Rejected(rejected) => rejected.source(),
            Self::Failed(error) => error.source(),
            Self::TimedOut | Self::Engine(_) => None,
        }
    }
}

/// What the work is told of the attempt that it is making.
#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a> {
    engine: &'a Engine,
    number: u32,
    deadline_ns: Option<u64>,
}

impl<'a> Attempt<'a> {
    #[inline]
    fn begin(engine: &'a Engine, number: u32, timeout_ns: u64, deadline_ns: Option<u64>) -> Self {
        let timeout_at_ns = (timeout_ns != 0).then(|| engine.now_ns().saturating_add(timeout_ns));
        Self { engine, number, deadline_ns: timeout_at_ns.into_iter().chain(deadline_ns).min() }
    }

    /// Which attempt this is, from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The time left until the rule's timeout or the caller's deadline, whichever is first. Give it
    /// to the socket or client that the work uses. `None` if there is neither.
    pub fn remaining(&self) -> Option<Duration> {
        remaining(self.engine, self.deadline_ns)
    }
}

#[inline]
fn remaining(engine: &Engine, deadline_ns: Option<u64>) -> Option<Duration> {
    deadline_ns.map(|deadline_ns| Duration::from_nanos(deadline_ns.saturating_sub(engine.now_ns())))
}

/// Keeps a future from being taken for the result of work, which would count as a success before
/// anything had been done. A future has both implementations, so the compiler cannot choose, and
/// its error shows this name.
///
/// ```compile_fail,E0283
/// # fn call(guard: resilience::Guard) {
/// let unguarded = guard.call().run(|_| Ok::<_, ()>(async { 1 }));
/// # }
/// ```
pub trait FuturesNeedCallAsync<Choice> {}

impl<T> FuturesNeedCallAsync<()> for T {}
impl<T: Future> FuturesNeedCallAsync<u8> for T {}
