//! A call's side of its wait for a seat.

use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::Notifier;
use super::lines::Waiting;
use crate::call::inherited::Inherited;
use crate::call::owned::OwnedCall;
use crate::clock::as_ns;
use crate::{Admission, Call, Declined, Direction, ExitError, Guard, current_priority};

/// A [`Waiter`] as a plain value, for bindings. No number is used twice in a process, or is zero.
/// Its methods take the guard that it joined through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WaiterId(pub u64);

impl WaiterId {
    /// Like [`Guard::join_queue`]. `notifier` is given the id whenever there may be an answer.
    pub fn join(
        guard: &Guard,
        call: &Call<'_>,
        remaining: Option<Duration>,
        notifier: Option<&Notifier>,
    ) -> Self {
        // Relaxed: any number that is new will do.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let id = Self(NEXT.fetch_add(1, Relaxed) << 2 | call.direction as u64);
        let longest_ns = call.max_wait_ns.min(remaining.map_or(u64::MAX, as_ns));
        let waiting = Waiting {
            guard: guard.clone(),
            call: OwnedCall::new(&call.priority(call.priority.unwrap_or_else(current_priority))),
            inherited: Inherited::current(),
            id,
            deadline_ns: guard.engine().now_ns().saturating_add(longest_ns),
        };
        guard.instance().room.join(guard, waiting, notifier);
        id
    }

    /// That of its call.
    pub const fn direction(self) -> Direction {
        Direction::from_bits(self.0)
    }

    /// Like [`Waiter::wait`]. An answer ends the waiter.
    pub fn wait(
        self,
        guard: &Guard,
        longest: Duration,
    ) -> Result<Option<Result<Admission, Declined>>, ExitError> {
        guard.instance().room.wait(guard, self, longest)
    }

    /// Like dropping the waiter. It is safe while another thread waits on it.
    pub fn leave(self, guard: &Guard) -> Result<(), ExitError> {
        guard.instance().room.leave(guard, self)
    }
}

/// A call that waits for a seat, from [`Guard::join_queue`]. Block on it or await it, on any
/// executor. Dropping it gives up its place, or the seat that it has been given meanwhile.
#[must_use = "dropping a waiter gives up its place"]
pub struct Waiter {
    guard: Guard,
    id: WaiterId,
}

impl Waiter {
    pub(super) fn new(guard: &Guard, id: WaiterId) -> Self {
        Self { guard: guard.clone(), id }
    }

    /// Blocks for at most `longest` of real time. `None` if there is no answer yet, or if it has
    /// been taken. An admitted call must be given to [`Guard::exit`].
    pub fn wait(&self, longest: Duration) -> Option<Result<Admission, Declined>> {
        self.id.wait(&self.guard, longest).ok()?
    }

    /// Has `waker` woken when there may be an answer, which may be now.
    pub(super) fn notify(&self, waker: &Waker) {
        self.guard.instance().room.notify(self.id, waker.clone());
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
        _ = self.id.leave(&self.guard);
    }
}
