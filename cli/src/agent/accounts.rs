//! What a party keeps for each of its limits, in step with the rules and with the fleet's keys.

use std::collections::{BTreeMap, HashMap};

use resilience::primitives::limits::{MILLISECOND_NS, SECOND_NS};
use resilience::{ClusterLimit, Engine, Error, Leases};

use super::Trouble;
use super::exchange::Answer;
use crate::fleet::Request;
use crate::fleet::positions::{self, Record};

/// Between the checks of a record that a new agent would write in the same way.
const RENEW_NS: u64 = 10 * SECOND_NS;
/// Between those of any other, so that it is soon back on a server that has lost it.
const RETRY_NS: u64 = 250 * MILLISECOND_NS;
/// How long a new agent leaves for that, before it takes the order of its file.
const RESTORE_NS: u64 = SECOND_NS;

/// Limits that are alike and have no name.
#[derive(Default)]
struct Group {
    /// Their places among the accounts.
    members: Vec<usize>,
    record: Record,
    /// The record that the server last had. Empty if it has had none.
    stored: Vec<u8>,
    may_create: bool,
    /// The server has accepted these positions.
    is_agreed: bool,
    ask_at_ns: u64,
    trouble: Trouble,
}

impl Group {
    fn limits<'a, A>(&self, all: &'a [(ClusterLimit, A)]) -> Vec<&'a ClusterLimit> {
        self.members.iter().map(|at| &all[*at].0).collect()
    }

    /// Takes `record` for its own, and gives its limits their keys.
    fn adopt<A>(&mut self, name: &str, record: Record, all: &mut [(ClusterLimit, A)]) {
        self.is_agreed &= record.positions().eq(self.record.positions());
        for (at, (position, _)) in self.members.iter().zip(record.positions()) {
            all[*at].0.key = format!("{name}:{position}");
        }
        self.record = record;
    }

    /// Takes the record that the server has, and says how soon to ask again.
    fn read<A>(&mut self, name: &str, stored: Vec<u8>, all: &mut [(ClusterLimit, A)]) -> u64 {
        self.may_create = true;
        if stored.is_empty() {
            return RESTORE_NS;
        }
        self.adopt(name, Record::decode(&stored).after(&self.limits(all)), all);
        let is_stored = stored == self.record.encode();
        (self.stored, self.is_agreed) = (stored, self.is_agreed || is_stored);
        let is_in_order = self.record.positions().enumerate().all(|(at, it)| at == it.0);
        match (self.is_agreed, is_stored && is_in_order) {
            (false, _) => 0,
            (true, false) => RETRY_NS,
            (true, true) => RENEW_NS,
        }
    }
}

#[derive(Default)]
pub struct Accounts<A> {
    pub all: Vec<(ClusterLimit, A)>,
    groups: BTreeMap<String, Group>,
    /// The groups in the exchange that is under way.
    sent: Vec<String>,
    /// The last exchange gave some limit its key, so the next one need not wait.
    pub has_new_key: bool,
    version: Option<u64>,
}

impl<A: Default> Accounts<A> {
    /// Keeps the accounts of limits that are still in force, and opens one for each new limit.
    pub fn follow_rules(
        &mut self,
        engine: &Engine,
        leases: &Leases,
        is_ours: fn(&ClusterLimit) -> bool,
    ) -> Result<(), Error> {
        let version = Some(engine.version());
        if self.version == version {
            return Ok(());
        }
        let limits = leases.limits()?.into_iter().filter(is_ours);
        let mut kept: HashMap<_, _> =
            self.all.drain(..).map(|(limit, account)| (limit.key, account)).collect();
        self.all.extend(limits.map(|limit| (limit, A::default())));
        self.groups.values_mut().for_each(|group| group.members.clear());
        for (at, (limit, _)) in self.all.iter().enumerate() {
            if let Some(name) = &limit.group {
                self.groups.entry(name.clone()).or_default().members.push(at);
            }
        }
        self.groups.retain(|_, group| !group.members.is_empty());
        for (name, group) in &mut self.groups {
            let record = group.record.after(&group.limits(&self.all));
            if record != group.record {
                group.ask_at_ns = 0;
            }
            group.adopt(name, record, &mut self.all);
        }
        for (limit, account) in &mut self.all {
            *account = kept.remove(&limit.key).unwrap_or_default();
        }
        self.version = version;
        Ok(())
    }

    /// Whether the limit at `at` has the fleet's key. Until it does, nothing may be sent for it.
    pub fn is_agreed(&self, at: usize) -> bool {
        self.all[at].0.group.as_ref().is_none_or(|name| self.groups[name].is_agreed)
    }

    /// Notes a failed exchange, since the server may come back with other positions.
    pub fn doubt(&mut self, at: usize) {
        let group = self.all[at].0.group.as_ref().and_then(|name| self.groups.get_mut(name));
        if let Some(group) = group.filter(|group| group.record.len() > 1) {
            (group.is_agreed, group.ask_at_ns) = (false, 0);
        }
    }

    /// What to send after the party's own requests.
    pub fn requests(&mut self, now_ns: u64) -> impl Iterator<Item = Request> {
        let due = self.groups.iter().filter(move |(_, group)| now_ns >= group.ask_at_ns);
        due.map(|(name, group)| {
            self.sent.push(name.clone());
            let new = (group.may_create || group.members.len() == 1).then_some(&group.record);
            positions::request(name, &group.limits(&self.all), &group.stored, new)
        })
    }

    /// Takes the answers to those off the end of `answers`. False if the rest must be dropped: after
    /// a reload, the engine may take a limit for the one that now has its place in the file.
    pub fn receive(&mut self, engine: &Engine, answers: &mut Vec<Answer>) -> bool {
        self.has_new_key = false;
        for name in self.sent.drain(..).rev() {
            let (Some(group), Some(answer)) = (self.groups.get_mut(&name), answers.pop()) else {
                continue;
            };
            let was_agreed = group.is_agreed;
            let pause_ns = match answer.and_then(|value| Ok(redis::from_redis_value(value)?)) {
                Ok(stored) => {
                    group.trouble.end();
                    group.read(&name, stored, &mut self.all)
                }
                Err(_) if group.is_agreed => RETRY_NS,
                Err(cause) => {
                    let name = &self.all[group.members[0]].0.name;
                    group.trouble.note(format!("{name:?} is cut off from the fleet: {cause}"));
                    RETRY_NS
                }
            };
            group.ask_at_ns = engine.now_ns() + pause_ns;
            self.has_new_key |= group.is_agreed && !was_agreed;
        }
        self.version == Some(engine.version())
    }
}
