//! A limit that holds across hosts: a lease, and a local limit for when it has ended.

use super::bucket::parity_of;
use super::select::Selected;
use super::{Bucket, Form, POLICY_WORDS, Resolved, Routine, Rule, Stage, StepKind, Window};
use crate::arithmetic::{mul_div, times};
use crate::atomic::{Acquire, replace};
use crate::engine::call::arrival::{Arrival, Stop, Taken};
use crate::engine::tables::arena::{Arena, Step};
use crate::engine::{Engine, Gauge, Platform, Quota, Reason, ResourceId};
use crate::limits::SECOND_NS;
use crate::primitives::bucket::Request;
use crate::primitives::lease::{self as primitive, MAX_STOCK};
use crate::{BucketPolicy, Charge, Denied, Heard, LEASE_WORDS, LeaseReport, Rate, Renewal};

const _: () = assert!(LeasePolicy::WORDS <= POLICY_WORDS);

record! {
    /// A cluster limit's settings.
    pub struct LeasePolicy[6] {
        local,
        max_cost,
        hosts,
        /// The fleet's rate.
        count,
        period_ns,
        /// Whether a host that is cut off is also held to its savings.
        saves,
    }
}

impl LeasePolicy {
    /// `local` is a bucket or window with no selectors that is in no plan, sized for a fleet of
    /// `hosts`. `max_cost` is the most that the fleet's limit can admit at once.
    pub const fn new(local: Step, max_cost: u64, hosts: u32) -> Self {
        let max_cost = if max_cost < MAX_STOCK { max_cost } else { MAX_STOCK };
        Self { local: local.0, max_cost, hosts: hosts as u64, count: 0, period_ns: 0, saves: 0 }
    }

    /// States the fleet's rate. A host that `saves` admits, while it is cut off, no more than its
    /// part of what the fleet had left and its share of the rate since.
    pub const fn with_rate(self, rate: Rate, saves: bool) -> Self {
        Self { count: rate.count, period_ns: rate.period_ns, saves: saves as u64, ..self }
    }

    /// The most that a host can ask the fleet for: its burst, or its count for at least a second.
    fn most_asked(&self) -> u64 {
        times(self.count, SECOND_NS.div_ceil(self.period_ns.max(1))).max(self.max_cost)
    }

    /// How long this host's share of the rate takes to yield `cost`.
    fn price_ns(&self, cost: u32) -> u64 {
        mul_div(self.period_ns, times(self.hosts, cost.into()), self.count)
    }
}

/// The parts into which [`AgeMark`]s divide a window.
pub const AGE_MARKS: usize = 20;

/// Says of some calls that all but a cost of `younger` are at least `age_ns` old.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AgeMark {
    /// Zero says nothing.
    pub age_ns: u64,
    /// What may be younger.
    pub younger: u64,
}

/// Where a cluster limit stands on this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClusterReport {
    /// Its lease.
    pub lease: LeaseReport,
    /// What the server last said of it.
    pub heard: Heard,
    /// The cost that its local limit still counts.
    pub local_count: u64,
    /// The hosts that shared it at the last renewal. Zero if there has been none.
    pub hosts: u32,
    /// The hosts that its local limit was sized for.
    pub planned_hosts: u32,
}

pub(crate) struct Lease;

impl Lease {
    /// `None` for a step of any other kind.
    #[inline(always)]
    fn of(arena: Arena<'_>, step: Step) -> Option<(primitive::Lease<'_>, LeasePolicy)> {
        let policy = LeasePolicy::load(arena.policy(step).filter(|_| step.is(StepKind::Lease))?)?;
        Some((primitive::Lease::new(arena.state(step)?), policy))
    }

    pub(crate) fn is_running(arena: Arena<'_>, step: Step, now_ns: u64) -> bool {
        Self::of(arena, step).is_some_and(|(lease, _)| lease.is_running(now_ns))
    }

    #[inline(always)]
    fn has_stock(lease: primitive::Lease<'_>, now_ns: u64, cost: u32, takes: bool) -> bool {
        if takes { lease.take(now_ns, cost) } else { lease.held() >= cost.into() }
    }

    /// Passes a call by the stock, or else by the local limit. It takes if there is a `taken`.
    #[inline(always)]
    fn pass<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: Option<&mut Taken<'a>>,
        step: Step,
    ) -> Result<(), Stop> {
        let (lease, policy) = Self::of(arrival.arena, step).ok_or(Stop::Damaged)?;
        let (now_ns, cost) = (arrival.now_ns, arrival.call.cost);
        if u64::from(cost) > policy.max_cost {
            return Err(Stop::Denied(Denied::NEVER));
        }
        let local = || Self::inner_step(arrival.arena, step).ok_or(Stop::Damaged);
        if !lease.is_running(now_ns) {
            let price_ns = if policy.saves == 0 { None } else { Some(policy.price_ns(cost)) };
            if price_ns.is_some() && !lease.is_saving() {
                arrival.require_pin()?;
                lease.start_saving(now_ns, policy.price_ns(1));
            }
            return Self::pass_locally(arrival, taken, (lease, local()?), price_ns);
        }
        if Self::has_stock(lease, now_ns, cost, taken.is_some()) {
            return Ok(());
        }
        arrival.require_pin()?;
        let (local, takes) = (local()?, taken.is_some());
        // The demand must count once, and a call that fails to take in hope is checked next.
        let is_last_try = taken.as_ref().is_none_or(|it| it.is_checked || step.has(Step::SHADOW));
        if Bucket::max_wait_ns(arrival.arena, local) == 0 {
            is_last_try.then_some(()).ok_or(Stop::Again)?;
            return Err(Stop::Denied(lease.refuse(now_ns, cost)));
        }
        // The call waits for a turn at this host's share, and the fleet pays at the next report. It
        // must not start again, since an earlier limit may have charged it.
        let verdict = Self::pass_locally(arrival, taken, (lease, local), None);
        let is_decided = if verdict.is_ok() { takes } else { is_last_try };
        if is_decided {
            lease.refuse(now_ns, cost);
        }
        verdict
    }

    /// `price_ns` is what the call costs the host's savings, if it is held to them.
    #[inline(always)]
    fn pass_locally<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: Option<&mut Taken<'a>>,
        (lease, local): (primitive::Lease<'_>, Step),
        price_ns: Option<u64>,
    ) -> Result<(), Stop> {
        let pass_savings =
            |takes| price_ns.map_or(Ok(()), |ns| lease.pass_savings(arrival.now_ns, ns, takes));
        match (pass_savings(false), taken) {
            (Err(unsaved), _) => match arrival.check(local) {
                Err(Stop::Denied(denied)) => Err(Stop::Denied(denied.max(unsaved))),
                Ok(()) | Err(_) => Err(Stop::Denied(unsaved)),
            },
            (Ok(()), None) => arrival.check(local),
            (Ok(()), Some(taken)) => {
                arrival.take(taken, local)?;
                pass_savings(true).map_err(Stop::Denied)?;
                lease.note_local(arrival.now_ns, arrival.call.cost);
                Ok(())
            }
        }
    }

    /// Its [routine](Rule::routine) with no running lease, for a local window and enough savings.
    #[inline(never)]
    fn pass_cut_off(
        arena: Arena<'_>,
        step: Step,
        now_ns: u64,
        cost: u32,
        takes: bool,
    ) -> Option<Result<(), Denied>> {
        let (lease, policy) = Self::of(arena, step)?;
        let local =
            Some(Step(policy.local)).filter(|it| it.is(StepKind::Window) && it.has_only(0))?;
        let price_ns = (policy.saves != 0).then(|| policy.price_ns(cost));
        let has_saved = |takes| {
            price_ns
                .is_none_or(|ns| lease.is_saving() && lease.pass_savings(now_ns, ns, takes).is_ok())
        };
        has_saved(false).then_some(())?;
        let verdict = Window::pass_plainly(arena, local, now_ns, cost, takes)?;
        if verdict.is_ok() && takes {
            has_saved(true).then_some(())?;
            lease.note_local(now_ns, cost);
        }
        Some(verdict)
    }

    /// Charges the local limit as far as it has room, and returns the cost that it then counts.
    fn charge_local(
        engine: &Engine<'_>,
        local: Step,
        cost: u64,
        version: u64,
        now_ns: u64,
    ) -> Option<u64> {
        let arena = engine.arena;
        if local.has(Step::SHUT) {
            return Some(0);
        }
        if local.is(StepKind::Window) {
            let window = Window::of(arena, local)?;
            let count = window.count(now_ns);
            let cost = cost.min(window.limit.saturating_sub(count));
            window.record(now_ns, cost);
            return Some(count.saturating_add(cost));
        }
        let (policy, [state]) = (Bucket::policy(arena, local)?, arena.state(local)?);
        loop {
            // Acquire pairs with `compete`. As for a call, the word is read before the version.
            let seen = state.load(Acquire);
            if engine.version() != version {
                return None;
            }
            let word = Bucket::current(arena, Selected::whole(local), seen, now_ns)?;
            let cost = cost.min(policy.level(word, now_ns).remaining) as u32;
            let next = match policy.decide(word, Request::new(now_ns, cost, 0)) {
                Ok((next, _)) if cost != 0 => next | parity_of(local),
                _ => return Some(policy.used(word, now_ns)),
            };
            if replace(state, seen, next) {
                return Some(policy.used(next, now_ns));
            }
        }
    }
}

impl Rule for Lease {
    const STAGE: Stage = Stage::Limit;
    const REASON: Reason = Reason::Limit;
    const STATE_WORDS: usize = LEASE_WORDS;

    #[inline(never)]
    fn check(arrival: &Arrival<'_, '_, impl Platform>, selected: Selected) -> Result<(), Stop> {
        Self::pass(arrival, None, selected.step)
    }

    #[inline(never)]
    fn take<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: &mut Taken<'a>,
        selected: Selected,
    ) -> Result<(), Stop> {
        Self::pass(arrival, Some(taken), selected.step)
    }

    fn resolve(arena: Arena<'_>, step: Step) -> Option<Routine> {
        let (policy, local) = (Self::of(arena, step)?.1, Self::inner_step(arena, step)?);
        let paces = Bucket::max_wait_ns(arena, local) != 0;
        let enough = if paces { u64::MAX } else { policy.most_asked() };
        step.has_only(0).then_some((Form::Lease, [policy.max_cost, enough]))
    }

    #[inline(always)]
    fn routine<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: Option<&mut Taken<'a>>,
        step: Resolved<'_, 'a>,
    ) -> Option<Result<(), Denied>> {
        let ([max_cost, enough], (step, arrival)) = (step.operands, step.step(arrival)?);
        let lease = Self::of(arrival.arena, step)?.0;
        let (now_ns, cost) = (arrival.now_ns, arrival.call.cost);
        (u64::from(cost) <= max_cost).then_some(())?;
        if !lease.is_running(now_ns) {
            return Self::pass_cut_off(arrival.arena, step, now_ns, cost, taken.is_some());
        }
        match Self::has_stock(lease, now_ns, cost, taken.is_some()) {
            true => Some(Ok(())),
            false => lease.refuse_again(now_ns, cost, enough).map(Err),
        }
    }

    /// The fleet's limit, and what the fleet has left as far as this host knows or may use.
    fn quota(arrival: &Arrival<'_, '_, impl Platform>, selected: Selected) -> Option<Quota> {
        let (arena, now_ns) = (arrival.arena, arrival.now_ns);
        let (lease, policy) = Self::of(arena, selected.step)?;
        let local = arrival.quota_of(Selected::whole(Self::inner_step(arena, selected.step)?))?;
        let limit = if policy.max_cost == MAX_STOCK {
            policy.count.max(MAX_STOCK)
        } else {
            policy.max_cost
        };
        let size = Rate::new(limit, mul_div(policy.period_ns, limit, policy.count.max(1)));
        let (fleet, token_ns) = (lease.level(now_ns), policy.price_ns(1));
        let remaining = match policy.saves {
            _ if lease.is_running(now_ns) => fleet.remaining,
            0 => local.remaining(),
            _ => local.remaining().min(lease.savings_ns(now_ns, token_ns) / token_ns.max(1)),
        };
        let reset_after_ns = fleet.reset_after_ns.max(local.reset_after_ns);
        Some(Quota::new(size, limit.saturating_sub(remaining), reset_after_ns))
    }

    fn charge(
        arrival: &Arrival<'_, '_, impl Platform>,
        selected: Selected,
        charge: Charge,
    ) -> Result<(), Stop> {
        let (arena, now_ns) = (arrival.arena, arrival.now_ns);
        let (lease, policy) = Self::of(arena, selected.step).ok_or(Stop::Damaged)?;
        let local = Self::inner_step(arena, selected.step).ok_or(Stop::Damaged)?;
        if lease.is_running(now_ns) {
            lease.overdraw(now_ns, charge.more());
        } else {
            // A leased call may have found no room in the local limit, and then has none to give back.
            if charge.more() != 0 || !lease.is_running(charge.admitted_ns) {
                arrival.charge(Selected::whole(local), charge)?;
            }
            lease.note_local(now_ns, charge.more());
        }
        let rate = Rate::new(policy.count, policy.period_ns);
        let refund = match BucketPolicy::new(rate, 1, 0) {
            Ok(bucket) if local.is(StepKind::Bucket) => bucket.refund(now_ns, charge),
            Ok(_) | Err(_) => charge.less().into(),
        };
        lease.note_refund(charge.admitted_ns, refund);
        Ok(())
    }

    fn gauge(arena: Arena<'_>, step: Step, now_ns: u64) -> Option<Gauge> {
        let ((lease, _), local) = (Self::of(arena, step)?, Self::inner_step(arena, step)?);
        if lease.is_running(now_ns) {
            return Some(Gauge::Remaining(lease.held()));
        }
        for_kind!(local.kind()?, R => R::gauge(arena, local, now_ns))
    }

    #[inline(always)]
    fn inner_step(arena: Arena<'_>, step: Step) -> Option<Step> {
        // Anything else can only be damage, and a lease in a lease would be followed for ever.
        Some(Step(Self::of(arena, step)?.1.local)).filter(|local| {
            (local.is(StepKind::Bucket) || local.is(StepKind::Window)) && !local.has(Step::SELECTS)
        })
    }
}

/// What the one agent of an engine does with its cluster limits.
impl<'a> Engine<'a> {
    /// The local limit of a cluster limit's step. `None` for any other step.
    pub fn local_of(&self, step: Step) -> Option<Step> {
        Lease::inner_step(self.arena, step)
    }

    /// The lease of a cluster limit's step. Only for the writer, for whom plans stand still.
    pub fn lease_of(&self, step: Step) -> Option<primitive::Lease<'a>> {
        Lease::of(self.arena, step).map(|(lease, _)| lease)
    }

    fn with_lease_step<T>(
        &self,
        id: ResourceId,
        rule: u32,
        platform: &impl Platform,
        act: impl FnOnce(Step, u64) -> Option<T>,
    ) -> Option<T> {
        let is_wanted = |step: &Step| step.is(StepKind::Lease) && self.arena.rule_of(*step) == rule;
        self.with_plan(id, platform, |plan, version| act(plan.steps().find(is_wanted)?, version))?
    }

    /// Reports on one of a resource's cluster limits. `None` if the rule is gone, or no permit
    /// record is free.
    ///
    /// What calls spent from the lease is charged to the local limit as far as that has room. When
    /// the lease ends, the local limit thus stands as if it had been in force all along.
    pub fn report_lease(
        &self,
        id: ResourceId,
        rule: u32,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Option<ClusterReport> {
        self.with_lease_step(id, rule, platform, |step, version| {
            let ((lease, policy), local) = (Lease::of(self.arena, step)?, self.local_of(step)?);
            let report = lease.report(now_ns);
            Some(ClusterReport {
                lease: report,
                heard: lease.heard(),
                local_count: Lease::charge_local(self, local, report.newly_spent, version, now_ns)?,
                hosts: lease.hosts(),
                planned_hosts: policy.hosts as u32,
            })
        })
    }

    /// The ages of the calls that a cluster limit's local limit counts, youngest first. `None` too if
    /// that is no window.
    pub fn local_ages(
        &self,
        id: ResourceId,
        rule: u32,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Option<[AgeMark; AGE_MARKS]> {
        self.with_lease_step(id, rule, platform, |step, _| {
            let is_window = |local: &Step| local.is(StepKind::Window) && !local.has(Step::SHUT);
            let window = Window::of(self.arena, self.local_of(step).filter(is_window)?)?;
            let interval_ns = window.tally.interval_ns();
            Some(core::array::from_fn(|at| {
                let age_ns = mul_div(interval_ns, at as u64 + 1, AGE_MARKS as u64);
                let later_ns = now_ns.saturating_add(interval_ns.saturating_sub(age_ns));
                AgeMark { age_ns, younger: window.count(later_ns) }
            }))
        })
    }

    /// Applies the answer to the last report. False where that would have been `None`.
    pub fn renew_lease(
        &self,
        id: ResourceId,
        rule: u32,
        renewal: Renewal,
        platform: &impl Platform,
    ) -> bool {
        let renew = |step, _| self.lease_of(step).map(|lease| lease.renew(renewal));
        self.with_lease_step(id, rule, platform, renew).is_some()
    }
}
