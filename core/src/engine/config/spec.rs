//! What the writer is told of a step.

use crate::WarmUp;
use crate::engine::Audience;
use crate::engine::rules::Action;
use crate::engine::tables::arena::{List, Step};
use crate::engine::{Per, RuleInfo};

/// How a step takes part in a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// It checks and counts the calls of its resource.
    #[default]
    Own,
    /// It applies to inbound calls only, and refuses for [`Reason::System`](super::super::Reason::System).
    System,
    /// A window or bulkhead that counts the calls of its resource and refuses none.
    Meter,
    /// It refuses while the meter that it inherits from is at its limit.
    Gate,
}

/// Which calls a step applies to, and how it divides them. Only a bucket, a keyed window, a bulkhead
/// or a throttle can be divided. Names are given as their [hashes](crate::engine::Engine::hash), and
/// zero matches any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selectors {
    /// The only origin.
    pub origin: u64,
    /// The only entrance.
    pub entrance: u64,
    /// The directions of its calls. A system step has its own.
    pub audience: Audience,
    /// What has an allowance of its own.
    pub per: Per,
    /// A limit's allowances are for all hosts together. Its overrides then go by their
    /// [shared hashes](crate::engine::Engine::shared_hash).
    pub is_shared: bool,
    /// An access rule's list, or the origins that a divided step skips.
    pub origins: List,
    /// The keys that have settings of their own.
    pub overrides: List,
}

/// Everything about one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepSpec {
    /// The id that refusals and events give for it. Not zero.
    pub rule: u32,
    /// What it does.
    pub action: Action,
    /// Its rule's label and counts.
    pub info: RuleInfo,
    /// Count what it would refuse, and refuse nothing.
    pub shadow: bool,
    /// How it takes part.
    pub role: Role,
    /// Which calls it applies to.
    pub selectors: Selectors,
    /// A limit's warm-up.
    pub warm_up: Option<WarmUp>,
}

impl StepSpec {
    /// A step that applies to every call.
    pub const fn new(rule: u32, action: Action) -> Self {
        let selectors = Selectors {
            origin: 0,
            entrance: 0,
            audience: Audience::All,
            per: Per::Rule,
            is_shared: false,
            origins: List::EMPTY,
            overrides: List::EMPTY,
        };
        Self {
            rule,
            action,
            info: RuleInfo(0),
            shadow: false,
            role: Role::Own,
            selectors,
            warm_up: None,
        }
    }

    /// A step of its kind and flags that lies nowhere yet, and the pairs of words in its ring.
    #[cfg_attr(not(feature = "hosted"), inline(always))]
    pub(crate) const fn shape(&self) -> (Step, usize) {
        const fn flag(condition: bool, flag: u64) -> u64 {
            if condition { flag } else { 0 }
        }
        let (kind, of_action, ring_pairs) = self.action.shape();
        let Selectors { origin, entrance, audience, per, .. } = self.selectors;
        let of_role = match self.role {
            Role::Own => 0,
            Role::System => Step::SYSTEM,
            Role::Meter => Step::METER,
            Role::Gate => Step::GATE,
        };
        let flags = of_action
            | of_role
            | flag(origin != 0 || entrance != 0, Step::SELECTS)
            | flag(!matches!(per, Per::Rule), Step::SELECTS | Step::KEYED)
            | flag(self.selectors.is_shared, Step::SHARED)
            | flag(self.shadow, Step::SHADOW)
            | flag(self.warm_up.is_some(), Step::WARMS);
        (Step::new(kind, flags).only_for(audience), ring_pairs)
    }
}
