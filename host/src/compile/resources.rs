//! Adding resources.

use std::sync::atomic::Ordering::{Relaxed, Release};

use resilience_core::engine::{Platform, ResourceId};

use super::catalogue::Catalogue;
use super::groups::Group;
use super::planner::{Failure, Planner, Steps};
use super::{CATALOGUE, WriteLock, find, resources_used};
use crate::Error;

impl WriteLock<'_> {
    /// Finds or adds a resource.
    pub(crate) fn resource(&self, name: &str) -> Result<ResourceId, Error> {
        let catalogue = self.instance.current_catalogue()?;
        // One that is refused leaves the index as it should be, so the next need not rebuild it.
        let find_or_add = || {
            Ok::<_, Error>(find(self.tables, name).map_or_else(|| self.add(&catalogue, name), Ok))
        };
        // Relaxed: it is only a statistic.
        self.with_index(find_or_add)?
            .inspect_err(|_| _ = self.tables.control.resources_refused.fetch_add(1, Relaxed))
    }

    fn add(&self, catalogue: &Catalogue, name: &str) -> Result<ResourceId, Error> {
        let (core, covering) = (&self.tables.core, Vec::from_iter(catalogue.covering(name)));
        let group = Group::of(catalogue, name, &covering);
        if !self.has_share(group) {
            self.make_room_for(group);
        }
        let index = self.free_indices().next().filter(|_| self.has_share(group));
        let id = self.new_resource(index.ok_or_else(|| self.no_room(name))?, name)?;
        let write = || {
            let general = Steps::of(core, core.resource_at(CATALOGUE.index).into_iter());
            Planner::new(self, catalogue, Steps::default(), general).plan(id, name, &covering)
        };
        let plan = self.with_room(&|_| false, write)?;
        self.name_resource(id.index, name);
        self.set_group(id.index, group);
        self.count_in(group);
        core.install(id, plan);
        Ok(id)
    }

    pub(super) fn no_room(&self, name: &str) -> Error {
        let size = self.tables.capacities.resources;
        Error::Capacity(match self.resource_count() < size.into() {
            true if !self.has_spare_state() => format!(
                "there is no room for {name:?}: the state of patterns' matches has filled its table; {}",
                self.advice_on_rules(self.tables.capacities.has_most_state())
            ),
            true => format!(
                "there is no room for {name:?}: the shared segment's file system is nearly full"
            ),
            false => format!(
                "there is no room for {name:?}: all {size} resources are in use; {}",
                self.tables.capacities.advice("resources")
            ),
        })
    }

    /// For the rules' text or state, whose table may be as large as any can be.
    pub(super) fn no_room_for_rules(&self, part: &str, is_largest: bool) -> Error {
        let advice = self.advice_on_rules(is_largest);
        Error::Capacity(format!("the rules' {part} does not fit: {advice}"))
    }

    fn advice_on_rules(&self, is_largest: bool) -> String {
        if !self.instance.segment.has_spare(0) {
            "the shared segment's file system is nearly full".to_owned()
        } else if is_largest {
            "no engine has more room, so give the rules shorter lists or fewer buckets".to_owned()
        } else {
            self.tables.capacities.advice("rules")
        }
    }

    /// Runs `write` again after freeing what no call can reach, and then after reclaiming.
    pub(super) fn with_room<T>(
        &self,
        is_wanted: &dyn Fn(&str) -> bool,
        write: impl Fn() -> Result<T, Failure>,
    ) -> Result<T, Error> {
        let mut written = write();
        for reclaims in [false, true] {
            if let Err(Failure::ArenaFull) = written {
                if reclaims {
                    self.reclaim(usize::MAX, None, is_wanted);
                }
                self.collect();
                written = write();
            }
        }
        written.map_err(|failure| match failure {
            Failure::ArenaFull => {
                self.no_room_for_rules("state", self.tables.capacities.has_most_state())
            }
            Failure::Other(error) => error,
        })
    }

    /// Whether a place that has been used, and so has memory, is free.
    pub(super) fn has_free_place(&self) -> bool {
        self.resource_count() < u64::from(resources_used(self.tables) - 1)
    }

    /// The free indices: those that have memory, from the one last taken on, and then the others.
    pub(super) fn free_indices(&self) -> impl Iterator<Item = u32> {
        let (used, end) = (resources_used(self.tables), self.tables.names.len() as u32);
        // Relaxed: only the lock's holder uses the cursor.
        let cursor = self.tables.control.resource_cursor.load(Relaxed).clamp(1, used.into()) as u32;
        let reused = self.has_free_place().then(|| (cursor..used).chain(1..cursor));
        let is_free = |index: &u32| self.tables.core.resource_at(*index).is_none();
        reused.into_iter().flatten().chain(used..end).filter(is_free)
    }

    pub(super) fn new_resource(&self, index: u32, name: &str) -> Result<ResourceId, Error> {
        let (core, control, segment) =
            (&self.tables.core, &self.tables.control, &self.instance.segment);
        let is_new = index >= resources_used(self.tables);
        let has_name = !is_new
            || self.tables.names.get(index as usize).is_some_and(|words| segment.back(words));
        if !has_name || !core.open_place(index, segment) {
            return Err(self.no_room(name));
        }
        if is_new {
            // Release pairs with the load in `resources_used`.
            control.resources_used.store(u64::from(index) + 1, Release);
        }
        control.resource_cursor.store(u64::from(index) + 1, Relaxed);
        Ok(ResourceId::new(index, core.next_serial() as u32))
    }
}
