//! Waking a thread of any process, and waking an event loop.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use super::system::check;

/// The kernel watches 32 bits, and these are the ones that an increment changes.
fn low_half(word: &AtomicU64) -> *const u32 {
    word.as_ptr().cast::<u32>().wrapping_add(usize::from(cfg!(target_endian = "big")))
}

/// Sleeps until the word's sleepers are woken, unless it no longer holds `seen`. It may end early.
pub(crate) fn sleep_on(word: &AtomicU64, seen: u64, longest: Duration) {
    let time = libc::timespec {
        tv_sec: longest.as_secs().min(i32::MAX as u64) as _,
        tv_nsec: longest.subsec_nanos() as _,
    };
    // SAFETY: both pointers are valid for the call, which only reads through them.
    unsafe {
        libc::syscall(
            libc::SYS_futex,
            low_half(word),
            libc::FUTEX_WAIT,
            seen as u32,
            &raw const time,
        )
    };
}

/// Wakes all that sleep on the word, in any process, and tells whether there was any.
pub(crate) fn wake_all(word: &AtomicU64) -> bool {
    // SAFETY: the pointer is valid, and the call uses it only as a name.
    unsafe { libc::syscall(libc::SYS_futex, low_half(word), libc::FUTEX_WAKE, i32::MAX) > 0 }
}

/// A descriptor that is readable while it is set.
pub(crate) struct Flag(File);

impl Flag {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer.
        let descriptor = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) };
        // SAFETY: the descriptor is new, so nothing else owns it.
        check(descriptor).map(|_| Self(unsafe { File::from_raw_fd(descriptor) }))
    }

    pub(crate) fn descriptor(&self) -> i32 {
        self.0.as_raw_fd()
    }

    pub(crate) fn set(&self) {
        // It fails only if the count is full, and so already set.
        _ = (&self.0).write(&1_u64.to_ne_bytes());
    }

    pub(crate) fn clear(&self) {
        // It fails only if it is already clear.
        _ = (&self.0).read(&mut [0; 8]);
    }
}
