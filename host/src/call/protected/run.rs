//! What every style of protected call shares: the facts of an attempt, and the decision on them.

use std::fmt;
use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use super::{Attempt, CallError};
use crate::call::live_refusals;
use crate::clock::as_ns;
use crate::{Admission, Declined, Ending, Facts, Guard, Next, PermitId};

/// What the code knows of a call, and the rules cannot. The closures' types differ by whether they
/// must be `Send`.
pub(super) struct Terms<E, Test: ?Sized, Read: ?Sized> {
    pub(super) within: Option<Duration>,
    pub(super) retries_timeouts: bool,
    pub(super) has_fallback: bool,
    pub(super) is_safe_to_retry: Box<Test>,
    pub(super) is_ignored: Box<Test>,
    pub(super) is_declined: Box<Test>,
    pub(super) retry_after: Box<Read>,
    /// Set along with `is_safe_to_retry`, so that only errors that are retried need be `Debug`.
    pub(super) describe: fn(&E) -> String,
}

pub(super) fn describe(error: &impl fmt::Debug) -> String {
    format!("{error:?}")
}

/// What follows an attempt that gave no value.
pub(super) enum Step<E> {
    Return(CallError<E>),
    Retry(Duration),
    FallBack(CallError<E>),
}

/// One run of a protected call, through all of its attempts.
pub(super) struct Run<'r, 'g, E, Test: ?Sized, Read: ?Sized> {
    pub(super) guard: &'g Guard,
    terms: &'r Terms<E, Test, Read>,
    pub(super) deadline_ns: Option<u64>,
    pub(super) number: u32,
    /// What the attempt before this one came to.
    earlier: Option<CallError<E>>,
    /// The kind of the last attempt's error, if that tells of a call that was too late to begin.
    late_error: Option<Discriminant<CallError<E>>>,
}

impl<'r, 'g, E, Test, Read> Run<'r, 'g, E, Test, Read>
where
    Test: Fn(&E) -> bool + ?Sized,
    Read: Fn(&E) -> Option<Duration> + ?Sized,
{
    #[inline]
    pub(super) fn new(guard: &'g Guard, terms: &'r Terms<E, Test, Read>) -> Self {
        let deadline_ns =
            terms.within.map(|time| guard.engine().now_ns().saturating_add(as_ns(time)));
        Self { guard, terms, deadline_ns, number: 1, earlier: None, late_error: None }
    }

    #[inline]
    pub(super) fn remaining(&self) -> Option<Duration> {
        super::remaining(self.guard.engine(), self.deadline_ns)
    }

    #[inline]
    pub(super) fn is_late(&self) -> bool {
        self.remaining() == Some(Duration::ZERO)
    }

    /// The attempt whose work begins now.
    #[inline]
    pub(super) fn attempt(&self, admission: Admission) -> Attempt<'g> {
        Attempt::begin(self.guard.engine(), self.number, admission.timeout_ns, self.deadline_ns)
    }

    /// Which of the two times it was that ran out at `at_ns`.
    pub(super) fn late_ending(&self, at_ns: Option<u64>) -> Ending {
        if at_ns == self.deadline_ns { Ending::Deadline } else { Ending::TimedOut }
    }

    fn facts(&self, ending: Ending) -> Facts {
        Facts {
            has_fallback: self.terms.has_fallback,
            attempts: self.number,
            remaining_ns: self.remaining().map(as_ns),
            ..Facts::new(ending)
        }
    }

    /// It runs the caller's closures, so call it while a panic would still end the permit.
    pub(super) fn facts_of_error(&self, error: &E, inner_change: i64) -> Facts {
        if (self.terms.is_ignored)(error) {
            return self.facts(Ending::Ignored);
        }
        // An error with nothing to drop owns no inner call's error, so any such is kept elsewhere.
        let inner = live_refusals::ending_of(inner_change).filter(|_| std::mem::needs_drop::<E>());
        if inner == Some(Ending::InnerRefusal) {
            return self.facts(Ending::InnerRefusal);
        }
        let is_declined = (self.terms.is_declined)(error);
        Facts {
            is_safe_to_retry: (self.terms.is_safe_to_retry)(error),
            is_pushed_back: is_declined,
            retry_after_ns: (self.terms.retry_after)(error).map_or(0, as_ns),
            ..self.facts(if is_declined {
                Ending::Declined
            } else {
                inner.unwrap_or(Ending::Raised)
            })
        }
    }

    pub(super) fn facts_of_lateness(&self, ending: Ending, is_still_running: bool) -> Facts {
        Facts {
            is_safe_to_retry: self.terms.retries_timeouts,
            is_still_running,
            ..self.facts(ending)
        }
    }

    pub(super) fn declined(&mut self, permit: Option<PermitId>, declined: Declined) -> Step<E> {
        let mut cause = CallError::from(self.guard.explain(declined));
        let CallError::Rejected(rejected) = &mut cause else { return Step::Return(cause) };
        match self.earlier.take() {
            Some(CallError::Failed(error)) => rejected.set_cause((self.terms.describe)(&error)),
            Some(CallError::TimedOut) => rejected.set_cause(super::TIMED_OUT.to_owned()),
            Some(CallError::Rejected(_) | CallError::Engine(_)) | None => {}
        }
        self.end(permit, self.facts(Ending::NotStarted), cause)
    }

    /// The caller's deadline has passed before the work could begin.
    pub(super) fn too_late(&mut self, permit: Option<PermitId>) -> Step<E> {
        if let (None, Err(fault)) = (permit, self.guard.instance().check_open()) {
            return self.declined(None, Declined::Fault(fault));
        }
        let step = self.end(permit, self.facts(Ending::NotStarted), CallError::TimedOut);
        self.late_error = Some(discriminant(&CallError::TimedOut));
        step
    }

    /// The error of the whole call, on its way to code that may be another call's work.
    #[inline]
    pub(super) fn hand_over(&self, error: CallError<E>) -> CallError<E> {
        if self.late_error == Some(discriminant(&error)) {
            live_refusals::note_too_late();
        }
        error
    }

    pub(super) fn end(
        &mut self,
        permit: Option<PermitId>,
        facts: Facts,
        cause: CallError<E>,
    ) -> Step<E> {
        self.late_error = (facts.ending == Ending::InnerDeadline).then(|| discriminant(&cause));
        match self.guard.end_attempt(permit, facts).next {
            Next::Return => Step::Return(cause),
            Next::FallBack => Step::FallBack(cause),
            Next::Retry { pause_ns } => {
                (self.number, self.earlier) = (self.number + 1, Some(cause));
                Step::Retry(Duration::from_nanos(pause_ns))
            }
        }
    }
}
