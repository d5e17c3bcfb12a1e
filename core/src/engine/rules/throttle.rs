//! A throttle: holds calls back while their server refuses them, for a whole rule or for each key.

use super::select::Selected;
use super::{Rule, Stage, StepKind};
use crate::Denied;
use crate::engine::call::arrival::{Arrival, Stop, Taken};
use crate::engine::tables::arena::{Arena, Step};
use crate::engine::tables::expiring::Expiring;
use crate::engine::tables::holds::{HeldNote, Hold};
use crate::engine::tables::permits::Record;
use crate::engine::tables::plan::PlanView;
use crate::engine::{Engine, ExitError, PermitId, Platform, Reason, ResourceId};
use crate::primitives::expiring::{expiry_ns, pause_until};
use crate::primitives::throttle::{self, ThrottlePolicy};

pub(crate) struct Throttle;

/// The two words of a throttle, or of one key of it.
struct Words<'e, 'a> {
    counts: Expiring<'e, 'a>,
    pause: Expiring<'e, 'a>,
}

impl<'e, 'a> Words<'e, 'a> {
    fn of(engine: &'e Engine<'a>, arena: Arena<'a>, step: Step, hash: u64) -> Option<Self> {
        if step.has(Step::KEYED) {
            let counts = engine.expiring(arena, step, hash)?;
            return Some(Self { counts, pause: engine.expiring(arena, step, !hash)? });
        }
        let [counts, pause] = arena.state(step)?.each_ref().map(Expiring::Own);
        Some(Self { counts, pause })
    }
}

fn policy(arena: Arena<'_>, step: Step) -> Option<ThrottlePolicy> {
    ThrottlePolicy::load(arena.policy(step)?)
}

/// The step that left a note, whose plan must be pinned.
fn step_of(arena: Arena<'_>, note: HeldNote<'_>) -> Option<Step> {
    let state_at = arena.settings_at(note.settings_at())?.state_at();
    let flags = if note.hash == 0 { 0 } else { Step::SELECTS | Step::KEYED };
    Some(Step::new(StepKind::Throttle, flags).placed(note.settings_at(), state_at))
}

impl Throttle {
    /// A call that is held back counts as a request, if this is the `final` word on it. Its dice
    /// fall the same way when it is judged again.
    fn judge(
        arrival: &Arrival<'_, '_, impl Platform>,
        selected: Selected,
        is_final: bool,
    ) -> Result<(), Stop> {
        let Arrival { engine, arena, platform, now_ns, .. } = *arrival;
        let words = Words::of(engine, arena, selected.step, selected.hash).ok_or(Stop::Damaged)?;
        let end_ns = expiry_ns(words.pause.read());
        if now_ns < end_ns {
            let policy = policy(arena, selected.step).ok_or(Stop::Damaged)?;
            let latest = pause_until(policy.pause_end_ns(u64::MAX, now_ns));
            if expiry_ns(latest) < end_ns {
                // A reload has lowered `max_pause`.
                arrival.require_pin()?;
                words.pause.update(now_ns, platform, |pause| pause.min(latest));
            }
            // It is no request: the pause would else be followed by a long spell of holding back.
            return Err(Stop::Denied(Denied::until(end_ns.min(expiry_ns(latest)), now_ns)));
        }
        let Err(denied) = throttle::check_counts(words.counts.read(), now_ns) else {
            return Ok(());
        };
        if is_final {
            arrival.require_pin()?;
            words.counts.update(now_ns, platform, |counts| throttle::held_back(counts, now_ns));
        }
        Err(Stop::Denied(denied))
    }

    /// Counts a call that has timed out as it ends, unless it was counted before. Its plan is
    /// still pinned.
    #[cold]
    pub(crate) fn count_timeout(
        engine: &Engine<'_>,
        note: HeldNote<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Option<()> {
        Self::count_reject(engine, step_of(engine.arena, note)?, note, 0, now_ns, platform)
    }

    /// Forgets a call that is rolled back, which would else count as accepted. Its plan is still
    /// pinned.
    #[cold]
    pub(crate) fn take_back(
        engine: &Engine<'_>,
        note: HeldNote<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Option<()> {
        let words = Words::of(engine, engine.arena, step_of(engine.arena, note)?, note.hash)?;
        let unsent = |counts| throttle::unsent(counts, now_ns);
        note.mark_reported()?.then(|| words.counts.update(now_ns, platform, unsent))
    }

    /// Tells each throttle of a call that is still in flight that its server has not accepted it.
    /// The call may end at any moment, so this goes by the resource's present `plan`.
    pub(crate) fn report<'a>(
        engine: &Engine<'a>,
        plan: PlanView<'a>,
        record: Record<'a>,
        [retry_after_ns, now_ns]: [u64; 2],
        platform: &impl Platform,
    ) {
        for note in record.holds(record.summary().held()).filter_map(Hold::note_of_call) {
            let settings = engine.backed_arena().settings_at(note.settings_at());
            let is_noted = |step: &Step| {
                step.is(StepKind::Throttle)
                    && settings.is_some_and(|settings| settings.state_at() == step.state_at())
            };
            if let Some(step) = plan.steps().find(is_noted) {
                Self::count_reject(engine, step, note, retry_after_ns, now_ns, platform);
            }
        }
    }

    fn count_reject(
        engine: &Engine<'_>,
        step: Step,
        note: HeldNote<'_>,
        retry_after_ns: u64,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Option<()> {
        let words = Words::of(engine, engine.arena, step, note.hash)?;
        if note.mark_reported()? {
            words.counts.update(now_ns, platform, |counts| throttle::rejected(counts, now_ns));
        }
        let end_ns = policy(engine.arena, step)?.pause_end_ns(retry_after_ns, now_ns);
        if now_ns < end_ns {
            words.pause.update(now_ns, platform, |pause| pause.max(pause_until(end_ns)));
        }
        Some(())
    }
}

impl Rule for Throttle {
    const STAGE: Stage = Stage::Overload;
    const REASON: Reason = Reason::Throttle;
    const STATE_WORDS: usize = 2;

    #[inline(never)]
    fn check(arrival: &Arrival<'_, '_, impl Platform>, selected: Selected) -> Result<(), Stop> {
        Self::judge(arrival, selected, true)
    }

    #[inline(never)]
    fn take<'a>(
        arrival: &Arrival<'_, 'a, impl Platform>,
        taken: &mut Taken<'a>,
        selected: Selected,
    ) -> Result<(), Stop> {
        let Arrival { engine, arena, platform, now_ns, .. } = *arrival;
        // A shadow is never checked.
        let is_shadow = selected.step.has(Step::SHADOW);
        if is_shadow || !taken.is_checked {
            Self::judge(arrival, selected, is_shadow)?;
        }
        let words = Words::of(engine, arena, selected.step, selected.hash).ok_or(Stop::Damaged)?;
        taken.free_hold()?.keep_note(selected.step, selected.hash);
        taken.held += 1;
        words.counts.update(now_ns, platform, |counts| throttle::sent(counts, now_ns));
        Ok(())
    }

    fn is_at_rest(arena: Arena<'_>, step: Step, idle_ns: u64, now_ns: u64) -> Option<bool> {
        if step.has(Step::KEYED) {
            return Some(idle_ns >= policy(arena, step)?.memory_ns());
        }
        let words = arena.state::<2>(step)?;
        Some(words.iter().all(|word| expiry_ns(Expiring::Own(word).read()) <= now_ns))
    }
}

impl Engine<'_> {
    /// Tells a call's throttles that its server has refused it for load, and has asked for a pause
    /// of `retry_after_ns`, unless that is zero. The call must still exit.
    pub fn push_back(
        &self,
        permit: PermitId,
        retry_after_ns: u64,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<(), ExitError> {
        let record = self.permits.redeem(permit, platform.owner())?;
        let index = record.summary().resource();
        if let Some(snapshot) = self.resources.current(index) {
            self.with_plan(ResourceId::new(index, snapshot.generation()), platform, |plan, _| {
                Throttle::report(self, plan, record, [retry_after_ns, now_ns], platform);
            });
        }
        Ok(())
    }
}
