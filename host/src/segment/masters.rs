//! The rules that servers' masters stand for.
//!
//! A master that leaves opening the engine to its workers is no member of the segment, yet its
//! release goes on while they are being replaced. So each worker that starts notes its rules under
//! its master's name. Words are Relaxed: the next worker repairs a note that a race has lost.

use std::sync::atomic::Ordering::Relaxed;

use resilience_core::Word;

use crate::os::ProcessMark;

/// For each master, its [`ProcessMark`] and the id of its latest worker's rules.
#[derive(Clone, Copy)]
pub(crate) struct Masters<'a>(&'a [[Word; 2]]);

fn mark_of([mark, _]: &[Word; 2]) -> ProcessMark {
    ProcessMark(mark.load(Relaxed))
}

impl<'a> Masters<'a> {
    pub(super) const WORDS: usize = 2 * 64;

    pub(super) fn new(words: &'a [Word]) -> Self {
        Self(words.as_chunks().0)
    }

    /// Notes `id` in place of the master's other rules, or only of those that a worker had `before`.
    pub(crate) fn note(self, master: ProcessMark, id: u32, before: Option<u32>) {
        if let Some([_, noted]) = self.entry(master) {
            let may_go = |seen| seen == 0 || before.is_none_or(|before| seen == u64::from(before));
            _ = noted.fetch_update(Relaxed, Relaxed, |seen| may_go(seen).then_some(id.into()));
        }
    }

    fn entry(self, master: ProcessMark) -> Option<&'a [Word; 2]> {
        // A master in another PID namespace looks dead, so those with rules are the last to go.
        let without_rules = self.0.iter().filter(|[_, id]| id.load(Relaxed) == 0);
        let take = |entry: &&[Word; 2]| {
            let seen = mark_of(entry);
            if !seen.is_alive() {
                _ = entry[0].compare_exchange(seen.0, master.0, Relaxed, Relaxed);
            }
            mark_of(entry).is_same(master)
        };
        let own = self.0.iter().find(|entry| mark_of(entry).is_same(master));
        own.or_else(|| without_rules.chain(self.0).find(take))
    }

    pub(super) fn ids(self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|[_, id]| id.load(Relaxed) as u32)
    }

    /// Whether a living master stands for these rules. Nobody need ask after a dead one again.
    pub(super) fn stand_for(self, id: u32) -> bool {
        self.0.iter().filter(|[_, noted]| noted.load(Relaxed) == u64::from(id)).any(|entry| {
            let is_alive = mark_of(entry).is_alive();
            if !is_alive {
                _ = entry[1].compare_exchange(id.into(), 0, Relaxed, Relaxed);
            }
            is_alive
        })
    }

    pub(super) fn forget(self, id: u32) {
        for [_, noted] in self.0 {
            _ = noted.compare_exchange(id.into(), 0, Relaxed, Relaxed);
        }
    }
}
