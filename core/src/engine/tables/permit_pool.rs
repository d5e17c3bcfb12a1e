//! Finding a free permit record in constant time, and leaving some for every resource.
//!
//! A call takes the record that was last freed through its row, so its cost does not depend on how
//! many others are in flight. Failing that it looks at a few groups of records, and failing that
//! the table grows. A quarter of each group is a reserve, which is used only once the table cannot
//! grow, and only by resources with few calls in flight.
//!
//! Free lists and the cursor are hints, and so Relaxed: only a record's head says that it is free.

use super::permits::{Claim, Permits, Record, Status};
use super::rows::Row;
use crate::arithmetic::{Field, mix};
use crate::atomic::Relaxed;
use crate::engine::features::{HOSTED, seldom};
use crate::engine::{Growth, Platform};

const GROUP: usize = 16;
const RESERVE: usize = GROUP / 4;
/// The groups that one search looks at.
const PROBES: usize = 8;

/// A free record holds the resource that last had it, and one more than the index of the record
/// that was freed before it. A row's free list holds only the latter.
const NEXT: Field = Field::new(0, 32);
const RESOURCE: Field = Field::new(32, 32);

/// A resource may take from a group with `free` records while it has fewer calls in flight than
/// this. The tiers narrow, so that even dozens of hung resources leave some for a healthy one.
const fn share(free: usize, groups: usize) -> usize {
    match free {
        3.. => 2 * groups,
        2 => groups / 2,
        _ => groups / 16 + 1,
    }
}

impl Growth {
    /// The permit records that let one resource have `calls` in flight, with the reserve on top.
    pub const fn records_for(calls: u32) -> u32 {
        calls + calls / (GROUP - RESERVE) as u32 * RESERVE as u32
    }
}

impl Record<'_> {
    /// Frees it without putting it in a free list. One may still lead here, and must go no further.
    pub(crate) fn free_unlisted(&self) {
        if HOSTED {
            self.free_list_entry().store(0, Relaxed);
        }
        self.set_status(Status::FREE);
    }
}

impl Row<'_, '_> {
    /// The record that was last freed through it, or an index past all records.
    #[inline(always)]
    pub(crate) fn recent_record(self) -> usize {
        (self.free_list().load(Relaxed) as u32).wrapping_sub(1) as usize
    }
}

impl<'a> Permits<'a> {
    /// Claims the record that was last freed through `row`, if it is still free.
    #[inline(always)]
    pub(crate) fn claim_recent(
        &self,
        row: Row<'_, 'a>,
        resource: u32,
        claim: Claim,
        holds: u32,
    ) -> Option<Record<'a>> {
        if !HOSTED {
            return None;
        }
        let record = self.record_with(row.recent_record(), holds)?.claim(claim)?;
        // Following another resource's list would get round the shares.
        let mut entry = record.free_list_entry().load(Relaxed);
        if RESOURCE.get(entry) != resource.into() {
            seldom();
            entry = 0;
        }
        row.free_list().store(entry, Relaxed);
        Some(record)
    }

    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn release(&self, record: &Record<'a>, row: Row<'_, 'a>, resource: u32) {
        if HOSTED {
            let before = RESOURCE.put(resource.into()) | NEXT.get(row.free_list().load(Relaxed));
            record.free_list_entry().store(before, Relaxed);
        }
        record.set_status(Status::FREE);
        if HOSTED {
            row.free_list().store(record.index as u64 + 1, Relaxed);
        }
    }

    /// Claims any record that `resource` may have, given how many calls it has `in_flight`, and
    /// returns its index.
    #[cold]
    #[inline(never)]
    pub(crate) fn claim_any(
        &self,
        resource: u32,
        claim: Claim,
        in_flight: &dyn Fn() -> u64,
        platform: &dyn Platform,
    ) -> Option<usize> {
        if !self.grows() {
            return (0..self.len()).find(|index| {
                self.record(*index).and_then(|record| record.claim(claim)).is_some()
            });
        }
        loop {
            let len = self.len();
            if let found @ Some(_) = self.search(len, resource, claim, &|free| free > RESERVE) {
                return found;
            }
            if self.len() == len && !self.grow(platform) {
                let (calls, groups) = (in_flight(), len / GROUP);
                return self
                    .search(len, resource, claim, &|free| calls < share(free, groups) as u64);
            }
        }
    }

    pub(crate) const fn grows(&self) -> bool {
        HOSTED && self.step != 0
    }

    /// Adds a step of records, or all of a fixed engine's. False if none can be added.
    pub(crate) fn grow(&self, platform: &dyn Platform) -> bool {
        let (len, ceiling) = (self.len(), self.ceiling as usize);
        let wanted = if self.grows() { ceiling.min(len + self.step as usize) } else { ceiling };
        let has_grown = wanted > len
            && self.header.permits().grow(self.words, self.record_words as usize, wanted, platform);
        if has_grown {
            self.header.permit_cursor().store((len / GROUP) as u64, Relaxed);
        }
        has_grown
    }

    /// Looks at the cursor's group, at the next, and then at some at random.
    fn search(
        &self,
        len: usize,
        resource: u32,
        claim: Claim,
        may_take: &dyn Fn(usize) -> bool,
    ) -> Option<usize> {
        let (cursor, groups) = (self.header.permit_cursor(), len.div_ceil(GROUP));
        let first = cursor.load(Relaxed);
        let mut number = first;
        let found = (0..groups.min(PROBES)).find_map(|probe| {
            let start = (number % groups as u64) as usize * GROUP;
            let found = self.claim_in(start..len.min(start + GROUP), resource, claim, may_take);
            number = match found {
                Some((_, true)) => number,
                // Having taken another resource's record, move on towards unused ones.
                Some((_, false)) => number.wrapping_add(1),
                None if probe == 0 || groups <= PROBES => number.wrapping_add(1),
                None => mix(number, 0) >> 1,
            };
            found
        });
        if number != first {
            cursor.store(number, Relaxed);
        }
        found.map(|(index, _)| index)
    }

    /// The record that was claimed in a group, and whether it is in no other resource's free list.
    fn claim_in(
        &self,
        group: core::ops::Range<usize>,
        resource: u32,
        claim: Claim,
        may_take: &dyn Fn(usize) -> bool,
    ) -> Option<(usize, bool)> {
        loop {
            let (mut free, mut best) = (0, None);
            let records = group.clone().filter_map(|index| self.record(index));
            for record in records.filter(|record| record.status() == Status::FREE) {
                let is_own = record.was_never_used()
                    || RESOURCE.get(record.free_list_entry().load(Relaxed)) == resource.into();
                free += 1;
                if !matches!(best, Some((_, true))) && (is_own || best.is_none()) {
                    best = Some((record, is_own));
                }
                if free > RESERVE && matches!(best, Some((_, true))) {
                    break;
                }
            }
            // A table that ends in less than a group keeps no reserve there.
            let (record, is_own) = best.filter(|_| group.len() < GROUP || may_take(free))?;
            if record.claim(claim).is_some() {
                return Some((record.index, is_own));
            }
        }
    }
}
