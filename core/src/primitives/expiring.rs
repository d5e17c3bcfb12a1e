//! Words that come to mean nothing at a time that they tell themselves, and so can share one use
//! of the key table: a throttle's counts, its pause, a key's last reset, and the priorities that call
//! with a key.

use crate::arithmetic::Field;
use crate::limits::MAX_TIME_NS;
use crate::primitives::overload::Callers;
use crate::primitives::throttle;

/// A throttle's counts have zero here.
const TAG: Field = Field::new(60, 2);
const PAUSE: u64 = 1;
pub(crate) const CALLERS_TAG: u64 = TAG.put(2);
/// The end of a pause, in units of 4 ns.
const PAUSE_END: Field = Field::new(0, 60);

pub(crate) fn pause_until(end_ns: u64) -> u64 {
    TAG.put(PAUSE) | PAUSE_END.put(end_ns.min(MAX_TIME_NS).div_ceil(4))
}

/// From when the word means the same as zero.
pub(crate) const fn expiry_ns(word: u64) -> u64 {
    match TAG.get(word) {
        0 => throttle::forgotten_at_ns(word),
        PAUSE => 4 * PAUSE_END.get(word),
        _ => Callers::forgotten_at_ns(word),
    }
}
