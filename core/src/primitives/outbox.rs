//! What each key of a cluster limit has used on this host, until the agent collects it.
//!
//! A slot is a key's name and a sum. Calls add to the slot of their key, or take a nameless one, so
//! a key may have several. The agent empties a slot in three steps: it closes the sum, which gives
//! it a new generation, clears the name, and opens the sum again. A call reads the sum before the
//! name, so its swap fails if the slot has changed hands.
//!
//! Loads are Acquire and pair with `replace`, and with the agent's Release stores.

use crate::arithmetic::{Field, plus, scale};
use crate::atomic::{AcqRel, Acquire, Pair, Relaxed, Release, Word, replace};

/// The size of an outbox in pairs of words. The first two are not slots.
pub const OUTBOX_PAIRS: usize = 8192;
/// The slots that a key may use.
pub(crate) const REACH: usize = 16;
/// The slots that one bit of the word of marks stands for.
const REGION: usize = OUTBOX_PAIRS / 64;

const AMOUNT: Field = Field::new(0, 32);
/// What a sum counts: one kind of change under one limit.
const LABEL: Field = Field::new(32, 24);
const KIND: Field = Field::new(32, 8);
const LIMIT: Field = Field::new(40, 16);
/// No open sum has a label without an amount.
const CLOSED: u64 = LABEL.put(1);
const GENERATION: Field = Field::new(56, 8);

/// The parts of an outbox's word of overflow.
const SPILLED_ROWS: Field = Field::new(0, 32);
const HAS_DROPPED: u64 = 1 << 32;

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

/// A change to one key of one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyNote {
    /// A number for the limit, since several can share slots.
    pub limit: u16,
    /// The key's name, which is not zero.
    pub key: u64,
    /// What has happened.
    pub change: KeyChange,
    /// The cost concerned, which is not zero.
    pub amount: u32,
}

impl KeyNote {
    /// Adds it to a slot, and returns the sum before. `None` if the slot is another key's, has another
    /// label, or is being emptied.
    pub fn add_to(self, [name, sum]: &Pair) -> Option<u64> {
        let label = KIND.put(self.change.to_byte().into()) | LIMIT.put(self.limit.into());
        loop {
            let seen = sum.load(Acquire);
            let (before, total) = (AMOUNT.get(seen), AMOUNT.get(seen) + u64::from(self.amount));
            if total > AMOUNT.max
                || LABEL.get(seen) != if before == 0 { 0 } else { LABEL.get(label) }
            {
                return None;
            }
            match name.load(Acquire) {
                0 => _ = replace(name, 0, self.key),
                other if other != self.key => return None,
                _ if replace(sum, seen, AMOUNT.with(seen, total) | label) => return Some(before),
                _ => {}
            }
        }
    }

    /// Only for the agent: empties a slot, unless it has a sum whose limit is not `wanted`.
    pub fn take_from([name, sum]: &Pair, wanted: impl Fn(u16) -> bool) -> Option<Self> {
        // Only the agent clears a name, a sum or a label, so what has been set stays. The sum is read
        // first: one that has an amount comes with its name.
        let (seen, key) = (sum.load(Acquire), name.load(Acquire));
        let next = GENERATION.put(GENERATION.get(seen) + 1);
        let taken = match AMOUNT.get(seen) {
            0 if key == 0 && LABEL.get(seen) == 0 => return None,
            // A call is about to add to it, for any limit. Or a call or an agent has died here.
            0 => replace(sum, seen, next | CLOSED).then_some(seen)?,
            _ if wanted(LIMIT.get(seen) as u16) => sum.swap(next | CLOSED, AcqRel),
            _ => return None,
        };
        name.store(0, Release);
        sum.store(next, Release);
        let (change, amount) = (KeyChange::from_byte(KIND.get(taken) as u8), AMOUNT.get(taken));
        (amount != 0).then_some(Self {
            limit: LIMIT.get(taken) as u16,
            key,
            change,
            amount: amount as u32,
        })
    }
}

/// What an outbox had no room for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Overflow {
    /// Its notes lie elsewhere, within this many rows.
    pub spilled_rows: u32,
    /// Some found no room there either.
    pub has_dropped: bool,
}

/// An outbox's `start` word is zero, `STARTED`, or `STARTING` plus the time at which that began.
const STARTED: u64 = 1;
const STARTING: u64 = 2;

/// An outbox over borrowed words.
#[derive(Clone, Copy)]
pub struct Outbox<'a> {
    /// A hint that guards no other word, so it is Relaxed.
    heard_until_ns: &'a Word,
    /// Zero if no agent is expected. Acquire pairs with the store in `end_start`, which follows the
    /// counts that the agent has set.
    start: &'a Word,
    /// The regions that have a sum. AcqRel on both sides: whoever sees a mark sees that sum.
    marks: &'a Word,
    /// AcqRel, like the marks.
    overflow: &'a Word,
    slots: &'a [Pair],
}

impl<'a> Outbox<'a> {
    /// An outbox in words that are zeroed or hold one. `None` if they are too few.
    pub const fn new(pairs: &'a [Pair]) -> Option<Self> {
        match pairs {
            [[heard_until_ns, start], [marks, overflow], slots @ ..] => {
                Some(Self { heard_until_ns, start, marks, overflow, slots })
            }
            _ => None,
        }
    }

    /// Keeps a note for the agent. False if there is no room.
    pub fn add(&self, note: KeyNote) -> bool {
        let reach = self.slots.len().min(REACH);
        let home = scale((self.slots.len() - reach + 1) as u64, note.key) as usize;
        let mut slots = (home..).zip(self.slots.get(home..home + reach).unwrap_or_default());
        let added = slots.find_map(|(at, slot)| Some((at, note.add_to(slot)?)));
        if let Some((at, 0)) = added {
            self.marks.fetch_or(1 << (at / REGION % 64), AcqRel);
        }
        added.is_some()
    }

    /// Tells the agent what became of a note that found no room.
    pub fn note_overflow(&self, Overflow { spilled_rows, has_dropped }: Overflow) {
        // The closure never declines.
        _ = self.overflow.fetch_update(AcqRel, Acquire, |seen| {
            let rows = SPILLED_ROWS.get(seen).max(spilled_rows.into());
            Some(SPILLED_ROWS.with(seen, rows) | if has_dropped { HAS_DROPPED } else { 0 })
        });
    }

    /// Only for the agent: empties every slot into `collect`, and tells what has overflowed since the
    /// last time.
    ///
    /// `turn` should go up by one now and then. It picks a region to look through without a mark,
    /// since a process can die between a sum and its mark.
    pub fn drain(&self, turn: u64, collect: impl FnMut(KeyNote)) -> Overflow {
        let marks = self.marks.swap(0, AcqRel) | 1 << (turn % 64);
        let regions = (0..64).zip(self.slots.chunks(REGION));
        let slots = regions.filter(|(at, _)| marks >> at & 1 != 0).flat_map(|(_, it)| it);
        slots.filter_map(|slot| KeyNote::take_from(slot, |_| true)).for_each(collect);
        let overflow = self.overflow.swap(0, AcqRel);
        Overflow {
            spilled_rows: SPILLED_ROWS.get(overflow) as u32,
            has_dropped: overflow & HAS_DROPPED != 0,
        }
    }

    /// Whether the agent has lately heard from the other hosts.
    pub fn is_heard(&self, now_ns: u64) -> bool {
        now_ns < self.heard_until_ns.load(Relaxed)
    }

    /// Only for the agent.
    pub fn set_heard(&self, until_ns: u64) {
        self.heard_until_ns.store(until_ns, Relaxed);
    }

    /// Expects an agent to say which keys are in debt, unless one was expected before.
    pub(crate) fn expect_agent(&self, now_ns: u64) {
        replace(self.start, 0, plus(now_ns, STARTING));
    }

    pub(crate) fn expects_agent(&self) -> bool {
        self.start.load(Acquire) != 0
    }

    /// Since when the agent's first word has been awaited, if it still is.
    #[inline(always)]
    pub(crate) fn starting_since_ns(&self) -> Option<u64> {
        self.start.load(Acquire).checked_sub(STARTING)
    }

    /// Only for the agent, once it has fetched the fleet's counts.
    pub fn end_start(&self) {
        self.start.store(STARTED, Release);
    }
}
