//! A call as its rules see it, and its way through their steps.

use crate::engine::features::HOSTED;
use crate::engine::rules::Rule;
use crate::engine::rules::select::Selected;
use crate::engine::tables::arena::{Arena, Step};
use crate::engine::tables::holds::Hold;
use crate::engine::tables::keys::KeyedRules;
use crate::engine::tables::permits::Record;
use crate::engine::tables::plan::{FIRST_OF_LIMITS, PlanView, steps};
use crate::engine::{Call, Counter, Engine, Platform, Reason};
use crate::key_table::{Address, Entry, KeyUse};
use crate::{Denied, Force, Priority, Word};

/// Why one step did not pass a call.
#[derive(Clone, Copy)]
pub(crate) enum Stop {
    Denied(Denied),
    /// A key found no entry, or the permit has no hold left.
    Full(Denied),
    /// The call must be decided afresh: a reload has changed what the state's words mean, or the
    /// step needs a pin or a check that the call has not had.
    Again,
    Damaged,
}

/// A stop, and the step that made it.
pub(crate) type Halt = (Step, Stop);

/// A call under one version of its resource's plan.
pub(crate) struct Arrival<'e, 'a, P> {
    pub(crate) engine: &'e Engine<'a>,
    /// What a rule may read. Without a pin, that is only the part of the arena that has memory.
    pub(crate) arena: Arena<'a>,
    pub(crate) call: &'e Call<'e>,
    pub(crate) platform: &'e P,
    pub(crate) resource: u32,
    pub(crate) version: u64,
    pub(crate) force: Force,
    pub(crate) now_ns: u64,
    pub(crate) is_pinned: bool,
}

/// What a call has taken so far.
#[derive(Clone, Copy)]
pub(crate) struct Taken<'a> {
    pub(crate) record: Record<'a>,
    /// Holds in use.
    pub(crate) held: usize,
    pub(crate) wait_ns: u64,
    /// Whether every step was checked before any was taken.
    pub(crate) is_checked: bool,
    /// Whether a shadow would have refused.
    pub(crate) is_shadowed: bool,
}

impl<'a> Taken<'a> {
    #[inline(always)]
    pub(super) const fn new(record: Record<'a>, is_checked: bool) -> Self {
        Self { record, held: 0, wait_ns: 0, is_checked, is_shadowed: false }
    }

    #[inline(always)]
    pub(crate) fn next_hold(&self) -> Option<Hold<'a>> {
        self.record.hold(self.held)
    }

    /// Goes past the holds that the call's routines have filled.
    #[inline(always)]
    pub(crate) fn free_hold(&mut self) -> Result<Hold<'a>, Stop> {
        while HOSTED && !self.is_checked && self.next_hold().is_some_and(|hold| !hold.is_empty()) {
            self.held += 1;
        }
        self.next_hold().ok_or(Stop::Full(Denied::NEVER))
    }
}

/// Going through the steps.
impl<'a, P: Platform> Arrival<'_, 'a, P> {
    /// The first step that would refuse the call. Of the limits or breakers that would, it is the
    /// one that will do so longest: retrying any sooner would be in vain.
    #[inline(never)]
    pub(super) fn check_all(&self, words: &'a [Word]) -> Result<(), Halt> {
        let mut rest = words;
        while let [word, later @ ..] = rest {
            let step = Step::of(word);
            match self.check(step) {
                Ok(()) => rest = later,
                Err(Stop::Denied(denied)) if !later.is_empty() => {
                    return Err(self.longest_denial(step, denied, later));
                }
                Err(stop) => return Err((step, stop)),
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn longest_denial(&self, first: Step, denied: Denied, later: &[Word]) -> Halt {
        let (mut longest, reason) = ((first, denied), first.reason());
        if matches!(reason, Reason::Limit | Reason::Breaker) {
            for step in steps(later).filter(|step| step.reason() == reason) {
                match self.check(step) {
                    Err(Stop::Denied(denied)) if denied > longest.1 => longest = (step, denied),
                    Err(Stop::Again) => return (step, Stop::Again),
                    Ok(()) | Err(_) => {}
                }
            }
        }
        (longest.0, Stop::Denied(longest.1))
    }

    /// A shadow is judged once, when it is taken.
    #[inline(never)]
    pub(crate) fn check(&self, step: Step) -> Result<(), Stop> {
        if step.has(Step::SHADOW | Step::METER) || HOSTED && self.has_booked(step) {
            return Ok(());
        }
        let Some(selected) = self.select(step, false)? else { return Ok(()) };
        for_kind!(selected.own.kind().ok_or(Stop::Damaged)?, R => R::check(self, selected))
    }

    /// Takes from the steps of a plan, from a `position` on.
    #[inline(always)]
    pub(super) fn take_all(
        &self,
        plan: PlanView<'a>,
        position: usize,
        taken: &mut Taken<'a>,
    ) -> Result<(), Halt> {
        // What the first limit takes never goes back. Its own take is check enough for it.
        let first_limit = FIRST_OF_LIMITS.index(plan.head);
        if HOSTED
            && !taken.is_checked
            && position <= first_limit
            && let Some(later_limits) = plan.words.get(first_limit + 1..)
        {
            self.check_all(later_limits)?;
        }
        for step in steps(plan.words.get(position..).unwrap_or_default()) {
            self.take(taken, step).map_err(|stop| (step, stop))?;
        }
        Ok(())
    }

    #[inline(never)]
    pub(crate) fn take(&self, taken: &mut Taken<'a>, step: Step) -> Result<(), Stop> {
        if HOSTED && self.has_booked(step) {
            return Ok(());
        }
        let Some(selected) = self.select(step, true)? else { return Ok(()) };
        match for_kind!(selected.own.kind().ok_or(Stop::Damaged)?, R => R::take(self, taken, selected))
        {
            Err(Stop::Denied(_) | Stop::Full(_)) if step.has(Step::SHADOW) => {
                if !core::mem::replace(&mut taken.is_shadowed, true) {
                    // Shadows come last, so the call is sure to be admitted.
                    self.engine
                        .rows
                        .own(self.resource)
                        .inspect(|row| row.add(Counter::Shadowed, 1));
                }
                self.arena.note_shadow_refusal(self.arena.info_of(step));
                self.engine.note_refused_key(step, self.call, self.platform);
                Ok(())
            }
            // Every enforced rule has passed the call, and a shadow is no reason to charge it twice.
            Err(Stop::Again) if step.has(Step::SHADOW) => Ok(()),
            verdict => verdict,
        }
    }
}

/// What rules have in common.
impl<'e, 'a, P: Platform> Arrival<'e, 'a, P> {
    /// Stands before any write from a check.
    #[inline(always)]
    pub(crate) const fn require_pin(&self) -> Result<(), Stop> {
        if self.is_pinned { Ok(()) } else { Err(Stop::Again) }
    }

    #[inline(always)]
    pub(crate) fn priority(&self) -> Priority {
        self.call.priority.unwrap_or_else(|| self.platform.priority())
    }

    #[inline(always)]
    pub(crate) const fn keyed_rules(&self) -> KeyedRules<'e, 'a, P> {
        KeyedRules { engine: self.engine, platform: self.platform }
    }

    #[inline(always)]
    pub(crate) fn address(&self, selected: Selected, key_use: KeyUse) -> Result<Address, Stop> {
        self.arena.address(selected.step, selected.hash, key_use).ok_or(Stop::Damaged)
    }

    /// The entry of the call's key, made if need be.
    #[inline(always)]
    pub(crate) fn key_entry(&self, selected: Selected, key_use: KeyUse) -> Result<Entry<'a>, Stop> {
        let (table, address) = (self.engine.keys.table(), self.address(selected, key_use)?);
        table.entry(address, self.now_ns, &self.keyed_rules()).map_err(Stop::Full)
    }

    /// Judges a step's one word of state, or that of the call's key, without changing anything.
    #[inline(always)]
    pub(crate) fn check_word(
        &self,
        selected: Selected,
        key_use: KeyUse,
        judge: impl FnOnce(u64) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let (keys, mut missing) = (&self.engine.keys, None);
        let word = if selected.step.has(Step::KEYED) {
            let address = self.address(selected, key_use)?;
            let entry = keys.table().find(address);
            missing = entry.is_none().then_some(address);
            entry.map_or(0, |entry| entry.seen)
        } else {
            self.arena.state_word(selected.step).ok_or(Stop::Damaged)?
        };
        judge(word)?;
        missing.map_or(Ok(()), |address| self.check_vacancy(address))
    }

    /// Whether a key that has no entry would get one.
    #[inline(always)]
    pub(crate) fn check_vacancy(&self, address: Address) -> Result<(), Stop> {
        let keys = &self.engine.keys;
        if keys.next_len().is_some() {
            return Ok(());
        }
        keys.table()
            .vacancy(address, self.now_ns, &self.keyed_rules())
            .map(drop)
            .map_err(Stop::Full)
    }
}
