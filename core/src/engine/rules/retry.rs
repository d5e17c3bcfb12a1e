//! A retry rule. Each admitted attempt adds to its budget, and each retry draws on that.

use super::select::Selected;
use super::{POLICY_WORDS, Rule, Stage};
use crate::engine::call::arrival::{Arrival, Stop, Taken};
use crate::engine::tables::arena::{Arena, Step};
use crate::engine::{Advice, Platform, Reason};
use crate::primitives::retry::{BUDGET_BUCKETS, Budget};
use crate::{GiveUp, RetryPolicy, RetryRequest};
#[cfg(feature = "hosted")]
use {
    super::{Form, Resolved, Routine},
    crate::Denied,
    crate::primitives::retry::try_deposit,
};

const _: () = assert!(RetryPolicy::WORDS <= POLICY_WORDS);

pub(super) const RING_PAIRS: usize = BUDGET_BUCKETS;

pub(crate) struct Retry;

#[cfg_attr(feature = "hosted", inline(always))]
fn budget(arena: Arena<'_>, step: Step) -> Option<Budget<'_>> {
    Budget::new(arena.state(step)?, arena.settings(step)?.ring()?)
}

impl Retry {
    /// The pause before the next attempt, if there is to be one.
    pub(crate) fn decide(
        arena: Arena<'_>,
        step: Step,
        request: RetryRequest,
        now_ns: u64,
    ) -> Option<Result<u64, GiveUp>> {
        Some(RetryPolicy::load(arena.policy(step)?)?.decide(budget(arena, step)?, now_ns, request))
    }
}

impl Rule for Retry {
    const STAGE: Stage = Stage::Last;
    /// It refuses nothing.
    const REASON: Reason = Reason::Capacity;
    const STATE_WORDS: usize = 8;

    #[inline(always)]
    fn take<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        _: &mut Taken<'a>,
        selected: Selected,
    ) -> Result<(), Stop> {
        budget(arrival.arena, selected.step).ok_or(Stop::Damaged)?.deposit(arrival.now_ns);
        Ok(())
    }

    #[cfg(feature = "hosted")]
    fn resolve(_: Arena<'_>, step: Step) -> Option<Routine> {
        step.has_only(0).then_some((Form::Retry, [0; 2]))
    }

    #[cfg(feature = "hosted")]
    #[inline(always)]
    fn routine<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: Option<&mut Taken<'a>>,
        step: Resolved<'_, 'a>,
    ) -> Option<Result<(), Denied>> {
        let [attempts @ .., _] = step.state;
        (taken.is_none() || try_deposit(attempts, arrival.now_ns)).then_some(Ok(()))
    }

    fn advise(arena: Arena<'_>, step: Step, advice: &mut Advice) -> Option<()> {
        advice.attempts = RetryPolicy::load(arena.policy(step)?)?.attempts as u32;
        Some(())
    }

    fn is_at_rest(arena: Arena<'_>, step: Step, _: u64, now_ns: u64) -> Option<bool> {
        Some(budget(arena, step)?.retries.count(now_ns) == 0)
    }
}
