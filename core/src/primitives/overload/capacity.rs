//! Finds how many calls a server can work on at once, from latency alone.
//!
//! The *baseline* is the latency with no queue. Latency above it is taken for waiting, so
//! `load / (1 + wait)` of the calls in flight are being worked on, and the limit is that plus a
//! margin. But latency also rises when the work itself slows, and a baseline that followed it would
//! absorb a queue. So once there is a wait, the baseline changes only by experiment: latency that
//! stays the same at two loads holds no queue.
//!
//! The constants come from a search over the random scenarios of `benches/overload`. Results change
//! little near them.

use super::number::{HALF, Number, ONE, ZERO, percent, ratio, whole};
use super::window::Sample;
use super::{Decision, StateWords};
use crate::atomic::{Relaxed, store_all};

/// The limit before any call has ended.
pub(super) const FIRST_LIMIT: Number = whole(32);
/// The samples in a window while there is no sign of trouble. It is short, to see the first one soon.
pub(super) const FEWEST_CALLS: u64 = 8;
/// Of calls that fill the first seats together, the quickest end first. For this many windows, a
/// rise in latency that is short of a long wait is taken for that, and not for a queue.
const FIRST_BATCH_WINDOWS: u64 = 3;
/// Windows before the first baseline is believed.
const WARM_UP_WINDOWS: u64 = 24;
/// Windows between probes: at first, and once probes keep confirming the baseline.
const FIRST_PROBE_GAP: u64 = 20;
const LONGEST_PROBE_GAP: u64 = 80;
/// Waits, as shares of a call's own time: one that may be a queue, and one that cannot be chance.
const SOME_WAIT: Number = percent(11);
const LONG_WAIT: Number = percent(55);
/// A probe within this of the baseline confirms it.
const SAME: Number = percent(22);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// No queue stands. The limit is a loose fence, and the baseline follows latency.
    Open,
    /// The server is full, and the limit keeps its queue short.
    Holding,
    /// One window with too few calls for a queue, to measure the baseline again.
    Probing,
    /// A probe found the server slower, or back from an outage. The limit rises in steps while latency does not.
    Climbing,
}

/// What one window shows, against the baseline.
#[derive(Clone, Copy)]
struct Reading {
    latency: Number,
    /// Latency over the baseline, as a share of a call's own time. Chance can make it negative.
    excess: Number,
    wait: Number,
    load: Number,
    /// The calls that were being worked on.
    working: Number,
    refused_share: Number,
    has_refused: bool,
    in_flight: Number,
    /// The part of the load that is above the limit, in the seats kept for higher priorities.
    ranked_load: Number,
}

/// Times are typical latencies, in microseconds.
pub(super) struct Capacity {
    phase: Phase,
    /// Whether the baseline is known to hold no queue.
    is_trusted: bool,
    /// Whether the last probe confirmed it, so that the server really has been full.
    was_full: bool,
    /// Whether timeouts have cut the limit, which then says nothing of what the server can do.
    has_timed_out: bool,
    windows: u64,
    windows_to_probe: u64,
    probe_gap: u64,
    /// Windows in a row that refused calls although they showed no wait.
    streak: u64,
    limit: Number,
    baseline: Number,
    /// How many windows the baseline is an average of.
    baseline_weight: Number,
    /// Mean latency over typical latency, with no queue.
    skew: Number,
    /// Recent highs of the calls being worked on.
    working: Number,
    /// Recent lows of the load.
    usual_load: Number,
    /// The load when the calls that are now ending came in.
    earlier_load: Number,
    recent_excess: Number,
    refused_share: Number,
    /// What an experiment is compared with.
    load_before: Number,
    latency_before: Number,
    /// Calls that never end, such as streams, keep their seats whatever the limit. This is above them.
    lowest_limit: Number,
    highest_limit: Number,
}

/// Storage.
impl Capacity {
    pub(super) fn load(words: &StateWords) -> Self {
        let [flags, windows, windows_to_probe, probe_gap, streak, numbers @ ..] =
            words.each_ref().map(|word| word.load(Relaxed));
        let [limit, baseline, baseline_weight, skew, working, usual_load, rest @ ..] =
            numbers.map(Number::from_word);
        let [earlier_load, recent_excess, refused_share, load_before, latency_before, rest @ ..] =
            rest;
        let [lowest_limit, highest_limit] = rest;
        Self {
            phase: match flags & 3 {
                0 => Phase::Open,
                1 => Phase::Holding,
                2 => Phase::Probing,
                _ => Phase::Climbing,
            },
            is_trusted: flags & 4 != 0,
            was_full: flags & 8 != 0,
            has_timed_out: flags & 16 != 0,
            windows,
            windows_to_probe: windows_to_probe.min(LONGEST_PROBE_GAP),
            probe_gap: probe_gap.min(LONGEST_PROBE_GAP),
            streak,
            limit: if limit > ZERO { limit } else { FIRST_LIMIT },
            baseline,
            baseline_weight: baseline_weight.max(ONE),
            skew: skew.clamp(ONE, whole(32)),
            working,
            usual_load,
            earlier_load,
            recent_excess,
            refused_share,
            load_before,
            latency_before,
            lowest_limit,
            highest_limit: highest_limit.max(FIRST_LIMIT),
        }
    }

    pub(super) fn store(&self, words: &StateWords) {
        let flags = self.phase as u64
            | u64::from(self.is_trusted) << 2
            | u64::from(self.was_full) << 3
            | u64::from(self.has_timed_out) << 4;
        let counts = [flags, self.windows, self.windows_to_probe, self.probe_gap, self.streak];
        let numbers = [
            self.limit,
            self.baseline,
            self.baseline_weight,
            self.skew,
            self.working,
            self.usual_load,
            self.earlier_load,
            self.recent_excess,
            self.refused_share,
            self.load_before,
            self.latency_before,
            self.lowest_limit,
            self.highest_limit,
        ];
        store_all(words, &counts);
        store_all(words.get(counts.len()..).unwrap_or_default(), &numbers.map(Number::to_word));
    }
}

/// The limits that suit a server with `working` calls being worked on, from the loosest.
impl Capacity {
    /// Room for a burst.
    fn fence(working: Number) -> Number {
        percent(125) * working + percent(250) * working.sqrt() + whole(16)
    }

    /// While there are waits, but perhaps only because the server has slowed.
    fn wary_limit(&self, working: Number) -> Number {
        if self.was_full {
            return self.tight_limit(working) + percent(350);
        }
        percent(110) * working + percent(150) * working.sqrt() + whole(11)
    }

    /// Just enough of a queue to keep the workers busy, which takes less the more calls there are.
    fn tight_limit(&self, working: Number) -> Number {
        let lull = (ONE - whole(2) * self.refused_share).max(ZERO);
        percent(104) * working + percent(80) * working.sqrt() + percent(170) * lull
    }
}

impl Capacity {
    /// How much longer `latency` is than `reference`, as a share of a call's own time. Where calls
    /// differ widely, a wait matters less and typical latency overstates it.
    fn excess(&self, latency: Number, reference: Number) -> Number {
        (latency - reference) / (reference * (ONE + (self.skew - ONE) * percent(270)))
    }

    fn read(&mut self, sample: &Sample, in_flight: u64) -> Reading {
        let (latency, refused_share) = (sample.typical_latency, sample.refused_share());
        // A call that ends does not see itself, but under refusals its seat is taken again at once.
        let load = (sample.others + refused_share.sqrt()).max(percent(25));
        if self.baseline <= ZERO {
            (self.baseline, self.earlier_load, self.usual_load) = (latency, load, load);
            (self.skew, self.working) = ((sample.mean_with_jitter() / latency).max(ONE), whole(8));
            self.latency_before = if sample.refusals == 0 { ZERO } else { latency };
        }
        let is_first_batch = self.windows <= FIRST_BATCH_WINDOWS && self.phase == Phase::Open;
        if is_first_batch
            && self.latency_before > ZERO
            && self.excess(latency, self.latency_before) < LONG_WAIT
        {
            self.baseline = latency;
        }
        let calls = whole(sample.calls);
        self.earlier_load.approach(load, calls / (calls + load * percent(110)));
        let excess = self.excess(latency, self.baseline);
        let wait = excess.max(ZERO);
        Reading {
            latency,
            excess,
            wait,
            load,
            working: self.earlier_load / (ONE + wait),
            refused_share,
            has_refused: sample.refusals != 0,
            in_flight: whole(in_flight),
            ranked_load: (load - self.limit).max(ZERO).min(whole(sample.kept_seats)),
        }
    }

    /// Learns from a window that has samples.
    pub(super) fn decide(&mut self, sample: &Sample, in_flight: u64, most: Number) -> Decision {
        self.windows = self.windows.saturating_add(1);
        let now = self.read(sample, in_flight);
        let mut round_trip =
            self.baseline * (self.skew + now.wait * (self.skew * percent(270) - percent(170)));
        let skipped_trips = match self.phase {
            // A timeout hides how long the wait was, so this latency must not become the baseline.
            _ if 4 * sample.timeouts > 3 * sample.calls => {
                if self.phase == Phase::Climbing {
                    // The server cannot take its usual load, so the next climb must aim lower.
                    self.usual_load = self.usual_load * HALF;
                }
                (self.is_trusted, self.has_timed_out) = (false, now.excess > SAME);
                self.probe(now, (now.working * percent(75)).min(now.load * HALF))
            }
            Phase::Open | Phase::Holding => self.watch(now, sample.mean_with_jitter()),
            Phase::Probing => {
                let skipped_trips = self.judge_probe(now);
                round_trip = now.latency * self.skew;
                skipped_trips
            }
            Phase::Climbing => self.climb(now),
        };
        self.lowest_limit = (self.lowest_limit * ratio(255, 256)).min(now.load + whole(2));
        let mut decision = self.decision(round_trip, skipped_trips, most);
        if self.phase == Phase::Probing && !self.is_trusted {
            // The calls that are left at the new limit may still queue, and so take longer to end.
            let clearing = self.limit * sample.duration / whole(sample.calls);
            decision.drain = decision.drain.max(clearing.min(whole(2) * round_trip));
        }
        decision
    }

    /// Every seat is taken, and for a long time no call has ended. That lets a few more in, but a
    /// server that hangs gets no more seats than it has had before.
    pub(super) fn relieve(&mut self, in_flight: u64, most: Number) -> Decision {
        self.lowest_limit = (whole(in_flight) + whole(2)).min(self.highest_limit);
        if matches!(self.phase, Phase::Probing | Phase::Climbing) {
            (self.phase, self.windows_to_probe) = (Phase::Holding, FIRST_PROBE_GAP);
        }
        self.decision(self.baseline * self.skew, ZERO, most)
    }

    fn decision(&mut self, round_trip: Number, skipped_trips: Number, most: Number) -> Decision {
        self.limit = self.limit.max(self.lowest_limit).min(most).max(ONE);
        self.highest_limit = self.highest_limit.max(self.limit);
        let is_probing = self.phase == Phase::Probing;
        Decision {
            limit: whole(self.limit.round()),
            skip: round_trip * skipped_trips,
            drain: if is_probing { self.baseline * self.skew * skipped_trips } else { ZERO },
            calls: match self.phase {
                Phase::Open => FEWEST_CALLS,
                Phase::Holding | Phase::Climbing => 20,
                Phase::Probing => (FEWEST_CALLS + 3 * self.limit.round()).min(44),
            },
            duration: round_trip * percent(60),
        }
    }
}

/// The phases. Each returns how many round trips to skip before the next window, since calls that
/// came in before a change say nothing of its effect.
impl Capacity {
    fn watch(&mut self, now: Reading, mean_latency: Number) -> Number {
        let (is_warming_up, working_before) = (self.windows < WARM_UP_WINDOWS, self.working);
        self.refused_share.approach(now.refused_share, percent(75));
        self.recent_excess.approach(now.excess, percent(20));
        if self.recent_excess < SOME_WAIT || is_warming_up && !now.has_refused {
            self.skew.approach(mean_latency / now.latency, ratio(1, self.windows.min(20)));
        }
        if self.recent_excess < ZERO - percent(18) {
            // The server has become quicker, and the old baseline would hide a queue.
            (self.windows_to_probe, self.probe_gap) = (0, FIRST_PROBE_GAP);
            self.baseline_weight = self.baseline_weight.min(whole(8));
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
        if may_tighten && self.recent_excess > SOME_WAIT {
            self.limit.approach(self.wary_limit(now.working), percent(40));
        } else if now.has_refused {
            let wider = self.limit * (ONE + now.refused_share.sqrt() * percent(25));
            self.limit = wider.max(Self::fence(now.working));
            (self.working, self.earlier_load) = (now.working, now.load);
            return percent(33);
        } else {
            self.follow_working(now);
            let fence = Self::fence(self.working.max(now.working));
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
        let has_changed =
            now.working < self.working * HALF || !self.was_full && now.wait > LONG_WAIT;
        if has_changed || self.windows_to_probe == 0 {
            let depth = if self.probe_gap > FIRST_PROBE_GAP { percent(85) } else { percent(75) };
            // A server that has only slowed seems to work on almost nothing.
            let least = match self.was_full {
                true => now.load.min(working_before * whole(2)) * percent(30),
                false => (now.load * HALF).min(working_before * percent(55)),
            };
            self.working = now.working;
            return self
                .probe(now, (now.working * depth).max(least).max(whole(3).min(now.load * HALF)));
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

    fn probe(&mut self, now: Reading, limit: Number) -> Number {
        // While a queue grows, latency is that of an earlier and lower load.
        let has_settled = matches!(self.phase, Phase::Probing | Phase::Climbing);
        self.load_before = if has_settled { now.load } else { now.load.min(self.earlier_load) };
        // Higher priorities go on top of the limit, and could keep up the queue that it is to drain.
        let limit = (limit - now.ranked_load).max(limit * HALF);
        (self.phase, self.limit, self.latency_before) = (Phase::Probing, limit, now.latency);
        percent(130)
    }

    fn judge_probe(&mut self, now: Reading) -> Number {
        if self.has_timed_out && now.excess <= SAME {
            // The outage is over. Holding would take this handful of calls for the capacity.
            return self.start_climbing(now);
        }
        let spread = self.baseline * (self.skew - ONE) * percent(270);
        let fall =
            (self.latency_before - now.latency) / (self.latency_before.min(now.latency) + spread);
        let has_fallen = fall > percent(25);
        let may_still_queue = match self.is_trusted {
            _ if now.excess < ZERO - percent(16) => true,
            true => {
                has_fallen && now.excess > percent(14) && now.load >= self.working * percent(90)
            }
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
        (self.phase, self.limit) = (Phase::Climbing, now.load * percent(150) + ONE);
        (self.load_before, self.latency_before) = (now.load, now.latency);
        (self.streak, self.has_timed_out) = (0, false);
        // If the probe met a queue, the calls that show this step are half as slow again.
        if self.is_trusted { percent(70) } else { percent(150) }
    }

    /// Here `streak` counts the steps that left latency as it was.
    fn climb(&mut self, now: Reading) -> Number {
        let rise = self.excess(now.latency, self.latency_before);
        if rise > percent(18) && self.streak == 0 {
            // Latency follows the load, so the probe met a queue and not a slower server.
            self.working = now.load / (ONE + now.wait);
            let limit = (self.working * percent(75)).max(self.load_before * percent(40));
            return self.probe(now, limit.min(self.load_before * percent(70)));
        }
        if rise > percent(18) {
            self.resume_holding(now.load, rise, 0);
            return percent(33);
        }
        self.streak = self.streak.saturating_add(1).min(16);
        self.latency_before.approach(now.latency, ratio(1, self.streak + 1));
        (self.baseline, self.is_trusted, self.was_full) = (self.latency_before, true, false);
        (self.earlier_load, self.recent_excess) = (now.load, ZERO);
        if now.refused_share > percent(3) {
            let step = (now.refused_share * percent(120)).min(percent(60));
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
        self.limit = self.tight_limit(self.working);
        (self.earlier_load, self.recent_excess) = (self.limit.min(load), ZERO);
    }
}
