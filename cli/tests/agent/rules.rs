//! Rules from Redis, and from a file.

use std::fs;
use std::time::Instant;

use nix::sys::signal::Signal;
use resilience::{ClusterMode, Options, RuleSet};

use crate::redis_server::Redis;
use crate::service::{limits, publish_as_released};
use crate::support::*;

fn limit(name: &str) -> String {
    format!("[[limit]]\nname = '{name}'\nresource = 'api'\nrate = '3/h'\n")
}

pub fn names(host: &Host) -> Vec<String> {
    host.engine.rules(None).unwrap().into_iter().filter_map(|rule| rule.name).collect()
}

#[test]
fn every_agent_applies_published_rules_within_a_second() {
    let redis = Redis::start();
    let mut hosts = [(); 2].map(|()| Host::new(""));
    hosts.iter_mut().for_each(|host| host.start_agent(&["--redis", &redis.url()]));
    let publish = |name: &str| {
        assert!(load(&limit(name), &["--redis", &redis.url()]).status.success());
        let start = Instant::now();
        eventually("both have it", || hosts.iter().all(|host| names(host) == [name]));
        start.elapsed()
    };
    // The middle of three, since a loaded machine can hold up any one.
    let mut delays = ["first", "second", "third"].map(publish);
    delays.sort();
    assert!(delays[1] < SECOND, "{delays:?}");
    assert_eq!(hosts[0].admits(5), 3);

    let sentinel = r#"[{"resource": "other", "count": 7, "grade": 1, "clusterMode": true,
        "clusterConfig": {"thresholdType": 1}}]"#;
    let output = load(sentinel, &["--redis", &redis.url(), "--source", "flow", "--format", "flow"]);
    assert_eq!(String::from_utf8_lossy(&output.stdout), "published 1 rule as source \"flow\"\n");
    let mut late = Host::new("");
    late.start_agent(&["--redis", &redis.url()]);
    for host in [&hosts[0], &late] {
        eventually("both sources are there, and Sentinel's rule is leased", || {
            let modes = host.engine.stats().unwrap().rules.into_iter().map(|rule| rule.cluster);
            modes.eq([None, Some(ClusterMode::Leased)])
        });
    }
    assert_eq!(hosts[0].admits(5), 0, "the other source keeps its state");
}

#[test]
fn the_last_good_rules_outlast_bad_ones_and_an_emptied_server() {
    let (mut redis, mut host) = (Redis::start(), Host::new(""));
    host.start_agent(&["--redis", &redis.url()]);
    assert!(load(&limit("good"), &["--redis", &redis.url()]).status.success());
    eventually("it has them", || names(&host) == ["good"]);

    let mistyped = load("[[limit]]\nresource = 'api'\nrat = '1/s'", &["--redis", &redis.url()]);
    assert!(failure(mistyped).contains("rules.toml:3"));
    let newer = format!("# resilience rules, format 2\n{}", limit("newer"));
    let broken = "# resilience rules, format 1\n[[limit]]\nspeed = 1";
    for (text, complaint) in [(newer.as_str(), "reads only rules that start"), (broken, "speed")] {
        redis.run::<()>(&["HSET", "resilience:rules", "source:default", text, "revision", text]);
        host.await_log(complaint);
    }
    assert_eq!(host.engine.stats().unwrap().failed_loads, 2);

    redis.process.end(Signal::SIGKILL);
    host.await_log("cannot follow the fleet's rules");
    redis.restart();
    host.await_log("following the fleet's rules again");
    assert_eq!(names(&host), ["good"]);
    assert!(load(&limit("next"), &["--redis", &redis.url()]).status.success());
    eventually("it follows again", || names(&host) == ["next"]);
}

#[test]
fn agents_give_a_server_that_lost_its_data_the_newest_rules_back() {
    let (redis, mut hosts) = (Redis::start(), [(); 3].map(|()| Host::new("")));
    let [behind, current, late] = &mut hosts;
    let publish = |name| assert!(load(&limit(name), &["--redis", &redis.url()]).status.success());
    let stored = || redis.run::<Option<String>>(&["HGET", "resilience:rules", "source:default"]);
    behind.start_agent(&["--redis", &redis.url()]);
    current.start_agent(&["--redis", &redis.url()]);
    publish("earlier");
    eventually("it has them", || names(behind) == ["earlier"]);
    behind.agent().signal(Signal::SIGSTOP);
    publish("later");
    eventually("it has them", || names(current) == ["later"]);

    current.agent().signal(Signal::SIGSTOP);
    redis.run::<()>(&["FLUSHALL"]);
    behind.agent().signal(Signal::SIGCONT);
    eventually("some rules are back", || stored().is_some());
    current.agent().signal(Signal::SIGCONT);
    late.start_agent(&["--redis", &redis.url()]);
    eventually("all have the newest", || hosts.iter().all(|host| names(host) == ["later"]));
}

#[test]
fn published_rules_and_their_counts_hold_through_releases_and_restarts_while_an_agent_runs() {
    let (redis, mut host) = (Redis::start(), Host::new(""));
    let service = host.start_service("db=1/s");
    host.start_agent(&["--redis", &redis.url()]);
    assert!(load(&limit("fleet"), &["--redis", &redis.url()]).status.success());
    eventually("it has them", || names(&host) == ["fleet"]);
    assert_eq!(host.admits(5), 3);
    // Neither Redis nor the agent has any part in it.
    drop(redis);
    host.agent().signal(Signal::SIGSTOP);
    let release = host.start_service("db=2/s");
    assert_eq!(host.admits(5), 0);
    drop((service, release));
    let restarted = host.start_service("db=2/s");
    assert_eq!(host.admits(5), 0);
    host.agent().end(Signal::SIGKILL);
    drop(restarted);
    let _alone = host.start_service("db=2/s");
    assert_eq!(host.admits(5), 5);
}

#[test]
fn rules_published_with_no_source_join_the_services_own_and_the_later_change_to_each_wins() {
    let (redis, mut host) = (Redis::start(), Host::new(""));
    let publish = |rules: &str| assert!(load(rules, &["--redis", &redis.url()]).status.success());
    host.start_agent(&["--redis", &redis.url()]);
    publish(&limits("api=9/day new=9/s"));
    host.await_limits("api=9/day new=9/s");
    let first = host.start_service("api=1/s api=1/day db=1/s old=1/s");
    host.await_limits("api=1/s api=9/day new=9/s db=1/s old=1/s");

    let second = host.start_service("api=2/s api=1/day db=2/s");
    host.await_limits("api=2/s api=9/day new=9/s db=2/s old=1/s");
    drop(first);
    let third = host.start_service("api=2/s api=3/day db=2/s");
    host.await_limits("api=2/s api=3/day new=9/s db=2/s");
    host.agent().end(Signal::SIGTERM);
    host.start_agent(&["--redis", &redis.url()]);
    host.await_log("loaded source");
    host.await_limits("api=2/s api=3/day new=9/s db=2/s");
    drop(third);
    host.await_limits("api=2/s api=9/day new=9/s db=2/s");
    publish("[]");
    host.await_limits("api=2/s api=1/day db=2/s");
    drop(second);
}

#[test]
fn rules_that_replace_the_services_source_do_so_until_a_release_or_until_they_are_withdrawn() {
    let (redis, mut host) = (Redis::start(), Host::new(""));
    let _first = host.start_service("api=1/s db=1/s");
    host.start_agent(&["--redis", &redis.url()]);
    publish_as_released(&redis, &limits("api=9/s new=9/s"));
    host.await_limits("api=9/s new=9/s");
    host.await_log("in place of 2 rules of the service's own");
    let _second = host.start_service("api=2/s db=1/s");
    host.await_limits("api=2/s db=1/s new=9/s");
    for (rules, expected) in [(&*limits("api=8/s"), "api=8/s"), ("[]", "api=2/s db=1/s")] {
        assert!(load(rules, &["--redis", &redis.url(), "--source", "default"]).status.success());
        host.await_limits(expected);
    }
}

#[test]
fn a_crash_back_to_a_snapshot_undoes_no_rules_whichever_version_published_them() {
    let (mut redis, mut host) = (Redis::start(), Host::new(""));
    host.start_agent(&["--redis", &redis.url()]);
    let publish = |redis: &Redis, name: &str| {
        if name.starts_with("released") {
            publish_as_released(redis, &limit(name));
        } else {
            assert!(load(&limit(name), &["--redis", &redis.url()]).status.success());
        }
        eventually("it has them", || names(&host) == [name]);
    };
    for [saved, last] in [["a", "b"], ["released c", "d"], ["e", "released f"]] {
        publish(&redis, saved);
        redis.run::<()>(&["SAVE"]);
        publish(&redis, last);
        let version = host.engine.version();
        redis.process.end(Signal::SIGKILL);
        redis.restart();
        eventually("Redis has the last rules again", || {
            let stored: String = redis.run(&["HGET", "resilience:rules", "source:default"]);
            RuleSet::from_text(&stored).unwrap().rules()[0].name.as_deref() == Some(last)
        });
        assert_eq!(host.engine.version(), version, "the host never left them");
    }
}

#[test]
fn an_agent_that_may_not_put_rules_back_still_follows_the_others() {
    let (redis, mut host) =
        (Redis::with("port $PORT\nuser reader on >pw ~* +@all -hset"), Host::new(""));
    host.start_agent(&["--redis", &redis.url().replace("//", "//reader:pw@")]);
    let publish = |name| {
        assert!(load(&limit(name), &["--redis", &redis.url(), "--source", name]).status.success());
        eventually("it has them", || names(&host).contains(&name.to_owned()));
    };
    publish("first");
    redis.run::<()>(&["FLUSHALL"]);
    host.await_log("cannot put back lost rules");
    publish("second");
    assert_eq!(names(&host).len(), 2);
}

#[test]
fn the_agent_moves_to_a_segment_that_replaces_its_own() {
    let (redis, mut host) = (Redis::start(), Host::new(""));
    host.start_agent(&["--redis", &redis.url()]);
    let larger = resilience::Capacities { holds: 11, ..Default::default() };
    let options = Options::new().shared(host.engine.segment_path().unwrap());
    host.engine = options.capacities(larger).open().unwrap();
    assert!(load(&limit("fleet"), &["--redis", &redis.url()]).status.success());
    eventually("the new one has the fleet's rules", || names(&host) == ["fleet"]);
    assert!(host.agent().end(Signal::SIGTERM).success());
}

#[test]
fn the_rules_command_prints_what_is_published() {
    let redis = Redis::start();
    let url = redis.url();
    let run = |more: &[&str]| resilience().args(["rules", "--redis", &url]).args(more).output();
    let shown = |more: &[&str]| String::from_utf8(run(more).unwrap().stdout).unwrap();
    assert_eq!(RuleSet::from_text(&shown(&[])).unwrap().rules(), []);
    assert!(load(&limits("api=5/s"), &["--redis", &url]).status.success());
    assert!(load(&limits("db=7/s"), &["--redis", &url, "--source", "fleet"]).status.success());
    let default = "# source \"default\", added to the service's own rules\n\
        [[limit]]\nresource = \"api\"\nrate = \"5/s\"\n";
    let fleet = "# source \"fleet\"\n[[limit]]\nresource = \"db\"\nrate = \"7/s\"\n";
    assert_eq!(shown(&[]), format!("{default}\n{fleet}"));
    assert!(failure(run(&["--source", "typo"]).unwrap()).contains("no source \"typo\""));
    assert!(failure(run(&["--shared", "./s"]).unwrap()).contains("not both"));

    redis.run::<()>(&["HSET", "resilience:rules", "source:broken", "speed = 1"]);
    assert!(failure(run(&[]).unwrap()).contains("cannot read source \"broken\""));
    assert_eq!(shown(&["--source", "fleet"]), fleet);
}

#[test]
fn load_refuses_what_no_agent_could_use() {
    let (redis, rules) = (Redis::start(), limit("any"));
    let url = redis.url();
    assert!(failure(load(&rules, &["--redis", &url, "--source", ""])).contains("needs a name"));
    assert!(failure(load(&rules, &["--redis", &url, "--shared", "./s"])).contains("not both"));
    assert!(failure(load(&rules, &[])).contains("--shared"));
    let bulkhead = "[[bulkhead]]\nresource = 'db'\nmax = 1\ncluster = true";
    assert!(failure(load(bulkhead, &["--redis", &url])).contains("cluster"));
    assert_eq!(redis.run::<u64>(&["DBSIZE"]), 0);
}

#[test]
fn the_agent_follows_its_rule_file_and_keeps_the_last_good_rules() {
    let mut host = Host::new("");
    let file = host.path("rules.toml");
    let empty = host.path("more.toml");
    fs::write(&file, limit("first")).unwrap();
    fs::write(&empty, "[]").unwrap();
    host.start_agent(&["--rules", file.to_str().unwrap(), empty.to_str().unwrap()]);
    assert_eq!(names(&host), ["first"]);
    fs::write(&file, limit("second")).unwrap();
    eventually("it has reloaded", || names(&host) == ["second"]);
    fs::write(&file, "[[limit]]\nspeed = 1").unwrap();
    host.await_log("rules.toml:2");
    assert_eq!(names(&host), ["second"]);
    fs::write(&empty, limit("third")).unwrap();
    eventually("it has loaded the other file", || names(&host) == ["second", "third"]);
    assert!(host.agent().end(Signal::SIGTERM).success());
    assert_eq!(host.engine.stats().unwrap().processes, 1);
}

#[test]
fn rules_that_version_0_1_0_published_still_load() {
    let stored = "# resilience rules, format 1\n\
        [[limit]]\nresource = \"api\"\nrate = \"100/s\"\ncluster = true\nlocal_rate = \"10/s\"\n\n\
        [[limit]]\nresource = \"login\"\nrate = \"5/500us\"\nper = \"key\"\n\
        overrides = { office = { rate = \"30/min\", burst = 100 } }\n\n\
        [[bulkhead]]\nresource = \"db\"\nmax = 8\nisolation = \"thread\"\nqueue = 4\n\n\
        [[breaker]]\nresource = \"db\"\nerror_ratio = 0.5\n";
    let redis = Redis::start();
    redis.run::<()>(&["HSET", "resilience:rules", "source:default", stored, "revision", "1"]);
    let mut host = Host::new("");
    host.start_agent(&["--redis", &redis.url()]);
    host.await_log("leasing \"limit:api\"");
    assert_eq!(host.engine.stats().unwrap().rules.len(), 4);
}
