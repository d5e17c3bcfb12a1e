//! One limit for a fleet.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use resilience::{Call, ClusterMode};

use crate::redis_server::Redis;
use crate::support::*;

/// A window of one second holds in every span of this.
pub const WINDOW_SPAN: Duration = Duration::from_millis(960);
/// Between the reports of a busy host.
const TICK: Duration = Duration::from_millis(50);

/// Ten seconds of demand on four hosts, of which at least `floor` calls must pass. Returns each
/// host's admissions.
///
/// Tokens expire while the machine runs none of the fleet. So a run that falls short after this
/// thread has been held up for a tick is made again. The upper bounds must hold in every run.
fn hold_window(limit: usize, floor: usize, per_second: [u64; 4]) -> Vec<usize> {
    for _ in 0..5 {
        let (shares, longest_stall) = run_window(limit, per_second);
        if shares.iter().sum::<usize>() >= floor {
            return shares;
        }
        assert!(longest_stall > TICK, "fewer than {floor} passed, with no stall to blame");
    }
    panic!("fewer than {floor} passed in every run");
}

fn run_window(limit: usize, per_second: [u64; 4]) -> (Vec<usize>, Duration) {
    let redis = Redis::start();
    let hosts = fleet(&redis, 4, &cluster_limit(&format!("rate = '{limit}/s'")));
    let (start, commands) = (Instant::now(), redis.commands());
    let (mut last, mut longest_stall) = (Duration::ZERO, Duration::ZERO);
    let mut calls = offer(&demand(&hosts, &per_second), |time| {
        longest_stall = longest_stall.max(time - std::mem::replace(&mut last, time));
        time < 10 * SECOND
    });
    let commands = (redis.commands() - commands) as f64 / start.elapsed().as_secs_f64() / 4.0;
    calls.retain(|call| call.began < 10 * SECOND);
    let (shares, most) = (by_host(&calls, 4), most_in(WINDOW_SPAN, &calls));
    println!("{} = {shares:?}, {most} in a span, {commands:.0} commands/s a host", calls.len());
    println!("the longest stall was {longest_stall:?}");
    assert!(most <= limit);
    assert!(commands <= 100.0);
    assert!(calls.len() * 10 <= limit * 101);
    (shares, longest_stall)
}

#[test]
fn four_hosts_with_even_demand_share_the_limit_evenly() {
    let shares = hold_window(10_000, 95_000, [5_000; 4]);
    assert!(shares.iter().all(|share| *share >= 17_000));
}

#[test]
fn a_host_with_nine_tenths_of_the_demand_gets_most_of_the_limit() {
    let shares = hold_window(10_000, 95_000, [18_000, 667, 667, 666]);
    assert!(shares[0] >= 70_000 && shares.iter().all(|share| *share >= 3_000));
}

#[test]
fn five_a_second_holds_and_starves_no_host() {
    let shares = hold_window(5, 35, [1_000, 100, 10, 2]);
    assert!(shares.iter().all(|share| *share >= 4));
}

#[test]
fn demand_below_the_limit_is_admitted_wherever_it_falls() {
    let redis = Redis::start();
    let hosts = fleet(&redis, 2, &cluster_limit("rate = '2000/s'"));
    let calls = offer(&demand(&hosts, &[1_440, 160]), |time| time < 4 * SECOND);
    let shares = by_host(&calls, 2);
    println!("{shares:?} of [5760, 640]");
    assert!(shares[0] >= 5_200 && shares[1] >= 575);
}

#[test]
fn a_token_bucket_holds_across_hosts() {
    let redis = Redis::start();
    let hosts = fleet(&redis, 3, &cluster_limit("rate = '1000/s'\nburst = 200"));
    let calls = offer(&demand(&hosts, &[2_000, 1_000, 500]), |time| time < 4 * SECOND);
    let shares = by_host(&calls, 3);
    println!("{} = {shares:?}", calls.len());
    for span_ms in [10, 300, 1_000, 4_000] {
        assert!(most_in(Duration::from_millis(span_ms), &calls) as u64 <= 200 + 150 + span_ms);
    }
    assert!(calls.len() >= 3_800 && shares.iter().all(|share| *share >= 700));
}

#[test]
fn a_long_window_is_exact_and_says_when_to_retry() {
    let redis = Redis::start();
    let hosts = fleet(&redis, 2, &cluster_limit("rate = '100/h'"));
    // The reserve serves a first burst with no word to the server.
    let mut admitted = hosts[0].admits(20);
    assert_eq!(admitted, 20);
    // One host can have all of it, the other's reserve too.
    eventually("all 100 are spent", || {
        admitted += hosts[0].admits(10);
        admitted >= 100
    });
    for host in &hosts {
        eventually("the retry time is the window's", || {
            let error = host.engine.guard("api").unwrap().enter().unwrap_err();
            error.rejected().unwrap().retry_after().unwrap() > 3_500 * SECOND
        });
    }
    assert_eq!(admitted, 100);
}

#[test]
fn a_costly_call_gets_its_tokens_from_the_other_hosts_reserves() {
    let redis = Redis::start();
    let hosts = fleet(&redis, 2, &cluster_limit("rate = '100/h'"));
    let guard = hosts[0].engine.guard("api").unwrap();
    let error = guard.enter_with(&Call::new().cost(101)).unwrap_err();
    assert_eq!(error.rejected().unwrap().retry_after(), None);
    eventually("a cost of 90 passes", || guard.enter_with(&Call::new().cost(90)).is_ok());
}

#[test]
fn what_a_host_admitted_alone_counts_when_it_joins_and_namespaces_keep_fleets_apart() {
    let (redis, rules) = (Redis::start(), cluster_limit("rate = '100/h'"));
    let [mut early, mut late, mut stranger] = [(); 3].map(|()| Host::new(&rules));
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
        let more = offer(&[(host.engine.clone(), 100)], |time| time < SECOND / 2);
        assert_eq!(admitted + more.len(), share);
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
