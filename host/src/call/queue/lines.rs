//! The calls that wait in one process: their order, their expiry, and whose turn it is.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use resilience_core::engine::{Booked, Platform};
use resilience_core::waiters::{Group, Level, Line, LineId, Place, Rank};

use super::reply::{Answer, Listeners, Replies};
use super::sleepers::Sleepers;
use super::turn::{Stance, Tried};
use super::{WaiterId, bounded};
use crate::call::inherited::Inherited;
use crate::call::owned::OwnedCall;
use crate::clock::{Clock, as_ns};
use crate::instance::Process;
use crate::{Counter, Declined, Guard, Priority, Refusal};

/// How often the thread looks unasked, for what wakes nobody: a reload, a close, a killed holder.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// A group is passed over if its thread has not looked for this long.
const GROUP_LIFE: Duration = Duration::from_millis(500);
/// The thread serves no more lines than this before it lets others have the lock.
const LINES_AT_ONCE: usize = 256;
/// A manual clock wakes nobody when it moves.
pub(crate) const MANUAL_CLOCK_POLL: Duration = Duration::from_millis(1);

/// A call that waits.
pub(super) struct Waiting {
    pub(super) guard: Guard,
    /// With its priority stated, since another thread may make it.
    pub(super) call: OwnedCall,
    /// In place of that thread's names.
    pub(super) inherited: Inherited,
    pub(super) id: WaiterId,
    /// When the caller's own time for waiting ends, for a seat and for a paced turn together.
    pub(super) deadline_ns: u64,
}

impl Waiting {
    pub(super) fn try_turn(&self, stance: Stance) -> Tried {
        let remaining_ns = self.deadline_ns.saturating_sub(self.guard.engine().now_ns());
        let call = bounded(&self.call.as_call(), Some(Duration::from_nanos(remaining_ns)));
        self.inherited.run(|| self.guard.try_turn(&call, stance))
    }

    fn take_turn(&self, booked: Booked) -> Answer {
        self.inherited.run(|| self.guard.take_turn(&self.call.as_call(), booked))
    }

    pub(super) fn cancel_booking(&self, booked: Booked) {
        self.inherited.run(|| self.guard.cancel_booking(&self.call.as_call(), booked));
    }

    /// The refusal by its bulkhead, counted. It is admitted only if that rule has gone.
    pub(super) fn turn_away(&self) -> Answer {
        match self.try_turn(Stance::Leaving) {
            Tried::Answered(answer) => answer,
            Tried::MustWait(_) | Tried::Early(_) => self.refuse_for_capacity(),
        }
    }

    pub(super) fn refuse_for_capacity(&self) -> Answer {
        self.guard.count(Counter::RefusedCapacity);
        Err(Declined::Refused(Refusal::capacity()))
    }
}

pub(super) struct Placed {
    pub(super) waiting: Waiting,
    pub(super) line: LineId,
    pub(super) until_ns: u64,
    /// On a manual clock, the real time at which the wait moves the clock itself.
    pub(super) real_until_ns: u64,
}

/// This process's part of one line.
struct OwnGroup {
    place: Place,
    ranks: BTreeSet<Rank>,
    levels: [Level; Priority::ALL.len()],
    life_ns: u64,
    /// The last call that has been offered a seat since the line was served.
    last_called: Option<Rank>,
    /// The rule's, as it was last seen.
    max_wait_ns: u64,
}

#[derive(Default)]
pub(super) struct Lines {
    calls: BTreeMap<Rank, Placed>,
    expiries: BTreeSet<(u64, Rank)>,
    groups: BTreeMap<LineId, OwnGroup>,
    pub(super) sleepers: Sleepers,
    pub(super) replies: Replies,
    /// The real time by which the thread looks again. `None` while there is no thread.
    pub(super) next_look_ns: Option<u64>,
    /// Whether a simulation serves the calls, in place of a thread.
    pub(super) is_stepped: bool,
}

pub(super) enum NoPlace {
    QueueIsFull(Waiting),
    TableIsFull(Waiting),
}

impl OwnGroup {
    fn publish(&self, process: &Process<'_>) {
        if let Some((&first, &last)) = self.ranks.first().zip(self.ranks.last()) {
            let expires_ns = process.instance.clock.real_ns().saturating_add(self.life_ns);
            process.waiters().publish(
                self.place,
                &Group { first, last, is_asking: false, levels: self.levels, expires_ns },
            );
        }
    }
}

impl Lines {
    /// `None` if no call waits.
    pub(super) fn next_expiry_ns(&self) -> Option<u64> {
        let expiry_ns = self.expiries.first().map(|(until_ns, _)| *until_ns);
        expiry_ns.into_iter().chain(self.sleepers.next_turn_ns()).min()
    }

    pub(super) fn insert(
        &mut self,
        process: &Process<'_>,
        line: Line,
        rank: Rank,
        placed: Placed,
    ) -> Result<(), NoPlace> {
        let group = match self.groups.entry(line.id) {
            Entry::Occupied(group) => group.into_mut(),
            Entry::Vacant(vacancy) => {
                let back = |words: &_| process.back(words);
                let Some(place) = process.waiters().open(&line, process.owner(), back) else {
                    return Err(NoPlace::TableIsFull(placed.waiting));
                };
                let (ranks, levels) = Default::default();
                let life_ns = if self.is_stepped { u64::MAX } else { as_ns(GROUP_LIFE) };
                vacancy.insert(OwnGroup {
                    place,
                    ranks,
                    levels,
                    life_ns,
                    last_called: None,
                    max_wait_ns: line.max_wait_ns,
                })
            }
        };
        let (view, priority) = (process.line(line.id), rank.priority());
        let level = &mut group.levels[priority as usize];
        if level.count == 0 {
            level.since_ns =
                view.since_ns(priority).unwrap_or_else(|| process.instance.clock.now_ns());
        }
        level.count += 1;
        group.ranks.insert(rank);
        group.publish(process);
        // Counted after it shows, so that no two processes both take the last place. If the room has
        // changed meanwhile, serving the line decides.
        if view.count_down_to(priority) > line.room
            && process.instance.core().is_room_current(&line)
        {
            self.withdraw(process, line.id, rank);
            return Err(NoPlace::QueueIsFull(placed.waiting));
        }
        self.expiries.insert((placed.until_ns, rank));
        self.calls.insert(rank, placed);
        Ok(())
    }

    fn withdraw(&mut self, process: &Process<'_>, id: LineId, rank: Rank) {
        let Some(group) = self.groups.get_mut(&id) else { return };
        group.ranks.remove(&rank);
        group.levels[rank.priority() as usize].count -= 1;
        group.publish(process);
        if group.ranks.is_empty() {
            process.waiters().close(group.place);
            self.groups.remove(&id);
        }
    }

    pub(super) fn remove(&mut self, process: &Process<'_>, rank: Rank) -> Option<Placed> {
        let placed = self.calls.remove(&rank)?;
        self.expiries.remove(&(placed.until_ns, rank));
        self.withdraw(process, placed.line, rank);
        Some(placed)
    }

    fn answer(&mut self, waiting: &Waiting, answer: Answer) {
        self.replies.answer(waiting.id, &waiting.guard, answer);
    }

    pub(super) fn answer_all(&mut self, declined: Declined) {
        (self.expiries, self.groups) = Default::default();
        for placed in std::mem::take(&mut self.calls).into_values() {
            self.answer(&placed.waiting, Err(declined));
        }
        while let Some((waiting, _)) = self.sleepers.pop_due(u64::MAX) {
            self.answer(&waiting, Err(declined));
        }
    }

    fn turn_away(&mut self, process: &Process<'_>, rank: Rank) {
        if let Some(Placed { waiting, line, .. }) = self.remove(process, rank) {
            self.answer(&waiting, waiting.turn_away());
            Self::pass_on(process, line);
        }
    }

    /// Tells another process that its call has become the first.
    fn pass_on(process: &Process<'_>, id: LineId) {
        if process.line(id).first_owner().is_some_and(|owner| owner != process.owner()) {
            process.wake_first(id);
        }
    }

    /// Ends the waits that have run out, and serves the lines from `from` on. Returns the first line
    /// that it has left for later.
    pub(super) fn serve(&mut self, process: &Process<'_>, from: LineId) -> Option<LineId> {
        let clock = &process.instance.clock;
        if clock.is_manual() && !self.is_stepped {
            self.sleepers.sleep_on_manual(clock);
            let real_ns = clock.real_ns();
            let overdue = self.calls.values().filter(|call| call.real_until_ns <= real_ns);
            if let Some(until_ns) = overdue.map(|call| call.until_ns).min() {
                clock.sleep(Duration::from_nanos(until_ns.saturating_sub(clock.now_ns())));
            }
        }
        while let Some((waiting, booked)) = self.sleepers.pop_due(clock.now_ns()) {
            self.answer(&waiting, waiting.take_turn(booked));
        }
        while let Some(&(until_ns, rank)) = self.expiries.first()
            && until_ns <= clock.now_ns()
        {
            // One that was offered a seat in time gets it, however slow it has been to wake.
            if let Some(id) = self.calls.get(&rank).map(|placed| placed.waiting.id) {
                self.heed_call(process, id);
            }
            self.turn_away(process, rank);
        }
        let most = if self.is_stepped { usize::MAX } else { LINES_AT_ONCE };
        let mut ids = self.groups.range(from..).map(|(id, _)| *id);
        let (now, later) = (Vec::from_iter(ids.by_ref().take(most)), ids.next());
        now.into_iter().for_each(|id| self.serve_line(process, id));
        later
    }

    /// Offers a seat to the next of this process's calls, and returns who is to hear of it. `None` if
    /// it is for a thread to hand the seat over, here or in another process.
    pub(super) fn call_next(&mut self, process: &Process<'_>, id: LineId) -> Option<Listeners> {
        let group = self.groups.get_mut(&id).filter(|_| !self.is_stepped)?;
        let after = group.last_called.map_or(Unbounded, Excluded);
        let next = group.ranks.range((after, Unbounded)).next().copied();
        let other = process.line(id).first_of_others(process.owner());
        if other.is_some_and(|other| next.is_none_or(|next| other < next)) {
            return None;
        }
        let Some(rank) = next else { return Some(Listeners::default()) };
        let listeners = self.replies.call(self.calls.get(&rank)?.waiting.id)?;
        group.last_called = Some(rank);
        Some(listeners)
    }

    /// Serves the line of a call that has been offered a seat.
    pub(super) fn heed_call(&mut self, process: &Process<'_>, id: WaiterId) {
        if let Some(placed) = self.replies.called_rank(id).and_then(|rank| self.calls.get(&rank)) {
            self.serve_line(process, placed.line);
        }
    }

    /// Does what a call's joining makes necessary. A seat may have come free before it showed, which
    /// an own call ahead of it would have been told of, and it may have put the line over its room.
    pub(super) fn settle_in(&mut self, process: &Process<'_>, line: Line, rank: Rank) {
        let is_first = self.groups.get(&line.id).and_then(|own| own.ranks.first()) == Some(&rank);
        if is_first || process.line(line.id).count_down_to(Priority::Low) > line.room {
            self.serve_line(process, line.id);
        }
    }

    fn serve_line(&mut self, process: &Process<'_>, id: LineId) {
        let mut has_moved = false;
        while let Some(group) = self.groups.get_mut(&id)
            && let Some(&rank) = group.ranks.first()
            && let Some(placed) = self.calls.get(&rank)
        {
            group.last_called = None;
            let tried = placed.waiting.try_turn(Stance::InLine(id, rank, group.place));
            if let Tried::MustWait(line) = tried
                && line.id == id
            {
                group.publish(process);
                if line.max_wait_ns < std::mem::replace(&mut group.max_wait_ns, line.max_wait_ns) {
                    self.shorten_waits(process, line);
                }
                if self.shed_overflow(process, line) {
                    break;
                }
                continue;
            }
            let Some(placed) = self.remove(process, rank) else { break };
            has_moved = true;
            match tried {
                Tried::Answered(answer) => self.answer(&placed.waiting, answer),
                Tried::MustWait(line) => self.move_to(process, line, rank, placed),
                Tried::Early(_) => self.answer(&placed.waiting, placed.waiting.turn_away()),
            }
        }
        if has_moved {
            Self::pass_on(process, id);
        }
    }

    /// After a reload has lowered `max_wait`, no call waits for longer than that from now on.
    fn shorten_waits(&mut self, process: &Process<'_>, line: Line) {
        let until_ns = process.instance.clock.now_ns().saturating_add(line.max_wait_ns);
        for rank in self.groups.get(&line.id).into_iter().flat_map(|group| &group.ranks) {
            if let Some(placed) = self.calls.get_mut(rank).filter(|it| it.until_ns > until_ns) {
                self.expiries.remove(&(placed.until_ns, *rank));
                self.expiries.insert((until_ns, *rank));
                placed.until_ns = until_ns;
            }
        }
    }

    /// A call that meets a second full bulkhead waits there, with the rank that it has.
    fn move_to(&mut self, process: &Process<'_>, line: Line, rank: Rank, placed: Placed) {
        let until_ns = process.instance.clock.now_ns().saturating_add(line.max_wait_ns);
        let placed = Placed { line: line.id, until_ns: until_ns.min(placed.until_ns), ..placed };
        match self.insert(process, line, rank, placed) {
            Ok(()) => _ = process.ring(process.owner()),
            Err(NoPlace::QueueIsFull(waiting)) => self.answer(&waiting, waiting.turn_away()),
            Err(NoPlace::TableIsFull(waiting)) => {
                self.answer(&waiting, waiting.refuse_for_capacity());
            }
        }
    }

    /// Turns the last calls away while the line is over its room, as it is after calls of a higher
    /// priority have joined it when it was full. False if its room must be worked out again.
    fn shed_overflow(&mut self, process: &Process<'_>, line: Line) -> bool {
        let view = process.line(line.id);
        while let Some(owner) = view.owner_over(line.room) {
            if !process.instance.core().is_room_current(&line) {
                return false;
            }
            match self.groups.get(&line.id).and_then(|group| group.ranks.last()) {
                Some(&last) if owner == process.owner() => self.turn_away(process, last),
                _ => {
                    process.ring(owner);
                    break;
                }
            }
        }
        true
    }

    pub(super) fn longest_sleep(&self, clock: &Clock) -> Duration {
        match self.next_expiry_ns() {
            None => LONGEST_SLEEP,
            Some(_) if clock.is_manual() => MANUAL_CLOCK_POLL,
            Some(until_ns) => {
                Duration::from_nanos(until_ns.saturating_sub(clock.now_ns())).min(LONGEST_SLEEP)
            }
        }
    }
}
