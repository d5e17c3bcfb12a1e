//! State behind a lock, which a forked child must not inherit.

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::os::fork_depth;

/// No caller's code runs under the locks of this module's users, so a panic leaves nothing half-done.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A `static` that starts afresh in a forked child, which has none of its parent's threads, and may
/// have been given a lock that one of them held.
pub(crate) struct PerProcess<T>(AtomicPtr<(u32, T)>);

impl<T: Default + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub(crate) fn get(&'static self) -> &'static T {
        loop {
            // Acquire pairs with the exchange below.
            let seen = self.0.load(Acquire);
            // SAFETY: the pointer is null, or comes from a box that is never freed.
            if let Some((depth, value)) = unsafe { seen.as_ref() }
                && *depth == fork_depth()
            {
                return value;
            }
            // The loser of this race, which is run once in a process, leaks its empty value.
            let fresh = Box::into_raw(Box::new((fork_depth(), T::default())));
            _ = self.0.compare_exchange(seen, fresh, AcqRel, Acquire);
        }
    }
}
