//! Telling whether another guard's refusal came out of a piece of work.
//!
//! The work's error may be of any type, and may hold the refusal at any depth, so it cannot be
//! searched. But a refusal that the work made and has not dropped is one that it has handed on.
//!
//! [`CallError::TimedOut`](crate::CallError) has no part whose drop could be seen. So work that fails
//! after it was given one, by a call that never began, is taken to have handed that on.

use std::cell::Cell;

use crate::Ending;

/// What a call that was too late to begin adds to the count, which refusals never reach.
const TOO_LATE: i64 = 1 << 40;

thread_local! {
    /// Refusals made on this thread, less those dropped on it, and [`TOO_LATE`] for each such call.
    static LIVE: Cell<i64> = const { Cell::new(0) };
}

/// The part of a [`Rejected`](crate::Rejected) that is counted.
pub(crate) struct Live(());

impl Live {
    #[inline]
    pub(crate) fn new() -> Self {
        LIVE.set(LIVE.get().wrapping_add(1));
        Self(())
    }
}

impl Clone for Live {
    fn clone(&self) -> Self {
        Self::new()
    }
}

impl Drop for Live {
    #[inline]
    fn drop(&mut self) {
        LIVE.set(LIVE.get().wrapping_sub(1));
    }
}

/// Notes that this thread's code is told of a call whose deadline passed before it could begin.
pub(super) fn note_too_late() {
    LIVE.set(LIVE.get().wrapping_add(TOO_LATE));
}

/// Runs `work`, and gives the change that it made to the count. Work further out sees none of its
/// late calls, unless the caller notes them again.
#[inline(always)]
pub(super) fn watch<R>(work: impl FnOnce() -> R) -> (R, i64) {
    let before = LIVE.get();
    let (result, change) = (work(), LIVE.get().wrapping_sub(before));
    if change != 0 {
        LIVE.set(before.wrapping_add(refusals_in(change)));
    }
    (result, change)
}

const fn refusals_in(change: i64) -> i64 {
    change.wrapping_add(TOO_LATE / 2).rem_euclid(TOO_LATE) - TOO_LATE / 2
}

/// How work ended that made this change and failed, if an inner call is to blame.
pub(super) const fn ending_of(change: i64) -> Option<Ending> {
    if refusals_in(change) > 0 {
        Some(Ending::InnerRefusal)
    } else if change > 0 {
        Some(Ending::InnerDeadline)
    } else {
        None
    }
}
