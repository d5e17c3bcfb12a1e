//! A breaker. A call keeps the word that admitted it as its ticket, and reports with that.

use super::select::Selected;
use super::{POLICY_WORDS, Rule, Stage};
use crate::engine::call::arrival::{Arrival, Stop, Taken};
use crate::engine::call::finish::Ended;
use crate::engine::tables::arena::{Arena, Settings, Step};
use crate::engine::tables::holds::ticket_mark;
use crate::engine::{Engine, Gauge, Platform, Reason};
use crate::limits::SECOND_NS;
use crate::primitives::breaker::{Circuit, CircuitWords, is_closed};
use crate::{BreakerPolicy, BreakerState, Denied, Force};
#[cfg(feature = "hosted")]
use {
    super::{Form, Resolved, Routine},
    crate::atomic::Acquire,
};
#[cfg(feature = "hosted")]
use {crate::Outcome, crate::engine::tables::holds::HeldTicket};

const _: () = assert!(BreakerPolicy::WORDS <= POLICY_WORDS);

/// A breaker that nobody has called for its open time and this much more is out of date.
const STALE_AFTER_NS: u64 = 60 * SECOND_NS;

pub(crate) struct Breaker;

pub(super) const fn flags(force: Force) -> u64 {
    match force {
        Force::Auto => 0,
        Force::Open => Step::SHUT,
        Force::Closed => Step::ALLOWS,
    }
}

#[inline(always)]
const fn force_of(step: Step) -> Force {
    match (step.has(Step::SHUT), step.has(Step::ALLOWS)) {
        (true, _) => Force::Open,
        (_, true) => Force::Closed,
        _ => Force::Auto,
    }
}

#[cfg_attr(feature = "hosted", inline(always))]
fn circuit(settings: Settings<'_>) -> Option<Circuit<'_>> {
    Some(Circuit::new(BreakerPolicy::load(settings.policy())?, settings.state()?, settings.ring()?))
}

impl Breaker {
    /// Its word, or `None` if it is held closed.
    #[cfg_attr(feature = "hosted", inline(always))]
    fn word(arrival: &Arrival<'_, '_, impl Platform>, step: Step) -> Result<Option<u64>, Stop> {
        match arrival.force.or(force_of(step)) {
            Force::Auto => arrival.arena.state_word(step).map(Some).ok_or(Stop::Damaged),
            Force::Open => Err(Stop::Denied(Denied::NEVER)),
            Force::Closed => Ok(None),
        }
    }

    #[inline(never)]
    fn check_probe(arena: Arena<'_>, step: Step, word: u64, now_ns: u64) -> Result<(), Stop> {
        let circuit = arena.settings(step).and_then(circuit).ok_or(Stop::Damaged)?;
        circuit.with_probe(word, now_ns).map(drop).map_err(Stop::Denied)
    }

    /// Dying before the ticket is kept leaves the probe to expire.
    #[cold]
    fn take_probe(
        engine: &Engine<'_>,
        resource: u32,
        step: Step,
        now_ns: u64,
    ) -> Result<u64, Stop> {
        let settings = engine.arena.settings(step).ok_or(Stop::Damaged)?;
        let (ticket, transition) =
            circuit(settings).ok_or(Stop::Damaged)?.admit(now_ns).map_err(Stop::Denied)?;
        engine.log_transition(resource, settings.rule(), transition, now_ns);
        Ok(ticket)
    }

    /// Takes a call's outcome if that is routine. Otherwise it changes nothing, and gives false.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(crate) fn try_count(arena: Arena<'_>, held: HeldTicket<'_>, ended: &Ended) -> Option<bool> {
        let settings = arena.settings_at(held.settings_at())?;
        if ended.outcome != Outcome::Success {
            return Some(circuit(settings)?.try_count(
                held.ticket,
                ended.outcome,
                ended.now_ns,
                ended.elapsed_ns,
            ));
        }
        // Each setting is loaded just before its use, which saves registers. The buckets are used
        // only when they roll or it trips.
        let (words, state) = (settings.policy(), settings.state()?);
        let circuit = |policy| Circuit::new(policy, state, &[]);
        Some(
            circuit(load_only!(words => BreakerPolicy { bucket_ns }))
                .is_routine(held.ticket, ended.now_ns)
                && ended.elapsed_ns
                    <= load_only!(words => BreakerPolicy { slow_after_ns }).slow_after_ns
                && circuit(load_only!(words => BreakerPolicy { thresholds, shape }))
                    .try_count_good(held.ticket),
        )
    }

    /// Tells the breaker with these settings how the call that held `ticket` ended.
    pub(crate) fn report(
        engine: &Engine<'_>,
        settings_at: usize,
        ticket: u64,
        ended: &Ended,
    ) -> Option<()> {
        let settings = engine.arena.settings_at(settings_at)?;
        let transition =
            circuit(settings)?.report(ticket, ended.outcome, ended.now_ns, ended.elapsed_ns);
        engine.log_transition(ended.summary.resource(), settings.rule(), transition, ended.now_ns);
        Some(())
    }

    /// Whether a call that has run so long is slow to the breaker with these settings.
    pub(crate) fn finds_slow(settings: Settings<'_>, elapsed_ns: u64) -> Option<bool> {
        Some(elapsed_ns > BreakerPolicy::load(settings.policy())?.slow_after_ns)
    }
}

impl Rule for Breaker {
    const STAGE: Stage = Stage::Breaker;
    const REASON: Reason = Reason::Breaker;
    const STATE_WORDS: usize = size_of::<CircuitWords>() / size_of::<crate::Word>();

    #[inline(always)]
    fn check(arrival: &Arrival<'_, '_, impl Platform>, selected: Selected) -> Result<(), Stop> {
        match Self::word(arrival, selected.step)? {
            Some(word) if !is_closed(word) => {
                Self::check_probe(arrival.arena, selected.step, word, arrival.now_ns)
            }
            Some(_) | None => Ok(()),
        }
    }

    #[inline(always)]
    fn take<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: &mut Taken<'a>,
        Selected { step, .. }: Selected,
    ) -> Result<(), Stop> {
        let Some(mut ticket) = Self::word(arrival, step)? else { return Ok(()) };
        let hold = taken.free_hold()?;
        if !is_closed(ticket) {
            // A probe changes the breaker's state for all to see, so it waits for the other rules' word.
            if !taken.is_checked && !step.has(Step::SHADOW) {
                return Err(Stop::Again);
            }
            ticket = Self::take_probe(arrival.engine, arrival.resource, step, arrival.now_ns)?;
        }
        hold.keep_ticket(ticket_mark(step), ticket);
        taken.held += 1;
        Ok(())
    }

    #[cfg(feature = "hosted")]
    fn resolve(arena: Arena<'_>, step: Step) -> Option<Routine> {
        let open_for_ns = BreakerPolicy::load(arena.policy(step)?)?.open_for_ns;
        step.has_only(0).then_some((Form::Breaker, [ticket_mark(step), open_for_ns]))
    }

    #[cfg(feature = "hosted")]
    #[inline(always)]
    fn routine<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: Option<&mut Taken<'a>>,
        step: Resolved<'_, 'a>,
    ) -> Option<Result<(), Denied>> {
        let Resolved { state: [state, ..], operands: [mark, open_for_ns], .. } = step;
        // Acquire pairs with the `replace` that wrote it.
        let ticket = state.load(Acquire);
        if !is_closed(ticket) {
            // A half-open one is left to `check`, since a dead process may hold its probes.
            (taken.is_none() && BreakerState::of(ticket) == BreakerState::Open).then_some(())?;
            let policy = BreakerPolicy { open_for_ns, ..Default::default() };
            return policy.wait_out(ticket, arrival.now_ns).err().map(Err);
        }
        if let Some(taken) = taken {
            taken.next_hold()?.keep_ticket(mark, ticket);
        }
        Some(Ok(()))
    }

    fn is_watchful(arena: Arena<'_>, step: Step) -> Option<bool> {
        Self::finds_slow(arena.settings(step)?, u64::MAX)
    }

    fn gauge(arena: Arena<'_>, step: Step, _: u64) -> Option<Gauge> {
        Some(Gauge::Breaker(force_of(step).over(BreakerState::of(arena.state_word(step)?))))
    }

    fn is_at_rest(arena: Arena<'_>, step: Step, idle_ns: u64, now_ns: u64) -> Option<bool> {
        let policy = BreakerPolicy::load(arena.policy(step)?)?;
        let window_ns = policy.bucket_ns.saturating_mul(policy.buckets() as u64);
        let is_stale = idle_ns.saturating_sub(STALE_AFTER_NS) >= policy.open_for_ns.max(window_ns);
        Some(is_stale || circuit(arena.settings(step)?)?.is_idle(now_ns))
    }

    fn carry_over(arena: Arena<'_>, earlier: Step, step: Step, _: u64) -> Option<()> {
        let (before, settings) = (arena.settings(earlier)?, arena.settings(step)?);
        if earlier.state_at() == step.state_at() && before.ring_extent() != settings.ring_extent() {
            circuit(settings)?.samples.adopt(circuit(before)?.samples.buckets);
        }
        Some(())
    }
}
