//! Changing an engine's sources.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::declarations::{Load, combined};
use super::draft::{Draft, rules_of};
use super::own::OwnRules;
use super::published::{Overridden, Publication};
use crate::compile::{Catalogue, SourceText, WriteLock};
use crate::instance::Instance;
use crate::rules::{Format, to_toml};
use crate::segment::{Fingerprint, forget_declaration};
use crate::{Error, RuleSet, os};

/// How long a process waits for another writer when it can go on without writing.
const OPTIONAL_WAIT: Duration = Duration::from_secs(1);

/// How rules come to a source.
#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    /// The engine is opened with them.
    Open,
    /// They are in files that are watched, until this flag is set.
    Watch(&'a Weak<AtomicBool>),
    /// Somebody asks for just these.
    Load,
    /// An agent has them from its fleet.
    Publish(Publication, Option<&'a Overridden>),
}

type Request<'a> = Option<(&'a str, &'a RuleSet, Change<'a>)>;

/// Whether the two would put the same rules in force, for the same time.
fn agree(current: &Catalogue, draft: &Draft<'_>) -> bool {
    let mut kept = draft.sources.values().filter(|text| text.is_kept());
    let is_same = |before: &SourceText, after: &SourceText| {
        let loads = [before, after].map(|text| text.declarations.load.as_ref());
        (&before.name, &before.toml) == (&after.name, &after.toml)
            && before.declarations.published == after.declarations.published
            && match loads {
                [Some(before), Some(after)] => {
                    after.outranks.iter().all(|set| before.outranks.contains(set))
                }
                [before, after] => before.is_none() && after.is_none(),
            }
    };
    current.sources.iter().all(|source| kept.next().is_some_and(|text| is_same(&source.text, text)))
        && kept.next().is_none()
}

impl Instance {
    /// Returns whether the rules in force changed. After an error nothing has.
    pub(crate) fn change(
        &self,
        source: &str,
        rules: &RuleSet,
        how: Change<'_>,
    ) -> Result<bool, Error> {
        let before = self.membership.declared();
        let is_changed =
            self.own_rules.update(self.lock_timeout, |own| match self.segment.path() {
                Some(_) => self.change_shared(own, Some((source, rules, how)), self.lock_timeout),
                None => self.change_private(own, source, rules, how),
            })?;
        match how {
            Change::Open => self.declare_for_master(None),
            // An old worker that is on its way out does not speak for its master.
            Change::Watch(_) => self.declare_for_master(Some(before).filter(|id| *id != 0)),
            Change::Load | Change::Publish(..) => {}
        }
        Ok(is_changed)
    }

    /// Keeps a server's release alive while none of its workers is.
    fn declare_for_master(&self, before: Option<u32>) {
        if let Some(master) = self.segment.path().and_then(|_| os::master()) {
            self.tables().masters.note(master, self.membership.declared(), before);
            self.settle();
        }
    }

    /// A private engine has nobody to defer to, so the last word stands.
    fn change_private(
        &self,
        own: &OwnRules,
        source: &str,
        rules: &RuleSet,
        how: Change<'_>,
    ) -> Result<(OwnRules, bool), Error> {
        let mut own = own.clone();
        let toml = match how {
            Change::Watch(watcher) => {
                own.read_file(source, watcher, rules)?;
                to_toml(&rules_of(&own.files(source).unwrap_or_default())?)
            }
            Change::Open | Change::Load | Change::Publish(..) => {
                if !own.is_watching(source) {
                    own.replace(source, rules);
                }
                to_toml(rules.rules())
            }
        };
        let lock = WriteLock::take(self, self.lock_timeout)?;
        let current = self.current_catalogue()?;
        let mut draft = Draft::new(self.core(), current.texts().cloned(), Vec::new(), 0);
        let text = draft.source(source);
        text.toml = toml;
        if let Change::Open = how {
            text.declarations.put_first(0);
        }
        let is_changed = !agree(&current, &draft);
        if is_changed {
            lock.store(&current, draft.sources.values(), Some(rules))?;
        }
        Ok((own, is_changed))
    }

    /// What would follow from the request, and from the `most` highest sets of each source.
    fn draft(
        &self,
        current: &Catalogue,
        own: &OwnRules,
        request: Request<'_>,
        most: usize,
    ) -> Result<(Draft<'_>, OwnRules), Error> {
        let others = self.segment.living_ids(self.tables(), self.membership.owner()).collect();
        let texts = current.texts().cloned();
        let mut draft = Draft::new(self.core(), texts, others, self.membership.declared());
        let mut own = own.clone();
        draft.update(&mut own);
        match request {
            Some((source, rules, Change::Open)) => {
                draft.restart(source, || !self.has_agent());
                own.replace(source, rules);
            }
            Some((source, rules, Change::Watch(watcher))) => {
                own.read_file(source, watcher, rules)?.inspect(|edit| draft.edit(source, edit));
            }
            Some((.., Change::Load | Change::Publish(..))) | None => {}
        }
        draft.declare(&own);
        match request {
            Some((source, rules, Change::Load)) => draft.load(source, to_toml(rules.rules())),
            Some((source, rules, Change::Publish(publication, overridden))) => {
                draft.publish(source, to_toml(rules.rules()), publication, overridden)?;
            }
            Some((.., Change::Open | Change::Watch(_))) | None => {}
        }
        draft.settle(most).map(|()| (draft, own))
    }

    fn change_shared(
        &self,
        own: &OwnRules,
        request: Request<'_>,
        mut timeout: Duration,
    ) -> Result<(OwnRules, bool), Error> {
        // A process whose rules change nothing needs no lock, so no stopped writer keeps it out.
        let mut without_lock = None;
        if let Some((.., Change::Open | Change::Watch(_))) = request {
            let current = self.current_catalogue()?;
            let (draft, own) = self.draft(&current, own, request, usize::MAX)?;
            let (agrees, is_known) = (agree(&current, &draft), !draft.has_new_set);
            if agrees && is_known {
                self.membership.declare(self.tables(), draft.own_id);
                return Ok((own, false));
            }
            if agrees || is_known {
                (without_lock, timeout) = (Some((own, draft.own_id)), timeout.min(OPTIONAL_WAIT));
            }
        }
        match (WriteLock::take(self, timeout), without_lock) {
            (Err(Error::Busy), Some((own, id))) => {
                // Upkeep does the rest.
                self.membership.declare(self.tables(), id);
                Ok((own, false))
            }
            // Where the rules of all releases do not fit together, the newest have the room.
            (lock, _) => {
                let lock = lock?;
                let least = usize::from(matches!(request, Some((.., Change::Publish(..)))));
                let mut written = self.write(&lock, own, request, usize::MAX);
                for most in (least..=1).rev() {
                    if let Err(Error::Capacity(_)) = written {
                        written = self.write(&lock, own, request, most);
                    }
                }
                written
            }
        }
    }

    fn write(
        &self,
        lock: &WriteLock<'_>,
        own: &OwnRules,
        request: Request<'_>,
        most: usize,
    ) -> Result<(OwnRules, bool), Error> {
        let (current, tables) = (self.current_catalogue()?, self.tables());
        let (draft, own) = self.draft(&current, own, request, most)?;
        let is_changed = !current.texts().map(|text| &text.toml).eq(draft
            .sources
            .values()
            .filter(|text| text.is_kept())
            .map(|text| &text.toml));
        // Relaxed: the lock orders writers, and a reader that is misled looks again later. It is
        // cleared first in case this process dies.
        tables.upkeep.settled.store(0, Relaxed);
        if draft.has_new_set || !agree(&current, &draft) {
            lock.store(&current, draft.sources.values(), request.map(|(_, rules, _)| rules))?;
        }
        self.membership.declare(tables, draft.own_id);
        draft.unknown().for_each(|id| forget_declaration(tables, id));
        let living = draft.living().into_iter().map(u64::from);
        tables.upkeep.settled.store(combined(self.core(), living), Relaxed);
        Ok((own, is_changed))
    }

    /// Takes over a source of an earlier segment. If that has a load in force over the rules that
    /// its processes `still_run` with, so has this once a process declares the same.
    pub(crate) fn inherit_source(
        &self,
        lock: &WriteLock<'_>,
        name: &str,
        toml: &str,
        still_run: Option<Fingerprint>,
    ) -> Result<(), Error> {
        let rules = RuleSet::parse(toml, Format::Toml)?;
        let current = self.current_catalogue()?;
        let mut draft = Draft::new(self.core(), current.texts().cloned(), Vec::new(), 0);
        let text = draft.source(name);
        let inherited = still_run.filter(|opened_with| !opened_with.matches(toml));
        text.declarations.sets.clear();
        text.declarations.load = Some(Load { outranks: Vec::new(), inherited });
        (text.toml, text.declarations.basis) = (to_toml(rules.rules()), 0);
        lock.store(&current, draft.sources.values(), Some(&rules))
    }

    /// Keeps the loads of the segment that this one succeeds, where its processes still run.
    pub(crate) fn inherit_loads(&self, lock: &WriteLock<'_>, old: &Self) -> Result<(), Error> {
        let (draft, _) = old.draft(&*old.current_catalogue()?, &OwnRules::default(), None, 1)?;
        for text in draft.sources.values().filter(|text| text.declarations.load.is_some()) {
            if let Some(newest) = text.declarations.ranked(old.core(), &draft.living()).first() {
                let still_run = Fingerprint::of(0, &to_toml(&rules_of(newest)?));
                self.inherit_source(lock, &text.name, &text.toml, Some(still_run))?;
            }
        }
        Ok(())
    }

    /// Follows the arrivals and departures of processes. It waits for nobody, and allocates nothing
    /// unless a declaration has found its first process or lost its last.
    pub(crate) fn settle(&self) {
        self.settle_within(Duration::ZERO);
    }

    /// The rules in force, for somebody who asks.
    pub(crate) fn settled_catalogue(&self) -> Result<Arc<Catalogue>, Error> {
        self.settle();
        self.current_catalogue()
    }

    fn settle_within(&self, timeout: Duration) {
        if self.segment.path().is_none() || self.membership.owner().is_none() {
            return;
        }
        let tables = self.tables();
        let mut living = self.segment.living_ids(tables, None).map(u64::from).peekable();
        let digest = living.peek().is_some().then(|| combined(self.core(), living));
        // Relaxed: see `write`.
        let is_settled = digest.is_none_or(|digest| digest == tables.upkeep.settled.load(Relaxed));
        if is_settled && self.membership.is_declaration_shown(tables) {
            return;
        }
        match self.own_rules.update(timeout, |own| self.change_shared(own, None, timeout)) {
            Ok(_) | Err(Error::Busy) => {}
            // Trying again would fail again, until other processes come or go.
            Err(_) => {
                self.membership.declare(tables, self.membership.declared());
                tables.upkeep.settled.store(digest.unwrap_or(0), Relaxed);
                tables.control.failed_loads.fetch_add(1, Relaxed);
            }
        }
    }

    /// Takes back this process's declaration, so that a rollback need not wait for a call.
    pub(crate) fn withdraw(&self) {
        if self.segment.path().is_some() && self.membership.declared() != 0 {
            let timeout = self.lock_timeout.min(OPTIONAL_WAIT);
            _ = self.own_rules.update(timeout, |_| Ok((OwnRules::default(), ())));
            self.membership.declare(self.tables(), 0);
            self.settle_within(timeout);
        }
    }
}
