//! The rules that this process has declared, file by file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::declarations::Files;
use super::parse;
use crate::rules::set::FileGroup;
use crate::rules::{not_replaced, to_toml};
use crate::{Error, RuleSet};

#[derive(Clone)]
struct Part {
    /// The files that were parsed as one. None for rules that were given as text or built in code.
    paths: Vec<PathBuf>,
    is_hystrixs: bool,
    /// What this process last read.
    read: Arc<str>,
    /// What it stands for now, which another process's watcher may have changed.
    toml: Arc<str>,
    watchers: Vec<Weak<AtomicBool>>,
}

fn is_running(watcher: &Weak<AtomicBool>) -> bool {
    // A forked child never drops what its parent's thread held. Relaxed: it guards no other word.
    watcher.upgrade().is_some_and(|is_stopped| !is_stopped.load(Relaxed))
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one == other
        || one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|it| it == one))
}

impl Part {
    fn is_watched(&self) -> bool {
        self.watchers.iter().any(is_running)
    }

    fn has_file(&self, path: &Path) -> bool {
        self.paths.iter().any(|file| is_same_file(file, path))
    }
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
        let parts = rules.by_group().map(|(FileGroup { paths, is_hystrixs, .. }, rules)| {
            let toml: Arc<str> = to_toml(rules).into();
            Part { paths, is_hystrixs, read: toml.clone(), toml, watchers: Vec::new() }
        });
        self.0.insert(source.to_owned(), parts.collect());
    }

    /// The files that must be read with the one at `path`, and that one, in their order.
    pub(crate) fn group_of(&self, source: &str, path: &Path, is_hystrixs: bool) -> Vec<PathBuf> {
        let mut parts = self.0.get(source).into_iter().flatten();
        if let Some(part) = parts.clone().find(|part| part.has_file(path)) {
            // The watcher's own name for its file may be a link, which it must follow.
            let named =
                |file: &PathBuf| if is_same_file(file, path) { path.into() } else { file.clone() };
            return part.paths.iter().map(named).collect();
        }
        let others = parts.find(|part| is_hystrixs && part.is_hystrixs).into_iter();
        // A file that is gone has been replaced by this one.
        let others = others.flat_map(|part| &part.paths).filter(|file| file.exists());
        others.cloned().chain([path.into()]).collect()
    }

    /// Puts a file's new rules in place of its old ones. A file that is new to the source replaces
    /// rules that came from no file, and its rules replace their like in files that are not watched.
    pub(super) fn read_file(
        &mut self,
        source: &str,
        watcher: &Weak<AtomicBool>,
        rules: &RuleSet,
    ) -> Result<Option<Edit>, Error> {
        let parts = self.0.entry(source.to_owned()).or_default();
        let after: Arc<str> = to_toml(rules.rules()).into();
        let mut new = Part {
            paths: rules.paths().cloned().collect(),
            is_hystrixs: rules.has_hystrix_files(),
            read: after.clone(),
            toml: after.clone(),
            watchers: vec![watcher.clone()],
        };
        let is_copy =
            |part: &Part| part.read == after && !part.is_watched() && !rules.rules().is_empty();
        let position = (parts
            .iter()
            .position(|part| part.watchers.iter().any(|it| it.ptr_eq(watcher))))
        .or_else(|| parts.iter().position(|part| new.paths.iter().any(|path| part.has_file(path))))
        .or_else(|| parts.iter().position(|part| new.is_hystrixs && part.is_hystrixs))
        .or_else(|| parts.iter().position(is_copy));
        if let Some(position) = position {
            let old = &mut parts[position];
            let others = old.watchers.iter().filter(|it| is_running(it) && !it.ptr_eq(watcher));
            new.watchers.extend(others.cloned());
            // A file that joins a group is new to this process, and no news to the others.
            let is_edit = new.paths.iter().all(|path| old.has_file(path)) || !new.is_hystrixs;
            let before = std::mem::replace(old, new).read;
            return Ok((is_edit && before != after).then_some(Edit { position, before, after }));
        }
        parts.retain(|part| !part.paths.is_empty());
        for part in parts.iter_mut().filter(|part| !part.is_watched()) {
            part.toml = to_toml(&not_replaced(&parse(&part.toml)?, rules.rules())).into();
        }
        parts.push(new);
        Ok(None)
    }
}
