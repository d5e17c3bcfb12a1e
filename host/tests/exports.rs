//! Statistics as JSON and as Prometheus text.

use std::time::Duration;

use resilience::{Call, ManualClock, Options, RuleSet, Stats};
use serde_json::{Value, json};

const NAME: &str = "a \"b\"\n支付";

/// Two calls either side of the bucket edge at 2^20 ns, and one refusal.
fn stats() -> Stats {
    let rules = "[[limit]]\nname = 'user'\npattern = '(?s).*'\nrate = '2/h'\nper = 'key'\n\
        [[limit]]\nname = 'fleet'\nresource = 'other'\nrate = '2/h'\ncluster = true";
    let options = Options::new().rules(RuleSet::from_text(rules).unwrap());
    let engine = options.clock(ManualClock::new()).open().unwrap();
    let (guard, call) = (engine.guard(NAME).unwrap(), Call::new().key("alice"));
    for time_ns in [(1 << 20) - 1, 1 << 20] {
        let permit = guard.enter_with(&call).unwrap();
        engine.sleep(Duration::from_nanos(time_ns));
        permit.succeed();
    }
    assert!(guard.enter_with(&call).is_err());
    engine.stats().unwrap()
}

#[test]
fn json_gives_counts_times_keys_and_modes() {
    let stats: Value = serde_json::from_str(&stats().to_json()).unwrap();
    for (pointer, expected) in [
        ("/resources/0/name", json!(NAME)),
        ("/resources/0/admitted", json!(2)),
        ("/resources/0/refused_by/limit", json!(1)),
        ("/resources/0/mean_ns", json!((1 << 20) - 1)),
        ("/resources/0/p99_5_ns", json!((1 << 20) + (1 << 16))),
        ("/resources/0/breaker", Value::Null),
        ("/resources/1/p50_ns", Value::Null),
        ("/resources/1/gauges/0/remaining", json!(2)),
        ("/rules/0/hot_keys/0", json!({"key": "alice", "refusals": 1})),
        ("/rules/0/cluster", Value::Null),
        ("/rules/1/cluster", json!("local")),
    ] {
        assert_eq!(stats.pointer(pointer), Some(&expected), "{pointer}");
    }
}

#[test]
fn histogram_buckets_are_exact_and_no_label_holds_a_key() {
    let page = stats().to_prometheus();
    let resource = r#"resource="a \"b\"\n支付""#;
    for line in [
        format!("bucket{{{resource},le=\"0.000524288\"}} 0"),
        format!("bucket{{{resource},le=\"0.001048576\"}} 1"),
        format!("bucket{{{resource},le=\"0.002097152\"}} 2"),
        format!("bucket{{{resource},le=\"+Inf\"}} 2"),
        format!("sum{{{resource}}} 0.002097151"),
        format!("count{{{resource}}} 2"),
    ] {
        assert!(page.contains(&format!("\nresilience_call_duration_seconds_{line}\n")), "{line}");
    }
    assert!(!page.contains("alice"));
}
