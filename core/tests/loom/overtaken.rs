//! A call that others overtake between its look at a word and its swap.

use resilience_core::engine::*;
use resilience_core::keyed_window::KeyedWindowPolicy;
use resilience_core::limits::SECOND_NS;
use resilience_core::*;

use crate::explore::*;
use crate::interrupt::{at_each_operation, pause};
use crate::rig::*;

fn keyed_window(per_second: u64) -> StepSpec {
    let policy = KeyedWindowPolicy::new(Rate::per_second(per_second)).unwrap();
    per_key(StepSpec::new(2, Action::KeyedWindow(policy)))
}

fn allow(rig: &Rig, now_ns: u64) -> bool {
    rig.allow(FIRST, &Call::new().key(0), now_ns, &SURVIVOR).is_ok()
}

#[test]
fn two_calls_that_are_told_to_wait_get_different_times() {
    expect(ENGINE, [(1, 2), (2, 1)], || {
        let policy = BucketPolicy::new(Rate::per_second(1), 1, 9 * SECOND_NS).unwrap();
        let (rig, _) = Rig::with([StepSpec::new(2, Action::Bucket(policy))]);
        let wait_s =
            |rig: &Rig| rig.decide(FIRST, &Call::new(), NOW, &Alone).unwrap().wait_ns / SECOND_NS;
        assert_eq!(wait_s(&rig), 0);
        race(&rig, wait_s, wait_s)
    });
}

#[test]
fn a_call_never_passes_on_the_allowance_of_the_key_that_took_its_entry() {
    // The first key's word is the one that the second will start from.
    // A known key goes by its step's routine, unless the step has a selector.
    let (plain, window) = (per_key(bucket(1, 1)), keyed_window(1));
    let selectors =
        Selectors { audience: resilience_core::engine::Audience::Outbound, ..plain.selectors };
    let general = StepSpec { selectors, ..plain };
    for (limit, first_cost) in
        [(plain, Some(1)), (general, Some(1)), (window, Some(0)), (window, None)]
    {
        expect(Bounds { interleaved: 2, stale: 0 }, [false, true], move || {
            let (rig, _) = Rig::sized(ONE_KEY, [limit]);
            if let Some(call) = first_cost.map(|cost| Call::new().key(0).cost(cost)) {
                rig.allow(FIRST, &call, NOW - SECOND_NS, &SURVIVOR).unwrap();
            }
            let enter = |key| move |rig: &Rig| rig.enter_as(SURVIVOR, FIRST, key);
            let has_passed = race(&rig, enter(0), enter(1)).0.is_ok();
            assert!(!has_passed || enter(0)(&rig) == Err(Reason::Limit));
            has_passed
        });
    }
}

#[test]
fn a_keys_debt_moves_to_another_algorithm_once() {
    let operations = at_each_operation(|at| {
        let (rig, [step]) = Rig::with([per_key(bucket(5, 5))]);
        assert!(allow(&rig, NOW));
        rig.reload(keyed_window(5), Some(step));
        let other = rig.clone();
        let was_paused =
            pause(at, move || assert!(allow(&other, NOW)), || assert!(allow(&rig, NOW)));
        assert_eq!(drain(|| allow(&rig, NOW)), 3 - usize::from(was_paused), "paused at {at}");
        was_paused
    });
    assert!(operations > 30);
}

#[test]
fn a_report_charges_leased_calls_to_the_local_limit_and_loses_no_local_one() {
    let operations = at_each_operation(|at| {
        let (rig, later_ns) = (Rig::new(SIZES), NOW + 2);
        let policy = LeasePolicy::new(rig.step(bucket(1, 5), None), 9, 1);
        rig.install(FIRST, &[rig.step(StepSpec::new(5, Action::Lease(policy)), None)]);
        let renewal = Renewal { change: 2, until_ns: NOW + 1, hosts: 1, ..Renewal::default() };
        assert!(rig.engine().renew_lease(FIRST, 5, renewal, &Alone));
        assert!(allow(&rig, NOW) && allow(&rig, NOW));
        let other = rig.clone();
        let report = || assert!(rig.engine().report_lease(FIRST, 5, later_ns, &Alone).is_some());
        let was_paused = pause(at, move || assert!(allow(&other, later_ns)), report);
        assert_eq!(drain(|| allow(&rig, later_ns)), 3 - usize::from(was_paused), "paused at {at}");
        was_paused
    });
    assert!(operations > 30);
}

#[test]
fn a_reader_never_misses_a_resource_whose_removal_is_only_staged() {
    expect(ENGINE, [true], || {
        let (rig, [step]) = Rig::with([bulkhead(1)]);
        let reload_and_stage = move |rig: &Rig| {
            rig.reload(bulkhead(1), Some(step));
            rig.engine().stage(FIRST, None);
        };
        race(&rig, |rig| rig.engine().resource_at(FIRST.index).is_some(), reload_and_stage).0
    });
}
