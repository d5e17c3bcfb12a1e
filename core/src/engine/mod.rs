//! The engine: resources, rules, permits and statistics over one array of words.
//!
//! Nothing in the array is a pointer, and every index is checked when it is used, so the same
//! code runs in a `static`, on the heap and in a mapping that other processes write to.
//!
//! Each resource has a *plan*: an unchanging list of *steps*, one for each rule that covers it.
//! A step holds its rule's settings and names the *state* that they act on, which lives apart so
//! that it outlasts reloads. A call claims a *permit record*, which pins the plan and notes what
//! the call takes.
//!
//! [`FixedRules`] are written once, when the engine starts. With the feature `hosted`, a writer
//! can also build new plans while calls run, and publish them all with one store.
#![cfg_attr(not(feature = "hosted"), allow(dead_code, reason = "fixed rules use only a part"))]

#[macro_use]
mod rules;

mod call;
mod config;
mod features;
mod observe;
mod tables;

pub use call::advice::{Advice, Pool};
pub use call::booking::{Booked, Booking};
pub use call::direction::{Audience, Direction};
pub use call::platform::{Alone, Lack, Platform};
pub use call::policy::{Decision, Ending, Facts, History, Next, Silence, Timing};
pub use call::request::{Call, KeyList, Keys};
pub use call::verdict::{Admission, EnterError, ExitError, Reason, Refusal};
pub use config::fixed::{FixedError, FixedLayout, FixedRule, FixedRules, FixedSizes, MAX_FIXED};
pub use observe::counters::{Counter, Counts, Recent};
pub use observe::events::{Event, EventKind};
pub use observe::hot_keys::HotKey;
pub use observe::inspect::{Gauge, StepReport};
pub use observe::rule_info::{Label, RuleCounts, RuleInfo};
pub use observe::usage::Usage;
pub use rules::select::Per;
pub use tables::arena::{List, Step};
pub use tables::layout::{Capacities, Growth, MAX_OWNER};
pub use tables::permits::PermitId;
pub use tables::plan::Plan;
pub use tables::resources::ResourceId;
#[cfg(feature = "hosted")]
pub use {
    call::nested::InnerRefusal,
    call::quota::Quota,
    call::resolved::ResolvedPlan,
    config::spec::{Role, Selectors, StepSpec},
    config::writer::{Allocator, ArenaFull, Bump, Writer},
    rules::Action,
    rules::lease::{AGE_MARKS, AgeMark, ClusterReport, LeasePolicy},
};

use crate::{ConfigError, Key, Word};

/// A view of an engine's words. It holds no state of its own, so copies are the same engine.
#[derive(Clone, Copy)]
pub struct Engine<'a> {
    header: tables::header::Header<'a>,
    resources: tables::resources::Resources<'a>,
    permits: tables::permits::Permits<'a>,
    rows: tables::rows::Rows<'a>,
    keys: tables::keys::Keys<'a>,
    events: observe::events::Events<'a>,
    arena: tables::arena::Arena<'a>,
    seed: u64,
}

impl<'a> Engine<'a> {
    /// An engine in `memory`, which is zeroed or holds an engine of the same capacities and seed.
    ///
    /// `seed` keys the hash of keys and origins. Keep it secret where outsiders choose those.
    pub fn new(memory: &'a [Word], capacities: Capacities, seed: u64) -> Result<Self, ConfigError> {
        tables::layout::divide(memory, capacities, seed).ok_or(ConfigError::Capacity)
    }

    /// The hash under which steps name a key, origin or entrance. Zero for an absent key.
    #[inline(always)]
    pub fn hash(&self, key: Key<'_>) -> u64 {
        key.hash(self.seed).unwrap_or(0)
    }

    /// The number of reloads so far.
    #[inline(always)]
    pub fn version(&self) -> u64 {
        self.header.version()
    }
}
