//! The engine across real processes.

mod allocation;
#[cfg_attr(unix, path = "child_unix.rs")]
#[cfg_attr(windows, path = "child_windows.rs")]
mod child;
#[cfg(target_os = "linux")]
mod clock;
#[cfg(target_os = "linux")]
mod containers;
mod damage;
mod files;
#[cfg(unix)]
mod forks;
#[cfg(target_os = "linux")]
mod isolation;
mod kills;
mod larger;
#[cfg(target_os = "linux")]
mod life;
#[cfg(target_os = "linux")]
mod memory;
#[cfg(target_os = "linux")]
mod permissions;
mod process;
mod queue;
mod releases;
mod sharing;
// It compares the segment after each instruction, which musl's `memcmp` takes many minutes over.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod single_step;
#[path = "../support/mod.rs"]
mod support;
#[cfg(windows)]
mod windows;
