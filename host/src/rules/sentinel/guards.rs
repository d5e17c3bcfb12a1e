//! Degrade, authority and system rules.

use std::collections::HashSet;
use std::time::Duration;

use super::ANY_RESOURCE;
use super::entry::{Entry, amount, seconds};
use crate::rules::document::Node;
use crate::rules::error::Fault;
use crate::rules::model::*;

const TRIPS: [&str; 3] = ["slow ratio", "error ratio", "error count"];
const SECOND: Duration = Duration::from_secs(1);

fn ratio(field: &Node) -> Result<f64, Fault> {
    match amount(field)? {
        ratio if ratio > 1.0 => Err(field.mismatch("a ratio from 0 to 1")),
        ratio => Ok(ratio),
    }
}

/// Milliseconds that may have a fraction, rounded as Sentinel rounds them.
fn rounded_millis(field: &Node) -> Result<Duration, Fault> {
    Ok(Duration::from_millis(amount(field)?.round() as u64))
}

pub(super) fn breaker(entry: &mut Entry<'_>) -> Result<Breaker, Fault> {
    if entry.target()? == ANY_RESOURCE.into() {
        entry.note(
            "`*` is read as a default breaker, for each resource that this list does not name",
        );
    }
    if entry.is_go { go_breaker(entry) } else { java_breaker(entry) }
}

fn java_breaker(entry: &mut Entry<'_>) -> Result<Breaker, Fault> {
    let (node, count) = (entry.node, entry.count()?);
    let mut window = SECOND;
    let trip = match entry.code("grade", 0, &TRIPS)? {
        0 => {
            if node.get("passCount").is_some() && node.get("slowRatioThreshold").is_none() {
                entry.note("before Sentinel 1.8 this meant average time; it now opens only when every call is slow");
            }
            Trip::SlowRatio {
                ratio: node.or("slowRatioThreshold", ratio, 1.0)?,
                slow_after: rounded_millis(count)?,
            }
        }
        1 => Trip::ErrorRatio(ratio(count)?),
        _ => {
            if node.get("passCount").is_some() && node.get("statIntervalMs").is_none() {
                entry.note("it is from before Sentinel 1.8, so it counts the errors of a minute");
                window = 60 * SECOND;
            }
            Trip::ErrorCount(amount(count)? as u32)
        }
    };
    Ok(Breaker {
        // No share is above 1, so that threshold opens when it is reached.
        strict: !matches!(trip, Trip::ErrorRatio(1.0) | Trip::SlowRatio { ratio: 1.0, .. }),
        min_calls: node.or("minRequestAmount", Node::whole, 5)?,
        window: Some(node.or("statIntervalMs", Node::millis, window)?),
        ..Breaker::new(trip).with_open_for(node.required("timeWindow", seconds)?)
    })
}

fn go_breaker(entry: &Entry<'_>) -> Result<Breaker, Fault> {
    let (node, threshold) = (entry.node, entry.count()?);
    let trip = match entry.code("strategy", 0, &TRIPS)? {
        0 => Trip::SlowRatio {
            ratio: ratio(threshold)?,
            slow_after: node.required("maxAllowedRtMs", Node::millis)?,
        },
        1 => Trip::ErrorRatio(ratio(threshold)?),
        _ => Trip::ErrorCount(amount(threshold)? as u32),
    };
    Ok(Breaker {
        min_calls: node.or("minRequestAmount", Node::whole, 0)?.max(1),
        window: Some(node.required("statIntervalMs", Node::millis)?),
        probes: node.or("probeNum", Node::whole, 0)?.max(1),
        ..Breaker::new(trip).with_open_for(node.required("retryTimeoutMs", Node::millis)?)
    })
}

pub(super) fn access(entry: &Entry<'_>) -> Result<Access, Fault> {
    if let Ok(count) = entry.count() {
        return Err(count.fault("does not belong in an authority rule; is this another kind?"));
    }
    let field = entry.node.required("limitApp", Ok)?;
    let list = field.text()?;
    let mut seen = HashSet::new();
    let origins = list.split(',').map(str::trim);
    let origins = origins.filter(|origin| !origin.is_empty() && seen.insert(*origin));
    let origins: Vec<String> = origins.map(str::to_owned).collect();
    if origins.is_empty() {
        return Err(field.mismatch("origins separated by commas"));
    }
    Ok(match entry.code("strategy", 0, &["allow list", "deny list"])? {
        0 => Access::Allow(origins),
        _ => Access::Deny(origins),
    })
}

/// Java's fields, in the order of Go's `metricType` codes.
const SYSTEM_BOUNDS: [&str; 5] =
    ["highestSystemLoad", "avgRt", "maxThread", "qps", "highestCpuUsage"];

/// The bounds of a system rule, or nothing if it sets none.
pub(super) fn system(entry: &mut Entry<'_>) -> Result<Option<System>, Fault> {
    let node = entry.node;
    let mut fields = SYSTEM_BOUNDS.map(|key| node.get(key));
    if entry.is_go {
        let metrics = ["load", "average time", "concurrency", "QPS", "CPU"];
        fields[entry.code("metricType", 0, &metrics)?] = Some(node.required("triggerCount", Ok)?);
    }
    if fields.iter().all(Option::is_none) {
        return Err(Fault::at(node.line, format!("it has none of {}", SYSTEM_BOUNDS.join(", "))));
    }
    for field in &mut fields {
        // A negative bound is Sentinel's way to leave it unset.
        if field.map(Node::number).transpose()?.is_some_and(|bound| bound < 0.0) {
            *field = None;
        }
    }
    let [load, avg_time, in_flight, rate, cpu] = fields;
    let system = System {
        max_rate: rate.map(|field| entry.rate(field, SECOND)).transpose()?,
        max_in_flight: in_flight.map(|field| entry.in_flight(field)).transpose()?,
        auto: false,
        max_avg_time: avg_time.map(rounded_millis).transpose()?,
        max_cpu: cpu.map(ratio).transpose()?,
        max_load: load.map(amount).transpose()?,
    };
    if system == System::default() {
        entry.note("it sets no bound, and is dropped");
        return Ok(None);
    }
    Ok(Some(system))
}
