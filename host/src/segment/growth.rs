//! Giving a segment's tables memory as they grow.
//!
//! A shared segment's file has its full length from the start, and most of it is a hole. A part is
//! backed before it is used, so a full file system is a refusal and never SIGBUS. A private engine's
//! addresses are likewise only reserved, and on some systems cannot be touched until they are backed.

use std::sync::atomic::Ordering::Relaxed;

use resilience_core::engine::Platform;
use resilience_core::limits::MILLISECOND_NS;
use resilience_core::{Readings, Word};

use super::Segment;
use crate::os;

/// Traffic leaves an eighth of the file system, up to this much, to reloads and to other programs.
const SPARE_BYTES: u64 = 8 << 20;
const RETRY_NS: u64 = 250 * MILLISECOND_NS;

impl Segment {
    /// Backs what is used before anything grows.
    pub(super) fn back_first_parts(&self) -> bool {
        let part = |(at, len): (usize, usize)| &self.mapping.words()[at..at + len];
        self.preamble.first_parts().map(part).into_iter().all(|words| self.back(words))
            && self.tables().is_some_and(|tables| tables.core.prepare(self))
    }

    /// Whether the file system can give `bytes` and still have some to spare. In doubt, it can.
    pub(crate) fn has_spare(&self, bytes: usize) -> bool {
        let space = self.shared_file().and_then(|file| os::file::space(&*file.get().ok()?));
        space
            .is_none_or(|(free, all)| free.saturating_sub(bytes as u64) >= SPARE_BYTES.min(all / 8))
    }

    /// Backs words that traffic has made a table grow into. It allocates nothing.
    pub(crate) fn back_for_call(&self, words: &[Word], now_ns: u64) -> bool {
        let _deferral = os::CancelDeferral::begin();
        // Relaxed: it only saves system calls.
        if now_ns < self.full_until_ns.load(Relaxed) {
            return false;
        }
        let is_backed = self.has_spare(size_of_val(words)) && self.back(words);
        if !is_backed {
            self.full_until_ns.store(now_ns.saturating_add(RETRY_NS), Relaxed);
        }
        is_backed
    }
}

impl Readings for Segment {}

/// The platform of the writer, which may use the last of the file system.
impl Platform for Segment {
    fn back(&self, words: &[Word]) -> bool {
        match self.shared_file() {
            Some(file) => file.get().and_then(|file| self.mapping.back(words, Some(&file))),
            None => self.mapping.back(words, None),
        }
        .is_ok()
    }
}
