//! A group of calls in one word: their cost, and when the last of them leaves the window.
//!
//! A word has no room for both a fine time and a large count, so it says which of several formats
//! it is in. A larger count gets a coarser time, rounded up. Reading a word needs no settings.

use crate::arithmetic::{Field, times};
use crate::limits::{MAX_DURATION_NS, MAX_TIME_NS, MILLISECOND_NS, SECOND_NS};

/// The eighth format is never used, since the key table marks its claims with those bits.
const FORMAT: Field = Field::new(61, 3);
pub(crate) const SEALED: u64 = 1 << 60;
const VALUE: Field = Field::new(0, 60);

const MAX_EXPIRY_NS: u64 = MAX_TIME_NS + MAX_DURATION_NS;
pub(crate) const FINEST_NS: u64 = 10_000;
pub(crate) const MAX_COUNT: u64 = (1 << 42) - 1;

/// Each format's unit of time and its bits of count. Each unit divides the next.
const FORMATS: [(u64, u32); 7] = [
    (FINEST_NS, 11),
    (MILLISECOND_NS, 18),
    (250 * MILLISECOND_NS, 26),
    (SECOND_NS, 28),
    (15 * SECOND_NS, 32),
    (900 * SECOND_NS, 37),
    (21_600 * SECOND_NS, 42),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Group {
    pub(crate) expiry_ns: u64,
    pub(crate) count: u64,
}

impl Group {
    #[inline(always)]
    pub(crate) fn unpack(word: u64) -> Self {
        let unpack = |(unit_ns, bits): (u64, u32)| {
            let value = VALUE.get(word);
            Self { expiry_ns: times(value >> bits, unit_ns), count: value & ((1 << bits) - 1) }
        };
        // Nearly every word has the first format, which is quicker with its constants known.
        match FORMAT.index(word) {
            0 => unpack(FORMATS[0]),
            format => unpack(FORMATS.get(format).copied().unwrap_or_default()),
        }
    }

    #[inline(always)]
    pub(crate) fn pack(self) -> u64 {
        let (expiry_ns, count) = (self.expiry_ns.min(MAX_EXPIRY_NS), self.count.min(MAX_COUNT));
        let pack = |format, (unit_ns, bits): (u64, u32)| {
            FORMAT.put(format) | VALUE.put(expiry_ns.div_ceil(unit_ns) << bits | count)
        };
        if count >> FORMATS[0].1 == 0 {
            return pack(0, FORMATS[0]);
        }
        let format = FORMATS.iter().position(|(_, bits)| count >> bits == 0).unwrap_or(0);
        FORMATS.get(format).map_or(0, |units| pack(format as u64, *units))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_format_holds_its_largest_count_at_the_latest_time() {
        for (unit_ns, bits) in FORMATS {
            let group = Group { expiry_ns: MAX_EXPIRY_NS, count: (1 << bits) - 1 };
            let expiry_ns = MAX_EXPIRY_NS.next_multiple_of(unit_ns);
            assert_eq!(Group::unpack(group.pack()), Group { expiry_ns, ..group });
            assert!(group.pack() & SEALED == 0 && FORMAT.get(group.pack()) != FORMAT.max);
        }
    }
}
