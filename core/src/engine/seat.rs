//! Holds, which note what a permit has taken, and the taking and returning of bulkhead seats.
//!
//! A process can die between any two instructions, so a count and a separate note of who holds
//! it could disagree. Each change of a bulkhead's word therefore signs it with the hold that made
//! the change, and whoever replaces a signature first *settles* that hold. At every moment a
//! change is on record in the word, in the hold or in both, and recovery can tell if it was made.
//!
//! Marks are stored with Release and read with Acquire, and bulkhead words change by AcqRel: one
//! who sees a signature sees its hold's mark, and one who sees it replaced sees the hold settled.

use super::Engine;
use super::built_in::{HOSTED, KEYS};
use super::permit::{Record, SERIAL};
use super::step::Link;
use crate::arithmetic::Field;
use crate::atomic::{Acquire, Pair, Relaxed, Release, Word, compete, replace};
use crate::primitives::breaker::is_closed;
use crate::primitives::bulkhead::{returned, taken};
use crate::waiters::LineId;

/// A mark, and a breaker's ticket.
pub(super) type Hold = Pair;

/// A mark's parts. The target is a seat's bulkhead word, or a ticket's step.
pub(super) const PHASE: Field = Field::new(0, 3);
const MARK_SERIAL: Field = Field::new(3, 21);
pub(super) const TARGET: Field = Field::new(24, 28);
/// The target is an entry of the key table, not a place in the arena.
const IS_KEYED: Field = Field::new(56, 1);

/// Calls may wait for the seat.
const HAS_QUEUE: Field = Field::new(57, 1);

pub(super) const DONE: u64 = 0;
pub(super) const SEAT_WANTED: u64 = 1;
pub(super) const SEAT_HELD: u64 = 2;
pub(super) const TICKET_HELD: u64 = 3;
pub(super) const PROBE_WANTED: u64 = 4;

/// A signature's parts.
pub(super) const HOLD_NUMBER: Field = Field::new(0, 21);
const SIGNED_SERIAL: Field = Field::new(21, 21);
const IS_RETURN: Field = Field::new(42, 1);
/// Set in every signature's serial, so that a new bulkhead's word names no hold.
const SIGNED: u64 = 1 << 20;

/// A bulkhead's word, and what it was seen to hold.
#[derive(Clone, Copy)]
pub(super) struct Counter<'a> {
    pub(super) word: &'a Word,
    pub(super) seen: u64,
    pub(super) position: usize,
    pub(super) is_keyed: bool,
    pub(super) has_queue: bool,
}

impl Counter<'_> {
    pub(super) const fn line(&self) -> LineId {
        LineId(TARGET.put(self.position as u64) | IS_KEYED.put(self.is_keyed as u64))
    }
}

/// The line of the seat that a hold has, if calls may wait for it.
#[inline(always)]
pub(super) fn line_of([mark, _]: &Hold) -> Option<LineId> {
    let mark = mark.load(Relaxed);
    (HOSTED && HAS_QUEUE.get(mark) != 0)
        .then(|| LineId(TARGET.put(TARGET.get(mark)) | IS_KEYED.put(IS_KEYED.get(mark))))
}

/// One hold of one record.
#[derive(Clone, Copy)]
pub(super) struct Seat<'a> {
    pub(super) mark: &'a Word,
    number: u64,
}

impl Record<'_> {
    /// Notes a breaker's ticket, or with an open breaker's word that the call wants a probe.
    #[inline(always)]
    pub(super) fn hold_ticket(&self, position: usize, link: Link, word: u64) -> Option<()> {
        let [mark, ticket] = self.holds.get(position)?;
        let (phase, note) =
            if is_closed(word) { (TICKET_HELD, word) } else { (PROBE_WANTED, link.0) };
        // Relaxed: the mark's Release publishes it.
        ticket.store(note, Relaxed);
        mark.store(PHASE.put(phase) | TARGET.put(link.step_at() as u64), Release);
        Some(())
    }

    /// Release pairs with the Acquire load of a recovering process.
    #[inline(always)]
    pub(super) fn clear_hold(&self, position: usize) {
        if let Some([mark, _]) = self.holds.get(position) {
            mark.store(DONE, Release);
        }
    }
}

impl<'a> Engine<'a> {
    /// The word of a bulkhead that is not keyed.
    #[inline(always)]
    pub(super) fn counter(&self, link: Link) -> Option<Counter<'a>> {
        let word = self.arena.get(link.state_at())?;
        Some(Counter {
            word,
            seen: word.load(Acquire),
            position: link.state_at(),
            is_keyed: false,
            has_queue: false,
        })
    }

    /// Gives back the seat in a hold. False if there is none.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn return_hold(&self, record: &Record<'a>, position: usize) -> bool {
        let Some(seat) = self.seat(record, position) else { return false };
        let mark = seat.mark.load(Acquire);
        let is_held = PHASE.get(mark) == SEAT_HELD;
        if is_held {
            self.return_seat(seat, mark);
        }
        is_held
    }

    /// A record's last holder settled its own holds before it freed the record.
    #[inline(always)]
    fn settle_others(&self, word: u64, own: Seat<'a>) {
        if HOLD_NUMBER.get(word) != own.number {
            super::express::unusual();
            self.settle(word);
        }
    }

    #[inline(always)]
    pub(super) fn seat(&self, record: &Record<'a>, position: usize) -> Option<Seat<'a>> {
        let [mark, _] = record.holds.get(position)?;
        Some(Seat { mark, number: (record.index * self.shape.holds + position) as u64 })
    }

    /// Makes sure that the hold which signed `word` shows the change that it made.
    #[inline(never)]
    pub(super) fn settle(&self, word: u64) {
        if !HOSTED {
            // Nobody dies in the middle of a call, so no hold is ever recovered.
            return;
        }
        let Some(mark) = self.signer(word) else { return };
        let (before, after) = match IS_RETURN.get(word) {
            0 => (SEAT_WANTED, SEAT_HELD),
            _ => (SEAT_HELD, DONE),
        };
        let seen = mark.load(Acquire);
        // Serials wrap while an idle bulkhead keeps its signature, so a match alone may be with a
        // later call at another bulkhead. If the word is gone, whoever replaced it has settled it.
        if PHASE.get(seen) == before
            && MARK_SERIAL.get(seen) == SIGNED_SERIAL.get(word)
            && self.counter_of(seen).is_some_and(|counter| counter.load(Acquire) == word)
        {
            // A failure means that someone else settled it.
            replace(mark, seen, PHASE.with(seen, after));
        }
    }

    #[inline(always)]
    fn signer(&self, word: u64) -> Option<&'a Word> {
        if SIGNED_SERIAL.get(word) == 0 {
            return None;
        }
        let (number, holds) = (HOLD_NUMBER.get(word) as u32, self.shape.holds as u32);
        let (index, position) =
            (number.checked_div(holds)? as usize, number.checked_rem(holds)? as usize);
        self.permits
            .get(index * self.shape.permit_words + super::permit::FIXED_WORDS + 2 * position)
    }

    /// One try at a seat. `None` if the bulkhead is full, and false if its word has changed.
    #[inline(always)]
    pub(super) fn try_seat(
        &self,
        record: &Record<'a>,
        seat: Seat<'a>,
        counter: Counter<'a>,
        max: u64,
    ) -> Option<bool> {
        let serial = SERIAL.get(record.seen) | SIGNED;
        let next =
            taken(counter.seen, max, HOLD_NUMBER.put(seat.number) | SIGNED_SERIAL.put(serial))?;
        let mark = MARK_SERIAL.put(serial)
            | TARGET.put(counter.position as u64)
            | IS_KEYED.put(counter.is_keyed.into())
            | HAS_QUEUE.put(counter.has_queue.into());
        self.settle_others(counter.seen, seat);
        seat.mark.store(mark | PHASE.put(SEAT_WANTED), Release);
        let won = compete(counter.word, counter.seen, next);
        seat.mark.store(if won { mark | PHASE.put(SEAT_HELD) } else { DONE }, Release);
        Some(won)
    }

    #[inline(always)]
    fn counter_of(&self, mark: u64) -> Option<&'a Word> {
        if KEYS && IS_KEYED.get(mark) != 0 {
            self.keys.entries.get(TARGET.index(mark)).map(|[_, state]| state)
        } else {
            self.arena.get(TARGET.index(mark))
        }
    }

    /// Gives back a seat whose mark says that it is held.
    #[inline(always)]
    fn return_seat(&self, seat: Seat<'a>, mark: u64) {
        match self.counter_of(mark) {
            Some(counter) => while !self.try_return(seat, counter) {},
            None => seat.mark.store(DONE, Release),
        }
    }

    /// One try at giving back a held seat. False if the bulkhead's word changed meanwhile.
    #[inline(always)]
    pub(super) fn try_return(&self, seat: Seat<'a>, counter: &Word) -> bool {
        let serial = MARK_SERIAL.get(seat.mark.load(Acquire));
        let signature = HOLD_NUMBER.put(seat.number) | SIGNED_SERIAL.put(serial) | IS_RETURN.put(1);
        let word = counter.load(Acquire);
        if let Some(next) = returned(word, signature) {
            self.settle_others(word, seat);
            if !compete(counter, word, next) {
                return false;
            }
        }
        seat.mark.store(DONE, Release);
        true
    }

    /// Brings the mark of a dead owner's seat up to date with its bulkhead's word.
    pub(super) fn settle_abandoned(&self, seat: Seat<'a>) {
        let mark = seat.mark.load(Acquire);
        if matches!(PHASE.get(mark), SEAT_WANTED | SEAT_HELD)
            && let Some(counter) = self.counter_of(mark)
        {
            // A key that has been evicted since was settled then, and its entry may hold anything.
            let word = counter.load(Acquire);
            if HOLD_NUMBER.get(word) == seat.number {
                self.settle(word);
            }
        }
    }
}
