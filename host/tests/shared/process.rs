//! Child processes, and places for their segments.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use resilience::{Engine, Guard, Options};

use crate::support::*;

/// A temporary folder for a segment.
pub struct Place(tempfile::TempDir);

impl Place {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn at(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn path(&self) -> PathBuf {
        self.at("segment")
    }

    pub fn options(&self) -> Options {
        Options::new().shared(self.path()).capacities(SMALL).lock_timeout(PATIENCE)
    }

    pub fn open(&self, text: &str) -> (Engine, Guard) {
        let engine = self.options().rules(rules(text)).open().unwrap();
        let guard = engine.guard("a").unwrap();
        (engine, guard)
    }

    pub fn attach(&self) -> Guard {
        self.options().open().unwrap().guard("a").unwrap()
    }
}

/// Words that a test shares with its children.
pub fn board<const N: usize>() -> &'static [AtomicU64; N] {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANON);
    // SAFETY: the new pages are zeroed, aligned and never unmapped.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), 8 * N, access, flags, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        &*start.cast()
    }
}

/// A forked process, which is killed when this is dropped.
pub struct Child(pub libc::pid_t);

impl Child {
    pub fn fork(work: impl FnOnce()) -> Self {
        // SAFETY: the C library keeps its allocator usable in a child, which never returns from here.
        match unsafe { libc::fork() } {
            0 => {
                // SAFETY: the call takes only numbers.
                unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
                let result = catch_unwind(AssertUnwindSafe(work));
                if let Err(panic) = &result {
                    // The harness's capture of the message is lost with the child.
                    let text = format!("a child failed: {:?}\n", panic.downcast_ref::<String>());
                    // SAFETY: the pointer and the length are those of `text`.
                    unsafe { libc::write(2, text.as_ptr().cast(), text.len()) };
                }
                // SAFETY: the call takes only a number.
                unsafe { libc::_exit(result.is_err().into()) }
            }
            pid => Self(Some(pid).filter(|pid| *pid > 0).unwrap()),
        }
    }

    /// Returns once the child has done `work`. It then keeps the result until it is killed.
    pub fn holding<T>(work: impl FnOnce() -> T) -> Self {
        let [is_ready] = board();
        let child = Self::fork(|| {
            let _kept = work();
            is_ready.store(1, SeqCst);
            std::thread::sleep(10 * PATIENCE);
        });
        eventually(|| is_ready.load(SeqCst) != 0);
        child
    }

    pub fn signal(&self, signal: libc::c_int) {
        // SAFETY: the process is a child that has not been waited for, so its id is still its own.
        unsafe { libc::kill(self.0, signal) };
    }

    /// Its next change of state. After its end, the child must be forgotten.
    pub fn wait(&self, flags: libc::c_int) -> Option<libc::c_int> {
        let mut status = 0;
        // SAFETY: `status` is a valid place for the result.
        (unsafe { libc::waitpid(self.0, &raw mut status, flags) } > 0).then_some(status)
    }

    pub fn stop(&self) {
        self.signal(libc::SIGSTOP);
        assert!(libc::WIFSTOPPED(self.wait(libc::WUNTRACED).unwrap()));
    }

    #[track_caller]
    pub fn succeeds(self) {
        let mut status = None;
        eventually(|| {
            status = self.wait(libc::WNOHANG);
            status.is_some()
        });
        std::mem::forget(self);
        assert_eq!(status, Some(0));
    }

    /// Kills a child that must still be running.
    #[track_caller]
    pub fn kill(self) {
        self.signal(libc::SIGKILL);
        let status = self.wait(0);
        std::mem::forget(self);
        assert_eq!(status, Some(libc::SIGKILL));
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
        self.wait(0);
    }
}

const ROLE: &str = "RESILIENCE_TEST_ROLE";

/// What [`again`] gave this process. `None` in the test's first run.
pub fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// Runs the current test again as root, under `unshare` with these options.
pub fn again(unshare: &[&str], role: &str) -> Command {
    // SAFETY: the call takes nothing and cannot fail.
    let is_root = unsafe { libc::geteuid() } == 0;
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    command.args((!is_root).then_some("env"));
    command.arg(format!("{ROLE}={role}")).arg("unshare").args(unshare);
    command.arg(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command
}

#[track_caller]
pub fn assert_passes(mut test: Command) -> String {
    let output = test.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
    text
}

/// Runs `test` as root, alone in a process that has mounts of its own.
pub fn isolated(test: impl FnOnce()) {
    match role() {
        Some(_) => test(),
        None => drop(assert_passes(again(&["--mount"], "isolated"))),
    }
}

pub fn mount(arguments: &[&str], target: impl AsRef<std::ffi::OsStr>) {
    assert!(role().is_some(), "only a test in a namespace of its own may mount");
    assert!(Command::new("mount").args(arguments).arg(target).status().unwrap().success());
}

pub fn become_user(user: u32, group: u32) {
    // SAFETY: the calls take only numbers and an empty list.
    unsafe {
        assert_eq!(libc::setgroups(0, std::ptr::null()), 0);
        assert_eq!((libc::setgid(group), libc::setuid(user)), (0, 0));
    }
}
