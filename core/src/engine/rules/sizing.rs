//! The seats of a bulkhead that one call may use: its size now, less what higher priorities need.
//!
//! What this remembers lies in the step's ring, so that a reload between a fixed size and a moving
//! one keeps the count of seats. The ring's first word notes who has been calling.

use super::bulkhead::Asking;
use super::select::Selected;
use crate::atomic::{Relaxed, Word};
use crate::engine::call::arrival::{Arrival, Stop};
use crate::engine::call::finish::Ended;
use crate::engine::tables::arena::{Arena, Settings, Step};
use crate::engine::{Gauge, Platform};
use crate::limits::MILLISECOND_NS;
use crate::primitives::bulkhead::{COUNT, Sizing};
use crate::primitives::overload::{CONTROLLER_WORDS, Callers, Controller, EndedCall};
use crate::{BulkheadPolicy, Denied, Outcome, Priority};

/// A signal is read again by then.
const SHED: Stop = Stop::Denied(Denied::after(250 * MILLISECOND_NS));

pub(super) const fn ring_pairs(policy: &BulkheadPolicy) -> usize {
    match policy.sizing() {
        Sizing::Plain => 0,
        Sizing::Fixed => 1,
        Sizing::Auto | Sizing::Steered(_) => CONTROLLER_WORDS.div_ceil(2),
    }
}

#[inline(always)]
fn controller<'a>(settings: Settings<'a>, policy: &BulkheadPolicy) -> Option<Controller<'a>> {
    let signal = match policy.sizing() {
        Sizing::Plain | Sizing::Fixed => return None,
        Sizing::Auto => None,
        Sizing::Steered(signal) => Some(signal),
    };
    Some(Controller::new(settings.ring_block()?, signal, policy.seats))
}

#[inline(always)]
fn callers_word(settings: Settings<'_>) -> Option<&Word> {
    settings.ring_block().map(|[word]| word)
}

/// Until when calls of normal priority need not note that they are calling. It lies beside the
/// seats' word, which they read anyway. Relaxed: it guards no other word.
#[inline(always)]
fn normal_noted_until_ns(arena: Arena<'_>, step: Step) -> Option<&Word> {
    arena.state(step).map(|[_, until_ns]| until_ns)
}

/// What a call may take of a bulkhead.
#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub(super) seats: u64,
    /// Whether the call's end must go to [`observe`]. At high rates few do.
    pub(super) is_measured: bool,
}

/// The seats for a call that finds `used` taken.
#[inline(always)]
pub(super) fn seats(
    arrival: &Arrival<'_, '_, impl Platform>,
    selected: Selected,
    policy: &BulkheadPolicy,
    used: u64,
    asking: Asking,
) -> Result<u64, Stop> {
    match uncontested_seats(arrival, selected.step, policy, used) {
        Some(offer) => Ok(offer.seats),
        None => contested_seats(arrival, selected, used, asking),
    }
}

/// The seats that a call of normal priority may take, whoever else is calling. No level is held
/// below half of the seats.
#[inline(always)]
pub(super) const fn seats_for_anyone(policy: &BulkheadPolicy) -> u64 {
    match policy.sizing() {
        Sizing::Plain => policy.seats,
        Sizing::Fixed => policy.seats / 2,
        Sizing::Auto | Sizing::Steered(_) => 0,
    }
}

/// Like [`seats`], if there is nothing to note and no controller to consult.
#[inline(always)]
pub(super) fn uncontested_seats(
    arrival: &Arrival<'_, '_, impl Platform>,
    step: Step,
    policy: &BulkheadPolicy,
    used: u64,
) -> Option<Offer> {
    let fixed = Some(Offer { seats: policy.seats, is_measured: false });
    if policy.sizing() == Sizing::Plain {
        return fixed;
    }
    let is_noted = arrival.now_ns < normal_noted_until_ns(arrival.arena, step)?.load(Relaxed);
    (is_noted && arrival.priority() == Priority::Normal).then_some(())?;
    if used < seats_for_anyone(policy) && !step.has(Step::KEYED) {
        return fixed;
    }
    let settings = arrival.arena.settings(step)?;
    Callers::are_ordinary(callers_word(settings)?).then_some(())?;
    let Some(controller) = controller(settings, policy) else { return fixed };
    let (seats, is_measured) = (controller.seats(), !controller.is_resting(arrival.now_ns));
    // A rest is short, and a signal's poll does not come due in it.
    let needs_poll = is_measured && controller.needs_poll(arrival.now_ns);
    (used < seats && !needs_poll).then_some(Offer { seats, is_measured })
}

#[inline(never)]
fn contested_seats(
    arrival: &Arrival<'_, '_, impl Platform>,
    selected: Selected,
    used: u64,
    asking: Asking,
) -> Result<u64, Stop> {
    let (arena, priority, now_ns) = (arrival.arena, arrival.priority(), arrival.now_ns);
    let policy = arena.policy(selected.own).and_then(BulkheadPolicy::load).ok_or(Stop::Damaged)?;
    let settings = arena.settings(selected.step).ok_or(Stop::Damaged)?;
    let mut callers = note_caller(arrival, callers_word(settings).ok_or(Stop::Damaged)?)?;
    let until_ns = normal_noted_until_ns(arena, selected.step).ok_or(Stop::Damaged)?;
    if priority == Priority::Normal && arrival.is_pinned && until_ns.load(Relaxed) <= now_ns {
        until_ns.store(Callers::noted_until_ns(now_ns), Relaxed);
    }
    if selected.step.has(Step::KEYED) && callers.are_ranked() {
        callers = note_caller_of_key(arrival, selected)?;
    }
    let Some(controller) = controller(settings, &policy) else {
        return Ok(policy.seats - callers.reserved_from(priority, policy.seats));
    };
    let (needs_poll, owner) = (controller.needs_poll(now_ns), arrival.platform.owner());
    if needs_poll {
        arrival.require_pin()?;
        controller.poll(used, now_ns, arrival.platform);
    }
    let seats = controller.seats_for(callers, priority, owner);
    if used < seats {
        if needs_poll && asking != Asking::ToJudge {
            controller.count_seat(owner);
        }
        return Ok(seats);
    }
    if asking == Asking::InHope {
        return Err(Stop::Again);
    }
    arrival.require_pin()?;
    if policy.sizing() == Sizing::Auto {
        // That may have made room.
        controller.refuse(used, now_ns);
        return Ok(controller.seats_for(callers, priority, owner));
    }
    let has_part =
        used == seats && (asking == Asking::AfterCheck || controller.draw_lots(callers, priority));
    if has_part { Ok(seats + 1) } else { Err(SHED) }
}

/// The levels that are calling, this call's included.
pub(super) fn note_caller(
    arrival: &Arrival<'_, '_, impl Platform>,
    word: &Word,
) -> Result<Callers, Stop> {
    let noted = |seen| Callers::noted(seen, arrival.priority(), arrival.now_ns);
    // Relaxed: the word guards no other.
    let seen = word.load(Relaxed);
    let Some(next) = noted(seen) else { return Ok(Callers::at(seen, arrival.now_ns)) };
    arrival.require_pin()?;
    // An error means that another call of this level came first.
    _ = word.fetch_update(Relaxed, Relaxed, noted);
    Ok(Callers::at(next, arrival.now_ns))
}

/// One key's levels take no seats from another key.
fn note_caller_of_key(
    arrival: &Arrival<'_, '_, impl Platform>,
    selected: Selected,
) -> Result<Callers, Stop> {
    let noted = |seen| Callers::noted(seen, arrival.priority(), arrival.now_ns);
    let word = arrival.engine.expiring(arrival.arena, selected.step, selected.hash);
    let word = word.ok_or(Stop::Damaged)?;
    let seen = word.read();
    let Some(next) = noted(seen) else { return Ok(Callers::at(seen, arrival.now_ns)) };
    arrival.require_pin()?;
    word.update(arrival.now_ns, arrival.platform, |seen| noted(seen).unwrap_or(seen));
    Ok(Callers::at(next, arrival.now_ns))
}

/// Tells the controller of the step with these settings that a call has given its seat back.
#[inline(always)]
pub(crate) fn observe(
    arena: Arena<'_>,
    settings_at: usize,
    ended: &Ended,
    owner: u16,
) -> Option<()> {
    let Ended { outcome, now_ns, elapsed_ns, .. } = *ended;
    let settings = arena.settings_at(settings_at)?;
    let policy = BulkheadPolicy::load(settings.policy())?;
    let controller = controller(settings, &policy)?;
    let was_made = outcome != Outcome::Neutral || elapsed_ns != 0;
    if was_made && controller.wants_sample(now_ns) {
        // Relaxed, here and for the callers: they only feed an estimate.
        let others = COUNT.get(settings.state().map(|[seats]| seats.load(Relaxed))?);
        let callers = callers_word(settings)?.load(Relaxed);
        controller.sample(EndedCall { outcome, elapsed_ns, others, now_ns, owner }, callers);
    }
    Some(())
}

pub(super) fn gauge(settings: Settings<'_>, taken: u64, now_ns: u64) -> Option<Gauge> {
    let policy = BulkheadPolicy::load(settings.policy())?;
    let Some(controller) = controller(settings, &policy) else {
        return Some(Gauge::Seats { taken, max: policy.seats });
    };
    // Relaxed: the word guards no other.
    let max = controller.size(Callers::at(callers_word(settings)?.load(Relaxed), now_ns));
    let is_shedding = policy.sizing() == Sizing::Auto || max < policy.seats;
    Some(if is_shedding { Gauge::Auto { taken, max: max.max(1) } } else { Gauge::Unmeasured })
}
