//! Statistics in Prometheus's text format. No label holds a key or a process id.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::ops::Range;

use resilience_core::histogram::bin_start_ns;
use resilience_core::limits::SECOND_NS;

use crate::export::json::{force_name, state_name};
use crate::export::stats::sum;
use crate::export::text::steers_terminal;
use crate::{
    BreakerState, ClusterMode, Counter, Force, Gauge, Reason, ResourceStats, RuleStats, Stats,
};

/// The `Content-Type` to serve [`Stats::to_prometheus`] with.
pub const PROMETHEUS_CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A bucket ends where each of these bins starts: every doubling from 131 microseconds to 69 s.
/// Round edges would fall inside a bin, and their counts would be guesses.
const EDGE_BINS: Range<usize> = 40..193;
const BINS_PER_DOUBLING: usize = 8;

impl ResourceStats {
    /// The histogram of the Prometheus text: each edge in nanoseconds, and the calls that took less.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        let bins = EDGE_BINS.step_by(BINS_PER_DOUBLING);
        bins.map(|bin| (bin_start_ns(bin), sum(&self.histogram[..bin])))
    }
}

/// A label, with its value escaped.
fn label(name: &str, value: &str) -> String {
    let mut text = format!("{name}=\"");
    for character in value.chars() {
        match character {
            '"' => text.push_str("\\\""),
            '\\' => text.push_str("\\\\"),
            '\n' => text.push_str("\\n"),
            // The format has no escape for these, and `curl` would hand them to a terminal. The
            // marker is spelled out too, so that two names never become one.
            _ if steers_terminal(character) || character == '\u{fffd}' => {
                let _ = write!(text, "\u{fffd}{:04x}", u32::from(character));
            }
            _ => text.push(character),
        }
    }
    text + "\""
}

fn seconds(time_ns: u64) -> String {
    format!("{}.{:09}", time_ns / SECOND_NS, time_ns % SECOND_NS)
}

/// The text so far, and the metric that is being written.
struct Page<'a> {
    text: String,
    metric: &'static str,
    /// Each resource with its label.
    resources: &'a [(String, &'a ResourceStats)],
}

impl Page<'_> {
    fn start(&mut self, metric: &'static str, kind: &str, help: &str) {
        self.metric = metric;
        let _ = writeln!(self.text, "# HELP resilience_{metric} {help}");
        let _ = writeln!(self.text, "# TYPE resilience_{metric} {kind}");
    }

    fn part(&mut self, suffix: &str, labels: impl Display, value: impl Display) {
        let _ = writeln!(self.text, "resilience_{}{suffix}{{{labels}}} {value}", self.metric);
    }

    fn sample(&mut self, labels: impl Display, value: u64) {
        self.part("", labels, value);
    }

    fn single(&mut self, metric: &'static str, kind: &str, help: &str, value: u64) {
        self.start(metric, kind, help);
        let _ = writeln!(self.text, "resilience_{metric} {value}");
    }

    fn counter(&mut self, metric: &'static str, help: &str, counter: Counter) {
        self.start(metric, "counter", help);
        for (resource, stats) in self.resources {
            self.sample(resource, stats.counts.get(counter));
        }
    }

    fn counters(&mut self, metric: &'static str, help: &str, by: &str, all: &[(&str, Counter)]) {
        self.start(metric, "counter", help);
        for (resource, stats) in self.resources {
            for (value, counter) in all {
                self.sample(
                    format_args!("{resource},{by}=\"{value}\""),
                    stats.counts.get(*counter),
                );
            }
        }
    }

    fn calls(&mut self) {
        self.counter("admissions_total", "Calls admitted.", Counter::Admitted);
        let outcomes = [
            ("success", Counter::Succeeded),
            ("failure", Counter::Failed),
            ("timeout", Counter::TimedOut),
            ("cancelled", Counter::Cancelled),
        ];
        self.counters("calls_total", "Admitted calls that have ended.", "outcome", &outcomes);
        self.start("rejections_total", "counter", "Calls refused, or that a shadow would refuse.");
        for (resource, stats) in self.resources {
            for reason in Reason::ALL {
                let count = stats.counts.get(Counter::refused(reason));
                self.sample(
                    format_args!("{resource},reason=\"{reason}\",enforced=\"true\""),
                    count,
                );
            }
            let count = stats.counts.get(Counter::Shadowed);
            self.sample(format_args!("{resource},reason=\"shadow\",enforced=\"false\""), count);
        }
        let results = [("granted", Counter::Retries), ("denied", Counter::RetriesDenied)];
        self.counters("retries_total", "Retries asked of a budget.", "result", &results);
        self.counter("fallbacks_total", "Fallbacks run.", Counter::Fallbacks);
        self.counter(
            "permits_reclaimed_total",
            "Calls ended on behalf of a dead process.",
            Counter::Recovered,
        );
        self.start("inflight", "gauge", "Calls in flight.");
        for (resource, stats) in self.resources {
            self.sample(resource, stats.in_flight);
        }
        self.start("concurrency_limit", "gauge", "The seats of the smallest bulkhead.");
        for (resource, stats) in self.resources {
            let seats = stats.least(|gauge| match gauge {
                Gauge::Seats { max, .. } | Gauge::Auto { max, .. } => Some(*max),
                _ => None,
            });
            if let Some(seats) = seats {
                self.sample(resource, seats);
            }
        }
    }

    fn durations(&mut self) {
        self.start("call_duration_seconds", "histogram", "Response times.");
        for (resource, stats) in self.resources {
            for (edge_ns, count) in stats.buckets() {
                let edge = seconds(edge_ns);
                self.part("_bucket", format_args!("{resource},le=\"{edge}\""), count);
            }
            let calls = sum(&*stats.histogram);
            self.part("_bucket", format_args!("{resource},le=\"+Inf\""), calls);
            self.part("_sum", resource, seconds(stats.counts.get(Counter::TotalTimeNs)));
            self.part("_count", resource, calls);
        }
    }

    fn breakers(&mut self) {
        let states = [
            (BreakerState::Closed, Counter::BreakerClosed),
            (BreakerState::HalfOpen, Counter::BreakerHalfOpened),
            (BreakerState::Open, Counter::BreakerOpened),
        ];
        let transitions = states.map(|(state, counter)| (state_name(state), counter));
        self.counters("breaker_transitions_total", "Changes of state.", "to", &transitions);
        let guarded = self.resources.iter().filter(|(_, stats)| stats.breaker.is_some());
        self.start("breaker_state", "gauge", "1 for the state of the most open breaker.");
        for (resource, stats) in guarded.clone() {
            for (state, _) in states {
                let is_current = stats.breaker == Some(state);
                let name = state_name(state);
                self.sample(format_args!("{resource},state=\"{name}\""), is_current.into());
            }
        }
        self.start("breaker_forced", "gauge", "1 for the state that an operator has forced.");
        for (resource, stats) in guarded {
            for force in [Force::Open, Force::Closed] {
                let (name, is_current) = (force_name(force), stats.forced == force);
                self.sample(format_args!("{resource},state=\"{name}\""), is_current.into());
            }
        }
    }

    /// Unnamed rules can share a label, and a series may appear only once, so theirs are joined.
    fn by_rule(
        &mut self,
        rules: &[RuleStats],
        value: impl Fn(&RuleStats) -> Option<u64>,
        join: fn(u64, u64) -> u64,
    ) {
        let mut series = BTreeMap::<String, u64>::new();
        for (rule, value) in rules.iter().filter_map(|rule| Some((rule, value(rule)?))) {
            let labels = format!("{},{}", label("source", &rule.source), label("rule", &rule.name));
            series.entry(labels).and_modify(|sum| *sum = join(*sum, value)).or_insert(value);
        }
        series.into_iter().for_each(|(labels, value)| self.sample(labels, value));
    }

    fn rules(&mut self, rules: &[RuleStats]) {
        self.start("rule_matched", "gauge", "1 once a call has matched the rule.");
        self.by_rule(rules, |rule| Some(rule.matched.into()), u64::min);
        self.start("shadow_rejections_total", "counter", "Calls that a shadow would refuse.");
        self.by_rule(rules, |rule| rule.shadow_refusals, u64::saturating_add);
        self.start(
            "calls_without_key_total",
            "counter",
            "Calls that skipped a rule for want of a key.",
        );
        self.by_rule(
            rules,
            |rule| Some(rule.calls_without_key).filter(|calls| *calls != 0),
            u64::saturating_add,
        );
        self.start("cluster_leased", "gauge", "1 while a cluster limit is leased, 0 while local.");
        self.by_rule(rules, |rule| Some((rule.cluster? == ClusterMode::Leased).into()), u64::min);
    }

    fn engine(&mut self, stats: &Stats) {
        self.start("config_reloads_total", "counter", "Loads that changed the rules, or failed.");
        self.sample("result=\"success\"", stats.version);
        self.sample("result=\"failure\"", stats.failed_loads);
        self.start("table_used", "gauge", "What is in each of the engine's tables.");
        stats.tables.iter().for_each(|table| self.sample(label("table", table.name), table.used));
        self.start("table_capacity", "gauge", "The ceiling of each of the engine's tables.");
        stats
            .tables
            .iter()
            .for_each(|table| self.sample(label("table", table.name), table.capacity));
        let help = "Times that a resource found no room.";
        self.single("resources_refused_total", "counter", help, stats.resources_refused);
        let help = "Idle resources that gave up their room.";
        self.single("resources_reclaimed_total", "counter", help, stats.resources_reclaimed);
        let help = "Processes attached to the shared segment.";
        self.single("processes", "gauge", help, stats.processes as u64);
        let help = "1 if the segment's file was deleted while in use.";
        self.single("segment_deleted", "gauge", help, stats.is_segment_deleted.into());
    }
}

impl Stats {
    /// Prometheus's text format. Serve a shared engine's once for each host, not for each process.
    pub fn to_prometheus(&self) -> String {
        let resources: Vec<_> =
            self.resources.iter().map(|stats| (label("resource", &stats.name), stats)).collect();
        let mut page = Page { text: String::new(), metric: "", resources: &resources };
        page.calls();
        page.durations();
        page.breakers();
        page.rules(&self.rules);
        page.engine(self);
        page.text
    }
}
