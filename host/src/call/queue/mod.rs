//! Waiting for a seat in a bulkhead that has a `queue` or a `max_wait`, or for a booked turn.
//!
//! A call that ends only *calls* the next waiter of its process, which wakes and admits itself. So an
//! exit neither waits for a lock nor runs an admission, and no third thread comes between the two.

mod lines;
mod notifier;
mod reply;
mod room;
mod sleepers;
mod stepped;
mod turn;
mod waiter;

use std::time::Duration;

use resilience_core::engine::Booking;

pub(crate) use lines::MANUAL_CLOCK_POLL;
pub use notifier::Notifier;
pub(crate) use room::Room;
pub use stepped::SteppedQueue;
pub(crate) use turn::Turn;
use turn::{Stance, Tried};
pub use waiter::{Waiter, WaiterId};

use crate::clock::as_ns;
use crate::{Admission, Call, Declined, Error, Guard, Permit};

/// How a call that is willing to wait begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "an admitted call must exit"]
pub enum Begun {
    /// It has its seats.
    Admitted(Admission),
    /// A bulkhead is full and lets calls wait, or the call gets its seat only at its paced turn: see
    /// [`Guard::join_queue`]. Nothing has been taken or counted.
    Queue,
}

/// The call, with no wait left that would use up all of the time until its deadline.
#[inline(always)]
pub(crate) fn bounded<'a>(call: &Call<'a>, remaining: Option<Duration>) -> Call<'a> {
    let longest_ns = remaining.map_or(u64::MAX, |time| as_ns(time).saturating_sub(1));
    Call { max_wait_ns: call.max_wait_ns.min(longest_ns), ..*call }
}

impl Guard {
    /// Like [`enter_with`](Self::enter_with), and it blocks while it waits for a seat in a bulkhead
    /// with a `queue` or a `max_wait`. `remaining` is the time until the caller's deadline.
    pub fn enter_waiting(
        &self,
        call: &Call<'_>,
        remaining: Option<Duration>,
    ) -> Result<Permit<&Self>, Error> {
        let admitted = self.admit_waiting(call, remaining);
        admitted.map(|admission| Permit::new(self, admission)).map_err(|cause| self.explain(cause))
    }

    /// [`enter_waiting`](Self::enter_waiting) for any executor. The call is made now, not when the
    /// future is first polled, and dropping the future gives up its place.
    pub fn enter_async(
        &self,
        call: &Call<'_>,
        remaining: Option<Duration>,
    ) -> impl Future<Output = Result<Permit<Guard>, Error>> + Send + use<> {
        let guard = self.clone();
        let begun = self.begin(&bounded(call, remaining)).map(|begun| match begun {
            Begun::Admitted(admission) => Ok(Permit::new(guard.clone(), admission)),
            Begun::Queue => Err(self.join_queue(call, remaining)),
        });
        async move {
            let admitted = match begun {
                Ok(Ok(permit)) => return Ok(permit),
                Ok(Err(waiter)) => waiter.await,
                Err(declined) => Err(declined),
            };
            match admitted {
                Ok(admission) => Ok(Permit::new(guard, admission)),
                Err(declined) => Err(guard.explain(declined)),
            }
        }
    }
}

/// Waiting with plain values, for bindings.
impl Guard {
    /// Like [`admit`](Self::admit), for a call that is willing to wait for a seat. It never blocks.
    #[inline(always)]
    pub fn begin(&self, call: &Call<'_>) -> Result<Begun, Declined> {
        match self.try_turn(call, Stance::Newcomer(Booking::Asks)) {
            Tried::Answered(answer) => answer.map(Begun::Admitted),
            Tried::MustWait(_) | Tried::Early(_) => Ok(Begun::Queue),
        }
    }

    /// Puts a call in line. It waits no longer than its bulkhead, its own
    /// [`max_wait`](Call::max_wait) and `remaining` allow, and is then refused.
    pub fn join_queue(&self, call: &Call<'_>, remaining: Option<Duration>) -> Waiter {
        Waiter::new(self, WaiterId::join(self, call, remaining, None))
    }

    /// [`enter_waiting`](Self::enter_waiting) with a plain answer.
    #[inline]
    pub fn admit_waiting(
        &self,
        call: &Call<'_>,
        remaining: Option<Duration>,
    ) -> Result<Admission, Declined> {
        let with_deadline = remaining.map(|_| bounded(call, remaining));
        match self.begin(with_deadline.as_ref().unwrap_or(call))? {
            Begun::Admitted(admission) => Ok(admission),
            Begun::Queue => self.await_seat(call, remaining),
        }
    }

    #[cold]
    fn await_seat(
        &self,
        call: &Call<'_>,
        remaining: Option<Duration>,
    ) -> Result<Admission, Declined> {
        let waiter = self.join_queue(call, remaining);
        loop {
            if let Some(answer) = waiter.wait(Duration::MAX) {
                return answer;
            }
        }
    }
}
