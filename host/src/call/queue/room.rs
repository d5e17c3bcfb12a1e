//! Where one process's calls wait in one engine, and the thread that asks for their seats.
//!
//! The thread lives only while calls wait. It sleeps until a seat is given back or a wait ends, so
//! a waiting call needs neither a thread nor a timer of its own.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;
use std::time::Duration;

use resilience_core::engine::Platform;
use resilience_core::waiters::Rank;

use super::lines::{Answer, Lines, NoPlace, Placed, Waiting};
use super::turn::{Stance, Tried};
use crate::call::per_process::{PerProcess, lock};
use crate::clock::as_ns;
use crate::os::wake;
use crate::{Declined, Engine};

/// A wait on a manual clock leaves another thread at least this long to move it or to free a seat.
const MANUAL_CLOCK_GRACE: Duration = Duration::from_secs(2);
/// Processes that race for a queue's last place can all find it overfull, and all step back.
const JOIN_TRIES: usize = 4;

pub(super) struct Room {
    engine: Engine,
    lines: Mutex<Lines>,
}

impl Room {
    pub(super) fn of(engine: &Engine) -> Arc<Self> {
        // A room holds its engine, so an address stands for one engine while its room lives.
        static ROOMS: PerProcess<Mutex<BTreeMap<usize, Weak<Room>>>> = PerProcess::new();
        let (mut rooms, address) = (lock(ROOMS.get()), Arc::as_ptr(&engine.0).addr());
        rooms.get(&address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let room = Arc::new(Self { engine: engine.clone(), lines: Mutex::default() });
            rooms.retain(|_, room| room.strong_count() != 0);
            rooms.insert(address, Arc::downgrade(&room));
            room
        })
    }

    pub(super) fn stepped(engine: &Engine) -> Arc<Self> {
        let lines = Mutex::new(Lines::stepped());
        Arc::new(Self { engine: engine.clone(), lines })
    }

    /// Does once what the thread would.
    pub(super) fn step(&self) {
        let mut lines = lock(&self.lines);
        match self.engine.0.process() {
            Ok(process) => lines.serve(&process),
            Err(fault) => lines.answer_all(Declined::Fault(fault)),
        }
        lines.to_wake.drain(..).for_each(Waker::wake);
    }

    pub(super) fn next_expiry_ns(&self) -> Option<u64> {
        lock(&self.lines).next_expiry_ns()
    }

    /// Gives a call a place and returns its rank, or answers it at once.
    pub(super) fn join(self: &Arc<Self>, waiting: Waiting) -> Option<Rank> {
        let (guard, reply) = (waiting.guard.clone(), waiting.reply.clone());
        self.try_join(waiting).map_err(|answer| reply.answer(&guard, answer)).ok()
    }

    fn try_join(self: &Arc<Self>, mut waiting: Waiting) -> Result<Rank, Answer> {
        let instance = &self.engine.0;
        let process = instance.process().map_err(|fault| Err(Declined::Fault(fault)))?;
        let priority = waiting.call.priority.unwrap_or_default();
        let mut lines = lock(&self.lines);
        if !lines.has_thread && !lines.is_stepped {
            // Never a place under this process's number: another of its threads may be freeing it.
            process.waiters().reclaim_all(process.owner(), |owner| process.is_gone(owner));
            let (thread, room) = (std::thread::Builder::new(), self.clone());
            let started = thread.name("resilience-wait".to_owned()).spawn(move || room.serve());
            started.map_err(|_| waiting.refuse_for_capacity())?;
            lines.has_thread = true;
        }
        for _ in 0..JOIN_TRIES {
            let line = match waiting.try_turn(Stance::Newcomer) {
                Tried::Answered(answer) => return Err(answer),
                Tried::MustWait(line) => line,
            };
            let now_ns = instance.clock.now_ns();
            let terms = process.line(line.id).terms(&line, priority, now_ns);
            let until_ns = now_ns.saturating_add(terms.max_wait_ns).min(waiting.deadline_ns);
            if until_ns <= now_ns {
                break;
            }
            let real_wait_ns = (until_ns - now_ns).max(as_ns(MANUAL_CLOCK_GRACE));
            let real_until_ns = instance.clock.real_ns().saturating_add(real_wait_ns);
            let placed = Placed { waiting, line: line.id, until_ns, real_until_ns };
            waiting = match lines.insert(&process, line, terms.rank, placed) {
                Ok(()) => {
                    drop(lines);
                    // The thread tries once more, in case a seat came free before the call showed.
                    process.ring(process.owner());
                    return Ok(terms.rank);
                }
                Err(NoPlace::QueueIsFull(waiting)) => waiting,
                Err(NoPlace::TableIsFull(waiting)) => return Err(waiting.refuse_for_capacity()),
            };
        }
        Err(waiting.turn_away())
    }

    /// Takes a call out of its line. It has then been answered already, or never will be.
    pub(super) fn leave(&self, rank: Rank) {
        let mut lines = lock(&self.lines);
        if let Ok(process) = self.engine.0.process()
            && let Some(placed) = lines.remove(&process, rank)
        {
            drop(lines);
            // It may have been called to a seat that is now the next one's.
            process.wake_first(placed.line);
        }
    }

    fn serve(&self) {
        let (instance, mut was_idle) = (&self.engine.0, false);
        loop {
            let mut lines = lock(&self.lines);
            let sleep = match instance.process() {
                Ok(process) if !(was_idle && lines.next_expiry_ns().is_none()) => {
                    let bell = instance.tables().waiters.bell(process.owner());
                    // Acquire pairs with the Release in `ring`.
                    let seen = bell.map(|bell| (bell, bell.load(Acquire)));
                    was_idle = lines.next_expiry_ns().is_none();
                    lines.serve(&process);
                    seen.map(|seen| (seen, lines.longest_sleep(&instance.clock)))
                }
                Ok(_) => None,
                Err(fault) => {
                    lines.answer_all(Declined::Fault(fault));
                    None
                }
            };
            lines.has_thread = sleep.is_some();
            let to_wake = std::mem::take(&mut lines.to_wake);
            drop(lines);
            for waker in to_wake {
                // Every other call would wait for ever if this thread ended here.
                _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| waker.wake()));
            }
            let Some(((bell, seen), longest)) = sleep else { return };
            wake::sleep_on(bell, seen, longest);
        }
    }
}
