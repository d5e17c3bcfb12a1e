//! Using a plan while the writer may replace it.
//!
//! A claimed permit record *pins* its plan: the writer reuses none of the plan's words until the
//! record is freed. Without a pin a plan can only be read, and the reading counts only if the plan
//! is still in force afterwards.

use crate::atomic::{Acquire, fence, seq_cst_order};
use crate::engine::tables::arena::Arena;
use crate::engine::tables::permits::{Claim, Record};
use crate::engine::tables::plan::PlanView;
use crate::engine::tables::resources::Snapshot;
use crate::engine::tables::rows::Row;
use crate::engine::{Engine, Platform, Refusal, ResourceId};

impl<'a> Engine<'a> {
    /// The part of the arena that has memory. A stale plan's words can name any place, and reading
    /// one that a full file system cannot back would kill the process.
    #[inline(always)]
    pub(crate) fn backed_arena(&self) -> Arena<'a> {
        let words = self.arena.0;
        Arena(words.get(..self.header.arena_words().within(words.len())).unwrap_or(words))
    }

    /// Pins a snapshot's plan, or gives `None` if that has been replaced. A pin that `is_brief`
    /// is not held to the resource's share of the records, and must be freed unlisted.
    #[cfg_attr(feature = "hosted", inline(always))]
    pub(super) fn pin(
        &self,
        index: u32,
        snapshot: Snapshot<'a>,
        row: Row<'_, 'a>,
        is_brief: bool,
        platform: &impl Platform,
    ) -> Result<Option<Record<'a>>, Refusal> {
        let claim = Claim::new(snapshot.plan(), platform.owner());
        let record = match self.permits.claim_recent(row, index, claim, self.permits.holds) {
            Some(record) => record,
            None => {
                let claimed = self.claim_any(index, claim, is_brief, platform);
                claimed.and_then(|at| self.permits.record(at)).ok_or(Refusal::capacity())?
            }
        };
        Ok(self.confirm(record, index, snapshot, row))
    }

    /// Keeps a record that was just claimed, if its plan is still in force.
    #[cfg_attr(feature = "hosted", inline(always))]
    pub(super) fn confirm(
        &self,
        record: Record<'a>,
        index: u32,
        snapshot: Snapshot<'a>,
        row: Row<'_, 'a>,
    ) -> Option<Record<'a>> {
        seq_cst_order();
        if !snapshot.still_holds(self.header) {
            self.permits.release(&record, row, index);
            return None;
        }
        Some(record)
    }

    #[cfg_attr(feature = "hosted", cold, inline(never))]
    fn claim_any(
        &self,
        index: u32,
        claim: Claim,
        is_brief: bool,
        platform: &impl Platform,
    ) -> Option<usize> {
        let in_flight = || if is_brief { 0 } else { self.counts(index).in_flight() };
        self.permits.claim_any(index, claim, &in_flight, platform)
    }

    /// Acts on a resource's plan and its version, with the right to write to its steps' state.
    /// `None` if the resource is gone, or no permit record is free.
    pub(crate) fn with_plan<T>(
        &self,
        id: ResourceId,
        platform: &impl Platform,
        act: impl FnOnce(PlanView<'a>, u64) -> T,
    ) -> Option<T> {
        let (snapshot, row, record, is_over_share) = loop {
            let snapshot =
                self.resources.current(id.index).filter(|snapshot| snapshot.is_of(id))?;
            let row = self.rows.for_call(id.index, snapshot.resource, platform.stripe_hint())?;
            // Fixed rules are never replaced.
            if !self.permits.grows() {
                break (snapshot, row, None, false);
            }
            let pin = |is_brief| {
                Some((self.pin(id.index, snapshot, row, is_brief, platform).ok()?, is_brief))
            };
            if let (record @ Some(_), is_over_share) = pin(false).or_else(|| pin(true))? {
                break (snapshot, row, record, is_over_share);
            }
        };
        let result = self.arena.plan(snapshot.plan()).map(|plan| act(plan, snapshot.version));
        // From the free list, the resource's next call would take it and keep it.
        record.inspect(|record| match is_over_share {
            true => record.free_unlisted(),
            false => self.permits.release(record, row, id.index),
        });
        result
    }

    /// Reads a resource's plan without pinning it, again if it is replaced meanwhile. `read` may
    /// meet reused words, and must make nothing of them but its result.
    pub(crate) fn read_plan<T>(
        &self,
        id: ResourceId,
        mut read: impl FnMut(Arena<'a>, PlanView<'a>) -> Option<T>,
    ) -> Option<T> {
        let resource = self.resources.get(id.index)?;
        loop {
            let (snapshot, arena) = (self.resources.snapshot(resource), self.backed_arena());
            let result = snapshot.is_of(id).then(|| read(arena, arena.plan(snapshot.plan())?));
            // Pairs with the fence in `pinned_plans`, which comes before any word is reused.
            fence(Acquire);
            if snapshot.still_holds(self.header) {
                return result.flatten();
            }
        }
    }
}
