//! A file that stays open for as long as an engine does, and the lock on it that shows a process to
//! be alive. Using them allocates nothing.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::windows::io::{HandleOrInvalid, OwnedHandle};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::time::Duration;

use windows_sys::Win32::Storage::FileSystem::{
    CreateFileW, FILE_SHARE_DELETE, FILE_SHARE_READ, FILE_SHARE_WRITE, OPEN_EXISTING,
};

use super::file::{Lock, identity_of, is_locked, opener};
use super::names::wide;

/// How many milliseconds a life lock waits for processes that are only asking after its byte.
const TRIES: usize = 50;

pub(crate) struct SharedFile {
    path: PathBuf,
    wide_path: Vec<u16>,
    identity: [u32; 3],
    file: File,
    /// A second handle, whose locks the first sees like any other process's.
    life: File,
}

impl SharedFile {
    /// `AlreadyExists` means that another file has just taken the name.
    pub(crate) fn new(file: File, path: &Path, is_writable: bool) -> io::Result<Self> {
        let (identity, wide_path) = (identity_of(&file)?, wide(path)?);
        let life = match opener(is_writable).open(path) {
            Ok(life) if identity_of(&life)? == identity => life,
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => return Err(ErrorKind::AlreadyExists.into()),
        };
        Ok(Self { path: path.to_owned(), wide_path, identity, file, life })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn get(&self) -> io::Result<Borrowed<'_>> {
        Ok(Borrowed(&self.file))
    }

    /// Whether it has lost its name. A file that is in use is renamed, and deleted only later.
    pub(crate) fn is_deleted(&self) -> bool {
        let (path, sharing) =
            (self.wide_path.as_ptr(), FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE);
        // SAFETY: the path ends in NUL, and nothing else owns the new handle.
        let named = unsafe {
            let handle = CreateFileW(path, 0, sharing, null(), OPEN_EXISTING, 0, null_mut());
            OwnedHandle::try_from(HandleOrInvalid::from_raw_handle(handle))
        };
        match named {
            Ok(named) => identity_of(&named.into()).is_ok_and(|found| found != self.identity),
            // Access is denied to a file whose deletion waits for its last handle.
            Err(_) => matches!(
                io::Error::last_os_error().kind(),
                ErrorKind::NotFound | ErrorKind::PermissionDenied
            ),
        }
    }
}

/// Not a plain reference, so that it is used in the same way as the descriptor of other systems.
pub(crate) struct Borrowed<'a>(&'a File);

impl std::ops::Deref for Borrowed<'_> {
    type Target = File;

    fn deref(&self) -> &File {
        self.0
    }
}

pub(crate) struct LifeLock;

impl LifeLock {
    pub(crate) fn take(shared: &SharedFile, byte: u32) -> io::Result<Option<Self>> {
        for _ in 0..TRIES {
            if Lock::Exclusive.try_take(&shared.life, byte)? {
                return Ok(Some(Self));
            }
            if is_locked(&shared.file, byte, 1)? {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(None)
    }

    pub(crate) fn is_of_process(&self) -> bool {
        false
    }

    pub(crate) fn is_fragile(&self) -> bool {
        false
    }

    pub(crate) fn release(self, shared: &SharedFile, byte: u32) {
        Lock::Exclusive.release(&shared.life, byte);
    }

    pub(crate) fn into_word(self) -> usize {
        1
    }

    /// # Safety
    /// It asks nothing here.
    pub(crate) unsafe fn from_word(word: usize) -> Option<Self> {
        (word != 0).then_some(Self)
    }
}
