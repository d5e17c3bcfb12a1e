//! What processes have declared for one source, and which of it ranks highest.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use resilience_core::Key;
use resilience_core::engine::Engine as Core;
use serde_json::{Value, json};

use super::draft::merged;
use super::published::{Overridden, Publication, Published};
use crate::Error;
use crate::rules::Rule;
use crate::segment::Fingerprint;

/// How many files are remembered after the last process that declared them has gone.
const REMEMBERED_FILES: usize = 64;

/// The text of each file of a set, or of rules that came from no file, in our TOML.
pub(super) type Files = Vec<Arc<str>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Declarations {
    /// Each set, under the id that its processes show in the table of owners.
    pub(super) sets: Vec<(u32, Files)>,
    /// The digests of files, in the order in which they were first seen.
    pub(super) seen: Vec<u64>,
    /// A digest of the sets that the rules in force were made from. Zero if they were not.
    pub(super) basis: u64,
    pub(crate) load: Option<Load>,
    pub(crate) published: Option<Published>,
}

/// A load that is in force.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    /// The digests of the sets that were living when it was made. It lasts while one of them does.
    pub(super) outranks: Vec<u64>,
    /// The set that it outranks in the segment that this one succeeded, whose processes still run.
    pub(super) inherited: Option<Fingerprint>,
}

pub(super) fn digest(core: &Core<'_>, toml: &str) -> u64 {
    core.hash(Key::Bytes(toml.as_bytes()))
}

/// One digest, never zero, for several in order. It allocates nothing.
pub(super) fn combined(core: &Core<'_>, digests: impl Iterator<Item = u64>) -> u64 {
    digests.fold(1, |sum, digest| core.hash(Key::Unsigned(sum.rotate_left(17) ^ digest)))
}

pub(super) fn set_digest(core: &Core<'_>, files: &Files) -> u64 {
    combined(core, files.iter().map(|toml| digest(core, toml)))
}

impl Declarations {
    pub(super) fn set(&self, id: u32) -> Option<&Files> {
        self.sets.iter().find(|(other, _)| *other == id).map(|(_, files)| files)
    }

    /// The different sets that `living` processes declared, the one with the newest file first.
    pub(super) fn ranked(&self, core: &Core<'_>, living: &[u32]) -> Vec<&Files> {
        let sets = self.sets.iter().filter(|(id, _)| living.contains(id));
        let mut sets: Vec<&Files> = sets.map(|(_, files)| files).collect();
        sets.sort_by_cached_key(|files| {
            let digests = files.iter().map(|toml| digest(core, toml));
            let mut ages: Vec<_> =
                digests.map(|digest| self.seen.iter().position(|seen| *seen == digest)).collect();
            ages.sort_unstable_by_key(|position| Reverse(*position));
            Reverse(ages)
        });
        sets.dedup();
        sets
    }

    /// A digest of the sets that `living` processes declared.
    pub(crate) fn release(&self, core: &Core<'_>, living: &[u32]) -> u64 {
        combined(core, self.ranked(core, living).iter().map(|files| set_digest(core, files)))
    }

    /// The rules that follow from those sets, if there are any, whatever has been loaded.
    pub(crate) fn rules(
        &self,
        core: &Core<'_>,
        living: &[u32],
    ) -> Result<Option<Vec<Rule>>, Error> {
        let sets = self.ranked(core, living);
        (!sets.is_empty()).then(|| super::parse(&merged(&sets)?)).transpose()
    }

    /// Makes a file the newest. That is a changed set, which ends a load.
    pub(super) fn put_first(&mut self, digest: u64) {
        self.seen.retain(|seen| *seen != digest);
        self.seen.push(digest);
        (self.load, self.basis) = (None, 0);
    }

    pub(super) fn forget_all_but(&mut self, core: &Core<'_>, living: &[u32]) {
        self.sets.retain(|(id, _)| living.contains(id));
        let files = self.sets.iter().flat_map(|(_, files)| files);
        let kept: HashSet<u64> = files.map(|toml| digest(core, toml)).collect();
        let mut excess = self.seen.len().saturating_sub(kept.len() + REMEMBERED_FILES);
        self.seen.retain(|seen| {
            let is_forgotten = excess != 0 && !kept.contains(seen);
            excess -= usize::from(is_forgotten);
            !is_forgotten
        });
    }

    pub(crate) fn processes(&self, members: impl Iterator<Item = u32>) -> usize {
        members.filter(|id| self.set(*id).is_some()).count()
    }

    /// Whether a process has ever declared rules for the source.
    pub(crate) fn is_used(&self) -> bool {
        !self.seen.is_empty()
    }

    /// As JSON. Text that is also `in_force`, as it mostly is, is not stored twice.
    pub(crate) fn encode(&self, in_force: &str) -> String {
        let set = |(id, files): &(u32, Files)| {
            let files = files.iter().map(|toml| Some(&**toml).filter(|toml| *toml != in_force));
            json!([id, files.collect::<Vec<_>>()])
        };
        let load = self
            .load
            .as_ref()
            .map(|load| json!([load.outranks, load.inherited.map(|set| [set.seed, set.digest])]));
        let published = self.published.iter().map(|Published { toml, publication, overridden }| {
            let toml = Some(toml).filter(|toml| *toml != in_force);
            json!([toml, publication.adds, publication.id, overridden])
        });
        let parts =
            [self.sets.iter().map(set).collect(), json!(self.seen), json!(self.basis), json!(load)];
        parts.into_iter().chain(published).collect::<Value>().to_string()
    }

    pub(crate) fn decode(text: &str, in_force: &str) -> Option<Self> {
        type Sets = Vec<(u32, Vec<Option<String>>)>;
        type StoredLoad = Option<(Vec<u64>, Option<(u64, u64)>)>;
        type StoredPublished = Option<(Option<String>, bool, u64, Option<Overridden>)>;
        let mut parts: Vec<Value> = serde_json::from_str(text).ok()?;
        parts.resize(5, Value::Null);
        let (sets, seen, basis, load, published): (Sets, _, _, StoredLoad, StoredPublished) =
            serde_json::from_value(parts.into()).ok()?;
        let file = |toml: Option<String>| toml.as_deref().unwrap_or(in_force).into();
        Some(Self {
            sets: sets
                .into_iter()
                .map(|(id, set)| (id, set.into_iter().map(file).collect()))
                .collect(),
            seen,
            basis,
            load: load.map(|(outranks, inherited)| Load {
                outranks,
                inherited: inherited.map(|(seed, digest)| Fingerprint { seed, digest }),
            }),
            published: published.map(|(toml, adds, id, overridden)| Published {
                toml: toml.unwrap_or_else(|| in_force.to_owned()),
                publication: Publication { adds, id },
                overridden,
            }),
        })
    }
}
