//! A sliding window: a limit of its own resource, or a meter and a gate for a related one.

use super::select::Selected;
#[cfg(feature = "hosted")]
use super::{Form, Resolved, Routine};
use super::{POLICY_WORDS, Rule, Stage};
use crate::atomic::Relaxed;
use crate::engine::call::arrival::{Arrival, Stop, Taken};
use crate::engine::tables::arena::{Arena, Step, WARM_UP_AT};
use crate::engine::{Gauge, Platform, Reason};
#[cfg(feature = "hosted")]
use crate::primitives::charges::WindowCharges;
use crate::primitives::warm_up::{Warmth, WarmthWords, set_warm};
use crate::primitives::window as primitive;
#[cfg(feature = "hosted")]
use crate::{Charge, Rate, engine::Quota};
use crate::{Denied, WarmUp, WindowPolicy};

const _: () = assert!(WindowPolicy::WORDS <= POLICY_WORDS);

/// The state of any limit: the limiter's own words, room for a salt, and warmth at the end.
pub(super) const LIMIT_STATE_WORDS: usize = 8;

pub(crate) struct Window;

/// The pairs that follow a window's buckets in its ring, and hold its refunds.
pub(crate) const fn refund_pairs(buckets: usize) -> usize {
    (buckets + 1).div_ceil(2)
}

pub(super) fn warmth_words(arena: Arena<'_>, limit: Step) -> Option<&WarmthWords> {
    arena.state::<LIMIT_STATE_WORDS>(limit)?.last_chunk()
}

/// Makes a limit as warm as the `earlier` one, which `owed` some calls.
pub(super) fn carry_warmth(
    arena: Arena<'_>,
    earlier: Step,
    limit: Step,
    owed: u64,
    now_ns: u64,
) -> Option<()> {
    let words = warmth_words(arena, limit)?;
    if earlier.has(Step::WARMS) && earlier.state_at() != limit.state_at() {
        // Relaxed, like every access to warmth.
        let pairs = words.iter().zip(warmth_words(arena, earlier)?);
        pairs.for_each(|(word, kept)| word.store(kept.load(Relaxed), Relaxed));
    } else if limit.has(Step::WARMS) && !earlier.has(Step::WARMS) && owed != 0 {
        // A limit that is in use has nothing to warm up.
        set_warm(words, now_ns);
    }
    Some(())
}

impl Window {
    /// Its [routine](Rule::routine), when that takes more than the window's head.
    #[cfg(feature = "hosted")]
    #[cold]
    #[inline(never)]
    fn pass_slowly(
        arena: Arena<'_>,
        step: Step,
        now_ns: u64,
        cost: u32,
        takes: bool,
    ) -> Option<Result<(), Denied>> {
        let window = Self::of(arena, step)?;
        Some(if takes { window.take(now_ns, cost) } else { window.check(now_ns, cost).map(drop) })
    }

    /// The whole routine, for a step that is in no plan.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(super) fn pass_plainly(
        arena: Arena<'_>,
        step: Step,
        now_ns: u64,
        cost: u32,
        takes: bool,
    ) -> Option<Result<(), Denied>> {
        let limit = WindowPolicy::load(arena.policy(step)?)?.limit;
        match primitive::passes_quickly(arena.state(step)?, limit, now_ns, cost, takes) {
            true => Some(Ok(())),
            false => Self::pass_slowly(arena, step, now_ns, cost, takes),
        }
    }

    /// The window at its full rate.
    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn of(arena: Arena<'_>, step: Step) -> Option<primitive::Window<'_>> {
        let settings = arena.settings(step)?;
        let (policy, ring) = (WindowPolicy::load(settings.policy())?, settings.ring()?);
        #[cfg(not(feature = "hosted"))]
        return Some(policy.over(arena.state(step)?, ring));
        #[cfg(feature = "hosted")]
        {
            let (buckets, refunds) = ring.split_at(ring.len().min(policy.buckets as usize));
            let state @ [_, _, _, matter_until_ns, closed_until_ns] = arena.state(step)?;
            let refunds = refunds.as_flattened();
            let charges = Some(WindowCharges { matter_until_ns, closed_until_ns, refunds });
            Some(primitive::Window { charges, ..policy.over(state.first_chunk()?, buckets) })
        }
    }

    #[inline(never)]
    fn warmth(arena: Arena<'_>, step: Step) -> Option<Warmth<'_>> {
        let settings = arena.settings(step)?;
        let curve = WarmUp::load(settings.part(WARM_UP_AT)?)?;
        Some(curve.of_window(warmth_words(arena, step)?, &WindowPolicy::load(settings.policy())?))
    }

    /// What a call may use of a system rule's limit, where higher priorities are calling. Such a
    /// step is never keyed, so the word for a salt is free to note them.
    #[cfg(feature = "hosted")]
    #[inline(never)]
    fn ranked(
        arrival: &Arrival<'_, '_, impl Platform>,
        step: Step,
        limit: u64,
        cost: u32,
    ) -> Result<u64, Stop> {
        let word = arrival.arena.0.get(step.state_at() + crate::engine::tables::arena::SALT_AT);
        let callers = super::sizing::note_caller(arrival, word.ok_or(Stop::Damaged)?)?;
        // A cost that the whole limit can hold must not be told that it never fits.
        Ok((limit - callers.reserved_from(arrival.priority(), limit)).max(limit.min(cost.into())))
    }

    /// Runs `decide` on the window as the call meets it.
    #[inline(always)]
    fn judge(
        arrival: &Arrival<'_, '_, impl Platform>,
        step: Step,
        decide: impl FnOnce(primitive::Window<'_>) -> Result<(), Denied>,
    ) -> Result<(), Stop> {
        if step.has(Step::SHUT) {
            return Err(Stop::Denied(Denied::NEVER));
        }
        let (now_ns, cost) = (arrival.now_ns, arrival.call.cost);
        let warm = Self::of(arrival.arena, step).ok_or(Stop::Damaged)?;
        let warmth = match step.has(Step::WARMS) {
            true => Some(Self::warmth(arrival.arena, step).ok_or(Stop::Damaged)?),
            false => None,
        };
        let limit = warmth.map_or(warm.limit, |warmth| warmth.limit(warm.limit, now_ns, cost));
        #[cfg(feature = "hosted")]
        let limit =
            if step.is_system() { Self::ranked(arrival, step, limit, cost)? } else { limit };
        // The limit of one that warms up changes while the caller waits.
        decide(primitive::Window { limit, ..warm }).map_err(|denied| {
            Stop::Denied(warmth.map_or(denied, |warmth| warmth.retry(warm, now_ns, cost, denied)))
        })
    }
}

impl Rule for Window {
    const STAGE: Stage = Stage::Limit;
    const REASON: Reason = Reason::Limit;
    const STATE_WORDS: usize = LIMIT_STATE_WORDS;

    #[inline(always)]
    fn check(arrival: &Arrival<'_, '_, impl Platform>, selected: Selected) -> Result<(), Stop> {
        // A gate asks whether the other resource has room for one more call, whatever this one costs.
        let cost = if selected.step.has(Step::GATE) { 1 } else { arrival.call.cost };
        Self::judge(arrival, selected.step, |window| window.check(arrival.now_ns, cost).map(drop))
    }

    #[inline(always)]
    fn take<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        _: &mut Taken<'a>,
        selected: Selected,
    ) -> Result<(), Stop> {
        let (step, now_ns, cost) = (selected.step, arrival.now_ns, arrival.call.cost);
        if step.has(Step::GATE) {
            return Self::check(arrival, selected);
        }
        if step.has(Step::METER) {
            Self::of(arrival.arena, step).ok_or(Stop::Damaged)?.record(now_ns, cost.into());
            return Ok(());
        }
        Self::judge(
            arrival,
            step,
            #[inline(always)]
            |window| window.take(now_ns, cost),
        )?;
        if step.has(Step::WARMS) {
            Self::warmth(arrival.arena, step).ok_or(Stop::Damaged)?.record(now_ns, cost);
        }
        Ok(())
    }

    #[cfg(feature = "hosted")]
    fn quota(arrival: &Arrival<'_, '_, impl Platform>, selected: Selected) -> Option<Quota> {
        let (window, now_ns) = (Self::of(arrival.arena, selected.step)?, arrival.now_ns);
        let closed_ns = window.charges?.closed_for_ns(now_ns);
        let (size, count) =
            (Rate::new(window.limit, window.tally.interval_ns()), window.count(now_ns));
        let used = if closed_ns == 0 { count } else { count.max(window.limit) };
        let empty_ns =
            if count == 0 { 0 } else { window.tally.latest_ns().saturating_add(size.period_ns) };
        Some(Quota::new(size, used, empty_ns.saturating_sub(now_ns).max(closed_ns)))
    }

    #[cfg(feature = "hosted")]
    fn charge(
        arrival: &Arrival<'_, '_, impl Platform>,
        selected: Selected,
        charge: Charge,
    ) -> Result<(), Stop> {
        let window = Self::of(arrival.arena, selected.step).ok_or(Stop::Damaged)?;
        let charges = window.charges.ok_or(Stop::Damaged)?;
        if charge.less() != 0 {
            charges.refund(window.tally, charge.admitted_ns, charge.less().into());
            charges.reopen(window.tally, arrival.now_ns, charge, window.limit);
            return Ok(());
        }
        if charges.closed_for_ns(arrival.now_ns) != 0 {
            // Calls see that it is closed only while its total has no room for them.
            window.tally.record_without_forgetting(arrival.now_ns, charge.more().into());
        } else {
            window.record(arrival.now_ns, charge.more().into());
        }
        charges.close(window.tally, arrival.now_ns, charge.cost.into(), window.limit);
        Ok(())
    }

    #[cfg(feature = "hosted")]
    fn resolve(arena: Arena<'_>, step: Step) -> Option<Routine> {
        step.has_only(0)
            .then_some((Form::Window, [WindowPolicy::load(arena.policy(step)?)?.limit, 0]))
    }

    #[cfg(feature = "hosted")]
    #[inline(always)]
    fn routine<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: Option<&mut Taken<'a>>,
        step: Resolved<'_, 'a>,
    ) -> Option<Result<(), Denied>> {
        let (now_ns, cost, takes) = (arrival.now_ns, arrival.call.cost, taken.is_some());
        let Resolved { state: [head @ .., _], operands: [limit, _], .. } = step;
        if primitive::passes_quickly(head, limit, now_ns, cost, takes) {
            return Some(Ok(()));
        }
        let (step, arrival) = step.step(arrival)?;
        Self::pass_slowly(arrival.arena, step, now_ns, cost, takes)
    }

    fn gauge(arena: Arena<'_>, step: Step, now_ns: u64) -> Option<Gauge> {
        let limit = if step.has(Step::SHUT) { 0 } else { Self::of(arena, step)?.limit };
        Some(Gauge::Remaining(limit.saturating_sub(Self::owed(arena, step, now_ns)?)))
    }

    fn is_at_rest(arena: Arena<'_>, step: Step, _: u64, now_ns: u64) -> Option<bool> {
        #[cfg(feature = "hosted")]
        if Self::of(arena, step)?.charges?.closed_for_ns(now_ns) != 0 {
            return Some(false);
        }
        Some(Self::owed(arena, step, now_ns)? == 0)
    }

    fn owed(arena: Arena<'_>, step: Step, now_ns: u64) -> Option<u64> {
        Some(Self::of(arena, step)?.count(now_ns))
    }

    fn carry_over(arena: Arena<'_>, earlier: Step, step: Step, now_ns: u64) -> Option<()> {
        let owed = for_kind!(earlier.kind()?, R => R::owed(arena, earlier, now_ns))?;
        let (before, window) = (arena.settings(earlier)?, Self::of(arena, step)?);
        if earlier.state_at() != step.state_at() {
            window.record(now_ns, owed);
        } else if before.ring_extent() != arena.settings(step)?.ring_extent() {
            window.tally.adopt(Self::of(arena, earlier)?.tally.buckets);
        }
        carry_warmth(arena, earlier, step, owed, now_ns)
    }
}
