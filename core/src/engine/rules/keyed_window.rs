//! A sliding window for each key.

use super::select::Selected;
use super::window::{LIMIT_STATE_WORDS, carry_warmth, warmth_words};
use super::{Bucket, Correction, Form, POLICY_WORDS, Resolved, Routine, Rule, Stage, StepKind};
use crate::arithmetic::mul_div;
use crate::engine::call::arrival::{Arrival, Stop, Taken};
use crate::engine::tables::arena::{Arena, List, Step, WARM_UP_AT};
use crate::engine::{Engine, Platform, Quota, Reason};
use crate::key_table::{Entry, KeyUse};
use crate::keyed_window::{KeyWindow, KeyedWindowPolicy};
use crate::primitives::warm_up::Warmth;
use crate::{AGE_PARTS, Charge, Denied, KeyChange, WarmUp};

const _: () = assert!(KeyedWindowPolicy::WORDS <= POLICY_WORDS);

pub(crate) struct KeyedWindow;

impl<'a> Engine<'a> {
    #[inline(always)]
    pub(crate) fn key_window(&self, entry: Entry<'a>) -> KeyWindow<'a> {
        let older = self.keys.older_groups().at(entry.position);
        KeyWindow { newest: entry.state, older, seen: entry.seen }
    }
}

impl KeyedWindow {
    /// `None` for a step of any other kind.
    #[inline(always)]
    pub(crate) fn policy(arena: Arena<'_>, step: Step) -> Option<KeyedWindowPolicy> {
        KeyedWindowPolicy::load(arena.policy(step).filter(|_| step.is(StepKind::KeyedWindow))?)
    }

    /// Of the windows among `own` and some overrides, the one with the longest period.
    pub(crate) fn longest(
        arena: Arena<'_>,
        own: Option<KeyedWindowPolicy>,
        overrides: List,
    ) -> Option<KeyedWindowPolicy> {
        let others = arena.overrides(overrides).filter_map(|(_, own)| Self::policy(arena, own));
        others.chain(own).max_by_key(|policy| policy.period_ns)
    }

    #[inline(never)]
    fn warmth<'a>(arena: Arena<'a>, step: Step, policy: &KeyedWindowPolicy) -> Option<Warmth<'a>> {
        let curve = WarmUp::load(arena.settings(step)?.part(WARM_UP_AT)?)?;
        Some(curve.of_keyed_window(warmth_words(arena, step)?, policy))
    }

    /// The settings as the call meets them.
    #[inline(always)]
    fn for_call(
        arrival: &Arrival<'_, '_, impl Platform>,
        selected @ Selected { step, own, .. }: Selected,
    ) -> Result<KeyedWindowPolicy, Stop> {
        let mut policy = Self::policy(arrival.arena, own).ok_or(Stop::Damaged)?;
        if own.has(Step::SHUT) || u64::from(arrival.call.cost) > policy.limit {
            return Err(Stop::Denied(Denied::NEVER));
        }
        arrival.hold_to_start(selected)?;
        if step.has(Step::WARMS) {
            let warmth = Self::warmth(arrival.arena, step, &policy).ok_or(Stop::Damaged)?;
            policy.limit = warmth.limit(policy.limit, arrival.now_ns, arrival.call.cost);
        }
        Ok(policy)
    }

    #[inline(always)]
    fn find<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        selected: Selected,
    ) -> Result<Option<KeyWindow<'a>>, Stop> {
        let entry = arrival.engine.keys.table().find(arrival.address(selected, KeyUse::Window)?);
        Ok(entry.map(|entry| arrival.engine.key_window(entry)))
    }

    /// Tries `add` on the key's window, made if need be, until it has counted.
    #[inline(always)]
    fn count<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        selected: Selected,
        policy: &KeyedWindowPolicy,
        add: impl Fn(KeyWindow<'a>) -> Result<bool, Denied>,
    ) -> Result<(), Stop> {
        loop {
            let entry = arrival.key_entry(selected, KeyUse::Window)?;
            let mut window = arrival.engine.key_window(entry);
            if window.older.is_none() && policy.must_roll(window, arrival.now_ns) {
                let groups = arrival.engine.keys.older_groups();
                window.older = groups.back(entry.position, arrival.platform);
            }
            // As with a bucket, another key's word can happen to be the same.
            if add(window).map_err(Stop::Denied)? && entry.keeps_its_name() {
                return Ok(());
            }
        }
    }

    /// Tries `change` on the key's window, if it has one, until that is done.
    fn change<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        selected: Selected,
        mut change: impl FnMut(KeyWindow<'a>) -> bool,
    ) -> Result<(), Stop> {
        while Self::find(arrival, selected)?.is_some_and(|window| !change(window)) {}
        Ok(())
    }

    /// Takes `amount` off the key's window a group at a time, until `try_lower` finds no more.
    fn lower<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        selected: Selected,
        mut amount: u64,
        try_lower: impl Fn(KeyWindow<'a>, u64) -> Option<u64>,
    ) -> Result<(), Stop> {
        Self::change(arrival, selected, |window| {
            let gone = try_lower(window, amount);
            amount -= gone.unwrap_or(0);
            amount == 0 || gone == Some(0)
        })
    }

    fn add(
        arrival: &Arrival<'_, '_, impl Platform>,
        selected: Selected,
        amount: u64,
    ) -> Result<(), Stop> {
        let policy = Self::policy(arrival.arena, selected.own).ok_or(Stop::Damaged)?;
        Self::count(arrival, selected, &policy, |window| {
            Ok(policy.try_add(window, arrival.now_ns, amount))
        })
    }
}

impl Rule for KeyedWindow {
    const STAGE: Stage = Stage::Limit;
    const REASON: Reason = Reason::Limit;
    const STATE_WORDS: usize = LIMIT_STATE_WORDS;

    #[inline(always)]
    fn check(arrival: &Arrival<'_, '_, impl Platform>, selected: Selected) -> Result<(), Stop> {
        // Only damage makes one that is not keyed. Saying so keeps this out of plain steps' code.
        if !selected.step.has(Step::KEYED) {
            return Err(Stop::Damaged);
        }
        let policy = Self::for_call(arrival, selected)?;
        match Self::find(arrival, selected)? {
            Some(window) => {
                policy.check(window, arrival.now_ns, arrival.call.cost).map_err(Stop::Denied)
            }
            None => arrival.check_vacancy(arrival.address(selected, KeyUse::Window)?),
        }
    }

    #[inline(always)]
    fn take<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        _: &mut Taken<'a>,
        selected: Selected,
    ) -> Result<(), Stop> {
        let (step, now_ns, cost) = (selected.step, arrival.now_ns, arrival.call.cost);
        if !step.has(Step::KEYED) {
            return Err(Stop::Damaged);
        }
        let policy = Self::for_call(arrival, selected)?;
        Self::count(
            arrival,
            selected,
            &policy,
            #[inline(always)]
            |window| policy.try_take(window, now_ns, cost),
        )?;
        if step.has(Step::WARMS) {
            let warm = Self::policy(arrival.arena, selected.own);
            let warmth = warm.and_then(|warm| Self::warmth(arrival.arena, step, &warm));
            warmth.ok_or(Stop::Damaged)?.record(now_ns, cost);
        }
        arrival.share(step, KeyChange::Used, cost.into());
        Ok(())
    }

    fn resolve(arena: Arena<'_>, step: Step) -> Option<Routine> {
        arena.only_divides(step).then_some((Form::KeyedWindow, [0; 2]))
    }

    #[inline(always)]
    fn routine<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: Option<&mut Taken<'a>>,
        step: Resolved<'_, 'a>,
    ) -> Option<Result<(), Denied>> {
        let (step, arrival) = step.step(arrival)?;
        let entry = arrival.known_key(step, KeyUse::Window)?;
        let (policy, window) =
            (Self::policy(arrival.arena, step)?, arrival.engine.key_window(entry));
        let (now_ns, cost) = (arrival.now_ns, arrival.call.cost);
        let checked = policy.check(window, now_ns, cost);
        if checked.is_err() || taken.is_none() {
            return Some(checked);
        }
        let has_words = window.older.is_some() || !policy.must_roll(window, now_ns);
        (has_words && policy.try_add(window, now_ns, cost.into()) && entry.keeps_its_name())
            .then_some(checked)
    }

    fn quota(arrival: &Arrival<'_, '_, impl Platform>, selected: Selected) -> Option<Quota> {
        let policy = Self::policy(arrival.arena, selected.own)?;
        let window = Self::find(arrival, selected).ok()?;
        let used = window.map_or(0, |window| window.count(arrival.now_ns));
        let level = window.map(|window| policy.level(window, arrival.now_ns));
        Some(Quota::new(policy.rate(), used, level.map_or(0, |level| level.reset_after_ns)))
    }

    fn charge(
        arrival: &Arrival<'_, '_, impl Platform>,
        selected: Selected,
        charge: Charge,
    ) -> Result<(), Stop> {
        let (more, less) = (charge.more().into(), charge.less().into());
        if more != 0 {
            arrival.share(selected.step, KeyChange::Used, more);
            return Self::add(arrival, selected, more);
        }
        let policy = Self::policy(arrival.arena, selected.own).ok_or(Stop::Damaged)?;
        let age_ns = arrival.now_ns.saturating_sub(charge.admitted_ns);
        if age_ns < policy.period_ns {
            let age = mul_div(age_ns, AGE_PARTS.into(), policy.period_ns) as u8 + 1;
            arrival.share(selected.step, KeyChange::Refunded { age }, less);
        }
        Self::lower(arrival, selected, less, |window, left| {
            policy.try_refund(window, arrival.now_ns, charge.admitted_ns, left)
        })
    }

    fn correct(
        arrival: &Arrival<'_, '_, impl Platform>,
        selected: Selected,
        correction: Correction,
    ) -> Result<(), Stop> {
        let policy = Self::policy(arrival.arena, selected.own).ok_or(Stop::Damaged)?;
        match correction {
            Correction::Reset => {
                Self::change(arrival, selected, |window| policy.try_reset(window, arrival.now_ns))
            }
            Correction::By(more @ 1..) => Self::add(arrival, selected, more.unsigned_abs()),
            Correction::By(less) => {
                Self::lower(arrival, selected, less.unsigned_abs(), |window, left| {
                    policy.try_expire(window, arrival.now_ns, left)
                })
            }
        }
    }

    fn is_at_rest(arena: Arena<'_>, step: Step, idle_ns: u64, now_ns: u64) -> Option<bool> {
        Bucket::is_at_rest(arena, step, idle_ns, now_ns)
    }

    fn owed(_: Arena<'_>, _: Step, _: u64) -> Option<u64> {
        Some(0)
    }

    fn carry_over(arena: Arena<'_>, earlier: Step, step: Step, now_ns: u64) -> Option<()> {
        carry_warmth(arena, earlier, step, 0, now_ns)
    }
}
