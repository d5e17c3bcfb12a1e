//! Bounded pools of threads, for work that its caller may have to leave behind.
//!
//! A thread starts when a task needs it, and ends after a few idle seconds. Admission bounds the
//! queue, since a task holds a seat for as long as it is queued or running.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::os::fork_depth;
use crate::{Guard, Permit, Pool};

/// The threads of a resource whose rules ask for no pool.
const DEFAULT_THREADS: usize = 64;
const IDLE_LIFE: Duration = Duration::from_secs(5);
/// A manual clock wakes nobody when it moves.
const MANUAL_CLOCK_POLL: Duration = Duration::from_millis(1);

/// An engine's address, and the bulkhead or else the resource that the pool is for.
#[derive(Clone, PartialEq, Eq, Hash)]
enum PoolKey {
    Bulkhead(usize, u32),
    Resource(usize, String),
}

/// It does the work, and returns the step that hands the result over.
type Job = Box<dyn FnOnce() -> Box<dyn FnOnce()> + Send>;

#[derive(Default)]
struct Workers {
    /// Each job is known by the address of its task's handover.
    queue: VecDeque<(usize, Job)>,
    threads: usize,
    running: usize,
    max_running: usize,
    has_job: Arc<Condvar>,
}

/// Every pool of one process.
struct Pools {
    fork_depth: u32,
    by_key: Mutex<HashMap<PoolKey, Workers>>,
}

/// No caller's code runs under these locks, so nothing is left half-done by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pools {
    /// A forked child starts afresh: it has none of the threads, and may have a held lock.
    fn of_process() -> &'static Self {
        // AcqRel publishes new pools to the Acquire loads.
        static CURRENT: AtomicPtr<Pools> = AtomicPtr::new(std::ptr::null_mut());
        loop {
            let seen = CURRENT.load(Acquire);
            // SAFETY: the pointer is null, or comes from a box that is never freed.
            if let Some(pools) = unsafe { seen.as_ref() }
                && pools.fork_depth == fork_depth()
            {
                return pools;
            }
            let fresh = Box::new(Self { fork_depth: fork_depth(), by_key: Mutex::default() });
            // The loser of this race, which is run once in a process, leaks its empty map.
            _ = CURRENT.compare_exchange(seen, Box::into_raw(fresh), AcqRel, Acquire);
        }
    }

    fn serve(&self, key: &PoolKey) {
        let (mut pools, mut has_idled) = (lock(&self.by_key), false);
        while let Some(workers) = pools.get_mut(key) {
            let has_room = workers.running < workers.max_running;
            if let Some((_, job)) = has_room.then(|| workers.queue.pop_front()).flatten() {
                workers.running += 1;
                drop(pools);
                let hand_over = job();
                // First, so that a caller that has its result finds the thread free.
                lock(&self.by_key).entry(key.clone()).and_modify(|workers| workers.running -= 1);
                // Dropping an abandoned result runs the caller's code, which may panic.
                _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(hand_over));
                (pools, has_idled) = (lock(&self.by_key), false);
            } else if has_idled {
                workers.threads -= 1;
                if workers.threads == 0 && workers.queue.is_empty() {
                    pools.remove(key);
                }
                return;
            } else {
                let has_job = workers.has_job.clone();
                let woken = has_job.wait_timeout(pools, IDLE_LIFE);
                let (relocked, wait) = woken.unwrap_or_else(PoisonError::into_inner);
                (pools, has_idled) = (relocked, wait.timed_out());
            }
        }
    }
}

/// Where the work's thread and its caller meet.
enum Handover<R> {
    Waiting,
    Done(R),
    /// The caller has gone, and left the permit to be ended with the work.
    Left {
        _permit: Permit<Guard>,
    },
}

/// How waiting for a task ended.
pub(crate) enum Waited<R> {
    Done(R, Permit<Guard>),
    Late,
}

/// Work that has been given to a pool.
pub(crate) struct Task<'a, R> {
    guard: &'a Guard,
    key: PoolKey,
    handover: Arc<(Mutex<Handover<R>>, Condvar)>,
}

impl<'a, R: Send + 'static> Task<'a, R> {
    /// `None` if there is no thread for it. `work` must not panic.
    pub(crate) fn start(
        guard: &'a Guard,
        pool: Option<Pool>,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> Option<Self> {
        let engine = std::ptr::from_ref(guard.instance()).addr();
        let key = match pool {
            Some(pool) => PoolKey::Bulkhead(engine, pool.id),
            None => PoolKey::Resource(engine, guard.resource().to_owned()),
        };
        let handover = Arc::new((Mutex::new(Handover::Waiting), Condvar::new()));
        let task = Self { guard, key: key.clone(), handover: handover.clone() };
        let job: Job = Box::new(move || {
            let result = work();
            Box::new(move || {
                let before = std::mem::replace(&mut *lock(&handover.0), Handover::Done(result));
                handover.1.notify_one();
                drop(before);
            })
        });

        let pools = Pools::of_process();
        let mut by_key = lock(&pools.by_key);
        let workers = by_key.entry(key.clone()).or_default();
        workers.max_running = pool.map_or(DEFAULT_THREADS, |pool| pool.threads as usize);
        let tasks = workers.running + workers.queue.len() + 1;
        if pool.is_none() && tasks > DEFAULT_THREADS {
            return None;
        }
        while workers.threads < tasks.min(workers.max_running) {
            let (thread, key) = (std::thread::Builder::new(), key.clone());
            thread.name("resilience-pool".to_owned()).spawn(move || pools.serve(&key)).ok()?;
            workers.threads += 1;
        }
        workers.queue.push_back((task.id(), job));
        // A reload that widened the pool can let several jobs go at once.
        workers.queue.iter().take(workers.threads).for_each(|_| workers.has_job.notify_one());
        Some(task)
    }

    fn id(&self) -> usize {
        Arc::as_ptr(&self.handover).addr()
    }

    /// Waits for the result until a time on the engine's clock. If that comes first, `when_late`
    /// runs while nothing else can end the permit, and work that has not begun never will.
    pub(crate) fn wait(
        self,
        deadline_ns: Option<u64>,
        permit: Permit<Guard>,
        when_late: impl FnOnce(),
    ) -> Waited<R> {
        let ((handover, is_done), clock) = (&*self.handover, &self.guard.instance().clock);
        let longest_nap = if clock.is_manual() { MANUAL_CLOCK_POLL } else { Duration::MAX };
        let mut state = lock(handover);
        loop {
            if let Handover::Done(result) = std::mem::replace(&mut *state, Handover::Waiting) {
                return Waited::Done(result, permit);
            }
            let nap = match deadline_ns.unwrap_or(u64::MAX).saturating_sub(clock.now_ns()) {
                0 => break,
                left_ns => Duration::from_nanos(left_ns).min(longest_nap),
            };
            state = is_done.wait_timeout(state, nap).unwrap_or_else(PoisonError::into_inner).0;
        }
        when_late();
        *state = Handover::Left { _permit: permit };
        drop(state);
        // With its job gone, the handover and the permit in it go when `self` does.
        drop(self.withdraw());
        Waited::Late
    }

    fn withdraw(&self) -> Option<Job> {
        let mut by_key = lock(&Pools::of_process().by_key);
        let queue = &mut by_key.get_mut(&self.key)?.queue;
        queue.remove(queue.iter().position(|(id, _)| *id == self.id())?).map(|(_, job)| job)
    }
}
