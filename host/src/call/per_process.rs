//! State behind a lock, which a forked child must not inherit.

use std::hint::spin_loop;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use crate::os::fork_depth;

/// No caller's code runs under the locks of this module's users, so a panic leaves nothing half-done.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The lock if it is free within a few microseconds, for a caller that must never wait for a thread.
pub(crate) fn lock_if_soon<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    const TRIES: usize = 32;
    const PAUSES_IN_A_TRY: usize = 8;
    for _ in 0..TRIES {
        match mutex.try_lock() {
            Ok(guard) => return Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => return Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => (0..PAUSES_IN_A_TRY).for_each(|_| spin_loop()),
        }
    }
    None
}

/// A value that starts afresh in a forked child, which has none of its parent's threads, and may
/// have been given a lock that one of them held. The parent's value is never dropped there.
pub(crate) struct PerProcess<T>(AtomicPtr<(u32, T)>);

impl<T: Default + Send + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub(crate) fn get(&self) -> &T {
        loop {
            // Acquire pairs with the exchange below.
            let seen = self.0.load(Acquire);
            if let Some(value) = self.own(seen) {
                return value;
            }
            // The loser of this race, which is run once in a process, leaks its empty value.
            let fresh = Box::into_raw(Box::new((fork_depth(), T::default())));
            _ = self.0.compare_exchange(seen, fresh, AcqRel, Acquire);
        }
    }

    /// `None` if this process has not used the value yet. It never allocates.
    pub(crate) fn existing(&self) -> Option<&T> {
        // Acquire pairs with the exchange in `get`.
        self.own(self.0.load(Acquire))
    }
}

impl<T> PerProcess<T> {
    fn own(&self, stored: *mut (u32, T)) -> Option<&T> {
        // SAFETY: the pointer is null, or comes from a box that lives as long as `self`.
        let (depth, value) = unsafe { stored.as_ref() }?;
        (*depth == fork_depth()).then_some(value)
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let stored = *self.0.get_mut();
        if self.own(stored).is_some() {
            // SAFETY: `get` made the pointer from a box, and nothing borrows it any more.
            drop(unsafe { Box::from_raw(stored) });
        }
    }
}
