//! Reloading and retiring, against calls.

use resilience_core::engine::*;
use resilience_core::limits::SECOND_NS;
use resilience_core::*;

use crate::explore::*;
use crate::interrupt::{at_each_operation, kill, pause};
use crate::rig::*;

/// A token of the fast bucket, read under a slow one's settings, would be almost free.
fn fast_and_slow(is_keyed: bool) -> [StepSpec; 2] {
    [bucket(1000, 3), bucket(1, 3)].map(|spec| if is_keyed { per_key(spec) } else { spec })
}

/// The tokens left a little later, when a debt priced at the fast rate would be gone.
fn tokens_left(rig: &Rig) -> usize {
    let later_ns = NOW + 100 * limits::MILLISECOND_NS;
    drain(|| rig.allow(FIRST, &Call::new().key(0), later_ns, &Alone).is_ok())
}

#[test]
fn a_changed_rate_neither_gives_nor_takes_a_token() {
    for (is_keyed, slows, spent) in [(false, true, 1), (false, false, 1), (true, true, 0)] {
        expect(ENGINE, [(true, 2 - spent)], move || {
            let [fast, slow] = fast_and_slow(is_keyed);
            let (before, after) = if slows { (fast, slow) } else { (slow, fast) };
            let (rig, [step]) = Rig::with([before]);
            (0..spent).for_each(|_| assert!(rig.call(FIRST)));
            let reload = move |rig: &Rig| rig.reload(after, Some(step));
            let (passed, _) = race(&rig, |rig| rig.enter(FIRST).is_ok(), reload);
            (passed, if slows { tokens_left(&rig) } else { drain(|| rig.call(FIRST)) })
        });
    }
}

#[test]
fn a_call_paused_over_one_change_of_rate_pays_once() {
    for is_keyed in [false, true] {
        let operations = at_each_operation(move |at| {
            let [fast, slow] = fast_and_slow(is_keyed);
            let (rig, [step]) = Rig::with([fast]);
            let others = rig.clone();
            let meanwhile = move || {
                others.reload(slow, Some(step));
                assert!(others.call(FIRST));
                others.scribble_unreached();
            };
            let paused = pause(at, meanwhile, || assert!(rig.call(FIRST)));
            assert!(!paused || tokens_left(&rig) == 1, "paused at {at}");
            rig.assert_scribbles_untouched();
            paused
        });
        assert!(operations > 20);
    }
}

#[test]
fn a_call_paused_over_two_changes_of_rate_pays_once() {
    for (is_keyed, spent) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
        let operations = at_each_operation(move |at| {
            let [fast, slow] = fast_and_slow(is_keyed);
            let (rig, [step]) = Rig::with([fast]);
            (0..spent).for_each(|_| assert!(rig.call(FIRST)));
            let others = rig.clone();
            let meanwhile = move || {
                let between = StepSpec { action: bucket(10, 3).action, ..slow };
                others.reload(slow, Some(others.reload(between, Some(step))));
                others.scribble_unreached();
            };
            let paused = pause(at, meanwhile, || assert!(rig.call(FIRST)));
            assert!(!paused || tokens_left(&rig) == 2 - spent, "paused at {at}");
            rig.assert_scribbles_untouched();
            paused
        });
        assert!(operations > 20);
    }
}

#[test]
fn held_seats_count_across_a_reload() {
    expect(ENGINE, [(false, 0), (true, 1)], || {
        let (rig, [step]) = Rig::with([bulkhead(1)]);
        let held = rig.enter(FIRST).unwrap();
        let (_, entered) = race(
            &rig,
            move |rig| assert!(rig.exit(held)),
            move |rig| {
                rig.reload(bulkhead(1), Some(step));
                rig.scribble_unreached();
                rig.enter(FIRST).is_ok()
            },
        );
        (entered, rig.seats(FIRST))
    });
}

#[test]
fn a_writer_reuses_only_words_that_no_call_will_touch() {
    for spec in [bulkhead(1), breaker(1), bucket(1, 1)] {
        expect(ENGINE, [false, true], move || {
            let (rig, _) = Rig::with([spec]);
            let (_, reused) = race(
                &rig,
                |rig| assert!(rig.call(FIRST)),
                |rig| {
                    rig.reload(bulkhead(1), None);
                    rig.scribble_unreached()
                },
            );
            rig.assert_scribbles_untouched();
            assert_eq!((rig.seats(FIRST), rig.records_in_use()), (0, 0));
            reused
        });
    }
}

#[test]
fn a_staged_plan_decides_no_call_before_it_is_published() {
    expect(ENGINE, [true], || {
        let (rig, [step]) = Rig::with([bulkhead(1)]);
        let shut = rig.plan(FIRST, &[rig.step(bulkhead(0), None)]);
        let reload_and_stage = move |rig: &Rig| {
            rig.reload(bulkhead(1), Some(step));
            rig.engine().stage(FIRST, Some(shut));
        };
        race(&rig, |rig| rig.enter(FIRST).is_ok(), reload_and_stage).0
    });
}

#[test]
fn a_staged_removal_hides_no_resource_from_a_call() {
    expect(ENGINE, [Reason::Bulkhead.name()], || {
        let (rig, [step]) = Rig::with([bulkhead(0)]);
        assert!(!rig.call(FIRST));
        let reload_and_stage = move |rig: &Rig| {
            rig.reload(bulkhead(0), Some(step));
            rig.engine().stage(FIRST, None);
        };
        race(&rig, |rig| rig.enter(FIRST).unwrap_err().name(), reload_and_stage).0
    });
}

#[test]
fn an_unpinned_reader_never_returns_reused_words() {
    let timeout = |ns| StepSpec::new(1, Action::Timeout(TimeoutPolicy::fixed(ns).unwrap()));
    expect(ENGINE, [Some(100), Some(200)], move || {
        let (rig, _) = Rig::with([timeout(100)]);
        let reload = move |rig: &Rig| {
            rig.reload(timeout(200), None);
            assert!(rig.scribble_unreached());
        };
        race(&rig, |rig| rig.engine().advice(FIRST).map(|advice| advice.timeout_ns), reload).0
    });
}

/// The rule that refuses a call and its time to retry, while `spent` gives way to a bulkhead and its words are reused.
fn refusal_during_a_reload(spent: StepSpec) -> Option<(u32, Option<u64>)> {
    let (rig, _) = Rig::with([spent]);
    assert!(rig.call(FIRST) && !rig.call(FIRST));
    let next = rig.plan(FIRST, &[rig.step(bulkhead(1), None)]);
    rig.engine().stage(FIRST, Some(next));
    let refusing_rule = |rig: &Rig| match rig.decide(FIRST, &Call::new(), NOW, &Alone) {
        Ok(_) => None,
        Err(EnterError::Refused(refusal)) => Some((refusal.rule, refusal.retry_after_ns())),
        Err(error) => panic!("{error}"),
    };
    let reload = |rig: &Rig| {
        rig.engine().publish(NOW);
        rig.scribble_unreached();
    };
    let (rule, ()) = race(&rig, refusing_rule, reload);
    rig.assert_scribbles_untouched();
    rule
}

#[test]
fn a_routine_refusal_without_a_pin_never_comes_from_reused_words() {
    expect(SCANNING, [None, Some((2, Some(SECOND_NS)))], || refusal_during_a_reload(bucket(1, 1)));
    // The routine of an uneven rate reads the step's settings.
    expect(SCANNING, [None, Some((2, Some(333_333_334)))], || {
        refusal_during_a_reload(bucket(3, 1))
    });
}

#[test]
fn a_refusal_without_a_pin_never_comes_from_reused_words() {
    expect(ENGINE, [None, Some((2, Some(SECOND_NS)))], || {
        let selectors = Selectors {
            audience: resilience_core::engine::Audience::Outbound,
            ..Selectors::default()
        };
        refusal_during_a_reload(StepSpec { selectors, ..bucket(1, 1) })
    });
}

#[test]
fn retiring_either_stops_a_call_or_sees_it() {
    let found = results(ENGINE, || {
        let (rig, _) = Rig::with([bulkhead(1)]);
        let (entered, reused) = race(
            &rig,
            |rig| rig.decide(FIRST, &Call::new(), NOW, &Alone),
            |rig| {
                rig.engine().retire(FIRST);
                rig.scribble_unreached()
            },
        );
        assert!(matches!(entered, Ok(_) | Err(EnterError::Gone)), "{entered:?}");
        rig.assert_scribbles_untouched();
        (entered.is_ok(), reused)
    });
    // The first is a call that had claimed its record, and then found the resource gone.
    assert_eq!(found, [(false, false), (false, true), (true, false)].into());
}

#[test]
fn a_retired_resources_call_never_meets_its_successors_rules() {
    expect(ENGINE, [false, true], || {
        let (rig, _) = Rig::with([bulkhead(1)]);
        let successor = ResourceId::new(FIRST.index, FIRST.generation + 1);
        let plan = rig.plan(successor, &[rig.step(bulkhead(0), None)]);
        let (entered, _) = race(
            &rig,
            |rig| rig.decide(FIRST, &Call::new(), NOW, &Alone),
            move |rig| {
                rig.engine().retire(FIRST);
                rig.engine().install(successor, plan);
            },
        );
        assert!(matches!(entered, Ok(_) | Err(EnterError::Gone)), "{entered:?}");
        entered.is_ok()
    });
}

#[test]
fn a_writer_killed_in_a_reload_leaves_the_same_tokens_owed() {
    for is_keyed in [false, true] {
        let operations = at_each_operation(move |at| {
            let [fast, slow] = fast_and_slow(is_keyed);
            let (rig, [step]) = Rig::with([fast]);
            assert!(rig.call(FIRST));
            let between = StepSpec { action: bucket(10, 3).action, ..slow };
            let killed = kill(at, || _ = rig.reload(between, Some(step)));
            let engine = rig.engine();
            let current = engine.steps_of(engine.resource_at(0).unwrap().1).next().unwrap();
            rig.finish_reload(current);
            rig.reload(slow, Some(current));
            assert_eq!(tokens_left(&rig), 2, "killed at {at}");
            killed
        });
        assert!(operations > 50);
    }
}
