//! How an engine is opened, and how large it is.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use resilience_core::Readings;
use resilience_core::engine as core_engine;

use crate::rules::{Target, to_toml};
use crate::{Engine, Error, ManualClock, RuleSet};

/// The sizes of an engine's tables, fixed when it is created.
///
/// As an option, zero means the default, and `resources` and `rules` then grow to twice what the
/// opening rules need. An engine that attaches to a segment takes the segment's sizes, and fails
/// if it asked for larger ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacities {
    /// Resources that have state at one time: 1,024.
    pub resources: u32,
    /// Rules, over all sources: 2,048. A rule with long lists takes the room of several.
    pub rules: u32,
    /// Keys that are in debt or in flight at one time: 65,536. Each takes 32 bytes.
    pub keys: u32,
    /// Calls in flight: 16,384, and one more for each stripe of each resource.
    pub permits: u32,
    /// Processes attached to a shared segment: 256.
    pub processes: u32,
    /// Bulkheads and breakers that one call can pass through: 10.
    pub holds: u32,
    /// Calls of one resource that update its statistics without atomic instructions: 2.
    pub stripes: u32,
}

/// The room for each rule, and for the pattern rules of each resource. Two generations of steps
/// are alive during a reload, and one of state.
const ARENA_WORDS_PER_RULE: u64 = 128;
const ARENA_WORDS_PER_RESOURCE: u64 = 192;
const TEXT_BYTES_PER_RULE: usize = 256;
/// What even the smallest engine gets, so that one rule with many buckets or a long message fits.
const SPARE_ARENA_WORDS: u64 = 8192;
const SPARE_TEXT_BYTES: usize = 16 << 10;
const EVENTS: u32 = 256;

impl Capacities {
    const DEFAULT: Self = Self {
        resources: 1024,
        rules: 2048,
        keys: 65_536,
        permits: 16_384,
        processes: 256,
        holds: 10,
        stripes: 2,
    };
    const MAX: Self = Self {
        resources: 50_000,
        rules: 50_000,
        keys: 1 << 27,
        permits: 400_000,
        processes: core_engine::MAX_OWNER as u32,
        holds: 64,
        stripes: 64,
    };
    const NAMES: [&str; 7] =
        ["resources", "rules", "keys", "permits", "processes", "holds", "stripes"];

    pub(crate) fn to_array(self) -> [u32; 7] {
        [
            self.resources,
            self.rules,
            self.keys,
            self.permits,
            self.processes,
            self.holds,
            self.stripes,
        ]
    }

    pub(crate) fn from_array(
        [resources, rules, keys, permits, processes, holds, stripes]: [u32; 7],
    ) -> Self {
        Self { resources, rules, keys, permits, processes, holds, stripes }
    }

    /// Fills in the defaults for an engine that starts with `rules`.
    pub(crate) fn or_defaults(self, rules: Option<&RuleSet>) -> Result<Self, Error> {
        let rules = rules.map_or(&[][..], RuleSet::rules);
        let names = rules.iter().flat_map(|rule| match &rule.target {
            Target::Resources(names) => names.as_slice(),
            _ => &[],
        });
        let twice = |needed: usize, default: u32, max: u32| {
            (2 * needed).clamp(default as usize, max as usize) as u32
        };
        let rules_needed = rules.len().max(to_toml(rules).len() / TEXT_BYTES_PER_RULE * 4);
        let defaults = Self {
            resources: twice(
                names.collect::<HashSet<_>>().len(),
                Self::DEFAULT.resources,
                Self::MAX.resources,
            ),
            rules: twice(rules_needed, Self::DEFAULT.rules, Self::MAX.rules),
            ..Self::DEFAULT
        };
        let (asked, defaults) = (self.to_array(), defaults.to_array());
        let chosen = Self::from_array(std::array::from_fn(|at| {
            if asked[at] == 0 { defaults[at] } else { asked[at] }
        }));
        chosen.check().map(|()| chosen)
    }

    pub(crate) fn check(self) -> Result<(), Error> {
        let cause = match self.first_above(Self::MAX) {
            Some((option, asked, max)) => format!("the option `{option}` is {asked}, and can be at most {max}"),
            None if !self.stripes.is_power_of_two() => "the option `stripes` must be a power of two".to_owned(),
            None if !self.of_core().is_valid() => "the options are too large together: `permits` + `resources` x `stripes` can be at most 524,288, and that times `holds` at most 2,097,152".to_owned(),
            None => return Ok(()),
        };
        Err(Error::Invalid(cause))
    }

    /// The first option that is larger here than in `other`, and its two values.
    pub(crate) fn first_above(self, other: Self) -> Option<(&'static str, u32, u32)> {
        let pairs = Self::NAMES.into_iter().zip(self.to_array()).zip(other.to_array());
        pairs.map(|((name, own), other)| (name, own, other)).find(|(_, own, other)| own > other)
    }

    pub(crate) fn text_bytes(self) -> usize {
        self.rules as usize * TEXT_BYTES_PER_RULE + SPARE_TEXT_BYTES
    }

    pub(crate) fn of_core(self) -> core_engine::Capacities {
        let arena_words = u64::from(self.rules) * ARENA_WORDS_PER_RULE
            + u64::from(self.resources) * ARENA_WORDS_PER_RESOURCE
            + SPARE_ARENA_WORDS;
        core_engine::Capacities {
            // One more, for the catalogue.
            resources: self.resources + 1,
            permits: self.permits,
            holds: self.holds,
            stripes: self.stripes,
            histogram: true,
            key_entries: 2 * self.keys,
            events: EVENTS,
            arena_words: arena_words as u32,
        }
    }
}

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

    /// Shares the engine with every process that names the same segment: a name, which lives in
    /// `/dev/shm`, or a path, which has a slash in it.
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

    /// The sizes of the tables.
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
