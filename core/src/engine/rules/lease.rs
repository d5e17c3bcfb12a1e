//! A limit that holds across hosts: a lease, and a local limit for when it has ended.

use super::bucket::parity_of;
use super::select::Selected;
use super::{Bucket, POLICY_WORDS, Rule, Stage, StepKind, Window};
use crate::atomic::{Acquire, replace};
use crate::engine::call::arrival::{Arrival, Stop, Taken};
use crate::engine::tables::arena::{Arena, Step};
use crate::engine::{Engine, Gauge, Platform, Reason, ResourceId};
use crate::primitives::bucket::Request;
use crate::primitives::lease::{self as primitive, MAX_STOCK};
use crate::{Denied, LeaseReport, Renewal};

const _: () = assert!(LeasePolicy::WORDS <= POLICY_WORDS);

record! {
    /// A cluster limit's settings.
    pub struct LeasePolicy[3] {
        local,
        max_cost,
        hosts,
    }
}

impl LeasePolicy {
    /// `local` is a bucket or window with no selectors that is in no plan, sized for a fleet of
    /// `hosts`. `max_cost` is the most that the fleet's limit can admit at once.
    pub const fn new(local: Step, max_cost: u64, hosts: u32) -> Self {
        let max_cost = if max_cost < MAX_STOCK { max_cost } else { MAX_STOCK };
        Self { local: local.0, max_cost, hosts: hosts as u64 }
    }
}

/// Where a cluster limit stands on this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClusterReport {
    /// Its lease.
    pub lease: LeaseReport,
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

    /// The lease, and the local limit if that decides the call.
    #[inline(always)]
    fn for_call<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        step: Step,
    ) -> Result<(primitive::Lease<'a>, Option<Step>), Stop> {
        let (lease, policy) = Self::of(arrival.arena, step).ok_or(Stop::Damaged)?;
        if u64::from(arrival.call.cost) > policy.max_cost {
            return Err(Stop::Denied(Denied::NEVER));
        }
        if lease.is_running(arrival.now_ns) {
            return Ok((lease, None));
        }
        Ok((lease, Some(Self::inner_step(arrival.arena, step).ok_or(Stop::Damaged)?)))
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
            let count = window.tally.count(now_ns);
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
    const STATE_WORDS: usize = 8;
    /// A refusal is noted as demand.
    const CHECK_WRITES: bool = true;

    #[inline(never)]
    fn check(arrival: &Arrival<'_, '_, impl Platform>, selected: Selected) -> Result<(), Stop> {
        match Self::for_call(arrival, selected.step)? {
            (lease, None) => lease.check(arrival.now_ns, arrival.call.cost).map_err(Stop::Denied),
            (_, Some(local)) => arrival.check_special(local),
        }
    }

    #[inline(never)]
    fn take<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: &mut Taken<'a>,
        selected: Selected,
    ) -> Result<(), Stop> {
        let cost = arrival.call.cost;
        match Self::for_call(arrival, selected.step)? {
            (lease, None) => lease.take(arrival.now_ns, cost).map_err(Stop::Denied),
            (lease, Some(local)) => {
                arrival.take_special(taken, local).map(|()| lease.note_local(cost))
            }
        }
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
                local_count: Lease::charge_local(self, local, report.newly_spent, version, now_ns)?,
                hosts: lease.hosts(),
                planned_hosts: policy.hosts as u32,
            })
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
