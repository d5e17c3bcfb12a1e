//! A fixed table of one state word for each key.
//!
//! An entry is a name word and a state word. A key lives in at most one entry, among the few that
//! follow its home position, and keeps it for as long as it owes anything. To take an entry over:
//!
//! 1. Swap its idle state for a claim, which holds the new name.
//! 2. Copy the name from the claim. Each copy has a new version, so a late one fails.
//! 3. Look for another entry with that name. A live one wins, and then the earliest claim.
//! 4. Swap the claim for a fresh state, or for a vacancy if it lost.
//!
//! Whoever meets a claim can carry out steps 2 to 4, so nobody waits for its maker.
//!
//! Loads are Acquire and pair with `replace`, which carries each step's order to readers.

use crate::Denied;
use crate::arithmetic::{Field, scale};
use crate::atomic::{AcqRel, Acquire, Pair, SeqCst, Word, fence, replace};
use crate::limits::SECOND_NS;
use crate::primitives::bucket::{full_at, word_for};
use crate::primitives::bulkhead::COUNT;
use crate::primitives::rate::halves;

/// Entries that a key may live in.
const REACH: usize = 32;

const VERSION: Field = Field::new(0, 8);
const ID: Field = Field::new(8, 53);
/// The parts of an id.
const FINGERPRINT: Field = Field::new(0, 31);
const SPACE: Field = Field::new(31, 21);
const IS_BULKHEAD: Field = Field::new(52, 1);

/// State words from here up are claims; the rest of the word is the name. No id is zero, so a
/// claim with only a version marks a vacant entry.
const CLAIM: u64 = 0b111 << 61;

/// An empty bulkhead that no hold has signed, and unlike the first buckets of a new table.
const NEW_BULKHEAD: u64 = 1 << 20;

/// One key of one rule.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    id: u64,
    hash: u64,
}

impl Address {
    /// `hash` is odd, as every key's is, which keeps the id above zero.
    #[inline(always)]
    pub(crate) const fn new(hash: u64, space: u64, is_bulkhead: bool) -> Self {
        let id = FINGERPRINT.put(hash) | SPACE.put(space) | IS_BULKHEAD.put(is_bulkhead as u64);
        Self { id, hash }
    }
}

/// A live entry, as it was seen.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) position: usize,
    pub(crate) state: &'a Word,
    pub(crate) seen: u64,
    name: &'a Word,
    seen_name: u64,
}

impl<'a> Entry<'a> {
    /// Reads a name and a state that belong together.
    #[inline(always)]
    fn read(position: usize, [name, state]: &'a Pair) -> Self {
        loop {
            let seen_name = name.load(Acquire);
            let entry = Self { position, state, seen: state.load(Acquire), name, seen_name };
            if entry.keeps_its_name() {
                return entry;
            }
        }
    }

    #[inline(always)]
    pub(crate) fn keeps_its_name(&self) -> bool {
        self.name.load(Acquire) == self.seen_name
    }

    const fn is_live(&self) -> bool {
        self.seen < CLAIM
    }

    const fn is_unused(&self) -> bool {
        self.seen | self.seen_name == 0
    }

    /// The key that holds or claims it, or zero.
    const fn id(&self) -> u64 {
        ID.get(if self.is_live() { self.seen_name } else { self.seen })
    }

    const fn is_bulkhead(&self) -> bool {
        IS_BULKHEAD.get(self.id()) != 0
    }

    /// When it can be reused, in half-nanoseconds.
    const fn idle_at(&self) -> u64 {
        match (self.is_live(), self.is_bulkhead()) {
            (false, _) if self.id() == 0 => 0,
            (false, _) => u64::MAX,
            (true, true) if COUNT.get(self.seen) == 0 => 0,
            (true, true) => u64::MAX,
            (true, false) => full_at(self.seen),
        }
    }

    /// Steps 2 and 4 for a claim: makes it live with a `fresh` state, or vacant.
    fn resolve(&self, fresh: Option<u64>) {
        let name = self.seen & !CLAIM;
        if self.seen_name == name || replace(self.name, self.seen_name, name) {
            replace(self.state, self.seen, fresh.unwrap_or(CLAIM | VERSION.get(name)));
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct KeyTable<'a> {
    pub(crate) entries: &'a [Pair],
    /// The latest time at which any evicted bucket was full. New buckets start there, so that a
    /// call with an old stamp cannot spend a token that its key had already spent by then.
    pub(crate) evicted_up_to: &'a Word,
}

impl<'a> KeyTable<'a> {
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    fn reach(&self, address: Address) -> impl Iterator<Item = (usize, &'a Pair)> + use<'a> {
        let len = self.entries.len().min(REACH);
        let home = scale((self.entries.len() - len + 1) as u64, address.hash) as usize;
        (home..).zip(self.entries.get(home..home + len).unwrap_or_default())
    }

    /// The entries within reach, up to the first that was never used: no key lives past that.
    fn neighbours(&self, address: Address) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        let mut ended = false;
        self.reach(address)
            .map(|(position, pair)| Entry::read(position, pair))
            .take_while(move |entry| !core::mem::replace(&mut ended, entry.is_unused()))
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(crate) fn find(&self, address: Address) -> Option<Entry<'a>> {
        for (position, pair @ [name, state]) in self.reach(address) {
            let name = name.load(Acquire);
            if ID.get(name) == address.id {
                let entry = Entry::read(position, pair);
                if entry.is_live() && entry.id() == address.id {
                    return Some(entry);
                }
            } else if name == 0 && state.load(Acquire) == 0 {
                break;
            }
        }
        None
    }

    /// The entry that a new key would take.
    pub(crate) fn vacancy(&self, address: Address, now_ns: u64) -> Result<Entry<'a>, Denied> {
        let now = halves(now_ns);
        let mut best: Option<Entry<'a>> = None;
        for entry in self.neighbours(address) {
            // Near entries are quicker to find again, but a key that was here within the last
            // second is likely to come back.
            if entry.idle_at() <= now.saturating_sub(2 * SECOND_NS) || entry.id() == address.id {
                return Ok(entry);
            }
            if best.is_none_or(|best| entry.idle_at() < best.idle_at()) {
                best = Some(entry);
            }
        }
        match best.ok_or(Denied::NEVER)? {
            entry if entry.idle_at() <= now => Ok(entry),
            entry if entry.idle_at() != u64::MAX => {
                Err(Denied::until(entry.idle_at().div_ceil(2), now_ns))
            }
            // With nothing else left, take the place of a claim, whose maker may be dead.
            _ => self
                .neighbours(address)
                .find(|entry| !entry.is_live())
                .ok_or(Denied::after(SECOND_NS)),
        }
    }

    /// A key's entry, made if need be. `settle` sees a bulkhead's word before it is evicted.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(crate) fn entry(
        &self,
        address: Address,
        now_ns: u64,
        settle: &dyn Fn(u64),
    ) -> Result<Entry<'a>, Denied> {
        loop {
            if let Some(entry) = self.find(address) {
                return Ok(entry);
            }
            self.insert(address, now_ns, settle)?;
        }
    }

    /// Takes one step towards an entry for the key.
    #[inline(never)]
    fn insert(&self, address: Address, now_ns: u64, settle: &dyn Fn(u64)) -> Result<(), Denied> {
        let entry = self.vacancy(address, now_ns)?;
        if entry.id() != address.id {
            match (entry.is_live(), entry.is_bulkhead()) {
                (false, _) if entry.id() != 0 => {
                    entry.resolve(None);
                    return Ok(());
                }
                (false, _) => {}
                (true, true) => settle(entry.seen),
                // AcqRel pairs with the load in `elect`.
                (true, false) => _ = self.evicted_up_to.fetch_max(full_at(entry.seen), AcqRel),
            }
            let version = VERSION.put(entry.seen_name.wrapping_add(1));
            if !replace(entry.state, entry.seen, CLAIM | ID.put(address.id) | version) {
                return Ok(());
            }
        }
        self.elect(address, now_ns);
        Ok(())
    }

    /// Step 3: leaves one of the key's claims live, unless another thread gets in between.
    fn elect(&self, address: Address, now_ns: u64) {
        let own = || self.neighbours(address).filter(|entry| entry.id() == address.id);
        let Some(claim) = own().find(|entry| !entry.is_live()) else { return };
        // Pairs with itself in other threads: of two claims for one key, whoever would make the
        // later one live sees the earlier one.
        fence(SeqCst);
        match own().find(|entry| entry.position != claim.position) {
            Some(rival) if rival.is_live() || rival.position < claim.position => {
                claim.resolve(None)
            }
            Some(rival) => rival.resolve(None),
            // The version keeps a new bulkhead's word apart from the entry's earlier ones.
            None if claim.is_bulkhead() => {
                claim.resolve(Some(NEW_BULKHEAD | VERSION.get(claim.seen)))
            }
            None => {
                // A moment later than the evicted bucket where that costs nothing, so that a thread
                // which still holds that bucket's word cannot swap this one.
                let evicted = self.evicted_up_to.load(Acquire);
                claim.resolve(Some(word_for(evicted + u64::from(evicted < halves(now_ns)))))
            }
        }
    }

    /// The live bucket at a position, with the key space of the rule that it belongs to.
    ///
    /// A claim there is made vacant, so that its maker starts again and sees what the caller has
    /// written. Nothing else orders the two once the maker is past its fence.
    pub(crate) fn bucket_at(&self, position: usize) -> Option<(u64, Entry<'a>)> {
        let pair = self.entries.get(position)?;
        let mut entry = Entry::read(position, pair);
        while !entry.is_live() && entry.id() != 0 {
            entry.resolve(None);
            entry = Entry::read(position, pair);
        }
        (entry.is_live() && entry.id() != 0 && !entry.is_bulkhead())
            .then(|| (SPACE.get(entry.id()), entry))
    }

    /// Checks and takes from a key's bucket in one atomic step. `decide` maps the bucket's word to
    /// the next one and a result; `full` makes the error for a key that finds no entry.
    #[inline(always)]
    pub(crate) fn update_bucket<T, E>(
        &self,
        address: Address,
        now_ns: u64,
        settle: &dyn Fn(u64),
        decide: impl Fn(u64) -> Result<(u64, T), E>,
        full: impl Fn(Denied) -> E,
    ) -> Result<T, E> {
        loop {
            let entry = self.entry(address, now_ns, settle).map_err(&full)?;
            let (next, result) = decide(entry.seen)?;
            // Another key's bucket can happen to have the same word. If the entry changed hands, that key
            // has lost a token, and this one has yet to pay.
            if crate::atomic::compete(entry.state, entry.seen, next) && entry.keeps_its_name() {
                return Ok(result);
            }
        }
    }
}
