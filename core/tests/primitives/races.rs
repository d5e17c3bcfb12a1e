//! Real threads on a frozen clock.

use std::sync::Barrier;
use std::thread;

use resilience_core::{
    Breaker, BreakerConfig, Bulkhead, KeyedBucket, Outcome, Pacer, Pairs, Rate, RetryBudget,
    SlidingWindow, TokenBucket, Trip, checked,
};

use crate::support::*;

const ROUNDS: u64 = 20;

/// How many of `threads` pass in each round. `between` runs alone before each one.
fn race(threads: usize, between: impl Fn(u64), try_once: impl Fn(u64) -> bool + Sync) -> Vec<u64> {
    let barrier = Barrier::new(threads + 1);
    let round = |round| {
        barrier.wait();
        let passed = try_once(round);
        barrier.wait();
        passed
    };
    thread::scope(|scope| {
        let run = || (0..ROUNDS).map(round).collect::<Vec<_>>();
        let handles: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
        for round in 0..ROUNDS {
            between(round);
            barrier.wait();
            barrier.wait();
        }
        let passes: Vec<_> = handles.into_iter().map(|handle| handle.join().unwrap()).collect();
        (0..ROUNDS as usize).map(|at| passes.iter().map(|each| each[at] as u64).sum()).collect()
    })
}

fn exactly(passes: u64, between: impl Fn(u64), try_once: impl Fn(u64) -> bool + Sync) {
    let counts = race(64, |round| between(round * DAY), |round| try_once(round * DAY));
    assert_eq!(counts, [passes; ROUNDS as usize]);
}

#[test]
fn limits_admit_exactly_their_allowance() {
    const TEN: Rate = Rate::per_second(10);
    static BUCKET: TokenBucket = checked!(TokenBucket::new(TEN, 10));
    static PACER: Pacer = checked!(Pacer::new(TEN, 1, 0));
    static WINDOW: SlidingWindow = checked!(SlidingWindow::new(TEN));
    static KEYED: KeyedBucket<Pairs<8>> = checked!(KeyedBucket::new(TEN, 3, 1));
    static BUDGET: RetryBudget = RetryBudget::new(0, 7);
    exactly(10, drop, |now| BUCKET.take(now, 1).is_ok());
    exactly(1, drop, |now| PACER.reserve(now, 1).is_ok());
    exactly(10, drop, |now| WINDOW.take(now, 1).is_ok());
    exactly(3, drop, |now| KEYED.take(now, now, 1).is_ok());
    exactly(7, drop, |now| BUDGET.try_retry(now));
}

#[test]
fn a_bulkhead_seats_exactly_its_size() {
    static BULKHEAD: Bulkhead = checked!(Bulkhead::new(4));
    exactly(
        4,
        |_| while BULKHEAD.release() {},
        |_| BULKHEAD.enter().map(std::mem::forget).is_some(),
    );
    assert_eq!(BULKHEAD.in_flight(), 4);
}

#[test]
fn a_breaker_admits_exactly_its_probes() {
    static BREAKER: Breaker = checked!(Breaker::new(BreakerConfig {
        probes: 2,
        ..BreakerConfig::new(Trip::ErrorCount(1))
    }));
    let trip =
        |now| _ = BREAKER.admit(now).map(|call| BREAKER.report(call, Outcome::Failure, now, 0));
    exactly(2, trip, |now| BREAKER.admit(now + 5 * SECOND).is_ok());
}

#[test]
fn a_rollover_loses_no_records() {
    static WINDOW: SlidingWindow<Pairs<2>> =
        checked!(SlidingWindow::with_buckets(Rate::per_second(100)));
    let counts = std::sync::Mutex::new(Vec::new());
    let count = |round| counts.lock().unwrap().push(WINDOW.count(round * SECOND));
    race(8, count, |round| {
        WINDOW.record((round + 1) * SECOND, 1);
        true
    });
    assert_eq!(counts.lock().unwrap()[1..], [8; ROUNDS as usize - 1]);
}
