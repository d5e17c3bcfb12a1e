//! A token bucket or a leaky bucket, for a whole rule or for each key.
//!
//! A bucket's word means something only under the rate that it was written with. Its lowest bit,
//! the *parity*, tells the present settings from the prior ones, and whoever meets a word of the
//! prior ones *rescales* it.

use super::select::Selected;
use super::window::{carry_warmth, warmth_words};
use super::{POLICY_WORDS, Rule, Stage, StepKind};
use crate::atomic::{Acquire, Relaxed, compete};
use crate::engine::call::arrival::{Arrival, Stop, Taken};
use crate::engine::features::HOSTED;
use crate::engine::tables::arena::{Arena, List, PRIOR_AT, PRIOR_OVERRIDES_AT, Step, WARM_UP_AT};
use crate::engine::{Gauge, Platform, Reason};
use crate::key_table::KeyUse;
use crate::primitives::bucket::{PARITY_BIT, Request};
use crate::primitives::warm_up::Warmth;
use crate::{BucketPolicy, Denied, WarmUp};
#[cfg(feature = "hosted")]
use {
    super::Correction,
    crate::engine::Quota,
    crate::primitives::expiring::{set_aside, set_aside_for},
    crate::{Charge, KeyChange, Rate, WindowPolicy},
};
#[cfg(feature = "hosted")]
use {
    super::{Form, Resolved, Routine},
    crate::engine::{Call, features::seldom},
};

const _: () = assert!(BucketPolicy::WORDS <= POLICY_WORDS);

/// Stands in for the settings of a limit of zero that replaces no other.
pub(crate) const NEVER_USED: BucketPolicy =
    BucketPolicy { interval_ticks: 2, capacity_ticks: 2, skip: 0, stretch: 0, max_wait_ns: 0 };

pub(crate) struct Bucket;

#[inline(always)]
pub(crate) const fn parity_of(step: Step) -> u64 {
    if step.has(Step::PARITY) { PARITY_BIT } else { 0 }
}

impl Bucket {
    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn policy(arena: Arena<'_>, step: Step) -> Option<BucketPolicy> {
        BucketPolicy::load(arena.policy(step)?)
    }

    /// The longest that a step makes a call wait for its turn. Zero unless it is a bucket that paces.
    pub(crate) fn max_wait_ns(arena: Arena<'_>, step: Step) -> u64 {
        let policy = Self::policy(arena, step).filter(|_| step.is(StepKind::Bucket));
        policy.map_or(0, |policy| policy.max_wait_ns)
    }

    /// When every key of a keyed limit, of any kind, has paid off what it owes above the limit.
    /// Relaxed: calls write it under a pin, and the writer relies on it only once that is freed.
    pub(crate) fn charged_until_ns(arena: Arena<'_>, step: Step) -> Option<&crate::Word> {
        arena.state(step).map(|[_, until_ns]| until_ns)
    }

    /// A word in terms of the selected settings, whichever it was written under.
    #[inline(always)]
    pub(crate) fn current(
        arena: Arena<'_>,
        selected: Selected,
        word: u64,
        now_ns: u64,
    ) -> Option<u64> {
        if !selected.step.has(Step::RESCALES) || word & PARITY_BIT == parity_of(selected.step) {
            return Some(word);
        }
        Self::rescaled(arena, selected, word, now_ns)
    }

    #[cold]
    fn rescaled(arena: Arena<'_>, selected: Selected, word: u64, now_ns: u64) -> Option<u64> {
        let Selected { step, own, hash } = selected;
        let prior = match arena.override_in(Self::prior_overrides(arena, step)?, hash) {
            Some(prior) => Self::policy(arena, prior)?,
            None => BucketPolicy::load(arena.settings(step)?.part(PRIOR_AT)?)?,
        };
        Some(Self::policy(arena, own)?.rescale(&prior, word, now_ns) | parity_of(step))
    }

    pub(crate) fn prior_overrides(arena: Arena<'_>, step: Step) -> Option<List> {
        if !step.has(Step::RESCALES) {
            return Some(List::EMPTY);
        }
        // Relaxed, like all of a step's words.
        Some(List(arena.settings(step)?.part(PRIOR_OVERRIDES_AT)?.first()?.load(Relaxed)))
    }

    /// The word after the call, and its wait. `word` must be loaded before this is called: a word
    /// that newer settings have written is then always seen together with their version.
    #[cfg_attr(feature = "hosted", inline(always))]
    fn decide(
        arrival: &Arrival<'_, '_, impl Platform>,
        selected: Selected,
        word: u64,
        request: Request,
    ) -> Result<(u64, u64), Stop> {
        if HOSTED && arrival.engine.version() != arrival.version {
            return Err(Stop::Again);
        }
        let word =
            Self::current(arrival.arena, selected, word, arrival.now_ns).ok_or(Stop::Damaged)?;
        let policy = Self::policy(arrival.arena, selected.own).ok_or(Stop::Damaged)?;
        let (next, wait_ns) = policy.decide(word, request).map_err(Stop::Denied)?;
        Ok((next | parity_of(selected.step), wait_ns))
    }

    #[inline(always)]
    fn request(
        arrival: &Arrival<'_, '_, impl Platform>,
        selected: Selected,
    ) -> Result<Request, Stop> {
        if selected.own.has(Step::SHUT) {
            return Err(Stop::Denied(Denied::NEVER));
        }
        #[cfg(feature = "hosted")]
        arrival.hold_to_start(selected)?;
        Ok(Request::new(arrival.now_ns, arrival.call.cost, arrival.call.max_wait_ns))
    }

    #[inline(never)]
    fn warmth(arena: Arena<'_>, Selected { step, own, .. }: Selected) -> Option<Warmth<'_>> {
        let curve = WarmUp::load(arena.settings(step)?.part(WARM_UP_AT)?)?;
        Some(curve.of_bucket(warmth_words(arena, step)?, &Self::policy(arena, own)?))
    }
}

#[cfg(feature = "hosted")]
impl Bucket {
    /// The calls of the window before it that a whole rule's bucket had no room for.
    fn set_aside(arena: Arena<'_>, step: Step) -> Option<&crate::Word> {
        arena.state(step).map(|[_, _, word]| word)
    }

    /// Its [routine](Rule::routine), once the policy is at hand.
    #[inline(always)]
    fn spend_routinely<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        takes: bool,
        step: Resolved<'_, 'a>,
        policy: &BucketPolicy,
    ) -> Option<Result<(), Denied>> {
        let (now_ns, Call { cost, max_wait_ns, .. }) = (arrival.now_ns, *arrival.call);
        let (entry, parity) = match step.form {
            Form::KeyedBucket => {
                let (step, arrival) = step.step(arrival)?;
                (Some(arrival.known_key(step, KeyUse::Bucket)?), parity_of(step))
            }
            _ => (None, step.parity()),
        };
        // Acquire pairs with `compete`. As in `decide`, the word is loaded before the version.
        let (state, word) = match entry {
            Some(entry) => (entry.state, entry.seen),
            None => (&step.state[0], step.state[0].load(Acquire)),
        };
        // A check's plan is confirmed afterwards.
        if (word ^ parity) & PARITY_BIT != 0 || takes && arrival.engine.version() != arrival.version
        {
            return None;
        }
        if !takes {
            return Some(policy.decide(word, Request::new(now_ns, cost, max_wait_ns)).map(drop));
        }
        let next = policy.decide_at_once(word, now_ns, cost)? | word & PARITY_BIT;
        let is_taken = compete(state, word, next);
        // Another key's bucket can happen to have the same word. This key has then yet to pay.
        (is_taken && entry.is_none_or(|entry| entry.keeps_its_name())).then_some(Ok(()))
    }

    /// Replaces the word with what `change` makes of it, whatever the limit says. A key that has no
    /// entry gets one only if the change `adds` to its debt.
    fn change(
        arrival: &Arrival<'_, '_, impl Platform>,
        selected: Selected,
        adds: bool,
        change: impl Fn(&BucketPolicy, u64) -> u64,
    ) -> Result<(), Stop> {
        let (&Arrival { engine, arena, now_ns, .. }, step) = (arrival, selected.step);
        let policy = Self::policy(arena, selected.own).ok_or(Stop::Damaged)?;
        // As in `decide`, the word is loaded before the version.
        let next = |word| {
            let word = Self::current(arena, selected, word, now_ns).ok_or(Stop::Damaged)?;
            let next = change(&policy, word) | parity_of(step);
            if engine.version() == arrival.version { Ok((next, ())) } else { Err(Stop::Again) }
        };
        if step.has(Step::KEYED) {
            let (table, address) =
                (engine.keys.table(), arrival.address(selected, KeyUse::Bucket)?);
            if !adds && table.find(address).is_none() {
                return Ok(());
            }
            return table.update_bucket(address, now_ns, &arrival.keyed_rules(), next, Stop::Full);
        }
        let [state] = arena.state(step).ok_or(Stop::Damaged)?;
        loop {
            // Acquire pairs with `compete`.
            let word = state.load(Acquire);
            if compete(state, word, next(word)?.0) {
                return Ok(());
            }
        }
    }
}

impl Rule for Bucket {
    const STAGE: Stage = Stage::Limit;
    const REASON: Reason = Reason::Limit;
    const STATE_WORDS: usize = super::window::LIMIT_STATE_WORDS;

    #[inline(always)]
    fn check(arrival: &Arrival<'_, '_, impl Platform>, selected: Selected) -> Result<(), Stop> {
        let request = Self::request(arrival, selected)?;
        arrival.check_word(
            selected,
            KeyUse::Bucket,
            #[inline(always)]
            |word| Self::decide(arrival, selected, word, request).map(drop),
        )
    }

    #[inline(always)]
    fn take<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: &mut Taken<'a>,
        selected: Selected,
    ) -> Result<(), Stop> {
        let (step, mut request) = (selected.step, Self::request(arrival, selected)?);
        let warmth = || Self::warmth(arrival.arena, selected).ok_or(Stop::Damaged);
        if step.has(Step::WARMS) {
            request = warmth()?.price(request);
        }
        let wait_ns = if step.has(Step::KEYED) {
            arrival.engine.keys.table().update_bucket(
                arrival.address(selected, KeyUse::Bucket)?,
                arrival.now_ns,
                &arrival.keyed_rules(),
                #[inline(always)]
                |word| Self::decide(arrival, selected, word, request),
                Stop::Full,
            )?
        } else {
            let [state] = arrival.arena.state(step).ok_or(Stop::Damaged)?;
            loop {
                // Acquire pairs with `compete`, here and in a reload's rescaling.
                let word = state.load(Acquire);
                let (next, wait_ns) = Self::decide(arrival, selected, word, request)?;
                if compete(state, word, next) {
                    break wait_ns;
                }
            }
        };
        if step.has(Step::WARMS) {
            warmth()?.record(arrival.now_ns, arrival.call.cost);
        }
        #[cfg(feature = "hosted")]
        arrival.share(step, KeyChange::Used, arrival.call.cost.into());
        if wait_ns != 0 && !step.has(Step::SHADOW) {
            taken.wait_ns = taken.wait_ns.max(wait_ns);
        }
        Ok(())
    }

    #[cfg(feature = "hosted")]
    fn resolve(arena: Arena<'_>, step: Step) -> Option<Routine> {
        let policy = Self::policy(arena, step)?;
        // Most rates have whole ticks and no wait, and then two operands are the whole policy.
        let is_simple = policy.skip == 0 && policy.max_wait_ns == 0;
        let operands =
            if is_simple { [policy.interval_ticks, policy.capacity_ticks] } else { [0; 2] };
        match arena.only_divides(step) {
            true => Some((Form::KeyedBucket, operands)),
            false => step.has_only(0).then_some((Form::Bucket, operands)),
        }
    }

    #[cfg(feature = "hosted")]
    #[inline(always)]
    fn routine<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: Option<&mut Taken<'a>>,
        step: Resolved<'_, 'a>,
    ) -> Option<Result<(), Denied>> {
        let [interval_ticks, capacity_ticks] = step.operands;
        if interval_ticks == 0 {
            seldom();
            let policy = step.step(arrival).and_then(|(step, it)| Self::policy(it.arena, step))?;
            return Self::spend_routinely(arrival, taken.is_some(), step, &policy);
        }
        let policy = BucketPolicy { interval_ticks, capacity_ticks, ..Default::default() };
        Self::spend_routinely(arrival, taken.is_some(), step, &policy)
    }

    #[cfg(feature = "hosted")]
    fn quota(arrival: &Arrival<'_, '_, impl Platform>, selected: Selected) -> Option<Quota> {
        let (arena, now_ns) = (arrival.arena, arrival.now_ns);
        let word = match selected.step.has(Step::KEYED) {
            true => {
                let address = arrival.address(selected, KeyUse::Bucket).ok()?;
                arrival.engine.keys.table().find(address).map_or(0, |entry| entry.seen)
            }
            false => arena.state_word(selected.step)?,
        };
        let policy = Self::policy(arena, selected.own)?;
        let (word, (tokens, refill_ns)) =
            (Self::current(arena, selected, word, now_ns)?, policy.size());
        let reset_after_ns = policy.level(word, now_ns).reset_after_ns;
        Some(Quota::new(Rate::new(tokens, refill_ns), policy.used(word, now_ns), reset_after_ns))
    }

    #[cfg(feature = "hosted")]
    fn charge(
        arrival: &Arrival<'_, '_, impl Platform>,
        selected: Selected,
        charge: Charge,
    ) -> Result<(), Stop> {
        let now_ns = arrival.now_ns;
        let charged = |policy: &BucketPolicy, word| policy.charged(word, now_ns, charge);
        Self::change(arrival, selected, charge.more() != 0, charged)?;
        let policy = Self::policy(arrival.arena, selected.own).ok_or(Stop::Damaged)?;
        arrival.share(selected.step, KeyChange::Used, charge.more().into());
        arrival.share(selected.step, KeyChange::Refunded { age: 0 }, policy.refund(now_ns, charge));
        Ok(())
    }

    #[cfg(feature = "hosted")]
    fn correct(
        arrival: &Arrival<'_, '_, impl Platform>,
        selected: Selected,
        correction: Correction,
    ) -> Result<(), Stop> {
        let tokens = match correction {
            Correction::Reset => i64::MIN,
            Correction::By(tokens) => tokens,
        };
        let changed = |policy: &BucketPolicy, word| policy.changed(word, arrival.now_ns, tokens);
        Self::change(arrival, selected, tokens > 0, changed)
    }

    fn gauge(arena: Arena<'_>, step: Step, now_ns: u64) -> Option<Gauge> {
        if step.has(Step::SHUT) {
            return Some(Gauge::Remaining(0));
        }
        let word = Self::current(arena, Selected::whole(step), arena.state_word(step)?, now_ns)?;
        Some(Gauge::Remaining(Self::policy(arena, step)?.level(word, now_ns).remaining))
    }

    fn is_at_rest(arena: Arena<'_>, step: Step, idle_ns: u64, now_ns: u64) -> Option<bool> {
        if !step.has(Step::KEYED) {
            return Some(Self::owed(arena, step, now_ns)? == 0);
        }
        if now_ns < Self::charged_until_ns(arena, step)?.load(Relaxed) {
            return Some(false);
        }
        // Its keys are spread over the table, but no other can owe for longer than this.
        let slowing = match step.has(Step::WARMS) {
            true => WarmUp::load(arena.settings(step)?.part(WARM_UP_AT)?)?.cold_factor,
            false => 1,
        };
        #[cfg(feature = "hosted")]
        let horizon_ns = arena.longest_horizon_ns(step)?;
        #[cfg(not(feature = "hosted"))]
        let horizon_ns = Self::policy(arena, step)?.horizon_ns();
        Some(horizon_ns.saturating_mul(slowing) <= idle_ns)
    }

    fn owed(arena: Arena<'_>, step: Step, now_ns: u64) -> Option<u64> {
        let used = Self::policy(arena, step)?.used(arena.state_word(step)?, now_ns);
        // Relaxed: only the writer uses that word.
        #[cfg(feature = "hosted")]
        let used = match step.has(Step::KEYED) {
            true => used,
            false => {
                used + set_aside_for(Self::set_aside(arena, step)?.load(Relaxed), true, now_ns)
            }
        };
        Some(used)
    }

    fn carry_over(arena: Arena<'_>, earlier: Step, step: Step, now_ns: u64) -> Option<()> {
        let owed = for_kind!(earlier.kind()?, R => R::owed(arena, earlier, now_ns))?;
        if earlier.state_at() != step.state_at() && !step.has(Step::KEYED) {
            let (policy, [word]) = (Self::policy(arena, step)?, arena.state(step)?);
            // A window also counts steady calls, which a bucket would long since have refilled.
            let debt = owed.saturating_mul(policy.interval_ticks).min(policy.capacity_ticks);
            // Relaxed: no plan names the step yet.
            word.store(policy.owing(debt, now_ns) | parity_of(step), Relaxed);
            #[cfg(feature = "hosted")]
            if earlier.is(StepKind::Window) {
                let period_ns = WindowPolicy::load(arena.policy(earlier)?)?.interval_ns;
                let rest = owed.saturating_sub(policy.size().0);
                let rest = set_aside(rest, true, now_ns.saturating_add(period_ns));
                Self::set_aside(arena, step)?.store(rest, Relaxed);
            }
        }
        #[cfg(feature = "hosted")]
        if step.has(Step::KEYED) && step.has(Step::RESCALES) {
            // Keys can now owe more than their burst.
            let until_ns = Self::charged_until_ns(arena, step)?;
            let paid_ns = arena.paid_off_ns(earlier, now_ns)?;
            until_ns.fetch_max(paid_ns.saturating_add(arena.longest_horizon_ns(step)?), Relaxed);
        }
        carry_warmth(arena, earlier, step, owed, now_ns)
    }
}
