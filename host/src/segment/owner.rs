//! This process's number among an engine's users, and whether the others are alive.
//!
//! In a shared segment, owner `n` is alive while byte `n` of the file is locked. The kernel drops
//! the lock however the process ends, and it means the same in every PID namespace. In a private
//! engine each forked child takes the next number, and every other owner is gone.

use std::fs::{File, OpenOptions};
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use resilience_core::Word;
use resilience_core::engine::MAX_OWNER;

use super::Segment;
use crate::Fault;
use crate::os::fork::{fork_depth, without_fork};
use crate::os::mapping::Mapping;
use crate::os::sys::{Holder, is_locked};

/// This process's standing in one engine.
pub(crate) struct Membership {
    /// The fork depth at which the number was taken, above the number. The number is zero if there
    /// is none. Loads are Acquire and pair with the swap that follows recovery.
    standing: AtomicU64,
    /// The standing whose lock is yet to be released, and the address of the mapping that holds
    /// that lock. Release pairs with the Acquire swap in `leave`.
    locked: AtomicU64,
    anchor: AtomicUsize,
    opened_at_depth: u32,
    /// Stands for the rule files that this program opened the engine with.
    files_tag: u32,
}

/// A number and the lock that goes with it.
struct Claim {
    owner: u16,
    /// `None` if the process itself holds the lock.
    anchor: Option<usize>,
    had_predecessor: bool,
}

impl Membership {
    pub(crate) fn new(files_tag: u32) -> Self {
        Self {
            standing: AtomicU64::new(0),
            locked: AtomicU64::new(0),
            anchor: AtomicUsize::new(0),
            opened_at_depth: fork_depth(),
            files_tag,
        }
    }

    /// This process's number, unless it has yet to [`join`](Self::join).
    #[inline(always)]
    pub(crate) fn owner(&self) -> Option<u16> {
        let standing = self.standing.load(Acquire);
        (standing >> 32 == u64::from(fork_depth()) && standing as u16 != 0)
            .then_some(standing as u16)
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
        owners: &[Word],
        recover: impl FnOnce(u16),
    ) -> Result<u16, Fault> {
        let (seen, depth) = (self.standing.load(Acquire), fork_depth());
        if let Some(owner) = self.owner() {
            return Ok(owner);
        }
        let claim = match &segment.file {
            Some(segment) => claim_number(&segment.file, owners, seen as u16, self.files_tag)?,
            None => Claim {
                owner: (depth % u32::from(MAX_OWNER)) as u16 + 1,
                anchor: None,
                had_predecessor: false,
            },
        };
        if claim.had_predecessor {
            recover(claim.owner);
        }
        let standing = u64::from(depth) << 32 | u64::from(claim.owner);
        if let Err(winner) = self.standing.compare_exchange(seen, standing, AcqRel, Acquire) {
            release(segment, claim.owner, claim.anchor);
            return Ok(winner as u16);
        }
        self.anchor.store(claim.anchor.unwrap_or(0), Relaxed);
        self.locked.store(standing, Release);
        Ok(claim.owner)
    }

    /// Gives the number up, after which the other processes end this one's calls.
    pub(crate) fn leave(&self, segment: &Segment) {
        self.standing.store(0, Release);
        let locked = self.locked.swap(0, Acquire);
        // A forked child has neither its parent's lock nor the mapping that holds it.
        if locked != 0 && locked >> 32 == u64::from(fork_depth()) {
            release(
                segment,
                locked as u16,
                Some(self.anchor.load(Relaxed)).filter(|address| *address != 0),
            );
        }
    }
}

impl Segment {
    /// Ends the opening, once this process holds a number that keeps the file from being removed.
    pub(crate) fn finish_opening(&self) {
        self.file.iter().for_each(|segment| segment.unlock());
    }

    /// Whether another process holds a number. In doubt, it does.
    pub(crate) fn is_alive(&self, owner: u16) -> bool {
        owner != 0
            && self
                .file
                .as_ref()
                .is_some_and(|segment| is_locked(&segment.file, owner, 1).unwrap_or(true))
    }

    /// The tags of the rule files that the attached processes brought.
    pub(crate) fn members(&self, owners: &[Word]) -> impl Iterator<Item = u32> {
        // Acquire pairs with the swap in `claim_with`.
        let entries = (1..).zip(owners).map(|(owner, entry)| (owner, entry.load(Acquire)));
        entries
            .filter(|(owner, entry)| *entry != 0 && self.is_alive(*owner))
            .map(|(_, entry)| entry as u32)
    }
}

fn release(segment: &Segment, owner: u16, anchor: Option<usize>) {
    match (anchor, &segment.file) {
        // SAFETY: callers pass only an anchor that this process made, and forget it afterwards.
        (Some(address), _) => unsafe { Mapping::drop_anchor(address) },
        (None, Some(segment)) => Holder::Process.unlock(&segment.file, owner),
        (None, None) => {}
    }
}

/// Opens the same file afresh, even if it has been deleted, without allocating.
fn reopen(file: &File) -> io::Result<File> {
    let mut buffer = io::Cursor::new([0_u8; 32]);
    write!(buffer, "/proc/self/fd/{}", file.as_raw_fd())?;
    let path = str::from_utf8(&buffer.get_ref()[..buffer.position() as usize])
        .map_err(|_| io::ErrorKind::InvalidData)?;
    OpenOptions::new().read(true).write(true).open(path)
}

/// Takes the first free number after the `inherited` one, going round. Short permits that came
/// through a fork carry an ancestor's number, under which they would name this process's calls.
fn claim_number(
    file: &File,
    owners: &[Word],
    inherited: u16,
    files_tag: u32,
) -> Result<Claim, Fault> {
    let (numbered, passed) = (|| (1..).zip(owners), usize::from(inherited));
    let candidates = || numbered().skip(passed).chain(numbered().take(passed));
    loop {
        let (claim, is_private) = without_fork(|| match reopen(file) {
            Ok(own_file) => {
                let claim = claim_with(file, &own_file, Holder::OpenFile, candidates(), files_tag)?;
                Ok(Claim {
                    anchor: Some(Mapping::anchor(&own_file).map_err(|_| Fault::NoLifeLock)?),
                    ..claim
                })
            }
            // A worker that has dropped its privileges or changed its root cannot open the file
            // again. Nor, then, can it close another descriptor of it, which loses such a lock.
            Err(error) if matches!(error.kind(), PermissionDenied | NotFound) => {
                claim_with(file, file, Holder::Process, candidates(), files_tag)
            }
            Err(_) => Err(Fault::NoLifeLock),
        });
        match claim {
            // A child that was forked just now would keep the lock alive after this process dies.
            // SAFETY: the anchor was made just above, and is forgotten here.
            Ok(Claim { anchor: Some(address), .. }) if !is_private => unsafe {
                Mapping::drop_anchor(address)
            },
            claim => return claim,
        }
    }
}

fn claim_with<'a>(
    probe: &File,
    file: &File,
    holder: Holder,
    candidates: impl Iterator<Item = (u16, &'a Word)>,
    files_tag: u32,
) -> Result<Claim, Fault> {
    let failed = |_| Fault::NoLifeLock;
    for (owner, entry) in candidates {
        // Two threads can both get a lock of their process. The entry decides between them, and
        // AcqRel pairs with this load.
        let seen = entry.load(Acquire);
        let next = ((seen >> 32).wrapping_add(1) as u32).max(1);
        if is_locked(probe, owner, 1).map_err(failed)?
            || !holder.try_lock(file, owner).map_err(failed)?
        {
            continue;
        }
        let claimed = u64::from(next) << 32 | u64::from(files_tag);
        if entry.compare_exchange(seen, claimed, AcqRel, Acquire).is_ok() {
            return Ok(Claim { owner, anchor: None, had_predecessor: seen != 0 });
        }
        // Another process has come and gone since the load. Keeping the lock would make it look
        // alive, and its permits would never come back.
        if let Holder::OpenFile = holder {
            holder.unlock(file, owner);
        }
    }
    Err(Fault::TooManyProcesses)
}
