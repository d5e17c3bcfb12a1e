//! Time from a 32-bit counter that wraps.

use resilience_core::{Rate, TickClock};

use super::storage::{Storage, explain, init, rsl_cause, value};
use crate::boundary::{Optional, output, run};
use crate::status::*;

/// Turns a 32-bit counter that wraps into nanoseconds that do not. Give it a reading at least every
/// 2^31 ticks: 24 days at 1 kHz. A reading may be up to 2^29 ticks older than the latest.
#[repr(C)]
pub struct rsl_tick_clock {
    pub opaque: [u64; 4],
}

impl Storage for rsl_tick_clock {
    type Value = TickClock;
    const TAG: [u8; 4] = *b"rslT";
}

/// Makes a clock for a counter that runs at `ticks_per_second`, and now stands at `tick`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_tick_clock_init(
    clock: *mut rsl_tick_clock,
    ticks_per_second: u32,
    tick: u32,
    cause: *mut rsl_cause,
) -> rsl_status {
    let built = TickClock::new(Rate::per_second(ticks_per_second.into()));
    let started = built.inspect(|clock| _ = clock.widen(tick));
    // SAFETY: the pointer contract.
    run(|| unsafe { init(clock, || explain(started, Optional::new(cause)?)) })
}

/// Writes the time, given the counter's value. It takes no critical section.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_tick_clock_read(
    clock: *mut rsl_tick_clock,
    tick: u32,
    now_ns: *mut u64,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        output(now_ns)?.write(value(clock)?.now_ns(tick));
        Ok(())
    })
}
