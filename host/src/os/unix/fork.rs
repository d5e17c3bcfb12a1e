//! Noticing forks. The handlers take no lock, so they are safe whatever other threads were doing.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

/// Relaxed: it changes only in a new child, which has one thread.
static DEPTH: AtomicU32 = AtomicU32::new(0);
/// SeqCst: these two are compared with each other, around system calls.
static BEGUN: AtomicU32 = AtomicU32::new(0);
static ENDED: AtomicU32 = AtomicU32::new(0);

/// A number that is higher in a forked child than in its parent.
#[inline(always)]
pub(crate) fn fork_depth() -> u32 {
    DEPTH.load(Relaxed)
}

pub(crate) fn watch_forks() {
    // Relaxed, and no lock: threads that race here install the handlers twice, which is harmless.
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn before() {
        BEGUN.fetch_add(1, SeqCst);
    }
    extern "C" fn in_parent() {
        ENDED.fetch_add(1, SeqCst);
    }
    extern "C" fn in_child() {
        ENDED.store(BEGUN.load(SeqCst), SeqCst);
        DEPTH.fetch_add(1, Relaxed);
        super::life::close_inherited_locks();
    }
    if !INSTALLED.load(Relaxed) {
        // SAFETY: the handlers use only atomics and calls that are safe after a fork, and libc
        // drops them if this library is unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        INSTALLED.store(true, Relaxed);
    }
}

/// Runs `work`, and tells whether it was spared from any fork by another thread.
pub(super) fn without_fork<T>(work: impl FnOnce() -> T) -> (T, bool) {
    let ended = ENDED.load(SeqCst);
    (work(), BEGUN.load(SeqCst) == ended)
}
