//! The one loop that every limiter goes through, in virtual time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::scenario::{Arrival, Scenario};

/// What stands in front of the server.
pub trait Limiter {
    /// A token for the call, or `None` to refuse it. Priority 0 is the highest.
    fn admit(&mut self, now_ns: u64, priority: usize) -> Option<u64>;
    /// The call's work has ended.
    fn done(&mut self, now_ns: u64, token: u64, is_in_time: bool);
}

/// Sends the calls through `limiter` to workers behind an endless first-in, first-out queue, and
/// returns when each ended, or `None` if it was refused. The server does not know of deadlines, so
/// late work is still done.
pub fn serve(
    scenario: &Scenario,
    arrivals: &[Arrival],
    limiter: &mut (impl Limiter + ?Sized),
) -> Vec<Option<u64>> {
    let mut ends_ns = vec![None; arrivals.len()];
    let (mut waiting, mut working) = (VecDeque::new(), BinaryHeap::new());
    let mut changes = scenario.spans().skip(1).peekable();
    let (mut phase, mut next) = (scenario.phases[0], 0);
    while next < arrivals.len() || !working.is_empty() {
        let arrival_ns = arrivals.get(next).map_or(u64::MAX, |call| call.at_ns);
        let end_ns = working.peek().map_or(u64::MAX, |Reverse((end_ns, _, _))| *end_ns);
        let mut now_ns = arrival_ns.min(end_ns);
        if let Some(change) = changes.next_if(|(_, start_ns, _)| *start_ns <= now_ns) {
            (phase, now_ns, _) = change;
        } else if end_ns > arrival_ns {
            let token = limiter.admit(now_ns, arrivals[next].priority);
            waiting.extend(token.map(|token| (next, token)));
            next += 1;
        } else if let Some(Reverse((_, call, token))) = working.pop() {
            let Arrival { at_ns, .. } = arrivals[call];
            ends_ns[call] = Some(now_ns);
            limiter.done(now_ns, token, (now_ns - at_ns) as f64 <= scenario.deadline_ms * 1e6);
        }
        while working.len() < phase.workers {
            let excess = (waiting.len() + working.len()).saturating_sub(phase.workers);
            let Some((call, token)) = waiting.pop_front() else { break };
            let drag = 1.0 + scenario.thrash * excess as f64 / phase.workers as f64;
            let service_ns = arrivals[call].demand_ns as f64 * phase.slowdown * drag;
            working.push(Reverse((now_ns + 1 + service_ns as u64, call, token)));
        }
    }
    ends_ns
}
