//! Holds, which note what a permit has taken: a bulkhead's seat, a breaker's ticket, or a note for
//! a throttle.
//!
//! A process can die between any two instructions, so a count and a separate note of who holds
//! it could disagree. Each change of a bulkhead's word therefore signs it with the hold that made
//! the change, and whoever replaces a signature first *settles* that hold. At every moment a
//! change is on record in the word, in the hold or in both, and recovery can tell if it was made.
//!
//! Reading another call's hold costs a cache line, so a signer that has settled its own hold leaves
//! a *receipt*, a copy of what it wrote, beside the word.
//!
//! Marks and receipts are stored with Release and read with Acquire, and bulkhead words change by AcqRel: one
//! who sees a signature sees its hold's mark, and one who sees it replaced sees the hold settled.

use super::arena::{PLACE, Step};
use super::permits::{Permits, Record};
use crate::LineId;
use crate::arithmetic::Field;
use crate::atomic::{Acquire, Relaxed, Release, Word, compete, replace};
use crate::engine::Engine;
use crate::engine::features::{HOSTED, KEYS, seldom};
use crate::key_table::Entry;
use crate::primitives::bulkhead::{SERIAL, returned, taken};

/// A mark's parts, besides a [`SERIAL`]. The target is a seat's bulkhead word, or the settings of a ticket's breaker.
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
        // Holds are pairs of words, so their places are even.
        let number = (self.holds_at + 2 * position) as u64 * (HOLD_NUMBER.put(1) / 2);
        Some(Hold { mark, ticket, number, serial: SERIAL.put(self.serial()) })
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

/// The state of a bulkhead where tables grow: its word, one for priorities, and its receipt.
pub(crate) type SeatState = [Word; 3];

/// A bulkhead's word, and what it was seen to hold.
#[derive(Clone, Copy)]
pub(crate) struct SeatWord<'a> {
    word: &'a Word,
    receipt: Option<&'a Word>,
    pub(crate) seen: u64,
    /// How a mark names it.
    target: u64,
}

impl<'a> SeatWord<'a> {
    #[inline(always)]
    pub(crate) fn new([word, _, receipt]: &'a SeatState, seat_mark: u64) -> Self {
        Self { word, receipt: Some(receipt), seen: word.load(Acquire), target: seat_mark }
    }

    #[inline(always)]
    pub(crate) fn of_key(entry: Entry<'a>) -> Self {
        let target = TARGET.put(entry.position as u64) | IS_KEYED.put(1);
        Self { word: entry.state, receipt: None, seen: entry.seen, target }
    }

    /// The same word, whose seats are announced when they come back.
    pub(crate) const fn with_queue(self) -> Self {
        Self { target: self.target | HAS_QUEUE.put(1), ..self }
    }

    /// The same word, whose bulkhead learns how the call that `hold` is for has ended.
    #[inline(always)]
    pub(crate) fn measured(self, hold: Hold<'a>, bulkhead: Step) -> Self {
        // Relaxed: the mark's Release publishes it.
        hold.ticket.store(bulkhead.settings_at() as u64, Relaxed);
        Self { target: self.target | IS_MEASURED.put(1), ..self }
    }

    pub(crate) const fn line(self) -> LineId {
        line_of(self.target)
    }
}

const fn line_of(mark: u64) -> LineId {
    LineId(mark & (TARGET.put(u64::MAX) | IS_KEYED.put(1)))
}

impl HeldSeat<'_> {
    /// Whether giving it back is all there is to do.
    #[inline(always)]
    pub(crate) const fn is_plain(self) -> bool {
        self.mark & (HAS_QUEUE.put(1) | IS_MEASURED.put(1)) == 0
    }

    /// The place of its bulkhead's settings, if a controller sizes that.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(crate) fn measured_at(self) -> Option<usize> {
        // Relaxed: the mark's Release published it.
        (IS_MEASURED.get(self.mark) != 0).then(|| self.hold.ticket.load(Relaxed) as u32 as usize)
    }

    /// Its bulkhead's line, if calls may wait for it.
    #[inline(always)]
    pub(crate) fn line(self) -> Option<LineId> {
        (HOSTED && HAS_QUEUE.get(self.mark) != 0).then(|| line_of(self.mark))
    }
}

/// The part of a mark that is the same for all seats of a bulkhead with a [`SeatState`].
#[inline(always)]
pub(crate) const fn seat_mark(bulkhead: Step) -> u64 {
    TARGET.put(bulkhead.state_at() as u64) | HAS_RECEIPTS.put(1)
}

/// The seats of all of an engine's bulkheads.
#[derive(Clone, Copy)]
pub(crate) struct Seats<'e, 'a>(&'e Engine<'a>);

impl<'a> Engine<'a> {
    #[inline(always)]
    pub(crate) const fn seats(&self) -> Seats<'_, 'a> {
        Seats(self)
    }
}

impl<'a> Seats<'_, 'a> {
    #[inline(always)]
    fn target_of(self, mark: u64) -> Option<&'a Word> {
        if KEYS && IS_KEYED.get(mark) != 0 {
            self.0.keys.entries.get(TARGET.index(mark)).map(|[_, state]| state)
        } else {
            self.0.arena.0.get(ARENA_TARGET.index(mark))
        }
    }

    /// The word of a bulkhead that is not keyed.
    #[inline(always)]
    pub(crate) fn word_of(self, bulkhead: Step) -> Option<SeatWord<'a>> {
        let mark = HAS_RECEIPTS.with(seat_mark(bulkhead), self.0.permits.grows().into());
        self.named_by(mark)
    }

    #[inline(always)]
    fn named_by(self, mark: u64) -> Option<SeatWord<'a>> {
        if HOSTED && HAS_RECEIPTS.get(mark) != 0 {
            return Some(SeatWord::new(self.0.arena.block(ARENA_TARGET.index(mark))?, mark));
        }
        let word = self.target_of(mark)?;
        Some(SeatWord { word, receipt: None, seen: word.load(Acquire), target: mark })
    }

    /// One try at a seat that is known to be free. False if the bulkhead's word has changed.
    #[inline(always)]
    pub(crate) fn try_take(self, hold: Hold<'a>, seats: SeatWord<'a>) -> bool {
        self.make_replaceable(seats);
        let next = taken(seats.seen, hold.number + hold.serial);
        let mark = hold.serial | seats.target;
        hold.mark.store(mark | PHASE.put(SEAT_WANTED), Release);
        if !compete(seats.word, seats.seen, next) {
            hold.mark.store(DONE, Release);
            return false;
        }
        hold.mark.store(mark | PHASE.put(SEAT_HELD), Release);
        seats.receipt.inspect(|receipt| receipt.store(next, Release));
        true
    }

    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn give_back(self, seat: HeldSeat<'a>) {
        while !self.try_give_back(seat) {}
    }

    /// False if the bulkhead's word changed meanwhile.
    #[inline(always)]
    pub(crate) fn try_give_back(self, HeldSeat { hold, mark }: HeldSeat<'a>) -> bool {
        // The mark's own serial, since recovery gives the record a new one.
        let signature = hold.number + (mark & SERIAL.put(u64::MAX)) + IS_RETURN.put(1);
        let change = self.named_by(mark).and_then(|it| Some((it, returned(it.seen, signature)?)));
        let Some((seats, next)) = change else {
            seldom();
            hold.mark.store(DONE, Release);
            return true;
        };
        self.make_replaceable(seats);
        if !compete(seats.word, seats.seen, next) {
            return false;
        }
        hold.mark.store(DONE, Release);
        seats.receipt.inspect(|receipt| receipt.store(next, Release));
        true
    }

    /// Comes before every change of a bulkhead's word.
    #[inline(always)]
    fn make_replaceable(self, SeatWord { receipt, seen, .. }: SeatWord<'a>) {
        match receipt {
            None => self.settle(seen),
            Some(receipt) if receipt.load(Acquire) == seen => {}
            Some(receipt) => self.settle_without(receipt, seen),
        }
    }

    #[cold]
    #[inline(never)]
    fn settle_without(self, receipt: &Word, word: u64) {
        // Serials wrap, so an old receipt could pass for that of the change that comes next. Relaxed:
        // that change publishes this.
        receipt.store(0, Relaxed);
        self.settle(word);
    }

    /// Makes sure that the hold which signed `word` shows the change that it made.
    #[inline(always)]
    pub(crate) fn settle(self, word: u64) {
        if let Some((mark, seen)) = self.unsettled_signer(word) {
            self.settle_mark(mark, seen, word);
        }
    }

    /// The mark of the hold that signed `word`, and its value, if that may not show the change.
    #[inline(always)]
    fn unsettled_signer(self, word: u64) -> Option<(&'a Word, u64)> {
        // Without other processes nobody dies in the middle of a call, and no hold is recovered.
        let mark = HOSTED.then(|| self.0.permits.signer(word))??;
        let seen = mark.load(Acquire);
        const { assert!(SEAT_HELD == SEAT_WANTED + 1) };
        (PHASE.get(seen) == SEAT_WANTED + IS_RETURN.get(word)).then_some((mark, seen))
    }

    #[cold]
    #[inline(never)]
    fn settle_mark(self, mark: &Word, seen: u64, word: u64) {
        // Serials wrap while an idle bulkhead keeps its signature, so a match alone may be with a
        // later call at another bulkhead. If the word is gone, whoever replaced it has settled it.
        if SERIAL.get(seen ^ word) == 0
            && self.target_of(seen).is_some_and(|target| target.load(Acquire) == word)
        {
            let settled = if IS_RETURN.get(word) == 0 { SEAT_HELD } else { DONE };
            // A failure means that someone else settled it.
            replace(mark, seen, PHASE.with(seen, settled));
        }
    }

    /// Brings the mark of a dead owner's hold up to date with its bulkhead's word.
    pub(crate) fn settle_abandoned(self, hold: Hold<'a>) {
        let mark = hold.mark.load(Acquire);
        if matches!(PHASE.get(mark), SEAT_WANTED | SEAT_HELD)
            && let Some(target) = self.target_of(mark)
        {
            // A key that has been evicted since was settled then, and its entry may hold anything.
            let word = target.load(Acquire);
            if word & HOLD_NUMBER.put(u64::MAX) == hold.number {
                self.settle(word);
            }
        }
    }
}

impl<'a> Permits<'a> {
    /// The mark of the hold that signed a bulkhead's word.
    #[inline(always)]
    fn signer(&self, word: u64) -> Option<&'a Word> {
        self.words.get(2 * Some(HOLD_NUMBER.index(word)).filter(|number| *number != 0)?)
    }
}
