//! Taking a bulkhead's seat, and giving it back exactly once.
//!
//! A process can die between any two instructions, so a count and a separate note of who holds
//! it could disagree. Each change of a bulkhead's word therefore signs it with the hold that made
//! the change, and whoever replaces a signature first *settles* that hold. At every moment a
//! change is on record in the word, in the hold or in both, and recovery can tell if it was made.
//!
//! Reading another call's hold costs a cache line, so a signer that has settled its own hold leaves
//! a *receipt*, a copy of what it wrote, beside the word.
//!
//! Receipts are stored with Release and read with Acquire, like marks, and bulkhead words change by
//! AcqRel: one who sees a signature sees its hold's mark, and one who sees it replaced sees the hold
//! settled.

use super::*;
use crate::LineId;
use crate::atomic::compete;
use crate::engine::Engine;
use crate::engine::features::{HOSTED, KEYS};
use crate::engine::tables::permits::Permits;
use crate::key_table::Entry;
use crate::primitives::bulkhead::{COUNT, returned, taken};

/// The state of a bulkhead where tables grow: its word, one for priorities, and its receipt.
pub(crate) type SeatState = [Word; 3];

/// A bulkhead's word, and what it was seen to hold.
#[derive(Clone, Copy)]
pub(crate) struct SeatWord<'a> {
    word: &'a Word,
    receipt: Option<&'a Word>,
    pub(crate) seen: u64,
    /// The mark of a hold that wants one of its seats, but for the serial.
    target: u64,
}

impl<'a> SeatWord<'a> {
    #[inline(always)]
    pub(crate) fn new([word, _, receipt]: &'a SeatState, seat_mark: u64) -> Self {
        Self { word, receipt: Some(receipt), seen: word.load(Acquire), target: seat_mark }
    }

    #[inline(always)]
    pub(crate) fn of_key(entry: Entry<'a>) -> Self {
        let target = TARGET.put(entry.position as u64) | IS_KEYED.put(1) | PHASE.put(SEAT_WANTED);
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

    /// Whether its signer is known to be settled, so that it may be replaced.
    #[inline(always)]
    pub(crate) fn has_receipt(self) -> bool {
        self.receipt.is_some_and(|receipt| receipt.load(Acquire) == self.seen)
    }

    /// Takes a free seat, once the word may be replaced. False if it has changed.
    #[inline(always)]
    pub(crate) fn take(self, hold: Hold<'a>) -> bool {
        let next = taken(self.seen, hold.number + hold.serial);
        let wanted = hold.serial + self.target;
        hold.mark.store(wanted, Release);
        if !compete(self.word, self.seen, next) {
            hold.mark.store(DONE, Release);
            return false;
        }
        hold.mark.store(wanted + PHASE.put(SEAT_HELD - SEAT_WANTED), Release);
        self.receipt.inspect(|receipt| receipt.store(next, Release));
        true
    }

    /// The same for giving one back. False too if none is taken.
    #[inline(always)]
    fn give_back(self, HeldSeat { hold, mark }: HeldSeat<'a>) -> bool {
        // The mark's own serial, since recovery gives the record a new one.
        let signature = hold.number + (mark & SERIAL.put(u64::MAX)) + IS_RETURN.put(1);
        let Some(next) = returned(self.seen, signature) else { return false };
        if !compete(self.word, self.seen, next) {
            return false;
        }
        hold.mark.store(DONE, Release);
        self.receipt.inspect(|receipt| receipt.store(next, Release));
        true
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

/// The mark of a hold that wants a seat of a bulkhead with a [`SeatState`], but for the serial.
#[inline(always)]
pub(crate) const fn seat_mark(bulkhead: Step) -> u64 {
    TARGET.put(bulkhead.state_at() as u64) | HAS_RECEIPTS.put(1) | PHASE.put(SEAT_WANTED)
}

/// The seats of all of an engine's bulkheads.
#[derive(Clone, Copy)]
pub(crate) struct Seats<'e, 'a>(&'e Engine<'a>);

impl<'a> Engine<'a> {
    #[inline(always)]
    pub(crate) const fn seats(&self) -> Seats<'_, 'a> {
        Seats(self)
    }

    /// Whether no seat has been taken or given back since a line's room was worked out. Only then
    /// does a count of its calls, made in between, say whether it is full: a caller may have ended
    /// one call and joined the line with its next.
    #[cfg(feature = "hosted")]
    pub fn is_room_current(&self, line: &crate::Line) -> bool {
        // Relaxed: the count's Acquire loads come first, and pair with that caller's publishing.
        self.seats().target_of(line.id.0).is_none_or(|word| word.load(Relaxed) == line.seats_seen)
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
        seats.take(hold)
    }

    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn give_back(self, seat: HeldSeat<'a>) {
        while let Some(seats) = self.named_by(seat.mark).filter(|it| COUNT.get(it.seen) != 0) {
            self.make_replaceable(seats);
            if seats.give_back(seat) {
                return;
            }
        }
        seat.hold.mark.store(DONE, Release);
    }

    /// One try, if the bulkhead's word has its receipt. False, with nothing changed, if not.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(crate) fn give_back_routinely(self, seat: HeldSeat<'a>) -> bool {
        let Some(seats) = self.named_by(seat.mark) else { return false };
        seats.has_receipt() && seats.give_back(seat)
    }

    /// Comes before every change of a bulkhead's word that lacks its receipt.
    #[inline(always)]
    fn make_replaceable(self, seats: SeatWord<'a>) {
        if !seats.has_receipt() {
            // Serials wrap, so an old receipt could pass for that of the change that comes next.
            // Relaxed: that change publishes this.
            seats.receipt.inspect(|receipt| receipt.store(0, Relaxed));
            self.settle(seats.seen);
        }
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
