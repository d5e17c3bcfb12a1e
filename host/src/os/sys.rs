//! System calls that the standard library lacks. None of them allocates.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

pub(crate) fn check(result: libc::c_int) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Who holds a lock on a file's bytes.
#[derive(Clone, Copy)]
pub(crate) enum Holder {
    /// The open file, until its last descriptor and mapping are gone.
    OpenFile,
    /// The process, until it closes any descriptor of the file.
    Process,
}

fn lock_call(
    file: &File,
    command: libc::c_int,
    kind: libc::c_int,
    start: u16,
    len: u16,
) -> io::Result<libc::flock> {
    // SAFETY: the struct holds only integers, for which zero is valid.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_start, lock.l_len) = (kind as _, start.into(), len.into());
    // SAFETY: the descriptor is open, and these commands take a pointer to a `flock`.
    check(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) }).map(|()| lock)
}

impl Holder {
    fn command(self) -> libc::c_int {
        match self {
            Self::OpenFile => libc::F_OFD_SETLK,
            Self::Process => libc::F_SETLK,
        }
    }

    /// Locks one byte without waiting. False if another holder has it.
    pub(crate) fn try_lock(self, file: &File, byte: u16) -> io::Result<bool> {
        match lock_call(file, self.command(), libc::F_WRLCK, byte, 1) {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    pub(crate) fn unlock(self, file: &File, byte: u16) {
        // It fails only for a bad descriptor, which holds no lock.
        let _ = lock_call(file, self.command(), libc::F_UNLCK, byte, 1);
    }
}

/// Whether any holder but `file` itself has a lock on one of `len` bytes.
pub(crate) fn is_locked(file: &File, start: u16, len: u16) -> io::Result<bool> {
    lock_call(file, libc::F_OFD_GETLK, libc::F_WRLCK, start, len)
        .map(|lock| libc::c_int::from(lock.l_type) != libc::F_UNLCK)
}

/// Gives a file real blocks, so that writing to its mapping can never raise SIGBUS.
pub(crate) fn reserve(file: &File, bytes: usize) -> io::Result<()> {
    let len = bytes.try_into().map_err(io::Error::other)?;
    loop {
        // SAFETY: the descriptor is open, and the call takes no pointer.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, len) } {
            0 => return Ok(()),
            libc::EINTR => {}
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
}

pub(crate) fn user_id() -> u32 {
    // SAFETY: the call takes nothing and cannot fail.
    unsafe { libc::geteuid() }
}

/// A random number, drawn afresh each time so that forked workers never share a sequence.
pub(crate) fn random() -> u64 {
    let mut bytes = [0_u8; 8];
    // SAFETY: the pointer and the length are those of `bytes`.
    unsafe {
        libc::syscall(libc::SYS_getrandom, bytes.as_mut_ptr(), bytes.len(), libc::GRND_NONBLOCK)
    };
    // The call fails early in boot, before the kernel has entropy, and the time must then do.
    u64::from_ne_bytes(bytes) ^ crate::coarse_now_ns() ^ u64::from(std::process::id()) << 32
}

/// Writes a line to standard error, unless that would block or raise SIGPIPE.
pub(crate) fn warn(line: &str) {
    let mut poll = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    // SAFETY: `poll` is one valid entry, and the pointer and the length are those of `line`.
    unsafe {
        if libc::poll(&raw mut poll, 1, 0) == 1 && poll.revents == libc::POLLOUT {
            libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
        }
    }
}
