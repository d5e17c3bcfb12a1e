//! The entrance and the origin that nested calls inherit.

use std::cell::Cell;
use std::ptr::NonNull;
use std::thread::LocalKey;

/// It borrows from the innermost [`with_name`] for it on this thread's stack.
type Name = Cell<Option<NonNull<str>>>;

thread_local! {
    static ENTRANCE: Name = const { Cell::new(None) };
    static ORIGIN: Name = const { Cell::new(None) };
}

fn with_name<T>(key: &'static LocalKey<Name>, name: &str, work: impl FnOnce() -> T) -> T {
    struct Restore(&'static LocalKey<Name>, Option<NonNull<str>>);

    impl Drop for Restore {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }

    let _restore = Restore(key, key.replace(Some(NonNull::from(name))));
    work()
}

/// Runs `work`, in which every call that states no entrance has this one. An empty name is none.
pub fn with_entrance<T>(entrance: &str, work: impl FnOnce() -> T) -> T {
    with_name(&ENTRANCE, entrance, work)
}

/// Runs `work`, in which every call that states no origin has this one. An empty name is none.
pub fn with_origin<T>(origin: &str, work: impl FnOnce() -> T) -> T {
    with_name(&ORIGIN, origin, work)
}

/// The entrance of a call made now, on this thread, that states none. It is empty if there is none.
pub fn current_entrance() -> String {
    read_entrance(str::to_owned)
}

/// The origin of a call made now, on this thread, that states none. It is empty if there is none.
pub fn current_origin() -> String {
    // SAFETY: it is copied at once.
    unsafe { borrow_origin() }.to_owned()
}

/// Out of line, so that calls which never ask carry none of it.
#[inline(never)]
pub(crate) fn read_entrance<T>(read: impl FnOnce(&str) -> T) -> T {
    // SAFETY: `with_name` takes its name back out before it returns or unwinds, so it is further
    // up this stack and still borrows the name, which `read` cannot keep.
    read(ENTRANCE.get().map_or("", |name| unsafe { name.as_ref() }))
}

/// # Safety
///
/// The name must not be used once the innermost [`with_origin`] has returned.
#[cold]
#[inline(never)]
pub(crate) unsafe fn borrow_origin<'a>() -> &'a str {
    // SAFETY: `with_name` borrows the name until it returns.
    ORIGIN.get().map_or("", |name| unsafe { name.as_ref() })
}

/// A thread's names, for another thread that acts in its place.
pub(crate) struct Inherited {
    entrance: Box<str>,
    origin: Box<str>,
}

impl Inherited {
    pub(crate) fn current() -> Self {
        Self { entrance: current_entrance().into(), origin: current_origin().into() }
    }

    pub(crate) fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        with_entrance(&self.entrance, || with_origin(&self.origin, work))
    }
}
