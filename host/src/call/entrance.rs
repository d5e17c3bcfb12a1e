//! The entrance that nested calls inherit.

use std::cell::Cell;
use std::ptr::NonNull;

thread_local! {
    /// It borrows from the innermost [`with_entrance`] on this thread's stack.
    static CURRENT: Cell<Option<NonNull<str>>> = const { Cell::new(None) };
}

/// Runs `work`, in which every call that states no entrance has this one. An empty name is none.
pub fn with_entrance<T>(entrance: &str, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<NonNull<str>>);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0);
        }
    }

    let _restore = Restore(CURRENT.replace(Some(NonNull::from(entrance))));
    work()
}

/// The entrance of a call made now, on this thread, that states none. It is empty if there is none.
pub fn current_entrance() -> String {
    read_entrance(str::to_owned)
}

/// Out of line, so that calls which never ask carry none of it.
#[inline(never)]
pub(crate) fn read_entrance<T>(read: impl FnOnce(&str) -> T) -> T {
    // SAFETY: `with_entrance` takes its name back out before it returns or unwinds, so it is further
    // up this stack and still borrows the name, which `read` cannot keep.
    read(CURRENT.get().map_or("", |name| unsafe { name.as_ref() }))
}
