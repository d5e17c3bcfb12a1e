//! The bulkhead.

use resilience_core::Bulkhead;

use super::storage::{Storage, explain, init, rsl_cause, rsl_token, value};
use crate::boundary::{Optional, output, run};
use crate::status::*;

/// A bound on the calls in flight.
#[repr(C)]
pub struct rsl_bulkhead {
    pub opaque: [u64; 3],
}

impl Storage for rsl_bulkhead {
    type Value = Bulkhead;
    const TAG: [u8; 4] = *b"rslH";
}

/// Makes a bulkhead with `max` free seats.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_bulkhead_init(
    bulkhead: *mut rsl_bulkhead,
    max: u32,
    cause: *mut rsl_cause,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe { init(bulkhead, || explain(Bulkhead::new(max), Optional::new(cause)?)) })
}

/// Takes a seat, and writes its token. `RSL_REFUSED_BULKHEAD` leaves the token empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_bulkhead_enter(
    bulkhead: *mut rsl_bulkhead,
    token: *mut rsl_token,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        let token = output(token)?.write(rsl_token::default());
        let bulkhead = value(bulkhead)?;
        core::mem::forget(bulkhead.enter().ok_or(RSL_REFUSED_BULKHEAD)?);
        *token = rsl_token::new(bulkhead, [0; 2]);
        Ok(())
    })
}

/// Gives a seat back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_bulkhead_exit(
    bulkhead: *mut rsl_bulkhead,
    token: *mut rsl_token,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        let bulkhead = value(bulkhead)?;
        rsl_token::redeem(token, bulkhead)?;
        bulkhead.release().then_some(()).ok_or(RSL_ERROR_STALE)
    })
}

/// Writes how many seats are taken.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_bulkhead_in_flight(
    bulkhead: *mut rsl_bulkhead,
    in_flight: *mut u32,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        output(in_flight)?.write(value(bulkhead)?.in_flight());
        Ok(())
    })
}
