//! A call has one timeout and one retry rule, however many cover its resource.

use super::catalogue::Entry;
use crate::rules::{Audience, Kind, Timeout};

/// Lower is stricter. `None` for a kind of which a call passes through every rule.
fn looseness(entry: &Entry) -> Option<u128> {
    match entry.rule.kind {
        Kind::Timeout(Timeout::Fixed(max) | Timeout::Quantile { max, .. }) => Some(max.as_nanos()),
        Kind::Retry(retry) => Some(retry.attempts.into()),
        Kind::Limit(_)
        | Kind::Bulkhead(_)
        | Kind::Breaker(_)
        | Kind::Access(_)
        | Kind::System(_)
        | Kind::Throttle(_) => None,
    }
}

/// A rule that names the resource wins over a pattern. Within a source the order is its author's,
/// so the first wins, unless it is for all outbound calls and a later one is for commands. Sources
/// have no order, so the strictest wins.
fn chosen<'e>(covering: &[&'e Entry], is_rival: impl Fn(&Entry) -> bool) -> Option<&'e Entry> {
    let mut rivals = Vec::from_iter(covering.iter().copied().filter(|entry| is_rival(entry)));
    let group = |entry: &Entry| (entry.is_general(), entry.source);
    let for_commands = rivals.iter().filter(|entry| entry.rule.audience == Audience::Commands);
    let narrowed = Vec::from_iter(for_commands.map(|entry| group(entry)));
    rivals.retain(|it| it.rule.audience != Audience::Outbound || !narrowed.contains(&group(it)));
    rivals.dedup_by_key(|entry| group(entry));
    rivals.into_iter().min_by_key(|entry| (entry.is_general(), looseness(entry)))
}

/// The rules that a resource's plan has, of those that are
/// [`covering`](super::Catalogue::covering) it, each with the calls that it has been chosen for.
pub(super) fn applying<'e>(covering: &[&'e Entry]) -> Vec<(&'e Entry, Audience)> {
    let others = covering.iter().copied().filter(|entry| looseness(entry).is_none());
    let retry = chosen(covering, |entry| matches!(entry.rule.kind, Kind::Retry(_)));
    // Of the timeouts that apply to a call the engine takes the last, so the narrowest goes there.
    let timeouts = [Audience::All, Audience::Outbound, Audience::Commands].map(|audience| {
        let is_rival = |entry: &Entry| {
            matches!(entry.rule.kind, Kind::Timeout(_)) && entry.rule.audience <= audience
        };
        Some((chosen(covering, is_rival)?, audience))
    });
    let mut timeouts = Vec::from_iter(timeouts.into_iter().flatten());
    timeouts.dedup_by_key(|(entry, _)| entry.identity);
    others.chain(retry).map(|entry| (entry, entry.rule.audience)).chain(timeouts).collect()
}
