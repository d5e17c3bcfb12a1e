//! Locks on a file's bytes. They belong to a handle, and go with it however its process ends.

use std::fs::File;
use std::io;
use std::os::windows::io::AsRawHandle;

use windows_sys::Win32::Foundation::ERROR_LOCK_VIOLATION;
use windows_sys::Win32::Storage::FileSystem::{
    LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx, UnlockFile,
};
use windows_sys::Win32::System::IO::OVERLAPPED;

use super::system::check;

/// The high half of each lock's offset. A lock bars reads and writes, so it lies far past the end.
const PAST_THE_END: u32 = 1 << 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lock {
    Exclusive,
    Shared,
}

fn unlock(file: &File, start: u32, len: u32) {
    // SAFETY: the handle is open, and the call takes no pointer.
    unsafe { UnlockFile(file.as_raw_handle(), start, PAST_THE_END, len, 0) };
}

impl Lock {
    fn try_lock(self, file: &File, start: u32, len: u32) -> io::Result<bool> {
        let kind = if self == Self::Exclusive { LOCKFILE_EXCLUSIVE_LOCK } else { 0 };
        let (flags, mut place) = (kind | LOCKFILE_FAIL_IMMEDIATELY, OVERLAPPED::default());
        place.Anonymous.Anonymous.Offset = start;
        place.Anonymous.Anonymous.OffsetHigh = PAST_THE_END;
        // SAFETY: the handle is open and synchronous, so `place` is used only during the call.
        match check(unsafe { LockFileEx(file.as_raw_handle(), flags, 0, len, 0, &raw mut place) }) {
            Err(error) if error.raw_os_error() == Some(ERROR_LOCK_VIOLATION as i32) => Ok(false),
            result => result.map(|()| true),
        }
    }

    pub(crate) fn try_take(self, file: &File, byte: u32) -> io::Result<bool> {
        self.try_lock(file, byte, 1)
    }

    pub(crate) fn release(self, file: &File, byte: u32) {
        unlock(file, byte, 1);
    }
}

/// Whether another handle has an exclusive lock on one of `len` bytes. The only way to ask is to try
/// a lock, and a shared one does not mislead others who are asking.
pub(crate) fn is_locked(file: &File, start: u32, len: u32) -> io::Result<bool> {
    let is_free = Lock::Shared.try_lock(file, start, len)?;
    if is_free {
        unlock(file, start, len);
    }
    Ok(!is_free)
}
