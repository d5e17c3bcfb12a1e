//! Words that come to mean nothing at a time that they tell themselves, and so can share one use
//! of the key table: a throttle's counts, its pause, a key's last reset, the priorities that call
//! with a key, and calls that are set aside.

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

const SET_ASIDE: u64 = 3;
/// Its parts. The end is in units of about a second.
const CALLS: Field = Field::new(0, 27);
const IS_OF_WINDOW: Field = Field::new(27, 1);
const END: Field = Field::new(28, 32);
const END_UNIT_NS: u64 = 1 << 30;

/// Calls that a window, or else a bucket, would count until `end_ns`, and for which the limit that
/// has replaced it has no room.
pub(crate) fn set_aside(calls: u64, is_of_window: bool, end_ns: u64) -> u64 {
    TAG.put(SET_ASIDE)
        | CALLS.put(calls.min(CALLS.max))
        | IS_OF_WINDOW.put(is_of_window.into())
        | END.put(end_ns.min(MAX_TIME_NS).div_ceil(END_UNIT_NS))
}

/// The calls in such a word that a window, or else a bucket, must count again.
pub(crate) const fn set_aside_for(word: u64, is_window: bool, now_ns: u64) -> u64 {
    let is_its = TAG.get(word) == SET_ASIDE && IS_OF_WINDOW.get(word) == is_window as u64;
    if is_its && now_ns < expiry_ns(word) { CALLS.get(word) } else { 0 }
}

/// From when the word means the same as zero.
pub(crate) const fn expiry_ns(word: u64) -> u64 {
    match TAG.get(word) {
        0 => throttle::forgotten_at_ns(word),
        PAUSE => 4 * PAUSE_END.get(word),
        SET_ASIDE => END_UNIT_NS * END.get(word),
        _ => Callers::forgotten_at_ns(word),
    }
}
