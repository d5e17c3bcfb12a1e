//! This process's number among an engine's users, and whether the others are alive.
//!
//! In a shared segment, owner `n` is alive while byte `n` of the file is locked, or while its mark
//! says so. In a private engine each forked child takes the next number, and every other owner is
//! gone.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use resilience_core::Word;
use resilience_core::engine::MAX_OWNER;

use super::{Segment, Tables};
use crate::Fault;
use crate::os::file::is_locked;
use crate::os::{CancelDeferral, LifeLock, ProcessMark, SharedFile, fork_depth};

/// An owner's word counts how often its number was given out, above the id of the rules that its
/// holder declared. Changes are AcqRel, and pair with each other and with Acquire loads.
const DECLARED: u64 = u32::MAX as u64;

/// In place of a number, at any depth.
const NONE: u64 = u64::MAX;

/// This process's place in one engine.
pub(crate) struct Membership {
    /// The fork depth at which the number was taken, above the number. Loads are Acquire, and pair
    /// with the swap that follows recovery.
    number: AtomicU64,
    /// The value of `number` whose lock is yet to be released. Release pairs with the Acquire swap
    /// of whoever releases it, which orders the two words below.
    locked: AtomicU64,
    /// A [`LifeLock`].
    lock: AtomicUsize,
    /// How often the number had been given out.
    claim_count: AtomicU32,
    /// The id of the rules that this process declared, which a forked child declares too. Relaxed:
    /// upkeep repairs an owner's word that misses a change.
    declared: AtomicU32,
    opened_at_depth: u32,
    /// The highest number that this process may take.
    last_number: u16,
}

struct Claim {
    owner: u16,
    lock: Option<LifeLock>,
    /// Above one, an earlier holder may have left calls behind.
    count: u32,
}

/// An owner's word and its mark.
fn words_of<'a>(tables: &Tables<'a>, owner: u16) -> Option<(&'a Word, &'a Word)> {
    let at = usize::from(owner).checked_sub(1)?;
    tables.owners.get(at).zip(tables.marks.get(at))
}

impl Membership {
    pub(crate) fn new(last_number: u32) -> Self {
        Self {
            number: AtomicU64::new(NONE),
            locked: AtomicU64::new(0),
            lock: AtomicUsize::new(0),
            claim_count: AtomicU32::new(0),
            declared: AtomicU32::new(0),
            opened_at_depth: fork_depth(),
            last_number: last_number.min(MAX_OWNER.into()) as u16,
        }
    }

    /// This process's number, unless it has yet to [`join`](Self::join).
    #[inline(always)]
    pub(crate) fn owner(&self) -> Option<u16> {
        // One comparison rules out both none and a number that was a parent's.
        let number = self.number.load(Acquire) ^ u64::from(fork_depth()) << 32;
        (number <= MAX_OWNER.into()).then_some(number as u16)
    }

    pub(crate) fn may_have_others(&self, segment: &Segment) -> bool {
        segment.file.is_some() || fork_depth() != self.opened_at_depth
    }

    /// Takes a number. `recover` ends what an earlier holder of that number left behind. Threads
    /// that get here together each take one, and all but the first give theirs back.
    #[cold]
    pub(crate) fn join(
        &self,
        segment: &Segment,
        tables: &Tables<'_>,
        recover: impl FnOnce(u16),
    ) -> Result<u16, Fault> {
        let (seen, depth) = (self.number.load(Acquire), fork_depth());
        if let Some(owner) = self.owner() {
            return Ok(owner);
        }
        let Claim { owner, lock, count } = match segment.shared_file() {
            Some(file) => self.claim(file, tables, seen as u16)?,
            None => {
                Claim { owner: (depth % u32::from(MAX_OWNER)) as u16 + 1, lock: None, count: 1 }
            }
        };
        if count > 1 {
            recover(owner);
        }
        let number = u64::from(depth) << 32 | u64::from(owner);
        if let Err(winner) = self.number.compare_exchange(seen, number, AcqRel, Acquire) {
            unmark(tables, owner);
            segment.release(owner, lock);
            return Ok(winner as u16);
        }
        self.claim_count.store(count, Relaxed);
        self.lock.store(lock.map_or(0, LifeLock::into_word), Relaxed);
        self.locked.store(number, Release);
        Ok(owner)
    }

    /// Takes the first free number after the `inherited` one, going round. Short permits that came
    /// through a fork carry an ancestor's number, under which they would name this process's calls.
    fn claim(
        &self,
        file: &SharedFile,
        tables: &Tables<'_>,
        inherited: u16,
    ) -> Result<Claim, Fault> {
        let failed = |_| Fault::NoLifeLock;
        let (probe, last) = (file.get().map_err(failed)?, self.last_number);
        for owner in (inherited.min(last) + 1..=last).chain(1..=inherited.min(last)) {
            let (word, mark) = words_of(tables, owner).ok_or(Fault::Damaged)?;
            let seen = word.load(Acquire);
            if is_locked(&probe, owner.into(), 1).map_err(failed)? || is_marked_alive(mark) {
                continue;
            }
            let Some(lock) = LifeLock::take(file, owner.into()).map_err(failed)? else { continue };
            let count = ((seen >> 32) as u32).checked_add(1).unwrap_or(2);
            let claimed = u64::from(count) << 32 | u64::from(self.declared());
            let is_unclaimed = |now: u64| (now >> 32 == seen >> 32).then_some(claimed);
            if word.fetch_update(AcqRel, Acquire, is_unclaimed).is_ok() {
                set_mark(mark, &lock);
                return Ok(Claim { owner, lock: Some(lock), count });
            }
            // Either another thread has the same lock of this process, or another process has come
            // and gone. That one would look alive, and its permits would never come back.
            if !lock.is_of_process() {
                lock.release(file, owner.into());
            }
        }
        Err(Fault::TooManyProcesses)
    }

    /// The number and its lock, for one caller at a time.
    fn take_lock(&self) -> Option<(u64, Option<LifeLock>)> {
        // A forked child has neither its parent's lock nor what holds it.
        let locked = self.locked.swap(0, Acquire);
        (locked != 0 && locked >> 32 == u64::from(fork_depth())).then(|| {
            // SAFETY: this process stored the word along with `locked`, which only one swap gets.
            (locked, unsafe { LifeLock::from_word(self.lock.load(Relaxed)) })
        })
    }

    /// Whether the number that this process took has not gone to another since.
    fn has_number(&self, word: &Word) -> bool {
        word.load(Acquire) >> 32 == u64::from(self.claim_count.load(Relaxed))
    }

    /// Takes the life lock again if the program has closed what held it. If the number has gone to
    /// another process meanwhile, the next call joins afresh.
    pub(crate) fn mend(&self, segment: &Segment, tables: &Tables<'_>) {
        let (Some(owner), Some(file)) = (self.owner(), segment.shared_file()) else { return };
        let Some((word, mark)) = words_of(tables, owner) else { return };
        if self.has_number(word) && segment.is_locked(owner) {
            return;
        }
        let Some((number, lost)) = self.take_lock() else { return };
        segment.release(owner, lost);
        match LifeLock::take(file, owner.into()) {
            Ok(Some(lock)) if self.has_number(word) => {
                set_mark(mark, &lock);
                self.lock.store(lock.into_word(), Relaxed);
                self.locked.store(number, Release);
                // A close that ran meanwhile found no lock to release.
                if self.number.fetch_or(0, AcqRel) != number {
                    self.leave(segment, tables);
                }
            }
            taken => {
                if self.has_number(word) {
                    unmark(tables, owner);
                }
                segment.release(owner, taken.ok().flatten());
                self.number.store(NONE, Release);
            }
        }
    }

    /// Takes back this process's mark and its rules, while the segment is still mapped.
    pub(crate) fn prepare_to_leave(&self, tables: &Tables<'_>) {
        self.declare(tables, 0);
        if let Some(owner) = self.owner()
            && words_of(tables, owner).is_some_and(|(word, _)| self.has_number(word))
        {
            unmark(tables, owner);
        }
    }

    /// Sends later calls to [`join`](Self::join), and keeps the number's lock.
    pub(crate) fn stop_calls(&self) {
        self.number.swap(NONE, AcqRel);
    }

    /// Gives the number up, after which the other processes end this one's calls.
    pub(crate) fn leave(&self, segment: &Segment, tables: &Tables<'_>) {
        self.prepare_to_leave(tables);
        self.stop_calls();
        if let Some((number, lock)) = self.take_lock() {
            segment.release(number as u16, lock);
        }
    }

    /// The id of the rules that this process declared. Zero for none.
    pub(crate) fn declared(&self) -> u32 {
        self.declared.load(Relaxed)
    }

    pub(crate) fn declare(&self, tables: &Tables<'_>, id: u32) {
        self.declared.store(id, Relaxed);
        if let Some((word, _)) = self.owner().and_then(|owner| words_of(tables, owner)) {
            let count = u64::from(self.claim_count.load(Relaxed));
            let replace = |seen: u64| (seen >> 32 == count).then_some(count << 32 | u64::from(id));
            _ = word.fetch_update(AcqRel, Acquire, replace);
        }
    }

    /// Whether the others see the rules that this process declared.
    pub(crate) fn is_declaration_shown(&self, tables: &Tables<'_>) -> bool {
        let words = self.owner().and_then(|owner| words_of(tables, owner));
        words.is_none_or(|(word, _)| word.load(Acquire) as u32 == self.declared())
    }
}

// Marks are Relaxed: each stands alone, and is written while its owner's lock is held.
fn set_mark(mark: &Word, lock: &LifeLock) {
    mark.store(if lock.is_fragile() { ProcessMark::own() } else { ProcessMark::NONE }.0, Relaxed);
}

fn unmark(tables: &Tables<'_>, owner: u16) {
    words_of(tables, owner).inspect(|(_, mark)| mark.store(ProcessMark::NONE.0, Relaxed));
}

fn is_marked_alive(mark: &Word) -> bool {
    ProcessMark(mark.load(Relaxed)).is_alive()
}

impl Segment {
    fn release(&self, owner: u16, lock: Option<LifeLock>) {
        if let Some((lock, file)) = lock.zip(self.shared_file()) {
            lock.release(file, owner.into());
        }
    }

    /// In doubt, it is.
    fn is_locked(&self, owner: u16) -> bool {
        let _deferral = CancelDeferral::begin();
        self.shared_file().is_some_and(|file| {
            file.get().and_then(|file| is_locked(&file, owner.into(), 1)).unwrap_or(true)
        })
    }

    /// Whether a process holds a number of a shared segment.
    pub(crate) fn is_alive(&self, tables: &Tables<'_>, owner: u16) -> bool {
        words_of(tables, owner)
            .is_some_and(|(_, mark)| self.is_locked(owner) || is_marked_alive(mark))
    }

    /// For each attached process, the id of the rules that it declared.
    pub(crate) fn members(&self, tables: &Tables<'_>) -> impl Iterator<Item = u32> {
        let words = (1..).zip(tables.owners).map(|(owner, word)| (owner, word.load(Acquire)));
        words
            .filter(|(owner, word)| *word != 0 && self.is_alive(tables, *owner))
            .map(|(_, word)| word as u32)
    }

    /// The ids of the rules that living processes declared or masters stand for, in order, leaving
    /// one process out. It allocates nothing, and asks after only one living process for each.
    pub(crate) fn living_ids(
        &self,
        tables: &Tables<'_>,
        except: Option<u16>,
    ) -> impl Iterator<Item = u32> {
        let used = tables.owners.iter().rposition(|word| word.load(Acquire) != 0);
        let owners = &tables.owners[..used.map_or(0, |last| last + 1)];
        let masters = tables.masters;
        let ids = move || owners.iter().map(|word| word.load(Acquire) as u32).chain(masters.ids());
        let next_id = move |last: &u32| ids().filter(|id| id > last).min();
        let is_living = move |id: &u32| {
            (1..).zip(owners).filter(|(owner, _)| Some(*owner) != except).any(|(owner, word)| {
                let seen = word.load(Acquire);
                let is_alive = seen as u32 == *id && self.is_alive(tables, owner);
                if seen as u32 == *id && !is_alive {
                    // Nobody need ask after this one again.
                    _ = word.compare_exchange(seen, seen & !DECLARED, AcqRel, Acquire);
                }
                is_alive
            })
        };
        std::iter::successors(next_id(&0), next_id)
            .filter(move |id| is_living(id) || masters.stand_for(*id))
    }
}

/// Wipes an id that stands for no rules from the owners' words. Each holder notices in its upkeep,
/// and declares its rules again.
pub(crate) fn forget_declaration(tables: &Tables<'_>, id: u32) {
    tables.masters.forget(id);
    for word in tables.owners {
        _ = word
            .fetch_update(AcqRel, Acquire, |seen| (seen as u32 == id).then_some(seen & !DECLARED));
    }
}
