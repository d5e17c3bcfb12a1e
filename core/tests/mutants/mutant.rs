//! What `run.py` puts in place of each compare-and-swap, fence and recheck, in a copy of the crate.
//! The one whose number is in `MUTANT` is broken. With no number, each prints itself when first met.

extern crate std;

use core::sync::atomic::Ordering::{self, AcqRel};
use std::collections::BTreeSet;
use std::sync::{LazyLock, Mutex};

use crate::Word;

pub(crate) fn is_broken(site: u32) -> bool {
    static CHOSEN: LazyLock<Option<u32>> =
        LazyLock::new(|| std::env::var("MUTANT").ok().map(|text| text.parse().unwrap()));
    static MET: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());
    if CHOSEN.is_none() && MET.lock().unwrap().insert(site) {
        std::println!("\nmet {site}");
    }
    *CHOSEN == Some(site)
}

/// Broken, it overwrites whatever is there.
pub(crate) fn replace(site: u32, word: &Word, seen: u64, next: u64) -> bool {
    word.compare_exchange_at(site, seen, next, AcqRel, Ordering::Acquire).is_ok()
}

pub(crate) fn fence(site: u32, order: Ordering) {
    if !is_broken(site) {
        crate::atomic::fence(order);
    }
}

impl Word {
    pub(crate) fn compare_exchange_at(
        &self,
        site: u32,
        seen: u64,
        next: u64,
        set: Ordering,
        fetch: Ordering,
    ) -> Result<u64, u64> {
        if is_broken(site) {
            Ok(self.swap(next, set))
        } else {
            self.compare_exchange(seen, next, set, fetch)
        }
    }
}

/// Broken, it always passes.
pub(crate) trait Recheck {
    fn at(self, site: u32) -> bool;
}

impl Recheck for bool {
    fn at(self, site: u32) -> bool {
        is_broken(site) || self
    }
}
