//! Putting a catalogue's rules in force, for every resource at one instant.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use resilience_core::engine::{Plan, ResourceId};

use super::catalogue::{Catalogue, Source};
use super::groups::Group;
use super::planner::{Failure, Planner, Steps};
use super::{
    CATALOGUE, SourceText, WriteLock, all_resources, find, name_of, resources_used, sources,
};
use crate::rules::to_toml;
use crate::{Error, RuleSet};

/// A resource as it is in the next version.
struct Staged<'c> {
    id: ResourceId,
    plan: Plan,
    group: Group,
    /// Its name, if it is new there.
    new_name: Option<&'c str>,
}

impl WriteLock<'_> {
    /// Writes the plans of the same rules again.
    pub(crate) fn replan(&self) -> Result<(), Error> {
        let current = self.instance.current_catalogue()?;
        self.replace(&current, current.sources.clone())
    }

    /// Puts the sources' next `texts` in force, which are in the order of their names. `given` spares
    /// parsing a text that is just those rules.
    pub(crate) fn store<'t>(
        &self,
        current: &Catalogue,
        texts: impl Iterator<Item = &'t SourceText>,
        given: Option<&RuleSet>,
    ) -> Result<(), Error> {
        let core = &self.tables.core;
        let given = given.map(|set| (to_toml(set.rules()), set.rules()));
        let compile = |text: &SourceText| match &given {
            Some((toml, rules)) if *toml == text.toml => {
                Source::new(core, text.clone(), rules.to_vec()).map(Arc::new)
            }
            _ => Source::from_text(core, text.clone(), Some(current)),
        };
        let sources = texts.filter(|text| text.is_kept()).map(compile).collect::<Result<_, _>>()?;
        self.replace(current, sources)
    }

    /// After an error nothing has changed.
    fn replace(&self, current: &Catalogue, sources: Vec<Arc<Source>>) -> Result<(), Error> {
        let next = Arc::new(Catalogue::new(current.version.wrapping_add(1), sources));
        self.with_index(|| self.publish(&next, &current.successors(&next)))?;
        self.instance.catalogue.keep(&next);
        self.instance.upkeep.note_cluster_limit(next.has_cluster_limit());
        Ok(())
    }

    fn publish(
        &self,
        next: &Catalogue,
        successors: &HashMap<u64, Option<u64>>,
    ) -> Result<(), Error> {
        let (core, capacities) = (&self.tables.core, self.tables.capacities);
        let count = next.rule_count();
        if count > capacities.rules as usize {
            let advice = capacities.advice("rules");
            return Err(Error::Capacity(format!("these {count} rules do not fit: {advice}")));
        }
        if !sources::stage(self.tables, &self.instance.segment, next.texts()) {
            return Err(self.no_room_for_rules("text", capacities.has_most_text()));
        }
        self.finish_reload();
        if core.version() != 0 {
            // Starting again from the bottom keeps the memory that is touched small.
            self.collect();
        }
        let is_wanted = |name: &str| next.names(name);
        let new_names = self.make_room(next, &is_wanted)?;
        let staged =
            self.with_room(&is_wanted, || self.write_plans(next, successors, &new_names))?;

        (0..resources_used(self.tables))
            .for_each(|index| core.stage(ResourceId::new(index, 0), None));
        for Staged { id, plan, group, new_name } in &staged {
            new_name.inspect(|name| self.name_resource(id.index, name));
            // One that is named in either version stays, whichever a dying writer leaves in force.
            if *group == Group::NAMED {
                self.set_group(id.index, *group);
            }
            core.stage(*id, Some(*plan));
        }
        core.publish(self.instance.clock.now_ns());
        staged.iter().for_each(|staged| self.set_group(staged.id.index, staged.group));
        self.recount_groups();
        self.finish_reload();
        Ok(())
    }

    /// Frees a place for each resource that the rules name and that has none, and returns those.
    fn make_room<'c>(
        &self,
        next: &'c Catalogue,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<&'c str>, Error> {
        let mut seen = HashSet::new();
        let named = next
            .entries()
            .flat_map(|entry| entry.resources().iter().map(String::as_str).chain(entry.related()));
        let new_names: Vec<&str> =
            named.filter(|name| seen.insert(*name) && find(self.tables, name).is_none()).collect();
        let capacity = self.tables.capacities.resources as usize;
        if seen.len() > capacity {
            return Err(Error::Capacity(format!(
                "these rules name {} resources: {}",
                seen.len(),
                self.tables.capacities.advice("resources")
            )));
        }
        let missing = new_names.len() - self.free_indices().take(new_names.len()).count();
        if missing != 0 {
            self.reclaim(missing, None, is_wanted);
        }
        Ok(new_names)
    }

    fn write_plans<'c>(
        &self,
        next: &Catalogue,
        successors: &HashMap<u64, Option<u64>>,
        new_names: &[&'c str],
    ) -> Result<Vec<Staged<'c>>, Failure> {
        let core = &self.tables.core;
        if core.resource_at(CATALOGUE.index).is_none()
            && !core.open_place(CATALOGUE.index, &self.instance.segment)
        {
            return Err(Failure::ArenaFull);
        }
        let earlier = Steps::of(core, all_resources(self.tables)).moved_to(successors);
        let mut planner = Planner::new(self, next, earlier, Steps::default());
        let plan = planner.catalogue_plan()?;
        let mut staged = vec![Staged { id: CATALOGUE, plan, group: Group::NAMED, new_name: None }];
        let mut stage = |id, name: &str, new_name| {
            let covering = Vec::from_iter(next.covering(name));
            let (plan, group) =
                (planner.plan(id, name, &covering)?, Group::of(next, name, &covering));
            staged.push(Staged { id, plan, group, new_name });
            Ok::<_, Failure>(())
        };
        for (id, _) in all_resources(self.tables).filter(|(id, _)| id.index != CATALOGUE.index) {
            let name =
                name_of(self.tables, id).ok_or_else(|| Error::from(self.instance.unreadable()))?;
            stage(id, &name, None)?;
        }
        let mut free = self.free_indices();
        for name in new_names {
            let id = self.new_resource(free.next().ok_or_else(|| self.no_room(name))?, name)?;
            stage(id, name, Some(*name))?;
        }
        Ok(staged)
    }

    fn finish_reload(&self) {
        let core = &self.tables.core;
        let steps = Steps::of(core, all_resources(self.tables));
        let by_space: HashMap<u64, _> =
            steps.steps().filter_map(|step| Some((core.key_space(step)?, step))).collect();
        core.finish_reload(
            steps.steps(),
            |space| by_space.get(&space).copied(),
            || self.instance.clock.now_ns(),
        );
    }
}
