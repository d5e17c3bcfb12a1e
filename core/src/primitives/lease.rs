//! One host's stock of the tokens of a limit that holds across hosts.
//!
//! Calls take from the stock while the lease runs. One agent reports on it to the fleet's server,
//! and tops it up or trims it as the server says. Only the stock and its deadline decide a call;
//! the other words are counts and hints, and are Relaxed unless a comment says otherwise.

use crate::arithmetic::{Field, plus};
use crate::atomic::{AcqRel, Acquire, Relaxed, Release, Word, compete, replace};
use crate::limits::{MAX_DURATION_NS, MAX_TIME_NS, MILLISECOND_NS, SECOND_NS};
use crate::{BucketLevel, Denied};

/// The size of a lease.
pub const LEASE_WORDS: usize = 18;

/// The stock is one word, so a token leaves it and counts as spent in one step.
const HELD: Field = Field::new(0, 31);
/// It wraps, and cannot lap: at most two full stocks are spent between two reports.
const SPENT: Field = Field::new(32, 32);

/// The most tokens in a stock.
pub(crate) const MAX_STOCK: u64 = HELD.max;

/// The usual time between an agent's reports on a busy limit, and so the shortest retry time.
pub const REPORT_INTERVAL_NS: u64 = 50 * MILLISECOND_NS;

/// What an agent tells the server about a lease.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeaseReport {
    /// Tokens in stock.
    pub held: u64,
    /// All the cost admitted, from the stock or locally. It wraps.
    pub admitted: u64,
    /// The cost refused for want of stock. It wraps, and between two reports it may stop at the
    /// fleet's whole limit.
    pub refused: u64,
    /// The smallest cost refused since the last report.
    pub smallest_refused: Option<u32>,
    /// Tokens spent from the stock since the last report.
    pub newly_spent: u64,
    /// None of the cost was admitted later than this.
    pub spent_by_ns: u64,
    /// The cost that calls have given back since the last report.
    pub refunded: u64,
    /// When the earliest of those calls was admitted.
    pub refunded_from_ns: u64,
}

/// What the server last said. The lease keeps it, so that it outlasts the agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Heard {
    /// When the report that it answered was made. Zero if there has been none.
    pub asked_ns: u64,
    /// That report's [`LeaseReport::admitted`].
    pub admitted: u64,
    /// What the fleet had spent.
    pub fleet_spent: u64,
    /// The limit was a token bucket. The server counts those apart from windows.
    pub was_bucket: bool,
}

/// The server's answer to a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Renewal {
    /// Tokens to add to the stock, or to take from what is left of it.
    pub change: i64,
    /// When the report that it answers was made.
    pub asked_ns: u64,
    /// That report's [`LeaseReport::admitted`].
    pub admitted: u64,
    /// What the fleet has spent.
    pub fleet_spent: u64,
    /// The limit is a token bucket.
    pub is_bucket: bool,
    /// When the lease ends. Zero ends it now.
    pub until_ns: u64,
    /// When the server expects to have tokens again.
    pub ready_ns: u64,
    /// The hosts that share the limit.
    pub hosts: u32,
    /// What [`LeaseReport::admitted`] will be when this host has spent all that the fleet has left.
    pub exhausted_at: u64,
    /// When all that the fleet has spent is back.
    pub whole_ns: u64,
    /// How long the rate takes to yield what the fleet has left.
    pub unspent_for_ns: u64,
}

/// The tokens that a stock has given out since its widened count was `before`.
const fn spent_since(stock: u64, before: u64) -> u64 {
    SPENT.get(stock).wrapping_sub(before) & SPENT.max
}

/// A lease over borrowed words.
#[derive(Clone, Copy)]
pub struct Lease<'a> {
    stock: &'a Word,
    until_ns: &'a Word,
    /// Raised before any cost is counted, so that whoever sees the count sees its time.
    spent_by_ns: &'a Word,
    ready_ns: &'a Word,
    /// The cost refused since the last report.
    newly_refused: &'a Word,
    /// Inverted, so that zero stands for none.
    smallest_refused: &'a Word,
    admitted_locally: &'a Word,
    /// The stock's spent count at the last report, widened.
    spent: &'a Word,
    hosts: &'a Word,
    exhausted_at: &'a Word,
    whole_ns: &'a Word,
    /// The time from which a host that is cut off has saved up its share, plus [`EPOCH_NS`].
    saved_from: &'a Word,
    refunded: &'a Word,
    /// Inverted, like `smallest_refused`.
    refunded_from_ns: &'a Word,
    /// The cost refused up to the last report.
    refused: &'a Word,
    /// The parts of [`Heard`], which only the agent uses.
    heard: [&'a Word; 3],
}

/// Keeps a time that is a long duration before the clock's start above zero, which stands for none.
const EPOCH_NS: u64 = 2 * MAX_DURATION_NS;

impl<'a> Lease<'a> {
    /// A lease in words that are zeroed or hold one.
    #[inline(always)]
    pub const fn new(words: &'a [Word; LEASE_WORDS]) -> Self {
        let [stock, until_ns, spent_by_ns, ready_ns, newly_refused, smallest_refused, rest @ ..] =
            words;
        let [admitted_locally, spent, hosts, exhausted_at, whole_ns, saved_from, rest @ ..] = rest;
        let [refunded, refunded_from_ns, refused, asked_ns, reported, fleet_spent] = rest;
        Self {
            stock,
            until_ns,
            spent_by_ns,
            ready_ns,
            newly_refused,
            smallest_refused,
            admitted_locally,
            spent,
            hosts,
            exhausted_at,
            whole_ns,
            saved_from,
            refunded,
            refunded_from_ns,
            refused,
            heard: [asked_ns, reported, fleet_spent],
        }
    }

    /// Whether calls are to take from the stock. Acquire pairs with the store in `renew`: a caller
    /// that sees a new deadline cannot see tokens that were withdrawn before it.
    #[inline(always)]
    pub fn is_running(&self, now_ns: u64) -> bool {
        now_ns < self.until_ns.load(Acquire)
    }

    /// Tokens in stock. Acquire pairs with every replacement of the stock.
    #[inline(always)]
    pub fn held(&self) -> u64 {
        HELD.get(self.stock.load(Acquire))
    }

    /// The hosts that shared the limit at the last renewal. Zero if there has been none.
    #[inline(always)]
    pub fn hosts(&self) -> u32 {
        self.hosts.load(Relaxed) as u32
    }

    /// Rounded up, so that a busy lease writes it once a millisecond.
    #[inline(always)]
    fn stamp(&self, now_ns: u64) {
        if self.spent_by_ns.load(Relaxed) < now_ns {
            self.spent_by_ns.fetch_max(plus(now_ns, MILLISECOND_NS), Relaxed);
        }
    }

    /// Takes `cost` tokens from a running lease. False if it has too few.
    #[inline(always)]
    pub fn take(&self, now_ns: u64, cost: u32) -> bool {
        loop {
            // Acquire pairs with `compete`, and with `replace` in `change_stock`.
            let stock = self.stock.load(Acquire);
            if HELD.get(stock) < cost.into() {
                return false;
            }
            self.stamp(now_ns);
            // The spent count is the word's top, so it wraps by itself.
            let next = (stock - u64::from(cost)).wrapping_add(SPENT.put(cost.into()));
            if compete(self.stock, stock, next) {
                return true;
            }
        }
    }

    /// Notes as demand a call that found too few tokens, and says when it should try again.
    pub fn refuse(&self, now_ns: u64, cost: u32) -> Denied {
        self.newly_refused.fetch_add(cost.into(), Relaxed);
        let inverted = !u64::from(cost);
        if self.smallest_refused.load(Relaxed) < inverted {
            self.smallest_refused.fetch_max(inverted, Relaxed);
        }
        self.denial(now_ns)
    }

    /// The same with no write, if the call would tell the agent nothing: one that was no larger has
    /// been refused since the last report, and so has `enough` cost to ask for all that there is.
    #[inline(always)]
    pub(crate) fn refuse_again(&self, now_ns: u64, cost: u32, enough: u64) -> Option<Denied> {
        let is_known = self.newly_refused.load(Relaxed) >= enough
            && self.smallest_refused.load(Relaxed) >= !u64::from(cost);
        is_known.then(|| self.denial(now_ns))
    }

    #[inline(always)]
    fn denial(&self, now_ns: u64) -> Denied {
        Denied::after(self.ready_ns.load(Relaxed).saturating_sub(now_ns).max(REPORT_INTERVAL_NS))
    }

    /// Notes a call that the local limit admitted. A server that has never heard of this host goes
    /// by the local limit's own count, so until then there is nothing to pay for.
    #[inline(always)]
    pub(crate) fn note_local(&self, now_ns: u64, cost: u32) {
        if self.hosts() != 0 {
            self.stamp(now_ns);
            // Release pairs with the load in `report`.
            self.admitted_locally.fetch_add(cost.into(), Release);
        }
    }

    /// Starts the savings of a host that has never had a lease, and so cannot know what the fleet has
    /// spent: a second's worth, or `token_ns`, the price of one token, if that is more.
    pub(crate) fn start_saving(&self, now_ns: u64, token_ns: u64) {
        let now = now_ns.min(MAX_TIME_NS) + EPOCH_NS;
        replace(self.saved_from, 0, now - token_ns.clamp(SECOND_NS, MAX_DURATION_NS));
    }

    #[inline(always)]
    pub(crate) fn is_saving(&self) -> bool {
        // Acquire pairs with `replace` in `start_saving`, and with the store in `renew`.
        self.saved_from.load(Acquire) != 0
    }

    /// Whether a host with no running lease has saved up `price_ns` of its share of the rate. It
    /// spends that if `takes`.
    #[inline(always)]
    pub(crate) fn pass_savings(
        &self,
        now_ns: u64,
        price_ns: u64,
        takes: bool,
    ) -> Result<(), Denied> {
        let now = now_ns.min(MAX_TIME_NS) + EPOCH_NS;
        loop {
            // Acquire pairs with `compete`, and with the store in `renew`.
            let seen = self.saved_from.load(Acquire);
            let next = plus(seen, price_ns);
            if next > now {
                return Err(Denied::after(next - now));
            } else if !takes || compete(self.saved_from, seen, next) {
                return Ok(());
            }
        }
    }

    /// The time that a host with no running lease has saved up. See [`Self::start_saving`].
    pub(crate) fn savings_ns(&self, now_ns: u64, token_ns: u64) -> u64 {
        match self.saved_from.load(Acquire) {
            0 => token_ns.max(SECOND_NS),
            from => (now_ns.min(MAX_TIME_NS) + EPOCH_NS).saturating_sub(from),
        }
    }

    /// Spends `amount` whether or not the stock has it. The fleet pays for the rest at the next report.
    pub fn overdraw(&self, now_ns: u64, amount: u32) {
        self.stamp(now_ns);
        let mut from_stock = 0;
        // AcqRel pairs with the loads in `take` and `change_stock`. The closure never declines.
        _ = self.stock.fetch_update(AcqRel, Acquire, |stock| {
            from_stock = HELD.get(stock).min(amount.into());
            Some(HELD.put(HELD.get(stock) - from_stock) | SPENT.put(SPENT.get(stock) + from_stock))
        });
        // Release pairs with the load in `report`.
        self.admitted_locally.fetch_add(u64::from(amount) - from_stock, Release);
    }

    /// Notes for the server that a call which was admitted at `admitted_ns` cost `amount` less.
    pub fn note_refund(&self, admitted_ns: u64, amount: u64) {
        if amount != 0 && self.hosts() != 0 {
            self.refunded_from_ns.fetch_max(!admitted_ns, Relaxed);
            // Release pairs with the swap in `report`, which then sees the call and its time.
            self.refunded.fetch_add(amount, Release);
        }
    }

    /// What the fleet had left at the last renewal, less what this host has spent since.
    pub fn level(&self, now_ns: u64) -> BucketLevel {
        let before = self.spent.load(Relaxed);
        let spent = before.wrapping_add(spent_since(self.stock.load(Acquire), before));
        let admitted = spent.wrapping_add(self.admitted_locally.load(Relaxed));
        let left = self.exhausted_at.load(Relaxed).wrapping_sub(admitted).cast_signed();
        BucketLevel {
            remaining: left.max(0).cast_unsigned(),
            reset_after_ns: self.whole_ns.load(Relaxed).saturating_sub(now_ns),
        }
    }

    fn change_stock(&self, change: i64) -> u64 {
        loop {
            // Acquire pairs with `compete` in `take`.
            let stock = self.stock.load(Acquire);
            let next =
                HELD.with(stock, HELD.get(stock).saturating_add_signed(change).min(HELD.max));
            if next == stock || replace(self.stock, stock, next) {
                return next;
            }
        }
    }

    /// Only for the agent. The stock of a lease that has ended is void.
    pub fn report(&self, now_ns: u64) -> LeaseReport {
        // Acquire pairs with `note_refund`. A refund whose time an earlier report took seems to be
        // for a very old call, which gives nothing back.
        let refunded = self.refunded.swap(0, Acquire);
        let inverted_from_ns = self.refunded_from_ns.swap(0, Relaxed);
        let stock = self.change_stock(if self.is_running(now_ns) { 0 } else { i64::MIN });
        let before = self.spent.load(Relaxed);
        let newly_spent = spent_since(stock, before);
        let spent = before.wrapping_add(newly_spent);
        self.spent.store(spent, Relaxed);
        let inverted = self.smallest_refused.swap(0, Relaxed);
        let refused = self.refused.load(Relaxed).wrapping_add(self.newly_refused.swap(0, Relaxed));
        self.refused.store(refused, Relaxed);
        // Acquire pairs with `note_local` and `overdraw`, whose stamps are then seen.
        let admitted = spent.wrapping_add(self.admitted_locally.load(Acquire));
        LeaseReport {
            held: HELD.get(stock),
            admitted,
            spent_by_ns: self.spent_by_ns.load(Relaxed),
            refused,
            smallest_refused: u32::try_from(!inverted).ok(),
            newly_spent,
            refunded,
            refunded_from_ns: if inverted_from_ns == 0 { 0 } else { !inverted_from_ns },
        }
    }

    /// Only for the agent.
    pub fn heard(&self) -> Heard {
        let [asked_ns, admitted, spent] = self.heard.map(|word| word.load(Relaxed));
        Heard { asked_ns, admitted, fleet_spent: spent >> 1, was_bucket: spent & 1 != 0 }
    }

    /// Only for the agent, once for each report.
    pub fn renew(&self, renewal: Renewal) {
        let spent = renewal.fleet_spent << 1 | u64::from(renewal.is_bucket);
        let heard = [renewal.asked_ns, renewal.admitted, spent];
        self.heard.iter().zip(heard).for_each(|(word, value)| word.store(value, Relaxed));
        // The share saves up from when the server spoke, and starts with its part of what was left.
        let saved_ns = renewal.unspent_for_ns.min(MAX_DURATION_NS);
        self.saved_from.store(renewal.asked_ns.min(MAX_TIME_NS) + EPOCH_NS - saved_ns, Release);
        self.exhausted_at.store(renewal.exhausted_at, Relaxed);
        self.whole_ns.store(renewal.whole_ns, Relaxed);
        self.change_stock(renewal.change);
        self.ready_ns.store(renewal.ready_ns, Relaxed);
        self.hosts.store(renewal.hosts.into(), Relaxed);
        // Release pairs with the load in `is_running`.
        self.until_ns.store(renewal.until_ns, Release);
    }
}
