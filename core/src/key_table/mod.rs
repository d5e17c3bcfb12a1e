//! A table of one state word for each key.
//!
//! The table is a row of *levels*, each four times as long as the one before, so it grows without
//! moving an entry. A key has one *group* of entries in each level. It lives in at most one entry,
//! and keeps that for as long as it owes anything. To take an entry over:
//!
//! 1. Swap its idle state for a *reservation*.
//! 2. Swap its name for the key's, and the reservation for a *claim*.
//! 3. Look for another entry with that name. A live one wins, and then the earliest claim.
//! 4. Swap the claim for a fresh state, or for a vacancy if it lost.
//!
//! Nobody waits for a thread in these steps. Whoever meets a claim can carry out steps 3 and 4.
//! Only its maker acts on a reservation, so others pass it by, or cancel it if nothing else is free.

mod entry;
mod vacancy;

pub(crate) use entry::{Address, Entry, KeyUse, SHORT_SPACE, SPACE};
pub(crate) use vacancy::{SoleTenant, Tenants, Tenure};

use self::entry::{KeyId, Unused};
use self::vacancy::Vacancy;
use crate::Denied;
use crate::arithmetic::{GOLDEN, scale};
use crate::atomic::{AcqRel, Acquire, Pair, SeqCst, Word, compete, fence};
use crate::primitives::bucket::{full_at, word_for};
use crate::primitives::bulkhead::SERIAL;
use crate::primitives::rate::halves;

/// Entries in a group.
pub(crate) const GROUP: usize = 32;

/// An empty bulkhead that no hold has signed, and unlike the first buckets of a new table. Where a
/// signature has its serial, it has a hash of the entry's version and key.
const fn new_bulkhead(entry: Entry<'_>) -> u64 {
    SERIAL.put(1 << 19 | entry.tag().wrapping_mul(GOLDEN) >> 45)
}

/// The entries that one key may live in at one level.
#[derive(Clone, Copy)]
struct Group<'a> {
    start: usize,
    pairs: &'a [Pair],
    /// Where the key's search begins.
    home: usize,
}

impl<'a> Group<'a> {
    const fn len(self) -> usize {
        self.pairs.len()
    }

    #[inline(always)]
    fn pairs(self) -> impl Iterator<Item = (usize, &'a Pair)> {
        (0..self.len()).map_while(move |step| {
            let offset = (self.home + step) % GROUP;
            Some((self.start + offset, self.pairs.get(offset)?))
        })
    }

    /// Its entries, up to the first that was never used: the key does not live past that.
    fn entries(self) -> impl Iterator<Item = Entry<'a>> {
        let mut ended = false;
        self.pairs()
            .map(|(position, pair)| Entry::read(position, pair))
            .take_while(move |entry| !core::mem::replace(&mut ended, entry.is_unused()))
    }

    #[inline(always)]
    fn find(self, id: KeyId) -> Option<Entry<'a>> {
        for (position, pair) in self.pairs() {
            match Entry::of(id, position, pair) {
                Ok(None) => {}
                Ok(found) => return found,
                Err(Unused) => break,
            }
        }
        None
    }
}

#[derive(Clone, Copy)]
pub(crate) struct KeyTable<'a> {
    /// All the entries that it may ever have.
    pub(crate) entries: &'a [Pair],
    /// The latest time at which any evicted bucket was full. New buckets start there, so that a
    /// call with an old stamp cannot spend a token that its key had already spent by then.
    pub(crate) evicted_up_to: &'a Word,
    /// The length of the first level, and the word that counts the entries of all levels so far.
    /// Without them the table is one level.
    pub(crate) levels: Option<(usize, &'a Word)>,
}

impl<'a> KeyTable<'a> {
    /// The entries of its levels so far.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        // Acquire pairs with the `fetch_max` that follows the backing of a level.
        self.levels.map_or(self.entries.len(), |(_, usable)| usable.load(Acquire) as u32 as usize)
    }

    /// A key's group in each level, from the newest, which has the most keys.
    #[inline(always)]
    fn groups(&self, address: Address) -> impl Iterator<Item = Group<'a>> + use<'a> {
        let (entries, mut end) = (self.entries, self.len());
        let first_level = self.levels.map(|(first, _)| first);
        core::iter::from_fn(move || {
            let len = first_level.map_or(end, |first| (3 * end + first).div_ceil(4));
            end = end.checked_sub(len).filter(|_| len != 0)?;
            let Some(last) = len.checked_sub(GROUP) else {
                return Some(Group { start: end, pairs: entries.get(end..end + len)?, home: 0 });
            };
            if first_level.is_none() {
                // It cannot grow and has no shares, and groups that overlap fill it further.
                let start = scale(last as u64 + 1, address.hash) as usize;
                return Some(Group { start, pairs: entries.get(start..start + GROUP)?, home: 0 });
            }
            let number = scale(len.div_ceil(GROUP) as u64, address.hash) as usize;
            let start = end + last.min(number * GROUP);
            let home = address.hash as usize % GROUP;
            Some(Group { start, pairs: entries.get(start..start + GROUP)?, home })
        })
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(crate) fn find(&self, address: Address) -> Option<Entry<'a>> {
        for group in self.groups(address) {
            if let found @ Some(_) = group.find(address.id) {
                return found;
            }
        }
        None
    }

    /// Brings the places where a key's searches begin into the cache.
    #[cfg(feature = "hosted")]
    #[inline(always)]
    pub(crate) fn preload(&self, address: Address) {
        for [word, _] in self.groups(address).filter_map(|group| group.pairs.get(group.home)) {
            // Relaxed: the value is not used.
            core::hint::black_box(word.load(crate::atomic::Relaxed));
        }
    }

    /// A key's entry, made if need be.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(crate) fn entry(
        &self,
        address: Address,
        now_ns: u64,
        tenants: &dyn Tenants,
    ) -> Result<Entry<'a>, Denied> {
        loop {
            if let Some(entry) = self.find(address) {
                return Ok(entry);
            }
            self.insert(address, now_ns, tenants)?;
        }
    }

    /// Takes one step towards an entry for the key.
    #[inline(never)]
    fn insert(self, address: Address, now_ns: u64, tenants: &dyn Tenants) -> Result<(), Denied> {
        let len = self.len();
        let Vacancy { entry, is_crowded } = match self.vacancy(address, now_ns, tenants) {
            Ok(vacancy) => vacancy,
            Err(denied) => {
                while self.len() == len && tenants.grow() {}
                return if self.len() == len { Err(denied) } else { Ok(()) };
            }
        };
        if !entry.is_named(address.id) {
            if entry.is_claim() {
                entry.cancel();
                return Ok(());
            }
            self.evict(entry, now_ns, tenants);
            if !entry.claim(address.id, now_ns) {
                return Ok(());
            }
        }
        self.elect(address, now_ns);
        if is_crowded && self.len() == len {
            tenants.grow();
        }
        Ok(())
    }

    /// Keeps what must outlast an entry's last key.
    fn evict(&self, entry: Entry<'a>, now_ns: u64, tenants: &dyn Tenants) {
        match entry.id().key_use() {
            _ if !entry.is_live() => {}
            KeyUse::Bulkhead => tenants.settle(entry.seen),
            #[cfg(feature = "hosted")]
            KeyUse::Window if entry.idle_at() > halves(now_ns) => tenants.vacate(entry, now_ns),
            #[cfg(feature = "hosted")]
            KeyUse::Window => _ = self.evicted_up_to.fetch_max(entry.idle_at(), AcqRel),
            #[cfg(feature = "hosted")]
            KeyUse::Expiring => {}
            // A debt that is evicted is one that nobody enforces.
            KeyUse::Bucket if full_at(entry.seen) > halves(now_ns) => {}
            // AcqRel pairs with the load in `fresh_state`.
            KeyUse::Bucket => _ = self.evicted_up_to.fetch_max(full_at(entry.seen), AcqRel),
        }
    }

    /// Step 3: leaves one of the key's claims live, unless another thread gets in between.
    fn elect(&self, address: Address, now_ns: u64) {
        let own = || {
            self.groups(address).flat_map(Group::entries).filter(|entry| entry.is_named(address.id))
        };
        let Some(claim) = own().find(|entry| !entry.is_live()) else { return };
        // Pairs with itself in other threads: of two claims for one key, whoever would make the
        // later one live sees the earlier one, and the level that it is in.
        fence(SeqCst);
        match own().find(|entry| entry.position != claim.position) {
            Some(rival) if rival.is_live() || rival.position < claim.position => claim.cancel(),
            Some(rival) => rival.cancel(),
            None => claim.confirm(self.fresh_state(claim, now_ns)),
        }
    }

    /// It differs from the entry's earlier words, so that a thread which still holds one of those
    /// cannot swap this one.
    fn fresh_state(&self, claim: Entry<'a>, now_ns: u64) -> u64 {
        match claim.id().key_use() {
            KeyUse::Bulkhead => new_bulkhead(claim),
            #[cfg(feature = "hosted")]
            KeyUse::Window => {
                crate::keyed_window::fresh(self.evicted_up_to.load(Acquire).div_ceil(2))
            }
            // A late swap would only give one key another's count for a while.
            #[cfg(feature = "hosted")]
            KeyUse::Expiring => 0,
            KeyUse::Bucket => {
                // A moment later than the evicted bucket, where that costs nothing.
                let evicted = self.evicted_up_to.load(Acquire);
                word_for(evicted + u64::from(evicted < halves(now_ns)))
            }
        }
    }

    /// The key at a position, for a reader that changes nothing.
    pub(crate) fn peek(&self, position: usize) -> Option<Entry<'a>> {
        let entry = Entry::read(position, self.entries.get(position)?);
        (entry.is_live() && entry.id() != KeyId::NONE).then_some(entry)
    }

    /// Takes over an entry of another table, without its seats. Nobody else has this table yet.
    #[cfg(feature = "hosted")]
    pub(crate) fn adopt(&self, old: &KeyTable<'_>, position: usize) -> Option<()> {
        let entry = Entry::read(position, old.entries.get(position)?);
        let has_seats = entry.is_live() && entry.id().key_use() == KeyUse::Bulkhead;
        let word = if has_seats { new_bulkhead(entry) } else { entry.seen };
        entry.copy_to(self.entries.get(position)?, word);
        Some(())
    }

    /// The key at a position, for a writer that must miss none.
    ///
    /// A claim there is made vacant, so that its maker starts again and sees what the caller has
    /// written. Nothing else orders the two once the maker is past its fence.
    #[cfg(feature = "hosted")]
    pub(crate) fn visit(&self, position: usize) -> Option<Entry<'a>> {
        let pair = self.entries.get(position)?;
        let mut entry = Entry::read(position, pair);
        while entry.can_be_cancelled() {
            entry.cancel();
            entry = Entry::read(position, pair);
        }
        (entry.is_live() && entry.id() != KeyId::NONE).then_some(entry)
    }

    /// Checks and takes from a key's bucket in one atomic step. `decide` maps the bucket's word to
    /// the next one and a result; `full` makes the error for a key that finds no entry.
    #[inline(always)]
    pub(crate) fn update_bucket<T, E>(
        &self,
        address: Address,
        now_ns: u64,
        tenants: &dyn Tenants,
        decide: impl Fn(u64) -> Result<(u64, T), E>,
        full: impl Fn(Denied) -> E,
    ) -> Result<T, E> {
        loop {
            let entry = self.entry(address, now_ns, tenants).map_err(&full)?;
            let (next, result) = decide(entry.seen)?;
            // Another key's bucket can happen to have the same word. If the entry changed hands,
            // that key has lost a token, and this one has yet to pay.
            if compete(entry.state, entry.seen, next) && entry.keeps_its_name() {
                return Ok(result);
            }
        }
    }
}
