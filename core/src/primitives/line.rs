//! The calls that wait for the same seats.

/// Names the calls that wait for the same seats: those of one bulkhead, or of one of its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LineId(pub u64);

/// A full bulkhead that lets calls wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    /// Which seats.
    pub id: LineId,
    /// The bulkhead's rule.
    pub rule: u32,
    /// The most calls that may be in line: its `queue`, and one for each free seat, since the call
    /// that is due that seat is as good as running.
    pub room: u64,
    /// The bulkhead's word that `room` was worked out from.
    pub seats_seen: u64,
    /// The longest that one may wait. `u64::MAX` if the rule does not say.
    pub max_wait_ns: u64,
}
