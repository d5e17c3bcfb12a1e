//! Faults that similar libraries have had.

use std::sync::Barrier;
use std::time::Duration;

use resilience::{BreakerState, Call, Capacities, Counter, ExitError, Gauge, Outcome, Reason};

use crate::support::*;

const BREAKER: &str = "[[breaker]]; resource='a'; consecutive_errors=1;";

#[test]
fn another_rule_does_not_use_up_a_probe() {
    let (_, a, clock) = manual(&format!("{BREAKER} open_for='10s'; {BREAKER} open_for='20s'"));
    a.enter().unwrap().fail();
    clock.set(ms(11_000));
    assert_eq!(refusal(&a), (Reason::Breaker, Some(ms(9000))));
    clock.set(ms(21_000));
    a.enter().unwrap().succeed();
    let gauges: Vec<_> = a.stats().unwrap().gauges.into_iter().map(|(_, gauge)| gauge).collect();
    assert_eq!(gauges, [Gauge::Breaker(BreakerState::Closed); 2]);
}

#[test]
fn a_probe_with_no_verdict_makes_way() {
    let (_, a, clock) = manual(&format!("{BREAKER} open_for='5s'; probe_timeout='2s'"));
    a.enter().unwrap().fail();
    clock.set(ms(5000));
    let cancelled = a.enter().unwrap();
    clock.set(ms(5100));
    cancelled.cancel();
    clock.set(ms(5200));
    let _never_ends = a.enter().unwrap();
    assert_eq!((count(&a, Counter::Succeeded), count(&a, Counter::Failed)), (0, 1));
    clock.set(ms(7000));
    assert_eq!(refusal(&a).0, Reason::Breaker);
    clock.set(ms(12_000));
    assert!(a.allow());
}

#[test]
fn an_old_call_decides_no_new_state() {
    let (_, a, clock) = manual(&format!("{BREAKER} open_for='5s'"));
    let [trips, x, y, z] = [(); 4].map(|()| a.enter().unwrap());
    let state = || a.stats().unwrap().breaker.unwrap();
    clock.set(ms(1000));
    trips.fail();
    clock.set(ms(3000));
    x.fail();
    clock.set(ms(6000));
    let probe = a.enter().unwrap();
    y.succeed();
    z.cancel();
    assert_eq!((state(), refusal(&a).0), (BreakerState::HalfOpen, Reason::Breaker));
    clock.set(ms(7000));
    probe.succeed();
    assert_eq!((state(), count(&a, Counter::BreakerOpened)), (BreakerState::Closed, 1));
}

#[test]
fn a_second_release_changes_nothing() {
    let text = "[[bulkhead]]; resource='a'; max=2";
    let (_, a, _) = manual(text);
    let p = a.enter().unwrap().into_id();
    assert_eq!(a.exit(p, Outcome::Success), Ok(Ok(Outcome::Success)));
    let _q = a.enter().unwrap();
    assert_eq!(a.exit(p, Outcome::Success), Ok(Err(ExitError::Stale)));
    assert_eq!(fill(&a, Call::new()).len(), 1);
}

#[test]
fn refused_calls_drain_no_other_limit() {
    let shared = "[[limit]]; resource='a'; rate='10/min';";
    let keyed = "[[limit]]; resource='a'; rate='2/min'; per='key';";
    for text in [format!("{shared}{keyed}"), format!("{keyed}{shared}")] {
        let (_, a, _) = manual(&text);
        assert_eq!(passes_with(&a, Call::new().key("A"), 20), 2);
        assert_eq!(passes_with(&a, Call::new().key("B"), 2), 2);
        assert_eq!(passes(&a, 20), 6);
    }
}

#[test]
fn a_reload_leaves_a_breaker_open() {
    let text = format!("{BREAKER} open_for='30s';");
    let (engine, a, clock) = manual(&text);
    a.enter().unwrap().fail();
    clock.set(ms(5000));
    reload(&engine, &format!("[[limit]]; resource='b'; rate='1/s'; {text}"));
    clock.set(ms(6000));
    assert_eq!(refusal(&a), (Reason::Breaker, Some(ms(24_000))));
    clock.set(ms(30_000));
    assert!(a.allow());
}

#[test]
fn a_higher_rate_refuses_no_more() {
    let (engine, a, clock) = manual("[[limit]]; resource='a'; rate='0.5/s'; burst=16");
    assert_eq!(passes(&a, 3), 3);
    reload(&engine, "[[limit]]; resource='a'; rate='50/s'; burst=16");
    assert_eq!(passes(&a, 14), 13);
    clock.set(ms(20));
    assert_eq!(passes(&a, 2), 1);
}

#[test]
fn a_flood_of_keys_resets_no_hot_key() {
    let text = "[[limit]]; resource='a'; rate='5/s'; per='key'";
    let (engine, clock) = sized(text, Capacities { keys: 1024, ..SMALL });
    let a = engine.guard("a").unwrap();
    let (mut hot, mut one_off) = (0, 0);
    for step in 0..1_000_000_u64 {
        clock.set(Duration::from_micros(step));
        if step % 1000 == 0 {
            hot += passes_with(&a, Call::new().key("hot"), 1);
        }
        one_off += passes_with(&a, Call::new().key(step), 1) as u64;
    }
    assert!((5..=10).contains(&hot), "{hot}");
    assert!((1024..=6 * 2048).contains(&one_off), "{one_off}");
    assert!(count(&a, Counter::RefusedCapacity) >= 1_000_000 - one_off);
}

#[test]
fn a_key_in_use_is_never_removed() {
    let (engine, _) = sized("[[bulkhead]]; resource='a'; max=1; per='key'", SMALL);
    let (a, call) = (engine.guard("a").unwrap(), || Call::new().key("K"));
    std::thread::scope(|scope| {
        for thread in 0..3_u64 {
            let a = &a;
            scope.spawn(move || {
                for round in 0..20_000 {
                    let held = a.enter_with(&call());
                    // Other keys compete for its entry.
                    _ = a.allow_with(&Call::new().key(round * 3 + thread));
                    assert!(held.is_err() || a.enter_with(&call()).is_err());
                }
            });
        }
    });
    assert_eq!(fill(&a, call()).len(), 1);
}

#[test]
fn racing_threads_get_exactly_what_there_is() {
    let cases = [
        ("[[bulkhead]]; resource='a'; max=4", 4),
        ("[[limit]]; resource='a'; rate='1/s'; burst=10", 10),
        ("[[limit]]; resource='a'; rate='10/s'", 10),
        ("[[limit]]; resource='a'; rate='1/s'; max_wait='1ms'", 1),
        ("[[breaker]]; resource='a'; consecutive_errors=1; probes=2", 2),
    ];
    for (text, wanted) in cases {
        let (_, a, clock) = manual(text);
        a.enter().unwrap().fail();
        clock.set(ms(60_000));
        let start = Barrier::new(64);
        let permits: Vec<_> = std::thread::scope(|scope| {
            let race = || (start.wait(), a.enter().ok()).1;
            let threads: Vec<_> = (0..64).map(|_| scope.spawn(race)).collect();
            threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!(permits.len(), wanted, "{text}");
    }
}

#[test]
fn a_clock_that_steps_back_makes_no_tokens() {
    let (_, a, clock) = manual("[[limit]]; resource='a'; rate='10/s'; burst=10");
    clock.set(ms(3_600_000));
    assert!(a.allow());
    clock.set(ms(3_595_000));
    let early = passes(&a, 10);
    clock.set(ms(3_600_000));
    assert_eq!(early + passes(&a, 10), 9);
}
