//! Clients that would hold up the agent's HTTP server.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::support::*;

fn scrapes(host: &Host) -> bool {
    host.request("GET /metrics").0.starts_with("HTTP/1.1 200")
}

#[test]
fn idle_connections_cannot_use_up_the_descriptors() {
    // One limit is above the server's bound on connections, and one below.
    for descriptors in [200, 48] {
        let mut host = Host::new("");
        let agent = host.agent_command(&[]);
        let mut limited = Command::new("prlimit");
        limited.arg(format!("--nofile={descriptors}")).arg(agent.get_program());
        limited.args(agent.get_args());
        host.spawn(limited);
        let idle: Vec<_> = (0..250).map(|_| TcpStream::connect(host.address()).unwrap()).collect();
        assert!(scrapes(&host));
        drop(idle);
        assert!(scrapes(&host));
    }
}

#[test]
fn readers_that_stall_hold_up_nobody() {
    let mut host = Host::new("");
    // The page must be more than the sockets' buffers hold.
    for resource in 0..500 {
        host.engine.guard(&format!("{resource:0>500}")).unwrap().allow();
    }
    host.start_agent(&[]);
    let stall = |_| {
        let mut stream = TcpStream::connect(host.address()).unwrap();
        stream.set_read_timeout(Some(30 * SECOND)).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
        stream.read_exact(&mut [0]).unwrap();
        stream
    };
    let _stalled: Vec<_> = (0..5).map(stall).collect();
    let (_, page) = host.request("GET /metrics");
    assert!(page.len() > 6 << 20, "{}", page.len());
}

#[test]
fn a_request_that_never_ends_is_cut_off() {
    let mut host = Host::new("");
    host.start_agent(&[]);
    let mut stream = TcpStream::connect(host.address()).unwrap();
    stream.set_read_timeout(Some(50 * SECOND)).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost:").unwrap();
    stream.read_to_end(&mut Vec::new()).unwrap();
    assert!(scrapes(&host));
}
