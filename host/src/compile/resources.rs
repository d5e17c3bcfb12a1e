//! Adding resources, and reclaiming idle ones when there is no room.

use std::collections::HashSet;
use std::sync::atomic::Ordering::{Relaxed, Release};

use resilience_core::Force;
use resilience_core::engine::{Plan, ResourceId};

use super::catalogue::{Catalogue, is_per_resource};
use super::planner::{Failure, Planner, Steps};
use super::{CATALOGUE, WriteLock, all_resources, find, name_of, resources_used};
use crate::Error;

impl WriteLock<'_> {
    /// Finds or adds a resource.
    pub(crate) fn resource(&self, name: &str) -> Result<ResourceId, Error> {
        let catalogue = self.instance.current_catalogue()?;
        self.with_index(|| match find(self.tables, name) {
            Some(id) => Ok(id),
            None => self.add(&catalogue, name).inspect_err(|_| {
                // Relaxed: it is only a statistic.
                self.tables.control.resources_refused.fetch_add(1, Relaxed);
            }),
        })
    }

    fn add(&self, catalogue: &Catalogue, name: &str) -> Result<ResourceId, Error> {
        let core = &self.tables.core;
        let free = || self.free_indices().next();
        let index = free()
            .or_else(|| (self.reclaim(catalogue, 1, &|_| false) != 0).then(free)?)
            .ok_or_else(|| self.no_room(name))?;
        let id = self.new_resource(index);
        let write = || {
            let general = Steps::of(core, core.resource_at(CATALOGUE.index).into_iter());
            Planner::new(self, catalogue, Steps::default(), general).plan(id, name)
        };
        let plan = self.with_room(catalogue, &|_| false, write)?;
        self.name_resource(index, name);
        core.install(id, plan);
        Ok(id)
    }

    pub(super) fn no_room(&self, name: &str) -> Error {
        let size = self.tables.capacities.resources;
        Error::Capacity(format!(
            "there is no room for {name:?}: all {size} resources are in use; create the engine with a larger `resources` option"
        ))
    }

    /// Runs `write` again after freeing what no call can reach, and then after reclaiming.
    pub(super) fn with_room<T>(
        &self,
        catalogue: &Catalogue,
        is_wanted: &dyn Fn(&str) -> bool,
        write: impl Fn() -> Result<T, Failure>,
    ) -> Result<T, Error> {
        let mut written = write();
        for reclaims in [false, true] {
            if let Err(Failure::ArenaFull) = written {
                if reclaims {
                    self.reclaim(catalogue, usize::MAX, is_wanted);
                }
                self.collect();
                written = write();
            }
        }
        Ok(written?)
    }

    /// The free indices, starting after the one last taken.
    pub(super) fn free_indices(&self) -> impl Iterator<Item = u32> {
        // Relaxed: only the lock's holder uses the cursor.
        let end = self.tables.names.len() as u32;
        let cursor = self.tables.control.resource_cursor.load(Relaxed).clamp(1, end.into()) as u32;
        (cursor..end)
            .chain(1..cursor)
            .filter(|index| self.tables.core.resource_at(*index).is_none())
    }

    pub(super) fn new_resource(&self, index: u32) -> ResourceId {
        let (core, control) = (&self.tables.core, &self.tables.control);
        if index < resources_used(self.tables) {
            core.clear_resource(index);
        } else {
            // Release pairs with the load in `resources_used`.
            control.resources_used.store(u64::from(index) + 1, Release);
        }
        control.resource_cursor.store(u64::from(index) + 1, Relaxed);
        ResourceId::new(index, core.next_serial() as u32)
    }

    /// Frees the longest-unused half of the idle resources, or `at_least` if that is more, so that
    /// the cost of the search is spread over many additions. Returns how many it freed.
    pub(super) fn reclaim(
        &self,
        catalogue: &Catalogue,
        at_least: usize,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> usize {
        self.instance.recover_dead();
        let core = &self.tables.core;
        let in_use = || {
            core.pinned_plans().filter_map(|plan| core.resource_of(plan)).collect::<HashSet<u32>>()
        };
        let is_unnamed = |id| {
            name_of(self.tables, id)
                .is_some_and(|name| !catalogue.names(&name) && !is_wanted(&name))
        };
        let busy = in_use();
        let mut idle: Vec<_> = all_resources(self.tables)
            .filter(|(id, plan)| {
                !busy.contains(&id.index) && self.is_at_rest(*id, *plan) && is_unnamed(*id)
            })
            .collect();
        idle.sort_by_cached_key(|(id, _)| (core.last_used_ns(id.index), id.generation));
        idle.truncate(at_least.max(idle.len() / 2));
        if idle.is_empty() {
            return 0;
        }
        // A call may have begun since the look above. Once no more can, look again.
        idle.iter().for_each(|(id, _)| core.retire(*id));
        let busy = in_use();
        idle.retain(|(id, plan)| {
            let is_free = !busy.contains(&id.index) && self.is_at_rest(*id, *plan);
            if !is_free {
                core.install(*id, *plan);
            }
            is_free
        });
        self.rebuild_index();
        // Relaxed: it is only a statistic.
        self.tables.control.resources_reclaimed.fetch_add(idle.len() as u64, Relaxed);
        idle.len()
    }

    /// Whether a new resource of the same name would behave just the same.
    fn is_at_rest(&self, id: ResourceId, plan: Plan) -> bool {
        let (core, now_ns) = (&self.tables.core, self.instance.clock.now_ns());
        let mut own_steps = core
            .links_of(plan)
            .filter(|link| is_per_resource(core.book_stats(core.book_of(*link)).identity));
        core.forced(id) == Force::Auto
            && own_steps.all(|link| core.is_at_rest(link, core.last_used_ns(id.index), now_ns))
    }
}
