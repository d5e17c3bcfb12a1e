//! What one key owes to a cluster limit, from the calls of all hosts.
//!
//! Times are signed, since other hosts' calls can be older than this host's clock.

use std::collections::VecDeque;

use resilience::Allowance;
use resilience::primitives::AGE_PARTS;

use crate::fleet::usage::{Decoder, Encoder};

const MILLISECOND_NS: i64 = 1_000_000;

#[derive(Clone, Debug, Default)]
pub struct Debt {
    /// A window's calls, oldest first: when each slice of them leaves it, and their cost.
    slices: VecDeque<(i64, u64)>,
    /// Their sum, since every change to a key asks for it, and walking them misses the cache.
    in_window: u64,
    /// What went over a window's limit. It takes the room that opens next, and so is paid back.
    /// For a bucket, all that it lacked at `at_ns`.
    excess: f64,
    at_ns: i64,
}

fn period_ns(allowance: Allowance) -> i64 {
    allowance.rate.period.as_nanos() as i64
}

impl Debt {
    /// Moves as much of the excess into the window as fits there.
    fn admit(&mut self, allowance: Allowance, at_ns: i64) {
        let cost = allowance.rate.count.saturating_sub(self.in_window).min(self.excess as u64);
        if cost == 0 {
            return;
        }
        let period_ns = period_ns(allowance);
        let slice_of = |ns: i64| ns.div_euclid((period_ns / i64::from(AGE_PARTS)).max(1));
        let expiry_ns = at_ns.saturating_add(period_ns);
        self.excess -= cost as f64;
        self.in_window += cost;
        match self.slices.back_mut() {
            Some(last) if slice_of(expiry_ns) <= slice_of(last.0) => {
                *last = (last.0.max(expiry_ns), last.1 + cost)
            }
            _ => self.slices.push_back((expiry_ns, cost)),
        }
    }

    /// Lets time pass up to `now_ns`, if it has not yet.
    pub fn advance(&mut self, allowance: Allowance, now_ns: i64) {
        let (count, period_ns) = (allowance.rate.count, period_ns(allowance));
        if allowance.burst.is_some() {
            let elapsed_ns = now_ns.saturating_sub(self.at_ns).max(0);
            self.excess =
                (self.excess - elapsed_ns as f64 * count as f64 / period_ns as f64).max(0.0);
        }
        self.at_ns = if self.is_paid() { now_ns } else { self.at_ns.max(now_ns) };
        while let Some(&(expiry_ns, cost)) =
            self.slices.front().filter(|(at_ns, _)| *at_ns <= now_ns)
        {
            self.slices.pop_front();
            self.in_window -= cost;
            // Whole periods in which the window was full of excess pass in one step.
            let periods = if self.slices.is_empty() { (now_ns - expiry_ns) / period_ns } else { 0 };
            self.excess = (self.excess - periods as f64 * count as f64).max(0.0);
            self.admit(allowance, expiry_ns + periods * period_ns);
        }
        if allowance.burst.is_none() {
            // A reload may have shortened the period, or raised the limit.
            let latest_ns = self.at_ns.saturating_add(period_ns + MILLISECOND_NS);
            let late = self.slices.iter_mut().rev().take_while(|(at_ns, _)| *at_ns > latest_ns);
            late.for_each(|slice| slice.0 = latest_ns);
            self.admit(allowance, self.at_ns);
        }
    }

    pub fn add(&mut self, allowance: Allowance, at_ns: i64, cost: u64) {
        self.advance(allowance, at_ns);
        self.excess += cost as f64;
        if allowance.burst.is_none() {
            self.admit(allowance, at_ns);
        }
    }

    /// Gives back `amount` of calls that are at most `age` parts of a period old.
    pub fn refund(&mut self, allowance: Allowance, at_ns: i64, age: u8, amount: u64) {
        self.advance(allowance, at_ns);
        let mut left = amount.saturating_sub(self.excess as u64);
        self.excess = (self.excess - amount as f64).max(0.0);
        // One part more, for the time that the refund was on its way.
        let part_ns = period_ns(allowance) / i64::from(AGE_PARTS);
        let from_ns = at_ns + part_ns * (i64::from(AGE_PARTS) - i64::from(age) - 1);
        for (_, cost) in self.slices.iter_mut().filter(|(at_ns, _)| *at_ns >= from_ns) {
            let part = if from_ns > at_ns { left.min(*cost) } else { 0 };
            (*cost, left, self.in_window) = (*cost - part, left - part, self.in_window - part);
        }
        self.slices.retain(|(_, cost)| *cost != 0);
    }

    pub fn preload(&self) {
        std::hint::black_box((self.slices.front().copied(), self.slices.back().copied()));
    }

    /// The cost that counts against the key, in whole calls.
    pub fn owed(&self) -> u64 {
        self.in_window.saturating_add(self.excess.ceil() as u64)
    }

    pub fn is_paid(&self) -> bool {
        self.slices.is_empty() && self.excess <= 0.0
    }

    /// When a window's count next falls, or a bucket is full.
    pub fn next_change_ns(&self, allowance: Allowance) -> i64 {
        let refill_ns = self.excess * period_ns(allowance) as f64 / allowance.rate.count as f64;
        let full_ns = self.at_ns.saturating_add((refill_ns.ceil() as i64).max(1));
        self.slices.front().map_or(full_ns, |(expiry_ns, _)| *expiry_ns)
    }

    /// It must have been advanced to `now_ns`. Times are written as steps of whole milliseconds.
    pub fn encode(&self, now_ns: i64, out: &mut Encoder) {
        out.number(self.excess.ceil() as u64);
        out.number(self.slices.len() as u64);
        let mut before_ms = 0;
        for (expiry_ns, cost) in &self.slices {
            let left_ms = (expiry_ns - now_ns).cast_unsigned().div_ceil(MILLISECOND_NS as u64);
            out.number(left_ms - std::mem::replace(&mut before_ms, left_ms));
            out.number(*cost);
        }
    }

    pub fn decode(at_ns: i64, input: &mut Decoder<'_>) -> Option<Self> {
        let (excess, count, mut expiry_ns) = (input.number()? as f64, input.number()?, at_ns);
        let mut slice = |_| {
            let step_ns = i64::try_from(input.number()?).ok()?.checked_mul(MILLISECOND_NS)?;
            expiry_ns = expiry_ns.checked_add(step_ns)?;
            Some((expiry_ns, input.number()?))
        };
        let slices: VecDeque<_> = (0..count).map(&mut slice).collect::<Option<_>>()?;
        let in_window = slices.iter().try_fold(0, |sum: u64, (_, cost)| sum.checked_add(*cost))?;
        Some(Self { slices, in_window, excess, at_ns })
    }
}
