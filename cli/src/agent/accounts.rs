//! What a party keeps for each of its limits, in step with the rules and with the fleet's keys.
//!
//! After the server has lost a record of positions, the first agent to ask writes its own, and a new
//! agent's may differ from the old one. So a host joins a key only just after it has checked the
//! record. It takes its account along to whichever key that gives, and reports what had been spent.

use std::collections::HashMap;

use resilience::primitives::limits::{MILLISECOND_NS, SECOND_NS};
use resilience::{ClusterLimit, Engine, Error, Leases};

use super::Trouble;
use super::exchange::Answer;
use crate::fleet::Request;
use crate::fleet::positions::{self, Record};

/// Between the renewals of a record that a new agent would write in the same way.
const RENEW_NS: u64 = 60 * SECOND_NS;
/// Between those of any other. A node of a Redis Cluster can lose it while others keep the counts.
const REORDERED_RENEW_NS: u64 = SECOND_NS;
const RETRY_NS: u64 = 250 * MILLISECOND_NS;

/// Limits that are alike and have no name.
#[derive(Default)]
struct Group {
    name: String,
    /// Their places among the accounts.
    members: Vec<usize>,
    record: Record,
    /// The record that the server last had. Empty if it has had none.
    stored: Vec<u8>,
    /// The server has accepted these positions.
    is_agreed: bool,
    /// It did so in the last exchange.
    is_newly_agreed: bool,
    ask_at_ns: u64,
    trouble: Trouble,
}

impl Group {
    fn limits<'a, A>(&self, all: &'a [(ClusterLimit, A)]) -> Vec<&'a ClusterLimit> {
        self.members.iter().map(|at| &all[*at].0).collect()
    }

    /// Takes `record` for its own, and gives its limits their keys.
    fn adopt<A>(&mut self, record: Record, all: &mut [(ClusterLimit, A)]) {
        self.is_agreed &= record.positions().eq(self.record.positions());
        self.is_newly_agreed &= self.is_agreed;
        for (at, (position, _)) in self.members.iter().zip(record.positions()) {
            all[*at].0.key = format!("{}:{position}", self.name);
        }
        self.record = record;
    }

    /// Takes the record that the server has, and says how soon to ask again.
    fn read<A>(&mut self, stored: Vec<u8>, all: &mut [(ClusterLimit, A)]) -> u64 {
        self.adopt(Record::decode(&stored).after(&self.limits(all)), all);
        let is_stored = stored == self.record.encode();
        (self.stored, self.is_agreed) = (stored, self.is_agreed || is_stored);
        let is_in_order = self.record.positions().enumerate().all(|(at, it)| at == it.0);
        match (is_stored, is_in_order) {
            (false, _) => 0,
            (true, false) => REORDERED_RENEW_NS,
            (true, true) => RENEW_NS,
        }
    }
}

#[derive(Default)]
pub struct Accounts<A> {
    pub all: Vec<(ClusterLimit, A)>,
    groups: Vec<Group>,
    /// For each account, the place of its group.
    group_of: Vec<Option<usize>>,
    /// The groups in the exchange that is under way.
    sent: Vec<usize>,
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
        self.regroup();
        for group in &mut self.groups {
            let record = group.record.after(&group.limits(&self.all));
            if record != group.record {
                group.ask_at_ns = 0;
            }
            group.adopt(record, &mut self.all);
        }
        for (limit, account) in &mut self.all {
            *account = kept.remove(&limit.key).unwrap_or_default();
        }
        self.version = version;
        Ok(())
    }

    /// Puts each limit with no name in its group, and drops the groups that are left empty.
    fn regroup(&mut self) {
        let mut earlier: HashMap<_, _> =
            self.groups.drain(..).map(|group| (group.name.clone(), group)).collect();
        let mut places = HashMap::new();
        let join = |(at, (limit, _)): (usize, &(ClusterLimit, A))| {
            let name = limit.group.clone()?;
            let place = *places.entry(name.clone()).or_insert_with(|| {
                let group = earlier.remove(&name).unwrap_or_default();
                self.groups.push(Group { name, members: Vec::new(), ..group });
                self.groups.len() - 1
            });
            self.groups[place].members.push(at);
            Some(place)
        };
        self.group_of = self.all.iter().enumerate().map(join).collect();
    }

    /// Whether the limit at `at` has the fleet's key. Until it does, nothing may be sent for it.
    pub fn is_agreed(&self, at: usize) -> bool {
        self.group_of[at].is_none_or(|group| self.groups[group].is_agreed)
    }

    /// Whether the last exchange gave it that key. It must then be sent at once, to join it.
    pub fn has_new_key(&self, at: usize) -> bool {
        self.group_of[at].is_some_and(|group| self.groups[group].is_newly_agreed)
    }

    /// Whether the server may take this host as a new one at the limit's key.
    pub fn may_join(&self, at: usize) -> bool {
        self.group_of[at].is_none() || self.has_new_key(at)
    }

    /// Notes that the server does not know this host at the limit's key.
    pub fn doubt(&mut self, at: usize) {
        if let Some(group) = self.group_of[at].map(|group| &mut self.groups[group]) {
            (group.is_agreed, group.ask_at_ns) = (false, 0);
        }
    }

    /// Whether some limit is waiting for the next exchange to join the fleet.
    pub fn is_joining(&self) -> bool {
        self.groups.iter().any(|group| group.is_newly_agreed || group.ask_at_ns == 0)
    }

    /// What to send after the party's own requests.
    pub fn requests(&mut self, now_ns: u64) -> impl Iterator<Item = Request> {
        let due =
            self.groups.iter().enumerate().filter(move |(_, group)| now_ns >= group.ask_at_ns);
        due.map(|(at, group)| {
            self.sent.push(at);
            positions::request(&group.name, &group.limits(&self.all), &group.stored, &group.record)
        })
    }

    /// Takes the answers to those off the end of `answers`. False if the rest must be dropped: after
    /// a reload, the engine may take a limit for the one that now has its place in the file.
    pub fn receive(&mut self, engine: &Engine, answers: &mut Vec<Answer>) -> bool {
        self.groups.iter_mut().for_each(|group| group.is_newly_agreed = false);
        let own = answers.split_off(answers.len() - self.sent.len());
        for (at, answer) in self.sent.drain(..).zip(own) {
            let group = &mut self.groups[at];
            let was_agreed = group.is_agreed;
            let pause_ns = match answer.and_then(|value| Ok(redis::from_redis_value(value)?)) {
                Ok(stored) => {
                    group.trouble.end();
                    group.read(stored, &mut self.all)
                }
                Err(_) if group.is_agreed => RETRY_NS,
                Err(cause) => {
                    let name = &self.all[group.members[0]].0.name;
                    group.trouble.note(format!("{name:?} is cut off from the fleet: {cause}"));
                    RETRY_NS
                }
            };
            group.ask_at_ns = if pause_ns == 0 { 0 } else { engine.now_ns() + pause_ns };
            group.is_newly_agreed = group.is_agreed && !was_agreed;
        }
        self.version == Some(engine.version())
    }
}
