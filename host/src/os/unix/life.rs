//! Showing other processes that this one is alive. Nothing here allocates.
//!
//! The sign is a lock on one byte of a file. The kernel drops it however the process ends, and it
//! means the same in every PID namespace.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::descriptor::Descriptor;
use super::file::{Lock, is_locked};
use super::fork::without_fork;
use super::system::random;
use super::{Mapping, SharedFile, backend, kernel};

/// The descriptors that hold life locks, and how many places have ever been used. Relaxed: a child
/// that is forked while they change is noticed by [`without_fork`].
static HOLDING: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];
static HOLDING_USED: AtomicUsize = AtomicUsize::new(0);

/// Runs in a new child, whose copies would keep its parent's locks alive after the parent's death.
pub(super) fn close_inherited_locks() {
    let _deferral = super::CancelDeferral::begin();
    (0..HOLDING_USED.load(Relaxed)).for_each(|place| drop(take_holding(place)));
}

fn take_holding(place: usize) -> Option<File> {
    Descriptor(HOLDING.get(place)?.swap(0, Relaxed)).file().map(ManuallyDrop::into_inner)
}

/// What holds a life lock, from the best to the last resort.
pub(crate) enum LifeLock {
    /// A mapping at this address, which no child inherits and the program cannot close.
    Mapping(usize),
    /// The descriptor at this place. On macOS and on overlayfs a mapping holds no lock.
    Descriptor(usize),
    /// The process itself. One that has dropped its privileges or changed its root cannot open the
    /// file again, and the descriptor that it has is also its parent's.
    Process,
}

impl LifeLock {
    /// `None` if another holder has the byte. Threads of one process can each get a
    /// [`Process`](Self::Process) lock on it.
    pub(crate) fn take(shared: &SharedFile, byte: u32) -> io::Result<Option<Self>> {
        loop {
            match without_fork(|| Self::take_once(shared, byte)) {
                // A child that was forked just now would keep the lock after this process dies.
                (Ok(Some(lock @ (Self::Mapping(_) | Self::Descriptor(_)))), false) => {
                    lock.release(shared, byte);
                }
                (taken, _) => return taken,
            }
        }
    }

    fn take_once(shared: &SharedFile, byte: u32) -> io::Result<Option<Self>> {
        let file = match shared.open_again() {
            Err(error)
                if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound) =>
            {
                shared.note_process_lock();
                return Ok(Lock::OfProcess
                    .try_take(&*shared.get()?, byte)?
                    .then_some(Self::Process));
            }
            opened => opened?,
        };
        let is_mapped = backend::DONT_FORK.is_some() && mappings_hold_locks(shared)?;
        if !Lock::Exclusive.try_take(&file, byte)? {
            return Ok(None);
        }
        if is_mapped {
            return Ok(Some(Self::Mapping(Mapping::pin(&file)?.into_address())));
        }
        let descriptor = Descriptor::keep(file)?;
        let is_free =
            |word: &AtomicU64| word.compare_exchange(0, descriptor.0, Relaxed, Relaxed).is_ok();
        let Some(place) = HOLDING.iter().position(is_free) else {
            drop(descriptor.file().map(ManuallyDrop::into_inner));
            return Err(ErrorKind::OutOfMemory.into());
        };
        HOLDING_USED.fetch_max(place + 1, Relaxed);
        Ok(Some(Self::Descriptor(place)))
    }

    /// Whether releasing it would release another thread's lock on the byte too.
    pub(crate) fn is_of_process(&self) -> bool {
        matches!(self, Self::Process)
    }

    /// Whether the program can lose it by closing a descriptor.
    pub(crate) fn is_fragile(&self) -> bool {
        !matches!(self, Self::Mapping(_))
    }

    pub(crate) fn release(self, shared: &SharedFile, byte: u32) {
        match self {
            // SAFETY: the address came from `into_address`, and `self` was its one holder.
            Self::Mapping(address) => drop(unsafe { Mapping::pin_at(address) }),
            Self::Descriptor(place) => {
                if let Some(file) = take_holding(place) {
                    Lock::Exclusive.release(&file, byte);
                    shared.discard(file);
                }
            }
            Self::Process => _ = shared.get().map(|file| Lock::OfProcess.release(&file, byte)),
        }
    }

    /// A word that is never zero. A mapping's address is even.
    pub(crate) fn into_word(self) -> usize {
        match self {
            Self::Mapping(address) => address,
            Self::Descriptor(place) => 2 * place + 3,
            Self::Process => 1,
        }
    }

    /// # Safety
    /// The word is zero, or came from [`into_word`](Self::into_word) in this very process and is
    /// used once.
    pub(crate) unsafe fn from_word(word: usize) -> Option<Self> {
        match word {
            0 => None,
            1 => Some(Self::Process),
            _ if word % 2 == 1 => Some(Self::Descriptor((word - 3) / 2)),
            _ => Some(Self::Mapping(word)),
        }
    }
}

/// Tries it on a byte that nobody else is after.
fn mappings_hold_locks(shared: &SharedFile) -> io::Result<bool> {
    let (file, byte) = (shared.open_again()?, random() as u32 | 1 << 31);
    let is_taken = Lock::Exclusive.try_take(&file, byte)?;
    let _pin = Mapping::pin(&file)?;
    drop(file);
    Ok(is_taken && is_locked(&*shared.get()?, byte, 1)?)
}

/// A second sign of life, for a process whose lock [can be lost](LifeLock::is_fragile). Only
/// processes of its PID namespace can read it.
///
/// It holds the process's id, and the low bits of two numbers that tell it from a later process
/// with the same id, and from a program that has replaced it by `exec`.
#[derive(Clone, Copy)]
pub(crate) struct ProcessMark(pub(crate) u64);

impl ProcessMark {
    pub(crate) const NONE: Self = Self(0);
    const BITS: u32 = 21;
    const LOW: u64 = (1 << Self::BITS) - 1;

    fn read(id: Option<u32>) -> Option<Self> {
        let [id, birth, program] = kernel::process_identity(id)?;
        Some(Self((id << Self::BITS | birth & Self::LOW) << Self::BITS | program & Self::LOW))
    }

    pub(crate) fn own() -> Self {
        Self::read(None).unwrap_or(Self::NONE)
    }

    /// `None` if there is no such process.
    pub(super) fn of(id: u32) -> Option<Self> {
        Self::read(Some(id))
    }

    pub(crate) fn is_alive(self) -> bool {
        let id = (self.0 >> (2 * Self::BITS)) as u32;
        id != 0 && Self::of(id).is_some_and(|found| found.is_same(self))
    }

    pub(crate) fn is_same(self, other: Self) -> bool {
        // The last number of another user's process may read as zero.
        self.0 == other.0 || self.0 == other.0 & !Self::LOW || self.0 & !Self::LOW == other.0
    }
}
