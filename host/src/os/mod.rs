//! What the library asks of the operating system. No file outside this folder names one.
//!
//! `unix` and `windows` each supply the names below. `docs/platforms.md` has their differences.

pub(crate) mod machine;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod native;
#[cfg(any(not(target_os = "linux"), feature = "test-posix"))]
mod polling;
mod proc_readings;
mod small_files;

pub use native::CancelDeferral;
pub(crate) use native::{
    BLANKING_ZEROES, Flag, LifeLock, MAPPING_ADVICE, Mapping, ProcessMark, SharedFile,
    address_space_left_bytes, boot_id, clock, cpu_count, cpu_hint, file, fork_depth, master,
    prepare_process, random, wake, warn,
};

// A word that is emulated with a lock would not be atomic between processes.
const _: () = assert!(cfg!(target_has_atomic = "64"), "this crate needs native 64-bit atomics");
