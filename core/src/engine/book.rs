//! What is kept once for each rule, however many steps it has: its words for people, and what it
//! has seen. No decision reads a book, so every access is Relaxed.

use super::hot_keys::HOT_KEY_WORDS;
use super::plan::links;
use super::step::Link;
use super::writer::{Allocator, ArenaFull, Writer};
use super::{Engine, ResourceId};
use crate::arithmetic::Field;
use crate::atomic::{Relaxed, Word};

/// Whether a call has matched, shadow refusals, the place of the hot keys, the identity and the
/// label's lengths. The name and the message follow, eight bytes to a word.
type BookWords = [Word; BOOK_WORDS];
const BOOK_WORDS: usize = 5;
const NAME_BYTES: Field = Field::new(0, 16);
const MESSAGE_BYTES: Field = Field::new(16, 16);

/// A handle to a rule's book. The default is no book.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Book(pub(super) usize);

/// What a rule has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BookStats {
    /// The number given to [`Writer::book`].
    pub identity: u64,
    /// Whether its selectors have matched a call. Steps with none do not set it, to stay quick.
    pub matched: bool,
    /// Calls that it would have refused, if it is a shadow.
    pub shadow_refusals: u64,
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
    /// A book for the rule that the caller knows as `identity`, which carries on the counts of
    /// the rule's `earlier` book.
    pub fn book(
        &mut self,
        identity: u64,
        label: Label<'_>,
        has_keys: bool,
        earlier: Book,
    ) -> Result<Book, ArenaFull> {
        let (name, message) = (label.name.len() as u64, label.message.len() as u64);
        if name > NAME_BYTES.max || message > MESSAGE_BYTES.max {
            return Err(ArenaFull);
        }
        let lengths = NAME_BYTES.put(name) | MESSAGE_BYTES.put(message);
        let [matched, refusals, hot_keys, ..] = self
            .engine
            .book_words(earlier.0)
            .map_or([0; BOOK_WORDS], |words| words.each_ref().map(|word| word.load(Relaxed)));
        let hot_keys = match hot_keys {
            _ if !has_keys => 0,
            0 => self.allocate(HOT_KEY_WORDS)?.0 as u64,
            place => place,
        };
        let (at, words) = self.allocate(BOOK_WORDS + label_words(lengths))?;
        let (head, text) = words.split_at_checked(BOOK_WORDS).ok_or(ArenaFull)?;
        head.iter()
            .zip([matched, refusals, hot_keys, identity, lengths])
            .for_each(|(word, value)| word.store(value, Relaxed));
        pack(text, label.name.iter().chain(label.message).copied());
        Ok(Book(at))
    }
}

impl<'a> Engine<'a> {
    #[inline(always)]
    fn book_words(&self, at: usize) -> Option<&'a BookWords> {
        self.block(at).filter(|_| at != 0)
    }

    #[inline(always)]
    pub(super) fn note_match(&self, book_at: usize) {
        if let Some([matched, ..]) = self.book_words(book_at)
            && matched.load(Relaxed) == 0
        {
            matched.store(1, Relaxed);
        }
    }

    /// Notes that a step has matched calls, before the resource that shows so is retired.
    pub(super) fn note_unselective_match(&self, link: Link) {
        if !link.has(Link::SELECTS | Link::SYSTEM) {
            self.note_match(self.book_of(link).0);
        }
    }

    #[cold]
    pub(super) fn note_shadow_refusal(&self, link: Link) {
        if let Some([_, refusals, ..]) = self.book_words(self.book_of(link).0) {
            refusals.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn hot_keys_at(&self, book_at: usize) -> Option<usize> {
        let [_, _, hot_keys, ..] = self.book_words(book_at)?;
        Some(super::step::PLACE.index(hot_keys.load(Relaxed))).filter(|at| *at != 0)
    }

    pub(super) fn book_extent(&self, book: Book) -> Option<(usize, usize)> {
        let [.., lengths] = self.book_words(book.0)?;
        Some((book.0, BOOK_WORDS + label_words(lengths.load(Relaxed))))
    }

    /// The book of a step's rule.
    pub fn book_of(&self, link: Link) -> Book {
        Book(self.step(link).map_or(0, |step| step.book_at()))
    }

    /// What a rule has seen.
    pub fn book_stats(&self, book: Book) -> BookStats {
        self.book_words(book.0).map_or_else(
            BookStats::default,
            |[matched, refusals, _, identity, _]| BookStats {
                identity: identity.load(Relaxed),
                matched: matched.load(Relaxed) != 0,
                shadow_refusals: refusals.load(Relaxed),
            },
        )
    }

    /// Copies the label of one of a resource's rules into `buffer`. `None` if a reload has since
    /// removed or reworded the rule.
    pub fn label<'b>(&self, id: ResourceId, rule: u32, buffer: &'b mut [u8]) -> Option<Label<'b>> {
        let lengths = self.read_plan(id, |plan| {
            let book = self.book_of(links(plan.links).find(|link| self.rule_of(*link) == rule)?);
            let lengths = self.book_words(book.0)?.last()?.load(Relaxed);
            unpack(self.arena.get(book.0 + BOOK_WORDS..)?.get(..label_words(lengths))?, buffer);
            Some(lengths)
        })?;
        let (name, rest) =
            buffer.split_at_checked(NAME_BYTES.index(lengths)).unwrap_or((buffer, &[]));
        Some(Label { name, message: rest.get(..MESSAGE_BYTES.index(lengths)).unwrap_or(rest) })
    }
}
