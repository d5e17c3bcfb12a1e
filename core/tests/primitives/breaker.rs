//! The breaker in known cases.

use resilience_core::BreakerState::{Closed, HalfOpen, Open};
use resilience_core::Outcome::{Failure, Neutral, Success, Timeout};
use resilience_core::{
    Breaker, BreakerConfig, ConfigError, Force, Outcome, Pairs, Transition, Trip, checked,
};

use crate::support::*;

const ONE_ERROR: BreakerConfig = BreakerConfig::new(Trip::ConsecutiveErrors(1));

fn call(breaker: &Breaker, outcome: Outcome, now: u64) -> Option<Transition> {
    breaker.report(breaker.admit(now).unwrap(), outcome, now, 0)
}

fn tripped(config: BreakerConfig) -> Breaker {
    let breaker = Breaker::new(config).unwrap();
    assert_eq!(call(&breaker, Failure, 0), Some(Transition { from: Closed, to: Open }));
    breaker
}

#[test]
fn a_cancelled_probe_frees_its_place() {
    let breaker = tripped(BreakerConfig { probe_timeout_ns: 2 * SECOND, ..ONE_ERROR });
    let probe = breaker.admit(5000 * MS).unwrap();
    assert!(breaker.admit(5050 * MS).is_err());
    assert_eq!(breaker.report(probe, Neutral, 5100 * MS, 100 * MS), None);
    assert!(breaker.admit(5200 * MS).unwrap().is_probe());
}

#[test]
fn a_lost_probe_expires_and_its_failure_then_decides_nothing() {
    let breaker = tripped(BreakerConfig { probe_timeout_ns: 2 * SECOND, ..ONE_ERROR });
    let lost = breaker.admit(5 * SECOND).unwrap();
    assert_eq!(breaker.admit(7 * SECOND - 1).unwrap_err().retry_after_ns(), Some(1));
    let probe = breaker.admit(7 * SECOND).unwrap();
    assert_eq!(breaker.report(lost, Failure, 8 * SECOND, 0), None);
    assert_eq!(breaker.report(probe, Success, 8 * SECOND, 0).unwrap().to, Closed);
}

#[test]
fn a_late_probes_success_closes_it_unless_a_probe_has_failed_since() {
    let breaker = tripped(ONE_ERROR);
    let [first, second] = [5, 35].map(|second| breaker.admit(second * SECOND).unwrap());
    assert_eq!(breaker.report(second, Failure, 36 * SECOND, 0).unwrap().to, Open);
    let [third, _fourth] = [41, 71].map(|second| breaker.admit(second * SECOND).unwrap());
    assert_eq!(breaker.report(first, Success, 72 * SECOND, 0), None);
    assert_eq!(breaker.report(third, Success, 81 * SECOND, 0).unwrap().to, Closed);
}

#[test]
fn an_old_call_does_not_decide_a_new_state() {
    static BREAKER: Breaker<Pairs<0>> = checked!(Breaker::with_buckets(ONE_ERROR));
    let [first, x, y, z, last] = [(); 5].map(|()| BREAKER.admit(0).unwrap());
    assert_eq!(BREAKER.report(first, Failure, SECOND, 0).unwrap().to, Open);
    assert_eq!(BREAKER.report(x, Failure, 3 * SECOND, 0), None);
    let probe = BREAKER.admit(6 * SECOND).unwrap();
    assert_eq!(BREAKER.report(y, Success, 6100 * MS, 0), None);
    assert_eq!(BREAKER.report(z, Neutral, 6200 * MS, 0), None);
    assert!(BREAKER.state() == HalfOpen && BREAKER.admit(6300 * MS).is_err());
    assert_eq!(BREAKER.report(probe, Success, 7 * SECOND, 0).unwrap().to, Closed);
    assert_eq!(BREAKER.report(last, Failure, 8 * SECOND, 0), None);
}

/// The state after some successes and then some bad calls, all admitted before any ends.
fn after(percent: u32, min_calls: u32, good: usize, bad: &[Outcome]) -> Breaker {
    let trip = Trip::ErrorRatio(percent * 10_000_000);
    let config = BreakerConfig { min_calls, window_ns: 10 * SECOND, ..BreakerConfig::new(trip) };
    let breaker = Breaker::new(config).unwrap();
    let outcomes = [&vec![Success; good], bad].concat();
    let tickets: Vec<_> = outcomes.iter().map(|_| breaker.admit(0).unwrap()).collect();
    for (ticket, outcome) in tickets.into_iter().zip(outcomes) {
        breaker.report(ticket, outcome, MS, MS);
    }
    breaker
}

#[test]
fn hystrixs_cases_match() {
    assert_eq!(after(40, 1, 4, &[Failure; 4]).state(), Open);
    assert_eq!(after(40, 1, 5, &[Failure; 3]).state(), Closed);
    assert_eq!(after(40, 1, 0, &[Timeout; 4]).state(), Open);
    assert_eq!(after(50, 20, 0, &[Failure; 19]).state(), Closed);
    assert_eq!(after(50, 20, 10, &[Failure; 10]).state(), Open);
    assert_eq!(after(50, 1, 0, &[Neutral; 30]).state(), Closed);
}

#[test]
fn percentages_that_floats_round_down_are_exact() {
    for percent in [29, 57, 58] {
        let bad = vec![Failure; percent as usize];
        assert_eq!(after(percent, 100, 100 - bad.len(), &bad).state(), Open);
        assert_eq!(after(percent, 100, 101 - bad.len(), &bad[1..]).state(), Closed);
    }
}

#[test]
fn closing_clears_the_window() {
    let breaker = after(40, 4, 0, &[Failure; 4]);
    assert_eq!(call(&breaker, Success, 5001 * MS).unwrap().to, Closed);
    let opened = [(); 4].map(|()| call(&breaker, Failure, 5002 * MS).is_some());
    assert_eq!(opened, [false, false, false, true]);
}

#[test]
fn forcing_leaves_the_breakers_own_state_alone() {
    let breaker = tripped(ONE_ERROR);
    breaker.force(Force::Closed);
    assert_eq!(call(&breaker, Success, SECOND), None);
    breaker.force(Force::Open);
    assert_eq!(breaker.admit(DAY).unwrap_err().retry_after_ns(), None);
    breaker.force(Force::Auto);
    assert_eq!(breaker.admit(2 * SECOND).unwrap_err().retry_after_ns(), Some(3 * SECOND));
}

#[test]
fn settings_out_of_range_are_errors() {
    let of = BreakerConfig::new;
    for (config, error) in [
        (of(Trip::ErrorRatio(0)), ConfigError::Threshold),
        (of(Trip::ErrorRatio(1_000_000_001)), ConfigError::Threshold),
        (of(Trip::ErrorCount(0)), ConfigError::Threshold),
        (BreakerConfig { probes: 0, ..ONE_ERROR }, ConfigError::Probes),
        (BreakerConfig { probes: 32, ..ONE_ERROR }, ConfigError::Probes),
        (BreakerConfig { open_for_ns: 0, ..ONE_ERROR }, ConfigError::Duration),
        (BreakerConfig { window_ns: u64::MAX, ..of(Trip::ErrorCount(1)) }, ConfigError::Duration),
    ] {
        assert_eq!(Breaker::new(config).unwrap_err(), error);
    }
}

#[test]
fn it_opens_and_stays_open_at_the_end_of_time() {
    for trip in [Trip::ErrorCount(2), Trip::ConsecutiveErrors(2), Trip::ErrorRatio(1)] {
        let breaker =
            Breaker::new(BreakerConfig { min_calls: 2, ..BreakerConfig::new(trip) }).unwrap();
        for _ in 0..2 {
            breaker.report(breaker.admit(u64::MAX).unwrap(), Failure, u64::MAX, u64::MAX);
        }
        assert!(EXTREME_TIMES.iter().all(|now| breaker.admit(*now).is_err()), "{trip:?}");
    }
}
