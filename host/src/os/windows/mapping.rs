//! Mapped memory, seen as atomic words.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::ptr::null;

use resilience_core::Word;
use windows_sys::Win32::System::Memory::{
    CreateFileMappingW, FILE_MAP_READ, FILE_MAP_WRITE, MEM_COMMIT, MEM_RELEASE, MEM_RESERVE,
    MEMORY_MAPPED_VIEW_ADDRESS, MapViewOfFile, PAGE_READONLY, PAGE_READWRITE, PAGE_WRITECOPY,
    UnmapViewOfFile, VirtualAlloc, VirtualFree, VirtualProtect,
};

use super::file;

pub(crate) const MAPPING_ADVICE: &str = "free some memory";
/// Whether words read as zero once they have been [blanked](Mapping::blank).
pub(crate) const BLANKING_ZEROES: bool = false;

/// Pages that are unmapped on drop.
pub(crate) struct Mapping {
    address: usize,
    bytes: usize,
    is_view: bool,
}

fn address_of(start: *mut c_void) -> io::Result<usize> {
    if start.is_null() { Err(io::Error::last_os_error()) } else { Ok(start.expose_provenance()) }
}

impl Mapping {
    /// Zeroed words, which count against no limit and are out of reach until they are backed.
    pub(crate) fn private(words: usize) -> io::Result<Self> {
        let bytes = words * size_of::<Word>();
        // SAFETY: the system picks the address, so nothing that is mapped is disturbed.
        let start = unsafe { VirtualAlloc(null(), bytes, MEM_RESERVE, PAGE_READWRITE) };
        Ok(Self { address: address_of(start)?, bytes, is_view: false })
    }

    pub(crate) fn shared(file: &File, words: usize, writable: bool) -> io::Result<Self> {
        let bytes = words * size_of::<Word>();
        let (protection, access) = if writable {
            (PAGE_READWRITE, FILE_MAP_WRITE)
        } else {
            (PAGE_READONLY, FILE_MAP_READ)
        };
        // SAFETY: the file is open, and nothing else owns the new handle.
        let section = unsafe {
            let handle = CreateFileMappingW(file.as_raw_handle(), null(), protection, 0, 0, null());
            OwnedHandle::try_from(HandleOrNull::from_raw_handle(handle))
        };
        let section = section.map_err(|_| io::Error::last_os_error())?;
        // SAFETY: the system picks the address. The view keeps the section alive.
        let view = unsafe { MapViewOfFile(section.as_raw_handle(), access, 0, 0, bytes) };
        Ok(Self { address: address_of(view.Value)?, bytes, is_view: true })
    }

    pub(crate) fn back(&self, words: &[Word], file: Option<&File>) -> io::Result<()> {
        let (start, bytes) = (words.as_ptr(), size_of_val(words));
        match file {
            Some(file) => file::back(file, start.addr() - self.address, bytes),
            None if bytes == 0 => Ok(()),
            None => {
                // SAFETY: the range lies in this mapping, and committed pages stay as they are.
                let start =
                    unsafe { VirtualAlloc(start.cast(), bytes, MEM_COMMIT, PAGE_READWRITE) };
                address_of(start).map(drop)
            }
        }
    }

    fn start(&self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    pub(crate) fn words(&self) -> &[Word] {
        // SAFETY: the pages are aligned and stay mapped as long as `self`, and only those that have
        // been backed are used. Any bits are a valid word, and atomics allow others to write to them.
        unsafe { std::slice::from_raw_parts(self.start().cast(), self.bytes / size_of::<Word>()) }
    }

    /// Keeps this process's later writes from the file. Pages cannot be replaced in one step here, so
    /// they are freed only on drop.
    pub(crate) fn blank(&self) -> bool {
        // SAFETY: the range is this mapping's, and stays readable and writable.
        !self.is_view
            || unsafe { VirtualProtect(self.start(), self.bytes, PAGE_WRITECOPY, &mut 0) } != 0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's, and no borrow of its words outlives it.
        unsafe {
            if self.is_view {
                UnmapViewOfFile(MEMORY_MAPPED_VIEW_ADDRESS { Value: self.start() })
            } else {
                VirtualFree(self.start(), 0, MEM_RELEASE)
            }
        };
    }
}
