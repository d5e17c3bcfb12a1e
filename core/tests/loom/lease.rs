//! A cluster limit's calls, against its agent and against reloads.

use std::rc::Rc;

use resilience_core::engine::*;
use resilience_core::*;

use crate::explore::*;
use crate::interrupt::{at_each_operation, pause};
use crate::rig::*;

type Words = [Word; LEASE_WORDS];
const RULE: u32 = 7;

fn renewal(change: i64, until_ns: u64) -> Renewal {
    Renewal { change, until_ns, hosts: 2, ..Renewal::default() }
}

fn stocked(tokens: i64, until_ns: u64) -> Rc<Words> {
    let words = Rc::new(std::array::from_fn(|_| Word::new(0)));
    Lease::new(&words).renew(renewal(tokens, until_ns));
    words
}

fn call(words: &Words) -> bool {
    let lease = Lease::new(words);
    if !lease.is_running(NOW) {
        return false;
    }
    // At time zero it writes no stamp, which has a model of its own.
    let is_admitted = lease.take(0, 1);
    if !is_admitted {
        lease.refuse(NOW, 1);
    }
    is_admitted
}

#[test]
fn a_lease_gives_each_token_once_and_reports_it() {
    expect(PRIMITIVE, [(2, 0, 2, 1)], || {
        let words = stocked(2, NOW + 1);
        let admitted = winners(&words, 3, call);
        let report = Lease::new(&words).report(NOW);
        (admitted, report.held, report.admitted, report.refused)
    });
}

#[test]
fn a_token_is_spent_or_given_back_and_never_both() {
    expect(PRIMITIVE, [(1, 0), (2, 0)], || {
        let words = stocked(3, NOW + 1);
        let trim = |words: &Words| {
            let before = Lease::new(words).report(NOW);
            assert_eq!(before.held + before.admitted, 3);
            Lease::new(words).renew(renewal(-2, NOW + 1));
        };
        let (first, second, ()) = race_three(&words, call, call, trim);
        let report = Lease::new(&words).report(NOW);
        assert_eq!(report.admitted, u64::from(first) + u64::from(second));
        (report.admitted, report.held)
    });
}

#[test]
fn a_new_lease_never_revives_the_stock_of_one_that_ended() {
    expect(PRIMITIVE, [(0, 1), (1, 0)], || {
        let words = stocked(5, NOW);
        let rejoin = |words: &Words| {
            Lease::new(words).report(NOW);
            Lease::new(words).renew(renewal(1, NOW + 1));
        };
        let (admitted, ()) = race(&words, |words| drain(|| call(words)), rejoin);
        (admitted, Lease::new(&words).held())
    });
}

#[test]
fn a_report_that_counts_a_call_has_its_time() {
    expect(PRIMITIVE, [0, 1], || {
        let take = |words: &Words| assert!(Lease::new(words).take(NOW, 1));
        let ((), report) = race(&stocked(1, NOW + 1), take, |words| Lease::new(words).report(NOW));
        assert!(report.admitted == 0 || report.spent_by_ns >= NOW);
        report.admitted
    });
}

fn cluster_step(local: Step) -> StepSpec {
    StepSpec::new(RULE, Action::Lease(LeasePolicy::new(local, 9, 2)))
}

#[test]
fn an_agent_paused_over_a_reload_writes_to_no_reused_word() {
    let operations = at_each_operation(|at| {
        let rig = Rig::new(SIZES);
        let local = rig.step(bucket(1, 3), None);
        rig.install(FIRST, &[rig.step(cluster_step(local), None)]);
        assert!(rig.engine().renew_lease(FIRST, RULE, renewal(2, NOW + 1), &SURVIVOR));
        assert!(rig.call(FIRST));
        let others = rig.clone();
        let meanwhile = move || {
            others.reload(bulkhead(1), None);
            others.scribble_unreached();
        };
        let paused = pause(at, meanwhile, || {
            rig.engine().report_lease(FIRST, RULE, NOW, &SURVIVOR);
            rig.engine().renew_lease(FIRST, RULE, renewal(2, NOW + 1), &SURVIVOR);
        });
        rig.assert_scribbles_untouched();
        assert_eq!(rig.records_in_use(), 0);
        paused
    });
    assert!(operations > 20);
}
