//! Small questions to the system.

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::Duration;

use windows_sys::Wdk::System::SystemInformation::{
    NtQuerySystemInformation, SystemTimeOfDayInformation,
};
use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::Security::Cryptography::ProcessPrng;
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
};
use windows_sys::Win32::System::Threading::{
    ALL_PROCESSOR_GROUPS, GetActiveProcessorCount, GetCurrentProcessorNumber, GetSystemTimes,
};
use windows_sys::core::BOOL;

use crate::os::machine::{ReadingCalls, Ticks};

/// How long a warning is waited for.
const WARNING_WAIT: Duration = Duration::from_millis(50);

pub(in crate::os) const READING_CALLS: Option<ReadingCalls> =
    Some(ReadingCalls { ticks: cpu_ticks, load: None });

pub(super) fn check(result: BOOL) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Keeps the library loaded, since a thread of its own may outlast `FreeLibrary`.
pub(crate) fn prepare_process() {
    static IN_THIS_MODULE: u16 = 0;
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    // SAFETY: with these flags the pointer is only an address, and the result has a valid place.
    unsafe { GetModuleHandleExW(flags, &raw const IN_THIS_MODULE, &mut std::ptr::null_mut()) };
}

/// The time of the boot, without the steps that the wall clock has taken since. Unlike the count of
/// boots, it stays the same through a hibernation.
pub(crate) fn boot_id() -> io::Result<u128> {
    let mut times = [0_u64; 6];
    let (place, len) = (times.as_mut_ptr().cast(), size_of_val(&times) as u32);
    // SAFETY: the pointer and the length are those of `times`.
    let status =
        unsafe { NtQuerySystemInformation(SystemTimeOfDayInformation, place, len, &mut 0) };
    let [boot_time, _, _, _, steps, _] = times;
    match status {
        0.. => Ok(boot_time.wrapping_sub(steps).into()),
        _ => Err(io::Error::other(format!("cannot read the time of the boot: status {status:#x}"))),
    }
}

fn cpu_ticks() -> Option<Ticks> {
    let mut times = [FILETIME::default(); 3];
    let [idle, kernel, user] = &mut times;
    // SAFETY: each is a valid place for a result.
    check(unsafe { GetSystemTimes(idle, kernel, user) }).ok()?;
    let [idle, kernel, user] =
        times.map(|time| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime));
    // The kernel's time includes the idle time.
    Some(Ticks { busy: (kernel + user).saturating_sub(idle), all: kernel + user })
}

pub(crate) fn cpu_count() -> u32 {
    // SAFETY: the call takes only a number.
    unsafe { GetActiveProcessorCount(ALL_PROCESSOR_GROUPS) }.max(1)
}

#[inline(always)]
pub(crate) fn cpu_hint() -> usize {
    // SAFETY: the call takes nothing, and any result is a usable hint.
    (unsafe { GetCurrentProcessorNumber() }) as usize
}

pub(crate) fn random() -> u64 {
    let mut bytes = [0; 8];
    // SAFETY: the pointer and the length are those of `bytes`. The call cannot fail.
    unsafe { ProcessPrng(bytes.as_mut_ptr(), bytes.len()) };
    u64::from_ne_bytes(bytes)
}

/// Nothing tells whether a write would block, so another thread makes it.
pub(crate) fn warn(line: &str) {
    let (line, (done, is_done)) = (line.to_owned(), mpsc::channel());
    let write = move || done.send(io::stderr().write_all(line.as_bytes()));
    if std::thread::Builder::new().spawn(write).is_ok() {
        _ = is_done.recv_timeout(WARNING_WAIT);
    }
}
