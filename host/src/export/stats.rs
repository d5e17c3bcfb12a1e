//! What the engine has seen. Reading takes no lock and stalls no call.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use resilience_core::engine::{Engine as Core, HotKey, ResourceId, StepReport};
use resilience_core::histogram::{self, BINS};
use resilience_core::limits::WHOLE_PPB;

use crate::compile::{self, CATALOGUE, Catalogue};
use crate::rules::Kind;
use crate::{
    BreakerState, ClusterMode, Counter, Counts, Engine, Error, Force, Gauge, Guard, Key, Recent,
};

/// One resource, over all the processes of its engine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ResourceStats {
    /// Its name.
    pub name: String,
    /// Totals since it was added.
    pub counts: Counts,
    /// Calls in flight.
    pub in_flight: u64,
    /// Calls in the last whole second.
    pub recent: Recent,
    /// Response times since it was added, in [bins](crate::primitives::histogram).
    pub histogram: Box<[u64; BINS]>,
    /// The most open of its breakers, with any force applied.
    pub breaker: Option<BreakerState>,
    /// The operator's force.
    pub forced: Force,
    /// Where each of its rules stands, by [`RuleStats::id`].
    pub gauges: Vec<(u32, Gauge)>,
}

pub(super) fn sum(bins: &[u64]) -> u64 {
    bins.iter().fold(0, |sum, count| sum.saturating_add(*count))
}

impl ResourceStats {
    /// A quantile, from 0 to 1, of its response times: within 6.25%, or 0.5 microseconds.
    pub fn quantile(&self, quantile: f64) -> Option<Duration> {
        histogram::quantile_ns(&*self.histogram, (quantile * f64::from(WHOLE_PPB)).round() as u32)
            .map(Duration::from_nanos)
    }

    /// The present size of the smallest of its rules that find their own.
    pub fn auto_max(&self) -> Option<u64> {
        self.least(|gauge| match gauge {
            Gauge::Auto { max, .. } => Some(*max),
            _ => None,
        })
    }

    /// Without `black_box` the optimiser also compares other gauges' padding, which valgrind reports.
    pub(crate) fn least(&self, value: impl Fn(&Gauge) -> Option<u64>) -> Option<u64> {
        self.gauges.iter().filter_map(|(_, gauge)| value(gauge)).map(std::hint::black_box).min()
    }

    /// The mean of its response times.
    pub fn mean(&self) -> Option<Duration> {
        let calls = sum(&*self.histogram);
        self.counts.get(Counter::TotalTimeNs).checked_div(calls).map(Duration::from_nanos)
    }
}

/// One rule. A system rule has one for each of its bounds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RuleStats {
    /// The id that its refusals carry.
    pub id: u32,
    /// Its name, or one made of its kind and its resource.
    pub name: String,
    /// Its kind, as rule files spell it.
    pub kind: &'static str,
    /// The source that it came from.
    pub source: String,
    /// Whether any call has matched it. A mistyped resource or origin never does.
    pub matched: bool,
    /// The calls that it would have refused, if it is a shadow.
    pub shadow_refusals: Option<u64>,
    /// The calls that skipped it because they lacked the key or origin that it divides by.
    pub calls_without_key: u64,
    /// The keys that it refuses most, hottest first, each with a lower bound on its refusals.
    pub hot_keys: Vec<(String, u64)>,
    /// What it holds this host to, if it is a cluster limit.
    pub cluster: Option<ClusterMode>,
}

/// How full one of the engine's tables is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableStats {
    /// `resources`, `rules`, `keys` or `permits`, as in [`Capacities`](crate::Capacities), or
    /// `rule_bytes` for the memory that rules and their state take.
    pub name: &'static str,
    /// What is in it. Over 65,536 entries, keys are estimated from a sample.
    pub used: u64,
    /// Its ceiling. A reserve for the resources and rules that have little lies above that.
    pub capacity: u64,
}

/// A whole engine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Its resources, by name.
    pub resources: Vec<ResourceStats>,
    /// Its rules, by source and then in their order.
    pub rules: Vec<RuleStats>,
    /// How full its tables are.
    pub tables: Vec<TableStats>,
    /// Times that the rules have changed.
    pub version: u64,
    /// Loads that were refused.
    pub failed_loads: u64,
    /// Times that a resource found no room.
    pub resources_refused: u64,
    /// Idle resources that gave up their room.
    pub resources_reclaimed: u64,
    /// Processes attached to a shared engine. Zero for a private one.
    pub processes: usize,
    /// See [`Engine::is_segment_deleted`].
    pub is_segment_deleted: bool,
}

impl Stats {
    /// One resource.
    pub fn resource(&self, name: &str) -> Option<&ResourceStats> {
        self.resources.iter().find(|resource| resource.name == name)
    }

    /// The rules that no call has matched.
    pub fn unmatched_rules(&self) -> impl Iterator<Item = &RuleStats> {
        self.rules.iter().filter(|rule| !rule.matched)
    }
}

/// What a rule has seen, over all its resources.
#[derive(Default)]
struct Seen {
    matched: bool,
    is_leased: bool,
    shadow_refusals: u64,
    calls_without_key: u64,
    hot_keys: Vec<HotKey>,
}

fn resource_stats(
    core: &Core<'_>,
    id: ResourceId,
    name: String,
    in_flight: u64,
    now_ns: u64,
) -> Option<ResourceStats> {
    Some(ResourceStats {
        name,
        counts: core.counts(id.index),
        in_flight,
        recent: core.recent(id.index, now_ns),
        histogram: Box::new(core.histogram(id.index)),
        breaker: core.breaker_state(id, now_ns),
        forced: core.forced(id),
        // Last, because it also confirms that the resource is still the same one.
        gauges: core
            .inspect(id, now_ns, |steps| steps.map(|step| (step.rule, step.gauge)).collect())?,
    })
}

fn key_text(key: Key<'_>) -> String {
    match key {
        Key::Absent => String::new(),
        Key::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Key::Signed(number) => number.to_string(),
        Key::Unsigned(number) => number.to_string(),
    }
}

impl Guard {
    /// What this resource has seen.
    pub fn stats(&self) -> Result<ResourceStats, Error> {
        let (instance, core) = (self.instance(), self.instance().core());
        instance.review_calls();
        self.with_resource(|id| {
            let in_flight = core.in_flight().filter(|index| *index == id.index).count() as u64;
            resource_stats(core, id, self.resource().to_owned(), in_flight, instance.clock.now_ns())
        })
    }
}

/// Adds what the rules of one resource have seen. A rule's counts cover all its resources.
fn add_seen(core: &Core<'_>, id: ResourceId, now_ns: u64, by_rule: &mut HashMap<u32, Seen>) {
    let was_called = id != CATALOGUE && core.last_used_ns(id.index) != 0;
    let read = |step: StepReport| {
        let counts = core.rule_counts(step.info);
        let seen = Seen {
            matched: counts.matched || was_called && step.applies_to_all,
            is_leased: step.is_leased,
            shadow_refusals: counts.shadow_refusals,
            calls_without_key: counts.calls_without_key,
            hot_keys: core.hot_keys(step.info).collect(),
        };
        (step.rule, seen)
    };
    let steps = core.inspect(id, now_ns, |steps| steps.map(read).collect::<Vec<_>>());
    for (rule, seen) in steps.unwrap_or_default() {
        let matched = seen.matched;
        by_rule.entry(rule).or_insert(seen).matched |= matched;
    }
}

fn rule_stats(catalogue: &Catalogue, mut by_rule: HashMap<u32, Seen>) -> Vec<RuleStats> {
    let mut rules = Vec::new();
    for source in &catalogue.sources {
        for entry in &source.entries {
            let mut seen = by_rule.remove(&entry.id).unwrap_or_default();
            seen.hot_keys.sort_by_key(|hot| std::cmp::Reverse(hot.refusals));
            let hot_keys = seen.hot_keys.iter().map(|hot| (key_text(hot.key()), hot.refusals));
            let is_cluster = matches!(&entry.rule.kind, Kind::Limit(limit) if limit.cluster);
            let mode = if seen.is_leased { ClusterMode::Leased } else { ClusterMode::Local };
            rules.push(RuleStats {
                id: entry.id,
                name: entry.name.clone(),
                kind: entry.rule.kind_name(),
                source: source.text.name.clone(),
                matched: seen.matched,
                shadow_refusals: entry.rule.shadow.then_some(seen.shadow_refusals),
                calls_without_key: seen.calls_without_key,
                hot_keys: hot_keys.collect(),
                cluster: is_cluster.then_some(mode),
            });
        }
    }
    rules
}

impl Engine {
    /// What every resource and rule has seen.
    pub fn stats(&self) -> Result<Stats, Error> {
        let (instance, tables, core) = (&*self.0, self.0.tables(), self.0.core());
        let catalogue = instance.settled_catalogue()?;
        instance.review_calls();
        let now_ns = self.now_ns();
        let mut in_flight = HashMap::<u32, u64>::new();
        core.in_flight().for_each(|index| *in_flight.entry(index).or_default() += 1);

        let (mut resources, mut by_rule) = (Vec::new(), HashMap::new());
        for (id, _) in compile::all_resources(tables) {
            add_seen(core, id, now_ns, &mut by_rule);
            let in_flight = in_flight.get(&id.index).copied().unwrap_or(0);
            resources.extend(
                compile::name_of(tables, id)
                    .and_then(|name| resource_stats(core, id, name, in_flight, now_ns)),
            );
        }
        resources.sort_unstable_by(|left, right| left.name.cmp(&right.name));

        let (usage, capacities) = (core.usage(now_ns), tables.capacities);
        let table =
            |name, used, capacity: u32| TableStats { name, used, capacity: capacity.into() };
        let arena_bytes = 8 * tables.of_core.arena_words;
        let stats = Stats {
            tables: vec![
                table("resources", resources.len() as u64, capacities.resources),
                table("rules", catalogue.rule_count() as u64, capacities.rules),
                table("keys", usage.keys, capacities.keys),
                table("permits", usage.permits, capacities.permits),
                table("rule_bytes", 8 * compile::used_words(tables), arena_bytes),
            ],
            resources,
            rules: rule_stats(&catalogue, by_rule),
            version: catalogue.version,
            // Relaxed: these are only statistics.
            failed_loads: tables.control.failed_loads.load(Relaxed),
            resources_refused: tables.control.resources_refused.load(Relaxed),
            resources_reclaimed: tables.control.resources_reclaimed.load(Relaxed),
            processes: instance.segment.members(tables).count(),
            is_segment_deleted: self.is_segment_deleted(),
        };
        Ok(instance.check_open().map(|()| stats)?)
    }
}
