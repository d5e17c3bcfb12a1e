//! What admission asks about waiting calls, and the wake-up after a seat is given back.
//!
//! Nothing here waits for a lock.

use std::cell::Cell;

use resilience_core::engine::{Booked, Booking, Platform};
use resilience_core::waiters::{Line, LineId, LineView, Place, Rank, Waiters};

use crate::instance::Process;
use crate::os::wake;
use crate::{Admission, Call, Declined, Guard, Priority};

/// A storm of calls at a full queue asks the system about its owners only this often.
const SEARCH_PERIOD_NS: u64 = 1_000_000;

/// How a call that is willing to wait stands to the lines.
#[derive(Clone, Copy)]
pub(super) enum Stance {
    /// It has no place yet. If a limit paces it, it does as its booking says.
    Newcomer(Booking),
    /// It has this rank in this line, and is the first of the group at this place.
    InLine(LineId, Rank, Place),
    /// The paced turn that it has booked has come.
    Due(Booked),
    /// It can wait no longer, and only wants its refusal counted.
    Leaving,
}

/// One try at admission by a call that is willing to wait.
pub(crate) struct Turn {
    stance: Stance,
    /// What it was told to wait for.
    wait: Cell<Option<Wait>>,
}

#[derive(Clone, Copy)]
enum Wait {
    Seat(Line),
    Turn(Booked),
}

impl Turn {
    #[inline(always)]
    pub(crate) const fn booking(&self) -> Booking {
        match self.stance {
            Stance::Newcomer(booking) => booking,
            Stance::Due(booked) => Booking::Due(booked),
            Stance::InLine(..) | Stance::Leaving => Booking::Never,
        }
    }

    pub(crate) fn note_early(&self, booked: Booked) {
        self.wait.set(Some(Wait::Turn(booked)));
    }
}

/// What such a try comes to.
pub(super) enum Tried {
    Answered(Result<Admission, Declined>),
    /// Nothing has been taken or counted.
    MustWait(Line),
    /// Its paced turn has yet to come. It has booked this one, unless it only asked.
    Early(Booked),
}

impl Guard {
    /// Admits a call whose booked turn has come. It waits for no seat.
    pub(super) fn take_turn(&self, call: &Call<'_>, booked: Booked) -> Result<Admission, Declined> {
        let turn = Turn { stance: Stance::Due(booked), wait: Cell::new(None) };
        self.decide_stepwise(call, &turn).inspect_err(|_| self.cancel_booking(call, booked))
    }

    /// Refunds a call that has booked a turn, and will not be made.
    pub(super) fn cancel_booking(&self, call: &Call<'_>, booked: Booked) {
        let instance = self.instance();
        if let Ok(process) = instance.process() {
            let now_ns = instance.clock.now_ns();
            instance.core().cancel_booking(self.id(), call, booked, now_ns, &process);
        }
    }

    #[inline(always)]
    pub(super) fn try_turn(&self, call: &Call<'_>, stance: Stance) -> Tried {
        let turn = Turn { stance, wait: Cell::new(None) };
        let answer = self.decide(call, Some(&turn));
        match turn.wait.get() {
            None => Tried::Answered(answer),
            Some(Wait::Seat(line)) => Tried::MustWait(line),
            Some(Wait::Turn(booked)) => Tried::Early(booked),
        }
    }
}

impl Process<'_> {
    pub(super) fn waiters(&self) -> Waiters<'_> {
        self.instance.tables().waiters
    }

    pub(super) fn line(&self, id: LineId) -> LineView<'_> {
        self.waiters().line(id, self.instance.clock.real_ns())
    }

    pub(super) fn is_gone(&self, owner: u16) -> bool {
        owner != self.owner() && !self.is_alive(owner)
    }

    fn reclaim(&self, line: LineView<'_>) -> bool {
        line.reclaim(self.owner(), |owner| self.is_gone(owner))
    }

    /// Whether a sleeper was woken. If not, the owner is busy, stopped or dead.
    pub(super) fn ring(&self, owner: u16) -> bool {
        self.waiters().ring(owner).is_some_and(wake::wake_all)
    }

    /// See [`Platform::is_owed`].
    pub(crate) fn owes_seats(&self, id: LineId, free: u64, priority: Priority) -> bool {
        let rank = match self.turn.map(|turn| turn.stance) {
            None | Some(Stance::Newcomer(_) | Stance::Due(_)) => Rank::last(priority),
            Some(Stance::InLine(_, rank, _)) => rank,
            Some(Stance::Leaving) => return true,
        };
        if !self.waiters().any(id) {
            return false;
        }
        let line = self.line(id);
        let is_owed =
            line.ahead_of(rank) >= free && (!self.reclaim(line) || line.ahead_of(rank) >= free);
        if let Some(Turn { stance: Stance::InLine(own, _, place), .. }) = self.turn
            && *own == id
            && !is_owed
        {
            self.waiters().show_asking(*place);
        }
        is_owed
    }

    /// See [`Platform::will_wait`].
    pub(crate) fn joins_line(&self, line: Line, priority: Priority) -> bool {
        let Some(turn) = self.turn else { return false };
        let may_wait = match turn.stance {
            Stance::Due(_) | Stance::Leaving => false,
            Stance::InLine(own, ..) if own == line.id => true,
            Stance::Newcomer(_) | Stance::InLine(..) => {
                let (view, now_ns) = (self.line(line.id), self.instance.clock.real_ns());
                // In doubt it goes on to take a place, which counts again.
                let has_room = || {
                    view.count_down_to(priority) < line.room
                        || !self.instance.core().is_room_current(&line)
                };
                has_room()
                    || self.waiters().is_search_due(now_ns, SEARCH_PERIOD_NS)
                        && self.reclaim(view)
                        && has_room()
            }
        };
        turn.wait.set(may_wait.then_some(Wait::Seat(line)));
        may_wait
    }

    /// See [`Platform::seat_freed`].
    pub(crate) fn offer_seat(&self, id: LineId) {
        // A call with a turn that gives a seat back may be doing so under the room's lock.
        if self.waiters().any(id)
            && (self.turn.is_some() || !self.instance.room.call_next(self, id))
        {
            self.wake_first(id);
        }
    }

    /// Wakes the thread of the process whose call is first in a line.
    pub(super) fn wake_first(&self, id: LineId) {
        if self.waiters().any(id) {
            let line = self.line(id);
            while let Some(owner) = line.first_owner()
                && !self.ring(owner)
                && self.is_gone(owner)
                && self.reclaim(line)
            {}
        }
    }
}
