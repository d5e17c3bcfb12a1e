//! What the engine asks of the place where it runs.

use super::booking::{Booked, Booking};
use crate::{Line, LineId};
use crate::{Priority, Readings, Word};

/// The process that is calling. The defaults suit one that is alone with its engine.
pub trait Platform: Readings {
    /// This process's number among those that use the engine, from 1 to
    /// [`MAX_OWNER`](crate::engine::MAX_OWNER).
    fn owner(&self) -> u16 {
        1
    }

    /// A number that tends to differ between threads that run at once, such as the CPU's.
    fn stripe_hint(&self) -> usize {
        0
    }

    /// The priority of a call that states none.
    fn priority(&self) -> Priority {
        Priority::Normal
    }

    /// The origin of a call that states none. It is asked only by a rule that reads origins.
    fn origin(&self) -> &[u8] {
        &[]
    }

    /// Tests the entrance of a call that states none. It is asked only by a rule that names one.
    fn test_entrance(&self, _test: impl FnOnce(&[u8]) -> bool) -> bool
    where
        Self: Sized,
    {
        false
    }

    /// Lends itself to a function that few calls reach. One that is kept in registers lends a copy,
    /// so that the other calls never put it in memory.
    #[inline(always)]
    fn lend<T>(&self, function: impl FnOnce(&Self) -> T) -> T
    where
        Self: Sized,
    {
        function(self)
    }

    /// The time that paces the search for dead owners, on a clock that all of them share.
    /// `None` if there are no other owners.
    fn recovery_time_ns(&self) -> Option<u64> {
        None
    }

    /// Whether the `free` seats of a bulkhead with a queue are all due to waiting calls that come
    /// before this one.
    fn is_owed(&self, _line: LineId, _free: u64, _priority: Priority) -> bool {
        false
    }

    /// Whether a call that such a bulkhead refuses will wait for it. The refusal is then not counted.
    fn will_wait(&self, _line: Line, _priority: Priority) -> bool {
        false
    }

    /// A seat of such a bulkhead has been given back.
    fn seat_freed(&self, _line: LineId) {}

    /// What the call does if its paced turn has yet to come.
    fn booking(&self) -> Booking {
        Booking::Never
    }

    /// A call that asks or books must come back later: at this turn, if it has booked. Its
    /// refusal is then not counted.
    fn is_early(&self, _booked: Booked) {}

    /// Several calls have skipped the rule of this name. It is told once for each rule and lack.
    fn keeps_skipping(&self, _rule: &[u8], _lack: Lack) {}

    /// Whether another owner is still there. In doubt, it is.
    fn is_alive(&self, _owner: u16) -> bool {
        true
    }

    /// Puts memory behind words of the engine that a table is about to grow into, if they have
    /// none. False if there is none to be had, which makes that table's present size its ceiling.
    fn back(&self, _words: &[Word]) -> bool {
        true
    }
}

/// The platform of a program that has its engine to itself, and no readings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Alone;

impl Readings for Alone {}
impl Platform for Alone {}

/// What a call needs for a rule to apply to it, and does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// The key or origin that the rule divides by.
    Key,
    /// Any entrance, under a rule that names one.
    Entrance,
}
