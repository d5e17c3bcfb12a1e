//! The one loop that every limiter goes through, in virtual time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::measure::Figures;
use crate::scenario::{Arrival, Phase, Scenario};

/// What stands in front of the server.
pub trait Limiter {
    /// A call has come. Priority 0 is the highest.
    fn ask(&mut self, now_ns: u64, priority: usize);
    /// A token for that call, or `None` to refuse it.
    fn answer(&mut self) -> Option<u64>;
    /// The call's work has ended.
    fn done(&mut self, now_ns: u64, token: u64, is_in_time: bool);
}

/// One limiter in front of workers with an endless first-in, first-out queue. The server does not
/// know of deadlines, so late work is still done.
pub struct Run<'a, L> {
    scenario: &'a Scenario,
    arrivals: &'a [Arrival],
    limiter: L,
    phase: Phase,
    /// The phases to come, each with its start.
    changes: VecDeque<(Phase, u64)>,
    /// For each call so far, when it ended.
    ends_ns: Vec<Option<u64>>,
    /// Calls, each with its token.
    waiting: VecDeque<(usize, u64)>,
    /// The same, by when they will end.
    working: BinaryHeap<Reverse<(u64, usize, u64)>>,
}

impl<'a, L: Limiter> Run<'a, L> {
    pub fn new(scenario: &'a Scenario, arrivals: &'a [Arrival], limiter: L) -> Self {
        Self {
            scenario,
            arrivals,
            limiter,
            phase: scenario.phases[0],
            changes: scenario.spans().map(|(phase, start_ns, _)| (phase, start_ns)).collect(),
            ends_ns: Vec::with_capacity(arrivals.len()),
            waiting: VecDeque::new(),
            working: BinaryHeap::new(),
        }
    }

    /// Goes on to the next call, and asks the limiter. False if there is none.
    fn ask(&mut self) -> bool {
        let next = self.arrivals.get(self.ends_ns.len());
        let arrival_ns = next.map_or(u64::MAX, |call| call.at_ns);
        loop {
            let end_ns = self.working.peek().map_or(u64::MAX, |Reverse((end_ns, _, _))| *end_ns);
            if let Some(&(phase, start_ns)) = self.changes.front()
                && start_ns <= arrival_ns.min(end_ns)
            {
                self.changes.pop_front();
                self.phase = phase;
                self.start_work(start_ns);
            } else if end_ns <= arrival_ns
                && let Some(Reverse((_, call, token))) = self.working.pop()
            {
                let latency_ms = (end_ns - self.arrivals[call].at_ns) as f64 / 1e6;
                self.ends_ns[call] = Some(end_ns);
                self.limiter.done(end_ns, token, latency_ms <= self.scenario.deadline_ms);
                self.start_work(end_ns);
            } else {
                return next.inspect(|call| self.limiter.ask(call.at_ns, call.priority)).is_some();
            }
        }
    }

    fn take_answer(&mut self) {
        let call = self.ends_ns.len();
        self.ends_ns.push(None);
        self.waiting.extend(self.limiter.answer().map(|token| (call, token)));
        self.start_work(self.arrivals[call].at_ns);
    }

    fn start_work(&mut self, now_ns: u64) {
        let Phase { workers, slowdown, .. } = self.phase;
        while self.working.len() < workers {
            let excess = (self.waiting.len() + self.working.len()).saturating_sub(workers);
            let Some((call, token)) = self.waiting.pop_front() else { break };
            let drag = 1.0 + self.scenario.thrash * excess as f64 / workers as f64;
            let service_ns = self.arrivals[call].demand_ns as f64 * slowdown * drag;
            let end_ns = self.scenario.seen_ns(now_ns + 1 + service_ns as u64);
            self.working.push(Reverse((end_ns, call, token)));
        }
    }
}

/// Takes the runs to their ends side by side, so that limiters in another process can be asked many
/// at a time.
pub fn serve<L: Limiter>(mut runs: Vec<Run<'_, L>>) -> Vec<Figures> {
    let mut unfinished = Vec::from_iter(&mut runs);
    while !unfinished.is_empty() {
        unfinished.retain_mut(|run| run.ask());
        unfinished.iter_mut().for_each(|run| run.take_answer());
    }
    runs.iter().map(|run| Figures::of(run.scenario, run.arrivals, &run.ends_ns)).collect()
}
