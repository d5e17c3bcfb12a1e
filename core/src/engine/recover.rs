//! Taking back the permits of processes that have died.

use super::exit::Summary;
use super::permit::{BUSY, FREE, OWNER, Record, SERIAL, STATUS};
use super::{Counter, Engine, MAX_OWNER, Platform};
use crate::Outcome;
use crate::atomic::{replace, win_period};
use crate::primitives::shed::UPKEEP_NS;

impl<'a> Engine<'a> {
    /// Lets one caller in 250 ms look for dead owners. True if it got anything back.
    #[inline(always)]
    pub(super) fn patrol(&self, now_ns: u64, platform: &impl Platform) -> bool {
        platform.patrol_time_ns().is_some_and(|time_ns| {
            win_period(self.patrol_due_word(), time_ns, UPKEEP_NS).is_some()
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
            if *bits & bit != 0 || owner == platform.owner() || platform.is_alive(owner) {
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
        self.records()
            .filter(|record| {
                is_dead(OWNER.get(record.seen) as u16) && self.take_over(*record, now_ns, platform)
            })
            .count()
    }

    /// If this process dies too, the record is again a dead owner's, and its holds say what is left.
    fn take_over(&self, mut record: Record<'a>, now_ns: u64, platform: &impl Platform) -> bool {
        let was_admitted = record.status() != BUSY;
        // The new serial changes the head even when the owner's number stays the same.
        let head = SERIAL.with(record.seen, SERIAL.get(record.seen) + 1);
        let head = OWNER.with(STATUS.with(head, BUSY), platform.owner().into());
        if !replace(record.head(), record.seen, head) {
            return false;
        }
        record.seen = head;
        let (resource, holds) = (Summary::of(&record).resource(), record.holds.len());
        (0..holds)
            .filter_map(|position| self.seat(&record, position))
            .for_each(|seat| self.settle_abandoned(seat));
        self.end_holds(
            &record,
            Summary::new(resource, holds, false, false),
            Outcome::Neutral,
            now_ns,
            0,
            platform,
        );
        if was_admitted {
            self.row(record.index, resource).add(Counter::Recovered, 1);
        }
        record.set_status(FREE);
        true
    }
}
