//! Working out the next state of a shared engine's sources. Nothing here changes the engine.

use std::collections::BTreeMap;

use resilience_core::engine::Engine as Core;

use super::declarations::{Declarations, Files, Load, digest, set_digest};
use super::own::{Edit, OwnRules};
use super::parse;
use super::published::{Overridden, Publication, Published};
use crate::compile::SourceText;
use crate::rules::{Rule, not_replaced, to_toml};
use crate::{Error, RuleSet, os};

pub(super) struct Draft<'a> {
    core: &'a Core<'a>,
    pub(super) sources: BTreeMap<String, SourceText>,
    /// The ids that other living processes show.
    others: Vec<u32>,
    /// This process's id. Zero if it declares nothing.
    pub(super) own_id: u32,
    /// Whether a set has been added or edited.
    pub(super) has_new_set: bool,
}

/// The rules of one set.
pub(super) fn rules_of(files: &Files) -> Result<Vec<Rule>, Error> {
    let rules: Vec<Vec<Rule>> = files.iter().map(|toml| parse(toml)).collect::<Result<_, _>>()?;
    RuleSet::new(rules.concat()).map(|set| set.rules).map_err(|error| Error::Invalid(error.cause))
}

/// Each rule as the first set that has it says. A set that would make the whole too large is left out.
pub(super) fn merged(sets: &[&Files]) -> Result<String, Error> {
    if let [files] = sets
        && let [toml] = files.as_slice()
    {
        return Ok(toml.to_string());
    }
    let mut rules = sets.first().map_or(Ok(Vec::new()), |files| rules_of(files))?;
    for older in sets.iter().skip(1).flat_map(|files| rules_of(files)) {
        let more = not_replaced(&older, &rules);
        if !more.is_empty()
            && let Ok(both) = RuleSet::new(rules.iter().cloned().chain(more))
        {
            rules = both.rules;
        }
    }
    Ok(to_toml(&rules))
}

impl<'a> Draft<'a> {
    pub(super) fn new(
        core: &'a Core<'a>,
        sources: impl Iterator<Item = SourceText>,
        others: Vec<u32>,
        own_id: u32,
    ) -> Self {
        let sources = sources.map(|text| (text.name.clone(), text)).collect();
        let mut draft = Self { core, sources, others, own_id, has_new_set: false };
        let living = draft.living();
        // Before any arrival, so that a restart with the same rules ends a load too.
        for declared in draft.declarations_mut() {
            let sets = declared.load.as_ref().map(|_| declared.ranked(core, &living));
            let digests: Vec<_> = sets.iter().flatten().map(|set| set_digest(core, set)).collect();
            if let Some(load) = &mut declared.load {
                load.outranks.retain(|digest| digests.contains(digest));
            }
        }
        draft
    }

    fn declarations_mut(&mut self) -> impl Iterator<Item = &mut Declarations> {
        self.sources.values_mut().map(|text| &mut text.declarations)
    }

    pub(super) fn source(&mut self, name: &str) -> &mut SourceText {
        let new = || SourceText { name: name.to_owned(), toml: to_toml(&[]), ..Default::default() };
        self.sources.entry(name.to_owned()).or_insert_with(new)
    }

    fn is_recorded(&self, id: u32) -> bool {
        self.sources.values().any(|text| text.declarations.set(id).is_some())
    }

    /// The ids of the declarations that count, in order.
    pub(super) fn living(&self) -> Vec<u32> {
        let mut ids = [&self.others[..], &[self.own_id]].concat();
        ids.retain(|id| self.is_recorded(*id));
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// Ids whose declarations were dropped while no process showed them.
    pub(super) fn unknown(&self) -> impl Iterator<Item = u32> {
        self.others.iter().copied().filter(|id| !self.is_recorded(*id))
    }

    pub(super) fn update(&self, own: &mut OwnRules) {
        for text in self.sources.values() {
            text.declarations.set(self.own_id).inspect(|files| own.follow(&text.name, files));
        }
    }

    /// Changes a file for every process that declared it, so that one watcher serves them all.
    /// Empty files all look alike, so one of those is changed only in this process's own set.
    pub(super) fn edit(&mut self, source: &str, Edit { position, before, after }: &Edit) {
        let (own_id, is_empty) = (self.own_id, **before == to_toml(&[]));
        let (digest, declared) = (digest(self.core, after), &mut self.source(source).declarations);
        let own_file = declared.set(own_id).and_then(|files| files.get(*position));
        let is_news = own_file != Some(after);
        let mut is_edited = false;
        for (id, files) in &mut declared.sets {
            for (at, toml) in files.iter_mut().enumerate() {
                if toml == before && (!is_empty || (*id, at) == (own_id, *position)) {
                    (*toml, is_edited) = (after.clone(), true);
                }
            }
        }
        if is_news {
            declared.put_first(digest);
        }
        self.has_new_set |= is_news || is_edited;
    }

    /// Gives this process the id of a declaration that is just like its own, new if need be.
    pub(super) fn declare(&mut self, own: &OwnRules) {
        let is_same = |id: &u32| {
            own.sources().all(|name| self.sources.contains_key(name))
                && (self.sources.values())
                    .all(|text| text.declarations.set(*id) == own.files(&text.name).as_ref())
        };
        if own.sources().next().is_none() {
            self.own_id = 0;
            return;
        }
        let recorded = self.sources.values().flat_map(|text| &text.declarations.sets);
        let candidates = [self.own_id].into_iter().chain(self.others.iter().copied());
        if let Some(id) = candidates.chain(recorded.map(|(id, _)| *id)).find(is_same) {
            self.own_id = id;
            return;
        }
        (self.own_id, self.has_new_set) = (os::random() as u32 | 1, true);
        for name in own.sources() {
            self.add_set(name, own.files(name).unwrap_or_default());
        }
    }

    fn add_set(&mut self, source: &str, files: Files) {
        let (core, id) = (self.core, self.own_id);
        let declared = &mut self.source(source).declarations;
        let inherited = declared.load.as_ref().and_then(|load| load.inherited);
        for digest in files.iter().map(|toml| digest(core, toml)) {
            if !declared.seen.contains(&digest) {
                declared.put_first(digest);
            }
        }
        if inherited.is_some_and(|set| merged(&[&files]).is_ok_and(|toml| set.matches(&toml))) {
            declared.load =
                Some(Load { outranks: vec![set_digest(core, &files)], inherited: None });
        }
        declared.sets.push((id, files));
    }

    pub(super) fn load(&mut self, source: &str, toml: String) {
        let (core, living) = (self.core, self.living());
        let text = self.source(source);
        let sets = text.declarations.ranked(core, &living);
        let outranks = sets.iter().map(|files| set_digest(core, files)).collect();
        text.declarations.load = Some(Load { outranks, inherited: None });
        (text.toml, text.declarations.basis) = (toml, 0);
    }

    /// Ends any load, unless the only news is what is `overridden`. With no rules, a publication that
    /// adds only takes the last one away.
    pub(super) fn publish(
        &mut self,
        source: &str,
        toml: String,
        publication: Publication,
        overridden: Option<&Overridden>,
    ) -> Result<(), Error> {
        let (core, living) = (self.core, self.living());
        let text = self.source(source);
        let declared = &mut text.declarations;
        let is_same = |last: &Published| (&last.toml, last.publication) == (&toml, publication);
        let last = declared.published.take().filter(is_same).map(|last| last.overridden);
        let overridden = overridden.cloned().or_else(|| last.clone().flatten());
        let mut published = Published { toml, publication, overridden };
        if declared.load.is_some() && last.is_some_and(|last| last != published.overridden) {
            declared.published = Some(published);
            return Ok(());
        }
        text.toml = match declared.ranked(core, &living).as_slice() {
            [] => published.toml.clone(),
            sets => published.merge(&merged(sets)?)?,
        };
        let is_withdrawn = publication.adds && published.toml == to_toml(&[]);
        (declared.published, declared.load, declared.basis) =
            ((!is_withdrawn).then_some(published), None, 0);
        Ok(())
    }

    /// Drops what was published for a source whose processes have all gone, if it `is_orphaned`.
    pub(super) fn restart(&mut self, source: &str, is_orphaned: impl FnOnce() -> bool) {
        let (core, living) = (self.core, self.living());
        let declared = &mut self.source(source).declarations;
        if declared.published.is_some()
            && declared.ranked(core, &living).is_empty()
            && is_orphaned()
        {
            (declared.published, declared.basis) = (None, 0);
        }
    }

    /// Puts in force what follows from the `most` highest sets of each source. Zero means the highest
    /// alone, with no published rules. With no living set, a source stays as it is.
    pub(super) fn settle(&mut self, most: usize) -> Result<(), Error> {
        let (core, living) = (self.core, self.living());
        for text in self.sources.values_mut() {
            let declared = &text.declarations;
            let sets = declared.ranked(core, &living);
            let is_outranked = declared.load.as_ref().is_some_and(|load| !load.outranks.is_empty());
            let basis = declared.release(core, &living);
            if !sets.is_empty() && !is_outranked && basis != declared.basis {
                let own = merged(&sets[..most.clamp(1, sets.len())])?;
                // A release starts even if the two are too large together.
                let published = text.declarations.published.as_mut().filter(|_| most != 0);
                text.toml = published.and_then(|it| it.merge(&own).ok()).unwrap_or(own);
                (text.declarations.load, text.declarations.basis) = (None, basis);
            }
            text.declarations.forget_all_but(core, &living);
        }
        Ok(())
    }
}
