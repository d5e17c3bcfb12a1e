//! Rules that are fixed when the program is built, for an engine with no allocator.

use core::fmt;
use core::sync::atomic::AtomicU32;

use heapless::Vec;

use super::spec::StepSpec;
use super::writer::Bump;
use crate::atomic::{Relaxed, Word};
use crate::engine::features::{HOSTED, KEYS, WARM_UP};
use crate::engine::rules::{Action, StepKind};
use crate::engine::tables::arena::Step;
use crate::engine::{Alone, Capacities, Engine, Per, ResourceId};
use crate::{
    BreakerConfig, BreakerPolicy, BucketPolicy, BulkheadPolicy, ConfigError, Force, Rate,
    RetryPolicy, TimeoutPolicy, WarmUp, WindowPolicy,
};

/// The most resources of a fixed engine, and the most rules.
pub const MAX_FIXED: usize = 32;

/// Counts the program's starts of an engine.
fn next_start() -> u32 {
    // Not the shim's word: every target loads and stores 32 bits natively. Relaxed: two starts that
    // race may get one number, which only costs them the check of each other's permits.
    static STARTS: AtomicU32 = AtomicU32::new(0);
    let start = STARTS.load(Relaxed);
    STARTS.store(start.wrapping_add(1), Relaxed);
    start
}

/// Why fixed rules were not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FixedError {
    /// A setting is out of range.
    Setting(ConfigError),
    /// See [`message`](Self::message).
    Count,
    /// See [`message`](Self::message).
    Resource,
    /// See [`message`](Self::message).
    Keys,
    /// See [`message`](Self::message).
    WarmUp,
    /// See [`message`](Self::message).
    Repeated,
    /// See [`message`](Self::message).
    Feature,
    /// See [`message`](Self::message).
    Memory,
}

impl FixedError {
    /// What must hold.
    pub const fn message(self) -> &'static str {
        match self {
            Self::Setting(error) => error.message(),
            Self::Count => "an engine has 1 to 32 resources, at most 32 rules, and a permit",
            Self::Resource => "a rule must cover a resource, and only ones that exist",
            Self::Keys => "only a bucket or a bulkhead can be per key, and it needs key entries",
            Self::WarmUp => "only a bucket or a window can warm up",
            Self::Repeated => "a resource has at most one timeout and one retry rule",
            Self::Feature => "this rule needs the feature `keys` or `warm-up`",
            Self::Memory => "the memory is too small for these rules",
        }
    }
}

impl fmt::Display for FixedError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message())
    }
}

impl core::error::Error for FixedError {}

/// `?` and `map`, which a `const fn` cannot use.
macro_rules! rule {
    ($resource:expr, $policy:expr, $action:path $(, $extra:expr)?) => {
        FixedRule::new($resource, match $policy {
            Ok(policy) => Ok($action(policy $(, $extra)?)),
            Err(error) => Err(error),
        })
    };
}

/// One rule. A bad setting is reported when the rule is given to an engine.
#[derive(Clone, Copy, Debug)]
pub struct FixedRule {
    /// A bit for each resource.
    resources: u64,
    action: Result<Action, ConfigError>,
    per: Per,
    warm_up: Option<WarmUp>,
}

/// An index that is too high gets a bit that no engine has.
const fn bit_of(resource: ResourceId) -> u64 {
    if resource.index < MAX_FIXED as u32 { (1_u32 << resource.index) as u64 } else { 1 << 63 }
}

impl FixedRule {
    const fn new(resource: ResourceId, action: Result<Action, ConfigError>) -> Self {
        Self { resources: bit_of(resource), action, per: Per::Rule, warm_up: None }
    }

    /// A token bucket that refills at `rate` and holds `burst`.
    pub const fn bucket(resource: ResourceId, rate: Rate, burst: u64) -> Self {
        Self::pacer(resource, rate, burst, 0)
    }

    /// A bucket that tells a call to wait for its turn, for up to `max_wait_ns`.
    pub const fn pacer(resource: ResourceId, rate: Rate, burst: u64, max_wait_ns: u64) -> Self {
        rule!(resource, BucketPolicy::new(rate, burst, max_wait_ns), Action::Bucket)
    }

    /// A sliding window in `buckets` parts.
    pub const fn window(resource: ResourceId, rate: Rate, buckets: usize) -> Self {
        rule!(resource, WindowPolicy::new(rate, buckets), Action::Window)
    }

    /// At most `max` calls in flight.
    pub const fn bulkhead(resource: ResourceId, max: u32) -> Self {
        rule!(resource, BulkheadPolicy::new(max), Action::Bulkhead)
    }

    /// A breaker whose window has `buckets` parts. One that counts errors in a row uses none.
    pub const fn breaker(resource: ResourceId, config: BreakerConfig, buckets: usize) -> Self {
        rule!(resource, BreakerPolicy::new(config, buckets), Action::Breaker, Force::Auto)
    }

    /// A call that takes longer than `after_ns` counts as timed out.
    pub const fn timeout(resource: ResourceId, after_ns: u64) -> Self {
        rule!(resource, TimeoutPolicy::fixed(after_ns), Action::Timeout)
    }

    /// Retries, from [`RetryPolicy::new`].
    pub const fn retry(resource: ResourceId, policy: Result<RetryPolicy, ConfigError>) -> Self {
        rule!(resource, policy, Action::Retry)
    }

    /// Makes one more resource share the rule and its state.
    pub const fn and(self, resource: ResourceId) -> Self {
        Self { resources: self.resources | bit_of(resource), ..self }
    }

    /// Makes it cover the resources whose bits are set, in place of those that it had.
    pub const fn covering(self, resources: u32) -> Self {
        Self { resources: resources as u64, ..self }
    }

    /// Gives each value of the call's key at `position` a bucket or bulkhead of its own.
    pub const fn per_key(self, position: i16) -> Self {
        Self { per: Per::Key(position), ..self }
    }

    /// Starts a limit at its rate divided by `cold_factor`, and ramps it up over `period_ns`.
    pub const fn warm_up(self, period_ns: u64, cold_factor: u32) -> Self {
        match WarmUp::new(period_ns, cold_factor) {
            Ok(curve) => Self { warm_up: Some(curve), ..self },
            Err(error) => Self { action: Err(error), ..self },
        }
    }

    const fn is_keyed(&self) -> bool {
        !matches!(self.per, Per::Rule)
    }

    /// The memory that it adds to an engine, besides the holds of a breaker or a bulkhead.
    pub const fn words(&self) -> usize {
        let Ok(spec) = self.spec(0) else { return 0 };
        let ((shape, ring_pairs), in_plans) = (spec.shape(), (self.resources as u32).count_ones());
        shape.settings_words() + shape.state_words() + 2 * ring_pairs + in_plans as usize
    }

    #[inline(always)]
    const fn spec(&self, rule: u32) -> Result<StepSpec, ConfigError> {
        let mut spec = match self.action {
            Ok(action) => StepSpec::new(rule, action),
            Err(error) => return Err(error),
        };
        (spec.selectors.per, spec.warm_up) = (self.per, self.warm_up);
        Ok(spec)
    }
}

/// The sizes of a fixed engine's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FixedSizes {
    /// Resources, from 1 to 32. Their ids are [`ResourceId::fixed`] of 0, 1 and so on.
    pub resources: u32,
    /// Calls that may be in flight or being decided at once. One more is refused for capacity.
    pub permits: u32,
    /// Entries for rules that are per key. Give it two for each key.
    pub key_entries: u32,
}

impl ResourceId {
    /// The resource at `index` of a fixed engine.
    pub const fn fixed(index: u32) -> Self {
        Self::new(index, 0)
    }
}

/// Checks rules one at a time and adds up their memory, for a caller that has no slice of them.
#[derive(Clone, Copy, Debug)]
pub struct FixedLayout {
    capacities: Capacities,
    rules: usize,
    /// Each resource's breakers and bulkheads.
    holds: [u8; MAX_FIXED],
    /// A bit for each resource that has a timeout, and for each that has a retry rule.
    timed: u32,
    retried: u32,
}

impl FixedLayout {
    /// An engine with no rules.
    pub const fn new(sizes: FixedSizes) -> Result<Self, FixedError> {
        let FixedSizes { resources, permits, key_entries } = sizes;
        if resources == 0 || resources > MAX_FIXED as u32 || permits == 0 {
            return Err(FixedError::Count);
        }
        // The arena's first word names nothing, and each plan has a head.
        let small = Capacities::small(resources, permits, 1 + resources);
        let capacities = Capacities { holds: 0, key_entries, ..small };
        Ok(Self { capacities, rules: 0, holds: [0; MAX_FIXED], timed: 0, retried: 0 })
    }

    /// Makes room for a rule.
    pub const fn add(&mut self, rule: &FixedRule) -> Result<(), FixedError> {
        let kind = match &rule.action {
            Ok(action) => action.shape().0,
            Err(error) => return Err(FixedError::Setting(*error)),
        };
        let covered = rule.resources as u32;
        let timed = if matches!(kind, StepKind::Timeout) { covered } else { 0 };
        let retried = if matches!(kind, StepKind::Retry) { covered } else { 0 };
        let takes_keys = matches!(kind, StepKind::Bucket | StepKind::Bulkhead)
            && self.capacities.key_entries != 0;
        if self.rules == MAX_FIXED {
            return Err(FixedError::Count);
        } else if rule.resources == 0 || rule.resources >> self.capacities.resources != 0 {
            return Err(FixedError::Resource);
        } else if rule.warm_up.is_some() && !matches!(kind, StepKind::Bucket | StepKind::Window) {
            return Err(FixedError::WarmUp);
        } else if rule.is_keyed() && !KEYS || rule.warm_up.is_some() && !WARM_UP {
            return Err(FixedError::Feature);
        } else if rule.is_keyed() && !takes_keys {
            return Err(FixedError::Keys);
        } else if self.timed & timed | self.retried & retried != 0 {
            return Err(FixedError::Repeated);
        }
        let mut holding =
            if matches!(kind, StepKind::Breaker | StepKind::Bulkhead) { covered } else { 0 };
        let mut counts: &mut [u8] = &mut self.holds;
        while let [count, rest @ ..] = counts {
            *count += (holding & 1) as u8;
            if *count as u32 > self.capacities.holds {
                self.capacities.holds = *count as u32;
            }
            (counts, holding) = (rest, holding >> 1);
        }
        self.rules += 1;
        self.timed |= timed;
        self.retried |= retried;
        self.capacities.arena_words += rule.words() as u32;
        Ok(())
    }

    /// The words of memory that the engine needs.
    pub const fn words(&self) -> Result<usize, FixedError> {
        match self.capacities.words() {
            0 => Err(FixedError::Setting(ConfigError::Capacity)),
            words => Ok(words),
        }
    }

    /// Clears `memory` and writes into it the rules that were added, which `rules` gives again.
    pub fn start<'a>(
        &self,
        memory: &'a [Word],
        seed: u64,
        rules: impl Iterator<Item = FixedRule>,
    ) -> Result<Engine<'a>, FixedError> {
        let memory = memory.get(..self.words()?).ok_or(FixedError::Memory)?;
        // Relaxed: nobody else uses the memory until the engine has started.
        memory.iter().for_each(|word| word.store(0, Relaxed));
        let engine = Engine::new(memory, self.capacities, seed).map_err(FixedError::Setting)?;
        if HOSTED {
            engine.prepare(&Alone);
        }
        engine.permits.start_serials(next_start());
        let mut writer = engine.writer(Bump::new(self.capacities), 0, &Alone);
        let mut written = Vec::<(Step, u32), MAX_FIXED>::new();
        for rule in rules {
            let spec = rule.spec(written.len() as u32 + 1).map_err(FixedError::Setting)?;
            let step = writer.new_step(&spec).map_err(|_| FixedError::Memory)?;
            written.push((step, rule.resources as u32)).map_err(|_| FixedError::Count)?;
        }
        for index in 0..self.capacities.resources {
            let mut steps = Vec::<Step, MAX_FIXED>::new();
            for (step, _) in written.iter().filter(|(_, covered)| covered >> index & 1 != 0) {
                steps.push(*step).map_err(|_| FixedError::Count)?;
            }
            let id = ResourceId::fixed(index);
            let plan = writer.plan(id, &steps).map_err(|_| FixedError::Memory)?;
            if HOSTED {
                engine.open_place(index, &Alone);
            }
            engine.install(id, plan);
        }
        Ok(engine)
    }
}

/// An engine's rules and sizes, checked. A refusal names a rule by its position, counted from 1.
///
/// ```
/// use resilience_core::engine::*;
/// use resilience_core::{Outcome, Rate, Word, checked};
///
/// const RADIO: ResourceId = ResourceId::fixed(0);
/// const RULE_LIST: &[FixedRule] =
///     &[FixedRule::bulkhead(RADIO, 1), FixedRule::bucket(RADIO, Rate::per_second(5), 1)];
/// const SIZES: FixedSizes = FixedSizes { resources: 1, permits: 2, key_entries: 0 };
/// const RULES: FixedRules = checked!(FixedRules::new(SIZES, RULE_LIST));
/// static MEMORY: [Word; RULES.words()] = [const { Word::new(0) }; RULES.words()];
///
/// let engine = RULES.start(&MEMORY, 0)?;
/// let admission = engine.enter(RADIO, &Call::new(), 0, &Alone)?;
/// engine.exit(admission.permit, Outcome::Success, 1_000, &Alone)?;
///
/// let elsewhere = RULES.attach(&MEMORY, 0)?;
/// let refused = elsewhere.enter(RADIO, &Call::new(), 2_000, &Alone);
/// assert!(matches!(refused, Err(EnterError::Refused(refusal)) if refusal.rule == 2));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct FixedRules<'r> {
    layout: FixedLayout,
    rules: &'r [FixedRule],
}

impl<'r> FixedRules<'r> {
    /// Checks the rules. In [`checked!`](crate::checked), a bad one fails the build.
    pub const fn new(sizes: FixedSizes, rules: &'r [FixedRule]) -> Result<Self, FixedError> {
        let mut layout = match FixedLayout::new(sizes) {
            Ok(layout) => layout,
            Err(error) => return Err(error),
        };
        let mut unchecked = rules;
        while let [rule, rest @ ..] = unchecked {
            if let Err(error) = layout.add(rule) {
                return Err(error);
            }
            unchecked = rest;
        }
        match layout.words() {
            Ok(_) => Ok(Self { layout, rules }),
            Err(error) => Err(error),
        }
    }

    /// The words of memory that the engine needs.
    pub const fn words(&self) -> usize {
        self.layout.capacities.words()
    }

    /// Clears `memory` and writes the rules into it, before anything else uses it. `seed` is as
    /// for [`Engine::new`].
    pub fn start<'a>(&self, memory: &'a [Word], seed: u64) -> Result<Engine<'a>, FixedError> {
        self.layout.start(memory, seed, self.rules.iter().copied())
    }

    /// Another view of the engine that was started in `memory` with `seed`, as for an interrupt
    /// handler. Until it has started, calls give [`Gone`](crate::engine::EnterError::Gone).
    pub fn attach<'a>(&self, memory: &'a [Word], seed: u64) -> Result<Engine<'a>, FixedError> {
        Engine::new(memory, self.layout.capacities, seed).map_err(|_| FixedError::Memory)
    }
}
