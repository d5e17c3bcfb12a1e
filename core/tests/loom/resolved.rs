//! A resolved plan that one thread rewrites while another uses it.

use std::rc::Rc;

use resilience_core::Outcome;
use resilience_core::engine::*;

use crate::explore::*;
use crate::rig::*;

/// Stages a plan with one new step.
fn stage(rig: &Rig, spec: StepSpec) -> Plan {
    let plan = rig.plan(FIRST, &[rig.step(spec, None)]);
    rig.engine().stage(FIRST, Some(plan));
    plan
}

fn publish_and_resolve(rig: &Rig) {
    rig.engine().publish(NOW);
    rig.resolve(FIRST);
}

/// A rig with these steps, and a permit record at hand.
fn called<const N: usize>(specs: [StepSpec; N]) -> Rc<Rig> {
    let (rig, _) = Rig::with(specs);
    assert!(rig.call(FIRST));
    rig
}

/// Whether a call has pinned the plan that a reload brings, and the seats that it took under that.
fn call_during_a_reload(rig: &Rc<Rig>) -> (bool, u64) {
    let next = stage(rig, bulkhead(1));
    race(rig, |rig| rig.enter(FIRST).unwrap(), publish_and_resolve);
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

/// A breaker's routine needs only its operands.
#[test]
fn a_call_reports_to_the_breaker_of_the_plan_that_it_pinned() {
    expect(SCANNING, [(false, true), (true, false)], || {
        let rig = called([breaker(5)]);
        let next = stage(&rig, breaker(1));
        let (permit, _) = race(&rig, |rig| rig.enter(FIRST).unwrap(), publish_and_resolve);
        let is_under_next = rig.engine().pinned_plans().eq([next]);
        rig.engine().exit(permit, Outcome::Failure, NOW, &Alone).unwrap();
        (is_under_next, rig.call(FIRST))
    });
}

/// A full bulkhead's routine goes on to read its step's settings.
#[test]
fn a_call_gets_no_seat_by_the_size_of_another_plans_bulkhead() {
    expect(SCANNING, [(false, 0), (true, 1)], || {
        let (rig, _) = Rig::with([]);
        // One record for the seat's holder, and one at hand.
        let permits = [(); 2].map(|()| rig.enter(FIRST).unwrap());
        assert!(permits.into_iter().all(|permit| rig.exit(permit)));
        rig.install(FIRST, &[rig.step(bulkhead(1), None)]);
        rig.enter(FIRST).unwrap();
        stage(&rig, bulkhead(2));
        (race(&rig, |rig| rig.enter(FIRST).is_ok(), publish_and_resolve).0, rig.seats(FIRST))
    });
}

#[test]
fn a_rule_that_is_gone_refuses_nobody() {
    expect(SCANNING, [true], || {
        let rig = called([bucket(1, 1)]);
        assert!(!rig.call(FIRST));
        stage(&rig, bulkhead(1));
        rig.engine().publish(NOW);
        race(&rig, |rig| rig.enter(FIRST).is_ok(), |rig| rig.resolve(FIRST)).0
    });
}

#[test]
fn two_writers_never_mix_their_versions() {
    expect(SCANNING, [(1, false)], || {
        let rig = called([]);
        stage(&rig, bulkhead(1));
        rig.engine().publish(NOW);
        stage(&rig, bulkhead(1));
        race(&rig, |rig| rig.resolve(FIRST), publish_and_resolve);
        rig.enter(FIRST).unwrap();
        (rig.seats(FIRST), rig.call(FIRST))
    });
}
