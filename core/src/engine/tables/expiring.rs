//! Where an [expiring](crate::primitives::expiring) word is kept.

use super::arena::{Arena, Step};
use super::keys::KeyedRules;
use crate::atomic::{Relaxed, Word};
use crate::engine::{Engine, Platform};
use crate::key_table::{Address, KeyUse};

/// Such a word guards no other, so access to a step's own is Relaxed.
#[derive(Clone, Copy)]
pub(crate) enum Expiring<'e, 'a> {
    Own(&'a Word),
    OfKey(&'e Engine<'a>, Address),
}

impl<'a> Engine<'a> {
    /// The word that a keyed step has for the key with this hash.
    pub(crate) fn expiring(
        &self,
        arena: Arena<'_>,
        step: Step,
        hash: u64,
    ) -> Option<Expiring<'_, 'a>> {
        Some(Expiring::OfKey(self, arena.address(step, hash, KeyUse::Expiring)?))
    }
}

impl Expiring<'_, '_> {
    pub(crate) fn read(self) -> u64 {
        match self {
            Self::Own(word) => word.load(Relaxed),
            Self::OfKey(engine, address) => {
                engine.keys.table().find(address).map_or(0, |entry| entry.seen)
            }
        }
    }

    /// A key that finds no entry stays unknown. These words only steer, so that refuses no call.
    pub(crate) fn update(self, now_ns: u64, platform: &impl Platform, next: impl Fn(u64) -> u64) {
        match self {
            Self::Own(word) => _ = word.fetch_update(Relaxed, Relaxed, |seen| Some(next(seen))),
            Self::OfKey(engine, address) => {
                let (rules, next) = (KeyedRules { engine, platform }, |seen| Ok((next(seen), ())));
                _ = engine.keys.table().update_bucket(address, now_ns, &rules, next, drop);
            }
        }
    }
}
