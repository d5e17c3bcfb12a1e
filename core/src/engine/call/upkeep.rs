//! What one of a resource's calls does for the others, once or a few times a second. The engine
//! has no thread of its own.

use crate::arithmetic::mul_div;
use crate::atomic::{Relaxed, replace};
use crate::engine::features::HOSTED;
use crate::engine::tables::plan::IS_WATCHED;
use crate::engine::tables::resources::Resource;
use crate::engine::{Engine, Platform, ResourceId};
use crate::limits::{MILLISECOND_NS, SECOND_NS};

/// How often upkeep runs, unless a resource is quiet and has no calls to watch.
pub(super) const UPKEEP_NS: u64 = 250 * MILLISECOND_NS;
/// The permit records that one call looks through, while calls are frequent.
const SWEEP_RECORDS: u64 = 1024;
/// A resource with this many calls in a second gets stripes.
const BUSY_CALLS: u64 = 2500;

impl Resource<'_> {
    /// Relaxed: the deadline only elects a caller.
    #[inline(always)]
    pub(super) fn needs_upkeep(self, now_ns: u64) -> bool {
        now_ns >= self.upkeep_due_ns().load(Relaxed)
    }
}

impl Engine<'_> {
    #[inline(always)]
    pub(super) fn keep_up_if_due(&self, id: ResourceId, now_ns: u64, platform: &impl Platform) {
        if HOSTED && self.resources.of(id.index).is_some_and(|it| it.needs_upkeep(now_ns)) {
            self.keep_up(id, now_ns, platform);
        }
    }

    #[cold]
    #[inline(never)]
    fn keep_up(&self, id: ResourceId, now_ns: u64, platform: &impl Platform) -> Option<()> {
        let resource = self.resources.of(id.index)?;
        let is_watched = self.read_plan(id, |_, plan| Some(plan.has(IS_WATCHED)))?;
        self.roll_recent(id.index, now_ns);
        let calls = self.calls_in_a_second(id.index, resource);
        let period_ns = match is_watched {
            true => self.sweep_period_ns(),
            // With many quiet resources, upkeep would be a tenth of all the work.
            false if (1..BUSY_CALLS / 4).contains(&calls) && !resource.is_refusing() => SECOND_NS,
            false => UPKEEP_NS,
        };
        let next_ns = now_ns.saturating_add(period_ns).min(resource.second_end_ns().load(Relaxed));
        let due_ns = resource.upkeep_due_ns().load(Relaxed);
        if now_ns < due_ns || !replace(resource.upkeep_due_ns(), due_ns, next_ns) {
            return None;
        }
        resource.set_refusing(false);
        if calls >= BUSY_CALLS {
            self.rows.stripe(resource, self.header, platform);
        }
        // Fixed rules behave here as on a chip, where a call that overruns is counted when it exits.
        (is_watched && self.permits.grows()).then(|| self.sweep(now_ns, platform))
    }

    fn sweep_period_ns(&self) -> u64 {
        UPKEEP_NS * SWEEP_RECORDS / SWEEP_RECORDS.max(self.permits.len() as u64)
    }

    /// Looks for overdue calls among the next permit records: as many as keep up a pace of the
    /// whole table in each period of upkeep. Its words only share out that work, so they are Relaxed.
    fn sweep(&self, now_ns: u64, platform: &impl Platform) {
        let (swept_at, len) = (self.header.swept_at_ns(), self.permits.len() as u64);
        let last_ns = swept_at.load(Relaxed);
        let elapsed_ns = now_ns.saturating_sub(last_ns).min(UPKEEP_NS);
        if elapsed_ns >= self.sweep_period_ns() && replace(swept_at, last_ns, now_ns) {
            let count = len.min(mul_div(len, elapsed_ns, UPKEEP_NS) + 1);
            let first = self.header.sweep_cursor().load(Relaxed).min(len);
            self.header.sweep_cursor().store((first + count) % len.max(1), Relaxed);
            let indices = (first..len).chain(0..first).take(count as usize);
            self.count_overdue_in(indices.map(|index| index as usize), now_ns, platform);
        }
    }
}
