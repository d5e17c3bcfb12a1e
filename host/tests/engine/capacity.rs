//! Full tables, large ones, and reclaiming.

use resilience::{Call, Capacities, Counter, Engine, Force, Options, Reason};

use crate::support::*;

fn limits(count: usize, resource: impl Fn(usize) -> String) -> String {
    (0..count).map(|at| format!("[[limit]]; resource='{}'; rate='2/min';", resource(at))).collect()
}

#[test]
fn a_full_table_names_its_option_and_changes_nothing() {
    let (engine, _) = sized(&limits(1, |_| "a".into()), SMALL);
    let cases = [
        (limits(9, |at| at.to_string()), "`resources`"),
        (limits(17, |_| "a".into()), "`rules`"),
        ("[[limit]]; resource='a'; rate='1/s'; buckets=1000;".repeat(12), "`rules`"),
        ("[[breaker]]; resource='a'; error_count=1;".repeat(5), "`holds`"),
    ];
    for (text, option) in cases {
        assert_says(engine.load_text(&toml(&text)), option);
    }
    assert_eq!((engine.version(), passes(&engine.guard("a").unwrap(), 9)), (1, 2));
    reload(&engine, &limits(7, |at| at.to_string()));
}

#[test]
fn a_pattern_rule_that_does_not_fit_names_its_option() {
    let (engine, _) = sized(&"[[breaker]]; pattern='a.*'; error_count=1;".repeat(5), SMALL);
    assert_says(engine.guard("a"), "`holds`");
}

#[test]
fn only_entrances_that_one_call_can_have_add_to_its_holds() {
    let open = |entrances: &[&str]| {
        let rule = |name| format!("[[bulkhead]]; resource='a'; max=1; entrance='{name}';");
        let rules = rules(&entrances.iter().map(rule).collect::<String>());
        Options::new().capacities(Capacities { holds: 1, ..SMALL }).rules(rules).open()
    };
    assert!(open(&["GET /x", "POST /x", "one/x", "two/x"]).is_ok());
    assert_says(open(&["GET /x", "/x"]), "`holds`");
}

#[test]
fn no_error_advises_raising_what_is_at_its_largest() {
    let breakers = rules(&"[[breaker]]; resource='a'; error_count=1;".repeat(65));
    let open = |holds| {
        Options::new().capacities(Capacities { holds, ..SMALL }).rules(breakers.clone()).open()
    };
    let roomy = |holds| Options::new().capacities(Capacities { holds, rules: 99, ..SMALL });
    assert_says(open(4), "a `rules` option above 16, up to 200000");
    assert_says(roomy(63).rules(breakers.clone()).open(), "a `holds` option above 63, up to 64");
    assert_says(roomy(64).rules(breakers.clone()).open(), "`holds` is at its largest");
}

#[test]
fn ten_holds_and_every_system_bound_fit_the_defaults() {
    let system = "[system]; max_in_flight=5; max_cpu=1.0; max_load=999; max_avg_time='1s'";
    let breakers = "[[breaker]]; resource='a'; error_count=1;".repeat(10);
    // Readings that are passed in may have a load average on any system.
    let options = Options::new().readings(std::sync::Arc::new(resilience::Machine::new()));
    let engine = options.rules(rules(&(breakers + system))).open().unwrap();
    assert_eq!(passes_with(&engine.guard("a").unwrap(), Call::new().inbound(), 1), 1);
    assert_eq!(engine.capacities().permits, 131_072);
}

#[test]
fn no_key_is_refused_below_a_ceiling_that_was_asked_for() {
    let options = Options::new().capacities(Capacities { keys: 65_536, ..SMALL }).seed(1);
    let engine = options.rules(rules("[[limit]]; resource='a'; rate='1/h'; per='key'")).open();
    let a = engine.unwrap().guard("a").unwrap();
    assert_eq!((0..65_536_u64).find(|key| passes_with(&a, Call::new().key(*key), 1) == 0), None);
}

#[test]
fn a_pattern_with_large_states_leaves_room_for_other_patterns_and_for_reloads() {
    let text = |rate| {
        format!(
            "[[limit]]; pattern='greedy/.+'; rate='{rate}/h'; buckets=200;
             [[limit]]; pattern='modest/.+'; rate='1/h'"
        )
    };
    let (engine, _) = sized(&text(1), Capacities { resources: 2000, ..SMALL });
    let call = |name: String| engine.guard(&name).map(|guard| guard.allow());
    let refusal = (0..2000).map(|at| call(format!("greedy/{at}"))).find(Result::is_err).unwrap();
    assert_says(refusal, "the state of patterns' matches");
    assert!((0..100).all(|at| call(format!("modest/{at}")).unwrap()));
    reload(&engine, &text(2));
    assert_eq!(passes(&engine.guard("greedy/0").unwrap(), 9), 1);
}

#[test]
fn bad_options_and_names_are_refused() {
    let open = |capacities| Options::new().capacities(capacities).open();
    assert_says(open(Capacities { keys: u32::MAX, ..SMALL }), "`keys`");
    assert_says(open(Capacities { stripes: 3, ..SMALL }), "`stripes`");
    assert_says(open(Capacities { permits: 400_000, holds: 64, ..SMALL }), "`permits`");
    let engine = open(SMALL).unwrap();
    assert_says(engine.guard(""), "needs a name");
    assert_says(engine.guard(&"x".repeat(513)), "512 bytes");
    assert!(engine.guard(&"é".repeat(256)).unwrap().allow());
    assert_eq!(engine.stats().unwrap().resources[0].name, "é".repeat(256));
}

#[test]
fn calls_past_the_permits_or_keys_are_refused_and_counted() {
    let (engine, _) = sized("[[limit]]; resource='k'; rate='1/min'; per='key'", SMALL);
    let a = engine.guard("a").unwrap();
    let held = fill(&a, Call::new());
    assert_eq!((held.len(), refusal(&a).0), (SMALL.permits as usize, Reason::Capacity));
    assert_eq!(count(&a, Counter::RefusedCapacity), 2);
    drop(held);

    let k = engine.guard("k").unwrap();
    let key = (0..300_u64).find(|key| passes_with(&k, Call::new().key(*key), 1) == 0).unwrap();
    let rejected = refusal_of(&k, Call::new().key(key));
    assert_eq!((rejected.reason(), rejected.retry_after().is_some()), (Reason::Capacity, true));
}

#[test]
fn the_default_table_takes_100_000_new_keys_a_second() {
    let (_, a, clock) = manual("[[limit]]; resource='a'; rate='5/s'; per='key'");
    for key in 0..300_000_u64 {
        clock.advance(ms(1) / 100);
        passes_with(&a, Call::new().key(key), 1);
    }
    assert!(count(&a, Counter::Admitted) > 297_000);
}

#[test]
fn ten_thousand_resources_and_rules_load_and_reload() {
    let text = limits(10_000, |at| format!("service/{at}"));
    let engine = Engine::new(rules(&text)).unwrap();
    let guards: Vec<_> = (0..10_000).map(|at| engine.guard(&format!("service/{at}"))).collect();
    assert!(guards.iter().all(|guard| guard.as_ref().unwrap().allow()));
    reload(&engine, &text.replace("2/min", "3/h"));
    assert!(guards.iter().all(|guard| passes(guard.as_ref().unwrap(), 5) == 2));
    assert_eq!(engine.stats().unwrap().rules.len(), 10_000);
}

#[test]
fn a_resource_with_anything_open_owed_or_in_flight_is_not_reclaimed() {
    let text = "[[breaker]]; pattern='open'; consecutive_errors=1; open_for='1h';
        [[limit]]; pattern='owes'; rate='1/h';
        [[limit]]; pattern='keyed'; rate='1/h'; per='key';
        [[bulkhead]]; pattern='busy'; max=1";
    let (engine, clock) = sized(text, Capacities { resources: 6, ..SMALL });
    let kept = ["open", "owes", "keyed", "busy", "forced"].map(|name| engine.guard(name).unwrap());
    let call = Call::new().key("k");
    kept[..3].iter().for_each(|guard| guard.enter_with(&call).unwrap().fail());
    let _held = kept[3].enter().unwrap();
    kept[4].force(Force::Open).unwrap();
    let idle = engine.guard("idle").unwrap();
    for other in 0..50 {
        clock.advance(ms(60_000));
        assert!(engine.guard(&other.to_string()).unwrap().allow());
    }
    assert!(kept.iter().all(|guard| passes_with(guard, call, 1) == 0));

    let last = engine.guard("last").unwrap();
    let permit = last.enter().unwrap();
    assert_says(engine.guard("one more"), "`resources`");
    assert_eq!(refusal(&idle).0, Reason::Capacity);
    assert_eq!(engine.stats().unwrap().resources_refused, 2);
    permit.succeed();
    assert!(idle.allow());
}

#[test]
fn a_refusal_names_its_rule_after_its_resource_has_been_reclaimed_and_added_again() {
    let text = "[[limit]]; pattern='.+'; name='slow'; rate='1/s'";
    let (engine, clock) = sized(text, Capacities { resources: 3, stripes: 4, ..SMALL });
    let a = engine.guard("a").unwrap();
    for other in 0..10 {
        assert!(a.allow());
        assert_eq!(refusal_of(&a, Call::new()).rule().as_deref(), Some("slow"));
        for more in 0..4 {
            clock.advance(ms(600_000));
            assert!(engine.guard(&format!("{other} {more}")).unwrap().allow());
        }
    }
    assert_eq!(count(&a, Counter::Admitted), 0, "it was never reclaimed");
}

#[test]
fn a_rule_keeps_its_state_while_those_beside_it_come_and_go() {
    let kinds = [
        "[[limit]]; resource='a'; rate='5/h'; burst=5;",
        "[[bulkhead]]; resource='a'; max=5;",
        "[[breaker]]; resource='a'; consecutive_errors=3;",
    ];
    for (at, kept) in kinds.into_iter().enumerate() {
        let (engine, _) = sized(&kinds.concat(), SMALL);
        let a = engine.guard("a").unwrap();
        (0..2).for_each(|_| a.enter().unwrap().fail());
        let _held = a.enter().unwrap();
        // Enough to use every free word of the arena several times.
        for round in 0..300 {
            reload(
                &engine,
                &(kept.to_owned() + &kinds.concat().replace("'a'", &format!("'{round}'"))),
            );
            assert!(engine.guard(&round.to_string()).unwrap().allow());
        }
        let mut held = Vec::new();
        let left = std::iter::from_fn(|| a.enter().ok()).take(9);
        let left = left.map(|permit| if at == 2 { permit.fail() } else { held.push(permit) });
        assert_eq!(left.count(), [2, 4, 1][at], "{kept}");
    }
}

#[test]
fn a_resource_is_not_reclaimed_while_a_charge_is_being_paid_off() {
    for kind in ["", "per='key'", "burst=10", "burst=10; per='key'"] {
        let text = format!("[[limit]]; pattern='.+'; rate='10/min'; {kind}");
        let (engine, clock) = sized(&text, SMALL);
        let (owes, call) = (engine.guard("owes").unwrap(), Call::new().key("k"));
        let permit = owes.enter_with(&call).unwrap();
        permit.charge(&call, 600).unwrap();
        permit.succeed();
        for other in 0..20 {
            clock.advance(ms(120_000));
            assert!(engine.guard(&other.to_string()).unwrap().allow());
        }
        assert_eq!(passes_with(&owes, call, 1), 0, "{kind}");
        assert_ne!(engine.stats().unwrap().resources_reclaimed, 0);
    }
}

#[test]
fn hung_calls_that_time_out_leave_the_reserve_of_permits_to_others() {
    let sizes = Capacities { permits: 96, ..SMALL };
    let (engine, _) = sized("[[timeout]]; resource='hung'; after='1s'", sizes);
    let (hung, healthy) = (engine.guard("hung").unwrap(), engine.guard("healthy").unwrap());
    let enter = || hung.admit(&Call::new()).ok().map(|admission| admission.permit);
    let mut waiting: Vec<_> = std::iter::from_fn(enter).collect();
    assert_eq!(waiting.len(), 96);
    while let Some(permit) = waiting.pop() {
        hung.time_out(permit).unwrap().unwrap();
        waiting.extend(enter());
    }
    assert_eq!((count(&hung, Counter::Admitted), healthy.allow()), (96, true));
}
