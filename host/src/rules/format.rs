//! The file formats, and how to tell them apart.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::document::squash;
use super::error::{Fault, ValueError, unknown};

/// The format of rule text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Format {
    /// Tell it from the text and the file's name.
    #[default]
    Auto,
    /// This library's TOML.
    Toml,
    /// Hystrix `.properties`.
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
        if json {
            Self::Sentinel
        } else if extension.eq_ignore_ascii_case("toml") {
            Self::Toml
        } else if extension.eq_ignore_ascii_case("json") {
            Self::Sentinel
        } else if extension.eq_ignore_ascii_case("properties")
            || significant_lines(text).any(|line| line.starts_with("hystrix."))
        {
            Self::Hystrix
        } else {
            Self::Toml
        }
    }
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
