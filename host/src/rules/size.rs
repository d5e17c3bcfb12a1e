//! Bounds on text that are checked before it is parsed, since a parser's tree can take a hundred
//! times the room of its text.

use toml_parser::lexer::TokenKind;

use super::bounds::{MAX_FILE_BYTES, MAX_TABLES, MAX_TOKENS};
use super::error::Fault;
use super::model::Rule;
use super::toml_write::to_toml;

fn limited_to(most: impl std::fmt::Display, unit: &str) -> Fault {
    Fault::whole(format!("rule text is limited to {most} {unit}; split it into several sources"))
}

pub(super) fn at_most(count: usize, most: usize, unit: &str) -> Result<(), Fault> {
    if count > most { Err(limited_to(most, unit)) } else { Ok(()) }
}

pub(super) fn check_bytes(bytes: u64) -> Result<(), Fault> {
    if bytes > MAX_FILE_BYTES { Err(limited_to(MAX_FILE_BYTES >> 20, "MiB")) } else { Ok(()) }
}

const OPEN: TokenKind = TokenKind::LeftSquareBracket;
const TOKENS: &str = "tokens (words, marks, spaces and line ends)";

pub(super) fn check_json(text: &str) -> Result<(), Fault> {
    let mut scanner = jsonc_parser::Scanner::new(text, &Default::default());
    // The parser stops at the same error, and reports it.
    let tokens = std::iter::from_fn(|| scanner.scan().ok().flatten());
    at_most(tokens.take(MAX_TOKENS + 1).count(), MAX_TOKENS, TOKENS)
}

pub(super) fn check_toml(text: &str) -> Result<(), Fault> {
    TomlSize::default().add(text)
}

#[derive(Default)]
struct TomlSize {
    bytes: u64,
    tokens: usize,
    tables: usize,
}

impl TomlSize {
    fn add(&mut self, text: &str) -> Result<(), Fault> {
        self.bytes += text.len() as u64;
        check_bytes(self.bytes)?;
        // Each dot in a key opens a table, but one in a number does not.
        let (mut dots, mut before) = (0, [TokenKind::Newline; 2]);
        for token in toml_parser::Source::new(text).lex().map(|token| token.kind()) {
            match (before, token) {
                (_, TokenKind::Dot) => dots += 1,
                (_, TokenKind::Comma | TokenKind::Newline) => dots = 0,
                (_, TokenKind::Equals | TokenKind::RightSquareBracket) => {
                    self.tables += std::mem::take(&mut dots);
                }
                // A key's own list, and the second bracket of `[[limit]]`.
                ([_, TokenKind::Equals] | [TokenKind::Newline, OPEN], OPEN) => {}
                (_, OPEN | TokenKind::LeftCurlyBracket) => self.tables += 1,
                _ => {}
            }
            if token != TokenKind::Whitespace {
                before = [before[1], token];
            }
            self.tokens += usize::from(token != TokenKind::Eof);
            at_most(self.tokens, MAX_TOKENS, TOKENS)?;
            at_most(self.tables, MAX_TABLES, "tables and lists within lists")?;
        }
        Ok(())
    }
}

/// An engine stores rules as TOML, which its other processes must be able to read.
pub(super) fn check_stored(rules: &[Rule]) -> Result<(), Fault> {
    let mut size = TomlSize::default();
    let add = |(at, rule): (usize, &[Rule])| {
        size.add(if at == 0 { "" } else { "\n" })?;
        size.add(&to_toml(rule))
    };
    let added = rules.chunks(1).enumerate().try_for_each(add);
    added.map_err(|fault| Fault::whole(format!("written out as TOML, {}", fault.cause)))
}
