//! The queue that a bulkhead needs beside a limit that paces calls.
//!
//! A call holds its seats while it waits for its turn, since taking them afterwards would either
//! refuse a call that has spent a token, or bunch up the calls that queued for one. So the calls that
//! find those seats taken wait for one, and start when they would have.

use std::collections::HashMap;
use std::time::Duration;

use resilience_core::limits::MAX_IN_FLIGHT;

use super::catalogue::{Catalogue, Entry};
use crate::rules::Kind;

/// The calls that a bulkhead lets wait on behalf of a limit. Of several, the greatest serves all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PacedQueue {
    /// For a seat and a turn together.
    pub(super) max_wait: Duration,
    pub(super) calls: u32,
}

impl PacedQueue {
    fn of_limit(entry: &Entry) -> Option<Self> {
        let Kind::Limit(limit) = &entry.rule.kind else { return None };
        let max_wait = limit.max_wait.filter(|_| !entry.rule.shadow)?;
        let turns = (max_wait.as_nanos() * u128::from(limit.rate.count))
            .div_ceil(limit.rate.period.as_nanos());
        // Any number of keys may be waiting for as many turns.
        let calls = if limit.scope.is_divided() && turns != 0 { u128::MAX } else { turns };
        (calls != 0).then(|| Self { max_wait, calls: calls.min(MAX_IN_FLIGHT.into()) as u32 })
    }
}

/// What each resource's limits call for, worked out once however many bulkheads it has.
#[derive(Default)]
pub(super) struct PacedQueues(HashMap<String, Option<PacedQueue>>);

impl PacedQueues {
    /// For a bulkhead with no queue of its own, as it covers `resource`.
    pub(super) fn of(
        &mut self,
        catalogue: &Catalogue,
        entry: &Entry,
        resource: &str,
    ) -> Option<PacedQueue> {
        let Kind::Bulkhead(bulkhead) = &entry.rule.kind else { return None };
        // `auto` grows to make room, and a gate holds no seat.
        let has_room = bulkhead.auto || bulkhead.scope.related.is_some();
        if has_room || bulkhead.queue != 0 || bulkhead.max_wait.is_some() || !catalogue.has_pacing {
            return None;
        }
        let of_resource = |name: &str| {
            let greatest = || catalogue.covering(name).filter_map(PacedQueue::of_limit).max();
            *self.0.entry(name.to_owned()).or_insert_with(greatest)
        };
        entry.sharers(resource).filter_map(of_resource).max()
    }
}
