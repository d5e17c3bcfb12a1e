//! One entry of a key table: a name word, and a state word.
//!
//! Loads are Acquire and pair with `replace`, which carries each step of an insertion to readers.

use crate::arithmetic::Field;
use crate::atomic::{Acquire, Pair, Word, replace};
use crate::primitives::bucket::full_at;
use crate::primitives::bulkhead::COUNT;

/// State words from here up are claims, and the rest of such a word is a version and an id. No id is
/// zero, so a claim with only a version marks a vacant entry.
const CLAIM: u64 = 0b111 << 61;
const VERSION: Field = Field::new(0, 4);
const ID: Field = Field::new(4, 57);

/// A name word has a claim's version and id above this many bits, the lowest of which is `LOCKED`.
const NAME_SHIFT: u32 = 3;
/// A name is replaced only while this is clear. Readers take no notice of it.
const LOCKED: u64 = 1;

/// The parts of an id. A long space takes 9 of the fingerprint's bits.
const USE: Field = Field::new(0, 2);
const RESOURCE_TAG: Field = Field::new(2, 4);
const HAS_LONG_SPACE: Field = Field::new(6, 1);
pub(crate) const SHORT_SPACE: Field = Field::new(7, 7);
pub(crate) const SPACE: Field = Field::new(7, 16);
const FINGERPRINT: Field = Field::new(14, 43);

/// A hash's lowest bits choose where in a group to look first, and its highest choose the group.
/// The fingerprint is the bits between.
const HOME_BITS: u32 = super::GROUP.ilog2();

/// What an entry's state word holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyUse {
    Bucket,
    Bulkhead,
    #[cfg(feature = "hosted")]
    Window,
    #[cfg(feature = "hosted")]
    Expiring,
}

/// One key of one rule at one resource.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub(super) id: KeyId,
    pub(super) hash: u64,
}

impl Address {
    /// `space` numbers the rule and is not zero, which keeps the id above zero. The low bits of
    /// `resource` tell apart the resources that a pattern rule covers.
    #[inline(always)]
    pub(crate) const fn new(hash: u64, space: u64, resource: u64, key_use: KeyUse) -> Self {
        let id = FINGERPRINT.put(hash >> HOME_BITS)
            | RESOURCE_TAG.put(resource)
            | USE.put(key_use as u64);
        let id = match space <= SHORT_SPACE.max {
            true => id | SHORT_SPACE.put(space),
            false => SPACE.with(id, space) | HAS_LONG_SPACE.put(1),
        };
        Self { id: KeyId(id), hash }
    }
}

/// What an entry remembers of an [`Address`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct KeyId(pub(super) u64);

impl KeyId {
    pub(super) const NONE: Self = Self(0);

    pub(crate) const fn space(self) -> u64 {
        if HAS_LONG_SPACE.get(self.0) == 0 { SHORT_SPACE.get(self.0) } else { SPACE.get(self.0) }
    }

    pub(super) const fn resource_tag(self) -> u64 {
        RESOURCE_TAG.get(self.0)
    }

    pub(crate) const fn key_use(self) -> KeyUse {
        match USE.get(self.0) {
            0 => KeyUse::Bucket,
            #[cfg(feature = "hosted")]
            2 => KeyUse::Window,
            #[cfg(feature = "hosted")]
            3 => KeyUse::Expiring,
            _ => KeyUse::Bulkhead,
        }
    }
}

/// A key does not live past an entry that was never used.
pub(super) struct Unused;

/// An entry, as it was seen.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) position: usize,
    pub(crate) state: &'a Word,
    pub(crate) seen: u64,
    name: &'a Word,
    seen_name: u64,
}

impl<'a> Entry<'a> {
    /// Reads a name and a state that belong together.
    #[inline(always)]
    pub(super) fn read(position: usize, [name, state]: &'a Pair) -> Self {
        loop {
            let seen_name = name.load(Acquire);
            let entry = Self { position, state, seen: state.load(Acquire), name, seen_name };
            if entry.keeps_its_name() {
                return entry;
            }
        }
    }

    /// The entry, if it is live and belongs to `id`. An error if it was never used.
    #[inline(always)]
    pub(super) fn of(id: KeyId, position: usize, pair: &'a Pair) -> Result<Option<Self>, Unused> {
        let [name, state] = pair;
        let seen_name = name.load(Acquire);
        if ID.get(seen_name >> NAME_SHIFT) == id.0 {
            let entry = Self { position, state, seen: state.load(Acquire), name, seen_name };
            return Ok((entry.keeps_its_name() && entry.is_live()).then_some(entry));
        }
        if seen_name == 0 && state.load(Acquire) == 0 { Err(Unused) } else { Ok(None) }
    }

    #[inline(always)]
    pub(crate) fn keeps_its_name(&self) -> bool {
        self.name.load(Acquire) ^ self.seen_name <= LOCKED
    }

    /// The version and id of the key that holds or claims it.
    pub(super) const fn tag(&self) -> u64 {
        if self.is_live() { self.seen_name >> NAME_SHIFT } else { self.seen }
    }

    pub(super) const fn is_live(&self) -> bool {
        self.seen < CLAIM
    }

    pub(super) const fn is_unused(&self) -> bool {
        self.seen | self.seen_name == 0
    }

    /// The key that holds or claims it.
    pub(crate) const fn id(&self) -> KeyId {
        KeyId(ID.get(self.tag()))
    }

    pub(super) const fn is_claim(&self) -> bool {
        !self.is_live() && self.id().0 != 0
    }

    /// When it can be reused, in half-nanoseconds.
    pub(crate) fn idle_at(&self) -> u64 {
        match self.id().key_use() {
            _ if self.is_claim() => u64::MAX,
            _ if !self.is_live() => 0,
            KeyUse::Bucket => full_at(self.seen),
            KeyUse::Bulkhead if COUNT.get(self.seen) == 0 => 0,
            KeyUse::Bulkhead => u64::MAX,
            #[cfg(feature = "hosted")]
            KeyUse::Window => {
                crate::arithmetic::times(2, crate::keyed_window::idle_at_ns(self.seen))
            }
            #[cfg(feature = "hosted")]
            KeyUse::Expiring => crate::primitives::expiring::expiry_ns(self.seen).saturating_mul(2),
        }
    }

    /// Swaps its idle state for a claim.
    pub(super) fn claim(&self, id: KeyId) -> bool {
        let version = VERSION.put((self.seen_name >> NAME_SHIFT) + 1);
        replace(self.state, self.seen, CLAIM | ID.put(id.0) | version)
    }

    /// Ends a claim: makes it live with a `fresh` state, or vacant.
    pub(super) fn resolve(&self, fresh: Option<u64>) {
        if self.take_claims_name() {
            replace(self.state, self.seen, fresh.unwrap_or(CLAIM | VERSION.get(self.seen)));
        }
    }

    /// A thread can pause here until the evicted key is back, with the same version. That key's name
    /// is then locked again, so the last swap fails. A late first swap changes nothing for the key.
    fn take_claims_name(&self) -> bool {
        let (unlocked, name) = (self.seen_name & !LOCKED, self.seen << NAME_SHIFT | LOCKED);
        let unlock = || {
            replace(self.name, self.seen_name, unlocked) && self.state.load(Acquire) == self.seen
        };
        unlocked | LOCKED == name
            || (self.seen_name == unlocked || unlock()) && replace(self.name, unlocked, name)
    }

    /// Gives its name and another state to an entry that nobody else has yet.
    #[cfg(feature = "hosted")]
    pub(super) fn copy_to(&self, [name, state]: &Pair, word: u64) {
        name.store(self.seen_name, crate::atomic::Relaxed);
        state.store(word, crate::atomic::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::collections::HashSet;

    use super::*;
    use crate::Key;

    /// With 31 bits, about 64 pairs of them would have one.
    #[test]
    fn half_a_million_keys_have_a_fingerprint_each() {
        let id = |key| {
            Address::new(Key::Unsigned(key).hash(7).unwrap_or(0), 127, 0, KeyUse::Bucket).id.0
        };
        assert_eq!((0..1 << 19).map(id).collect::<HashSet<_>>().len(), 1 << 19);
    }

    #[test]
    fn an_id_keeps_its_rule_whatever_the_hash() {
        for (space, hash) in (1..=SPACE.max).flat_map(|space| [(space, 0), (space, u64::MAX)]) {
            let id = Address::new(hash, space, space, KeyUse::Bulkhead).id;
            assert_eq!((id.space(), id.resource_tag()), (space, space % 16));
            assert!(id.key_use() == KeyUse::Bulkhead && id.0 <= ID.max);
        }
    }
}
