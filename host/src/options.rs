//! How an engine is opened.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use resilience_core::Readings;

use crate::{Capacities, Engine, Error, ManualClock, RuleSet};

/// How to open an [`Engine`].
#[derive(Clone, Default)]
#[must_use]
pub struct Options {
    pub(crate) rules: Option<RuleSet>,
    pub(crate) source: Option<String>,
    pub(crate) shared: Option<PathBuf>,
    pub(crate) group: Option<u32>,
    pub(crate) access: Access,
    pub(crate) clock: Option<ManualClock>,
    pub(crate) readings: Option<Arc<dyn Readings + Send + Sync>>,
    pub(crate) capacities: Capacities,
    pub(crate) seed: Option<u64>,
    pub(crate) lock_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Access {
    #[default]
    Create,
    Attach,
    Operate,
    Look,
}

impl Options {
    /// A private engine with no rules, on the real clock.
    pub fn new() -> Self {
        Self::default()
    }

    /// The rules to start with. In a shared engine the newest of the living processes' rules apply,
    /// so a recycled worker undoes neither a release nor an operator's load.
    pub fn rules(self, rules: RuleSet) -> Self {
        Self { rules: Some(rules), ..self }
    }

    /// The source that those rules belong to.
    pub fn source(self, source: impl Into<String>) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    /// Shares the engine with every process that names the same segment: a name, which lives in a
    /// fixed folder of the system, or a path, which has a slash in it.
    pub fn shared(self, segment: impl Into<PathBuf>) -> Self {
        Self { shared: Some(segment.into()), ..self }
    }

    /// Shares the segment with the users of a group, by its id: a new segment gets that group and
    /// mode 0660, and another user's segment is accepted if it has that group.
    pub fn group(self, group_id: u32) -> Self {
        Self { group: Some(group_id), ..self }
    }

    /// Fails if the segment does not exist yet.
    pub fn attach_only(self) -> Self {
        Self { access: Access::Attach, ..self }
    }

    /// Attaches as an operator's tool, for which there is room beyond the segment's `processes`.
    pub fn operator(self) -> Self {
        Self { access: Access::Operate, ..self }
    }

    /// Opens an existing segment to read its statistics, rules and events, and changes nothing.
    pub fn read_only(self) -> Self {
        Self { access: Access::Look, ..self }
    }

    /// Runs the engine, and its sleeps, on a manual clock.
    pub fn clock(self, clock: ManualClock) -> Self {
        Self { clock: Some(clock), ..self }
    }

    /// Takes CPU and load readings from here, and not from the [`Machine`](crate::Machine).
    pub fn readings(self, readings: Arc<dyn Readings + Send + Sync>) -> Self {
        Self { readings: Some(readings), ..self }
    }

    /// The most that the tables may grow to.
    pub fn capacities(self, capacities: Capacities) -> Self {
        Self { capacities, ..self }
    }

    /// Fixes the seed of a new engine's hashes and of this process's jitter, which makes a
    /// simulation repeatable. Leave it random where outsiders choose keys.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// How long opening, loading and creating a guard wait for another writer: 5 s.
    pub fn lock_timeout(self, timeout: Duration) -> Self {
        Self { lock_timeout: Some(timeout), ..self }
    }

    pub(crate) fn wait_for_lock(&self) -> Duration {
        self.lock_timeout.unwrap_or(Duration::from_secs(5))
    }

    /// Opens the engine.
    pub fn open(self) -> Result<Engine, Error> {
        Engine::with_options(self)
    }
}
