//! The circuit breaker.

use resilience_core::{Breaker, BreakerConfig, Pairs, Ticket, Trip};

use super::storage::{Storage, explain, init, refuse, rsl_cause, rsl_token, value};
use crate::boundary::{Checked, Optional, output, run};
use crate::growth::{growing, sized};
use crate::status::*;
use crate::values::*;

/// What opens a breaker, and so what its `threshold` means.
pub type rsl_trip = i32;
/// This many billionths of the window's calls failed.
pub const RSL_TRIP_ERROR_RATIO: rsl_trip = 1;
/// This many of the window's calls failed.
pub const RSL_TRIP_ERROR_COUNT: rsl_trip = 2;
/// This many calls in a row failed.
pub const RSL_TRIP_CONSECUTIVE_ERRORS: rsl_trip = 3;
/// This many billionths of the window's calls took longer than `slow_after_ns`.
pub const RSL_TRIP_SLOW_RATIO: rsl_trip = 4;

/// A breaker's settings. From `min_calls` on, zero means the default.
#[repr(C)]
pub struct rsl_breaker_config {
    /// `sizeof(rsl_breaker_config)`.
    pub struct_size: u32,
    pub trip: rsl_trip,
    pub threshold: u32,
    /// Not zero to open above the threshold, not at it.
    pub strict: u32,
    /// For `RSL_TRIP_SLOW_RATIO`.
    pub slow_after_ns: u64,
    /// Calls that the window must hold before it can open: 20 for a ratio, else 1.
    pub min_calls: u32,
    /// Calls admitted while half-open, which must all succeed: 1.
    pub probes: u32,
    /// How far back it looks: 10 s, and then `min_calls` bad calls in a row also open a ratio
    /// breaker, however slowly they come.
    pub window_ns: u64,
    /// How long it stays open before it probes: 5 s.
    pub open_for_ns: u64,
    /// When probes that have not reported give up their places: 30 s.
    pub probe_timeout_ns: u64,
}

growing! {
    rsl_breaker_config: trip, threshold, strict, slow_after_ns, min_calls, probes, window_ns,
    open_for_ns, probe_timeout_ns
}

pub(crate) fn or_default<T: Default + PartialEq>(given: T, default: T) -> T {
    if given == T::default() { default } else { given }
}

impl rsl_breaker_config {
    pub(crate) fn read(&self) -> Checked<BreakerConfig> {
        let defaults = BreakerConfig::new(match self.trip {
            RSL_TRIP_ERROR_RATIO => Trip::ErrorRatio(self.threshold),
            RSL_TRIP_ERROR_COUNT => Trip::ErrorCount(self.threshold),
            RSL_TRIP_CONSECUTIVE_ERRORS => Trip::ConsecutiveErrors(self.threshold),
            RSL_TRIP_SLOW_RATIO => {
                Trip::SlowRatio { ratio_ppb: self.threshold, slow_after_ns: self.slow_after_ns }
            }
            _ => return Err(RSL_ERROR_ENUM),
        });
        Ok(BreakerConfig {
            trip: defaults.trip,
            strict: self.strict != 0,
            min_calls: or_default(self.min_calls, defaults.min_calls),
            window_ns: self.window_ns,
            open_for_ns: or_default(self.open_for_ns, defaults.open_for_ns),
            probes: or_default(self.probes, defaults.probes),
            probe_timeout_ns: or_default(self.probe_timeout_ns, defaults.probe_timeout_ns),
        })
    }
}

/// A circuit breaker whose window has 10 buckets.
#[repr(C)]
pub struct rsl_breaker {
    pub opaque: [u64; 32],
}

impl Storage for rsl_breaker {
    type Value = Breaker;
    const TAG: [u8; 4] = *b"rslC";
}

/// Makes a closed breaker.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_breaker_init(
    breaker: *mut rsl_breaker,
    config: *const rsl_breaker_config,
    cause: *mut rsl_cause,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        init(breaker, || explain(Breaker::new(sized(config)?.read()?), Optional::new(cause)?))
    })
}

/// Asks to make a call, and writes its token. `RSL_REFUSED_BREAKER` leaves the token empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_breaker_enter(
    breaker: *mut rsl_breaker,
    now_ns: u64,
    token: *mut rsl_token,
    retry_after_ns: *mut u64,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe { enter(breaker, now_ns, token, retry_after_ns) }
}

#[inline(always)]
pub(super) unsafe fn enter<const BUCKETS: usize>(
    breaker: *mut impl Storage<Value = Breaker<Pairs<BUCKETS>>>,
    now_ns: u64,
    token: *mut rsl_token,
    retry_after_ns: *mut u64,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        let token = output(token)?.write(rsl_token::default());
        let (breaker, retry) = (value(breaker)?, Optional::new(retry_after_ns)?);
        let ticket =
            breaker.admit(now_ns).map_err(|denied| refuse(RSL_REFUSED_BREAKER, denied, retry))?;
        *token = rsl_token::new(breaker, [ticket.into_bits(), now_ns]);
        Ok(())
    })
}

/// Reports how a call ended at `now_ns`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_breaker_exit(
    breaker: *mut rsl_breaker,
    token: *mut rsl_token,
    outcome: rsl_outcome,
    now_ns: u64,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe { exit(breaker, token, outcome, now_ns) }
}

#[inline(always)]
pub(super) unsafe fn exit<const BUCKETS: usize>(
    breaker: *mut impl Storage<Value = Breaker<Pairs<BUCKETS>>>,
    token: *mut rsl_token,
    outcome: rsl_outcome,
    now_ns: u64,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        let (breaker, outcome) = (value(breaker)?, to_outcome(outcome)?);
        let [ticket, start_ns] = rsl_token::redeem(token, breaker)?;
        breaker.report(Ticket::from_bits(ticket), outcome, now_ns, now_ns.saturating_sub(start_ns));
        Ok(())
    })
}

/// Writes the state that calls meet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_breaker_get_state(
    breaker: *mut rsl_breaker,
    state: *mut rsl_breaker_state,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        output(state)?.write(of_state(Some(value(breaker)?.state())));
        Ok(())
    })
}

/// Holds the breaker open or closed, or lets it go.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_breaker_force(
    breaker: *mut rsl_breaker,
    force: rsl_force,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        unsafe { value(breaker) }?.force(to_force(force)?);
        Ok(())
    })
}
