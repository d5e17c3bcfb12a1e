//! Filling a new engine with the state of one that is too small.
//!
//! Nobody else has the new engine yet, and the old one's writer is held off, so its plans stand
//! still. Its calls go on, and each state word is taken as it is found. So every access is Relaxed.

use crate::atomic::{Relaxed, Word};
use crate::engine::rules::StepKind;
use crate::engine::tables::arena::Step;
use crate::engine::tables::sparse_rows::SparseRows;
use crate::engine::{Counter, Engine, Platform};

/// Leaves pages that hold nothing untouched.
fn copy(from: &[Word], to: &[Word]) {
    for (value, word) in from.iter().map(|word| word.load(Relaxed)).zip(to) {
        if value != 0 {
            word.store(value, Relaxed);
        }
    }
}

/// False if there is too little memory.
fn copy_rows<const WIDTH: usize>(
    from: SparseRows<'_, WIDTH>,
    to: SparseRows<'_, WIDTH>,
    platform: &dyn Platform,
) -> bool {
    let mut rows = (0..from.len()).filter_map(|position| Some((position, from.at(position)?)));
    rows.all(|(position, row)| to.back(position, platform).map(|own| copy(row, own)).is_some())
}

impl Engine<'_> {
    /// Takes over all of `old` but its calls in flight, which end there. This engine has just been
    /// [prepared](Self::prepare), with the same seed and first level of keys, and no smaller a table.
    /// False if there is too little memory.
    pub fn adopt(&self, old: &Engine<'_>, platform: &dyn Platform) -> bool {
        let arena = old.backed_arena().0;
        if !self.back_arena(arena.len(), platform) {
            return false;
        }
        copy(arena, self.arena.0);
        copy(old.events.entries.as_flattened(), self.events.entries.as_flattened());
        self.header.adopt(old.header);
        (0..old.resources.len() as u32).all(|index| self.adopt_resource(old, index, platform))
            && self.adopt_keys(old, platform)
    }

    fn adopt_resource(&self, old: &Engine<'_>, index: u32, platform: &dyn Platform) -> bool {
        let Some((id, plan)) = old.resource_at(index) else { return true };
        let place = self.open_place(index, platform).then(|| self.resources.get(index)).flatten();
        let (Some(resource), Some(before)) = (place, old.resources.get(index)) else {
            return false;
        };
        resource.adopt(before);
        self.install(id, plan);
        if let Some(row) = self.rows.own(index) {
            old.rows.all(index, before).for_each(|other| row.add_all(other));
            let counts = self.counts(index);
            let counted = counts.get(Counter::StillRunning);
            row.add(Counter::Recovered, counts.in_flight().saturating_sub(counted));
            row.add(Counter::StillRunning, counted.wrapping_neg());
        }
        let has_seats = |step: &Step| step.is(StepKind::Bulkhead) && !step.has(Step::KEYED);
        for step in self.steps_of(plan).filter(has_seats) {
            self.arena.state(step).inspect(|[seats]| seats.store(0, Relaxed));
        }
        true
    }

    fn adopt_keys(&self, old: &Engine<'_>, platform: &dyn Platform) -> bool {
        let len = old.keys.len();
        while self.keys.len() < len {
            if !self.keys.grow(platform) {
                return false;
            }
        }
        copy(old.keys.space_words(), self.keys.space_words());
        let (from, to) = (old.keys.table(), self.keys.table());
        (0..len).for_each(|position| _ = to.adopt(&from, position));
        copy_rows(old.keys.older_groups(), self.keys.older_groups(), platform)
            && copy_rows(old.keys.spill(), self.keys.spill(), platform)
    }
}
