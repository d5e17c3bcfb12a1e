//! The rules of all sources, compiled: their identities, and which resources each one covers.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use resilience_core::Key;
use resilience_core::engine::Engine as Core;

use super::sources::{self, SourceText};
use crate::Error;
use crate::instance::Instance;
use crate::rules::{
    Identified, Kind, Patterns, Rule, RuleError, Scope, Target, ValueError, identify, predecessors,
    resource_of_pattern,
};

/// One rule. A system rule makes one for each of its bounds.
pub(crate) struct Entry {
    pub(crate) rule: Rule,
    pub(crate) name: String,
    /// Finds the rule's state after a reload. Its lowest bit says whether each resource has its own.
    pub(crate) identity: u64,
    /// Stands for the identity and the wording together, so that bindings can cache the wording.
    pub(crate) id: u32,
    /// The hash of its source's name.
    pub(super) source: u64,
    except: HashSet<String>,
}

pub(super) const fn is_per_resource(identity: u64) -> bool {
    identity & 1 != 0
}

impl Entry {
    pub(super) fn scope(&self) -> Option<&Scope> {
        self.rule.scope()
    }

    pub(super) fn related(&self) -> Option<&str> {
        self.scope()?.related.as_deref()
    }

    pub(super) fn resources(&self) -> &[String] {
        self.rule.target.names()
    }

    /// Whether it can cover a resource that it does not name.
    pub(super) fn is_general(&self) -> bool {
        !matches!(self.rule.target, Target::Resources(_))
    }
}

/// One source's rules.
pub(crate) struct Source {
    pub(crate) text: SourceText,
    pub(crate) rules: Vec<Rule>,
    pub(crate) entries: Vec<Entry>,
    /// The patterns, if there are any, and the position of each one's entry.
    patterns: Option<(Patterns, Vec<usize>)>,
    /// The positions of the entries that cover every inbound call.
    inbound: Vec<usize>,
    /// Whether some rules are told apart only by their order.
    has_twins: bool,
}

impl Source {
    pub(super) fn new(core: &Core<'_>, text: SourceText, rules: Vec<Rule>) -> Result<Self, Error> {
        let hash = |text: String| core.hash(Key::Bytes(text.as_bytes()));
        let source = hash(text.name.clone());
        let mut namesakes = HashMap::<String, usize>::new();
        let mut entries = Vec::with_capacity(rules.len());
        let identified = identify(&rules);
        let has_twins = identified.iter().any(Identified::is_twin);
        for Identified { rule, covers, identity, .. } in identified {
            let (kind, scope) = (rule.kind_name(), rule.scope());
            let has_own_states = matches!(rule.target, Target::Pattern(_))
                && scope.is_none_or(|scope| scope.related.is_none());
            let identity =
                hash(format!("{:?} {identity}", text.name)) & !1 | u64::from(has_own_states);
            let name =
                rule.name.clone().unwrap_or_else(|| default_name(kind, &covers, &mut namesakes));
            let id = (hash(format!("{identity} {name:?} {:?}", rule.message)) >> 32).max(1) as u32;
            let except = rule.except.iter().cloned().collect();
            entries.push(Entry { rule, name, identity, id, source, except });
        }
        let patterns = compile_patterns(&entries)
            .map_err(|error| RuleError::new(&text.name, None, error.to_string()))?;
        let inbound =
            (0..entries.len()).filter(|at| entries[*at].rule.target == Target::Inbound).collect();
        Ok(Self { text, rules, entries, patterns, inbound, has_twins })
    }

    /// Takes what it can from an `earlier` catalogue.
    pub(super) fn from_text(
        core: &Core<'_>,
        text: SourceText,
        earlier: Option<&Catalogue>,
    ) -> Result<Arc<Self>, Error> {
        let rules = match earlier.and_then(|earlier| earlier.source(&text.name)) {
            Some(source) if source.text == text => return Ok(source.clone()),
            Some(source) if source.text.toml == text.toml => source.rules.clone(),
            _ => crate::sources::parse(&text.toml)?,
        };
        Self::new(core, text, rules).map(Arc::new)
    }

    fn has_all_of(&self, other: &Self) -> bool {
        let own: HashSet<u64> = self.entries.iter().map(|entry| entry.identity).collect();
        other.entries.iter().all(|entry| own.contains(&entry.identity))
    }

    /// The entries that cover a resource without naming it, in their order.
    fn matching<'s>(&'s self, name: &'s str) -> impl Iterator<Item = &'s Entry> {
        let mut found = self.inbound.clone();
        if let Some((patterns, positions)) = &self.patterns {
            found.extend(patterns.matching(name).into_iter().map(|pattern| positions[pattern]));
            if name.starts_with('~') {
                found.extend(positions.iter().filter(|at| {
                    let target = &self.entries[**at].rule.target;
                    matches!(target, Target::Pattern(text) if resource_of_pattern(text) == name)
                }));
            }
        }
        found.sort_unstable();
        found.dedup();
        found
            .into_iter()
            .map(|at| &self.entries[at])
            .filter(move |entry| !entry.except.contains(name))
    }
}

fn compile_patterns(entries: &[Entry]) -> Result<Option<(Patterns, Vec<usize>)>, ValueError> {
    let (mut texts, mut positions) = (Vec::new(), Vec::new());
    for (at, entry) in entries.iter().enumerate() {
        if let Target::Pattern(text) = &entry.rule.target {
            texts.push(text.as_str());
            positions.push(at);
        }
    }
    if texts.is_empty() {
        return Ok(None);
    }
    Ok(Some((Patterns::new(&texts)?, positions)))
}

/// Such as `limit:search`, `limit:search#2`, `bulkhead:read+2` or `system:max_cpu`.
fn default_name(kind: &str, covers: &[String], namesakes: &mut HashMap<String, usize>) -> String {
    let first: String = covers.iter().take(1).flat_map(|name| name.chars()).take(100).collect();
    let name = match covers.len() {
        0 | 1 => format!("{kind}:{first}"),
        count => format!("{kind}:{first}+{}", count - 1),
    };
    match *namesakes.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1) {
        1 => name,
        count => format!("{name}#{count}"),
    }
}

/// A source's position, and an entry's within it.
type Position = (usize, usize);

/// Every source at one version.
pub(crate) struct Catalogue {
    pub(crate) version: u64,
    pub(crate) sources: Vec<Arc<Source>>,
    /// The entries that name each resource.
    naming: HashMap<String, Vec<Position>>,
    /// The entries that measure each resource for the sake of another.
    measuring: HashMap<String, Vec<Position>>,
}

impl Catalogue {
    pub(super) fn new(version: u64, sources: Vec<Arc<Source>>) -> Self {
        let (mut naming, mut measuring) =
            (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (source_at, source) in sources.iter().enumerate() {
            for (entry_at, entry) in source.entries.iter().enumerate() {
                let position = (source_at, entry_at);
                for name in entry.resources() {
                    naming.entry(name.clone()).or_default().push(position);
                }
                if let Some(name) = entry.related() {
                    measuring.entry(name.to_owned()).or_default().push(position);
                }
            }
        }
        Self { version, sources, naming, measuring }
    }

    /// Where rules are told apart only by their order, or one may have gained or lost a name: the
    /// identity that each has in `next`, if it is still there. Any other rule keeps its own.
    pub(super) fn successors(&self, next: &Self) -> HashMap<u64, Option<u64>> {
        let mut successors = HashMap::new();
        for after in &next.sources {
            let may_move = |before: &&Arc<Source>| {
                !Arc::ptr_eq(before, after)
                    && (before.has_twins || after.has_twins || !after.has_all_of(before))
            };
            let Some(before) = self.source(&after.text.name).filter(may_move) else { continue };
            successors.extend(before.entries.iter().map(|entry| (entry.identity, None)));
            let earlier = predecessors(&identify(&before.rules), &identify(&after.rules));
            for (entry, at) in after.entries.iter().zip(earlier) {
                successors.extend(at.map(|at| (before.entries[at].identity, Some(entry.identity))));
            }
        }
        successors
    }

    pub(crate) fn source(&self, name: &str) -> Option<&Arc<Source>> {
        self.sources.iter().find(|source| source.text.name == name)
    }

    pub(crate) fn texts(&self) -> impl Iterator<Item = &SourceText> {
        self.sources.iter().map(|source| &source.text)
    }

    pub(super) fn has_cluster_limit(&self) -> bool {
        let mut rules = self.sources.iter().flat_map(|source| &source.rules);
        rules.any(|rule| matches!(&rule.kind, Kind::Limit(limit) if limit.cluster))
    }

    pub(crate) fn rule_count(&self) -> usize {
        self.sources.iter().map(|source| source.rules.len()).sum()
    }

    fn entries_at<'c>(
        &'c self,
        positions: Option<&'c Vec<Position>>,
    ) -> impl Iterator<Item = &'c Entry> {
        positions
            .into_iter()
            .flatten()
            .map(|(source, entry)| &self.sources[*source].entries[*entry])
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.sources.iter().flat_map(|source| &source.entries)
    }

    /// The rules that cover a resource, those that name it first.
    pub(super) fn covering<'c>(&'c self, name: &'c str) -> impl Iterator<Item = &'c Entry> {
        let matching = self.sources.iter().flat_map(move |source| source.matching(name));
        self.entries_at(self.naming.get(name)).chain(matching)
    }

    pub(super) fn measuring(&self, name: &str) -> impl Iterator<Item = &Entry> {
        self.entries_at(self.measuring.get(name))
    }

    /// Whether a rule names the resource, which then exists for as long as the rule does.
    pub(super) fn names(&self, name: &str) -> bool {
        self.naming.contains_key(name) || self.measuring.contains_key(name)
    }
}

/// The catalogue that this process last compiled.
///
/// The mutex is only ever tried. A thread that finds it taken, as a forked child may for ever,
/// compiles a catalogue of its own.
#[derive(Default)]
pub(crate) struct CatalogueCache(Mutex<Option<Arc<Catalogue>>>);

impl CatalogueCache {
    pub(super) fn keep(&self, catalogue: &Arc<Catalogue>) {
        // The old one is dropped after the mutex is given up.
        drop(self.0.try_lock().map(|mut kept| kept.replace(catalogue.clone())));
    }
}

impl Instance {
    /// The rules now in force.
    pub(crate) fn current_catalogue(&self) -> Result<Arc<Catalogue>, Error> {
        self.check_open()?;
        let kept = self.catalogue.0.try_lock().ok().and_then(|kept| kept.clone());
        if let Some(kept) = kept.as_ref().filter(|kept| kept.version == self.core().version()) {
            return Ok(kept.clone());
        }
        let (version, texts) = sources::read(self.tables()).ok_or_else(|| self.unreadable())?;
        let compile = |text| Source::from_text(self.core(), text, kept.as_deref());
        let catalogue = Arc::new(Catalogue::new(
            version,
            texts.into_iter().map(compile).collect::<Result<_, _>>()?,
        ));
        self.catalogue.keep(&catalogue);
        Ok(catalogue)
    }
}
