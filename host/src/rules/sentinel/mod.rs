//! Translates the JSON rules of Sentinel and sentinel-golang.

mod entry;
mod flow;
mod guards;
mod json;
mod kind;
mod param;

use std::collections::BTreeSet;

use super::Format;
use super::document::{Node, Value, squash};
use super::error::{Fault, quoted, unknown};
use super::format::NO_RULES;
use super::model::{Rule, Target};
use super::validate::Checked;
use entry::Entry;

/// The resource of a default breaker.
const ANY_RESOURCE: &str = "*";
/// Each one lists every named resource, so a bound on them keeps the load linear.
const MAX_DEFAULT_BREAKERS: usize = 16;

pub(super) fn read(
    text: &str,
    origin: &str,
    stated: Format,
    found: &mut Checked,
) -> Result<(), Fault> {
    let root = json::parse(text)?;
    // The dashboard's HTTP API wraps its list as {"success": true, "data": [...]}.
    let root = root.get("success").and(root.get("data")).unwrap_or(&root);
    let sections = match &root.value {
        Value::Table(sections) if !kind::is_rule(root) => sections,
        _ => return read_list(root, origin, stated, found),
    };
    if sections.is_empty() {
        return Err(Fault::whole(NO_RULES));
    }
    for section in sections {
        let Some(kind) = kind::of_section(&section.key) else {
            if squash(&section.key).starts_with("gateway") {
                return Err(kind::gateway_refusal(section.line, &quoted(&section.key)));
            }
            let known = ["flow", "degrade", "system", "authority", "paramFlow", "isolation"];
            return Err(Fault::at(section.line, unknown("kind of rule", &section.key, &known)));
        };
        read_list(section, origin, kind, found)?;
    }
    Ok(())
}

fn read_list(list: &Node, origin: &str, stated: Format, found: &mut Checked) -> Result<(), Fault> {
    // The dashboard nests authority and parameter rules under `rule`.
    let nodes: Vec<&Node> =
        list.items().iter().map(|item| item.get("rule").unwrap_or(item)).collect();
    if nodes.is_empty() {
        return Ok(());
    }
    nodes.iter().try_for_each(|node| node.table().map(drop))?;
    let kind = kind::of_list(&nodes, stated, origin)?;
    json::note_unknown_fields(&nodes, &mut found.notes);
    let first = found.rules.len();
    for (index, node) in nodes.into_iter().enumerate() {
        // Clients write a whole list on one line, so the line alone would not find the rule.
        let place = |fault: Fault| Fault {
            cause: format!("{kind} rule {}: {}", index + 1, fault.cause),
            ..fault
        };
        let mut entry = Entry::new(node).map_err(place)?;
        if let Some(rule) = translate(&mut entry, kind).map_err(place)? {
            let name = rule.kind_name();
            let refuse =
                |flaw| Fault::at(node.line, format!("in the {name} rule that it becomes, {flaw}"));
            found.add(rule).map_err(refuse).map_err(place)?;
        }
        found.notes.extend(entry.notes.into_iter().map(place));
    }
    if kind == Format::Degrade {
        widen_default_breakers(&mut found.rules[first..])?;
    }
    Ok(())
}

fn translate(entry: &mut Entry<'_>, kind: Format) -> Result<Option<Rule>, Fault> {
    let settings = match kind {
        Format::System => return Ok(guards::system(entry)?.map(Rule::system)),
        Format::Degrade => guards::breaker(entry)?.into(),
        Format::Authority => guards::access(entry)?.into(),
        Format::ParamFlow => param::translate(entry)?,
        Format::Isolation => flow::isolation(entry)?.into(),
        _ => flow::translate(entry)?,
    };
    Ok(Some(Rule::new(entry.target()?, settings)))
}

/// Makes each breaker on `*` cover every resource that has no breaker of its own in the list.
fn widen_default_breakers(breakers: &mut [Rule]) -> Result<(), Fault> {
    let names = breakers.iter().flat_map(|breaker| breaker.target.names());
    let named: BTreeSet<String> = names.filter(|name| *name != ANY_RESOURCE).cloned().collect();
    let any = Target::from(ANY_RESOURCE);
    let defaults = breakers.iter_mut().filter(|breaker| breaker.target == any);
    for (index, breaker) in defaults.enumerate() {
        if index == MAX_DEFAULT_BREAKERS {
            let cause = format!("a list may have at most {MAX_DEFAULT_BREAKERS} breakers on `*`");
            return Err(Fault::whole(cause));
        }
        breaker.target = Target::pattern(".*");
        breaker.except = named.iter().cloned().collect();
    }
    Ok(())
}
