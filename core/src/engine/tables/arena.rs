//! The arena, and how a step is laid out in it.
//!
//! A step never changes once a plan names it. Its words are published with that plan, so every
//! load of them is Relaxed.

use crate::arithmetic::Field;
use crate::atomic::{Acquire, Pair, Relaxed, Word};
use crate::engine::features::{HOSTED, KEYS, WARM_UP};
use crate::engine::observe::rule_info::RuleInfo;
use crate::engine::rules::StepKind;
use crate::{BucketPolicy, WarmUp};

/// A position in the arena. Zero names nothing.
pub(crate) const PLACE: Field = Field::new(0, 24);

/// A [`Step`]'s parts.
const STATE: Field = PLACE;
const SETTINGS: Field = Field::new(24, 24);
const KIND: Field = Field::new(48, 4);

/// The first word of a step's settings.
pub(crate) const INFO: Field = PLACE;
pub(crate) const RULE: Field = Field::new(32, 32);
/// The second holds the state's place too, and the buckets that go with it.
pub(crate) const RING: Field = Field::new(24, 24);
pub(crate) const RING_PAIRS: Field = Field::new(48, 16);
/// A [`List`] holds its place and this.
const LIST_WORDS: Field = Field::new(24, 24);

/// Where each part of the settings begins. A step's flags say how far it goes.
pub(crate) const POLICY_AT: usize = 2;
pub(crate) const SELECTION_AT: usize = POLICY_AT + 6;
pub(crate) const WARM_UP_AT: usize = SELECTION_AT + Selection::WORDS;
pub(crate) const PRIOR_AT: usize = WARM_UP_AT + WarmUp::WORDS;
pub(crate) const PRIOR_OVERRIDES_AT: usize = PRIOR_AT + BucketPolicy::WORDS;

/// The least state of a keyed step: three words of its own, the salt of its keys' hashes, and
/// room for warmth.
pub(crate) const KEYED_STATE_WORDS: usize = 8;
pub(crate) const SALT_AT: usize = 3;

/// One rule at one resource: its kind, how it applies, and where its settings and state are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step(pub(crate) u64);

impl Step {
    /// It has a [`Selection`], which says which calls it applies to and how it divides them.
    pub(crate) const SELECTS: u64 = 1 << 52;
    pub(crate) const SHADOW: u64 = 1 << 53;
    /// It is a system rule's, unless the next bit is set: see [`is_system`](Self::is_system).
    pub(crate) const SYSTEM: u64 = 1 << 54;
    /// It only reads its state, which a meter on another resource writes.
    pub(crate) const GATE: u64 = 1 << 56;
    pub(crate) const METER: u64 = 1 << 57;
    /// A limit that refuses all, or a breaker that its rule holds open.
    pub(crate) const SHUT: u64 = 1 << 58;
    /// A breaker that its rule holds closed, or an access list that names who may call.
    pub(crate) const ALLOWS: u64 = 1 << 59;
    /// A keyed limit whose keys have one allowance for all hosts.
    pub(crate) const SHARED: u64 = Self::ALLOWS;
    pub(crate) const WARMS: u64 = 1 << 60;
    pub(crate) const KEYED: u64 = 1 << 61;
    /// A bucket whose rate has just changed, and which carries the prior settings.
    pub(crate) const RESCALES: u64 = 1 << 62;
    /// The parity of words that were written under this bucket's settings.
    pub(crate) const PARITY: u64 = 1 << 63;
    /// The flags that a plain step lacks.
    const SPECIAL: u64 = Self::RESCALES - Self::SELECTS;
    /// The flags that a step can have in this build.
    const BUILT_IN: u64 = if HOSTED { u64::MAX } else { 0 }
        | if KEYS { Self::SELECTS | Self::KEYED } else { 0 }
        | if WARM_UP { Self::WARMS } else { 0 };

    pub(crate) const fn new(kind: StepKind, flags: u64) -> Self {
        Self(KIND.put(kind as u64) | flags)
    }

    #[inline(always)]
    pub(crate) fn of(word: &Word) -> Self {
        Self(word.load(Relaxed))
    }

    /// The same kind and flags, with settings and state at these places.
    pub(crate) const fn placed(self, settings_at: usize, state_at: usize) -> Self {
        Self(STATE.with(SETTINGS.with(self.0, settings_at as u64), state_at as u64))
    }

    /// `None` only if the words are damaged.
    #[inline(always)]
    pub(crate) const fn kind(self) -> Option<StepKind> {
        StepKind::from_number(KIND.get(self.0))
    }

    #[inline(always)]
    pub(crate) const fn is(self, kind: StepKind) -> bool {
        KIND.get(self.0) == kind as u64
    }

    /// Whether it has any of `flags`.
    #[inline(always)]
    pub(crate) const fn has(self, flags: u64) -> bool {
        let possible = flags & Self::BUILT_IN;
        self.0 & possible != 0
    }

    /// Whether `flags` are all that set it apart from a step that counts every call.
    pub(crate) const fn has_only(self, flags: u64) -> bool {
        self.0 & Self::SPECIAL == flags
    }

    /// Tells the compiler of flags that it is known to have, which then need no test.
    #[inline(always)]
    pub(crate) const fn with(self, flags: u64) -> Self {
        Self(self.0 | flags)
    }

    #[inline(always)]
    pub(crate) const fn settings_at(self) -> usize {
        SETTINGS.index(self.0)
    }

    #[inline(always)]
    pub(crate) const fn state_at(self) -> usize {
        STATE.index(self.0)
    }

    /// Whether it measures its resource for a rule on another one.
    pub const fn is_meter(self) -> bool {
        self.has(Self::METER)
    }

    #[inline(always)]
    pub(crate) const fn shares_keys(self) -> bool {
        self.has(Self::KEYED) && self.has(Self::SHARED)
    }

    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(crate) const fn is_keyed_limit(self) -> bool {
        self.has(Self::KEYED) && (self.is(StepKind::Bucket) || self.is(StepKind::KeyedWindow))
    }

    /// Whether the two can act on one state.
    pub(crate) const fn is_like(self, other: Self) -> bool {
        #[cfg(feature = "hosted")]
        if self.is_keyed_limit() && other.is_keyed_limit() {
            return true;
        }
        KIND.get(self.0 ^ other.0) == 0 && self.has(Self::KEYED) == other.has(Self::KEYED)
    }

    pub(crate) const fn settings_words(self) -> usize {
        match self.has(Self::SELECTS | Self::WARMS) {
            _ if self.has(Self::RESCALES) => PRIOR_OVERRIDES_AT + 1,
            true => PRIOR_AT,
            false => SELECTION_AT,
        }
    }
}

/// A run of origins, or of overrides, that any number of steps can share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct List(pub(crate) u64);

impl List {
    /// The list with nothing in it.
    pub const EMPTY: Self = Self(0);

    pub(crate) const fn new(at: usize, words: usize) -> Self {
        Self(PLACE.put(at as u64) | LIST_WORDS.put(words as u64))
    }

    pub(crate) const fn extent(self) -> (usize, usize) {
        (PLACE.index(self.0), LIST_WORDS.index(self.0))
    }
}

/// The row of a sorted list that begins with `hash`.
#[inline(always)]
pub(crate) fn search<const WIDTH: usize>(sorted: &[Word], hash: u64) -> Option<&[Word; WIDTH]> {
    let rows = sorted.as_chunks::<WIDTH>().0;
    let hash_of = |row: &[Word; WIDTH]| row.first().map_or(0, |word| word.load(Relaxed));
    rows.get(rows.partition_point(|row| hash_of(row) < hash)).filter(|row| hash_of(row) == hash)
}

record! {
    /// Which calls a step counts. A hash of zero matches every call.
    pub(crate) struct Selection[5] {
        origin,
        entrance,
        /// What has an allowance of its own, and the rule's number in the key table.
        division,
        /// A [`List`] of origins: an access list, or the origins that other rules name.
        origins,
        /// A [`List`] of pairs: a key's hash, and the step that holds its own settings.
        overrides,
    }
}

/// The words of plans, steps and their state.
#[derive(Clone, Copy)]
pub(crate) struct Arena<'a>(pub(crate) &'a [Word]);

impl<'a> Arena<'a> {
    /// The `N` words from `at`.
    #[inline(always)]
    pub(crate) fn block<const N: usize>(self, at: usize) -> Option<&'a [Word; N]> {
        self.0.get(at..at + N)?.first_chunk()
    }

    #[inline(always)]
    pub(crate) fn settings_at(self, at: usize) -> Option<Settings<'a>> {
        Some(Settings { arena: self, at, words: self.block(at)? })
    }

    #[inline(always)]
    pub(crate) fn settings(self, step: Step) -> Option<Settings<'a>> {
        self.settings_at(step.settings_at())
    }

    #[inline(always)]
    pub(crate) fn policy(self, step: Step) -> Option<&'a [Word]> {
        self.settings(step).map(Settings::policy)
    }

    #[inline(always)]
    pub(crate) fn state<const N: usize>(self, step: Step) -> Option<&'a [Word; N]> {
        self.block(step.state_at())
    }

    /// The first word of a step's state. Acquire pairs with the `replace` that wrote it.
    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn state_word(self, step: Step) -> Option<u64> {
        Some(self.0.get(step.state_at())?.load(Acquire))
    }

    #[inline(always)]
    pub(crate) fn list(self, list: List) -> Option<&'a [Word]> {
        let (at, words) = list.extent();
        self.0.get(at..at + words)
    }

    /// That of a step with none selects every call.
    #[inline(always)]
    pub(crate) fn selection(self, step: Step) -> Option<Selection> {
        if !step.has(Step::SELECTS) {
            return Some(Selection::default());
        }
        Selection::load(self.block::<{ Selection::WORDS }>(step.settings_at() + SELECTION_AT)?)
    }

    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn rule_of(self, step: Step) -> u32 {
        self.settings(step).map_or(0, Settings::rule)
    }

    #[inline(always)]
    pub(crate) fn info_of(self, step: Step) -> RuleInfo {
        self.settings(step).map_or(RuleInfo(0), Settings::info)
    }
}

/// A step's settings.
#[derive(Clone, Copy)]
pub(crate) struct Settings<'a> {
    arena: Arena<'a>,
    at: usize,
    words: &'a [Word; SELECTION_AT],
}

impl<'a> Settings<'a> {
    #[inline(always)]
    pub(crate) fn rule(self) -> u32 {
        RULE.get(self.words[0].load(Relaxed)) as u32
    }

    #[inline(always)]
    fn info(self) -> RuleInfo {
        RuleInfo(INFO.index(self.words[0].load(Relaxed)))
    }

    #[inline(always)]
    pub(crate) fn state_at(self) -> usize {
        PLACE.index(self.words[1].load(Relaxed))
    }

    #[inline(always)]
    pub(crate) fn state<const N: usize>(self) -> Option<&'a [Word; N]> {
        self.arena.block(self.state_at())
    }

    #[inline(always)]
    pub(crate) fn policy(self) -> &'a [Word] {
        &self.words[POLICY_AT..]
    }

    /// The place of its buckets, and how many pairs of words they are.
    #[inline(always)]
    pub(crate) fn ring_extent(self) -> (usize, usize) {
        let word = self.words[1].load(Relaxed);
        (RING.index(word), RING_PAIRS.index(word))
    }

    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn ring(self) -> Option<&'a [Pair]> {
        let (at, pairs) = self.ring_extent();
        Some(self.arena.0.get(at..at + 2 * pairs)?.as_chunks().0)
    }

    /// The first `N` words of its ring.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(crate) fn ring_block<const N: usize>(self) -> Option<&'a [Word; N]> {
        self.arena.block(self.ring_extent().0)
    }

    /// The words from one of the `_AT` offsets on.
    #[inline(always)]
    pub(crate) fn part(self, offset: usize) -> Option<&'a [Word]> {
        self.arena.0.get(self.at + offset..)
    }
}
