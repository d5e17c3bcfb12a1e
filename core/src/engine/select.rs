//! Whether a step applies to a call, and to which of its allowances.

use super::admit::{Attempt, Stop};
use super::built_in::HOSTED;
use super::step::{Kind, Link, Per, SALT_AT, Scope};
use super::{Call, Engine, Platform};
use crate::Key;
use crate::arithmetic::mix;
use crate::atomic::{Relaxed, Word};
use crate::key_table::Address;

/// The step that decides a call, and the key's place in the key table if it has one.
#[derive(Clone, Copy)]
pub(super) struct Selected {
    pub(super) link: Link,
    pub(super) address: Option<Address>,
}

/// The value that a step divides calls by.
#[cfg_attr(target_has_atomic = "64", inline(always))]
pub(super) fn divider<'c>(call: &Call<'c>, per: u64) -> Option<Key<'c>> {
    match Per::from_word(per) {
        Per::Rule => None,
        Per::Origin => Some(named(call.origin)),
        Per::Key(position) => Some(call.keys.at(position)),
    }
}

fn named(name: &[u8]) -> Key<'_> {
    if name.is_empty() { Key::Absent } else { Key::Bytes(name) }
}

/// Lists belong to their step, so their loads are Relaxed like its own.
#[inline(always)]
fn search<const WIDTH: usize>(sorted: &[Word], hash: u64) -> Option<&[Word; WIDTH]> {
    let rows = sorted.as_chunks::<WIDTH>().0;
    let hash_of = |row: &[Word; WIDTH]| row.first().map(|word| word.load(Relaxed));
    rows.get(rows.binary_search_by_key(&Some(hash), hash_of).ok()?)
}

#[inline(always)]
pub(super) fn address(link: Link, hash: u64, salt: u64) -> Address {
    Address::new(mix(hash, salt) | 1, link.key_space(), link.kind() == Kind::Bulkhead)
}

impl Engine<'_> {
    #[inline(always)]
    pub(super) fn address(&self, link: Link, hash: u64) -> Option<Address> {
        Some(address(link, hash, self.salt(link)?))
    }

    /// What parts a rule's keys from those of an earlier rule that had its key space.
    #[inline(always)]
    pub(super) fn salt(&self, link: Link) -> Option<u64> {
        Some(self.arena.get(link.state_at() + SALT_AT)?.load(Relaxed))
    }
}

impl<P: Platform> Attempt<'_, '_, P> {
    /// `None` if the step does not apply to this call.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn select(&self, link: Link) -> Result<Option<Selected>, Stop> {
        if !link.has(Link::SELECTS | Link::SYSTEM) {
            Ok(Some(Selected { link, address: None }))
        } else if link.has(Link::SYSTEM) && !self.call.inbound {
            Ok(None)
        } else {
            self.select_scoped(link).ok_or(Stop::Damaged)
        }
    }

    fn select_scoped(&self, link: Link) -> Option<Option<Selected>> {
        let step = self.engine.step(link)?;
        let scope = if link.has(Link::SELECTS) { step.scope()? } else { Scope::default() };
        let differs = |wanted: u64, name| HOSTED && wanted != 0 && wanted != self.hash_name(name);
        if differs(scope.origin, self.call.origin) || differs(scope.entrance, self.call.entrance) {
            return Some(None);
        }
        let mut selected = Selected { link, address: None };
        if let Some(key) = divider(self.call, scope.per) {
            let hash = self.engine.hash(key);
            if hash == 0 || HOSTED && self.is_listed(&scope)? {
                return Some(None);
            }
            let overrides = if HOSTED { self.engine.list(scope.overrides)? } else { &[] };
            match search(overrides, hash) {
                Some([_, own_step]) => {
                    selected.link = Link(own_step.load(Relaxed));
                    // Seats are counted in the key's entry with or without an override, so that
                    // those held still count when a reload adds or removes one.
                    if link.kind() == Kind::Bulkhead {
                        selected.address = Some(self.engine.address(link, hash)?);
                    }
                }
                None => selected.address = Some(self.engine.address(link, hash)?),
            }
        }
        self.engine.note_match(step.book_at());
        Some(Some(selected))
    }

    fn hash_name(&self, name: &[u8]) -> u64 {
        self.engine.hash(named(name))
    }

    /// Whether the call's origin is in a step's list.
    #[inline(always)]
    pub(super) fn is_listed(&self, scope: &Scope) -> Option<bool> {
        let origins = self.engine.list(scope.origins)?;
        Some(
            !origins.is_empty() && search::<1>(origins, self.hash_name(self.call.origin)).is_some(),
        )
    }
}
