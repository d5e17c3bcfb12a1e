//! The peers, each in its fastest set-up that does the same work.

use std::num::NonZeroU32;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Duration;

use failsafe::failure_policy::{self, SuccessRateOverTimeWindow};
use failsafe::{StateMachine, backoff};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use recloser::Recloser;
use resilience::primitives::Rate;
use sentinel_core::{circuitbreaker, flow, isolation};

const OPEN_FOR: Duration = Duration::from_secs(3600);

pub fn quota(rate: Rate) -> Quota {
    let burst = NonZeroU32::new(rate.count.try_into().unwrap()).unwrap();
    Quota::with_period(Duration::from_nanos(rate.period_ns / rate.count))
        .unwrap()
        .allow_burst(burst)
}

pub fn governor(rate: Rate) -> DefaultDirectRateLimiter {
    RateLimiter::direct(quota(rate))
}

pub fn recloser() -> Recloser {
    Recloser::custom().error_rate(0.5).open_wait(OPEN_FOR).build()
}

pub type Failsafe = StateMachine<SuccessRateOverTimeWindow<backoff::Constant>, ()>;

pub fn failsafe() -> Failsafe {
    let policy = failure_policy::success_rate_over_time_window(
        0.5,
        20,
        Duration::from_secs(10),
        backoff::constant(OPEN_FOR),
    );
    failsafe::Config::new().failure_policy(policy).build()
}

/// The cheapest bulkhead that never admits too many.
pub struct Semaphore(AtomicU32);

impl Semaphore {
    pub fn new(seats: u32) -> Self {
        Self(AtomicU32::new(seats))
    }

    pub fn run<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        self.0.fetch_update(AcqRel, Acquire, |free| free.checked_sub(1)).ok()?;
        let result = work();
        self.0.fetch_add(1, Release);
        Some(result)
    }
}

/// A limit, a bulkhead and a breaker from three crates. It keeps no statistics.
pub struct Stack {
    limit: DefaultDirectRateLimiter,
    bulkhead: Semaphore,
    breaker: Failsafe,
}

impl Stack {
    pub fn new(rate: Rate, seats: u32) -> Self {
        Self { limit: governor(rate), bulkhead: Semaphore::new(seats), breaker: failsafe() }
    }

    pub fn call(&self, fails: bool) -> bool {
        let report = || if fails { self.breaker.on_error() } else { self.breaker.on_success() };
        self.limit.check().is_ok()
            && self.breaker.is_call_permitted()
            && self.bulkhead.run(report).is_some()
    }
}

/// Gives sentinel-core the same three rules, and returns a call under them.
pub fn sentinel(seats: u32) -> impl Fn() -> bool {
    let resource = || "sentinel".to_owned();
    flow::load_rules(vec![
        flow::Rule { resource: resource(), threshold: 1e9, ..Default::default() }.into(),
    ]);
    isolation::load_rules(vec![
        isolation::Rule { resource: resource(), threshold: seats, ..Default::default() }.into(),
    ]);
    let breaker = circuitbreaker::Rule {
        resource: resource(),
        strategy: circuitbreaker::BreakerStrategy::ErrorRatio,
        threshold: 0.5,
        min_request_amount: 20,
        retry_timeout_ms: 5000,
        stat_interval_ms: 10_000,
        stat_sliding_window_bucket_count: 10,
        ..Default::default()
    };
    circuitbreaker::load_rules(vec![breaker.into()]);
    move || sentinel_core::EntryBuilder::new(resource()).build().map(|entry| entry.exit()).is_ok()
}
