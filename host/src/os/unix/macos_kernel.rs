//! What only macOS's kernel can tell. `linux_kernel.rs` has the same names, and says what each is for.

use std::io;
use std::mem::MaybeUninit;

use super::system::check;
use crate::os::machine::Ticks;

pub(super) const CLOCK: libc::clockid_t = libc::CLOCK_UPTIME_RAW;
/// Not `/tmp`, where files that seem unused are deleted after three days.
pub(super) const SEGMENT_FOLDERS: &[&str] = &["/var/tmp"];
pub(super) const DESCRIPTORS: &str = "/dev/fd";

// From the kernel's proc_info.h.
const PROC_FLAG_EXEC: u32 = 0x4000;
const PROC_PIDUNIQIDENTIFIERINFO: libc::c_int = 17;

unsafe extern "C" {
    safe static mach_task_self_: libc::mach_port_t;
    safe fn mach_host_self() -> libc::mach_port_t;
    fn mach_port_deallocate(task: libc::mach_port_t, port: libc::mach_port_t) -> libc::c_int;
}

pub(crate) fn namespace_offset_ns() -> u64 {
    0
}

pub(crate) fn boot_id() -> io::Result<u128> {
    let (name, mut text, mut len) = (c"kern.bootsessionuuid", [0_u8; 37], 37);
    let (place, nothing) = (text.as_mut_ptr().cast(), std::ptr::null_mut());
    // SAFETY: `len` is the size of `text`, and nothing is set.
    check(unsafe { libc::sysctlbyname(name.as_ptr(), place, &raw mut len, nothing, 0) })
        .map_err(|error| io::Error::other(format!("cannot read the boot id: {error}")))?;
    super::system::parse_uuid(&String::from_utf8_lossy(&text[..36]))
}

/// # Safety
/// Any bits are a valid `T`.
unsafe fn process_info<T>(id: u32, flavor: libc::c_int) -> Option<T> {
    let (mut info, len) = (MaybeUninit::<T>::zeroed(), size_of::<T>() as libc::c_int);
    // SAFETY: `len` is the size of `info`, whose every value is valid.
    unsafe {
        let filled =
            libc::proc_pidinfo(id as libc::c_int, flavor, 0, info.as_mut_ptr().cast(), len);
        (filled == len).then(|| info.assume_init())
    }
}

pub(super) fn mapped_bytes() -> Option<u64> {
    // SAFETY: the struct holds only integers.
    unsafe { process_info::<libc::proc_taskinfo>(std::process::id(), libc::PROC_PIDTASKINFO) }
        .map(|task| task.pti_virtual_size)
}

pub(super) fn process_identity(id: Option<u32>) -> Option<[u64; 3]> {
    let id = id.unwrap_or_else(std::process::id);
    // SAFETY: they are integers. The struct has `p_uniqueid` third, and `p_idversion` fifth.
    let [_, _, unique, _, version, _, _] =
        unsafe { process_info::<[u64; 7]>(id, PROC_PIDUNIQIDENTIFIERINFO) }?;
    Some([id.into(), unique, version])
}

pub(super) fn is_copy_of_parent(spawned_flag: &str) -> bool {
    // SAFETY: the struct holds only integers.
    unsafe { process_info::<libc::proc_bsdinfo>(std::process::id(), libc::PROC_PIDTBSDINFO) }
        .is_some_and(|process| process.pbi_flags & PROC_FLAG_EXEC == 0)
        || std::env::args_os().next_back().is_some_and(|last| last == spawned_flag)
}

pub(super) fn cpu_ticks() -> Option<Ticks> {
    let (host, mut ticks, mut count) = (mach_host_self(), [0_u32; 4], 4);
    let place = ticks.as_mut_ptr().cast();
    // SAFETY: `count` is the length of `ticks`, and the right to the port is this function's own.
    let status = unsafe {
        let status = libc::host_statistics(host, libc::HOST_CPU_LOAD_INFO, place, &raw mut count);
        mach_port_deallocate(mach_task_self_, host);
        status
    };
    let [user, system, idle, nice] = ticks.map(u64::from);
    (status == 0).then_some(Ticks { busy: user + system + nice, all: user + system + nice + idle })
}
