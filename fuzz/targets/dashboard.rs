//! The port on which the agent takes the commands of Sentinel's dashboard, on loopback. An input that
//! starts with a digit is an edit: the digit picks the kind of rule, and the rest is the list. Any
//! other is sent as it is. The command has no library, so its modules are built in.
#![no_main]
#![allow(dead_code, reason = "the rest of the command uses the rest of these modules")]

#[path = "../../cli/src/agent"]
mod agent {
    pub mod dashboard;
    mod http;
    mod trouble;

    use trouble::Trouble;
}
mod os {
    pub fn host_name() -> std::ffi::OsString {
        "fuzz".into()
    }
}
#[path = "../../cli/src/text.rs"]
mod text;

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::LazyLock;

use agent::dashboard::{self, DashboardArgs};
use clap::Parser;
use resilience::{Capacities, Engine, Options, RuleSet};

const KINDS: [&str; 5] = [
    "Rules?type=flow",
    "Rules?type=degrade",
    "Rules?type=system",
    "Rules?type=authority",
    "ParamFlowRules",
];

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: DashboardArgs,
}

struct Agent {
    engine: Engine,
    address: SocketAddr,
    /// It takes the heartbeats, and never answers.
    _dashboard: TcpListener,
}

static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
    let dashboard = listen();
    let address = listen().local_addr().unwrap();
    let command = Command::parse_from([
        "agent",
        "--app=fuzz",
        "--allow-edits",
        "--dashboard-from=127.0.0.1",
        &format!("--dashboard={}", dashboard.local_addr().unwrap()),
        &format!("--dashboard-listen={address}"),
    ]);
    let capacities =
        Capacities { resources: 16, rules: 64, keys: 16, permits: 16, ..Capacities::default() };
    let engine = Options::new().capacities(capacities).open().unwrap();
    assert!(engine.guard("search").unwrap().allow());
    dashboard::start(&command.args, &engine).unwrap();
    Agent { engine, address, _dashboard: dashboard }
});

/// The agent may close the connection before it has read all of a bad request.
fn exchange(request: &[u8]) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(AGENT.address).unwrap(), Vec::new());
    _ = stream.write_all(request).and_then(|()| stream.shutdown(Shutdown::Write));
    _ = stream.read_to_end(&mut reply);
    String::from_utf8(reply).unwrap()
}

/// The reply's body, as an error unless the command succeeded.
fn command(path: &str, data: &[u8]) -> Result<String, String> {
    let body = format!("data={}", form_urlencoded::byte_serialize(data).collect::<String>());
    let request = format!("POST /{path} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let reply = exchange(request.as_bytes());
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    if head.starts_with("HTTP/1.1 200") { Ok(body.into()) } else { Err(body.into()) }
}

/// A refused list changes nothing. An accepted one can be shown, and saved again as it was shown.
fn edit(kind: &str, list: &[u8]) {
    let (set, get) = (format!("set{kind}"), format!("get{kind}"));
    if command(&set, list).is_err() {
        return assert_eq!(AGENT.engine.rules(None).unwrap(), []);
    }
    let shown = command(&get, b"").unwrap();
    command(&set, shown.as_bytes()).unwrap();
    assert_eq!(command(&get, b"").unwrap(), shown);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match bytes {
        [digit @ b'0'..=b'4', list @ ..] => edit(KINDS[usize::from(digit - b'0')], list),
        request => assert!(!exchange(request).starts_with("HTTP/1.1 5")),
    }
    for source in AGENT.engine.sources().unwrap() {
        AGENT.engine.load_rules(&source, &RuleSet::default()).unwrap();
    }
});
