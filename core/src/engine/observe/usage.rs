//! How full the tables are.

use crate::engine::Engine;
use crate::key_table::Tenure;
use crate::primitives::rate::halves;

/// A larger key table is judged by this many of its entries.
const SAMPLED_ENTRIES: usize = 1 << 16;

/// What is in the tables that calls fill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Permit records in use.
    pub permits: u64,
    /// Keys in debt or in flight. In a large table it is an estimate, within about 1% of the table.
    pub keys: u64,
}

impl Engine<'_> {
    /// How full the tables are at `now_ns`.
    pub fn usage(&self, now_ns: u64) -> Usage {
        let (table, entries) = (self.keys.table(), self.keys.len());
        // Odd, so that it does not keep to the same places in each group.
        let stride = (entries / SAMPLED_ENTRIES) | 1;
        let sampled = (0..entries).step_by(stride).filter_map(|position| table.peek(position));
        let in_debt = sampled.filter(|entry| match entry.idle_at() {
            u64::MAX => true,
            idle_at => {
                idle_at > halves(now_ns) && self.keys.tenure(entry.id().space()) != Tenure::Removed
            }
        });
        Usage {
            permits: self.permits.in_use().count() as u64,
            keys: (in_debt.count() * stride) as u64,
        }
    }
}
