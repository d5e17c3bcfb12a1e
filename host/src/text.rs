//! Names and keys come from outside, and the text that holds them often ends on a terminal.

/// Whether a character could start an escape sequence, or reverse the text after it.
pub(crate) fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
