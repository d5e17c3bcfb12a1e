//! Steers the limit so as to hold a reading at its threshold. Nothing is refused until the reading
//! has passed it. Below one seat the limit is the share of calls that get that seat, so any share
//! can be shed.

use super::number::{HALF, Number, ONE, ZERO, percent, ratio, whole};
use super::window::{MAX_CALLS, Sample};
use super::{Decision, Stage, StateWords};
use crate::atomic::{Relaxed, store_all};
use crate::limits::{MILLISECOND_NS, SECOND_NS};
use crate::{Readings, Signal};

/// The limit while nothing is being shed.
const UNLIMITED: Number = ZERO;
/// Some calls must pass, or there would be no sign of recovery.
const LEAST: Number = ratio(1, 4096);
const PERIOD_NS: u64 = 250 * MILLISECOND_NS;
/// How often the kernel adds to the load average, and the weight that it gives the news.
const LOAD_PERIOD_NS: u64 = 5 * SECOND_NS;
const LOAD_WEIGHT: Number = percent(8);
/// The mean of fewer calls is too much a matter of chance to act on in full.
pub(super) const ENOUGH_CALLS: u64 = 16;

/// The most slack that is kept, in thresholds.
const MOST_SLACK: Number = whole(32);

pub(super) struct Pressure {
    /// The limit that the readings call for.
    limit: Number,
    /// The limit in force, which on its way down may lag behind that.
    in_force: Number,
    /// The load average at the last step, and the time of that step.
    last_reading: Number,
    last_step_ns: u64,
    /// Steps in a row at which CPU use was over its threshold.
    cuts: u64,
    /// The time by which recent calls, in all, have stayed under the threshold on average time.
    slack: Number,
}

impl Signal {
    /// The longest time between two decisions.
    pub(super) fn period_ns(self) -> u64 {
        match self {
            Self::AverageTime(threshold_ns) => (threshold_ns / 2).clamp(PERIOD_NS / 16, PERIOD_NS),
            Self::Cpu(_) | Self::Load(_) => PERIOD_NS,
        }
    }
}

impl Pressure {
    pub(super) fn load(words: &StateWords) -> Self {
        let [last_step_ns, cuts, numbers @ ..] = words.each_ref().map(|word| word.load(Relaxed));
        let [limit, in_force, last_reading, slack, ..] = numbers.map(Number::from_word);
        Self { limit, in_force, last_reading, last_step_ns, cuts, slack }
    }

    pub(super) fn store(&self, words: &StateWords) {
        let [limit, in_force, last_reading, slack] =
            [self.limit, self.in_force, self.last_reading, self.slack].map(Number::to_word);
        store_all(words, &[self.last_step_ns, self.cuts, limit, in_force, last_reading, slack]);
    }

    pub(super) fn decide(
        &mut self,
        signal: Signal,
        sample: &Sample,
        in_flight: u64,
        now_ns: u64,
        readings: &dyn Readings,
    ) -> Decision {
        let load = if sample.calls == 0 { whole(in_flight) } else { sample.others + ONE }.max(ONE);
        if sample.duration > Number::from_ns(8 * PERIOD_NS) {
            // What came before a pause in traffic is not held against the calls after it.
            self.limit = self.limit * sample.duration / Number::from_ns(PERIOD_NS);
        }
        let mut settle = ZERO;
        match signal {
            Signal::AverageTime(threshold_ns) => {
                settle = self.follow_time(Number::from_ns(threshold_ns), sample, load);
            }
            Signal::Cpu(threshold) => self.follow_cpu(threshold, readings.cpu_permille(), load),
            Signal::Load(threshold) => {
                self.follow_load(threshold, readings.load_permille(), load, now_ns);
            }
        }
        if self.limit > whole(4) * load + whole(32) && !matches!(signal, Signal::Load(_)) {
            self.limit = UNLIMITED;
        }
        // Unless it is making calls late, a queue drains gently: most calls that end are replaced.
        let is_gentle = settle == ZERO && self.limit != UNLIMITED && sample.calls < MAX_CALLS;
        let before = if self.in_force == UNLIMITED { whole(in_flight) } else { self.in_force };
        let least = before - whole(sample.calls.max(1)) * percent(45);
        self.in_force = if is_gentle { self.limit.max(least) } else { self.limit };
        Decision {
            stage: Stage::Plain,
            limit: self.in_force,
            skip: settle,
            drain: settle,
            calls: MAX_CALLS,
            duration: Number::from_ns(signal.period_ns()),
            silence: ZERO,
        }
    }

    /// A cut starts from the seats that are in use, since the others make no difference.
    fn scale(&mut self, factor: Number, load: Number) {
        if factor < ONE {
            let used = if self.limit == UNLIMITED { load } else { self.limit.min(load + ONE) };
            self.limit = (used * factor).max(LEAST);
        } else {
            self.limit = self.limit * factor;
        }
    }

    /// Returns how long calls that came before this step will go on ending.
    fn follow_time(&mut self, threshold: Number, sample: &Sample, load: Number) -> Number {
        if sample.calls == 0 {
            // Slow calls leave some windows with no reading, so only ease off.
            self.scale(ONE + ratio(1, 16), load);
            return ZERO;
        }
        let room = threshold / sample.mean_latency.max(ONE);
        let slack = self.slack + (threshold - sample.mean_latency) * whole(sample.calls);
        self.slack = slack.max(ZERO).min(threshold * MOST_SLACK);
        // A few slow calls are chance, if the quick ones before make up for them and no queue grows.
        let fitting = whole(sample.calls) * threshold / sample.duration;
        if sample.mean_latency <= threshold || slack > ZERO && load < fitting * percent(125) {
            // Latency lags, so long steps overshoot, and the cut that follows refuses every priority.
            let (share, most) =
                if self.limit < ONE { (HALF, whole(4)) } else { (percent(25), percent(125)) };
            self.scale((ONE + (room - ONE) * share).clamp(ONE, most), load);
            return ZERO;
        }
        self.scale(room.max(HALF).min(percent(97)), load);
        if sample.calls >= ENOUGH_CALLS {
            // Little's law. A queue that is still growing is far longer than latency has shown yet.
            self.limit = self.limit.min(fitting.max(ONE));
        }
        sample.mean_latency
    }

    fn follow_cpu(&mut self, threshold: u32, reading: Option<u32>, load: Number) {
        let Some(reading) = reading else { return self.scale(percent(125), load) };
        let room = ratio(threshold.into(), reading.into());
        self.cuts = if room < ONE { self.cuts.saturating_add(1) } else { 0 };
        // Readings lag by up to a second, and a full step would swing. But a reading of 100% hides
        // how great the excess is, so steps grow while they have no effect.
        let share = ratio(self.cuts.clamp(8, 24), 32);
        self.scale(ONE + (room.min(whole(2)) - ONE) * share, load);
    }

    fn follow_load(&mut self, threshold: u32, reading: Option<u32>, load: Number, now_ns: u64) {
        let Some(reading) = reading.filter(|reading| *reading > threshold) else {
            self.limit = UNLIMITED;
            return;
        };
        let reading = whole(reading.into());
        if self.limit == UNLIMITED {
            self.limit = load;
        } else if now_ns.abs_diff(self.last_step_ns) >= LOAD_PERIOD_NS {
            // The average lags by a minute, but its last change tells the load of the moment.
            let present = self.last_reading + (reading - self.last_reading) / LOAD_WEIGHT;
            let room = whole(threshold.into()) / present.min(reading).max(ONE);
            self.limit = (self.limit * room.clamp(HALF, percent(125)))
                .clamp(LEAST, whole(4) * load + whole(32));
        } else {
            return;
        }
        (self.last_reading, self.last_step_ns) = (reading, now_ns);
    }
}
