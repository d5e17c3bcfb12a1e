//! Passwords, TLS and Redis Cluster.

use std::process::Command;

use nix::sys::signal::Signal;
use resilience::ClusterMode::{Leased, Local};
use tempfile::TempDir;

use crate::redis_server::Redis;
use crate::support::*;

fn assert_publishes_and_leases(rules: &str, arguments: &[&str]) -> Host {
    let published = load(rules, arguments);
    assert!(published.status.success(), "{published:?}");
    let mut host = Host::new("");
    host.start_agent(arguments);
    host.await_mode(Leased);
    host
}

#[test]
fn passwords_work_and_are_never_shown() {
    let redis = Redis::with("port $PORT\nrequirepass s3cr3t/@x\nuser ops on >s3cr3t-2 ~* +@all");
    let url = |user: &str| format!("redis://{user}127.0.0.1:{}", redis.port);
    let rules = cluster_limit("rate = '100/s'");
    let mut hosts = Vec::from(
        [":s3cr3t%2F%40x@", "ops:s3cr3t-2@"]
            .map(|user| assert_publishes_and_leases(&rules, &["--redis", &url(user)])),
    );
    for (password, outcome) in [("s3cr3t/@x", "leasing"), ("s3cr3t-wrong", "WRONGPASS")] {
        let mut host = Host::new(&rules);
        let mut command = host.agent_command(&["--redis", &url("")]);
        command.env("RESILIENCE_REDIS_PASSWORD", password);
        host.spawn(command);
        host.await_log(outcome);
        hosts.push(host);
    }
    assert!(hosts[3].is_all(Local));
    let mut shown: String =
        hosts.iter().map(|host| host.log() + &host.request("GET /metrics").1).collect();

    for user in [":s3cr3t-wrong@", ":s3cr3t/@x@", ":s3cr3t#x@", ":s3cr3t@x@"] {
        shown += &failure(load(&rules, &["--redis", &url(user)]));
    }
    // This one repeats the arguments of the command that it does not know.
    let echoing = Redis::with("port $PORT\nrename-command AUTH ''");
    let url = format!("redis://:s3cr3t@127.0.0.1:{}", echoing.port);
    shown += &failure(load(&rules, &["--redis", &url]));
    assert!(!shown.contains("s3cr3t"), "{shown}");
}

#[test]
fn the_manuals_access_list_is_enough() {
    let manual = include_str!("../../../docs/cluster.md");
    let list = manual.lines().find(|line| line.starts_with("~resilience:")).unwrap();
    let redis = Redis::with(&format!("port $PORT\nuser ops on >s3cr3t {list}"));
    let url = format!("redis://ops:s3cr3t@127.0.0.1:{}/3", redis.port);
    let rules = cluster_limit("rate = '100/s'") + &cluster_limit("rate = '1/100ms'\nper = 'key'");
    let host = assert_publishes_and_leases(&rules, &["--redis", &url]);
    // A batch, and in time the snapshot that replaces it.
    let guard = host.engine.guard("api").unwrap();
    eventually("a call passes", || guard.allow_with(&resilience::Call::new().key("ann")).is_ok());
    eventually("a batch is deleted", || {
        redis.run::<String>(&["INFO", "commandstats"]).contains("cmdstat_hdel")
    });
    assert_eq!(redis.run::<Vec<redis::Value>>(&["ACL", "LOG"]).len(), 0, "{}", host.log());
}

#[test]
fn tls_works_and_checks_both_certificates() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let certify = |name: &str, extra: &str| {
        let words = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {extra}"
        );
        let mut openssl = Command::new("openssl");
        let output = openssl.args(words.split_whitespace()).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    certify("ca", "");
    certify("stranger", "");
    let leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    certify("node", &format!("-CA ca.pem -CAkey ca.key {leaf}"));
    let [ca, stranger, cert, key] = ["ca.pem", "stranger.pem", "node.pem", "node.key"].map(path);
    let redis = Redis::with(&format!(
        "port 0\ntls-port $PORT\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}"
    ));
    let (url, rules) =
        (format!("rediss://127.0.0.1:{}", redis.port), cluster_limit("rate = '100/s'"));
    let trusting =
        |ca| ["--redis", &url, "--redis-ca", ca, "--redis-cert", &cert, "--redis-key", &key];

    assert_publishes_and_leases(&rules, &trusting(&ca));
    assert!(failure(load(&rules, &trusting(&stranger))).contains("UnknownIssuer"));
    assert!(failure(load(&rules, &trusting(&ca)[..4])).contains("Redis at 127.0.0.1"));

    let ca_key = path("ca.key");
    let self_signed = Redis::with(&format!(
        "port 0\ntls-port $PORT\ntls-ca-cert-file {ca}\ntls-cert-file {ca}\ntls-key-file {ca_key}"
    ));
    let url = format!("rediss://127.0.0.1:{}", self_signed.port);
    assert!(failure(load(&rules, &["--redis", &url, "--redis-ca", &ca])).contains("CA:FALSE"));
}

#[test]
fn limits_spread_over_a_redis_cluster_and_follow_a_failover() {
    let options = "port $PORT\ncluster-port $BUS\ncluster-enabled yes\n\
        cluster-require-full-coverage no\nuser ops on >s3cr3t ~* +@all";
    let mut nodes = [(); 3].map(|()| Redis::with(options));
    for (node, slots) in nodes.iter().zip([["0", "5460"], ["5461", "10922"], ["10923", "16383"]]) {
        node.run::<()>(&["CLUSTER", "ADDSLOTSRANGE", slots[0], slots[1]]);
        let (port, bus_port) = (nodes[0].port.to_string(), nodes[0].bus_port.to_string());
        node.run::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus_port]);
    }
    eventually("the cluster has formed", || {
        nodes.iter().map(|node| node.run::<String>(&["CLUSTER", "INFO"])).all(|info| {
            info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")
        })
    });
    let (replica, primary) = (Redis::with(options), nodes[0].run::<String>(&["CLUSTER", "MYID"]));
    let (port, bus_port) = (nodes[0].port.to_string(), nodes[0].bus_port.to_string());
    replica.run::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus_port]);
    eventually("the replica knows the cluster", || {
        replica.run::<String>(&["CLUSTER", "INFO"]).contains("cluster_slots_ok:16384")
    });
    replica.run::<()>(&["CLUSTER", "REPLICATE", &primary]);
    // A node that has not heard of the replica when its primary dies never will.
    eventually("the cluster knows the replica", || {
        let replicas = |node: &Redis| node.run::<String>(&["CLUSTER", "NODES"]);
        nodes.iter().all(|node| replicas(node).contains(&format!("slave {primary}")))
    });
    let limit = |index| format!("[[limit]]\nresource = 'r{index}'\nrate = '9/s'\ncluster = true\n");
    let url = format!("redis://ops:s3cr3t@127.0.0.1:{}", nodes[0].port);
    let host =
        assert_publishes_and_leases(&(0..12).map(limit).collect::<String>(), &["--redis", &url]);
    let limits = nodes.each_ref().map(|node| node.run::<Vec<String>>(&["KEYS", "*:limit:*"]).len());
    assert!(limits.iter().sum::<usize>() == 12 && !limits.contains(&0), "{limits:?}");

    nodes[0].process.end(Signal::SIGKILL);
    let local = || {
        let rules = host.engine.stats().unwrap().rules;
        rules.iter().filter(|rule| rule.cluster == Some(Local)).count()
    };
    eventually("that node's limits are local", || local() == limits[0]);
    std::thread::sleep(SECOND);
    eventually("the others go on leasing", || local() == limits[0]);
    // The agent was told of no node but the dead one.
    replica.run::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    host.await_mode(Leased);
}
