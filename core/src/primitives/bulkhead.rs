//! The bulkhead: a bound on calls in flight, in one word.
//!
//! Besides its count the word has room for a signature of the step that last changed it. The
//! engine uses that to return a dead process's seats exactly once.

use crate::arithmetic::Field;
use crate::atomic::{Acquire, Word, compete};
use crate::limits::{MAX_DURATION_NS, MAX_IN_FLIGHT};
use crate::{ConfigError, Signal};

/// The signature lies above it. Bit 63 stays clear, since a key table marks its claims there.
pub(crate) const COUNT: Field = Field::new(0, 20);
/// The part of a signature that differs from one call to the next.
pub(crate) const SERIAL: Field = Field::new(43, 20);

/// The word after one more call takes a seat.
#[inline(always)]
pub(crate) const fn taken(word: u64, signature: u64) -> u64 {
    signature + COUNT.get(word) + 1
}

/// The word after a call gives its seat back, if any is taken.
#[inline(always)]
pub(crate) const fn returned(word: u64, signature: u64) -> Option<u64> {
    match COUNT.get(word) {
        0 => None,
        count => Some(signature + count - 1),
    }
}

/// How a bulkhead's seats are given out. Only an engine with the feature `hosted` tells these apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sizing {
    /// All of them, to whoever comes first.
    Plain,
    /// All of them, but lower priorities leave some for the higher ones that are calling.
    Fixed,
    /// Likewise, and only as many as what it guards has room for.
    Auto,
    /// Likewise, and only as many as hold a reading at its threshold.
    Steered(Signal),
}

/// The parts of a stored [`Sizing`].
const SIZING: Field = Field::new(0, 3);
const THRESHOLD: Field = Field::new(3, 61);

record! {
    /// A bulkhead's settings, checked.
    pub struct BulkheadPolicy[5] {
        /// Calls that may run at once.
        seats,
        /// Threads in the pool that runs the work. Zero if the caller runs it.
        threads,
        /// Calls that may wait for a seat.
        queue,
        /// The longest that one may wait.
        max_wait_ns,
        sizing,
    }
}

impl BulkheadPolicy {
    /// At most `max` calls, each on its caller's thread.
    pub const fn new(max: u32) -> Result<Self, ConfigError> {
        if max > MAX_IN_FLIGHT {
            return Err(ConfigError::InFlight);
        }
        Ok(Self { seats: max as u64, threads: 0, queue: 0, max_wait_ns: 0, sizing: 0 })
    }

    /// Gives out its seats in this way.
    pub fn with_sizing(self, sizing: Sizing) -> Self {
        let (number, threshold) = match sizing {
            Sizing::Plain => (0, 0),
            Sizing::Fixed => (1, 0),
            Sizing::Auto => (2, 0),
            Sizing::Steered(Signal::AverageTime(time_ns)) => (3, time_ns.min(MAX_DURATION_NS)),
            Sizing::Steered(Signal::Cpu(permille)) => (4, permille.into()),
            Sizing::Steered(Signal::Load(permille)) => (5, permille.into()),
        };
        Self { sizing: SIZING.put(number) | THRESHOLD.put(threshold), ..self }
    }

    /// How its seats are given out.
    #[inline(always)]
    pub const fn sizing(&self) -> Sizing {
        let threshold = THRESHOLD.get(self.sizing);
        match SIZING.get(self.sizing) {
            0 => Sizing::Plain,
            1 => Sizing::Fixed,
            2 => Sizing::Auto,
            3 => Sizing::Steered(Signal::AverageTime(threshold)),
            4 => Sizing::Steered(Signal::Cpu(threshold as u32)),
            _ => Sizing::Steered(Signal::Load(threshold as u32)),
        }
    }

    /// Whether a controller sizes it.
    #[inline(always)]
    pub const fn moves(&self) -> bool {
        self.sizing > 1
    }

    /// Asks for the work to run on a pool's threads.
    pub const fn pooled(self) -> Self {
        Self { threads: self.seats, ..self }
    }

    /// Lets up to `queue` calls wait for a seat, each for at most `max_wait_ns`. A bulkhead with no
    /// seats has none to wait for.
    pub const fn with_queue(self, queue: u32, max_wait_ns: u64) -> Self {
        Self { queue: if self.seats == 0 { 0 } else { queue as u64 }, max_wait_ns, ..self }
    }
}

/// A bound on the calls in flight.
#[derive(Debug)]
pub struct Bulkhead {
    max: u64,
    /// Loads are Acquire and pair with `compete`: a call sees the work of the one whose seat it got.
    state: Word,
}

impl Bulkhead {
    const_fn! {
        /// A bulkhead with `max` seats.
        pub fn new(max: u32) -> Result<Self, ConfigError> {
            match BulkheadPolicy::new(max) {
                Ok(policy) => Ok(Self { max: policy.seats, state: Word::new(0) }),
                Err(error) => Err(error),
            }
        }
    }

    #[inline]
    fn change(&self, next: impl Fn(u64) -> Option<u64>) -> bool {
        loop {
            let word = self.state.load(Acquire);
            match next(word) {
                None => return false,
                Some(next) if compete(&self.state, word, next) => return true,
                Some(_) => {}
            }
        }
    }

    /// Takes a seat if one is free. Dropping the seat gives it back.
    #[inline]
    pub fn enter(&self) -> Option<Seat<'_>> {
        self.change(|word| (COUNT.get(word) < self.max).then(|| taken(word, 0))).then(|| Seat(self))
    }

    /// Gives back a seat that was [forgotten](core::mem::forget). False if none is taken.
    #[inline]
    pub fn release(&self) -> bool {
        self.change(|word| returned(word, 0))
    }

    /// The seats that are taken.
    pub fn in_flight(&self) -> u32 {
        COUNT.get(self.state.load(Acquire)) as u32
    }
}

/// One call's place in a [`Bulkhead`].
#[derive(Debug)]
#[must_use = "dropping the seat gives it back"]
pub struct Seat<'a>(&'a Bulkhead);

impl Drop for Seat<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.release();
    }
}
