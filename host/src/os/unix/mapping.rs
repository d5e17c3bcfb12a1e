//! Mapped memory, seen as atomic words.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use resilience_core::Word;
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use super::{backend, file};

/// What may help when there is no room for a mapping.
pub(crate) const MAPPING_ADVICE: &str =
    "raise `ulimit -v` or the system's limit on committed memory";

/// Whether words read as zero once they have been [blanked](Mapping::blank).
pub(crate) const BLANKING_ZEROES: bool = true;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const PRIVATE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);
/// The smallest that any system has.
const PAGE_BYTES: usize = 4096;
/// Private words that have not been backed are out of reach on Windows, and tests make them so here.
const GUARDS_UNBACKED: bool = cfg!(feature = "test-posix");

/// Pages that are unmapped on drop.
pub(crate) struct Mapping {
    address: usize,
    bytes: usize,
}

impl Mapping {
    fn new(words: usize, protection: ProtFlags, file: Option<&File>) -> io::Result<Self> {
        let bytes = words.checked_mul(size_of::<Word>()).ok_or(io::ErrorKind::OutOfMemory)?;
        let anywhere = std::ptr::null_mut();
        // SAFETY: the kernel picks the address, so nothing that is mapped is disturbed.
        let start = unsafe {
            match file {
                Some(file) => mm::mmap(anywhere, bytes, protection, MapFlags::SHARED, file, 0),
                None => mm::mmap_anonymous(anywhere, bytes, protection, PRIVATE),
            }
        }?;
        Ok(Self { address: start.expose_provenance(), bytes })
    }

    /// Zeroed words, which take memory only once they are written.
    pub(crate) fn private(words: usize) -> io::Result<Self> {
        Self::new(words, if GUARDS_UNBACKED { ProtFlags::empty() } else { READ_WRITE }, None)
    }

    pub(crate) fn shared(file: &File, words: usize, writable: bool) -> io::Result<Self> {
        Self::new(words, if writable { READ_WRITE } else { ProtFlags::READ }, Some(file))
    }

    /// Makes some of its words safe to use. `file` is the one that it maps, if any.
    pub(crate) fn back(&self, words: &[Word], file: Option<&File>) -> io::Result<()> {
        let (offset, len) = (words.as_ptr().addr() - self.address, size_of_val(words));
        if let Some(file) = file {
            file::back(file, offset, len)?;
            if !backend::ALLOCATES_BLOCKS {
                // A write that changes nothing, so it needs no order.
                let touch = |word: &Word| _ = word.compare_exchange(0, 0, Relaxed, Relaxed);
                words
                    .iter()
                    .step_by(PAGE_BYTES / size_of::<Word>())
                    .chain(words.last())
                    .for_each(touch);
            }
        } else if GUARDS_UNBACKED {
            let first_page = self.start().wrapping_byte_add(offset - offset % PAGE_BYTES);
            let access = MprotectFlags::READ | MprotectFlags::WRITE;
            // SAFETY: the range lies in this mapping, and only gains rights.
            unsafe { mm::mprotect(first_page, len + offset % PAGE_BYTES, access) }?;
        }
        Ok(())
    }

    /// Keeps an open file, and so its locks, alive with no descriptor that a child could inherit
    /// or that the program could close.
    pub(super) fn pin(file: &File) -> io::Result<Self> {
        let advice = backend::DONT_FORK.ok_or(io::ErrorKind::Unsupported)?;
        let pin = Self::new(1, ProtFlags::empty(), Some(file))?;
        // SAFETY: the range is this mapping's.
        unsafe { mm::madvise(pin.start(), pin.bytes, advice) }?;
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

    fn start(&self) -> *mut c_void {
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
            mm::mmap_anonymous(self.start(), self.bytes, READ_WRITE, PRIVATE | MapFlags::FIXED)
        }
        .is_ok()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's, and no borrow of its words outlives it.
        _ = unsafe { mm::munmap(self.start(), self.bytes) };
    }
}
