//! Counting resources by the pattern that made them, so that no pattern takes every place.
//!
//! The counts follow from the resources that exist, and are rebuilt with the index of names. Only
//! the holder of the writers' lock changes them, so they are Relaxed.

use std::sync::atomic::Ordering::Relaxed;

use resilience_core::Word;

use super::catalogue::{Catalogue, Entry};
use super::{CATALOGUE, WriteLock, all_resources};
use crate::rules::Target;
use crate::segment::GROUPS;

/// A group of at most this many resources may use the last of the arena and of a file system.
const FEW: u64 = 256;

/// Resources that are held to one share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Group(usize);

impl Group {
    /// Those that a rule names, which exist for as long as it does.
    pub(super) const NAMED: Self = Self(0);
    const NO_RULE: Self = Self(1);

    /// Patterns that cover a resource together make one group, so a catch-all merges no others.
    pub(super) fn of(catalogue: &Catalogue, name: &str, covering: &[&Entry]) -> Self {
        let patterns =
            covering.iter().filter(|entry| matches!(entry.rule.target, Target::Pattern(_)));
        match patterns.map(|entry| entry.identity >> 1).reduce(u64::wrapping_add) {
            _ if catalogue.names(name) => Self::NAMED,
            Some(identity) => Self(2 + identity as usize % (GROUPS - 2)),
            None => Self::NO_RULE,
        }
    }
}

fn add_one(count: &Word) {
    count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
}

impl WriteLock<'_> {
    pub(super) fn group_of(&self, index: u32) -> Group {
        let stored = self.tables.groups.get(index as usize).map(|word| word.load(Relaxed));
        Group(stored.unwrap_or(0) as usize % GROUPS)
    }

    pub(super) fn set_group(&self, index: u32, Group(group): Group) {
        self.tables.groups.get(index as usize).inspect(|word| word.store(group as u64, Relaxed));
    }

    pub(super) fn count_in(&self, Group(group): Group) {
        add_one(&self.tables.group_sizes[group]);
        add_one(self.tables.control.resource_count);
    }

    pub(super) fn recount_groups(&self) {
        let counts = self.tables.group_sizes.iter().chain([self.tables.control.resource_count]);
        counts.for_each(|count| count.store(0, Relaxed));
        for (id, _) in all_resources(self.tables).filter(|(id, _)| id.index != CATALOGUE.index) {
            self.count_in(self.group_of(id.index));
        }
    }

    pub(super) fn resource_count(&self) -> u64 {
        self.tables.control.resource_count.load(Relaxed)
    }

    /// Whether a group may have one more resource. Past the `resources` ceiling there is a reserve,
    /// of which a group gets three quarters of what it finds free, less what it has already.
    pub(super) fn has_share(&self, Group(group): Group) -> bool {
        let (capacities, size) =
            (self.tables.capacities, self.tables.group_sizes[group].load(Relaxed));
        let places = u64::from(capacities.resources + capacities.reserved_resources());
        let free = places.saturating_sub(self.resource_count());
        let is_within =
            free > capacities.reserved_resources().into() || free != 0 && size <= 3 * (free - 1);
        let has_memory = || self.has_free_place() || self.instance.segment.has_spare(0);
        is_within && (size < FEW || self.has_spare_state() && has_memory())
    }
}
