//! The rules that this process has declared, file by file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::declarations::Files;
use super::parse;
use crate::rules::{not_replaced, to_toml};
use crate::{Error, RuleSet};

#[derive(Clone)]
struct Part {
    /// `None` for rules that were given as text or built in code.
    file: Option<PathBuf>,
    /// What this process last read.
    read: Arc<str>,
    /// What it stands for now, which another process's watcher may have changed.
    toml: Arc<str>,
    watcher: Weak<AtomicBool>,
}

impl Part {
    fn is_watched(&self) -> bool {
        // A forked child never drops what its parent's thread held. Relaxed: it guards no other word.
        self.watcher.upgrade().is_some_and(|is_stopped| !is_stopped.load(Relaxed))
    }

    fn is_file(&self, path: &Path) -> bool {
        let is_linked = |file: &Path| {
            file.canonicalize().is_ok_and(|file| path.canonicalize().is_ok_and(|path| path == file))
        };
        self.file.as_deref().is_some_and(|file| file == path || is_linked(file))
    }
}

/// A file, and the flag that stops its watcher.
pub(crate) struct WatchedFile {
    pub(crate) path: PathBuf,
    pub(crate) watcher: Weak<AtomicBool>,
}

/// A watched file's change: its place in this process's set, and its text before and after.
pub(super) struct Edit {
    pub(super) position: usize,
    pub(super) before: Arc<str>,
    pub(super) after: Arc<str>,
}

/// For each source.
#[derive(Clone, Default)]
pub(crate) struct OwnRules(BTreeMap<String, Vec<Part>>);

impl OwnRules {
    pub(super) fn sources(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub(super) fn files(&self, source: &str) -> Option<Files> {
        Some(self.0.get(source)?.iter().map(|part| part.toml.clone()).collect())
    }

    pub(super) fn is_watching(&self, source: &str) -> bool {
        self.0.get(source).is_some_and(|parts| parts.iter().any(Part::is_watched))
    }

    /// Takes over the changes that watchers have made to this process's set in the segment.
    pub(super) fn follow(&mut self, source: &str, files: &Files) {
        let parts = self.0.get_mut(source).into_iter().flatten();
        parts.zip(files).for_each(|(part, toml)| part.toml = toml.clone());
    }

    pub(super) fn replace(&mut self, source: &str, rules: &RuleSet) {
        let parts = rules.by_file().map(|(file, rules)| {
            let toml: Arc<str> = to_toml(rules).into();
            Part { file: file.map(PathBuf::from), read: toml.clone(), toml, watcher: Weak::new() }
        });
        self.0.insert(source.to_owned(), parts.collect());
    }

    /// Puts a file's new rules in place of its old ones. A file that is new to the source replaces
    /// rules that came from no file, and its rules replace their like in files that are not watched.
    pub(super) fn read_file(
        &mut self,
        source: &str,
        file: &WatchedFile,
        rules: &RuleSet,
    ) -> Result<Option<Edit>, Error> {
        let parts = self.0.entry(source.to_owned()).or_default();
        let after: Arc<str> = to_toml(rules.rules()).into();
        let new = Part {
            file: Some(file.path.clone()),
            read: after.clone(),
            toml: after.clone(),
            watcher: file.watcher.clone(),
        };
        let is_copy =
            |part: &Part| part.read == after && !part.is_watched() && !rules.rules().is_empty();
        let position = (parts.iter().position(|part| part.watcher.ptr_eq(&file.watcher)))
            .or_else(|| parts.iter().position(|part| part.is_file(&file.path)))
            .or_else(|| parts.iter().position(is_copy));
        if let Some(position) = position {
            let before = std::mem::replace(&mut parts[position], new).read;
            return Ok((before != after).then_some(Edit { position, before, after }));
        }
        parts.retain(|part| part.file.is_some());
        for part in parts.iter_mut().filter(|part| !part.is_watched()) {
            part.toml = to_toml(&not_replaced(&parse(&part.toml)?, rules.rules())).into();
        }
        parts.push(new);
        Ok(None)
    }
}
