//! Timeouts: fixed, or following a quantile of recent response times.
//!
//! The result is always held between the rule's bounds, so the words are advisory and every
//! access is Relaxed.

use crate::atomic::{Relaxed, Word, win_period};
use crate::histogram::{bin_of, bin_start_ns, quantile_bin};
use crate::limits::{MAX_DURATION_NS, SECOND_NS, WHOLE_PPB};
use crate::{ConfigError, Outcome};

/// The timeout in force, or zero before the first estimate, and when the next estimate is due.
pub(crate) type TimeoutWords = [Word; 2];

/// Even a median is not trusted on fewer samples.
const MIN_SAMPLES: u64 = 20;

record! {
    /// A timeout's settings, checked.
    pub struct TimeoutPolicy[3] {
        min_ns,
        max_ns,
        /// Zero for a fixed timeout.
        quantile_ppb,
    }
}

impl TimeoutPolicy {
    /// Always `after_ns`.
    pub const fn fixed(after_ns: u64) -> Result<Self, ConfigError> {
        if after_ns == 0 || after_ns > MAX_DURATION_NS {
            return Err(ConfigError::Duration);
        }
        Ok(Self { min_ns: after_ns, max_ns: after_ns, quantile_ppb: 0 })
    }

    /// A quantile, in billionths, held between two bounds. It starts at `max_ns`.
    pub const fn quantile(
        quantile_ppb: u32,
        min_ns: u64,
        max_ns: u64,
    ) -> Result<Self, ConfigError> {
        if quantile_ppb == 0 || quantile_ppb >= WHOLE_PPB {
            return Err(ConfigError::Threshold);
        }
        match Self::fixed(max_ns) {
            Ok(_) if min_ns <= max_ns => {
                Ok(Self { min_ns, max_ns, quantile_ppb: quantile_ppb as u64 })
            }
            _ => Err(ConfigError::Duration),
        }
    }

    pub(crate) const fn adapts(&self) -> bool {
        self.quantile_ppb != 0
    }

    pub(crate) fn current_ns(&self, [estimate_ns, _]: &TimeoutWords) -> u64 {
        match estimate_ns.load(Relaxed) {
            0 => self.max_ns,
            estimate_ns => estimate_ns.max(self.min_ns).min(self.max_ns),
        }
    }

    /// Learns from a call that ended.
    pub(crate) fn observe(
        &self,
        words: &TimeoutWords,
        bins: &[Word],
        outcome: Outcome,
        now_ns: u64,
        elapsed_ns: u64,
    ) {
        let sample_ns = match outcome {
            Outcome::Success => elapsed_ns,
            // It would have taken longer than it was given. Counting it at its cut-off, or not at
            // all, would let each timeout make the next one shorter.
            Outcome::Timeout => self.current_ns(words).saturating_mul(2),
            // Errors are often instant, and say nothing of how long an answer takes.
            Outcome::Failure | Outcome::Neutral => return,
        };
        if let Some(bin) = bins.get(bin_of(sample_ns)) {
            bin.fetch_add(1, Relaxed);
        }
        let [estimate_ns, due_ns] = words;
        if win_period(due_ns, now_ns, SECOND_NS).is_some() {
            self.estimate(estimate_ns, bins);
        }
    }

    fn estimate(&self, estimate_ns: &Word, bins: &[Word]) {
        let counts = bins.iter().map(|bin| bin.load(Relaxed));
        let samples = counts.clone().fold(0, u64::saturating_add);
        let tail_ppb = u64::from(WHOLE_PPB).saturating_sub(self.quantile_ppb).max(1);
        let needed = (u64::from(WHOLE_PPB) / tail_ppb).max(MIN_SAMPLES);
        if samples >= needed
            && let Some(bin) = quantile_bin(counts, self.quantile_ppb as u32)
        {
            estimate_ns.store(bin_start_ns(bin + 1), Relaxed);
        }
        // Old samples fade, but only while several remain beyond the quantile.
        if samples >= 16 * needed {
            for bin in bins {
                let _ =
                    bin.fetch_update(Relaxed, Relaxed, |count| (count != 0).then_some(count / 2));
            }
        }
    }
}
