//! The engine: rules in, guards out.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::instance::Instance;
use crate::rules::bounds::MAX_NAME_BYTES;
use crate::rules::{Rule, RuleError};
use crate::sources::{Change, Overridden, Publication};
use crate::{Capacities, Error, Guard, Options, RuleSet, succession};

/// The source that rules belong to unless another is named.
pub const DEFAULT_SOURCE: &str = "default";

/// A set of rules and their state. Clones are the same engine, which lives until the last clone
/// and the last of its guards are dropped.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Instance>);

/// Where a source's rules come from, in a shared engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceState {
    /// The living processes that opened with rules for it, or watch a file for it.
    pub processes: usize,
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    match name.len() {
        0 => Err(Error::Invalid(format!("a {what} needs a name"))),
        1..=MAX_NAME_BYTES => Ok(()),
        len => Err(Error::Invalid(format!(
            "a {what}'s name can have at most {MAX_NAME_BYTES} bytes, and this one has {len}"
        ))),
    }
}

impl Engine {
    /// A private engine with the rules in a file. See [`Options`] for any other.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(RuleSet::from_file(path)?)
    }

    /// A private engine with these rules.
    pub fn new(rules: RuleSet) -> Result<Self, Error> {
        Options::new().rules(rules).open()
    }

    pub(crate) fn with_options(options: Options) -> Result<Self, Error> {
        let engine = Self(Arc::new(succession::open(&options)?));
        if let Some(rules) = options.rules {
            engine.apply(
                options.source.as_deref().unwrap_or(DEFAULT_SOURCE),
                Ok(&rules),
                Change::Open,
            )?;
        }
        Ok(engine)
    }

    /// The guard of a resource. A resource that no rule covers is admitted and measured.
    pub fn guard(&self, resource: &str) -> Result<Guard, Error> {
        Guard::new(self.clone(), resource)
    }

    /// Replaces the default source with the rules in a file, keeping the state of each rule that
    /// stays. After an error nothing has changed.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.load_with(DEFAULT_SOURCE, || RuleSet::from_file(path))
    }

    /// Like [`load`](Self::load), from text.
    pub fn load_text(&self, text: &str) -> Result<(), Error> {
        self.load_with(DEFAULT_SOURCE, || RuleSet::from_text(text))
    }

    /// Replaces one source, and leaves the others as they are.
    pub fn load_rules(&self, source: &str, rules: &RuleSet) -> Result<(), Error> {
        self.apply(source, Ok(rules), Change::Load).map(drop)
    }

    /// Like [`load_rules`](Self::load_rules), and rules that cannot be read count in
    /// [`Stats::failed_loads`](crate::Stats::failed_loads).
    pub fn load_with(
        &self,
        source: &str,
        read: impl FnOnce() -> Result<RuleSet, RuleError>,
    ) -> Result<(), Error> {
        self.apply(source, read().as_ref(), Change::Load).map(drop)
    }

    /// Like [`load_with`](Self::load_with), for an agent. The rules stay through the service's
    /// releases, except for those that a release changes, and through its restarts while an agent runs.
    /// A rule counts as changed unless it is `overridden`, which by default the present ones are.
    pub fn load_published(
        &self,
        source: &str,
        publication: Publication,
        overridden: Option<&Overridden>,
        read: impl FnOnce() -> Result<RuleSet, RuleError>,
    ) -> Result<(), Error> {
        self.apply(source, read().as_ref(), Change::Publish(publication, overridden)).map(drop)
    }

    /// What a source's published rules override. `None` if there are none, or if this engine has
    /// neither been told nor had rules of the service since they came.
    pub fn overridden(&self, source: &str) -> Result<Option<Overridden>, Error> {
        let catalogue = self.0.settled_catalogue()?;
        let published = catalogue.source(source).map(|it| &it.text.declarations.published);
        Ok(published.and_then(|published| published.as_ref()?.overridden.clone()))
    }

    /// Each source that living processes of a shared engine have rules for, and a number that changes
    /// with those rules. It means nothing to another engine.
    pub fn releases(&self) -> Result<Vec<(String, u64)>, Error> {
        let catalogue = self.0.current_catalogue()?;
        let living = Vec::from_iter(self.0.segment.living_ids(self.0.tables(), None));
        let texts = catalogue.sources.iter().map(|source| &source.text);
        Ok(texts
            .filter(|text| text.declarations.processes(living.iter().copied()) != 0)
            .map(|text| (text.name.clone(), text.declarations.release(self.0.core(), &living)))
            .collect())
    }

    pub(crate) fn apply(
        &self,
        source: &str,
        rules: Result<&RuleSet, &RuleError>,
        how: Change<'_>,
    ) -> Result<bool, Error> {
        self.0.process()?;
        check_name("source", source)?;
        if source.contains('\0') {
            return Err(Error::Invalid("a source's name cannot hold a NUL character".to_owned()));
        }
        let load = |rules: &RuleSet| match self.0.change(source, rules, how) {
            Err(Error::Capacity(cause) | Error::Invalid(cause)) => Err(rules.error(cause).into()),
            loaded => loaded.inspect(|_| self.0.upkeep.warn_of_slips(&rules.slips)),
        };
        let rules = rules.map_err(|error| error.clone().into());
        let loaded =
            rules.and_then(|rules| self.0.check_readings(rules).and_then(|()| load(rules)));
        self.0.check_open()?;
        // Relaxed: it is only a statistic.
        loaded.inspect_err(|_| _ = self.0.tables().control.failed_loads.fetch_add(1, Relaxed))
    }

    /// The names of the sources that have been loaded, in order.
    pub fn sources(&self) -> Result<Vec<String>, Error> {
        Ok(self
            .0
            .settled_catalogue()?
            .sources
            .iter()
            .map(|source| source.text.name.clone())
            .collect())
    }

    /// `None` if there is no such source.
    pub fn source_state(&self, source: &str) -> Result<Option<SourceState>, Error> {
        Ok(self.0.settled_catalogue()?.source(source).map(|source| {
            let declared = &source.text.declarations;
            SourceState { processes: declared.processes(self.0.segment.members(self.0.tables())) }
        }))
    }

    /// The rules that the living processes of a shared engine have for a source, whatever has been
    /// loaded over them. `None` if there is no such process.
    pub fn own_rules(&self, source: &str) -> Result<Option<Vec<Rule>>, Error> {
        let catalogue = self.0.settled_catalogue()?;
        let Some(source) = catalogue.source(source) else { return Ok(None) };
        let members = Vec::from_iter(self.0.segment.members(self.0.tables()));
        source.text.declarations.rules(self.0.core(), &members)
    }

    /// The rules in force: those of one source, or of all.
    pub fn rules(&self, source: Option<&str>) -> Result<Vec<Rule>, Error> {
        let catalogue = self.0.settled_catalogue()?;
        let sources = catalogue
            .sources
            .iter()
            .filter(|other| source.is_none_or(|name| other.text.name == name));
        Ok(sources.flat_map(|source| source.rules.iter().cloned()).collect())
    }

    /// The number of times that the rules have changed, in any process.
    #[inline]
    pub fn version(&self) -> u64 {
        if self.0.is_stale() { 0 } else { self.0.core().version() }
    }

    /// The sizes of the engine's tables.
    pub fn capacities(&self) -> Capacities {
        self.0.segment.capacities()
    }

    /// The file of a shared engine.
    pub fn segment_path(&self) -> Option<&Path> {
        self.0.segment.path()
    }

    /// Whether that file has been deleted. The processes that have it open carry on together, but
    /// any that starts later gets a new one.
    pub fn is_segment_deleted(&self) -> bool {
        self.0.segment.is_deleted()
    }

    /// Nanoseconds on the engine's clock.
    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.0.clock.now_ns()
    }

    /// Sleeps, or moves a manual clock on.
    pub fn sleep(&self, duration: Duration) {
        self.0.clock.sleep(duration);
    }

    /// Frees the engine's memory now, whoever still holds a clone or a guard. It is safe while
    /// other threads make calls: they get [`Fault::Closed`](crate::Fault::Closed). The other
    /// processes of a shared engine take back the permits that this one still has.
    pub fn close(&self) {
        self.0.close();
    }
}

impl PartialEq for Engine {
    /// Whether one is a clone of the other.
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Engine")
            .field("shared", &self.segment_path())
            .field("version", &self.version())
            .finish()
    }
}
