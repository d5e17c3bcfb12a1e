//! Resource patterns.

use regex::{Regex, RegexBuilder};

use super::bounds::{MAX_COMPILED_PATTERN_BYTES, MAX_PATTERN_BYTES};
use super::error::{ValueError, quoted};

/// Compiles a rule's pattern so that it matches whole names only.
pub fn compile_pattern(pattern: &str) -> Result<Regex, ValueError> {
    let refuse = |why: String| {
        let pattern = quoted(pattern);
        ValueError(format!("{pattern} is not a usable regular expression: {why}"))
    };
    if pattern.is_empty() || pattern.len() > MAX_PATTERN_BYTES {
        return Err(refuse(format!("it must be 1 to {MAX_PATTERN_BYTES} bytes")));
    }
    // Parsed alone first, or `a)|(b` would break out of the anchors below.
    regex_syntax::parse(pattern).map_err(|error| {
        refuse(match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            _ => "its syntax is wrong".into(),
        })
    })?;
    // `(?x)` and a newline match nothing, and end a comment that the pattern left open.
    RegexBuilder::new(&format!("\\A(?:{pattern}(?x)\n)\\z"))
        .dot_matches_new_line(true)
        .size_limit(MAX_COMPILED_PATTERN_BYTES)
        .build()
        .map_err(|_| {
            refuse(format!(
                "it nests too deeply or compiles to more than {} MiB; repeat less, or write \
                 [a-zA-Z0-9_] for \\w",
                MAX_COMPILED_PATTERN_BYTES >> 20
            ))
        })
}
