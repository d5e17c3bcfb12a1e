//! Tells a fuller server from a slower one: a probe lowers the load, and a climb raises it.

use super::super::number::{HALF, Number, ONE, ZERO, percent, ratio, whole};
use super::{
    Capacity, FIRST_PROBE_GAP, LONG_WAIT, LONGEST_PROBE_GAP, Phase, Reading, SAME, overstatement,
};

/// What a step of a climb adds at most, unless the server has become many times slower.
const SHORT_STRIDE: Number = percent(60);

impl Capacity {
    /// Most calls time out. That hides how long the wait was, so this latency must not become the
    /// baseline.
    pub(super) fn back_off(&mut self, now: Reading) -> Number {
        if self.phase == Phase::Climbing {
            // The server cannot take its usual load, so the next climb must aim lower.
            self.usual_load = self.usual_load * HALF;
        }
        (self.is_trusted, self.has_timed_out) = (false, now.excess > SAME);
        // The seats that seemed to be held for ever were those of very late calls.
        self.stuck = ZERO;
        self.probe(now, (now.working * percent(75)).min(now.load * HALF))
    }

    pub(super) fn probe(&mut self, now: Reading, limit: Number) -> Number {
        // While a queue grows, latency is that of an earlier and lower load.
        let has_settled = matches!(self.phase, Phase::Probing | Phase::Climbing);
        self.load_before = if has_settled { now.load } else { now.load.min(self.earlier_load) };
        self.latency_before =
            if now.wait > LONG_WAIT { now.latency.max(now.coming_latency) } else { now.latency };
        // Higher priorities go on top of the limit, and could keep up the queue that it is to drain.
        (self.phase, self.limit) = (Phase::Probing, (limit - now.ranked_load).max(limit * HALF));
        percent(130)
    }

    pub(super) fn judge_probe(&mut self, now: Reading) -> Number {
        if self.has_timed_out && now.excess <= SAME {
            // The outage is over. Holding would take this handful of calls for the capacity.
            return self.start_climbing(now);
        }
        let own_spread = self.baseline * (overstatement(self.skew) - ONE);
        let latency = now.latency.min(now.coming_latency);
        let fall =
            (self.latency_before - latency) / (self.latency_before.min(latency) + own_spread);
        let has_fallen = fall > percent(25) * self.spread(percent(70));
        // A load under what the server works on cannot queue, but that estimate lags. If the server
        // was full anyway, one more probe costs little.
        let could_queue = now.load >= self.working * percent(if self.was_full { 70 } else { 90 });
        let may_still_queue = match self.is_trusted {
            _ if now.excess < ZERO - percent(16) => true,
            true => has_fallen && now.excess > percent(14) && could_queue,
            false => has_fallen,
        };
        if may_still_queue && (now.has_refused || now.excess > ZERO) && self.limit.round() > 1 {
            if now.excess < ZERO {
                (self.baseline, self.is_trusted) = (now.latency, false);
            }
            self.working = self.working.min(now.load / (ONE + now.wait));
            let limit = (self.working * percent(85)).max(now.load * percent(30));
            return self.probe(now, limit.min(now.load * percent(65)));
        }
        if now.excess > SAME {
            return self.start_climbing(now);
        }
        self.baseline.approach(now.latency, (now.excess.abs() / SAME).clamp(percent(20), ONE));
        let gap = if now.excess.abs() < percent(14) { 2 * self.probe_gap } else { 0 };
        self.was_full = true;
        let wait = self.excess(self.latency_before, self.baseline).max(ZERO);
        self.resume_holding(self.load_before, wait, gap);
        percent(130)
    }

    fn start_climbing(&mut self, now: Reading) -> Number {
        self.stride = (now.wait * percent(12)).clamp(SHORT_STRIDE, whole(2));
        (self.phase, self.limit) = (Phase::Climbing, now.load * (percent(90) + self.stride) + ONE);
        (self.load_before, self.latency_before) = (now.load, now.latency.min(now.coming_latency));
        (self.streak, self.has_timed_out) = (0, false);
        // If the probe met a queue, the calls that show this step are half as slow again.
        if self.is_trusted { percent(110) } else { percent(150) }
    }

    pub(super) fn climb(&mut self, now: Reading) -> Number {
        // A queue evens out the calls' times, and then overstates less than the stored skew says.
        let scale = self.latency_before * overstatement(now.skew.min(self.skew).max(ONE));
        // A queue that the first step misses would become the baseline.
        let coming = if self.streak == 0 { now.coming_latency } else { ZERO };
        let rise = (now.latency.max(coming) - self.latency_before) / scale;
        let has_risen = rise > if self.stride > ONE { percent(36) } else { percent(18) };
        if has_risen && self.streak == 0 {
            // Latency follows the load, so the probe met a queue and not a slower server.
            self.working = now.load / (ONE + now.wait);
            let limit = (self.working * percent(75)).max(self.load_before * percent(40));
            return self.probe(now, limit.min(self.load_before * percent(70)));
        }
        if has_risen {
            self.resume_holding(now.load, rise, 0);
            return percent(33);
        }
        let wants_more = now.refused_share > percent(10);
        let may_rise = (now.coming_latency - self.latency_before) / scale > percent(18);
        if wants_more && may_rise && self.streak > 0 && self.stride <= SHORT_STRIDE {
            // The last step may have started a queue. The next window tells, before another adds to it.
            return ZERO;
        }
        self.streak = self.streak.saturating_add(1).min(16);
        self.latency_before.approach(now.latency, ratio(1, self.streak + 1));
        (self.baseline, self.is_trusted, self.was_full) = (self.latency_before, true, false);
        (self.earlier_load, self.recent_excess) = (now.load, ZERO);
        if wants_more {
            let admitted = if self.stride > SHORT_STRIDE { ONE - now.refused_share } else { ONE };
            let step = (now.refused_share * percent(120) / admitted).min(self.stride);
            self.limit = (self.limit * (ONE + step) + ONE).max(self.usual_load * percent(150));
            return percent(70);
        }
        (self.phase, self.working, self.usual_load) = (Phase::Open, now.load, now.load);
        (self.baseline_weight, self.streak) = (whole(4), 0);
        self.limit = self.limit.max(self.wary_limit(now.load));
        ZERO
    }

    /// Ends an experiment, which has shown that `load` had this `wait`.
    fn resume_holding(&mut self, load: Number, wait: Number, probe_gap: u64) {
        (self.phase, self.is_trusted, self.streak) = (Phase::Holding, true, 0);
        self.probe_gap = probe_gap.clamp(FIRST_PROBE_GAP, LONGEST_PROBE_GAP);
        self.windows_to_probe = self.probe_gap;
        self.working = load / (ONE + wait);
        (self.limit, self.proven_working) = (self.tight_limit(self.working), self.working);
        (self.earlier_load, self.recent_excess) = (self.limit.min(load), ZERO);
    }
}
