//! Valid rules, ready to load, and where they came from.

use std::path::Path;

use crate::rules::{self, Format, Rule, RuleError};

/// The origin of rules that come from no file.
const NO_FILE: &str = "<text>";

/// Valid rules, ready to load. The default has none, and loading it clears a source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleSet {
    pub(crate) rules: Vec<Rule>,
    /// The absolute paths that they were read from, with links left as they are.
    pub(crate) files: Vec<String>,
    /// How many of the rules each file gave.
    file_lengths: Vec<usize>,
    notes: Vec<String>,
}

impl RuleSet {
    /// Reads a file of any format.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, RuleError> {
        Self::from_files([path], Format::Auto)
    }

    /// Reads several files as one set.
    pub fn from_files(
        paths: impl IntoIterator<Item: AsRef<Path>>,
        format: Format,
    ) -> Result<Self, RuleError> {
        let mut set = Self::default();
        for path in paths {
            let path = path.as_ref();
            let parsed = rules::read(path, format)?;
            set.file_lengths.push(parsed.rules.len());
            set.rules.extend(parsed.rules);
            set.notes.extend(parsed.notes);
            set.files.push(
                std::path::absolute(path).as_deref().unwrap_or(path).to_string_lossy().into_owned(),
            );
        }
        if set.files.len() > 1 {
            rules::validate(&set.rules).map_err(|error| set.error(error.cause))?;
        }
        Ok(set)
    }

    /// Parses text of any format.
    pub fn from_text(text: &str) -> Result<Self, RuleError> {
        Self::parse(text, Format::Auto)
    }

    /// Parses text of one format.
    pub fn parse(text: &str, format: Format) -> Result<Self, RuleError> {
        let rules::Parsed { rules, notes } = rules::parse(text, NO_FILE, format)?;
        Ok(Self { rules, notes, ..Self::default() })
    }

    /// Checks rules that were built in code.
    pub fn new(rules: impl IntoIterator<Item = Rule>) -> Result<Self, RuleError> {
        let rules = Vec::from_iter(rules);
        rules::validate(&rules)?;
        Ok(Self { rules, ..Self::default() })
    }

    /// The rules.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// What an import ignored or changed, each as `file:line: text`.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Each file with its rules, or all of the rules if they came from no file.
    pub(crate) fn by_file(&self) -> impl Iterator<Item = (Option<&str>, &[Rule])> {
        let mut rest = self.rules.as_slice();
        let files = self.files.iter().zip(&self.file_lengths).map(move |(file, len)| {
            (Some(file.as_str()), rest.split_off(..*len).unwrap_or_default())
        });
        files.chain(self.files.is_empty().then_some((None, self.rules.as_slice())))
    }

    pub(crate) fn error(&self, cause: impl AsRef<str>) -> RuleError {
        RuleError::new(
            if self.files.is_empty() { NO_FILE.to_owned() } else { self.files.join(", ") },
            None,
            cause,
        )
    }
}
