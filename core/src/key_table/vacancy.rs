//! Which entry a new key gets.
//!
//! Shares are judged within one group of entries, from what lies there. So they take constant
//! time, and there is no count for a killed process to leave wrong.

use super::entry::{Address, Entry, KeyUse};
use super::{GROUP, Group, KeyTable};
use crate::Denied;
use crate::limits::SECOND_NS;
use crate::primitives::rate::halves;

/// A group with fewer free entries than this asks for the table to grow.
const ROOMY: usize = GROUP * 3 / 8;

/// How firmly a rule holds its entries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tenure {
    /// The rule is gone, and its debts with it.
    Removed,
    Enforced,
    /// Its debts give way to the keys of a rule that is enforced.
    Shadow,
}

/// Whoever a table belongs to. The defaults suit one rule with a table of a fixed size.
pub(crate) trait Tenants {
    /// Whether rules and resources are held to shares.
    fn has_shares(&self) -> bool {
        false
    }

    fn tenure(&self, _space: u64) -> Tenure {
        Tenure::Enforced
    }

    /// Sees a bulkhead's word before it is evicted.
    fn settle(&self, _word: u64) {}

    /// Sees a window that is evicted while it still counts calls.
    #[cfg(feature = "hosted")]
    fn vacate(&self, _entry: Entry<'_>, _now_ns: u64) {}

    /// Takes one step towards the next level. False if there can be none.
    fn grow(&self) -> bool {
        false
    }
}

/// The one rule of a table.
pub(crate) struct SoleTenant;

impl Tenants for SoleTenant {}

/// What a group holds, as a new key sees it.
#[derive(Default)]
struct Survey<'a> {
    /// The free entry that has been idle longest, and since when.
    best: Option<(Entry<'a>, u64)>,
    free: usize,
    of_rule: usize,
    of_resource: usize,
    /// When the first of the others is free.
    next_idle_at: Option<u64>,
    claim: Option<Entry<'a>>,
}

impl<'a> Survey<'a> {
    /// It stops once it has seen plenty of room. An error is an entry that the key has already.
    fn of(
        group: Group<'a>,
        address: Address,
        now: u64,
        tenants: &dyn Tenants,
    ) -> Result<Self, Entry<'a>> {
        // Near entries are quicker to find again, but a key that was here within the last second
        // is likely to come back.
        let long_ago = now.saturating_sub(2 * SECOND_NS);
        let is_enforced = tenants.tenure(address.id.space()) != Tenure::Shadow;
        // A search for a key ends at an entry that was never used, so no later one can be its own.
        let (mut survey, mut is_in_reach) = (Self::default(), true);
        for entry in group.pairs().map(|(position, pair)| Entry::read(position, pair)) {
            if is_in_reach && entry.is_named(address.id) {
                return Err(entry);
            }
            let idle_at = match entry.idle_at() {
                // A call in flight has yet to come back to its entry.
                idle_at if idle_at <= now || idle_at == u64::MAX => idle_at,
                idle_at => match tenants.tenure(entry.id().space()) {
                    Tenure::Removed if entry.id().space() != address.id.space() => 0,
                    Tenure::Shadow if is_enforced => now,
                    Tenure::Removed | Tenure::Shadow | Tenure::Enforced => idle_at,
                },
            };
            if idle_at > now {
                survey.note_taken(entry, idle_at, address);
                continue;
            }
            survey.free += 1;
            let idle_at = idle_at.max(long_ago);
            if is_in_reach && survey.best.is_none_or(|(_, best)| idle_at < best) {
                survey.best = Some((entry, idle_at));
            }
            is_in_reach &= !entry.is_unused();
            let is_settled = !is_in_reach || survey.best.is_some_and(|(_, best)| best == long_ago);
            if is_settled && (survey.free >= ROOMY || !tenants.has_shares()) {
                break;
            }
        }
        Ok(survey)
    }

    fn note_taken(&mut self, entry: Entry<'a>, idle_at: u64, address: Address) {
        let is_of_rule = entry.id().space() == address.id.space();
        self.of_rule += usize::from(is_of_rule);
        self.of_resource +=
            usize::from(is_of_rule && entry.id().resource_tag() == address.id.resource_tag());
        if entry.can_be_cancelled() {
            self.claim.get_or_insert(entry);
        } else if idle_at != u64::MAX {
            self.next_idle_at = Some(self.next_idle_at.map_or(idle_at, |next| next.min(idle_at)));
        }
    }

    /// Alone, a resource gets three quarters of a group and a rule seven eighths. Whoever comes
    /// next gets the same share of the rest, and the last entry goes only to a newcomer.
    fn is_within_share(&self, address: Address, tenants: &dyn Tenants) -> bool {
        let spare = self.free.saturating_sub(1);
        // Seats in use cannot give way as debts do, so a shadow bulkhead keeps to the fringe.
        let is_fringe = address.id.key_use() == KeyUse::Bulkhead
            && tenants.tenure(address.id.space()) == Tenure::Shadow;
        self.of_resource <= 3 * spare
            && self.of_rule <= if is_fringe { spare / 3 } else { 7 * spare }
    }
}

/// The entry for a new key.
pub(crate) struct Vacancy<'a> {
    pub(super) entry: Entry<'a>,
    /// The newest level is filling up.
    pub(super) is_crowded: bool,
}

impl<'a> KeyTable<'a> {
    /// The entry that a new key would take.
    pub(crate) fn vacancy(
        &self,
        address: Address,
        now_ns: u64,
        tenants: &dyn Tenants,
    ) -> Result<Vacancy<'a>, Denied> {
        let (mut is_crowded, mut next_idle_at, mut claim) = (false, u64::MAX, None);
        for group in self.groups(address) {
            let survey = match Survey::of(group, address, halves(now_ns), tenants) {
                Ok(survey) => survey,
                Err(entry) => return Ok(Vacancy { entry, is_crowded: false }),
            };
            let is_whole = group.len() == GROUP;
            is_crowded |= is_whole && survey.free < ROOMY;
            let is_shared = is_whole && tenants.has_shares();
            match survey.best {
                Some((entry, _)) if !is_shared || survey.is_within_share(address, tenants) => {
                    return Ok(Vacancy { entry, is_crowded });
                }
                Some(_) => {}
                None => claim = claim.or(survey.claim),
            }
            next_idle_at = next_idle_at.min(survey.next_idle_at.unwrap_or(u64::MAX));
        }
        match claim {
            _ if next_idle_at != u64::MAX => Err(Denied::until(next_idle_at.div_ceil(2), now_ns)),
            // With nothing else left, take the place of a claim, whose maker may be dead.
            Some(entry) => Ok(Vacancy { entry, is_crowded }),
            None => Err(Denied::after(SECOND_NS)),
        }
    }
}
