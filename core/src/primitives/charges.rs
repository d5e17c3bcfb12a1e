//! Correcting a call's cost after it was admitted, in a bucket or in a sliding window.
//!
//! More is added whatever the limit says. Less comes back only as far as the limit would have had
//! that room had the call stated its true cost, so final costs keep to the limit's bound.

use crate::arithmetic::{mul_div, plus, times};
use crate::atomic::{AcqRel, Acquire, Word, replace};
use crate::limits::MAX_TIME_NS;
use crate::primitives::bucket::{full_at, word_for};
use crate::primitives::group::Group;
use crate::primitives::rate::halves;
use crate::primitives::tally::{Reading, Tally};
use crate::{BucketPolicy, Denied};

/// A call's cost as it was admitted, and as it turned out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    /// When the call was admitted, or some time before.
    pub admitted_ns: u64,
    /// The cost that counts so far.
    pub counted: u32,
    /// The cost that is to count.
    pub cost: u32,
}

impl Charge {
    pub(crate) const fn more(self) -> u32 {
        self.cost.saturating_sub(self.counted)
    }

    pub(crate) const fn less(self) -> u32 {
        self.counted.saturating_sub(self.cost)
    }
}

impl BucketPolicy {
    /// The word with `tokens` more owed, or fewer if that is negative.
    pub(crate) fn changed(&self, word: u64, now_ns: u64, tokens: i64) -> u64 {
        let price = times(self.interval_ticks, tokens.unsigned_abs());
        self.changed_ticks(word, now_ns, if tokens > 0 { (price, 0) } else { (0, price) })
    }

    fn changed_ticks(&self, word: u64, now_ns: u64, (more, less): (u64, u64)) -> u64 {
        let ticks = self.ticks();
        let now = ticks.at(halves(now_ns));
        let full = plus(ticks.at(full_at(word)).max(now), more).saturating_sub(less).max(now);
        word_for(ticks.start_of(full))
    }

    /// The most ticks that can come back. The bucket may have refilled the rest of the call's cost,
    /// and whatever it lacks beyond that, other calls have taken.
    fn refund_ticks(&self, now_ns: u64, charge: Charge) -> u64 {
        let ticks = self.ticks();
        let refilled =
            ticks.at(halves(now_ns)).saturating_sub(ticks.at(halves(charge.admitted_ns)));
        let lacking = times(self.interval_ticks, charge.counted.into()).saturating_sub(refilled);
        times(self.interval_ticks, charge.less().into()).min(lacking)
    }

    /// The word after a charge.
    pub(crate) fn charged(&self, word: u64, now_ns: u64, charge: Charge) -> u64 {
        let more = times(self.interval_ticks, charge.more().into());
        self.changed_ticks(word, now_ns, (more, self.refund_ticks(now_ns, charge)))
    }

    /// The whole tokens that a charge gives back.
    pub(crate) fn refund(&self, now_ns: u64, charge: Charge) -> u64 {
        self.refund_ticks(now_ns, charge) / self.interval_ticks.max(1)
    }

    /// The tokens that it holds, and how long they take to refill.
    pub(crate) fn size(&self) -> (u64, u64) {
        let tokens = self.capacity_ticks / self.interval_ticks.max(1);
        (tokens, self.ticks().start_ns(self.capacity_ticks))
    }
}

/// What charges add to a sliding window. Only a call that the window's total would refuse reads it.
///
/// A tally only grows, so refunds are kept beside it, one word for each bucket. A word is a
/// [`Group`] whose time is its bucket's start, and counts until that bucket's calls leave.
///
/// Loads are Acquire and pair with `replace` and `fetch_max`.
#[derive(Clone, Copy)]
pub(crate) struct WindowCharges<'a> {
    /// No charge has any effect from then on.
    pub(crate) matter_until_ns: &'a Word,
    /// A cost above the whole limit is being paid back until then.
    pub(crate) closed_until_ns: &'a Word,
    /// One more than the tally has buckets, since its newest calls are in none.
    pub(crate) refunds: &'a [Word],
}

impl WindowCharges<'_> {
    #[inline(always)]
    pub(crate) fn matter(&self, now_ns: u64) -> bool {
        now_ns < self.matter_until_ns.load(Acquire)
    }

    fn word(&self, bucket: u64) -> Option<&Word> {
        self.refunds.get(bucket.checked_rem(self.refunds.len() as u64)? as usize)
    }

    /// The refunds of a bucket, given the word that it shares with others.
    fn refunded(tally: Tally<'_>, bucket: u64, word: u64) -> u64 {
        let Group { expiry_ns: time_ns, count } = Group::unpack(word);
        if tally.bucket_of(time_ns) == bucket { count } else { 0 }
    }

    /// Notes that a call which was admitted at `admitted_ns` cost `amount` less.
    pub(crate) fn refund(&self, tally: Tally<'_>, admitted_ns: u64, amount: u64) {
        let bucket = tally.bucket_of(admitted_ns.min(MAX_TIME_NS));
        let (start_ns, Some(word)) = (tally.start_ns(bucket), self.word(bucket)) else { return };
        let end_ns = plus(tally.start_ns(bucket + 1), tally.interval_ns());
        self.matter_until_ns.fetch_max(end_ns, AcqRel);
        loop {
            let seen = word.load(Acquire);
            let count = plus(Self::refunded(tally, bucket, seen), amount);
            let next = Group { expiry_ns: start_ns, count }.pack();
            // A later bucket has the word, or the count is too large for so short a bucket.
            let is_void = tally.bucket_of(Group::unpack(seen).expiry_ns) > bucket
                || Self::refunded(tally, bucket, next) == 0;
            if is_void || replace(word, seen, next) {
                return;
            }
        }
    }

    /// Refuses every call until a `cost` that is above the whole `limit` has been paid back.
    pub(crate) fn close(&self, tally: Tally<'_>, now_ns: u64, cost: u64, limit: u64) {
        if let Some(until_ns) = paid_back_ns(tally, now_ns, cost, limit) {
            self.closed_until_ns.fetch_max(until_ns, AcqRel);
            self.matter_until_ns.fetch_max(until_ns, AcqRel);
        }
    }

    /// Takes back the time that a call closed it for, once its cost has been lowered and refunded.
    /// Another call may have closed it too, so it stays closed for as long as what is left calls for.
    pub(crate) fn reopen(self, tally: Tally<'_>, now_ns: u64, charge: Charge, limit: u64) {
        let until_ns = |cost| paid_back_ns(tally, now_ns, cost, limit).unwrap_or(0);
        let seen = self.closed_until_ns.load(Acquire);
        let is_recent = now_ns < plus(charge.admitted_ns, tally.interval_ns());
        let is_own = seen != 0 && seen <= until_ns(charge.counted.into());
        // A call that closes it records its cost first. So the scan sees that cost, or its closing
        // comes after this swap.
        if is_recent && is_own && replace(self.closed_until_ns, seen, 0) {
            let (_, left, _) = self.scan(tally, now_ns, 0);
            self.closed_until_ns.fetch_max(seen.min(until_ns(left)), AcqRel);
        }
    }

    /// A reading, its count less the refunds, and the first time at which that is at most `wanted`.
    #[inline(never)]
    pub(crate) fn scan(self, tally: Tally<'_>, now_ns: u64, wanted: u64) -> (Reading, u64, u64) {
        let (reading, mut ready_ns) = tally.scan(now_ns, wanted);
        // Whoever dropped calls from the reading had first stamped a time at which they had left.
        let latest_ns = tally.latest_ns();
        let (at_ns, newest) = (now_ns.min(MAX_TIME_NS).max(latest_ns), tally.bucket_of(latest_ns));
        let mut refunds = 0;
        for bucket in (0..=newest).rev().take(self.refunds.len()) {
            // A rollover that is under way has filed the newest bucket already. Zeros are no checkpoint.
            let filed = tally.checkpoint(bucket).filter(|it| bucket != newest || *it != (0, 0));
            let checkpoint = filed.or((bucket == newest).then_some((latest_ns, reading.total)));
            let stamp_ns = checkpoint.map_or(tally.start_ns(bucket), |(stamp_ns, _)| stamp_ns);
            let leaves_ns = plus(stamp_ns, tally.interval_ns());
            if leaves_ns <= at_ns {
                break;
            }
            let remaining = checkpoint.map(|(_, total)| reading.total.wrapping_sub(total));
            if remaining.is_some_and(|remaining| remaining <= plus(wanted, refunds)) {
                ready_ns = ready_ns.min(leaves_ns);
            }
            let word = self.word(bucket).map_or(0, |word| word.load(Acquire));
            refunds = plus(refunds, Self::refunded(tally, bucket, word));
        }
        (reading, reading.count().saturating_sub(refunds), ready_ns)
    }

    pub(crate) fn closed_for_ns(&self, now_ns: u64) -> u64 {
        self.closed_until_ns.load(Acquire).saturating_sub(now_ns)
    }

    /// A reading that has `room` once refunds are taken off.
    pub(crate) fn check(self, tally: Tally<'_>, now_ns: u64, room: u64) -> Result<Reading, Denied> {
        let (reading, count, ready_ns) = self.scan(tally, now_ns, room);
        let full = if count > room { Some(Denied::until(ready_ns, now_ns)) } else { None };
        let closed = Some(self.closed_for_ns(now_ns)).filter(|ns| *ns != 0).map(Denied::after);
        full.max(closed).map_or(Ok(reading), Err)
    }
}

/// When a `cost` has been paid back, if it is above the whole `limit`.
fn paid_back_ns(tally: Tally<'_>, now_ns: u64, cost: u64, limit: u64) -> Option<u64> {
    (cost > limit).then(|| plus(now_ns, mul_div(tally.interval_ns(), cost, limit)))
}
