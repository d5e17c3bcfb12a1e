//! Pauses of the guard's own process, as for garbage collection or under a CPU quota.
//!
//! Calls that a pause held up end late, and those that came meanwhile arrive together. That looks
//! like a queue and a flood, but the traffic is no more than usual, and the server has room for it.

use super::super::number::{HALF, Number, ONE, ZERO, percent, whole};
use super::super::window::{MAX_CALLS, Sample};
use super::super::{Decision, SHORTEST_WINDOW_NS};
use super::{Capacity, Phase, fence};

const SECOND: Number = whole(1_000_000);
/// Chance almost never leaves a gap in which half as many would start, and as many end.
const MISSED_CALLS: Number = whole(24);

impl Capacity {
    /// An average over time, so that calls which come in batches count with their gaps.
    pub(super) fn follow_rate(&mut self, sample: &Sample) {
        let mut rate = whole(sample.calls) * SECOND / sample.duration.max(ONE);
        if sample.calls == MAX_CALLS && self.silence() * HALF < sample.mean_latency {
            // A full window does not tell how many calls ended, but Little's law does.
            rate = rate.max(sample.others * SECOND / sample.mean_latency.max(ONE));
        }
        self.rate.approach(rate, sample.duration / (sample.duration + SECOND));
    }

    /// The shortest silence that is a pause. Zero unless the server has room.
    pub(super) fn silence(&self) -> Number {
        let has_room = self.phase == Phase::Open && !self.is_filling && self.rate > ONE;
        // The usual limit has room for a shorter one, and a scheduler's hiccups must drop no window.
        let least =
            (self.baseline * self.skew * percent(20)).max(Number::from_ns(2 * SHORTEST_WINDOW_NS));
        if has_room { (MISSED_CALLS * SECOND / self.rate).max(least) } else { ZERO }
    }

    /// Leaves the limit as it is, but for one window adds seats for the calls that `pause` held up.
    pub(in super::super) fn catch_up(&mut self, pause: Number, most: Number) -> Decision {
        let held_up = self.rate * pause / SECOND * percent(130);
        let seats = fence(self.usual_load + held_up).max(self.limit) + self.stuck;
        self.rate.approach(ZERO, pause / (pause + whole(4) * SECOND));
        let round_trip = self.baseline * self.skew;
        let usual = self.decision(round_trip, ZERO, most);
        Decision { limit: whole(seats.min(most).round()), skip: pause * HALF + round_trip, ..usual }
    }
}
