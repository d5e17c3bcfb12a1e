//! The writers' lock. Calls never take it.
//!
//! It is one word in the segment that names its holder, so it can be taken from a dead process,
//! and from a thread that a fork left behind. Taking it is AcqRel and pairs with giving it up.

use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

use resilience_core::engine::Platform;

use crate::Error;
use crate::instance::Instance;
use crate::os::CancelDeferral;
use crate::segment::Tables;

/// The rest of the word counts takings, so that a dead holder is not mistaken for a later one.
const HOLDER: u64 = 0xffff;

/// The right to change the store.
pub(crate) struct WriteLock<'a> {
    pub(super) instance: &'a Instance,
    pub(super) tables: &'a Tables<'a>,
    owner: u16,
    _deferral: CancelDeferral,
}

impl<'a> WriteLock<'a> {
    pub(crate) fn take(instance: &'a Instance, lock_timeout: Duration) -> Result<Self, Error> {
        let deferral = CancelDeferral::begin();
        let (tables, mut began) = (instance.tables(), None);
        loop {
            let process = instance.process()?;
            let (owner, seen) = (process.owner(), tables.control.lock.load(Acquire));
            let holder = (seen & HOLDER) as u16;
            if holder == 0 || holder != owner && !process.is_alive(holder) {
                let taken = (seen | HOLDER).wrapping_add(1) | u64::from(owner);
                if tables.control.lock.compare_exchange(seen, taken, AcqRel, Acquire).is_ok() {
                    // Pairs with the fence of a reader of names or text: one who sees this
                    // writer's words also sees the version or resource that it replaced them for.
                    fence(SeqCst);
                    return Ok(Self { instance, tables, owner, _deferral: deferral });
                }
                continue;
            }
            let waited = began.get_or_insert_with(Instant::now).elapsed();
            if waited >= lock_timeout {
                return Err(Error::Busy);
            }
            std::thread::sleep(
                (waited / 8).clamp(Duration::from_micros(10), Duration::from_micros(500)),
            );
        }
    }
}

impl Drop for WriteLock<'_> {
    fn drop(&mut self) {
        free_lock_of(self.tables, self.owner);
    }
}

/// Gives up the lock if `owner` holds it.
pub(crate) fn free_lock_of(tables: &Tables<'_>, owner: u16) {
    let _ = tables.control.lock.fetch_update(AcqRel, Acquire, |seen| {
        (seen & HOLDER == u64::from(owner)).then_some(seen & !HOLDER)
    });
}
