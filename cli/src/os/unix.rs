//! Linux and macOS.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Context;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Group;

pub fn host_name() -> OsString {
    nix::unistd::gethostname().unwrap_or_default()
}

pub fn group_id(name: &str) -> anyhow::Result<u32> {
    Ok(Group::from_name(name)?.context("there is no such group")?.gid.as_raw())
}

/// A process that runs until it is told to stop, and can start again in its own place.
#[derive(Clone, Copy)]
pub struct Service(SigSet);

impl Service {
    /// It must come before any thread: those inherit the mask, so the signals reach only the wait.
    pub fn start() -> io::Result<Self> {
        let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
        signals.thread_block()?;
        Ok(Self(signals))
    }

    /// Returns the name of what told it to stop.
    pub fn wait_for_stop(self) -> io::Result<&'static str> {
        Ok(self.0.wait()?.as_str())
    }

    /// It returns only if it fails.
    pub fn restart(self) -> io::Error {
        let mut arguments = std::env::args_os();
        Command::new(arguments.next().unwrap_or_default()).args(arguments).exec()
    }
}
