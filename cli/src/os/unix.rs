//! Linux and macOS.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Context;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Group;
use signal_hook::consts::{SIGINT, SIGTERM};

pub fn host_name() -> OsString {
    nix::unistd::gethostname().unwrap_or_default()
}

pub fn group_id(name: &str) -> anyhow::Result<u32> {
    Ok(Group::from_name(name)?.context("there is no such group")?.gid.as_raw())
}

/// Keeps Ctrl-C and its like from ending the process. The result tells whether there has been one.
pub fn catch_stop_requests() -> io::Result<impl Fn() -> bool> {
    let is_requested = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, is_requested.clone())?;
    }
    // Relaxed: the flag guards no other data.
    Ok(move || is_requested.load(Relaxed))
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
