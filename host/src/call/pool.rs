//! Threads for work that its caller may have to leave behind.
//!
//! A thread starts when no idle one is there, and ends after a few idle seconds. Nothing queues
//! here: admission has already bounded what runs.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::call::per_process::{PerProcess, lock};
use crate::{Direction, Guard};

/// The most pooled calls of one resource that run at once, unless a bulkhead with
/// `isolation = "thread"` says how many. It keeps a dependency that hangs from taking all of a
/// process's threads.
pub const MAX_POOL_THREADS: usize = 1024;
const IDLE_LIFE: Duration = Duration::from_secs(5);

/// An engine's address, and a resource's index.
type Resource = (usize, u32);
type Job = (Resource, Box<dyn FnOnce() + Send>);

#[derive(Default)]
struct Threads {
    /// Never more than there are idle threads.
    jobs: VecDeque<Job>,
    idle: usize,
    running: HashMap<Resource, usize>,
}

#[derive(Default)]
struct Pool {
    threads: Mutex<Threads>,
    has_job: Condvar,
}

static POOL: PerProcess<Pool> = PerProcess::new();

/// Runs `work` on another thread. False if there is none for it.
pub(crate) fn spawn(
    guard: &Guard,
    direction: Direction,
    work: impl FnOnce() + Send + 'static,
) -> bool {
    let resource = (Arc::as_ptr(&guard.engine().0).addr(), guard.id().index);
    let pool = POOL.get();
    let mut threads = lock(&pool.threads);
    if threads.running.get(&resource).is_some_and(|running| *running >= MAX_POOL_THREADS)
        && !guard.advice().is_ok_and(|advice| advice.pooled_directions >> direction as u8 & 1 != 0)
    {
        return false;
    }
    if threads.idle == threads.jobs.len() {
        let thread = std::thread::Builder::new().name("resilience-pool".to_owned());
        if thread.spawn(|| pool.serve()).is_err() {
            return false;
        }
        threads.idle += 1;
    }
    *threads.running.entry(resource).or_default() += 1;
    threads.jobs.push_back((resource, Box::new(work)));
    pool.has_job.notify_one();
    true
}

impl Pool {
    fn serve(&self) {
        let mut threads = lock(&self.threads);
        loop {
            let woken = self
                .has_job
                .wait_timeout_while(threads, IDLE_LIFE, |threads| threads.jobs.is_empty());
            threads = woken.unwrap_or_else(PoisonError::into_inner).0;
            threads.idle -= 1;
            let Some((resource, work)) = threads.jobs.pop_front() else { return };
            drop(threads);
            // Dropping what abandoned work captured or returned runs the caller's code.
            _ = catch_unwind(AssertUnwindSafe(work));
            threads = lock(&self.threads);
            threads.idle += 1;
            if let Some(running @ 2..) = threads.running.remove(&resource) {
                threads.running.insert(resource, running - 1);
            }
        }
    }
}
