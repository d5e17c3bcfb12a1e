//! The step of a limit that holds across hosts: a lease, and a local limit for when it has ended.

use super::admit::{Attempt, Stop};
use super::limit::tuning_of;
use super::permit::FREE;
use super::step::{Kind, Link};
use super::{Engine, Gauge, Platform, ResourceId};
use crate::atomic::{Acquire, replace};
use crate::primitives::bucket::Request;
use crate::primitives::lease::MAX_STOCK;
use crate::{Denied, Lease, LeaseReport, Renewal};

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
    pub const fn new(local: Link, max_cost: u64, hosts: u32) -> Self {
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

impl<'a> Engine<'a> {
    #[inline(always)]
    pub(super) fn leased(&self, link: Link) -> Option<(Lease<'a>, LeasePolicy)> {
        if link.kind() != Kind::Lease {
            return None;
        }
        Some((Lease::new(self.state(link)?), LeasePolicy::load(self.step(link)?.policy())?))
    }

    /// The local limit of a cluster limit's step. `None` for any other step.
    #[inline(always)]
    pub fn local_of(&self, link: Link) -> Option<Link> {
        // A lease in a lease, or behind its overrides, can only be damage, and would be followed
        // for ever.
        Some(Link(self.leased(link)?.1.local))
            .filter(|local| local.kind() != Kind::Lease && !local.has(Link::SELECTS))
    }

    /// The lease of a cluster limit's step. Only for the writer, for whom plans stand still.
    pub fn lease_of(&self, link: Link) -> Option<Lease<'a>> {
        self.leased(link).map(|(lease, _)| lease)
    }

    /// A cluster limit's gauge, if its lease is running.
    pub(super) fn lease_gauge(&self, link: Link, now_ns: u64) -> Option<Gauge> {
        let lease = self.lease_of(link).filter(|lease| lease.is_running(now_ns))?;
        Some(Gauge::Remaining(lease.held()))
    }

    /// Acts on a rule's step under a pin, so that no reload can reuse its words meanwhile.
    fn with_pinned_step<T>(
        &self,
        id: ResourceId,
        rule: u32,
        platform: &impl Platform,
        act: impl FnOnce(Link, u64) -> Option<T>,
    ) -> Option<T> {
        let pin = self.pin(id, platform).ok()?;
        let is_wanted = |link: &Link| link.kind() == Kind::Lease && self.rule_of(*link) == rule;
        let link = self.links_of(pin.record.plan()).find(is_wanted);
        let result = link.and_then(|link| act(link, pin.version));
        pin.record.set_status(FREE);
        result
    }

    /// Reports on one of a resource's cluster limits, for the one agent. `None` if the rule is
    /// gone, or no permit record is free.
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
        self.with_pinned_step(id, rule, platform, |link, version| {
            let ((lease, policy), local) = (self.leased(link)?, self.local_of(link)?);
            let report = lease.report(now_ns);
            Some(ClusterReport {
                lease: report,
                local_count: self.charge_local(local, report.newly_spent, version, now_ns)?,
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
        let renew = |link, _| self.lease_of(link).map(|lease| lease.renew(renewal));
        self.with_pinned_step(id, rule, platform, renew).is_some()
    }

    /// Returns the cost that the limit then counts.
    fn charge_local(&self, local: Link, cost: u64, version: u64, now_ns: u64) -> Option<u64> {
        if local.has(Link::SHUT) {
            return Some(0);
        }
        if local.kind() == Kind::Window {
            let window = self.window(local)?;
            let count = window.tally.count(now_ns);
            let cost = cost.min(window.limit.saturating_sub(count));
            window.record(now_ns, cost);
            return Some(count.saturating_add(cost));
        }
        let (policy, [state]) = (self.bucket(local)?, self.state(local)?);
        loop {
            // Acquire pairs with `compete`. As for a call, the word is read before the version.
            let seen = state.load(Acquire);
            if self.version() != version {
                return None;
            }
            let word = self.priced(local, seen, now_ns)?;
            let cost = cost.min(policy.level(word, now_ns).remaining) as u32;
            let next = match policy.decide(word, Request::new(now_ns, cost, 0)) {
                Ok((next, _)) if cost != 0 => next | tuning_of(local),
                _ => return Some(policy.used(word, now_ns)),
            };
            if replace(state, seen, next) {
                return Some(policy.used(next, now_ns));
            }
        }
    }
}

impl<P: Platform> Attempt<'_, '_, P> {
    /// Checks a cluster limit, and takes the call's cost from it if `takes`.
    #[inline(never)]
    pub(super) fn pass_cluster(&self, link: Link, takes: bool) -> Result<(), Stop> {
        // Taking has already seen to the selectors.
        if !takes && self.select(link)?.is_none() {
            return Ok(());
        }
        let (lease, policy) = self.engine.leased(link).ok_or(Stop::Damaged)?;
        let (now_ns, cost) = (self.now_ns, self.call.cost);
        let verdict = match takes {
            _ if u64::from(cost) > policy.max_cost => Err(Denied::NEVER),
            _ if !lease.is_running(now_ns) => return self.pass_local(link, lease, takes),
            true => lease.take(now_ns, cost),
            false => lease.check(now_ns, cost),
        };
        verdict.map_err(Stop::Denied)
    }

    #[inline(never)]
    fn pass_local(&self, link: Link, lease: Lease<'_>, takes: bool) -> Result<(), Stop> {
        let local = self.engine.local_of(link).ok_or(Stop::Damaged)?;
        if !takes {
            return self.check_limit(local);
        }
        self.take_limit(local).map(|_| lease.note_local(self.call.cost))
    }
}
