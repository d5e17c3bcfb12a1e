//! Backoff and the retry budget.

use resilience_core::{Backoff, RetryBudget};

use super::storage::{Storage, init, value};
use crate::boundary::run;
use crate::status::*;

/// The pause after attempt number `attempt`, counted from 1: `base_ns`, doubled up to `max_ns`.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_backoff_ns(base_ns: u64, max_ns: u64, attempt: u32) -> u64 {
    Backoff { base_ns, max_ns }.delay_ns(attempt)
}

/// A pause drawn evenly from zero up to `rsl_backoff_ns`. Any `entropy` that differs between
/// callers will do, such as the time.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_backoff_jittered_ns(
    base_ns: u64,
    max_ns: u64,
    attempt: u32,
    entropy: u64,
) -> u64 {
    Backoff { base_ns, max_ns }.jittered_ns(attempt, entropy)
}

/// Holds retries to a share of the calls in the last ten seconds.
#[repr(C)]
pub struct rsl_retry_budget {
    pub opaque: [u64; 49],
}

impl Storage for rsl_retry_budget {
    type Value = RetryBudget;
    const TAG: [u8; 4] = *b"rslR";
}

/// Allows `share_ppb` billionths of a retry for each call, and `min_retries` in ten seconds
/// however few the calls are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_retry_budget_init(
    budget: *mut rsl_retry_budget,
    share_ppb: u64,
    min_retries: u32,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe { init(budget, || Ok(RetryBudget::new(share_ppb, min_retries))) })
}

/// Counts an attempt, first or repeated.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_retry_budget_record(
    budget: *mut rsl_retry_budget,
    now_ns: u64,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe { value(budget) }.map(|budget| budget.record_attempt(now_ns)))
}

/// Takes one retry from the budget, or gives `RSL_GAVE_UP_BUDGET`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_retry_budget_take(
    budget: *mut rsl_retry_budget,
    now_ns: u64,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe { value(budget) }?.try_retry(now_ns).then_some(()).ok_or(RSL_GAVE_UP_BUDGET))
}
