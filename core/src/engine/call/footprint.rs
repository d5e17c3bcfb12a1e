//! Fetching a resource's words into the cache all at once.
//!
//! A call finds each of its words through another, so when none is cached it waits for memory six
//! times over. A footprint remembers where they were. It is only a hint, so it is Relaxed, and what
//! is read to make it needs no pin.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::Word;
use crate::engine::{Counter, Engine, ResourceId};
use crate::histogram::bin_of;

/// After so long with no call, other work has most likely taken over the nearest cache.
const COLD_AFTER_NS: u64 = 100_000;

/// Where one resource's words were, as one caller last found them.
#[derive(Debug, Default)]
pub struct Footprint {
    fetched_ns: AtomicU64,
    /// The histogram's bin for the mean response time.
    bin: AtomicU32,
    /// The plan, and the state and the settings of its first steps.
    places: [AtomicU32; 7],
}

impl Footprint {
    /// Whether a call should begin with [`Engine::prefetch`].
    #[inline(always)]
    pub fn is_due(&self, now_ns: u64) -> bool {
        now_ns.wrapping_sub(self.fetched_ns.load(Relaxed)) >= COLD_AFTER_NS
    }
}

impl Engine<'_> {
    /// Gives `fetch` the words that a call is about to use, and brings the footprint up to date.
    #[inline(always)]
    pub fn prefetch(
        &self,
        id: ResourceId,
        footprint: &Footprint,
        now_ns: u64,
        fetch: impl Fn(&Word),
    ) -> Option<()> {
        let (resource, row) = (self.resources.of(id.index)?, self.rows.own(id.index)?);
        let (admitted, total_ns) =
            (row.counter(Counter::Admitted)?, row.counter(Counter::TotalTimeNs)?);
        let in_arena =
            footprint.places.iter().map(|at| self.arena.0.get(at.load(Relaxed) as usize));
        let in_tables = [
            Some(resource.upkeep_due_ns()),
            Some(admitted),
            row.bin(footprint.bin.load(Relaxed) as usize),
        ];
        in_tables.into_iter().chain(in_arena).flatten().for_each(fetch);
        footprint.fetched_ns.store(now_ns, Relaxed);

        let mean_ns = total_ns.load(Relaxed) / admitted.load(Relaxed).max(1);
        footprint.bin.store(bin_of(mean_ns) as u32, Relaxed);
        let plan = self.resources.snapshot(resource).plan();
        if footprint.places[0].load(Relaxed) as usize != plan.0 {
            let of_steps =
                self.steps_of(plan).flat_map(|step| [step.state_at(), step.settings_at()]);
            for (place, at) in footprint.places.iter().zip([plan.0].into_iter().chain(of_steps)) {
                place.store(at as u32, Relaxed);
            }
        }
        Some(())
    }
}
