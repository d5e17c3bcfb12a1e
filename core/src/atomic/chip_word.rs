//! The word of a chip that has no 64-bit atomics.
//!
//! Each operation has one copy, which saves flash. Each is SeqCst, which meets every ordering, and
//! lets the compiler drop the panics with which `portable-atomic` answers a wrong one.

use core::sync::atomic::Ordering::{self, SeqCst};

#[cfg(any(not(target_has_atomic = "ptr"), feature = "unsafe-assume-single-core"))]
use portable_atomic as source;
#[cfg(all(target_has_atomic = "ptr", not(feature = "unsafe-assume-single-core")))]
#[path = "guarded_word.rs"]
mod source;

/// The part of `core`'s `AtomicU64` that this crate uses.
#[derive(Debug)]
pub struct AtomicU64(source::AtomicU64);

impl AtomicU64 {
    /// A word that holds `value`.
    pub const fn new(value: u64) -> Self {
        Self(source::AtomicU64::new(value))
    }

    #[inline(never)]
    pub(crate) fn load(&self, _: Ordering) -> u64 {
        self.0.load(SeqCst)
    }

    #[inline(never)]
    pub(crate) fn swap(&self, value: u64, _: Ordering) -> u64 {
        self.0.swap(value, SeqCst)
    }

    #[inline(always)]
    pub(crate) fn store(&self, value: u64, order: Ordering) {
        self.swap(value, order);
    }

    #[inline(never)]
    pub(crate) fn fetch_add(&self, amount: u64, _: Ordering) -> u64 {
        self.0.fetch_add(amount, SeqCst)
    }

    #[inline(never)]
    pub(crate) fn fetch_max(&self, value: u64, _: Ordering) -> u64 {
        self.0.fetch_max(value, SeqCst)
    }

    #[inline(never)]
    fn replace(&self, expected: u64, next: u64) -> bool {
        self.0.compare_exchange(expected, next, SeqCst, SeqCst).is_ok()
    }

    /// A failure does not tell what the word held: callers load it again.
    #[inline(always)]
    pub(crate) fn compare_exchange(
        &self,
        expected: u64,
        next: u64,
        _: Ordering,
        _: Ordering,
    ) -> Result<(), ()> {
        self.replace(expected, next).then_some(()).ok_or(())
    }

    #[inline(always)]
    pub(crate) fn fetch_update(
        &self,
        _: Ordering,
        order: Ordering,
        mut next: impl FnMut(u64) -> Option<u64>,
    ) -> Result<u64, u64> {
        loop {
            let seen = self.load(order);
            if self.replace(seen, next(seen).ok_or(seen)?) {
                return Ok(seen);
            }
        }
    }
}
