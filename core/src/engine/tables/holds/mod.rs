//! Holds, which note what a permit has taken: a bulkhead's seat, a breaker's ticket, or a note for
//! a throttle.
//!
//! A hold's first word is its *mark*. Marks are stored with Release and read with Acquire.

mod seats;

#[cfg(feature = "hosted")]
pub(crate) use seats::seat_mark;
pub(crate) use seats::{SeatState, SeatWord};

use super::arena::{PLACE, Step};
use super::permits::Record;
use crate::arithmetic::Field;
use crate::atomic::{Acquire, Relaxed, Release, Word, replace};
use crate::primitives::bulkhead::SERIAL;

/// A mark's parts, besides a [`SERIAL`]. The target is a seat's bulkhead word, or the settings of a
/// ticket's breaker.
const PHASE: Field = Field::new(0, 3);
const TARGET: Field = Field::new(8, 29);
/// All of a target that is a place in the arena.
const ARENA_TARGET: Field = Field::new(8, PLACE.bits());
/// The target is an entry of the key table, not a place in the arena.
const IS_KEYED: Field = Field::new(3, 1);
/// Calls may wait for the seat.
const HAS_QUEUE: Field = Field::new(4, 1);
/// A controller sizes the seat's bulkhead, and the hold's second word is the place of its settings.
const IS_MEASURED: Field = Field::new(5, 1);
/// The note's throttle knows that the call was not accepted.
#[cfg(feature = "hosted")]
const IS_REPORTED: Field = Field::new(6, 1);
/// The seat's bulkhead has a word for receipts.
const HAS_RECEIPTS: Field = Field::new(7, 1);
/// The phase and those flags.
const KIND: Field = Field::new(0, 8);

const DONE: u64 = 0;
const SEAT_WANTED: u64 = 1;
const SEAT_HELD: u64 = 2;
const TICKET_HELD: u64 = 3;
#[cfg(feature = "hosted")]
const NOTE_HELD: u64 = 4;

/// A signature's parts. A hold's number is its position among the permit table's pairs of words,
/// so zero, which a new bulkhead has, names none.
const IS_RETURN: Field = Field::new(20, 1);
pub(super) const HOLD_NUMBER: Field = Field::new(21, 22);

/// One hold of one record.
#[derive(Clone, Copy)]
pub(crate) struct Hold<'a> {
    mark: &'a Word,
    ticket: &'a Word,
    /// Its number, where a signature has it.
    number: u64,
    /// The serial of the call that it was looked up for, where a mark has it.
    serial: u64,
}

/// What a hold was seen to hold.
#[derive(Clone, Copy)]
pub(crate) enum Held<'a> {
    Nothing,
    Seat(HeldSeat<'a>),
    Ticket(HeldTicket<'a>),
    #[cfg(feature = "hosted")]
    Note(HeldNote<'a>),
}

/// Which throttle a call has passed, and with which key.
#[cfg(feature = "hosted")]
#[derive(Clone, Copy)]
pub(crate) struct HeldNote<'a> {
    hold: Hold<'a>,
    mark: u64,
    /// Zero if the throttle is not keyed.
    pub(crate) hash: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct HeldSeat<'a> {
    hold: Hold<'a>,
    mark: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct HeldTicket<'a> {
    hold: Hold<'a>,
    mark: u64,
    pub(crate) ticket: u64,
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub(crate) fn hold(&self, position: usize) -> Option<Hold<'a>> {
        let [mark, ticket] = self.holds.get(position)?;
        let number = self.number + position as u64 * HOLD_NUMBER.put(1);
        Some(Hold { mark, ticket, number, serial: self.serial })
    }

    /// Its first `count` holds, or all that it has.
    #[inline(always)]
    pub(crate) fn holds(self, count: usize) -> impl Iterator<Item = Hold<'a>> {
        (0..count).map_while(move |position| self.hold(position))
    }
}

impl<'a> Hold<'a> {
    #[inline(always)]
    pub(crate) fn held(self) -> Held<'a> {
        let mark = self.mark.load(Acquire);
        match PHASE.get(mark) {
            SEAT_HELD => Held::Seat(HeldSeat { hold: self, mark }),
            // Relaxed: the mark's Release published it.
            TICKET_HELD => {
                Held::Ticket(HeldTicket { hold: self, mark, ticket: self.ticket.load(Relaxed) })
            }
            #[cfg(feature = "hosted")]
            NOTE_HELD => Held::Note(HeldNote { hold: self, mark, hash: self.ticket.load(Relaxed) }),
            _ => Held::Nothing,
        }
    }

    #[inline(always)]
    pub(crate) fn is_empty(self) -> bool {
        PHASE.get(self.mark.load(Acquire)) == DONE
    }

    /// Its ticket, if it holds one.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(crate) fn ticket(self) -> Option<HeldTicket<'a>> {
        let mark = self.mark.load(Acquire);
        let held = || HeldTicket { hold: self, mark, ticket: self.ticket.load(Relaxed) };
        (KIND.get(mark) == TICKET_HELD).then(held)
    }

    /// Its seat, if it holds one that goes back by one change of a word in the arena.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(crate) fn plain_seat(self) -> Option<HeldSeat<'a>> {
        let mark = self.mark.load(Acquire);
        // Storing the kind back tells the compiler of it.
        let kind = SEAT_HELD | HAS_RECEIPTS.put(1);
        (KIND.get(mark) == kind).then_some(HeldSeat { hold: self, mark: KIND.with(mark, kind) })
    }

    /// Its ticket, for a thread that does not own the call: the record may have moved on to another.
    pub(crate) fn ticket_of_call(self) -> Option<HeldTicket<'a>> {
        match self.held() {
            Held::Ticket(held) if self.serial == held.mark & SERIAL.put(u64::MAX) => Some(held),
            _ => None,
        }
    }

    #[inline(always)]
    pub(crate) fn keep_ticket(self, ticket_mark: u64, ticket: u64) {
        self.ticket.store(ticket, Relaxed);
        self.mark.store(self.serial | ticket_mark, Release);
    }
}

/// The part of a mark that is the same for all of a breaker's tickets.
#[inline(always)]
pub(crate) const fn ticket_mark(breaker: Step) -> u64 {
    TARGET.put(breaker.settings_at() as u64) | PHASE.put(TICKET_HELD)
}

#[cfg(feature = "hosted")]
impl<'a> Hold<'a> {
    pub(crate) fn keep_note(self, throttle: Step, hash: u64) {
        let mark = self.serial | TARGET.put(throttle.settings_at() as u64);
        self.ticket.store(hash, Relaxed);
        self.mark.store(mark | PHASE.put(NOTE_HELD), Release);
    }

    /// Like [`ticket_of_call`](Self::ticket_of_call).
    pub(crate) fn note_of_call(self) -> Option<HeldNote<'a>> {
        let Held::Note(note) = self.held() else { return None };
        (note.mark & SERIAL.put(u64::MAX) == self.serial).then_some(note)
    }
}

#[cfg(feature = "hosted")]
impl HeldNote<'_> {
    /// The place of its throttle's settings.
    pub(crate) const fn settings_at(self) -> usize {
        ARENA_TARGET.index(self.mark)
    }

    /// Whether this is the first report of the call. `None` if the note has changed since it was
    /// seen, so that what was read through it may be another call's.
    pub(crate) fn mark_reported(self) -> Option<bool> {
        replace(self.hold.mark, self.mark, self.mark | IS_REPORTED.put(1))
            .then_some(IS_REPORTED.get(self.mark) == 0)
    }

    pub(crate) fn discard(self) {
        self.hold.mark.store(DONE, Release);
    }
}

impl HeldTicket<'_> {
    /// The place of its breaker's settings.
    #[inline(always)]
    pub(crate) const fn settings_at(self) -> usize {
        ARENA_TARGET.index(self.mark)
    }

    /// Takes it out of its hold, for one of the threads that try if it `is_contested`. That comes
    /// before it is reported: dying in between leaves a probe to expire, and never ends it twice.
    #[inline(always)]
    pub(crate) fn take_out(self, is_contested: bool) -> bool {
        if is_contested {
            return replace(self.hold.mark, self.mark, DONE);
        }
        self.hold.mark.store(DONE, Release);
        true
    }
}
