//! The machine's clocks, and manual ones.

use std::time::Duration;

use resilience::ManualClock;

use super::error::handle;
use crate::boundary::{answer, run};
use crate::status::*;

/// Nanoseconds on a monotonic clock, for the primitives. The first call in a process may take 2 ms.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_now_ns() -> u64 {
    resilience::now_ns()
}

/// Like `rsl_now_ns` and cheaper, but it moves in steps of up to 10 ms and has another zero. Never
/// give one primitive times from both.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_coarse_now_ns() -> u64 {
    resilience::coarse_now_ns()
}

/// A clock that moves only when told to, for tests and simulations.
pub struct rsl_clock(pub(super) ManualClock);

/// Makes a manual clock at zero.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_clock_new() -> Box<rsl_clock> {
    Box::new(rsl_clock(ManualClock::new()))
}

/// Frees the handle. Engines that use the clock keep its time. NULL is left alone.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_clock_free(clock: Option<Box<rsl_clock>>) {
    drop(clock);
}

/// Sets the time, forwards or back.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_clock_set(clock: Option<&rsl_clock>, time_ns: u64) -> rsl_status {
    run(|| handle(clock).map(|clock| clock.0.set(Duration::from_nanos(time_ns))))
}

/// Moves the time on.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_clock_advance(clock: Option<&rsl_clock>, step_ns: u64) -> rsl_status {
    run(|| handle(clock).map(|clock| clock.0.advance(Duration::from_nanos(step_ns))))
}

/// The time, or a negative status.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_clock_now_ns(clock: Option<&rsl_clock>) -> i64 {
    answer(|| Ok(handle(clock)?.0.now().as_nanos().try_into().unwrap_or(i64::MAX)))
}
