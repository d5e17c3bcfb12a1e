//! A call's side of its wait for a seat.

use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use resilience_core::waiters::Rank;

use super::lines::Waiting;
use super::room::Room;
use crate::call::owned::OwnedCall;
use crate::call::per_process::lock;
use crate::os::fork_depth;
use crate::{Admission, Call, Declined, Guard, Outcome, current_priority};

#[derive(Default)]
struct Slot {
    answer: Option<Result<Admission, Declined>>,
    /// When an admitted call's paced turn comes.
    turn_ns: u64,
    waker: Option<Waker>,
    is_over: bool,
}

/// Where a waiting call gets its answer.
#[derive(Default)]
pub(super) struct Reply {
    slot: Mutex<Slot>,
    is_ready: Condvar,
}

impl Reply {
    /// Wakes a blocked caller, and returns the waker of any other.
    pub(super) fn answer(
        &self,
        guard: &Guard,
        answer: Result<Admission, Declined>,
    ) -> Option<Waker> {
        let mut slot = lock(&self.slot);
        if let Ok(admission) = answer {
            // The time that its caller takes to wake is no part of the work's.
            _ = guard.set_elapsed(admission.permit, None);
            slot.turn_ns = guard.engine().now_ns().saturating_add(admission.wait_ns);
        }
        (slot.answer, slot.is_over) = (Some(answer), true);
        self.is_ready.notify_all();
        slot.waker.take()
    }
}

/// A call that waits for a seat, from [`Guard::join_queue`]. Block on it or await it, on any
/// executor. Dropping it gives up its place, or the seat that it has been given meanwhile.
#[must_use = "dropping a waiter gives up its place"]
pub struct Waiter {
    guard: Guard,
    reply: Arc<Reply>,
    place: Option<(Arc<Room>, Rank)>,
    fork_depth: u32,
}

impl Waiter {
    pub(super) fn join(room: Arc<Room>, guard: &Guard, call: &Call<'_>, remaining_ns: u64) -> Self {
        let reply = Arc::<Reply>::default();
        let priority = call.priority.unwrap_or_else(current_priority);
        let rank = room.join(Waiting {
            guard: guard.clone(),
            call: OwnedCall::new(&call.priority(priority)),
            reply: reply.clone(),
            deadline_ns: guard.engine().now_ns().saturating_add(call.max_wait_ns.min(remaining_ns)),
        });
        let place = rank.map(|rank| (room, rank));
        Self { guard: guard.clone(), reply, place, fork_depth: fork_depth() }
    }

    /// Blocks for at most `longest` of real time. `None` if there is no answer yet, or if it has
    /// been taken. An admitted call must be given to [`Guard::exit`].
    pub fn wait(&self, longest: Duration) -> Option<Result<Admission, Declined>> {
        let (slot, is_ready) = (lock(&self.reply.slot), &self.reply.is_ready);
        let woken = is_ready.wait_timeout_while(slot, longest, |slot| !slot.is_over);
        let mut slot = woken.unwrap_or_else(PoisonError::into_inner).0;
        slot.answer.take().map(|answer| answer.map(|admission| self.start(admission, slot.turn_ns)))
    }

    /// Has `waker` woken when there is an answer, which may be now.
    pub(super) fn notify(&self, waker: &Waker) {
        let (waker, mut slot) = (waker.clone(), lock(&self.reply.slot));
        if slot.is_over {
            drop(slot);
            waker.wake();
        } else {
            let earlier = slot.waker.replace(waker);
            drop((slot, earlier));
        }
    }

    fn start(&self, admission: Admission, turn_ns: u64) -> Admission {
        let now_ns = self.guard.engine().now_ns();
        _ = self.guard.set_start(admission.permit, turn_ns.max(now_ns));
        Admission { wait_ns: turn_ns.saturating_sub(now_ns), ..admission }
    }

    pub(super) fn leave(&self) {
        // A forked child has a copy of its parent's waiters, and perhaps of a held lock.
        if self.fork_depth != fork_depth() {
            return;
        }
        if let Some((room, rank)) = &self.place
            && !lock(&self.reply.slot).is_over
        {
            room.leave(*rank);
        }
        let over = Slot { is_over: true, ..Slot::default() };
        let last = std::mem::replace(&mut *lock(&self.reply.slot), over);
        self.reply.is_ready.notify_all();
        if let Some(Ok(admission)) = last.answer {
            _ = self.guard.exit(admission.permit, Outcome::Neutral);
        }
    }
}

impl Future for Waiter {
    type Output = Result<Admission, Declined>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = self.wait(Duration::ZERO);
        if answer.is_none() {
            self.notify(context.waker());
        }
        answer.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.leave();
    }
}
