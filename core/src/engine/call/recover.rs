//! Taking back the permits of processes that have died.

use super::upkeep::UPKEEP_NS;
use crate::atomic::win_period;
use crate::engine::tables::permits::Record;
use crate::engine::{Counter, Engine, MAX_OWNER, Platform};

impl<'a> Engine<'a> {
    /// Lets one caller in 250 ms look for dead owners. True if it got anything back.
    #[inline(always)]
    pub(super) fn recover_if_due(&self, now_ns: u64, platform: &impl Platform) -> bool {
        platform.recovery_time_ns().is_some_and(|time_ns| {
            win_period(self.header.recovery_due_ns(), time_ns, UPKEEP_NS).is_some()
                && self.recover_dead(now_ns, platform) != 0
        })
    }

    /// Ends, as neutral, every call whose owner is no longer alive, and returns how many.
    #[cold]
    pub fn recover_dead(&self, now_ns: u64, platform: &impl Platform) -> usize {
        // Only life is remembered. A dead owner's number can be given out again at any moment, so
        // death is confirmed after each record is read.
        let mut alive = [0_u64; (MAX_OWNER as usize + 1) / 64];
        self.recover(now_ns, platform, |owner| {
            let Some(bits) = alive.get_mut(usize::from(owner / 64)) else { return false };
            let bit = 1 << (owner % 64);
            if *bits & bit == 0 && (owner == platform.owner() || platform.is_alive(owner)) {
                *bits |= bit;
            }
            *bits & bit == 0
        })
    }

    /// Ends every call under the platform's own number. A process does this once, between getting
    /// a number that another may have had and its first call.
    pub fn recover_predecessor(&self, now_ns: u64, platform: &impl Platform) -> usize {
        self.recover(now_ns, platform, |owner| owner == platform.owner())
    }

    fn recover(
        &self,
        now_ns: u64,
        platform: &impl Platform,
        mut is_dead: impl FnMut(u16) -> bool,
    ) -> usize {
        let abandoned = self.permits.in_use().filter(|record| is_dead(record.owner()));
        abandoned.filter(|record| self.take_over(*record, now_ns, platform)).count()
    }

    /// If this process dies too, the record is again a dead owner's, and its holds say what is left.
    pub(super) fn take_over(
        &self,
        abandoned: Record<'a>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> bool {
        let Some(record) = abandoned.take_over(platform.owner()) else { return false };
        record.holds(usize::MAX).for_each(|hold| self.seats().settle_abandoned(hold));
        self.roll_back(record.index, usize::MAX, now_ns, platform);
        if abandoned.status().is_admitted()
            && let Some(row) = self.rows.at(record.summary().row_at())
        {
            row.add(Counter::Recovered, 1);
        }
        record.free_unlisted();
        true
    }
}
