//! Spring's `${name:default}`.

use std::collections::HashMap;

use crate::rules::bounds::MAX_FILE_BYTES;
use crate::rules::document::{Node, squash};
use crate::rules::error::{Fault, quoted};

const MAX_DEPTH: usize = 32;

/// Fills placeholders from the environment, else from properties, else from their defaults.
pub(super) struct Placeholders<'a> {
    properties: HashMap<String, &'a str>,
    /// A few placeholders can stand for billions of others.
    bytes_left: usize,
}

impl<'a> Placeholders<'a> {
    /// Of two properties with one name, the later stands.
    pub fn new(properties: impl Iterator<Item = &'a Node>) -> Self {
        let named = properties.filter_map(|node| Some((squash(&node.key), node.scalar()?)));
        Self { properties: named.collect(), bytes_left: MAX_FILE_BYTES as usize }
    }

    /// A property's text. If a placeholder has no value, the text is left as it is: that is an
    /// error only where the value is needed.
    pub fn fill(&mut self, property: &Node, notes: &mut Vec<Fault>) -> String {
        let text = property.scalar().unwrap_or_default();
        if !text.contains("${") {
            return text.into();
        }
        let mut variable = None;
        let filled = self.expand(text, 0, &mut variable);
        notes.extend(variable.map(|name| {
            property.fault(format!("is filled from the environment variable {}", quoted(&name)))
        }));
        filled.unwrap_or_else(|| text.into())
    }

    fn expand(
        &mut self,
        text: &str,
        depth: usize,
        variable: &mut Option<String>,
    ) -> Option<String> {
        self.bytes_left = self.bytes_left.checked_sub(text.len() + 1)?;
        if depth > MAX_DEPTH {
            return None;
        }
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            let (inner, after) = split_outside_braces(after, '}')?;
            let (name, default) = split_outside_braces(inner, ':').unzip();
            let name = self.expand(name.unwrap_or(inner), depth + 1, variable)?;
            filled += before;
            filled += &match environment(&name) {
                Some((name, value)) => {
                    *variable = Some(name);
                    self.expand(&value, depth + 1, variable)?
                }
                None => {
                    let value = self.properties.get(&squash(&name)).copied().or(default)?;
                    self.expand(value, depth + 1, variable)?
                }
            };
            rest = after;
        }
        Some(filled + rest)
    }
}

fn split_outside_braces(text: &str, mark: char) -> Option<(&str, &str)> {
    let mut open = 0;
    let at = text.find(|character| {
        let is_found = character == mark && open == 0;
        open += i32::from(character == '{') - i32::from(character == '}');
        is_found
    })?;
    Some((&text[..at], &text[at + 1..]))
}

/// The variable that stands for a property, and its value: `pay.time-out` is also `PAY_TIME_OUT`
/// and `PAY_TIMEOUT`.
pub(super) fn environment(name: &str) -> Option<(String, String)> {
    let upper = name.replace('.', "_").to_uppercase();
    [name.to_owned(), upper.replace('-', "_"), upper.replace('-', "")]
        .into_iter()
        .find_map(|name| std::env::var(&name).ok().map(|value| (name, value)))
}
