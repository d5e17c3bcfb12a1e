//! Holding each key of a cluster limit to one allowance for the whole fleet.
//!
//! Calls are decided on their own host, against the whole allowance. Each tick the agent collects
//! what they used, sends that as one batch, and applies the other hosts' batches to its ledger. It
//! then sets the count of every key that has changed to what the ledger says.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use redis::Value;
use resilience::primitives::limits::{MILLISECOND_NS, SECOND_NS};
use resilience::primitives::{KeyChange, REPORT_INTERVAL_NS};
use resilience::{ClusterLimit, Engine, KeyReport, Leases};

use super::Trouble;
use super::accounts::Accounts;
use super::exchange::{Answer, Party};
use super::ledger::Ledger;
use crate::fleet::Request;
use crate::fleet::usage::{self, Batch, News, Offer, Place};
use crate::text::warn;

/// How long after an exchange statistics still say that the limit is shared.
const HEARD_NS: u64 = 600 * MILLISECOND_NS;
/// The longest time between exchanges, when no host has used the limit for a second.
const MAX_QUIET_NS: u64 = 200 * MILLISECOND_NS;
/// A few limits are cheap to ask about at every tick, even then.
const QUIET_NS_PER_LIMIT: u64 = 10 * MILLISECOND_NS;
/// The most keys in one batch, which bounds how long the server takes over it.
const MAX_BATCH_KEYS: usize = 20_000;

/// What the agent remembers of one limit.
#[derive(Default)]
struct Account {
    ledger: Ledger,
    place: Place,
    /// When the last exchange that was answered began.
    heard_ns: u64,
    /// Changes that are in the ledger and in no batch yet. A key's reset sorts last.
    unsent: BTreeMap<(u64, KeyChange), u64>,
    /// An exchange has failed since they were last all sent.
    is_unsent_stale: bool,
    /// The batch that the server has not yet said that it has.
    batch: Option<Batch>,
    snapshot: Vec<u8>,
    /// The ledger has what the log lacks, until the server has taken a snapshot of it.
    offers_snapshot: bool,
    collected_ns: Option<u64>,
    /// Until then this host may count calls that the ledger lacks, but for the `complete` keys.
    is_partial_until_ns: u64,
    complete: HashSet<u64>,
    /// The keys for which the ledger has such calls, and the log does not.
    unshared: HashSet<u64>,
    is_busy_until_ns: u64,
    send_at_ns: u64,
    /// The rule as the engine's counts were last set for it.
    limit: Option<ClusterLimit>,
    is_announced: bool,
    trouble: Trouble,
}

impl Account {
    /// Enters one of this host's own changes.
    fn enter(&mut self, limit: &ClusterLimit, now_ns: u64, (key, change, amount): KeyReport) {
        if change == KeyChange::Reset {
            let earlier = self.unsent.range((key, KeyChange::Used)..(key, change));
            let earlier: Vec<_> = earlier.map(|(entry, _)| *entry).collect();
            earlier.iter().for_each(|entry| _ = self.unsent.remove(entry));
        }
        *self.unsent.entry((key, change)).or_default() += amount;
        self.ledger.change(limit, now_ns.cast_signed(), (key, change, amount));
    }

    fn doubt_ledger(&mut self, limit: &ClusterLimit, now_ns: u64) {
        self.is_partial_until_ns = now_ns.saturating_add(limit.memory_ns());
        self.complete.clear();
    }

    /// Moves this host's changes into the ledger.
    fn collect(&mut self, leases: &Leases, limit: &ClusterLimit, now_ns: u64) {
        let Some((mut changes, is_whole)) = leases.collect(limit) else { return };
        let was_away =
            self.collected_ns.replace(now_ns).is_none_or(|ns| now_ns > ns + 2 * SECOND_NS);
        if !is_whole {
            if now_ns >= self.is_partial_until_ns {
                warn(format_args!(
                    "{:?} had no room to keep all its keys for the fleet",
                    limit.name
                ));
            }
            self.doubt_ledger(limit, now_ns);
        }
        changes.sort_unstable_by_key(|(_, change, _)| *change);
        for (key, change, amount) in changes {
            let counted = || leases.counts_of(limit, &[key]).pop().unwrap_or(0);
            match change {
                // Calls may have left the window while nobody collected them.
                KeyChange::Used if was_away => {
                    self.enter(limit, now_ns, (key, change, amount.min(counted())))
                }
                KeyChange::Refunded { .. } if was_away => {}
                KeyChange::Used | KeyChange::Refunded { .. } => {
                    self.enter(limit, now_ns, (key, change, amount))
                }
                // The outbox does not tell which calls came after the reset. The engine's count does.
                KeyChange::Reset => {
                    self.enter(limit, now_ns, (key, change, amount));
                    self.enter(limit, now_ns, (key, KeyChange::Used, counted()));
                }
            }
        }
    }

    /// Collects this host's changes, and sets the engine's counts to the ledger's.
    ///
    /// A call that falls between the two is counted twice or not at all. But its key is then marked
    /// again, and is put right the next time.
    fn settle(&mut self, leases: &Leases, limit: &ClusterLimit, now_ns: u64) {
        if self.limit.as_ref() != Some(limit) {
            self.limit = Some(limit.clone());
            self.ledger.change_all();
        }
        self.ledger.run_timers(limit, now_ns.cast_signed());
        // Until the log has been read, the ledger knows less than the engine.
        if self.place == Place::default() {
            return self.collect(leases, limit, now_ns);
        }
        let keys = Vec::from_iter(self.ledger.changed.drain());
        let counts = leases.counts_of(limit, &keys);
        self.ledger.changed.extend(&keys[counts.len()..]);
        let forgiven = std::mem::take(&mut self.ledger.forgiven);
        self.collect(leases, limit, now_ns);
        let is_partial = now_ns < self.is_partial_until_ns;
        if !is_partial {
            (self.complete, self.unshared) = Default::default();
        }
        let mut changes = Vec::with_capacity(keys.len());
        let debts = self.ledger.all_owed(limit, &keys, now_ns.cast_signed());
        for ((key, count), owed) in keys.into_iter().zip(counts).zip(debts) {
            let change = owed.wrapping_sub(count).cast_signed();
            let is_forgiven = || forgiven.contains(&key) || self.ledger.forgiven.contains(&key);
            if is_partial && self.complete.insert(key) && change < 0 && !is_forgiven() {
                // It is not sent: other hosts may count the same calls, and would add theirs too.
                self.unshared.insert(key);
                self.ledger.change(
                    limit,
                    now_ns.cast_signed(),
                    (key, KeyChange::Used, count - owed),
                );
            } else if change != 0 {
                changes.push((key, change));
            }
        }
        let made = leases.change_counts(limit, &changes);
        self.ledger.changed.extend(changes[made..].iter().map(|(key, _)| key));
    }

    fn next_changes(&mut self, limit: &ClusterLimit, now_ns: u64) -> Vec<KeyReport> {
        let entries = std::iter::from_fn(|| self.unsent.pop_last()).take(MAX_BATCH_KEYS);
        let mut changes: Vec<_> = entries.map(|((key, change), sum)| (key, change, sum)).collect();
        // A reset goes before the calls that followed it, and a refund after its call.
        changes.sort_by_key(|(_, change, _)| (*change != KeyChange::Reset, *change));
        if self.is_unsent_stale {
            // Of what piled up while the server was away, only as much as still counts is sent.
            changes.retain(|(_, change, _)| !matches!(change, KeyChange::Refunded { .. }));
            for (key, _, amount) in changes.iter_mut().filter(|it| it.1 == KeyChange::Used) {
                *amount = self.ledger.owed(limit, *key, now_ns.cast_signed()).min(*amount);
            }
        }
        self.is_unsent_stale &= !self.unsent.is_empty();
        changes
    }

    fn read(&mut self, limit: &ClusterLimit, news: News, now_ns: u64) {
        let at = |age_ns: u64| now_ns.cast_signed().saturating_sub_unsigned(age_ns);
        // The log is new to a new agent: it may have been lost, with what this host still counts.
        if self.place == Place::default()
            && news.snapshot.as_ref().is_some_and(|it| it.1.is_empty())
        {
            self.doubt_ledger(limit, now_ns);
        }
        let own = news.snapshot.as_ref().map(|(age_ns, bytes)| {
            std::mem::replace(&mut self.ledger, Ledger::decode(bytes, at(*age_ns)))
        });
        self.ledger.apply(limit, news.batches.iter().map(|(age_ns, batch)| (at(*age_ns), batch)));
        if own.is_some() {
            for ((key, change), amount) in self.unsent.iter().rev() {
                self.ledger.change(limit, at(0), (*key, *change, *amount));
            }
        }
        if let Some(mut own) = own {
            // A server that has lost data knows less than its hosts. One that has not knows better.
            let is_lost = self.offers_snapshot || news.place.epoch != self.place.epoch;
            if is_lost && self.place != Place::default() {
                // With the batches that are news to it, it has the calls from both sides of the loss.
                let new = news.batches.iter().filter(|it| at(it.0) >= self.heard_ns.cast_signed());
                own.apply(limit, new.map(|(age_ns, batch)| (at(*age_ns), batch)));
            }
            let may_lack = |key| is_lost || self.unshared.contains(&key);
            self.offers_snapshot = self.ledger.keep_missing(limit, own, at(0), may_lack);
        } else if news.took_snapshot && std::mem::take(&mut self.offers_snapshot) {
            self.unshared.clear();
        }
        // The ledger is the log's only while it holds nothing else.
        if news.wants_snapshot && self.unsent.is_empty() {
            self.snapshot = self.ledger.encode(limit, at(0));
        }
        if !news.batches.is_empty() {
            self.is_busy_until_ns = now_ns + SECOND_NS;
        }
        self.is_unsent_stale &= !self.unsent.is_empty();
        (self.place, self.batch) = (news.place, None);
    }
}

pub struct KeySharer {
    engine: Engine,
    leases: Arc<Leases>,
    accounts: Accounts<Account>,
    /// Names this run of the agent in its batches, which `serial` numbers.
    sender: u64,
    serial: u64,
    /// The place of each limit in the exchange that is under way.
    sent: Vec<usize>,
    sent_ns: u64,
}

impl KeySharer {
    /// `sender` must be random.
    pub fn new(engine: Engine, leases: Arc<Leases>, sender: u64) -> Self {
        let accounts = Accounts::default();
        Self { engine, leases, accounts, sender, serial: 0, sent: Vec::new(), sent_ns: 0 }
    }
}

impl Party for KeySharer {
    fn requests(&mut self) -> Vec<Request> {
        // The leases' party meets the same error, and reports it.
        _ = self.accounts.follow_rules(&self.engine, &self.leases, |limit| limit.is_keyed);
        let (now_ns, mut requests) = (self.engine.now_ns(), Vec::new());
        self.sent_ns = now_ns;
        for at in 0..self.accounts.all.len() {
            let (is_agreed, may_join) = (self.accounts.is_agreed(at), self.accounts.may_join(at));
            let has_new_key = self.accounts.has_new_key(at);
            let (limit, account) = &mut self.accounts.all[at];
            account.settle(&self.leases, limit, now_ns);
            if !is_agreed {
                account.is_unsent_stale = true;
                continue;
            }
            self.serial += 1;
            if account.batch.is_none() && !account.unsent.is_empty() {
                let changes = account.next_changes(limit, now_ns);
                let batch = Batch { sender: self.sender, serial: self.serial, changes };
                account.ledger.note_batch(&batch, now_ns.cast_signed());
                account.batch = Some(batch);
                account.is_busy_until_ns = now_ns + SECOND_NS;
            }
            let is_busy = now_ns < account.is_busy_until_ns && !account.trouble.is_on();
            if is_busy || has_new_key || now_ns >= account.send_at_ns {
                let offer = Offer {
                    place: &account.place,
                    new_epoch: self.sender.wrapping_add(self.serial),
                    batch: account.batch.as_ref(),
                    snapshot: std::mem::take(&mut account.snapshot),
                    offers_snapshot: account.offers_snapshot,
                    memory_ns: limit.memory_ns(),
                    may_join,
                };
                requests.push(usage::request(limit, offer));
                self.sent.push(at);
            }
        }
        requests.extend(self.accounts.requests(self.sent_ns));
        requests
    }

    fn receive(&mut self, mut answers: Vec<Answer>) {
        if !self.accounts.receive(&self.engine, &mut answers) {
            return self.sent.clear();
        }
        let now_ns = self.engine.now_ns();
        let quiet_ns = MAX_QUIET_NS.min(self.accounts.all.len() as u64 * QUIET_NS_PER_LIMIT);
        for (at, answer) in self.sent.drain(..).zip(answers) {
            if matches!(answer, Ok(Value::Nil)) {
                self.accounts.doubt(at);
                continue;
            }
            let (limit, account) = &mut self.accounts.all[at];
            let name = &limit.name;
            account.send_at_ns =
                self.sent_ns + if answer.is_ok() { quiet_ns } else { MAX_QUIET_NS };
            match answer.and_then(usage::news) {
                Ok(news) => {
                    for (age_ns, batch) in
                        news.batches.iter().filter(|it| it.1.sender != self.sender)
                    {
                        let resets = batch.changes.iter().filter(|it| it.1 == KeyChange::Reset);
                        resets.for_each(|(key, ..)| self.leases.note_reset(limit, *key, *age_ns));
                    }
                    account.read(limit, news, now_ns);
                    account.heard_ns = self.sent_ns;
                    account.settle(&self.leases, limit, now_ns);
                    self.leases.end_start(limit);
                    self.leases.set_heard(limit, now_ns + HEARD_NS);
                    if account.trouble.end() | !std::mem::replace(&mut account.is_announced, true) {
                        warn(format_args!("sharing the keys of {name:?} with the fleet"));
                    }
                }
                Err(cause) => {
                    account.is_unsent_stale = true;
                    account
                        .trouble
                        .note(format!("{name:?} holds each key on this host alone: {cause}"));
                }
            }
        }
    }

    fn pause_ns(&self) -> u64 {
        let interval_ns = if self.accounts.is_joining() { 0 } else { REPORT_INTERVAL_NS };
        (self.sent_ns + interval_ns).saturating_sub(self.engine.now_ns())
    }

    /// Sends what has been used since the last exchange.
    fn farewell(&mut self) -> Vec<Request> {
        self.accounts.all.iter().for_each(|(limit, _)| self.leases.set_heard(limit, 0));
        self.requests()
    }
}
