//! Applying the rules that are published on the server, and putting back those that it loses.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use resilience::{Engine, Error};

use super::Trouble;
use super::published::Published;
use super::releases::Releases;
use crate::fleet::Server;
use crate::fleet::rules::{self, Fetched, Stored};
use crate::text::warn;

/// Asking needs no second protocol, and misses nothing over a lost connection or a failover.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A text with no date gets one this long before it was fetched, since a later text may have been
/// dated already and be on its way.
const UNDATED_AGE_MS: u64 = 10_000;

#[derive(Default)]
struct Follower {
    /// The revision that was last fetched.
    revision: Option<Vec<u8>>,
    /// Nothing is left to do for it.
    is_settled: bool,
    /// Those before it. If one returns, even a text with no date is known to be old.
    past_revisions: HashSet<Vec<u8>>,
    /// The text of each source that was last applied or refused, and so is not tried again.
    tried: HashMap<String, Vec<u8>>,
    in_force: HashMap<String, Published>,
    releases: Releases,
    restoring: Trouble,
    recording: Trouble,
}

impl Follower {
    /// Puts back what the server has lost, and takes the outdated texts out of `fetched`.
    fn restore(&mut self, server: &mut Server, fetched: &mut Fetched) -> anyhow::Result<()> {
        let has_gone_back =
            fetched.revision.as_ref().is_some_and(|it| self.past_revisions.contains(it));
        let mut outcome = Ok(());
        for (source, copy) in &self.in_force {
            let is_outdated = |stored: &Stored| match stored.published_ms() {
                Some(published_ms) => published_ms < copy.published_ms,
                None => has_gone_back,
            };
            let stored = fetched.sources.get(source);
            if stored.is_none_or(|stored| stored.text() != copy.text && is_outdated(stored)) {
                let lost = (&copy.text[..], copy.overridden.as_ref(), copy.published_ms);
                match rules::restore(server, source, lost, stored) {
                    Ok(()) => warn(format_args!("put source {source:?} back, since Redis lost it")),
                    failed => outcome = failed,
                }
                fetched.sources.remove(source);
            }
        }
        outcome
    }

    fn apply(&mut self, engine: &Engine, fetched: &Fetched) -> Result<(), Error> {
        for (source, stored) in &fetched.sources {
            if self.tried.get(source).is_some_and(|tried| tried == stored.text()) {
                continue;
            }
            let published_ms = stored.published_ms().unwrap_or_else(|| {
                let last_ms = self.in_force.get(source).map_or(0, |last| last.published_ms);
                fetched.now_ms.saturating_sub(UNDATED_AGE_MS).max(last_ms.saturating_add(1))
            });
            let came_first = self.releases.ran_by(source, published_ms);
            if let Some(copy) = Published::load(engine, source, stored, published_ms, came_first)? {
                self.in_force.insert(source.clone(), copy);
            }
            self.tried.insert(source.clone(), stored.text().to_vec());
        }
        Ok(())
    }

    /// Agrees with the fleet on what each source overrides. Returns whether nothing is left to do.
    fn agree(
        &mut self,
        engine: &Engine,
        server: &mut Server,
        fetched: &Fetched,
    ) -> Result<bool, Error> {
        let (mut is_agreed, mut outcome) = (true, Ok(()));
        for (source, copy) in &mut self.in_force {
            let stored = fetched.sources.get(source).filter(|stored| stored.text() == copy.text);
            let Some(stored) = stored else { continue };
            copy.learn(engine, source, stored)?;
            let own = copy.overridden.clone().or(engine.overridden(source)?);
            if let Some(own) = own.filter(|own| stored.overridden.as_ref() != Some(own)) {
                // Even after a write, which the server may lose before the next poll.
                is_agreed = false;
                if copy.may_record() {
                    outcome = outcome.and(rules::record(server, source, stored, &own));
                }
            }
        }
        match outcome {
            Ok(()) => _ = self.recording.end(),
            Err(error) => self
                .recording
                .note(format!("cannot record what the fleet's rules override: {error}")),
        }
        Ok(is_agreed)
    }

    fn poll(&mut self, engine: &Engine, server: &mut Server) -> anyhow::Result<()> {
        let is_same = rules::revision(server)? == self.revision;
        if !self.releases.look(engine)? && is_same && self.is_settled {
            return Ok(());
        }
        let mut fetched = rules::fetch(server)?;
        let last = std::mem::replace(&mut self.revision, fetched.revision.clone());
        self.past_revisions.extend(last.filter(|last| Some(last) != self.revision.as_ref()));
        self.is_settled = false;
        // An agent that may not write must still follow.
        match self.restore(server, &mut fetched) {
            Ok(()) => _ = self.restoring.end(),
            Err(error) => self.restoring.note(format!("cannot put back lost rules: {error}")),
        }
        self.apply(engine, &fetched)?;
        self.releases.date(fetched.now_ms);
        self.is_settled = self.agree(engine, server, &fetched)? && !self.restoring.is_on();
        Ok(())
    }
}

/// Runs until the process ends.
pub fn run(engine: &Engine, mut server: Server) {
    let (mut follower, mut trouble) = (Follower::default(), Trouble::default());
    loop {
        match follower.poll(engine, &mut server) {
            Ok(()) if trouble.end() => warn("following the fleet's rules again"),
            Ok(()) => {}
            Err(error) => trouble.note(format!("cannot follow the fleet's rules: {error}")),
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
