//! Limits that hold across hosts, as this host's agent sees them. Nothing here uses the network.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::time::Duration;

use resilience_core::engine::{
    AGE_MARKS, AgeMark, ClusterReport, Engine as Core, Platform, ResourceId,
};
use resilience_core::{Key, KeyChange, REPORT_INTERVAL_NS, Renewal};
use serde_json::json;

use crate::compile::{self, WriteLock};
use crate::instance::Instance;
use crate::instance::Process;
use crate::rules::{Kind, Limit, Origins, Per, Rate, Target};
use crate::{Engine, Error, os};

/// What a cluster limit is holding this host to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterMode {
    /// The fleet's limit, through the agent.
    Leased,
    /// Its local rate: the agent or its server is away, or there has never been one.
    Local,
}

impl ClusterMode {
    /// The mode as statistics spell it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Leased => "leased",
            Self::Local => "local",
        }
    }
}

/// A rule with `cluster = true`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterLimit {
    /// The rule's name.
    pub name: String,
    /// Stands for the rule on every host, and through changes to its rate. It ends in a colon and
    /// the rule's position in its group, which the agent replaces with the fleet's.
    pub key: String,
    /// For a rule with no name, the rest of the key, which alike rules share.
    pub group: Option<String>,
    /// The rate of all hosts together.
    pub rate: Rate,
    /// The tokens that it holds, if it is a token bucket and not a window.
    pub burst: Option<u64>,
    /// Whether each key or origin has an allowance of its own.
    pub is_keyed: bool,
    /// By the keys' names.
    overrides: HashMap<u64, Allowance>,
    memory_ns: u64,
    rule: u32,
    /// One of its resources, which lasts for as long as a rule names it.
    resource: ResourceId,
}

/// A key's [name](Key::fleet_name), what has happened to it, and the cost concerned.
pub type KeyReport = (u64, KeyChange, u64);

/// What a cluster limit allows one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    /// The key's rate.
    pub rate: Rate,
    /// The tokens that it holds, if it is a token bucket and not a window.
    pub burst: Option<u64>,
}

impl Allowance {
    fn of(limit: &Limit, rate: Rate, own_burst: Option<u64>) -> Self {
        let is_bucket = !limit.is_window() || own_burst.is_some();
        Self { rate, burst: is_bucket.then(|| limit.burst_at(rate, own_burst)) }
    }

    fn memory_ns(self) -> u64 {
        let tokens = u128::from(self.burst.unwrap_or(self.rate.count));
        (self.rate.period.as_nanos() * tokens / u128::from(self.rate.count.max(1))) as u64
    }
}

impl ClusterLimit {
    /// The allowance of the key with this [name](Key::fleet_name).
    pub fn allowance(&self, key: u64) -> Allowance {
        self.overrides
            .get(&key)
            .copied()
            .unwrap_or(Allowance { rate: self.rate, burst: self.burst })
    }

    /// The longest that a whole allowance takes to come back.
    pub const fn memory_ns(&self) -> u64 {
        self.memory_ns
    }
}

/// The right to feed an engine's cluster limits, which one holder has at a time.
#[derive(Debug)]
pub struct Leases {
    engine: Engine,
    claim: u64,
}

impl Instance {
    /// What `owner` writes to become the agent. Its word changes when its number goes to another process.
    fn claim_of(&self, owner: u16) -> Option<u64> {
        // Relaxed: its holder wrote it before the claim, and a stale value only refuses a newcomer once more.
        let word = self.tables().owners.get(usize::from(owner).checked_sub(1)?)?.load(Relaxed);
        Some(word & !u64::from(u32::MAX) | u64::from(owner))
    }

    fn is_claim_held(&self, claim: u64) -> bool {
        let is_alive =
            |owner| self.process().is_ok_and(|it| it.owner() == owner || it.is_alive(owner));
        self.claim_of(claim as u16) == Some(claim) && is_alive(claim as u16)
    }

    pub(crate) fn has_agent(&self) -> bool {
        // Relaxed: an agent that is missed has only just started, and then loads its rules itself.
        self.is_claim_held(self.tables().control.agent.load(Relaxed))
    }
}

impl Engine {
    /// Becomes the engine's agent, until the result is dropped or this process ends.
    pub fn leases(&self) -> Result<Leases, Error> {
        let (process, tables) = (self.0.process()?, self.0.tables());
        let claim = self.0.claim_of(process.owner()).ok_or_else(|| self.0.unreadable())?;
        let is_held = |seen: u64| self.0.is_claim_held(seen);
        // AcqRel pairs with the last holder's giving up.
        let agent = tables.control.agent;
        if agent.fetch_update(AcqRel, Acquire, |seen| (!is_held(seen)).then_some(claim)).is_err() {
            return Err(Error::Conflict("another agent already leases for this segment".into()));
        }
        // Relaxed: only the agent uses it.
        if tables.control.host_id.load(Relaxed) == 0 {
            tables.control.host_id.store(os::random() | 1, Relaxed);
        }
        Ok(Leases { engine: self.clone(), claim })
    }
}

impl Leases {
    /// Tells this engine from the others of a fleet, whichever process is its agent.
    pub fn host_id(&self) -> u64 {
        // Relaxed: only the agent uses it.
        self.engine.0.tables().control.host_id.load(Relaxed)
    }

    /// The cluster limits now in force. [`Error::Busy`] if a reload comes between.
    pub fn limits(&self) -> Result<Vec<ClusterLimit>, Error> {
        let (mut limits, mut ranks) = (Vec::new(), HashMap::<String, usize>::new());
        for source in &self.engine.0.current_catalogue()?.sources {
            for entry in &source.entries {
                let (Kind::Limit(limit), Target::Resources(resources)) =
                    (&entry.rule.kind, &entry.rule.target)
                else {
                    continue;
                };
                let mut resources: Vec<&String> = resources.iter().collect();
                resources.sort_unstable();
                let Some(&resource) = resources.first().filter(|_| limit.cluster) else { continue };
                let resource =
                    compile::find(self.engine.0.tables(), resource).ok_or(Error::Busy)?;
                let origin = match &limit.scope.origins {
                    Origins::Only(origin) => Some(origin),
                    Origins::All | Origins::Others => None,
                };
                let identity = match &entry.rule.name {
                    Some(name) => json!([source.text.name, name]),
                    None => json!([source.text.name, resources, origin, limit.scope.entrance]),
                };
                let kind = if limit.is_window() { "window" } else { "bucket" };
                let likeness = match (limit.scope.per, limit.scope.is_divided()) {
                    (Some(Per::Key(position)), _) => format!("key{position}:{identity}"),
                    (_, true) => format!("origin:{identity}"),
                    (_, false) => format!("{kind}:{identity}"),
                };
                let own = Allowance::of(limit, limit.rate, None);
                let overrides: HashMap<_, _> = (limit.overrides.iter())
                    .filter_map(|it| {
                        let name = Key::from(&*it.key).fleet_name()?;
                        Some((name, Allowance::of(limit, it.rate, it.burst)))
                    })
                    .collect();
                let rank = ranks.entry(likeness.clone()).and_modify(|rank| *rank += 1).or_default();
                limits.push(ClusterLimit {
                    name: entry.name.clone(),
                    key: format!("{likeness}:{rank}"),
                    group: entry.rule.name.is_none().then_some(likeness),
                    rate: limit.rate,
                    burst: own.burst,
                    is_keyed: limit.scope.is_divided(),
                    memory_ns: overrides
                        .values()
                        .fold(own.memory_ns(), |most, it| most.max(it.memory_ns())),
                    overrides,
                    rule: entry.id,
                    resource,
                });
            }
        }
        Ok(limits)
    }

    /// Where a limit stands at `now_ns`. `None` if a reload has just changed it, or the engine has
    /// no permit to spare.
    pub fn report(&self, limit: &ClusterLimit, now_ns: u64) -> Option<ClusterReport> {
        self.with_rule(limit, |core, (id, rule), process| {
            core.report_lease(id, rule, now_ns, process)
        })
    }

    /// The ages of the calls that a limit's local limit counts, if that is a window.
    pub fn local_ages(&self, limit: &ClusterLimit, now_ns: u64) -> Option<[AgeMark; AGE_MARKS]> {
        self.with_rule(limit, |core, (id, rule), process| {
            core.local_ages(id, rule, now_ns, process)
        })
    }

    /// Applies the server's answer to the last report. If it cannot, the next report puts the
    /// server right.
    pub fn renew(&self, limit: &ClusterLimit, renewal: Renewal) {
        let is_renewed = self.with_rule(limit, |core, (id, rule), process| {
            Some(core.renew_lease(id, rule, renewal, process))
        });
        if is_renewed == Some(true) {
            // Relaxed: it is a hint, and guards no other word.
            self.engine.0.tables().control.hosts.store(renewal.hosts.into(), Relaxed);
        }
    }

    fn with_rule<T>(
        &self,
        limit: &ClusterLimit,
        act: impl FnOnce(&Core<'_>, (ResourceId, u32), &Process<'_>) -> Option<T>,
    ) -> Option<T> {
        let instance = &self.engine.0;
        act(instance.core(), (limit.resource, limit.rule), &instance.process().ok()?)
    }

    /// Takes what has happened to a keyed limit's keys since the last time, and tells whether that
    /// is all. `None` where [`report`](Self::report) would give that.
    pub fn collect(&self, limit: &ClusterLimit) -> Option<(Vec<KeyReport>, bool)> {
        let (mut changes, turn) = (Vec::new(), self.engine.now_ns() / REPORT_INTERVAL_NS);
        let is_whole = self.with_rule(limit, |core, rule, process| {
            core.collect_shared(rule, turn, process, |note| {
                changes.push((note.key, note.change, note.amount.into()));
            })
        })?;
        Some((changes, is_whole))
    }

    /// The cost that counts against each key on this host. There are fewer counts than keys where
    /// [`report`](Self::report) would give `None`.
    pub fn counts_of(&self, limit: &ClusterLimit, keys: &[u64]) -> Vec<u64> {
        let (mut counts, now_ns) = (Vec::with_capacity(keys.len()), self.engine.now_ns());
        self.with_rule(limit, |core, rule, process| {
            core.shared_counts(rule, keys, now_ns, process, |count| counts.push(count))
        });
        counts
    }

    /// Adds a change to that cost for each key, and returns how many it made before any reload.
    pub fn change_counts(&self, limit: &ClusterLimit, changes: &[(u64, i64)]) -> usize {
        let now_ns = self.engine.now_ns();
        let made = self.with_rule(limit, |core, rule, process| {
            Some(core.change_shared_counts(rule, changes, now_ns, process))
        });
        made.unwrap_or(0)
    }

    /// Notes that another host reset a key `age_ns` ago, so that earlier calls here get no refund.
    pub fn note_reset(&self, limit: &ClusterLimit, key: u64, age_ns: u64) {
        let reset_ns = self.engine.now_ns().saturating_sub(age_ns);
        self.with_rule(limit, |core, rule, process| {
            core.note_shared_reset(rule, key, reset_ns, process)
        });
    }

    /// Lets keys have their whole allowance: their counts are now the fleet's.
    pub fn end_start(&self, limit: &ClusterLimit) {
        self.with_rule(limit, |core, rule, process| {
            core.with_outbox(rule, process, |outbox| outbox.end_start())
        });
    }

    /// Makes statistics show a keyed limit as [`Leased`](ClusterMode::Leased) until then.
    pub fn set_heard(&self, limit: &ClusterLimit, until_ns: u64) {
        self.with_rule(limit, |core, rule, process| {
            core.with_outbox(rule, process, |outbox| outbox.set_heard(until_ns))
        });
    }

    /// Sizes each local limit for the hosts of its last renewal. It counts as a reload, and gives
    /// [`Error::Busy`] at once if another process is writing.
    pub fn resize_local_limits(&self) -> Result<(), Error> {
        WriteLock::take(&self.engine.0, Duration::ZERO)?.replan()
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        // AcqRel pairs with the next holder's claim. An error means that the engine is closed.
        let agent = self.engine.0.tables().control.agent;
        let _ = agent.compare_exchange(self.claim, 0, AcqRel, Acquire);
    }
}
