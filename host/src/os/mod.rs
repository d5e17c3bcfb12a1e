//! What the library asks of the operating system. No file outside this folder names one.

pub(crate) mod clock;
mod descriptor;
pub(crate) mod file;
pub(crate) mod fork;
mod life;
pub(crate) mod machine;
mod mapping;
mod server;
mod shared_file;
mod system;
pub(crate) mod wake;

pub(crate) use fork::fork_depth;
pub(crate) use life::{LifeLock, ProcessMark};
pub(crate) use mapping::Mapping;
pub(crate) use server::master;
pub(crate) use shared_file::SharedFile;
pub(crate) use system::{address_space_left_bytes, boot_id, cpu_count, cpu_hint, random, warn};
