//! A tree of values with line numbers, which the readers of all formats take their fields from.

use std::rc::Rc;
use std::time::Duration;

use super::error::{Fault, quoted};

/// Turns byte offsets into line numbers without scanning the text for each.
pub(super) struct Lines(Vec<u32>);

impl Lines {
    pub fn new(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(at, _)| at as u32).collect())
    }

    pub fn of(&self, offset: usize) -> usize {
        self.0.partition_point(|newline| (*newline as usize) < offset) + 1
    }
}

/// A value, with the key that it stands under. A list's items have the list's key.
pub(super) struct Node {
    pub key: Rc<str>,
    pub line: usize,
    pub value: Value,
}

pub(super) enum Value {
    Bool(bool),
    /// Kept as decimal text, so that no digit is lost before its type is known.
    Number(String),
    Text(String),
    List(Vec<Node>),
    /// In the order of the file.
    Table(Vec<Node>),
}

impl Node {
    /// An error about this value, as "`key` problem".
    pub fn fault(&self, problem: impl std::fmt::Display) -> Fault {
        let key = quoted(&self.key).replace('"', "`");
        Fault::at(self.line, format!("{key} {problem}"))
    }

    pub fn mismatch(&self, wanted: &str) -> Fault {
        let found = match &self.value {
            Value::Bool(value) => value.to_string(),
            Value::Number(text) => quoted(text).replace('"', ""),
            Value::Text(text) => quoted(text),
            Value::List(_) => "a list".into(),
            Value::Table(_) => "a table".into(),
        };
        self.fault(format!("must be {wanted}, not {found}"))
    }

    /// A table's fields. Other values have none.
    pub fn fields(&self) -> &[Node] {
        match &self.value {
            Value::Table(fields) => fields,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.fields().iter().find(|field| &*field.key == key)
    }

    pub fn optional<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Node) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        self.get(key).map(read).transpose()
    }

    pub fn or<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Node) -> Result<T, Fault>,
        default: T,
    ) -> Result<T, Fault> {
        Ok(self.optional(key, read)?.unwrap_or(default))
    }

    pub fn required<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Node) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.optional(key, read)?.ok_or_else(|| Fault::at(self.line, format!("`{key}` is missing")))
    }

    pub fn table(&self) -> Result<&[Node], Fault> {
        match &self.value {
            Value::Table(fields) => Ok(fields),
            _ => Err(self.mismatch("a table of keys and values")),
        }
    }

    /// A list's items. Any other value is a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Text, or a number's digits.
    pub fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) | Value::Number(text) => Some(text),
            _ => None,
        }
    }

    pub fn text(&self) -> Result<String, Fault> {
        let text = self.scalar().ok_or_else(|| self.mismatch("text"))?;
        Ok(text.to_owned())
    }

    /// Text without the spaces around it.
    pub fn trimmed(&self) -> Result<String, Fault> {
        Ok(self.text()?.trim().to_owned())
    }

    /// A list of texts. Bare text is refused, since `"a, b"` could mean one name or two.
    pub fn texts(&self) -> Result<Vec<String>, Fault> {
        match &self.value {
            Value::List(items) => items.iter().map(Self::text).collect(),
            _ => Err(self.mismatch("a list, as in [\"a\", \"b\"]")),
        }
    }

    pub fn flag(&self) -> Result<bool, Fault> {
        match &self.value {
            Value::Bool(value) => Some(*value),
            Value::Text(text) => text.trim().to_lowercase().parse().ok(),
            _ => None,
        }
        .ok_or_else(|| self.mismatch("true or false"))
    }

    pub fn number(&self) -> Result<f64, Fault> {
        let number = self.scalar().and_then(|text| text.trim().parse().ok());
        number.filter(|number: &f64| number.is_finite()).ok_or_else(|| self.mismatch("a number"))
    }

    /// A whole number that fits `T`. `3.0` and `"3"` are whole numbers too.
    pub fn whole<T: TryFrom<i128>>(&self) -> Result<T, Fault> {
        let exact = self.scalar().and_then(|text| text.trim().parse().ok());
        let from_float = || self.number().ok().filter(|n| n.fract() == 0.0).map(|n| n as i128);
        let whole = exact.or_else(from_float).ok_or_else(|| self.mismatch("a whole number"))?;
        T::try_from(whole).map_err(|_| match whole < 0 && T::try_from(-1).is_err() {
            true => self.mismatch("0 or more"),
            false => self.fault(format!("is out of range at {whole}")),
        })
    }

    /// Whole milliseconds.
    pub fn millis(&self) -> Result<Duration, Fault> {
        self.whole().map(Duration::from_millis)
    }

    /// One of some words, in any letter case.
    pub fn word<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Fault> {
        let text = self.scalar().unwrap_or_default().trim();
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        found.map(|(_, value)| *value).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| quoted(word)).collect();
            self.mismatch(&words.join(" or "))
        })
    }
}

/// A name without the letter case and separators that its spellings differ in.
pub(super) fn squash(name: &str) -> String {
    name.trim().replace(['-', '_'], "").to_lowercase()
}
