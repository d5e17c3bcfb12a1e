//! One entry of a key table: a name word, and a state word.
//!
//! Loads are Acquire and pair with `replace`, which carries each step of an insertion to readers.

use crate::arithmetic::{Field, mix};
use crate::atomic::{Acquire, Pair, Word, replace};
use crate::primitives::bucket::full_at;
use crate::primitives::bulkhead::COUNT;

/// State words from here up belong to no key. Each is one of the three below.
const NOT_LIVE: u64 = 0b111 << 61;
/// Its maker is about to write the name. The rest is the key's id, and the epoch that the maker saw.
const RESERVED: u64 = NOT_LIVE | 0b10 << 59;
/// The name is that of a key which wants the entry. The rest is a token, which no earlier claim had.
const CLAIMED: u64 = NOT_LIVE | 0b01 << 59;
/// The rest is the token of the last claim, from which the next is made.
const VACANT: u64 = NOT_LIVE;
const TOKEN: Field = Field::new(0, 59);

/// A name word's parts. The version counts its keys, for readers. The epoch counts the reservations
/// that were taken from their makers, and never wraps. Readers take no notice of it.
const EPOCH: Field = Field::new(0, 3);
const ID: Field = Field::new(3, 57);
const VERSION: Field = Field::new(60, 4);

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
        if ID.get(seen_name) == id.0 {
            let mut seen = state.load(Acquire);
            loop {
                let entry = Self { position, state, seen, name, seen_name };
                if !entry.keeps_its_name() || !entry.is_live() {
                    return Ok(None);
                }
                // A name can come back while a thread is paused, but no state of a key in between.
                seen = state.load(Acquire);
                if seen == entry.seen {
                    return Ok(Some(entry));
                }
            }
        }
        if seen_name == 0 && state.load(Acquire) == 0 { Err(Unused) } else { Ok(None) }
    }

    #[inline(always)]
    pub(crate) fn keeps_its_name(&self) -> bool {
        self.name.load(Acquire) ^ self.seen_name <= EPOCH.max
    }

    /// Its name, without the epoch.
    pub(super) const fn tag(&self) -> u64 {
        EPOCH.with(self.seen_name, 0)
    }

    pub(super) const fn is_live(&self) -> bool {
        self.seen < NOT_LIVE
    }

    pub(super) const fn is_reserved(&self) -> bool {
        self.seen >= RESERVED
    }

    pub(super) const fn is_unused(&self) -> bool {
        self.seen | self.seen_name == 0
    }

    /// The key that holds, claims or has reserved it.
    pub(crate) const fn id(&self) -> KeyId {
        match self.seen {
            RESERVED.. => KeyId(ID.get(self.seen)),
            VACANT..CLAIMED => KeyId::NONE,
            _ => KeyId(ID.get(self.seen_name)),
        }
    }

    /// Whether it is `id`'s, live or claimed.
    pub(super) const fn is_named(&self, id: KeyId) -> bool {
        !self.is_reserved() && self.id().0 == id.0
    }

    /// Whether it is claimed or reserved.
    pub(super) const fn is_claim(&self) -> bool {
        self.seen >= CLAIMED
    }

    /// Whether it is a claim or a reservation that [`cancel`](Self::cancel) can end.
    pub(super) const fn can_be_cancelled(&self) -> bool {
        self.is_claim() && !(self.is_reserved() && EPOCH.get(self.seen) == EPOCH.max)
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

    /// Reserves an idle entry, names it and claims it. False if another thread got in between.
    pub(super) fn claim(&self, id: KeyId, now_ns: u64) -> bool {
        let own = ID.put(id.0) | EPOCH.put(self.seen_name);
        let name = own | VERSION.put(VERSION.get(self.seen_name) + 1);
        if !replace(self.state, self.seen, RESERVED | own) {
            return false;
        }
        let is_named = replace(self.name, self.seen_name, name);
        let token = TOKEN.put(mix(self.seen ^ now_ns.rotate_left(32), name));
        replace(self.state, RESERVED | own, if is_named { CLAIMED } else { VACANT } | token)
            && is_named
    }

    /// Makes a claim live.
    pub(super) fn confirm(&self, fresh: u64) {
        replace(self.state, self.seen, fresh);
    }

    /// Makes a claim or a reservation vacant, unless it has changed.
    ///
    /// A reservation's maker may be paused for any time just before it swaps the name. So the epoch
    /// rises first, and the name that the maker expects can never come back.
    pub(super) fn cancel(&self) {
        let is_safe = || {
            !self.is_reserved()
                || EPOCH.get(self.seen_name) > EPOCH.get(self.seen)
                || replace(
                    self.name,
                    self.seen_name,
                    EPOCH.with(self.seen_name, EPOCH.get(self.seen) + 1),
                )
        };
        if self.can_be_cancelled() && is_safe() {
            replace(self.state, self.seen, VACANT | TOKEN.put(self.seen));
        }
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
