//! The log of breaker transitions and reloads, with names filled in.

use resilience_core::engine::EventKind;

use super::json::force_name;
use crate::{BreakerState, Engine, Guard, compile};

/// Something that happened, in any process of the engine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// How many events came before it. The log keeps the last 256, so a slow reader sees a gap.
    pub number: u64,
    /// When, on the engine's clock.
    pub time_ns: u64,
    /// What.
    pub change: Change,
}

/// What an [`Event`] tells of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// A breaker changed state, or was forced.
    Breaker {
        /// The resource whose call changed it. Empty if that has since been reclaimed.
        resource: String,
        /// The breaker's rule. Empty if that has since been removed. For an operator's force it is
        /// `force:open`, `force:closed` or `force:auto`, and the two states may be the same.
        rule: String,
        /// The state before.
        from: BreakerState,
        /// The state after.
        to: BreakerState,
    },
    /// New rules came into force.
    Reload {
        /// The engine's [version](Engine::version) from then on.
        version: u64,
    },
}

impl Engine {
    /// How many events there have been. It costs one load, so it suits polling.
    #[inline]
    pub fn event_count(&self) -> u64 {
        if self.0.is_stale() { 0 } else { self.0.core().event_count() }
    }

    /// The events from number `first` on that the log still has.
    pub fn events(&self, first: u64) -> impl Iterator<Item = Event> {
        let (core, now_ns) = (self.0.core(), self.now_ns());
        let first = core.next_event(first, now_ns).filter(|_| !self.0.is_stale());
        let events = std::iter::successors(first, move |last| {
            core.next_event(last.number.checked_add(1)?, now_ns)
        });
        let breaker = move |resource, rule, (from, to)| {
            let resource = compile::name_of(self.0.tables(), resource).unwrap_or_default();
            Change::Breaker { resource, rule, from, to }
        };
        events.map(move |event| {
            let change = match event.kind {
                EventKind::Reload { version } => Change::Reload { version },
                EventKind::Force { resource, force, change } => {
                    let rule = format!("force:{}", force_name(force));
                    breaker(resource, rule, (change.from, change.to))
                }
                EventKind::Transition { resource, rule, change } => {
                    let mut buffer = [0; Guard::MAX_LABEL_BYTES];
                    let name = core.label(resource, rule, &mut buffer).unwrap_or_default().name;
                    breaker(
                        resource,
                        String::from_utf8_lossy(name).into(),
                        (change.from, change.to),
                    )
                }
            };
            Event { number: event.number, time_ns: event.time_ns, change }
        })
    }
}
