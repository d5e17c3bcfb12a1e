//! Hosts with their agents, and traffic for them.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use resilience::{ClusterMode, Engine, Options, RuleSet};
use tempfile::TempDir;

use crate::redis_server::Redis;

pub const SECOND: Duration = Duration::from_secs(1);

#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + 30 * SECOND;
    while !is_so() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(10));
    }
}

/// A child process, which is killed when its test ends.
pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    pub fn end(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.0.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub fn resilience() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_resilience"));
    command.env_remove("RESILIENCE_SHARED").env_remove("RESILIENCE_REDIS_PASSWORD");
    command
}

/// Runs `resilience load` on a file that holds `rules`.
pub fn load(rules: &str, arguments: &[&str]) -> Output {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("rules.toml"), rules).unwrap();
    resilience().args(["load", "rules.toml"]).args(arguments).current_dir(&folder).output().unwrap()
}

#[track_caller]
pub fn failure(output: Output) -> String {
    assert!(!output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

pub fn cluster_limit(settings: &str) -> String {
    format!("[[limit]]\nresource = 'api'\ncluster = true\n{settings}\n")
}

/// A segment, and this process as the service that uses it.
pub struct Host {
    pub engine: Engine,
    agent: Option<Running>,
    pub folder: TempDir,
}

impl Host {
    pub fn new(rules: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let engine = Options::new().shared(folder.path().join("segment")).open().unwrap();
        if !rules.is_empty() {
            engine.load_rules("default", &RuleSet::from_text(rules).unwrap()).unwrap();
        }
        Self { engine, agent: None, folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn agent_command(&self, arguments: &[&str]) -> Command {
        let mut command = resilience();
        command.args(["agent", "--listen", "0", "--shared"]).arg(self.path("segment"));
        command.args(arguments);
        command
    }

    pub fn spawn(&mut self, mut command: Command) {
        let child = command.stderr(File::create(self.path("log")).unwrap()).spawn().unwrap();
        self.agent = Some(Running(child));
        self.await_log("/metrics\n");
    }

    pub fn start_agent(&mut self, arguments: &[&str]) {
        self.spawn(self.agent_command(arguments));
    }

    pub fn agent(&mut self) -> &mut Running {
        self.agent.as_mut().unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("the agent logs {text:?}"), || self.log().contains(text));
    }

    pub fn address(&self) -> String {
        let log = self.log();
        log.split_once("serving http://").unwrap().1.split('/').next().unwrap().to_owned()
    }

    /// The head and the body of the agent's answer.
    pub fn request(&self, method_and_path: &str) -> (String, String) {
        let (mut stream, mut answer) = (TcpStream::connect(self.address()).unwrap(), String::new());
        write!(stream, "{method_and_path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n")
            .unwrap();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head.to_owned(), body.to_owned())
    }

    pub fn is_all(&self, mode: ClusterMode) -> bool {
        let rules = self.engine.stats().unwrap().rules;
        !rules.is_empty() && rules.iter().all(|rule| rule.cluster == Some(mode))
    }

    #[track_caller]
    pub fn await_mode(&self, mode: ClusterMode) {
        eventually(&format!("every limit is {mode:?}"), || self.is_all(mode));
    }

    /// How many of `calls` made at once are admitted.
    pub fn admits(&self, calls: usize) -> usize {
        let guard = self.engine.guard("api").unwrap();
        (0..calls).filter(|_| guard.allow()).count()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() && self.agent.is_some() {
            eprintln!("the agent's log:\n{}", self.log());
        }
    }
}

/// Hosts whose agents are leasing, and have had time to count each other.
pub fn fleet(redis: &Redis, hosts: usize, rules: &str) -> Vec<Host> {
    let mut fleet: Vec<_> = (0..hosts).map(|_| Host::new(rules)).collect();
    fleet.iter_mut().for_each(|host| host.start_agent(&["--redis", &redis.url()]));
    fleet.iter().for_each(|host| host.await_mode(ClusterMode::Leased));
    sleep(SECOND);
    fleet
}

/// An admitted call. It was decided at some moment between the two times.
#[derive(Clone)]
pub struct Admitted {
    pub host: usize,
    pub began: Duration,
    pub ended: Duration,
}

/// Offers each engine its calls a second, evenly, until `goes_on` says no.
pub fn offer(demand: &[(Engine, u64)], mut goes_on: impl FnMut(Duration) -> bool) -> Vec<Admitted> {
    let guards: Vec<_> = demand.iter().map(|(engine, _)| engine.guard("api").unwrap()).collect();
    let (start, mut offered, mut admitted) = (Instant::now(), vec![0; demand.len()], Vec::new());
    while goes_on(start.elapsed()) {
        for (host, (_, per_second)) in demand.iter().enumerate() {
            let due = (start.elapsed().as_secs_f64() * *per_second as f64) as u64;
            for _ in std::mem::replace(&mut offered[host], due)..due {
                let began = start.elapsed();
                match guards[host].enter() {
                    Ok(permit) => {
                        assert_eq!(permit.wait(), Duration::ZERO);
                        permit.succeed();
                        admitted.push(Admitted { host, began, ended: start.elapsed() });
                    }
                    Err(error) => assert!(error.rejected().is_some(), "{error}"),
                }
            }
        }
        sleep(Duration::from_millis(2));
    }
    admitted
}

pub fn demand(hosts: &[Host], per_second: &[u64]) -> Vec<(Engine, u64)> {
    hosts.iter().map(|host| host.engine.clone()).zip(per_second.iter().copied()).collect()
}

/// The most calls that certainly fell within one span.
pub fn most_in<'a>(span: Duration, calls: impl IntoIterator<Item = &'a Admitted>) -> usize {
    let calls: Vec<_> = calls.into_iter().collect();
    let from = |first: usize| {
        calls[first..].partition_point(|call| call.ended < calls[first].began + span)
    };
    (0..calls.len()).map(from).max().unwrap_or(0)
}

pub fn by_host(calls: &[Admitted], hosts: usize) -> Vec<usize> {
    (0..hosts).map(|host| calls.iter().filter(|call| call.host == host).count()).collect()
}
