//! Overload control: a limit on calls in flight that moves.
//!
//! Calls add their latency to a [`window`], and whoever ends it decides the next limit: from
//! latency alone ([`capacity`]), or so as to hold a reading at a threshold ([`pressure`]). A call
//! only ever compares a count with the last decision, so nobody waits for the decider.

mod callers;
mod capacity;
mod number;
mod pressure;
mod shares;
mod window;

pub(crate) use self::callers::Callers;
use self::capacity::{Capacity, FEWEST_CALLS, FIRST_LIMIT, fence, first_limit};
use self::number::{Number, ONE, ZERO, whole};
use self::pressure::{ENOUGH_CALLS, Pressure};
use self::shares::Shares;
use self::window::{Closed, MAX_CALLS, Window};
use crate::atomic::{Relaxed, Word, replace};
use crate::limits::{MILLISECOND_NS, SECOND_NS};
use crate::{Outcome, Priority, Readings, Signal};

/// However quick calls are, a window lasts this long.
const SHORTEST_WINDOW_NS: u64 = 2 * MILLISECOND_NS;
/// A longer silence is more likely a lull or a hang.
const LONGEST_PAUSE_NS: u64 = 1500 * MILLISECOND_NS;
const STATE_WORDS: usize = 23;
pub(crate) const CONTROLLER_WORDS: usize = 16 + STATE_WORDS;

/// What only the owner of a closed window reads and writes.
type StateWords = [Word; STATE_WORDS];

/// What a call must do besides comparing the seats taken with the limit.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Latency is not known yet, so calls themselves raise the limit: see [`first_limit`].
    Starting = 0,
    /// Nothing.
    Plain = 1,
    /// The server is full, and calls keep count of each process's [`shares`].
    Sharing = 2,
}

/// The limit, and the next window. Times are in microseconds.
struct Decision {
    stage: Stage,
    /// Zero for none.
    limit: Number,
    /// The time before the window starts.
    skip: Number,
    /// Unless zero, the window starts at least this long after calls in flight are down to the limit.
    drain: Number,
    /// Under a signal, either of these two ends the window. Otherwise it needs both.
    calls: u64,
    duration: Number,
    /// Unless zero, a pause is when no call starts or ends for this long.
    silence: Number,
}

/// A controller over borrowed words. A call that sees the words of two decisions at once is
/// admitted or sampled a moment early or late, so every access to them here is Relaxed.
#[derive(Clone, Copy)]
pub(crate) struct Controller<'a> {
    words: &'a [Word; CONTROLLER_WORDS],
    /// `None` to find the capacity.
    signal: Option<Signal>,
    most_seats: u64,
}

macro_rules! words {
    ($($name:ident = $at:literal,)*) => {$(
        #[inline(always)]
        const fn $name(self) -> &'a Word {
            &self.words[$at]
        }
    )*};
}

impl<'a> Controller<'a> {
    // The first word is the engine's, and the next three are the window's.
    words! {
        limit_word = 4,
        start_ns = 5,
        end_ns = 6,
        calls_needed = 7,
        drain_ns = 8,
        credit = 9,
        rest_until_ns = 10,
        stage_word = 11,
        busy_since_ns = 12,
        shares_word = 13,
        beat_due_ns = 14,
        beat_gap_ns = 15,
    }

    #[inline(always)]
    pub(crate) const fn new(
        words: &'a [Word; CONTROLLER_WORDS],
        signal: Option<Signal>,
        most_seats: u64,
    ) -> Self {
        Self { words, signal, most_seats }
    }

    #[inline(always)]
    const fn window(self) -> Window<'a> {
        let [_, sums, total_ns, refusals, ..] = self.words;
        Window { sums, total_ns, refusals }
    }

    #[inline(always)]
    fn is_at(self, stage: Stage) -> bool {
        self.stage_word().load(Relaxed) == stage as u64
    }

    #[inline(always)]
    fn limit(self) -> Number {
        match Number::from_word(self.limit_word().load(Relaxed)) {
            limit if limit > ZERO => limit,
            _ if self.signal.is_none() => FIRST_LIMIT,
            _ => whole(self.most_seats),
        }
    }

    /// The whole seats of the limit.
    #[inline(always)]
    pub(crate) fn seats(self) -> u64 {
        self.limit().floor().min(self.most_seats)
    }

    fn shares(self) -> Option<Shares<'a>> {
        self.is_at(Stage::Sharing).then(|| Shares(self.shares_word()))
    }

    /// The limit is that of the calls that meet it most, so what others may take comes on top.
    fn size_with(self, callers: Callers, extra_seats: u64) -> u64 {
        (self.seats() + callers.reserved(self.seats()) + extra_seats).min(self.most_seats)
    }

    /// The most seats that any call may use.
    pub(crate) fn size(self, callers: Callers) -> u64 {
        let extra = self.shares().map_or(0, |shares| shares.most_extra_seats(self.seats()));
        self.size_with(callers, extra)
    }

    /// The whole seats that a call of this process may use.
    pub(crate) fn seats_for(self, callers: Callers, priority: Priority, owner: u16) -> u64 {
        let extra = self.shares().map_or(0, |shares| shares.extra_seats(owner, self.seats()));
        self.size_with(callers, extra).saturating_sub(callers.reserved_from(priority, self.seats()))
    }

    /// Counts a call that has [polled](Self::poll), and takes a seat.
    pub(crate) fn count_seat(self, owner: u16) {
        self.shares().inspect(|shares| shares.count(owner, 1));
    }

    /// Whether this call gets the limit's part of a seat. Each call that asks earns that part as credit,
    /// and one that completes a whole seat goes. A level leaves some credit for each above it.
    pub(crate) fn draw_lots(self, callers: Callers, priority: Priority) -> bool {
        let part = self.limit() - whole(self.limit().floor());
        let needed = whole(1 + 4 * callers.levels_above(priority));
        let earned = |credit| (Number::from_word(credit) + part).clamp(ZERO, whole(16));
        let next =
            |credit| Some(earned(credit) - if earned(credit) >= needed { ONE } else { ZERO });
        let seen = self
            .credit()
            .fetch_update(Relaxed, Relaxed, |credit| next(credit).map(Number::to_word));
        part > ZERO && seen.is_ok_and(|credit| earned(credit) >= needed)
    }

    /// Whether [`poll`](Self::poll) may have anything to do.
    #[inline(always)]
    pub(crate) fn needs_poll(self, now_ns: u64) -> bool {
        match self.signal {
            Some(_) => now_ns >= self.end_ns().load(Relaxed),
            None => !self.is_at(Stage::Plain) || now_ns >= self.beat_due_ns().load(Relaxed),
        }
    }

    /// Moves the limit where that cannot wait for a call to end, since none may: at the start, and
    /// when a signal's reading is due.
    #[inline(never)]
    pub(crate) fn poll(self, in_flight: u64, now_ns: u64, readings: &dyn Readings) {
        if self.signal.is_none() {
            self.beat(now_ns);
            return self.start(in_flight, now_ns);
        }
        let is_due = |calls| {
            let is_thin = matches!(self.signal, Some(Signal::AverageTime(_)))
                && (1..ENOUGH_CALLS).contains(&calls)
                && now_ns < self.start_ns().load(Relaxed).saturating_add(SECOND_NS);
            self.needs_poll(now_ns) && !is_thin
        };
        if let Some(closed) = self.window().close(self.start_ns(), now_ns, is_due) {
            self.decide(closed, in_flight, now_ns, readings);
        }
    }

    fn start(self, in_flight: u64, now_ns: u64) {
        // After the first window, only decisions raise the limit.
        if !self.is_at(Stage::Starting) || self.start_ns().load(Relaxed) != 0 {
            return;
        }
        let seen = self.limit_word().load(Relaxed);
        if seen == 0 || in_flight == 0 {
            self.busy_since_ns().store(now_ns, Relaxed);
        }
        // If the calls that have ended were far quicker, the others are waiting and not slow.
        let busy_time = self.busy_time(now_ns);
        let is_queued = |mean_ns| Number::from_ns(mean_ns) * whole(4) < busy_time;
        let limit = match seen {
            // After a reload from a fixed size, the calls in flight tell what traffic needs.
            0 => fence(whole(in_flight)).max(FIRST_LIMIT),
            _ if self.window().mean_ns(2).is_some_and(is_queued) => return,
            _ => first_limit(busy_time).min(whole(in_flight + 1)).max(self.limit()),
        };
        // If this fails, another call or a decision has moved the limit.
        replace(self.limit_word(), seen, limit.to_word());
    }

    /// While starting, how long calls have been in flight without a break.
    fn busy_time(self, now_ns: u64) -> Number {
        Number::from_ns(now_ns.saturating_sub(self.busy_since_ns().load(Relaxed)))
    }

    /// Counts a call that found no seat.
    #[inline(never)]
    pub(crate) fn refuse(self, in_flight: u64, now_ns: u64) {
        // The server may be full, and then a pause must get no seats.
        if self.beat_due_ns().load(Relaxed) != u64::MAX {
            self.beat_due_ns().store(u64::MAX, Relaxed);
        }
        if self.signal.is_some() || now_ns < self.start_ns().load(Relaxed) {
            return;
        }
        self.window().add_refusal();
        // Far longer than it would take one seat to give the samples so far and one more.
        let has_stalled = |calls: u64| {
            let [start_ns, end_ns] = [self.start_ns(), self.end_ns()].map(|ns| ns.load(Relaxed));
            let longest_ns = end_ns.saturating_sub(start_ns).saturating_mul(16 * (calls + 1));
            start_ns != 0 && now_ns.saturating_sub(start_ns) > longest_ns.max(SECOND_NS)
        };
        if let Some(mut closed) = self.window().close(self.start_ns(), now_ns, has_stalled) {
            closed.sample.calls = 0;
            self.decide(closed, in_flight, now_ns, &Unread);
        }
    }

    /// Notes that a call has started or ended, which one does in each gap while traffic flows. If
    /// two gaps have passed with none, the process has paused, as for garbage collection. That
    /// drops the window, and makes room for the calls that were held up. In a hang, calls still start.
    fn beat(self, now_ns: u64) {
        let [due_ns, gap_ns] = [self.beat_due_ns(), self.beat_gap_ns()].map(|ns| ns.load(Relaxed));
        if gap_ns == 0
            || now_ns < due_ns
            || !replace(self.beat_due_ns(), due_ns, now_ns.saturating_add(gap_ns))
        {
            return;
        }
        // Calls that rest do not come here.
        let late_ns = now_ns.saturating_sub(due_ns.max(self.rest_until_ns().load(Relaxed)));
        let has_paused = (gap_ns..LONGEST_PAUSE_NS).contains(&late_ns);
        let close = || self.window().close(self.start_ns(), now_ns, |_| true);
        let Some(closed) = has_paused.then(close).flatten() else { return };
        let mut capacity = Capacity::load(self.state());
        let decision = capacity.catch_up(Number::from_ns(late_ns + gap_ns), whole(self.most_seats));
        self.window().reopen(closed, || {
            capacity.store(self.state());
            self.publish(&decision, now_ns);
        });
    }

    const fn state(self) -> &'a StateWords {
        let [_, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, state @ ..] = self.words;
        state
    }

    /// Whether a call that starts now will end in a window that is full, and so need not be measured.
    #[inline(always)]
    pub(crate) fn is_resting(self, now_ns: u64) -> bool {
        now_ns < self.rest_until_ns().load(Relaxed)
    }

    /// Whether [`sample`](Self::sample) may have anything to do.
    #[inline(always)]
    pub(crate) fn wants_sample(self, now_ns: u64) -> bool {
        self.window().calls() < MAX_CALLS
            || now_ns >= self.end_ns().load(Relaxed).min(self.beat_due_ns().load(Relaxed))
            || self.times_calls()
    }

    #[inline(always)]
    const fn times_calls(self) -> bool {
        matches!(self.signal, Some(Signal::AverageTime(_)))
    }

    /// Learns from a call that has ended. `callers` is the word of that name.
    #[inline(never)]
    pub(crate) fn sample(self, ended: EndedCall, callers: u64) {
        let EndedCall { outcome, elapsed_ns, others, now_ns, owner } = ended;
        self.beat(now_ns);
        let (window, drain_ns) = (self.window(), self.drain_ns().load(Relaxed));
        let [start_ns, end_ns] = [self.start_ns(), self.end_ns()].map(|ns| ns.load(Relaxed));
        // A window lasts a little over half of a call's usual time.
        let length_ns = end_ns.saturating_sub(start_ns);
        if let Some(shares) = self.shares()
            && elapsed_ns / 2 > length_ns
        {
            shares.count(owner, elapsed_ns / 2 / length_ns.max(1));
        }
        if drain_ns != 0 && window.calls() == 0 && others > self.size(Callers::at(callers, now_ns))
        {
            // The server may have slowed since a probe began, and this call shows how much.
            let longest_ns = drain_ns.saturating_mul(if self.signal.is_none() { 2 } else { 1 });
            let clearing_ns = (elapsed_ns / 10 * 7).clamp(drain_ns, longest_ns);
            let later_ns = now_ns.saturating_add(clearing_ns);
            self.start_ns().store(later_ns, Relaxed);
            self.end_ns().store(later_ns.saturating_add(length_ns), Relaxed);
            window.refusals.store(0, Relaxed);
            return;
        }
        // A call that fails at once has not been through the server's queue.
        let is_cut_short = elapsed_ns < length_ns / 4 && length_ns > SHORTEST_WINDOW_NS;
        // Nor does a stream that its client has closed tell of it, unless no other calls are ending.
        let is_stream = elapsed_ns / 16 > length_ns && elapsed_ns > now_ns.saturating_sub(start_ns);
        let is_telling = match outcome {
            Outcome::Success | Outcome::Timeout => true,
            Outcome::Failure => self.signal.is_some() || !is_cut_short,
            Outcome::Neutral => self.signal.is_none() && !is_cut_short && !is_stream,
        };
        if now_ns < start_ns || !is_telling {
            return;
        }
        window.add(elapsed_ns, others, outcome == Outcome::Timeout);
        if !self.times_calls()
            && let Some(mean_ns) = window.mean_ns(MAX_CALLS)
        {
            // Calls that could end in the next window are measured, or it would miss the slow ones.
            self.rest_until_ns().store(end_ns.saturating_sub(mean_ns.saturating_mul(8)), Relaxed);
        }
        let is_due = |calls| match self.signal {
            Some(_) => self.times_calls() && calls == MAX_CALLS,
            None => {
                calls >= self.calls_needed().load(Relaxed).clamp(FEWEST_CALLS, MAX_CALLS)
                    && now_ns >= self.end_ns().load(Relaxed)
            }
        };
        if (self.signal.is_none() || self.times_calls())
            && let Some(mut closed) = window.close(self.start_ns(), now_ns, is_due)
        {
            closed.sample.kept_seats = Callers::at(callers, now_ns).reserved(self.seats());
            self.decide(closed, others, now_ns, &Unread);
        }
    }

    #[cold]
    fn decide(self, closed: Closed, in_flight: u64, now_ns: u64, readings: &dyn Readings) {
        let (state, sample) = (self.state(), closed.sample);
        if let Some(signal) = self.signal {
            let mut pressure = Pressure::load(state);
            let decision = pressure.decide(signal, &sample, in_flight, now_ns, readings);
            return self.window().reopen(closed, || {
                pressure.store(state);
                self.publish(&decision, now_ns);
            });
        }
        let (mut capacity, most) = (Capacity::load(state), whole(self.most_seats));
        if self.is_at(Stage::Starting) {
            capacity.follow_start(&sample, self.limit(), self.busy_time(now_ns));
        }
        let decision = match sample.calls {
            0 => capacity.relieve(in_flight, most),
            _ => capacity.decide(&sample, in_flight, most),
        };
        self.window().reopen(closed, || {
            capacity.store(state);
            self.publish(&decision, now_ns);
        });
    }

    fn publish(self, decision: &Decision, now_ns: u64) {
        let start_ns = now_ns.saturating_add(decision.skip.to_ns());
        let duration_ns = decision.duration.to_ns().max(SHORTEST_WINDOW_NS);
        self.stage_word().store(decision.stage as u64, Relaxed);
        self.limit_word().store(decision.limit.to_word(), Relaxed);
        self.start_ns().store(start_ns, Relaxed);
        self.end_ns().store(start_ns.saturating_add(duration_ns), Relaxed);
        let gap_ns = decision.silence.to_ns() / 2;
        self.beat_gap_ns().store(gap_ns, Relaxed);
        let due_ns = if gap_ns == 0 { u64::MAX } else { now_ns.saturating_add(gap_ns) };
        self.beat_due_ns().store(due_ns, Relaxed);
        self.calls_needed().store(decision.calls, Relaxed);
        self.drain_ns().store(decision.drain.to_ns(), Relaxed);
    }
}

/// What a controller learns of a call.
#[derive(Clone, Copy)]
pub(crate) struct EndedCall {
    pub(crate) outcome: Outcome,
    pub(crate) elapsed_ns: u64,
    /// The calls that are still in flight.
    pub(crate) others: u64,
    pub(crate) now_ns: u64,
    /// The number of its process.
    pub(crate) owner: u16,
}

/// Stands in for the machine where a decision needs no reading of it.
struct Unread;

impl Readings for Unread {}
