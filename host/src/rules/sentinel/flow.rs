//! Flow rules, and Go's isolation rules.

use std::time::Duration;

use super::entry::{Entry, seconds};
use crate::rules::document::Node;
use crate::rules::error::Fault;
use crate::rules::model::*;

const SECOND: Duration = Duration::from_secs(1);

pub(super) fn translate(entry: &mut Entry<'_>) -> Result<Kind, Fault> {
    let scope = scope(entry)?;
    if !entry.is_go && entry.code("grade", 1, &["concurrency", "QPS"])? == 0 {
        entry.keep_local("only rates are shared between hosts")?;
        return Ok(Bulkhead { scope, ..isolation(entry)? }.into());
    }
    let shaped = if entry.is_go { go_limit(entry)? } else { java_limit(entry)? };
    let mut limit = Limit { scope, ..shaped };
    if limit.max_wait.is_some() && limit.scope.related.take().is_some() {
        entry.note("`refResource` is dropped: in Sentinel too, pacing never reads it");
    }
    if limit.scope.related.is_some() && limit.warm_up.take().is_some() {
        entry.note("warm-up is dropped, since it cannot follow a related resource");
    }
    if limit.scope.is_divided() && limit.is_window() {
        // Where Sentinel's window loses nothing of an even flow, a window for each caller would.
        limit.burst = Some(limit.rate.count);
    }
    join_cluster(entry, &mut limit)?;
    Ok(limit.into())
}

pub(super) fn isolation(entry: &mut Entry<'_>) -> Result<Bulkhead, Fault> {
    entry.code("metricType", 0, &["concurrency"])?;
    Ok(Bulkhead::new(entry.in_flight(entry.count()?)?))
}

fn scope(entry: &Entry<'_>) -> Result<Scope, Fault> {
    let caller = entry.node.or("limitApp", Node::text, String::new())?;
    let origins = match caller.trim() {
        "" | "default" => Origins::All,
        "other" => Origins::Others,
        name => Origins::Only(name.into()),
    };
    let mut scope = Scope { origins, ..Scope::default() };
    let strategy = match entry.is_go {
        true => entry.code("relationStrategy", 0, &["direct", "relate"])?,
        false => entry.code("strategy", 0, &["direct", "relate", "chain"])?,
    };
    let reference = || entry.node.required("refResource", Node::trimmed);
    match strategy {
        // A resource that relates to itself is limited directly.
        1 if Target::from(reference()?) != entry.target()? => scope.related = Some(reference()?),
        2 => scope.entrance = Some(reference()?),
        _ => {}
    }
    Ok(scope)
}

fn java_limit(entry: &mut Entry<'_>) -> Result<Limit, Fault> {
    let behaviors = ["reject", "warm-up", "pacing", "warm-up and pacing"];
    let behavior = entry.code("controlBehavior", 0, &behaviors)?;
    let mut limit = Limit::new(entry.rate(entry.count()?, SECOND)?);
    if matches!(behavior, 1 | 3) {
        limit = limit.with_warm_up(entry.node.or("warmUpPeriodSec", seconds, 10 * SECOND)?);
    }
    if matches!(behavior, 2 | 3) {
        limit.max_wait = Some(entry.node.or("maxQueueingTimeMs", Node::millis, SECOND / 2)?);
    }
    Ok(limit)
}

fn go_limit(entry: &mut Entry<'_>) -> Result<Limit, Fault> {
    let node = entry.node;
    let period = node.optional("statIntervalInMs", Node::millis)?;
    let period = period.filter(|period| !period.is_zero()).unwrap_or(SECOND);
    let mut limit = Limit::new(entry.rate(entry.count()?, period)?);
    match entry.code("tokenCalculateStrategy", 0, &["direct", "warm-up", "memory-adaptive"])? {
        0 => {}
        1 => {
            let cold_factor = match node.or("warmUpColdFactor", Node::whole, 0)? {
                0 => WarmUp::DEFAULT_COLD_FACTOR,
                factor => factor,
            };
            let period = node.required("warmUpPeriodSec", seconds)?;
            limit.warm_up = Some(WarmUp { period, cold_factor });
        }
        _ => {
            return Err(Fault::at(node.line, "memory-adaptive limits are not supported"));
        }
    }
    if entry.code("controlBehavior", 0, &["reject", "pacing"])? == 1 {
        limit.max_wait = Some(node.or("maxQueueingTimeMs", Node::millis, Duration::ZERO)?);
    }
    Ok(limit)
}

/// Makes a limit hold across hosts, if its rule is in cluster mode with one count for them all.
pub(super) fn join_cluster(entry: &mut Entry<'_>, limit: &mut Limit) -> Result<(), Fault> {
    if !entry.is_cluster()? {
        return Ok(());
    }
    let config = Entry::new(entry.node.get("clusterConfig").unwrap_or(entry.node))?;
    if config.code("thresholdType", 0, &["for each client", "global"])? == 0 {
        return entry.keep_local("`thresholdType` 0 gives the count for each client");
    }
    if matches!(entry.target()?, Target::Pattern(_)) || limit.scope.related.is_some() {
        return entry.keep_local("regex and relate rules are not shared between hosts");
    }
    let is_divided = limit.scope.is_divided();
    if limit.max_wait.take().is_some() | limit.warm_up.take().is_some() {
        entry.note("`controlBehavior` is dropped: Sentinel's token server ignores it too");
        limit.burst = is_divided.then_some(limit.rate.count);
        limit.overrides.iter_mut().for_each(|item| item.burst = Some(item.rate.count));
    }
    limit.cluster = true;
    limit.local_rate = (!is_divided).then_some(limit.rate);
    Ok(())
}
