//! The values that calls are told apart by.

use crate::arithmetic::{GOLDEN, PI, fold, mix};

/// A user, tenant or argument. The number 2 and the text "2" are one key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Key<'a> {
    /// The call has no key at this position.
    #[default]
    Absent,
    /// Text, or any other bytes.
    Bytes(&'a [u8]),
    /// A number that may be negative.
    Signed(i64),
    /// A number that may be above `i64::MAX`.
    Unsigned(u64),
}

impl Key<'_> {
    /// A seeded hash, so that outsiders cannot choose keys that collide. Never zero.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(crate) fn hash(self, seed: u64) -> Option<u64> {
        // Not `!seed`, with which the keys `seed` and `-seed` would have one hash.
        const NEGATIVE: u64 = 0x5555_5555_5555_5555;
        let number = |negative: bool, magnitude| {
            mix(magnitude, if negative { seed ^ NEGATIVE } else { seed })
        };
        let hash = match self {
            Self::Absent => return None,
            Self::Signed(value) => number(value < 0, value.unsigned_abs()),
            Self::Unsigned(value) => number(false, value),
            Self::Bytes(bytes) => match decimal(bytes) {
                Some((negative, magnitude)) => number(negative, magnitude),
                None => hash_bytes(bytes, seed),
            },
        };
        Some(hash | 1)
    }

    /// The key's name in a limit that holds across hosts, which have no seed in common. Nobody can
    /// choose a key that has another's name, as they could with a faster hash and a known seed.
    #[expect(deprecated, reason = "its successors do not promise to stay SipHash-2-4")]
    pub fn fleet_name(self) -> Option<u64> {
        use core::hash::{Hasher, SipHasher};
        let number = match self {
            Self::Absent => return None,
            Self::Signed(value) => Ok((value < 0, value.unsigned_abs())),
            Self::Unsigned(value) => Ok((false, value)),
            Self::Bytes(bytes) => decimal(bytes).ok_or(bytes),
        };
        let mut hasher = SipHasher::new_with_keys(number.map_or(2, |(minus, _)| minus.into()), 0);
        match number {
            Ok((_, magnitude)) => hasher.write(&magnitude.to_le_bytes()),
            Err(bytes) => hasher.write(bytes),
        }
        Some(hasher.finish().max(1))
    }
}

/// The sign and magnitude of a number, if `bytes` is exactly how that number prints.
#[inline(always)]
fn decimal(bytes: &[u8]) -> Option<(bool, u64)> {
    let (negative, digits) = match bytes {
        [b'0'] => return Some((false, 0)),
        [b'1'..=b'9', ..] => (false, bytes),
        [b'-', digits @ ..] if matches!(digits, [b'1'..=b'9', ..]) => (true, digits),
        _ => return None,
    };
    let magnitude = digits.iter().try_fold(0_u64, |value, digit| {
        let digit = digit.is_ascii_digit().then(|| digit - b'0')?;
        value.checked_mul(10)?.checked_add(digit.into())
    })?;
    Some((negative, magnitude))
}

/// Processes that share a segment must agree on this, so it is part of the layout and is written
/// out here, where no dependency's update can change it.
#[cfg_attr(target_has_atomic = "64", inline(always))]
pub(crate) fn hash_bytes(bytes: &[u8], seed: u64) -> u64 {
    // Both factors hide a secret, so that nobody can make either one zero.
    let (mut hash, secret) = (seed ^ GOLDEN, seed.rotate_left(23) ^ PI);
    let mut rest = bytes;
    while let Some((block, later @ [_, ..])) = rest.split_first_chunk::<16>() {
        let block = u128::from_le_bytes(*block);
        (hash, rest) = (fold(block as u64 ^ hash, (block >> 64) as u64 ^ secret), later);
    }
    let (first, last) = match (rest.first_chunk(), bytes.last_chunk()) {
        (first, Some(last)) => {
            (first.map_or(0, |it| u64::from_le_bytes(*it)), u64::from_le_bytes(*last))
        }
        (_, None) => (rest.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)), 0),
    };
    let hash = fold(first ^ hash, last ^ secret);
    fold(hash, GOLDEN ^ (bytes.len() as u64) << 1)
}

/// Text or bytes, such as a `&str`, a `&String` or a `&[u8]`.
impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Key<'a> {
    fn from(text: &'a T) -> Self {
        Self::Bytes(text.as_ref())
    }
}

macro_rules! key_from {
    ($variant:ident as $wide:ty: $($number:ty),*) => {$(
        impl From<$number> for Key<'_> {
            #[inline]
            fn from(value: $number) -> Self {
                Self::$variant(value as $wide)
            }
        }
    )*};
}

key_from!(Signed as i64: i32, i64);
key_from!(Unsigned as u64: u32, u64, usize);
