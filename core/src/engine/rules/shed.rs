//! A system rule that sheds a share of calls, by CPU use or response time.

use super::select::Selected;
use super::{Rule, Stage};
use crate::Signal;
use crate::atomic::Word;
use crate::engine::call::arrival::{Arrival, Stop, Taken};
use crate::engine::call::finish::Ended;
use crate::engine::tables::arena::{Arena, Step};
use crate::engine::{Platform, Reason};
use crate::primitives::shed::{ShedPolicy, Shedder};

pub(crate) struct Shed;

pub(super) fn store(signal: Signal, words: &[Word]) {
    let (watches_cpu, threshold) = match signal {
        Signal::Cpu(permille) => (1, permille.into()),
        Signal::AverageTime(threshold_ns) => (0, threshold_ns),
        Signal::Load(permille) => (0, permille.into()),
    };
    ShedPolicy { watches_cpu, threshold }.store(words);
}

impl Rule for Shed {
    const STAGE: Stage = Stage::Overload;
    const REASON: Reason = Reason::System;
    const STATE_WORDS: usize = 8;
    const CHECK_WRITES: bool = true;

    #[inline(never)]
    fn check(arrival: &Arrival<'_, '_, impl Platform>, selected: Selected) -> Result<(), Stop> {
        let (arena, step) = (arrival.arena, selected.step);
        let policy = arena.policy(step).and_then(ShedPolicy::load).ok_or(Stop::Damaged)?;
        let shedder = Shedder(arena.state(step).ok_or(Stop::Damaged)?);
        shedder.check(policy, arrival.now_ns, arrival.platform).map_err(Stop::Denied)
    }

    fn take<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        _: &mut Taken<'a>,
        selected: Selected,
    ) -> Result<(), Stop> {
        // A shadow is never checked.
        if selected.step.has(Step::SHADOW) { Self::check(arrival, selected) } else { Ok(()) }
    }

    fn observes(_: Arena<'_>, _: Step) -> Option<bool> {
        Some(true)
    }

    fn finish(arena: Arena<'_>, step: Step, ended: &Ended) -> Option<()> {
        Shedder(arena.state(step)?).observe(ended.elapsed_ns);
        Some(())
    }
}
