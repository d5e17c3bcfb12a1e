//! Reading where each step stands, without changing anything.

use crate::engine::rules::{Rule, StepKind};
use crate::engine::tables::arena::{Arena, Step};
use crate::engine::{Engine, ResourceId, RuleInfo};
use crate::{BreakerState, Force};

/// Where a step stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gauge {
    /// A limit, with the cost that it could admit now at its full rate.
    Remaining(u64),
    /// A bulkhead.
    Seats {
        /// Seats taken.
        taken: u64,
        /// Seats in all.
        max: u64,
    },
    /// A bulkhead or system rule that finds its own size.
    Auto {
        /// Seats taken.
        taken: u64,
        /// Seats in all, at present.
        max: u64,
    },
    /// A breaker, with any force applied.
    Breaker(BreakerState),
    /// A step with a state for each key, or with none to show.
    Unmeasured,
}

/// One step of a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepReport {
    /// Its rule's id.
    pub rule: u32,
    /// Its rule's label and counts.
    pub info: RuleInfo,
    /// Whether it refuses nothing.
    pub is_shadow: bool,
    /// Whether it applies to every call of the resource, and so never marks its rule as matched.
    pub applies_to_all: bool,
    /// Whether it is a cluster limit whose lease is running, or whose keys are being shared.
    pub is_leased: bool,
    /// Where it stands.
    pub gauge: Gauge,
}

fn gauge(arena: Arena<'_>, step: Step, force: Force, now_ns: u64) -> Option<Gauge> {
    let kind = step.kind().filter(|_| !step.has(Step::KEYED))?;
    Some(match for_kind!(kind, R => R::gauge(arena, step, now_ns))? {
        Gauge::Breaker(state) => Gauge::Breaker(force.over(state)),
        gauge => gauge,
    })
}

impl Engine<'_> {
    /// Hands a resource's steps to `read`, again if a reload replaces them meanwhile, and returns
    /// its last result. Use their [`RuleInfo`] only inside `read`. `None` if the resource is gone.
    #[cfg(feature = "hosted")]
    pub fn inspect<T>(
        &self,
        id: ResourceId,
        now_ns: u64,
        mut read: impl FnMut(&mut dyn Iterator<Item = StepReport>) -> T,
    ) -> Option<T> {
        let force = self.forced(id);
        self.read_plan(id, |arena, plan| {
            Some(read(&mut plan.steps().filter(|step| !step.is_meter()).map(|step| StepReport {
                rule: arena.rule_of(step),
                info: arena.info_of(step),
                is_shadow: step.has(Step::SHADOW),
                applies_to_all: !step.has(Step::SELECTIVE),
                is_leased: crate::engine::rules::Lease::is_running(arena, step, now_ns)
                    || arena.outbox(step).is_some_and(|outbox| outbox.is_heard(now_ns)),
                gauge: gauge(arena, step, force, now_ns).unwrap_or(Gauge::Unmeasured),
            })))
        })
    }

    /// The most open state among a resource's breakers, shadows aside. `None` if it has
    /// no breaker and is not forced.
    pub fn breaker_state(&self, id: ResourceId, now_ns: u64) -> Option<BreakerState> {
        let worst = self.read_plan(id, |arena, plan| {
            let is_enforced = |step: &Step| step.is(StepKind::Breaker) && !step.has(Step::SHADOW);
            let state = |step| match crate::engine::rules::Breaker::gauge(arena, step, now_ns)? {
                Gauge::Breaker(state) => Some(state),
                _ => None,
            };
            Some(plan.steps().filter(is_enforced).filter_map(state).max())
        })?;
        match self.forced(id) {
            Force::Auto => worst,
            force => Some(force.over(BreakerState::Closed)),
        }
    }

    /// Whether a step's state can be forgotten, given when its resource was last called. Calls in
    /// flight are not looked at. Only for the writer, for whom plans stand still.
    pub fn is_at_rest(&self, step: Step, last_used_ns: u64, now_ns: u64) -> bool {
        let idle_ns =
            if last_used_ns == 0 { u64::MAX } else { now_ns.saturating_sub(last_used_ns) };
        let at_rest = |kind| for_kind!(kind, R => R::is_at_rest(self.arena, step, idle_ns, now_ns));
        step.kind().and_then(at_rest).unwrap_or(true)
    }
}
