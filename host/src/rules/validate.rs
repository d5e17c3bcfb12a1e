//! The checks that every rule passes, whatever its source.

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::bounds::*;
use super::error::{Fault, RuleError, quoted};
use super::model::*;
use super::units::format_duration;
use super::{pattern, size};

/// Checks rules that were built in code, as the parsers check the rules in a file.
pub fn validate(rules: &[Rule]) -> Result<(), RuleError> {
    let mut seen = Seen::default();
    for (index, rule) in rules.iter().enumerate() {
        seen.check(rule).map_err(|flaw| {
            let cause = format!("rule {} ({}): {flaw}", index + 1, rule.kind_name());
            RuleError::new("<code>", None, cause)
        })?;
    }
    size::check_stored(rules).map_err(|fault| RuleError::new("<code>", None, fault.cause))
}

/// What a parser has found so far. A rule gets in only by passing the checks.
#[derive(Default)]
pub(super) struct Checked {
    pub rules: Vec<Rule>,
    pub notes: Vec<Fault>,
    seen: Seen,
}

impl Checked {
    pub fn add(&mut self, rule: Rule) -> Result<(), Flaw> {
        self.seen.check(&rule)?;
        self.rules.push(rule);
        Ok(())
    }
}

/// What is wrong with a rule, and the TOML key that is at fault.
pub(super) struct Flaw {
    pub key: &'static str,
    problem: String,
}

impl Display for Flaw {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "`{}` {}", self.key, self.problem)
    }
}

type Check = Result<(), Flaw>;

fn flaw(key: &'static str, problem: impl Into<String>) -> Check {
    let problem = problem.into();
    Err(Flaw { key, problem })
}

fn forbid(wrong: bool, key: &'static str, problem: &str) -> Check {
    if wrong { flaw(key, problem) } else { Ok(()) }
}

fn within<T: PartialOrd + Display>(key: &'static str, value: T, range: RangeInclusive<T>) -> Check {
    if range.contains(&value) {
        return Ok(());
    }
    flaw(key, format!("must be from {} to {}, not {value}", range.start(), range.end()))
}

fn span(key: &'static str, value: Duration, least: Duration) -> Check {
    if value < least {
        return flaw(key, format!("must be at least {}", format_duration(least)));
    }
    forbid(value > MAX_DURATION, key, "must be at most 10^18 ns (31 years)")
}

fn text(key: &'static str, value: &str, most_bytes: usize) -> Check {
    if value.len() > most_bytes {
        return flaw(key, format!("is limited to {most_bytes} bytes, and has {}", value.len()));
    }
    forbid(value.is_empty(), key, "cannot hold empty text")
}

fn names<'a>(key: &'static str, values: impl IntoIterator<Item = &'a String>) -> Check {
    let mut seen = HashSet::new();
    for value in values {
        text(key, value, MAX_NAME_BYTES)?;
        if !seen.insert(value) {
            return flaw(key, format!("has {} twice", quoted(value)));
        }
    }
    Ok(())
}

#[derive(Default)]
struct Seen {
    names: HashSet<String>,
    rules: usize,
    pattern_steps: u64,
}

impl Seen {
    fn check(&mut self, rule: &Rule) -> Check {
        self.rules += 1;
        if self.rules > MAX_RULES {
            let problem = format!("is past the {MAX_RULES} rules that one source may have");
            return flaw(rule.kind_name(), problem);
        }
        self.target(rule)?;
        names("name", &rule.name)?;
        if let Some(name) = &rule.name
            && !self.names.insert(name.clone())
        {
            return flaw("name", format!("{} belongs to an earlier rule", quoted(name)));
        }
        if let Some(message) = &rule.message {
            text("message", message, MAX_MESSAGE_BYTES)?;
        }
        let refuses = !matches!(rule.kind, Kind::Timeout(_) | Kind::Retry(_));
        forbid(rule.shadow && !refuses, "shadow", "is only for rules that refuse calls")?;
        match &rule.kind {
            Kind::Limit(settings) => limit(settings, &rule.target),
            Kind::Bulkhead(settings) => bulkhead(settings),
            Kind::Breaker(settings) => breaker(settings),
            Kind::Timeout(settings) => timeout(settings),
            Kind::Retry(settings) => retry(settings),
            Kind::Access(Access::Allow(origins)) => names("allow", origins),
            Kind::Access(Access::Deny(origins)) => names("deny", origins),
            Kind::System(settings) => system(settings),
            Kind::Throttle(settings) => throttle(settings),
        }
    }

    fn target(&mut self, rule: &Rule) -> Check {
        let is_pattern = matches!(rule.target, Target::Pattern(_));
        forbid(!rule.except.is_empty() && !is_pattern, "except", "needs `pattern`")?;
        names("except", &rule.except)?;
        if rule.audience != Audience::All {
            let key =
                if rule.audience == Audience::Commands { "commands_only" } else { "outbound_only" };
            forbid(
                rule.target == Target::Inbound,
                key,
                "needs `resource`, `resources` or `pattern`",
            )?;
            forbid(matches!(rule.kind, Kind::Retry(_)), key, "is not for `retry`")?;
        }
        match (&rule.target, &rule.kind) {
            (Target::Inbound, Kind::System(_)) => Ok(()),
            (_, Kind::System(_)) => {
                flaw("resource", "is not for a system rule, which covers every inbound call")
            }
            (Target::Inbound, _) => {
                flaw("resource", "is missing; give it, `resources` or `pattern`")
            }
            (Target::Resources(list), _) => match list.len() {
                0 => flaw("resources", "cannot be empty"),
                1 => names("resource", list),
                _ => names("resources", list),
            },
            (Target::Pattern(pattern), _) => self.pattern(pattern),
        }
    }

    fn pattern(&mut self, text: &str) -> Check {
        self.pattern_steps +=
            pattern::steps(text).map_err(|error| Flaw { key: "pattern", problem: error.0 })?;
        if self.pattern_steps <= MAX_TOTAL_PATTERN_STEPS {
            return Ok(());
        }
        let most = MAX_TOTAL_PATTERN_STEPS;
        flaw("pattern", format!("is past the {most} steps of one source's patterns; repeat less"))
    }
}

fn rate(key: &'static str, rate: Rate, is_window: bool) -> Check {
    forbid(rate.period.is_zero(), key, "has a period of zero")?;
    forbid(rate.period > MAX_DURATION, key, "has a period over 10^18 ns (31 years)")?;
    let too_fast = u128::from(rate.count) * Duration::from_secs(1).as_nanos()
        > rate.period.as_nanos() * u128::from(MAX_CALLS_PER_SECOND);
    forbid(too_fast, key, "must be at most 10^9 a second")?;
    if is_window && rate.period < MIN_SPAN {
        let least = format_duration(MIN_SPAN);
        return flaw(key, format!("needs a period of at least {least} for a sliding window"));
    }
    Ok(())
}

/// Checks one rate of a limit, with the burst that goes with it.
fn allowance(key: &'static str, limit: &Limit, at: Rate, own_burst: Option<u64>) -> Check {
    rate(key, at, limit.is_whole_window())?;
    let key = if key == "rate" { "burst" } else { key };
    let stated = own_burst.or(limit.burst);
    let never_refills = at.count == 0;
    forbid(stated == Some(0) && !never_refills, key, "must let the bucket hold at least 1")?;
    let burst = u128::from(stated.unwrap_or(limit.burst_at(at, None)));
    let refill_ns = match never_refills {
        true => burst,
        false => (burst * at.period.as_nanos()).div_ceil(at.count.into()),
    };
    let debt_ns = refill_ns + limit.max_wait.unwrap_or_default().as_nanos();
    let problem = "is too large: burst x interval + max_wait must be at most 10^18 ns (31 years)";
    forbid(debt_ns > MAX_DURATION.as_nanos(), key, problem)
}

fn scope<'a>(scope: &Scope, overridden: impl ExactSizeIterator<Item = &'a String>) -> Check {
    if let Origins::Only(origin) = &scope.origins {
        names("origin", [origin])?;
    }
    names("entrance", &scope.entrance)?;
    names("related", &scope.related)?;
    let others = scope.origins == Origins::Others;
    forbid(
        others && scope.per.is_some(),
        "other_origins",
        "divides by origin already, so it cannot go with `per`",
    )?;
    forbid(
        scope.related.is_some() && scope.is_divided(),
        "related",
        "cannot go with `per` or `other_origins`",
    )?;
    forbid(overridden.len() > 0 && scope.per.is_none(), "overrides", "needs `per`")?;
    names("overrides", overridden)
}

/// Why `buckets` is refused on a token bucket.
pub(super) const BUCKETS_NEED_A_WINDOW: &str =
    "is only for a sliding window: a limit with no `burst`, `max_wait`, `per` or `other_origins`";

fn limit(limit: &Limit, target: &Target) -> Check {
    scope(&limit.scope, limit.overrides.iter().map(|item| &item.key))?;
    span("max_wait", limit.max_wait.unwrap_or_default(), Duration::ZERO)?;
    allowance("rate", limit, limit.rate, None)?;
    for item in &limit.overrides {
        allowance("overrides", limit, item.rate, item.burst).or_else(|found| {
            flaw(found.key, format!("for {} {}", quoted(&item.key), found.problem))
        })?;
    }
    if let Some(warm_up) = limit.warm_up {
        span("warm_up", warm_up.period, MIN_SPAN)?;
        within("cold_factor", warm_up.cold_factor, MIN_COLD_FACTOR..=MAX_COLD_FACTOR)?;
    }
    within("buckets", limit.buckets, 1..=MAX_BUCKETS)?;
    forbid(
        !limit.is_whole_window() && limit.buckets != Limit::DEFAULT_BUCKETS,
        "buckets",
        BUCKETS_NEED_A_WINDOW,
    )?;
    let related = limit.scope.related.is_some();
    let plain = limit.is_window() && limit.warm_up.is_none();
    forbid(related && !plain, "related", "cannot go with `burst`, `max_wait` or `warm_up`")?;
    let not_for_cluster = [
        ("related", related),
        ("warm_up", limit.warm_up.is_some()),
        ("pattern", matches!(target, Target::Pattern(_))),
    ];
    if let Some((key, _)) = not_for_cluster.iter().find(|(_, set)| *set && limit.cluster) {
        return flaw("cluster", format!("cannot go with `{key}`"));
    }
    limit.local_rate.map_or(Ok(()), |local| {
        forbid(!limit.cluster, "local_rate", "needs `cluster = true`")?;
        let problem = "cannot go with `per` or `other_origins`: a host that is cut off holds each key to `rate`";
        forbid(limit.scope.is_divided(), "local_rate", problem)?;
        allowance("local_rate", limit, local, None)
    })
}

fn bulkhead(bulkhead: &Bulkhead) -> Check {
    scope(&bulkhead.scope, bulkhead.overrides.iter().map(|(key, _)| key))?;
    if bulkhead.auto {
        within("at_most", bulkhead.max, 1..=MAX_IN_FLIGHT)?;
        let problem = "= \"auto\" measures one server, so it cannot go with `per`, `other_origins` \
                       or `related`; a `pattern` gives each resource a size of its own";
        forbid(bulkhead.scope.is_divided() || bulkhead.scope.related.is_some(), "max", problem)?;
    }
    within("max", bulkhead.max, 0..=MAX_IN_FLIGHT)?;
    for (_, max) in &bulkhead.overrides {
        within("overrides", *max, 0..=MAX_IN_FLIGHT)?;
    }
    within("queue", bulkhead.queue, 0..=MAX_IN_FLIGHT)?;
    bulkhead.max_wait.map_or(Ok(()), |max_wait| span("max_wait", max_wait, Duration::ZERO))?;
    let problem = "cannot go with `related`, whose calls take no seat";
    let is_related = bulkhead.scope.related.is_some();
    forbid(is_related && bulkhead.queue != 0, "queue", problem)?;
    forbid(is_related && bulkhead.max_wait.is_some(), "max_wait", problem)?;
    let problem =
        "= \"thread\" cannot go with `per`, `origin`, `other_origins`, `entrance` or `related`";
    let is_pooled = bulkhead.isolation == Isolation::Thread;
    forbid(is_pooled && bulkhead.scope != Scope::default(), "isolation", problem)
}

/// Why `min_calls`, `window` and `buckets` are refused with `consecutive_errors`.
pub(super) const RUNS_HAVE_NO_WINDOW: &str =
    "cannot go with `consecutive_errors`, which uses no window";

fn breaker(breaker: &Breaker) -> Check {
    let (key, threshold, highest) = match breaker.trip {
        Trip::ErrorRatio(ratio) => ("error_ratio", ratio, 1.0),
        Trip::SlowRatio { ratio, slow_after } => {
            span("slow_after", slow_after, Duration::ZERO)?;
            ("slow_ratio", ratio, 1.0)
        }
        Trip::ErrorCount(count) => ("error_count", count.into(), u32::MAX.into()),
        Trip::ConsecutiveErrors(count) => {
            let default = Breaker::new(breaker.trip);
            forbid(breaker.min_calls != default.min_calls, "min_calls", RUNS_HAVE_NO_WINDOW)?;
            forbid(breaker.window != default.window, "window", RUNS_HAVE_NO_WINDOW)?;
            forbid(breaker.buckets != default.buckets, "buckets", RUNS_HAVE_NO_WINDOW)?;
            ("consecutive_errors", count.into(), u32::MAX.into())
        }
    };
    within(key, threshold, 0.0..=highest)?;
    let always = "of 0 would always trip, even on healthy calls; raise it, or set `strict = true`";
    forbid(threshold == 0.0 && !breaker.strict, key, always)?;
    let never =
        "can never be exceeded, so a strict breaker would never trip; lower it, or drop `strict`";
    forbid(threshold == highest && breaker.strict, key, never)?;
    within("min_calls", breaker.min_calls, 1..=u32::MAX)?;
    breaker.window.map_or(Ok(()), |window| span("window", window, MIN_SPAN))?;
    within("buckets", breaker.buckets, 1..=MAX_BUCKETS)?;
    span("open_for", breaker.open_for, MIN_SPAN)?;
    within("probes", breaker.probes, 1..=MAX_PROBES)?;
    span("probe_timeout", breaker.probe_timeout, MIN_SPAN)
}

fn timeout(timeout: &Timeout) -> Check {
    const SHORTEST: Duration = Duration::from_nanos(1);
    match *timeout {
        Timeout::Fixed(after) => span("after", after, SHORTEST),
        Timeout::Quantile { quantile, min, max } => {
            let inside = quantile > 0.0 && quantile < 1.0;
            forbid(!inside, "after", "must be a quantile above p0 and below p100")?;
            span("min", min, SHORTEST)?;
            span("max", max, min)
        }
    }
}

fn retry(retry: &Retry) -> Check {
    forbid(retry.attempts == 0, "attempts", "must be at least 1: it counts the first attempt")?;
    span("backoff", retry.backoff, Duration::ZERO)?;
    retry.max_backoff.map_or(Ok(()), |longest| span("max_backoff", longest, retry.backoff))?;
    within("budget", retry.budget, 0.0..=1.0)
}

fn throttle(throttle: &Throttle) -> Check {
    scope(&throttle.scope, [].into_iter())?;
    forbid(throttle.scope.related.is_some(), "related", "is not for a throttle")?;
    forbid(throttle.scope.origins == Origins::Others, "other_origins", "is not for a throttle")?;
    span("max_pause", throttle.max_pause, Duration::ZERO)
}

fn system(system: &System) -> Check {
    let problem = "needs `max_rate`, `max_in_flight`, `max_avg_time`, `max_cpu` or `max_load`";
    forbid(*system == System::default(), "system", problem)?;
    system.max_rate.map_or(Ok(()), |max| rate("max_rate", max, true))?;
    if let Some(most) = system.max_in_flight.filter(|_| system.auto) {
        within("at_most", most, 1..=MAX_IN_FLIGHT)?;
    }
    within("max_in_flight", system.max_in_flight.unwrap_or(0), 0..=MAX_IN_FLIGHT)?;
    span("max_avg_time", system.max_avg_time.unwrap_or_default(), Duration::ZERO)?;
    within("max_cpu", system.max_cpu.unwrap_or(0.0), 0.0..=1.0)?;
    within("max_load", system.max_load.unwrap_or(0.0), 0.0..=MAX_LOAD)
}
