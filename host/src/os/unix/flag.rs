//! Waking an event loop.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;

/// A descriptor that is readable while it is set. Setting and clearing must take turns.
pub(crate) struct Flag {
    reader: PipeReader,
    writer: PipeWriter,
}

impl Flag {
    pub(crate) fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        Ok(Self { reader, writer })
    }

    pub(crate) fn descriptor(&self) -> Option<i32> {
        Some(self.reader.as_raw_fd())
    }

    pub(crate) fn set(&self) {
        let _deferral = super::CancelDeferral::begin();
        // It fails only if the program has closed a descriptor.
        _ = (&self.writer).write(&[1]);
    }

    pub(crate) fn clear(&self) {
        let _deferral = super::CancelDeferral::begin();
        // It fails only if it is already clear.
        _ = (&self.reader).read(&mut [0]);
    }
}
