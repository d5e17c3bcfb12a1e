//! A small alphabet in place of Unicode.
//!
//! `\w` has some 800 ranges, and compiled it takes 50 KiB each time that it is repeated. But a set
//! of patterns tells few characters apart. So beyond ASCII, all characters that every pattern
//! treats alike become one letter, in the patterns and in names. `\w` is then one range.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};

use crate::rules::error::ValueError;

const FIRST_BEYOND_ASCII: char = '\u{80}';
/// The letters for other characters and for word characters. `\b` sees each as what it stands for.
const LETTERS: [RangeInclusive<char>; 2] = ['\u{e000}'..='\u{f8ff}', '\u{4e00}'..='\u{9fff}'];

#[derive(Debug, Default)]
pub(super) struct Alphabet {
    /// The first character of each run that is treated alike, in order, and the run's letter.
    runs: Vec<(char, char)>,
    /// For each range of `LETTERS`, the lowest character that each letter stands for, in order.
    samples: [Vec<char>; 2],
}

/// Where classes begin and end. Each class has a random 128-bit mark, so the marks of the classes
/// that hold a character, joined by exclusive or, say how it is treated.
#[derive(Default)]
struct Edges {
    toggles: BTreeMap<char, u128>,
    marks: HashSet<u128>,
    hashers: [RandomState; 2],
}

impl Edges {
    fn add_class(&mut self, ranges: &[(char, char)]) {
        if ranges.last().is_none_or(|(_, last)| last.is_ascii()) {
            return;
        }
        let [high, low] = self.hashers.each_ref().map(|hasher| hasher.hash_one(ranges));
        let mark = u128::from(high) << 64 | u128::from(low);
        if self.marks.insert(mark) {
            for (first, last) in ranges {
                for edge in [Some(*first), (*last..=char::MAX).nth(1)].into_iter().flatten() {
                    *self.toggles.entry(edge.max(FIRST_BEYOND_ASCII)).or_default() ^= mark;
                }
            }
        }
    }

    fn add(&mut self, part: &Hir) {
        match part.kind() {
            HirKind::Literal(text) => {
                String::from_utf8_lossy(&text.0)
                    .chars()
                    .for_each(|one| self.add_class(&[(one, one)]));
            }
            HirKind::Class(Class::Unicode(class)) => {
                self.add_class(&Vec::from_iter(class.iter().map(|run| (run.start(), run.end()))));
            }
            other => other.subs().iter().for_each(|part| self.add(part)),
        }
    }
}

impl Alphabet {
    pub fn new(
        patterns: impl Iterator<Item = Result<Hir, ValueError>>,
    ) -> Result<Self, ValueError> {
        let mut edges = Edges::default();
        edges.toggles.insert(FIRST_BEYOND_ASCII, 0);
        for pattern in patterns {
            let pattern = pattern?;
            edges.add(&pattern);
            if pattern.properties().look_set().contains_word_unicode() {
                edges.add(&super::parse(r"\w")?);
            }
        }
        let (mut alphabet, mut letters, mut treatment) = (Self::default(), HashMap::new(), 0);
        let mut unused = LETTERS;
        for (first, toggle) in edges.toggles {
            treatment ^= toggle;
            if let Entry::Vacant(new) = letters.entry(treatment) {
                let kind = usize::from(regex_syntax::is_word_character(first));
                let letter = unused[kind].next().ok_or_else(|| {
                    ValueError("the patterns tell too many different characters apart".into())
                })?;
                new.insert(letter);
                alphabet.samples[kind].push(first);
            }
            alphabet.runs.push((first, letters[&treatment]));
        }
        Ok(alphabet)
    }

    pub fn respell_name(&self, name: &str) -> String {
        let letter = |character: char| {
            let after = self.runs.partition_point(|(first, _)| *first <= character);
            after.checked_sub(1).map_or(character, |run| self.runs[run].1)
        };
        name.chars().map(letter).collect()
    }

    pub fn respell_pattern(&self, part: &Hir) -> Hir {
        let each = |parts: &[Hir]| parts.iter().map(|part| self.respell_pattern(part)).collect();
        match part.kind() {
            HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => part.clone(),
            HirKind::Literal(text) => {
                Hir::literal(self.respell_name(&String::from_utf8_lossy(&text.0)).into_bytes())
            }
            HirKind::Class(Class::Unicode(class)) => {
                Hir::class(Class::Unicode(self.respell_class(class)))
            }
            HirKind::Repetition(repeat) => {
                Hir::repetition(repeat.with(self.respell_pattern(&repeat.sub)))
            }
            HirKind::Capture(group) => self.respell_pattern(&group.sub),
            HirKind::Concat(parts) => Hir::concat(each(parts)),
            HirKind::Alternation(parts) => Hir::alternation(each(parts)),
        }
    }

    /// A class holds a letter if it holds the letter's sample.
    fn respell_class(&self, class: &ClassUnicode) -> ClassUnicode {
        let mut ranges = Vec::new();
        for range in class.iter() {
            if range.start().is_ascii() {
                ranges.push(ClassUnicodeRange::new(range.start(), range.end().min('\x7f')));
            }
            for (samples, letters) in self.samples.iter().zip(&LETTERS) {
                let from = samples.partition_point(|sample| *sample < range.start());
                let to = samples.partition_point(|sample| *sample <= range.end());
                if from < to {
                    let ends = letters.clone().nth(from).zip(letters.clone().nth(to - 1));
                    ranges.extend(ends.map(|(first, last)| ClassUnicodeRange::new(first, last)));
                }
            }
        }
        ClassUnicode::new(ranges)
    }
}
