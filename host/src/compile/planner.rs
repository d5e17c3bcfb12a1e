//! Writing the plans that a catalogue calls for.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use resilience_core::ConfigError;
use resilience_core::engine::{ArenaFull, Engine as Core, List, Plan, ResourceId, Step, Writer};

use super::catalogue::{Catalogue, Entry, is_per_resource};
use super::heap::Heap;
use super::{CATALOGUE, WriteLock, choice};
use crate::rules::{Kind, Origins, Scope};
use crate::{Capacities, Error};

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

/// What a step's state is kept under: its rule's identity, and its resource if it has one to itself.
type StateKey = (u64, u32);

fn state_key(identity: u64, index: u32) -> StateKey {
    (identity, if is_per_resource(identity) { index } else { CATALOGUE.index })
}

/// The steps of some plans, by the state that they act on.
#[derive(Default)]
pub(super) struct Steps(HashMap<StateKey, Step>);

impl Steps {
    pub(super) fn of(core: &Core<'_>, plans: impl Iterator<Item = (ResourceId, Plan)>) -> Self {
        let steps = plans.flat_map(|(id, plan)| core.steps_of(plan).map(move |step| (id, step)));
        Self(
            steps
                .map(|(id, step)| {
                    (state_key(core.rule_counts(core.info_of(step)).identity, id.index), step)
                })
                .collect(),
        )
    }

    /// The same steps, under the identities that their rules' [`successors`](Catalogue::successors) have.
    pub(super) fn moved_to(self, successors: &HashMap<u64, Option<u64>>) -> Self {
        let moved = self.0.into_iter().filter_map(|((identity, index), step)| {
            Some(((successors.get(&identity).copied().unwrap_or(Some(identity))?, index), step))
        });
        Self(moved.collect())
    }

    pub(super) fn get(&self, identity: u64, index: u32) -> Option<Step> {
        self.0.get(&state_key(identity, index)).copied()
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = Step> {
        self.0.values().copied()
    }
}

pub(super) struct Planner<'p> {
    pub(super) core: &'p Core<'p>,
    pub(super) writer: Writer<'p, Heap<'p>>,
    pub(super) catalogue: &'p Catalogue,
    capacities: Capacities,
    /// Whether other processes, such as an agent, can open the engine.
    pub(super) is_shared: bool,
    /// The last known size of the fleet.
    pub(super) hosts: u32,
    /// The steps whose state the new ones carry on.
    earlier: Steps,
    /// The steps of this version so far.
    written: Steps,
    pub(super) meters: HashMap<u64, Step>,
    /// The lists of this version so far, by their contents.
    pub(super) lists: HashMap<Vec<u64>, List>,
}

impl<'p> Planner<'p> {
    pub(super) fn new(
        lock: &WriteLock<'p>,
        catalogue: &'p Catalogue,
        earlier: Steps,
        written: Steps,
    ) -> Self {
        Self {
            core: &lock.tables.core,
            writer: lock.writer(),
            catalogue,
            capacities: lock.tables.capacities,
            is_shared: lock.instance.segment.path().is_some(),
            // Relaxed: it is a hint, and guards no other word.
            hosts: lock.tables.control.hosts.load(Relaxed) as u32,
            earlier,
            written,
            meters: HashMap::new(),
            lists: HashMap::new(),
        }
    }

    /// The plan of the [`CATALOGUE`].
    pub(super) fn catalogue_plan(&mut self) -> Result<Plan, Failure> {
        let steps = self
            .catalogue
            .entries()
            .filter(|entry| entry.is_general())
            .map(|entry| self.step(entry, CATALOGUE.index, ""))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(self.writer.plan(CATALOGUE, &steps)?)
    }

    /// The plan of a resource, given the rules that are [`covering`](Catalogue::covering) it.
    pub(super) fn plan(
        &mut self,
        id: ResourceId,
        name: &str,
        covering: &[&Entry],
    ) -> Result<Plan, Failure> {
        let (entries, audiences): (Vec<_>, Vec<_>) = choice::applying(covering).into_iter().unzip();
        let meters: Vec<&Entry> = self.catalogue.measuring(name).collect();
        let holds = most_holds(&entries)
            + meters.iter().filter(|entry| matches!(entry.rule.kind, Kind::Bulkhead(_))).count();
        if holds > self.capacities.holds as usize {
            let cause = format!(
                "a call to {name:?} can pass through {holds} bulkheads, breakers, throttles and system bounds: {}",
                self.capacities.advice("holds")
            );
            return Err(Error::Capacity(cause).into());
        }
        let has_state = |entry: &&&Entry| {
            matches!(entry.rule.kind, Kind::Limit(_) | Kind::Bulkhead(_) | Kind::Breaker(_))
        };
        self.writer.keep_together(entries.iter().filter(has_state).count() > 1);
        let mut steps = Vec::new();
        for (entry, audience) in entries.into_iter().zip(audiences) {
            steps.push(self.step(entry, id.index, name)?.only_for(audience));
        }
        for entry in meters {
            self.step(entry, id.index, name)?;
            steps.extend(self.meters.get(&entry.identity));
        }
        Ok(self.writer.plan(id, &steps)?)
    }

    fn step(&mut self, entry: &Entry, index: u32, resource: &str) -> Result<Step, Failure> {
        if let Some(step) = self.written.get(entry.identity, index) {
            return Ok(step);
        }
        let earlier = self.earlier.get(entry.identity, index);
        let step = if is_per_resource(entry.identity) && index != CATALOGUE.index {
            let template = self.step(entry, CATALOGUE.index, "")?;
            let origins = self.other_origins(entry, resource)?;
            self.writer.copy(template, earlier, origins)?
        } else {
            self.write(entry, resource, earlier)?
        };
        self.written.0.insert(state_key(entry.identity, index), step);
        Ok(step)
    }
}

/// A bound on the holds of one call, which has one origin and one entrance.
fn most_holds(entries: &[&Entry]) -> usize {
    let (mut always, mut by_origin, mut by_entrance) =
        (0, HashMap::<_, usize>::new(), HashMap::<_, usize>::new());
    for entry in entries {
        match &entry.rule.kind {
            Kind::Breaker(_) | Kind::Throttle(_) => always += 1,
            Kind::System(system) => always += usize::from(system.max_rate.is_none()),
            Kind::Bulkhead(bulkhead) => match &bulkhead.scope {
                Scope { related: Some(_), .. } => {}
                Scope { origins: Origins::Only(origin), .. } => {
                    *by_origin.entry(origin).or_default() += 1
                }
                Scope { entrance: Some(entrance), .. } => {
                    *by_entrance.entry(&entrance[..]).or_default() += 1
                }
                _ => always += 1,
            },
            Kind::Limit(_) | Kind::Timeout(_) | Kind::Retry(_) | Kind::Access(_) => {}
        }
    }
    // A call from `GET /items` also passes the rules for `/items`.
    let of_route = |name: &str| by_entrance.get(name.split_once(' ')?.1).copied();
    let with_routes = by_entrance.iter().map(|(name, count)| count + of_route(name).unwrap_or(0));
    always + by_origin.into_values().max().unwrap_or(0) + with_routes.max().unwrap_or(0)
}
