//! A count over a sliding window: one running total, and a circular array of its past values.
//!
//! Each bucket holds a checkpoint `(stamp, total)`, which says that everything up to that total
//! happened by that stamp. The statement stays true however late it is written or read, so no
//! bucket is ever cleared and a thread paused in a rollover holds nobody up. The count is the
//! total less the newest checkpoint that is a whole interval old.

use crate::arithmetic::{plus, times};
use crate::atomic::{AcqRel, Acquire, Pair, Word};
use crate::limits::MAX_TIME_NS;

/// A tally's words besides its buckets.
pub(crate) type Head = [Word; 3];

/// How time is divided.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) interval_ns: u64,
    pub(crate) bucket_ns: u64,
}

/// The time that an event is filed under.
#[derive(Clone, Copy)]
pub(crate) enum Stamping {
    /// The start of its bucket, which leaves the window whole and up to a bucket early.
    BucketStart,
    /// Its own time, rounded up to this many nanoseconds: it never leaves the window early.
    RoundedUp(u64),
}

/// The total and the part of it that is known to have left the window.
///
/// Totals wrap, so only their differences mean anything.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) total: u64,
    pub(crate) expired: u64,
}

impl Reading {
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(crate) const fn count(self) -> u64 {
        self.total.wrapping_sub(self.expired)
    }
}

/// Every load here is Acquire and every write AcqRel. That carries two orders from writer to
/// reader: `latest` before `total`, and a checkpoint's stamp before its total.
#[derive(Clone, Copy)]
pub(crate) struct Tally<'a> {
    pub(crate) total: &'a Word,
    /// No event in `total` has a later stamp.
    latest: &'a Word,
    expired: &'a Word,
    pub(crate) buckets: &'a [Pair],
    span: Span,
}

impl<'a> Tally<'a> {
    #[inline(always)]
    pub(crate) fn new(head: &'a Head, buckets: &'a [Pair], span: Span) -> Self {
        let [total, latest, expired] = head;
        Self { total, latest, expired, buckets, span }
    }

    /// A count that may still include buckets that have just left the window.
    #[inline(always)]
    pub(crate) fn read(&self) -> Reading {
        let expired = self.expired.load(Acquire);
        Reading { expired, total: self.total.load(Acquire) }
    }

    /// Visits each checkpoint as its time of leaving the window and the count that then remains.
    #[inline(always)]
    fn checkpoints(&self, reading: Reading, mut visit: impl FnMut(u64, u64)) {
        let leaves_at = |stamp: &Word| plus(stamp.load(Acquire), self.span.interval_ns);
        visit(leaves_at(self.latest), 0);
        for [stamp, total] in self.buckets {
            let remaining = reading.total.wrapping_sub(total.load(Acquire));
            if remaining < reading.count() {
                visit(leaves_at(stamp), remaining);
            }
        }
    }

    /// The exact count at `now_ns`, and the first time at which it is at most `wanted`.
    pub(crate) fn scan(self, now_ns: u64, wanted: u64) -> (Reading, u64) {
        let reading = self.read();
        let (mut count, mut ready_ns) = (reading.count(), u64::MAX);
        self.checkpoints(reading, |leaves_ns, remaining| {
            if leaves_ns <= now_ns.min(MAX_TIME_NS) {
                count = count.min(remaining);
            }
            if remaining <= wanted {
                ready_ns = ready_ns.min(leaves_ns);
            }
        });
        (Reading { expired: reading.total.wrapping_sub(count), ..reading }, ready_ns)
    }

    pub(crate) fn count(&self, now_ns: u64) -> u64 {
        self.scan(now_ns, 0).0.count()
    }

    /// Makes room for an event at `now_ns`. It comes before every addition to the total.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(crate) fn advance(&self, now_ns: u64, stamping: Stamping) {
        if self.is_behind(now_ns, stamping) {
            self.restamp(now_ns.min(MAX_TIME_NS), stamping);
        }
    }

    /// Whether the latest bucket holds this time, under [`Stamping::BucketStart`].
    #[inline(always)]
    pub(crate) fn is_in_latest_bucket(&self, now_ns: u64) -> bool {
        now_ns.wrapping_sub(self.latest.load(Acquire)) < self.span.bucket_ns
    }

    /// Whether [`advance`](Self::advance) has anything to do.
    #[inline(always)]
    pub(crate) fn is_behind(&self, now_ns: u64, stamping: Stamping) -> bool {
        let ahead_ns = now_ns.saturating_sub(self.latest.load(Acquire));
        match stamping {
            Stamping::BucketStart => ahead_ns >= self.span.bucket_ns,
            Stamping::RoundedUp(_) => ahead_ns > 0,
        }
    }

    #[inline(never)]
    fn restamp(self, now_ns: u64, stamping: Stamping) {
        let bucket_ns = self.span.bucket_ns.max(1);
        let start_ns = now_ns - now_ns % bucket_ns;
        let stamp_ns = match stamping {
            Stamping::BucketStart => start_ns,
            Stamping::RoundedUp(0 | 1) => now_ns,
            Stamping::RoundedUp(step_ns) => {
                times(now_ns.div_ceil(step_ns), step_ns).min(plus(start_ns, bucket_ns - 1))
            }
        };
        let total = self.total.load(Acquire);
        let latest_ns = self.latest.load(Acquire);
        // Scanning first saves the checkpoint that the new one replaces.
        let rolled = (latest_ns < start_ns).then(|| self.scan(now_ns, 0).0);
        if rolled.is_some() {
            self.file(latest_ns, total);
        }
        self.latest.fetch_max(stamp_ns, AcqRel);
        if let Some(reading) = rolled {
            self.forget(reading.expired);
        }
    }

    fn slot_of(&self, stamp_ns: u64) -> Option<&'a Pair> {
        let position =
            (stamp_ns / self.span.bucket_ns.max(1)).checked_rem(self.buckets.len() as u64);
        self.buckets.get(position? as usize)
    }

    fn file(&self, stamp_ns: u64, total: u64) {
        let Some([stamp, filed]) = self.slot_of(stamp_ns) else { return };
        // A bucket keeps its first stamp. Its refunds count until then, and under a later one they
        // would outlast calls that had left by the first.
        #[cfg(feature = "hosted")]
        {
            let is_free = |seen| seen == 0 || self.bucket_of(seen) < self.bucket_of(stamp_ns);
            let kept =
                stamp.fetch_update(AcqRel, Acquire, |seen| is_free(seen).then_some(stamp_ns));
            if kept.is_err_and(|first_ns| first_ns < stamp_ns) {
                return;
            }
        }
        #[cfg(not(feature = "hosted"))]
        stamp.fetch_max(stamp_ns, AcqRel);
        raise(filed, total);
    }

    /// Drops everything up to `total` from the count. A limit calls `advance` first, so that a
    /// caller with an older stamp who uses the room is filed under the later time.
    #[inline(always)]
    pub(crate) fn forget(&self, total: u64) {
        raise(self.expired, total);
    }

    /// Adds to the count whatever it is.
    #[inline]
    pub(crate) fn record(&self, now_ns: u64, stamping: Stamping, amount: u64) {
        self.advance(now_ns, stamping);
        self.total.fetch_add(amount, AcqRel);
    }

    /// The same, if the latest stamp covers the event. Otherwise it changes nothing.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(crate) fn try_record(&self, now_ns: u64, stamping: Stamping, amount: u64) -> bool {
        let is_current = !self.is_behind(now_ns, stamping);
        is_current.then(|| self.total.fetch_add(amount, AcqRel)).is_some()
    }

    /// Takes over the checkpoints of the same total from buckets of another size.
    pub(crate) fn adopt(&self, buckets: &[Pair]) {
        for [stamp, total] in buckets {
            let (total, stamp_ns) = (total.load(Acquire), stamp.load(Acquire));
            // The newest bucket is filed when it ends.
            let bucket_ns = self.span.bucket_ns.max(1);
            let has_ended = stamp_ns / bucket_ns < self.latest.load(Acquire) / bucket_ns;
            if let Some([stamp, filed]) = self.slot_of(stamp_ns).filter(|_| has_ended) {
                stamp.fetch_max(stamp_ns, AcqRel);
                raise(filed, total);
            }
        }
    }
}

/// What a window's charges need to know of its buckets.
#[cfg(feature = "hosted")]
impl Tally<'_> {
    pub(crate) const fn interval_ns(&self) -> u64 {
        self.span.interval_ns
    }

    /// The number of the bucket that a time falls in.
    pub(crate) fn bucket_of(&self, time_ns: u64) -> u64 {
        time_ns / self.span.bucket_ns.max(1)
    }

    pub(crate) const fn start_ns(&self, bucket: u64) -> u64 {
        times(bucket, self.span.bucket_ns)
    }

    pub(crate) fn latest_ns(&self) -> u64 {
        self.latest.load(Acquire)
    }

    /// Like [`record`](Self::record), and it drops nothing: only a scan finds what has left.
    pub(crate) fn record_without_forgetting(&self, now_ns: u64, amount: u64) {
        let now_ns = now_ns.min(MAX_TIME_NS);
        let (total, latest_ns) = (self.total.load(Acquire), self.latest_ns());
        if self.bucket_of(latest_ns) < self.bucket_of(now_ns) {
            self.file(latest_ns, total);
        }
        self.latest.fetch_max(now_ns, AcqRel);
        self.total.fetch_add(amount, AcqRel);
    }

    /// A bucket's stamp and total, if it has been filed and not yet replaced.
    pub(crate) fn checkpoint(&self, bucket: u64) -> Option<(u64, u64)> {
        let [stamp, total] = self.slot_of(self.start_ns(bucket))?;
        let (total, stamp_ns) = (total.load(Acquire), stamp.load(Acquire));
        (self.bucket_of(stamp_ns) == bucket).then_some((stamp_ns, total))
    }
}

/// Moves a wrapping total forward, never back.
pub(crate) fn raise(word: &Word, total: u64) {
    let ahead = |seen: u64| (total.wrapping_sub(seen).cast_signed() > 0).then_some(total);
    // An error means that it is already there.
    let _ = word.fetch_update(AcqRel, Acquire, ahead);
}
