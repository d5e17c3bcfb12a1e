//! Limits that hold across hosts, as this host's agent sees them. Nothing here uses the network.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::time::Duration;

use resilience_core::Renewal;
use resilience_core::engine::{ClusterReport, Platform};
use serde_json::json;

use crate::compile::{self, WriteLock};
use crate::rules::{Kind, Origins, Rate, Target};
use crate::{Engine, Error, os};

/// What a cluster limit is holding this host to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterMode {
    /// The tokens that the agent leases from the fleet's limit.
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
    /// Stands for the rule on every host, and through changes to its rate.
    pub key: String,
    /// The rate of all hosts together.
    pub rate: Rate,
    /// The tokens that it holds, if it is a token bucket and not a window.
    pub burst: Option<u64>,
    rule: u32,
    resource: String,
}

/// The right to feed an engine's cluster limits, which one holder has at a time.
#[derive(Debug)]
pub struct Leases {
    engine: Engine,
    claim: u64,
}

impl Engine {
    /// Becomes the engine's agent, until the result is dropped or this process ends.
    pub fn leases(&self) -> Result<Leases, Error> {
        let (process, tables) = (self.0.process()?, self.0.tables());
        // An owner's word changes when its number goes to another process. Relaxed: its holder
        // wrote it before the claim, and a stale value only refuses a newcomer once more.
        let claim_of = |owner: u16| {
            let word = tables.owners.get(usize::from(owner).checked_sub(1)?)?.load(Relaxed);
            Some(word & !u64::from(u32::MAX) | u64::from(owner))
        };
        let claim = claim_of(process.owner()).ok_or_else(|| self.0.unreadable())?;
        let is_held = |seen: u64| {
            seen == claim || claim_of(seen as u16) == Some(seen) && process.is_alive(seen as u16)
        };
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

    /// The cluster limits now in force.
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
                let origin = match &limit.scope.origins {
                    Origins::Only(origin) => Some(origin),
                    Origins::All | Origins::Others => None,
                };
                let identity = match &entry.rule.name {
                    Some(name) => json!([source.text.name, name]),
                    None => json!([source.text.name, resources, origin, limit.scope.entrance]),
                };
                let kind = if limit.is_window() { "window" } else { "bucket" };
                let likeness = format!("{kind}:{identity}");
                let rank = ranks.entry(likeness.clone()).and_modify(|rank| *rank += 1).or_default();
                limits.push(ClusterLimit {
                    name: entry.name.clone(),
                    key: format!("{likeness}:{rank}"),
                    rate: limit.rate,
                    burst: (!limit.is_window()).then(|| limit.burst_at(limit.rate, None)),
                    rule: entry.id,
                    resource: resource.clone(),
                });
            }
        }
        Ok(limits)
    }

    /// Where a limit stands at `now_ns`. `None` if a reload has just changed it, or the engine has
    /// no permit to spare.
    pub fn report(&self, limit: &ClusterLimit, now_ns: u64) -> Option<ClusterReport> {
        let instance = &self.engine.0;
        let id = compile::find(instance.tables(), &limit.resource)?;
        instance.core().report_lease(id, limit.rule, now_ns, &instance.process().ok()?)
    }

    /// Applies the server's answer to the last report. If it cannot, the next report puts the
    /// server right.
    pub fn renew(&self, limit: &ClusterLimit, renewal: Renewal) {
        let instance = &self.engine.0;
        if let Some(id) = compile::find(instance.tables(), &limit.resource)
            && let Ok(process) = instance.process()
            && instance.core().renew_lease(id, limit.rule, renewal, &process)
        {
            // Relaxed: it is a hint, and guards no other word.
            instance.tables().control.hosts.store(renewal.hosts.into(), Relaxed);
        }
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
