//! Old and new hosts agree on whether a published rule or the service's own applies.

use nix::sys::signal::Signal;
use resilience::{Engine, RuleSet};

use crate::redis_server::Redis;
use crate::service::{limits, publish_as_released};
use crate::support::*;

struct Pod {
    host: Host,
    _service: Engine,
}

/// A new host whose agent has begun to load what is published.
fn join(redis: &Redis, words: &str) -> Pod {
    let mut host = Host::new("");
    let service = host.start_service(words);
    host.start_agent(&["--redis", &redis.url()]);
    host.await_log("loaded source");
    Pod { host, _service: service }
}

/// Its one source is empty, and shows in an agent's log that the agent has reached it.
fn server() -> Redis {
    let redis = Redis::start();
    assert!(load("[]", &["--redis", &redis.url(), "--source", "empty"]).status.success());
    redis
}

fn publish(redis: &Redis, words: &str, arguments: &[&str]) {
    let output = load(&limits(words), &[&["--redis", &redis.url()], arguments].concat());
    assert!(output.status.success());
}

/// Waits for a record of `count` digests: one for each version of a rule, and one for each release.
#[track_caller]
fn await_record(redis: &Redis, count: usize) -> String {
    let record = || {
        let stored: Option<String> = redis.run(&["HGET", "resilience:rules", "source:default"]);
        Some(stored?.lines().find_map(|line| line.strip_prefix("# overrides "))?.to_owned())
    };
    eventually("it is recorded", || record().is_some_and(|it| it.split(' ').count() == count));
    record().unwrap()
}

#[test]
fn a_published_rule_gives_way_on_new_hosts_only_to_a_release_that_changes_it() {
    let redis = server();
    let old = join(&redis, "api=100/s db=1/s");
    publish(&redis, "api=50/s new=9/s", &[]);
    await_record(&redis, 3);
    drop(old);
    for (release, expected) in [
        ("api=100/s db=2/s", "api=50/s db=2/s new=9/s"),
        ("api=80/s db=2/s", "api=80/s db=2/s new=9/s"),
        ("api=100/s db=1/s", "api=50/s db=1/s new=9/s"),
    ] {
        join(&redis, release).host.await_limits(expected);
    }

    // As a sidecar, the agent starts first.
    let mut host = Host::new("");
    host.start_agent(&["--redis", &redis.url()]);
    host.await_limits("api=50/s new=9/s");
    let _service = host.start_service("api=80/s");
    host.await_limits("api=80/s new=9/s");
}

#[test]
fn publishing_again_in_a_rollout_overrides_both_releases_even_one_whose_agent_was_away() {
    let redis = server();
    let mut old = join(&redis, "api=100/s");
    publish(&redis, "api=50/s", &[]);
    await_record(&redis, 2);
    let new = join(&redis, "api=80/s new=1/s");
    new.host.await_limits("api=80/s new=1/s");

    old.host.agent().signal(Signal::SIGSTOP);
    publish(&redis, "api=50/s", &[]);
    await_record(&redis, 3);
    let late = join(&redis, "api=100/s");
    old.host.agent().signal(Signal::SIGCONT);
    new.host.await_limits("api=50/s new=1/s");
    late.host.await_limits("api=50/s");
    old.host.await_limits("api=50/s");
    join(&redis, "api=80/s").host.await_limits("api=50/s");
}

#[test]
fn a_release_that_starts_while_its_agent_is_away_is_not_taken_for_an_earlier_one() {
    let redis = server();
    let (_old, mut away) = (join(&redis, "api=100/s"), join(&redis, "api=100/s"));
    away.host.agent().signal(Signal::SIGSTOP);
    publish(&redis, "api=50/s new=9/s", &[]);
    await_record(&redis, 2);
    let _release = away.host.start_service("api=80/s");
    away.host.agent().signal(Signal::SIGCONT);
    away.host.await_limits("api=80/s new=9/s");
}

#[test]
fn rules_that_replace_the_services_source_do_so_on_new_hosts_until_its_rules_change() {
    let redis = server();
    let _old = join(&redis, "api=100/s db=1/s old=1/s");
    publish(&redis, "api=50/s", &["--source", "default"]);
    await_record(&redis, 4);
    join(&redis, "api=100/s db=1/s old=1/s").host.await_limits("api=50/s");
    join(&redis, "api=100/s db=1/s").host.await_limits("api=50/s db=1/s");
}

#[test]
fn rules_that_version_0_1_0_published_before_any_host_ran_override_the_first_release() {
    let redis = Redis::start();
    publish_as_released(&redis, &limits("api=50/s new=9/s"));
    let first = join(&redis, "api=100/s");
    first.host.await_limits("api=50/s new=9/s");
    // Later versions must work out the same digests, or an upgrade would end the override.
    assert_eq!(await_record(&redis, 2), "5cd71612d09c0c17 6757405e0e286f2e");
    drop(first);
    join(&redis, "api=80/s").host.await_limits("api=80/s new=9/s");
}

#[test]
fn what_is_overridden_outlasts_a_loss_of_data_even_if_a_new_host_gets_there_first() {
    let mut redis = server();
    let mut old = join(&redis, "api=100/s");
    old.host.agent().signal(Signal::SIGSTOP);
    publish(&redis, "api=50/s new=9/s", &[]);
    redis.run::<()>(&["SAVE"]);
    old.host.agent().signal(Signal::SIGCONT);
    let record = await_record(&redis, 2);

    old.host.agent().signal(Signal::SIGSTOP);
    redis.process.end(Signal::SIGKILL);
    redis.restart();
    let new = join(&redis, "api=80/s");
    old.host.agent().signal(Signal::SIGCONT);
    new.host.await_limits("api=80/s new=9/s");

    drop(old);
    redis.run::<()>(&["FLUSHALL"]);
    assert_eq!(await_record(&redis, 2), record);
    join(&redis, "api=100/s").host.await_limits("api=50/s new=9/s");
}

#[test]
fn a_load_on_one_host_outlasts_news_of_what_is_overridden() {
    let redis = server();
    let (mut slow, quick) = (join(&redis, "api=100/s"), join(&redis, "api=80/s"));
    slow.host.agent().signal(Signal::SIGSTOP);
    publish(&redis, "api=50/s", &[]);
    await_record(&redis, 2);
    let engine = &quick.host.engine;
    engine.load_rules("default", &RuleSet::from_text(&limits("api=1/s")).unwrap()).unwrap();
    slow.host.agent().signal(Signal::SIGCONT);
    eventually("it has heard", || engine.overridden("default").unwrap().unwrap().len() == 4);
    quick.host.await_limits("api=1/s");
}
