//! Gradual load shedding on CPU use, response time and load average.
//!
//! Four times a second one caller takes a reading and adjusts how much is admitted. The words
//! steer an estimate and guard nothing, so every access is Relaxed.

use crate::Denied;
use crate::arithmetic::mul_div;
use crate::atomic::{Relaxed, Word, win_period};
use crate::limits::{MAX_DURATION_NS, MAX_IN_FLIGHT, MILLISECOND_NS};
use crate::primitives::bulkhead::COUNT;

/// How often upkeep runs.
pub(crate) const UPKEEP_NS: u64 = 250 * MILLISECOND_NS;

/// Admitting every call, as a share.
const ALL: u64 = 1 << 32;
/// Some calls always pass: without them there would be no sign of recovery.
const LEAST: u64 = ALL / 20;

/// Rates are calls in this span, which is also about how long the best one is remembered.
const RATE_SPAN_NS: u64 = 1024 * UPKEEP_NS;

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
        let [refused_share, due_ns, credit, calls, total_ns, last_ns, _] = self.0;
        let admitted_share = || ALL.saturating_sub(refused_share.load(Relaxed));
        if let Some(elapsed_ns) = win_period(due_ns, now_ns, UPKEEP_NS) {
            let (share, periods) = (admitted_share(), elapsed_ns / UPKEEP_NS);
            let reading = match policy.watches_cpu {
                0 => total_ns.swap(0, Relaxed).checked_div(calls.swap(0, Relaxed)),
                _ => readings.cpu_permille().map(u64::from),
            };
            let share = match reading {
                Some(average_ns) if policy.watches_cpu == 0 => {
                    let last_ns = last_ns.swap(average_ns, Relaxed);
                    steer_by_time(share, [last_ns, average_ns], policy.threshold, periods)
                }
                // A quarter of the way to the share that would put the reading at its threshold.
                // Readings lag by up to a second, and a full step would swing.
                Some(cpu) => {
                    let wanted = mul_div(ALL, policy.threshold, cpu).min(2 * ALL);
                    steer(share, (3 * ALL + wanted) / 4, periods)
                }
                // Slow calls leave some periods with no reading, so only ease off.
                None => steer(share, ALL + ALL / 32, periods),
            };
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

/// Multiplies the admitted share by `factor`, `periods` after the last step.
fn steer(share: u64, factor: u64, periods: u64) -> u64 {
    let step = |share| mul_div(share, factor, ALL).clamp(LEAST, ALL);
    // A pause in traffic is not held against the calls after it.
    if factor > ALL {
        (0..periods.min(128)).fold(share, |share, _| step(share))
    } else {
        step(if periods > 8 { ALL } else { share })
    }
}

/// Steers by response time. That measures a queue, which keeps growing under any excess and is
/// seen only as calls leave it. Cutting until it is short again would cut far too deep, so the
/// share mostly answers the queue's trend, and answers its length more gently the longer it is.
fn steer_by_time(share: u64, averages_ns: [u64; 2], threshold_ns: u64, periods: u64) -> u64 {
    let [_, average_ns] = averages_ns;
    if share == ALL && average_ns <= threshold_ns {
        return ALL;
    }
    let [last_lag_ns, lag_ns] = averages_ns.map(|ns| ns.min(MAX_DURATION_NS) + UPKEEP_NS);
    let trend = mul_div(ALL, 7 * last_lag_ns + lag_ns, last_lag_ns + 7 * lag_ns);
    let gap = mul_div(ALL, average_ns.abs_diff(threshold_ns), average_ns.max(threshold_ns));
    let pull = mul_div(gap, UPKEEP_NS, 8 * lag_ns);
    let factor = if average_ns > threshold_ns { ALL - pull } else { ALL + pull };
    steer(mul_div(share, trend.clamp(ALL / 2, 2 * ALL), ALL), factor, periods)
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
        let [bulkhead, due_ns, bound, calls, speed, best_rate, last_speed] = self.0;
        if let Some(elapsed_ns) = win_period(due_ns, now_ns, UPKEEP_NS) {
            let (calls, speed) = (calls.swap(0, Relaxed), speed.swap(0, Relaxed));
            let rate = mul_div(calls, RATE_SPAN_NS, elapsed_ns);
            let faded = RATE_SPAN_NS.saturating_sub(elapsed_ns);
            let best = rate.max(mul_div(best_rate.load(Relaxed), faded, RATE_SPAN_NS));
            best_rate.store(best, Relaxed);
            let shortest_ns = !speed.max(last_speed.swap(speed, Relaxed));
            // Behind a queue even the shortest time includes the wait, and the product is just
            // what is in flight. An eighth less drains the queue.
            let capacity = |rate| {
                let seats = mul_div(rate, shortest_ns, RATE_SPAN_NS).clamp(1, MAX_IN_FLIGHT.into());
                seats - seats / 8 + 1
            };
            let overloaded =
                readings.load_permille().is_some_and(|load| u64::from(load) > threshold_permille);
            let current = match bound.load(Relaxed) {
                0 => COUNT.get(bulkhead.load(Relaxed)),
                current => current,
            };
            // The bound closes slowly enough that half of the calls that end are replaced. Only
            // today's rate may widen it, since a service that has slowed is far below its best.
            let least = current - (current / 4).min(calls / 2);
            let seats = capacity(best).min(current.max(capacity(rate))).max(least);
            bound.store(if overloaded { seats } else { 0 }, Relaxed);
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
