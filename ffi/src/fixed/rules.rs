//! A fixed engine's rules, and the memory that they take.

use resilience_core::engine::{FixedLayout, FixedRule, FixedSizes, ResourceId};
use resilience_core::{Backoff, BreakerConfig, Rate, RetryPolicy, Trip};

use crate::growth::{growing, sized};
use crate::primitives::breaker::{or_default, rsl_breaker_config};
use crate::primitives::limiters::rsl_limit_config;
use crate::status::*;

/// What a rule does, and so which of its settings is read.
pub type rsl_fixed_kind = i32;
/// A token bucket or a pacer: `limit`.
pub const RSL_FIXED_BUCKET: rsl_fixed_kind = 1;
/// A sliding window: `limit`.
pub const RSL_FIXED_WINDOW: rsl_fixed_kind = 2;
/// A bulkhead: `max`.
pub const RSL_FIXED_BULKHEAD: rsl_fixed_kind = 3;
/// A breaker: `breaker`.
pub const RSL_FIXED_BREAKER: rsl_fixed_kind = 4;
/// A timeout: `timeout_ns`.
pub const RSL_FIXED_TIMEOUT: rsl_fixed_kind = 5;
/// Retries: `retry`.
pub const RSL_FIXED_RETRY: rsl_fixed_kind = 6;

/// The 64-bit words that a bucket adds to `RSL_FIXED_WORDS`. Any rule takes one more for each
/// resource after its first.
pub const RSL_BUCKET_WORDS: usize = 17;
/// A window of 20 buckets, which are two words each.
pub const RSL_WINDOW_WORDS: usize = 57;
/// A bulkhead.
pub const RSL_BULKHEAD_WORDS: usize = 10;
/// A breaker of 10 buckets, which are two words each. One that counts errors in a row needs
/// no buckets.
pub const RSL_BREAKER_WORDS: usize = 33;
/// A timeout.
pub const RSL_TIMEOUT_WORDS: usize = 11;
/// A retry rule.
pub const RSL_RETRY_WORDS: usize = 57;
/// The most that a rule adds by being per key, by warming up, or both.
pub const RSL_EXTRA_WORDS: usize = 19;
/// The parts of `RSL_FIXED_WORDS`.
pub const RSL_ENGINE_WORDS: usize = 17;
/// See `RSL_ENGINE_WORDS`.
pub const RSL_RESOURCE_WORDS: usize = 37;
/// See `RSL_ENGINE_WORDS`.
pub const RSL_PERMIT_WORDS: usize = 4;

const WINDOW_BUCKETS: u32 = 20;
const BREAKER_BUCKETS: u32 = 10;

// The header needs plain numbers, so the core's are checked against them here.
const _: () = {
    let (one, rate) = (ResourceId::fixed(0), Rate::per_second(1));
    let breaker = BreakerConfig::new(Trip::ErrorCount(1));
    let retry = RetryPolicy::new(1, Backoff { base_ns: 1, max_ns: 1 }, false, 0, 0);
    assert!(FixedRule::bucket(one, rate, 1).words() == RSL_BUCKET_WORDS);
    assert!(FixedRule::window(one, rate, WINDOW_BUCKETS as usize).words() == RSL_WINDOW_WORDS);
    assert!(FixedRule::bulkhead(one, 1).words() == RSL_BULKHEAD_WORDS);
    assert!(
        FixedRule::breaker(one, breaker, BREAKER_BUCKETS as usize).words() == RSL_BREAKER_WORDS
    );
    assert!(FixedRule::timeout(one, 1).words() == RSL_TIMEOUT_WORDS);
    assert!(FixedRule::retry(one, retry).words() == RSL_RETRY_WORDS);
    assert!(FixedRule::bulkhead(one, 1).per_key(0).words() <= RSL_BULKHEAD_WORDS + RSL_EXTRA_WORDS);
    let Ok(empty) = FixedLayout::new(FixedSizes { resources: 2, permits: 3, key_entries: 0 })
    else {
        panic!()
    };
    let expected = RSL_ENGINE_WORDS + 2 * RSL_RESOURCE_WORDS + 3 * RSL_PERMIT_WORDS;
    assert!(matches!(empty.words(), Ok(words) if words == expected));
};

/// A retry rule's settings. Only the budget has a default.
#[repr(C)]
pub struct rsl_retry_config {
    /// `sizeof(rsl_retry_config)`.
    pub struct_size: u32,
    /// Attempts in all.
    pub attempts: u32,
    /// The first pause, which doubles up to `max_backoff_ns`.
    pub backoff_ns: u64,
    /// A server's Retry-After that is longer than this ends the retries.
    pub max_backoff_ns: u64,
    /// The budget, as for `rsl_retry_budget_init`. If both are zero, it is a fifth of the calls, and
    /// at least ten retries.
    pub share_ppb: u64,
    pub min_retries: u32,
    /// Not zero to draw each pause evenly from zero up to its length.
    pub jitter: u32,
}

growing! {
    rsl_retry_config: attempts, backoff_ns, max_backoff_ns, share_ppb, min_retries, jitter
}

/// One rule of a fixed engine. A refusal names it by its position, counted from 1.
#[repr(C)]
pub struct rsl_fixed_rule {
    /// `RSL_ON(resource)`, or several joined by `|`, which then share one state.
    pub resources: u32,
    pub kind: rsl_fixed_kind,
    pub limit: *const rsl_limit_config,
    pub breaker: *const rsl_breaker_config,
    pub retry: *const rsl_retry_config,
    /// Calls in flight.
    pub max: u32,
    /// The buckets of a window, or of a breaker's window. Zero means 20 and 10.
    pub buckets: u32,
    /// Not zero to give each value of the call's key at `key_index` a bucket or bulkhead of its
    /// own. A call without that key skips the rule. A microcontroller needs the feature `keys`.
    pub per_key: u16,
    /// From 0; -1 is the last.
    pub key_index: i16,
    pub timeout_ns: u64,
}

/// A status, and the cause if it has one.
pub(super) type Rejection = (rsl_status, &'static str);

impl rsl_fixed_rule {
    #[inline(never)]
    pub(super) unsafe fn read(&self) -> Result<FixedRule, Rejection> {
        let unreadable =
            |status| (status, "the settings that the rule's kind reads are not usable");
        let first = ResourceId::fixed(0);
        let rule = match self.kind {
            RSL_FIXED_BUCKET | RSL_FIXED_WINDOW => {
                // SAFETY: the pointer contract.
                self.read_limit(first, &unsafe { sized(self.limit) }.map_err(unreadable)?)?
            }
            RSL_FIXED_BULKHEAD => FixedRule::bulkhead(first, self.max),
            RSL_FIXED_BREAKER => {
                // SAFETY: the pointer contract.
                let config = unsafe { sized(self.breaker) }.and_then(|config| config.read());
                let buckets = or_default(self.buckets, BREAKER_BUCKETS) as usize;
                FixedRule::breaker(first, config.map_err(unreadable)?, buckets)
            }
            RSL_FIXED_TIMEOUT => FixedRule::timeout(first, self.timeout_ns),
            RSL_FIXED_RETRY => {
                // SAFETY: the pointer contract.
                let retry = unsafe { sized(self.retry) }.map_err(unreadable)?;
                let backoff = Backoff { base_ns: retry.backoff_ns, max_ns: retry.max_backoff_ns };
                let (attempts, jitter) = (retry.attempts, retry.jitter != 0);
                let (share_ppb, min_retries) = match (retry.share_ppb, retry.min_retries) {
                    (0, 0) => (RetryPolicy::DEFAULT_BUDGET_PPB, RetryPolicy::DEFAULT_MIN_RETRIES),
                    given => given,
                };
                let policy = RetryPolicy::new(attempts, backoff, jitter, share_ppb, min_retries);
                FixedRule::retry(first, policy)
            }
            _ => return Err((RSL_ERROR_ENUM, "a rule's kind must be an RSL_FIXED_ constant")),
        };
        let rule = rule.covering(self.resources);
        Ok(if self.per_key == 0 { rule } else { rule.per_key(self.key_index) })
    }

    fn read_limit(&self, on: ResourceId, limit: &rsl_limit_config) -> Result<FixedRule, Rejection> {
        let rule = if self.kind == RSL_FIXED_BUCKET {
            FixedRule::pacer(on, limit.rate(), limit.burst, limit.max_wait_ns)
        } else if let Some(fault) = limit.window_fault() {
            return Err((RSL_ERROR_INVALID, fault));
        } else {
            FixedRule::window(on, limit.rate(), or_default(self.buckets, WINDOW_BUCKETS) as usize)
        };
        Ok(match limit.warm_up_ns {
            0 => rule,
            period_ns => rule.warm_up(period_ns, limit.cold_factor()),
        })
    }
}
