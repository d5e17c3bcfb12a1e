//! The back end in plain POSIX. `linux.rs` has the same names, and says what each is for.

use std::fs::File;
use std::io;

use super::{file, kernel};
use crate::os::machine::ReadingCalls;

pub(crate) mod wake {
    pub(crate) use crate::os::polling::{sleep_on, wake_all};
}

pub(crate) const HAS_CYCLES: bool = false;
pub(super) const COARSE_CLOCK: libc::clockid_t = kernel::CLOCK;
pub(super) const DONT_FORK: Option<rustix::mm::Advice> = None;
pub(super) const REOPENS_DESCRIPTORS: bool = false;
pub(super) const ALLOCATES_BLOCKS: bool = false;

pub(in crate::os) const READING_CALLS: Option<ReadingCalls> =
    Some(ReadingCalls { ticks: kernel::cpu_ticks, load: Some(load_average) });

fn load_average() -> Option<f64> {
    let mut load = 0.0;
    // SAFETY: there is room for the one number that is asked for.
    (unsafe { libc::getloadavg(&raw mut load, 1) } == 1).then_some(load)
}

pub(crate) fn kernel_trusts_cycles() -> Option<bool> {
    Some(false)
}

/// A number of the thread's own, which keeps threads apart nearly as well as their CPUs would.
#[inline(always)]
pub(crate) fn cpu_hint() -> usize {
    // SAFETY: the call takes nothing and cannot fail.
    let thread = unsafe { libc::pthread_self() } as u64 ^ u64::from(std::process::id());
    (thread.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize
}

pub(super) fn fill_randomly(bytes: &mut [u8; 8]) {
    // SAFETY: the pointer and the length are those of `bytes`.
    unsafe { libc::getentropy(bytes.as_mut_ptr().cast(), bytes.len()) };
}

/// Only sees that there is room. The blocks are taken when the mapping is touched.
pub(super) fn allocate(file: &File, _offset_bytes: u64, len_bytes: u64) -> io::Result<()> {
    let is_full = file::space(file).is_some_and(|(free, _)| free < len_bytes + (64 << 10));
    if is_full { Err(rustix::io::Errno::NOSPC.into()) } else { Ok(()) }
}
