//! Rules in the JSON that Sentinel answers with.

use std::time::Duration;

use resilience::rules::*;
use serde_json::{Map, Value, json};

type Fields = Map<String, Value>;

const SYSTEM_BOUNDS: [&str; 5] =
    ["highestSystemLoad", "highestCpuUsage", "avgRt", "maxThread", "qps"];

/// Every field of a kind. Sentinel leaves out those that are null.
fn defaults(kind: Format) -> Fields {
    let own = match kind {
        Format::Flow => json!({
            "grade": 1, "count": 0.0, "strategy": 0, "refResource": null, "controlBehavior": 0,
            "warmUpPeriodSec": 10, "maxQueueingTimeMs": 500, "clusterMode": false,
            "clusterConfig": null,
        }),
        Format::Degrade => json!({
            "grade": 0, "count": 0.0, "timeWindow": 0, "minRequestAmount": 5,
            "slowRatioThreshold": 1.0, "statIntervalMs": 1000,
        }),
        Format::ParamFlow => json!({
            "grade": 1, "count": 0.0, "paramIdx": null, "durationInSec": 1, "burstCount": 0,
            "controlBehavior": 0, "maxQueueingTimeMs": 0, "paramFlowItemList": [],
            "clusterMode": false, "clusterConfig": null,
        }),
        Format::System => json!({
            "highestSystemLoad": -1.0, "highestCpuUsage": -1.0, "avgRt": -1, "maxThread": -1,
            "qps": -1.0, "limitApp": null,
        }),
        _ => json!({"strategy": 0}),
    };
    joined(json!({"id": null, "resource": null, "limitApp": "default", "regex": false}), own)
}

fn joined(first: Value, second: Value) -> Fields {
    let fields = |object| if let Value::Object(fields) = object { fields } else { Fields::new() };
    fields(first).into_iter().chain(fields(second)).collect()
}

/// A rule with Sentinel's defaults filled in, and without the fields that Sentinel does not know.
pub fn complete(given: &Fields, kind: Format) -> Value {
    let mut fields = defaults(kind);
    for (name, value) in &mut fields {
        if let Some(given) = given.get(name).filter(|given| !given.is_null()) {
            *value = given.clone();
        }
    }
    fields.retain(|_, value| !value.is_null());
    fields.into()
}

/// Sentinel keeps only the lowest of each system bound, and lists each as a rule.
pub fn one_for_each_bound(rules: &[Value]) -> Vec<Value> {
    let lowest = |bound: &&str| {
        let amount = |value: &Value| value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        let stated = rules.iter().filter_map(|rule| Some((amount(&rule[bound])?, &rule[bound])));
        let (_, value) =
            stated.filter(|(amount, _)| *amount >= 0.0).min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(complete(&Fields::from_iter([((*bound).into(), value.clone())]), Format::System))
    };
    SYSTEM_BOUNDS.iter().filter_map(lowest).collect()
}

/// Undoes the import as far as Sentinel's fields go. The caller checks that nothing was lost.
pub fn describe(rule: &Rule, kind: Format) -> Option<Fields> {
    let resource = match &rule.target {
        Target::Resources(names) => names.first().map(String::as_str),
        Target::Pattern(_) => Some("*"),
        Target::Inbound => None,
    };
    let settings = match (kind, &rule.kind) {
        (Format::Flow, Kind::Limit(limit)) => joined(flow(limit), scope(&limit.scope)).into(),
        (Format::Flow, Kind::Bulkhead(bulkhead)) if !bulkhead.auto => {
            joined(json!({"grade": 0, "count": bulkhead.max}), scope(&bulkhead.scope)).into()
        }
        (Format::ParamFlow, Kind::Limit(limit)) => parameter_rate(limit)?,
        (Format::ParamFlow, Kind::Bulkhead(bulkhead)) => json!({
            "grade": 0,
            "count": bulkhead.max,
            "paramIdx": key_index(&bulkhead.scope)?,
            "paramFlowItemList":
                Vec::from_iter(bulkhead.overrides.iter().map(|(key, max)| item(key, (*max).into()))),
        }),
        (Format::Degrade, Kind::Breaker(breaker)) => degrade(breaker)?,
        (Format::Authority, Kind::Access(Access::Allow(origins))) => {
            json!({"strategy": 0, "limitApp": origins.join(",")})
        }
        (Format::Authority, Kind::Access(Access::Deny(origins))) => {
            json!({"strategy": 1, "limitApp": origins.join(",")})
        }
        (Format::System, Kind::System(system)) => json!({
            "highestSystemLoad": system.max_load,
            "highestCpuUsage": system.max_cpu,
            "avgRt": system.max_avg_time.map(millis),
            "maxThread": system.max_in_flight,
            "qps": system.max_rate.map(|rate| count(rate, 1)),
        }),
        // No dashboard's list of this kind makes such a rule.
        _ => return None,
    };
    Some(joined(json!({"resource": resource}), settings))
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

/// The calls in this many seconds. A fractional count was kept as a period that is rounded to a
/// nanosecond, so this is the shortest decimal that gives the same rate.
fn count(rate: Rate, seconds: u64) -> f64 {
    let nearly = rate.count as f64 * seconds as f64 / rate.period.as_secs_f64();
    let mut decimals = (0..=9).map(|digits| format!("{nearly:.digits$}"));
    let exact = decimals.find(|count| format!("{count}/{seconds}s").parse() == Ok(rate));
    exact.and_then(|count| count.parse().ok()).unwrap_or(nearly)
}

fn scope(scope: &Scope) -> Value {
    let (strategy, reference) = match (&scope.related, &scope.entrance) {
        (Some(related), _) => (1, Some(related)),
        (None, Some(entrance)) => (2, Some(entrance)),
        (None, None) => (0, None),
    };
    let caller = match &scope.origins {
        Origins::All => "default",
        Origins::Others => "other",
        Origins::Only(origin) => origin,
    };
    json!({"limitApp": caller, "strategy": strategy, "refResource": reference})
}

fn flow(limit: &Limit) -> Value {
    json!({
        "count": count(limit.rate, 1),
        "controlBehavior": u8::from(limit.warm_up.is_some()) + 2 * u8::from(limit.max_wait.is_some()),
        "warmUpPeriodSec": limit.warm_up.map(|warm_up| warm_up.period.as_secs()),
        "maxQueueingTimeMs": limit.max_wait.map(millis),
        "clusterMode": limit.cluster,
        "clusterConfig": limit.cluster.then(|| json!({"thresholdType": 1})),
    })
}

fn key_index(scope: &Scope) -> Option<i16> {
    if let Some(Per::Key(index)) = scope.per { Some(index) } else { None }
}

/// A key is text here, whatever its type was.
fn item(key: &str, count: u64) -> Value {
    json!({"object": key, "classType": "java.lang.String", "count": count})
}

fn parameter_rate(limit: &Limit) -> Option<Value> {
    // An item's count is whole, so its period is the rule's even where the rule's count is not.
    let period = limit.overrides.first().map_or(limit.rate, |item| item.rate).period;
    let seconds = period.as_secs_f64().ceil() as u64;
    let items = limit.overrides.iter().map(|one| item(&one.key, one.rate.count));
    Some(json!({
        "count": count(limit.rate, seconds),
        "durationInSec": seconds,
        "paramIdx": key_index(&limit.scope)?,
        "burstCount": limit.burst.map(|burst| burst.saturating_sub(limit.rate.count)),
        "controlBehavior": limit.max_wait.map(|_| 2),
        "maxQueueingTimeMs": limit.max_wait.map(|wait| millis(wait) + 1),
        "paramFlowItemList": Vec::from_iter(items),
        "clusterMode": limit.cluster,
        "clusterConfig": limit.cluster.then(|| json!({"thresholdType": 1})),
    }))
}

fn degrade(breaker: &Breaker) -> Option<Value> {
    let (grade, count, slow_ratio) = match breaker.trip {
        Trip::SlowRatio { ratio, slow_after } => (0, millis(slow_after) as f64, Some(ratio)),
        Trip::ErrorRatio(ratio) => (1, ratio, None),
        Trip::ErrorCount(count) => (2, count.into(), None),
        Trip::ConsecutiveErrors(_) => return None,
    };
    Some(json!({
        "grade": grade,
        "count": count,
        "slowRatioThreshold": slow_ratio,
        "timeWindow": breaker.open_for.as_secs(),
        "minRequestAmount": breaker.min_calls,
        "statIntervalMs": millis(breaker.window.unwrap_or(Breaker::DEFAULT_WINDOW)),
    }))
}
