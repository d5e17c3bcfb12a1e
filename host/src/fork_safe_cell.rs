//! A value that threads replace one at a time, and that a forked child can always use.

use std::marker::PhantomData;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::time::{Duration, Instant};

use crate::Error;
use crate::os::fork_depth;

/// A mutex that a thread holds during a fork stays locked in the child for ever. This lock names
/// the process that holds it, and the value changes by one store, so the child just takes it over.
pub(crate) struct ForkSafeCell<T> {
    /// One more than the holder's fork depth, or zero. Taking it is AcqRel and pairs with Release.
    holder: AtomicU32,
    /// From a box.
    value: AtomicPtr<T>,
    owns: PhantomData<Mutex<T>>,
}

struct Held<'a>(&'a AtomicU32);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

impl<T: Default> Default for ForkSafeCell<T> {
    fn default() -> Self {
        let value = AtomicPtr::new(Box::into_raw(Box::default()));
        Self { holder: AtomicU32::new(0), value, owns: PhantomData }
    }
}

impl<T> ForkSafeCell<T> {
    fn hold(&self, timeout: Duration) -> Result<Held<'_>, Error> {
        let (own, began) = (fork_depth().wrapping_add(1), Instant::now());
        while self.holder.swap(own, AcqRel) == own {
            if began.elapsed() >= timeout {
                return Err(Error::Busy);
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(Held(&self.holder))
    }

    pub(crate) fn read<R>(
        &self,
        timeout: Duration,
        look: impl FnOnce(&T) -> R,
    ) -> Result<R, Error> {
        let _held = self.hold(timeout)?;
        // SAFETY: the pointer is a live box's, and only the lock's holder uses it.
        Ok(look(unsafe { &*self.value.load(Acquire) }))
    }

    /// Replaces the value by the one that `change` makes of it, unless that fails.
    pub(crate) fn update<R>(
        &self,
        timeout: Duration,
        change: impl FnOnce(&T) -> Result<(T, R), Error>,
    ) -> Result<R, Error> {
        let _held = self.hold(timeout)?;
        // SAFETY: the pointer is a live box's, and only the lock's holder uses it.
        let (value, result) = change(unsafe { &*self.value.load(Acquire) })?;
        // SAFETY: the same, and the old box can no longer be reached.
        drop(unsafe { Box::from_raw(self.value.swap(Box::into_raw(Box::new(value)), AcqRel)) });
        Ok(result)
    }
}

impl<T> Drop for ForkSafeCell<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer is a live box's, and nobody else has the cell.
        drop(unsafe { Box::from_raw(*self.value.get_mut()) });
    }
}
