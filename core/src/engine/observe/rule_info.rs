//! What is kept once for each rule, however many steps it has: its words for people, and what it
//! has seen. No decision reads these, so every access is Relaxed.

use super::hot_keys::HOT_KEY_WORDS;
use crate::arithmetic::Field;
use crate::atomic::{Relaxed, Word};
use crate::engine::config::writer::{Allocator, ArenaFull, Writer};
use crate::engine::tables::arena::{Arena, PLACE, Step};
use crate::engine::{Engine, Lack, Platform, ResourceId};

/// Where each value lies. The name and the message follow, eight bytes to a word.
const MATCHED: usize = 0;
const SHADOW_REFUSALS: usize = 1;
const CALLS_WITHOUT_KEY: usize = 2;
const HOT_KEYS_AT: usize = 3;
const IDENTITY: usize = 4;
const LABEL_LENGTHS: usize = 5;
const CALLS_WITHOUT_ENTRANCE: usize = 6;
const INFO_WORDS: usize = 7;

/// A stray call or two that lack what a rule needs are no sign of a mistake.
const CALLS_BEFORE_WARNING: u64 = 4;

const NAME_BYTES: Field = Field::new(0, 16);
const MESSAGE_BYTES: Field = Field::new(16, 16);

/// A handle to a rule's label and counts. The default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RuleInfo(pub(crate) usize);

/// What a rule has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RuleCounts {
    /// The number given to [`Writer::rule_info`].
    pub identity: u64,
    /// Whether its selectors have matched a call. Steps with none do not set it, to stay quick.
    pub matched: bool,
    /// Calls that it would have refused, if it is a shadow.
    pub shadow_refusals: u64,
    /// Calls that skipped it because they lacked the key or origin that it divides by.
    pub calls_without_key: u64,
}

/// A rule's name and message, as far as they fit the caller's buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label<'b> {
    /// The name.
    pub name: &'b [u8],
    /// The message.
    pub message: &'b [u8],
}

fn label_words(lengths: u64) -> usize {
    (NAME_BYTES.index(lengths) + MESSAGE_BYTES.index(lengths)).div_ceil(8)
}

/// Eight bytes to a word, the last one padded with zeros.
pub(super) fn pack(words: &[Word], mut bytes: impl Iterator<Item = u8>) {
    for word in words {
        word.store(
            u64::from_le_bytes(core::array::from_fn(|_| bytes.next().unwrap_or(0))),
            Relaxed,
        );
    }
}

pub(super) fn unpack(words: &[Word], bytes: &mut [u8]) {
    let unpacked = words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes());
    bytes.iter_mut().zip(unpacked).for_each(|(byte, value)| *byte = value);
}

impl<A: Allocator> Writer<'_, A> {
    /// The label and counts of the rule that the caller knows as `identity`. They carry on from
    /// its `earlier` ones.
    pub fn rule_info(
        &mut self,
        identity: u64,
        label: Label<'_>,
        has_keys: bool,
        earlier: RuleInfo,
    ) -> Result<RuleInfo, ArenaFull> {
        let (name, message) = (label.name.len() as u64, label.message.len() as u64);
        if name > NAME_BYTES.max || message > MESSAGE_BYTES.max {
            return Err(ArenaFull);
        }
        let mut values = self.engine.arena.info_values(earlier);
        values[HOT_KEYS_AT] = match values[HOT_KEYS_AT] {
            _ if !has_keys => 0,
            0 => self.allocate(HOT_KEY_WORDS)?.0 as u64,
            place => place,
        };
        values[IDENTITY] = identity;
        values[LABEL_LENGTHS] = NAME_BYTES.put(name) | MESSAGE_BYTES.put(message);
        let (at, words) = self.allocate(INFO_WORDS + label_words(values[LABEL_LENGTHS]))?;
        let (head, text) = words.split_at_checked(INFO_WORDS).ok_or(ArenaFull)?;
        crate::atomic::store_all(head, &values);
        pack(text, label.name.iter().chain(label.message).copied());
        Ok(RuleInfo(at))
    }
}

impl<'a> Arena<'a> {
    #[inline(always)]
    fn info_word(self, RuleInfo(at): RuleInfo, position: usize) -> Option<&'a Word> {
        self.0.get(at + position).filter(|_| at != 0)
    }

    fn info_values(self, info: RuleInfo) -> [u64; INFO_WORDS] {
        core::array::from_fn(|at| self.info_word(info, at).map_or(0, |word| word.load(Relaxed)))
    }

    #[inline(always)]
    pub(crate) fn has_matched(self, info: RuleInfo) -> bool {
        self.info_word(info, MATCHED).is_none_or(|matched| matched.load(Relaxed) != 0)
    }

    #[cold]
    pub(crate) fn note_match(self, info: RuleInfo) {
        self.info_word(info, MATCHED).inspect(|matched| matched.store(1, Relaxed));
    }

    #[cold]
    pub(crate) fn note_shadow_refusal(self, info: RuleInfo) {
        self.info_word(info, SHADOW_REFUSALS).map(|count| count.fetch_add(1, Relaxed));
    }

    pub(crate) fn hot_keys_at(self, info: RuleInfo) -> Option<usize> {
        Some(PLACE.index(self.info_word(info, HOT_KEYS_AT)?.load(Relaxed))).filter(|at| *at != 0)
    }

    pub(crate) fn info_extent(self, info: RuleInfo) -> Option<(usize, usize)> {
        let lengths = self.info_word(info, LABEL_LENGTHS)?.load(Relaxed);
        Some((info.0, INFO_WORDS + label_words(lengths)))
    }
}

impl Engine<'_> {
    /// Counts a call that skips a step for want of a key, and tells the platform of the fifth.
    #[cold]
    pub(crate) fn note_missing_key(&self, step: Step, platform: &impl Platform) {
        let info = self.arena.info_of(step);
        let count = self.arena.info_word(info, CALLS_WITHOUT_KEY);
        if count.is_some_and(|count| count.fetch_add(1, Relaxed) == CALLS_BEFORE_WARNING) {
            self.tell_of_skips(info, Lack::Key, platform);
        }
    }

    /// The same for want of any entrance, if the rule has never matched and a request is being served:
    /// other such calls are background work. Looking for a request is slow, so ever fewer calls do.
    #[cold]
    pub(crate) fn note_missing_entrance(&self, step: Step, platform: &impl Platform) {
        const LAST_LOOK: u64 = 1 << 16;
        let info = self.arena.info_of(step);
        if let Some(count) = self.arena.info_word(info, CALLS_WITHOUT_ENTRANCE)
            && count.load(Relaxed) <= LAST_LOOK
            && !self.arena.has_matched(info)
            && let before @ CALLS_BEFORE_WARNING.. = count.fetch_add(1, Relaxed)
            && before.is_power_of_two()
            && self.permits.in_use().any(|it| {
                it.status().is_admitted()
                    && it.summary().direction() == crate::engine::Direction::Inbound
            })
            && count.swap(LAST_LOOK + 2, Relaxed) <= LAST_LOOK + 1
        {
            self.tell_of_skips(info, Lack::Entrance, platform);
        }
    }

    fn tell_of_skips(&self, info: RuleInfo, lack: Lack, platform: &impl Platform) {
        let (mut name, lengths) = ([0; 512], self.arena.info_values(info)[LABEL_LENGTHS]);
        let words = self.arena.0.get(info.0 + INFO_WORDS..).unwrap_or_default();
        unpack(words.get(..label_words(lengths)).unwrap_or_default(), &mut name);
        platform.keeps_skipping(name.get(..NAME_BYTES.index(lengths)).unwrap_or(&name), lack);
    }

    /// The label and counts of a step's rule.
    pub fn info_of(&self, step: Step) -> RuleInfo {
        self.backed_arena().info_of(step)
    }

    /// What a rule has seen.
    pub fn rule_counts(&self, info: RuleInfo) -> RuleCounts {
        let values = self.backed_arena().info_values(info);
        RuleCounts {
            identity: values[IDENTITY],
            matched: values[MATCHED] != 0,
            shadow_refusals: values[SHADOW_REFUSALS],
            calls_without_key: values[CALLS_WITHOUT_KEY],
        }
    }

    /// Copies the label of one of a resource's rules into `buffer`. `None` if a reload has since
    /// removed or reworded the rule.
    pub fn label<'b>(&self, id: ResourceId, rule: u32, buffer: &'b mut [u8]) -> Option<Label<'b>> {
        let lengths = self.read_plan(id, |arena, plan| {
            let info = arena.info_of(plan.steps().find(|step| arena.rule_of(*step) == rule)?);
            let lengths = arena.info_word(info, LABEL_LENGTHS)?.load(Relaxed);
            unpack(arena.0.get(info.0 + INFO_WORDS..)?.get(..label_words(lengths))?, buffer);
            Some(lengths)
        })?;
        let (name, rest) =
            buffer.split_at_checked(NAME_BYTES.index(lengths)).unwrap_or((buffer, &[]));
        Some(Label { name, message: rest.get(..MESSAGE_BYTES.index(lengths)).unwrap_or(rest) })
    }
}
