//! The engine's enter, roll back, exit and time-out.

use resilience_core::engine::*;
use resilience_core::*;

use crate::explore::*;
use crate::rig::*;

#[test]
fn every_kind_of_step_admits_exactly_its_allowance() {
    let window = Action::Window(WindowPolicy::new(Rate::per_second(1), 2).unwrap());
    let specs = [
        bulkhead(1),
        bucket(1, 1),
        StepSpec::new(4, window),
        per_key(bulkhead(1)),
        per_key(bucket(1, 1)),
    ];
    for spec in specs {
        expect(
            if spec.selectors.per == Per::Rule { ENGINE } else { SCANNING },
            [(1, 1)],
            move || {
                let (rig, _) = Rig::with([spec]);
                (winners(&rig, 2, |rig| rig.enter(FIRST).is_ok()), rig.records_in_use())
            },
        );
    }
}

#[test]
fn routine_calls_get_exactly_the_allowance() {
    let window = Action::Window(WindowPolicy::new(Rate::per_second(1), 2).unwrap());
    for spec in [bulkhead(1), bucket(1, 1), StepSpec::new(4, window)] {
        expect(ENGINE, [(true, false), (false, true)], move || {
            let (rig, _) = Rig::with_two(spec);
            race(&rig, |rig| rig.enter(FIRST).is_ok(), |rig| rig.enter(SECOND).is_ok())
        });
    }
}

#[test]
fn calls_of_a_known_key_get_exactly_its_allowance() {
    let window = keyed_window::KeyedWindowPolicy::new(Rate::per_second(2)).unwrap();
    for spec in [bucket(1, 2), StepSpec::new(4, Action::KeyedWindow(window))] {
        expect(SCANNING, [(true, false), (false, true)], move || {
            let (rig, _) = Rig::with_two(per_key(spec));
            assert!(rig.call(FIRST));
            race(&rig, |rig| rig.enter(FIRST).is_ok(), |rig| rig.enter(SECOND).is_ok())
        });
    }
}

#[test]
fn three_calls_share_two_seats() {
    expect(Bounds { interleaved: 1, stale: 1 }, [(2, 2)], || {
        let (rig, _) = Rig::with([bulkhead(2)]);
        (winners(&rig, 3, |rig| rig.enter(FIRST).is_ok()), rig.seats(FIRST))
    });
}

#[test]
fn the_last_permit_record_goes_to_one_call() {
    expect(ENGINE, [(1, 1)], || {
        let rig = Rig::new(Capacities { permits: 1, ..SIZES });
        rig.install(FIRST, &[]);
        (winners(&rig, 2, |rig| rig.enter(FIRST).is_ok()), rig.count(Counter::RefusedCapacity))
    });
}

#[test]
fn a_call_that_loses_the_last_token_gives_its_seat_back() {
    expect(ENGINE, [(1, 1)], || {
        let (rig, _) = Rig::with([bulkhead(2), bucket(1, 1)]);
        (winners(&rig, 2, |rig| rig.enter(FIRST).is_ok()), rig.seats(FIRST))
    });
}

#[test]
fn a_call_that_loses_the_last_seat_spends_no_token() {
    expect(ENGINE, [(1, 1)], || {
        let (rig, [_, tokens]) = Rig::with([bulkhead(1), bucket(1, 2)]);
        rig.install(SECOND, &[tokens]);
        (winners(&rig, 2, |rig| rig.enter(FIRST).is_ok()), drain(|| rig.call(SECOND)))
    });
}

#[test]
fn a_call_that_loses_the_probe_gives_its_seat_back() {
    expect(ENGINE, [(1, 1)], || {
        let (rig, _) = Rig::with([breaker(1), bulkhead(2)]);
        rig.trip(FIRST);
        (winners(&rig, 2, |rig| rig.enter(FIRST).is_ok()), rig.seats(FIRST))
    });
}

#[test]
fn a_call_that_loses_the_last_token_gives_its_probe_back() {
    expect(ENGINE, [((true, false), 0), ((false, true), 1)], || {
        let (rig, [circuit, tokens]) = Rig::with([breaker(1), bucket(1, 1)]);
        rig.install(SECOND, &[tokens]);
        rig.install(THIRD, &[circuit]);
        rig.trip(THIRD);
        let passed = race(&rig, |rig| rig.enter(FIRST).is_ok(), |rig| rig.enter(SECOND).is_ok());
        (passed, drain(|| rig.enter(THIRD).is_ok()))
    });
}

#[test]
fn whole_calls_leave_no_seat_and_lose_no_count() {
    expect(ENGINE, [1, 2], || {
        let (rig, _) = Rig::with([bulkhead(1)]);
        let passed = winners(&rig, 2, |rig| rig.call(FIRST)) as u64;
        let counters = [Counter::Admitted, Counter::Succeeded, Counter::RefusedBulkhead];
        assert_eq!(counters.map(|counter| rig.count(counter)), [passed, passed, 2 - passed]);
        assert_eq!((rig.seats(FIRST), rig.records_in_use()), (0, 0));
        passed
    });
}

#[test]
fn of_two_exits_with_one_permit_one_counts() {
    expect(ENGINE, [(true, false), (false, true)], || {
        let (rig, _) = Rig::with([bulkhead(2)]);
        let (permit, _held) = (rig.enter(FIRST).unwrap(), rig.enter(FIRST).unwrap());
        let ended = race(&rig, move |rig| rig.exit(permit), move |rig| rig.exit(permit));
        assert_eq!((rig.seats(FIRST), rig.count(Counter::Succeeded)), (1, 1));
        ended
    });
}

#[test]
fn a_second_exit_cannot_end_the_next_call_in_its_record() {
    expect(ENGINE, [(true, false), (false, true)], || {
        let (rig, _) = Rig::with([bulkhead(2)]);
        let permit = rig.enter(FIRST).unwrap();
        let exit_and_enter = move |rig: &Rig| (rig.exit(permit), rig.enter(FIRST).unwrap());
        let ((first, next), second) = race(&rig, exit_and_enter, move |rig| rig.exit(permit));
        assert_eq!(rig.seats(FIRST), 1);
        assert!(rig.exit(next));
        (first, second)
    });
}

#[test]
fn time_out_against_exit_counts_one_outcome_and_returns_one_seat() {
    let timed_out = (true, Outcome::Timeout, [0, 1], BreakerState::Open);
    let succeeded = (false, Outcome::Success, [1, 0], BreakerState::Closed);
    expect(ENGINE, [false, true], move || {
        let (rig, _) = Rig::with([breaker(1), bulkhead(2)]);
        let (permit, _held) = (rig.enter(FIRST).unwrap(), rig.enter(FIRST).unwrap());
        let (reported, outcome) = race(
            &rig,
            move |rig| rig.engine().time_out(permit, NOW, &Alone).is_ok(),
            move |rig| rig.engine().exit(permit, Outcome::Success, NOW, &Alone).unwrap(),
        );
        let counts = [Counter::Succeeded, Counter::TimedOut].map(|counter| rig.count(counter));
        let state = rig.engine().breaker_state(FIRST, NOW).unwrap();
        assert!([timed_out, succeeded].contains(&(reported, outcome, counts, state)));
        assert_eq!((rig.seats(FIRST), rig.records_in_use()), (1, 1));
        reported
    });
}

#[test]
fn a_key_is_not_removed_while_in_use() {
    expect(ENGINE, [(true, false), (false, true)], || {
        let (rig, _) = Rig::with([per_key(bulkhead(1))]);
        let released = rig.enter(FIRST).unwrap();
        let (_, racing) = race(&rig, move |rig| rig.exit(released), |rig| rig.enter(FIRST));
        let later = rig.enter(FIRST);
        assert!(rig.exit(racing.or(later).unwrap()));
        assert_eq!(drain(|| rig.enter(FIRST).is_ok()), 1);
        (racing.is_ok(), later.is_ok())
    });
}

#[test]
fn eviction_against_use_leaves_each_key_its_own_seat() {
    expect(SCANNING, [(true, false), (false, true)], || {
        let rig = Rig::new(ONE_KEY);
        rig.install(FIRST, &[rig.step(per_key(bulkhead(1)), None)]);
        assert!(rig.call(FIRST));
        let enter = |key| move |rig: &Rig| rig.enter_as(SURVIVOR, FIRST, key);
        let (old, new) = race(&rig, enter(0), enter(1));
        assert!(enter(0)(&rig).is_err() && enter(1)(&rig).is_err());
        assert!(rig.exit(old.or(new).unwrap()));
        assert_eq!(drain(|| enter(2)(&rig).is_ok()), 1);
        (old.is_ok(), new.is_ok())
    });
}

/// A permit's serial is in its bits from 31 up, and signatures hold at most 21 bits of it.
fn serial(permit: PermitId) -> u64 {
    permit.0 >> 31
}

#[test]
fn an_idle_bulkheads_old_signature_cannot_settle_a_later_seat() {
    once(|| {
        let (rig, _) = Rig::sized(Capacities { permits: 2, ..SIZES }, [bulkhead(1)]);
        rig.install(SECOND, &[rig.step(bulkhead(1), None)]);
        rig.install(THIRD, &[]);
        // The second keeps the other record out of reach for a while.
        let (old, other) = (rig.enter(SECOND).unwrap(), rig.enter(THIRD).unwrap());
        assert!(rig.exit(old));
        rig.age_first_record((1 << 21) - 1);
        let held = rig.enter(FIRST).unwrap();
        assert_eq!(serial(held), serial(old) + (1 << 21));
        assert!(rig.exit(other) && rig.call(SECOND) && rig.exit(held));
        assert_eq!(rig.seats(FIRST), 0);
    });
}

#[test]
fn calls_on_both_sides_of_a_serials_wrap_sign_differently() {
    expect(ENGINE, [0], || {
        let (rig, _) = Rig::with([bulkhead(3)]);
        rig.age_first_record((1 << 21) - 1);
        let (first, other) = (rig.enter(FIRST).unwrap(), rig.enter(FIRST).unwrap());
        assert_eq!(serial(first), 1 << 21);
        let exit_and_enter = move |rig: &Rig| rig.exit(first).then(|| rig.enter(FIRST).unwrap());
        let (next, _) = race(&rig, exit_and_enter, move |rig| rig.exit(other));
        assert!(rig.exit(next.unwrap()));
        rig.seats(FIRST)
    });
}
