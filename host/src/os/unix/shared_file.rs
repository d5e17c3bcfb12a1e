//! A file that stays open for as long as an engine does. Using it allocates nothing.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::descriptor::Descriptor;
use super::file::opener;
use super::system::path_in;
use super::{backend, kernel};

/// The inodes on which this process has had a [lock of its own](super::file::Lock::OfProcess),
/// which closing any descriptor of the file would drop. It takes one only when it cannot open the
/// file again, so the descriptors that stay open for this are few. Relaxed: each word stands alone.
static LOCKED_INODES: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

pub(crate) struct SharedFile {
    path: PathBuf,
    /// The device and the inode.
    identity: (u64, u64),
    is_writable: bool,
    /// A [`Descriptor`]. Relaxed: the kernel orders what is done with it.
    descriptor: AtomicU64,
}

fn identity_of(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

impl SharedFile {
    /// Keeps a file that was opened at `path`.
    pub(crate) fn new(file: File, path: &Path, is_writable: bool) -> io::Result<Self> {
        let identity = identity_of(&file)?;
        let descriptor = AtomicU64::new(Descriptor::keep(file)?.0);
        Ok(Self { path: path.to_owned(), identity, is_writable, descriptor })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    fn is_same(&self, file: &File) -> bool {
        identity_of(file).is_ok_and(|identity| identity == self.identity)
    }

    fn checked(&self, descriptor: u64) -> Option<ManuallyDrop<File>> {
        Descriptor(descriptor).file().filter(|file| self.is_same(file))
    }

    fn open_path(&self) -> io::Result<File> {
        let file = opener(self.is_writable).open(&self.path)?;
        if self.is_same(&file) { Ok(file) } else { Err(ErrorKind::NotFound.into()) }
    }

    /// The file, which is opened again if the program has closed our descriptor.
    pub(crate) fn get(&self) -> io::Result<ManuallyDrop<File>> {
        let seen = self.descriptor.load(Relaxed);
        if let Some(file) = self.checked(seen) {
            return Ok(file);
        }
        let Descriptor(fresh) = Descriptor::keep(self.open_path()?)?;
        if self.descriptor.compare_exchange(seen, fresh, Relaxed, Relaxed).is_err() {
            self.close(fresh);
        }
        self.checked(self.descriptor.load(Relaxed)).ok_or(ErrorKind::NotFound.into())
    }

    /// Opens the same file afresh, with locks of its own, on Linux even if it has been deleted.
    pub(super) fn open_again(&self) -> io::Result<File> {
        if !backend::REOPENS_DESCRIPTORS {
            return self.open_path();
        }
        let (mut buffer, number) = ([0; 32], self.get()?.as_raw_fd());
        let link = path_in(&mut buffer, format_args!("{}/{number}", kernel::DESCRIPTORS));
        match File::options().read(true).write(true).open(link) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.open_path(),
            opened => opened,
        }
    }

    pub(crate) fn is_deleted(&self) -> bool {
        match self.get().and_then(|file| file.metadata()) {
            Ok(metadata) => metadata.nlink() == 0,
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
    }

    fn locked_inode(&self) -> &AtomicU64 {
        &LOCKED_INODES[self.identity.1 as usize % LOCKED_INODES.len()]
    }

    /// Keeps every descriptor of this file open from now on.
    pub(super) fn note_process_lock(&self) {
        self.locked_inode().store(self.identity.1, Relaxed);
    }

    /// Closes a descriptor of this file, unless that would drop a lock of the process.
    pub(super) fn discard(&self, file: File) {
        if self.locked_inode().load(Relaxed) == self.identity.1 {
            std::mem::forget(file);
        }
    }

    fn close(&self, descriptor: u64) {
        if let Some(file) = self.checked(descriptor) {
            self.discard(ManuallyDrop::into_inner(file));
        }
    }
}

impl Drop for SharedFile {
    fn drop(&mut self) {
        self.close(self.descriptor.load(Relaxed));
    }
}
