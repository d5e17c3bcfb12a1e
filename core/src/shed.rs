//! Gradual load shedding on CPU use, response time and load average.
//!
//! Four times a second one caller takes a reading and adjusts how much is admitted. The words
//! steer an estimate and guard nothing, so every access is Relaxed.

use crate::Denied;
use crate::arithmetic::mul_div;
use crate::bulkhead::COUNT;
use crate::limits::{MAX_IN_FLIGHT, MILLISECOND_NS};
use crate::sync::{Relaxed, Word, win_period};

/// How often upkeep runs.
pub(crate) const UPKEEP_NS: u64 = 250 * MILLISECOND_NS;

/// Admitting every call, as a share.
const ALL: u64 = 1 << 32;
/// Some calls always pass: without them there would be no sign of recovery.
const LEAST: u64 = ALL / 20;

pub(crate) type ShedWords = [Word; 7];

/// Measurements of the machine. Each is asked for at most four times a second for each rule.
pub trait Readings {
    /// CPU use in thousandths of what the process may use, if known.
    fn cpu_permille(&self) -> Option<u32> {
        None
    }

    /// The one-minute load average in thousandths, if known.
    fn load_permille(&self) -> Option<u32> {
        None
    }
}

/// What a shedder watches, and the level that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// CPU use, in thousandths.
    Cpu(u32),
    /// The average response time, in nanoseconds.
    AverageTime(u64),
    /// The load average, in thousandths.
    Load(u32),
}

record! {
    pub(crate) struct ShedPolicy[2] {
        watches_cpu,
        threshold,
    }
}

/// Admits a share of calls that follows a reading.
pub(crate) struct Shedder<'a>(pub(crate) &'a ShedWords);

impl Shedder<'_> {
    pub(crate) fn check(
        &self,
        policy: ShedPolicy,
        now_ns: u64,
        readings: &dyn Readings,
    ) -> Result<(), Denied> {
        let [refused_share, due_ns, credit, calls, total_ns, ..] = self.0;
        let admitted_share = || ALL.saturating_sub(refused_share.load(Relaxed));
        if let Some(elapsed_ns) = win_period(due_ns, now_ns, UPKEEP_NS) {
            let reading = match policy.watches_cpu {
                0 => total_ns.swap(0, Relaxed).checked_div(calls.swap(0, Relaxed)),
                _ => readings.cpu_permille().map(u64::from),
            };
            let share = steer(admitted_share(), reading, policy.threshold, elapsed_ns / UPKEEP_NS);
            refused_share.store(ALL - share, Relaxed);
        }
        // Each call earns its share, and the one that completes a whole call goes.
        match admitted_share() {
            ALL => Ok(()),
            share if credit.fetch_add(share, Relaxed) % ALL + share >= ALL => Ok(()),
            _ => Err(Denied::after(UPKEEP_NS)),
        }
    }

    pub(crate) fn observe(&self, elapsed_ns: u64) {
        let [_, _, _, calls, total_ns, ..] = self.0;
        total_ns.fetch_add(elapsed_ns, Relaxed);
        calls.fetch_add(1, Relaxed);
    }
}

/// Moves the admitted share a quarter of the way to the one that would put the reading at its
/// threshold. Readings lag by up to a second, and a full step would swing.
fn steer(share: u64, reading: Option<u64>, threshold: u64, periods: u64) -> u64 {
    let factor = match reading {
        Some(reading) => mul_div(ALL, threshold, reading).min(2 * ALL),
        // Slow calls leave some periods with no reading, so only ease off.
        None => ALL + ALL / 8,
    };
    let step = |share| mul_div(share, 3 * ALL + factor, 4 * ALL).clamp(LEAST, ALL);
    // A pause in traffic is not held against the calls after it.
    if factor > ALL {
        (0..periods.min(128)).fold(share, |share, _| step(share))
    } else {
        step(if periods > 8 { ALL } else { share })
    }
}

/// While the load average is high, holds calls in flight to what the service has been seen to
/// handle: its best recent rate times its shortest recent response time. The load average itself
/// lags by a minute, too long to steer by.
pub(crate) struct LoadGate<'a>(pub(crate) &'a ShedWords);

impl LoadGate<'_> {
    /// The seats that the bulkhead in the first word has now.
    pub(crate) fn seats(
        &self,
        threshold_permille: u64,
        now_ns: u64,
        readings: &dyn Readings,
    ) -> u64 {
        let [bulkhead, due_ns, bound, calls, speed, last_calls, last_speed] = self.0;
        if let Some(elapsed_ns) = win_period(due_ns, now_ns, UPKEEP_NS) {
            let (calls, speed) =
                (mul_div(calls.swap(0, Relaxed), UPKEEP_NS, elapsed_ns), speed.swap(0, Relaxed));
            let best_calls = calls.max(last_calls.swap(calls, Relaxed));
            let shortest_ns = !speed.max(last_speed.swap(speed, Relaxed));
            let capacity =
                mul_div(best_calls, shortest_ns, UPKEEP_NS).clamp(1, MAX_IN_FLIGHT.into()) + 1;
            let overloaded =
                readings.load_permille().is_some_and(|load| u64::from(load) > threshold_permille);
            let current = match bound.load(Relaxed) {
                0 => COUNT.get(bulkhead.load(Relaxed)),
                current => current,
            };
            // The bound closes in by a quarter at a time, so that it never shuts at once.
            bound.store(if overloaded { capacity.max(mul_div(current, 3, 4)) } else { 0 }, Relaxed);
        }
        match bound.load(Relaxed) {
            0 => MAX_IN_FLIGHT.into(),
            bound => bound.min(MAX_IN_FLIGHT.into()),
        }
    }

    pub(crate) fn observe(&self, elapsed_ns: u64) {
        let [_, _, _, calls, speed, ..] = self.0;
        calls.fetch_add(1, Relaxed);
        // Inverted, so that zero means no sample.
        speed.fetch_max(!elapsed_ns, Relaxed);
    }
}
