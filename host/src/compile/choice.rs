//! A call has one timeout and one retry rule, however many cover its resource.

use super::catalogue::Entry;
use crate::rules::{Kind, Timeout};

/// Lower is stricter. `None` for a rule of another kind.
type Looseness = fn(&Entry) -> Option<u128>;

fn longest_time(entry: &Entry) -> Option<u128> {
    let Kind::Timeout(Timeout::Fixed(max) | Timeout::Quantile { max, .. }) = entry.rule.kind else {
        return None;
    };
    Some(max.as_nanos())
}

fn longest_inbound_time(entry: &Entry) -> Option<u128> {
    longest_time(entry).filter(|_| !entry.rule.outbound_only)
}

fn attempts(entry: &Entry) -> Option<u128> {
    let Kind::Retry(retry) = entry.rule.kind else { return None };
    Some(retry.attempts.into())
}

/// A rule that names the resource wins over a pattern. Within a source the order is its author's,
/// so the first wins. Sources have no order, so the strictest does.
fn chosen<'e>(covering: &[&'e Entry], looseness: Looseness) -> Option<&'e Entry> {
    let mut rivals = Vec::from_iter(covering.iter().copied().filter(|it| looseness(it).is_some()));
    rivals.dedup_by_key(|entry| (entry.is_general(), entry.source));
    rivals.into_iter().min_by_key(|entry| (entry.is_general(), looseness(entry)))
}

/// The rules that a resource's plan has, of those that are
/// [`covering`](super::Catalogue::covering) it.
pub(super) fn applying<'e>(covering: &[&'e Entry]) -> Vec<&'e Entry> {
    let has_rivals = |entry: &&Entry| longest_time(entry).or(attempts(entry)).is_some();
    let others = covering.iter().copied().filter(|entry| !has_rivals(entry));
    // Of two timeouts that apply to a call, the engine takes the later.
    let outbound = chosen(covering, longest_time).filter(|entry| entry.rule.outbound_only);
    let choices = [chosen(covering, attempts), chosen(covering, longest_inbound_time), outbound];
    others.chain(choices.into_iter().flatten()).collect()
}
