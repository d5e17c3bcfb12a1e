//! The breaker alone.

use std::rc::Rc;

use resilience_core::BreakerState::{Closed, HalfOpen, Open};
use resilience_core::Outcome::{Failure, Neutral, Success};
use resilience_core::limits::SECOND_NS;
use resilience_core::*;

use crate::explore::*;
use crate::interrupt::{at_each_operation, pause};

type Small = Breaker<Pairs<2>>;

/// When a breaker that opened at zero gives probes, and when those expire.
const DUE: u64 = SECOND_NS;
const EXPIRED: u64 = 2 * SECOND_NS;

fn breaker(trip: Trip, probes: u32) -> Rc<Small> {
    let config = BreakerConfig {
        probes,
        open_for_ns: SECOND_NS,
        probe_timeout_ns: SECOND_NS,
        ..BreakerConfig::new(trip)
    };
    Rc::new(Breaker::with_buckets(config).unwrap())
}

fn call(breaker: &Small, outcome: Outcome, now_ns: u64) -> Option<BreakerState> {
    let ticket = breaker.admit(now_ns).ok()?;
    breaker.report(ticket, outcome, now_ns, 0).map(|change| change.to)
}

fn opened(probes: u32) -> Rc<Small> {
    let breaker = breaker(Trip::ErrorCount(1), probes);
    assert_eq!(call(&breaker, Failure, 0), Some(Open));
    breaker
}

/// Admits a call now, and returns what reports it.
fn admitted(
    breaker: &Small,
    outcome: Outcome,
    now_ns: u64,
) -> impl FnOnce(&Small) -> Option<BreakerState> + use<> {
    let ticket = breaker.admit(now_ns).unwrap();
    move |breaker| breaker.report(ticket, outcome, now_ns, 0).map(|change| change.to)
}

#[test]
fn racing_failures_are_all_counted_and_open_it_once() {
    for trip in [Trip::ErrorCount(1), Trip::ErrorCount(2), Trip::ConsecutiveErrors(2)] {
        expect(PRIMITIVE, [(Some(Open), None), (None, Some(Open))], move || {
            let breaker = breaker(trip, 1);
            race(&breaker, admitted(&breaker, Failure, 0), admitted(&breaker, Failure, 0))
        });
    }
}

#[test]
fn gives_exactly_its_probes() {
    expect(PRIMITIVE, [2], || winners(&opened(2), 3, |breaker| breaker.admit(DUE).is_ok()));
}

#[test]
fn the_last_of_two_probes_closes_it() {
    expect(PRIMITIVE, [(Some(Closed), None), (None, Some(Closed))], || {
        let breaker = opened(2);
        race(&breaker, admitted(&breaker, Success, DUE), admitted(&breaker, Success, DUE))
    });
}

#[test]
fn one_failed_probe_opens_it_whatever_the_other_does() {
    expect(PRIMITIVE, [((None, Some(Open)), Open)], || {
        let breaker = opened(2);
        let changes =
            race(&breaker, admitted(&breaker, Success, DUE), admitted(&breaker, Failure, DUE));
        (changes, breaker.state())
    });
}

#[test]
fn a_cancelled_probe_frees_one_place() {
    expect(PRIMITIVE, [(false, 1), (true, 0)], || {
        let breaker = opened(1);
        let probe = |breaker: &Small| breaker.admit(DUE).is_ok();
        let (_, probed) = race(&breaker, admitted(&breaker, Neutral, DUE), probe);
        (probed, drain(|| probe(&breaker)))
    });
}

#[test]
fn a_probes_success_closes_it_even_as_its_place_is_given_up() {
    expect(PRIMITIVE, [(false, Closed), (true, Closed)], || {
        let breaker = opened(1);
        let next = |breaker: &Small| breaker.admit(EXPIRED).unwrap().is_probe();
        let (_, is_probe) = race(&breaker, admitted(&breaker, Success, DUE), next);
        (is_probe, breaker.state())
    });
}

#[test]
fn a_late_success_and_a_failure_make_one_change_and_the_success_never_outlives_it() {
    let orders = [((Some(Closed), None), Closed), ((None, Some(Open)), HalfOpen)];
    expect(PRIMITIVE, orders, || {
        let breaker = opened(1);
        let (late, failing) =
            (admitted(&breaker, Success, DUE), admitted(&breaker, Failure, EXPIRED));
        let changes = race(&breaker, late, |breaker| {
            let change = failing(breaker);
            _ = breaker.admit(EXPIRED + DUE).unwrap();
            change
        });
        (changes, breaker.state())
    });
}

/// The calls are too far apart for the window to hold three.
#[test]
fn racing_failures_start_one_run_and_a_success_between_them_parts_it() {
    const MINUTE: u64 = 60 * SECOND_NS;
    let counting_runs = || {
        let config = BreakerConfig { min_calls: 3, ..BreakerConfig::new(Trip::ErrorRatio(1)) };
        let breaker = Rc::new(Small::with_buckets(config).unwrap());
        call(&breaker, Success, 0);
        breaker
    };
    let further_failures = move |other| {
        let breaker = counting_runs();
        race(&breaker, admitted(&breaker, Failure, MINUTE), admitted(&breaker, other, MINUTE));
        (1..9).find(|count| call(&breaker, Failure, (1 + count) * MINUTE).is_some())
    };
    expect(SCANNING, [Some(1)], move || further_failures(Failure));
    expect(SCANNING, [Some(2), Some(3)], move || further_failures(Success));
}

#[test]
fn a_failure_from_before_the_trip_never_counts_after_the_close() {
    for trip in [Trip::ErrorCount(2), Trip::ConsecutiveErrors(2)] {
        expect(PRIMITIVE, [[None, Some(Open)]], move || {
            let breaker = breaker(trip, 1);
            let late = admitted(&breaker, Failure, 0);
            call(&breaker, Failure, 0);
            race(&breaker, late, |breaker| {
                call(breaker, Failure, 0);
                assert_eq!(call(breaker, Success, DUE), Some(Closed));
            });
            [call(&breaker, Failure, DUE), call(&breaker, Failure, DUE)]
        });
    }
}

#[test]
fn closing_never_drops_a_failure_that_comes_after_it() {
    expect(PRIMITIVE, [(false, None), (true, Some(Open))], || {
        let breaker = breaker(Trip::ErrorCount(2), 1);
        (0..2).for_each(|_| _ = call(&breaker, Failure, 0));
        let (_, failed) = race(&breaker, admitted(&breaker, Success, DUE), |breaker| {
            let report = |ticket| assert_eq!(breaker.report(ticket, Failure, DUE, 0), None);
            breaker.admit(DUE).map(report).is_ok()
        });
        (failed, call(&breaker, Failure, DUE))
    });
}

#[test]
fn a_paused_failure_does_not_join_runs_that_successes_parted() {
    let operations = at_each_operation(|at| {
        let breaker = breaker(Trip::ConsecutiveErrors(3), 1);
        let others = breaker.clone();
        let alternate = move || {
            for outcome in [Failure, Success, Failure, Success] {
                call(&others, outcome, 0);
            }
        };
        let paused = pause(at, alternate, || _ = call(&breaker, Failure, 0));
        assert_eq!(breaker.state(), Closed, "paused at {at}");
        paused
    });
    assert!(operations > 4);
}
