//! Child processes, as new runs of the current test that do one function in its place.

use std::os::windows::io::{AsRawHandle, RawHandle};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::process::*;
use crate::support::*;

const JOB: &str = "RESILIENCE_TEST_JOB";

#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtSuspendProcess(process: RawHandle) -> i32;
    fn NtResumeProcess(process: RawHandle) -> i32;
}

impl Place {
    /// The test must have done nothing of note before it made its first place.
    pub fn spawn_with(&self, number: u64, work: fn(&Self, u64)) -> Child {
        let job = format!("{} {number} {}", offset_of(work as *const ()), self.at("").display());
        Child(rerun("child").env(JOB, job).stdout(Stdio::null()).spawn().unwrap())
    }
}

pub fn run_if_child() {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    let (Ok(job), false) = (std::env::var(JOB), HAS_BEGUN.swap(true, SeqCst)) else { return };
    let [work, number, folder] = Vec::from_iter(job.splitn(3, ' ')).try_into().unwrap();
    let work = function_at(work.parse().unwrap());
    // SAFETY: it is the function that `spawn_with` was given, in another run of the same program.
    let work = unsafe { std::mem::transmute::<*const (), fn(&Place, u64)>(work) };
    work(&Place::existing(folder.into()), number.parse().unwrap());
    std::process::exit(0)
}

/// A process that is killed when this is dropped.
pub struct Child(std::process::Child);

impl Child {
    pub fn stop(&self) {
        // SAFETY: the handle is open.
        assert_eq!(unsafe { NtSuspendProcess(self.0.as_raw_handle()) }, 0);
    }

    pub fn resume(&self) {
        // SAFETY: the handle is open.
        assert_eq!(unsafe { NtResumeProcess(self.0.as_raw_handle()) }, 0);
    }

    #[track_caller]
    pub fn succeeds(mut self) {
        eventually(|| self.0.try_wait().unwrap().is_some());
        assert_eq!(self.0.wait().unwrap().code(), Some(0));
    }

    /// Kills a child that must still be running.
    #[track_caller]
    pub fn kill(mut self) {
        assert_eq!(self.0.try_wait().unwrap(), None);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}
