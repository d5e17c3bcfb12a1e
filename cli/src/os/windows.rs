//! Windows.

use std::ffi::OsString;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, io, process, thread};

/// Set for the process that does the work.
const WORKER: &str = "RESILIENCE_SERVICE_WORKER";
/// The exit code by which it asks for a successor.
const RESTART: i32 = 75;
const STOP_POLL: Duration = Duration::from_millis(50);

pub fn host_name() -> OsString {
    env::var_os("COMPUTERNAME").unwrap_or_default()
}

pub fn group_id(_: &str) -> anyhow::Result<u32> {
    anyhow::bail!("Windows has no such groups; give a path in a folder that the users share")
}

#[link(name = "kernel32")]
unsafe extern "system" {
    safe fn SetConsoleCtrlHandler(handler: extern "system" fn(u32) -> i32, is_added: i32) -> i32;
}

/// Keeps Ctrl-C and its like from ending the process. The result tells whether there has been one.
pub fn catch_stop_requests() -> io::Result<impl Fn() -> bool> {
    // Relaxed: the flag guards no other data.
    static IS_REQUESTED: AtomicBool = AtomicBool::new(false);
    extern "system" fn note(_event: u32) -> i32 {
        IS_REQUESTED.store(true, Relaxed);
        1
    }
    match SetConsoleCtrlHandler(note, 1) {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(|| IS_REQUESTED.load(Relaxed)),
    }
}

/// A process that runs until it is told to stop, and can start again in its own place.
///
/// Windows has no `exec`. So the process that the user starts only waits for a copy of itself, which
/// does the work, and which stops when its input closes, as it does however the first one ends.
#[derive(Clone, Copy)]
pub struct Service;

impl Service {
    /// It returns only in the copy.
    pub fn start() -> io::Result<Self> {
        // The console sends these to both processes, and the copy must outlive them to say goodbye.
        let is_told = catch_stop_requests()?;
        if env::var_os(WORKER).is_some() {
            return Ok(Self);
        }
        let mut command = Command::new(env::current_exe()?);
        command.args(env::args_os().skip(1)).env(WORKER, "1").stdin(Stdio::piped());
        loop {
            let mut worker = command.spawn()?;
            let status = loop {
                match worker.try_wait()? {
                    Some(status) => break status,
                    // Waiting closes the input.
                    None if is_told() => break worker.wait()?,
                    None => thread::sleep(STOP_POLL),
                }
            };
            if status.code() != Some(RESTART) {
                process::exit(status.code().unwrap_or(1));
            }
        }
    }

    /// Returns the name of what told it to stop.
    pub fn wait_for_stop(self) -> io::Result<&'static str> {
        io::copy(&mut io::stdin(), &mut io::sink()).map(|_| "request")
    }

    /// It never returns.
    pub fn restart(self) -> io::Error {
        process::exit(RESTART)
    }
}
