//! The syntax of Java's `.properties` files.

use std::str::Chars;

use crate::rules::bounds::MAX_PROPERTIES;
use crate::rules::document::{Node, Value};
use crate::rules::error::Fault;
use crate::rules::size::at_most;

/// The properties of each document, in the file's order. Spring starts a new one at `#---`.
pub(super) fn parse(text: &str) -> Result<Vec<Vec<Node>>, Fault> {
    let text = text.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(str::trim_start).zip(1..);
    let (mut documents, mut properties, mut count) = (Vec::new(), Vec::new(), 0);
    while let Some((mut part, line)) = lines.next() {
        if matches!(part.trim_end(), "#---" | "!---") && !properties.is_empty() {
            documents.push(std::mem::take(&mut properties));
        }
        if part.is_empty() || part.starts_with(['#', '!']) {
            continue;
        }
        count += 1;
        at_most(count, MAX_PROPERTIES, "properties")?;
        let mut joined = String::new();
        while (part.len() - part.trim_end_matches('\\').len()) % 2 == 1 {
            joined += &part[..part.len() - 1];
            part = lines.next().map_or("", |(next, _)| next);
        }
        joined += part;
        let mut rest = joined.chars();
        let ends_key =
            |character: char| matches!(character, '=' | ':') || character.is_whitespace();
        let key = unescape(&mut rest, ends_key, line)?;
        let value = rest.as_str().trim_start();
        let value = value.strip_prefix(['=', ':']).unwrap_or(value);
        let value = value.trim();
        // Java keeps quotes, but no Hystrix value has them on purpose.
        let unquoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let value = unescape(&mut unquoted.unwrap_or(value).chars(), |_| false, line)?;
        properties.push(Node { key: key.into(), line, value: Value::Text(value) });
    }
    documents.push(properties);
    Ok(documents)
}

/// Takes characters up to the first unescaped one that `ends`, which is left in `rest`.
fn unescape(rest: &mut Chars<'_>, ends: fn(char) -> bool, line: usize) -> Result<String, Fault> {
    // A `\u` escape is one UTF-16 unit, so a character may take two.
    let mut units = Vec::new();
    while !rest.as_str().starts_with(ends)
        && let Some(character) = rest.next()
    {
        let escaped = if character == '\\' { rest.next() } else { None };
        let character = match escaped {
            Some('u') => {
                let digits: String = rest.take(4).collect();
                let unit = u16::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 4);
                units.push(
                    unit.ok_or_else(|| Fault::at(line, "\\u needs four hexadecimal digits"))?,
                );
                continue;
            }
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            other => other.unwrap_or(character),
        };
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    Ok(String::from_utf16_lossy(&units))
}
