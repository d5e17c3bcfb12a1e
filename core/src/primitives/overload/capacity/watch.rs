//! The two phases between experiments: open, and holding a full server's queue short.

use super::super::number::{HALF, Number, ONE, ZERO, percent, ratio, whole};
use super::{Capacity, FIRST_PROBE_GAP, LONG_WAIT, Phase, Reading, SAME, SOME_WAIT};

/// Windows before the first baseline is believed.
const WARM_UP_WINDOWS: u64 = 24;

impl Capacity {
    pub(super) fn watch(&mut self, now: Reading) -> Number {
        let (is_warming_up, working_before) = (self.windows < WARM_UP_WINDOWS, self.working);
        self.refused_share.approach(now.refused_share, percent(75));
        self.recent_excess.approach(now.excess, percent(20));
        if self.recent_excess < SOME_WAIT || is_warming_up && !now.has_refused {
            self.skew.approach(now.skew, ratio(1, self.windows.min(20)));
        }
        if self.recent_excess < ZERO - percent(18) {
            // The server has become quicker, and the old baseline would hide a queue.
            (self.windows_to_probe, self.probe_gap) = (0, FIRST_PROBE_GAP);
            self.baseline_weight = self.baseline_weight.min(whole(8));
        }
        let latency = now.latency.max(now.coming_latency);
        let is_far_quicker = self.excess(latency, self.baseline) < ZERO - percent(30);
        if is_far_quicker && now.has_refused && !is_warming_up {
            // Or the limit would grow until a queue had made up the difference.
            (self.baseline, self.is_trusted, self.windows_to_probe) = (latency, false, 0);
        }
        if self.phase == Phase::Open {
            if !now.has_refused {
                self.follow_baseline(now, is_warming_up);
            }
            // The last calls of a burst are its slowest, but they leave no queue behind.
            let is_draining = now.in_flight < now.load * percent(90) - ONE;
            let is_crowded = now.in_flight > self.wary_limit(now.working) && !is_draining;
            let is_queued = now.has_refused && now.wait > SOME_WAIT
                || is_crowded && self.is_trusted && now.wait > LONG_WAIT;
            if !is_queued {
                return self.stay_open(now, !is_warming_up && !is_draining);
            }
            let is_doubtful = !self.is_trusted || now.working < self.working * HALF;
            (self.phase, self.probe_gap, self.working) =
                (Phase::Holding, FIRST_PROBE_GAP, now.working);
            self.windows_to_probe = if is_doubtful { 0 } else { FIRST_PROBE_GAP };
            self.refused_share = self.refused_share.max(percent(25));
        }
        self.hold(now, working_before)
    }

    /// Learns only from windows that are unlikely to hold a queue.
    fn follow_baseline(&mut self, now: Reading, is_warming_up: bool) {
        let is_calm = self.recent_excess < percent(10) && now.excess < SAME;
        if is_warming_up || is_calm || self.earlier_load <= self.usual_load {
            self.baseline_weight = (self.baseline_weight + percent(40)).min(whole(48));
            self.baseline.approach(now.latency, ONE / self.baseline_weight);
        }
        let windows = if now.load < self.usual_load { 10 } else { self.windows.min(25) };
        self.usual_load.approach(now.load, ratio(1, windows));
        self.is_trusted |= !is_warming_up;
    }

    fn stay_open(&mut self, now: Reading, may_tighten: bool) -> Number {
        // Between bursts, the room is kept for the next one.
        let is_busy = now.in_flight + ONE > self.limit * percent(25);
        // When workers are lost, calls pile up long before the first of them ends and shows its wait.
        let is_piling_up =
            now.wait > ZERO && self.excess(now.coming_latency, self.baseline) > LONG_WAIT;
        if may_tighten && is_busy && (is_piling_up || self.recent_excess > SOME_WAIT) {
            let share = if is_piling_up { ONE } else { percent(40) };
            self.limit.approach(self.wary_limit(now.working), share);
        } else if now.has_refused {
            let wider = self.limit * (ONE + now.refused_share.sqrt() * percent(25));
            self.limit = wider.max(self.open_limit(now.working));
            (self.working, self.earlier_load) = (now.working, now.load);
            return percent(33);
        } else {
            self.follow_working(now);
            let fence = self.open_limit(self.working.max(now.working));
            let widening = if self.was_full { percent(3) } else { percent(40) };
            self.limit.approach(fence, if fence > self.limit { widening } else { ratio(1, 64) });
        }
        ZERO
    }

    fn follow_working(&mut self, now: Reading) {
        let share = if now.working > self.working { percent(15) } else { ratio(1, 40) };
        self.working.approach(now.working, share);
    }

    fn hold(&mut self, now: Reading, working_before: Number) -> Number {
        let has_room =
            self.refused_share < ratio(1, 64) || now.load < self.limit * percent(65) - ONE;
        if has_room && self.recent_excess < percent(35) && now.wait < LONG_WAIT {
            self.limit = self.limit * percent(103) + HALF;
            if self.limit >= self.wary_limit(self.working.max(now.working)) {
                (self.phase, self.usual_load) = (Phase::Open, self.usual_load.min(now.load));
            }
            return ZERO;
        }
        let has_changed = now.working < self.working * HALF
            || self.limit < self.tight_limit(self.proven_working) * percent(75)
            || match self.was_full {
                // A server that has only become quicker seems to have gained workers.
                true => self.working > self.proven_working * percent(140) + ONE,
                false => now.wait > LONG_WAIT,
            };
        if has_changed || self.windows_to_probe == 0 {
            self.working = now.working;
            return self.probe(now, self.probe_limit(now, working_before));
        }
        self.windows_to_probe -= 1;
        self.follow_working(now);
        self.streak = match now.wait < percent(4) {
            true => self.streak.saturating_add(now.has_refused.into()),
            false => 0,
        };
        if self.streak > 4 {
            // The server has gained room.
            let wider = self.limit * percent(100 + 4 * (self.streak - 4).min(12)) + HALF;
            self.limit = wider.max(self.tight_limit(now.working));
        } else {
            let working = self.earlier_load / (ONE + now.excess.max(ZERO - percent(20)));
            // Where calls differ widely, one window can show a long wait by chance.
            let is_urgent = now.wait > LONG_WAIT && self.skew < percent(150);
            self.limit
                .approach(self.tight_limit(working), if is_urgent { ONE } else { percent(40) });
        }
        ZERO
    }

    fn probe_limit(&self, now: Reading, working_before: Number) -> Number {
        let depth = if self.probe_gap > FIRST_PROBE_GAP { percent(85) } else { percent(75) };
        // A server that has only slowed seems to work on almost nothing. And it is more likely to
        // have slowed than to have lost three in four of its busy workers at once.
        let least = match self.was_full {
            true => now.load.min(working_before * whole(2)) * percent(30),
            false if self.is_trusted && now.working * whole(4) < working_before => {
                working_before * whole(3)
            }
            false => working_before * percent(55),
        };
        (now.working * depth).max(least.max(whole(3)).min(now.load * HALF))
    }
}
