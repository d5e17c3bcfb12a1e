//! The circuit breaker.

mod circuit;
mod policy;

pub use circuit::{BreakerState, Transition};
pub(crate) use circuit::{Circuit, CircuitWords, is_closed};
pub use policy::{BreakerConfig, BreakerPolicy, Outcome, Trip};

use crate::atomic::{Acquire, Pair, Pairs, Relaxed, Word, zero_pairs, zero_words};
use crate::{ConfigError, Denied};

/// Holds a breaker in one state. Its own state rests meanwhile, and resumes afterwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Force {
    /// Follow the outcomes of calls.
    #[default]
    Auto,
    /// Refuse every call.
    Open,
    /// Admit every call.
    Closed,
}

impl Force {
    #[inline(always)]
    pub(crate) const fn from_bits(bits: u64) -> Self {
        match bits {
            1 => Self::Open,
            2 => Self::Closed,
            _ => Self::Auto,
        }
    }

    pub(crate) const fn or(self, weaker: Self) -> Self {
        if let Self::Auto = self { weaker } else { self }
    }

    /// The state that calls meet, given the breaker's own.
    pub const fn over(self, state: BreakerState) -> BreakerState {
        match self {
            Self::Auto => state,
            Self::Open => BreakerState::Open,
            Self::Closed => BreakerState::Closed,
        }
    }
}

/// One call's admission by a [`Breaker`]. It carries the breaker's generation.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "report the outcome, or a probe stays out until it expires"]
pub struct Ticket(u64);

impl Ticket {
    /// No state has this word, so the outcome is dropped.
    const UNCOUNTED: Self = Self(u64::MAX);

    /// Whether the call is a probe of a half-open breaker.
    pub const fn is_probe(&self) -> bool {
        matches!(BreakerState::of(self.0), BreakerState::HalfOpen)
    }

    /// The ticket as a number, for passing through another language.
    pub const fn into_bits(self) -> u64 {
        self.0
    }

    /// The inverse of [`into_bits`](Self::into_bits). Use each number once.
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

/// A circuit breaker. One that counts errors in a row needs no buckets: `Breaker<Pairs<0>>`.
#[derive(Debug)]
pub struct Breaker<Buckets = Pairs<10>> {
    policy: BreakerPolicy,
    /// Relaxed throughout: it guards no other word.
    force: Word,
    words: CircuitWords,
    buckets: Buckets,
}

impl Breaker {
    const_fn! {
        /// A closed breaker whose window has 10 buckets.
        pub fn new(config: BreakerConfig) -> Result<Self, ConfigError> {
            Self::with_buckets(config)
        }
    }
}

impl<const BUCKETS: usize> Breaker<Pairs<BUCKETS>> {
    const_fn! {
        /// A closed breaker with as many buckets as its type has.
        #[inline(always)]
        pub fn with_buckets(config: BreakerConfig) -> Result<Self, ConfigError> {
            match BreakerPolicy::new(config, BUCKETS) {
                Ok(policy) => Ok(Self::assemble(policy, zero_pairs())),
                Err(error) => Err(error),
            }
        }
    }
}

impl<Buckets: AsRef<[Pair]>> Breaker<Buckets> {
    const_fn! {
        fn assemble(policy: BreakerPolicy, buckets: Buckets) -> Self {
            Self { policy, force: Word::new(0), words: zero_words(), buckets }
        }
    }

    /// A closed breaker over the caller's zeroed buckets.
    pub fn with_storage(config: BreakerConfig, buckets: Buckets) -> Result<Self, ConfigError> {
        Ok(Self::assemble(BreakerPolicy::new(config, buckets.as_ref().len())?, buckets))
    }

    #[inline(always)]
    fn circuit(&self) -> Circuit<'_> {
        let buckets = self.buckets.as_ref();
        let policy = if buckets.is_empty() { self.policy.consecutive() } else { self.policy };
        Circuit::new(policy, &self.words, buckets)
    }

    /// Asks to make a call.
    #[inline]
    pub fn admit(&self, now_ns: u64) -> Result<Ticket, Denied> {
        self.admit_with(|| now_ns)
    }

    /// Like [`admit`](Self::admit), and it reads the clock only when the breaker is not closed.
    #[inline]
    pub fn admit_with(&self, now_ns: impl FnOnce() -> u64) -> Result<Ticket, Denied> {
        match (self.forced(), self.word()) {
            (Force::Auto, word) if is_closed(word) => Ok(Ticket(word)),
            (Force::Auto, _) => self.circuit().admit(now_ns()).map(|(ticket, _)| Ticket(ticket)),
            (Force::Open, _) => Err(Denied::NEVER),
            (Force::Closed, _) => Ok(Ticket::UNCOUNTED),
        }
    }

    /// Reports how a call ended at `now_ns`, after running for `elapsed_ns`.
    #[cfg_attr(target_has_atomic = "64", inline)]
    #[cfg_attr(not(target_has_atomic = "64"), inline(always))]
    pub fn report(
        &self,
        ticket: Ticket,
        outcome: Outcome,
        now_ns: u64,
        elapsed_ns: u64,
    ) -> Option<Transition> {
        // A shortcut, which is not worth its flash on a microcontroller.
        if cfg!(target_has_atomic = "64")
            && self.circuit().try_count(ticket.0, outcome, now_ns, elapsed_ns)
        {
            return None;
        }
        self.report_in_full(ticket, outcome, now_ns, elapsed_ns)
    }

    /// Apart, so that the routine case builds no circuit in memory.
    #[cfg_attr(target_has_atomic = "64", inline(never))]
    #[cfg_attr(not(target_has_atomic = "64"), inline(always))]
    fn report_in_full(
        &self,
        ticket: Ticket,
        outcome: Outcome,
        now_ns: u64,
        elapsed_ns: u64,
    ) -> Option<Transition> {
        if self.buckets.as_ref().is_empty() {
            self.circuit().report_over::<false>(ticket.0, outcome, now_ns, elapsed_ns)
        } else {
            self.circuit().report(ticket.0, outcome, now_ns, elapsed_ns)
        }
    }

    /// The state that calls meet.
    pub fn state(&self) -> BreakerState {
        self.forced().over(BreakerState::of(self.word()))
    }

    #[inline(always)]
    fn word(&self) -> u64 {
        let [state, ..] = &self.words;
        // Acquire pairs with the state machine's `replace`.
        state.load(Acquire)
    }

    /// Holds the breaker open or closed, or lets it go.
    pub fn force(&self, force: Force) {
        self.force.store(force as u64, Relaxed);
    }

    /// The last value given to [`force`](Self::force).
    #[inline]
    pub fn forced(&self) -> Force {
        Force::from_bits(self.force.load(Relaxed))
    }
}
