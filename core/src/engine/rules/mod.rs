//! The kinds of rule. Each has a file with its settings, its state and its part in a call.
//!
//! To add one, implement [`Rule`] in a new file, name it in `kinds!` and give [`Action`] a variant.
//! The compiler then asks for the rest, all of which is in this file.

#[macro_use]
mod kind;

kinds! { $
    Breaker = 0 in breaker,
    Bulkhead = 1 in bulkhead,
    Bucket = 2 in bucket,
    Window = 3 in window,
    Timeout = 4 in timeout,
    Retry = 5 in retry,
    #[cfg(feature = "hosted")] Access = 6 in access,
    #[cfg(feature = "hosted")] Lease = 7 in lease,
    #[cfg(feature = "hosted")] Throttle = 8 in throttle,
    #[cfg(feature = "hosted")] KeyedWindow = 12 in keyed_window,
}

#[cfg(feature = "hosted")]
mod access;
pub(super) mod breaker;
pub(super) mod bucket;
mod bulkhead;
#[cfg(feature = "hosted")]
mod key_conversion;
#[cfg(feature = "hosted")]
mod keyed_window;
#[cfg(feature = "hosted")]
pub(super) mod lease;
pub(super) mod retry;
pub(super) mod select;
#[cfg(feature = "hosted")]
mod shared_keys;
#[cfg(feature = "hosted")]
pub(super) mod sizing;
#[cfg(feature = "hosted")]
mod throttle;
mod timeout;
pub(super) mod window;

use self::select::Selected;
use super::call::arrival::{Arrival, Stop, Taken};
use super::call::finish::Ended;
use super::tables::arena::{Arena, KEYED_STATE_WORDS, POLICY_AT, SELECTION_AT, Step};
use super::{Advice, Gauge, Platform, Reason};
use crate::atomic::Word;
use crate::{
    BreakerPolicy, BucketPolicy, BulkheadPolicy, Force, RetryPolicy, TimeoutPolicy, WindowPolicy,
};
#[cfg(feature = "hosted")]
use {
    super::call::forms::Form,
    super::call::resolved::{Resolved, Routine},
    crate::Denied,
};

/// Where a kind comes in a plan. Refusals take precedence in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Access,
    Overload,
    Breaker,
    Seats,
    Timeout,
    /// What a limit takes never goes back, so nothing that can refuse comes later.
    Limit,
    /// It refuses nothing, and counts only calls that everything else admitted.
    Last,
}

/// A change to what a key owes that no call of this host has made.
#[cfg(feature = "hosted")]
#[derive(Clone, Copy)]
pub(crate) enum Correction {
    Reset,
    By(i64),
}

/// What the engine asks of a kind of rule. Where an answer is `None`, the words were damaged.
pub(crate) trait Rule {
    const STAGE: Stage;
    /// What its refusals say, unless it is a system rule.
    const REASON: Reason;
    /// The words of state that outlast a reload, besides any ring of buckets.
    const STATE_WORDS: usize;

    /// Whether it would refuse the call. It is asked only when a refusal is likely, and perhaps
    /// after a reload has reused the words, so it must change nothing before
    /// [`require_pin`](Arrival::require_pin).
    fn check(_arrival: &Arrival<'_, '_, impl Platform>, _selected: Selected) -> Result<(), Stop> {
        Ok(())
    }

    /// Checks and takes in one atomic step. What it notes in a hold goes back if a later step
    /// refuses, and when the call ends.
    fn take<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: &mut Taken<'a>,
        selected: Selected,
    ) -> Result<(), Stop>;

    /// Where the call stands with a limit.
    #[cfg(feature = "hosted")]
    fn quota(_: &Arrival<'_, '_, impl Platform>, _: Selected) -> Option<super::Quota> {
        None
    }

    /// Corrects the cost of a call that a limit has counted.
    #[cfg(feature = "hosted")]
    fn charge(
        _: &Arrival<'_, '_, impl Platform>,
        _: Selected,
        _: crate::Charge,
    ) -> Result<(), Stop> {
        Ok(())
    }

    /// Changes what a key owes to a keyed limit.
    #[cfg(feature = "hosted")]
    fn correct(_: &Arrival<'_, '_, impl Platform>, _: Selected, _: Correction) -> Result<(), Stop> {
        Ok(())
    }

    /// Works out what its [`routine`](Self::routine) needs, if the step can have one.
    #[cfg(feature = "hosted")]
    fn resolve(_arena: Arena<'_>, _step: Step) -> Option<Routine> {
        None
    }

    /// What [`take`](Self::take) does in the common case, or with nothing `taken` what
    /// [`check`](Self::check) does, in few instructions. `None` leaves the step to those, and then
    /// nothing has changed.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    fn routine<'a>(
        _arrival: &Arrival<'_, 'a, impl Platform>,
        _taken: Option<&mut Taken<'a>>,
        _step: Resolved<'_, 'a>,
    ) -> Option<Result<(), Denied>> {
        None
    }

    /// Whether [`finish`](Self::finish) has anything to do.
    fn observes(_arena: Arena<'_>, _step: Step) -> Option<bool> {
        Some(false)
    }

    /// Learns from a call that has ended.
    fn finish(_arena: Arena<'_>, _step: Step, _ended: &Ended) -> Option<()> {
        Some(())
    }

    /// Whether a call can be overdue under it, which upkeep must then look for.
    fn is_watchful(_arena: Arena<'_>, _step: Step) -> Option<bool> {
        Some(false)
    }

    /// Adds what the code around a call needs to know.
    fn advise(_arena: Arena<'_>, _step: Step, _advice: &mut Advice) -> Option<()> {
        Some(())
    }

    /// Where it stands, if it is not keyed.
    fn gauge(_arena: Arena<'_>, _step: Step, _now_ns: u64) -> Option<Gauge> {
        Some(Gauge::Unmeasured)
    }

    /// Whether its state can be forgotten, given how long ago its resource was last called.
    fn is_at_rest(_arena: Arena<'_>, _step: Step, _idle_ns: u64, _now_ns: u64) -> Option<bool> {
        Some(true)
    }

    /// The calls that a limit counts now, for a reload to hand to another algorithm.
    fn owed(_arena: Arena<'_>, _step: Step, _now_ns: u64) -> Option<u64> {
        None
    }

    /// Copies into a new step what it cannot share with the `earlier` step of the same rule.
    fn carry_over(_arena: Arena<'_>, _earlier: Step, _step: Step, _now_ns: u64) -> Option<()> {
        Some(())
    }

    /// A step that is in no plan, and that only this one names.
    fn inner_step(_arena: Arena<'_>, _step: Step) -> Option<Step> {
        None
    }
}

/// What a step does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// A breaker, and the state that its rule holds it in.
    Breaker(BreakerPolicy, Force),
    /// A bulkhead.
    Bulkhead(BulkheadPolicy),
    /// A token bucket or a leaky bucket.
    Bucket(BucketPolicy),
    /// A sliding window.
    Window(WindowPolicy),
    /// A timeout.
    Timeout(TimeoutPolicy),
    /// A retry rule.
    Retry(RetryPolicy),
    /// A limit of zero. It keeps the state of the limit that it replaces, for the one after it.
    #[cfg(feature = "hosted")]
    RefuseAll,
    /// A sliding window for each key. Its step must be divided.
    #[cfg(feature = "hosted")]
    KeyedWindow(crate::keyed_window::KeyedWindowPolicy),
    /// A list of origins, which the step's selectors hold.
    #[cfg(feature = "hosted")]
    Access {
        /// Whether the list names who may call, or who may not.
        allow: bool,
    },
    /// A limit that holds across hosts.
    #[cfg(feature = "hosted")]
    Lease(lease::LeasePolicy),
    /// A throttle.
    #[cfg(feature = "hosted")]
    Throttle(crate::ThrottlePolicy),
}

impl Action {
    /// Its kind, the flags that it gives a step, and the pairs of words in its ring of buckets.
    pub(crate) const fn shape(&self) -> (StepKind, u64, usize) {
        match self {
            Self::Breaker(policy, force) => {
                (StepKind::Breaker, breaker::flags(*force), policy.pairs())
            }
            #[cfg(feature = "hosted")]
            Self::Bulkhead(policy) => (StepKind::Bulkhead, 0, sizing::ring_pairs(policy)),
            #[cfg(not(feature = "hosted"))]
            Self::Bulkhead(_) => (StepKind::Bulkhead, 0, 0),
            Self::Bucket(_) => (StepKind::Bucket, 0, 0),
            Self::Window(policy) => (StepKind::Window, 0, policy.buckets as u16 as usize),
            Self::Timeout(policy) => (StepKind::Timeout, 0, timeout::ring_pairs(policy)),
            Self::Retry(_) => (StepKind::Retry, 0, retry::RING_PAIRS),
            #[cfg(feature = "hosted")]
            Self::RefuseAll => (StepKind::Bucket, Step::SHUT, 0),
            #[cfg(feature = "hosted")]
            Self::KeyedWindow(_) => (StepKind::KeyedWindow, 0, 0),
            #[cfg(feature = "hosted")]
            Self::Access { allow } => (StepKind::Access, access::flags(*allow), 0),
            #[cfg(feature = "hosted")]
            Self::Lease(_) => (StepKind::Lease, 0, 0),
            #[cfg(feature = "hosted")]
            Self::Throttle(_) => (StepKind::Throttle, 0, 0),
        }
    }

    pub(crate) fn store(&self, words: &[Word]) {
        match self {
            Self::Breaker(policy, _) => policy.store(words),
            Self::Bulkhead(policy) => policy.store(words),
            Self::Bucket(policy) => policy.store(words),
            Self::Window(policy) => policy.store(words),
            Self::Timeout(policy) => policy.store(words),
            Self::Retry(policy) => policy.store(words),
            #[cfg(feature = "hosted")]
            Self::RefuseAll => bucket::NEVER_USED.store(words),
            #[cfg(feature = "hosted")]
            Self::KeyedWindow(policy) => policy.store(words),
            #[cfg(feature = "hosted")]
            Self::Access { .. } => {}
            #[cfg(feature = "hosted")]
            Self::Lease(policy) => policy.store(words),
            #[cfg(feature = "hosted")]
            Self::Throttle(policy) => policy.store(words),
        }
    }
}

/// The most words that a kind's settings can take.
const POLICY_WORDS: usize = SELECTION_AT - POLICY_AT;

impl Step {
    pub(crate) const fn state_words(self) -> usize {
        let own = match self.kind() {
            Some(kind) => for_kind!(kind, R => R::STATE_WORDS),
            None => 0,
        };
        if self.has(Self::KEYED) && own < KEYED_STATE_WORDS { KEYED_STATE_WORDS } else { own }
    }

    #[inline(always)]
    pub(crate) const fn reason(self) -> Reason {
        match self.kind() {
            Some(kind) if !self.is_system() => for_kind!(kind, R => R::REASON),
            Some(_) | None => Reason::System,
        }
    }

    pub(crate) fn is_limit(self) -> bool {
        self.kind().is_some_and(|kind| for_kind!(kind, R => R::STAGE) == Stage::Limit)
    }

    pub(crate) const fn stage(self) -> Stage {
        match self.kind() {
            Some(kind) if !self.has(Self::SHADOW | Self::METER) => for_kind!(kind, R => R::STAGE),
            Some(_) | None => Stage::Last,
        }
    }

    /// Its place in a plan, from 0 up to [`LAST_RANK`].
    pub(crate) const fn rank(self) -> u8 {
        match self.stage() {
            Stage::Access => 0,
            Stage::Overload => 1,
            Stage::Seats if self.is_system() => 2,
            Stage::Breaker => 3,
            Stage::Seats => 4,
            Stage::Timeout => 5,
            Stage::Limit if self.is_system() => 6,
            // A race is likeliest to be lost on one key's small allowance, so that goes first.
            Stage::Limit if self.has(Self::KEYED) => 7,
            Stage::Limit => 8,
            Stage::Last => LAST_RANK,
        }
    }
}

pub(crate) const LAST_RANK: u8 = 9;

impl Arena<'_> {
    /// A step, and the one that only it names.
    pub(crate) fn with_inner_step(self, step: Step) -> impl Iterator<Item = Step> {
        let inner = step.kind().and_then(|kind| for_kind!(kind, R => R::inner_step(self, step)));
        inner.into_iter().chain([step])
    }
}
