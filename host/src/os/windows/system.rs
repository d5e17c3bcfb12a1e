//! Small questions to the system.

use std::ffi::c_void;
use std::io::{self, Cursor, Write};
use std::ptr::{null, null_mut};
use std::sync::Mutex;

use windows_sys::Wdk::System::SystemInformation::{
    NtQuerySystemInformation, SystemTimeOfDayInformation,
};
use windows_sys::Win32::Foundation::{CloseHandle, FILETIME};
use windows_sys::Win32::Security::Cryptography::ProcessPrng;
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
};
use windows_sys::Win32::System::Threading::{
    ALL_PROCESSOR_GROUPS, CreateThread, GetActiveProcessorCount, GetCurrentProcessorNumber,
    GetSystemTimes, WaitForSingleObject,
};
use windows_sys::core::BOOL;

use crate::os::machine::{ReadingCalls, Ticks};

/// How long a warning is waited for.
const WARNING_WAIT_MS: u32 = 50;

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
    unsafe { GetModuleHandleExW(flags, &raw const IN_THIS_MODULE, &mut null_mut()) };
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

/// Nothing tells whether a write would block, so another thread makes it. It allocates nothing.
pub(crate) fn warn(line: &str) {
    static PENDING: Mutex<Cursor<[u8; 8192]>> = Mutex::new(Cursor::new([0; 8192]));
    extern "system" fn write_pending(_: *mut c_void) -> u32 {
        if let Ok(mut pending) = PENDING.lock() {
            _ = io::stderr().write_all(&pending.get_ref()[..pending.position() as usize]);
            pending.set_position(0);
        }
        0
    }
    // While an earlier line is stuck, this one would be too.
    if PENDING.try_lock().is_ok_and(|mut pending| pending.write(line.as_bytes()).is_ok()) {
        // SAFETY: the function takes no data, and its library stays loaded. The handle is new.
        unsafe {
            let thread = CreateThread(null(), 0, Some(write_pending), null(), 0, null_mut());
            if !thread.is_null() {
                WaitForSingleObject(thread, WARNING_WAIT_MS);
                CloseHandle(thread);
            }
        }
    }
}
