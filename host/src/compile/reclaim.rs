//! Taking back the places of idle resources.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

use resilience_core::Force;
use resilience_core::engine::{Plan, ResourceId};
use resilience_core::limits::SECOND_NS;

use super::catalogue::is_per_resource;
use super::groups::Group;
use super::{CATALOGUE, WriteLock, all_resources, name_of};

/// A table with more resources than this is searched at most once a second, unless that pays.
const LARGE: u64 = 256;

impl WriteLock<'_> {
    /// Reclaims for a group that has had its share: from itself, and only failing that from others.
    pub(super) fn make_room_for(&self, group: Group) {
        let (due, now_ns) = (self.tables.control.reclaim_due_ns, self.instance.clock.now_ns());
        // Relaxed: only the lock's holder uses it.
        if self.resource_count() > LARGE && now_ns < due.load(Relaxed) {
            return;
        }
        let mut freed = self.reclaim(1, Some(group), &|_| false);
        if !self.has_share(group) {
            freed += self.reclaim(1, None, &|_| false);
        }
        if freed != 0 || !self.has_spare_state() {
            self.collect();
        }
        if (freed as u64) < self.resource_count() / LARGE {
            due.store(now_ns.saturating_add(SECOND_NS), Relaxed);
        }
    }

    /// Frees the longest-unused half of the idle resources, or `at_least` if that is more, so that
    /// the cost of the search is spread over many additions. Returns how many it freed.
    pub(super) fn reclaim(
        &self,
        at_least: usize,
        group: Option<Group>,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> usize {
        self.instance.review_calls();
        let core = &self.tables.core;
        let in_use = || {
            core.pinned_plans().filter_map(|plan| core.resource_of(plan)).collect::<HashSet<u32>>()
        };
        let may_go = |id: ResourceId| {
            let own = self.group_of(id.index);
            id != CATALOGUE && own != Group::NAMED && group.is_none_or(|group| group == own)
        };
        let busy = in_use();
        let mut idle: Vec<_> = all_resources(self.tables)
            .filter(|(id, plan)| {
                may_go(*id) && !busy.contains(&id.index) && self.is_at_rest(*id, *plan)
            })
            .filter(|(id, _)| name_of(self.tables, *id).is_some_and(|name| !is_wanted(&name)))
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

    /// Whether a new resource of the same name would do as well.
    fn is_at_rest(&self, id: ResourceId, plan: Plan) -> bool {
        let (core, now_ns) = (&self.tables.core, self.instance.clock.now_ns());
        let mut own_steps = core
            .steps_of(plan)
            .filter(|step| is_per_resource(core.rule_counts(core.info_of(*step)).identity));
        core.forced(id) == Force::Auto
            && own_steps.all(|step| core.is_at_rest(step, core.last_used_ns(id.index), now_ns))
    }
}
