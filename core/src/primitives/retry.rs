//! Whether to repeat a failed attempt, and after how long.

use crate::ConfigError;
use crate::arithmetic::{mix, mul_div, scale, times};
use crate::atomic::{Pair, Pairs, Word, zero_pairs, zero_words};
use crate::limits::{MAX_DURATION_NS, SECOND_NS, WHOLE_PPB};
use crate::primitives::tally::{Span, Stamping, Tally};
use crate::primitives::window::Window;

/// The heads of two windows: attempts, and the retries among them.
pub(crate) type BudgetWords = [Word; 6];
/// Ten buckets for each window.
pub(crate) const BUDGET_BUCKETS: usize = 20;
const BUDGET_SPAN: Span = Span { interval_ns: 10 * SECOND_NS, bucket_ns: SECOND_NS };

/// How long a Retry-After is obeyed where the backoff's cap is only a default.
const LONGEST_RETRY_AFTER_NS: u64 = 60 * SECOND_NS;

const HAS_JITTER: u64 = 1;
const HAS_DEFAULT_CAP: u64 = 2;

/// Pauses that double up to a cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    /// The pause after the first attempt.
    pub base_ns: u64,
    /// Where the doubling stops.
    pub max_ns: u64,
}

impl Backoff {
    /// The pause after attempt number `attempt`, counted from 1.
    pub const fn delay_ns(self, attempt: u32) -> u64 {
        let factor = match 1_u64.checked_shl(attempt.saturating_sub(1)) {
            Some(factor) => factor,
            None => u64::MAX,
        };
        let delay_ns = times(self.base_ns, factor);
        if delay_ns < self.max_ns { delay_ns } else { self.max_ns }
    }

    /// A pause drawn evenly from zero up to [`delay_ns`](Self::delay_ns). Any `entropy` that
    /// differs between callers will do, such as a cycle counter.
    pub const fn jittered_ns(self, attempt: u32, entropy: u64) -> u64 {
        scale(self.delay_ns(attempt), mix(entropy, attempt as u64))
    }
}

/// A failed attempt that its caller is willing to repeat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RetryRequest {
    /// Attempts made so far.
    pub attempts: u32,
    /// The pause that the server asked for, or zero.
    pub retry_after_ns: u64,
    /// The time left until the caller's deadline.
    pub remaining_ns: Option<u64>,
    /// See [`Backoff::jittered_ns`].
    pub entropy: u64,
}

/// Why an attempt is not repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GiveUp {
    /// The attempts are used up, or no rule allows any more.
    Attempts,
    /// The pause would pass the caller's deadline, or the server asked for too long a one.
    Deadline,
    /// Retries already make up their share of the load.
    Budget,
}

record! {
    /// A retry rule's settings, checked.
    pub struct RetryPolicy[6] {
        attempts,
        base_ns,
        max_ns,
        flags,
        budget_ppb,
        min_retries,
    }
}

impl RetryPolicy {
    /// The usual budget: a retry for every five calls.
    pub const DEFAULT_BUDGET_PPB: u64 = 200_000_000;
    /// The retries in ten seconds that the usual budget allows whatever the traffic.
    pub const DEFAULT_MIN_RETRIES: u32 = 10;

    /// Up to `attempts` in all. See [`RetryBudget::new`] for the last two settings.
    pub const fn new(
        attempts: u32,
        backoff: Backoff,
        jitter: bool,
        budget_ppb: u64,
        min_retries: u32,
    ) -> Result<Self, ConfigError> {
        if attempts == 0 {
            return Err(ConfigError::Attempts);
        }
        if backoff.max_ns > MAX_DURATION_NS {
            return Err(ConfigError::Duration);
        }
        Ok(Self {
            attempts: attempts as u64,
            base_ns: backoff.base_ns,
            max_ns: backoff.max_ns,
            flags: if jitter { HAS_JITTER } else { 0 },
            budget_ppb,
            min_retries: min_retries as u64,
        })
    }

    /// Says that nobody chose the backoff's cap. A server's Retry-After that is longer is then obeyed,
    /// up to a minute, where it would otherwise end the retries.
    pub const fn with_default_cap(self) -> Self {
        Self { flags: self.flags | HAS_DEFAULT_CAP, ..self }
    }

    /// The pause before the next attempt. Only a retry that will happen draws on the budget.
    pub(crate) fn decide(
        &self,
        budget: Budget<'_>,
        now_ns: u64,
        request: RetryRequest,
    ) -> Result<u64, GiveUp> {
        if u64::from(request.attempts) >= self.attempts {
            return Err(GiveUp::Attempts);
        }
        let backoff = Backoff { base_ns: self.base_ns, max_ns: self.max_ns };
        let delay_ns = match self.flags & HAS_JITTER {
            0 => backoff.delay_ns(request.attempts),
            _ => backoff.jittered_ns(request.attempts, request.entropy),
        }
        .max(request.retry_after_ns);
        let too_late = request.remaining_ns.is_some_and(|remaining_ns| delay_ns >= remaining_ns);
        let is_obeyed = self.flags & HAS_DEFAULT_CAP != 0 && delay_ns <= LONGEST_RETRY_AFTER_NS;
        if too_late || delay_ns > self.max_ns && !is_obeyed {
            return Err(GiveUp::Deadline);
        }
        budget
            .withdraw(now_ns, self.budget_ppb, self.min_retries)
            .then_some(delay_ns)
            .ok_or(GiveUp::Budget)
    }
}

/// A retry budget over borrowed words.
#[derive(Clone, Copy)]
pub(crate) struct Budget<'a> {
    attempts: Tally<'a>,
    pub(crate) retries: Tally<'a>,
}

impl<'a> Budget<'a> {
    #[inline]
    pub(crate) fn new(words: &'a BudgetWords, buckets: &'a [Pair]) -> Option<Self> {
        let (attempt_buckets, retry_buckets) = buckets.split_at_checked(BUDGET_BUCKETS / 2)?;
        Some(Self {
            attempts: Tally::new(words.first_chunk()?, attempt_buckets, BUDGET_SPAN),
            retries: Tally::new(words.last_chunk()?, retry_buckets, BUDGET_SPAN),
        })
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(crate) fn deposit(&self, now_ns: u64) {
        self.attempts.record(now_ns, Stamping::BucketStart, 1);
    }

    fn withdraw(&self, now_ns: u64, budget_ppb: u64, min_retries: u64) -> bool {
        let calls = self.attempts.count(now_ns).saturating_sub(self.retries.count(now_ns));
        let limit = mul_div(calls, budget_ppb, WHOLE_PPB.into()).max(min_retries);
        Window {
            tally: self.retries,
            stamping: Stamping::RoundedUp(1),
            limit,
            #[cfg(feature = "hosted")]
            charges: None,
        }
        .take(now_ns, 1)
        .is_ok()
    }
}

/// A [`deposit`](Budget::deposit) that needs no bucket, or false and no change.
#[cfg(feature = "hosted")]
#[inline(always)]
pub(crate) fn try_deposit(attempts: &crate::primitives::tally::Head, now_ns: u64) -> bool {
    Tally::new(attempts, &[], BUDGET_SPAN).try_record(now_ns, Stamping::BucketStart, 1)
}

/// Holds retries to a share of the calls in the last ten seconds.
#[derive(Debug)]
pub struct RetryBudget {
    budget_ppb: u64,
    min_retries: u32,
    words: BudgetWords,
    buckets: Pairs<BUDGET_BUCKETS>,
}

impl RetryBudget {
    const_fn! {
        /// Allows `budget_ppb` billionths of a retry for each call, and `min_retries` in ten
        /// seconds however few the calls are.
        pub fn new(budget_ppb: u64, min_retries: u32) -> Self {
            Self { budget_ppb, min_retries, words: zero_words(), buckets: zero_pairs() }
        }
    }

    /// Counts an attempt, first or repeated.
    pub fn record_attempt(&self, now_ns: u64) {
        if let Some(budget) = Budget::new(&self.words, &self.buckets) {
            budget.deposit(now_ns);
        }
    }

    /// Takes one retry from the budget, if it has one.
    pub fn try_retry(&self, now_ns: u64) -> bool {
        Budget::new(&self.words, &self.buckets)
            .is_some_and(|budget| budget.withdraw(now_ns, self.budget_ppb, self.min_retries.into()))
    }
}
