//! Hot-parameter rules, which Go calls hotspot rules.

use std::collections::HashSet;
use std::time::Duration;

use super::entry::{Entry, seconds};
use super::flow::join_cluster;
use crate::rules::document::{Node, Value};
use crate::rules::error::{Fault, quoted};
use crate::rules::model::*;

pub(super) fn translate(entry: &mut Entry<'_>) -> Result<Kind, Fault> {
    let node = entry.node;
    if let Some(field) = node.get("paramKey").filter(|key| key.scalar() != Some("")) {
        return Err(field.fault("is not supported: keys go by position, so give `paramIndex`"));
    }
    let per = Per::Key(match entry.is_go {
        true => node.or("paramIndex", Node::whole, 0)?,
        false => node.required("paramIdx", Node::whole)?,
    });
    let items = items(entry)?;
    let (metric, default) = entry.spelled(("grade", 1), ("metricType", 0));
    if entry.code(metric, default, &["concurrency", "QPS"])? == 1 {
        let mut limit = limit(entry, items)?.per(per);
        join_cluster(entry, &mut limit)?;
        return Ok(limit.into());
    }
    entry.keep_local("only rates are shared between hosts")?;
    let mut bulkhead = Bulkhead::new(entry.in_flight(entry.count()?)?).per(per);
    for (key, count) in items {
        bulkhead.overrides.push((key, entry.in_flight(count)?));
    }
    Ok(bulkhead.into())
}

fn limit(entry: &mut Entry<'_>, items: Vec<(String, &Node)>) -> Result<Limit, Fault> {
    let node = entry.node;
    let period = node.or("durationInSec", seconds, Duration::from_secs(1))?;
    let is_paced = match entry.is_go {
        true => entry.code("controlBehavior", 0, &["reject", "pacing"])? == 1,
        false => node.or("controlBehavior", Node::whole, 0u32)? == 2,
    };
    let extra: u64 = node.or("burstCount", Node::whole, 0)?;
    // Sentinel keeps a token bucket for each value.
    let burst = |rate: Rate| (!is_paced).then(|| rate.count.saturating_add(extra));
    let mut limit = Limit::new(entry.rate(entry.count()?, period)?);
    limit.burst = burst(limit.rate);
    if is_paced {
        // Here Sentinel admits only waits below the bound, in whole milliseconds.
        let bound = node.or("maxQueueingTimeMs", Node::millis, Duration::ZERO)?;
        limit.max_wait = Some(bound.saturating_sub(Duration::from_millis(1)));
    }
    for (key, count) in items {
        let rate = entry.rate(count, period)?;
        limit.overrides.push(Override { key, rate, burst: burst(rate) });
    }
    Ok(limit)
}

/// Each value that has a count of its own. Of two items for one value, the later wins.
fn items<'a>(entry: &mut Entry<'a>) -> Result<Vec<(String, &'a Node)>, Fault> {
    let (list, value, count) = entry.spelled(
        ("paramFlowItemList", "object", "count"),
        ("specificItems", "valStr", "threshold"),
    );
    let mut seen = HashSet::new();
    let mut items = Vec::new();
    for item in entry.node.get(list).map_or(&[][..], Node::items).iter().rev() {
        item.table()?;
        let key = key(item, item.required(value, Ok)?)?;
        if seen.insert(key.clone()) {
            items.push((key, item.required(count, Ok)?));
        } else {
            entry.notes.push(Fault::at(
                item.line,
                format!("a later item for {} replaces this one", quoted(&key)),
            ));
        }
    }
    items.reverse();
    Ok(items)
}

/// An item's value as the text that a call's key would have.
fn key(item: &Node, value: &Node) -> Result<String, Fault> {
    let type_name = item.get("classType").or(item.get("valKind")).and_then(Node::scalar);
    let type_name = type_name.unwrap_or_default().trim_start_matches("java.lang.").to_lowercase();
    // Go's `valKind` is 0 for an integer and 2 for a boolean.
    match (&*type_name, &value.value) {
        ("int" | "integer" | "long" | "short" | "byte" | "0", _) => {
            Ok(value.whole::<i64>()?.to_string())
        }
        ("boolean" | "2", _) | (_, Value::Bool(_)) => Ok(value.flag()?.to_string()),
        _ => value.text(),
    }
}
