//! Opening a segment's file safely, and locks on its bytes.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access, fstatfs};
use rustix::process::{Resource, getrlimit};

use super::system::check;
use super::{backend, kernel};

/// Where the segment with a plain name lives: in the first folder that has it or can take it.
pub(crate) fn path_for_name(name: &OsStr) -> io::Result<PathBuf> {
    let mut file_name = OsString::from("resilience-");
    file_name.push(name);
    let folders = kernel::SEGMENT_FOLDERS;
    let is_usable = |folder: &&Path| {
        folder.is_dir() && access(*folder, Access::WRITE_OK).is_ok()
            || folder.join(&file_name).exists()
    };
    let folder = folders.iter().map(Path::new).find(is_usable).ok_or_else(|| {
        io::Error::other(format!("there is no writable {}; give a path", folders.join(" or ")))
    })?;
    if folder == Path::new("/dev/shm") || is_safe_folder(&folder.metadata()?) {
        Ok(folder.join(file_name))
    } else {
        Err(io::Error::other(format!(
            "other users could replace it in {folder:?}; give a path, or have root own that folder with mode 1777"
        )))
    }
}

/// Whether nobody but root and a file's owner can delete or rename it there.
fn is_safe_folder(folder: &Metadata) -> bool {
    let is_sticky = folder.mode() & 0o1000 != 0;
    [0, user_id()].contains(&folder.uid()) && (is_sticky || folder.mode() & 0o002 == 0)
}

/// Something that changes when a file is written or replaced. `None` if it is missing.
pub(crate) fn fingerprint(path: &Path) -> Option<impl Copy + Eq + Send + use<>> {
    let file = path.metadata().ok()?;
    Some((file.dev(), file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

pub(super) fn opener(is_writable: bool) -> OpenOptions {
    let mut opener = OpenOptions::new();
    // Not blocking, in case the path is a pipe.
    opener.read(true).write(is_writable).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    opener
}

/// Opens a file that only this user, or this `group`, can have written.
pub(crate) fn open_trusted(path: &Path, is_writable: bool, group: Option<u32>) -> io::Result<File> {
    match opener(is_writable).open(path) {
        Ok(file) => check_trust(&file, group).map(|()| file),
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => {
            Err(io::Error::other("it is a symbolic link"))
        }
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(io::Error::new(
            error.kind(),
            format!("{error}; users that share a segment each set the `group` option"),
        )),
        Err(error) => Err(error),
    }
}

/// Creates a file for this user, or this `group`, alone.
pub(crate) fn create(path: &Path, group: Option<u32>) -> io::Result<File> {
    let file = opener(true).mode(0o600).create_new(true).open(path)?;
    set_access(&file, group).map(|()| file).inspect_err(|_| _ = std::fs::remove_file(path))
}

fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub(crate) fn is_own(file: &File) -> io::Result<bool> {
    Ok(file.metadata()?.uid() == user_id())
}

/// The file's group, if that may write to it.
pub(crate) fn sharing_group(file: &File) -> Option<u32> {
    file.metadata().ok().filter(|file| file.mode() & 0o020 != 0).map(|file| file.gid())
}

/// Set apart from the creation, where the umask would cut the mode down.
pub(crate) fn set_access(file: &File, group: Option<u32>) -> io::Result<()> {
    let mode = Permissions::from_mode(if group.is_some() { 0o660 } else { 0o600 });
    std::os::unix::fs::fchown(file, None, group)
        .and_then(|()| file.set_permissions(mode))
        .map_err(|error| io::Error::other(format!("cannot set its group and mode: {error}")))
}

fn check_trust(file: &File, group: Option<u32>) -> io::Result<()> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        Err(io::Error::other("it is not a regular file"))
    } else if metadata.nlink() > 1 {
        // On macOS any user can make one in a common folder, to a file of this user's.
        Err(io::Error::other("it is a hard link to another file"))
    } else if metadata.mode() & 0o002 != 0 {
        Err(io::Error::other("every user can write to it"))
    } else if metadata.uid() != user_id() && Some(metadata.gid()) != group {
        let cause = format!(
            "it belongs to user {} and group {}; set the `group` option to share it between users",
            metadata.uid(),
            metadata.gid()
        );
        Err(io::Error::new(ErrorKind::PermissionDenied, cause))
    } else {
        Ok(())
    }
}

/// Reads as much of `bytes` as the file has, and returns how much that is.
pub(crate) fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(bytes, offset)
}

/// The system would end the process with SIGXFSZ for a longer file than its limit allows.
fn check_size_limit(len_bytes: u64) -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit_bytes) if len_bytes > limit_bytes => Err(io::Error::other(format!(
            "this process may write no file longer than {limit_bytes} bytes; raise `ulimit -f`"
        ))),
        _ => Ok(()),
    }
}

pub(crate) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    check_size_limit(offset + bytes.len() as u64)?;
    file.write_all_at(bytes, offset)
}

/// Lengthens a file without taking any blocks.
pub(crate) fn extend_with_hole(file: &File, len_bytes: u64) -> io::Result<()> {
    check_size_limit(len_bytes)?;
    file.set_len(len_bytes)
}

/// Finds room for part of a file, so that using its mapping does not raise SIGBUS.
pub(crate) fn back(file: &File, offset_bytes: usize, len_bytes: usize) -> io::Result<()> {
    backend::allocate(file, offset_bytes as u64, len_bytes.max(1) as u64)
}

/// Takes a file's name away. Processes that have it open carry on.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    std::fs::remove_file(path)
}

/// Gives `draft` the name of another file, so that an opener always finds one of the two.
pub(crate) fn replace(draft: &Path, path: &Path) -> io::Result<()> {
    std::fs::rename(draft, path)
}

/// A kind of lock on one byte.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lock {
    /// Held by the open file, until its last descriptor and mapping are gone.
    Exclusive,
    /// The same, beside others of its kind.
    Shared,
    /// Held by the process, until it closes any descriptor of the file.
    OfProcess,
}

fn lock_call(
    file: &File,
    command: libc::c_int,
    kind: libc::c_short,
    start: u32,
    len: u32,
) -> io::Result<libc::flock> {
    // SAFETY: the struct holds only integers, for which zero is valid.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_start, lock.l_len) = (kind, start.into(), len.into());
    // SAFETY: the descriptor is open, and these commands take a pointer to a `flock`.
    check(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) }).map(|_| lock)
}

impl Lock {
    fn command(self) -> libc::c_int {
        if self == Self::OfProcess { libc::F_SETLK } else { libc::F_OFD_SETLK }
    }

    /// Locks one byte without waiting. False if another holder has it.
    pub(crate) fn try_take(self, file: &File, byte: u32) -> io::Result<bool> {
        let kind = if self == Self::Shared { libc::F_RDLCK } else { libc::F_WRLCK };
        match lock_call(file, self.command(), kind as _, byte, 1) {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    pub(crate) fn release(self, file: &File, byte: u32) {
        // It fails only for a bad descriptor, which holds no lock.
        let _ = lock_call(file, self.command(), libc::F_UNLCK as _, byte, 1);
    }
}

/// Whether any holder but `file` itself has a lock on one of `len` bytes.
pub(crate) fn is_locked(file: &File, start: u32, len: u32) -> io::Result<bool> {
    lock_call(file, libc::F_OFD_GETLK, libc::F_WRLCK as _, start, len)
        .map(|lock| lock.l_type != libc::F_UNLCK as libc::c_short)
}

/// The bytes that are free on a file's file system, and all that it has. `None` if it has no bound.
pub(crate) fn space(file: &File) -> Option<(u64, u64)> {
    let stats = fstatfs(file).ok()?;
    let bytes = |blocks: u64| blocks.saturating_mul(stats.f_bsize as u64);
    (stats.f_blocks != 0).then(|| (bytes(stats.f_bavail), bytes(stats.f_blocks)))
}
