//! Whole calls under several rules at once.

use resilience_core::engine::*;
use resilience_core::*;

use crate::explore::*;
use crate::interrupt::{at_each_operation, kill, pause, pause_and_kill};
use crate::rig::*;

fn window(per_second: u64) -> StepSpec {
    StepSpec::new(4, Action::Window(WindowPolicy::new(Rate::per_second(per_second), 2).unwrap()))
}

/// It opens at its second failure.
fn counting_breaker() -> StepSpec {
    let policy = BreakerPolicy::new(BreakerConfig::new(Trip::ErrorCount(2)), 1).unwrap();
    StepSpec::new(3, Action::Breaker(policy, Force::Auto))
}

fn allow(rig: &Rig) -> bool {
    rig.allow(FIRST, &Call::new().key(0), NOW, &SURVIVOR).is_ok()
}

fn live(rig: &Rig) {
    let permit = rig.enter_as(VICTIM, FIRST, 0).unwrap();
    rig.engine().exit_owned(permit, Outcome::Success, NOW, &VICTIM).unwrap();
}

#[test]
fn the_last_token_goes_to_one_call_and_the_other_gives_its_seat_back() {
    for limit in [bucket(1, 2), window(2), per_key(bucket(1, 2))] {
        expect(SCANNING, [(1, 1, 1)], move || {
            let (rig, _) = Rig::with([bulkhead(2), limit]);
            assert!(rig.call(FIRST));
            let passed = winners(&rig, 2, |rig| rig.enter(FIRST).is_ok());
            assert_eq!(rig.count(Counter::RefusedLimit), 1);
            (passed, rig.seats(FIRST), rig.records_in_use())
        });
    }
}

#[test]
fn a_leases_last_token_goes_to_one_call_and_the_other_gives_its_seat_back() {
    expect(ENGINE, [(1, 1)], || {
        let (rig, [seats]) = Rig::with([bulkhead(2)]);
        let policy = LeasePolicy::new(rig.step(bucket(1, 9), None), 9, 1);
        rig.install(SECOND, &[seats, rig.step(StepSpec::new(5, Action::Lease(policy)), None)]);
        let renewal = Renewal { change: 1, until_ns: u64::MAX, hosts: 1, ..Renewal::default() };
        assert!(rig.engine().renew_lease(SECOND, 5, renewal, &Alone));
        (winners(&rig, 2, |rig| rig.enter(SECOND).is_ok()), rig.seats(SECOND))
    });
}

#[test]
fn calls_that_end_at_once_leave_no_seat_and_lose_no_count() {
    expect(SCANNING, [[3, 3, 0]], || {
        let (rig, _) = Rig::with([counting_breaker(), bulkhead(2)]);
        assert!(allow(&rig));
        assert_eq!((winners(&rig, 2, allow), rig.records_in_use()), (2, 0));
        [rig.count(Counter::Admitted), rig.count(Counter::Succeeded), rig.seats(FIRST)]
    });
}

#[test]
fn racing_failures_open_the_breaker_once_and_return_their_seats() {
    for circuit in [breaker(2), counting_breaker()] {
        expect(ENGINE, [[1, 2, 0]], move || {
            let (rig, _) = Rig::with([circuit, bulkhead(2)]);
            assert!(rig.call(FIRST));
            let fail = |permit| {
                move |rig: &Rig| rig.engine().exit(permit, Outcome::Failure, NOW, &Alone).unwrap()
            };
            race(&rig, fail(rig.enter(FIRST).unwrap()), fail(rig.enter(FIRST).unwrap()));
            [rig.count(Counter::BreakerOpened), rig.count(Counter::Failed), rig.seats(FIRST)]
        });
    }
}

#[test]
fn a_call_paused_over_changes_of_rate_pays_once_and_touches_no_reused_word() {
    for (is_keyed, changes) in [(false, 1), (false, 2), (true, 1), (true, 2)] {
        let operations = at_each_operation(move |at| {
            let spec =
                move |rate| if is_keyed { per_key(bucket(rate, 4)) } else { bucket(rate, 4) };
            let (rig, [step]) = Rig::with([spec(1000)]);
            assert!(rig.call(FIRST));
            let others = rig.clone();
            let meanwhile = move || {
                (1..=changes).fold(step, |step, rate| others.reload(spec(rate), Some(step)));
                assert!(others.call(FIRST));
                others.scribble_unreached();
            };
            let paused = pause(at, meanwhile, || assert!(rig.call(FIRST)));
            // By then a debt priced at the fast rate would be gone.
            let later_ns = NOW + 100 * limits::MILLISECOND_NS;
            let left = drain(|| rig.allow(FIRST, &Call::new().key(0), later_ns, &Alone).is_ok());
            assert!(!paused || left == 1, "paused at {at}");
            rig.assert_scribbles_untouched();
            paused
        });
        assert!(operations > 20);
    }
}

/// Other calls in the pause make the victim lose a race. A survivor
/// holds one seat throughout, to show any that is freed twice.
#[test]
fn a_seat_comes_back_once_when_its_owner_is_overtaken_and_then_dies() {
    let scene = || {
        let (rig, _) = Rig::with([counting_breaker(), bulkhead(3), bucket(1, 9)]);
        assert!(rig.call(FIRST) && rig.enter(FIRST).is_ok());
        rig
    };
    let lifetime = at_each_operation(move |at| {
        let rig = scene();
        kill(at, || live(&rig))
    });
    assert!(lifetime > 40);
    for pause_at in 0..lifetime {
        at_each_operation(move |later| {
            let rig = scene();
            let others = rig.clone();
            let traffic = move || assert!(others.call(FIRST));
            let killed = pause_and_kill(pause_at, traffic, later, || live(&rig));
            assert!(rig.call(FIRST) && rig.engine().recover_dead(NOW, &SURVIVOR) <= 1);
            let left = (rig.seats(FIRST), rig.records_in_use());
            assert_eq!(left, (1, 1), "paused at {pause_at}, killed {later} later");
            killed
        });
    }
}
