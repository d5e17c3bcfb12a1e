//! Resource patterns. All those of a source become one automaton, which reads a name once.

mod alphabet;

use std::sync::Mutex;

use regex_automata::hybrid::dfa::{Cache, DFA, OverlappingState};
use regex_automata::nfa::thompson::{self, WhichCaptures, pikevm::PikeVM};
use regex_automata::{Anchored, Input, MatchError, MatchKind, PatternSet};
use regex_syntax::hir::{Class, Hir, HirKind, Look};

use super::bounds::{MAX_NAME_BYTES, MAX_PATTERN_BYTES, MAX_PATTERN_STEPS};
use super::error::{ValueError, quoted};
use alphabet::Alphabet;

/// Well above what the most steps that are allowed take with ordinary classes.
const MAX_AUTOMATON_BYTES: usize = 512 << 20;
const MIN_CACHE_BYTES: usize = 2 << 20;

/// Regular expressions that match whole names only.
#[derive(Debug)]
pub struct Patterns {
    alphabet: Alphabet,
    automaton: DFA,
    /// Only ever tried, because a forked child may find it taken for ever.
    cache: Mutex<Cache>,
}

/// Compiles a rule's pattern so that it matches whole names only.
pub fn compile_pattern(pattern: &str) -> Result<Patterns, ValueError> {
    steps(pattern)?;
    Patterns::new(&[pattern])
}

/// A resource that a pattern's rules always cover, for calls whose own resource cannot be known.
pub(crate) fn resource_of_pattern(pattern: &str) -> String {
    let fitting = pattern.char_indices().take_while(|(at, c)| at + c.len_utf8() < MAX_NAME_BYTES);
    ['~'].into_iter().chain(fitting.map(|(_, c)| c)).collect()
}

impl Patterns {
    /// Takes patterns that have passed [`steps`]. Each is parsed twice, since a parsed `\w` takes
    /// 6 KiB until the alphabet is known.
    pub(crate) fn new(patterns: &[&str]) -> Result<Self, ValueError> {
        let alphabet = Alphabet::new(patterns.iter().map(|pattern| parse(pattern)))?;
        let whole = |pattern: &&str| {
            let inner = alphabet.respell_pattern(&parse(pattern)?);
            Ok(Hir::concat(vec![Hir::look(Look::Start), inner, Hir::look(Look::End)]))
        };
        let wholes = patterns.iter().map(whole).collect::<Result<Vec<_>, ValueError>>()?;
        let too_large = || ValueError("the patterns are too large together; repeat less".into());
        let config = thompson::Config::new()
            .which_captures(WhichCaptures::None)
            .nfa_size_limit(Some(MAX_AUTOMATON_BYTES));
        let nfa = thompson::Compiler::new().configure(config).build_many_from_hir(&wholes);
        let nfa = nfa.map_err(|_| too_large())?;
        let config = DFA::config()
            .match_kind(MatchKind::All)
            .unicode_word_boundary(true)
            .cache_capacity(MIN_CACHE_BYTES + 2 * nfa.memory_usage())
            .skip_cache_capacity_check(true);
        let automaton =
            DFA::builder().configure(config).build_from_nfa(nfa).map_err(|_| too_large())?;
        Ok(Self { alphabet, cache: Mutex::new(automaton.create_cache()), automaton })
    }

    /// Whether any of them matches the name.
    pub fn is_match(&self, name: &str) -> bool {
        !self.matching(name).is_empty()
    }

    /// The positions of those that match the name, in no order.
    pub(crate) fn matching(&self, name: &str) -> Vec<usize> {
        let name = self.alphabet.respell_name(name);
        let input = Input::new(&name).anchored(Anchored::Yes);
        let found = match self.cache.try_lock() {
            Ok(mut cache) => self.search(&input, &mut cache),
            Err(_) => self.search(&input, &mut self.automaton.create_cache()),
        };
        found.unwrap_or_else(|_| self.search_slowly(&input))
    }

    fn search(&self, input: &Input<'_>, cache: &mut Cache) -> Result<Vec<usize>, MatchError> {
        let (mut state, mut found) = (OverlappingState::start(), Vec::new());
        loop {
            self.automaton.try_search_overlapping_fwd(cache, input, &mut state)?;
            match state.get_match() {
                Some(end) => found.push(end.pattern().as_usize()),
                None => return Ok(found),
            }
        }
    }

    /// For `\b` in a name beyond ASCII, at which the automaton gives up.
    fn search_slowly(&self, input: &Input<'_>) -> Vec<usize> {
        let machine = PikeVM::builder()
            .configure(PikeVM::config().match_kind(MatchKind::All))
            .build_from_nfa(self.automaton.get_nfa().clone())
            .expect("only a build without Unicode's word boundaries can fail");
        let mut found = PatternSet::new(machine.pattern_len());
        machine.which_overlapping_matches(&mut machine.create_cache(), input, &mut found);
        found.iter().map(|pattern| pattern.as_usize()).collect()
    }
}

fn refusal(pattern: &str, why: &str) -> ValueError {
    ValueError(format!("{} is not a usable regular expression: {why}", quoted(pattern)))
}

fn parse(pattern: &str) -> Result<Hir, ValueError> {
    let mut parser = regex_syntax::ParserBuilder::new().dot_matches_new_line(true).build();
    parser.parse(pattern).map_err(|error| {
        let why = match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            _ => "its syntax is wrong".into(),
        };
        refusal(pattern, &why)
    })
}

/// Checks a pattern without compiling it, and gives its size: about one step for each state.
pub(super) fn steps(pattern: &str) -> Result<u64, ValueError> {
    if pattern.is_empty() || pattern.len() > MAX_PATTERN_BYTES {
        return Err(refusal(pattern, &format!("it must be 1 to {MAX_PATTERN_BYTES} bytes")));
    }
    match steps_of(&parse(pattern)?, 1) {
        steps @ ..=MAX_PATTERN_STEPS => Ok(steps),
        _ => {
            let why = format!("written out, its repeats take over {MAX_PATTERN_STEPS} steps");
            Err(refusal(pattern, &why))
        }
    }
}

fn steps_of(part: &Hir, copies: u64) -> u64 {
    let sum = |parts: &[Hir]| {
        parts.iter().fold(0, |sum: u64, part| sum.saturating_add(steps_of(part, copies)))
    };
    match part.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => copies,
        HirKind::Literal(text) => copies.saturating_mul(text.0.len() as u64),
        HirKind::Class(Class::Unicode(class)) if class.is_ascii() => copies,
        // Three bytes to match, and the time that a long class takes to parse.
        HirKind::Class(Class::Unicode(class)) => {
            copies.saturating_mul(3).saturating_add(class.ranges().len() as u64 / 64)
        }
        HirKind::Repetition(repeat) => {
            let copies = copies.saturating_mul(repeat.max.unwrap_or(repeat.min).max(1).into());
            copies.saturating_add(steps_of(&repeat.sub, copies))
        }
        HirKind::Capture(group) => steps_of(&group.sub, copies),
        HirKind::Concat(parts) | HirKind::Alternation(parts) => sum(parts),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARTS: [&str; 24] = [
        r"\w",
        r"\W",
        r"\d",
        r"\s",
        ".",
        "[^/]",
        r"\p{Han}",
        r"\p{Lu}",
        "[à-ü]",
        "[^é订]",
        "a",
        "k",
        "é",
        "订",
        "单",
        "/",
        "€",
        r"\b",
        r"\B",
        r"(?-u:\b)",
        r"(?-u:\w)",
        "(?i:k)",
        "(?i:é)",
        "[\u{d7ff}-\u{10ffff}]",
    ];
    const LETTERS: &str = "ak/ 7\néÉü订单一\u{212a}€٣\u{a0}\u{80}\u{d7ff}\u{e000}\u{10ffff}😀";

    fn random_pattern(random: &mut fastrand::Rng) -> String {
        let endings = ["", "", "?", "*", "+", "{1,2}", "|"];
        (0..random.usize(1..4))
            .flat_map(|_| [random.choice(PARTS), random.choice(endings)])
            .flatten()
            .collect()
    }

    #[test]
    fn a_set_matches_what_each_pattern_matches_in_full_unicode() {
        let mut random = fastrand::Rng::with_seed(1);
        let letters: Vec<char> = LETTERS.chars().collect();
        let mut matches = 0;
        for _ in 0..30 {
            let texts: Vec<String> = (0..6).map(|_| random_pattern(&mut random)).collect();
            let set = Patterns::new(&Vec::from_iter(texts.iter().map(String::as_str))).unwrap();
            let whole = |text| PikeVM::new(&format!(r"\A(?s:{text})\z")).unwrap();
            let mut references: Vec<_> =
                texts.iter().map(whole).map(|alone| (alone.create_cache(), alone)).collect();
            for _ in 0..200 {
                let name: String =
                    (0..random.usize(1..4)).filter_map(|_| random.choice(&letters)).collect();
                let found = set.matching(&name);
                for (at, (cache, alone)) in references.iter_mut().enumerate() {
                    let expected = usize::from(alone.is_match(cache, &name));
                    let times = found.iter().filter(|found| **found == at).count();
                    assert_eq!(times, expected, "{:?} on {name:?}", texts[at]);
                }
                matches += found.len();
            }
        }
        assert!(matches > 2000, "{matches}");
    }

    #[test]
    fn a_taken_cache_changes_no_answer() {
        let set = Patterns::new(&["a.", "b"]).unwrap();
        let _taken = set.cache.lock();
        assert_eq!(set.matching("ab"), [0]);
    }
}
