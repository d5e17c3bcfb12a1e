//! Limits that hold across hosts, as this host's agent sees them.

/// What a cluster limit is holding this host to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterMode {
    /// The tokens that the agent leases from the fleet's limit.
    Leased,
    /// Its local rate: the agent or its server is away, or there has never been one.
    Local,
}

impl ClusterMode {
    /// The mode as statistics spell it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Leased => "leased",
            Self::Local => "local",
        }
    }
}
