//! From the rule model's durations and fractions to the core's checked whole numbers.

use resilience_core::engine::{Action, Per};
use resilience_core::keyed_window::KeyedWindowPolicy;
use resilience_core::limits::{MAX_IN_FLIGHT, SECOND_NS, WHOLE_PPB};
use resilience_core::{
    self as core, Backoff, BreakerConfig, BreakerPolicy, BucketPolicy, BulkheadPolicy, ConfigError,
    Force, RetryPolicy, Signal, Sizing, ThrottlePolicy, TimeoutPolicy, WindowPolicy,
};

use crate::clock::as_ns;
use crate::rules::{
    self, Breaker, Bulkhead, Forced, Isolation, Limit, Origins, Rate, Retry, Scope, System,
    Throttle, Timeout, Trip,
};

type Lowered = Result<Action, ConfigError>;

const DEFAULT_MAX_BACKOFF_NS: u64 = 10 * SECOND_NS;

fn billionths(share: f64) -> u64 {
    (share * f64::from(WHOLE_PPB)).round() as u64
}

fn thousandths(value: f64) -> u32 {
    (value * 1000.0).round() as u32
}

pub(super) fn core_rate(rate: Rate) -> core::Rate {
    core::Rate::new(rate.count, as_ns(rate.period))
}

pub(super) fn per(scope: &Scope) -> Per {
    match (scope.per, &scope.origins) {
        (Some(rules::Per::Key(position)), _) => Per::Key(position),
        (Some(rules::Per::Origin), _) | (None, Origins::Others) => Per::Origin,
        (None, _) => Per::Rule,
    }
}

/// A limit at `rate`: its own, or one key's with that key's `burst`.
pub(super) fn limit(limit: &Limit, rate: Rate, burst: Option<u64>) -> Lowered {
    if rate.count == 0 {
        Ok(Action::RefuseAll)
    } else if limit.is_window() && limit.scope.is_divided() && burst.is_none() {
        KeyedWindowPolicy::new(core_rate(rate)).map(Action::KeyedWindow)
    } else if limit.is_window() && burst.is_none() {
        WindowPolicy::new(core_rate(rate), limit.buckets as usize).map(Action::Window)
    } else {
        BucketPolicy::new(
            core_rate(rate),
            limit.burst_at(rate, burst),
            limit.max_wait.map_or(0, as_ns),
        )
        .map(Action::Bucket)
    }
}

pub(super) fn warm_up(limit: &Limit) -> Result<Option<core::WarmUp>, ConfigError> {
    limit.warm_up.map(|curve| core::WarmUp::new(as_ns(curve.period), curve.cold_factor)).transpose()
}

fn seats(max: u32, sizing: Sizing) -> Lowered {
    Ok(Action::Bulkhead(BulkheadPolicy::new(max)?.with_sizing(sizing)))
}

pub(super) fn unbounded_seats() -> Lowered {
    seats(MAX_IN_FLIGHT, Sizing::Plain)
}

/// A bulkhead of `max` seats: its own, or one key's.
pub(super) fn bulkhead(bulkhead: &Bulkhead, max: u32) -> Lowered {
    let max_wait_ns = bulkhead.max_wait.map(as_ns);
    let queue = match (bulkhead.queue, max_wait_ns) {
        (_, Some(0)) => 0,
        (0, Some(_)) => MAX_IN_FLIGHT,
        (queue, _) => queue,
    };
    let sizing = if bulkhead.auto { Sizing::Auto } else { Sizing::Fixed };
    let policy = BulkheadPolicy::new(max)?
        .with_sizing(sizing)
        .with_queue(queue, max_wait_ns.unwrap_or(u64::MAX));
    Ok(Action::Bulkhead(match bulkhead.isolation {
        Isolation::Semaphore => policy,
        Isolation::Thread => policy.pooled(),
    }))
}

pub(super) fn breaker(breaker: &Breaker) -> Lowered {
    // A share that is above zero must stay so.
    let ratio_ppb = |ratio: f64| billionths(ratio).max((ratio > 0.0).into()) as u32;
    let config = BreakerConfig {
        trip: match breaker.trip {
            Trip::ErrorRatio(ratio) => core::Trip::ErrorRatio(ratio_ppb(ratio)),
            Trip::ErrorCount(count) => core::Trip::ErrorCount(count),
            Trip::ConsecutiveErrors(count) => core::Trip::ConsecutiveErrors(count),
            Trip::SlowRatio { ratio, slow_after } => core::Trip::SlowRatio {
                ratio_ppb: ratio_ppb(ratio),
                slow_after_ns: as_ns(slow_after),
            },
        },
        strict: breaker.strict,
        min_calls: breaker.min_calls,
        window_ns: breaker.window.map_or(0, as_ns),
        open_for_ns: as_ns(breaker.open_for),
        probes: breaker.probes,
        probe_timeout_ns: as_ns(breaker.probe_timeout),
    };
    let force = match breaker.force {
        None => Force::Auto,
        Some(Forced::Open) => Force::Open,
        Some(Forced::Closed) => Force::Closed,
    };
    Ok(Action::Breaker(BreakerPolicy::new(config, breaker.buckets as usize)?.reloadable(), force))
}

pub(super) fn timeout(timeout: Timeout) -> Lowered {
    let policy = match timeout {
        Timeout::Fixed(after) => TimeoutPolicy::fixed(as_ns(after)),
        Timeout::Quantile { quantile, min, max } => {
            TimeoutPolicy::quantile(billionths(quantile) as u32, as_ns(min), as_ns(max))
        }
    };
    policy.map(Action::Timeout)
}

pub(super) fn retry(retry: Retry) -> Lowered {
    let base_ns = as_ns(retry.backoff);
    let max_ns = retry.max_backoff.map_or(base_ns.max(DEFAULT_MAX_BACKOFF_NS), as_ns);
    let backoff = Backoff { base_ns, max_ns };
    RetryPolicy::new(
        retry.attempts,
        backoff,
        retry.jitter,
        billionths(retry.budget),
        retry.min_retries,
    )
    .map(|policy| if retry.max_backoff.is_none() { policy.with_default_cap() } else { policy })
    .map(Action::Retry)
}

pub(super) fn throttle(throttle: &Throttle) -> Lowered {
    ThrottlePolicy::new(as_ns(throttle.max_pause)).map(Action::Throttle)
}

/// The one bound that a system entry has.
pub(super) fn system(system: System) -> Lowered {
    let steered = |signal| seats(MAX_IN_FLIGHT, Sizing::Steered(signal));
    match system {
        System { max_rate: Some(rate), .. } => limit(&Limit::new(rate), rate, None),
        System { auto: true, max_in_flight, .. } => {
            seats(max_in_flight.unwrap_or(MAX_IN_FLIGHT), Sizing::Auto)
        }
        System { max_in_flight: Some(max), .. } => seats(max, Sizing::Fixed),
        System { max_avg_time: Some(time), .. } => steered(Signal::AverageTime(as_ns(time))),
        System { max_cpu: Some(share), .. } => steered(Signal::Cpu(thousandths(share))),
        System { max_load, .. } => steered(Signal::Load(max_load.map_or(u32::MAX, thousandths))),
    }
}
