//! What only Linux's kernel can tell. `macos_kernel.rs` has the same names.

use std::io;

use resilience_core::limits::SECOND_NS;

use super::system::{parse_uuid, path_in};
use crate::os::small_files::{read_lines, read_start};

/// The monotonic clock, which is the same in every process.
pub(super) const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;
/// Where named segments go, best first. No variable decides, since processes differ in those.
pub(super) const SEGMENT_FOLDERS: &[&str] = &["/dev/shm", "/tmp"];
/// The folder that lists this process's descriptors.
pub(super) const DESCRIPTORS: &str = "/proc/self/fd";

/// The flag of a process that was forked and has run no other program since.
const PF_FORKNOEXEC: u64 = 0x40;

/// How far a time namespace has moved this process's monotonic clocks from the host's.
pub(crate) fn namespace_offset_ns() -> u64 {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let monotonic =
        offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
    let parts =
        monotonic.split_whitespace().map(|part| part.parse::<i64>().unwrap_or(0).cast_unsigned());
    parts
        .zip([SECOND_NS, 1])
        .fold(0, |sum, (part, unit_ns)| sum.wrapping_add(part.wrapping_mul(unit_ns)))
}

/// Differs each time that the machine starts.
pub(crate) fn boot_id() -> io::Result<u128> {
    parse_uuid(&std::fs::read_to_string("/proc/sys/kernel/random/boot_id").map_err(|error| {
        io::Error::other(format!("cannot read the boot id from /proc: {error}"))
    })?)
}

/// The address space that this process has in use.
pub(super) fn mapped_bytes() -> Option<u64> {
    let kib = |line: &str| line.strip_prefix("VmSize:")?.split_whitespace().next()?.parse().ok();
    read_lines("/proc/self/status".as_ref(), kib).map(|kib: u64| kib << 10)
}

/// A field after the second of a process's `stat` file, by its number in proc(5).
fn stat_field(stat: &[u8], number: usize) -> Option<&str> {
    // The program's name comes in brackets, and may hold anything.
    let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    fields.split_whitespace().nth(number - 3)
}

/// For a living process, by default this one: its id, a number that differs for a later process with
/// that id, and one that `exec` changes, which is zero if it is hidden. It allocates nothing.
pub(super) fn process_identity(id: Option<u32>) -> Option<[u64; 3]> {
    let mut buffer = [0; 32];
    let path =
        id.map_or("/proc/self/stat", |id| path_in(&mut buffer, format_args!("/proc/{id}/stat")));
    read_start(path, |stat| {
        let id = str::from_utf8(stat.split(|byte| *byte == b' ').next()?).ok()?.parse().ok()?;
        let number = |number| stat_field(stat, number)?.parse::<u64>().ok();
        let (started, stack) = (number(22)?, number(28)? >> 4);
        (!matches!(stat_field(stat, 3)?, "Z" | "X")).then_some([id, started, stack])
    })
}

/// Whether this process was forked and has run no other program, or has that flag as its last argument.
pub(super) fn is_copy_of_parent(spawned_flag: &str) -> bool {
    let flags = read_start("/proc/self/stat", |stat| stat_field(stat, 9)?.parse::<u64>().ok());
    let ending = format!("\0{spawned_flag}\0");
    flags.is_some_and(|flags| flags & PF_FORKNOEXEC != 0)
        || std::fs::read("/proc/self/cmdline").is_ok_and(|line| line.ends_with(ending.as_bytes()))
}

/// What all the machine's CPUs have done.
#[cfg(feature = "test-posix")]
pub(super) fn cpu_ticks() -> Option<crate::os::machine::Ticks> {
    crate::os::proc_readings::count_cpus("/proc/stat".as_ref(), "").map(|cpus| cpus.ticks)
}
