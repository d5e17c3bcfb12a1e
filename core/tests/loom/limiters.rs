//! The limiters, the bulkhead and the retry budget, each alone.

use std::rc::Rc;

use resilience_core::limits::{MILLISECOND_NS, SECOND_NS};
use resilience_core::*;

use crate::explore::*;
use crate::interrupt::{at_each_operation, kill, pause};

fn window(limit: u64) -> Rc<SlidingWindow<Pairs<2>>> {
    Rc::new(SlidingWindow::with_buckets(Rate::per_second(limit)).unwrap())
}

#[test]
fn bucket_gives_each_token_once() {
    expect(PRIMITIVE, [2], || {
        let bucket = Rc::new(TokenBucket::new(Rate::per_second(1), 2).unwrap());
        winners(&bucket, 3, |bucket| bucket.take(0, 1).is_ok())
    });
}

#[test]
fn idle_pacer_without_slack_passes_one() {
    expect(PRIMITIVE, [1], || {
        let pacer = Rc::new(Pacer::new(Rate::per_second(1), 1, 0).unwrap());
        winners(&pacer, 3, |pacer| pacer.reserve(0, 1).is_ok())
    });
}

#[test]
fn pacer_gives_each_turn_once() {
    expect(PRIMITIVE, [[None, Some(0), Some(SECOND_NS)]], || {
        let pacer = Rc::new(Pacer::new(Rate::per_second(1), 1, SECOND_NS).unwrap());
        let reserve = |pacer: &Pacer| pacer.reserve(0, 1).ok();
        let mut waits: [_; 3] = race_three(&pacer, reserve, reserve, reserve).into();
        waits.sort();
        waits
    });
}

#[test]
fn bulkhead_gives_each_seat_once() {
    expect(PRIMITIVE, [(2, 2)], || {
        let bulkhead = Rc::new(Bulkhead::new(2).unwrap());
        let seated =
            winners(&bulkhead, 3, |bulkhead| bulkhead.enter().map(std::mem::forget).is_some());
        (seated, bulkhead.in_flight())
    });
}

/// Loom fails the model if two threads touch the cell without an order between them.
#[test]
fn bulkhead_of_one_orders_the_work_of_its_holders() {
    expect(PRIMITIVE, [1, 2, 3], || {
        let shared = Rc::new((Bulkhead::new(1).unwrap(), loom::cell::Cell::new(0)));
        let seated = winners(&shared, 3, |(bulkhead, work)| {
            bulkhead.enter().map(|_seat| work.set(work.get() + 1)).is_some()
        });
        assert_eq!((shared.0.in_flight(), shared.1.get()), (0, seated));
        seated
    });
}

#[test]
fn cold_pacer_spaces_racing_calls_by_more_than_the_warm_interval() {
    expect(PRIMITIVE, [(0, true)], || {
        let pacer = Pacer::new(Rate::per_second(10), 1, SECOND_NS).unwrap();
        let warming = Rc::new(Warming::new(pacer, WarmUp::new(10 * SECOND_NS, 3).unwrap()));
        let reserve = |warming: &Warming<Pacer>| warming.reserve(5 * SECOND_NS, 1).unwrap();
        let (first, second) = race(&warming, reserve, reserve);
        (first.min(second), (290..=300).contains(&(first.max(second) / MILLISECOND_NS)))
    });
}

#[test]
fn cold_bucket_and_window_admit_only_their_cold_share() {
    let curve = WarmUp::new(10 * SECOND_NS, 3).unwrap();
    expect(PRIMITIVE, [1], move || {
        let bucket = TokenBucket::new(Rate::per_second(3), 2).unwrap();
        let warming = Rc::new(Warming::new(bucket, curve));
        winners(&warming, 2, |warming| warming.take(5 * SECOND_NS, 1).is_ok())
    });
    expect(PRIMITIVE, [1], move || {
        let warming = Rc::new(Warming::new(Rc::into_inner(window(3)).unwrap(), curve));
        winners(&warming, 2, |warming| warming.take(5 * SECOND_NS, 1).is_ok())
    });
}

#[test]
fn window_admits_its_limit() {
    expect(PRIMITIVE, [2], || winners(&window(2), 3, |window| window.take(0, 1).is_ok()));
}

#[test]
fn window_rollover_frees_only_the_expired_call() {
    const LATER: u64 = 1100 * MILLISECOND_NS;
    expect(PRIMITIVE, [(1, 2)], || {
        let window = window(2);
        window.take(0, 1).unwrap();
        window.take(600 * MILLISECOND_NS, 1).unwrap();
        (winners(&window, 2, |window| window.take(LATER, 1).is_ok()), window.count(LATER))
    });
}

#[test]
fn window_never_expires_a_call_that_races_with_a_rollover() {
    expect(PRIMITIVE, [2], || {
        let window = window(3);
        window.take(0, 1).unwrap();
        race(
            &window,
            |window| window.take(400 * MILLISECOND_NS, 1).unwrap(),
            |window| window.take(600 * MILLISECOND_NS, 1).unwrap(),
        );
        assert_ne!(window.count(1599 * MILLISECOND_NS), 0);
        assert_eq!(window.count(1600 * MILLISECOND_NS), 0);
        window.count(1399 * MILLISECOND_NS).min(2)
    });
}

/// The call at 900 ms may use the room that the later one has freed, but then counts as later.
#[test]
fn window_files_an_older_stamp_under_the_time_that_made_room() {
    expect(PRIMITIVE, [(true, false, 1), (false, true, 1)], || {
        let window = window(1);
        window.take(0, 1).unwrap();
        let (late, early) = race(
            &window,
            |window| window.take(SECOND_NS, 1).is_ok(),
            |window| window.take(900 * MILLISECOND_NS, 1).is_ok(),
        );
        (late, early, window.count(2 * SECOND_NS - 1))
    });
}

#[test]
fn window_rollover_loses_no_record() {
    expect(PRIMITIVE, [2], || {
        let window = window(100);
        window.record(0, 5);
        winners(&window, 2, |window| {
            window.record(SECOND_NS, 1);
            true
        });
        window.count(SECOND_NS)
    });
}

#[test]
fn seven_finish_while_one_is_paused_in_the_rollover() {
    let operations = at_each_operation(|at| {
        let window = window(100);
        window.record(0, 5);
        let others = window.clone();
        let seven = move || (0..7).for_each(|_| others.record(SECOND_NS, 1));
        let paused = pause(at, seven, || window.record(SECOND_NS, 1));
        assert_eq!(window.count(SECOND_NS), if paused { 8 } else { 1 });
        paused
    });
    assert!(operations > 10);
}

#[test]
fn window_killed_in_a_rollover_keeps_its_limit() {
    let operations = at_each_operation(|at| {
        let window = window(3);
        window.take(0, 3).unwrap();
        let killed = kill(at, || window.take(SECOND_NS, 1).unwrap());
        assert_eq!(drain(|| window.take(SECOND_NS, 1).is_ok()), if killed { 3 } else { 2 });
        killed
    });
    assert!(operations > 10);
}

#[test]
fn retry_budget_gives_each_retry_once() {
    expect(PRIMITIVE, [1], || {
        let budget = Rc::new(RetryBudget::new(500_000_000, 0));
        (0..2).for_each(|_| budget.record_attempt(0));
        winners(&budget, 2, |budget| budget.try_retry(0))
    });
}

#[test]
fn retry_budget_loses_no_attempt() {
    expect(PRIMITIVE, [1], || {
        let budget = Rc::new(RetryBudget::new(500_000_000, 0));
        let attempt = |budget: &RetryBudget| budget.record_attempt(SECOND_NS);
        race(&budget, attempt, attempt);
        drain(|| budget.try_retry(SECOND_NS))
    });
}

#[test]
fn lease_gives_each_token_once_while_its_agent_trims_it() {
    expect(PRIMITIVE, [(1, 0), (2, 0)], || {
        let words: Rc<[Word; LEASE_WORDS]> = Rc::new(std::array::from_fn(|_| Word::new(0)));
        let renewal = |change| Renewal { change, until_ns: SECOND_NS, ..Renewal::default() };
        Lease::new(&words).renew(renewal(2));
        let take = |words: &[Word; LEASE_WORDS]| u64::from(Lease::new(words).take(0, 1));
        let trim = move |words: &[Word; LEASE_WORDS]| Lease::new(words).renew(renewal(-1));
        let (first, second, ()) = race_three(&words, take, take, trim);
        let report = Lease::new(&words).report(0);
        assert_eq!(report.newly_spent, first + second);
        (first + second, report.held)
    });
}
