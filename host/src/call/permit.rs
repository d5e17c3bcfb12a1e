//! An admitted call, which ends when its permit does.

use std::borrow::Borrow;
use std::time::Duration;

use crate::{Admission, Call, Ending, Error, Facts, Guard, Outcome, PermitId, Quota};

/// Flags, above the 56 bits of an id.
const WAITS: u64 = 1 << 56;
/// A panic that was already under way when the call began says nothing of it.
const BEGAN_IN_PANIC: u64 = 1 << 63;

/// The right to make one call. `G` is `&Guard`, or `Guard` after [`into_owned`](Self::into_owned).
///
/// A permit that is dropped with no outcome is [cancelled by its caller](Ending::Cancelled), or
/// failed if a panic drops it.
#[derive(Debug)]
#[must_use = "dropping a permit cancels its call"]
pub struct Permit<G: Borrow<Guard>> {
    guard: G,
    /// The id and its flags, or zero once it has ended. Three words move much faster than five.
    bits: u64,
    /// Its wait if it has one, and otherwise its timeout.
    duration_ns: u64,
}

impl<G: Borrow<Guard>> Permit<G> {
    #[inline(always)]
    pub(crate) fn new(guard: G, Admission { permit, wait_ns, timeout_ns }: Admission) -> Self {
        #[cold]
        #[inline(never)]
        const fn waiting(wait_ns: u64) -> (u64, u64) {
            std::hint::black_box((WAITS, wait_ns))
        }
        let (waits, duration_ns) = if wait_ns == 0 { (0, timeout_ns) } else { waiting(wait_ns) };
        let in_panic = if std::thread::panicking() { BEGAN_IN_PANIC } else { 0 };
        Self { guard, bits: permit.0 | waits | in_panic, duration_ns }
    }

    #[inline(always)]
    const fn id(&self) -> PermitId {
        PermitId(self.bits & !(WAITS | BEGAN_IN_PANIC))
    }

    #[inline(always)]
    const fn take_id(&mut self) -> PermitId {
        let id = self.id();
        self.bits = 0;
        id
    }

    /// How long to wait before starting the work. It is zero unless a limit has a `max_wait`.
    #[inline]
    pub fn wait(&self) -> Duration {
        Duration::from_nanos(if self.bits & WAITS == 0 { 0 } else { self.duration_ns })
    }

    /// How long the work may take after the wait, if a rule says.
    #[inline]
    pub fn timeout(&self) -> Option<Duration> {
        let timeout_ns = match self.bits & WAITS {
            0 => self.duration_ns,
            _ => self.guard.borrow().timeout_ns(self.id()),
        };
        (timeout_ns != 0).then(|| Duration::from_nanos(timeout_ns))
    }

    /// The permit as a plain value, which the caller must give to [`Guard::exit`].
    pub fn into_id(mut self) -> PermitId {
        self.take_id()
    }

    /// A permit that does not borrow its guard, and so can move to another thread or task.
    pub fn into_owned(mut self) -> Permit<Guard> {
        let (guard, bits) = (self.guard.borrow().clone(), std::mem::take(&mut self.bits));
        Permit { guard, bits, duration_ns: self.duration_ns }
    }

    /// Tells the resource's throttles that the server refused this call for its load, as with 429
    /// or 503, and how long a pause it asked for. End the permit afterwards, as usual.
    pub fn push_back(&self, retry_after: Option<Duration>) {
        // Nothing counts in a closed engine, or in a forked child.
        _ = self.guard.borrow().push_back(self.id(), retry_after);
    }

    /// Where `call`, as it was admitted, stands now with its tightest limit. See [`Guard::quota`].
    pub fn quota(&self, call: &Call<'_>) -> Result<Option<Quota>, Error> {
        self.guard.borrow().quota(call)
    }

    /// Makes `cost` the true cost of `call`, which is as it was admitted. See [`Guard::charge`].
    pub fn charge(&self, call: &Call<'_>, cost: u32) -> Result<(), Error> {
        // Only a forked child finds the permit unusable, and nothing counts there.
        self.guard.borrow().charge(self.id(), call, cost).map(drop)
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
        let permit = self.take_id();
        let ended = self.guard.borrow().end_attempt(Some(permit), Facts::new(ending));
        ended.counted.unwrap_or(Outcome::Neutral)
    }

    /// Ends the call, and returns the outcome that was counted: one that overran its timeout is a
    /// timeout however it ended. Nothing counts in a closed engine, or in a forked child.
    #[inline(always)]
    pub fn end(mut self, outcome: Outcome) -> Outcome {
        let permit = self.take_id();
        finish(self.guard.borrow(), permit, outcome)
    }
}

// These take plain values, which lets a permit live in registers.
#[inline(always)]
fn finish(guard: &Guard, permit: PermitId, outcome: Outcome) -> Outcome {
    guard.end::<true>(permit, outcome).ok().and_then(Result::ok).unwrap_or(Outcome::Neutral)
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
        if self.bits != 0 {
            abandon(self.guard.borrow(), self.id(), self.bits & BEGAN_IN_PANIC != 0);
        }
    }
}
