//! Losing the server or an agent.

use nix::sys::signal::Signal;
use resilience::ClusterMode::{Leased, Local};

use crate::redis_server::Redis;
use crate::support::*;

#[test]
fn a_host_is_local_while_redis_or_its_agent_is_dead_and_rejoins_when_it_is_back() {
    let mut redis = Redis::start();
    let mut host = fleet(&redis, 1, &cluster_limit("rate = '100/s'")).remove(0);
    let shows = |host: &Host, value: u8| {
        let line = "resilience_cluster_leased{source=\"default\",rule=\"limit:api\"}";
        eventually("the metric follows", || {
            host.request("GET /metrics").1.contains(&format!("{line} {value}\n"))
        });
    };
    redis.process.end(Signal::SIGKILL);
    shows(&host, 0);
    host.await_log("falls back on its local rate");
    redis.restart();
    shows(&host, 1);
    host.agent().end(Signal::SIGKILL);
    host.await_mode(Local);
    host.start_agent(&["--redis", &redis.url()]);
    host.await_mode(Leased);
}

#[test]
fn a_host_is_local_while_redis_is_full_or_a_replica_and_then_connects_again() {
    let (redis, primary) = (Redis::start(), Redis::start());
    let host = fleet(&redis, 1, &cluster_limit("rate = '100/s'")).remove(0);
    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    host.await_log("OOM");
    host.await_mode(Local);
    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    host.await_mode(Leased);

    let newest_lessee = || {
        let clients = redis.run::<String>(&["CLIENT", "LIST"]);
        let lessees = clients.lines().filter(|client| client.contains("cmd=eval"));
        lessees.map(|client| client.split(' ').next().unwrap().to_owned()).next_back()
    };
    let before = newest_lessee();
    redis.run::<()>(&["REPLICAOF", "127.0.0.1", &primary.port.to_string()]);
    host.await_mode(Local);
    redis.run::<()>(&["REPLICAOF", "NO", "ONE"]);
    host.await_mode(Leased);
    assert_ne!(newest_lessee(), before);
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
