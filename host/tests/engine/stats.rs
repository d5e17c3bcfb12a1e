//! Statistics and events.

use resilience::{BreakerState, Call, Change, Counter, Gauge, Recent};

use crate::support::*;

#[test]
fn a_resource_counts_its_calls() {
    let (engine, a, clock) = manual("[[limit]]; resource='a'; rate='4/s'");
    let [works, fails, cancelled, _held] = [(); 4].map(|()| a.enter().unwrap());
    assert_eq!(passes(&a, 3), 0);
    clock.set(ms(10));
    works.succeed();
    clock.set(ms(100));
    fails.fail();
    cancelled.cancel();
    assert_eq!(a.stats().unwrap().gauges[0].1, Gauge::Remaining(0));
    clock.set(ms(1500));

    let all = engine.stats().unwrap();
    for stats in [&a.stats().unwrap(), all.resource("a").unwrap()] {
        use Counter::*;
        let counts = [Admitted, Succeeded, Failed, Cancelled, RefusedLimit];
        assert_eq!(counts.map(|counter| stats.counts.get(counter)), [4, 1, 1, 1, 3]);
        assert_eq!((stats.in_flight, stats.mean()), (1, Some(ms(55))));
        assert_eq!(stats.recent, Recent { admitted: 4, refused: 3, succeeded: 1, failed: 1 });
        assert!(stats.quantile(0.25).unwrap().abs_diff(ms(10)) <= ms(10) / 16);
        assert!(stats.quantile(0.99).unwrap().abs_diff(ms(100)) <= ms(100) / 16);
    }
}

#[test]
fn the_hottest_refused_keys_are_shown() {
    let (engine, a, _) = manual("[[limit]]; resource='a'; rate='1/s'; per='key'");
    for round in 0..200_u64 {
        passes_with(&a, Call::new().key("scraper"), 5);
        passes_with(&a, Call::new().key(7_u64), 3);
        passes_with(&a, Call::new().key(1000 + round), 2);
    }
    let hot = engine.stats().unwrap().rules.remove(0).hot_keys;
    assert_eq!([hot[0].0.as_str(), hot[1].0.as_str()], ["scraper", "7"]);
    assert!((500..1000).contains(&hot[0].1), "{hot:?}");
}

#[test]
fn rules_that_no_call_has_matched_are_listed() {
    let text = "[[limit]]; resource='a'; rate='9/s';
        [[limit]]; resource='serach'; rate='9/s';
        [[limit]]; resource='a'; rate='9/s'; origin='bacth'; name='batch';
        [[breaker]]; pattern='up/.*'; error_count=1;
        [[breaker]]; pattern='pu/.*'; error_count=1;";
    let (engine, clock) = sized(text, SMALL);
    assert!(engine.guard("a").unwrap().allow_with(&Call::new().origin("batch")).is_ok());
    assert!(engine.guard("up/1").unwrap().allow());
    let check = || {
        let stats = engine.stats().unwrap();
        let names: Vec<_> = stats.unmatched_rules().map(|rule| rule.name.as_str()).collect();
        assert_eq!(names, ["limit:serach", "batch", "breaker:pu/.*"]);
    };
    check();
    // Neither reclaiming the one resource that matched nor a reload forgets it.
    clock.advance(ms(60_000));
    let busy = (0..).map_while(|other| {
        engine.guard(&format!("busy-{other}")).ok()?.enter().map(|permit| permit.into_owned()).ok()
    });
    drop(Vec::from_iter(busy));
    assert!(engine.stats().unwrap().resource("up/1").is_none());
    reload(&engine, &text.replace("9/s", "8/s"));
    check();
}

#[test]
fn transitions_and_reloads_are_logged_and_the_log_is_bounded() {
    use BreakerState::*;
    let (engine, a, clock) = manual("[[breaker]]; resource='a'; consecutive_errors=1; name='fuse'");
    let trip_and_close = || {
        a.enter().unwrap().fail();
        clock.advance(ms(5000));
        assert!(a.allow());
    };
    trip_and_close();
    let breaker =
        |from, to| Change::Breaker { resource: "a".into(), rule: "fuse".into(), from, to };
    let events: Vec<_> = engine.events(0).map(|event| (event.time_ns, event.change)).collect();
    let wanted = [
        (0, Change::Reload { version: 1 }),
        (0, breaker(Closed, Open)),
        (5_000_000_000, breaker(Open, HalfOpen)),
        (5_000_000_000, breaker(HalfOpen, Closed)),
    ];
    assert_eq!(events, wanted);
    (0..100).for_each(|_| trip_and_close());
    assert_eq!(engine.event_count(), 304);
    assert!(engine.events(0).map(|event| event.number).eq(48..304));
}

#[test]
fn a_closed_engine_has_no_version_and_no_events() {
    let (engine, _, _) = manual("[[limit]]; resource='a'; rate='1/s'");
    let shown = || (engine.version(), engine.event_count(), engine.events(0).count());
    assert_eq!(shown(), (1, 1, 1));
    engine.close();
    assert_eq!(shown(), (0, 0, 0));
}
