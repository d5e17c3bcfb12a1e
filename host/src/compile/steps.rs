//! Writing the step of one rule.

use std::collections::HashMap;
use std::hash::Hash;
use std::mem::discriminant;

use resilience_core::engine::{
    Action, ArenaFull, Label, LeasePolicy, List, Per, Role, RuleInfo, Selectors, Step, StepSpec,
};
use resilience_core::{ConfigError, Key};

use super::catalogue::Entry;
use super::lower;
use super::planner::{Failure, Planner};
use super::share::local_share;
use crate::rules::{Access, Kind, Limit, Origins, Scope};

impl Planner<'_> {
    /// Writes a rule's step, which carries on from its `earlier` one.
    pub(super) fn write(
        &mut self,
        entry: &Entry,
        resource: &str,
        mut earlier: Option<Step>,
    ) -> Result<Step, Failure> {
        let info = self.rule_info(entry, earlier)?;
        let mut selectors = Selectors { audience: entry.rule.audience, ..Selectors::default() };
        let (mut role, mut warm_up) = (Role::Own, None);
        let action = match &entry.rule.kind {
            Kind::Limit(limit) if limit.cluster && !limit.scope.is_divided() => {
                self.write_local(entry, limit, earlier)?
            }
            Kind::Limit(limit) => {
                earlier = earlier.map(|step| self.core.local_of(step).unwrap_or(step));
                let overrides = limit.overrides.iter().map(|own| (&own.key, (own.rate, own.burst)));
                let lower = |(rate, burst)| lower::limit(limit, rate, burst);
                selectors.is_shared = limit.cluster;
                selectors.overrides =
                    self.write_overrides(overrides, lower, earlier, limit.cluster)?;
                warm_up = lower::warm_up(limit)?;
                lower::limit(limit, limit.rate, None)?
            }
            Kind::Bulkhead(bulkhead) => {
                let overrides = bulkhead.overrides.iter().map(|(key, max)| (key, *max));
                selectors.overrides = self.write_overrides(
                    overrides,
                    |max| lower::bulkhead(bulkhead, max),
                    earlier,
                    false,
                )?;
                lower::bulkhead(bulkhead, bulkhead.max)?
            }
            Kind::Breaker(breaker) => lower::breaker(breaker)?,
            Kind::Timeout(timeout) => lower::timeout(*timeout)?,
            Kind::Retry(retry) => lower::retry(*retry)?,
            Kind::Throttle(throttle) => lower::throttle(throttle)?,
            Kind::System(system) => {
                role = Role::System;
                lower::system(*system)?
            }
            Kind::Access(access @ (Access::Allow(origins) | Access::Deny(origins))) => {
                selectors.origins = self.write_list(origins.iter())?;
                Action::Access { allow: matches!(access, Access::Allow(_)) }
            }
        };
        let mut spec = StepSpec {
            rule: entry.id,
            action,
            info,
            shadow: entry.rule.shadow,
            role,
            selectors,
            warm_up,
        };
        if let Some(scope) = entry.scope() {
            if scope.related.is_some() {
                earlier = self.write_meter(entry, spec, earlier)?.or(earlier);
                spec.role = Role::Gate;
            }
            spec.selectors = self.scoped(selectors, scope);
            spec.selectors.origins = self.other_origins(entry, resource)?.unwrap_or_default();
        }
        let step = self.writer.step(&spec, earlier)?;
        if self.is_shared {
            self.writer.expect_agent(step);
        }
        Ok(step)
    }

    fn rule_info(&mut self, entry: &Entry, earlier: Option<Step>) -> Result<RuleInfo, ArenaFull> {
        let label = Label {
            name: entry.name.as_bytes(),
            message: entry.rule.message.as_deref().unwrap_or_default().as_bytes(),
        };
        let has_keys = entry.scope().is_some_and(|scope| lower::per(scope) != Per::Rule);
        let earlier = earlier.map(|step| self.core.info_of(step));
        self.writer.rule_info(entry.identity, label, has_keys, earlier.unwrap_or_default())
    }

    fn hash(&self, name: &str) -> u64 {
        self.core.hash(Key::Bytes(name.as_bytes()))
    }

    fn scoped(&self, selectors: Selectors, scope: &Scope) -> Selectors {
        Selectors {
            origin: match &scope.origins {
                Origins::Only(origin) => self.hash(origin),
                Origins::All | Origins::Others => 0,
            },
            entrance: scope.entrance.as_deref().map_or(0, |entrance| self.hash(entrance)),
            per: lower::per(scope),
            ..selectors
        }
    }

    fn write_list<'n>(
        &mut self,
        names: impl Iterator<Item = &'n String>,
    ) -> Result<List, ArenaFull> {
        let mut hashes: Vec<u64> = names.map(|name| self.hash(name)).collect();
        hashes.sort_unstable();
        if let Some(list) = self.lists.get(&hashes) {
            return Ok(*list);
        }
        self.writer.list(&hashes).inspect(|list| _ = self.lists.insert(hashes, *list))
    }

    /// Keys with the same settings share one step.
    fn write_overrides<'k, S: Copy + Eq + Hash>(
        &mut self,
        overrides: impl Iterator<Item = (&'k String, S)>,
        lower: impl Fn(S) -> Result<Action, ConfigError>,
        earlier: Option<Step>,
        is_shared: bool,
    ) -> Result<List, Failure> {
        let (mut steps, mut written) = (HashMap::<S, Step>::new(), Vec::new());
        for (key, settings) in overrides {
            let hash =
                if is_shared { self.core.shared_hash(Key::from(&**key)) } else { self.hash(key) };
            let step = match steps.get(&settings) {
                Some(step) => *step,
                None => {
                    let action = lower(settings)?;
                    let step =
                        self.writer.override_step(action, earlier.map(|keyed| (keyed, hash)))?;
                    // A limit of zero keeps each key's own earlier settings.
                    steps.extend((action != Action::RefuseAll).then_some((settings, step)));
                    step
                }
            };
            written.push((hash, step));
        }
        written.sort_unstable_by_key(|(hash, _)| *hash);
        Ok(self.writer.overrides(&written)?)
    }

    /// Writes a cluster limit's local limit, and returns the action that falls back on it.
    fn write_local(
        &mut self,
        entry: &Entry,
        limit: &Limit,
        earlier: Option<Step>,
    ) -> Result<Action, Failure> {
        let known = earlier.and_then(|step| self.core.lease_of(step)).map(|lease| lease.hosts());
        let hosts = known.filter(|hosts| *hosts != 0).unwrap_or(self.hosts).max(1);
        let (rate, burst) = local_share(limit, hosts);
        let earlier = earlier.map(|step| self.core.local_of(step).unwrap_or(step));
        let local = StepSpec::new(entry.id, lower::limit(limit, rate, burst)?);
        let local = self.writer.step(&local, earlier)?;
        // A private engine is a fleet of one, and a limit that paces its calls has no burst to hold back.
        let is_paced = limit.max_wait.is_some() && limit.burst.is_none();
        let saves =
            self.is_shared && limit.local_rate.is_none() && !is_paced && limit.rate.count != 0;
        let policy = LeasePolicy::new(local, limit.burst_at(limit.rate, None), hosts);
        Ok(Action::Lease(policy.with_rate(lower::core_rate(limit.rate), saves)))
    }

    /// Writes the step that measures a related resource, if the rule needs one.
    fn write_meter(
        &mut self,
        entry: &Entry,
        gate: StepSpec,
        earlier: Option<Step>,
    ) -> Result<Option<Step>, Failure> {
        if gate.action == Action::RefuseAll {
            return Ok(None);
        }
        let is_bulkhead = matches!(gate.action, Action::Bulkhead(_));
        let action = if is_bulkhead { lower::unbounded_seats()? } else { gate.action };
        let spec = StepSpec {
            action,
            shadow: false,
            role: Role::Meter,
            selectors: Selectors::default(),
            ..gate
        };
        let meter = self.writer.step(&spec, earlier)?;
        self.meters.insert(entry.identity, meter);
        Ok(Some(meter))
    }

    /// For a rule with `other_origins`, the origins that rules of the same kind name, on any
    /// resource that shares its step.
    pub(super) fn other_origins(
        &mut self,
        entry: &Entry,
        resource: &str,
    ) -> Result<Option<List>, ArenaFull> {
        if entry.scope().is_none_or(|scope| scope.origins != Origins::Others) {
            return Ok(None);
        }
        let catalogue = self.catalogue;
        let resources = entry
            .resources()
            .iter()
            .map(String::as_str)
            .chain(entry.is_general().then_some(resource));
        let neighbours = resources.flat_map(|name| catalogue.covering(name));
        // A shadow refuses nothing, so it must not exempt its origin from a rule that does.
        let peers = neighbours.filter(|other| {
            discriminant(&other.rule.kind) == discriminant(&entry.rule.kind)
                && (entry.rule.shadow || !other.rule.shadow)
        });
        let named = peers.filter_map(|other| match &other.scope()?.origins {
            Origins::Only(origin) => Some(origin),
            Origins::All | Origins::Others => None,
        });
        self.write_list(named).map(Some)
    }
}
