//! An access rule: a list of the origins that may call, or of those that may not.

use super::select::Selected;
use super::{Rule, Stage};
use crate::Denied;
use crate::engine::call::arrival::{Arrival, Stop, Taken};
use crate::engine::tables::arena::Step;
use crate::engine::{Platform, Reason};

pub(crate) struct Access;

pub(super) const fn flags(allow: bool) -> u64 {
    Step::SELECTS | if allow { Step::ALLOWS } else { 0 }
}

impl Rule for Access {
    const STAGE: Stage = Stage::Access;
    const REASON: Reason = Reason::Access;
    const STATE_WORDS: usize = 0;

    #[inline(always)]
    fn check(arrival: &Arrival<'_, '_, impl Platform>, selected: Selected) -> Result<(), Stop> {
        let selection = arrival.arena.selection(selected.step).ok_or(Stop::Damaged)?;
        let may_call = arrival.is_listed(&selection)? == selected.step.has(Step::ALLOWS);
        may_call.then_some(()).ok_or(Stop::Denied(Denied::NEVER))
    }

    #[inline]
    fn take<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        _: &mut Taken<'a>,
        selected: Selected,
    ) -> Result<(), Stop> {
        Self::check(arrival, selected)
    }

    #[inline(always)]
    fn routine<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        _: Option<&mut Taken<'a>>,
        step: Step,
    ) -> Option<Result<(), Denied>> {
        arrival.arena.has_matched(arrival.arena.info_of(step)).then_some(())?;
        match Self::check(arrival, Selected::whole(step)) {
            Err(Stop::Denied(denied)) => Some(Err(denied)),
            verdict => verdict.ok().map(Ok),
        }
    }
}
