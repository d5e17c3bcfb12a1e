//! One entry of a key table: a name word, and a state word.
//!
//! Loads are Acquire and pair with `replace`, which carries each step of an insertion to readers.

use crate::arithmetic::Field;
use crate::atomic::{Acquire, Pair, Word, replace};
use crate::primitives::bucket::full_at;
use crate::primitives::bulkhead::COUNT;

pub(super) const VERSION: Field = Field::new(0, 8);
pub(super) const ID: Field = Field::new(8, 53);
/// The parts of an id.
const FINGERPRINT: Field = Field::new(0, 31);
const RESOURCE_TAG: Field = Field::new(31, 4);
pub(crate) const SPACE: Field = Field::new(35, 16);
const USE: Field = Field::new(51, 2);

/// State words from here up are claims; the rest of the word is the name. No id is zero, so a
/// claim with only a version marks a vacant entry.
pub(super) const CLAIM: u64 = 0b111 << 61;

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
        let id = FINGERPRINT.put(hash >> 1)
            | RESOURCE_TAG.put(resource)
            | SPACE.put(space)
            | USE.put(key_use as u64);
        Self { id: KeyId(id), hash }
    }
}

/// What an entry remembers of an [`Address`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct KeyId(pub(super) u64);

impl KeyId {
    pub(super) const NONE: Self = Self(0);

    pub(crate) const fn space(self) -> u64 {
        SPACE.get(self.0)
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

/// An entry, as it was seen.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) position: usize,
    pub(crate) state: &'a Word,
    pub(crate) seen: u64,
    name: &'a Word,
    pub(super) seen_name: u64,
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

    #[inline(always)]
    pub(crate) fn keeps_its_name(&self) -> bool {
        self.name.load(Acquire) == self.seen_name
    }

    pub(super) const fn is_live(&self) -> bool {
        self.seen < CLAIM
    }

    pub(super) const fn is_unused(&self) -> bool {
        self.seen | self.seen_name == 0
    }

    /// The key that holds or claims it.
    pub(crate) const fn id(&self) -> KeyId {
        KeyId(ID.get(if self.is_live() { self.seen_name } else { self.seen }))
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

    /// Ends a claim: makes it live with a `fresh` state, or vacant.
    pub(super) fn resolve(&self, fresh: Option<u64>) {
        let name = self.seen & !CLAIM;
        if self.seen_name == name || replace(self.name, self.seen_name, name) {
            replace(self.state, self.seen, fresh.unwrap_or(CLAIM | VERSION.get(name)));
        }
    }
}
