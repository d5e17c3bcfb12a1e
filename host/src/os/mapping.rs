//! Mapped memory, seen as atomic words.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use resilience_core::Word;

use super::system::check;

// A word that is emulated with a lock would not be atomic between processes.
const _: () = assert!(cfg!(target_has_atomic = "64"), "this crate needs native 64-bit atomics");

const READ_WRITE: libc::c_int = libc::PROT_READ | libc::PROT_WRITE;
const PRIVATE: libc::c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// Pages that are unmapped on drop.
pub(crate) struct Mapping {
    address: usize,
    bytes: usize,
}

impl Mapping {
    fn new(
        words: usize,
        protection: libc::c_int,
        flags: libc::c_int,
        file: Option<&File>,
    ) -> io::Result<Self> {
        let bytes = words.checked_mul(size_of::<Word>()).ok_or(io::ErrorKind::OutOfMemory)?;
        // SAFETY: the kernel picks the address, so nothing that is mapped is disturbed.
        match unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                bytes,
                protection,
                flags,
                file.map_or(-1, File::as_raw_fd),
                0,
            )
        } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self { address: start.expose_provenance(), bytes }),
        }
    }

    /// Zeroed words, which take memory only once they are written.
    pub(crate) fn private(words: usize) -> io::Result<Self> {
        Self::new(words, READ_WRITE, PRIVATE, None)
    }

    pub(crate) fn shared(file: &File, words: usize, writable: bool) -> io::Result<Self> {
        Self::new(
            words,
            if writable { READ_WRITE } else { libc::PROT_READ },
            libc::MAP_SHARED,
            Some(file),
        )
    }

    /// Keeps an open file, and so its locks, alive with no descriptor that a child could inherit
    /// or that the program could close.
    pub(super) fn pin(file: &File) -> io::Result<Self> {
        let pin = Self::new(1, libc::PROT_NONE, libc::MAP_SHARED, Some(file))?;
        // SAFETY: the range is this mapping's.
        check(unsafe { libc::madvise(pin.start(), pin.bytes, libc::MADV_DONTFORK) })?;
        Ok(pin)
    }

    pub(super) fn into_address(self) -> usize {
        std::mem::ManuallyDrop::new(self).address
    }

    /// # Safety
    /// `address` is that of a [`pin`](Self::pin) of this very process, and is used once.
    pub(super) unsafe fn pin_at(address: usize) -> Self {
        Self { address, bytes: size_of::<Word>() }
    }

    fn start(&self) -> *mut libc::c_void {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    pub(crate) fn words(&self) -> &[Word] {
        // SAFETY: the pages are aligned and stay mapped as long as `self`. Any bits are a valid
        // word, and atomics allow other threads and processes to write to them.
        unsafe { std::slice::from_raw_parts(self.start().cast(), self.bytes / size_of::<Word>()) }
    }

    /// Puts fresh zeroed pages at the same addresses, which frees the old ones.
    pub(crate) fn blank(&self) -> bool {
        // SAFETY: the range is this mapping's, and it is replaced in one step. To a thread that is
        // using the words, it is as if another had stored zeros in them.
        unsafe {
            libc::mmap(self.start(), self.bytes, READ_WRITE, PRIVATE | libc::MAP_FIXED, -1, 0)
                != libc::MAP_FAILED
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's, and no borrow of its words outlives it.
        unsafe { libc::munmap(self.start(), self.bytes) };
    }
}
