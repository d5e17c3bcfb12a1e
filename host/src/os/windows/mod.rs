//! Windows. `unix` has the same names, and says what each is for.

pub(crate) mod clock;
pub(crate) mod file;
mod lock;
mod mapping;
mod names;
mod shared_file;
mod system;

pub(crate) mod wake {
    pub(crate) use crate::os::polling::{sleep_on, wake_all};
}

pub(crate) use mapping::{BLANKING_ZEROES, MAPPING_ADVICE, Mapping};
pub(crate) use shared_file::{LifeLock, SharedFile};
pub(super) use system::READING_CALLS;
pub(crate) use system::{boot_id, cpu_count, cpu_hint, prepare_process, random, warn};

/// There is no fork.
#[inline(always)]
pub(crate) fn fork_depth() -> u32 {
    0
}

/// Reserved addresses count against no limit.
pub(crate) fn address_space_left_bytes() -> Option<u64> {
    None
}

/// A worker cannot be told from any other child.
pub(crate) fn master() -> Option<ProcessMark> {
    None
}

/// No process has one, since no life lock can be lost.
#[derive(Clone, Copy)]
pub(crate) struct ProcessMark(pub(crate) u64);

impl ProcessMark {
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn own() -> Self {
        Self::NONE
    }

    pub(crate) fn is_alive(self) -> bool {
        false
    }

    pub(crate) fn is_same(self, other: Self) -> bool {
        self.0 == other.0
    }
}

/// Event loops here watch no descriptors, so there is nothing to set.
pub(crate) struct Flag;

impl Flag {
    pub(crate) fn new() -> std::io::Result<Self> {
        Ok(Self)
    }

    pub(crate) fn descriptor(&self) -> Option<i32> {
        None
    }

    pub(crate) fn set(&self) {}

    pub(crate) fn clear(&self) {}
}

/// Nothing here cancels a thread, so there is nothing to defer.
#[must_use = "it defers nothing once it is dropped"]
pub struct CancelDeferral(());

impl CancelDeferral {
    /// Does nothing.
    pub fn begin() -> Self {
        Self(())
    }
}
