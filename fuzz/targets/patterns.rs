//! A rule's pattern on the first line, and a name on each of the others. The engine matches in a small
//! alphabet of its own, and must agree with a plain matcher that has all of Unicode.
#![no_main]

use regex_automata::nfa::thompson::{self, pikevm::PikeVM};
use regex_syntax::hir::{Hir, Look};
use resilience::rules::compile_pattern;

/// `None` if the pattern is not valid, or would slow the search down.
fn plain_matcher(pattern: &str) -> Option<PikeVM> {
    let mut parser = regex_syntax::ParserBuilder::new().dot_matches_new_line(true).build();
    let whole = vec![Hir::look(Look::Start), parser.parse(pattern).ok()?, Hir::look(Look::End)];
    let config = thompson::Config::new().nfa_size_limit(Some(100_000));
    let automaton = thompson::Compiler::new().configure(config).build_from_hir(&Hir::concat(whole));
    PikeVM::new_from_nfa(automaton.ok()?).ok()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((pattern, names)) = text.split_once('\n') else { return };
    let Some(plain) = plain_matcher(pattern) else { return };
    let Ok(ours) = compile_pattern(pattern) else { return };
    let mut cache = plain.create_cache();
    for name in names.split('\n') {
        assert_eq!(ours.is_match(name), plain.is_match(&mut cache, name), "{name:?}");
    }
});
