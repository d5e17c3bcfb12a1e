//! How an engine is opened.

use std::time::Duration;

use resilience::{Capacities, Options};

use super::clock::rsl_clock;
use super::error::Failure;
use super::rules::{read_files, read_format, read_source};
use crate::boundary::{array, input};
use crate::growth::growing;
use crate::status::*;
use crate::values::rsl_text;

/// Fail if the shared segment does not exist yet.
pub const RSL_OPEN_ATTACH_ONLY: u32 = 1;
/// Open an existing segment to read its statistics, rules and events, and change nothing.
pub const RSL_OPEN_READ_ONLY: u32 = 2;
/// Use the option `group`.
pub const RSL_OPEN_GROUP: u32 = 4;
/// Use the option `seed`.
pub const RSL_OPEN_SEED: u32 = 8;

/// How to open an engine. Start from `rsl_default_options()`: zero always means the default.
#[repr(C)]
pub struct rsl_options {
    /// `sizeof(rsl_options)`.
    pub struct_size: u32,
    /// `RSL_OPEN_` bits.
    pub flags: u32,
    /// The paths of rule files, read as one set. Where the processes of a shared engine open it
    /// with different versions of a rule, the newest applies.
    pub files: *const rsl_text,
    pub file_count: usize,
    /// Rules as text, in place of files. Its `data` is NULL if there is none.
    pub text: rsl_text,
    /// "toml", "hystrix", "sentinel", "flow", "degrade", "system", "authority", "param-flow" or
    /// "isolation". Empty or "auto" tells it from the rules.
    pub format: rsl_text,
    /// The source that the rules belong to. Empty means "default".
    pub source: rsl_text,
    /// The segment to share the engine through: a name, or a path with a slash in it. Its `data`
    /// is NULL for a private engine.
    pub shared: rsl_text,
    /// A manual clock for the engine and its sleeps, or NULL.
    pub clock: *const rsl_clock,
    /// With `RSL_OPEN_SEED`: fixes hashes and jitter, which makes a simulation repeatable.
    pub seed: u64,
    /// How long opening, loading and creating a guard wait for another writer: 5 s.
    pub lock_timeout_ns: u64,
    /// With `RSL_OPEN_GROUP`: the id of a group whose users may share the segment.
    pub group: u32,
    /// Resources that have state at one time: 24,576, or twice what the rules name.
    pub resources: u32,
    /// Rules, over all sources: 200,000.
    pub rules: u32,
    /// Keys that are in debt or in flight at one time: 1,000,000.
    pub keys: u32,
    /// Calls in flight: 131,072.
    pub permits: u32,
    /// Processes attached to a shared segment: 4,087.
    pub processes: u32,
    /// Bulkheads, breakers, throttles and system bounds that one call can pass through: 14.
    pub holds: u32,
    /// The rows that a busy resource keeps its statistics in: one for each CPU, up to 64.
    pub stripes: u32,
}

growing! {
    rsl_options: flags, files, file_count, text, format, source, shared, clock, seed,
    lock_timeout_ns, group, resources, rules, keys, permits, processes, holds, stripes
}

impl rsl_options {
    pub(super) unsafe fn read(&self) -> Result<Options, Failure> {
        let Self { resources, rules, keys, permits, processes, holds, stripes, .. } = *self;
        let capacities = Capacities { resources, rules, keys, permits, processes, holds, stripes };
        let mut options = self.with_flags(Options::new().capacities(capacities))?;
        if self.lock_timeout_ns != 0 {
            options = options.lock_timeout(Duration::from_nanos(self.lock_timeout_ns));
        }
        // SAFETY: the pointer contract.
        unsafe {
            options = options.source(read_source(self.source)?);
            if self.shared.is_given() {
                options = options.shared(self.shared.path()?);
            }
            if !self.clock.is_null() {
                options = options.clock(input(self.clock)?.0.clone());
            }
            let format = read_format(self.format)?;
            Ok(match (array(self.files, self.file_count)?, self.text.is_given()) {
                ([], false) => options,
                ([], true) => {
                    options.rules(resilience::RuleSet::parse(self.text.utf8("rule text")?, format)?)
                }
                (files, false) => {
                    options.rules(resilience::RuleSet::from_files(read_files(files)?, format)?)
                }
                (_, true) => return Err(Failure::invalid("give `files` or `text`, not both")),
            })
        }
    }

    fn with_flags(&self, mut options: Options) -> Result<Options, Failure> {
        let has = |flag: u32| self.flags & flag != 0;
        if has(!(RSL_OPEN_ATTACH_ONLY | RSL_OPEN_READ_ONLY | RSL_OPEN_GROUP | RSL_OPEN_SEED)) {
            return Err(RSL_ERROR_ENUM.into());
        }
        if self.group != 0 && !has(RSL_OPEN_GROUP) || self.seed != 0 && !has(RSL_OPEN_SEED) {
            return Err(Failure::invalid("`group` needs RSL_OPEN_GROUP, and `seed` RSL_OPEN_SEED"));
        }
        if has(RSL_OPEN_ATTACH_ONLY) {
            options = options.attach_only();
        }
        if has(RSL_OPEN_READ_ONLY) {
            options = options.read_only();
        }
        if has(RSL_OPEN_GROUP) {
            options = options.group(self.group);
        }
        Ok(if has(RSL_OPEN_SEED) { options.seed(self.seed) } else { options })
    }
}

impl rsl_text {
    /// Text that is empty but present is given: it is a mistake to report, not a default.
    fn is_given(self) -> bool {
        !self.data.is_null() || self.length != 0
    }
}
