//! Sentinel's JSON, held against the TOML that it should become.

use resilience::rules::*;

/// The rules on one line: each kind, then its TOML keys separated by `; `, with `'` for quotes.
fn summary(json: &str, origin: &str) -> String {
    let rules = parse(json, origin, Format::Auto).unwrap().rules;
    let toml = to_toml(&rules).replace("[[", "").replace("]]\n", ": ");
    toml.trim().replace("\n\n", " | ").replace('\n', "; ").replace('"', "'")
}

/// A list of one rule for the resource `a`.
fn list(fields: &str) -> String {
    format!(r#"[{{"resource": "a", {fields}}}]"#)
}

fn check(kind: &str, cases: &[(&str, &str)]) {
    for (fields, keys) in cases {
        assert_eq!(
            summary(&list(fields), "rules.json"),
            format!("{kind}: resource = 'a'; {keys}"),
            "{fields}"
        );
    }
}

fn refusal(json: &str, origin: &str) -> String {
    parse(json, origin, Format::Auto).unwrap_err().to_string()
}

#[test]
#[rustfmt::skip]
fn java_flow_rules() {
    check("limit", &[
        (r#""count": 3.0"#, "rate = '3/s'"),
        (r#""count": 0"#, "rate = '0/s'"),
        (r#""count": 0.25"#, "rate = '1/4s'"),
        (r#""count": 2147483647"#, "rate = '1000000000/s'"),
        (r#""count": 9, "controlBehavior": 1"#, "rate = '9/s'; warm_up = '10s'"),
        (r#""count": 9, "controlBehavior": 2"#, "rate = '9/s'; max_wait = '500ms'"),
        (r#""count": 9, "controlBehavior": 3, "warmUpPeriodSec": 4, "maxQueueingTimeMs": 0"#,
            "rate = '9/s'; max_wait = '0s'; warm_up = '4s'"),
        (r#""count": 9, "limitApp": "shop""#, "rate = '9/s'; origin = 'shop'"),
        (r#""count": 9, "limitApp": "other""#, "rate = '9/s'; burst = 9; other_origins = true"),
        (r#""count": 9, "strategy": 1, "refResource": "b""#, "rate = '9/s'; related = 'b'"),
        (r#""count": 9, "strategy": 1, "refResource": "a""#, "rate = '9/s'"),
        (r#""count": 9, "strategy": 2, "refResource": "b""#, "rate = '9/s'; entrance = 'b'"),
        (r#""count": 9, "strategy": 1, "refResource": "b", "controlBehavior": 2"#,
            "rate = '9/s'; max_wait = '500ms'"),
        (r#""count": 9, "clusterMode": true, "clusterConfig": {"flowId": 7, "thresholdType": 1}"#,
            "rate = '9/s'; cluster = true; local_rate = '9/s'"),
        (r#""count": 9, "limitApp": "other", "clusterMode": true, "clusterConfig": {"thresholdType": 1}"#,
            "rate = '9/s'; burst = 9; other_origins = true; cluster = true"),
        (r#""count": 9, "clusterMode": true, "clusterConfig": {"flowId": 7}"#, "rate = '9/s'"),
        (r#""count": 9, "clusterMode": false, "clusterConfig": {"thresholdType": 1}"#, "rate = '9/s'"),
    ]);
    check("bulkhead", &[(r#""count": 4.5, "grade": 0, "controlBehavior": 2"#, "max = 4")]);
    let regex = list(r#""count": 1, "regex": true"#);
    assert_eq!(summary(&regex, "x"), "limit: pattern = 'a'; rate = '1/s'");
}

#[test]
#[rustfmt::skip]
fn breakers_keep_each_dialects_comparison() {
    check("breaker", &[
        (r#""count": 80.5, "timeWindow": 5"#,
            "slow_ratio = 1.0; slow_after = '81ms'; min_calls = 5; window = '1s'"),
        (r#""count": 80, "timeWindow": 5, "slowRatioThreshold": 0.4, "statIntervalMs": 10000"#,
            "slow_ratio = 0.4; slow_after = '80ms'; strict = true; min_calls = 5; window = '10s'"),
        (r#""grade": 1, "count": 1, "timeWindow": 5, "minRequestAmount": 20"#,
            "error_ratio = 1.0; window = '1s'"),
        (r#""grade": 2, "count": 0, "timeWindow": 60"#,
            "error_count = 0; strict = true; min_calls = 5; window = '1s'; open_for = '1min'"),
        (r#""grade": 2, "count": 10, "passCount": 0, "timeWindow": 5"#,
            "error_count = 10; strict = true; min_calls = 5; window = '1min'"),
        (r#""strategy": 1, "threshold": 0.4, "retryTimeoutMs": 300, "statIntervalMs": 10000,
            "probeNum": 2"#,
            "error_ratio = 0.4; min_calls = 1; window = '10s'; open_for = '300ms'; probes = 2"),
    ]);
    let json = r#"[{"resource": "*", "count": 9, "timeWindow": 1},
        {"resource": "a", "count": 9, "timeWindow": 1}]"#;
    assert!(summary(json, "x").starts_with("breaker: pattern = '.*'; except = ['a']; slow_ratio"));
}

#[test]
#[rustfmt::skip]
fn parameter_rules() {
    check("limit", &[
        (r#""paramIdx": -1, "count": 4, "durationInSec": 2"#,
            "rate = '4/2s'; burst = 4; per = 'key'; key_index = -1"),
        (r#""paramIdx": 0, "count": 4, "burstCount": 6, "paramFlowItemList": [
            {"object": "x", "count": 1}, {"object": "07", "classType": "long", "count": 9},
            {"object": "x", "classType": "java.lang.String", "count": 2}]"#,
            "rate = '4/s'; burst = 10; per = 'key'; \
             overrides = { '7' = { rate = '9/s', burst = 15 }, 'x' = { rate = '2/s', burst = 8 } }"),
        (r#""paramIdx": 0, "count": 4, "controlBehavior": 2, "maxQueueingTimeMs": 600, "burstCount": 3"#,
            "rate = '4/s'; max_wait = '599ms'; per = 'key'"),
        (r#""paramIdx": 0, "count": 4, "burstCount": 1, "clusterMode": true, "clusterConfig": {"thresholdType": 1}"#,
            "rate = '4/s'; burst = 5; per = 'key'; cluster = true"),
        (r#""paramIdx": 0, "count": 4, "controlBehavior": 2, "clusterMode": true, "clusterConfig": {"thresholdType": 1}"#,
            "rate = '4/s'; burst = 4; per = 'key'; cluster = true"),
        (r#""paramIdx": 0, "count": 4, "clusterMode": true"#, "rate = '4/s'; burst = 4; per = 'key'"),
        (r#""metricType": 1, "paramIndex": 1, "threshold": 4, "controlBehavior": 1,
            "specificItems": [{"valKind": 2, "valStr": "TRUE", "threshold": 8}]"#,
            "rate = '4/s'; max_wait = '0s'; per = 'key'; key_index = 1; overrides = { 'true' = '8/s' }"),
    ]);
    check("bulkhead", &[
        (r#""paramIdx": 0, "grade": 0, "count": 2, "paramFlowItemList": [{"object": 5, "count": 3}]"#,
            "max = 2; per = 'key'; overrides = { '5' = 3 }"),
        (r#""paramIndex": 0, "threshold": 2"#, "max = 2; per = 'key'"),
    ]);
}

#[test]
#[rustfmt::skip]
fn go_flow_authority_and_system_rules() {
    check("limit", &[
        (r#""threshold": 5, "statIntervalInMs": 250, "controlBehavior": 1, "maxQueueingTimeMs": 20"#,
            "rate = '5/250ms'; max_wait = '20ms'"),
        (r#""threshold": 5, "tokenCalculateStrategy": 1, "warmUpPeriodSec": 8, "warmUpColdFactor": 4"#,
            "rate = '5/s'; warm_up = '8s'; cold_factor = 4"),
        (r#""threshold": 5, "relationStrategy": 1, "refResource": "b""#, "rate = '5/s'; related = 'b'"),
    ]);
    check("bulkhead", &[(r#""threshold": 5, "metricType": 0"#, "max = 5")]);
    check("access", &[
        (r#""limitApp": "x, y,,x""#, "allow = ['x', 'y']"),
        (r#""limitApp": "default", "strategy": 1"#, "deny = ['default']"),
    ]);
    let json = r#"[{"qps": 50, "avgRt": -1, "maxThread": 4, "highestCpuUsage": 0.6}, {"qps": -1},
        {"metricType": 1, "triggerCount": 70}, {"triggerCount": 8, "strategy": 1}]"#;
    assert_eq!(summary(json, "x"), "system: max_rate = '50/s'; max_in_flight = 4; max_cpu = 0.6 | \
        system: max_avg_time = '70ms' | system: max_load = 8.0");
}

#[test]
fn files_load_as_people_save_them() {
    for json in [
        "\u{feff}// deny bots\r\n[{\"resource\": \"a\", /* list */ \"limitApp\": \"bot\", \"strategy\": \"1\",},]\r\n",
        r#"[{"app": "shop", "id": 3, "gmtCreate": null, "rule": {"resource": "a", "limitApp": "bot", "strategy": 1}}]"#,
        r#"{"flow": [], "authority": [{"Resource": "a", "limit_app": "bot", "strategy": 1.0, "port": 8719}]}"#,
        r#"{"success": true, "code": 0, "data": [{"resource": "a", "limitApp": "bot", "strategy": 1}]}"#,
        r#"{"resource": " a ", "limitApp": "bot", "strategy": 1}"#,
    ] {
        let parsed = parse(json, "label", Format::Auto).unwrap();
        assert_eq!(parsed.rules, [Rule::deny("a", ["bot"])], "{json}");
        assert_eq!(parsed.notes, [""; 0]);
    }
    let notes =
        parse(&list(r#""count": 1, "controlBehaviour": 2"#), "f", Format::Auto).unwrap().notes;
    assert_eq!(
        notes,
        ["f:1: ignored the field \"controlBehaviour\"; did you mean `controlBehavior`?"]
    );
}

#[test]
fn the_kind_comes_from_the_format_the_fields_or_the_name() {
    let bare = list(r#""threshold": 5"#);
    assert!(
        refusal(&bare, "flow/rules.json")
            .contains("could be flow or isolation rules; put the kind")
    );
    assert!(summary(&bare, "isolation-app-flow-rules").starts_with("limit"));
    assert!(summary(&bare, "WorkflowIsolationRule.json").starts_with("bulkhead"));
    assert_eq!(
        parse(&bare, "flow.json", Format::Isolation).unwrap().rules,
        [Rule::bulkhead("a", 5)]
    );
    let counted = list(r#""count": 5"#);
    assert!(summary(&counted, "billing-system.json").starts_with("limit"));
    assert!(refusal(&counted, "app-param-flow-rules").ends_with("`paramIdx` is missing"));
    assert!(refusal(&counted, "degrade.json").ends_with("`timeWindow` is missing"));
    for wrong in [Format::System, Format::Authority] {
        assert!(parse(&counted, "x", wrong).is_err());
    }
    // A flow rule with a slip in `count` must not become an allow list that refuses everyone.
    let slip = list(r#""limitApp": "default", "cuont": 5"#);
    assert!(refusal(&slip, "rules.json").contains("no field shows the kind"));
    let mixed = "[{\"resource\": \"a\", \"count\": 1, \"timeWindow\": 1},\n{\"qps\": 1}]";
    assert!(refusal(mixed, "x").starts_with("x:2: `qps` belongs to system rules"));
}

#[test]
fn gateway_rules_are_refused() {
    for (json, origin) in [
        (list(r#""count": 0, "paramItem": {"parseStrategy": 0}"#), "flow.json"),
        (list(r#""count": 1"#), "app-gw-flow.json"),
        (r#"[{"apiName": "a", "predicateItems": []}]"#.into(), "x"),
        (r#"{"gatewayFlow": []}"#.into(), "x"),
    ] {
        assert!(
            refusal(&json, origin).contains("gateway rules, which are not supported"),
            "{json}"
        );
    }
    assert!(
        summary(&list(r#""count": 1, "limitApp": "default""#), "gateway-flow.json")
            .starts_with("limit")
    );
}

#[test]
fn a_rule_that_sentinel_would_skip_fails_the_load() {
    for (fields, cause) in [
        (r#""count": -1"#, "`count` must be 0 or more, not -1"),
        (r#""cuont": 1"#, "`count` is missing"),
        (r#""count": "many""#, "`count` must be a number, not \"many\""),
        (r#""count": 1, "grade": 2"#, "`grade` must be 0 (concurrency) or 1 (QPS), not 2"),
        (r#""count": 1, "strategy": 1"#, "`refResource` is missing"),
        (
            r#""threshold": 1, "tokenCalculateStrategy": 2"#,
            "memory-adaptive limits are not supported",
        ),
    ] {
        let json =
            format!("[{{\"resource\": \"a\", \"count\": 1}},\n{{\"resource\": \"b\", {fields}}}]");
        assert_eq!(refusal(&json, "f.json"), format!("f.json:2: flow rule 2: {cause}"));
    }
    assert_eq!(refusal(&list(r#""count": 1, "Count": 2"#), "f"), "f:1: `count` is given twice");
    assert!(refusal("[\n{\"resource\": ", "f").starts_with("f:2: not valid JSON"));
}
