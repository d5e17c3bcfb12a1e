//! Writing steps that carry on the state of earlier ones.
//!
//! An earlier step must be in a current plan, or new. It is left as it is, so a reload that fails
//! changes nothing.

use super::spec::StepSpec;
use super::writer::{Allocator, ArenaFull, Writer};
use crate::atomic::{Relaxed, Word, store_all};
use crate::engine::rules::{Action, Bucket, KeyedWindow, Rule, StepKind, window};
use crate::engine::tables::arena::*;
use crate::engine::tables::origins::Origins;
use crate::primitives::outbox::OUTBOX_PAIRS;
use crate::{BucketPolicy, WindowPolicy};

impl<'a, A: Allocator> Writer<'a, A> {
    /// Writes a list of origins, given their sorted hashes.
    pub fn list(&mut self, hashes: &[u64]) -> Result<List, ArenaFull> {
        let (at, words) = self.allocate(Origins::words(hashes.len()))?;
        Origins::new(words).ok_or(ArenaFull)?.write(hashes);
        Ok(List::new(at, words.len()))
    }

    /// Writes a list of keys' hashes, sorted, each with its step from [`Self::override_step`].
    pub fn overrides(&mut self, overrides: &[(u64, Step)]) -> Result<List, ArenaFull> {
        self.write(2 * overrides.len(), overrides.iter().flat_map(|(hash, own)| [*hash, own.0]))
    }

    /// Writes settings that any number of keys can have in place of their rule's. Their state stays
    /// in the key table. A limit of zero needs the `earlier` keyed step, and the key's hash.
    pub fn override_step(
        &mut self,
        action: Action,
        earlier: Option<(Step, u64)>,
    ) -> Result<Step, ArenaFull> {
        let arena = self.engine.arena;
        let before = earlier.and_then(|(keyed, hash)| {
            let own = arena.override_in(List(arena.selection(keyed)?.overrides), hash);
            Some(own.unwrap_or(keyed)).filter(|own| own.is_limit())
        });
        let (kind, flags, _) = action.shape();
        let (at, words) = self.allocate(SELECTION_AT)?;
        self.at_rest(action, before).store(words.get(POLICY_AT..).unwrap_or_default());
        Ok(Step::new(kind, flags).placed(at, 0))
    }

    /// Writes a step, which carries on the state of the `earlier` step of the same rule.
    pub fn step(&mut self, spec: &StepSpec, earlier: Option<Step>) -> Result<Step, ArenaFull> {
        let (wanted, _) = spec.shape();
        let alike = earlier.filter(|earlier| earlier.has(Step::KEYED) == wanted.has(Step::KEYED));
        let spec = StepSpec { action: self.at_rest(spec.action, alike), ..*spec };
        let (mut shape, mut ring_pairs) = spec.shape();
        if shape.shares_keys() {
            ring_pairs = OUTBOX_PAIRS;
        } else if shape.is(StepKind::Window) {
            ring_pairs += window::refund_pairs(ring_pairs);
        }
        shape.0 |= wanted.0 & Step::SHUT;

        let kept = earlier.filter(|earlier| earlier.is_like(shape));
        let prior = kept.and_then(|kept| self.prior_settings(&spec, kept));
        shape.0 |= kept.map_or(0, |kept| kept.0 & Step::PARITY);
        if prior.is_some() {
            shape.0 ^= Step::RESCALES | Step::PARITY;
        }
        let (step, words) = self.fill(&spec, shape, ring_pairs, kept)?;
        if let Some((policy, overrides)) = prior {
            let pairs =
                words.get(PRIOR_AT..PRIOR_OVERRIDES_AT).unwrap_or_default().iter().zip(policy);
            pairs.for_each(|(word, value)| word.store(value.load(Relaxed), Relaxed));
            store_all(words.get(PRIOR_OVERRIDES_AT..).unwrap_or_default(), &[overrides.0]);
        }
        self.carry_over(earlier, step);
        Ok(step)
    }

    /// Writes a step with the settings and lists of a `template` and a state of its own, which is
    /// that of its `earlier` copy if there is one. `origins` replaces the template's.
    pub fn copy(
        &mut self,
        template: Step,
        earlier: Option<Step>,
        origins: Option<List>,
    ) -> Result<Step, ArenaFull> {
        let settings = self.engine.arena.settings(template).ok_or(ArenaFull)?;
        let copied = settings.part(0).unwrap_or_default();
        let owner = copied.first().map_or(0, |word| word.load(Relaxed));
        let kept = earlier.filter(|earlier| earlier.is_like(template));
        let (step, words) = self.place(template, owner, settings.ring_extent().1, kept)?;
        let pairs = words.iter().zip(copied).skip(POLICY_AT);
        pairs.for_each(|(word, value)| word.store(value.load(Relaxed), Relaxed));
        if let Some((selection, List(origins))) = self.engine.arena.selection(step).zip(origins) {
            Selection { origins, ..selection }.store(words.get(SELECTION_AT..).unwrap_or_default());
        }
        self.carry_over(earlier, step);
        Ok(step)
    }

    fn carry_over(&self, earlier: Option<Step>, step: Step) -> Option<()> {
        self.engine.arena.start_conversion(earlier?, step, self.now_ns);
        for_kind!(step.kind()?, R => R::carry_over(self.engine.arena, earlier?, step, self.now_ns))
    }

    /// A limit of zero keeps the settings of the one `before` it, under which its debts run down.
    fn at_rest(&self, action: Action, before: Option<Step>) -> Action {
        let kept = || {
            let (before, policy) =
                before.and_then(|step| Some((step, self.engine.arena.policy(step)?)))?;
            if before.is(StepKind::Window) {
                return WindowPolicy::load(policy).map(Action::Window);
            }
            let bucket = BucketPolicy::load(policy).filter(|_| before.is(StepKind::Bucket));
            let window = KeyedWindow::policy(self.engine.arena, before);
            bucket.map(Action::Bucket).or(window.map(Action::KeyedWindow))
        };
        if action == Action::RefuseAll { kept().unwrap_or(action) } else { action }
    }

    /// The settings that a limit's words were written under, if they mean something else for any key
    /// under the new ones.
    fn prior_settings(&self, spec: &StepSpec, kept: Step) -> Option<(&'a [Word], List)> {
        let arena = self.engine.arena;
        let scale_of = |step: Step| match KeyedWindow::policy(arena, step) {
            Some(policy) => Scale::of(Action::KeyedWindow(policy)),
            None => Scale::of(Action::Bucket(Bucket::policy(arena, step)?)),
        };
        let scales = |list| arena.overrides(list).map(|(hash, own)| (hash, scale_of(own)));
        let overrides = List(arena.selection(kept)?.overrides);
        let is_same = Some(Scale::of(spec.action)?) == scale_of(kept)
            && scales(overrides).eq(scales(spec.selectors.overrides));
        arena.policy(kept).filter(|_| !is_same).map(|policy| (policy, overrides))
    }
}

/// The part of a limit's settings that its words depend on.
#[derive(PartialEq, Eq)]
enum Scale {
    Bucket(BucketPolicy),
    PeriodNs(u64),
}

impl Scale {
    fn of(action: Action) -> Option<Self> {
        if let Action::Bucket(policy) = action {
            return Some(Self::Bucket(BucketPolicy { max_wait_ns: 0, ..policy }));
        }
        let Action::KeyedWindow(policy) = action else { return None };
        Some(Self::PeriodNs(policy.period_ns))
    }
}
