//! Small questions to the system.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub(super) fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Parses the start of a small file, without allocating.
pub(super) fn read_start<T>(
    path: impl AsRef<Path>,
    parse: impl FnOnce(&[u8]) -> Option<T>,
) -> Option<T> {
    let mut buffer = [0; 1024];
    let len = File::open(path).and_then(|mut file| file.read(&mut buffer)).ok()?;
    parse(&buffer[..len])
}

/// A field after the second of a process's `stat` file, by its number in proc(5).
pub(super) fn stat_field(stat: &[u8], number: usize) -> Option<&str> {
    // The program's name comes in brackets, and may hold anything.
    let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    fields.split_whitespace().nth(number - 3)
}

/// The first thing that `find` makes of a line of a file, without allocating. A line too long for
/// the buffer comes in pieces.
pub(super) fn read_lines<T>(path: &Path, mut find: impl FnMut(&str) -> Option<T>) -> Option<T> {
    let (mut file, mut buffer, mut kept) = (File::open(path).ok()?, [0; 2048], 0);
    loop {
        let len = kept + file.read(&mut buffer[kept..]).ok()?;
        let is_last = len == kept;
        let end = match buffer[..len].iter().rposition(|byte| *byte == b'\n') {
            Some(last) if !is_last => last + 1,
            _ if is_last || len == buffer.len() => len,
            _ => 0,
        };
        let lines = buffer[..end].split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
        let found = lines.filter_map(|line| str::from_utf8(line).ok()).find_map(&mut find);
        if found.is_some() || is_last {
            return found;
        }
        buffer.copy_within(end..len, 0);
        kept = len - end;
    }
}

/// Formats a short path in `buffer`, without allocating.
pub(super) fn path_in<'b>(buffer: &'b mut [u8; 32], path: std::fmt::Arguments<'_>) -> &'b str {
    let mut cursor = io::Cursor::new(&mut buffer[..]);
    let len = io::Write::write_fmt(&mut cursor, path).map_or(0, |()| cursor.position() as usize);
    str::from_utf8(&buffer[..len]).unwrap_or_default()
}

/// Differs each time that the machine starts.
pub(crate) fn boot_id() -> io::Result<u128> {
    let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").map_err(|error| {
        io::Error::other(format!("cannot read the boot id from /proc: {error}"))
    })?;
    u128::from_str_radix(&text.trim().replace('-', ""), 16).map_err(io::Error::other)
}

/// The machine's CPUs, on any of which some process may run.
pub(crate) fn cpu_count() -> u32 {
    // SAFETY: the call takes only a number.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.try_into().unwrap_or(1)
}

/// How much more this process may map. `None` if it has no limit.
pub(crate) fn address_space_left_bytes() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the result.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &raw mut limit) };
    let used_kib =
        |line: &str| line.strip_prefix("VmSize:")?.split_whitespace().next()?.parse().ok();
    (limit.rlim_cur != libc::RLIM_INFINITY).then(|| {
        let used_kib: u64 = read_lines("/proc/self/status".as_ref(), used_kib).unwrap_or(0);
        limit.rlim_cur.saturating_sub(used_kib << 10)
    })
}

/// The CPU that this thread was on a moment ago.
#[inline(always)]
pub(crate) fn cpu_hint() -> usize {
    // SAFETY: the call takes nothing, and any result is a usable hint.
    (unsafe { libc::sched_getcpu() }) as u16 as usize
}

/// A random number, drawn afresh each time so that forked workers never share a sequence.
pub(crate) fn random() -> u64 {
    let mut bytes = [0_u8; 8];
    // SAFETY: the pointer and the length are those of `bytes`.
    unsafe {
        libc::syscall(libc::SYS_getrandom, bytes.as_mut_ptr(), bytes.len(), libc::GRND_NONBLOCK)
    };
    // The call fails early in boot, before the kernel has entropy, and the time must then do.
    u64::from_ne_bytes(bytes) ^ super::clock::monotonic_ns() ^ u64::from(std::process::id()) << 32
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
