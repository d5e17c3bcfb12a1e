//! Building steps and plans. One writer works at a time; the caller sees to that.
//!
//! New words are unreachable until their plan is installed or published, so stores are Relaxed.

use core::fmt;

use super::limit::{tuning_of, warmth_words};
use super::plan::{
    CARD, FIRST_LIMIT, FIRST_LIMIT_RANK, LAST_RANK, LINKS, OBSERVES, RESOURCE, plan_words, rank,
};
use super::step::*;
use super::{Book, Capacities, Engine, LeasePolicy, Plan, ResourceId};
use crate::atomic::{Relaxed, Word};
use crate::histogram::BINS;
use crate::primitives::retry::BUDGET_BUCKETS;
use crate::primitives::shed::ShedPolicy;
use crate::primitives::warm_up::set_warm;
use crate::{
    BreakerPolicy, BucketPolicy, BulkheadPolicy, Force, RetryPolicy, Signal, TimeoutPolicy, WarmUp,
    WindowPolicy,
};

/// The arena has no room for a step or plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArenaFull;

impl fmt::Display for ArenaFull {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the engine has no room for these rules")
    }
}

impl core::error::Error for ArenaFull {}

/// Hands out runs of the arena.
pub trait Allocator {
    /// The place of `words` words that nothing reachable uses. Never zero.
    fn allocate(&mut self, words: usize) -> Option<usize>;
}

impl<A: Allocator> Allocator for &mut A {
    fn allocate(&mut self, words: usize) -> Option<usize> {
        (**self).allocate(words)
    }
}

/// An allocator that never reuses anything.
#[derive(Clone, Copy, Debug)]
pub struct Bump {
    next: usize,
    end: usize,
}

impl Bump {
    /// An allocator of a new engine's whole arena.
    pub const fn new(capacities: Capacities) -> Self {
        Self { next: 1, end: capacities.arena_words as usize }
    }

    /// The arena words used so far.
    pub const fn used_words(&self) -> usize {
        self.next
    }
}

impl Allocator for Bump {
    fn allocate(&mut self, words: usize) -> Option<usize> {
        let next = self.next.checked_add(words).filter(|next| *next <= self.end)?;
        Some(core::mem::replace(&mut self.next, next))
    }
}

/// What a step does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action<'s> {
    /// A token bucket or a leaky bucket.
    Bucket(BucketPolicy),
    /// A sliding window.
    Window(WindowPolicy),
    /// A limit of zero. It keeps the state of the limit that it replaces, for the one after it.
    RefuseAll,
    /// A limit that holds across hosts.
    Lease(LeasePolicy),
    /// A bulkhead.
    Bulkhead(BulkheadPolicy),
    /// A breaker, and the state that its rule holds it in.
    Breaker(BreakerPolicy, Force),
    /// A list of origins.
    Access {
        /// Whether the list names who may call, or who may not.
        allow: bool,
        /// Their [hashes](Engine::hash), sorted.
        origins: &'s [u64],
    },
    /// A load shedder. Its role must be [`Role::System`].
    Shed(Signal),
    /// A timeout.
    Timeout(TimeoutPolicy),
    /// A retry rule.
    Retry(RetryPolicy),
}

/// How a step takes part in a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// It checks and counts the calls of its resource.
    #[default]
    Own,
    /// It applies to inbound calls only, and refuses for [`Reason::System`](super::Reason::System).
    System,
    /// A window or bulkhead that counts the calls of its resource and refuses none.
    Meter,
    /// It refuses while the meter that it inherits from is at its limit.
    Gate,
}

/// The callers that a step applies to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origins<'s> {
    /// Every call.
    #[default]
    All,
    /// The origin with this [hash](Engine::hash).
    Only(u64),
    /// Origins whose hashes are not in this sorted list. The step must have a [`Per`].
    Except(&'s [u64]),
}

/// Which calls a limit or bulkhead applies to, and how it divides them. Only a bucket or a
/// bulkhead can be divided.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selectors<'s> {
    /// The callers.
    pub origins: Origins<'s>,
    /// The [hash](Engine::hash) of the only entrance, or zero for any.
    pub entrance: u64,
    /// What has an allowance of its own.
    pub per: Per,
    /// Keys' hashes, sorted, each with an undivided step of its own.
    pub overrides: &'s [(u64, Link)],
}

/// Everything about one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepSpec<'s> {
    /// The id that refusals and events give for it. Not zero.
    pub rule: u32,
    /// What it does.
    pub action: Action<'s>,
    /// Its rule's book.
    pub book: Book,
    /// Count what it would refuse, and refuse nothing.
    pub shadow: bool,
    /// How it takes part.
    pub role: Role,
    /// Which calls it applies to.
    pub selectors: Selectors<'s>,
    /// A limit's warm-up.
    pub warm_up: Option<WarmUp>,
}

impl<'s> StepSpec<'s> {
    /// A step that applies to every call.
    pub const fn new(rule: u32, action: Action<'s>) -> Self {
        let selectors =
            Selectors { origins: Origins::All, entrance: 0, per: Per::Rule, overrides: &[] };
        Self {
            rule,
            action,
            book: Book(0),
            shadow: false,
            role: Role::Own,
            selectors,
            warm_up: None,
        }
    }

    fn flags(&self) -> u64 {
        let flag = |condition: bool, flag: u64| if condition { flag } else { 0 };
        let Selectors { origins, entrance, per, .. } = self.selectors;
        let selects = !matches!((origins, entrance, per), (Origins::All, 0, Per::Rule));
        let of_action = match self.action {
            Action::RefuseAll | Action::Breaker(_, Force::Open) => Link::SHUT,
            Action::Breaker(_, Force::Closed) => Link::ALLOWS,
            Action::Access { allow, .. } => Link::SELECTS | flag(allow, Link::ALLOWS),
            _ => 0,
        };
        let of_role = match self.role {
            Role::Own => 0,
            Role::System => Link::SYSTEM,
            Role::Meter => Link::METER,
            Role::Gate => Link::GATE,
        };
        of_action
            | of_role
            | flag(selects, Link::SELECTS)
            | flag(per != Per::Rule, Link::KEYED)
            | flag(self.shadow, Link::SHADOW)
            | flag(self.warm_up.is_some(), Link::WARMS)
    }
}

/// Stands in for the settings of a limit of zero that replaces no other.
const UNUSED_BUCKET: BucketPolicy =
    BucketPolicy { interval_ticks: 2, capacity_ticks: 2, skip: 0, stretch: 0, max_wait_ns: 0 };

/// Builds steps and plans in an engine's arena.
pub struct Writer<'a, A> {
    pub(super) engine: Engine<'a>,
    allocator: A,
    now_ns: u64,
}

impl<'a> Engine<'a> {
    /// A writer that works at `now_ns`.
    pub fn writer<A: Allocator>(&self, allocator: A, now_ns: u64) -> Writer<'a, A> {
        Writer { engine: *self, allocator, now_ns }
    }
}

impl<'a, A: Allocator> Writer<'a, A> {
    /// Zeroed words, and their place.
    pub(super) fn allocate(&mut self, len: usize) -> Result<(usize, &'a [Word]), ArenaFull> {
        if len == 0 {
            return Ok((0, &[]));
        }
        let at = self.allocator.allocate(len).ok_or(ArenaFull)?;
        let words = self.engine.arena.get(at..at + len).ok_or(ArenaFull)?;
        words.iter().for_each(|word| word.store(0, Relaxed));
        Ok((at, words))
    }

    fn list(&mut self, len: usize, values: impl Iterator<Item = u64>) -> Result<u64, ArenaFull> {
        let (at, words) = self.allocate(len)?;
        words.iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
        Ok(PLACE.put(at as u64) | LIST_WORDS.put(len as u64))
    }

    /// Writes a step. It carries on the state of the `earlier` step of the same rule, which must
    /// be in a current plan or new; that step is left as it is, so a reload that fails changes
    /// nothing.
    #[inline]
    pub fn step(&mut self, spec: &StepSpec<'_>, earlier: Option<Link>) -> Result<Link, ArenaFull> {
        let action = match spec.action {
            Action::RefuseAll => self.resting_action(spec, earlier),
            action => action,
        };
        let (kind, ring_pairs) = shape_of(&action);
        let mut flags = spec.flags();
        let same_state = |link: &Link| {
            link.kind() == kind && link.has(Link::KEYED) == (flags & Link::KEYED != 0)
        };
        let kept = earlier.filter(same_state);
        let prior = kept.and_then(|kept| self.retune(&action, kept, &mut flags));

        let shape = Link::new(kind, flags, 0, 0);
        let state_at = match kept {
            Some(kept) => kept.state_at(),
            None => self.new_state(shape)?,
        };
        let kept_ring = kept.and_then(|kept| self.engine.step(kept)).map(Step::ring_extent);
        let ring_at = match kept_ring {
            Some((at, pairs)) if pairs == ring_pairs => at,
            _ => self.allocate(2 * ring_pairs)?.0,
        };
        let scope = self.scope(spec)?;
        let (step_at, words) = self.allocate(shape.step_words())?;
        let part = |offset| words.get(offset..).unwrap_or_default();
        let owner = BOOK.put(spec.book.0 as u64) | RULE.put(spec.rule.into());
        let places = PLACE.put(state_at as u64)
            | RING.put(ring_at as u64)
            | RING_PAIRS.put(ring_pairs as u64);
        words.iter().zip([owner, places]).for_each(|(word, value)| word.store(value, Relaxed));
        store_policy(&action, part(POLICY_AT));
        scope.store(part(SCOPE_AT));
        spec.warm_up.unwrap_or_default().store(part(WARM_UP_AT));
        prior.unwrap_or_default().store(part(PRIOR_AT));

        let link = Link::new(kind, flags, step_at, state_at);
        if let Some(earlier) = earlier {
            self.carry_over(earlier, link);
        }
        Ok(link)
    }

    fn resting_action(&self, spec: &StepSpec<'_>, earlier: Option<Link>) -> Action<'static> {
        let earlier =
            earlier.filter(|link| link.has(Link::KEYED) == (spec.selectors.per != Per::Rule));
        let kept = earlier.and_then(|link| match link.kind() {
            Kind::Bucket => self.engine.bucket(link).map(Action::Bucket),
            Kind::Window => {
                WindowPolicy::load(self.engine.step(link)?.policy()).map(Action::Window)
            }
            _ => None,
        });
        kept.unwrap_or(Action::Bucket(UNUSED_BUCKET))
    }

    /// The settings that a bucket's words may still be priced under, with the flags that say so.
    fn retune(&self, action: &Action<'_>, kept: Link, flags: &mut u64) -> Option<BucketPolicy> {
        let Action::Bucket(policy) = action else { return None };
        let before = self.engine.bucket(kept)?;
        if (BucketPolicy { max_wait_ns: policy.max_wait_ns, ..before }) != *policy {
            *flags |= Link::RETUNED | !kept.0 & Link::TUNING;
            return Some(before);
        }
        *flags |= kept.0 & (Link::RETUNED | Link::TUNING);
        self.engine.step(kept).filter(|_| kept.has(Link::RETUNED))?.prior()
    }

    fn new_state(&mut self, shape: Link) -> Result<usize, ArenaFull> {
        let (at, words) = self.allocate(shape.state_words())?;
        if let Some(salt) = words.get(SALT_AT).filter(|_| shape.has(Link::KEYED)) {
            salt.store(self.engine.next_serial(), Relaxed);
        }
        Ok(at)
    }

    fn scope(&mut self, spec: &StepSpec<'_>) -> Result<Scope, ArenaFull> {
        let Selectors { origins, entrance, per, overrides } = spec.selectors;
        let (origin, listed) = match (spec.action, origins) {
            (Action::Access { origins, .. }, _) | (_, Origins::Except(origins)) => (0, origins),
            (_, Origins::Only(hash)) => (hash, &[][..]),
            (_, Origins::All) => (0, &[][..]),
        };
        Ok(Scope {
            origin,
            entrance,
            per: per.to_word(),
            origins: self.list(listed.len(), listed.iter().copied())?,
            overrides: self.list(
                2 * overrides.len(),
                overrides.iter().flat_map(|(hash, link)| [*hash, link.0]),
            )?,
        })
    }

    /// Copies into a new step what it cannot share with the earlier one: checkpoints, when the
    /// buckets are others, and the calls owed and the warmth, when the algorithm is another.
    fn carry_over(&self, earlier: Link, link: Link) -> Option<()> {
        let (engine, now_ns) = (&self.engine, self.now_ns);
        let (before, step) = (engine.step(earlier)?, engine.step(link)?);
        let shares_state = earlier.state_at() == link.state_at();
        if shares_state && before.ring_extent() != step.ring_extent() {
            let checkpoints = before.ring()?;
            match link.kind() {
                Kind::Window => engine.window(link)?.tally.adopt(checkpoints),
                Kind::Breaker => step.circuit()?.samples.adopt(checkpoints),
                _ => {}
            }
        }
        let used = match earlier.kind() {
            Kind::Bucket => engine.bucket(earlier)?.used(engine.state_word(earlier)?, now_ns),
            Kind::Window => engine.window(earlier)?.tally.count(now_ns),
            _ => return None,
        };
        let state: &LimitWords = engine.state(link)?;
        match link.kind() {
            Kind::Bucket | Kind::Window if shares_state => {}
            Kind::Bucket if !link.has(Link::KEYED) => self.charge(link, used)?,
            Kind::Window => engine.window(link)?.record(now_ns, used),
            _ => return None,
        }
        if earlier.has(Link::WARMS) && !shares_state {
            let warmth = warmth_words(engine.state(earlier)?);
            warmth_words(state)
                .iter()
                .zip(warmth)
                .for_each(|(word, kept)| word.store(kept.load(Relaxed), Relaxed));
        } else if link.has(Link::WARMS) && !earlier.has(Link::WARMS) && used != 0 {
            // A limit that is in use has nothing to warm up.
            set_warm(warmth_words(state), now_ns);
        }
        Some(())
    }

    fn charge(&self, bucket: Link, tokens: u64) -> Option<()> {
        let (policy, [word]) = (self.engine.bucket(bucket)?, self.engine.state(bucket)?);
        word.store(
            policy.owing(tokens.saturating_mul(policy.interval_ticks), self.now_ns),
            Relaxed,
        );
        Some(())
    }

    /// Gives the new step of a key's override the debt that the key has under the `keyed` step.
    pub fn carry_key_debt(&self, keyed: Link, hash: u64, own: Link) -> Option<()> {
        let engine = &self.engine;
        if keyed.kind() != Kind::Bucket || own.kind() != Kind::Bucket || !keyed.has(Link::KEYED) {
            return None;
        }
        let entry = engine.keys.find(engine.address(keyed, hash)?)?;
        self.charge(own, engine.bucket(keyed)?.used(entry.seen, self.now_ns))
    }

    /// Hands the debt of a key's override back to the `keyed` step that is in force, which makes no
    /// use of it for as long as the override stays.
    pub fn return_key_debt(&self, keyed: Link, hash: u64, own: Link) -> Option<()> {
        let (engine, now_ns) = (&self.engine, self.now_ns);
        if keyed.kind() != Kind::Bucket || own.kind() != Kind::Bucket {
            return None;
        }
        let tokens = engine.bucket(own)?.used(engine.state_word(own)?, now_ns);
        let policy = engine.bucket(keyed).filter(|_| tokens != 0)?;
        let owing = policy.owing(tokens.saturating_mul(policy.interval_ticks), now_ns);
        let (address, settle) = (engine.address(keyed, hash)?, |word| engine.settle(word));
        let restate = |_| Ok((owing | tuning_of(keyed), ()));
        engine.keys.update_bucket(address, now_ns, &settle, restate, drop).ok()
    }

    /// Writes a resource's plan. Steps of one kind keep their order.
    pub fn plan(&mut self, id: ResourceId, steps: &[Link]) -> Result<Plan, ArenaFull> {
        if steps.len() as u64 > LINKS.max {
            return Err(ArenaFull);
        }
        let observes =
            steps.iter().any(|link| matches!(link.kind(), Kind::Shed | Kind::Load | Kind::Timeout));
        let first_limit = steps.iter().filter(|link| rank(**link) < FIRST_LIMIT_RANK).count();
        let card = self.engine.draw_card(steps);
        let head = RESOURCE.put(id.index.into())
            | LINKS.put(steps.len() as u64)
            | FIRST_LIMIT.put(first_limit as u64)
            | OBSERVES.put(observes.into())
            | CARD.put(card.map_or(0, |(kind, _)| kind));
        let ranked = (0..=LAST_RANK)
            .flat_map(|wanted| steps.iter().filter(move |link| rank(**link) == wanted));
        let rest = card.iter().flat_map(|(_, words)| words.iter().skip(1 + steps.len()).copied());
        let words = [head].into_iter().chain(ranked.map(|link| link.0)).chain(rest);
        let list = self.list(plan_words(head), words)?;
        Ok(Plan(PLACE.index(list)))
    }
}

/// An action's kind of step, and the pairs of words that its buckets take.
pub(super) const fn shape_of(action: &Action<'_>) -> (Kind, usize) {
    match action {
        Action::Bucket(_) | Action::RefuseAll => (Kind::Bucket, 0),
        Action::Window(policy) => (Kind::Window, RING_PAIRS.index(RING_PAIRS.put(policy.buckets))),
        Action::Lease(_) => (Kind::Lease, 0),
        Action::Bulkhead(_) => (Kind::Bulkhead, 0),
        Action::Breaker(policy, _) => (Kind::Breaker, policy.buckets()),
        Action::Access { .. } => (Kind::Access, 0),
        Action::Shed(Signal::Load(_)) => (Kind::Load, 0),
        Action::Shed(_) => (Kind::Shed, 0),
        Action::Timeout(policy) => (Kind::Timeout, if policy.adapts() { BINS / 2 } else { 0 }),
        Action::Retry(_) => (Kind::Retry, BUDGET_BUCKETS),
    }
}

fn store_policy(action: &Action<'_>, words: &[Word]) {
    match *action {
        Action::Bucket(policy) => policy.store(words),
        Action::Window(policy) => policy.store(words),
        Action::Lease(policy) => policy.store(words),
        Action::Bulkhead(policy) => policy.store(words),
        Action::Breaker(policy, _) => policy.store(words),
        Action::Timeout(policy) => policy.store(words),
        Action::Retry(policy) => policy.store(words),
        Action::Shed(Signal::Cpu(permille)) => {
            ShedPolicy { watches_cpu: 1, threshold: permille.into() }.store(words)
        }
        Action::Shed(Signal::AverageTime(threshold)) => {
            ShedPolicy { watches_cpu: 0, threshold }.store(words)
        }
        Action::Shed(Signal::Load(permille)) => {
            BulkheadPolicy { seats: permille.into(), ..Default::default() }.store(words)
        }
        Action::Access { .. } | Action::RefuseAll => {}
    }
}
