//! A bucket and a breaker for chips with a few kilobytes.

use resilience_core::{Breaker, BreakerConfig, Pairs, Rate, TokenBucket, Trip};

use super::breaker::{enter, exit};
use super::storage::{Storage, init, refuse, rsl_token, value};
use crate::boundary::{Optional, run};
use crate::status::*;
use crate::values::rsl_outcome;

/// An `rsl_bucket` with no warm-up and no wait, for the least flash and RAM.
#[repr(C)]
pub struct rsl_small_bucket {
    pub opaque: [u64; 7],
}

impl Storage for rsl_small_bucket {
    type Value = TokenBucket;
    const TAG: [u8; 4] = *b"rslb";
}

/// Makes a full bucket that holds `burst` tokens and gains `count` in each `period_ns`. It gives
/// `RSL_ERROR_INVALID` if one of them is zero, the rate is above 10^9 a second, or a refill takes
/// over 31 years.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_small_bucket_init(
    bucket: *mut rsl_small_bucket,
    count: u32,
    period_ns: u64,
    burst: u32,
) -> rsl_status {
    let build = || TokenBucket::new(Rate::new(count.into(), period_ns), burst.into());
    // SAFETY: the pointer contract.
    run(|| unsafe { init(bucket, || build().or(Err(RSL_ERROR_INVALID))) })
}

/// As `rsl_bucket_take`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_small_bucket_take(
    bucket: *mut rsl_small_bucket,
    now_ns: u64,
    cost: u32,
    retry_after_ns: *mut u64,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let (bucket, retry) = unsafe { (value(bucket)?, Optional::new(retry_after_ns)?) };
        bucket.take(now_ns, cost).map_err(|denied| refuse(RSL_REFUSED_LIMIT, denied, retry))
    })
}

/// An `rsl_breaker` that counts errors in a row, and so needs no window.
#[repr(C)]
pub struct rsl_small_breaker {
    pub opaque: [u64; 12],
}

impl Storage for rsl_small_breaker {
    type Value = Breaker<Pairs<0>>;
    const TAG: [u8; 4] = *b"rslc";
}

/// Makes a closed breaker with one probe, which has 30 s to report. It gives `RSL_ERROR_INVALID`
/// if `consecutive_errors` is zero, or `open_for_ns` is not between 1 ms and 31 years.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_small_breaker_init(
    breaker: *mut rsl_small_breaker,
    consecutive_errors: u32,
    open_for_ns: u64,
) -> rsl_status {
    let defaults = BreakerConfig::new(Trip::ConsecutiveErrors(consecutive_errors));
    let build = || Breaker::with_buckets(BreakerConfig { open_for_ns, ..defaults });
    // SAFETY: the pointer contract.
    run(|| unsafe { init(breaker, || build().or(Err(RSL_ERROR_INVALID))) })
}

/// As `rsl_breaker_enter`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_small_breaker_enter(
    breaker: *mut rsl_small_breaker,
    now_ns: u64,
    token: *mut rsl_token,
    retry_after_ns: *mut u64,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe { enter(breaker, now_ns, token, retry_after_ns) }
}

/// As `rsl_breaker_exit`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_small_breaker_exit(
    breaker: *mut rsl_small_breaker,
    token: *mut rsl_token,
    outcome: rsl_outcome,
    now_ns: u64,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe { exit(breaker, token, outcome, now_ns) }
}
