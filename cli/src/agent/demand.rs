//! What a host's recent calls say about the tokens that it needs, and about the size of its fleet.

use std::collections::VecDeque;

use resilience::primitives::limits::{MILLISECOND_NS, SECOND_NS};
use resilience::primitives::{LeaseReport, REPORT_INTERVAL_NS};

use crate::fleet::limits::Ask;

/// A stock should last this many exchanges, so that a late one refuses nothing.
const COVERED_EXCHANGES: u64 = 3;
/// Calls within this time are one burst.
const BURST_NS: u64 = 3 * REPORT_INTERVAL_NS;
/// The estimate rises at once, and halves in this time.
const HALF_LIFE_NS: u64 = 200 * MILLISECOND_NS;
/// How long a host keeps tokens for a call or a burst like its last. Busier hosts would otherwise
/// starve one with rare calls.
const LINGER_NS: u64 = 10 * SECOND_NS;
/// A server that has restarted hears from the hosts one by one, so a lower count must last.
const SHRINK_AFTER_NS: u64 = 5 * SECOND_NS;

#[derive(Default)]
pub struct Demand {
    /// The time of the last report, and the cost that had been asked for by then.
    last: Option<(u64, u64)>,
    per_ns: f64,
    called_at_ns: Option<u64>,
    lot: u64,
    /// The times and costs of the looks within one burst.
    recent: VecDeque<(u64, u64)>,
    /// The time and size of each recent burst that is larger than all later ones.
    bursts: VecDeque<(u64, u64)>,
}

impl Demand {
    /// `exchange_ns` is how long it takes to get tokens.
    pub fn observe(&mut self, report: &LeaseReport, now_ns: u64, exchange_ns: u64) -> Ask {
        let total = report.admitted.wrapping_add(report.refused);
        let (then_ns, before) = self.last.replace((now_ns, total)).unwrap_or((now_ns, total));
        // A rule that was removed and added again starts its totals afresh.
        let (asked, elapsed_ns) = (total.saturating_sub(before), now_ns.saturating_sub(then_ns));
        let faded = self.per_ns * 0.5_f64.powf(elapsed_ns as f64 / HALF_LIFE_NS as f64);
        self.per_ns = faded.max(asked as f64 / elapsed_ns.max(REPORT_INTERVAL_NS) as f64);
        if asked != 0 {
            self.called_at_ns = Some(now_ns);
        }
        let lingers = self.was_called_within(LINGER_NS, now_ns);
        self.lot = match report.smallest_refused {
            Some(cost) => cost.into(),
            None if lingers => self.lot.max(1),
            None => 1,
        };
        let want = (self.per_ns * (COVERED_EXCHANGES * exchange_ns) as f64) as u64;
        let want = if lingers { want.max(self.lot) } else { 0 };
        // Calls that piled up while the agent was held up are no burst.
        let at_once =
            u128::from(asked) * u128::from(BURST_NS) / u128::from(elapsed_ns.max(BURST_NS));
        let burst = self.largest_burst(at_once as u64, now_ns);
        Ask { want, peak: burst.saturating_add(burst / 4), lot: self.lot }
    }

    fn largest_burst(&mut self, asked: u64, now_ns: u64) -> u64 {
        self.recent.retain(|(at_ns, _)| now_ns.saturating_sub(*at_ns) < BURST_NS);
        self.bursts.retain(|(at_ns, _)| now_ns.saturating_sub(*at_ns) < LINGER_NS);
        if asked != 0 {
            self.recent.push_back((now_ns, asked));
            let burst = self.recent.iter().fold(0, |sum: u64, (_, cost)| sum.saturating_add(*cost));
            self.bursts.retain(|(_, earlier)| *earlier > burst);
            self.bursts.push_back((now_ns, burst));
        }
        self.bursts.front().map_or(0, |(_, burst)| *burst)
    }

    pub fn was_called_within(&self, span_ns: u64, now_ns: u64) -> bool {
        self.called_at_ns.is_some_and(|called_ns| now_ns.saturating_sub(called_ns) < span_ns)
    }
}

/// The size of the fleet, which is quick to grow and slow to shrink.
#[derive(Default)]
pub struct FleetSize {
    lower_since_ns: Option<u64>,
}

impl FleetSize {
    pub fn settle(&mut self, known: u32, counted: u32, now_ns: u64) -> u32 {
        if counted < known
            && now_ns.saturating_sub(*self.lower_since_ns.get_or_insert(now_ns)) < SHRINK_AFTER_NS
        {
            return known;
        }
        self.lower_since_ns = None;
        counted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK_NS: u64 = REPORT_INTERVAL_NS;

    fn after(admitted: u64, smallest_refused: Option<u32>) -> LeaseReport {
        let refused = smallest_refused.map_or(0, u64::from);
        LeaseReport { admitted, refused, smallest_refused, ..LeaseReport::default() }
    }

    #[test]
    fn the_stock_follows_demand_up_at_once_and_down_by_halves() {
        let mut demand = Demand::default();
        assert_eq!(demand.observe(&after(7000, None), 0, TICK_NS).want, 0);
        assert_eq!(demand.observe(&after(7100, None), 50 * MILLISECOND_NS, TICK_NS).want, 300);
        assert_eq!(demand.observe(&after(7100, None), 250 * MILLISECOND_NS, TICK_NS).want, 150);
        assert_eq!(demand.observe(&after(7100, None), 9 * SECOND_NS, TICK_NS).want, 1);
        assert_eq!(demand.observe(&after(7100, None), 11 * SECOND_NS, TICK_NS).want, 0);
    }

    #[test]
    fn a_burst_is_provided_for_ten_seconds_even_if_it_fell_in_two_looks() {
        let mut demand = Demand::default();
        demand.observe(&after(0, None), 0, TICK_NS);
        demand.observe(&after(100, None), TICK_NS, TICK_NS);
        assert_eq!(demand.observe(&after(400, None), 2 * TICK_NS, TICK_NS).peak, 500);
        assert_eq!(demand.observe(&after(400, None), 10 * SECOND_NS, TICK_NS).peak, 500);
        assert_eq!(demand.observe(&after(400, None), 11 * SECOND_NS, TICK_NS).peak, 0);
    }

    #[test]
    fn a_costly_call_that_was_refused_is_provided_for() {
        let mut demand = Demand::default();
        demand.observe(&after(0, None), 0, TICK_NS);
        assert_eq!(demand.observe(&after(0, Some(60)), SECOND_NS, TICK_NS).lot, 60);
        let quiet = LeaseReport { smallest_refused: None, ..after(0, Some(60)) };
        assert_eq!(demand.observe(&quiet, 8 * SECOND_NS, TICK_NS).want, 60);
    }

    #[test]
    fn a_fleet_grows_at_once_and_shrinks_only_after_five_seconds() {
        let mut size = FleetSize::default();
        assert_eq!(size.settle(1, 4, 0), 4);
        assert_eq!(size.settle(4, 1, SECOND_NS), 4);
        assert_eq!(size.settle(4, 4, 2 * SECOND_NS), 4);
        assert_eq!(size.settle(4, 3, 7 * SECOND_NS), 4);
        assert_eq!(size.settle(4, 3, 12 * SECOND_NS), 3);
    }
}
