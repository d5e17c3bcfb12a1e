//! The side of the engine that is off the call path: names, rule text, and turning rules into plans.
//!
//! All of it lives in the segment, so that any process can reload or add a resource. One writer
//! works at a time, and each change leaves the store usable if its writer is killed.

mod adopt;
mod bytes;
mod catalogue;
mod choice;
mod directory;
mod groups;
mod heap;
mod lock;
mod lower;
mod planner;
mod publish;
mod reclaim;
mod resources;
mod share;
mod sources;
mod steps;

pub(crate) use catalogue::{Catalogue, CatalogueCache};
pub(crate) use directory::{find, name_of};
pub(crate) use heap::used_words;
pub(crate) use lock::{WriteLock, free_lock_of};
pub(crate) use sources::SourceText;

use resilience_core::engine::{Plan, ResourceId};
use std::sync::atomic::Ordering::Acquire;

use crate::segment::Tables;

/// A resource that is never called. Its plan keeps what belongs to no one resource: the system
/// rules' steps, and the step of each pattern rule that its resources' steps are copied from.
pub(crate) const CATALOGUE: ResourceId = ResourceId::new(0, 0);

/// Every resource and its plan, the catalogue first.
pub(crate) fn all_resources<'a>(
    tables: &'a Tables<'_>,
) -> impl Iterator<Item = (ResourceId, Plan)> + 'a {
    (0..resources_used(tables)).filter_map(|index| tables.core.resource_at(index))
}

fn resources_used(tables: &Tables<'_>) -> u32 {
    // Acquire pairs with the Release that comes before a new index is used.
    tables.control.resources_used.load(Acquire).clamp(1, tables.names.len() as u64) as u32
}
