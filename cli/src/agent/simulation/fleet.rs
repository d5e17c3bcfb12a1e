//! Hosts, their agents and the network between them and the server, a millisecond at a time.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use resilience::primitives::limits::MILLISECOND_NS;
use resilience::{Capacities, Engine, Guard, ManualClock, Options, RuleSet};
use tempfile::TempDir;

use super::server::TimedRedis;
use crate::agent::exchange::{Answer, Party};
use crate::agent::keys::KeySharer;
use crate::agent::lease::Leaser;
use crate::fleet::{Request, TIMEOUT};

const TIMEOUT_MS: u64 = TIMEOUT.as_millis() as u64;

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (bits ^ bits >> 31) % bound
    }
}

enum Stage {
    Pausing,
    Sending(Vec<Request>),
    Answering(Vec<Answer>),
}

struct Running {
    party: Box<dyn Party>,
    stage: Stage,
    next_ms: u64,
}

pub struct Host {
    pub engine: Engine,
    pub guard: Guard,
    parties: Vec<Running>,
}

pub struct Fleet {
    pub hosts: Vec<Host>,
    pub redis: TimedRedis,
    pub now_ms: u64,
    /// The shortest and the longest time for a message, each way.
    pub delay_ms: [u64; 2],
    /// The share of messages that are lost.
    pub loss_percent: u64,
    /// The scripts that the server has run.
    pub runs: u64,
    pub random: Random,
    /// Of the hosts that are added from now on.
    pub capacities: Capacities,
    rules: String,
    clock: ManualClock,
    folder: TempDir,
}

pub fn cluster_limit(settings: &str) -> String {
    format!("[[limit]]\nresource = 'api'\ncluster = true\n{settings}\n")
}

impl Fleet {
    /// Hosts whose agents have had a second to count each other.
    pub fn new(hosts: usize, rules: &str) -> Self {
        let mut fleet = Self {
            hosts: Vec::new(),
            redis: TimedRedis::start(),
            now_ms: 0,
            delay_ms: [0, 1],
            loss_percent: 0,
            runs: 0,
            random: Random(1),
            capacities: Capacities::default(),
            rules: rules.to_owned(),
            clock: ManualClock::new(),
            folder: TempDir::new().unwrap(),
        };
        for _ in 0..hosts {
            let host = fleet.add_host();
            fleet.start_agent(host);
        }
        fleet.idle(1000);
        fleet
    }

    /// A host whose service has started, and whose agent has not.
    pub fn add_host(&mut self) -> usize {
        let place = self.hosts.len();
        let options = Options::new().shared(self.folder.path().join(place.to_string()));
        let options = options.rules(RuleSet::from_text(&self.rules).unwrap());
        let engine = options.capacities(self.capacities).clock(self.clock.clone()).open().unwrap();
        self.hosts.push(Host { guard: engine.guard("api").unwrap(), engine, parties: Vec::new() });
        place
    }

    pub fn start_agent(&mut self, host: usize) {
        let engine = &self.hosts[host].engine;
        let (leases, seed) = (Arc::new(engine.leases().unwrap()), self.random.below(u64::MAX));
        let parties: [Box<dyn Party>; _] = [
            Box::new(Leaser::new(engine.clone(), leases.clone(), seed)),
            Box::new(KeySharer::new(engine.clone(), leases, seed)),
        ];
        let running = parties.map(|party| Running { party, stage: Stage::Pausing, next_ms: 0 });
        self.hosts[host].parties = running.into();
    }

    pub fn kill_agent(&mut self, host: usize) {
        self.hosts[host].parties.clear();
    }

    /// Runs `meanwhile` while a host's agent stands still, with all that it remembers.
    pub fn freeze_agent(&mut self, host: usize, meanwhile: impl FnOnce(&mut Self)) {
        let parties = std::mem::take(&mut self.hosts[host].parties);
        meanwhile(self);
        self.hosts[host].parties = parties;
    }

    pub fn stop_agent(&mut self, host: usize) {
        for mut running in std::mem::take(&mut self.hosts[host].parties) {
            self.serve(&running.party.farewell());
        }
    }

    fn serve(&mut self, requests: &[Request]) -> Vec<Answer> {
        self.runs += requests.len() as u64;
        let now_ns = self.now_ms * MILLISECOND_NS;
        let run =
            |it: &Request| Ok(self.redis.run(&it.script.source, &it.name, &it.arguments, now_ns));
        requests.iter().map(run).collect()
    }

    /// The next stage, once a message has arrived or its exchange has timed out.
    fn carry(&mut self, count: usize, arrived: Stage) -> (Stage, u64) {
        if self.random.below(100) < self.loss_percent {
            let failures = (0..count).map(|_| Err(anyhow!("no answer")));
            return (Stage::Answering(failures.collect()), TIMEOUT_MS);
        }
        let [least_ms, most_ms] = self.delay_ms;
        (arrived, least_ms + self.random.below(most_ms - least_ms + 1))
    }

    fn advance(&mut self, running: &mut Running) {
        while running.next_ms <= self.now_ms {
            let (stage, after_ms) = match std::mem::replace(&mut running.stage, Stage::Pausing) {
                Stage::Pausing => match running.party.requests() {
                    requests if requests.is_empty() => (Stage::Answering(Vec::new()), 0),
                    requests => self.carry(requests.len(), Stage::Sending(requests)),
                },
                Stage::Sending(requests) => {
                    let answers = self.serve(&requests);
                    self.carry(requests.len(), Stage::Answering(answers))
                }
                Stage::Answering(answers) => {
                    running.party.receive(answers);
                    (Stage::Pausing, running.party.pause_ns().div_ceil(MILLISECOND_NS).max(1))
                }
            };
            (running.stage, running.next_ms) = (stage, self.now_ms + after_ms);
        }
    }

    /// Lets `span_ms` pass, with `each_ms` called in each millisecond.
    pub fn run(&mut self, span_ms: u64, mut each_ms: impl FnMut(&mut Self)) {
        for _ in 0..span_ms {
            for host in 0..self.hosts.len() {
                let mut parties = std::mem::take(&mut self.hosts[host].parties);
                parties.iter_mut().for_each(|running| self.advance(running));
                self.hosts[host].parties = parties;
            }
            each_ms(self);
            self.now_ms += 1;
            self.clock.set(Duration::from_millis(self.now_ms));
        }
    }

    pub fn idle(&mut self, span_ms: u64) {
        self.run(span_ms, |_| {});
    }

    /// How many of `calls` made at once are admitted.
    pub fn admits(&self, host: usize, calls: u64) -> usize {
        (0..calls).filter(|_| self.hosts[host].guard.allow()).count()
    }

    /// Offers each host its calls a second, evenly, and adds those that are admitted to `log`.
    pub fn offer_now(&self, per_second: &[u64], log: &mut Log) {
        for (host, rate) in per_second.iter().enumerate() {
            let due = |ms: u64| (ms + 7 * host as u64) * rate / 1000;
            let admitted = self.admits(host, due(self.now_ms + 1) - due(self.now_ms));
            log.0.extend(std::iter::repeat_n((self.now_ms, host), admitted));
        }
    }

    pub fn offer(&mut self, span_ms: u64, per_second: &[u64]) -> Log {
        let mut log = Log::default();
        self.run(span_ms, |fleet| fleet.offer_now(per_second, &mut log));
        log
    }
}

/// The time and the host of each admitted call.
#[derive(Default)]
pub struct Log(pub Vec<(u64, usize)>);

impl Log {
    pub fn total(&self) -> usize {
        self.0.len()
    }

    pub fn of(&self, host: usize) -> usize {
        self.0.iter().filter(|(_, by)| *by == host).count()
    }

    pub fn most_in(&self, span_ms: u64) -> usize {
        let mut times: Vec<u64> = self.0.iter().map(|(at_ms, _)| *at_ms).collect();
        times.sort_unstable();
        let from = |first: usize| times[first..].partition_point(|at| *at < times[first] + span_ms);
        (0..times.len()).map(from).max().unwrap_or(0)
    }
}
