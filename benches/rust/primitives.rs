//! Each primitive alone, beside the quickest crate of its kind.

use governor::RateLimiter;
use resilience::primitives::{
    Breaker, BreakerConfig, KeyedBucket, Outcome, Pair, Rate, SlidingWindow, TokenBucket, Trip,
};
use resilience::{coarse_now_ns, now_ns};

use crate::stack::{quota, recloser};
use crate::table::{Table, calling};
use crate::{EVERYDAY, HUGE, fails, scatter};

pub fn limiters(table: &mut Table, threads: u64) {
    for (case, rate) in [("admitting", HUGE), ("refusing", EVERYDAY)] {
        let governor = RateLimiter::direct(quota(rate));
        let peer = || ("governor", calling(|_| governor.check().is_ok()));
        let bucket = TokenBucket::new(rate, rate.count).unwrap();
        let ours = calling(|_| bucket.take(now_ns(), 1).is_ok());
        table.compare((&format!("token bucket, {case}"), threads), ours, peer(), 2.0, 1);
        let window = SlidingWindow::new(rate).unwrap();
        let ours = calling(|_| window.take(now_ns(), 1).is_ok());
        table.compare((&format!("sliding window, {case}"), threads), ours, peer(), 2.0, 1);
    }
}

pub fn breaker(table: &mut Table, threads: u64) {
    let (breaker, recloser) =
        (Breaker::new(BreakerConfig::new(Trip::ErrorRatio(500_000_000))).unwrap(), recloser());
    let ours = calling(|number| {
        let outcome = if fails(number) { Outcome::Failure } else { Outcome::Success };
        breaker.report(breaker.admit_with(coarse_now_ns).unwrap(), outcome, coarse_now_ns(), 0)
    });
    let peer =
        calling(|number| recloser.call(|| if fails(number) { Err(()) } else { Ok(()) }).is_ok());
    table.compare(("breaker", threads), ours, ("recloser", peer), 2.0, 0);
}

pub fn keyed(table: &mut Table, threads: u64) {
    for (keys, shown) in [(3000, "3,000"), (1_000_000, "1,000,000")] {
        let case = format!("keyed bucket, {shown} text keys");
        if !table.wants(&case, threads) {
            continue;
        }
        let names: Vec<String> = (0..keys).map(|number| format!("customer-{number:06}")).collect();
        let (name, rate) = (|number| &names[scatter(number, keys) as usize], Rate::per_minute(100));
        let entries: Vec<Pair> = (0..2 * keys).map(|_| Pair::default()).collect();
        let bucket = KeyedBucket::with_storage(rate, rate.count, 1, entries).unwrap();
        let governor = RateLimiter::keyed(quota(rate));
        for name in &names {
            _ = (bucket.take(name.as_str(), now_ns(), 1), governor.check_key(name));
        }
        let ours = calling(|number| bucket.take(name(number).as_str(), now_ns(), 1).is_ok());
        let peer = calling(|number| governor.check_key(name(number)).is_ok());
        table.compare((&case, threads), ours, ("governor", peer), 2.0, 1);
    }
}
