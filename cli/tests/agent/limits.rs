//! One limit for a fleet. The protocol is tested in virtual time, in `src/agent/simulation/`.

use nix::sys::signal::Signal;
use resilience::ClusterMode;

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
