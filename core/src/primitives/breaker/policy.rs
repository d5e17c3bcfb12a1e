//! What opens a breaker, and for how long.

use super::IS_WIDE;
use crate::ConfigError;
use crate::arithmetic::Field;
use crate::limits::{MAX_PROBES, SECOND_NS, WHOLE_PPB, is_duration};
use crate::primitives::window::bucket_ns;

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It worked.
    Success,
    /// It failed.
    Failure,
    /// It was cancelled, or its error says nothing of the dependency.
    Neutral,
    /// It ran out of time, which counts as both failed and slow.
    Timeout,
}

/// What opens a breaker. Ratios are in billionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trip {
    /// This share of the window's calls failed.
    ErrorRatio(u32),
    /// This many of the window's calls failed.
    ErrorCount(u32),
    /// This many calls in a row failed. It needs no window and no minimum of calls.
    ConsecutiveErrors(u32),
    /// This share of the window's calls were slow, whether or not they failed.
    SlowRatio {
        /// The share.
        ratio_ppb: u32,
        /// A call that takes longer than this is slow.
        slow_after_ns: u64,
    },
}

/// A breaker's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BreakerConfig {
    /// What opens it.
    pub trip: Trip,
    /// Open above the threshold, not at it.
    pub strict: bool,
    /// Calls that the window must hold before it can open.
    pub min_calls: u32,
    /// How far back it looks.
    pub window_ns: u64,
    /// How long it stays open before it probes.
    pub open_for_ns: u64,
    /// Calls admitted while half-open. All must succeed.
    pub probes: u32,
    /// When probes that have not reported give up their places.
    pub probe_timeout_ns: u64,
}

impl BreakerConfig {
    /// The defaults: a 10 s window, 20 calls before a ratio counts, 5 s open, and one probe that
    /// has 30 s to report.
    pub const fn new(trip: Trip) -> Self {
        Self {
            trip,
            strict: false,
            min_calls: match trip {
                Trip::ErrorRatio(_) | Trip::SlowRatio { .. } => 20,
                Trip::ErrorCount(_) | Trip::ConsecutiveErrors(_) => 1,
            },
            window_ns: 10 * SECOND_NS,
            open_for_ns: 5 * SECOND_NS,
            probes: 1,
            probe_timeout_ns: 30 * SECOND_NS,
        }
    }
}

/// A sample, and any sum of samples: the calls, and the bad ones among them.
const CALLS: Field = Field::new(0, 32);
const BAD: Field = Field::new(32, 32);
pub(super) const GOOD_SAMPLE: u64 = CALLS.put(1);
pub(super) const BAD_SAMPLE: u64 = CALLS.put(1) | BAD.put(1);

const THRESHOLD: Field = Field::new(0, 32);
const MIN_CALLS: Field = Field::new(32, 32);

const PROBES: Field = Field::new(0, 8);
const BUCKETS: Field = Field::new(8, 16);
const IS_RATIO: Field = Field::new(24, 1);
const IS_STRICT: Field = Field::new(25, 1);
const COUNTS_RUNS: Field = Field::new(26, 1);
const NEVER_SLOW: u64 = u64::MAX;

/// The good calls in a sum of samples. It wraps.
pub(super) const fn good_in(samples: u64) -> u32 {
    (CALLS.get(samples) as u32).wrapping_sub(BAD.get(samples) as u32)
}

/// The bad calls in a sum of samples. It wraps.
pub(super) const fn bad_in(samples: u64) -> u64 {
    BAD.get(samples)
}

record! {
    /// A breaker's settings, checked and packed.
    pub struct BreakerPolicy[6] {
        bucket_ns,
        slow_after_ns,
        thresholds,
        shape,
        open_for_ns,
        probe_timeout_ns,
    }
}

impl BreakerPolicy {
    /// Checks `config` for a window of `buckets` parts.
    #[inline(always)]
    pub const fn new(config: BreakerConfig, buckets: usize) -> Result<Self, ConfigError> {
        let (threshold, is_ratio, slow_after_ns) = match config.trip {
            Trip::ErrorRatio(ratio_ppb) => (ratio_ppb, true, NEVER_SLOW),
            Trip::ErrorCount(count) | Trip::ConsecutiveErrors(count) => (count, false, NEVER_SLOW),
            Trip::SlowRatio { ratio_ppb, slow_after_ns } => (ratio_ppb, true, slow_after_ns),
        };
        let always = threshold == 0 && !config.strict;
        if always || is_ratio && threshold > WHOLE_PPB - config.strict as u32 {
            return Err(ConfigError::Threshold);
        }
        if config.probes == 0 || config.probes > MAX_PROBES {
            return Err(ConfigError::Probes);
        }
        if !is_duration(config.open_for_ns) || !is_duration(config.probe_timeout_ns) {
            return Err(ConfigError::Duration);
        }
        let (bucket_ns, buckets, min_calls) =
            match (config.trip, bucket_ns(config.window_ns, buckets)) {
                (Trip::ConsecutiveErrors(_), _) => (u64::MAX, 0, 0),
                (_, Ok(bucket_ns)) => (bucket_ns, buckets, config.min_calls),
                (_, Err(error)) => return Err(error),
            };
        Ok(Self {
            bucket_ns,
            slow_after_ns,
            thresholds: THRESHOLD.put(threshold as u64) | MIN_CALLS.put(min_calls as u64),
            shape: PROBES.put(config.probes as u64)
                | BUCKETS.put(buckets as u64)
                | IS_RATIO.put(is_ratio as u64)
                | IS_STRICT.put(config.strict as u64),
            open_for_ns: config.open_for_ns,
            probe_timeout_ns: config.probe_timeout_ns,
        })
    }

    /// Lets `min_calls` bad calls in a row open a ratio breaker, however slowly they come. It takes
    /// one more pair of storage. Other breakers stay as they are.
    pub const fn counting_runs(self) -> Self {
        Self { shape: self.shape | COUNTS_RUNS.put(IS_RATIO.get(self.shape)), ..self }
    }

    #[inline(always)]
    pub(super) const fn counts_runs(&self) -> bool {
        IS_WIDE && COUNTS_RUNS.get(self.shape) != 0
    }

    /// The pairs of storage that it needs.
    #[inline(always)]
    pub const fn pairs(&self) -> usize {
        self.buckets() + self.counts_runs() as usize
    }

    pub(super) const fn probes(&self) -> u64 {
        PROBES.get(self.shape)
    }

    /// Zero for a breaker that counts errors in a row.
    #[inline(always)]
    pub(crate) const fn buckets(&self) -> usize {
        BUCKETS.index(self.shape)
    }

    /// Whether a call counts against the dependency. `None` if it does not count at all.
    #[inline(always)]
    pub(super) const fn is_bad(&self, outcome: Outcome, elapsed_ns: u64) -> Option<bool> {
        match outcome {
            Outcome::Neutral => None,
            Outcome::Timeout => Some(true),
            Outcome::Failure if self.slow_after_ns == NEVER_SLOW => Some(true),
            Outcome::Failure | Outcome::Success => Some(elapsed_ns > self.slow_after_ns),
        }
    }

    #[inline(always)]
    pub(super) const fn has_min_calls(&self, samples: u64) -> bool {
        CALLS.get(samples) >= MIN_CALLS.get(self.thresholds)
    }

    #[inline(always)]
    pub(super) const fn has_bad(samples: u64) -> bool {
        BAD.get(samples) != 0
    }

    #[inline(always)]
    pub(super) const fn trips(&self, samples: u64) -> bool {
        let (calls, bad) = (CALLS.get(samples), BAD.get(samples));
        if bad == 0 || calls < MIN_CALLS.get(self.thresholds) {
            return false;
        }
        let threshold = THRESHOLD.get(self.thresholds);
        let (measured, bound) = match IS_RATIO.get(self.shape) {
            0 => (bad, threshold),
            _ => (bad * WHOLE_PPB as u64, threshold * calls),
        };
        measured >= bound + IS_STRICT.get(self.shape)
    }
}
