//! The engine across real processes. Tests that need namespaces or other users run themselves again
//! as root, through `sudo` if need be.

mod allocation;
mod clock;
mod containers;
mod damage;
mod files;
mod forks;
mod kills;
mod larger;
mod life;
mod memory;
mod process;
mod queue;
mod releases;
mod sharing;
mod single_step;
#[path = "../support/mod.rs"]
mod support;
