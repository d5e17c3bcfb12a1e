//! Whether a step applies to a call, and to which of its allowances.

use crate::Key;
use crate::arithmetic::{Field, PI, fold};
use crate::atomic::Relaxed;
use crate::engine::call::arrival::{Arrival, Stop};
use crate::engine::features::{HOSTED, KEYS};
use crate::engine::tables::arena::{Arena, List, SALT_AT, SELECTION_AT, Selection, Step, search};
use crate::engine::tables::origins::Origins;
use crate::engine::{Call, Platform};
#[cfg(feature = "hosted")]
use crate::key_table::Entry;
use crate::key_table::{Address, KeyUse};

/// The parts of [`Selection::division`].
const PER: Field = Field::new(0, 2);
const KEY_POSITION: Field = Field::new(16, 16);
pub(crate) const KEY_SPACE: Field = Field::new(32, 16);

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
    pub(crate) const fn to_word(self) -> u64 {
        match self {
            Self::Rule => PER.put(0),
            Self::Origin => PER.put(1),
            Self::Key(position) => PER.put(2) | KEY_POSITION.put(position.cast_unsigned() as u64),
        }
    }
}

impl Selection {
    /// The value that it divides a call by.
    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn key_of<'c>(
        &self,
        call: &Call<'c>,
        platform: &'c impl Platform,
    ) -> Option<Key<'c>> {
        match PER.get(self.division) {
            0 => None,
            1 => Some(named(origin_of(call, platform))),
            _ => Some(call.keys.at(KEY_POSITION.get(self.division) as i16)),
        }
    }
}

#[inline(always)]
fn origin_of<'c>(call: &Call<'c>, platform: &'c impl Platform) -> &'c [u8] {
    if HOSTED && call.origin.is_empty() { platform.origin() } else { call.origin }
}

#[inline(always)]
fn named(name: &[u8]) -> Key<'_> {
    if name.is_empty() { Key::Absent } else { Key::Bytes(name) }
}

/// A step that applies to a call.
#[derive(Clone, Copy)]
pub(crate) struct Selected {
    pub(crate) step: Step,
    /// The step whose policy holds for the call's key: that key's override, or the same one.
    pub(crate) own: Step,
    /// The hash of the call's key, if the step is keyed.
    pub(crate) hash: u64,
}

impl Selected {
    #[inline(always)]
    pub(crate) const fn whole(step: Step) -> Self {
        Self { step, own: step, hash: 0 }
    }
}

impl<'a> Arena<'a> {
    /// Where a keyed step keeps the key with this hash. The salt parts its keys from those of the
    /// rule's other resources.
    #[inline(always)]
    pub(crate) fn address(self, step: Step, hash: u64, key_use: KeyUse) -> Option<Address> {
        let salt = self.0.get(step.state_at() + SALT_AT)?.load(Relaxed);
        Some(Address::new(fold(hash ^ salt, PI), self.key_space(step)?, salt, key_use))
    }

    #[inline(always)]
    pub(crate) fn key_space(self, step: Step) -> Option<u64> {
        Some(KEY_SPACE.get(self.division(step)?))
    }

    #[inline(always)]
    fn division(self, step: Step) -> Option<u64> {
        let at = step.settings_at() + SELECTION_AT + core::mem::offset_of!(Selection, division) / 8;
        if step.has(Step::SELECTS) { Some(self.0.get(at)?.load(Relaxed)) } else { Some(0) }
    }

    /// Whether a step is keyed, and treats all calls and all keys alike.
    #[cfg(feature = "hosted")]
    pub(crate) fn only_divides(self, step: Step) -> bool {
        let is_alike =
            |all: Selection| all == Selection { division: all.division, ..Selection::default() };
        step.has_only(Step::SELECTS | Step::KEYED) && self.selection(step).is_some_and(is_alike)
    }

    /// The step that holds the policy of the key with this hash, if it has one of its own.
    #[inline(always)]
    pub(crate) fn override_in(self, overrides: List, hash: u64) -> Option<Step> {
        if !HOSTED || overrides == List::EMPTY {
            return None;
        }
        search(self.list(overrides)?, hash).map(|[_, own]| Step(own.load(Relaxed)))
    }

    /// The hash of each key in a list of overrides, and its step.
    pub(crate) fn overrides(self, list: List) -> impl Iterator<Item = (u64, Step)> + use<'a> {
        let pairs = self.list(list).unwrap_or_default().as_chunks().0;
        pairs.iter().map(|[hash, own]| (hash.load(Relaxed), Step(own.load(Relaxed))))
    }
}

/// The `/items` of `GET /items`.
fn route_after_method(name: &[u8]) -> Option<&[u8]> {
    let method_length = name.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    name.get(method_length..)?.strip_prefix(b" ").filter(|route| route.starts_with(b"/"))
}

impl<'a, P: Platform> Arrival<'_, 'a, P> {
    /// `None` if the step does not apply to this call.
    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn select(&self, step: Step, is_taking: bool) -> Result<Option<Selected>, Stop> {
        if !step.applies_to(self.call.direction) {
            return Ok(None);
        }
        let mut selected = Selected::whole(step);
        if step.has(Step::SELECTS) {
            let selection = self.arena.selection(step).ok_or(Stop::Damaged)?;
            if HOSTED && selection.origin != 0 && selection.origin != self.hash_origin() {
                return Ok(None);
            }
            if HOSTED && selection.entrance != 0 && !self.has_entrance(selection.entrance) {
                if is_taking && !self.test_entrance(|name| !name.is_empty()) {
                    self.engine.note_missing_entrance(step, self.platform);
                }
                return Ok(None);
            }
            if KEYS && let Some(key) = selection.key_of(self.call, self.platform) {
                selected.hash = match step.has(Step::SHARED) {
                    #[cfg(feature = "hosted")]
                    true => self.engine.shared_hash(key),
                    _ => self.engine.hash(key),
                };
                if selected.hash == 0 {
                    if HOSTED && is_taking {
                        self.engine.note_missing_key(step, self.platform);
                    }
                    return Ok(None);
                }
                if HOSTED && self.is_listed(&selection)? {
                    return Ok(None);
                }
                selected.own = self
                    .arena
                    .override_in(List(selection.overrides), selected.hash)
                    .unwrap_or(step);
                #[cfg(feature = "hosted")]
                self.convert_key(selected)?;
            }
        }
        if HOSTED && step.has(Step::SELECTIVE) && !self.arena.has_matched(self.arena.info_of(step))
        {
            self.require_pin()?;
            self.arena.note_match(self.arena.info_of(step));
        }
        Ok(Some(selected))
    }

    /// The entry of the call's key, if it has one, under a step that
    /// [only divides](Arena::only_divides). The call that made the entry has noted the rule's match.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(super) fn known_key(&self, step: Step, key_use: KeyUse) -> Option<Entry<'a>> {
        let step = step.with(Step::SELECTS);
        let selection = Selection { division: self.arena.division(step)?, ..Selection::default() };
        let hash = selection.key_of(self.call, self.platform)?.hash(self.engine.seed)?;
        (!self.is_converting(step)).then_some(())?;
        self.engine.keys.table().find(self.arena.address(step, hash, key_use)?)
    }

    #[inline(always)]
    fn hash_name(&self, name: &[u8]) -> u64 {
        self.engine.hash(named(name))
    }

    #[inline(always)]
    fn hash_origin(&self) -> u64 {
        self.hash_name(origin_of(self.call, self.platform))
    }

    /// Whether the call's entrance has this hash, with its HTTP method or without.
    #[inline(always)]
    fn has_entrance(&self, hash: u64) -> bool {
        let engine = self.engine;
        let is_named = move |name: &[u8]| engine.hash(named(name)) == hash;
        self.test_entrance(move |name| {
            is_named(name) || route_after_method(name).is_some_and(is_named)
        })
    }

    #[inline(always)]
    fn test_entrance(&self, test: impl FnOnce(&[u8]) -> bool) -> bool {
        match self.call.entrance {
            [] => self.platform.test_entrance(test),
            stated => test(stated),
        }
    }

    /// Whether the call's origin is in a step's list.
    #[inline(always)]
    pub(crate) fn is_listed(&self, selection: &Selection) -> Result<bool, Stop> {
        if selection.origins == 0 {
            return Ok(false);
        }
        let origins = self.arena.list(List(selection.origins)).and_then(Origins::new);
        Ok(origins.ok_or(Stop::Damaged)?.contains(self.hash_origin()))
    }
}
