//! Counting a call that is still running, while it ends.

use std::rc::Rc;

use resilience_core::engine::*;
use resilience_core::*;

use crate::explore::*;
use crate::interrupt::{at_each_operation, pause};
use crate::rig::*;

const LATE: u64 = NOW + 200;

fn timeout() -> StepSpec {
    StepSpec::new(5, Action::Timeout(TimeoutPolicy::fixed(100).unwrap()))
}

fn counts(rig: &Rig) -> [u64; 3] {
    [Counter::TimedOut, Counter::Succeeded, Counter::StillRunning].map(|which| rig.count(which))
}

fn state(rig: &Rig) -> BreakerState {
    rig.engine().breaker_state(FIRST, LATE).unwrap()
}

fn exit_late(rig: &Rig, permit: PermitId) -> Outcome {
    rig.engine().exit_owned(permit, Outcome::Success, LATE, &Alone).unwrap()
}

#[test]
fn an_overdue_call_that_ends_meanwhile_is_one_timeout_and_one_failure() {
    expect(ENGINE, [()], || {
        let (rig, _) = Rig::with([breaker(2), bulkhead(1), timeout()]);
        let permit = rig.enter(FIRST).unwrap();
        let sweep = |rig: &Rig| rig.engine().count_overdue(LATE, &Alone);
        let (outcome, ()) = race(&rig, move |rig| exit_late(rig, permit), sweep);
        assert_eq!((outcome, counts(&rig)), (Outcome::Timeout, [1, 0, 0]));
        assert_eq!((rig.seats(FIRST), rig.records_in_use()), (0, 0));
        assert_eq!(state(&rig), BreakerState::Closed);
        exit_late(&rig, rig.enter(FIRST).unwrap());
        assert_eq!(state(&rig), BreakerState::Open);
    });
}

#[test]
fn two_sweeps_count_an_overdue_call_once() {
    expect(ENGINE, [([1, 0, 1], 1)], || {
        let (rig, _) = Rig::with([breaker(2), timeout()]);
        rig.enter(FIRST).unwrap();
        let sweep = |rig: &Rig| rig.engine().count_overdue(LATE, &Alone);
        race(&rig, sweep, sweep);
        assert_eq!(state(&rig), BreakerState::Closed);
        (counts(&rig), rig.records_in_use())
    });
}

#[test]
fn a_paused_sweep_never_counts_the_next_call_in_the_same_record() {
    let operations = at_each_operation(|at| {
        let (rig, _) = Rig::with([breaker(2), timeout()]);
        let (permit, other) = (rig.enter(FIRST).unwrap(), rig.clone());
        let next = Rc::new(std::cell::Cell::new(None));
        let began = next.clone();
        let meanwhile = move || {
            exit_late(&other, permit);
            began.set(other.decide(FIRST, &Call::new(), LATE, &Alone).ok());
        };
        let was_paused = pause(at, meanwhile, || rig.engine().count_overdue(LATE, &Alone));
        if was_paused {
            assert_eq!(state(&rig), BreakerState::Closed, "paused at {at}");
            assert_eq!(exit_late(&rig, next.get().unwrap().permit), Outcome::Success);
            assert_eq!((counts(&rig), rig.records_in_use()), ([1, 1, 0], 0), "paused at {at}");
        }
        was_paused
    });
    assert!(operations > 20);
}

#[test]
fn a_paused_sweep_never_marks_the_next_call_in_the_same_record_as_slow() {
    let operations = at_each_operation(|at| {
        let config = BreakerConfig::new(Trip::SlowRatio { ratio_ppb: 1, slow_after_ns: 100 });
        let policy = BreakerPolicy::new(config, 1).unwrap();
        let (rig, _) = Rig::with([StepSpec::new(3, Action::Breaker(policy, Force::Auto))]);
        let (permit, other) = (rig.enter(FIRST).unwrap(), rig.clone());
        let next = Rc::new(std::cell::Cell::new(None));
        let began = next.clone();
        let meanwhile = move || {
            exit_late(&other, permit);
            began.set(other.decide(FIRST, &Call::new(), LATE, &Alone).ok());
        };
        let was_paused = pause(at, meanwhile, || rig.engine().count_overdue(LATE, &Alone));
        if was_paused {
            exit_late(&rig, next.get().unwrap().permit);
            assert_eq!((counts(&rig), rig.records_in_use()), ([0, 2, 0], 0), "paused at {at}");
        }
        was_paused
    });
    assert!(operations > 20);
}

#[test]
fn of_two_exits_one_counts_when_a_time_out_comes_between() {
    expect(Bounds { interleaved: 3, stale: 0 }, [(false, true), (true, false)], || {
        let (rig, []) = Rig::with([]);
        let permit = rig.enter(FIRST).unwrap();
        let time_out_and_exit = move |rig: &Rig| {
            _ = rig.engine().time_out(permit, NOW, &Alone);
            rig.exit(permit)
        };
        race(&rig, move |rig| rig.exit(permit), time_out_and_exit)
    });
}
