//! Backoff and the retry budget.

use resilience_core::{Backoff, RetryBudget};

use crate::support::*;

const BACKOFF: Backoff = Backoff { base_ns: 2 * SECOND, max_ns: 30 * SECOND };

#[test]
fn backoff_doubles_up_to_its_cap_and_never_overflows() {
    assert_eq!([0, 1, 2, 3, 4].map(|attempt| BACKOFF.delay_ns(attempt) / SECOND), [2, 2, 4, 8, 16]);
    for attempt in [5, 64, 65, 1025, u32::MAX] {
        assert_eq!(BACKOFF.delay_ns(attempt), 30 * SECOND);
        assert!((0..100).all(|entropy| BACKOFF.jittered_ns(attempt, entropy) <= 30 * SECOND));
        assert_eq!(Backoff { base_ns: 0, max_ns: u64::MAX }.delay_ns(attempt), 0);
    }
}

#[test]
fn jitter_is_even_on_the_poorest_entropy() {
    for (attempt, stride) in [(1, 1), (2, 1000), (9, 1 << 32)] {
        let mut tenths = [0; 10];
        for caller in 0..10_000 {
            let pause = BACKOFF.jittered_ns(attempt, caller * stride);
            tenths[(pause * 10 / BACKOFF.delay_ns(attempt)) as usize] += 1;
        }
        assert!(tenths.iter().all(|count| (880..1120).contains(count)), "{tenths:?}");
    }
}

/// The retries made when every attempt of `calls` in a minute fails, with up to three for each.
fn retries_in_an_outage(budget: &RetryBudget, calls: u64) -> usize {
    let call = |now| {
        budget.record_attempt(now);
        (0..3).take_while(|_| budget.try_retry(now)).inspect(|_| budget.record_attempt(now)).count()
    };
    (0..calls).map(|at| call(at * 60 * SECOND / calls)).sum()
}

#[test]
fn an_outage_adds_only_the_budgets_share() {
    static BUDGET: RetryBudget = RetryBudget::new(200_000_000, 10);
    let retries = retries_in_an_outage(&BUDGET, 6000);
    assert!((1000..=1200).contains(&retries), "{retries}");
}

#[test]
fn light_traffic_has_the_floor() {
    assert_eq!(retries_in_an_outage(&RetryBudget::new(200_000_000, 10), 12), 36);
    assert_eq!(retries_in_an_outage(&RetryBudget::new(0, 0), 12), 0);
}

#[test]
fn old_calls_earn_no_retries() {
    let budget = RetryBudget::new(500_000_000, 1);
    (0..100).for_each(|_| budget.record_attempt(0));
    assert_eq!((0..100).filter(|_| budget.try_retry(10 * SECOND)).count(), 1);
}

#[test]
fn the_budget_holds_at_the_end_of_time() {
    let budget = RetryBudget::new(500_000_000, 0);
    (0..10).for_each(|_| budget.record_attempt(u64::MAX));
    let retry = |_: &u32| budget.try_retry(u64::MAX).then(|| budget.record_attempt(u64::MAX));
    assert_eq!((0..100).filter(|at| retry(at).is_some()).count(), 5);
}
