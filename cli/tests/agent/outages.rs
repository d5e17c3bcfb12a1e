//! Losing the server or an agent, under load.

use std::sync::mpsc::{self, TryRecvError};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use resilience::ClusterMode::{Leased, Local};

use crate::limits::WINDOW_SPAN;
use crate::redis_server::Redis;
use crate::support::*;

const LIMIT: usize = 2_000;
const SHARE: usize = LIMIT / 4;
/// Long enough for the tokens of an earlier stage to have left the window.
const SETTLING: Duration = Duration::from_millis(1_200);

/// Runs `events` while each of four hosts is offered half the limit. `events` calls its second
/// argument to have two seconds measured. Returns all admissions, and those of each measurement.
fn under_load(
    events: impl FnOnce((&mut Redis, &mut [Host]), &mut dyn FnMut()),
) -> (Vec<Admitted>, Vec<Vec<Admitted>>) {
    let mut redis = Redis::start();
    let mut hosts = fleet(&redis, 4, &cluster_limit(&format!("rate = '{LIMIT}/s'")));
    let (demand, (running, is_running)) = (demand(&hosts, &[1_000; 4]), mpsc::channel::<()>());
    let (start, mut stages) = (Instant::now(), Vec::new());
    let traffic = thread::spawn(move || {
        offer(&demand, |_| is_running.try_recv() == Err(TryRecvError::Empty))
    });
    events((&mut redis, &mut hosts), &mut || {
        let from = start.elapsed() + SETTLING;
        stages.push(from..from + 2 * SECOND);
        sleep(SETTLING + 2 * SECOND);
    });
    drop(running);
    let calls = traffic.join().unwrap();
    let during =
        |stage| calls.iter().filter(move |call| std::ops::Range::contains(&stage, &call.began));
    let stages = stages.into_iter().map(|stage| during(stage).cloned().collect()).collect();
    (calls, stages)
}

#[track_caller]
fn assert_holds_to_its_share(calls: &[Admitted], host: usize) {
    let own: Vec<_> = calls.iter().filter(|call| call.host == host).collect();
    assert!(most_in(SECOND, own.iter().copied()) <= SHARE);
    assert!(own.len() >= SHARE, "host {host} admitted {} in two seconds", own.len());
}

#[track_caller]
fn assert_holds_together(calls: &[Admitted]) {
    assert!(most_in(WINDOW_SPAN, calls) <= LIMIT);
    assert!(calls.len() >= LIMIT, "the fleet admitted {} in two seconds", calls.len());
}

#[test]
fn hosts_hold_to_their_shares_while_redis_is_dead_and_rejoin_when_it_is_back() {
    let (all, stages) = under_load(|(redis, hosts), measure| {
        sleep(SECOND);
        redis.process.end(Signal::SIGKILL);
        hosts.iter().for_each(|host| host.await_mode(Local));
        let line = "resilience_cluster_leased{source=\"default\",rule=\"limit:api\"}";
        assert!(hosts[0].request("GET /metrics").1.contains(&format!("{line} 0\n")));
        measure();
        redis.restart();
        hosts.iter().for_each(|host| host.await_mode(Leased));
        assert!(hosts[0].request("GET /metrics").1.contains(&format!("{line} 1\n")));
        measure();
        assert!(hosts[0].log().contains("falls back on its local rate"));
    });
    (0..4).for_each(|host| assert_holds_to_its_share(&stages[0], host));
    assert_holds_together(&stages[1]);
    println!("at most {} in a span, under a limit of {LIMIT}", most_in(WINDOW_SPAN, &all));
    assert!(most_in(WINDOW_SPAN, &all) <= LIMIT + 4 * SHARE);
}

#[test]
fn a_host_whose_agent_is_killed_holds_to_its_share_until_a_new_one_starts() {
    let (all, stages) = under_load(|(redis, hosts), measure| {
        sleep(SECOND);
        hosts[0].agent().end(Signal::SIGKILL);
        hosts[0].await_mode(Local);
        measure();
        hosts[0].start_agent(&["--redis", &redis.url()]);
        hosts[0].await_mode(Leased);
        measure();
    });
    assert_holds_to_its_share(&stages[0], 0);
    let others: Vec<_> = stages[0].iter().filter(|call| call.host != 0).cloned().collect();
    assert_holds_together(&others);
    assert_holds_together(&stages[1]);
    println!("at most {} in a span, under a limit of {LIMIT}", most_in(WINDOW_SPAN, &all));
    assert!(most_in(WINDOW_SPAN, &all) <= LIMIT + SHARE);
}

/// A call that waited for either would never return, since neither runs until the calls are done.
#[test]
fn no_call_waits_for_a_frozen_server_or_agent() {
    let redis = Redis::start();
    let mut hosts = fleet(&redis, 2, &cluster_limit("rate = '1000/h'\nlocal_rate = '30/h'"));
    redis.process.signal(Signal::SIGSTOP);
    hosts[0].agent().signal(Signal::SIGSTOP);
    for host in &hosts {
        host.await_mode(Local);
        assert_eq!(host.admits(100), 30);
    }
    hosts[1].await_log("no answer within");
    redis.process.signal(Signal::SIGCONT);
    hosts[0].agent().signal(Signal::SIGCONT);
    hosts.iter().for_each(|host| eventually("it leases again", || host.admits(1) == 1));
}

#[test]
fn an_agent_stops_on_sigterm_while_its_server_is_frozen() {
    let redis = Redis::start();
    let mut hosts = fleet(&redis, 1, &cluster_limit("rate = '1000/s'"));
    redis.process.signal(Signal::SIGSTOP);
    assert!(hosts[0].agent().end(Signal::SIGTERM).success());
    hosts[0].await_mode(Local);
}
