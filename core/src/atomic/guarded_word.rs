//! A 64-bit word for chips that have only a 32-bit compare-and-swap, such as a Cortex-M4.
//!
//! There `portable-atomic` takes a spin lock even when it is given a critical section, and an
//! interrupt that meets the lock spins for ever. Here each operation is one short critical section.

use core::cell::Cell;
use core::sync::atomic::Ordering;

use critical_section::Mutex;

/// Critical sections run one after another, so every ordering is met.
#[derive(Debug)]
#[repr(align(8))]
pub(super) struct AtomicU64(Mutex<Cell<u64>>);

impl AtomicU64 {
    pub(super) const fn new(value: u64) -> Self {
        Self(Mutex::new(Cell::new(value)))
    }

    #[inline(always)]
    fn change(&self, next: impl FnOnce(u64) -> u64) -> u64 {
        critical_section::with(|section| {
            let word = self.0.borrow(section);
            word.replace(next(word.get()))
        })
    }

    pub(super) fn load(&self, _: Ordering) -> u64 {
        critical_section::with(|section| self.0.borrow(section).get())
    }

    pub(super) fn swap(&self, value: u64, _: Ordering) -> u64 {
        self.change(|_| value)
    }

    pub(super) fn fetch_add(&self, amount: u64, _: Ordering) -> u64 {
        self.change(|seen| seen.wrapping_add(amount))
    }

    pub(super) fn fetch_max(&self, value: u64, _: Ordering) -> u64 {
        self.change(|seen| seen.max(value))
    }

    pub(super) fn compare_exchange(
        &self,
        expected: u64,
        next: u64,
        _: Ordering,
        _: Ordering,
    ) -> Result<u64, u64> {
        let seen = self.change(|seen| if seen == expected { next } else { seen });
        if seen == expected { Ok(seen) } else { Err(seen) }
    }
}
