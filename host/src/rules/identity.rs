//! What makes two rules of one source the same rule, and what follows for whole sets.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{Kind, Rule, System, Target};

/// A rule, or one bound of a system rule as a rule of its own.
pub(crate) struct Identified {
    pub(crate) rule: Rule,
    /// Its resources in order, its pattern, or the bound's name.
    pub(crate) covers: Vec<String>,
    /// The same for every version of the rule. Only rules with no name can share one.
    likeness: String,
    /// Its likeness, and its position among the rules of its set that share that.
    pub(crate) identity: String,
}

impl Identified {
    /// Whether an earlier rule of its set is like it.
    pub(crate) fn is_twin(&self) -> bool {
        !self.identity.ends_with(" 0")
    }

    fn without_name(&self) -> String {
        format!("{:?} {:?}", self.rule.target, self.rule.kind)
    }
}

fn parts(rule: &Rule) -> Vec<(&'static str, Rule)> {
    let Kind::System(System { max_rate, max_in_flight, auto, max_avg_time, max_cpu, max_load }) =
        rule.kind
    else {
        return vec![("", rule.clone())];
    };
    let none = System::default();
    let bounds = [
        ("max_rate", System { max_rate, ..none }),
        ("max_in_flight", System { max_in_flight, auto, ..none }),
        ("max_avg_time", System { max_avg_time, ..none }),
        ("max_cpu", System { max_cpu, ..none }),
        ("max_load", System { max_load, ..none }),
    ];
    let set = bounds.into_iter().filter(|(_, bound)| *bound != none);
    set.map(|(part, bound)| (part, Rule { kind: Kind::System(bound), ..rule.clone() })).collect()
}

pub(crate) fn identify(rules: &[Rule]) -> Vec<Identified> {
    let mut ranks = HashMap::<String, usize>::new();
    let identify = |(part, rule): (&str, Rule)| {
        let mut covers = match &rule.target {
            Target::Resources(names) => names.clone(),
            Target::Pattern(pattern) => vec![pattern.clone()],
            Target::Inbound => vec![part.to_owned()],
        };
        covers.sort_unstable();
        let likeness = match &rule.name {
            Some(name) => format!("{} {name:?} {part}", rule.kind_name()),
            None => format!("{} {covers:?} {:?}", rule.kind_name(), rule.scope()),
        };
        let rank = *ranks.entry(likeness.clone()).and_modify(|rank| *rank += 1).or_default();
        Identified { rule, covers, identity: format!("{likeness} {rank}"), likeness }
    };
    rules.iter().flat_map(parts).map(identify).collect()
}

/// For each rule `after` a reload, the position of the one `before` whose state it keeps. Among rules
/// that are alike, equal ones pair first, then limits of one period, and then the rest in order. Last
/// come rules that have only gained or lost a name.
pub(crate) fn predecessors(before: &[Identified], after: &[Identified]) -> Vec<Option<usize>> {
    let period = |rule: &Rule| match &rule.kind {
        Kind::Limit(limit) => format!("{:?}", limit.rate.period),
        _ => String::new(),
    };
    let marks: [&dyn Fn(&Rule) -> String; 3] =
        [&|rule| format!("{:?}", rule.kind), &period, &|_| String::new()];
    let (mut found, mut is_taken) = (vec![None; after.len()], vec![false; before.len()]);
    for mark in marks {
        let mut free = HashMap::<_, VecDeque<usize>>::new();
        for (at, part) in before.iter().enumerate().filter(|(at, _)| !is_taken[*at]) {
            free.entry((&part.likeness, mark(&part.rule))).or_default().push_back(at);
        }
        for (part, found) in after.iter().zip(&mut found).filter(|(_, found)| found.is_none()) {
            *found =
                free.get_mut(&(&part.likeness, mark(&part.rule))).and_then(VecDeque::pop_front);
            found.inspect(|at| is_taken[*at] = true);
        }
    }
    let mut free = HashMap::<_, VecDeque<usize>>::new();
    for (at, part) in before.iter().enumerate().filter(|(at, _)| !is_taken[*at]) {
        free.entry((part.rule.name.is_some(), part.without_name())).or_default().push_back(at);
    }
    for (part, found) in after.iter().zip(&mut found).filter(|(_, found)| found.is_none()) {
        // A fleet knows a limit by its name.
        if !free.is_empty() && !matches!(&part.rule.kind, Kind::Limit(limit) if limit.cluster) {
            let counterparts = free.get_mut(&(part.rule.name.is_none(), part.without_name()));
            *found = counterparts.and_then(VecDeque::pop_front);
        }
    }
    found
}

/// The rules of `older` that `newer` has no version of, and whose names it leaves free.
pub(crate) fn not_replaced(older: &[Rule], newer: &[Rule]) -> Vec<Rule> {
    let parts = identify(older);
    let taken: HashSet<_> = predecessors(&parts, &identify(newer)).into_iter().flatten().collect();
    let names: HashSet<&String> = newer.iter().flat_map(|rule| &rule.name).collect();
    let named =
        older.iter().filter(|rule| rule.name.as_ref().is_some_and(|name| !names.contains(name)));
    let unnamed = (parts.into_iter().enumerate())
        .filter(|(at, part)| part.rule.name.is_none() && !taken.contains(at));
    named.cloned().chain(unnamed.map(|(_, part)| part.rule)).collect()
}

/// What replacing one set of rules by another does to a rule.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "they are few, and only shown")]
pub enum Difference {
    /// It is new, and starts afresh.
    Added(Rule),
    /// Its settings change, and it keeps its state.
    Changed {
        /// The rule as it was.
        before: Rule,
        /// The rule as it becomes.
        after: Rule,
    },
    /// It goes, and its state with it.
    Removed(Rule),
}

/// The rules that differ between two sets. Each bound of a system rule counts as a rule.
pub fn differences(before: &[Rule], after: &[Rule]) -> Vec<Difference> {
    let (before, after) = (identify(before), identify(after));
    let earlier = predecessors(&before, &after);
    let differing =
        after.iter().zip(&earlier).filter_map(|(part, at)| match at.map(|at| &before[at].rule) {
            None => Some(Difference::Added(part.rule.clone())),
            Some(rule) if *rule == part.rule => None,
            Some(rule) => {
                Some(Difference::Changed { before: rule.clone(), after: part.rule.clone() })
            }
        });
    let kept: HashSet<&usize> = earlier.iter().flatten().collect();
    let removed = before.iter().enumerate().filter(|(at, _)| !kept.contains(at));
    differing.chain(removed.map(|(_, part)| Difference::Removed(part.rule.clone()))).collect()
}
