//! The answers of one process's waiting calls, and who is to hear of them.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar};
use std::task::Waker;

use resilience_core::waiters::{Line, Rank};

use super::{Notifier, WaiterId};
use crate::{Admission, Declined, Guard};

pub(super) type Answer = Result<Admission, Declined>;

/// Those who wait for one call. Waking or dropping a waker runs the caller's code, so neither is
/// done under the room's lock.
#[derive(Default)]
pub(super) struct Listeners {
    pub(super) threads: Option<Arc<Condvar>>,
    pub(super) task: Option<Waker>,
}

impl Listeners {
    const fn is_empty(&self) -> bool {
        self.threads.is_none() && self.task.is_none()
    }

    pub(super) fn wake(self) {
        self.threads.inspect(|threads| threads.notify_all());
        if let Some(task) = self.task {
            // The panic is not that of whichever call or thread happens to do the waking.
            _ = catch_unwind(AssertUnwindSafe(|| task.wake()));
        }
    }
}

/// Where a call waits.
#[derive(Clone, Copy)]
pub(super) enum Spot {
    Line(Line, Rank),
    Turn { turn_ns: u64 },
}

#[derive(Default)]
pub(super) struct Reply {
    /// `None` if it was answered before it had one.
    pub(super) spot: Option<Spot>,
    pub(super) answer: Option<Answer>,
    /// When an admitted call's paced turn comes.
    turn_ns: u64,
    pub(super) listeners: Listeners,
    notifier: Option<Notifier>,
    /// Whether it has been woken for a seat, and has not looked since.
    pub(super) is_called: bool,
}

impl Reply {
    /// The answer, for a caller that is about to begin its work.
    pub(super) fn collect(self, guard: &Guard) -> Option<Answer> {
        let start = |admission: Admission| {
            let now_ns = guard.engine().now_ns();
            _ = guard.start_work_at(admission.permit, self.turn_ns.max(now_ns));
            Admission { wait_ns: self.turn_ns.saturating_sub(now_ns), ..admission }
        };
        self.answer.map(|answer| answer.map(start))
    }
}

#[derive(Default)]
pub(super) struct Replies {
    pub(super) by_id: BTreeMap<WaiterId, Reply>,
    /// Woken once the lock is released.
    pub(super) to_wake: Vec<Listeners>,
}

impl Replies {
    pub(super) fn open(&mut self, id: WaiterId, spot: Option<Spot>, notifier: Option<&Notifier>) {
        self.by_id.insert(id, Reply { spot, notifier: notifier.cloned(), ..Reply::default() });
    }

    /// Marks a waiter as offered a seat. `None` if it has nobody who could be told at once.
    pub(super) fn call(&mut self, id: WaiterId) -> Option<Listeners> {
        let reply = self.by_id.get_mut(&id)?;
        reply.is_called = reply.is_called
            || reply.notifier.as_ref().map_or(!reply.listeners.is_empty(), |it| it.try_post(id));
        reply.is_called.then(|| std::mem::take(&mut reply.listeners))
    }

    pub(super) fn called_rank(&self, id: WaiterId) -> Option<Rank> {
        let Spot::Line(_, rank) = self.by_id.get(&id).filter(|reply| reply.is_called)?.spot? else {
            return None;
        };
        Some(rank)
    }

    pub(super) fn answer(&mut self, id: WaiterId, guard: &Guard, answer: Answer) {
        let Some(reply) = self.by_id.get_mut(&id) else { return };
        if let Ok(admission) = answer {
            // The time that its caller takes to wake is no part of the work's.
            _ = guard.pause(admission.permit);
            reply.turn_ns = guard.engine().now_ns().saturating_add(admission.wait_ns);
        }
        reply.answer = Some(answer);
        if !reply.is_called {
            reply.notifier.as_ref().inspect(|notifier| notifier.post(id));
        }
        if !reply.listeners.is_empty() {
            self.to_wake.push(std::mem::take(&mut reply.listeners));
        }
    }
}
