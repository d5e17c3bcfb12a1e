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

    /// Waits until calls are refused for most of an hour. None may be admitted meanwhile.
    pub fn await_exhaustion(&self) {
        eventually("the retry time is the window's", || {
            let error = self.engine.guard("api").unwrap().enter().unwrap_err();
            error.rejected().unwrap().retry_after().is_some_and(|after| after > 3_500 * SECOND)
        });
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

/// Hosts whose agents are leasing.
pub fn fleet(redis: &Redis, hosts: usize, rules: &str) -> Vec<Host> {
    let mut fleet: Vec<_> = (0..hosts).map(|_| Host::new(rules)).collect();
    fleet.iter_mut().for_each(|host| host.start_agent(&["--redis", &redis.url()]));
    fleet.iter().for_each(|host| host.await_mode(ClusterMode::Leased));
    fleet
}
