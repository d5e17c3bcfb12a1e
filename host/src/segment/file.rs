//! Finding, checking and setting up a shared segment's file.
//!
//! Byte 0 is locked while a process opens the file: by one alone to set it up or remove it, and by
//! many at once to attach, so that a process that is stopped there holds up no other. The kernel
//! drops that lock with its holder, and the preamble is written last, so a kill does no harm.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use resilience_core::engine::MAX_OWNER;

use super::layout::{PREAMBLE_WORDS, Preamble, UNFINISHED, Unusable};
use super::other_layout::path_beside;
use crate::options::Access;
use crate::os::file::{self, Lock};
use crate::os::{Mapping, SharedFile, boot_id};
use crate::{Error, Options};

const SET_UP_BYTE: u32 = 0;

pub(super) struct SegmentFile(pub(super) SharedFile);

pub(super) fn path_of(name: &Path) -> Result<PathBuf, Error> {
    let bytes = name.as_os_str().as_encoded_bytes();
    if bytes.is_empty() {
        return Err(Error::Invalid("the shared segment's name is empty".to_owned()));
    }
    if bytes.iter().any(|byte| std::path::is_separator(char::from(*byte))) {
        return Ok(std::path::absolute(name).unwrap_or_else(|_| name.to_owned()));
    }
    file::path_for_name(name.as_os_str()).map_err(|error| refusal(name, error))
}

pub(crate) fn refusal(path: &Path, cause: impl std::fmt::Display) -> Error {
    // Control characters are escaped, but a path of Windows reads as it was typed.
    let path = format!("{path:?}").replace(r"\\", r"\");
    Error::Segment(format!("shared segment {path}: {cause}"))
}

/// Deletes a segment that no process is attached to. `options` give its name and its group.
pub fn remove_segment(options: Options) -> Result<(), Error> {
    let options = options.attach_only();
    let named = path_of(options.shared.as_deref().unwrap_or(Path::new("")))?;
    let beside = path_beside(&named);
    if named.exists() || !beside.exists() {
        remove_file(&named, &options)?;
    }
    if beside.exists() { remove_file(&beside, &options) } else { Ok(()) }
}

fn remove_file(path: &Path, options: &Options) -> Result<(), Error> {
    let segment = SegmentFile::lock(path, options, |_| Ok(Lock::Exclusive))?;
    let remove = || {
        let file = segment.0.get()?;
        if let Err(Unusable::Foreign) = read_preamble(&file)? {
            return Err(io::Error::other(
                "it is not a segment, or its header is damaged; delete it by hand",
            ));
        }
        if is_in_use(&file)? {
            return Err(io::Error::other("processes are still attached to it"));
        }
        file::remove(path)
    };
    let removed = remove().map_err(|error| refusal(path, error));
    segment.unlock();
    removed
}

pub(super) fn is_in_use(file: &File) -> io::Result<bool> {
    file::is_locked(file, 1, MAX_OWNER.into())
}

/// `None` if the file is empty.
pub(super) fn first_words(file: &File) -> io::Result<Option<[u64; PREAMBLE_WORDS]>> {
    let mut bytes = [[0; 8]; PREAMBLE_WORDS];
    let len = file::read_at(file, bytes.as_flattened_mut(), 0)?;
    Ok((len != 0).then(|| bytes.map(u64::from_ne_bytes)))
}

fn read_preamble(file: &File) -> io::Result<Result<Preamble, Unusable>> {
    Ok(match first_words(file)? {
        None => Err(Unusable::Unfinished),
        Some(words) => Preamble::decode(words, boot_id()?),
    })
}

impl SegmentFile {
    /// Opens the file, and holds the set-up lock until [`unlock`](Self::unlock).
    pub(super) fn open(
        path: &Path,
        options: &Options,
        fresh: impl Fn() -> Result<Preamble, Error>,
    ) -> Result<(Self, Preamble, Mapping), Error> {
        let needed = |file: &File| {
            Ok(if read_preamble(file)?.is_ok() { Lock::Shared } else { Lock::Exclusive })
        };
        let segment = Self::lock(path, options, needed)?;
        match segment.map(options, fresh) {
            Ok((preamble, mapping)) => Ok((segment, preamble, mapping)),
            Err(error) => {
                segment.unlock();
                Err(error)
            }
        }
    }

    /// Explicit, because a forked child may have kept the open file alive.
    pub(super) fn unlock(&self) {
        _ = self.0.get().map(|file| Lock::Exclusive.release(&file, SET_UP_BYTE));
    }

    fn lock(
        path: &Path,
        options: &Options,
        needed: impl Fn(&File) -> io::Result<Lock>,
    ) -> Result<Self, Error> {
        let (began, is_writable) = (Instant::now(), options.access != Access::Look);
        let attempt = || {
            let segment = Self(SharedFile::new(open_file(path, options)?, path, is_writable)?);
            let file = segment.0.get()?;
            let lock = needed(&file)?;
            if is_writable && !lock.try_take(&file, SET_UP_BYTE)? {
                return Ok(None);
            }
            if segment.0.is_deleted() || needed(&file)? != lock {
                segment.unlock();
                return Ok(None);
            }
            io::Result::Ok(Some(segment))
        };
        loop {
            match attempt() {
                Ok(Some(segment)) => return Ok(segment),
                // Its creator may be about to give it to the group.
                Err(error)
                    if error.kind() == ErrorKind::PermissionDenied
                        && options.group.is_some()
                        && began.elapsed() < Duration::from_millis(200) => {}
                Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                    return Err(refusal(path, error));
                }
                _ if began.elapsed() >= options.wait_for_lock() => return Err(Error::Busy),
                _ => {}
            }
            std::thread::sleep(Duration::from_micros(500));
        }
    }

    fn map(
        &self,
        options: &Options,
        fresh: impl Fn() -> Result<Preamble, Error>,
    ) -> Result<(Preamble, Mapping), Error> {
        let failed = |error: io::Error| refusal(self.0.path(), error);
        let refuse = |cause: &str| Err(refusal(self.0.path(), cause));
        let file = self.0.get().map_err(failed)?;
        let preamble = match read_preamble(&file).map_err(failed)? {
            Ok(preamble) => preamble,
            // Starting afresh would wipe their state, and its truncation would crash them.
            Err(Unusable::Unfinished | Unusable::EarlierBoot)
                if is_in_use(&file).map_err(failed)? =>
            {
                return refuse(
                    "its header is damaged or has another boot id, and processes are still attached to it",
                );
            }
            Err(Unusable::Unfinished | Unusable::EarlierBoot)
                if options.access == Access::Create =>
            {
                // Its creator may have been killed before it got this far.
                if options.group.is_some() && file::is_own(&file).map_err(failed)? {
                    file::set_access(&file, options.group).map_err(failed)?;
                }
                self.set_up(&file, fresh)?
            }
            Err(Unusable::Unfinished | Unusable::EarlierBoot) => {
                return refuse("no process has set it up since the machine started");
            }
            Err(Unusable::Foreign) => {
                return refuse("it is not a segment, or its header is damaged");
            }
            Err(Unusable::Damaged) => {
                return refuse("its header is damaged; stop its processes and remove it");
            }
            Err(Unusable::OtherLayout) => return refuse("it has another layout"),
        };
        if file.metadata().map_err(failed)?.len() != 8 * preamble.words() as u64 {
            return refuse("it is damaged: its size is not the one in its header");
        }
        let mapping = Mapping::shared(&file, preamble.words(), options.access != Access::Look)
            .map_err(|error| match error.kind() {
                ErrorKind::OutOfMemory => refusal(self.0.path(), preamble.cannot_map(&error)),
                _ => failed(error),
            })?;
        Ok((preamble, mapping))
    }

    fn set_up(
        &self,
        file: &File,
        fresh: impl Fn() -> Result<Preamble, Error>,
    ) -> Result<Preamble, Error> {
        let write = |preamble: Preamble| {
            file.set_len(0)?;
            file::write_at(file, &UNFINISHED.to_ne_bytes(), 0)?;
            file::extend_with_hole(file, 8 * preamble.words() as u64)?;
            for (at, words) in preamble.first_parts() {
                file::back(file, 8 * at, 8 * words)?;
            }
            file::write_at(
                file,
                preamble.encode(boot_id()?).map(u64::to_ne_bytes).as_flattened(),
                0,
            )
        };
        let written = fresh().and_then(|preamble| match write(preamble) {
            Ok(()) => Ok(preamble),
            Err(error) => Err(refusal(self.0.path(), format!("cannot set it up: {error}"))),
        });
        if written.is_err() {
            // Nobody can be attached, and what was reserved would otherwise stay so.
            let _ = file::remove(self.0.path());
        }
        written
    }
}

/// `AlreadyExists` means that another process created it first.
fn open_file(path: &Path, options: &Options) -> io::Result<File> {
    match file::open_trusted(path, options.access != Access::Look, options.group) {
        Err(error) if error.kind() == ErrorKind::NotFound && options.access == Access::Create => {
            file::create(path, options.group)
        }
        opened => opened,
    }
}
