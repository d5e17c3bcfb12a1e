//! Waiters as plain numbers, and the notifier through which another language's event loop hears
//! of their answers.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Wake, Waker};
use std::time::Duration;

use super::Waiter;
use crate::call::per_process::{PerProcess, lock};
use crate::os::Flag;
use crate::{Admission, Declined, ExitError};

static WAITERS: PerProcess<Mutex<BTreeMap<WaiterId, Arc<Waiter>>>> = PerProcess::new();

/// A [`Waiter`] as a plain value, for bindings. No number is used twice in a process, or is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WaiterId(pub u64);

impl Waiter {
    /// The waiter as a number, which `notifier` is given once there is an answer.
    pub fn into_id(self, notifier: Option<&Notifier>) -> WaiterId {
        // Relaxed: any number that is new will do.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let (id, waiter) = (WaiterId(NEXT.fetch_add(1, Relaxed)), Arc::new(self));
        lock(WAITERS.get()).insert(id, waiter.clone());
        if let Some(Notifier(ready)) = notifier {
            waiter.notify(&Waker::from(Arc::new(Notice(id, ready.clone()))));
        }
        id
    }
}

impl WaiterId {
    /// Like [`Waiter::wait`]. An answer ends the waiter.
    pub fn wait(self, longest: Duration) -> Result<Option<Result<Admission, Declined>>, ExitError> {
        let find = || lock(WAITERS.get()).get(&self).cloned().ok_or(ExitError::Stale);
        let waiter = find()?;
        match waiter.wait(longest) {
            // Another thread may have ended it meanwhile.
            None => find().map(|_| None),
            answer => {
                lock(WAITERS.get()).remove(&self);
                Ok(answer)
            }
        }
    }

    /// Like dropping the waiter. It is safe while another thread waits on it.
    pub fn leave(self) -> Result<(), ExitError> {
        let waiter = lock(WAITERS.get()).remove(&self);
        waiter.map(|waiter| waiter.leave()).ok_or(ExitError::Stale)
    }
}

struct Ready {
    ids: Mutex<VecDeque<WaiterId>>,
    has_id: Condvar,
    /// Changed only under the lock, so it is set exactly while there are ids.
    flag: Flag,
}

struct Notice(WaiterId, Arc<Ready>);

impl Wake for Notice {
    fn wake(self: Arc<Self>) {
        let Self(id, ready) = &*self;
        let mut ids = lock(&ready.ids);
        if ids.is_empty() {
            ready.flag.set();
        }
        ids.push_back(*id);
        ready.has_id.notify_one();
    }
}

/// Collects the ids of waiters whose answers are ready. A forked child needs one of its own.
pub struct Notifier(Arc<Ready>);

impl Notifier {
    /// It fails if the process has no descriptor to spare.
    pub fn new() -> io::Result<Self> {
        let (ids, has_id) = Default::default();
        Ok(Self(Arc::new(Ready { ids, has_id, flag: Flag::new()? })))
    }

    /// A descriptor that is readable while there are ids to take. `None` on Windows, where a thread
    /// blocks in [`take`](Self::take) instead.
    pub fn descriptor(&self) -> Option<i32> {
        self.0.flag.descriptor()
    }

    /// The oldest id, after blocking for at most `longest`.
    pub fn take(&self, longest: Duration) -> Option<WaiterId> {
        let Ready { ids, has_id, flag } = &*self.0;
        let woken = has_id.wait_timeout_while(lock(ids), longest, |ids| ids.is_empty());
        let mut ids = woken.unwrap_or_else(PoisonError::into_inner).0;
        if ids.len() == 1 {
            flag.clear();
        }
        ids.pop_front()
    }
}
