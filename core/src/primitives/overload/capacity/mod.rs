//! Finds how many calls a server can work on at once, from latency alone.
//!
//! The *baseline* is the latency with no queue. Latency above it is taken for waiting, so
//! `load / (1 + wait)` of the calls in flight are being worked on, and the limit is that plus a
//! margin. But latency also rises when the work itself slows, and a baseline that followed it would
//! absorb a queue. So once there is a wait, the baseline changes only by [`experiment`]: latency
//! that stays the same at two loads holds no queue.
//!
//! The constants come from a search over the random scenarios of `benches/overload`. Results change
//! little near them.

mod experiment;
mod pause;
mod state;
mod watch;

pub(super) use self::state::Capacity;
use self::state::Phase;
use super::number::{HALF, Number, ONE, ZERO, percent, ratio, whole};
use super::window::{MAX_CALLS, Sample};
use super::{Decision, Stage};

/// The limit before any call has ended.
pub(super) const FIRST_LIMIT: Number = whole(32);
/// A server that hangs from the start gets no more seats than this.
const MOST_FIRST_SEATS: Number = whole(1024);
/// The samples in a window while there is no sign of trouble. It is short, to see the first one soon.
pub(super) const FEWEST_CALLS: u64 = 8;
/// Of calls that fill the first seats together, the quickest end first. For this many windows, a
/// rise in latency that is short of a long wait is taken for that, and not for a queue.
const FIRST_BATCH_WINDOWS: u64 = 3;
/// Windows between probes: at first, and once probes keep confirming the baseline.
const FIRST_PROBE_GAP: u64 = 20;
const LONGEST_PROBE_GAP: u64 = 80;
/// Waits, as shares of a call's own time: one that may be a queue, and one that cannot be chance.
const SOME_WAIT: Number = percent(11);
const LONG_WAIT: Number = percent(55);
/// A probe within this of the baseline confirms it.
const SAME: Number = percent(22);

/// The limit once the first calls have been in flight for this long. They met no queue, so calls are
/// slow, and slow calls need many seats. To learn how many from their ends would take minutes.
pub(super) fn first_limit(busy_time: Number) -> Number {
    let seconds = busy_time / whole(1_000_000);
    (whole(8) * seconds * seconds).clamp(FIRST_LIMIT, MOST_FIRST_SEATS)
}

/// The loosest limit for a server with `working` calls being worked on: it has room for a burst.
pub(super) fn fence(working: Number) -> Number {
    percent(125) * working + percent(250) * working.sqrt() + whole(16)
}

/// Where calls differ widely, a wait matters less and typical latency overstates it by this factor.
fn overstatement(skew: Number) -> Number {
    ONE + (skew - ONE) * percent(270)
}

/// What one window shows, against the baseline.
#[derive(Clone, Copy)]
struct Reading {
    latency: Number,
    /// What latency will settle at. While a queue grows or shrinks, the calls that end lag behind it.
    coming_latency: Number,
    /// Mean latency over typical latency.
    skew: Number,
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

/// Limits that are tighter than the [`fence`], from the loosest.
impl Capacity {
    /// A burst of more than the server has been shown to work on would only wait.
    fn open_limit(&self, working: Number) -> Number {
        match self.was_full && working < self.proven_working * percent(115) {
            true => fence(working).min(self.wary_limit(self.proven_working * percent(110))),
            false => fence(working),
        }
    }

    /// While there are waits, but perhaps only because the server has slowed.
    fn wary_limit(&self, working: Number) -> Number {
        if self.was_full {
            return self.tight_limit(working) + percent(350);
        }
        percent(110) * working
            + percent(150) * working.sqrt()
            + whole(10) * self.spread(percent(50))
    }

    /// Just enough of a queue to keep the workers busy, which takes less the more calls there are.
    fn tight_limit(&self, working: Number) -> Number {
        let lull = (ONE - whole(2) * self.refused_share).max(ZERO);
        let margin = percent(80) * working.sqrt() + percent(170) * lull;
        percent(104) * working + margin * self.spread(percent(70))
    }
}

impl Capacity {
    /// How much longer `latency` is than `reference`, as a share of a call's own time.
    fn excess(&self, latency: Number, reference: Number) -> Number {
        (latency - reference) / (reference * overstatement(self.skew))
    }

    /// A factor for margins and for samples, which calls that are alike need less of: from `least`
    /// for calls that all take the same time, up to one.
    fn spread(&self, least: Number) -> Number {
        (least + (ONE - least) * ((self.skew - ONE) * whole(8)).sqrt()).min(ONE)
    }

    /// Comes before a decision at the start, when calls have raised the limit to `limit`. Of the
    /// first slow calls the quickest end first, so latency rises as it would in a queue. But behind
    /// a queue, calls do not end ever faster.
    pub(super) fn follow_start(&mut self, sample: &Sample, limit: Number, busy_time: Number) {
        (self.limit, self.ended) = (limit, self.ended + whole(sample.calls));
        let pace = sample.duration / whole(sample.calls);
        let is_quickening = self.windows == 0
            || sample.calls == MAX_CALLS
            || self.ended * pace < busy_time * percent(80) && pace < self.pace * percent(90);
        self.pace = match self.windows {
            0 => busy_time,
            1 => pace,
            _ => (self.pace + pace) * HALF,
        };
        let are_many_and_slow = busy_time > whole(400_000)
            && sample.others > whole(24)
            && sample.mean_latency * whole(4) > busy_time;
        self.is_filling =
            is_quickening && are_many_and_slow && sample.timeouts == 0 && limit < MOST_FIRST_SEATS;
    }

    /// By Little's law, calls like those that have ended take up a certain number of seats. Any more
    /// are stuck if that lasts, and otherwise a queue that is growing. Returns the factor of that growth.
    fn follow_stuck(&mut self, sample: &Sample, seats_taken: Number) -> Number {
        if sample.calls == MAX_CALLS {
            // A full window does not tell how many calls ended.
            self.stuck = self.stuck * percent(90);
            return ONE;
        }
        let calls = whole(sample.calls);
        let explained = sample.mean_latency * calls / sample.duration;
        let usual = explained.max(sample.typical_latency * self.skew * calls / sample.duration);
        let chance = usual / calls.sqrt();
        let least = seats_taken - usual - chance - ONE;
        let most = seats_taken - usual + chance;
        match least > self.stuck {
            // Calls that have only just come have not had the time to end.
            true if self.is_filling || self.windows <= 6 => {}
            true if seats_taken - self.stuck > self.earlier_load * percent(120) + ONE => {}
            true => self.stuck.approach(least, ratio(1, 8)),
            false => self.stuck.approach(most.min(self.stuck), ratio(1, 4)),
        }
        self.stuck = self.stuck.max(ZERO);
        let (growth, chance) = ((seats_taken - self.stuck) / explained, percent(70) / calls.sqrt());
        // Among few calls, a seat that is wrongly taken for stuck would look like a shrinking queue.
        let most_growth = seats_taken / explained + chance * percent(150);
        ONE.max(growth - chance).min(most_growth).clamp(percent(50), whole(2))
    }

    fn read(&mut self, sample: &Sample, in_flight: u64) -> Reading {
        let (latency, refused_share) = (sample.typical_latency, sample.refused_share());
        let (calls, skew) = (whole(sample.calls), sample.mean_with_jitter() / latency);
        // A call that ends does not see itself, but under refusals its seat is taken again at once.
        let seats_taken = sample.others + refused_share.sqrt();
        let growth = self.follow_stuck(sample, seats_taken);
        let load = (seats_taken - self.stuck).max(percent(25));
        if self.baseline <= ZERO || self.is_filling {
            (self.baseline, self.earlier_load, self.usual_load) = (latency, load, load);
            (self.skew, self.working) = (skew.max(ONE), whole(8));
            self.latency_before = if sample.refusals == 0 { ZERO } else { latency };
        }
        let is_first_batch = self.windows <= FIRST_BATCH_WINDOWS && self.phase == Phase::Open;
        if is_first_batch
            && self.latency_before > ZERO
            && self.excess(latency, self.latency_before) < LONG_WAIT
        {
            self.baseline = latency;
        }
        self.earlier_load.approach(load, calls / (calls + load * percent(110)));
        let excess = self.excess(latency, self.baseline);
        let wait = excess.max(ZERO);
        Reading {
            latency,
            coming_latency: latency * growth,
            skew,
            excess,
            wait,
            load,
            working: self.earlier_load / (ONE + wait),
            refused_share,
            has_refused: sample.refusals != 0,
            in_flight: whole(in_flight) - self.stuck,
            ranked_load: (load - self.limit).max(ZERO).min(whole(sample.kept_seats)),
        }
    }

    /// Learns from a window that has samples. Each phase gives the round trips to skip before the
    /// next window, since calls that came in before a change say nothing of its effect.
    pub(super) fn decide(&mut self, sample: &Sample, in_flight: u64, most: Number) -> Decision {
        self.windows = self.windows.saturating_add(1);
        let now = self.read(sample, in_flight);
        self.follow_rate(sample);
        let mut round_trip = self.baseline * (self.skew + now.wait * overstatement(self.skew));
        let skipped_trips = match self.phase {
            _ if 4 * sample.timeouts > 3 * sample.calls => self.back_off(now),
            _ if self.is_filling => {
                (self.working, self.earlier_load) = (now.in_flight, now.in_flight);
                self.limit = self.limit.max(fence(now.in_flight));
                ZERO
            }
            Phase::Open | Phase::Holding => self.watch(now),
            Phase::Probing => {
                round_trip = now.latency * self.skew;
                self.judge_probe(now)
            }
            Phase::Climbing => self.climb(now),
        };
        let mut decision = self.decision(round_trip, skipped_trips, most);
        if self.phase == Phase::Probing && (!self.is_trusted || now.wait > LONG_WAIT) {
            // The calls that are left at the new limit may still queue, and so take longer to end.
            let clearing = self.limit * sample.duration / whole(sample.calls);
            decision.drain = decision.drain.max(clearing.min(whole(2) * round_trip));
        }
        decision
    }

    /// Every seat is taken, and for a long time no call has ended. Those calls count as stuck, but
    /// a server that hangs gets no more seats than it has had before.
    pub(super) fn relieve(&mut self, in_flight: u64, most: Number) -> Decision {
        self.stuck = whole(in_flight).min(self.highest_limit - self.limit).max(self.stuck);
        self.decision(self.baseline.max(self.latency_before) * self.skew, ZERO, most)
    }

    fn decision(&mut self, round_trip: Number, skipped_trips: Number, most: Number) -> Decision {
        self.limit = self.limit.min(most).max(ONE);
        let seats = (self.limit + self.stuck).min(most);
        self.highest_limit = self.highest_limit.max(seats);
        let is_probing = self.phase == Phase::Probing;
        Decision {
            stage: match self.phase {
                _ if self.is_filling => Stage::Starting,
                Phase::Open => Stage::Plain,
                Phase::Holding | Phase::Probing | Phase::Climbing => Stage::Sharing,
            },
            limit: whole(seats.round()),
            skip: round_trip * skipped_trips,
            drain: if is_probing { self.baseline * self.skew * skipped_trips } else { ZERO },
            calls: self.calls_needed().round(),
            duration: round_trip * percent(60),
            silence: self.silence(),
        }
    }

    /// The samples in the next window. A large effect shows in fewer.
    fn calls_needed(&self) -> Number {
        match self.phase {
            Phase::Open if self.is_filling => self.working * percent(25),
            Phase::Open => whole(FEWEST_CALLS),
            Phase::Holding => whole(20),
            Phase::Climbing if self.stride > ONE => whole(12),
            Phase::Climbing => whole(20) * self.spread(HALF),
            Phase::Probing => {
                // A probe of a server that may have room refuses calls for nothing.
                let most = if self.was_full { 44 } else { 24 };
                let calls = whole((FEWEST_CALLS + 3 * self.limit.round()).min(most));
                let is_vast = self.excess(self.latency_before, self.baseline) > whole(5);
                calls * self.spread(HALF) * if is_vast { HALF } else { ONE }
            }
        }
    }
}
