//! Work that calls a guard of its own breaker, which has only one probe for the two of them.

use resilience::{BreakerState, Counter, Ending, Engine, Guard, ManualClock};

use crate::support::*;

/// `a` and `shares` have one breaker, and each `own` resource has another, under one rule.
fn opened() -> (Engine, ManualClock) {
    let (engine, _, clock) = manual(
        "[[breaker]]; resources=['a', 'shares']; consecutive_errors=1; open_for='1s';
         [[breaker]]; pattern='own.*'; consecutive_errors=1; open_for='1s';
         [[limit]]; resource='limited'; rate='0/s'",
    );
    for name in ["a", "own1", "own2"] {
        let guard = engine.guard(name).unwrap();
        guard.enter().unwrap().fail();
        assert!(!guard.allow());
    }
    clock.advance(ms(1000));
    (engine, clock)
}

fn state(guard: &Guard) -> BreakerState {
    guard.stats().unwrap().breaker.unwrap()
}

#[test]
fn a_probe_that_its_own_breaker_refuses_lets_it_close() {
    for inner in ["a", "shares"] {
        let (engine, _) = opened();
        let [a, inner] = ["a", inner].map(|name| engine.guard(name).unwrap());
        let nested = || a.call().run(|_| inner.call().run(|_| Ok::<_, ()>(7)));
        assert!(nested().is_err());
        assert_eq!((state(&a), count(&a, Counter::Cancelled)), (BreakerState::Closed, 1));
        assert_eq!(nested().unwrap(), 7);
    }
}

#[test]
fn so_does_one_whose_work_is_on_another_thread() {
    let a = opened().0.guard("a").unwrap();
    let inner = a.clone();
    assert!(a.call().run_pooled(move |_| inner.call().run(|_| Ok::<_, ()>(7))).is_err());
    assert_eq!(state(&a), BreakerState::Closed);
}

#[test]
fn a_probe_that_any_other_rule_refuses_closes_nothing() {
    for inner in ["own2", "limited"] {
        let (engine, _) = opened();
        let [outer, inner] = ["own1", inner].map(|name| engine.guard(name).unwrap());
        let (probe, _inners_probe) = (outer.enter().unwrap(), inner.enter());
        // As on an event loop, another caller is refused on this thread while the probe is out.
        assert!(outer.enter().is_err() && inner.enter().is_err());
        probe.report(Ending::InnerRefusal);
        assert_eq!(state(&outer), BreakerState::HalfOpen);
    }
}

#[test]
fn a_refusal_from_before_the_probe_or_with_another_ending_closes_nothing() {
    let (engine, _) = opened();
    let own2 = engine.guard("own2").unwrap();
    own2.enter().unwrap().report(Ending::InnerRefusal);
    let probe = own2.enter().unwrap();
    assert!(own2.enter().is_err());
    probe.cancel();
    assert_eq!(state(&own2), BreakerState::HalfOpen);
}
