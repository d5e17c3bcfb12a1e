//! The log of breaker transitions and reloads.

use std::ffi::c_char;
use std::sync::atomic::Ordering::Relaxed;

use resilience::{Change, Event};

use super::engine::{rsl_engine, signed};
use super::error::handle;
use super::guard::{RSL_NAME_SIZE, terminated};
use crate::boundary::{answer, output, run};
use crate::status::*;
use crate::values::{of_state, rsl_breaker_state};

/// What an event tells of.
pub type rsl_event_kind = i32;
/// A breaker changed state.
pub const RSL_EVENT_BREAKER: rsl_event_kind = 1;
/// New rules came into force.
pub const RSL_EVENT_RELOAD: rsl_event_kind = 2;

/// Something that happened, in any process of the engine. Fields that do not apply are zero.
#[repr(C)]
pub struct rsl_event {
    /// How many events came before it. The log keeps the last 256, so a slow reader sees a gap.
    pub number: u64,
    /// When, on the engine's clock.
    pub time_ns: u64,
    /// A reload: the engine's version from then on.
    pub version: u64,
    pub kind: rsl_event_kind,
    /// A breaker: its states before and after.
    pub before: rsl_breaker_state,
    pub after: rsl_breaker_state,
    pub resource_length: u32,
    pub rule_length: u32,
    /// A breaker: the names of its resource and its rule, each with a NUL after it.
    pub resource: [c_char; RSL_NAME_SIZE],
    pub rule: [c_char; RSL_NAME_SIZE],
}

fn convert(event: &Event) -> rsl_event {
    let (kind, version, states, resource, rule) = match &event.change {
        Change::Reload { version } => (RSL_EVENT_RELOAD, *version, [None; 2], "", ""),
        Change::Breaker { resource, rule, from, to } => {
            (RSL_EVENT_BREAKER, 0, [Some(*from), Some(*to)], resource.as_str(), rule.as_str())
        }
    };
    let [before, after] = states.map(of_state);
    let (resource, resource_length) = terminated(resource.as_bytes());
    let (rule, rule_length) = terminated(rule.as_bytes());
    let (number, time_ns) = (event.number, event.time_ns);
    rsl_event {
        number,
        time_ns,
        version,
        kind,
        before,
        after,
        resource_length,
        rule_length,
        resource,
        rule,
    }
}

/// How many events there have been, or a negative status. It costs one load.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_engine_event_count(engine: Option<&rsl_engine>) -> i64 {
    answer(|| Ok(signed(handle(engine)?.engine.event_count())))
}

/// Writes the oldest event from number `first` on that the log still has, or gives `RSL_NOT_FOUND`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_engine_event(
    engine: Option<&rsl_engine>,
    first: u64,
    event: *mut rsl_event,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let (engine, place) = (handle(engine)?, unsafe { output(event) }?);
        place.write(convert(&engine.engine.events(first).next().ok_or(RSL_NOT_FOUND)?));
        Ok(())
    })
}

/// Writes the oldest event since the engine was opened that has not been taken through this
/// handle, or gives `RSL_NOT_FOUND`. Threads that race get different events.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_engine_take_event(
    engine: Option<&rsl_engine>,
    event: *mut rsl_event,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let (engine, place) = (handle(engine)?, unsafe { output(event) }?);
        let take =
            |first| Some(place.write(convert(&engine.engine.events(first).next()?)).number + 1);
        engine.next_event.fetch_update(Relaxed, Relaxed, take).map(drop).map_err(|_| RSL_NOT_FOUND)
    })
}
