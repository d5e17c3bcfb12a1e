//! Tells which kind of rule a list holds, which Sentinel does not write in the file.

use std::path::Path;

use super::json::GATEWAY_FIELDS;
use crate::rules::Format;
use crate::rules::document::{Node, squash};
use crate::rules::error::Fault;

/// Fields that give a kind away. The first row that matches decides.
const MARKS: [(Format, &str); 5] = [
    (Format::ParamFlow, "paramIdx paramIndex paramKey paramFlowItemList specificItems"),
    (
        Format::Degrade,
        "timeWindow retryTimeoutMs slowRatioThreshold minRequestAmount maxAllowedRtMs",
    ),
    (Format::System, "qps maxThread avgRt highestSystemLoad highestCpuUsage triggerCount"),
    (
        Format::Flow,
        "refResource warmUpPeriodSec tokenCalculateStrategy relationStrategy statIntervalInMs",
    ),
    (Format::Isolation, "metricType"),
];

const HOW_TO_NAME: &str = "put the kind in the file's name (flow, degrade, authority, param-flow, isolation), \
    give it as the format, or wrap the list as {\"flow\": [...]}";

fn find<'a>(rule: &'a Node, fields: &str) -> Option<&'a Node> {
    fields.split(' ').find_map(|field| rule.get(field))
}

/// The kind that a rule's fields give away, and the field that does.
fn mark(rule: &Node) -> Option<(Format, &Node)> {
    MARKS.iter().find_map(|(kind, fields)| Some((*kind, find(rule, fields)?)))
}

/// Whether an object is one rule, as opposed to lists of them.
pub(super) fn is_rule(object: &Node) -> bool {
    find(object, "resource rule apiName").is_some() || mark(object).is_some()
}

/// The kind that a key of the top-level object stands for.
pub(super) fn of_section(key: &str) -> Option<Format> {
    let key = squash(key);
    Some(match key.trim_end_matches('s').trim_end_matches("rule") {
        "flow" => Format::Flow,
        "degrade" | "circuitbreaker" => Format::Degrade,
        "system" => Format::System,
        "authority" => Format::Authority,
        "paramflow" | "hotspot" => Format::ParamFlow,
        "isolation" => Format::Isolation,
        _ => return None,
    })
}

pub(super) fn gateway_refusal(line: usize, evidence: &str) -> Fault {
    let cause = format!(
        "{evidence} marks Sentinel gateway rules, which are not supported; write a limit with \
         `per = \"key\"` and pass the header, address or parameter as the call's key"
    );
    Fault::at(line, cause)
}

/// Settles the kind: by the caller's word, then the fields, then the file's name.
pub(super) fn of_list(rules: &[&Node], stated: Format, origin: &str) -> Result<Format, Fault> {
    if let Some(field) = rules.iter().find_map(|rule| find(rule, GATEWAY_FIELDS)) {
        return Err(gateway_refusal(field.line, &format!("`{}`", field.key)));
    }
    let mut settled = Some(stated).filter(|kind| *kind != Format::Sentinel);
    for (kind, field) in rules.iter().filter_map(|rule| mark(rule)) {
        let expected = *settled.get_or_insert(kind);
        if kind != expected {
            return Err(field.fault(format!(
                "belongs to {kind} rules, but this is a list of {expected} rules; keep one kind \
                 in a list, as in {{\"flow\": [...], \"degrade\": [...]}}"
            )));
        }
    }
    settled.map_or_else(|| without_marks(rules, origin), Ok)
}

/// Whether a rule with no count names callers. With `default` it is more likely a flow rule that
/// lost its count, and as an allow list it would refuse everyone.
fn looks_like_authority(rule: &Node) -> bool {
    let callers = rule.get("limitApp").and_then(Node::scalar);
    callers.is_some_and(|callers| callers != "default")
        || rule.get("strategy").and_then(Node::scalar) == Some("1")
}

fn without_marks(rules: &[&Node], origin: &str) -> Result<Format, Fault> {
    let any_has = |fields| rules.iter().any(|rule| find(rule, fields).is_some());
    let line = rules.first().map_or(1, |rule| rule.line);
    let name = Path::new(origin).file_name().unwrap_or_default();
    let name = squash(&name.to_string_lossy());
    if (name.contains("gateway") || name.contains("gwflow"))
        && !any_has("limitApp strategy threshold")
    {
        let mut refusal = gateway_refusal(line, "the file's name");
        refusal.cause += ". If these are plain flow rules, give `flow` as the format";
        return Err(refusal);
    }
    // The kind follows the application's name, so the word that ends last decides. Of two that
    // end together, `max_by_key` takes the later: `paramflow` over `flow`.
    let words = [
        ("flow", Format::Flow),
        ("paramflow", Format::ParamFlow),
        ("param", Format::ParamFlow),
        ("hotspot", Format::ParamFlow),
        ("degrade", Format::Degrade),
        ("breaker", Format::Degrade),
        ("isolation", Format::Isolation),
    ];
    let ends =
        words.iter().filter_map(|(word, kind)| Some((name.rfind(word)? + word.len(), *kind)));
    let named = ends.max_by_key(|(end, _)| *end).map(|(_, kind)| kind);
    match named {
        None | Some(Format::Flow) if name.contains("authority") && !any_has("count threshold") => {
            Ok(Format::Authority)
        }
        Some(kind) => Ok(kind),
        None if any_has("burstCount durationInSec") => Ok(Format::ParamFlow),
        None if any_has("count grade controlBehavior maxQueueingTimeMs") => Ok(Format::Flow),
        None if any_has("threshold") => {
            Err(Fault::at(line, format!("these could be flow or isolation rules; {HOW_TO_NAME}")))
        }
        None if rules.iter().all(|rule| looks_like_authority(rule)) => Ok(Format::Authority),
        None => {
            Err(Fault::at(line, format!("no field shows the kind of these rules; {HOW_TO_NAME}")))
        }
    }
}
