//! The permit table: one record for each call that is being decided or is in flight.
//!
//! One compare-and-swap of a record's head claims it, names its owner and pins a plan. Only the
//! call's own threads write the next three words, so those are Relaxed; the head's Release stores
//! and Acquire reads hand them over.

use super::arena::PLACE;
use super::header::Header;
use super::holds::HOLD_NUMBER;
use super::plan::{IS_WATCHED, OBSERVES, Plan, RESOURCE};
#[cfg(feature = "hosted")]
use crate::Charge;
use crate::arithmetic::Field;
use crate::atomic::{Acquire, Pair, Relaxed, Release, SeqCst, Word, replace};
use crate::engine::features::HOSTED;
use crate::engine::{Direction, ExitError};
use crate::limits::MAX_TIME_NS;
use crate::primitives::bulkhead;

/// The head, the start of the work, a summary and the timeout. Holds follow.
pub(crate) const FIXED_WORDS: usize = 4;

/// A paused call's start is this plus its time so far. No real start is as late.
pub(crate) const PAUSED_NS: u64 = 2 * MAX_TIME_NS;
/// That of one which was paused before its paced turn is this plus the turn.
pub(crate) const PAUSED_EARLY_NS: u64 = 2 * PAUSED_NS;

/// The head's parts. The serial counts the record's uses.
const PLAN: Field = PLACE;
const STATUS: Field = Field::new(24, 3);
pub(crate) const OWNER: Field = Field::new(27, 12);
const SERIAL: Field = Field::new(39, 25);

/// A permit id's parts. The first two are its short form.
pub(crate) const INDEX: Field = Field::new(0, 19);
const ID_OWNER: Field = Field::new(19, 12);
pub(super) const ID_SERIAL: Field = Field::new(31, 25);
const HEAD_TO_ID: u32 = 8;
const _: () = assert!(
    OWNER.put(u64::MAX) >> HEAD_TO_ID == ID_OWNER.put(u64::MAX)
        && SERIAL.put(u64::MAX) >> HEAD_TO_ID == ID_SERIAL.put(u64::MAX)
);

/// A summary has its plan's resource and flags, and these.
const HELD: Field = Field::new(20, 7);
const DIRECTION: Field = Field::new(30, 2);
/// The start of the work has been moved. See [`Permits::move_start`].
const IS_MOVED: Field = Field::new(27, 1);
const ROW: Field = Field::new(32, 32);

/// The last word of a hosted record has the last cost that was charged, and whose it is.
const CHARGED_COST: Field = Field::new(0, 32);
const CHARGED_BY: Field = Field::new(32, 26);
/// The charges that have raised that cost, and have yet to reach every limit.
const RAISING: Field = Field::new(58, 6);

/// Where a record stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Status(u64);

impl Status {
    pub(crate) const FREE: Self = Self(0);
    /// One thread is deciding the call, or ending it.
    pub(crate) const BUSY: Self = Self(1);
    pub(crate) const IN_FLIGHT: Self = Self(2);
    /// In flight, and some of its breakers have been told that it is slow.
    pub(crate) const SLOW: Self = Self(3);
    /// Upkeep has counted it as timed out, and the work still runs.
    pub(crate) const OVERDUE: Self = Self(4);
    /// The same, and its caller has said so too.
    pub(crate) const TIMED_OUT: Self = Self(5);

    #[inline(always)]
    pub(crate) const fn is_admitted(self) -> bool {
        self.0 >= Self::IN_FLIGHT.0
    }

    #[inline(always)]
    pub(crate) const fn is_counted(self) -> bool {
        self.0 >= Self::OVERDUE.0
    }
}

/// Names one admitted call. It is never zero, and fits in 56 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PermitId(pub u64);

impl PermitId {
    /// The permit in 31 bits, for callers that end each permit at most once by themselves: a
    /// short permit that is used again may end a later call.
    /// See [`Engine::lengthen`](crate::engine::Engine::lengthen).
    #[inline]
    pub const fn short(self) -> u32 {
        ID_SERIAL.with(self.0, 0) as u32
    }
}

/// What the end of a call needs to know of its admission.
#[derive(Clone, Copy)]
pub(crate) struct Summary(pub(crate) u64);

impl Summary {
    /// What all calls under the plan with this first word have in common.
    #[inline(always)]
    pub(crate) const fn new(plan_head: u64) -> Self {
        Self(plan_head & (RESOURCE.put(u64::MAX) | OBSERVES.put(1) | IS_WATCHED.put(1)))
    }

    /// The same, for one of them.
    #[inline(always)]
    pub(crate) fn of_call(self, direction: Direction, row_at: usize) -> Self {
        Self(self.0 | DIRECTION.put(direction as u64) | ROW.put(row_at as u64))
    }

    /// The same, for a call that uses at least so many holds.
    #[inline(always)]
    pub(crate) fn holding(self, held: usize) -> Self {
        Self(HELD.with(self.0, held.max(self.held()) as u64))
    }

    #[inline(always)]
    pub(crate) const fn resource(self) -> u32 {
        RESOURCE.get(self.0) as u32
    }

    /// The holds that are in use.
    #[inline(always)]
    pub(crate) const fn held(self) -> usize {
        HELD.index(self.0)
    }

    #[inline(always)]
    pub(crate) const fn row_at(self) -> usize {
        ROW.index(self.0)
    }

    #[inline(always)]
    pub(crate) const fn direction(self) -> Direction {
        Direction::from_bits(DIRECTION.get(self.0))
    }

    /// Whether its plan has a flag, or it uses more than three holds.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(crate) const fn is_special(self) -> bool {
        self.0 & (OBSERVES.put(1) | IS_WATCHED.put(1) | HELD.put(!3)) != 0
    }

    /// Whether it has a flag, such as its plan's [`OBSERVES`] or [`IS_WATCHED`].
    #[inline(always)]
    pub(crate) const fn has(self, flag: Field) -> bool {
        flag.get(self.0) != 0
    }
}

/// What a call writes into a free record's head.
#[derive(Clone, Copy)]
pub(crate) struct Claim(u64);

impl Claim {
    #[inline(always)]
    pub(crate) const fn new(plan: Plan, owner: u16) -> Self {
        Self(PLAN.put(plan.0 as u64) | STATUS.put(Status::BUSY.0) | OWNER.put(owner as u64))
    }
}

/// A record, and the head that it was last seen with.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) index: usize,
    seen: u64,
    fixed: &'a [Word; FIXED_WORDS],
    pub(super) holds: &'a [Pair],
    /// Its first hold's number and its serial, where a signature has them.
    pub(super) number: u64,
    pub(super) serial: u64,
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub(crate) fn start_ns(&self) -> &'a Word {
        &self.fixed[1]
    }

    #[inline(always)]
    pub(crate) fn summary(&self) -> Summary {
        Summary(self.fixed[2].load(Relaxed))
    }

    /// Zero if there is none.
    #[inline(always)]
    pub(crate) fn timeout_ns(&self) -> u64 {
        self.fixed[3].load(Relaxed)
    }

    /// A free record has no timeout, and keeps its place in a free list there.
    #[inline(always)]
    pub(super) fn free_list_entry(&self) -> &'a Word {
        &self.fixed[3]
    }

    #[inline(always)]
    pub(crate) const fn status(&self) -> Status {
        Status(STATUS.get(self.seen))
    }

    #[inline(always)]
    pub(crate) const fn plan(&self) -> Plan {
        Plan(PLAN.index(self.seen))
    }

    pub(crate) const fn owner(&self) -> u16 {
        OWNER.get(self.seen) as u16
    }

    pub(super) const fn was_never_used(&self) -> bool {
        self.seen == 0
    }

    #[inline(always)]
    pub(crate) fn elapsed_ns(&self, now_ns: u64) -> u64 {
        match self.start_ns().load(Relaxed) {
            paused @ PAUSED_NS..PAUSED_EARLY_NS if HOSTED => paused - PAUSED_NS,
            start_ns => now_ns.saturating_sub(start_ns),
        }
    }

    /// Whether its time stands still.
    #[cfg(feature = "hosted")]
    pub(crate) fn is_paused(&self) -> bool {
        self.start_ns().load(Relaxed) >= PAUSED_NS
    }

    /// Whether work that took so long ran past its timeout, if it has one.
    #[inline(always)]
    pub(crate) fn overran(&self, elapsed_ns: u64) -> bool {
        self.timeout_ns().wrapping_sub(1) < elapsed_ns.saturating_sub(1)
    }

    /// The same record, which is the caller's. Loading its head again is cheaper than keeping it,
    /// and Relaxed, since nobody else writes it.
    #[inline(always)]
    pub(crate) fn reread(self) -> Self {
        Self { seen: self.fixed[0].load(Relaxed), ..self }
    }

    /// Notes in a claimed record what its call will be.
    #[inline(always)]
    pub(crate) fn describe(&self, summary: Summary, start_ns: u64) {
        self.start_ns().store(start_ns, Relaxed);
        self.fixed[2].store(summary.0, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn note_timeout(&self, timeout_ns: u64) {
        self.fixed[3].store(timeout_ns, Relaxed);
    }

    /// Turns a record that is described into that of an admitted call.
    #[inline(always)]
    pub(crate) fn admit(&self) {
        // It is busy. Release: as in `set_status`.
        self.fixed[0].store(
            self.seen.wrapping_add(STATUS.put(Status::IN_FLIGHT.0 - Status::BUSY.0)),
            Release,
        );
    }

    /// Release pairs with the next Acquire read of the head.
    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn set_status(&self, status: Status) {
        self.fixed[0].store(STATUS.with(self.seen, status.0), Release);
    }

    /// Changes the status if the head is still as it was seen.
    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn try_status(&self, status: Status) -> bool {
        replace(&self.fixed[0], self.seen, STATUS.with(self.seen, status.0))
    }

    /// The record, if it was free and is now the caller's.
    #[cfg_attr(feature = "hosted", inline(always))]
    pub(super) fn claim(self, Claim(claim): Claim) -> Option<Self> {
        let next = (self.seen | !SERIAL.put(u64::MAX)).wrapping_add(1).wrapping_add(claim);
        // SeqCst: see `Snapshot::still_holds`. It also acquires the last holder's writes.
        let is_claimed = self.status() == Status::FREE
            && self.fixed[0].compare_exchange(self.seen, next, SeqCst, Relaxed).is_ok();
        is_claimed.then(|| self.with_head(next))
    }

    /// Makes a dead owner's record `owner`'s, unless it has changed.
    pub(crate) fn take_over(self, owner: u16) -> Option<Self> {
        // The new serial changes the head even when the owner's number stays the same.
        let next = Claim::new(self.plan(), owner).0 | SERIAL.put(SERIAL.get(self.seen) + 1);
        replace(&self.fixed[0], self.seen, next).then(|| self.with_head(next))
    }

    #[inline(always)]
    const fn with_head(self, seen: u64) -> Self {
        Self { seen, serial: bulkhead::SERIAL.put(SERIAL.get(seen)), ..self }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Permits<'a> {
    pub(super) header: Header<'a>,
    pub(super) words: &'a [Word],
    pub(super) ceiling: u32,
    pub(crate) holds: u32,
    pub(super) record_words: u32,
    /// The records that are added at a time. Zero in a fixed engine.
    pub(super) step: u32,
    /// Masks the serial in a permit, so that another engine's permit is stale here.
    pub(super) serial_mask: u64,
}

impl<'a> Permits<'a> {
    /// The records that have memory.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.header.permits().within(self.ceiling as usize)
    }

    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn record(&self, index: usize) -> Option<Record<'a>> {
        self.record_with(index, self.holds)
    }

    /// A record with only its first `holds`. If that is a constant, using them takes no checks.
    #[inline(always)]
    pub(crate) fn record_with(&self, index: usize, holds: u32) -> Option<Record<'a>> {
        let at = index as u32 as usize * self.record_words as usize;
        let words = self.words.get(at..at + FIXED_WORDS + 2 * holds as usize)?;
        let (fixed, holds) = words.split_first_chunk::<FIXED_WORDS>()?;
        // Holds are pairs of words, so their places are even.
        let (holds, number) =
            (holds.as_chunks().0, (at + FIXED_WORDS) as u64 * (HOLD_NUMBER.put(1) / 2));
        Some(
            Record { index, seen: 0, fixed, holds, number, serial: 0 }
                .with_head(fixed[0].load(Acquire)),
        )
    }

    /// A record's first word, which is not read.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(crate) fn head(&self, index: usize) -> Option<&'a Word> {
        self.words.get(index as u32 as usize * self.record_words as usize)
    }

    /// Sets a fixed engine's serials far from those of other starts, whose permits are then stale.
    pub(crate) fn start_serials(&self, start: u32) {
        let head = SERIAL.put((start.wrapping_mul(0x9e37_79b9) >> 7).into());
        // Relaxed: nobody else uses the memory until the engine has started.
        (0..self.len())
            .filter_map(|at| self.record(at))
            .for_each(|it| it.fixed[0].store(head, Relaxed));
    }

    /// The second word of the hold after those that a call uses. No mark gives it a meaning.
    fn spare_word(&self, record: &Record<'_>) -> Option<&'a Word> {
        let (len, at) = (self.record_words as usize, FIXED_WORDS + 2 * record.summary().held() + 1);
        self.words.get(record.index * len + at).filter(|_| at < len)
    }

    /// When a call was admitted. Zero if a fixed engine's record had no room to keep that.
    pub(crate) fn admitted_ns(&self, record: &Record<'_>) -> u64 {
        // Both Acquire loads pair with `move_start`: who sees a moved start sees the first one too.
        let start_ns = record.start_ns().load(Acquire);
        match Summary(record.fixed[2].load(Acquire)).has(IS_MOVED) {
            true => self.spare_word(record).map_or(0, |word| word.load(Relaxed)),
            false => start_ns,
        }
    }

    /// Moves the start of a call's work. A refund goes by its admission, so a spare hold keeps that.
    #[cold]
    pub(crate) fn move_start(&self, index: usize, start_ns: u64) {
        let Some(record) = self.record(index) else { return };
        if let Some(word) = self.spare_word(&record) {
            word.store(self.admitted_ns(&record), Relaxed);
        }
        record.fixed[2].store(record.summary().0 | IS_MOVED.put(1), Release);
        record.start_ns().store(start_ns, Release);
    }

    /// The word for a call's charged cost, and what marks it as this call's. Nothing clears the
    /// note, which would slow every call: the record's next serial puts it out of date.
    fn cost_word(&self, record: &Record<'_>) -> Option<(&'a Word, u64)> {
        let end = (record.index + 1) * self.record_words as usize;
        let word = self.words.get(end.wrapping_sub(1)).filter(|_| self.step != 0)?;
        Some((word, SERIAL.get(record.seen) + 1))
    }

    /// Notes that a call which was admitted as `stated` now costs `cost`, and returns the cost to
    /// change its limits from. [`settle_cost`](Self::settle_cost) must follow.
    ///
    /// A refund must not overtake a raise, since a limit cannot give back what it has yet to count.
    /// So a charge that would do that changes nothing, as if it had come first.
    pub(crate) fn note_cost(&self, record: &Record<'_>, stated: u32, cost: u32) -> u32 {
        let Some((word, this_call)) = self.cost_word(record) else { return stated };
        let first = CHARGED_BY.put(this_call) | CHARGED_COST.put(stated.into());
        let note = |seen| if CHARGED_BY.get(seen) == this_call { seen } else { first };
        // Acquire pairs with `settle_cost`: a refund finds each earlier raise in the limits.
        let before = word.fetch_update(Acquire, Relaxed, |seen| {
            let (raising, next) =
                (RAISING.get(note(seen)), CHARGED_COST.with(note(seen), cost.into()));
            match u64::from(cost) > CHARGED_COST.get(note(seen)) {
                true => Some(RAISING.with(next, RAISING.max.min(raising + 1))),
                false => (raising == 0).then_some(next),
            }
        });
        before.map_or(cost, |seen| CHARGED_COST.get(note(seen)) as u32)
    }

    /// Says that a noted charge has reached every limit, or takes it back unless it `is_made`.
    #[cfg(feature = "hosted")]
    pub(crate) fn settle_cost(&self, record: &Record<'_>, charge: Charge, is_made: bool) {
        let Some((word, this_call)) = self.cost_word(record) else { return };
        // Release pairs with `note_cost`. An error means that a later call has the word.
        _ = word.fetch_update(Release, Relaxed, |seen| {
            let mut cost = CHARGED_COST.get(seen) as u32;
            if !is_made {
                cost = cost.saturating_add(charge.less()).saturating_sub(charge.more());
            }
            let raising = RAISING.get(seen).saturating_sub((charge.more() != 0).into());
            (CHARGED_BY.get(seen) == this_call)
                .then(|| RAISING.with(CHARGED_COST.with(seen, cost.into()), raising))
        });
    }

    /// Every record that is in use.
    pub(crate) fn in_use(&self) -> impl Iterator<Item = Record<'a>> {
        (0..self.len())
            .filter_map(|index| self.record(index))
            .filter(|record| record.status() != Status::FREE)
    }

    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) const fn id_of(&self, record: &Record<'_>) -> PermitId {
        // A head's owner and serial lie just as an id's do, further up.
        let above_index = record.seen >> HEAD_TO_ID & !INDEX.max;
        PermitId((above_index ^ self.serial_mask) | record.index as u64)
    }

    /// The record that a number from outside names.
    #[inline(always)]
    fn named_by(&self, permit: u64) -> Option<Record<'a>> {
        self.record(Some(INDEX.index(permit)).filter(|index| *index < self.len())?)
    }

    #[inline(always)]
    pub(crate) fn lengthen(&self, short: u32) -> PermitId {
        let current = self.named_by(short.into()).map_or(0, |record| self.id_of(&record).0);
        PermitId(u64::from(short) | ID_SERIAL.put(ID_SERIAL.get(current)))
    }

    /// Like [`redeem`](Self::redeem), for a call that is simply in flight.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(crate) fn in_flight(&self, permit: PermitId, owner: u16, holds: u32) -> Option<Record<'a>> {
        let index =
            Some(INDEX.index(permit.0)).filter(|index| self.header.permits().covers(*index))?;
        // With fewer holds, the next record's words would be taken for them.
        let record = self.record_with(index, holds).filter(|_| holds <= self.holds)?;
        // An id's owner and serial lie just as a head's do, which has its status right below them.
        let wanted =
            (permit.0 ^ self.serial_mask) >> INDEX.bits() << STATUS.bits() | Status::IN_FLIGHT.0;
        (record.seen >> PLAN.bits() == wanted && ID_OWNER.get(permit.0) == owner.into())
            .then_some(record)
    }

    /// The record of a call of `owner`'s that has been admitted and has not ended.
    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn redeem(&self, permit: PermitId, owner: u16) -> Result<Record<'a>, ExitError> {
        match ID_OWNER.get(permit.0) {
            of_permit if of_permit == owner.into() => {}
            0 => return Err(ExitError::Stale),
            _ => return Err(ExitError::Foreign),
        }
        self.named_by(permit.0)
            .filter(|record| record.status().is_admitted() && self.id_of(record) == permit)
            .ok_or(ExitError::Stale)
    }
}
