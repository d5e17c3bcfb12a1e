//! An access rule: a list of the origins that may call, or of those that may not.

use super::select::Selected;
use super::{Form, Resolved, Routine, Rule, Stage};
use crate::Denied;
use crate::engine::call::arrival::{Arrival, Stop, Taken};
use crate::engine::tables::arena::{Arena, Selection, Step};
use crate::engine::{Platform, Reason, RuleInfo};

pub(crate) struct Access;

pub(super) const fn flags(allow: bool) -> u64 {
    Step::SELECTS | if allow { Step::ALLOWS } else { 0 }
}

impl Access {
    #[inline(always)]
    fn judge(
        arrival: &Arrival<'_, '_, impl Platform>,
        step: Step,
        selection: &Selection,
    ) -> Option<Result<(), Denied>> {
        let may_call = arrival.is_listed(selection).ok()? == step.has(Step::ALLOWS);
        Some(may_call.then_some(()).ok_or(Denied::NEVER))
    }
}

impl Rule for Access {
    const STAGE: Stage = Stage::Access;
    const REASON: Reason = Reason::Access;
    const STATE_WORDS: usize = 0;

    #[inline(always)]
    fn check(arrival: &Arrival<'_, '_, impl Platform>, selected: Selected) -> Result<(), Stop> {
        let selection = arrival.arena.selection(selected.step).ok_or(Stop::Damaged)?;
        Self::judge(arrival, selected.step, &selection).ok_or(Stop::Damaged)?.map_err(Stop::Denied)
    }

    #[inline]
    fn take<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        _: &mut Taken<'a>,
        selected: Selected,
    ) -> Result<(), Stop> {
        Self::check(arrival, selected)
    }

    fn resolve(arena: Arena<'_>, step: Step) -> Option<Routine> {
        let selection = arena.selection(step)?;
        let is_plain = step.has_only(flags(step.has(Step::ALLOWS)))
            && selection.origin | selection.entrance == 0;
        let operands = [selection.origins, arena.info_of(step).0 as u64];
        is_plain.then_some((Form::Access, operands))
    }

    #[inline(always)]
    fn routine<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        _: Option<&mut Taken<'a>>,
        step: Resolved<'_, 'a>,
    ) -> Option<Result<(), Denied>> {
        let ([origins, info], (step, arrival)) = (step.operands, step.step(arrival)?);
        arrival.arena.has_matched(RuleInfo(info as u32 as usize)).then_some(())?;
        let selection = Selection { origins, ..Selection::default() };
        Self::judge(&arrival, step, &selection)
    }
}
