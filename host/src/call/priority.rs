//! The priority that nested calls inherit.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::Priority;

thread_local! {
    static CURRENT: Cell<Priority> = const { Cell::new(Priority::Normal) };
}

/// Spares a program with no priorities the thread-local, which in a shared library costs a function
/// call. Relaxed: a thread needs to see only its own store.
static IS_USED: AtomicBool = AtomicBool::new(false);

/// The priority of a call made now, on this thread, that states none.
#[inline(always)]
pub fn current_priority() -> Priority {
    if IS_USED.load(Relaxed) { CURRENT.get() } else { Priority::Normal }
}

/// Sets this thread's priority, and returns the one to put back. Rust programs want
/// [`with_priority`].
pub fn replace_priority(priority: Priority) -> Priority {
    if !IS_USED.load(Relaxed) {
        if priority == Priority::Normal {
            return priority;
        }
        IS_USED.store(true, Relaxed);
    }
    CURRENT.replace(priority)
}

/// Runs `work`, in which every call that states no priority has this one.
pub fn with_priority<T>(priority: Priority, work: impl FnOnce() -> T) -> T {
    struct Restore(Priority);

    impl Drop for Restore {
        fn drop(&mut self) {
            replace_priority(self.0);
        }
    }

    let _restore = Restore(replace_priority(priority));
    work()
}

/// Like [`with_priority`] for a future, on whichever thread it runs. Other tasks are not affected,
/// and that includes those that it spawns.
pub async fn prioritized<F: IntoFuture>(priority: Priority, work: F) -> F::Output {
    let mut work = pin!(work.into_future());
    poll_fn(|context| with_priority(priority, || work.as_mut().poll(context))).await
}
