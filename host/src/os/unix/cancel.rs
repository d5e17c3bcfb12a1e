//! Keeping `pthread_cancel` from ending a thread inside the library.

use std::ffi::c_int;
use std::marker::PhantomData;

/// `PTHREAD_CANCEL_DISABLE`. The `libc` crate has neither it nor the function for Linux.
const DISABLE: c_int = if cfg!(target_os = "macos") { 0 } else { 1 };

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// While it lives, a request to cancel this thread stays pending.
///
/// Acting on one would unwind Rust's frames, which aborts the process, or would leave a lock held.
/// So whatever C can call holds one around each cancellation point: opening, reading, writing or
/// closing a file, a sleep, a wait, and a thread's first `HashMap`, which asks for random bytes. It
/// costs two atomic instructions, so the call path makes one only on its way to such a point.
#[must_use = "it defers nothing once it is dropped"]
pub struct CancelDeferral {
    previous: c_int,
    of_one_thread: PhantomData<*const ()>,
}

impl CancelDeferral {
    /// Begins to defer. Deferrals may nest.
    pub fn begin() -> Self {
        let mut previous = DISABLE;
        // SAFETY: `previous` is a valid place for the result.
        unsafe { pthread_setcancelstate(DISABLE, &raw mut previous) };
        Self { previous, of_one_thread: PhantomData }
    }
}

impl Drop for CancelDeferral {
    fn drop(&mut self) {
        // SAFETY: as above. It is no cancellation point, so a pending request goes on waiting.
        unsafe { pthread_setcancelstate(self.previous, &raw mut self.previous) };
    }
}
