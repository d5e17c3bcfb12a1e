//! An admitted call, which ends when its permit does.

use std::borrow::Borrow;
use std::time::Duration;

use crate::{Admission, Call, Ending, Error, Facts, Guard, Outcome, PermitId, Quota};

/// No permit has this id.
const ENDED: PermitId = PermitId(0);

/// The right to make one call. `G` is `&Guard`, or `Guard` after [`into_owned`](Self::into_owned).
///
/// A permit that is dropped with no outcome is [cancelled by its caller](Ending::Cancelled), or
/// failed if a panic drops it.
#[derive(Debug)]
#[must_use = "dropping a permit cancels its call"]
pub struct Permit<G: Borrow<Guard>> {
    guard: G,
    admission: Admission,
    /// A panic that was already under way when the call began says nothing of it. It fills a word,
    /// since padding makes a permit slow to move.
    began_in_panic: usize,
}

impl<G: Borrow<Guard>> Permit<G> {
    #[inline]
    pub(crate) fn new(guard: G, admission: Admission) -> Self {
        Self { guard, admission, began_in_panic: std::thread::panicking().into() }
    }

    /// How long to wait before starting the work. It is zero unless a limit has a `max_wait`.
    #[inline]
    pub fn wait(&self) -> Duration {
        Duration::from_nanos(self.admission.wait_ns)
    }

    /// How long the work may take after the wait, if a rule says.
    #[inline]
    pub fn timeout(&self) -> Option<Duration> {
        (self.admission.timeout_ns != 0).then(|| Duration::from_nanos(self.admission.timeout_ns))
    }

    /// The permit as a plain value, which the caller must give to [`Guard::exit`].
    pub fn into_id(mut self) -> PermitId {
        std::mem::replace(&mut self.admission.permit, ENDED)
    }

    /// A permit that does not borrow its guard, and so can move to another thread or task.
    pub fn into_owned(self) -> Permit<Guard> {
        let (guard, admission) = (self.guard.borrow().clone(), self.admission);
        Permit::new(guard, Admission { permit: self.into_id(), ..admission })
    }

    /// Tells the resource's throttles that the server refused this call for its load, as with 429
    /// or 503, and how long a pause it asked for. End the permit afterwards, as usual.
    pub fn push_back(&self, retry_after: Option<Duration>) {
        // Nothing counts in a closed engine, or in a forked child.
        _ = self.guard.borrow().push_back(self.admission.permit, retry_after);
    }

    /// Where `call`, as it was admitted, stands now with its tightest limit. See [`Guard::quota`].
    pub fn quota(&self, call: &Call<'_>) -> Result<Option<Quota>, Error> {
        self.guard.borrow().quota(call)
    }

    /// Makes `cost` the true cost of `call`, which is as it was admitted. See [`Guard::charge`]. To
    /// charge again, give `call` the cost that was charged last.
    pub fn charge(&self, call: &Call<'_>, cost: u32) -> Result<(), Error> {
        // Only a forked child finds the permit unusable, and nothing counts there.
        self.guard.borrow().charge(self.admission.permit, call, cost).map(drop)
    }

    /// The call worked.
    #[inline]
    pub fn succeed(self) {
        self.end(Outcome::Success);
    }

    /// The call failed.
    #[inline]
    pub fn fail(self) {
        self.end(Outcome::Failure);
    }

    /// The call was not made, or its end says nothing of the dependency.
    #[inline]
    pub fn cancel(self) {
        self.end(Outcome::Neutral);
    }

    /// Ends the call by what became of it, and returns the outcome that was counted. It suits a caller
    /// that has given up, which counts against the dependency only if that looks hung.
    pub fn report(mut self, ending: Ending) -> Outcome {
        let permit = std::mem::replace(&mut self.admission.permit, ENDED);
        let ended = self.guard.borrow().end_attempt(Some(permit), Facts::new(ending));
        ended.counted.unwrap_or(Outcome::Neutral)
    }

    /// Ends the call, and returns the outcome that was counted: one that overran its timeout is a
    /// timeout however it ended. Nothing counts in a closed engine, or in a forked child.
    #[inline(always)]
    pub fn end(mut self, outcome: Outcome) -> Outcome {
        let permit = std::mem::replace(&mut self.admission.permit, ENDED);
        finish(self.guard.borrow(), permit, outcome)
    }
}

// These take plain values, which lets a permit live in registers.
#[inline(always)]
fn finish(guard: &Guard, permit: PermitId, outcome: Outcome) -> Outcome {
    guard.exit_owned(permit, outcome).ok().and_then(Result::ok).unwrap_or(Outcome::Neutral)
}

#[cold]
fn abandon(guard: &Guard, permit: PermitId, began_in_panic: bool) {
    let has_panicked = std::thread::panicking() && !began_in_panic;
    let ending = if has_panicked { Ending::Raised } else { Ending::Cancelled };
    guard.end_attempt(Some(permit), Facts::new(ending));
}

impl<G: Borrow<Guard>> Drop for Permit<G> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.admission.permit != ENDED {
            abandon(self.guard.borrow(), self.admission.permit, self.began_in_panic != 0);
        }
    }
}
