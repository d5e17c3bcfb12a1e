//! How a step is laid out in the arena.
//!
//! A step never changes once a plan names it. Its words are published with that plan, so every
//! load here is Relaxed.

use super::built_in::{HOSTED, KEYS, WARM_UP};
use super::{Engine, Reason};
use crate::arithmetic::Field;
use crate::atomic::{Pair, Relaxed, Word};
use crate::primitives::breaker::{Circuit, CircuitWords};
use crate::{BreakerPolicy, BucketPolicy, Force, WarmUp};

/// A position in the arena. Zero names nothing.
pub(super) const PLACE: Field = Field::new(0, 24);

/// A link's parts.
const STATE: Field = PLACE;
const STEP: Field = Field::new(24, 24);
const KIND: Field = Field::new(48, 4);

/// A step's first word.
pub(super) const BOOK: Field = PLACE;
pub(super) const RULE: Field = Field::new(32, 32);
/// Its second word holds the state's place too, and the buckets that go with it.
pub(super) const RING: Field = Field::new(24, 24);
pub(super) const RING_PAIRS: Field = Field::new(48, 16);
/// A list's place and length, in one word.
pub(super) const LIST_WORDS: Field = Field::new(24, 24);

/// Where each part of a step begins. Only an extended step goes past its policy.
pub(super) const POLICY_AT: usize = 2;
pub(super) const SCOPE_AT: usize = 8;
pub(super) const WARM_UP_AT: usize = 13;
pub(super) const PRIOR_AT: usize = 15;
const EXTENDED_WORDS: usize = 20;

/// The state of a limit, and of any keyed step: the limiter's own words, a salt for the keys'
/// hashes, and warmth.
pub(super) type LimitWords = [Word; 8];
pub(super) const SALT_AT: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Breaker,
    Bulkhead,
    Bucket,
    Window,
    Access,
    Shed,
    Load,
    Timeout,
    Retry,
    Lease,
}

/// A handle to one step: what kind it is, how it applies, and where its settings and state are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link(pub(super) u64);

impl Link {
    /// It has selectors, which say which calls it applies to and how it divides them.
    pub(super) const SELECTS: u64 = 1 << 52;
    pub(super) const SHADOW: u64 = 1 << 53;
    pub(super) const SYSTEM: u64 = 1 << 54;
    /// It only reads its state, which a meter on another resource writes.
    pub(super) const GATE: u64 = 1 << 55;
    pub(super) const METER: u64 = 1 << 56;
    /// A limit that refuses all, or a breaker that its rule holds open.
    pub(super) const SHUT: u64 = 1 << 57;
    /// A breaker that its rule holds closed, or an access list that names who may call.
    pub(super) const ALLOWS: u64 = 1 << 58;
    pub(super) const WARMS: u64 = 1 << 59;
    /// A bucket whose settings have changed, and which carries the prior ones.
    pub(super) const RETUNED: u64 = 1 << 60;
    /// The tuning bit of words that are priced under this bucket's settings.
    pub(super) const TUNING: u64 = 1 << 61;
    pub(super) const KEYED: u64 = 1 << 62;
    pub(super) const UNUSUAL: u64 = Self::SHADOW
        | Self::SYSTEM
        | Self::GATE
        | Self::METER
        | Self::SHUT
        | Self::ALLOWS
        | Self::WARMS;
    pub(super) const EXTENDED: u64 = Self::SELECTS | Self::WARMS | Self::RETUNED;
    /// The flags that a step can have on this target.
    const BUILT_IN: u64 = if HOSTED { u64::MAX } else { 0 }
        | if KEYS { Self::SELECTS | Self::KEYED } else { 0 }
        | if WARM_UP { Self::WARMS } else { 0 };

    pub(super) const fn new(kind: Kind, flags: u64, step: usize, state: usize) -> Self {
        Self(KIND.put(kind as u64) | flags | STEP.put(step as u64) | STATE.put(state as u64))
    }

    #[inline(always)]
    pub(super) const fn kind(self) -> Kind {
        match KIND.get(self.0) {
            0 => Kind::Breaker,
            1 => Kind::Bulkhead,
            2 => Kind::Bucket,
            3 => Kind::Window,
            7 => Kind::Timeout,
            _ if !HOSTED => Kind::Retry,
            4 => Kind::Access,
            5 => Kind::Shed,
            6 => Kind::Load,
            8 => Kind::Retry,
            _ => Kind::Lease,
        }
    }

    /// Whether it has any of `flags`.
    #[inline(always)]
    pub(super) const fn has(self, flags: u64) -> bool {
        let possible = flags & Self::BUILT_IN;
        self.0 & possible != 0
    }

    #[inline(always)]
    pub(super) const fn step_at(self) -> usize {
        STEP.index(self.0)
    }

    #[inline(always)]
    pub(super) const fn state_at(self) -> usize {
        STATE.index(self.0)
    }

    /// Names this step's keys in the key table. Keyed states are eight words, so no two share it.
    #[inline(always)]
    pub const fn key_space(self) -> u64 {
        STATE.get(self.0) / 8
    }

    /// Whether it measures its resource for a rule on another one.
    pub const fn is_meter(self) -> bool {
        self.has(Self::METER)
    }

    pub(super) const fn step_words(self) -> usize {
        if self.has(Self::EXTENDED) { EXTENDED_WORDS } else { SCOPE_AT }
    }

    pub(super) const fn state_words(self) -> usize {
        match self.kind() {
            Kind::Access => 0,
            Kind::Bulkhead if !self.has(Self::KEYED) => 1,
            Kind::Timeout => 2,
            Kind::Breaker => 4,
            _ => 8,
        }
    }

    #[inline(always)]
    pub(super) const fn reason(self) -> Reason {
        match self.kind() {
            _ if self.has(Self::SYSTEM) => Reason::System,
            Kind::Access => Reason::Access,
            Kind::Breaker => Reason::Breaker,
            Kind::Bulkhead => Reason::Bulkhead,
            _ => Reason::Limit,
        }
    }

    #[inline(always)]
    pub(super) const fn force(self) -> Force {
        match (self.has(Self::SHUT), self.has(Self::ALLOWS)) {
            (true, _) => Force::Open,
            (_, true) => Force::Closed,
            _ => Force::Auto,
        }
    }
}

/// What a limit or bulkhead is divided by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Per {
    /// All its calls share one allowance.
    #[default]
    Rule,
    /// Each origin has its own.
    Origin,
    /// Each value of the key at this position has its own. A negative position counts from the end.
    Key(i16),
}

impl Per {
    pub(super) const fn to_word(self) -> u64 {
        match self {
            Self::Rule => 0,
            Self::Origin => 1,
            Self::Key(position) => 2 | (position.cast_unsigned() as u64) << 16,
        }
    }

    #[inline(always)]
    pub(super) const fn from_word(word: u64) -> Self {
        match word as u16 {
            0 => Self::Rule,
            1 => Self::Origin,
            _ => Self::Key((word >> 16) as i16),
        }
    }
}

record! {
    /// A step's selectors. A hash of zero matches every call.
    pub(super) struct Scope[5] {
        origin,
        entrance,
        per,
        /// Sorted hashes: an access list, or the origins that other rules name.
        origins,
        /// Sorted pairs of a key's hash and the link to its own step.
        overrides,
    }
}

/// A step's settings.
#[derive(Clone, Copy)]
pub(super) struct Step<'e, 'a> {
    engine: &'e Engine<'a>,
    at: usize,
    words: &'a [Word; SCOPE_AT],
}

impl<'a> Engine<'a> {
    #[inline(always)]
    pub(super) fn step_at(&self, at: usize) -> Option<Step<'_, 'a>> {
        Some(Step { engine: self, at, words: self.block(at)? })
    }

    #[inline(always)]
    pub(super) fn step(&self, link: Link) -> Option<Step<'_, 'a>> {
        self.step_at(link.step_at())
    }

    #[inline(always)]
    pub(super) fn state<const N: usize>(&self, link: Link) -> Option<&'a [Word; N]> {
        self.block(link.state_at())
    }

    #[inline(always)]
    pub(super) fn list(&self, list: u64) -> Option<&'a [Word]> {
        let at = PLACE.index(list);
        self.arena.get(at..at + LIST_WORDS.index(list))
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn rule_of(&self, link: Link) -> u32 {
        self.step(link).map_or(0, Step::rule)
    }
}

impl<'a> Step<'_, 'a> {
    #[inline(always)]
    pub(super) fn rule(self) -> u32 {
        RULE.get(self.words[0].load(Relaxed)) as u32
    }

    #[inline(always)]
    pub(super) fn book_at(self) -> usize {
        BOOK.index(self.words[0].load(Relaxed))
    }

    #[inline(always)]
    pub(super) fn policy(self) -> &'a [Word] {
        &self.words[POLICY_AT..]
    }

    /// The place of its buckets, and how many pairs of words they are.
    #[inline(always)]
    pub(super) fn ring_extent(self) -> (usize, usize) {
        let word = self.words[1].load(Relaxed);
        (RING.index(word), RING_PAIRS.index(word))
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn ring(self) -> Option<&'a [Pair]> {
        let (at, pairs) = self.ring_extent();
        Some(self.engine.arena.get(at..at + 2 * pairs)?.as_chunks().0)
    }

    #[inline(always)]
    fn part(self, offset: usize) -> Option<&'a [Word]> {
        self.engine.arena.get(self.at + offset..)
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn scope(self) -> Option<Scope> {
        Scope::load(self.part(SCOPE_AT)?)
    }

    pub(super) fn warm_up(self) -> Option<WarmUp> {
        WarmUp::load(self.part(WARM_UP_AT)?)
    }

    pub(super) fn prior(self) -> Option<BucketPolicy> {
        BucketPolicy::load(self.part(PRIOR_AT)?)
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn circuit(self) -> Option<Circuit<'a>> {
        let words: &CircuitWords = self.engine.block(PLACE.index(self.words[1].load(Relaxed)))?;
        Some(Circuit::new(BreakerPolicy::load(self.policy())?, words, self.ring()?))
    }
}
