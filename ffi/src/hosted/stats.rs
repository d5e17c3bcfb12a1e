//! Statistics: one resource's as a struct, and a whole engine's as text.

use std::time::Duration;

use resilience::{Counter, Force, ResourceStats};

use super::engine::{rsl_engine, write_string};
use super::error::{Failure, attempt, handle, rsl_error, rsl_string};
use super::guard::rsl_guard;
use crate::boundary::output;
use crate::growth::write_sized;
use crate::status::*;
use crate::values::*;

/// What one resource has seen, over all the processes of its engine.
#[repr(C)]
pub struct rsl_stats {
    /// Set it to `sizeof(rsl_stats)` before the call. It comes back as the bytes that were written.
    pub struct_size: u32,
    /// The most open of its breakers, with any force applied.
    pub breaker: rsl_breaker_state,
    /// The operator's force.
    pub forced: rsl_force,
    pub in_flight: u32,
    /// Totals since the resource was added.
    pub admitted: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub timed_out: u64,
    pub refused_access: u64,
    pub refused_system: u64,
    pub refused_breaker: u64,
    pub refused_bulkhead: u64,
    pub refused_limit: u64,
    pub refused_capacity: u64,
    /// Admitted calls that a shadow rule would have refused.
    pub shadowed: u64,
    /// Retries granted, and those that the budget did not allow.
    pub retries: u64,
    pub retries_denied: u64,
    pub fallbacks: u64,
    /// Calls ended on behalf of a dead process.
    pub recovered: u64,
    /// Times that a breaker changed to each state.
    pub breaker_opened: u64,
    pub breaker_half_opened: u64,
    pub breaker_closed: u64,
    /// The sum of the response times of all ended calls but the cancelled ones.
    pub total_time_ns: u64,
    /// Calls in the last whole second. Timeouts count as failed.
    pub recent_admitted: u64,
    pub recent_refused: u64,
    pub recent_succeeded: u64,
    pub recent_failed: u64,
    /// Response times, or `RSL_NEVER` if no call has ended. Quantiles are within 6.25%.
    pub mean_ns: u64,
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
    pub p999_ns: u64,
    /// The total of calls that a throttle held back.
    pub refused_throttle: u64,
    /// The present size of its smallest bulkhead with `max = "auto"`. Zero if it has none.
    pub auto_max: u64,
}

fn nanoseconds(time: Option<Duration>) -> u64 {
    time.map_or(RSL_NEVER, |time| time.as_nanos() as u64)
}

fn convert(stats: &ResourceStats) -> rsl_stats {
    let count = |counter| stats.counts.get(counter);
    rsl_stats {
        struct_size: size_of::<rsl_stats>() as u32,
        breaker: of_state(stats.breaker),
        forced: match stats.forced {
            Force::Auto => RSL_FORCE_AUTO,
            Force::Open => RSL_FORCE_OPEN,
            Force::Closed => RSL_FORCE_CLOSED,
        },
        in_flight: stats.in_flight as u32,
        admitted: count(Counter::Admitted),
        succeeded: count(Counter::Succeeded),
        failed: count(Counter::Failed),
        cancelled: count(Counter::Cancelled),
        timed_out: count(Counter::TimedOut),
        refused_access: count(Counter::RefusedAccess),
        refused_system: count(Counter::RefusedSystem),
        refused_breaker: count(Counter::RefusedBreaker),
        refused_bulkhead: count(Counter::RefusedBulkhead),
        refused_limit: count(Counter::RefusedLimit),
        refused_capacity: count(Counter::RefusedCapacity),
        shadowed: count(Counter::Shadowed),
        retries: count(Counter::Retries),
        retries_denied: count(Counter::RetriesDenied),
        fallbacks: count(Counter::Fallbacks),
        recovered: count(Counter::Recovered),
        breaker_opened: count(Counter::BreakerOpened),
        breaker_half_opened: count(Counter::BreakerHalfOpened),
        breaker_closed: count(Counter::BreakerClosed),
        total_time_ns: count(Counter::TotalTimeNs),
        recent_admitted: stats.recent.admitted,
        recent_refused: stats.recent.refused,
        recent_succeeded: stats.recent.succeeded,
        recent_failed: stats.recent.failed,
        mean_ns: nanoseconds(stats.mean()),
        p50_ns: nanoseconds(stats.quantile(0.5)),
        p90_ns: nanoseconds(stats.quantile(0.9)),
        p99_ns: nanoseconds(stats.quantile(0.99)),
        p999_ns: nanoseconds(stats.quantile(0.999)),
        refused_throttle: count(Counter::RefusedThrottle),
        auto_max: stats.auto_max().unwrap_or(0),
    }
}

/// Writes what a resource has seen. Reading takes no lock and stalls no call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_stats(
    guard: Option<&rsl_guard>,
    stats: *mut rsl_stats,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe { attempt(error, || write_sized(stats, || Ok(convert(&handle(guard)?.guard.stats()?)))) }
}

/// Writes any quantile, from 0 to 1, of a resource's response times, or `RSL_NEVER` if no call has
/// ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_quantile(
    guard: Option<&rsl_guard>,
    quantile: f64,
    time_ns: *mut u64,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe {
        attempt(error, || {
            if !(0.0..=1.0).contains(&quantile) {
                return Err(Failure::invalid(format!("a quantile is from 0 to 1, not {quantile}")));
            }
            output(time_ns)?.write(nanoseconds(handle(guard)?.guard.stats()?.quantile(quantile)));
            Ok(())
        })
    }
}

/// How many buckets `rsl_guard_histogram` writes.
pub const RSL_HISTOGRAM_BUCKETS: usize = 20;

/// One bucket of a cumulative histogram of response times.
#[repr(C)]
pub struct rsl_histogram_bucket {
    pub edge_ns: u64,
    /// The calls that took less than the edge.
    pub count: u64,
}

/// Writes the `RSL_HISTOGRAM_BUCKETS` buckets that the Prometheus text has for a resource.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_histogram(
    guard: Option<&rsl_guard>,
    buckets: *mut rsl_histogram_bucket,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract, with room for `RSL_HISTOGRAM_BUCKETS` buckets.
    unsafe {
        attempt(error, || {
            output(buckets)?;
            let stats = handle(guard)?.guard.stats()?;
            for (at, (edge_ns, count)) in (0..RSL_HISTOGRAM_BUCKETS).zip(stats.buckets()) {
                buckets.add(at).write(rsl_histogram_bucket { edge_ns, count });
            }
            Ok(())
        })
    }
}

/// Writes what every resource and rule has seen, as JSON.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_engine_stats_json(
    engine: Option<&rsl_engine>,
    text: *mut rsl_string,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe { write_string(text, error, || Ok(handle(engine)?.engine.stats()?.to_json())) }
}

/// Writes what every resource and rule has seen, in Prometheus's text format.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_engine_stats_prometheus(
    engine: Option<&rsl_engine>,
    text: *mut rsl_string,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe { write_string(text, error, || Ok(handle(engine)?.engine.stats()?.to_prometheus())) }
}
