//! Statistics as JSON. Bindings parse it, so its names are fixed.

use serde_json::{Map, Value, json};

use crate::clock::as_ns;
use crate::export::text::steers_terminal;
use crate::{
    BreakerState, ClusterMode, Counter, Force, Gauge, Reason, ResourceStats, RuleStats, Stats,
    TableStats,
};

/// Every counter but the refusals, which are given by reason.
const COUNTERS: [(&str, Counter); 14] = [
    ("admitted", Counter::Admitted),
    ("succeeded", Counter::Succeeded),
    ("failed", Counter::Failed),
    ("cancelled", Counter::Cancelled),
    ("timed_out", Counter::TimedOut),
    ("total_time_ns", Counter::TotalTimeNs),
    ("shadowed", Counter::Shadowed),
    ("retries", Counter::Retries),
    ("retries_denied", Counter::RetriesDenied),
    ("fallbacks", Counter::Fallbacks),
    ("recovered", Counter::Recovered),
    ("breaker_opened", Counter::BreakerOpened),
    ("breaker_half_opened", Counter::BreakerHalfOpened),
    ("breaker_closed", Counter::BreakerClosed),
];

pub(crate) fn state_name(state: BreakerState) -> &'static str {
    match state {
        BreakerState::Closed => "closed",
        BreakerState::HalfOpen => "half_open",
        BreakerState::Open => "open",
    }
}

pub(crate) fn force_name(force: Force) -> &'static str {
    match force {
        Force::Auto => "auto",
        Force::Open => "open",
        Force::Closed => "closed",
    }
}

fn gauge(&(rule, gauge): &(u32, Gauge)) -> Option<Value> {
    Some(match gauge {
        Gauge::Remaining(remaining) => json!({"rule": rule, "remaining": remaining}),
        Gauge::Seats { taken, max } => json!({"rule": rule, "taken": taken, "max": max}),
        Gauge::Auto { taken, max } => {
            json!({"rule": rule, "taken": taken, "max": max, "auto": true})
        }
        Gauge::Breaker(state) => json!({"rule": rule, "breaker": state_name(state)}),
        Gauge::Unmeasured => return None,
    })
}

fn resource(stats: &ResourceStats) -> Value {
    let refused_by: Map<_, _> = Reason::ALL
        .iter()
        .map(|reason| (reason.name().into(), stats.counts.get(Counter::refused(*reason)).into()))
        .collect();
    let mut object = json!({
        "name": stats.name,
        "refused": stats.counts.refused(),
        "refused_by": refused_by,
        "in_flight": stats.in_flight,
        "auto_max": stats.auto_max(),
        "last_second": {
            "admitted": stats.recent.admitted,
            "refused": stats.recent.refused,
            "succeeded": stats.recent.succeeded,
            "failed": stats.recent.failed,
        },
        "mean_ns": stats.mean().map(as_ns),
        "p50_ns": stats.quantile(0.5).map(as_ns),
        "p90_ns": stats.quantile(0.9).map(as_ns),
        "p99_ns": stats.quantile(0.99).map(as_ns),
        "p99_5_ns": stats.quantile(0.995).map(as_ns),
        "breaker": stats.breaker.map(state_name),
        "forced": force_name(stats.forced),
        "gauges": stats.gauges.iter().filter_map(gauge).collect::<Value>(),
    });
    for (name, counter) in COUNTERS {
        object[name] = stats.counts.get(counter).into();
    }
    object
}

fn rule(stats: &RuleStats) -> Value {
    let hot_key = |(key, refusals): &(String, u64)| json!({"key": key, "refusals": refusals});
    json!({
        "id": stats.id,
        "name": stats.name,
        "kind": stats.kind,
        "source": stats.source,
        "matched": stats.matched,
        "shadow_refusals": stats.shadow_refusals,
        "calls_without_key": stats.calls_without_key,
        "hot_keys": stats.hot_keys.iter().map(hot_key).collect::<Value>(),
        "cluster": stats.cluster.map(ClusterMode::name),
    })
}

fn table(stats: &TableStats) -> Value {
    json!({"name": stats.name, "used": stats.used, "capacity": stats.capacity})
}

/// JSON itself asks only for the control characters below a space to be escaped.
fn to_text(value: &Value) -> String {
    let mut text = String::new();
    for character in value.to_string().chars() {
        match steers_terminal(character) {
            true => text += &format!("\\u{:04x}", u32::from(character)),
            false => text.push(character),
        }
    }
    text
}

impl ResourceStats {
    /// One JSON object, as it stands in the `resources` of [`Stats::to_json`].
    pub fn to_json(&self) -> String {
        to_text(&resource(self))
    }
}

impl Stats {
    /// One JSON object on one line. `docs/metrics.md` lists its fields.
    pub fn to_json(&self) -> String {
        to_text(&json!({
            "resources": self.resources.iter().map(resource).collect::<Value>(),
            "rules": self.rules.iter().map(rule).collect::<Value>(),
            "tables": self.tables.iter().map(table).collect::<Value>(),
            "version": self.version,
            "failed_loads": self.failed_loads,
            "resources_refused": self.resources_refused,
            "resources_reclaimed": self.resources_reclaimed,
            "processes": self.processes,
            "is_segment_deleted": self.is_segment_deleted,
        }))
    }
}
