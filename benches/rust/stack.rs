//! The quickest crates that together do what a guard does, statistics included.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota, RateLimiter};
use recloser::Recloser;
use resilience::primitives::Rate;
use resilience::primitives::histogram::{BINS, bin_of};
use tower::retry::budget::{Budget, TpsBudget};

use crate::{HUGE, SEATS};

pub const STACK: &str = "governor + recloser + semaphore + statistics";

pub fn quota(rate: Rate) -> Quota {
    let burst = NonZeroU32::new(rate.count.try_into().unwrap()).unwrap();
    Quota::with_period(Duration::from_nanos(rate.period_ns / rate.count))
        .unwrap()
        .allow_burst(burst)
}

pub fn recloser() -> Recloser {
    Recloser::custom().error_rate(0.5).open_wait(Duration::from_secs(3600)).build()
}

/// The cheapest bulkhead that never admits too many.
pub struct Semaphore(AtomicU32);

impl Semaphore {
    pub fn new() -> Self {
        Self(AtomicU32::new(SEATS))
    }

    pub fn acquire(&self) -> bool {
        self.0.fetch_update(AcqRel, Acquire, |free| free.checked_sub(1)).is_ok()
    }

    pub fn release(&self) {
        self.0.fetch_add(1, Release);
    }
}

/// A limit, a bulkhead, a breaker, counters and a histogram, and whichever options are set.
pub struct Stack {
    limit: DefaultDirectRateLimiter,
    bulkhead: Semaphore,
    breaker: Recloser,
    clock: quanta::Clock,
    pub keyed_limit: Option<DefaultKeyedRateLimiter<String>>,
    pub retry_budget: Option<TpsBudget>,
    pub denied: Option<HashSet<String>>,
    pub system: Option<Semaphore>,
    admitted: AtomicU64,
    refused: AtomicU64,
    /// Successes and failures.
    ended: [AtomicU64; 2],
    total_ns: AtomicU64,
    bins: [AtomicU64; BINS],
}

impl Stack {
    pub fn new(rate: Rate) -> Self {
        Self {
            limit: RateLimiter::direct(quota(rate)),
            bulkhead: Semaphore::new(),
            breaker: recloser(),
            clock: quanta::Clock::new(),
            keyed_limit: None,
            retry_budget: None,
            denied: None,
            system: None,
            admitted: AtomicU64::new(0),
            refused: AtomicU64::new(0),
            ended: Default::default(),
            total_ns: AtomicU64::new(0),
            bins: [const { AtomicU64::new(0) }; BINS],
        }
    }

    pub fn with_keys(self) -> Self {
        Self { keyed_limit: Some(RateLimiter::keyed(quota(HUGE))), ..self }
    }

    /// When the call began, if it is admitted. `name` is its key and its origin.
    #[inline]
    #[allow(clippy::ptr_arg, reason = "governor looks keys up by their owned type")]
    pub fn enter(&self, name: &String) -> Option<u64> {
        let is_admitted = self.denied.as_ref().is_none_or(|denied| !denied.contains(name))
            && self.keyed_limit.as_ref().is_none_or(|limit| limit.check_key(name).is_ok())
            && self.limit.check().is_ok()
            && self.system.as_ref().is_none_or(Semaphore::acquire)
            && self.bulkhead.acquire();
        if is_admitted { &self.admitted } else { &self.refused }.fetch_add(1, Relaxed);
        is_admitted.then(|| {
            self.retry_budget.as_ref().inspect(|budget| budget.deposit());
            self.clock.raw()
        })
    }

    /// recloser only wraps whole calls, so it is asked and told here in one step.
    #[inline]
    pub fn exit(&self, began: u64, fails: bool) {
        _ = self.breaker.call(|| if fails { Err(()) } else { Ok(()) });
        let elapsed_ns = self.clock.delta_as_nanos(began, self.clock.raw());
        self.bulkhead.release();
        self.system.as_ref().inspect(|system| system.release());
        self.ended[usize::from(fails)].fetch_add(1, Relaxed);
        self.total_ns.fetch_add(elapsed_ns, Relaxed);
        self.bins[bin_of(elapsed_ns)].fetch_add(1, Relaxed);
    }
}
