//! What each key of a cluster limit has used on this host, until the agent collects it.
//!
//! A slot is a key's name and a sum. Calls add to the slot of their key, or take a nameless one, so
//! a key may have several. The agent empties a slot in three steps: it closes the sum, which gives
//! it a new generation, clears the name, and opens the sum again. A call reads the sum before the
//! name, so its swap fails if the slot has changed hands.
//!
//! Loads are Acquire and pair with `replace`, and with the agent's Release stores.

use crate::arithmetic::{Field, scale};
use crate::atomic::{AcqRel, Acquire, Pair, Relaxed, Release, Word, replace};

/// The size of an outbox in pairs of words. The first two are not slots.
pub const OUTBOX_PAIRS: usize = 8192;
/// The slots that a key may use.
const REACH: usize = 16;
/// The slots that one bit of the word of marks stands for.
const REGION: usize = OUTBOX_PAIRS / 64;

const AMOUNT: Field = Field::new(0, 40);
const KIND: Field = Field::new(40, 8);
const CLOSED: u64 = 1 << 48;
const GENERATION: Field = Field::new(49, 15);

/// A refund tells its call's age in this many parts of the limit's period.
pub const AGE_PARTS: u8 = 64;

/// What has happened to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum KeyChange {
    /// Calls have cost this much.
    Used,
    /// Calls have given this much back.
    Refunded {
        /// The most that their age can be, in [`AGE_PARTS`].
        age: u8,
    },
    /// All that it owed is forgotten.
    Reset,
}

impl KeyChange {
    /// The change in one byte.
    pub const fn to_byte(self) -> u8 {
        match self {
            Self::Used => 0,
            Self::Refunded { age } if age < AGE_PARTS => 1 + age,
            Self::Refunded { .. } => 1 + AGE_PARTS,
            Self::Reset => u8::MAX,
        }
    }

    /// The change that a byte stands for.
    pub const fn from_byte(byte: u8) -> Self {
        match byte {
            0 => Self::Used,
            u8::MAX => Self::Reset,
            _ => Self::Refunded { age: byte - 1 },
        }
    }
}

/// An outbox over borrowed words.
#[derive(Clone, Copy)]
pub struct Outbox<'a> {
    /// These two are hints that guard no other word, so they are Relaxed.
    heard_until_ns: &'a Word,
    has_overflowed: &'a Word,
    /// The regions that have a sum. AcqRel on both sides: whoever sees a mark sees that sum.
    marks: &'a Word,
    slots: &'a [Pair],
}

impl<'a> Outbox<'a> {
    /// An outbox in words that are zeroed or hold one. `None` if they are too few.
    pub const fn new(pairs: &'a [Pair]) -> Option<Self> {
        match pairs {
            [[heard_until_ns, has_overflowed], [marks, _], slots @ ..] => {
                Some(Self { heard_until_ns, has_overflowed, marks, slots })
            }
            _ => None,
        }
    }

    /// Notes a change to the key that is named `key`, which is not zero. A full outbox drops it.
    pub fn note(&self, key: u64, change: KeyChange, amount: u64) {
        let reach = self.slots.len().min(REACH);
        let home = scale((self.slots.len() - reach + 1) as u64, key) as usize;
        let mut slots = (home..).zip(self.slots.get(home..home + reach).unwrap_or_default());
        let kind = u64::from(change.to_byte());
        if amount == 0 {
            return;
        }
        match slots.find_map(|(at, slot)| Some((at, add(slot, key, kind, amount)?))) {
            Some((at, 0)) => _ = self.marks.fetch_or(1 << (at / REGION % 64), AcqRel),
            Some(_) => {}
            None if self.has_overflowed.load(Relaxed) == 0 => self.has_overflowed.store(1, Relaxed),
            None => {}
        }
    }

    /// Only for the agent: empties every slot into `collect`. False if a change has been dropped
    /// since the last time.
    ///
    /// `turn` should go up by one now and then. It picks a region to look through without a mark,
    /// since a process can die between a sum and its mark.
    pub fn drain(&self, turn: u64, mut collect: impl FnMut(u64, KeyChange, u64)) -> bool {
        let marks = self.marks.swap(0, AcqRel) | 1 << (turn % 64);
        let regions = (0..64).zip(self.slots.chunks(REGION));
        for [name, sum] in regions.filter(|(at, _)| marks >> at & 1 != 0).flat_map(|(_, it)| it) {
            // Only the agent clears a name, so this one stays. A closed sum is a dead agent's.
            let (key, seen) = (name.load(Acquire), sum.load(Acquire));
            if key == 0 && seen & CLOSED == 0 {
                continue;
            }
            let next = GENERATION.put(GENERATION.get(seen) + 1);
            let taken = sum.swap(next | CLOSED, AcqRel);
            name.store(0, Release);
            sum.store(next, Release);
            if AMOUNT.get(taken) != 0 {
                collect(key, KeyChange::from_byte(KIND.get(taken) as u8), AMOUNT.get(taken));
            }
        }
        self.has_overflowed.swap(0, Relaxed) == 0
    }

    /// Whether the agent has lately heard from the other hosts.
    pub fn is_heard(&self, now_ns: u64) -> bool {
        now_ns < self.heard_until_ns.load(Relaxed)
    }

    /// Only for the agent.
    pub fn set_heard(&self, until_ns: u64) {
        self.heard_until_ns.store(until_ns, Relaxed);
    }
}

/// The sum before. `None` if the slot is another key's, holds another kind of change, or is being
/// emptied.
fn add([name, sum]: &Pair, key: u64, kind: u64, amount: u64) -> Option<u64> {
    loop {
        let seen = sum.load(Acquire);
        let total = AMOUNT.get(seen).saturating_add(amount);
        if seen & CLOSED != 0 || total > AMOUNT.max || total != amount && KIND.get(seen) != kind {
            return None;
        }
        match name.load(Acquire) {
            0 => _ = replace(name, 0, key),
            other if other != key => return None,
            _ if replace(sum, seen, KIND.with(AMOUNT.with(seen, total), kind)) => {
                return Some(AMOUNT.get(seen));
            }
            _ => {}
        }
    }
}
