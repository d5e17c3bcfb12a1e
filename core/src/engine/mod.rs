//! The engine: resources, rules, permits and statistics over one array of words.
//!
//! Nothing in the array is a pointer, and every index is checked when it is used, so the same
//! code runs in a `static`, on the heap and in a mapping that other processes write to.
//!
//! Each resource has a *plan*: an unchanging list of *steps*, one for each rule that covers it.
//! A step holds its rule's settings and names the *state* that they act on, which lives apart so
//! that it outlasts reloads. A call first claims a *permit record*, which pins the plan and notes
//! what the call takes. A [`Writer`] builds new plans and publishes them all with one store.
//!
//! ```
//! use resilience_core::engine::*;
//! use resilience_core::{BulkheadPolicy, Outcome, Word};
//!
//! const SIZES: Capacities = Capacities::small(1, 4, 32);
//! static MEMORY: [Word; SIZES.words()] = [const { Word::new(0) }; SIZES.words()];
//!
//! let engine = Engine::new(&MEMORY, SIZES, 0)?;
//! let mut writer = engine.writer(Bump::new(SIZES), 0);
//! let step = writer.step(&StepSpec::new(1, Action::Bulkhead(BulkheadPolicy::new(1)?)), None)?;
//! let modem = ResourceId::new(0, 0);
//! engine.install(modem, writer.plan(modem, &[step])?);
//!
//! let admission = engine.enter(modem, &Call::new(), 0, &Alone)?;
//! assert!(engine.enter(modem, &Call::new(), 0, &Alone).is_err());
//! engine.exit(admission.permit, Outcome::Success, 5_000, &Alone)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod admit;
mod advice;
mod book;
mod built_in;
mod call;
mod card;
mod cluster;
mod events;
mod exit;
mod express;
mod fixed;
mod hot_keys;
mod inspect;
mod layout;
mod limit;
mod permit;
mod plan;
mod recover;
mod reload;
mod seat;
mod select;
mod stats;
mod step;
mod verdict;
#[cfg_attr(not(target_has_atomic = "64"), allow(dead_code, reason = "it is not exported"))]
mod writer;

pub use advice::{Advice, Pool};
pub use book::{Book, BookStats, Label};
pub use call::{
    Alone, Call, Decision, Ending, Facts, History, KeyList, Keys, Next, Platform, Timing,
};
pub use cluster::{ClusterReport, LeasePolicy};
pub use events::{Event, EventKind};
pub use fixed::{FixedError, FixedLayout, FixedRule, FixedRules, FixedSizes, MAX_FIXED};
pub use hot_keys::HotKey;
pub use inspect::{Gauge, StepReport};
pub use layout::{Capacities, MAX_OWNER};
pub use permit::PermitId;
pub use plan::{Plan, ResourceId};
pub use stats::{Counter, Counts, Recent};
pub use step::{Link, Per};
pub use verdict::{Admission, EnterError, ExitError, Reason, Refusal};
// Elsewhere only fixed rules are written, since the code for other steps is not built in.
#[cfg(target_has_atomic = "64")]
pub use writer::{Action, Allocator, ArenaFull, Bump, Origins, Role, Selectors, StepSpec, Writer};

use crate::key_table::KeyTable;
use crate::{ConfigError, Key, Word};

/// A view of an engine's words. It holds no state of its own, so copies are the same engine.
#[derive(Clone, Copy)]
pub struct Engine<'a> {
    header: &'a layout::Header,
    resources: &'a [plan::ResourceWords],
    permits: &'a [Word],
    /// The permits again, in lines of eight words.
    permit_lines: &'a [permit::Line],
    rows: &'a [Word],
    bins: &'a [stats::Bins],
    keys: KeyTable<'a>,
    events: &'a [events::EventWords],
    arena: &'a [Word],
    shape: layout::Shape,
    seed: u64,
    /// Masks the serial in a permit, so that another engine's permit is stale here.
    serial_mask: u64,
}

impl<'a> Engine<'a> {
    /// An engine in `memory`, which is zeroed or holds an engine of the same capacities and seed.
    ///
    /// `seed` keys the hash of keys and origins. Keep it secret where outsiders choose those.
    pub fn new(memory: &'a [Word], capacities: Capacities, seed: u64) -> Result<Self, ConfigError> {
        layout::divide(memory, capacities, seed).ok_or(ConfigError::Capacity)
    }

    /// The hash under which [`Selectors`] and [`Action::Access`] name a key, origin or entrance.
    /// Zero for an absent key.
    #[inline(always)]
    pub fn hash(&self, key: Key<'_>) -> u64 {
        key.hash(self.seed).unwrap_or(0)
    }

    /// The `N` words of the arena from `at`.
    #[inline(always)]
    fn block<const N: usize>(&self, at: usize) -> Option<&'a [Word; N]> {
        self.arena.get(at..at + N)?.first_chunk()
    }
}
