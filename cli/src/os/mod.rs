//! What the command asks of the operating system. No file outside this folder names one.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use system::{Service, catch_stop_requests, group_id, host_name};
