//! Seeded random numbers that are the same on every machine.

use std::f64::consts::TAU;

/// SplitMix64.
pub struct Random(u64);

impl Random {
    /// A stream that depends on every byte of `name`, and on `seed`.
    pub fn new(name: &str, seed: u64) -> Self {
        let mut random = Self(seed);
        for byte in name.bytes() {
            random.0 = random.bits() ^ u64::from(byte);
        }
        random
    }

    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    /// Evenly from `low` up to `high`.
    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * (self.bits() >> 11) as f64 / (1_u64 << 53) as f64
    }

    /// From `low` up to `high`, each doubling as likely as the others.
    pub fn spread(&mut self, low: f64, high: f64) -> f64 {
        self.between(low.ln(), high.ln()).exp()
    }

    /// One of `choices`, each as likely as the others.
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.bits() as usize % choices.len()]
    }

    /// A position in `shares`, which add up to 1.
    pub fn weighted(&mut self, shares: impl ExactSizeIterator<Item = f64>) -> usize {
        let (mut rest, last) = (self.between(0.0, 1.0), shares.len() - 1);
        let reached = shares.into_iter().position(|share| {
            rest -= share;
            rest < 0.0
        });
        reached.unwrap_or(last)
    }

    /// Exponential, with a mean of 1.
    pub fn exponential(&mut self) -> f64 {
        -(1.0 - self.between(0.0, 1.0)).ln()
    }

    /// Lognormal, with a mean of 1.
    pub fn lognormal(&mut self, sigma: f64) -> f64 {
        let normal = (2.0 * self.exponential()).sqrt() * self.between(0.0, TAU).cos();
        (sigma * normal - sigma * sigma / 2.0).exp()
    }
}
