//! Reloading by source, and the state that is kept.

use resilience::{Call, Error, Reason};

use crate::support::*;

fn limit(settings: &str) -> String {
    format!("[[limit]]; resource='a'; {settings}")
}

/// Spends `spent` calls, loads each of the later settings, and counts what then passes.
fn left_after(spent: usize, settings: &[&str]) -> usize {
    let (engine, a, _) = manual(&limit(settings[0]));
    let call = Call::new().key("k");
    assert_eq!(passes_with(&a, call, spent), spent);
    settings[1..].iter().for_each(|settings| reload(&engine, &limit(settings)));
    passes_with(&a, call, 1000)
}

#[test]
fn calls_already_made_count_under_new_settings() {
    let cases: [(usize, &[&str], usize); 15] = [
        (6, &["rate='10/s'", "rate='20/s'"], 14),
        (6, &["rate='10/s'", "rate='8/s'"], 2),
        (6, &["rate='10/s'", "rate='4/s'"], 0),
        (6, &["rate='10/s'", "rate='10/min'"], 4),
        (6, &["rate='10/s'", "rate='0/s'"], 0),
        (6, &["rate='10/s'", "rate='0/s'", "rate='10/s'"], 4),
        (6, &["rate='10/s'", "rate='10/s'; buckets=5", "rate='10/s'; buckets=100"], 4),
        (6, &["rate='10/s'", "rate='1/s'; burst=10"], 4),
        (6, &["rate='1/s'; burst=10", "rate='10/s'"], 4),
        (6, &["rate='1/s'; burst=10", "rate='1/s'; burst=8"], 2),
        (6, &["rate='1/s'; burst=10", "rate='1/h'; burst=10", "rate='999/s'; burst=10"], 4),
        (6, &["rate='1/s'; burst=10", "rate='0/s'", "rate='2/s'; burst=10"], 4),
        (6, &["rate='10/s'; per='key'", "rate='10/h'; per='key'", "rate='10/min'; per='key'"], 4),
        (6, &["rate='10/s'; per='key'", "rate='0/s'; per='key'", "rate='10/s'; per='key'"], 4),
        (6, &["rate='10/s'; per='key'", "rate='10/s'; per='key'; overrides={k='20/s'}"], 14),
    ];
    for (spent, settings, left) in cases {
        assert_eq!(left_after(spent, settings), left, "{settings:?}");
    }
}

#[test]
fn a_burst_that_is_lowered_and_restored_frees_nothing() {
    let lowered = ["rate='10/s'; burst=2", "rate='1/h'; burst=1", "rate='500/s'; burst=3"];
    for per in ["", "per='key';"] {
        let usual = format!("{per} rate='10/s'; burst=10");
        for lowered in lowered.iter().take(2).map(|settings| format!("{per} {settings}")) {
            assert_eq!(left_after(8, &[&usual, &lowered]), 0, "{lowered}");
            assert_eq!(left_after(8, &[&usual, &lowered, &usual]), 2, "{lowered}");
        }
        let [lowered, raised] =
            [lowered[2], "rate='500/s'; burst=20"].map(|it| format!("{per}{it}"));
        assert_eq!(left_after(8, &[&usual, &lowered, &raised]), 12);
    }
    let plain = "per='key'; rate='10/s'; burst=2";
    let overridden = format!("{plain}; overrides={{k={{rate='10/s', burst=10}}}}");
    assert_eq!(left_after(8, &[&overridden, plain, &overridden]), 2);
}

#[test]
fn a_change_of_algorithm_that_is_undone_frees_nothing() {
    let (window, bucket) = ("rate='1000/h'", "rate='1000/h'; burst=1000");
    let changes = [
        (window, "rate='1000/h'; burst=10"),
        (window, "rate='1000/h'; max_wait='1s'"),
        (bucket, "rate='10/h'"),
    ];
    let cases = ["", "per='key';"].into_iter().flat_map(|per| changes.map(|it| (per, it)));
    for (per, (usual, changed)) in cases {
        let [usual, changed] = [usual, changed].map(|it| limit(&format!("{per} {it}")));
        let (engine, a, clock) = manual(&usual);
        let passes_under = |rules: &str, tries| {
            reload(&engine, rules);
            passes_with(&a, Call::new().key("k"), tries)
        };
        let rounds = [(&usual, 900), (&changed, 20), (&usual, 40), (&changed, 20), (&usual, 2000)];
        let admitted = rounds.map(|(rules, tries)| passes_under(rules, tries));
        assert_eq!(admitted, [900, 0, 40, 0, 60], "{changed}");

        assert_eq!(passes_under(&changed, 20), 0);
        clock.advance(ms(4 * 3_600_000));
        assert_eq!(passes_under(&usual, 2000), 1000, "old calls came back under {usual}");
    }
}

#[test]
fn a_reset_forgets_the_calls_that_a_change_of_algorithm_set_aside() {
    let window = limit("per='key'; rate='100/h'");
    let ((engine, a, _), call) = (manual(&window), Call::new().key("k"));
    assert_eq!(passes_with(&a, call, 100), 100);
    reload(&engine, &format!("{window}; burst=10"));
    a.reset(&call).unwrap();
    reload(&engine, &window);
    assert_eq!(passes_with(&a, call, 200), 100);
}

#[test]
fn calls_above_a_lowered_burst_come_back_at_the_quicker_rate() {
    for per in ["", "per='key';"] {
        for (later, wait_ms) in [
            (&["rate='1/s'; burst=2"][..], 9000),
            (&["rate='1/min'; burst=2"], 68_000),
            (&["rate='100/s'; burst=2"], 90),
            (&["rate='1/s'; burst=2", "rate='100/s'; burst=2"], 90),
        ] {
            let (engine, a, _) = manual(&limit(&format!("{per} rate='1/s'; burst=10")));
            let call = Call::new().key("k");
            assert_eq!(passes_with(&a, call, 10), 10);
            later.iter().for_each(|later| reload(&engine, &limit(&format!("{per} {later}"))));
            assert_eq!(refusal_of(&a, call).retry_after(), Some(ms(wait_ms)), "{per} {later:?}");
        }
    }
}

#[test]
fn a_resource_is_not_reclaimed_while_a_key_owes_more_than_its_lowered_burst() {
    let text = |burst| format!("[[limit]]; pattern='.*'; per='key'; rate='1/min'; burst={burst}");
    let (engine, clock) = sized(&text(100), SMALL);
    let (a, call) = (engine.guard("a").unwrap(), Call::new().key("k"));
    assert_eq!(passes_with(&a, call, 100), 100);
    reload(&engine, &text(1));
    for name in 0..40 {
        clock.advance(ms(90_000));
        engine.guard(&format!("other-{name}")).unwrap();
    }
    assert!(engine.stats().unwrap().resources_reclaimed > 0);
    reload(&engine, &text(100));
    assert_eq!(passes_with(&a, call, 100), 60);
}

#[test]
fn a_key_that_loses_its_override_keeps_its_debt() {
    let settings = ["rate='10/s'; per='key'; overrides={k='20/s'}", "rate='10/s'; per='key'"];
    assert_eq!(left_after(6, &settings), 4);
}

#[test]
fn a_keys_held_permits_count_when_its_override_comes_and_goes() {
    let plain = "[[bulkhead]]; resource='a'; per='key'; max=2";
    let (engine, a, _) = manual(plain);
    let call = Call::new().key("k");
    let first = fill(&a, call);
    reload(&engine, &format!("{plain}; overrides={{k=3}}"));
    let second = fill(&a, call);
    assert_eq!((first.len(), second.len()), (2, 1));
    reload(&engine, plain);
    drop(first);
    assert_eq!(fill(&a, call).len(), 1);
}

#[test]
fn a_warm_limit_stays_warm_and_a_cold_one_cold() {
    let text = |rate| limit(&format!("rate='{rate}/s'; warm_up='5s'"));
    let (engine, a, clock) = manual(&text(90));
    let one_second = || (0..100).map(|_| (clock.advance(ms(10)), passes(&a, 3)).1).sum::<usize>();
    reload(&engine, &text(100));
    assert!(one_second() < 50);
    let warming: Vec<_> = (0..10).map(|_| one_second()).collect();
    assert!(warming[9] > 90, "{warming:?}");
    reload(&engine, &text(110));
    assert!(one_second() > 90);
}

#[test]
fn held_permits_count_after_a_resize() {
    for scope in ["resource='a'", "resource='a'; per='key'", "pattern='a'"] {
        let text = |max| format!("[[bulkhead]]; {scope}; max={max}");
        let (engine, a, _) = manual(&text(3));
        let call = Call::new().key("k");
        let mut held = fill(&a, call);
        reload(&engine, &text(5));
        assert_eq!(fill(&a, call).len(), 2);
        reload(&engine, &text(2));
        held.pop();
        assert_eq!(fill(&a, call).len(), 0);
        held.clear();
        assert_eq!(fill(&a, call).len(), 2);
    }
}

#[test]
fn a_permit_of_a_removed_rule_frees_no_seat_of_a_new_one() {
    let text = "[[bulkhead]]; resource='a'; max=2";
    let (engine, a, _) = manual(text);
    let old = fill(&a, Call::new());
    for text in ["[]", text, "[]", text] {
        reload(&engine, text);
    }
    let new = fill(&a, Call::new());
    drop(old);
    assert_eq!((new.len(), refusal(&a).0), (2, Reason::Bulkhead));
}

#[test]
fn a_breaker_keeps_its_samples() {
    let (engine, a, _) = manual("[[breaker]]; resource='a'; error_count=5");
    (0..2).for_each(|_| a.enter().unwrap().fail());
    let late = a.enter().unwrap();
    reload(&engine, "[[breaker]]; resource='a'; error_count=3; buckets=4");
    late.cancel();
    a.enter().unwrap().fail();
    assert_eq!(refusal(&a).0, Reason::Breaker);
}

#[test]
fn a_rule_that_only_gains_or_loses_a_name_keeps_its_state() {
    for kind in ["rate='3/h'", "rate='3/h'; per='key'"] {
        let ((engine, a, _), ann) = (manual(&limit(kind)), Call::new().key("ann"));
        assert_eq!(passes_with(&a, ann, 1), 1);
        reload(&engine, &limit(&format!("{kind}; name='plan'")));
        assert_eq!(passes_with(&a, ann, 1), 1);
        reload(&engine, &limit(kind));
        assert_eq!(passes_with(&a, ann, 9), 1, "{kind}");
    }
}

#[test]
fn a_name_carries_state_to_other_resources() {
    let (engine, a, _) = manual(&limit("rate='3/s'; name='plan'"));
    assert_eq!(passes(&a, 2), 2);
    reload(&engine, "[[limit]]; resources=['a', 'b']; rate='3/s'; name='plan'");
    assert_eq!(passes(&engine.guard("b").unwrap(), 9), 1);
    reload(&engine, &limit("rate='3/s'; name='another'"));
    assert_eq!(passes(&a, 9), 3);
}

#[test]
fn a_load_replaces_only_its_source() {
    let (engine, a, _) = manual(&limit("rate='3/s'"));
    assert!(a.allow());
    engine.load_rules("ops", &rules("[[bulkhead]]; resource='a'; max=0")).unwrap();
    assert_eq!(engine.sources().unwrap(), ["default", "ops"]);
    assert_eq!(engine.rules(Some("ops")).unwrap().len(), 1);
    assert_eq!(refusal(&a).0, Reason::Bulkhead);
    engine.load_rules("ops", &rules("[]")).unwrap();
    assert_eq!(engine.sources().unwrap(), ["default"]);
    assert_eq!(passes(&a, 9), 2);
}

#[test]
fn a_bad_load_changes_nothing_and_the_same_rules_are_no_reload() {
    let text = limit("rate='1/s'");
    let (engine, a, _) = manual(&text);
    for bad in ["", " \n", "# soon\n", "[[limit]]\nresource='a'\nrate='1/fortnight'"] {
        assert!(matches!(engine.load_text(bad), Err(Error::Rules(_))), "{bad:?}");
    }
    assert_says(engine.load("/nonexistent/rules.toml"), "/nonexistent/rules.toml");
    reload(&engine, &text);
    let stats = engine.stats().unwrap();
    assert_eq!((stats.version, stats.failed_loads, passes(&a, 9)), (1, 5, 1));
}

#[test]
fn a_limit_with_no_name_keeps_its_count_when_another_comes_or_goes_before_it() {
    for per in ["", "per='key';"] {
        let [by_second, daily, raised] =
            ["100/s", "50/d", "51/d"].map(|rate| limit(&format!("rate='{rate}'; {per}")));
        for (before, after, left) in [
            (daily.clone(), format!("{by_second}{daily}"), 0),
            (format!("{by_second}{daily}"), daily.clone(), 0),
            (format!("{by_second}{daily}"), format!("{daily}{by_second}"), 0),
            (format!("{by_second}{daily}"), raised.clone(), 1),
        ] {
            let (engine, a, clock) = manual(&before);
            assert_eq!(passes_with(&a, Call::new().key("k"), 99), 50);
            reload(&engine, &after);
            clock.advance(ms(5000));
            assert_eq!(passes_with(&a, Call::new().key("k"), 99), left, "{before} to {after}");
        }
    }
}
