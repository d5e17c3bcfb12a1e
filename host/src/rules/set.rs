//! Valid rules, ready to load, and where they came from.

use std::path::{Path, PathBuf};

use super::files::{File, parse_together};
use crate::rules::{self, Format, Parsed, Rule, RuleError};

/// The origin of rules that come from no file.
const NO_FILE: &str = "<text>";

/// Valid rules, ready to load. The default has none, and loading it clears a source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleSet {
    pub(crate) rules: Vec<Rule>,
    /// The files that they were read from, in the order of their rules.
    groups: Vec<FileGroup>,
    notes: Vec<String>,
    /// The notes that an engine logs when it loads them.
    pub(crate) slips: Vec<String>,
}

/// Files that are parsed as one: all of a set's Hystrix files, or any other file alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FileGroup {
    /// Absolute, with links left as they are.
    pub(crate) paths: Vec<PathBuf>,
    pub(crate) is_hystrixs: bool,
    rule_count: usize,
}

impl RuleSet {
    /// Reads a file of any format.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, RuleError> {
        Self::from_files([path], Format::Auto)
    }

    /// Reads several files as one set. See [`from_each`](Self::from_each) for Hystrix's files.
    pub fn from_files(
        paths: impl IntoIterator<Item: AsRef<Path>>,
        format: Format,
    ) -> Result<Self, RuleError> {
        let mut set = Self::default();
        for (_, part) in Self::from_each(paths, format) {
            let part = part?;
            set.rules.extend(part.rules);
            set.groups.extend(part.groups);
            set.notes.extend(part.notes);
            set.slips.extend(part.slips);
        }
        if set.groups.len() > 1 {
            rules::validate(&set.rules).map_err(|error| set.error(error.cause))?;
        }
        Ok(set)
    }

    /// Reads each file as a set of its own, but all of Hystrix's as one, since they add to each
    /// other. Each set comes with its paths.
    pub fn from_each<P: AsRef<Path>>(
        paths: impl IntoIterator<Item = P>,
        format: Format,
    ) -> Vec<(Vec<P>, Result<Self, RuleError>)> {
        let (mut sets, mut hystrix) = (Vec::new(), None);
        for path in paths {
            match File::read(path.as_ref(), format) {
                Ok(file) if file.is_hystrixs(format) => {
                    let (_, paths, files) = hystrix.get_or_insert((sets.len(), vec![], vec![]));
                    paths.push(path);
                    files.push(file);
                }
                file => {
                    let parsed = file.and_then(|file| file.parse(format));
                    sets.push(Self::of_group(vec![path], parsed, false));
                }
            }
        }
        if let Some((position, paths, files)) = hystrix {
            sets.insert(position, Self::of_group(paths, parse_together(&files), true));
        }
        sets
    }

    fn of_group<P: AsRef<Path>>(
        given: Vec<P>,
        parsed: Result<Parsed, RuleError>,
        is_hystrixs: bool,
    ) -> (Vec<P>, Result<Self, RuleError>) {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.into());
        let set = parsed.map(|Parsed { rules, notes, slips }| {
            let paths = given.iter().map(|path| absolute(path.as_ref())).collect();
            let groups = vec![FileGroup { paths, is_hystrixs, rule_count: rules.len() }];
            Self { rules, groups, notes, slips }
        });
        (given, set)
    }

    /// Parses text of any format.
    pub fn from_text(text: &str) -> Result<Self, RuleError> {
        Self::parse(text, Format::Auto)
    }

    /// Parses text of one format.
    pub fn parse(text: &str, format: Format) -> Result<Self, RuleError> {
        let Parsed { rules, notes, slips } = rules::parse(text, NO_FILE, format)?;
        Ok(Self { rules, notes, slips, ..Self::default() })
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

    /// The [`notes`](Self::notes), for a caller that shows them. An engine then logs none of them.
    pub fn take_notes(&mut self) -> Vec<String> {
        self.slips.clear();
        std::mem::take(&mut self.notes)
    }

    /// Each group of files with its rules, or all of the rules if they came from no file.
    pub(crate) fn by_group(&self) -> impl Iterator<Item = (FileGroup, &[Rule])> {
        let mut rest = self.rules.as_slice();
        let groups = (self.groups.iter()).map(move |group| {
            (group.clone(), rest.split_off(..group.rule_count).unwrap_or_default())
        });
        groups.chain(self.groups.is_empty().then(|| (FileGroup::default(), self.rules.as_slice())))
    }

    pub(crate) fn has_hystrix_files(&self) -> bool {
        self.groups.iter().any(|group| group.is_hystrixs)
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.groups.iter().flat_map(|group| &group.paths)
    }

    pub(crate) fn error(&self, cause: impl AsRef<str>) -> RuleError {
        let files = Vec::from_iter(self.paths().map(|path| path.to_string_lossy()));
        RuleError::new(
            if files.is_empty() { NO_FILE.into() } else { files.join(", ") },
            None,
            cause,
        )
    }
}
