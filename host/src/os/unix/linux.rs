//! The back end on Linux's own calls. `posix.rs` has the same names.

use std::fs::File;
use std::io;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::Advice;

use crate::os::machine::ReadingCalls;
use crate::os::small_files::read_start;

const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

/// Whether the cycle counter can serve as a clock.
pub(crate) const HAS_CYCLES: bool = cfg!(target_arch = "x86_64");
pub(super) const COARSE_CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC_COARSE;
/// What keeps a mapping from a forked child, where a mapping can hold a file's locks.
pub(super) const DONT_FORK: Option<Advice> = Some(Advice::LinuxDontFork);
/// Whether opening a descriptor's entry opens its file afresh, and does not just copy it.
pub(super) const REOPENS_DESCRIPTORS: bool = true;
/// Whether [`allocate`] takes the blocks.
pub(super) const ALLOCATES_BLOCKS: bool = true;
/// None: readings come from `/proc` and the cgroup files.
pub(in crate::os) const READING_CALLS: Option<ReadingCalls> = None;

/// Whether the kernel keeps its own time by the cycle counter, which it stops doing once the
/// processors disagree. `None` if it does not say. It allocates nothing.
pub(crate) fn kernel_trusts_cycles() -> Option<bool> {
    read_start(CLOCK_SOURCE, |name| Some(HAS_CYCLES && name.trim_ascii() == b"tsc"))
}

/// The CPU that this thread was on a moment ago.
#[inline(always)]
pub(crate) fn cpu_hint() -> usize {
    // SAFETY: the call takes nothing, and any result is a usable hint.
    (unsafe { libc::sched_getcpu() }) as u16 as usize
}

pub(super) fn fill_randomly(bytes: &mut [u8; 8]) {
    // SAFETY: the pointer and the length are those of `bytes`.
    unsafe {
        libc::syscall(libc::SYS_getrandom, bytes.as_mut_ptr(), bytes.len(), libc::GRND_NONBLOCK)
    };
}

/// Gives part of a file real blocks. A file system that cannot is taken at its word that it has room.
pub(super) fn allocate(file: &File, offset_bytes: u64, len_bytes: u64) -> io::Result<()> {
    // Not `posix_fallocate`, whose fallback writes zeros, and could undo another process's store.
    match retry_on_intr(|| fallocate(file, FallocateFlags::KEEP_SIZE, offset_bytes, len_bytes)) {
        Err(Errno::OPNOTSUPP) => Ok(()),
        result => Ok(result?),
    }
}

/// Waking a thread of any process.
pub(crate) mod wake {
    use std::sync::atomic::AtomicU64;
    use std::time::Duration;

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
}
