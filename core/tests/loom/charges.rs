//! Charges against calls, under each kind of limit.

use std::rc::Rc;

use resilience_core::engine::*;
use resilience_core::keyed_window::KeyedWindowPolicy;
use resilience_core::limits::{MILLISECOND_NS, SECOND_NS};
use resilience_core::*;

use crate::explore::*;
use crate::interrupt::{at_each_operation, pause};
use crate::rig::*;

/// Four a second.
fn limits() -> [StepSpec; 4] {
    let rate = Rate::per_second(4);
    [
        bucket(4, 4),
        per_key(bucket(4, 4)),
        StepSpec::new(4, Action::Window(WindowPolicy::new(rate, 2).unwrap())),
        per_key(StepSpec::new(4, Action::KeyedWindow(KeyedWindowPolicy::new(rate).unwrap()))),
    ]
}

fn costing(cost: u32) -> Call<'static> {
    Call::new().key(0).cost(cost)
}

fn allow(rig: &Rig, cost: u32, now_ns: u64) -> bool {
    rig.allow(FIRST, &costing(cost), now_ns, &SURVIVOR).is_ok()
}

/// A call in flight that has stated this cost, and a way to charge it.
fn in_flight(limit: StepSpec, stated: u32) -> (Rc<Rig>, impl Fn(&Rig, u32, u64) + Copy) {
    let (rig, _) = Rig::with([limit]);
    let permit = rig.decide(FIRST, &costing(stated), NOW, &SURVIVOR).unwrap().permit;
    let charge = move |rig: &Rig, cost, now_ns| {
        assert_eq!(
            rig.engine().charge(permit, &costing(stated), cost, now_ns, &SURVIVOR),
            Ok(true)
        );
    };
    (rig, charge)
}

#[test]
fn what_comes_back_is_spent_once() {
    for limit in limits() {
        expect(SCANNING, [(false, 3), (true, 1)], move || {
            let (rig, charge) = in_flight(limit, 4);
            let ((), passed) = race(&rig, move |rig| charge(rig, 1, NOW), |rig| allow(rig, 2, NOW));
            (passed, drain(|| allow(&rig, 1, NOW)))
        });
    }
}

#[test]
fn more_is_never_lost_to_a_call() {
    for limit in limits() {
        expect(SCANNING, [(false, 1), (true, 0)], move || {
            let (rig, charge) = in_flight(limit, 1);
            let ((), passed) = race(&rig, move |rig| charge(rig, 3, NOW), |rig| allow(rig, 2, NOW));
            (passed, drain(|| allow(&rig, 1, NOW)))
        });
    }
}

/// The cost that counts after two racing charges of a call that has stated its cost.
fn used_after(limit: StepSpec, stated: u32, [first, second]: [u32; 2]) -> usize {
    let (rig, charge) = in_flight(limit, stated);
    race(&rig, move |rig| charge(rig, first, NOW), move |rig| charge(rig, second, NOW));
    4 - drain(|| allow(&rig, 1, NOW))
}

#[test]
fn two_charges_of_one_call_end_as_one_of_them() {
    for limit in limits() {
        expect(SCANNING, [2, 3], move || used_after(limit, 1, [2, 3]));
        expect(SCANNING, [1, 3], move || used_after(limit, 4, [1, 3]));
    }
}

/// A bucket cannot give back what it has yet to be charged.
#[test]
fn a_refund_is_not_lost_by_overtaking_the_charge_that_it_corrects() {
    for limit in limits() {
        expect(SCANNING, [2, 4], move || used_after(limit, 1, [4, 2]));
    }
}

/// Eight close the window for two seconds. Six close it for one and a half, or with the one that is
/// left of the eight for a quarter more. Twelve close it for three.
#[test]
fn a_window_that_one_call_reopens_stays_closed_for_another() {
    let closed_for_ms = |cost| {
        let (rig, charge) = in_flight(limits()[2], 1);
        let other = rig.decide(FIRST, &costing(1), NOW, &SURVIVOR).unwrap().permit;
        charge(&rig, 8, NOW);
        let close = move |rig: &Rig| rig.engine().charge(other, &costing(1), cost, NOW, &SURVIVOR);
        assert_eq!(race(&rig, move |rig| charge(rig, 1, NOW), close), ((), Ok(true)));
        match rig.allow(FIRST, &costing(1), NOW, &SURVIVOR) {
            Err(EnterError::Refused(refusal)) => {
                refusal.retry_after_ns().map(|ns| ns / MILLISECOND_NS)
            }
            verdict => panic!("{verdict:?}"),
        }
    };
    expect(SCANNING, [Some(1500), Some(1750)], move || closed_for_ms(6));
    expect(SCANNING, [Some(3000)], move || closed_for_ms(12));
}

/// The refund is for a call that stops counting as the other takes the whole limit.
#[test]
fn a_refund_never_comes_off_the_calls_that_took_its_calls_place() {
    const LATER: u64 = NOW + SECOND_NS;
    for limit in limits() {
        expect(SCANNING, [0], move || {
            let (rig, charge) = in_flight(limit, 4);
            // The resource's upkeep has models of its own.
            assert!(allow(&rig, 0, LATER));
            race(&rig, move |rig| charge(rig, 0, LATER - 1), |rig| assert!(allow(rig, 4, LATER)));
            drain(|| allow(&rig, 1, LATER))
        });
    }
}

/// While one call rolls the window over, another with an older stamp joins the bucket that it files.
#[test]
fn a_refund_ends_with_its_call_wherever_a_rollover_is_paused() {
    const START: u64 = NOW.next_multiple_of(SECOND_NS);
    let at_ms = |ms: u64| START + ms * 1_000_000;
    let operations = at_each_operation(move |at| {
        let (rig, _) = Rig::with([limits()[2]]);
        let permit = rig.decide(FIRST, &costing(2), START, &SURVIVOR).unwrap().permit;
        assert_eq!(rig.engine().charge(permit, &costing(2), 0, START, &SURVIVOR), Ok(true));
        let others = rig.clone();
        let meanwhile = move || {
            assert!(allow(&others, 1, at_ms(400)));
            let later = (0..9).filter(|_| allow(&others, 1, at_ms(1000))).count();
            assert!(later <= 3, "{later}");
        };
        pause(at, meanwhile, || _ = allow(&rig, 1, at_ms(500)))
    });
    assert!(operations > 10);
}
