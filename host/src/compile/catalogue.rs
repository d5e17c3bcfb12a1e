//! The rules of all sources, compiled: their identities, and which resources each one covers.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use resilience_core::Key;
use resilience_core::engine::Engine as Core;

use super::sources::{self, SourceText};
use crate::instance::Instance;
use crate::rules::{
    self, Format, Kind, Patterns, Rule, RuleError, Scope, System, Target, ValueError,
};
use crate::{Error, Fault};

/// One rule. A system rule makes one for each of its bounds.
pub(crate) struct Entry {
    pub(crate) rule: Rule,
    pub(crate) name: String,
    /// Finds the rule's state after a reload. Its lowest bit says whether each resource has its own.
    pub(crate) identity: u64,
    /// Stands for the identity and the wording together, so that bindings can cache the wording.
    pub(crate) id: u32,
    except: HashSet<String>,
}

pub(super) const fn is_per_resource(identity: u64) -> bool {
    identity & 1 != 0
}

impl Entry {
    pub(super) fn scope(&self) -> Option<&Scope> {
        scope_of(&self.rule)
    }

    pub(super) fn related(&self) -> Option<&str> {
        self.scope()?.related.as_deref()
    }

    pub(super) fn resources(&self) -> &[String] {
        match &self.rule.target {
            Target::Resources(names) => names,
            Target::Pattern(_) | Target::Inbound => &[],
        }
    }

    /// Whether it can cover a resource that it does not name.
    pub(super) fn is_general(&self) -> bool {
        !matches!(self.rule.target, Target::Resources(_))
    }
}

fn scope_of(rule: &Rule) -> Option<&Scope> {
    match &rule.kind {
        Kind::Limit(limit) => Some(&limit.scope),
        Kind::Bulkhead(bulkhead) => Some(&bulkhead.scope),
        _ => None,
    }
}

/// A rule, or each bound of a system rule as a rule of its own with the bound's name.
fn parts(rule: &Rule) -> Vec<(&'static str, Rule)> {
    let Kind::System(System { max_rate, max_in_flight, max_avg_time, max_cpu, max_load }) =
        rule.kind
    else {
        return vec![("", rule.clone())];
    };
    let none = System::default();
    let bounds = [
        ("max_rate", System { max_rate, ..none }),
        ("max_in_flight", System { max_in_flight, ..none }),
        ("max_avg_time", System { max_avg_time, ..none }),
        ("max_cpu", System { max_cpu, ..none }),
        ("max_load", System { max_load, ..none }),
    ];
    let set = bounds.into_iter().filter(|(_, bound)| *bound != none);
    set.map(|(part, bound)| (part, Rule { kind: Kind::System(bound), ..rule.clone() })).collect()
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
}

impl Source {
    pub(super) fn new(core: &Core<'_>, text: SourceText, rules: Vec<Rule>) -> Result<Self, Error> {
        let hash = |text: String| core.hash(Key::Bytes(text.as_bytes()));
        let mut ranks = HashMap::<u64, usize>::new();
        let mut namesakes = HashMap::<String, usize>::new();
        let mut entries = Vec::with_capacity(rules.len());
        for (part, rule) in rules.iter().flat_map(parts) {
            let covers = match &rule.target {
                Target::Resources(names) => {
                    let mut names: Vec<&str> = names.iter().map(String::as_str).collect();
                    names.sort_unstable();
                    names
                }
                Target::Pattern(pattern) => vec![pattern.as_str()],
                Target::Inbound => vec![part],
            };
            let (source, kind, scope) = (&text.name, rule.kind_name(), scope_of(&rule));
            let likeness = hash(match &rule.name {
                Some(name) => format!("{source:?} {kind} {name:?} {part}"),
                None => format!("{source:?} {kind} {covers:?} {scope:?}"),
            });
            let rank = *ranks.entry(likeness).and_modify(|rank| *rank += 1).or_default();
            let has_own_states = matches!(rule.target, Target::Pattern(_))
                && scope.is_none_or(|scope| scope.related.is_none());
            let identity = hash(format!("{likeness} {rank}")) & !1 | u64::from(has_own_states);
            let name =
                rule.name.clone().unwrap_or_else(|| default_name(kind, &covers, &mut namesakes));
            let id = (hash(format!("{identity} {name:?} {:?}", rule.message)) >> 32).max(1) as u32;
            let except = rule.except.iter().cloned().collect();
            entries.push(Entry { rule, name, identity, id, except });
        }
        let patterns = compile_patterns(&entries)
            .map_err(|error| RuleError::new(&text.name, None, error.to_string()))?;
        let inbound =
            (0..entries.len()).filter(|at| entries[*at].rule.target == Target::Inbound).collect();
        Ok(Self { text, rules, entries, patterns, inbound })
    }

    /// The entries that cover a resource without naming it, in their order.
    fn matching<'s>(&'s self, name: &'s str) -> impl Iterator<Item = &'s Entry> {
        let mut found = self.inbound.clone();
        if let Some((patterns, positions)) = &self.patterns {
            found.extend(patterns.matching(name).into_iter().map(|pattern| positions[pattern]));
        }
        found.sort_unstable();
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
fn default_name(kind: &str, covers: &[&str], namesakes: &mut HashMap<String, usize>) -> String {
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
    general: Vec<Position>,
}

impl Catalogue {
    pub(super) fn new(version: u64, sources: Vec<Arc<Source>>) -> Self {
        let (mut naming, mut measuring, mut general) =
            (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new(), Vec::new());
        for (source_at, source) in sources.iter().enumerate() {
            for (entry_at, entry) in source.entries.iter().enumerate() {
                let position = (source_at, entry_at);
                entry
                    .resources()
                    .iter()
                    .for_each(|name| naming.entry(name.clone()).or_default().push(position));
                entry.related().inspect(|name| {
                    measuring.entry((*name).to_owned()).or_default().push(position)
                });
                general.extend(entry.is_general().then_some(position));
            }
        }
        Self { version, sources, naming, measuring, general }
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

    pub(super) fn general(&self) -> impl Iterator<Item = &Entry> {
        self.entries_at(Some(&self.general))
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
        let compile = |text: SourceText| match kept
            .iter()
            .flat_map(|kept| &kept.sources)
            .find(|source| source.text == text)
        {
            Some(source) => Ok(source.clone()),
            None => {
                let rules = rules::parse(&text.toml, &text.name, Format::Toml)
                    .map_err(|_| Fault::Damaged)?
                    .rules;
                Source::new(self.core(), text, rules).map(Arc::new)
            }
        };
        let catalogue = Arc::new(Catalogue::new(
            version,
            texts.into_iter().map(compile).collect::<Result<_, _>>()?,
        ));
        self.catalogue.keep(&catalogue);
        Ok(catalogue)
    }
}
