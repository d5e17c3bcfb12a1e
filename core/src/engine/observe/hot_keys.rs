//! The keys that a rule refuses most.
//!
//! Each key votes in one of a few places: for itself if it holds the place, and against the holder
//! otherwise, so a key with most of its place's refusals always ends up there. The text carries a
//! checksum, which shows when it is half written, so every access is Relaxed.

use super::rule_info::{RuleInfo, pack, unpack};
use crate::Key;
use crate::arithmetic::Field;
use crate::atomic::{Relaxed, Word};
use crate::engine::Engine;
use crate::engine::tables::arena::Arena;
use crate::key::hash_bytes;

const PLACES: usize = 16;
const TEXT_BYTES: usize = 48;
/// The votes, the text's form and checksum, and the text.
type Place = [Word; PLACE_WORDS];
const PLACE_WORDS: usize = 2 + TEXT_BYTES / 8;
pub(crate) const HOT_KEY_WORDS: usize = PLACES * PLACE_WORDS;

const VOTES: Field = Field::new(0, 40);
const HOLDER: Field = Field::new(40, 24);

/// A length in bytes, or one of the two forms of number.
const FORM: Field = Field::new(0, 8);
const SIGNED: u64 = 254;
const UNSIGNED: u64 = 255;

/// A key that is often refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HotKey {
    /// It was refused at least this many times.
    pub refusals: u64,
    form: u64,
    text: [u8; TEXT_BYTES],
}

impl HotKey {
    /// The key, cut to its first 48 bytes.
    pub fn key(&self) -> Key<'_> {
        let number = self.text.first_chunk().copied().unwrap_or_default();
        match self.form {
            SIGNED => Key::Signed(i64::from_le_bytes(number)),
            UNSIGNED => Key::Unsigned(u64::from_le_bytes(number)),
            len => Key::Bytes(self.text.get(..len as usize).unwrap_or(&self.text)),
        }
    }

    fn seal(&self, holder: u64) -> u64 {
        FORM.with(hash_bytes(&self.text, holder ^ self.form << 32), self.form)
    }
}

impl<'a> Arena<'a> {
    fn places(self, info: RuleInfo) -> &'a [Place] {
        let words = self.hot_keys_at(info).and_then(|at| self.block::<HOT_KEY_WORDS>(at));
        words.map_or(&[], |words| words.as_chunks().0)
    }

    #[inline(never)]
    pub(crate) fn vote_for_hot_key(self, info: RuleInfo, key: Key<'_>, hash: u64) {
        let Some([tally, seal, text @ ..]) = self.places(info).get((hash >> 8) as usize % PLACES)
        else {
            return;
        };
        let (seen, holder) = (tally.load(Relaxed), HOLDER.get(hash));
        let takes_over = VOTES.get(seen) == 0;
        let next = match HOLDER.get(seen) {
            _ if takes_over => HOLDER.put(holder) | 1,
            current if current == holder => VOTES.with(seen, (VOTES.get(seen) + 1).min(VOTES.max)),
            _ => seen - 1,
        };
        // A vote that loses a race is dropped, since the count is only a lower bound.
        if tally.compare_exchange(seen, next, Relaxed, Relaxed).is_ok() && takes_over {
            let number;
            let (form, bytes): (_, &[u8]) = match key {
                Key::Absent => (0, &[]),
                Key::Bytes(bytes) => (bytes.len().min(TEXT_BYTES) as u64, bytes),
                Key::Signed(value) => {
                    number = value.to_le_bytes();
                    (SIGNED, &number)
                }
                Key::Unsigned(value) => {
                    number = value.to_le_bytes();
                    (UNSIGNED, &number)
                }
            };
            let mut hot = HotKey { refusals: 1, form, text: [0; TEXT_BYTES] };
            hot.text.iter_mut().zip(bytes).for_each(|(byte, value)| *byte = *value);
            pack(text, hot.text.into_iter());
            seal.store(hot.seal(holder), Relaxed);
        }
    }
}

impl<'a> Engine<'a> {
    /// Up to 16 of the keys that a rule refuses most, in no order.
    pub fn hot_keys(&self, info: RuleInfo) -> impl Iterator<Item = HotKey> + use<'a> {
        self.backed_arena().places(info).iter().filter_map(|[tally, seal, text @ ..]| {
            let (tally, seal) = (tally.load(Relaxed), seal.load(Relaxed));
            let mut hot =
                HotKey { refusals: VOTES.get(tally), form: FORM.get(seal), text: [0; TEXT_BYTES] };
            unpack(text, &mut hot.text);
            (hot.refusals != 0 && hot.seal(HOLDER.get(tally)) == seal).then_some(hot)
        })
    }
}
