//! A bounded log of breaker transitions, forces and reloads, which readers poll.
//!
//! An entry carries a checksum over its number and contents, so one that is half written, or
//! written by two threads at once, is recognised, and every access can be Relaxed.

use crate::arithmetic::{Field, mix};
use crate::atomic::{Relaxed, Word};
use crate::engine::features::HOSTED;
use crate::engine::tables::header::Header;
use crate::engine::{Counter, Engine, ResourceId};
use crate::limits::SECOND_NS;
use crate::{BreakerState, Force, Transition};

pub(crate) const EVENT_WORDS: usize = 4;
type EventWords = [Word; EVENT_WORDS];

const LOW: Field = Field::new(0, 32);
const HIGH: Field = Field::new(32, 32);
const FROM: Field = Field::new(0, 2);
const TO: Field = Field::new(2, 2);
const IS_RELOAD: Field = Field::new(4, 1);
const IS_FORCE: Field = Field::new(5, 1);

/// What happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// A breaker changed state.
    Transition {
        /// The resource whose call changed it.
        resource: ResourceId,
        /// The breaker's rule.
        rule: u32,
        /// The change.
        change: Transition,
    },
    /// An operator's force changed.
    Force {
        /// Its resource.
        resource: ResourceId,
        /// The force from then on.
        force: Force,
        /// What that did to the most open of the resource's breakers, which may be nothing.
        change: Transition,
    },
    /// New rules were published.
    Reload {
        /// The engine's version from then on.
        version: u64,
    },
}

/// An entry of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// How many events came before it. A gap means that the log overflowed.
    pub number: u64,
    /// When it happened.
    pub time_ns: u64,
    /// What happened.
    pub kind: EventKind,
}

fn checksum(number: u64, contents: [u64; 3]) -> u64 {
    contents.iter().fold(!number, |sum, word| mix(*word, sum))
}

const fn state_from(bits: u64) -> BreakerState {
    match bits {
        0 => BreakerState::Closed,
        1 => BreakerState::HalfOpen,
        _ => BreakerState::Open,
    }
}

/// The log.
#[derive(Clone, Copy)]
pub(crate) struct Events<'a> {
    pub(crate) header: Header<'a>,
    pub(crate) entries: &'a [EventWords],
}

impl<'a> Events<'a> {
    pub(crate) fn log_reload(&self, version: u64, now_ns: u64) {
        self.log([now_ns, version, IS_RELOAD.put(1)]);
    }

    pub(crate) fn log_force(&self, id: ResourceId, force: Force, change: Transition, now_ns: u64) {
        self.log_breaker(id, HIGH.put(force as u64) | IS_FORCE.put(1), change, now_ns);
    }

    fn log_breaker(&self, id: ResourceId, cause: u64, change: Transition, now_ns: u64) {
        let subject = LOW.put(id.index.into()) | HIGH.put(id.generation.into());
        self.log([
            now_ns,
            subject,
            cause | FROM.put(change.from as u64) | TO.put(change.to as u64),
        ]);
    }

    fn event_words(&self, number: u64) -> Option<&'a EventWords> {
        self.entries.get(number.checked_rem(self.entries.len() as u64)? as usize)
    }

    fn log(&self, contents: [u64; 3]) {
        let number = self.header.event_count().fetch_add(1, Relaxed);
        if let Some([words @ .., sum]) = self.event_words(number) {
            words.iter().zip(contents).for_each(|(word, value)| word.store(value, Relaxed));
            sum.store(checksum(number, contents), Relaxed);
        }
    }

    fn event(&self, number: u64) -> Option<Event> {
        let [time_ns, subject, detail, sum] =
            self.event_words(number)?.each_ref().map(|word| word.load(Relaxed));
        let resource = ResourceId::new(LOW.get(subject) as u32, HIGH.get(subject) as u32);
        let change =
            Transition { from: state_from(FROM.get(detail)), to: state_from(TO.get(detail)) };
        let kind = match (IS_RELOAD.get(detail), IS_FORCE.get(detail)) {
            (0, 0) => EventKind::Transition { resource, rule: HIGH.get(detail) as u32, change },
            (0, _) => {
                EventKind::Force { resource, force: Force::from_bits(HIGH.get(detail)), change }
            }
            _ => EventKind::Reload { version: subject },
        };
        (sum == checksum(number, [time_ns, subject, detail])).then_some(Event {
            number,
            time_ns,
            kind,
        })
    }
}

impl Engine<'_> {
    /// Counts and logs a breaker's change of state, if a call to the resource at `index` made one.
    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn log_transition(
        &self,
        index: u32,
        rule: u32,
        change: Option<Transition>,
        now_ns: u64,
    ) {
        if let Some(change) = change {
            self.log_change(index, rule, change, now_ns);
        }
    }

    #[cold]
    fn log_change(&self, index: u32, rule: u32, change: Transition, now_ns: u64) {
        let counter = match change.to {
            BreakerState::Closed => Counter::BreakerClosed,
            BreakerState::HalfOpen => Counter::BreakerHalfOpened,
            BreakerState::Open => Counter::BreakerOpened,
        };
        self.rows.own(index).inspect(|row| row.add(counter, 1));
        if !HOSTED {
            return;
        }
        let generation = self.resource_at(index).map_or(0, |(id, _)| id.generation);
        let id = ResourceId::new(index, generation);
        self.events.log_breaker(id, HIGH.put(rule.into()), change, now_ns);
    }

    /// How many events there have been.
    #[inline]
    pub fn event_count(&self) -> u64 {
        self.header.event_count().load(Relaxed)
    }

    /// The first event numbered `cursor` or later that the log still has.
    pub fn next_event(&self, cursor: u64, now_ns: u64) -> Option<Event> {
        let count = self.event_count();
        let first = cursor.max(count.saturating_sub(self.events.entries.len() as u64));
        let event = (first..count).find_map(|number| self.events.event(number))?;
        // An unfinished entry before it gets a second, after which its writer is taken to be dead.
        (event.number == first || now_ns.saturating_sub(event.time_ns) >= SECOND_NS)
            .then_some(event)
    }
}
