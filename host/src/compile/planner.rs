//! Writing the steps and plans that a catalogue calls for.

use std::collections::HashMap;
use std::mem::discriminant;
use std::sync::atomic::Ordering::Relaxed;

use resilience_core::engine::{
    self as core, Action, ArenaFull, Book, Engine as Core, Label, LeasePolicy, Link, Plan,
    ResourceId, Role, Selectors, StepSpec, Writer,
};
use resilience_core::{ConfigError, Key};

use super::catalogue::{Catalogue, Entry, is_per_resource};
use super::heap::Heap;
use super::share::local_share;
use super::{CATALOGUE, WriteLock, lower};
use crate::Error;
use crate::rules::{Access, Kind, Limit, Origins, Scope};

/// Why a plan could not be written.
pub(super) enum Failure {
    /// Collecting or reclaiming may help.
    ArenaFull,
    Other(Error),
}

impl From<ArenaFull> for Failure {
    fn from(ArenaFull: ArenaFull) -> Self {
        Self::ArenaFull
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::Other(Error::Invalid(error.to_string()))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::ArenaFull => Self::Capacity(
                "the rules' state does not fit; create the engine with a larger `rules` option"
                    .to_owned(),
            ),
            Failure::Other(error) => error,
        }
    }
}

/// What a step's state is kept under: its rule's identity, and its resource if it has one to itself.
type StateKey = (u64, u32);

fn state_key(identity: u64, index: u32) -> StateKey {
    (identity, if is_per_resource(identity) { index } else { CATALOGUE.index })
}

/// The steps of some plans, by the state that they act on.
#[derive(Default)]
pub(super) struct Steps(HashMap<StateKey, Link>);

impl Steps {
    pub(super) fn of(core: &Core<'_>, plans: impl Iterator<Item = (ResourceId, Plan)>) -> Self {
        let steps = plans.flat_map(|(id, plan)| core.links_of(plan).map(move |link| (id, link)));
        Self(
            steps
                .map(|(id, link)| {
                    (state_key(core.book_stats(core.book_of(link)).identity, id.index), link)
                })
                .collect(),
        )
    }

    pub(super) fn links(&self) -> impl Iterator<Item = Link> {
        self.0.values().copied()
    }
}

pub(super) struct Planner<'p> {
    core: &'p Core<'p>,
    writer: Writer<'p, Heap<'p>>,
    catalogue: &'p Catalogue,
    holds: usize,
    /// The last known size of the fleet.
    hosts: u32,
    /// The steps whose state the new ones carry on.
    earlier: Steps,
    /// The steps of this version so far. A pattern rule's step in the catalogue only holds its book.
    written: Steps,
    meters: HashMap<u64, Link>,
}

impl<'p> Planner<'p> {
    pub(super) fn new(
        lock: &WriteLock<'p>,
        catalogue: &'p Catalogue,
        earlier: Steps,
        written: Steps,
    ) -> Self {
        let (core, holds) = (&lock.tables.core, lock.tables.capacities.holds as usize);
        Self {
            core,
            writer: lock.writer(),
            catalogue,
            holds,
            // Relaxed: it is a hint, and guards no other word.
            hosts: lock.tables.control.hosts.load(Relaxed) as u32,
            earlier,
            written,
            meters: HashMap::new(),
        }
    }

    /// The plan of the [`CATALOGUE`].
    pub(super) fn catalogue_plan(&mut self) -> Result<Plan, Failure> {
        let steps = self
            .catalogue
            .general()
            .map(|entry| self.step(entry, CATALOGUE.index, ""))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(self.writer.plan(CATALOGUE, &steps)?)
    }

    pub(super) fn plan(&mut self, id: ResourceId, name: &str) -> Result<Plan, Failure> {
        let mut entries: Vec<&Entry> = self.catalogue.covering(name).collect();
        // A call has one timeout and one retry rule: the first, and a named one before a pattern.
        let (mut has_timeout, mut has_retry) = (false, false);
        entries.retain(|entry| match entry.rule.kind {
            Kind::Timeout(_) => !std::mem::replace(&mut has_timeout, true),
            Kind::Retry(_) => !std::mem::replace(&mut has_retry, true),
            _ => true,
        });
        let meters: Vec<&Entry> = self.catalogue.measuring(name).collect();
        let holds = most_holds(&entries)
            + meters.iter().filter(|entry| matches!(entry.rule.kind, Kind::Bulkhead(_))).count();
        if holds > self.holds {
            let cause = format!(
                "a call to {name:?} can pass through {holds} bulkheads and breakers; create the engine with a `holds` option above {}",
                self.holds
            );
            return Err(Error::Capacity(cause).into());
        }
        let mut steps = entries
            .iter()
            .map(|entry| self.step(entry, id.index, name))
            .collect::<Result<Vec<_>, _>>()?;
        for entry in meters {
            self.step(entry, id.index, name)?;
            steps.extend(self.meters.get(&entry.identity));
        }
        Ok(self.writer.plan(id, &steps)?)
    }

    fn step(&mut self, entry: &Entry, index: u32, resource: &str) -> Result<Link, Failure> {
        let key = state_key(entry.identity, index);
        if let Some(link) = self.written.0.get(&key) {
            return Ok(*link);
        }
        let earlier = self.earlier.0.get(&key).copied();
        let book = self.book(entry)?;
        let link = if is_per_resource(entry.identity) && index == CATALOGUE.index {
            self.writer.step(
                &StepSpec {
                    book,
                    ..StepSpec::new(entry.id, Action::Access { allow: false, origins: &[] })
                },
                None,
            )?
        } else {
            self.write(entry, book, resource, earlier)?
        };
        self.written.0.insert(key, link);
        Ok(link)
    }

    fn book(&mut self, entry: &Entry) -> Result<Book, ArenaFull> {
        let key = (entry.identity, CATALOGUE.index);
        if let Some(link) = self.written.0.get(&key) {
            return Ok(self.core.book_of(*link));
        }
        let earlier = self.earlier.0.get(&key).map(|link| self.core.book_of(*link));
        let label = Label {
            name: entry.name.as_bytes(),
            message: entry.rule.message.as_deref().unwrap_or_default().as_bytes(),
        };
        let has_keys = entry.scope().is_some_and(|scope| lower::per(scope) != core::Per::Rule);
        self.writer.book(entry.identity, label, has_keys, earlier.unwrap_or_default())
    }

    fn hash(&self, name: &str) -> u64 {
        self.core.hash(Key::Bytes(name.as_bytes()))
    }

    fn sorted_hashes<'n>(&self, names: impl Iterator<Item = &'n String>) -> Vec<u64> {
        let mut hashes: Vec<u64> = names.map(|name| self.hash(name)).collect();
        hashes.sort_unstable();
        hashes
    }

    fn write(
        &mut self,
        entry: &Entry,
        book: Book,
        resource: &str,
        earlier: Option<Link>,
    ) -> Result<Link, Failure> {
        let spec = |action| StepSpec {
            book,
            shadow: entry.rule.shadow,
            ..StepSpec::new(entry.id, action)
        };
        let listed;
        let spec = match &entry.rule.kind {
            Kind::Limit(limit) if limit.cluster => {
                let spec = spec(self.write_local(entry, limit, earlier)?);
                return self.write_scoped(entry, &limit.scope, spec, Vec::new(), resource, earlier);
            }
            Kind::Limit(limit) => {
                let earlier = earlier.map(|link| self.core.local_of(link).unwrap_or(link));
                let own = lower::limit(limit, limit.rate, None)?;
                let overrides = limit
                    .overrides
                    .iter()
                    .map(|own| Ok((own.key.as_str(), lower::limit(limit, own.rate, own.burst)?)));
                let overrides = overrides.collect::<Result<_, ConfigError>>()?;
                let spec = StepSpec { warm_up: lower::warm_up(limit)?, ..spec(own) };
                return self.write_scoped(entry, &limit.scope, spec, overrides, resource, earlier);
            }
            Kind::Bulkhead(bulkhead) => {
                let overrides = bulkhead
                    .overrides
                    .iter()
                    .map(|(key, max)| Ok((key.as_str(), lower::bulkhead(bulkhead, *max)?)));
                let overrides = overrides.collect::<Result<_, ConfigError>>()?;
                return self.write_scoped(
                    entry,
                    &bulkhead.scope,
                    spec(lower::bulkhead(bulkhead, bulkhead.max)?),
                    overrides,
                    resource,
                    earlier,
                );
            }
            Kind::Breaker(breaker) => spec(lower::breaker(breaker)?),
            Kind::Timeout(timeout) => spec(lower::timeout(*timeout)?),
            Kind::Retry(retry) => spec(lower::retry(*retry)?),
            Kind::System(system) => {
                StepSpec { role: Role::System, ..spec(lower::system(*system)?) }
            }
            Kind::Access(access @ (Access::Allow(origins) | Access::Deny(origins))) => {
                listed = self.sorted_hashes(origins.iter());
                spec(Action::Access { allow: matches!(access, Access::Allow(_)), origins: &listed })
            }
        };
        Ok(self.writer.step(&spec, earlier)?)
    }

    /// Writes a cluster limit's local limit, and returns the action that falls back on it.
    fn write_local(
        &mut self,
        entry: &Entry,
        limit: &Limit,
        earlier: Option<Link>,
    ) -> Result<Action<'static>, Failure> {
        let known = earlier.and_then(|link| self.core.lease_of(link)).map(|lease| lease.hosts());
        let hosts = known.filter(|hosts| *hosts != 0).unwrap_or(self.hosts).max(1);
        let (rate, burst) = local_share(limit, hosts);
        let earlier = earlier.map(|link| self.core.local_of(link).unwrap_or(link));
        let local = StepSpec::new(entry.id, lower::limit(limit, rate, burst)?);
        let local = self.writer.step(&local, earlier)?;
        Ok(Action::Lease(LeasePolicy::new(local, limit.burst_at(limit.rate, None), hosts)))
    }

    /// Writes a limit or a bulkhead, with its overrides or its meter.
    fn write_scoped(
        &mut self,
        entry: &Entry,
        scope: &Scope,
        mut spec: StepSpec<'_>,
        overrides: Vec<(&str, Action<'static>)>,
        resource: &str,
        mut earlier: Option<Link>,
    ) -> Result<Link, Failure> {
        let overrides = self.write_overrides(spec, overrides, earlier)?;
        if scope.related.is_some() {
            let action = if let Action::Bulkhead(_) = spec.action {
                lower::unbounded_seats()?
            } else {
                spec.action
            };
            if action != Action::RefuseAll {
                let meter = self.writer.step(
                    &StepSpec { action, shadow: false, role: Role::Meter, ..spec },
                    earlier,
                )?;
                self.meters.insert(entry.identity, meter);
                earlier = Some(meter);
            }
            spec.role = Role::Gate;
        }
        let named = if scope.origins == Origins::Others {
            self.named_origins(entry, resource)
        } else {
            Vec::new()
        };
        let selectors = Selectors {
            origins: match &scope.origins {
                Origins::All => core::Origins::All,
                Origins::Only(origin) => core::Origins::Only(self.hash(origin)),
                Origins::Others => core::Origins::Except(&named),
            },
            entrance: scope.entrance.as_deref().map_or(0, |entrance| self.hash(entrance)),
            per: lower::per(scope),
            overrides: &overrides,
        };
        Ok(self.writer.step(&StepSpec { selectors, ..spec }, earlier)?)
    }

    fn write_overrides(
        &mut self,
        spec: StepSpec<'_>,
        overrides: Vec<(&str, Action<'static>)>,
        keyed: Option<Link>,
    ) -> Result<Vec<(u64, Link)>, ArenaFull> {
        let mut earlier: HashMap<u64, Link> =
            keyed.into_iter().flat_map(|link| self.core.overrides_of(link)).collect();
        let mut written = Vec::with_capacity(overrides.len());
        for (key, action) in overrides {
            let hash = self.hash(key);
            let own_before = earlier.remove(&hash);
            let link = self.writer.step(&StepSpec { action, ..spec }, own_before)?;
            if let Some(keyed) = keyed.filter(|_| own_before.is_none()) {
                self.writer.carry_key_debt(keyed, hash, link);
            }
            written.push((hash, link));
        }
        for (hash, removed) in earlier {
            keyed.and_then(|keyed| self.writer.return_key_debt(keyed, hash, removed));
        }
        written.sort_unstable_by_key(|(hash, _)| *hash);
        Ok(written)
    }

    /// The origins that rules of the same kind name, on any resource that shares this step.
    fn named_origins(&self, entry: &Entry, resource: &str) -> Vec<u64> {
        let resources = entry
            .resources()
            .iter()
            .map(String::as_str)
            .chain(entry.is_general().then_some(resource));
        let neighbours = resources.flat_map(|name| self.catalogue.covering(name));
        // A shadow refuses nothing, so it must not exempt its origin from a rule that does.
        let peers = neighbours.filter(|other| {
            discriminant(&other.rule.kind) == discriminant(&entry.rule.kind)
                && (entry.rule.shadow || !other.rule.shadow)
        });
        self.sorted_hashes(peers.filter_map(|other| match &other.scope()?.origins {
            Origins::Only(origin) => Some(origin),
            Origins::All | Origins::Others => None,
        }))
    }
}

/// A bound on the holds of one call, which has one origin and one entrance.
fn most_holds(entries: &[&Entry]) -> usize {
    let (mut always, mut by_origin, mut by_entrance) =
        (0, HashMap::<_, usize>::new(), HashMap::<_, usize>::new());
    for entry in entries {
        match &entry.rule.kind {
            Kind::Breaker(_) => always += 1,
            Kind::System(system) if system.max_in_flight.is_some() || system.max_load.is_some() => {
                always += 1
            }
            Kind::Bulkhead(bulkhead) => match &bulkhead.scope {
                Scope { related: Some(_), .. } => {}
                Scope { origins: Origins::Only(origin), .. } => {
                    *by_origin.entry(origin).or_default() += 1
                }
                Scope { entrance: Some(entrance), .. } => {
                    *by_entrance.entry(entrance).or_default() += 1
                }
                _ => always += 1,
            },
            _ => {}
        }
    }
    always
        + by_origin.into_values().max().unwrap_or(0)
        + by_entrance.into_values().max().unwrap_or(0)
}
