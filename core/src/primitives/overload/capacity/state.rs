//! What is remembered from one window to the next, and its words.

use super::super::StateWords;
use super::super::number::{Number, ONE, ZERO, whole};
use super::{FIRST_LIMIT, LONGEST_PROBE_GAP};
use crate::atomic::{Relaxed, store_all};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    /// No queue stands. The limit is a loose fence, and the baseline follows latency.
    #[default]
    Open,
    /// The server is full, and the limit keeps its queue short.
    Holding,
    /// One window with too few calls for a queue, to measure the baseline again.
    Probing,
    /// A probe found the server slower, or back from an outage. The limit rises in steps while
    /// latency does not.
    Climbing,
}

/// Times are typical latencies, in microseconds.
#[derive(Default)]
pub(in super::super) struct Capacity {
    pub(super) phase: Phase,
    /// Whether the baseline is known to hold no queue.
    pub(super) is_trusted: bool,
    /// Whether the last probe confirmed it, so that the server really has been full.
    pub(super) was_full: bool,
    /// Whether timeouts have cut the limit, which then says nothing of what the server can do.
    pub(super) has_timed_out: bool,
    /// Whether slow calls are still filling the server for the first time. It is not stored.
    pub(super) is_filling: bool,
    pub(super) windows: u64,
    pub(super) windows_to_probe: u64,
    pub(super) probe_gap: u64,
    /// Windows in a row that refused calls although they showed no wait, or steps of a climb.
    pub(super) streak: u64,
    pub(super) limit: Number,
    pub(super) baseline: Number,
    /// How many windows the baseline is an average of.
    pub(super) baseline_weight: Number,
    /// Mean latency over typical latency, with no queue.
    pub(super) skew: Number,
    /// Recent highs of the calls being worked on.
    pub(super) working: Number,
    /// The calls being worked on, as the last experiment showed them.
    pub(super) proven_working: Number,
    /// Recent lows of the load.
    pub(super) usual_load: Number,
    /// The load when the calls that are now ending came in.
    pub(super) earlier_load: Number,
    pub(super) recent_excess: Number,
    pub(super) refused_share: Number,
    /// What an experiment is compared with.
    pub(super) load_before: Number,
    pub(super) latency_before: Number,
    /// The most that a step of a climb adds, as a share of the limit.
    pub(super) stride: Number,
    /// Seats that are held by calls that do not end, such as streams. They come on top of the limit,
    /// and no other figure counts them.
    pub(super) stuck: Number,
    pub(super) highest_limit: Number,
    /// While filling, the calls that have ended.
    pub(super) ended: Number,
    /// While filling, the recent time from one such end to the next.
    pub(super) pace: Number,
    /// The calls that have ended in a second, lately.
    pub(super) rate: Number,
}

impl Capacity {
    /// In the order of their words, which follow those of the flags and the counts.
    const fn numbers(&mut self) -> [&mut Number; 18] {
        [
            &mut self.limit,
            &mut self.baseline,
            &mut self.baseline_weight,
            &mut self.skew,
            &mut self.working,
            &mut self.proven_working,
            &mut self.usual_load,
            &mut self.earlier_load,
            &mut self.recent_excess,
            &mut self.refused_share,
            &mut self.load_before,
            &mut self.latency_before,
            &mut self.stride,
            &mut self.stuck,
            &mut self.highest_limit,
            &mut self.ended,
            &mut self.pace,
            &mut self.rate,
        ]
    }

    pub(in super::super) fn load(words: &StateWords) -> Self {
        let [flags, windows, windows_to_probe, probe_gap, streak, numbers @ ..] =
            words.each_ref().map(|word| word.load(Relaxed));
        let mut state = Self {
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
            ..Self::default()
        };
        for (number, word) in state.numbers().into_iter().zip(numbers) {
            *number = Number::from_word(word);
        }
        Self {
            limit: if state.limit > ZERO { state.limit } else { FIRST_LIMIT },
            baseline_weight: state.baseline_weight.max(ONE),
            skew: state.skew.clamp(ONE, whole(32)),
            highest_limit: state.highest_limit.max(FIRST_LIMIT),
            ..state
        }
    }

    pub(in super::super) fn store(mut self, words: &StateWords) {
        let flags = self.phase as u64
            | u64::from(self.is_trusted) << 2
            | u64::from(self.was_full) << 3
            | u64::from(self.has_timed_out) << 4;
        let counts = [flags, self.windows, self.windows_to_probe, self.probe_gap, self.streak];
        let [_, _, _, _, _, numbers @ ..] = words;
        store_all(words, &counts);
        store_all(numbers, &self.numbers().map(|number| number.to_word()));
    }
}
