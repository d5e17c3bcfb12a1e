//! Loom's atomic with a hook before each operation, where a test can pause or kill the caller.

extern crate std;

use core::cell::{Cell, RefCell};
use core::sync::atomic::Ordering;
use std::collections::BTreeSet;

std::thread_local! {
    static HOOK: Cell<fn()> = const { Cell::new(|| {}) };
    /// Words are known by the order in which an execution creates them.
    static CREATED: Cell<usize> = const { Cell::new(0) };
    static IS_RACING: Cell<bool> = const { Cell::new(false) };
    static WRITTEN: RefCell<BTreeSet<usize>> = const { RefCell::new(BTreeSet::new()) };
    static CONFLICTING: RefCell<BTreeSet<usize>> = const { RefCell::new(BTreeSet::new()) };
}

#[derive(Debug)]
pub struct AtomicU64(loom::sync::atomic::AtomicU64, usize);

impl AtomicU64 {
    pub fn new(value: u64) -> Self {
        Self(loom::sync::atomic::AtomicU64::new(value), CREATED.replace(CREATED.get() + 1))
    }

    /// Calls `hook` before each atomic operation in this thread's models.
    pub fn watch(hook: fn()) {
        HOOK.set(hook);
    }

    pub fn begin_execution() {
        CREATED.set(0);
        IS_RACING.set(false);
    }

    /// From here to the end of the execution, it notes which words are written.
    pub fn begin_race() {
        IS_RACING.set(true);
    }

    /// The words that were written in a race since this was last asked.
    pub fn take_written() -> BTreeSet<usize> {
        WRITTEN.take()
    }

    /// Makes each load of these words a write of the value that it reads. Loom remembers only a
    /// word's last access, so it otherwise misses the race between one thread's load and another's
    /// load and write. Such a load is never stale, though.
    pub fn make_loads_conflict(words: BTreeSet<usize>) {
        CONFLICTING.set(words);
    }

    pub fn load(&self, order: Ordering) -> u64 {
        HOOK.get()();
        match CONFLICTING.with_borrow(|words| words.contains(&self.1)) {
            true => self.0.fetch_or(0, order),
            false => self.0.load(order),
        }
    }

    /// A swap, because loom can order a plain store before a read-modify-write that it followed.
    pub fn store(&self, value: u64, order: Ordering) {
        self.swap(value, order);
    }

    /// Written out, so that the hook sees each of its operations.
    pub fn fetch_update(
        &self,
        set: Ordering,
        fetch: Ordering,
        mut next: impl FnMut(u64) -> Option<u64>,
    ) -> Result<u64, u64> {
        let mut seen = self.load(fetch);
        loop {
            match self.compare_exchange(seen, next(seen).ok_or(seen)?, set, fetch) {
                Err(current) => seen = current,
                replaced => return replaced,
            }
        }
    }
}

/// Every write comes this way.
impl core::ops::Deref for AtomicU64 {
    type Target = loom::sync::atomic::AtomicU64;

    fn deref(&self) -> &Self::Target {
        HOOK.get()();
        if IS_RACING.get() {
            WRITTEN.with_borrow_mut(|words| words.insert(self.1));
        }
        &self.0
    }
}
