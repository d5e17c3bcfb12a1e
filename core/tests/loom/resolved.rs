//! A resolved plan that one thread rewrites while another uses it.

use std::rc::Rc;

use resilience_core::engine::*;

use crate::explore::*;
use crate::rig::*;

/// Stages a plan with a new bulkhead of one seat.
fn stage_bulkhead(rig: &Rig) -> Plan {
    let plan = rig.plan(FIRST, &[rig.step(bulkhead(1), None)]);
    rig.engine().stage(FIRST, Some(plan));
    plan
}

/// A rig with these steps, and a permit record at hand.
fn called<const N: usize>(specs: [StepSpec; N]) -> Rc<Rig> {
    let (rig, _) = Rig::with(specs);
    assert!(rig.call(FIRST));
    rig
}

/// Whether a call has pinned the plan that a reload brings, and the seats that it took under that.
fn call_during_a_reload(rig: &Rc<Rig>) -> (bool, u64) {
    let next = stage_bulkhead(rig);
    let reload = |rig: &Rig| {
        rig.engine().publish(NOW);
        rig.resolve(FIRST);
    };
    race(rig, |rig| rig.enter(FIRST).unwrap(), reload);
    (rig.engine().pinned_plans().eq([next]), rig.seats(FIRST))
}

#[test]
fn a_call_takes_from_the_plan_that_it_pinned() {
    expect(SCANNING, [(false, 0), (true, 1)], || call_during_a_reload(&called([bulkhead(1)])));
}

#[test]
fn a_call_skips_no_step_of_the_plan_that_it_pinned() {
    expect(SCANNING, [(false, 0), (true, 1)], || call_during_a_reload(&called([])));
}

#[test]
fn a_rule_that_is_gone_refuses_nobody() {
    expect(SCANNING, [true], || {
        let rig = called([bucket(1, 1)]);
        assert!(!rig.call(FIRST));
        stage_bulkhead(&rig);
        rig.engine().publish(NOW);
        race(&rig, |rig| rig.enter(FIRST).is_ok(), |rig| rig.resolve(FIRST)).0
    });
}

#[test]
fn two_writers_never_mix_their_versions() {
    expect(SCANNING, [(1, false)], || {
        let rig = called([]);
        stage_bulkhead(&rig);
        rig.engine().publish(NOW);
        stage_bulkhead(&rig);
        let reload = |rig: &Rig| {
            rig.engine().publish(NOW);
            rig.resolve(FIRST);
        };
        race(&rig, |rig| rig.resolve(FIRST), reload);
        rig.enter(FIRST).unwrap();
        (rig.seats(FIRST), rig.call(FIRST))
    });
}
