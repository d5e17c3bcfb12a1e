//! Small questions to the system.

use std::io;

use rustix::process::{Resource, getrlimit};

use super::{backend, kernel};

pub(super) fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Formats a short path in `buffer`, without allocating.
pub(super) fn path_in<'b>(buffer: &'b mut [u8; 32], path: std::fmt::Arguments<'_>) -> &'b str {
    let mut cursor = io::Cursor::new(&mut buffer[..]);
    let len = io::Write::write_fmt(&mut cursor, path).map_or(0, |()| cursor.position() as usize);
    str::from_utf8(&buffer[..len]).unwrap_or_default()
}

pub(super) fn parse_uuid(text: &str) -> io::Result<u128> {
    u128::from_str_radix(&text.trim().replace('-', ""), 16).map_err(io::Error::other)
}

/// The machine's CPUs, on any of which some process may run.
pub(crate) fn cpu_count() -> u32 {
    // SAFETY: the call takes only a number.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.try_into().unwrap_or(1)
}

/// How much more this process may map. `None` if it has no limit.
pub(crate) fn address_space_left_bytes() -> Option<u64> {
    let limit = getrlimit(Resource::As).current?;
    Some(limit.saturating_sub(kernel::mapped_bytes().unwrap_or(0)))
}

/// A random number, drawn afresh each time so that forked workers never share a sequence.
pub(crate) fn random() -> u64 {
    let mut bytes = [0_u8; 8];
    backend::fill_randomly(&mut bytes);
    // The call fails early in boot, before the kernel has entropy, and the time must then do.
    u64::from_ne_bytes(bytes) ^ super::clock::monotonic_ns() ^ u64::from(std::process::id()) << 32
}

/// Writes a line to standard error, unless that would block or raise SIGPIPE.
pub(crate) fn warn(line: &str) {
    let _deferral = super::CancelDeferral::begin();
    let mut poll = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    // SAFETY: `poll` is one valid entry, and the pointer and the length are those of `line`.
    unsafe {
        if libc::poll(&raw mut poll, 1, 0) == 1 && poll.revents == libc::POLLOUT {
            libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
        }
    }
}
