//! An engine's memory: a private mapping, or a file that several processes map.

mod control;
mod file;
mod growth;
mod layout;
mod layout_1;
mod masters;
mod other_layout;
mod owner;
mod upkeep_words;

pub(crate) use file::refusal;
pub use file::remove_segment;
pub(crate) use layout::{GROUPS, NAME_WORDS, Tables};
pub(crate) use layout_1::{Contents, Fingerprint};
pub(crate) use other_layout::{Earlier, Location};
pub(crate) use owner::{Membership, forget_declaration};

use std::path::Path;
use std::sync::atomic::AtomicU64;

use self::file::SegmentFile;
use self::layout::Preamble;
use self::upkeep_words::UpkeepWords;
use crate::clock::TimeBase;
use crate::os::{Mapping, SharedFile, prepare_process};
use crate::{Capacities, Error, Options};

/// The memory, and what it was created with.
pub(crate) struct Segment {
    preamble: Preamble,
    mapping: Mapping,
    file: Option<SegmentFile>,
    /// Until this time calls do not ask for more memory, since there was none.
    full_until_ns: AtomicU64,
}

impl Segment {
    /// `options` give the path of a shared segment's own file.
    pub(crate) fn open(options: &Options) -> Result<Self, Error> {
        prepare_process();
        let fresh = || Preamble::for_new_engine(options);
        let Some(path) = &options.shared else {
            let preamble = fresh()?;
            let mapping = Mapping::private(preamble.words())
                .map_err(|error| Error::Capacity(preamble.cannot_map(&error)))?;
            return Self::new(preamble, mapping, None, options);
        };
        let (file, preamble, mapping) = SegmentFile::open(path, options, fresh)?;
        Self::new(preamble, mapping, Some(file), options)
    }

    /// An empty segment at the path in `options`, which can take over this one's state.
    pub(crate) fn successor(&self, larger: Capacities, options: &Options) -> Result<Self, Error> {
        let path = options.shared.as_deref().unwrap_or(Path::new(""));
        let (file, preamble, mapping) =
            SegmentFile::open(path, options, || Ok(self.preamble.enlarged(larger)))?;
        Self::new(preamble, mapping, Some(file), options)
    }

    /// The group that shares it.
    pub(crate) fn group(&self) -> Option<u32> {
        crate::os::file::sharing_group(&*self.shared_file()?.get().ok()?)
    }

    fn new(
        preamble: Preamble,
        mapping: Mapping,
        file: Option<SegmentFile>,
        options: &Options,
    ) -> Result<Self, Error> {
        let segment = Self { preamble, mapping, file, full_until_ns: AtomicU64::new(0) };
        if options.access == crate::options::Access::Look || segment.back_first_parts() {
            return Ok(segment);
        }
        segment.finish_opening();
        Err(match segment.path() {
            Some(path) => refusal(path, "its file system has no space left for it"),
            None => Error::Capacity("the system has no memory left for an engine".to_owned()),
        })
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

    /// Lets go of the memory while other threads may still be using its addresses.
    pub(crate) fn abandon(&self) -> bool {
        self.mapping.blank()
    }
}
