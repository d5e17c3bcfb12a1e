//! The permit table: one record for each call that is being decided or is in flight.
//!
//! One compare-and-swap of a record's head claims it, names its owner and pins a plan. Whoever
//! last set the head has the rest of the record to itself, so those words are Relaxed; the head's
//! Release stores and Acquire reads hand them over.

use super::built_in::HOSTED;
use super::plan::{Plan, ResourceWords, Sighting};
use super::seat::Hold;
use super::{Engine, EnterError, ExitError, Platform, Refusal, ResourceId};
use crate::arithmetic::Field;
use crate::atomic::{Acquire, Relaxed, Release, SeqCst, Word, seq_cst_order};

/// The head, the start of the work, a summary and the timeout. Holds follow.
pub(super) const FIXED_WORDS: usize = 4;

/// The fixed words and the first two holds.
pub(super) type Line = [Word; 8];

/// The head's parts. The serial counts the record's uses.
pub(super) const PLAN: Field = super::step::PLACE;
pub(super) const STATUS: Field = Field::new(24, 3);
pub(super) const OWNER: Field = Field::new(27, 12);
pub(super) const SERIAL: Field = Field::new(39, 25);

pub(super) const FREE: u64 = 0;
/// One thread is deciding the call, or ending it.
pub(super) const BUSY: u64 = 1;
pub(super) const IN_FLIGHT: u64 = 2;
/// One thread is reporting its timeout.
pub(super) const TIMING_OUT: u64 = 3;
/// Its timeout is reported, and the work still runs.
pub(super) const TIMED_OUT: u64 = 4;

/// A permit id's parts. The first two are its short form.
pub(super) const INDEX: Field = Field::new(0, 19);
const ID_OWNER: Field = Field::new(19, 12);
const ID_SERIAL: Field = Field::new(31, 25);

/// Names one admitted call. It is never zero, and fits in 56 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PermitId(pub u64);

impl PermitId {
    /// The permit in 31 bits, for callers that end each permit at most once by themselves: a
    /// short permit that is used again may end a later call. See [`Engine::lengthen`].
    #[inline]
    pub const fn short(self) -> u32 {
        ID_SERIAL.with(self.0, 0) as u32
    }
}

/// A record, and the head that its holder last saw.
#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub(super) index: usize,
    pub(super) seen: u64,
    fixed: &'a [Word; FIXED_WORDS],
    pub(super) holds: &'a [Hold],
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub(super) fn head(&self) -> &'a Word {
        &self.fixed[0]
    }

    #[inline(always)]
    pub(super) fn start_ns(&self) -> &'a Word {
        &self.fixed[1]
    }

    #[inline(always)]
    pub(super) fn summary(&self) -> &'a Word {
        &self.fixed[2]
    }

    #[inline(always)]
    pub(super) fn timeout_ns(&self) -> &'a Word {
        &self.fixed[3]
    }

    #[inline(always)]
    pub(super) const fn status(&self) -> u64 {
        STATUS.get(self.seen)
    }

    pub(super) const fn plan(&self) -> Plan {
        Plan(PLAN.index(self.seen))
    }

    #[inline(always)]
    pub(super) fn elapsed_ns(&self, now_ns: u64) -> u64 {
        now_ns.saturating_sub(self.start_ns().load(Relaxed))
    }

    /// Whether work that took so long ran past its timeout, if it has one.
    #[inline(always)]
    pub(super) fn overran(&self, elapsed_ns: u64) -> bool {
        (1..elapsed_ns).contains(&self.timeout_ns().load(Relaxed))
    }

    /// Release pairs with the next Acquire read of the head.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn set_status(&self, status: u64) {
        self.head().store(STATUS.with(self.seen, status), Release);
    }

    /// Changes the status if the head is still as it was seen.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn try_status(&self, status: u64) -> bool {
        crate::atomic::replace(self.head(), self.seen, STATUS.with(self.seen, status))
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    fn claim(mut self, claim: u64) -> Option<Self> {
        let next = claim | SERIAL.put(SERIAL.get(self.seen) + 1);
        // SeqCst: see `Sighting::still_holds`. It also acquires the last holder's writes.
        let claimed = self.status() == FREE
            && self.head().compare_exchange(self.seen, next, SeqCst, Relaxed).is_ok();
        self.seen = next;
        claimed.then_some(self)
    }
}

/// A claimed record whose plan is known to be the resource's, and stays whole until it is freed.
#[derive(Clone, Copy)]
pub(super) struct Pin<'a> {
    pub(super) record: Record<'a>,
    pub(super) resource: &'a ResourceWords,
    pub(super) version: u64,
}

impl<'a> Engine<'a> {
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn record(&self, index: usize) -> Option<Record<'a>> {
        let at = index * self.shape.permit_words;
        let (fixed, holds) =
            self.permits.get(at..at + FIXED_WORDS + 2 * self.shape.holds)?.split_first_chunk()?;
        Some(Record { index, seen: fixed[0].load(Acquire), fixed, holds: holds.as_chunks().0 })
    }

    /// A record with only its first two holds, in an engine with cards.
    #[inline(always)]
    pub(super) fn short_record(&self, index: usize) -> Option<Record<'a>> {
        let (fixed, holds) =
            self.permit_lines.get(index * self.shape.permit_lines)?.split_first_chunk()?;
        Some(Record { index, seen: fixed[0].load(Acquire), fixed, holds: holds.as_chunks().0 })
    }

    /// Every record that is in use.
    pub(super) fn records(&self) -> impl Iterator<Item = Record<'a>> {
        (0..self.shape.all_permits)
            .filter_map(|index| self.record(index))
            .filter(|record| record.status() != FREE)
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn pin(
        &self,
        id: ResourceId,
        platform: &impl Platform,
    ) -> Result<Pin<'a>, EnterError> {
        loop {
            let sighting = self.sight(id.index).ok_or(EnterError::Gone)?;
            if let Some(pin) = self.pin_sighting(
                id,
                sighting,
                platform.owner(),
                platform.stripe_hint(),
                Self::record,
            )? {
                return Ok(pin);
            }
        }
    }

    #[inline(always)]
    pub(super) fn pin_sighting(
        &self,
        id: ResourceId,
        sighting: Sighting<'a>,
        owner: u16,
        hint: usize,
        record_at: impl Fn(&Self, usize) -> Option<Record<'a>>,
    ) -> Result<Option<Pin<'a>>, EnterError> {
        if !sighting.is_of(id) {
            return if sighting.still_holds(self) { Err(EnterError::Gone) } else { Ok(None) };
        }
        let claim = PLAN.put(sighting.plan().0 as u64) | STATUS.put(BUSY) | OWNER.put(owner.into());
        let has_stripes = HOSTED && self.shape.stripes != 0;
        let own = if has_stripes { record_at(self, self.stripe(id, hint)) } else { None };
        let record = match own.and_then(|record| record.claim(claim)) {
            Some(record) => record,
            None => self
                .claim_any(id, hint, claim)
                .and_then(|index| record_at(self, index))
                .ok_or(EnterError::Refused(Refusal::capacity()))?,
        };
        seq_cst_order();
        if !sighting.still_holds(self) {
            record.set_status(FREE);
            return Ok(None);
        }
        Ok(Some(Pin { record, resource: sighting.resource, version: sighting.version }))
    }

    /// The place of a resource's own record. One stripe's records lie together, away from those that
    /// other CPUs write.
    #[inline(always)]
    fn stripe(&self, id: ResourceId, hint: usize) -> usize {
        (hint & self.shape.stripe_mask) * self.resources.len() + id.index as usize
    }

    /// Tries the pool's records that are likely to be in this CPU's cache, then the rest of the
    /// pool in a circle, where the oldest call is the next one, and then the other stripes.
    #[cold]
    #[inline(never)]
    fn claim_any(&self, id: ResourceId, hint: usize, claim: u64) -> Option<usize> {
        const NEARBY: usize = 4;
        if !HOSTED {
            return (0..self.shape.all_permits).find(|index| {
                self.record(*index).and_then(|record| record.claim(claim)).is_some()
            });
        }
        let first = self.shape.striped_permits;
        let pool = self.shape.all_permits - first;
        let pooled = |offset: usize| self.record(first + offset.checked_rem(pool)?)?.claim(claim);
        let nearby = || (0..NEARBY).find_map(|offset| pooled(hint.wrapping_mul(NEARBY) + offset));
        let circle = || {
            // Relaxed: the cursor is only a hint.
            let cursor = INDEX.index(self.permit_cursor_word().load(Relaxed));
            let record = (cursor..cursor + pool).find_map(pooled)?;
            self.permit_cursor_word().store((record.index - first + 1) as u64, Relaxed);
            Some(record)
        };
        let striped = || {
            (0..self.shape.stripes)
                .find_map(|stripe| self.record(self.stripe(id, stripe))?.claim(claim))
        };
        nearby().or_else(circle).or_else(striped).map(|record| record.index)
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) const fn permit_of(&self, record: &Record<'_>) -> PermitId {
        let serial = SERIAL.get(record.seen ^ self.serial_mask);
        PermitId(
            INDEX.put(record.index as u64)
                | ID_OWNER.put(OWNER.get(record.seen))
                | ID_SERIAL.put(serial),
        )
    }

    /// The permit of the call that now holds a [short](PermitId::short) permit's record.
    #[inline(always)]
    pub fn lengthen(&self, short: u32) -> PermitId {
        let current =
            self.record(INDEX.index(short.into())).map_or(0, |record| self.permit_of(&record).0);
        PermitId(u64::from(short) | ID_SERIAL.put(ID_SERIAL.get(current)))
    }

    /// The short record of a call of this owner's that is in flight.
    #[inline(always)]
    pub(super) fn redeem_short(&self, permit: PermitId, owner: u16) -> Option<Record<'a>> {
        let record = self.short_record(INDEX.index(permit.0))?;
        let is_own = OWNER.get(record.seen) == owner.into();
        (is_own && record.status() == IN_FLIGHT && self.permit_of(&record) == permit)
            .then_some(record)
    }

    /// The record that a permit names, whatever its status.
    #[inline(always)]
    pub(super) fn redeem(
        &self,
        permit: PermitId,
        platform: &impl Platform,
    ) -> Result<Record<'a>, ExitError> {
        match ID_OWNER.get(permit.0) {
            owner if owner == platform.owner().into() => {}
            0 => return Err(ExitError::Stale),
            _ => return Err(ExitError::Foreign),
        }
        self.record(INDEX.index(permit.0))
            .filter(|record| self.permit_of(record) == permit)
            .ok_or(ExitError::Stale)
    }
}
