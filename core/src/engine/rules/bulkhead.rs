//! A bulkhead: a bound on calls in flight, for a whole rule or for each key.

use super::select::Selected;
#[cfg(feature = "hosted")]
use super::sizing::{self, seats};
use super::{POLICY_WORDS, Rule, Stage};
use crate::Line;
#[cfg(feature = "hosted")]
use crate::engine::Gauge;
use crate::engine::call::arrival::{Arrival, Stop, Taken};
use crate::engine::features::HOSTED;
use crate::engine::tables::arena::{Arena, Step};
use crate::engine::tables::holds::SeatWord;
use crate::engine::{Advice, Platform, Pool, Reason};
use crate::key_table::KeyUse;
use crate::primitives::bulkhead::COUNT;
use crate::{BulkheadPolicy, Denied};
#[cfg(feature = "hosted")]
use {
    super::{Form, Resolved, Routine},
    crate::Priority,
    crate::atomic::Relaxed,
    crate::engine::features::seldom,
    crate::engine::tables::holds::seat_mark,
};

const _: () = assert!(BulkheadPolicy::WORDS <= POLICY_WORDS);

/// Seats come free when other calls end, so no time can be given.
const FULL: Stop = Stop::Denied(Denied::NEVER);

pub(crate) struct Bulkhead;

#[cfg_attr(feature = "hosted", inline(always))]
fn policy(arena: Arena<'_>, step: Step) -> Result<BulkheadPolicy, Stop> {
    arena.policy(step).and_then(BulkheadPolicy::load).ok_or(Stop::Damaged)
}

/// Why seats are asked for. Whatever a call's way through admission, its refusal counts once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Asking {
    /// For the verdict.
    ToJudge,
    /// To take a seat, by a call that has passed the check.
    AfterCheck,
    /// To take a seat, by a call that will be checked if there is none.
    InHope,
}

#[cfg(not(feature = "hosted"))]
const fn seats<P>(
    _: &Arrival<'_, '_, P>,
    _: Selected,
    policy: &BulkheadPolicy,
    _: u64,
    _: Asking,
) -> Result<u64, Stop> {
    Ok(policy.seats)
}

#[inline(always)]
fn check_seat(
    arrival: &Arrival<'_, '_, impl Platform>,
    selected: Selected,
    policy: &BulkheadPolicy,
) -> Result<(), Stop> {
    arrival.check_word(
        selected,
        KeyUse::Bulkhead,
        #[inline(always)]
        |word| {
            let used = COUNT.get(word);
            (used < seats(arrival, selected, policy, used, Asking::ToJudge)?)
                .then_some(())
                .ok_or(FULL)
        },
    )
}

#[inline(always)]
fn seat_word<'a>(
    arrival: &Arrival<'_, 'a, impl Platform>,
    selected: Selected,
) -> Result<SeatWord<'a>, Stop> {
    match selected.step.has(Step::KEYED) {
        true => arrival.key_entry(selected, KeyUse::Bulkhead).map(SeatWord::of_key),
        false => arrival.engine.seats().word_of(selected.step).ok_or(Stop::Damaged),
    }
}

#[inline(always)]
fn take_seat<'a>(
    arrival: &Arrival<'_, 'a, impl Platform>,
    taken: &mut Taken<'a>,
    selected: Selected,
    policy: &BulkheadPolicy,
    has_queue: bool,
) -> Result<(), Stop> {
    if selected.step.has(Step::GATE) {
        return check_seat(arrival, selected, policy);
    }
    let hold = taken.free_hold()?;
    let asking = match taken.is_checked {
        // A shadow is never checked.
        _ if selected.step.has(Step::SHADOW) => Asking::ToJudge,
        true => Asking::AfterCheck,
        false => Asking::InHope,
    };
    loop {
        let word = seat_word(arrival, selected)?;
        let word = if has_queue { word.with_queue() } else { word };
        let word = if HOSTED && policy.moves() { word.measured(hold, selected.step) } else { word };
        let seats = seats(arrival, selected, policy, COUNT.get(word.seen), asking)?;
        (COUNT.get(word.seen) < seats).then_some(()).ok_or(FULL)?;
        if arrival.engine.seats().try_take(hold, word) {
            taken.held += 1;
            return Ok(());
        }
    }
}

#[inline(always)]
const fn has_queue(step: Step, policy: &BulkheadPolicy) -> bool {
    HOSTED && policy.queue != 0 && !step.has(Step::SHADOW)
}

impl Bulkhead {
    /// Refuses a call if the free seats are all due to calls that are waiting.
    #[inline(never)]
    fn check_line(
        arrival: &Arrival<'_, '_, impl Platform>,
        selected: Selected,
        policy: &BulkheadPolicy,
        asking: Asking,
    ) -> Result<(), Stop> {
        arrival.require_pin()?;
        let word = seat_word(arrival, selected)?;
        let used = COUNT.get(word.seen);
        let free = seats(arrival, selected, policy, used, asking)?.saturating_sub(used);
        let is_free = free != 0 && !arrival.platform.is_owed(word.line(), free, arrival.priority());
        is_free.then_some(()).ok_or(FULL)
    }

    /// Whether a call that this step has refused, under a pin, joins its queue.
    #[inline(never)]
    pub(crate) fn will_wait(arrival: &Arrival<'_, '_, impl Platform>, step: Step) -> bool {
        let line = || {
            let selected = arrival.select(step, false).ok()??;
            let policy = policy(arrival.arena, selected.own)
                .ok()
                .filter(|policy| has_queue(step, policy))?;
            let word = seat_word(arrival, selected).ok()?;
            let used = COUNT.get(word.seen);
            // A controller gives no size when it has no seat, so as not to count a second refusal.
            let seats = seats(arrival, selected, &policy, used, Asking::InHope).unwrap_or(used);
            Some(Line {
                id: word.line(),
                rule: arrival.arena.rule_of(step),
                room: policy.queue.saturating_add(seats.saturating_sub(used)),
                seats_seen: word.seen,
                max_wait_ns: policy.max_wait_ns,
            })
        };
        line().is_some_and(|line| arrival.platform.will_wait(line, arrival.priority()))
    }
}

impl Rule for Bulkhead {
    const STAGE: Stage = Stage::Seats;
    const REASON: Reason = Reason::Bulkhead;
    const STATE_WORDS: usize = 1;

    #[inline(always)]
    fn check(arrival: &Arrival<'_, '_, impl Platform>, selected: Selected) -> Result<(), Stop> {
        let policy = policy(arrival.arena, selected.own)?;
        match has_queue(selected.step, &policy) {
            true => Self::check_line(arrival, selected, &policy, Asking::ToJudge),
            false => check_seat(arrival, selected, &policy),
        }
    }

    #[inline(always)]
    fn take<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: &mut Taken<'a>,
        selected: Selected,
    ) -> Result<(), Stop> {
        let policy = policy(arrival.arena, selected.own)?;
        let has_queue = has_queue(selected.step, &policy);
        if has_queue && !taken.is_checked {
            Self::check_line(arrival, selected, &policy, Asking::InHope)?;
        }
        take_seat(arrival, taken, selected, &policy, has_queue)
    }

    #[cfg(feature = "hosted")]
    fn resolve(arena: Arena<'_>, step: Step) -> Option<Routine> {
        let policy = policy(arena, step).ok().filter(|policy| policy.queue == 0)?;
        let form = match step.has_only(Step::SYSTEM) {
            true => Form::SystemBulkhead,
            false => step.has_only(0).then_some(Form::Bulkhead)?,
        };
        let operands = [sizing::seats_for_anyone(&policy), seat_mark(step)];
        Some((form, operands))
    }

    #[cfg(feature = "hosted")]
    #[inline(always)]
    fn routine<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: Option<&mut Taken<'a>>,
        step: Resolved<'_, 'a>,
    ) -> Option<Result<(), Denied>> {
        let Resolved { state: [state @ .., _], operands: [contested_from, mark], .. } = step;
        let [_, noted_until_ns, _] = state;
        let mut word = SeatWord::new(state, mark);
        // The first call to take a seat notes that the rule has matched.
        (step.form != Form::SystemBulkhead || word.seen != 0).then_some(())?;
        let mut measured_by = None;
        // Relaxed: see `sizing`.
        if COUNT.get(word.seen) >= contested_from
            || arrival.now_ns >= noted_until_ns.load(Relaxed)
            || arrival.priority() != Priority::Normal
        {
            seldom();
            let ((step, arrival), used) = (step.step(arrival)?, COUNT.get(word.seen));
            let policy =
                load_only!(arrival.arena.policy(step)? => BulkheadPolicy { seats, sizing });
            let offer = sizing::uncontested_seats(&arrival, step, &policy, used)?;
            measured_by = (used < offer.seats).then_some(offer.is_measured.then_some(step))?;
        }
        let Some(taken) = taken else { return Some(Ok(())) };
        let hold = taken.next_hold()?;
        if let Some(step) = measured_by {
            word = word.measured(hold, step);
        }
        (word.has_receipt() && word.take(hold)).then_some(Ok(()))
    }

    fn advise(arena: Arena<'_>, step: Step, advice: &mut Advice) -> Option<()> {
        let BulkheadPolicy { threads, queue, .. } = policy(arena, step).ok()?;
        let (id, queue) = (step.state_at() as u32, queue as u32);
        let pool = (threads != 0).then_some(Pool { id, threads: threads as u32, queue });
        advice.pool = advice.pool.or(pool);
        Some(())
    }

    #[cfg(feature = "hosted")]
    fn gauge(arena: Arena<'_>, step: Step, now_ns: u64) -> Option<Gauge> {
        sizing::gauge(arena.settings(step)?, COUNT.get(arena.state_word(step)?), now_ns)
    }
}
