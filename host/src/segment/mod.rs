//! An engine's memory: a private mapping, or a file that several processes map.

mod file;
mod layout;
mod layout_1;
mod other_layout;
mod owner;
mod upkeep_words;

pub(crate) use file::refusal;
pub use file::remove_segment;
pub(crate) use layout::{NAME_WORDS, Tables};
pub(crate) use layout_1::{Contents, Fingerprint};
pub(crate) use other_layout::{Earlier, Location};
pub(crate) use owner::{Membership, forget_declaration};

use std::io;
use std::path::Path;

use self::file::SegmentFile;
use self::layout::Preamble;
use self::upkeep_words::UpkeepWords;
use crate::clock::TimeBase;
use crate::os::{self, Mapping, SharedFile, fork, random};
use crate::{Capacities, Error, Options};

/// The memory, and what it was created with.
pub(crate) struct Segment {
    preamble: Preamble,
    mapping: Mapping,
    file: Option<SegmentFile>,
}

impl Segment {
    /// `options` give the path of a shared segment's own file.
    pub(crate) fn open(options: &Options) -> Result<Self, Error> {
        fork::watch_forks();
        let fresh = || {
            let capacities = options.capacities.or_defaults(options.rules.as_ref())?;
            Ok(Preamble::new(
                capacities,
                options.seed.unwrap_or_else(random),
                TimeBase::for_new_engine(options.clock.as_ref()),
            ))
        };
        let Some(path) = &options.shared else {
            let preamble = fresh()?;
            let mapping = Mapping::private(preamble.words()).map_err(|error| {
                Error::Capacity(format!("cannot map memory for these capacities: {error}"))
            })?;
            return Ok(Self { preamble, mapping, file: None });
        };
        let (file, preamble, mapping) = SegmentFile::open(path, options, fresh)?;
        Ok(Self { preamble, mapping, file: Some(file) })
    }

    pub(crate) fn capacities(&self) -> Capacities {
        self.preamble.capacities
    }

    pub(crate) fn time_base(&self) -> TimeBase {
        self.preamble.time_base
    }

    pub(crate) fn tables(&self) -> Option<Tables<'_>> {
        Tables::new(self.mapping.words(), &self.preamble)
    }

    /// Ends the opening, once this process holds a number that keeps the file from being removed.
    pub(crate) fn finish_opening(&self) {
        self.file.iter().for_each(SegmentFile::unlock);
    }

    fn shared_file(&self) -> Option<&SharedFile> {
        self.file.as_ref().map(|file| &file.0)
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.shared_file().map(SharedFile::path)
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.shared_file().is_some_and(SharedFile::is_deleted)
    }

    /// Gives part of a shared segment real memory, so that using it cannot raise SIGBUS. What is
    /// there stays as it is. It allocates nothing.
    #[allow(dead_code, reason = "no table grows yet")]
    pub(crate) fn back(&self, offset_bytes: usize, len_bytes: usize) -> io::Result<()> {
        self.shared_file()
            .map_or(Ok(()), |file| os::file::back(&*file.get()?, offset_bytes, len_bytes))
    }

    /// Lets go of the memory while other threads may still be using its addresses.
    pub(crate) fn abandon(&self) -> bool {
        self.mapping.blank()
    }
}
