//! What every key owes to one cluster limit. Each host keeps a copy, by applying the same batches.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use resilience::primitives::KeyChange;
use resilience::{ClusterLimit, KeyReport};

use super::debt::Debt;
use crate::fleet::usage::{Batch, Decoder, Encoder};

/// How long a sender that has gone quiet might still repeat its last batch.
const SENDER_MEMORY_NS: i64 = 3_600_000_000_000;
const KEYS_AT_ONCE: usize = 32;
/// How far two ledgers may differ on the time of one reset.
const RESET_SLACK_NS: i64 = 1_000_000_000;

fn is_later(reset_ns: i64, other_ns: Option<&i64>) -> bool {
    other_ns.is_none_or(|other_ns| reset_ns.saturating_sub(*other_ns) > RESET_SLACK_NS)
}

#[derive(Default)]
pub struct Ledger {
    /// Each key's debt, and its time in `timers`.
    debts: HashMap<u64, (Debt, i64)>,
    timers: BinaryHeap<Reverse<(i64, u64)>>,
    /// The last batch of each sender, and its time.
    senders: HashMap<u64, (u64, i64)>,
    /// When keys were last reset, for as long as a host that missed it could still count their calls.
    resets: HashMap<u64, i64>,
    /// The keys whose debts have changed since this was last taken.
    pub changed: HashSet<u64>,
    /// Those of them that have had a refund or a reset.
    pub forgiven: HashSet<u64>,
}

impl Ledger {
    pub fn change(&mut self, limit: &ClusterLimit, at_ns: i64, change: KeyReport) {
        let (key, change, amount) = change;
        let (debt, _) = self.debts.entry(key).or_insert((Debt::default(), i64::MAX));
        match change {
            KeyChange::Used => debt.add(limit.allowance(key), at_ns, amount),
            KeyChange::Refunded { age } => debt.refund(limit.allowance(key), at_ns, age, amount),
            KeyChange::Reset => {
                *debt = Debt::default();
                self.resets.insert(key, at_ns);
            }
        }
        self.changed.insert(key);
        self.forgiven.extend((change != KeyChange::Used).then_some(key));
    }

    /// Acts on each item, whose key's debt is unlikely to be in the cache. So debts are first loaded
    /// some at a time, in loops that are short enough for the processor to wait for many at once.
    fn for_each<T: Copy>(
        &mut self,
        items: &[T],
        key_of: impl Fn(&T) -> u64,
        mut act: impl FnMut(&mut Self, T),
    ) {
        for some in items.chunks(KEYS_AT_ONCE) {
            let mut debts = [None; KEYS_AT_ONCE];
            debts.iter_mut().zip(some).for_each(|(debt, it)| *debt = self.debts.get(&key_of(it)));
            debts.into_iter().flatten().for_each(|(debt, _)| debt.preload());
            some.iter().for_each(|item| act(self, *item));
        }
    }

    /// Notes that a batch counts. False if it did already.
    pub fn note_batch(&mut self, batch: &Batch, at_ns: i64) -> bool {
        let last = self.senders.entry(batch.sender).or_insert((0, at_ns));
        let is_new = batch.serial > last.0;
        *last = (last.0.max(batch.serial), at_ns);
        is_new
    }

    /// Each batch comes with its time.
    pub fn apply<'a>(
        &mut self,
        limit: &ClusterLimit,
        batches: impl Iterator<Item = (i64, &'a Batch)>,
    ) {
        let changes: Vec<_> = batches
            .filter(|(at_ns, batch)| self.note_batch(batch, *at_ns))
            .flat_map(|(at_ns, batch)| batch.changes.iter().map(move |change| (at_ns, *change)))
            .collect();
        let change = |ledger: &mut Self, (at_ns, change)| ledger.change(limit, at_ns, change);
        self.for_each(&changes, |(_, (key, ..))| *key, change);
    }

    /// Marks the keys whose counts have fallen by `now_ns`, and forgets old senders and resets.
    pub fn run_timers(&mut self, limit: &ClusterLimit, now_ns: i64) {
        while let Some(Reverse((due_ns, key))) = self.timers.peek().copied()
            && due_ns <= now_ns
        {
            self.timers.pop();
            if let Some((_, timer_ns)) = self.debts.get_mut(&key).filter(|(_, ns)| *ns == due_ns) {
                *timer_ns = i64::MAX;
                self.changed.insert(key);
            }
        }
        self.senders.retain(|_, (_, at_ns)| now_ns - *at_ns < SENDER_MEMORY_NS);
        self.resets.retain(|_, at_ns| now_ns.abs_diff(*at_ns) < limit.memory_ns());
    }

    /// What a key owes now. It is marked again when that falls, and dropped when it is paid.
    pub fn owed(&mut self, limit: &ClusterLimit, key: u64, now_ns: i64) -> u64 {
        let Some((debt, timer_ns)) = self.debts.get_mut(&key) else { return 0 };
        debt.advance(limit.allowance(key), now_ns);
        let (owed, next_ns) = (debt.owed(), debt.next_change_ns(limit.allowance(key)));
        if debt.is_paid() {
            self.debts.remove(&key);
        } else if next_ns < *timer_ns {
            *timer_ns = next_ns;
            self.timers.push(Reverse((next_ns, key)));
        }
        owed
    }

    /// The same for many keys.
    pub fn all_owed(&mut self, limit: &ClusterLimit, keys: &[u64], now_ns: i64) -> Vec<u64> {
        let mut owed = Vec::with_capacity(keys.len());
        self.for_each(keys, |key| *key, |ledger, key| owed.push(ledger.owed(limit, key, now_ns)));
        owed
    }

    /// Marks every key, as when the limit's rate has changed.
    pub fn change_all(&mut self) {
        self.changed.extend(self.debts.keys());
    }

    pub fn encode(&mut self, limit: &ClusterLimit, now_ns: i64) -> Vec<u8> {
        let mut out = Encoder::default();
        out.number(self.senders.len() as u64);
        for (sender, (serial, at_ns)) in &self.senders {
            out.name(*sender);
            out.number(*serial);
            out.number((now_ns - at_ns).max(0).cast_unsigned());
        }
        out.number(self.resets.len() as u64);
        for (key, at_ns) in &self.resets {
            out.name(*key);
            out.number((now_ns - at_ns).max(0).cast_unsigned());
        }
        for (key, (debt, _)) in &mut self.debts {
            debt.advance(limit.allowance(*key), now_ns);
            out.name(*key);
            debt.encode(now_ns, &mut out);
        }
        out.0
    }

    /// As much of a snapshot as can be read. It was taken at `at_ns`.
    pub fn decode(bytes: &[u8], at_ns: i64) -> Self {
        let mut input = Decoder(bytes);
        let senders = (0..input.number().unwrap_or(0)).map_while(|_| {
            let (sender, serial, age_ns) = (input.name()?, input.number()?, input.number()?);
            Some((sender, (serial, at_ns - age_ns.min(SENDER_MEMORY_NS as u64).cast_signed())))
        });
        let senders = senders.collect();
        let resets = (0..input.number().unwrap_or(0))
            .map_while(|_| Some((input.name()?, at_ns.checked_sub_unsigned(input.number()?)?)));
        let resets: HashMap<_, _> = resets.collect();
        let debt = || Some((input.name()?, (Debt::decode(at_ns, &mut input)?, i64::MAX)));
        let debts: HashMap<_, _> = std::iter::from_fn(debt).collect();
        Self {
            changed: debts.keys().chain(resets.keys()).copied().collect(),
            forgiven: resets.keys().copied().collect(),
            timers: BinaryHeap::new(),
            debts,
            senders,
            resets,
        }
    }

    /// Keeps what `own` knows and the log `may_lack`: larger debts, and resets. Tells whether there
    /// was any. A debt counts for nothing if its side has missed the key's last reset.
    pub fn keep_missing(
        &mut self,
        limit: &ClusterLimit,
        own: Self,
        now_ns: i64,
        may_lack: impl Fn(u64) -> bool,
    ) -> bool {
        let mut knew_more = false;
        self.resets.retain(|_, at_ns| now_ns.abs_diff(*at_ns) < limit.memory_ns());
        for (key, reset_ns) in &own.resets {
            if may_lack(*key) && is_later(*reset_ns, self.resets.get(key)) {
                self.change(limit, *reset_ns, (*key, KeyChange::Reset, 0));
                knew_more = true;
            }
        }
        for (key, (mut debt, _)) in own.debts {
            debt.advance(limit.allowance(key), now_ns);
            let is_missed = |reset_ns: &i64| is_later(*reset_ns, own.resets.get(&key));
            let was_reset = self.resets.get(&key).is_some_and(is_missed);
            if may_lack(key) && !was_reset && debt.owed() > self.owed(limit, key, now_ns) {
                self.debts.insert(key, (debt, i64::MAX));
                knew_more = true;
            }
            self.changed.insert(key);
        }
        for (sender, last) in own.senders {
            let known = self.senders.entry(sender).or_insert(last);
            *known = last.max(*known);
        }
        knew_more
    }
}
