//! What opens a breaker, and for how long.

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
    /// How far back it looks. Zero means 10 s, and that `min_calls` bad calls in a row also open a
    /// ratio breaker, however slowly they come.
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
            window_ns: 0,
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
const HAS_SPARE_PAIR: Field = Field::new(27, 1);
const DEFAULT_WINDOW_NS: u64 = 10 * SECOND_NS;
const NEVER_SLOW: u64 = u64::MAX;

/// The good calls in a sum of samples. It wraps.
pub(super) const fn good_in(samples: u64) -> u32 {
    (CALLS.get(samples) as u32).wrapping_sub(BAD.get(samples) as u32)
}

/// The bad calls in a sum of samples. It wraps.
pub(super) const fn bad_in(samples: u64) -> u64 {
    BAD.get(samples)
}

/// Whether a window must shed calls before its count wraps.
#[inline(always)]
pub(super) const fn is_full(samples: u64) -> bool {
    CALLS.get(samples) >> 31 != 0
}

/// Whether a sum is at least half of a full window.
pub(super) const fn is_half_full(samples: u64) -> bool {
    CALLS.get(samples) >> 30 != 0
}

/// The sum half way between two, in its good calls and in its bad ones.
pub(super) const fn midway(less: u64, more: u64) -> u64 {
    let between = more.wrapping_sub(less);
    less.wrapping_add(CALLS.put(CALLS.get(between) / 2) | BAD.put(BAD.get(between) / 2))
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
        let window_ns = if config.window_ns == 0 { DEFAULT_WINDOW_NS } else { config.window_ns };
        let (bucket_ns, buckets, min_calls) = match (config.trip, bucket_ns(window_ns, buckets)) {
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
                | COUNTS_RUNS.put((is_ratio && config.window_ns == 0) as u64)
                | IS_STRICT.put(config.strict as u64),
            open_for_ns: config.open_for_ns,
            probe_timeout_ns: config.probe_timeout_ns,
        })
    }

    /// Keeps the start of a run in a pair of its own, and not in the last bucket's. A rule that a
    /// reload may change needs that: storage of the same size is kept, and must mean the same.
    #[cfg(feature = "hosted")]
    pub const fn reloadable(self) -> Self {
        Self { shape: self.shape | HAS_SPARE_PAIR.put(COUNTS_RUNS.get(self.shape)), ..self }
    }

    /// The same settings, for a breaker that has no buckets and so counts errors in a row. The compiler
    /// can then drop the code of every other kind.
    #[inline(always)]
    pub(super) const fn consecutive(self) -> Self {
        let shape = self.shape & (PROBES.put(u64::MAX) | IS_STRICT.put(1));
        Self {
            slow_after_ns: NEVER_SLOW,
            thresholds: THRESHOLD.get(self.thresholds),
            shape,
            ..self
        }
    }

    #[inline(always)]
    pub(super) const fn counts_runs(&self) -> bool {
        COUNTS_RUNS.get(self.shape) != 0
    }

    /// The pairs of storage that it needs.
    #[inline(always)]
    pub(crate) const fn pairs(&self) -> usize {
        self.buckets() + HAS_SPARE_PAIR.index(self.shape)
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

    /// Whether a window has its `min_calls`, and is not [full](is_full).
    #[inline(always)]
    pub(super) const fn is_past_min_calls(&self, samples: u64) -> bool {
        (samples as u32).cast_signed() as i64 >= MIN_CALLS.get(self.thresholds).cast_signed()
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
