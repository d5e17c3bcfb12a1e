//! An engine's memory: a private mapping, or a file that several processes map.

mod file;
mod layout;
mod owner;

pub use file::remove_segment;
pub(crate) use layout::{NAME_WORDS, Tables};
pub(crate) use owner::Membership;

use std::path::Path;

use self::file::SegmentFile;
use self::layout::Preamble;
use crate::clock::TimeBase;
use crate::os::mapping::Mapping;
use crate::os::{fork, random};
use crate::{Capacities, Error, Options};

/// The memory, and what it was created with.
pub(crate) struct Segment {
    preamble: Preamble,
    mapping: Mapping,
    file: Option<SegmentFile>,
}

impl Segment {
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
        let Some(name) = &options.shared else {
            let preamble = fresh()?;
            let mapping = Mapping::private(preamble.words()).map_err(|error| {
                Error::Capacity(format!("cannot map memory for these capacities: {error}"))
            })?;
            return Ok(Self { preamble, mapping, file: None });
        };
        let (file, preamble, mapping) = SegmentFile::open(name, options, fresh)?;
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

    pub(crate) fn path(&self) -> Option<&Path> {
        self.file.as_ref().map(SegmentFile::path)
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.file.as_ref().is_some_and(SegmentFile::is_deleted)
    }

    /// Lets go of the memory while other threads may still be using its addresses.
    pub(crate) fn abandon(&self) -> bool {
        self.mapping.blank()
    }
}
