//! File descriptors that the library keeps, in a program that may close them behind its back.
//!
//! A program that becomes a daemon closes every descriptor, and the numbers then go to its own
//! files. So each kept descriptor is left at a random offset, which nothing here uses otherwise,
//! and one that is not at its offset is somebody else's.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, RawFd};

use super::system::{check, random};

/// The number above the offset. Zero is no descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Descriptor(pub(super) u64);

impl Descriptor {
    pub(super) fn keep(mut file: File) -> io::Result<Self> {
        // In the place of a closed standard stream, what the program prints would go to the file.
        if file.as_raw_fd() <= libc::STDERR_FILENO {
            // SAFETY: the call takes only numbers, and nothing else owns the new descriptor.
            file = unsafe {
                File::from_raw_fd(check(libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, 3))?)
            };
        }
        let offset = file.seek(SeekFrom::Start((random() as u32 | 1 << 31).into()))?;
        Ok(Self((file.into_raw_fd() as u64) << 32 | offset))
    }

    /// The file, if the descriptor is still ours. It is safe in a fork handler.
    pub(super) fn file(self) -> Option<ManuallyDrop<File>> {
        let (number, offset) = ((self.0 >> 32) as RawFd, self.0 as u32);
        // SAFETY: the call takes only numbers, and changes nothing whatever the descriptor is.
        let is_ours = self.0 != 0
            && unsafe { libc::lseek(number, 0, libc::SEEK_CUR) } == libc::off_t::from(offset);
        // SAFETY: it is open, and is closed only by a caller that has taken it out of use.
        is_ours.then(|| ManuallyDrop::new(unsafe { File::from_raw_fd(number) }))
    }
}
