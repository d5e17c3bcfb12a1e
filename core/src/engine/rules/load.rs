//! A system rule that bounds the calls in flight while the load average is high.

use super::bulkhead::{check_seat, take_seat};
use super::select::Selected;
use super::{Rule, Stage};
use crate::engine::call::arrival::{Arrival, Stop, Taken};
use crate::engine::call::finish::Ended;
use crate::engine::tables::arena::{Arena, Step};
use crate::engine::{Platform, Reason};
use crate::primitives::shed::{LoadGate, ShedPolicy};

pub(crate) struct Load;

#[inline(never)]
fn seats(arrival: &Arrival<'_, '_, impl Platform>, step: Step) -> Result<u64, Stop> {
    let policy = arrival.arena.policy(step).and_then(ShedPolicy::load).ok_or(Stop::Damaged)?;
    let gate = LoadGate(arrival.arena.state(step).ok_or(Stop::Damaged)?);
    Ok(gate.seats(policy.threshold, arrival.now_ns, arrival.platform))
}

impl Rule for Load {
    const STAGE: Stage = Stage::Seats;
    const REASON: Reason = Reason::System;
    const STATE_WORDS: usize = 8;
    const CHECK_WRITES: bool = true;

    #[inline(never)]
    fn check(arrival: &Arrival<'_, '_, impl Platform>, selected: Selected) -> Result<(), Stop> {
        check_seat(arrival, selected, seats(arrival, selected.step)?)
    }

    #[inline(never)]
    fn take<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: &mut Taken<'a>,
        selected: Selected,
    ) -> Result<(), Stop> {
        take_seat(arrival, taken, selected, seats(arrival, selected.step)?, false)
    }

    fn observes(_: Arena<'_>, _: Step) -> Option<bool> {
        Some(true)
    }

    fn finish(arena: Arena<'_>, step: Step, ended: &Ended) -> Option<()> {
        LoadGate(arena.state(step)?).observe(ended.elapsed_ns);
        Some(())
    }
}
