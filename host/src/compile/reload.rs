//! Replacing one source's rules while calls run.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use resilience_core::engine::{Plan, ResourceId};

use super::catalogue::Catalogue;
use super::planner::{Failure, Planner, Steps};
use super::sources;
use super::{CATALOGUE, WriteLock, all_resources, find, name_of, resources_used};
use crate::Error;

/// A resource's place in the next version, and its name if it is new there.
type Staged<'c> = (ResourceId, Plan, Option<&'c str>);

impl WriteLock<'_> {
    /// Writes the plans of the same rules again.
    pub(crate) fn replan(&self) -> Result<(), Error> {
        let current = self.instance.current_catalogue()?;
        let next =
            Arc::new(Catalogue::new(current.version.wrapping_add(1), current.sources.clone()));
        self.with_index(|| self.publish(&current, &next))?;
        self.instance.catalogue.keep(&next);
        Ok(())
    }

    pub(super) fn publish(&self, current: &Catalogue, next: &Catalogue) -> Result<(), Error> {
        let (core, capacity) = (&self.tables.core, self.tables.capacities.rules);
        let count: usize = next.sources.iter().map(|source| source.rules.len()).sum();
        if count > capacity as usize
            || !sources::stage(self.tables, next.sources.iter().map(|source| &source.text))
        {
            return Err(Error::Capacity(format!(
                "these {count} rules do not fit; create the engine with a `rules` option above {capacity}"
            )));
        }
        self.finish_repricing();
        if core.version() != 0 {
            // Starting again from the bottom keeps the memory that is touched small.
            self.collect();
        }
        let is_wanted = |name: &str| next.names(name);
        let mut seen = HashSet::new();
        let named = next
            .entries()
            .flat_map(|entry| entry.resources().iter().map(String::as_str).chain(entry.related()));
        let new_names: Vec<&str> =
            named.filter(|name| seen.insert(*name) && find(self.tables, name).is_none()).collect();
        let missing = new_names.len() - self.free_indices().take(new_names.len()).count();
        if missing != 0 {
            self.reclaim(current, missing, &is_wanted);
        }
        let staged = self.with_room(current, &is_wanted, || self.write_plans(next, &new_names))?;

        (0..resources_used(self.tables))
            .for_each(|index| core.stage(ResourceId::new(index, 0), None));
        for (id, plan, new_name) in staged {
            new_name.inspect(|name| self.name_resource(id.index, name));
            core.stage(id, Some(plan));
        }
        core.publish(self.instance.clock.now_ns());
        self.finish_repricing();
        Ok(())
    }

    fn write_plans<'c>(
        &self,
        next: &Catalogue,
        new_names: &[&'c str],
    ) -> Result<Vec<Staged<'c>>, Failure> {
        let earlier = Steps::of(&self.tables.core, all_resources(self.tables));
        let mut planner = Planner::new(self, next, earlier, Steps::default());
        let mut staged = vec![(CATALOGUE, planner.catalogue_plan()?, None)];
        for (id, _) in all_resources(self.tables).filter(|(id, _)| id.index != CATALOGUE.index) {
            let name =
                name_of(self.tables, id).ok_or_else(|| Error::from(self.instance.unreadable()))?;
            staged.push((id, planner.plan(id, &name)?, None));
        }
        let mut free = self.free_indices();
        for name in new_names {
            let id = self.new_resource(free.next().ok_or_else(|| self.no_room(name))?);
            staged.push((id, planner.plan(id, name)?, Some(*name)));
        }
        Ok(staged)
    }

    fn finish_repricing(&self) {
        let core = &self.tables.core;
        let steps = Steps::of(core, all_resources(self.tables));
        let by_space: HashMap<u64, _> =
            steps.links().map(|link| (link.key_space(), link)).collect();
        core.finish_repricing(
            steps.links(),
            |space| by_space.get(&space).copied(),
            || self.instance.clock.now_ns(),
        );
    }
}
