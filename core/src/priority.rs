//! How much a call matters when there is not room for all.

use core::fmt;

/// Which calls a bulkhead or a system rule refuses first. The most important sorts first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Priority {
    /// Refused last: health checks, or a payment under way.
    Critical,
    /// Ahead of ordinary calls.
    High,
    /// That of a call which states none and inherits none.
    #[default]
    Normal,
    /// Refused first: batches, prefetching and crawlers.
    Low,
}

impl Priority {
    /// Every level, the most important first.
    pub const ALL: [Self; 4] = [Self::Critical, Self::High, Self::Normal, Self::Low];

    /// The level as every language spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Critical => "critical",
            Self::High => "high",
            Self::Normal => "normal",
            Self::Low => "low",
        }
    }

    /// The level with this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|priority| priority.name() == name)
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
