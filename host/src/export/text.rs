//! Names and keys come from outside, and the text that holds them often ends on a terminal.

/// Whether a character could start an escape sequence, or reverse the text after it.
pub(crate) fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes whatever could steer a terminal or hide other text, for printing a name or a key.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => safe.push(character),
            // A string's own escaping spares an accent or a vowel sign that has a letter to go on.
            _ if !safe.is_empty() && format!("a{character}").escape_debug().count() == 2 => {
                safe.push(character)
            }
            _ => safe.extend(character.escape_debug()),
        }
    }
    safe
}
