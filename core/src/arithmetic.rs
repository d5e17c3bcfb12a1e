//! Wide arithmetic that cannot panic, and bit fields.

/// `value` times a fraction given in units of 2^-64, rounded down.
#[cfg_attr(target_has_atomic = "64", inline(always))]
#[cfg_attr(not(target_has_atomic = "64"), inline(never))]
pub(crate) const fn scale(value: u64, fraction: u64) -> u64 {
    ((value as u128 * fraction as u128) >> 64) as u64
}

/// `saturating_mul`, which on a microcontroller is a hundred bytes wherever it is used.
#[cfg_attr(target_has_atomic = "64", inline(always))]
#[cfg_attr(not(target_has_atomic = "64"), inline(never))]
pub(crate) const fn times(left: u64, right: u64) -> u64 {
    if cfg!(target_has_atomic = "64") {
        left.saturating_mul(right)
    } else if scale(left, right) == 0 {
        left.wrapping_mul(right)
    } else {
        u64::MAX
    }
}

/// `saturating_add`, likewise.
#[cfg_attr(target_has_atomic = "64", inline(always))]
#[cfg_attr(not(target_has_atomic = "64"), inline(never))]
pub(crate) const fn plus(left: u64, right: u64) -> u64 {
    left.saturating_add(right)
}

/// `dividend / divisor` rounded down, or `u64::MAX` if that does not fit.
///
/// Long division, because the compiler's 128-bit routine is larger than a whole limiter on a
/// Cortex-M0. It runs only when a policy is built.
pub(crate) const fn divide_wide(dividend: u128, divisor: u64) -> u64 {
    let (mut remainder, mut quotient) = ((dividend >> 64) as u64, dividend as u64);
    if remainder >= divisor {
        return u64::MAX;
    }
    let mut bit = 0;
    while bit < 64 {
        let carried = remainder >> 63 != 0;
        remainder = remainder << 1 | quotient >> 63;
        quotient <<= 1;
        if carried || remainder >= divisor {
            remainder = remainder.wrapping_sub(divisor);
            quotient |= 1;
        }
        bit += 1;
    }
    quotient
}

/// `dividend / divisor` rounded up. On a microcontroller the compiler's routine is about 1 KB,
/// which a breaker would link for this alone.
#[inline(always)]
pub(crate) const fn divide_up(dividend: u64, divisor: u32) -> u64 {
    if cfg!(target_has_atomic = "64") {
        dividend.div_ceil(divisor as u64)
    } else {
        divide_wide(dividend as u128 + divisor as u128 - 1, divisor as u64)
    }
}

/// `value * numerator / denominator` rounded down, or `u64::MAX` if that does not fit.
pub(crate) fn mul_div(value: u64, numerator: u64, denominator: u64) -> u64 {
    let product = u128::from(value) * u128::from(numerator);
    if cfg!(target_pointer_width = "64") {
        let quotient = product.checked_div(denominator.into());
        quotient.and_then(|wide| wide.try_into().ok()).unwrap_or(u64::MAX)
    } else {
        divide_wide(product, denominator)
    }
}

/// The first fractional bits of the golden ratio and of pi, which have no pattern.
pub(crate) const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
pub(crate) const PI: u64 = 0x243f_6a88_85a3_08d3;

/// Both halves of a product in one word.
#[cfg_attr(target_has_atomic = "64", inline(always))]
pub(crate) const fn fold(left: u64, right: u64) -> u64 {
    if cfg!(target_has_atomic = "64") {
        let product = left as u128 * right as u128;
        (product >> 64) as u64 ^ product as u64
    } else {
        scale(left, right) ^ left.wrapping_mul(right)
    }
}

/// Spreads every bit of `value` over the result, differently for each `seed`.
#[cfg_attr(target_has_atomic = "64", inline(always))]
pub(crate) const fn mix(value: u64, seed: u64) -> u64 {
    fold(fold(value ^ seed, GOLDEN) ^ seed, PI)
}

/// A run of bits in a word.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    shift: u32,
    /// The largest value that it holds.
    pub(crate) max: u64,
}

impl Field {
    pub(crate) const fn new(shift: u32, bits: u32) -> Self {
        Self { shift, max: (1 << bits) - 1 }
    }

    #[inline(always)]
    pub(crate) const fn bits(self) -> u32 {
        self.max.count_ones()
    }

    #[inline(always)]
    pub(crate) const fn get(self, word: u64) -> u64 {
        word >> self.shift & self.max
    }

    #[inline(always)]
    pub(crate) const fn index(self, word: u64) -> usize {
        self.get(word) as usize
    }

    /// A word with only this field set. Bits of `value` that do not fit are dropped.
    #[inline(always)]
    pub(crate) const fn put(self, value: u64) -> u64 {
        (value & self.max) << self.shift
    }

    #[inline(always)]
    pub(crate) const fn with(self, word: u64, value: u64) -> u64 {
        word & !self.put(u64::MAX) | self.put(value)
    }
}
