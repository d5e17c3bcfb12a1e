//! Child processes, by fork.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::process::Place;
use crate::support::*;

impl Place {
    pub fn spawn_with(&self, number: u64, work: fn(&Self, u64)) -> Child {
        Child::fork(|| work(self, number))
    }
}

/// Whether this process is killed when its parent ends, where the system can see to that.
pub fn end_with_parent(_ends: bool) {
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes only numbers.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, if _ends { libc::SIGKILL } else { 0 })
    };
}

/// Words that a test shares with the children that it forks.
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
                end_with_parent(true);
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
            std::thread::sleep(10 * LONG_WAIT);
        });
        eventually(|| is_ready.load(SeqCst) != 0);
        child
    }

    fn signal(&self, signal: libc::c_int) {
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

    pub fn resume(&self) {
        self.signal(libc::SIGCONT);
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
