//! Resources by name. Finding one takes no lock.
//!
//! The index only says where to look: a match counts once the resource and its name confirm it,
//! and a miss once it is repeated under the lock. Its words are therefore Relaxed.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use resilience_core::engine::ResourceId;
use resilience_core::{Key, Word};

use super::{WriteLock, all_resources, bytes};
use crate::segment::{NAME_WORDS, Tables};

/// An entry holds the top of the name's hash above the resource's index, which is never zero.
const INDEX: u64 = u32::MAX as u64;

fn probes<'a>(tables: &Tables<'a>, name: &str) -> (u64, impl Iterator<Item = &'a Word> + use<'a>) {
    let hash = tables.core.hash(Key::Bytes(name.as_bytes()));
    let (before, after) = tables.index.split_at((hash >> 1) as usize % tables.index.len());
    (hash & !INDEX, after.iter().chain(before))
}

/// Reads the name of the resource at `index`, if one stays there throughout.
fn read_name<T>(
    tables: &Tables<'_>,
    index: u32,
    read: impl FnOnce(&[Word; NAME_WORDS]) -> Option<T>,
) -> Option<(ResourceId, T)> {
    let (id, _) = tables.core.resource_at(index)?;
    let result = read(tables.names.get(index as usize)?)?;
    // Pairs with the fence that comes before a retired resource's name is overwritten.
    fence(SeqCst);
    (tables.core.resource_at(index)?.0 == id).then_some((id, result))
}

pub(crate) fn find(tables: &Tables<'_>, name: &str) -> Option<ResourceId> {
    let (tag, probes) = probes(tables, name);
    let entries = probes.map(|word| word.load(Relaxed)).take_while(|entry| *entry != 0);
    let mut candidates = entries.filter(|entry| entry & !INDEX == tag);
    let is_named = |words: &[Word; NAME_WORDS]| bytes::equals(words, name.as_bytes()).then_some(());
    candidates.find_map(|entry| read_name(tables, entry as u32, is_named)).map(|(id, ())| id)
}

pub(crate) fn name_of(tables: &Tables<'_>, id: ResourceId) -> Option<String> {
    let (found, name) =
        read_name(tables, id.index, |words| String::from_utf8(bytes::read(words)?).ok())?;
    (found == id && id != super::CATALOGUE).then_some(name)
}

impl WriteLock<'_> {
    /// Runs a change of the set of resources. If it fails, or its writer dies, the next writer
    /// rebuilds the index from the resources that exist.
    pub(super) fn with_index<T, E>(&self, change: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        // SeqCst: the mark is set before the change's first store, and cleared after its last.
        if self.tables.control.index_is_dirty.swap(1, SeqCst) != 0 {
            self.rebuild_index();
        }
        change().inspect(|_| self.tables.control.index_is_dirty.store(0, SeqCst))
    }

    pub(super) fn rebuild_index(&self) {
        self.tables.index.iter().for_each(|word| word.store(0, Relaxed));
        for (id, _) in all_resources(self.tables) {
            name_of(self.tables, id).inspect(|name| self.enter_name(id.index, name));
        }
        self.recount_groups();
    }

    /// Names a free index, which takes effect when a plan is installed or published there.
    pub(super) fn name_resource(&self, index: u32, name: &str) {
        if let Some(words) = self.tables.names.get(index as usize) {
            bytes::write(words, name.as_bytes());
            self.enter_name(index, name);
        }
    }

    fn enter_name(&self, index: u32, name: &str) {
        let (tag, mut probes) = probes(self.tables, name);
        probes
            .find(|word| word.load(Relaxed) == 0)
            .inspect(|word| word.store(tag | u64::from(index), Relaxed));
    }
}
