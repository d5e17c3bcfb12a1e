//! Writes rules as TOML that reads back to the same rules.

use std::time::Duration;

use super::model::*;
use super::units::format_duration;
use crate::export::text::steers_terminal;

/// Writes rules in their order, with defaults left out. No rules are written as `[]`.
///
/// For rules that pass [`validate`](super::validate), parsing the text gives equal rules.
pub fn to_toml(rules: &[Rule]) -> String {
    if rules.is_empty() {
        return "[]\n".into();
    }
    let tables: Vec<String> = rules.iter().map(table).collect();
    tables.join("\n")
}

/// A value as it stands after `=`.
trait Literal {
    fn literal(&self) -> String;
}

impl Literal for &str {
    fn literal(&self) -> String {
        let mut text = String::from('"');
        for character in self.chars() {
            match character {
                '"' | '\\' => text.extend(['\\', character]),
                _ if steers_terminal(character) => text += &format!("\\u{:04X}", character as u32),
                _ => text.push(character),
            }
        }
        text + "\""
    }
}

impl Literal for &String {
    fn literal(&self) -> String {
        self.as_str().literal()
    }
}

impl Literal for &[String] {
    fn literal(&self) -> String {
        let items: Vec<String> = self.iter().map(|item| item.literal()).collect();
        format!("[{}]", items.join(", "))
    }
}

impl Literal for Duration {
    fn literal(&self) -> String {
        format!("\"{}\"", format_duration(*self))
    }
}

impl Literal for Rate {
    fn literal(&self) -> String {
        format!("\"{self}\"")
    }
}

macro_rules! debug_is_literal {
    ($($number:ty),*) => {$(
        impl Literal for $number {
            fn literal(&self) -> String {
                format!("{self:?}")
            }
        }
    )*};
}

debug_is_literal!(bool, i16, u32, u64, f64);

struct Table(String);

impl Table {
    fn set(&mut self, key: &str, value: impl Literal) {
        self.0 += &format!("{key} = {}\n", value.literal());
    }

    fn optional(&mut self, key: &str, value: Option<impl Literal>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    fn unless<T: Literal + PartialEq>(&mut self, key: &str, value: T, default: T) {
        self.optional(key, Some(value).filter(|value| *value != default));
    }

    fn overrides<'a>(&mut self, items: impl Iterator<Item = (&'a String, String)>) {
        let items: Vec<_> =
            items.map(|(key, value)| format!("{} = {value}", key.literal())).collect();
        if !items.is_empty() {
            self.0 += &format!("overrides = {{ {} }}\n", items.join(", "));
        }
    }
}

fn table(rule: &Rule) -> String {
    let mut out = Table(format!("[[{}]]\n", rule.kind_name()));
    out.optional("name", rule.name.as_ref());
    match &rule.target {
        Target::Resources(names) if names.len() == 1 => out.set("resource", &names[0]),
        Target::Resources(names) => out.set("resources", &names[..]),
        Target::Pattern(pattern) => out.set("pattern", pattern),
        Target::Inbound => {}
    }
    out.unless("except", &rule.except[..], &[]);
    out.unless("outbound_only", rule.audience == Audience::Outbound, false);
    out.unless("commands_only", rule.audience == Audience::Commands, false);
    match &rule.kind {
        Kind::Limit(settings) => limit(&mut out, settings),
        Kind::Bulkhead(settings) => bulkhead(&mut out, settings),
        Kind::Breaker(settings) => breaker(&mut out, settings),
        Kind::Timeout(Timeout::Fixed(after)) => out.set("after", *after),
        Kind::Timeout(Timeout::Quantile { quantile, min, max }) => {
            out.set("after", &percentile(*quantile));
            out.set("min", *min);
            out.set("max", *max);
        }
        Kind::Retry(settings) => retry(&mut out, settings),
        Kind::Access(Access::Allow(origins)) => out.set("allow", &origins[..]),
        Kind::Access(Access::Deny(origins)) => out.set("deny", &origins[..]),
        Kind::System(system) => {
            out.optional("max_rate", system.max_rate);
            if system.auto {
                out.set("max_in_flight", "auto");
            }
            out.optional(
                if system.auto { "at_most" } else { "max_in_flight" },
                system.max_in_flight,
            );
            out.optional("max_avg_time", system.max_avg_time);
            out.optional("max_cpu", system.max_cpu);
            out.optional("max_load", system.max_load);
        }
        Kind::Throttle(throttle) => {
            scope(&mut out, &throttle.scope);
            out.unless("max_pause", throttle.max_pause, Throttle::default().max_pause);
        }
    }
    out.optional("message", rule.message.as_ref());
    out.unless("shadow", rule.shadow, false);
    out.0
}

/// 0.995 as `p99.5`, by moving the decimal point: a multiplication would change the last digits.
fn percentile(quantile: f64) -> String {
    let text = quantile.to_string();
    let Some(digits) = text.strip_prefix("0.") else {
        return format!("p{}", quantile * 100.0);
    };
    let digits = format!("{digits:0<2}");
    let (whole, fraction) = digits.split_at(2);
    let point = if fraction.is_empty() { "" } else { "." };
    format!("p{}{point}{fraction}", whole.strip_prefix('0').unwrap_or(whole))
}

fn scope(out: &mut Table, scope: &Scope) {
    match scope.per {
        Some(Per::Key(index)) => {
            out.set("per", "key");
            out.unless("key_index", index, 0);
        }
        Some(Per::Origin) => out.set("per", "origin"),
        None => {}
    }
    match &scope.origins {
        Origins::All => {}
        Origins::Only(origin) => out.set("origin", origin),
        Origins::Others => out.set("other_origins", true),
    }
    out.optional("entrance", scope.entrance.as_ref());
    out.optional("related", scope.related.as_ref());
}

fn limit(out: &mut Table, limit: &Limit) {
    out.set("rate", limit.rate);
    out.optional("burst", limit.burst);
    out.optional("max_wait", limit.max_wait);
    if let Some(warm_up) = limit.warm_up {
        out.set("warm_up", warm_up.period);
        out.unless("cold_factor", warm_up.cold_factor, WarmUp::DEFAULT_COLD_FACTOR);
    }
    out.unless("buckets", limit.buckets, Limit::DEFAULT_BUCKETS);
    scope(out, &limit.scope);
    out.overrides(limit.overrides.iter().map(|item| {
        let rate = item.rate.literal();
        match item.burst {
            Some(burst) => (&item.key, format!("{{ rate = {rate}, burst = {burst} }}")),
            None => (&item.key, rate),
        }
    }));
    out.unless("cluster", limit.cluster, false);
    out.optional("local_rate", limit.local_rate);
}

fn bulkhead(out: &mut Table, bulkhead: &Bulkhead) {
    if bulkhead.auto {
        out.set("max", "auto");
        out.unless("at_most", bulkhead.max, Bulkhead::auto().max);
    } else {
        out.set("max", bulkhead.max);
    }
    if bulkhead.isolation == Isolation::Thread {
        out.set("isolation", "thread");
    }
    out.unless("queue", bulkhead.queue, 0);
    out.optional("max_wait", bulkhead.max_wait);
    scope(out, &bulkhead.scope);
    out.overrides(bulkhead.overrides.iter().map(|(key, max)| (key, max.literal())));
}

fn breaker(out: &mut Table, breaker: &Breaker) {
    match breaker.trip {
        _ if breaker.force.is_some_and(|state| *breaker == Breaker::forced(state)) => {}
        Trip::ErrorRatio(ratio) => out.set("error_ratio", ratio),
        Trip::ErrorCount(count) => out.set("error_count", count),
        Trip::ConsecutiveErrors(count) => out.set("consecutive_errors", count),
        Trip::SlowRatio { ratio, slow_after } => {
            out.set("slow_ratio", ratio);
            out.set("slow_after", slow_after);
        }
    }
    let default = Breaker::new(breaker.trip);
    out.unless("strict", breaker.strict, default.strict);
    out.unless("min_calls", breaker.min_calls, default.min_calls);
    out.optional("window", breaker.window);
    out.unless("buckets", breaker.buckets, default.buckets);
    out.unless("open_for", breaker.open_for, default.open_for);
    out.unless("probes", breaker.probes, default.probes);
    let probe_timeout = default.with_open_for(breaker.open_for).probe_timeout;
    out.unless("probe_timeout", breaker.probe_timeout, probe_timeout);
    match breaker.force {
        Some(Forced::Open) => out.set("force", "open"),
        Some(Forced::Closed) => out.set("force", "closed"),
        None => {}
    }
}

fn retry(out: &mut Table, retry: &Retry) {
    let default = Retry::from_backoff(retry.backoff);
    out.unless("attempts", retry.attempts, default.attempts);
    out.unless("backoff", retry.backoff, Retry::default().backoff);
    out.optional("max_backoff", retry.max_backoff);
    out.unless("jitter", retry.jitter, default.jitter);
    out.unless("budget", retry.budget, default.budget);
    out.unless("min_retries", retry.min_retries, default.min_retries);
}
