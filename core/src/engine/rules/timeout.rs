//! A timeout: fixed, or following a quantile of response times.

use super::select::Selected;
use super::{POLICY_WORDS, Rule, Stage};
use crate::TimeoutPolicy;
use crate::engine::call::arrival::{Arrival, Stop, Taken};
use crate::engine::call::finish::Ended;
use crate::engine::tables::arena::{Arena, Step};
use crate::engine::{Advice, Platform, Reason};
use crate::histogram::BINS;
#[cfg(feature = "hosted")]
use {
    super::{Form, Resolved, Routine},
    crate::Denied,
};

const _: () = assert!(TimeoutPolicy::WORDS <= POLICY_WORDS);

pub(crate) struct Timeout;

/// One that adapts keeps a histogram where other kinds have their buckets.
pub(super) const fn ring_pairs(policy: &TimeoutPolicy) -> usize {
    if policy.adapts() { BINS / 2 } else { 0 }
}

#[cfg_attr(feature = "hosted", inline(always))]
fn current_ns(arena: Arena<'_>, step: Step) -> Option<u64> {
    Some(TimeoutPolicy::load(arena.policy(step)?)?.current_ns(arena.state(step)?))
}

impl Rule for Timeout {
    const STAGE: Stage = Stage::Timeout;
    /// It refuses nothing.
    const REASON: Reason = Reason::Capacity;
    const STATE_WORDS: usize = 2;

    #[inline(always)]
    fn take<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: &mut Taken<'a>,
        selected: Selected,
    ) -> Result<(), Stop> {
        taken.record.note_timeout(current_ns(arrival.arena, selected.step).ok_or(Stop::Damaged)?);
        Ok(())
    }

    #[cfg(feature = "hosted")]
    fn resolve(arena: Arena<'_>, step: Step) -> Option<Routine> {
        let policy = TimeoutPolicy::load(arena.policy(step)?)?;
        step.has_only(0).then_some((Form::Timeout, [policy.min_ns, policy.max_ns]))
    }

    #[cfg(feature = "hosted")]
    #[inline(always)]
    fn routine<'a>(
        _: &Arrival<'_, 'a, impl Platform>,
        taken: Option<&mut Taken<'a>>,
        step: Resolved<'_, 'a>,
    ) -> Option<Result<(), Denied>> {
        if let Some(taken) = taken {
            let [min_ns, max_ns] = step.operands;
            let policy = TimeoutPolicy { min_ns, max_ns, ..Default::default() };
            taken.record.note_timeout(policy.current_ns(step.state.first_chunk()?));
        }
        Some(Ok(()))
    }

    fn observes(arena: Arena<'_>, step: Step) -> Option<bool> {
        Some(TimeoutPolicy::load(arena.policy(step)?)?.adapts())
    }

    fn finish(arena: Arena<'_>, step: Step, ended: &Ended) -> Option<()> {
        let settings = arena.settings(step)?;
        let policy = TimeoutPolicy::load(settings.policy()).filter(TimeoutPolicy::adapts)?;
        let (words, bins) = (arena.state(step)?, settings.ring()?.as_flattened());
        policy.observe(words, bins, ended.outcome, ended.now_ns, ended.elapsed_ns);
        Some(())
    }

    fn is_watchful(_: Arena<'_>, _: Step) -> Option<bool> {
        Some(true)
    }

    fn advise(arena: Arena<'_>, step: Step, advice: &mut Advice) -> Option<()> {
        advice.timeout_ns = current_ns(arena, step)?;
        Some(())
    }
}
