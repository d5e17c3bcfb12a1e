//! How the seats of a full bulkhead have lately been shared among processes.
//!
//! Connections are often spread unevenly over a server's processes. If each has workers of its own,
//! the busiest would fill the common limit with calls that wait, while the others' workers idle. So
//! a process that has had fewer seats than another may take a few on top of the limit.

use crate::atomic::{Relaxed, Word};

/// All counts are halved when one reaches this.
const HALVED_AT: u8 = 32;
const MOST_EXTRA_SEATS: u64 = 3;

/// A byte for each process, which those with numbers eight apart have in common. It is only an
/// estimate, so each access is Relaxed, and a count that loses a race is dropped.
#[derive(Clone, Copy)]
pub(super) struct Shares<'a>(pub(super) &'a Word);

const fn place(owner: u16) -> usize {
    owner as usize % size_of::<u64>()
}

impl Shares<'_> {
    fn counts(self) -> [u8; 8] {
        self.0.load(Relaxed).to_le_bytes()
    }

    /// A call counts once as it starts, and more as it ends if it has held its seat unusually long.
    pub(super) fn count(self, owner: u16, calls: u64) {
        let mut counts = self.counts();
        if counts.iter().any(|count| *count >= HALVED_AT) {
            counts = counts.map(|count| count / 2);
        }
        if let Some(own) = counts.get_mut(place(owner)) {
            *own += calls.min(3) as u8;
        }
        self.0.store(u64::from_le_bytes(counts), Relaxed);
    }

    /// The most that any process may take on top of `seats`.
    pub(super) fn most_extra_seats(self, seats: u64) -> u64 {
        let processes = self.counts().into_iter().filter(|count| *count != 0).count();
        if processes > 1 { MOST_EXTRA_SEATS.min(seats / 3) } else { 0 }
    }

    /// What this process may take on top of `seats`.
    pub(super) fn extra_seats(self, owner: u16, seats: u64) -> u64 {
        let counts = self.counts();
        let own = counts.get(place(owner)).copied().unwrap_or_default();
        let behind = counts.into_iter().max().unwrap_or_default() - own;
        u64::from(behind).min(self.most_extra_seats(seats))
    }
}
