//! Text in atomic words: a length, then eight bytes to a word.
//!
//! Every access is Relaxed. A reader checks afterwards, behind a fence, that the text still
//! belongs to the version or resource that it read it for.

use std::sync::atomic::Ordering::Relaxed;

use resilience_core::Word;

fn packed(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let words = bytes.chunks(8).map(|chunk| {
        u64::from_le_bytes(std::array::from_fn(|at| chunk.get(at).copied().unwrap_or(0)))
    });
    [bytes.len() as u64].into_iter().chain(words)
}

/// False, with nothing written, if it does not fit.
pub(super) fn write(words: &[Word], bytes: &[u8]) -> bool {
    let fits = bytes.len().div_ceil(8) < words.len();
    words
        .iter()
        .zip(packed(bytes))
        .take_while(|_| fits)
        .for_each(|(word, value)| word.store(value, Relaxed));
    fits
}

pub(super) fn read(words: &[Word]) -> Option<Vec<u8>> {
    let (len, words) = words.split_first()?;
    let len = usize::try_from(len.load(Relaxed)).ok()?;
    let mut bytes: Vec<u8> = words
        .get(..len.div_ceil(8))?
        .iter()
        .flat_map(|word| word.load(Relaxed).to_le_bytes())
        .collect();
    bytes.truncate(len);
    Some(bytes)
}

pub(super) fn equals(words: &[Word], bytes: &[u8]) -> bool {
    words.iter().zip(packed(bytes)).all(|(word, value)| word.load(Relaxed) == value)
}
