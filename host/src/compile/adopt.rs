//! Filling a new segment with the state of one that is too small.

use std::sync::atomic::Ordering::Relaxed;

use resilience_core::Word;
use resilience_core::engine::Platform;

use super::{WriteLock, bytes, resources_used};
use crate::segment::Tables;

/// Relaxed: nobody else has the new segment yet, and the old one's lock is held.
fn copy(from: &[Word], to: &[Word]) {
    from.iter().zip(to).for_each(|(from, to)| to.store(from.load(Relaxed), Relaxed));
}

fn lasting_words<'a>(Tables { control, upkeep, .. }: &Tables<'a>) -> [&'a Word; 9] {
    let [lead, latest] = upkeep.clock;
    [
        control.resources_used,
        control.resources_refused,
        control.resources_reclaimed,
        control.failed_loads,
        control.host_id,
        control.hosts,
        upkeep.inherited,
        lead,
        latest,
    ]
}

impl WriteLock<'_> {
    /// False if the file system has too little room.
    pub(crate) fn adopt(&self, old: &WriteLock<'_>) -> bool {
        let (from, to, segment) = (old.tables, self.tables, &self.instance.segment);
        let (used, parity) = (resources_used(from) as usize, from.core.version() as usize % 2);
        let (names, text) =
            (&to.names[..used], bytes::read(from.texts[parity]).unwrap_or_default());
        let has_room = segment.back(names.as_flattened())
            && segment.back(&to.texts[parity][..=text.len().div_ceil(8)])
            && to.core.adopt(&from.core, segment)
            // A free place that has been used is taken to have memory.
            && (0..used as u32).all(|index| {
                to.core.resource_at(index).is_some() || to.core.open_place(index, segment)
            });
        if has_room {
            bytes::write(to.texts[parity], &text);
            copy(from.names[..used].as_flattened(), names.as_flattened());
            copy(&from.groups[..used], to.groups);
            for (from, to) in lasting_words(from).into_iter().zip(lasting_words(to)) {
                to.store(from.load(Relaxed), Relaxed);
            }
            self.rebuild_index();
            self.collect();
        }
        has_room
    }
}
