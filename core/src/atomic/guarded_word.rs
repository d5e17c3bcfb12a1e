//! A 64-bit atomic for chips that have none: each operation is one short critical section.
//!
//! `portable-atomic` will not do. On a chip with a 32-bit compare-and-swap, such as a Cortex-M4, it
//! takes a spin lock even when given a critical section, and an interrupt that meets the lock spins
//! for ever.

use core::cell::Cell;
use core::sync::atomic::Ordering;

use critical_section::Mutex;

/// The part of `core`'s `AtomicU64` that this crate uses. Critical sections run one after
/// another, so every ordering is met.
#[derive(Debug)]
#[repr(align(8))]
pub struct AtomicU64(Mutex<Cell<u64>>);

impl AtomicU64 {
    /// A word that holds `value`.
    pub const fn new(value: u64) -> Self {
        Self(Mutex::new(Cell::new(value)))
    }

    #[inline(always)]
    fn change(&self, next: impl FnOnce(u64) -> u64) -> u64 {
        critical_section::with(|section| {
            let word = self.0.borrow(section);
            word.replace(next(word.get()))
        })
    }

    #[inline(never)]
    pub(crate) fn load(&self, _: Ordering) -> u64 {
        critical_section::with(|section| self.0.borrow(section).get())
    }

    #[inline(never)]
    pub(crate) fn swap(&self, value: u64, _: Ordering) -> u64 {
        self.change(|_| value)
    }

    #[inline(always)]
    pub(crate) fn store(&self, value: u64, order: Ordering) {
        self.swap(value, order);
    }

    #[inline(never)]
    pub(crate) fn fetch_add(&self, amount: u64, _: Ordering) -> u64 {
        self.change(|seen| seen.wrapping_add(amount))
    }

    #[inline(never)]
    pub(crate) fn fetch_max(&self, value: u64, _: Ordering) -> u64 {
        self.change(|seen| seen.max(value))
    }

    #[inline(never)]
    fn replace(&self, expected: u64, next: u64) -> bool {
        self.change(|seen| if seen == expected { next } else { seen }) == expected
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
