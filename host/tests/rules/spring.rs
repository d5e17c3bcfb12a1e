//! Spring's YAML, profiles and placeholders, and Zuul's settings.

use std::time::Duration;

use resilience::rules::*;

const TIMEOUT: &str = "execution.isolation.thread.timeoutInMilliseconds";

fn load(text: &str) -> Parsed {
    let parsed = parse(text, "application.yml", Format::Auto).unwrap();
    assert_eq!(parse(text, "unnamed", Format::Auto).unwrap().rules, parsed.rules, "{text}");
    parsed
}

fn refusal(text: &str) -> String {
    parse(text, "app.yml", Format::Auto).unwrap_err().to_string()
}

/// Each timeout and bulkhead, in few words.
fn summary(rules: &[Rule]) -> String {
    let describe = |rule: &Rule| {
        let covers = match &rule.target {
            Target::Resources(names) => names.join("+"),
            _ => "others".into(),
        };
        match &rule.kind {
            Kind::Timeout(Timeout::Fixed(after)) => Some(format!("{covers} {after:?}")),
            Kind::Bulkhead(Bulkhead { max, isolation: Isolation::Semaphore, .. }) => {
                Some(format!("{covers} {max} seats"))
            }
            Kind::Bulkhead(Bulkhead { max, .. }) => Some(format!("{covers} {max} threads")),
            _ => None,
        }
    };
    rules.iter().filter_map(describe).collect::<Vec<_>>().join(", ")
}

#[track_caller]
fn gives(text: &str, expected: &str) {
    assert_eq!(summary(&load(text).rules), expected, "{text}");
}

#[test]
fn keys_may_be_nested_dotted_relaxed_or_in_flow_style() {
    for text in [
        "hystrix:\n  threadpool:\n    default:\n      coreSize: 200 # busy\n",
        "hystrix.threadpool.default.coreSize: 200",
        "server.port: 80\nhystrix.threadpool:\n  default.core-size: '200'",
        "\u{feff}---\r\nHystrix:\r\n  thread-pool: {default: {CORE_SIZE: 2_00}}\r\n...\r\n",
        "hystrix:\n  command:\n  threadpool.default.coreSize: 0xC8\n---\n",
        "hystrix:\n  threadpool.default.coreSize: 0310\nlist:\n- a: [1, 2]\n- |\n  hystrix.x=1\n",
    ] {
        gives(text, "others 1s, others 200 threads");
        assert_eq!(load(text).notes, [""; 0], "{text}");
    }
}

#[test]
fn command_keys_keep_their_spelling() {
    let text = format!(
        "hystrix.command:\n  \"[Pay#take(String[])]\":\n    {TIMEOUT}: 5\n  \
         Pay#give-back(Id):\n    execution.timeout.enabled: off\n    groupKey: Pay#take(String[])\n"
    );
    gives(&text, "Pay#take(String[]) 5ms, Pay#give-back(Id)+Pay#take(String[]) 10 threads");
}

#[test]
fn anchors_and_merges_give_way_to_a_maps_own_keys() {
    let text = "small: &small {coreSize: 2}\nlarge: &large {coreSize: &n 30}\n\
        hystrix.threadpool:\n  a: *small\n  b: {<<: [*large, *small]}\n  \
        c: {coreSize: 4, <<: *large}\n  d: {coreSize: *n}\n";
    gives(text, "a 2 threads, b 30 threads, c 4 threads, d 30 threads");
}

#[test]
fn a_repeated_key_replaces_all_of_the_first() {
    let text = "spring: {a: 1}\nspring: {b: 1}\n\
        hystrix:\n  threadpool.a.coreSize: 2\nhystrix:\n  threadpool.b.coreSize: 3\n";
    gives(text, "b 3 threads");
    assert_eq!(
        load(text).notes[0],
        "application.yml:3: ignored all of \"hystrix\": line 5 has it again"
    );
}

/// Documents that set the default timeout to 1 ms, 2 ms and so on, each under its own lines.
fn chosen(heads: &[&str]) -> Duration {
    let document = |(head, ms)| format!("---\n{head}\nhystrix.command.default.{TIMEOUT}: {ms}\n");
    let text: String = heads.iter().zip(1..).map(document).collect();
    match load(&text).rules[1].kind {
        Kind::Timeout(Timeout::Fixed(after)) => after,
        _ => panic!("{text}"),
    }
}

#[test]
fn only_active_profiles_count() {
    let on = |profiles| format!("spring.config.activate.on-profile: '{profiles}'");
    let prod_eu = "spring.profiles.active: prod, eu";
    let cases: [(&[&str], u64); 15] = [
        (&["", ""], 2),
        (&["", "spring.profiles: debug"], 1),
        (&["", "spring:\n  profiles: default"], 2),
        (&["spring.profiles.default: dev", &on("dev"), &on("default")], 2),
        (&["spring.profiles.active: ${UNSET_STAGE:qa}", &on("qa"), &on("prod")], 2),
        (&["spring.profiles.active: [a, b]", "spring.profiles: [c, b]"], 2),
        (&["spring.profiles: {active: a, group: {a: 'b,c'}}", &on("c")], 2),
        (&["spring.profiles.include: c", &on("c")], 2),
        (&[prod_eu, "spring.profiles: eu\nspring.profiles.include: c", "spring.profiles: c"], 3),
        (&[prod_eu, &on("prod & (us | !asia)"), &on("prod & us"), &on("!eu")], 2),
        (&["", "spring.config.activate.on-cloud-platform: kubernetes"], 1),
        // Since Spring Boot 2.4 the later document wins. Before, the later profile did.
        (&[&on("prod"), prod_eu], 2),
        (&["spring.profiles: prod", prod_eu], 1),
        (&[prod_eu, &on("eu"), &on("prod")], 3),
        (&[prod_eu, "spring.profiles: eu", "spring.profiles: prod"], 2),
    ];
    for (heads, ms) in cases {
        assert_eq!(chosen(heads), Duration::from_millis(ms), "{heads:?}");
    }
}

#[test]
fn a_properties_file_has_documents_too() {
    let text = "hystrix.threadpool.a.coreSize=${size:2}\n#---\n\
        spring.config.activate.on-profile=load\nhystrix.threadpool.a.coreSize=90";
    let parsed = parse(text, "x", Format::Auto).unwrap();
    assert_eq!(summary(&parsed.rules), "a 2 threads");
    assert!(parsed.notes.iter().any(|note| note.starts_with("x:4: ignored this document")));
}

#[test]
fn placeholders_take_variables_then_properties_then_defaults() {
    let pool = |value| {
        format!("app:\n  pool-size: 7\n  name: size\nhystrix.threadpool.a.coreSize: {value}")
    };
    for (value, size) in [
        ("${UNSET_SIZE:3}", "3"),
        ("${app.poolSize:3}", "7"),
        ("${UNSET_SIZE:${app.pool-size}}0", "70"),
        ("${app.pool-${app.name}}", "7"),
        // Cargo sets this variable for a test.
        ("1${cargo.pkg-version.minor:9}", concat!("1", env!("CARGO_PKG_VERSION_MINOR"))),
    ] {
        gives(&pool(value), &format!("a {size} threads"));
    }
    for value in ["${UNSET_SIZE}", "${hystrix.threadpool.a.coreSize}", "${open"] {
        let message = refusal(&pool(value));
        assert!(message.starts_with("app.yml:4: ") && message.ends_with(":default}"), "{message}");
    }
    assert!(refusal("hystrix.command.a.groupKey: ${UNSET_GROUP}").contains("placeholder"));
}

#[test]
fn zuul_isolates_routes_by_its_own_settings() {
    let timeout = format!("hystrix.command.default.{TIMEOUT}: 9000\n");
    let routes = "zuul.routes:\n  a: /a/**\n  b: {path: /b/**, service-id: shop}\n  \
        c: {path: /c/**, url: 'http://c'}\n";
    let threads = format!("{timeout}zuul.ribbon-isolation-strategy: THREAD\n{routes}");
    for (text, expected) in [
        (format!("{timeout}{routes}shop.ribbon.ReadTimeout: 5"), "others 9s, others 100 seats"),
        (
            format!(
                "{timeout}zuul.semaphore.max-semaphores: 500\n\
                 zuul.eureka.shop.semaphore.maxSemaphores: 40\n\
                 hystrix.command.default.execution.isolation.strategy: THREAD"
            ),
            "shop 9s, shop 40 seats, others 9s, others 500 seats",
        ),
        (
            format!("{routes}ribbon: {{ReadTimeout: 2000}}\nshop.ribbon.MaxAutoRetries: 2"),
            "shop 18s, shop 100 seats, others 6s, others 100 seats",
        ),
        (
            format!("{routes}hystrix.command.Pay#take().circuitBreaker.enabled: true"),
            "Pay#take() 1s, Pay#take() 10 threads, others 4s, others 100 seats",
        ),
        (
            format!("{threads}hystrix.threadpool.RibbonCommand.coreSize: 60"),
            "a+shop 60 threads, others 9s, others 60 threads",
        ),
        (
            format!(
                "{threads}zuul.threadPool: {{useSeparateThreadPools: true, threadPoolKeyPrefix: gw}}\n\
                 hystrix.threadpool: {{default.coreSize: 20, gwshop.coreSize: 5}}"
            ),
            "shop 5 threads, others 9s, others 20 threads",
        ),
    ] {
        gives(&text, expected);
    }
}

#[test]
fn notes_are_for_what_looks_meant_for_hystrix() {
    let text = format!(
        "server.port: 80\nfeign:\n  hystrix:\n    enabled: true\n    command.a.{TIMEOUT}: 5\n\
         hystrix.threadpool.default:\n  coreSize:\n  maximumSize: 3\n"
    );
    let notes = load(&text).notes;
    assert_eq!(notes.len(), 2, "{notes:?}");
    assert!(notes[0].starts_with("application.yml:5: ignored \"feign.hystrix.command.a."));
    assert!(notes[1].ends_with("coreSize\": it has no value"));
}

#[test]
fn a_file_that_cannot_be_used_is_told_why() {
    for (text, expected) in [
        ("a: 1\nresilience4j.retry:\n  instances.b.maxAttempts: 3", "3: these are resilience4j's"),
        ("server:\n  port: 80", " no property starts with `hystrix.`"),
        ("hystrix:\n  command:\n", "2: \"hystrix.command\" has no value"),
        ("hystrix:\n  a: 1\n b: 2", "3: not valid YAML"),
        ("hystrix:\n\ta: 1", "2: not valid YAML"),
        ("hystrix: *nowhere", "1: not valid YAML"),
        ("hystrix: &me\n  again: *me", "2: YAML may nest 64 deep"),
        ("- hystrix", "1: a YAML document must be"),
        ("spring.profiles: a & b | c", "1: `spring.profiles` must be profiles joined"),
        ("hystrix.threadpool.a:\n  coreSize: many", "2: `hystrix.threadpool.a.coreSize` must be"),
    ] {
        let message = refusal(text);
        assert!(message.starts_with(&format!("app.yml:{expected}")), "{text}: {message}");
    }
    assert!(refusal("version: @project.version@").contains("Maven fills in"));
    assert!(
        refusal("spring.profiles: prod\nhystrix.x: 1").contains("not active under the profile")
    );
    let unnamed = parse("resilience4j.retry.instances.b.maxAttempts=3", "x", Format::Auto);
    assert!(unnamed.unwrap_err().cause.contains("resilience4j's"));
}

#[test]
fn toml_is_still_toml_in_a_file_named_as_yaml() {
    assert_eq!(load("[[bulkhead]]\nresource = 'a'\nmax = 2").rules, [Rule::bulkhead("a", 2)]);
}

#[test]
fn only_hystrixs_files_may_hold_bytes_that_are_not_utf_8() {
    let folder = tempfile::tempdir().unwrap();
    let read_bytes = |name, bytes: &[u8]| {
        std::fs::write(folder.path().join(name), bytes).unwrap();
        read(&folder.path().join(name), Format::Auto)
    };
    let latin_1 = b"# \xb3\xac\x85\xff\\\nhystrix.threadpool.caf\xe9.coreSize=2\n";
    for name in ["a.properties", "unnamed"] {
        assert_eq!(summary(&read_bytes(name, latin_1).unwrap().rules), "café 2 threads");
    }
    let error = read_bytes("a.toml", b"[[retry]]\nresource = 'caf\xe9'").unwrap_err();
    assert_eq!((error.line, error.cause.contains("UTF-8")), (Some(2), true));
    assert!(read_bytes("a.yml", b"\xff\xfeh\0:\0").unwrap_err().cause.contains("UTF-8"));
}
