//! Hystrix properties, and the rules that they become.

use std::time::Duration;

use resilience::rules::*;

fn load(text: &str) -> Parsed {
    parse(text, "app", Format::Auto).unwrap()
}

/// Properties of the command `a`, from settings separated by spaces.
fn command(settings: &str) -> String {
    settings.split(' ').map(|setting| format!("hystrix.command.a.{setting}\n")).collect()
}

fn of_kind(text: &str, kind: &str) -> Vec<Rule> {
    let mut rules = load(text).rules;
    rules.retain(|rule| rule.kind_name() == kind);
    rules
}

fn built_in_breaker() -> Breaker {
    Breaker { buckets: 20, ..Breaker::new(Trip::ErrorRatio(0.5)) }
        .with_window(Duration::from_secs(10))
}

fn pool(name: &str, members: &[&str], max: u32, queue: u32) -> Rule {
    let members = Target::resources(members.iter().copied());
    Rule::new(members, Bulkhead::new(max).in_threads(queue)).named(format!("threadpool.{name}"))
}

#[test]
fn a_named_command_gets_hystrixs_defaults_and_others_nothing() {
    let expected = [
        Rule::new("a", built_in_breaker()),
        Rule::timeout("a", Duration::from_secs(1)),
        pool("a", &["a"], 10, 0),
    ];
    assert_eq!(load(&command("circuitBreaker.enabled=true")).rules, expected);
}

#[test]
fn a_commands_own_property_outranks_default_one_by_one() {
    let own =
        "execution.timeout.enabled=false execution.isolation.semaphore.maxConcurrentRequests=3";
    let text = command(own)
        + "hystrix.command.default.execution.isolation.strategy=SEMAPHORE\n\
           hystrix.command.default.circuitBreaker.errorThresholdPercentage=29";
    let breaker = Breaker { trip: Trip::ErrorRatio(0.29), ..built_in_breaker() };
    let others = || Target::pattern(".*");
    let expected = [
        Rule::new("a", breaker.clone()),
        Rule::bulkhead("a", 3),
        Rule::new(others(), breaker).excepting(["a"]).only_for(Audience::Commands),
        Rule::timeout(others(), Duration::from_secs(1))
            .excepting(["a"])
            .only_for(Audience::Commands),
        Rule::bulkhead(others(), 10).excepting(["a"]).only_for(Audience::Commands),
    ];
    assert_eq!(load(&text).rules, expected);
}

#[test]
fn breaker_settings_and_force_flags() {
    let breakers = |settings| of_kind(&command(settings), "breaker");
    let tuned = Breaker { buckets: 8, min_calls: 1, ..built_in_breaker() }
        .with_window(Duration::from_secs(4))
        .with_open_for(Duration::from_millis(250));
    let settings = "metrics.rollingStats.timeInMilliseconds=4000 circuitBreaker.requestVolumeThreshold=0 \
        circuitBreaker.sleepWindowInMilliseconds=250";
    assert_eq!(breakers(settings), [Rule::new("a", tuned)]);
    for (settings, force, ratio) in [
        ("circuitBreaker.forceClosed=true", Forced::Closed, 0.5),
        ("circuitBreaker.forceClosed=true circuitBreaker.forceOpen=TRUE", Forced::Open, 0.5),
        ("circuitBreaker.errorThresholdPercentage=101", Forced::Closed, 1.0),
    ] {
        let expected =
            Breaker { force: Some(force), trip: Trip::ErrorRatio(ratio), ..built_in_breaker() };
        assert_eq!(breakers(settings), [Rule::new("a", expected)]);
    }
    assert_eq!(breakers("circuitBreaker.forceOpen=true circuitBreaker.enabled=false"), []);
}

#[test]
fn commands_of_a_group_share_a_pool() {
    let text = command("groupKey=elsewhere threadPoolKeyOverride=db")
        + "hystrix.command.b.groupKey=db\nhystrix.threadpool.db.coreSize=4\n\
           hystrix.threadpool.mail.coreSize=2\nhystrix.threadpool.default.maxQueueSize=1000";
    let others = Rule::new(Target::pattern(".*"), Bulkhead::new(10).in_threads(5));
    let expected = [
        pool("db", &["a", "b"], 4, 5),
        pool("mail", &["mail"], 2, 5),
        others.excepting(["a", "b", "mail"]).only_for(Audience::Commands),
    ];
    assert_eq!(of_kind(&text, "bulkhead"), expected);
    assert!(load(&text).notes[0].starts_with("app:5: no command runs in the pool \"mail\""));
}

#[test]
fn a_pool_grows_only_where_hystrixs_would() {
    let grow = "maximumSize=30 allowMaximumSizeToDivergeFromCoreSize=true";
    for (settings, max, queue) in [
        ("maximumSize=30".to_owned(), 10, 0),
        (grow.to_owned(), 30, 0),
        (format!("{grow} coreSize=40"), 40, 0),
        (format!("{grow} maxQueueSize=50"), 10, 5),
        (format!("{grow} maxQueueSize=50 queueSizeRejectionThreshold=60"), 30, 50),
    ] {
        let text = command(&settings).replace("command", "threadpool");
        assert_eq!(load(&text).rules, [pool("a", &["a"], max, queue)], "{settings}");
    }
}

#[test]
fn all_of_the_properties_syntax_is_read() {
    let name = "execution.isolation.thread.timeoutInMilliseconds";
    for text in [
        format!("hystrix.command.v1.Café#get(Id).{name}=250"),
        format!("\u{feff}! note \\\r\n  hystrix.command.v1.Caf\\u00e9\\#get(Id).{name} : 250 \r\n"),
        format!("# note\rhystrix.command.v1.Café#get(Id).\\\r   {name}\t2\\\r 50"),
        format!("hystrix.command.v1.Café#get(Id).{} = \"250\"", name.to_lowercase()),
    ] {
        let expected = [Rule::timeout("v1.Café#get(Id)", Duration::from_millis(250))];
        assert_eq!(of_kind(&text, "timeout"), expected, "{text:?}");
    }
}

#[test]
fn ignored_properties_are_listed() {
    let text = command("fallback.enabled=true circuitBreaker.forceOpn=true groupKey=x groupKey=y")
        + "server.port=80";
    let expected = [
        "app:1: ignored \"hystrix.command.a.fallback.enabled\": it has no meaning here",
        "app:2: ignored \"hystrix.command.a.circuitBreaker.forceOpn\": Hystrix has no such \
         property; did you mean `circuitBreaker.forceOpen`?",
        "app:3: ignored \"hystrix.command.a.groupKey\": line 4 sets it again",
        "app:5: ignored \"server.port\": it does not start with `hystrix.`",
    ];
    assert_eq!(load(&text).notes, expected);
}

#[test]
fn a_bad_value_names_its_line_and_property() {
    for (setting, cause) in [
        ("execution.isolation.strategy=FIBER", "must be \"THREAD\" or \"SEMAPHORE\""),
        ("execution.isolation.thread.timeoutInMilliseconds=${TIMEOUT}", "must be a whole number"),
        ("circuitBreaker.errorThresholdPercentage=0", "of 0 would always trip"),
        ("circuitBreaker.forceOpen=yes", "must be true or false"),
    ] {
        let error = parse(&format!("\n{}", command(setting)), "app", Format::Auto).unwrap_err();
        let (name, _) = setting.split_once('=').unwrap();
        let expected = format!("app:2: `hystrix.command.a.{name}` {cause}");
        assert!(error.to_string().starts_with(&expected), "{error}");
    }
    assert!(parse("server.port=80", "app.properties", Format::Auto).is_err());
}
