//! Where one process's calls wait in one engine, and the thread that looks after them.
//!
//! The thread lives only while calls wait. It ends the waits that run out, and hands over the seats
//! that other processes give back, so a waiting call needs neither a thread nor a timer of its own.

use std::sync::atomic::Ordering::Acquire;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use resilience_core::engine::{Booking, Platform};
use resilience_core::waiters::LineId;

use super::lines::{Lines, NoPlace, Placed, Waiting};
use super::reply::{Answer, Listeners, Spot};
use super::turn::{Stance, Tried};
use super::{Notifier, WaiterId};
use crate::call::per_process::{PerProcess, lock, lock_if_soon};
use crate::clock::as_ns;
use crate::instance::{Instance, Process};
use crate::os::{CancelDeferral, wake};
use crate::{Declined, ExitError, Guard, Outcome};

/// A wait on a manual clock leaves another thread at least this long to move it or to free a seat.
const MANUAL_CLOCK_GRACE: Duration = Duration::from_secs(2);
/// Processes that race for a queue's last place can all find it overfull, and all step back.
const JOIN_TRIES: usize = 4;

pub(crate) struct Room(PerProcess<Mutex<Lines>>);

/// Releases the lock, and then wakes those whose calls were answered under it.
fn unlock(mut lines: MutexGuard<'_, Lines>) {
    let to_wake = std::mem::take(&mut lines.replies.to_wake);
    drop(lines);
    to_wake.into_iter().for_each(Listeners::wake);
}

/// `None`, with every call answered, if the engine can no longer be used.
fn process_for<'a>(instance: &'a Instance, lines: &mut Lines) -> Option<Process<'a>> {
    instance.process().map_err(|fault| lines.answer_all(Declined::Fault(fault))).ok()
}

impl Room {
    pub(crate) const fn new() -> Self {
        Self(PerProcess::new())
    }

    fn lines(&self) -> MutexGuard<'_, Lines> {
        lock(self.0.get())
    }

    pub(super) fn make_stepped(&self) {
        self.lines().is_stepped = true;
    }

    /// Does once what the thread would.
    pub(super) fn step(&self, instance: &Instance) {
        let mut lines = self.lines();
        process_for(instance, &mut lines).inspect(|process| _ = lines.serve(process, LineId(0)));
        unlock(lines);
    }

    pub(super) fn next_expiry_ns(&self) -> Option<u64> {
        self.lines().next_expiry_ns()
    }

    /// Wakes the call of this process that a freed seat is due to. False if a thread must see to it.
    pub(super) fn call_next(&self, process: &Process<'_>, id: LineId) -> bool {
        let lines = self.0.existing().and_then(lock_if_soon);
        lines.and_then(|mut lines| lines.call_next(process, id)).map(Listeners::wake).is_some()
    }

    /// Gives a call a place, or answers it at once.
    pub(super) fn join(&self, guard: &Guard, waiting: Waiting, notifier: Option<&Notifier>) {
        let (id, mut lines) = (waiting.id, self.lines());
        let process = guard.instance().process().map_err(|fault| Err(Declined::Fault(fault)));
        match process.and_then(|process| Ok((place(&mut lines, &process, waiting)?, process))) {
            Ok((spot, process)) => {
                lines.replies.open(id, Some(spot), notifier);
                if let Spot::Line(line, rank) = spot
                    && !lines.is_stepped
                {
                    lines.settle_in(&process, line, rank);
                }
            }
            Err(answer) => {
                lines.replies.open(id, None, notifier);
                lines.replies.answer(id, guard, answer);
            }
        }
        unlock(lines);
    }

    pub(super) fn wait(
        &self,
        guard: &Guard,
        id: WaiterId,
        longest: Duration,
    ) -> Result<Option<Answer>, ExitError> {
        let _deferral = CancelDeferral::begin();
        let (mut lines, mut began) = (self.lines(), None::<Instant>);
        loop {
            process_for(guard.instance(), &mut lines).inspect(|it| lines.heed_call(it, id));
            if !lines.replies.to_wake.is_empty() {
                unlock(lines);
                lines = self.lines();
                continue;
            }
            let reply = lines.replies.by_id.get_mut(&id).ok_or(ExitError::Stale)?;
            if reply.answer.is_some() {
                let reply = lines.replies.by_id.remove(&id);
                drop(lines);
                return Ok(reply.and_then(|reply| reply.collect(guard)));
            }
            reply.is_called = false;
            let left = longest.saturating_sub(began.map_or(Duration::ZERO, |at| at.elapsed()));
            if left.is_zero() {
                return Ok(None);
            }
            began.get_or_insert_with(Instant::now);
            let is_ready = reply.listeners.threads.get_or_insert_default().clone();
            lines = is_ready.wait_timeout(lines, left).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub(super) fn notify(&self, id: WaiterId, waker: Waker) {
        let mut lines = self.lines();
        let Some(reply) = lines.replies.by_id.get_mut(&id) else { return drop(lines) };
        if reply.answer.is_some() || reply.is_called {
            drop(lines);
            waker.wake();
        } else {
            let earlier = reply.listeners.task.replace(waker);
            drop((lines, earlier));
        }
    }

    /// Takes a call out of its line, or gives back the seat that it has been given.
    pub(super) fn leave(&self, guard: &Guard, id: WaiterId) -> Result<(), ExitError> {
        let _deferral = CancelDeferral::begin();
        let mut lines = self.lines();
        // A call of a closed engine must let go of its guard too, which keeps the engine's memory.
        let process = process_for(guard.instance(), &mut lines);
        let reply = lines.replies.by_id.remove(&id);
        let (left, sleeper) = match reply.as_ref().and_then(|reply| reply.spot) {
            Some(Spot::Line(_, rank)) => {
                (process.and_then(|it| Some((it, lines.remove(&it, rank)?))), None)
            }
            Some(Spot::Turn { turn_ns }) => (None, lines.sleepers.remove(turn_ns, id)),
            None => (None, None),
        };
        unlock(lines);
        sleeper.inspect(|(waiting, booked)| waiting.cancel_booking(*booked));
        let reply = reply.ok_or(ExitError::Stale)?;
        reply.listeners.threads.inspect(|threads| threads.notify_all());
        if let Some((process, placed)) = left {
            // It may have been called to a seat that is now the next one's.
            process.wake_first(placed.line);
        } else if let Some(Ok(admission)) = reply.answer {
            _ = guard.exit(admission.permit, Outcome::Neutral);
        }
        Ok(())
    }

    fn serve(&self, instance: &Instance) {
        let mut was_idle = false;
        // During a round of the lines: the next one, and the bell as it was before the first.
        let mut round = None;
        loop {
            let mut lines = self.lines();
            // A look that is planned stays, so that short waits need not wake the thread each time.
            let real_ns = instance.clock.real_ns();
            let planned_ns = lines.next_look_ns.filter(|planned_ns| *planned_ns > real_ns);
            let is_idle = lines.next_expiry_ns().is_none() && planned_ns.is_none();
            let process = process_for(instance, &mut lines).filter(|_| !(was_idle && is_idle));
            let sleep = process.and_then(|process| {
                let bell = instance.tables().waiters.bell(process.owner())?;
                // Acquire pairs with the Release in `ring`.
                let (from, seen) = round.unwrap_or_else(|| (LineId(0), bell.load(Acquire)));
                round = lines.serve(&process, from).map(|next| (next, seen));
                let longest_ns = as_ns(lines.longest_sleep(&instance.clock));
                Some((bell, seen, planned_ns.unwrap_or(u64::MAX).min(real_ns + longest_ns)))
            });
            was_idle = is_idle;
            lines.next_look_ns = sleep.map(|(.., look_ns)| look_ns);
            unlock(lines);
            let Some((bell, seen, look_ns)) = sleep else { return };
            if round.is_some() {
                // The lock is not fair, so callers get it for as long as this batch took, unless the
                // process was stopped in it.
                let batch_ns = instance.clock.real_ns().saturating_sub(real_ns);
                std::thread::sleep(Duration::from_nanos(batch_ns).min(Duration::from_millis(10)));
            } else {
                wake::sleep_on(bell, seen, Duration::from_nanos(look_ns - real_ns));
            }
        }
    }
}

fn place(lines: &mut Lines, process: &Process<'_>, mut waiting: Waiting) -> Result<Spot, Answer> {
    let (clock, priority) = (&process.instance.clock, waiting.call.priority.unwrap_or_default());
    if lines.next_look_ns.is_none() && !lines.is_stepped {
        // Never a place under this process's number: another of its threads may be freeing it.
        process.waiters().reclaim_all(process.owner(), |owner| process.is_gone(owner));
        let (thread, engine) = (std::thread::Builder::new(), waiting.guard.engine().clone());
        let serve = move || engine.0.room.serve(&engine.0);
        let started = thread.name("resilience-wait".to_owned()).spawn(serve);
        started.map_err(|_| waiting.refuse_for_capacity())?;
        lines.next_look_ns = Some(0);
    }
    for _ in 0..JOIN_TRIES {
        let line = match waiting.try_turn(Stance::Newcomer(Booking::Books)) {
            Tried::Answered(answer) => return Err(answer),
            Tried::Early(booked) => {
                let turn_ns = booked.turn_ns;
                lines.sleepers.insert(booked, waiting);
                look_by(lines, process, turn_ns);
                return Ok(Spot::Turn { turn_ns });
            }
            Tried::MustWait(line) => line,
        };
        let (now_ns, real_ns) = (clock.now_ns(), clock.real_ns());
        let terms = process.line(line.id).terms(&line, priority, now_ns);
        let until_ns = now_ns.saturating_add(terms.max_wait_ns).min(waiting.deadline_ns);
        if until_ns <= now_ns {
            break;
        }
        let real_wait_ns = (until_ns - now_ns).max(as_ns(MANUAL_CLOCK_GRACE));
        let real_until_ns = real_ns.saturating_add(real_wait_ns);
        let placed = Placed { waiting, line: line.id, until_ns, real_until_ns };
        waiting = match lines.insert(process, line, terms.rank, placed) {
            Ok(()) => {
                look_by(lines, process, until_ns);
                return Ok(Spot::Line(line, terms.rank));
            }
            Err(NoPlace::QueueIsFull(waiting)) => waiting,
            Err(NoPlace::TableIsFull(waiting)) => return Err(waiting.refuse_for_capacity()),
        };
    }
    Err(waiting.turn_away())
}

/// Wakes the thread if a wait that ends at `until_ns` is over before it would next look.
fn look_by(lines: &mut Lines, process: &Process<'_>, until_ns: u64) {
    let clock = &process.instance.clock;
    let look_ns = clock.real_ns() + as_ns(lines.longest_sleep(clock));
    if until_ns == lines.next_expiry_ns().unwrap_or(0)
        && let Some(planned_ns) = &mut lines.next_look_ns
        && look_ns < *planned_ns
    {
        *planned_ns = look_ns;
        process.ring(process.owner());
    }
}
