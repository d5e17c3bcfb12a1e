//! Turns a 32-bit counter that wraps into the nanoseconds that everything else takes.

// Not the shim's word: every target loads and stores 32 bits natively, with no critical section.
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::arithmetic::{divide_wide, scale};
use crate::{ConfigError, Rate};

/// A quarter of the counter's lap is 2^30 ticks.
const QUARTER_BITS: u32 = 30;
/// How far a reading may lag behind the latest: an eighth of a lap.
const LAG_TICKS: u32 = 1 << 29;
/// With a tick of 2^27 ns or more, a first lap would use up decades of the 95 years that time has.
const SLOW_TICK_BITS: u32 = 27;

/// Widens a wrapping 32-bit tick, with one load and a rare store, so interrupts may share it.
///
/// Give it a reading at least every 2^31 ticks, which is 24 days at 1 kHz and 33 s at 64 MHz. A
/// reading may be up to 2^29 ticks older than the latest. Time starts at the zero of the first
/// reading's lap, or under 2^24 ticks before that reading if the counter runs at 7 Hz or less. So
/// take the first reading before the clock is shared.
#[derive(Debug)]
pub struct TickClock {
    whole_ns: u64,
    /// The rest of a tick's length, in units of 2^-64 ns.
    fraction: u64,
    /// One more than the quarter laps before a recent reading, or zero before the first. Any
    /// recent value gives the same result, so a late store is harmless and Relaxed is enough.
    quarters: AtomicU32,
    /// The tick at which time started. Relaxed: it is written before the clock is shared.
    origin: AtomicU32,
}

impl TickClock {
    /// A clock for a counter that runs at `ticks`, such as `Rate::per_second(32_768)`.
    pub const fn new(ticks: Rate) -> Result<Self, ConfigError> {
        if ticks.count == 0 || ticks.period_ns == 0 {
            return Err(ConfigError::Rate);
        }
        let whole_ns = divide_wide(ticks.period_ns as u128, ticks.count);
        let left_over = ticks.period_ns - whole_ns * ticks.count;
        // Rounded up, so that a whole number of nanoseconds does not come out one short.
        let fraction =
            divide_wide((left_over as u128) << 64 | (ticks.count - 1) as u128, ticks.count);
        Ok(Self { whole_ns, fraction, quarters: AtomicU32::new(0), origin: AtomicU32::new(0) })
    }

    /// The ticks since time started, given the counter's value.
    pub fn widen(&self, tick: u32) -> u64 {
        let seen = self.quarters.load(Relaxed);
        let ticks = match seen.checked_sub(1) {
            None => {
                if self.whole_ns >> SLOW_TICK_BITS != 0 {
                    self.origin.store(tick >> 24 << 24, Relaxed);
                }
                tick.into()
            }
            Some(quarters) => {
                let quarter_start = u64::from(quarters) << QUARTER_BITS;
                let ahead = tick.wrapping_sub(quarter_start as u32).wrapping_add(LAG_TICKS);
                (quarter_start + u64::from(ahead)).saturating_sub(LAG_TICKS.into())
            }
        };
        let quarters = ((ticks >> QUARTER_BITS) as u32).wrapping_add(1);
        if quarters > seen {
            self.quarters.store(quarters, Relaxed);
        }
        ticks.saturating_sub(self.origin.load(Relaxed).into())
    }

    /// The nanoseconds since time started, given the counter's value. It never drifts.
    pub fn now_ns(&self, tick: u32) -> u64 {
        let ticks = self.widen(tick);
        ticks.saturating_mul(self.whole_ns).saturating_add(scale(ticks, self.fraction))
    }
}
