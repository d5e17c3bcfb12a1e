//! How another language's event loop hears that a waiter may have its answer.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::WaiterId;
use crate::call::per_process::{lock, lock_if_soon};
use crate::os::{CancelDeferral, Flag};

/// The ids that a new notifier holds without allocating.
const FIRST_ROOM: usize = 64;

#[derive(Clone, Copy)]
enum Interception {
    Off,
    /// The address of the notifier's `Shared`, which is only compared.
    Awaiting(usize),
    Made(WaiterId),
}

thread_local! {
    static INTERCEPTION: Cell<Interception> = const { Cell::new(Interception::Off) };
}

struct Posted {
    ids: VecDeque<WaiterId>,
    /// Threads that are blocked in `take`. Without any, a post saves a system call.
    sleepers: usize,
}

struct Shared {
    posted: Mutex<Posted>,
    has_id: Condvar,
    /// Changed only under the lock, so it is set exactly while there are ids.
    flag: Flag,
}

/// Collects the ids of waiters that may have their answers. A forked child needs one of its own.
#[derive(Clone)]
pub struct Notifier(Arc<Shared>);

impl Notifier {
    /// It fails if the process has no descriptor to spare.
    pub fn new() -> io::Result<Self> {
        let _deferral = CancelDeferral::begin();
        let ids = VecDeque::with_capacity(FIRST_ROOM);
        let (posted, has_id) = (Mutex::new(Posted { ids, sleepers: 0 }), Condvar::new());
        Ok(Self(Arc::new(Shared { posted, has_id, flag: Flag::new()? })))
    }

    /// A descriptor that is readable while there are ids to take. `None` on Windows, where a thread
    /// blocks in [`take`](Self::take) instead.
    pub fn descriptor(&self) -> Option<i32> {
        self.0.flag.descriptor()
    }

    /// The oldest id, after blocking for at most `longest`. Give it to [`WaiterId::wait`].
    pub fn take(&self, longest: Duration) -> Option<WaiterId> {
        let _deferral = CancelDeferral::begin();
        let Shared { posted, has_id, flag } = &*self.0;
        let mut posted = lock(posted);
        if !longest.is_zero() {
            posted.sleepers += 1;
            let woken = has_id.wait_timeout_while(posted, longest, |posted| posted.ids.is_empty());
            posted = woken.unwrap_or_else(PoisonError::into_inner).0;
            posted.sleepers -= 1;
        }
        if posted.ids.len() == 1 {
            flag.clear();
        }
        posted.ids.pop_front()
    }

    /// Keeps back the next id that this thread would give to `notifier`, and returns the id that
    /// has been kept back since the thread last asked.
    pub fn intercept(notifier: Option<&Self>) -> Option<WaiterId> {
        let next = notifier.map_or(Interception::Off, |it| Interception::Awaiting(it.address()));
        match INTERCEPTION.replace(next) {
            Interception::Made(id) => Some(id),
            Interception::Off | Interception::Awaiting(_) => None,
        }
    }

    fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn is_intercepted(&self, id: WaiterId) -> bool {
        matches!(INTERCEPTION.get(), Interception::Awaiting(address) if address == self.address())
            .then(|| INTERCEPTION.set(Interception::Made(id)))
            .is_some()
    }

    pub(super) fn post(&self, id: WaiterId) {
        if !self.is_intercepted(id) {
            self.push(lock(&self.0.posted), id);
        }
    }

    /// False if it would have had to wait for another thread, or to allocate.
    pub(super) fn try_post(&self, id: WaiterId) -> bool {
        self.is_intercepted(id)
            || lock_if_soon(&self.0.posted)
                .filter(|posted| posted.ids.len() < posted.ids.capacity())
                .map(|posted| self.push(posted, id))
                .is_some()
    }

    fn push(&self, mut posted: MutexGuard<'_, Posted>, id: WaiterId) {
        if posted.ids.is_empty() {
            self.0.flag.set();
        }
        posted.ids.push_back(id);
        if posted.sleepers != 0 {
            drop(posted);
            self.0.has_id.notify_one();
        }
    }
}
