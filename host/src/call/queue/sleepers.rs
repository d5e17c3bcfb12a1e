//! One process's calls that have booked a paced turn, and hold no seat until it comes.

use std::collections::BTreeMap;
use std::time::Duration;

use resilience_core::engine::Booked;

use super::WaiterId;
use super::lines::Waiting;
use crate::clock::Clock;

/// In the order of their turns.
#[derive(Default)]
pub(super) struct Sleepers(BTreeMap<(u64, WaiterId), (Waiting, Booked)>);

impl Sleepers {
    pub(super) fn next_turn_ns(&self) -> Option<u64> {
        self.0.keys().next().map(|(turn_ns, _)| *turn_ns)
    }

    pub(super) fn insert(&mut self, booked: Booked, waiting: Waiting) {
        self.0.insert((booked.turn_ns, waiting.id), (waiting, booked));
    }

    pub(super) fn remove(&mut self, turn_ns: u64, id: WaiterId) -> Option<(Waiting, Booked)> {
        self.0.remove(&(turn_ns, id))
    }

    /// A manual clock moves on to the next turn, as it does for a caller that sleeps by itself.
    pub(super) fn sleep_on_manual(&self, clock: &Clock) {
        if let Some(turn_ns) = self.next_turn_ns() {
            clock.sleep(Duration::from_nanos(turn_ns.saturating_sub(clock.now_ns())));
        }
    }

    /// Takes out the first call whose turn has come by `now_ns`.
    pub(super) fn pop_due(&mut self, now_ns: u64) -> Option<(Waiting, Booked)> {
        self.0.first_entry().filter(|first| first.key().0 <= now_ns).map(|first| first.remove())
    }
}
