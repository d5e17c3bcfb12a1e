//! How old a window's calls are, for a server that hears of them late or has lost them.
//!
//! Without their ages they would all count for a whole period more, and a fleet that has kept well
//! within its limit would refuse every call for most of that time.

use resilience::primitives::engine::{AGE_MARKS, AgeMark};

use crate::fleet::TIMEOUT;
use crate::fleet::limits::Refunds;

/// The server runs a script no later than this after it was sent, or the answer is given up.
pub const EXCHANGE_NS: u64 = TIMEOUT.as_nanos() as u64;

/// The fleet's window, as the server last showed it.
#[derive(Default)]
pub struct FleetWindow {
    seen_ns: u64,
    /// The age at that time and the cost of each slice, oldest first.
    slices: Vec<(u64, u64)>,
    refunds: Refunds,
    /// What the fleet has had refunded since.
    refunded: u64,
}

impl FleetWindow {
    pub fn new(seen_ns: u64, slices: Vec<(u64, u64)>, refunds: Refunds) -> Self {
        Self { seen_ns, slices, refunds, refunded: 0 }
    }

    /// Takes a later answer's refunds. The slices are of no use without knowing those.
    pub fn note(&mut self, refunds: Refunds) {
        match refunds.after(self.refunds) {
            Some(refunded) => self.refunded = refunded,
            None => *self = Self::default(),
        }
    }

    /// Whether to ask for it again. A short window is soon over anyway.
    pub fn is_stale(&self, period_ns: u64, now_ns: u64) -> bool {
        let life_ns = (period_ns / AGE_MARKS as u64).max(EXCHANGE_NS);
        let cost = || self.slices.iter().map(|(_, cost)| cost).sum::<u64>();
        let is_blurred = self.refunded != 0 && self.refunded > cost() / AGE_MARKS as u64;
        let due_ns = self.seen_ns + if is_blurred { EXCHANGE_NS } else { life_ns };
        period_ns > 2 * life_ns && (self.seen_ns == 0 || now_ns >= due_ns)
    }

    /// The ages at `now_ns` of what the fleet had `spent` by a report of `asked_ns`, youngest first.
    /// They err towards young: refunds since the window was seen come off its oldest slices.
    pub fn marks(&self, spent: u64, asked_ns: u64, period_ns: u64, now_ns: u64) -> Vec<AgeMark> {
        let age_at = |at_ns: u64, age_ns: u64| (at_ns + age_ns).saturating_sub(self.seen_ns);
        // Slices that may have left by then would hide as many later calls.
        let was_counted = |age_ns| age_at(asked_ns + 2 * EXCHANGE_NS, age_ns) < period_ns;
        let counted = self.slices.iter().rev().take_while(|(age_ns, _)| was_counted(*age_ns));
        // If they hold more than was spent, a shorter period has changed them since.
        let since =
            (spent + self.refunded).checked_sub(counted.clone().map(|(_, cost)| cost).sum());
        let (counted, mut younger) = (counted.filter(|_| since.is_some()), since.unwrap_or(0));
        let mut last =
            AgeMark { age_ns: now_ns.saturating_sub(asked_ns + EXCHANGE_NS), younger: 0 };
        let mut marks = vec![last];
        for (age_ns, cost) in counted {
            let age_ns = age_at(now_ns, *age_ns);
            if age_ns >= last.age_ns + period_ns / AGE_MARKS as u64 {
                last = AgeMark { age_ns, younger: younger.min(spent) };
                marks.push(last);
            }
            younger += cost;
        }
        marks.retain(|mark| mark.age_ns != 0);
        marks
    }
}
