//! The words through which an engine's processes share their upkeep.

use resilience_core::Word;

use crate::clock::ClockWords;

#[derive(Clone, Copy)]
pub(crate) struct UpkeepWords<'a> {
    pub(crate) clock: &'a ClockWords,
    /// A digest of the version and of the living processes' rules, when the two last agreed.
    pub(crate) settled: &'a Word,
    /// Until when processes take CPU readings.
    pub(crate) cpu_wanted_until_ns: &'a Word,
    /// The highest recent CPU reading of any process.
    pub(crate) cpu_peak: &'a Word,
    /// A digest of what was last carried over from a segment of an earlier layout.
    pub(crate) inherited: &'a Word,
}

impl<'a> UpkeepWords<'a> {
    pub(super) const WORDS: usize = 16;

    pub(super) fn new(words: &'a [Word]) -> Option<Self> {
        let (clock, rest) = words.split_first_chunk()?;
        let [settled, cpu_wanted_until_ns, cpu_peak, inherited] = rest.first_chunk()?;
        Some(Self { clock, settled, cpu_wanted_until_ns, cpu_peak, inherited })
    }
}
