//! What one version of the rules says of routes.

use std::collections::{BTreeMap, BTreeSet};

use super::Mark;
use super::name::{METHODS, is_route, is_route_pattern, split, widened};
use super::tree::Tree;
use crate::rules::Audience;
use crate::rules::{Patterns, Per, Rule, Target, resource_of_pattern};

#[derive(Default)]
pub(super) struct Table {
    /// By their paths: the routes of the tree, and those that a router has given.
    pub(super) routes: BTreeMap<String, Route>,
    /// The routes that a rule, an exemption or a mark names.
    pub(super) tree: Tree,
    /// The paths in the tree that end in a slash, by what stands before it.
    pub(super) subtrees: BTreeMap<String, String>,
    /// The names that rules have as their entrance.
    pub(super) entrances: BTreeSet<String>,
    /// For each pattern, the resource that stands for all of its routes.
    pub(super) pattern_resources: Vec<String>,
    for_names: Option<Patterns>,
    pub(super) for_paths: Option<Patterns>,
    /// Whether any rule needs to know a request's route.
    pub(super) has_route_rules: bool,
    pub(super) needs_keys: bool,
}

/// The names of one path.
pub(super) struct Route(pub(super) Vec<Spelling>);

#[derive(Default)]
pub(super) struct Spelling {
    pub(super) name: String,
    pub(super) is_named: bool,
    pub(super) is_exempt: bool,
    pub(super) mark: Option<Mark>,
    /// The positions of the patterns that match it, and of those that have it in `except`.
    pub(super) patterns: Vec<usize>,
    pub(super) excepted_from: Vec<usize>,
}

impl Spelling {
    /// Whether somebody wrote this name, which shows that a router has such a route.
    pub(super) fn is_written(&self) -> bool {
        self.is_named
            || self.is_exempt
            || self.mark == Some(Mark::GuardedInside)
            || !self.excepted_from.is_empty()
    }
}

impl Table {
    pub(super) fn new(rules: &[Rule], exempt: &[String]) -> Self {
        let (mut named, mut patterns) = (Vec::new(), BTreeSet::new());
        let inbound = || rules.iter().filter(|rule| rule.audience == Audience::All);
        for rule in inbound() {
            match &rule.target {
                Target::Resources(names) => named.extend(names),
                Target::Pattern(text) if is_route_pattern(text) => {
                    patterns.insert((text.as_str(), &rule.except));
                }
                Target::Pattern(_) | Target::Inbound => {}
            }
        }
        let scopes = || inbound().filter_map(Rule::scope);
        let entrances = || rules.iter().filter_map(|rule| rule.scope()?.entrance.as_ref());
        named.extend(entrances());
        named.retain(|name| is_route(name) || *name == super::UNROUTED);

        let compile = |texts: &[&str]| Patterns::new(texts).ok().filter(|_| !texts.is_empty());
        let texts = Vec::from_iter(patterns.iter().map(|(text, _)| *text));
        let wide = Vec::from_iter(texts.iter().map(|text| widened(text)));
        let mut table = Self {
            entrances: entrances().cloned().collect(),
            pattern_resources: texts.iter().map(|text| resource_of_pattern(text)).collect(),
            for_names: compile(&texts),
            // Widening breaks a pattern whose braces were not a parameter's.
            for_paths: compile(&Vec::from_iter(wide.iter().map(String::as_str)))
                .or_else(|| compile(&texts)),
            has_route_rules: !texts.is_empty() || named.iter().any(|name| is_route(name)),
            needs_keys: scopes().any(|scope| matches!(scope.per, Some(Per::Key(_)))),
            ..Self::default()
        };
        for name in named {
            table.write(name).is_named = true;
        }
        for name in exempt {
            table.write(name).is_exempt = true;
        }
        for (at, (_, except)) in patterns.iter().enumerate() {
            except.iter().for_each(|name| table.write(name).excepted_from.push(at));
        }
        table
    }

    /// Puts a name into the tree.
    pub(super) fn write(&mut self, name: &str) -> &mut Spelling {
        let (path, new) = (split(name).1, self.spelling(name.to_owned()));
        self.tree.insert(path);
        if let Some(stem) = path.strip_suffix('/').filter(|stem| stem.contains('/')) {
            self.subtrees.insert(stem.to_owned(), path.to_owned());
        }
        let Route(spellings) = self.keep(path);
        let at = spellings.iter().position(|known| known.name == name).unwrap_or_else(|| {
            spellings.push(new);
            spellings.len() - 1
        });
        &mut spellings[at]
    }

    /// Makes sure that the table has a path, with each of its names that a pattern matches.
    pub(super) fn keep(&mut self, path: &str) -> &mut Route {
        let mut spellings = Vec::new();
        if !self.routes.contains_key(path) {
            let methods = METHODS.iter().filter(|_| is_route(path));
            let names = [path.to_owned()].into_iter().chain(methods.map(|m| format!("{m} {path}")));
            spellings.extend(names.map(|name| self.spelling(name)));
            spellings.retain(|spelling| !spelling.patterns.is_empty());
        }
        self.routes.entry(path.to_owned()).or_insert(Route(spellings))
    }

    fn spelling(&self, name: String) -> Spelling {
        let patterns = self.for_names.as_ref().map(|all| all.matching(&name)).unwrap_or_default();
        Spelling { name, patterns, ..Spelling::default() }
    }
}
