//! The sliding window.

use resilience_core::{ConfigError, Denied, Pairs, Rate, SlidingWindow, checked};

use crate::support::*;

/// Every admission, under the latest time admitted so far.
pub struct Log {
    rate: Rate,
    buckets: u64,
    admitted: Vec<(u64, u64)>,
}

impl Log {
    pub fn new(rate: Rate, buckets: u64) -> Self {
        Self { rate, buckets, admitted: Vec::new() }
    }

    /// Notes an admission, which must leave at most N in the span that it ends.
    pub fn admit(&mut self, now: u64, cost: u32) {
        let now = now.max(self.admitted.last().map_or(0, |(at, _)| *at));
        if cost > 0 {
            self.admitted.push((now, cost.into()));
        }
        let span = self.admitted.iter().rev().take_while(|(at, _)| at + self.rate.period_ns > now);
        assert!(span.map(|(_, cost)| cost).sum::<u64>() <= self.rate.count, "over at {now}");
    }

    /// The documented count: a bucket stays until its last admission is an interval old.
    fn count(&self, now: u64) -> u64 {
        let width = self.rate.period_ns.div_ceil(self.buckets);
        let is_fast = self.rate.period_ns / self.rate.count < 10_000;
        let step = if is_fast && self.rate.count > self.buckets { MS } else { 1 };
        let buckets = self.admitted.chunk_by(|a, b| a.0 / width == b.0 / width).rev();
        let stays = |bucket: &&[(u64, u64)]| {
            let last = bucket[bucket.len() - 1].0;
            last.next_multiple_of(step).min((last / width + 1) * width - 1) + self.rate.period_ns
                > now
        };
        buckets.take_while(stays).flatten().map(|(_, cost)| cost).sum()
    }
}

#[test]
fn a_window_follows_the_log_of_its_admissions() {
    for mut random in (0..400).map(Random) {
        let (rate, buckets) = (random.rate(), random.pick(&[1, 2, 3, 10, 20, 20, 64]));
        println!("{rate:?} in {buckets} buckets");
        let window = SlidingWindow::with_storage(rate, pairs(buckets)).unwrap();
        let mut log = Log::new(rate, buckets as u64);
        let mut stamps = Stamps::new(&mut random, rate.period_ns / rate.count.min(30));
        for _ in 0..300 {
            let now = stamps.draw(&mut random);
            let most = if random.one_in(20) { rate.count + 1 } else { rate.count.div_ceil(8) };
            let cost = random.up_to(most.min(u32::MAX.into())) as u32;
            let fits = log.count(now) + u64::from(cost) <= rate.count;
            if stamps.in_order {
                assert_eq!(window.count(now), log.count(now));
            }
            let verdict = window.take(now, cost);
            assert!(verdict.is_ok() == fits || verdict.is_ok() && !stamps.in_order);
            match verdict.map_err(Denied::retry_after_ns) {
                Ok(()) => log.admit(now, cost),
                Err(None) => assert!(u64::from(cost) > rate.count),
                Err(Some(retry)) => {
                    let early = window.take(now + retry - 1, cost);
                    assert_eq!(early.unwrap_err().retry_after_ns(), Some(1));
                    if random.one_in(4) {
                        window.take(now + retry, cost).unwrap();
                        log.admit(now + retry, cost);
                        stamps.latest = stamps.latest.max(now + retry);
                    }
                }
            }
        }
    }
}

#[test]
fn even_traffic_loses_at_most_one_buckets_share() {
    for mut random in (0..300).map(Random) {
        let buckets = random.pick(&[2, 10, 20, 100, 200]);
        let rate = Rate::new(random.magnitude(600), random.pick(&[MS, SECOND, SECOND + 1, DAY]));
        let window = SlidingWindow::with_storage(rate, pairs(buckets as usize)).unwrap();
        let start = random.up_to(YEAR);
        let share = if rate.count <= buckets { 0 } else { rate.count.div_ceil(buckets) };
        let refused = (0..6 * rate.count)
            .filter(|call| window.take(start + call * interval_ns(rate), 1).is_err());
        let lost = refused.count() as u64;
        assert!(lost <= 6 * share, "{rate:?} in {buckets} buckets lost {lost}");
    }
}

#[test]
fn bursts_on_both_sides_of_a_boundary_share_one_allowance() {
    static WINDOW: SlidingWindow = checked!(SlidingWindow::new(Rate::per_minute(100)));
    WINDOW.take(59 * SECOND, 100).unwrap();
    assert_eq!(WINDOW.take(61 * SECOND, 1).unwrap_err().retry_after_ns(), Some(58 * SECOND));
}

#[test]
fn a_stale_stamp_is_filed_under_the_latest_time() {
    let window = SlidingWindow::new(Rate::per_second(2)).unwrap();
    window.take(10 * SECOND, 1).unwrap();
    window.take(SECOND, 1).unwrap();
    assert_eq!((window.count(11 * SECOND - 1), window.count(11 * SECOND)), (2, 0));
}

#[test]
fn recorded_calls_count_even_past_the_limit() {
    let window = SlidingWindow::<Pairs<2>>::with_buckets(Rate::per_second(2)).unwrap();
    window.record(0, 5);
    assert_eq!(window.count(0), 5);
    assert_eq!(window.take(1, 1).unwrap_err().retry_after_ns(), Some(SECOND - 1));
}

#[test]
fn settings_out_of_range_are_errors() {
    let error = |rate, buckets| SlidingWindow::with_storage(rate, pairs(buckets)).unwrap_err();
    assert_eq!(error(Rate::per_second(0), 20), ConfigError::Rate);
    assert_eq!(error(Rate::new(1, MS - 1), 20), ConfigError::Duration);
    assert_eq!(error(Rate::per_second(1), 0), ConfigError::Buckets);
    assert_eq!(error(Rate::per_second(1), 1001), ConfigError::Buckets);
}

#[test]
fn the_limit_holds_at_the_end_of_time() {
    for rate in [Rate::new(3, 30 * YEAR), Rate::new(3, MS), Rate::new(1000, MS)] {
        let window = SlidingWindow::new(rate).unwrap();
        assert_eq!((0..2000).filter(|_| window.take(u64::MAX, 1).is_ok()).count(), rate.count as _);
        for now in EXTREME_TIMES {
            assert_eq!(window.take(now, u32::MAX).unwrap_err().retry_after_ns(), None);
            assert!(window.take(now, 1).is_err());
            assert_eq!(window.count(now), rate.count);
        }
    }
}
