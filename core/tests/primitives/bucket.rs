//! The token bucket and the pacer.

use resilience_core::limits::MAX_DURATION_NS;
use resilience_core::{ConfigError, Denied, Pacer, Rate, TokenBucket, checked};

use crate::support::*;

/// GCRA in units of 1/count ns, in which nothing is rounded.
#[derive(Clone)]
pub struct ExactBucket {
    count: i128,
    interval: i128,
    burst: i128,
    full_at: i128,
}

impl ExactBucket {
    pub fn new(rate: Rate, burst: u64) -> Self {
        let (count, interval) = (rate.count.into(), rate.period_ns.into());
        Self { count, interval, burst: burst.into(), full_at: 0 }
    }

    fn full_after(&self, now: u64, cost: u32) -> i128 {
        self.full_at.max(i128::from(now) * self.count) + i128::from(cost) * self.interval
    }

    /// The wait for a turn, rounded up to a nanosecond.
    pub fn wait_ns(&self, now: u64, cost: u32) -> u64 {
        let ready = self.full_after(now, cost) - self.burst * self.interval;
        ((ready.max(0) as u128).div_ceil(self.count as u128) as u64).saturating_sub(now)
    }

    pub fn take(&mut self, now: u64, cost: u32) {
        self.full_at = self.full_after(now, cost);
    }

    /// Checks a verdict and then follows it, so that any bias adds up until it shows.
    pub fn check(&mut self, now: u64, cost: u32, max_wait: u64, verdict: Result<u64, Denied>) {
        let exact = self.wait_ns(now, cost);
        let least = Self { full_at: 0, ..self.clone() }.wait_ns(0, cost);
        match verdict.map_err(Denied::retry_after_ns) {
            Ok(wait) => {
                assert!(wait <= max_wait && wait.abs_diff(exact) <= 1, "{wait}, not {exact}");
                self.take(now, cost);
            }
            Err(Some(retry)) => {
                assert!(retry > 0 && (retry + max_wait).abs_diff(exact) <= 1, "{retry}, {exact}");
                assert!(least <= max_wait + 1, "a retry time for a cost that cannot fit");
            }
            Err(None) => assert!(least > 0 && least >= max_wait, "a cost that fits is refused"),
        }
    }
}

fn follows_the_model(
    random: &mut Random,
    (rate, burst, max_wait): (Rate, u64, u64),
    reserve: impl Fn(u64, u32) -> Result<u64, Denied>,
) {
    println!("{rate:?}, burst {burst}, wait {max_wait}");
    let mut model = ExactBucket::new(rate, burst);
    let mut stamps = Stamps::new(random, interval_ns(rate));
    for _ in 0..500 {
        let now = stamps.draw(random);
        let cost = if random.one_in(6) { random.up_to(burst + 2) as u32 } else { 1 };
        let verdict = reserve(now, cost);
        model.check(now, cost, max_wait, verdict);
        if let Some(retry) = verdict.err().and_then(Denied::retry_after_ns)
            && random.one_in(4)
        {
            assert_eq!(reserve(now + retry - 1, cost).unwrap_err().retry_after_ns(), Some(1));
            let verdict = reserve(now + retry, cost);
            assert!(verdict.is_ok(), "refused at its retry time");
            model.check(now + retry, cost, max_wait, verdict);
            stamps.latest = stamps.latest.max(now + retry);
        }
    }
}

#[test]
fn a_token_bucket_follows_the_exact_model() {
    for mut random in (0..400).map(Random) {
        let (rate, burst) = (random.rate(), random.magnitude(50));
        let bucket = TokenBucket::new(rate, burst).unwrap();
        follows_the_model(&mut random, (rate, burst, 0), |now, n| bucket.take(now, n).map(|()| 0));
    }
}

#[test]
fn a_pacer_follows_the_exact_model() {
    for mut random in (1000..1400).map(Random) {
        let (rate, burst) = (random.rate(), random.magnitude(8));
        let max_wait = random.up_to(10 * interval_ns(rate));
        let pacer = Pacer::new(rate, burst, max_wait).unwrap();
        follows_the_model(&mut random, (rate, burst, max_wait), |now, n| pacer.reserve(now, n));
    }
}

#[test]
fn a_queue_of_years_does_not_drift() {
    for mut random in (0..200).map(Random) {
        let rate = random.rate();
        let pacer = Pacer::new(rate, 1, u64::MAX).unwrap();
        let mut model = ExactBucket::new(rate, 1);
        let most = (10 * DAY / interval_ns(rate)).min(u32::MAX.into());
        for _ in 0..500 {
            let cost = random.up_to(most) as u32;
            model.check(YEAR, cost, MAX_DURATION_NS, pacer.reserve(YEAR, cost));
        }
    }
}

#[test]
fn a_call_that_cannot_wait_so_long_books_nothing() {
    static PACER: Pacer = checked!(Pacer::new(Rate::per_second(10), 1, SECOND));
    assert_eq!(PACER.reserve(0, 1), Ok(0));
    assert_eq!(PACER.reserve_within(0, 1, 30 * MS).unwrap_err().retry_after_ns(), Some(70 * MS));
    assert_eq!(PACER.reserve(0, 1), Ok(100 * MS));
}

#[test]
fn redis_cells_sequence_matches() {
    static BUCKET: TokenBucket = checked!(TokenBucket::new(Rate::per_second(1), 5));
    for (ms, cost, verdict, remaining, reset_ms) in [
        (0, 6, Err(None), 5, 0),
        (0, 1, Ok(()), 4, 1000),
        (0, 1, Ok(()), 3, 2000),
        (0, 1, Ok(()), 2, 3000),
        (0, 1, Ok(()), 1, 4000),
        (0, 1, Ok(()), 0, 5000),
        (0, 1, Err(Some(SECOND)), 0, 5000),
        (3000, 1, Ok(()), 2, 3000),
        (3100, 1, Ok(()), 1, 3900),
        (4000, 1, Ok(()), 1, 4000),
        (8000, 1, Ok(()), 4, 1000),
        (9500, 1, Ok(()), 4, 1000),
        (9500, 0, Ok(()), 4, 1000),
        (9500, 2, Ok(()), 2, 3000),
        (9500, 5, Err(Some(3 * SECOND)), 2, 3000),
    ] {
        assert_eq!(BUCKET.take(ms * MS, cost).map_err(Denied::retry_after_ns), verdict);
        let level = BUCKET.level(ms * MS);
        assert_eq!((level.remaining, level.reset_after_ns), (remaining, reset_ms * MS));
    }
}

#[test]
fn gos_sequence_matches() {
    let bucket = TokenBucket::new(Rate::per_second(10), 3).unwrap();
    let ticks = [0_u64, 0, 0, 0, 1, 2, 3, 4, 4, 4, 4, 9, 9];
    let costs = [2, 2, 1, 1, 4, 1, 1, 1, 1, 1, 1, 3, 0];
    let verdict = |(tick, cost)| if bucket.take(tick * 100 * MS, cost).is_ok() { 'Y' } else { 'N' };
    assert_eq!(ticks.into_iter().zip(costs).map(verdict).collect::<String>(), "YNYNNYYYYNNYY");
}

fn passes(bucket: &TokenBucket, stamps: impl IntoIterator<Item = u64>) -> usize {
    stamps.into_iter().filter(|now| bucket.take(*now, 1).is_ok()).count()
}

#[test]
fn the_interval_is_not_rounded() {
    for (count, period) in [(1500, SECOND), (80_000, SECOND), (1, 5 * SECOND)] {
        let pacer = Pacer::new(Rate::new(count, period), 1, u64::MAX).unwrap();
        let waits: Vec<_> = (0..=count).map(|_| pacer.reserve(0, 1).unwrap()).collect();
        assert_eq!(waits.last(), Some(&period));
    }
}

#[test]
fn idling_refills_to_the_burst_and_no_further() {
    let bucket = TokenBucket::new(Rate::per_second(1_000_000), 1000).unwrap();
    bucket.take(0, 1000).unwrap();
    assert_eq!(passes(&bucket, [DAY / 2; 1001]), 1000);
}

#[test]
fn polling_keeps_partial_tokens() {
    let bucket = TokenBucket::new(Rate::per_second(10), 10).unwrap();
    bucket.take(0, 10).unwrap();
    assert_eq!(passes(&bucket, (1..=1000).map(|ms| ms * MS)), 10);
}

#[test]
fn a_stale_stamp_creates_no_tokens() {
    let bucket = TokenBucket::new(Rate::per_second(10), 1).unwrap();
    assert_eq!(passes(&bucket, [1000 * MS, 900 * MS].repeat(50)), 1);
}

#[test]
fn a_clock_that_steps_back_creates_no_tokens() {
    let bucket = TokenBucket::new(Rate::per_second(10), 10).unwrap();
    bucket.take(3600 * SECOND, 1).unwrap();
    let early = passes(&bucket, [3595 * SECOND; 10]);
    assert_eq!(early + passes(&bucket, [3600 * SECOND; 10]), 9);
}

#[test]
fn settings_out_of_range_are_errors() {
    for (rate, burst, error) in [
        (Rate::per_second(0), 0, ConfigError::Rate),
        (Rate::new(1, 0), 1, ConfigError::Rate),
        (Rate::per_second(SECOND + 1), 1, ConfigError::Rate),
        (Rate::new(u64::MAX, u64::MAX), 1, ConfigError::Rate),
        (Rate::per_second(1), 0, ConfigError::Burst),
        (Rate::per_second(1), u64::MAX, ConfigError::Burst),
    ] {
        assert_eq!(TokenBucket::new(rate, burst).unwrap_err(), error);
    }
}

#[test]
fn the_limit_holds_at_the_end_of_time() {
    let slowest = Rate::new(1, MAX_DURATION_NS);
    for rate in [slowest, Rate::new(7, DAY), Rate::per_second(670_000_000)] {
        let (bucket, pacer) = (TokenBucket::new(rate, 1), Pacer::new(rate, 1, u64::MAX));
        let (bucket, pacer) = (bucket.unwrap(), pacer.unwrap());
        for now in EXTREME_TIMES {
            assert_eq!(bucket.take(now, u32::MAX).unwrap_err().retry_after_ns(), None);
            assert!(pacer.reserve(now, u32::MAX).unwrap_or(0) <= MAX_DURATION_NS);
        }
        assert_eq!(passes(&bucket, [u64::MAX; 5]), 1);
        let level = bucket.level(u64::MAX);
        assert!(level.remaining == 0 && level.reset_after_ns.abs_diff(interval_ns(rate)) <= 1);
    }
}
