//! Telling whether another guard's refusal came out of a piece of work.
//!
//! The work's error may be of any type, and may hold the refusal at any depth, so it cannot be
//! searched. But a refusal that the work made and has not dropped is one that it has handed on.

use std::cell::Cell;

thread_local! {
    /// Refusals made on this thread, less those dropped on it.
    static LIVE: Cell<isize> = const { Cell::new(0) };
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

/// Runs `work`, and gives the refusals that it made less those that it dropped.
#[inline(always)]
pub(super) fn count_change<R>(work: impl FnOnce() -> R) -> (R, isize) {
    let before = LIVE.get();
    (work(), LIVE.get().wrapping_sub(before))
}

/// Runs `work`, and tells whether a refusal came out of it.
#[inline(always)]
pub(super) fn watch<R>(work: impl FnOnce() -> R) -> (R, bool) {
    let (result, change) = count_change(work);
    (result, change > 0)
}
