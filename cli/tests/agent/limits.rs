//! One limit for a fleet. The protocol is tested in virtual time, in `src/agent/simulation/`.

use nix::sys::signal::Signal;
use resilience::{Call, ClusterMode};

use crate::redis_server::Redis;
use crate::support::*;

#[test]
fn a_long_window_is_exact_and_says_when_to_retry() {
    let redis = Redis::start();
    let hosts = fleet(&redis, 2, &cluster_limit("rate = '100/h'\nlocal_rate = '0/h'"));
    let mut admitted = 0;
    // One host can have all of it, the other's reserve too.
    eventually("all 100 are spent", || {
        admitted += hosts[0].admits(10);
        admitted >= 100
    });
    hosts.iter().for_each(Host::await_exhaustion);
    assert_eq!(admitted, 100);
}

#[test]
fn what_a_host_admitted_alone_counts_when_it_joins_and_namespaces_keep_fleets_apart() {
    let (redis, rules) = (Redis::start(), |local| {
        cluster_limit(&format!("rate = '100/h'\nlocal_rate = '{local}/h'"))
    });
    let [mut early, mut late, mut stranger] = [70, 0, 0].map(|local| Host::new(&rules(local)));
    assert_eq!(early.admits(70), 70);
    early.start_agent(&["--redis", &redis.url()]);
    early.await_mode(ClusterMode::Leased);
    assert!(early.agent().end(Signal::SIGTERM).success());
    assert!(early.is_all(ClusterMode::Local));
    late.start_agent(&["--redis", &redis.url()]);
    stranger.start_agent(&["--redis", &redis.url(), "--namespace", "other"]);
    for (host, share) in [(&late, 30), (&stranger, 100)] {
        host.await_mode(ClusterMode::Leased);
        let mut admitted = 0;
        eventually("its share is spent", || {
            admitted += host.admits(10);
            admitted >= share
        });
        host.await_exhaustion();
        assert_eq!(admitted, share);
    }
}

#[test]
fn a_second_agent_on_one_segment_is_refused() {
    let redis = Redis::start();
    let mut host = Host::new(&cluster_limit("rate = '100/s'"));
    host.start_agent(&["--redis", &redis.url()]);
    let second = host.agent_command(&["--redis", &redis.url()]).output().unwrap();
    assert!(failure(second).contains("another agent already leases for this segment"));
}

const LONG: &str = "rate = '100/h'\nlocal_rate = '0/h'";
const SHORT: &str = "rate = '1000/s'";

/// Limits with no name on one resource. With `per`, a host that is cut off has the whole rate.
fn alike(is_keyed: bool, limits: &[&str]) -> String {
    let rule = |limit: &&str| match is_keyed {
        true => cluster_limit(&format!("per = 'key'\n{}", limit.lines().next().unwrap())),
        false => cluster_limit(limit),
    };
    limits.iter().map(rule).collect()
}

/// Offers calls to each host in turn until that many have passed.
fn spend(hosts: &[Host], mut calls: usize) {
    let mut guards = hosts.iter().cycle().map(|host| host.engine.guard("api").unwrap());
    eventually("the calls pass", || {
        calls -= usize::from(guards.next().unwrap().allow_with(&Call::new().key("ann")).is_ok());
        calls == 0
    });
}

/// Waits until the long limit refuses calls, of which none may pass meanwhile.
fn await_long_refusal(host: &Host) {
    let guard = host.engine.guard("api").unwrap();
    eventually("the retry time is the long limit's", || {
        let quota = guard.quota(&Call::new().key("ann")).unwrap().unwrap();
        quota.remaining == 0 && {
            let error = guard.enter_with(&Call::new().key("ann")).unwrap_err();
            error.rejected().unwrap().retry_after().is_some_and(|after| after > 3_500 * SECOND)
        }
    });
}

#[test]
fn a_limit_with_no_name_keeps_the_fleets_count_when_others_come_move_and_go() {
    let edits: [[&[&str]; 2]; 4] = [
        [&[LONG], &[SHORT, LONG]],
        [&[LONG, SHORT], &[SHORT, LONG]],
        [&[SHORT, LONG], &[LONG]],
        [&[SHORT, LONG], &["rate = '100/2h'\nlocal_rate = '0/h'", SHORT]],
    ];
    let check = |is_keyed, [before, after]: [&[&str]; 2]| {
        let (redis, after) = (Redis::start(), alike(is_keyed, after));
        let mut hosts = fleet(&redis, 2, &alike(is_keyed, before));
        spend(&hosts[..1], 60);
        // What it spent is now known to Redis alone.
        assert!(hosts.remove(0).agent().end(Signal::SIGTERM).success());
        hosts[0].engine.load_text(&after).unwrap();
        hosts.extend(fleet(&redis, 1, &after));
        spend(&hosts, 40);
        hosts.iter().for_each(await_long_refusal);
    };
    std::thread::scope(|scope| {
        for edit in edits {
            scope.spawn(move || check(false, edit));
            scope.spawn(move || check(true, edit));
        }
    });
}
