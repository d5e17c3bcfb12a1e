//! Finding, checking and setting up a shared segment's file.
//!
//! Byte 0 is locked while a process attaches, sets up or removes the file. The kernel drops that
//! lock with its holder, and the preamble is written last, so a kill at any point does no harm.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use resilience_core::engine::MAX_OWNER;

use super::layout::{PREAMBLE_WORDS, Preamble, UNFINISHED, Unusable};
use crate::options::Access;
use crate::os::mapping::Mapping;
use crate::os::sys::{self, Holder};
use crate::{Error, Options};

const SET_UP_BYTE: u16 = 0;

pub(super) struct SegmentFile {
    path: PathBuf,
    pub(super) file: File,
}

fn path_of(name: &Path) -> Result<PathBuf, Error> {
    let bytes = name.as_os_str().as_encoded_bytes();
    if bytes.is_empty() {
        return Err(Error::Invalid("the shared segment's name is empty".to_owned()));
    }
    if bytes.contains(&b'/') {
        return Ok(std::path::absolute(name).unwrap_or_else(|_| name.to_owned()));
    }
    let mut path = std::ffi::OsString::from("/dev/shm/resilience-");
    path.push(name);
    Ok(path.into())
}

fn refusal(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Segment(format!("shared segment {path:?}: {cause}"))
}

fn boot_id() -> io::Result<u128> {
    let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").map_err(|error| {
        io::Error::other(format!("cannot read the boot id from /proc: {error}"))
    })?;
    u128::from_str_radix(&text.trim().replace('-', ""), 16).map_err(io::Error::other)
}

/// Deletes a segment that no process is attached to. `options` give its name and its group.
pub fn remove_segment(options: Options) -> Result<(), Error> {
    let options = options.attach_only();
    let segment = SegmentFile::lock(options.shared.as_deref().unwrap_or(Path::new("")), &options)?;
    let remove = || {
        if let Err(Unusable::Foreign) = segment.read_preamble()? {
            return Err(io::Error::other(
                "it is not a segment, or its header is damaged; delete it by hand",
            ));
        }
        if segment.is_in_use()? {
            return Err(io::Error::other("processes are still attached to it"));
        }
        std::fs::remove_file(&segment.path)
    };
    let removed = remove().map_err(|error| refusal(&segment.path, error));
    segment.unlock();
    removed
}

impl SegmentFile {
    /// Opens the file, and holds the set-up lock until [`unlock`](Self::unlock).
    pub(super) fn open(
        name: &Path,
        options: &Options,
        fresh: impl Fn() -> Result<Preamble, Error>,
    ) -> Result<(Self, Preamble, Mapping), Error> {
        let segment = Self::lock(name, options)?;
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
        Holder::OpenFile.unlock(&self.file, SET_UP_BYTE);
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }

    fn is_in_use(&self) -> io::Result<bool> {
        sys::is_locked(&self.file, 1, MAX_OWNER)
    }

    fn lock(name: &Path, options: &Options) -> Result<Self, Error> {
        let (path, began) = (path_of(name)?, Instant::now());
        loop {
            let attempt = open_file(&path, options).and_then(|file| {
                let locked = options.access == Access::Look
                    || Holder::OpenFile.try_lock(&file, SET_UP_BYTE)?;
                Ok((Self { path: path.clone(), file }, locked))
            });
            match attempt {
                Ok((segment, true)) if !segment.is_deleted() => return Ok(segment),
                // Its creator may be about to give it to the group.
                Err(error)
                    if error.kind() == ErrorKind::PermissionDenied
                        && options.group.is_some()
                        && began.elapsed() < Duration::from_millis(200) => {}
                Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                    return Err(refusal(&path, error));
                }
                _ if began.elapsed() >= options.wait_for_lock() => return Err(Error::Busy),
                _ => {}
            }
            std::thread::sleep(Duration::from_micros(500));
        }
    }

    fn read_preamble(&self) -> io::Result<Result<Preamble, Unusable>> {
        let mut bytes = [[0; 8]; PREAMBLE_WORDS];
        Ok(match self.file.read_at(bytes.as_flattened_mut(), 0)? {
            0 => Err(Unusable::Unfinished),
            _ => Preamble::decode(bytes.map(u64::from_ne_bytes), boot_id()?),
        })
    }

    fn map(
        &self,
        options: &Options,
        fresh: impl Fn() -> Result<Preamble, Error>,
    ) -> Result<(Preamble, Mapping), Error> {
        let failed = |error: io::Error| refusal(&self.path, error);
        let refuse = |cause: &str| Err(refusal(&self.path, cause));
        let preamble = match self.read_preamble().map_err(failed)? {
            Ok(preamble) => preamble,
            // Starting afresh would wipe their state, and its truncation would crash them.
            Err(Unusable::Unfinished | Unusable::EarlierBoot)
                if self.is_in_use().map_err(failed)? =>
            {
                return refuse(
                    "its header is damaged or has another boot id, and processes are still attached to it",
                );
            }
            Err(Unusable::Unfinished | Unusable::EarlierBoot)
                if options.access == Access::Create =>
            {
                // Its creator may have been killed before it got this far.
                if options.group.is_some()
                    && self.file.metadata().map_err(failed)?.uid() == sys::user_id()
                {
                    set_access(&self.file, options.group).map_err(failed)?;
                }
                self.set_up(fresh)?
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
            Err(Unusable::OtherLayout { found, wanted }) => {
                return refuse(&format!(
                    "it has layout version {found} and this library needs {wanted}; use a new name, or stop its processes and remove it"
                ));
            }
        };
        if self.file.metadata().map_err(failed)?.len() != 8 * preamble.words() as u64 {
            return refuse("it is damaged: its size is not the one in its header");
        }
        if let Some((option, asked, size)) = options.capacities.first_above(preamble.capacities) {
            return refuse(&format!(
                "it was created with `{option}` = {size}, not {asked}; use a new name, or stop its processes and remove it"
            ));
        }
        let mapping = Mapping::shared(&self.file, preamble.words(), options.access != Access::Look)
            .map_err(failed)?;
        Ok((preamble, mapping))
    }

    fn set_up(&self, fresh: impl Fn() -> Result<Preamble, Error>) -> Result<Preamble, Error> {
        let write = |preamble: Preamble| {
            self.file.set_len(0)?;
            self.file.write_all_at(&UNFINISHED.to_ne_bytes(), 0)?;
            sys::reserve(&self.file, 8 * preamble.words())?;
            self.file
                .write_all_at(preamble.encode(boot_id()?).map(u64::to_ne_bytes).as_flattened(), 0)
        };
        let written = fresh().and_then(|preamble| match write(preamble) {
            Ok(()) => Ok(preamble),
            Err(error) => Err(refusal(
                &self.path,
                format!("cannot reserve its {} bytes: {error}", 8 * preamble.words()),
            )),
        });
        if written.is_err() {
            // Nobody can be attached, and what was reserved would otherwise stay so.
            let _ = std::fs::remove_file(&self.path);
        }
        written
    }
}

/// `AlreadyExists` means that another process created it first.
fn open_file(path: &Path, options: &Options) -> io::Result<File> {
    let mut opener = OpenOptions::new();
    // Not blocking, in case the path is a pipe.
    opener
        .read(true)
        .write(options.access != Access::Look)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .mode(0o600);
    match opener.open(path) {
        Ok(file) => check_trust(&file, options.group).map(|()| file),
        Err(error) if error.kind() == ErrorKind::NotFound && options.access == Access::Create => {
            let file = opener.create_new(true).open(path)?;
            set_access(&file, options.group)
                .map(|()| file)
                .inspect_err(|_| _ = std::fs::remove_file(path))
        }
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => {
            Err(io::Error::other("it is a symbolic link"))
        }
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(io::Error::new(
            error.kind(),
            format!("{error}; users that share a segment each set the `group` option"),
        )),
        Err(error) => Err(error),
    }
}

/// Set apart from the creation, where the umask would cut the mode down.
fn set_access(file: &File, group: Option<u32>) -> io::Result<()> {
    let mode = Permissions::from_mode(if group.is_some() { 0o660 } else { 0o600 });
    std::os::unix::fs::fchown(file, None, group)
        .and_then(|()| file.set_permissions(mode))
        .map_err(|error| io::Error::other(format!("cannot set its group and mode: {error}")))
}

fn check_trust(file: &File, group: Option<u32>) -> io::Result<()> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        Err(io::Error::other("it is not a regular file"))
    } else if metadata.mode() & 0o002 != 0 {
        Err(io::Error::other("every user can write to it"))
    } else if metadata.uid() != sys::user_id() && Some(metadata.gid()) != group {
        let cause = format!(
            "it belongs to user {} and group {}; set the `group` option to share it between users",
            metadata.uid(),
            metadata.gid()
        );
        Err(io::Error::new(ErrorKind::PermissionDenied, cause))
    } else {
        Ok(())
    }
}
