//! Tables that grow while calls use them.

use std::rc::Rc;

use resilience_core::engine::*;

use crate::explore::*;
use crate::interrupt::{at_each_operation, kill, pause};
use crate::rig::*;

/// Permit records come one at a time, and the key table has levels of one entry and of four.
const STEPWISE: Capacities = Capacities {
    permits: 3,
    key_entries: 5,
    growth: Some(Growth { permit_step: 1, first_key_entries: 1, ..GROWTH }),
    ..SIZES
};

fn one_call_for_each_key() -> Rc<Rig> {
    let sizes = Capacities { growth: Some(Growth { first_key_entries: 1, ..GROWTH }), ..STEPWISE };
    Rig::sized(sizes, [per_key(bucket(1, 1))]).0
}

fn passes(rig: &Rig, key: u32) -> bool {
    rig.enter_as(SURVIVOR, FIRST, key).inspect(|permit| assert!(rig.exit(*permit))).is_ok()
}

#[test]
fn two_calls_that_grow_the_permits_each_get_a_record_of_their_own() {
    expect(ENGINE, [(3, 3)], || {
        let (rig, _) = Rig::sized(STEPWISE, [bulkhead(9)]);
        let enter = |rig: &Rig| rig.enter(FIRST).unwrap();
        let held = enter(&rig);
        let (first, second) = race(&rig, enter, enter);
        assert_eq!(rig.enter(FIRST), Err(Reason::Capacity));
        let seats = rig.seats(FIRST);
        (seats, [held, first, second].into_iter().filter(|permit| rig.exit(*permit)).count())
    });
}

#[test]
fn a_writer_sees_the_pin_in_a_record_that_was_just_added() {
    expect(ENGINE, [false, true], || {
        let (rig, _) = Rig::sized(STEPWISE, [bulkhead(1)]);
        rig.install(SECOND, &[]);
        rig.enter(SECOND).unwrap();
        let reload = |rig: &Rig| {
            rig.engine()
                .stage(SECOND, rig.engine().resource_at(SECOND.index).map(|(_, plan)| plan));
            rig.reload(bulkhead(1), None);
            rig.scribble_unreached()
        };
        let (_, reused) = race(&rig, |rig| assert!(rig.call(FIRST)), reload);
        rig.assert_scribbles_untouched();
        reused
    });
}

#[test]
fn a_key_that_two_calls_add_to_a_full_table_gets_one_bucket() {
    expect(Bounds { interleaved: 1, stale: 1 }, [1], || {
        let rig = one_call_for_each_key();
        assert!(passes(&rig, 1));
        let passed = winners(&rig, 2, |rig| rig.enter(FIRST).is_ok());
        assert!(!passes(&rig, 0) && !passes(&rig, 1));
        passed
    });
}

#[test]
fn a_key_gets_one_bucket_wherever_a_new_level_overtakes_its_insertion() {
    let operations = at_each_operation(|at| {
        let rig = one_call_for_each_key();
        let (other, passed) = (rig.clone(), Rc::new(std::cell::Cell::new(0)));
        let note = |passed: &std::cell::Cell<u32>, did| passed.set(passed.get() + u32::from(did));
        let theirs = passed.clone();
        let meanwhile = move || {
            assert!(passes(&other, 1) && passes(&other, 2));
            note(&theirs, passes(&other, 0));
        };
        let was_paused = pause(at, meanwhile, || {
            let did = passes(&rig, 0);
            note(&passed, did);
        });
        assert_eq!((passed.get(), passes(&rig, 0)), (1, false), "paused at {at}");
        was_paused
    });
    assert!(operations > 30);
}

#[test]
fn growth_goes_on_wherever_the_call_that_began_it_dies() {
    let operations = at_each_operation(|at| {
        let (rig, _) = Rig::sized(STEPWISE, [per_key(bucket(1, 1))]);
        rig.enter_as(SURVIVOR, FIRST, 1).unwrap();
        let was_killed = kill(at, || _ = rig.enter_as(VICTIM, FIRST, 2));
        assert!(passes(&rig, 3) && !passes(&rig, 3) && !passes(&rig, 1), "killed at {at}");
        was_killed
    });
    assert!(operations > 30);
}
