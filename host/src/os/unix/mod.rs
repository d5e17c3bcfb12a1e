//! Linux and macOS.
//!
//! `backend` is Linux's own calls, or plain POSIX in their place. `kernel` is what POSIX has no way
//! to ask. The feature `test-posix` puts macOS's back end on Linux's kernel, where it can be tested.

#[cfg_attr(all(target_os = "linux", not(feature = "test-posix")), path = "linux.rs")]
#[cfg_attr(any(not(target_os = "linux"), feature = "test-posix"), path = "posix.rs")]
mod backend;
#[cfg_attr(target_os = "linux", path = "linux_kernel.rs")]
#[cfg_attr(target_os = "macos", path = "macos_kernel.rs")]
mod kernel;

mod cancel;
pub(crate) mod clock;
mod descriptor;
pub(crate) mod file;
mod flag;
mod fork;
mod life;
mod mapping;
mod server;
mod shared_file;
mod system;

pub(super) use backend::READING_CALLS;
pub(crate) use backend::{cpu_hint, wake};
pub use cancel::CancelDeferral;
pub(crate) use flag::Flag;
pub(crate) use fork::{fork_depth, watch_forks as prepare_process};
pub(crate) use kernel::boot_id;
pub(crate) use life::{LifeLock, ProcessMark};
pub(crate) use mapping::{BLANKING_ZEROES, MAPPING_ADVICE, Mapping};
pub(crate) use server::master;
pub(crate) use shared_file::SharedFile;
pub(crate) use system::{address_space_left_bytes, cpu_count, random, warn};
