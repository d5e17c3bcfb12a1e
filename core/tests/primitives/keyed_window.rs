//! One key's window, against a log of every call.

use std::sync::atomic::Ordering::Acquire;

use resilience_core::keyed_window::{self, KeyWindow, KeyedWindowPolicy};
use resilience_core::{Denied, Rate, Word};

use crate::support::*;

const MINUTE: u64 = 60 * SECOND;

struct OneKey {
    policy: KeyedWindowPolicy,
    newest: Word,
    older: [Word; 4],
}

impl OneKey {
    fn new(rate: Rate) -> Self {
        let policy = KeyedWindowPolicy::new(rate).unwrap();
        Self { policy, newest: Word::new(keyed_window::fresh(0)), older: Default::default() }
    }

    fn window(&self) -> KeyWindow<'_> {
        KeyWindow {
            newest: &self.newest,
            older: Some(&self.older),
            seen: self.newest.load(Acquire),
        }
    }

    fn take(&self, now: u64, cost: u32) -> Result<(), Denied> {
        while !self.policy.try_take(self.window(), now, cost)? {}
        Ok(())
    }

    fn add(&self, now: u64, amount: u64) {
        while !self.policy.try_add(self.window(), now, amount) {}
    }

    /// With the oldest clock reading that a refund can have.
    fn refund(&self, admitted: u64, amount: u64) {
        while self.policy.try_refund(self.window(), admitted, admitted, amount).is_none() {}
    }

    fn remaining(&self, now: u64) -> u64 {
        self.policy.level(self.window(), now).remaining
    }

    fn retry_after(&self, now: u64, cost: u32) -> Option<u64> {
        self.take(now, cost).unwrap_err().retry_after_ns()
    }
}

/// The cost of the calls that were made after `from`.
fn cost_since(log: &[(u64, u64)], from: Option<u64>) -> u64 {
    log.iter().filter(|(stamp, _)| Some(*stamp) > from).map(|(_, cost)| cost).sum()
}

#[test]
fn the_count_lies_between_the_final_costs_of_one_period_and_of_one_and_a_quarter() {
    for seed in 0..400 {
        let random = &mut Random(seed);
        let period = random.pick(&[SECOND, MINUTE, DAY]);
        let limit = random.magnitude(200_000);
        let (key, mut log) = (OneKey::new(Rate::new(limit, period)), Vec::new());
        let mut now = random.pick(&[0, 56 * YEAR]);
        for _ in 0..300 {
            now += if random.one_in(60) { 2 * period } else { random.magnitude(period / 4) };
            let count = key.window().count(now);
            let least = cost_since(&log, now.checked_sub(period));
            let most = cost_since(&log, now.checked_sub(period + period / 4 + MS));
            assert!((least..=most).contains(&count), "seed {seed}: {least} {count} {most}");

            let cost = random.magnitude(limit);
            match key.take(now, cost as u32) {
                Ok(()) => log.push((now, cost)),
                Err(denied) => {
                    let ready = now + denied.retry_after_ns().unwrap();
                    assert!(key.policy.check(key.window(), ready - 1, cost as u32).is_err());
                    assert!(key.policy.check(key.window(), ready, cost as u32).is_ok());
                }
            }
            assert!(cost_since(&log, now.checked_sub(period)) <= limit, "seed {seed}");

            if random.one_in(3) && !log.is_empty() {
                let call = log.len() - random.magnitude(log.len() as u64) as usize;
                let (admitted, cost) = &mut log[call];
                let refund = random.up_to(*cost);
                let before = key.window().count(now);
                key.refund(*admitted, refund);
                let returned = before - key.window().count(now);
                assert!(returned == refund || *admitted + period <= now + MS, "seed {seed}");
                *cost -= returned;
            }
        }
    }
}

#[test]
fn stamps_out_of_order_never_exceed_the_limit() {
    for seed in 0..300 {
        let random = &mut Random(seed);
        let rate = random.rate();
        let (key, mut log) = (OneKey::new(rate), Vec::new());
        let mut stamps = Stamps::new(random, rate.period_ns / 16);
        for _ in 0..300 {
            let (now, cost) = (stamps.draw(random), random.magnitude(rate.count.min(1 << 31)));
            if key.take(now, cost as u32).is_ok() {
                let stamp = log.last().map_or(now, |(latest, _)| now.max(*latest));
                log.push((stamp, cost));
                let counted = cost_since(&log, stamp.checked_sub(rate.period_ns));
                assert!(counted <= rate.count, "seed {seed}");
            }
        }
    }
}

#[test]
fn even_traffic_at_four_fifths_of_the_rate_is_never_refused() {
    for period in [20 * MS, SECOND, 7 * SECOND, MINUTE, DAY, 30 * DAY] {
        for limit in (1..=25).chain([100, 999, 20_000]) {
            for start in [0, 123_456_789, 56 * YEAR + 1] {
                let key = OneKey::new(Rate::new(limit, period));
                for call in 0..3 * limit + 9 {
                    let since = u128::from(call) * u128::from(period) * 5 / 4 / u128::from(limit);
                    let verdict = key.take(start + since as u64, 1);
                    assert!(verdict.is_ok(), "{limit} in {period} ns: call {call}");
                }
            }
        }
    }
}

#[test]
fn an_idle_key_gets_its_whole_limit_at_once() {
    for limit in [1, 5, 100, 5000] {
        let key = OneKey::new(Rate::per_minute(limit));
        for now in [0, MINUTE, 2 * MINUTE + 7 * SECOND, DAY] {
            assert_eq!((0..2 * limit).filter(|_| key.take(now, 1).is_ok()).count() as u64, limit);
            assert_eq!(key.retry_after(now, 1), Some(MINUTE));
        }
    }
    let key = OneKey::new(Rate::new(4_000_000_000, 30 * DAY));
    assert!(key.take(0, 4_000_000_000).is_ok() && key.take(0, 1).is_err());
    assert_eq!(key.retry_after(0, u32::MAX), None);
}

#[test]
fn a_cost_above_the_limit_counts_for_as_many_periods_as_it_fills() {
    let key = OneKey::new(Rate::per_minute(100));
    key.take(SECOND, 10).unwrap();
    key.add(SECOND, 290);
    assert_eq!((key.remaining(2 * MINUTE), key.retry_after(SECOND, 1)), (0, Some(3 * MINUTE)));
    assert_eq!(key.remaining(SECOND + 3 * MINUTE), 100);
}

#[test]
fn a_refund_never_comes_off_later_calls() {
    let key = OneKey::new(Rate::per_minute(100));
    key.take(0, 100).unwrap();
    key.take(MINUTE, 100).unwrap();
    key.refund(0, 100);
    assert_eq!(key.remaining(MINUTE), 0);
}

#[test]
fn a_reset_forgets_every_group_and_a_shorter_period_keeps_their_cost() {
    let filled = || {
        let key = OneKey::new(Rate::new(10, DAY));
        (0..4).for_each(|quarter| key.take(1 + quarter * DAY / 4, 2).unwrap());
        key
    };
    let (key, now) = (filled(), DAY - 3600 * SECOND);
    while !key.policy.try_reset(key.window(), now) {}
    assert!(key.take(now, 10).is_ok() && key.take(now, 1).is_err());

    let key = OneKey { policy: KeyedWindowPolicy::new(Rate::per_minute(10)).unwrap(), ..filled() };
    while !key.policy.try_shorten(key.window(), now) {}
    assert_eq!([key.remaining(now + MINUTE - 1), key.remaining(now + MINUTE)], [2, 10]);
    key.take(now + MINUTE, 1).unwrap();
    assert_eq!(key.remaining(now + MINUTE), 9);
}

#[test]
fn no_time_or_word_causes_a_panic_or_an_endless_loop() {
    let random = &mut Random(1);
    for _ in 0..2000 {
        let key = OneKey {
            newest: Word::new(random.bits()),
            older: std::array::from_fn(|_| Word::new(random.bits())),
            ..OneKey::new(random.rate())
        };
        let now = random.pick(&EXTREME_TIMES);
        let has_room = key.remaining(now) > 0;
        assert_eq!(key.take(now, 1).is_ok(), has_room);
        key.add(now, random.bits());
        key.refund(now, random.bits());
        while !key.policy.try_reset(key.window(), now) {}
    }
}
