//! Fractions in fixed point. Every operation saturates, so no stored word can cause a panic.

use core::ops::{Add, Div, Mul, Sub};

const FRACTION_BITS: u32 = 16;

/// An amount of calls, a ratio, or a time in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Number(i64);

pub(super) const ZERO: Number = whole(0);
pub(super) const HALF: Number = percent(50);
pub(super) const ONE: Number = whole(1);

pub(super) const fn whole(value: u64) -> Number {
    ratio(value, 1)
}

pub(super) const fn percent(value: u64) -> Number {
    ratio(value, 100)
}

pub(super) const fn ratio(numerator: u64, denominator: u64) -> Number {
    Number::quotient(numerator as i128, denominator as i128)
}

impl Number {
    const fn saturated(raw: i128) -> Self {
        let clamped = if raw < 0 { i64::MIN } else { i64::MAX };
        Self(if raw as i64 as i128 == raw { raw as i64 } else { clamped })
    }

    const fn quotient(dividend: i128, divisor: i128) -> Self {
        Self::saturated((dividend << FRACTION_BITS) / if divisor == 0 { 1 } else { divisor })
    }

    pub(super) const fn from_word(word: u64) -> Self {
        Self(word.cast_signed())
    }

    pub(super) const fn to_word(self) -> u64 {
        self.0.cast_unsigned()
    }

    pub(super) const fn from_ns(time_ns: u64) -> Self {
        ratio(time_ns, 1000)
    }

    pub(super) fn to_ns(self) -> u64 {
        (self * whole(1000)).floor()
    }

    /// The whole part. Zero for a negative number.
    #[inline(always)]
    pub(super) const fn floor(self) -> u64 {
        if self.0 < 0 { 0 } else { self.0 as u64 >> FRACTION_BITS }
    }

    pub(super) fn round(self) -> u64 {
        (self + HALF).floor()
    }

    pub(super) const fn abs(self) -> Self {
        Self(self.0.saturating_abs())
    }

    pub(super) fn sqrt(self) -> Self {
        Self((self.max(ZERO).0.saturating_mul(1 << FRACTION_BITS)).isqrt())
    }

    /// Moves a share of the way to `target`, as a running average does.
    pub(super) fn approach(&mut self, target: Self, share: Self) {
        *self = *self + (target - *self) * share;
    }
}

impl Add for Number {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Number {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul for Number {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self::saturated((i128::from(self.0) * i128::from(other.0)) >> FRACTION_BITS)
    }
}

impl Div for Number {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        Self::quotient(self.0.into(), other.0.into())
    }
}
