//! TOML rules: what loads, and what each mistake is told.

use std::time::Duration;

use resilience::rules::*;

fn load(text: &str) -> Vec<Rule> {
    parse(text, "rules.toml", Format::Auto).unwrap().rules
}

fn refusal(text: &str) -> String {
    parse(text, "rules.toml", Format::Auto).unwrap_err().to_string()
}

/// A table for the resource `a`, from keys separated by `; `. Its keys start on line 3.
fn table(kind: &str, keys: &str) -> String {
    format!("[[{kind}]]\nresource = 'a'\n{}\n", keys.replace("; ", "\n"))
}

fn limit(keys: &str) -> Limit {
    match load(&table("limit", keys)).remove(0).kind {
        Kind::Limit(limit) => limit,
        other => panic!("{other:?}"),
    }
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[test]
fn defaults_are_filled_in() {
    let ratio = Breaker {
        trip: Trip::ErrorRatio(0.5),
        strict: false,
        min_calls: 20,
        window: None,
        buckets: 10,
        open_for: secs(5),
        probes: 1,
        probe_timeout: secs(30),
        force: None,
    };
    let retry = Retry {
        attempts: 3,
        backoff: Duration::from_millis(50),
        max_backoff: None,
        jitter: true,
        budget: 0.2,
        min_retries: 10,
    };
    #[rustfmt::skip]
    let cases: [(&str, &str, Kind); 7] = [
        ("breaker", "error_ratio = 0.5", ratio.clone().into()),
        ("breaker", "error_count = 3",
            Breaker { trip: Trip::ErrorCount(3), min_calls: 1, ..ratio }.into()),
        ("breaker", "error_ratio = 0.5; open_for = '1min'",
            Breaker { open_for: secs(60), probe_timeout: secs(60), ..ratio }.into()),
        ("breaker", "force = 'Open'", Breaker { force: Some(Forced::Open), ..ratio }.into()),
        ("retry", "", retry.into()),
        ("retry", "backoff = '20s'",
            Retry { backoff: secs(20), ..retry }.into()),
        ("timeout", "after = 'p99.5'; min = '1s'; max = '2s'",
            Timeout::Quantile { quantile: 0.995, min: secs(1), max: secs(2) }.into()),
    ];
    for (kind, keys, expected) in cases {
        assert_eq!(load(&table(kind, keys)), [Rule::new("a", expected)], "{keys}");
    }
    let warm = limit("rate = '1/s'; warm_up = '10s'");
    assert_eq!((warm.buckets, warm.warm_up.unwrap().cold_factor), (20, 3));
}

#[test]
fn rates_and_durations_are_exact() {
    let rates = [
        ("100/s", 100, 1_000_000_000, "100/s"),
        ("100 / Minute", 100, 60_000_000_000, "100/min"),
        ("1_000 per hour", 1000, 3_600_000_000_000, "1000/h"),
        ("2/3s", 2, 3_000_000_000, "2/3s"),
        ("0/s", 0, 1_000_000_000, "0/s"),
        ("3.0/10s", 3, 10_000_000_000, "3/10s"),
        ("0.2/s", 1, 5_000_000_000, "1/5s"),
        ("0.3/s", 1, 3_333_333_334, "1/3333333334ns"),
        ("2.5/s", 2, 800_000_000, "2/800ms"),
    ];
    for (text, count, nanos, shown) in rates {
        let rate: Rate = text.parse().unwrap();
        assert_eq!(rate, Rate::new(count, Duration::from_nanos(nanos)), "{text}");
        assert_eq!(rate.to_string(), shown);
    }
    for text in " 100 /s -1/s 1,000/s 1/0s 1/fortnight 1/s/s 0.00000000001/s".split(' ') {
        assert!(text.parse::<Rate>().is_err(), "{text}");
    }
    for (text, shown) in
        [("1.5s", "1500ms"), ("1h 30m", "90min"), (" 2 Days ", "2d"), ("0ms", "0s"), ("7µs", "7us")]
    {
        assert_eq!(format_duration(parse_duration(text).unwrap()), shown);
    }
    for text in format!(" 5 s -1s 1,5s 1s2 1000000001s {}d", "9".repeat(38)).split(' ') {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

#[test]
fn bursts_and_worst_cases_follow_the_kind_of_limiter() {
    #[rustfmt::skip]
    let cases = [
        ("rate = '100/min'", true, 100, "admits at most 100 calls in any 1min"),
        ("rate = '10/s'; burst = 20", false, 20,
            "lets at most 20 calls start at once and 29 in any 1s"),
        ("rate = '5/s'; per = 'key'; cluster = true", true, 5,
            "admits at most 5 calls in any 1s for each key on all hosts together"),
        ("rate = '10/s'; max_wait = '1s'", false, 1,
            "lets at most 1 call start at once and 10 in any 1s, after a wait of up to 1s"),
        ("rate = '0/s'; burst = 3", false, 0, "refuses every call"),
    ];
    for (keys, is_window, burst, sentence) in cases {
        let limit = limit(keys);
        assert_eq!((limit.is_window(), limit.burst_at(limit.rate, None)), (is_window, burst));
        assert_eq!(limit.worst_case(), sentence);
    }
    let keyed = limit(
        "rate = '1/s'; per = 'key'; overrides = { z = '9/s', a = { rate = '9/s', burst = 2 } }",
    );
    let bursts: Vec<_> = keyed
        .overrides
        .iter()
        .map(|item| (&*item.key, keyed.burst_at(item.rate, item.burst)))
        .collect();
    assert_eq!(bursts, [("z", 9), ("a", 2)]);
}

#[test]
fn each_mistake_gets_its_line_and_cause() {
    #[rustfmt::skip]
    let cases = [
        ("limit", "rat = '1/s'", "3: unknown key \"rat\"; did you mean `rate`?"),
        ("limits", "rate = '1/s'", "1: unknown kind of rule \"limits\"; did you mean `limit`?"),
        ("limit", "", "1: `rate` is missing"),
        ("retry", "retries = 3", "3: unknown key \"retries\"; `attempts` is the number"),
        ("retry", "max_retries = 3", "3: unknown key \"max_retries\"; `attempts` is the number"),
        ("timeout", "after = 'PT2S'", "3: `after` = \"PT2S\" is not a duration"),
        ("limit", "rate = 100", "3: `rate` = \"100\" is not a rate"),
        ("limit", "rate = '1/s", "3: not valid TOML"),
        ("limit", "rate = '1000000001/s'", "3: `rate` must be at most 10^9 a second"),
        ("limit", "rate = '1/999us'", "3: `rate` needs a period of at least 1ms"),
        ("limit", "rate = '1/s'; burst = 0", "4: `burst` must let the bucket hold at least 1"),
        ("limit", "rate = '1/s'; burst = -1", "4: `burst` must be 0 or more"),
        ("limit", "rate = '1/s'; burst = 1000000000; max_wait = '1ns'", "4: `burst` is too large"),
        ("limit", "rate = '1/s'; buckets = 1001", "4: `buckets` must be from 1 to 1000"),
        ("limit", "rate = '1/s'; burst = 1; buckets = 20", "5: `buckets` is only for a sliding"),
        ("limit", "rate = '1/s'; cold_factor = 3", "4: `cold_factor` needs `warm_up`"),
        ("limit", "rate = '1/s'; warm_up = '1s'; cold_factor = 1", "5: `cold_factor` must be from 2"),
        ("limit", "rate = '1/s'; key_index = 1", "4: `key_index` needs `per"),
        ("limit", "rate = '1/s'; overrides = { a = '1/s' }", "4: `overrides` needs `per`"),
        ("limit", "rate = '1/s'; related = 'b'; burst = 2", "4: `related` cannot go with `burst`"),
        ("limit", "rate = '1/s'; related = 'b'; per = 'key'", "4: `related` cannot go with `per`"),
        ("limit", "rate = '1/s'; cluster = true; warm_up = '1s'", "4: `cluster` cannot go with `warm_up`"),
        ("limit", "rate = '1/s'; cluster = true; per = 'key'; local_rate = '1/s'", "6: `local_rate` cannot go with `per`"),
        ("limit", "rate = '1/s'; local_rate = '1/s'", "4: `local_rate` needs `cluster"),
        ("limit", "rate = '1/s'; pattern = 'a'", "4: `pattern` cannot go with `resource`"),
        ("limit", "rate = '1/s'; except = ['b']", "4: `except` needs `pattern`"),
        ("bulkhead", "max = 'automatic'", "3: `max` must be a whole number or \"auto\""),
        ("bulkhead", "max = 5; at_most = 9", "4: `at_most` needs `max = \"auto\"`"),
        ("bulkhead", "max = 'auto'; at_most = 0", "4: `at_most` must be from 1 to 1000000"),
        ("bulkhead", "max = 'auto'; per = 'key'", "3: `max` = \"auto\" measures one server"),
        ("throttle", "key_index = 1", "3: `key_index` needs `per = \"key\"`"),
        ("bulkhead", "max = 1.5", "3: `max` must be a whole number"),
        ("bulkhead", "max = 1; queue = 0; max_wait = '1s'", "4: `queue` of 0 lets no call wait"),
        ("bulkhead", "max = 1; related = 'b'; max_wait = '1s'", "5: `max_wait` cannot go with `related`"),
        ("bulkhead", "max = 1; isolation = 'thread'; queue = 1000001", "5: `queue` must be from 0 to 1000000"),
        ("bulkhead", "max = 1; isolation = 'thread'; origin = 'b'", "4: `isolation` = \"thread\" cannot"),
        ("breaker", "", "1: `breaker` needs one of `error_ratio`"),
        ("breaker", "error_ratio = 50", "3: `error_ratio` must be from 0 to 1"),
        ("breaker", "error_ratio = nan", "3: `error_ratio` must be a number"),
        ("breaker", "error_count = 0", "3: `error_count` of 0 would always trip"),
        ("breaker", "error_ratio = 1; strict = true", "3: `error_ratio` can never be exceeded"),
        ("breaker", "error_ratio = 1; error_count = 1", "4: `error_count` cannot go with `error_ratio`"),
        ("breaker", "consecutive_errors = 2; window = '10s'", "4: `window` cannot go with"),
        ("breaker", "slow_ratio = 0.5", "1: `slow_after` is missing"),
        ("breaker", "error_count = 1; probes = 32", "4: `probes` must be from 1 to 31"),
        ("breaker", "error_count = 1; open_for = 5", "4: `open_for` = \"5\" is not a duration"),
        ("timeout", "after = '1s'; shadow = true", "4: `shadow` is only for rules that refuse"),
        ("timeout", "after = '1s'; max = '2s'", "4: `max` is only for a quantile"),
        ("timeout", "after = 'p100'; min = '1s'; max = '2s'", "3: `after` must be a quantile"),
        ("timeout", "after = 'p99'; min = '3s'; max = '2s'", "5: `max` must be at least 3s"),
        ("retry", "outbound_only = true", "3: `outbound_only` is not for `retry`"),
        ("retry", "attempts = 0", "3: `attempts` must be at least 1"),
        ("access", "allow = 'a, b'", "3: `allow` must be a list"),
        ("access", "allow = []; deny = []", "4: `deny` cannot go with `allow`"),
        ("system", "max_cpu = 0.5", "2: unknown key \"resource\""),
    ];
    for (kind, keys, expected) in cases {
        let message = refusal(&table(kind, keys));
        assert!(message.starts_with(&format!("rules.toml:{expected}")), "{keys}: {message}");
    }
    let twice = table("retry", "name = 'n'").repeat(2);
    assert_eq!(refusal(&twice), "rules.toml:6: `name` \"n\" belongs to an earlier rule");
    assert!(refusal(&table("bulkhead", "max =\u{a0}1")).ends_with(r#"in "max =\u{a0}1""#));
}

#[test]
fn an_override_with_a_dot_in_its_key_is_told_to_quote_it() {
    for (kind, keys) in [
        ("limit", "rate = '1/s'; per = 'key'; overrides = { 10.0.0.1 = '5/s' }"),
        ("bulkhead", "max = 1; per = 'key'; overrides = { 10.0.0.1 = 5 }"),
    ] {
        assert!(refusal(&table(kind, keys)).ends_with("put that key in quotes"), "{kind}");
    }
    let slip = table("limit", "rate = '1/s'; per = 'key'; overrides = { a = { rat = '5/s' } }");
    assert!(refusal(&slip).ends_with("did you mean `rate`?"));
}

#[test]
fn a_glob_or_a_capital_m_loads_with_a_note() {
    let notes = |pattern, rate| {
        let text = format!("[[limit]]\npattern = '{pattern}'\nrate = '{rate}'");
        resilience::RuleSet::from_text(&text).unwrap().notes().join("\n")
    };
    assert!(notes("/api/*", "1/s").ends_with("write `/.*`"));
    assert!(notes("a", "5000/M").ends_with("write `min` or `month`"));
    assert_eq!(notes("/api/.*", "5/MIN") + &notes("a", "5/m"), "");
}

#[test]
fn system_loads_as_a_table_or_a_list() {
    let expected = [Rule::system(System { max_cpu: Some(0.8), ..System::default() })];
    assert_eq!(load("[system]\nmax_cpu = 0.8"), expected);
    assert_eq!(load("\u{feff}[[system]]\r\nmax_cpu = 0.8\r\n"), expected);
}

#[test]
fn only_brackets_mean_no_rules() {
    for format in Format::ALL {
        assert_eq!(format.to_string().parse(), Ok(format));
        for text in ["[]", "\u{feff} [\r\n]\r\n", "# cleared\n[] # on purpose\n", "// none\n[]"] {
            assert_eq!(parse(text, "x", format), Ok(Parsed::default()), "{format} {text:?}");
        }
        for text in ["", " \n", "\u{feff}", "# soon\n", "// soon", "/* soon */", "[", "{}"] {
            assert!(parse(text, "x", format).is_err(), "{format} {text:?}");
        }
    }
    assert_eq!(to_toml(&[]), "[]\n");
}

#[test]
fn patterns_match_whole_names() {
    let matches = |pattern, name| compile_pattern(pattern).unwrap().is_match(name);
    assert!(
        matches("a|ab", "ab") && matches(".*", "two\nlines") && matches("(?x) a b # note", "ab")
    );
    assert!(!matches("a|b", "ab") && !matches("a", "a\n"));
    for pattern in ["", "a)|(b", "(?<=a)b", "(a{1000}){1000}"] {
        assert!(compile_pattern(pattern).is_err(), "{pattern}");
    }
}

#[test]
fn errors_cannot_steer_a_terminal() {
    for text in ["\"\\u001b[2J\" = 1", &table("limit", "rate = \"\\u009b\\n\\u202e\"")] {
        let message = parse(text, "a\x1b.toml", Format::Toml).unwrap_err().to_string();
        assert!(message.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{message:?}");
    }
}

#[test]
fn names_in_any_script_print_as_they_are() {
    for name in ["ที่อยู่", "खोजें", "cafe\u{301}"] {
        assert_eq!(resilience::printable(name), name);
    }
    assert_eq!(resilience::printable("\u{301}a\u{202e}\x1b"), r"\u{301}a\u{202e}\u{1b}");
}

#[test]
fn rules_in_code_get_the_same_checks() {
    let named = |bytes| Rule::bulkhead("x".repeat(bytes), 1);
    assert_eq!(validate(&[named(512)]), Ok(()));
    assert_eq!(
        validate(&[named(1), named(513)]).unwrap_err().to_string(),
        "<code>: rule 2 (bulkhead): `resource` is limited to 512 bytes, and has 513"
    );
    let huge = Limit::new(Rate::new(u64::MAX, Duration::MAX)).with_burst(u64::MAX);
    for rule in [
        Rule::new("a", huge),
        Rule::limit("a", Rate::new(1, Duration::ZERO)),
        Rule::breaker("a", Trip::ErrorRatio(f64::NAN)),
        Rule::retry(Target::Inbound, 2),
        named(1).with_message("x".repeat(1025)),
    ] {
        assert!(validate(std::slice::from_ref(&rule)).is_err(), "{rule:?}");
    }
}

#[test]
fn files_are_read_up_to_the_size_limit() {
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("rules-{}.toml", std::process::id()));
    std::fs::write(&path, table("bulkhead", "max = 2")).unwrap();
    assert_eq!(read(&path, Format::Auto).unwrap().rules, [Rule::bulkhead("a", 2)]);
    // Closed at once: Windows keeps a removed file for as long as it is open.
    std::fs::File::create(&path).unwrap().set_len((16 << 20) + 1).unwrap();
    assert!(read(&path, Format::Auto).unwrap_err().cause.contains("16 MiB"));
    std::fs::remove_file(&path).unwrap();
    assert!(read(&path, Format::Auto).unwrap_err().cause.starts_with("cannot read"));
}

#[test]
fn deep_nesting_is_refused() {
    for start in ["limit = ", "[{\"a\":"] {
        let text = format!("{start}{}", "[".repeat(100_000));
        assert!(parse(&text, "x", Format::Auto).is_err());
    }
}

#[test]
fn the_manuals_examples_load() {
    let pages = [
        include_str!("../../../docs/rules.md"),
        include_str!("../../../docs/sentinel.md"),
        include_str!("../../../docs/hystrix.md"),
    ];
    for page in pages {
        let blocks =
            page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        let examples: Vec<_> = blocks
            .filter(|(language, _)| ["toml", "json", "properties", "yaml"].contains(language))
            .map(|(language, text)| (language, parse(text, "example", Format::Auto).unwrap().rules))
            .collect();
        assert!(!examples.is_empty());
        // An imported example is followed by the TOML that it becomes.
        for pair in examples.windows(2).filter(|pair| pair[0].0 != "toml") {
            assert_eq!(pair[0].1, pair[1].1);
        }
    }
}

#[test]
fn rates_may_be_per_week_or_month_and_a_wrong_unit_lists_the_right_ones() {
    let written = |text: &str| text.parse::<Rate>().map(|rate| rate.to_string());
    assert_eq!(written("1000/week").unwrap(), "1000/7d");
    assert_eq!(written("5 per 2 months").unwrap(), "5/60d");
    assert!(written("5/year").unwrap_err().to_string().contains("min, h, day, week, month"));
}
