//! Which of a file's documents Spring would use, and in what order.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::placeholders::{Placeholders, environment};
use super::settings::is_ours;
use crate::rules::bounds::MAX_NAME_BYTES;
use crate::rules::document::{Node, squash};
use crate::rules::error::{Fault, quoted};

const CONDITION: &str = "spring.config.activate.onprofile";
const PLATFORM_CONDITION: &str = "spring.config.activate.oncloudplatform";
/// The condition's name before Spring Boot 2.4.
const OLD_CONDITION: &str = "spring.profiles";
const ACTIVE: &str = "spring.profiles.active";
const MAX_PROFILES: usize = 32;
const EXTENSIONS: [&str; 3] = ["properties", "yml", "yaml"];

/// The properties in force. Of two with one name, the later stands.
pub(super) fn select(
    documents: Vec<Vec<Node>>,
    origins: &[&str],
    notes: &mut Vec<Fault>,
) -> Result<Vec<Node>, Fault> {
    let conditions: Vec<_> = documents.iter().map(|nodes| Document::new(nodes)).collect();
    let active = active_profiles(&conditions, notes)?;
    notes.extend(unread_files(origins, &active).map(|file| {
        Fault::whole(format!("{} is not read; to use it, load it after this", quoted(&file))).slip()
    }));
    let mut ranks = Vec::new();
    for (document, nodes) in conditions.iter().zip(&documents) {
        let rank = document.rank(&active)?;
        if let Some(first) = nodes.iter().find(|node| rank.is_none() && is_ours(&node.key)) {
            let note = format!(
                "ignored this document, which is not active under the profile {}; \
                 SPRING_PROFILES_ACTIVE chooses another",
                quoted(&active.join(","))
            );
            notes.push(Fault::at(first.line, note));
        }
        for import in document.get("spring.config.import").iter().filter(|_| rank.is_some()) {
            notes.push(import.fault("is not followed"));
        }
        ranks.push(rank);
    }
    let mut chosen: Vec<_> = ranks.into_iter().zip(documents).filter(|d| d.0.is_some()).collect();
    chosen.sort_by_key(|(rank, _)| *rank);
    Ok(chosen.into_iter().flat_map(|(_, nodes)| nodes).collect())
}

struct Document<'a> {
    nodes: &'a [Node],
    /// Spring's own properties that have a value. A list's items are under the list's name.
    spring: HashMap<String, Vec<&'a Node>>,
}

impl<'a> Document<'a> {
    fn new(nodes: &'a [Node]) -> Self {
        let mut spring = HashMap::<String, Vec<_>>::new();
        for node in nodes.iter().filter(|node| node.scalar() != Some("")) {
            let name = squash(node.key.split('[').next().unwrap_or_default());
            if name.starts_with("spring.profiles") || name.starts_with("spring.config.") {
                let items = spring.entry(name).or_default();
                if !node.key.ends_with(']') {
                    items.clear();
                }
                items.push(node);
            }
        }
        Self { nodes, spring }
    }

    fn get(&self, name: &str) -> &[&'a Node] {
        self.spring.get(name).map_or(&[], Vec::as_slice)
    }

    fn is_unconditional(&self) -> bool {
        [CONDITION, PLATFORM_CONDITION, OLD_CONDITION].iter().all(|name| self.get(name).is_empty())
    }

    /// `None` if it is not active. Before Spring Boot 2.4 a profile's document outranked the plain
    /// ones and those of earlier profiles, wherever it stood. Since then only the order counts.
    fn rank(&self, active: &[String]) -> Result<Option<usize>, Fault> {
        let holds = |name, active| {
            let mut any = self.get(name).is_empty();
            for node in self.get(name) {
                for expression in node.scalar().unwrap_or_default().split(',') {
                    let wrong = || node.mismatch("profiles joined by &, | and !");
                    any |= evaluate(expression, active).ok_or_else(wrong)?;
                }
            }
            Ok(any)
        };
        let is_active = holds(CONDITION, active)? && holds(OLD_CONDITION, active)?;
        if !is_active || !self.get(PLATFORM_CONDITION).is_empty() {
            return Ok(None);
        }
        if self.get(OLD_CONDITION).is_empty() {
            return Ok(Some(0));
        }
        let last = active.chunks(1).rposition(|one| holds(OLD_CONDITION, one).unwrap_or(false));
        Ok(Some(1 + last.unwrap_or(0)))
    }
}

fn active_profiles(
    documents: &[Document<'_>],
    notes: &mut Vec<Fault>,
) -> Result<Vec<String>, Fault> {
    let plain = || documents.iter().filter(|document| document.is_unconditional());
    let mut placeholders = Placeholders::new(plain().flat_map(|document| document.nodes));
    let mut names = |nodes: &[&Node]| -> Vec<String> {
        nodes.iter().flat_map(|node| split(&placeholders.fill(node, notes))).collect()
    };
    let last = |name: &str| {
        plain().map(|document| document.get(name)).rfind(|nodes| !nodes.is_empty()).unwrap_or(&[])
    };
    let mut waiting = names(last("spring.profiles.include"));
    waiting.extend(environment(ACTIVE).map_or_else(|| names(last(ACTIVE)), |(_, set)| split(&set)));
    if waiting.is_empty() {
        waiting = names(last("spring.profiles.default"));
    }
    if waiting.is_empty() {
        waiting.push("default".into());
    }
    waiting.reverse();
    let mut active = Vec::new();
    while let Some(profile) = waiting.pop() {
        if active.contains(&profile) {
            continue;
        }
        if active.len() == MAX_PROFILES {
            return Err(Fault::whole(format!("at most {MAX_PROFILES} profiles may be active")));
        }
        let mut more = names(last(&format!("spring.profiles.group.{}", squash(&profile))));
        for document in documents {
            if document.get(OLD_CONDITION).iter().any(|node| node.scalar() == Some(&profile)) {
                more.extend(names(document.get("spring.profiles.include")));
            }
        }
        waiting.extend(more.into_iter().rev());
        active.push(profile);
    }
    Ok(active)
}

/// The files of active profiles that lie beside those that were given, and are not among them.
fn unread_files(origins: &[&str], active: &[String]) -> impl Iterator<Item = String> {
    let mut files = BTreeSet::new();
    for origin in origins.iter().map(Path::new) {
        let stem = origin.file_stem().unwrap_or_default().to_string_lossy();
        for (profile, extension) in active.iter().flat_map(|it| EXTENSIONS.map(|end| (it, end))) {
            files.insert(origin.with_file_name(format!("{stem}-{profile}.{extension}")));
        }
    }
    files.retain(|file| !origins.iter().any(|origin| file == Path::new(origin)) && file.is_file());
    files.into_iter().map(|file| file.to_string_lossy().into_owned())
}

/// One name more than may be active is enough to refuse.
fn split(list: &str) -> Vec<String> {
    let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
    names.take(MAX_PROFILES + 1).map(str::to_owned).collect()
}

/// Such as `prod & (eu | !us)`. `None` if it is malformed.
fn evaluate(mut expression: &str, active: &[String]) -> Option<bool> {
    if expression.len() > MAX_NAME_BYTES {
        return None;
    }
    joined(&mut expression, active).filter(|_| expression.trim().is_empty())
}

fn take(rest: &mut &str, mark: char) -> bool {
    rest.trim_start().strip_prefix(mark).map(|after| *rest = after).is_some()
}

/// As in Spring, `&` and `|` do not mix without parentheses.
fn joined(rest: &mut &str, active: &[String]) -> Option<bool> {
    let mut value = operand(rest, active)?;
    let is_and = rest.trim_start().starts_with('&');
    while take(rest, if is_and { '&' } else { '|' }) {
        let next = operand(rest, active)?;
        value = if is_and { value && next } else { value || next };
    }
    Some(value)
}

fn operand(rest: &mut &str, active: &[String]) -> Option<bool> {
    if take(rest, '!') {
        return operand(rest, active).map(|value| !value);
    }
    if take(rest, '(') {
        return joined(rest, active).filter(|_| take(rest, ')'));
    }
    let (name, after) = rest.split_at(rest.find(['&', '|', '!', '(', ')']).unwrap_or(rest.len()));
    *rest = after;
    let name = Some(name.trim()).filter(|name| !name.is_empty())?;
    Some(active.iter().any(|profile| profile == name))
}
