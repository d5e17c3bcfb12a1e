//! The file formats, and how to tell them apart.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::document::squash;
use super::error::{Fault, ValueError, unknown};
use super::hystrix::Syntax;

/// The format of rule text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Format {
    /// Tell it from the text and the file's name.
    #[default]
    Auto,
    /// This library's TOML.
    Toml,
    /// Hystrix's settings, as properties or as Spring's YAML.
    Hystrix,
    /// Sentinel JSON, of the kind that its fields or its file's name show.
    Sentinel,
    /// Sentinel flow rules.
    Flow,
    /// Sentinel degrade (circuit breaker) rules.
    Degrade,
    /// Sentinel system rules.
    System,
    /// Sentinel authority rules.
    Authority,
    /// Sentinel hot-parameter rules.
    ParamFlow,
    /// sentinel-golang isolation rules.
    Isolation,
}

impl Format {
    /// Every format.
    pub const ALL: [Self; 10] = [
        Self::Auto,
        Self::Toml,
        Self::Hystrix,
        Self::Sentinel,
        Self::Flow,
        Self::Degrade,
        Self::System,
        Self::Authority,
        Self::ParamFlow,
        Self::Isolation,
    ];

    /// The name that [`FromStr`] takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Toml => "toml",
            Self::Hystrix => "hystrix",
            Self::Sentinel => "sentinel",
            Self::Flow => "flow",
            Self::Degrade => "degrade",
            Self::System => "system",
            Self::Authority => "authority",
            Self::ParamFlow => "param-flow",
            Self::Isolation => "isolation",
        }
    }

    /// Settles `Auto`. The text outranks the name, which is often only a label.
    pub(super) fn resolve(self, text: &str, origin: &str) -> Self {
        if self != Self::Auto {
            return self;
        }
        let extension = Path::new(origin).extension().unwrap_or_default();
        let mut start = significant_characters(text);
        let json = matches!(
            (start.next(), start.next()),
            (Some('{' | '/'), _) | (Some('['), Some('{' | '/'))
        );
        let starts_toml = syntax_by_name(origin) == Some(Syntax::Yaml)
            && significant_characters(text).next() == Some('[');
        if json {
            Self::Sentinel
        } else if extension.eq_ignore_ascii_case("toml") || starts_toml {
            Self::Toml
        } else if extension.eq_ignore_ascii_case("json") {
            Self::Sentinel
        } else if syntax_by_name(origin).is_some()
            || significant_lines(text)
                .any(|line| SPRING_PREFIXES.iter().any(|name| line.starts_with(name)))
            || significant_lines(text).next().is_some_and(starts_yaml)
        {
            Self::Hystrix
        } else {
            Self::Toml
        }
    }
}

const SPRING_PREFIXES: [&str; 3] = ["hystrix.", "zuul.", "resilience4j."];

fn syntax_by_name(origin: &str) -> Option<Syntax> {
    match Path::new(origin).extension()?.to_str()?.to_lowercase().as_str() {
        "properties" => Some(Syntax::Properties),
        "yml" | "yaml" => Some(Syntax::Yaml),
        _ => None,
    }
}

/// The value of a line such as `key: value`.
fn after_colon(line: &str) -> Option<&str> {
    let (_, value) = line.split_once(':').filter(|(key, _)| !key.contains(['=', '[']))?;
    (value.is_empty() || value.starts_with([' ', '\t'])).then(|| value.trim())
}

fn starts_yaml(line: &str) -> bool {
    line.starts_with("---") || line.starts_with("%YAML") || after_colon(line).is_some()
}

/// Goes by the file's name, else by the text. Lines of `key: value` alone are the same in both.
pub(super) fn hystrix_syntax(text: &str, origin: &str) -> Syntax {
    let only_yaml_has = |line: &str| {
        let is_more_than_text = |value: &str| {
            value.is_empty()
                || value.starts_with(['#', '&', '*', '{', '[', '\''])
                || value.contains(" #")
        };
        line.starts_with("---") || after_colon(line).is_some_and(is_more_than_text)
    };
    let is_yaml = || {
        significant_lines(text).next().is_some_and(starts_yaml)
            && significant_lines(text).any(only_yaml_has)
    };
    syntax_by_name(origin)
        .unwrap_or_else(|| if is_yaml() { Syntax::Yaml } else { Syntax::Properties })
}

/// A file's text. Java reads any byte in a properties file as ISO 8859-1, and comments in such
/// files come in every encoding, so in Hystrix's files that is done where the bytes are not UTF-8.
pub(super) fn decode(bytes: Vec<u8>, origin: &str, format: Format) -> Result<String, Fault> {
    String::from_utf8(bytes).or_else(|error| {
        let (bytes, mut text) = (error.as_bytes(), String::new());
        for chunk in bytes.utf8_chunks() {
            text += chunk.valid();
            text.extend(chunk.invalid().iter().copied().map(char::from));
        }
        // UTF-16 is full of NULs.
        if format.resolve(&text, origin) == Format::Hystrix && !text.contains('\0') {
            return Ok(text);
        }
        let line = bytes[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
        Err(Fault::at(line, "this is not UTF-8; save the file in that encoding"))
    })
}

impl fmt::Display for Format {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl FromStr for Format {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let found = Self::ALL.into_iter().find(|format| squash(format.name()) == squash(text));
        found.ok_or_else(|| ValueError(unknown("format", text, &Self::ALL.map(Self::name))))
    }
}

/// The cause given for text that holds nothing, as a half-written file does.
pub(super) const NO_RULES: &str = "it is empty or holds only comments; write [] to mean no rules";

/// Whether the text is `[]`, which means no rules in every format.
pub(super) fn is_empty_set(text: &str) -> Result<bool, Fault> {
    let start: String = significant_characters(text).take(3).collect();
    match start.as_str() {
        "" => Err(Fault::whole(NO_RULES)),
        start => Ok(start == "[]" || start == "[]#" && significant_lines(text).count() == 1),
    }
}

/// The lines that are not comments in any of the formats.
fn significant_lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\n', '\r'])
        .map(str::trim)
        .filter(|line| !(line.is_empty() || line.starts_with(['#', '!']) || line.starts_with("//")))
}

fn significant_characters(text: &str) -> impl Iterator<Item = char> {
    significant_lines(text).flat_map(str::chars).filter(|character| !character.is_whitespace())
}
