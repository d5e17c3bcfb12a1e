//! Each primitive alone.

use failsafe::CircuitBreaker;
use governor::RateLimiter;
use resilience::primitives::{
    Breaker, BreakerConfig, Bulkhead, KeyedBucket, Pacer, Pair, Rate, SlidingWindow, TokenBucket,
    Trip, WarmUp, Warming,
};
use resilience::{Call, Capacities, Options, Outcome, RuleSet, coarse_now_ns, now_ns};

use crate::table::Table;
use crate::{EVERYDAY, HOURLY, HUGE, SEATS, fails, peers, scatter};

pub fn limiters(table: &mut Table, threads: u64) {
    let floor = table.time("clock", threads, |_| now_ns());
    let admit_goal = if threads == 1 { 1.0 } else { 2.0 };
    for (case, rate, goal) in [
        ("admit", HUGE, admit_goal),
        ("1,000/s", EVERYDAY, 1.0),
        ("refuse, long wait", HOURLY, 2.0),
    ] {
        let governor = peers::governor(rate);
        let peer = (
            "governor",
            table.time(&format!("governor, {case}"), threads, |_| governor.check().is_ok()),
        );
        let mut row = |kind: &str, goal, time: &dyn Fn(&mut Table, &str) -> _| {
            let case = format!("{kind}, {case}");
            let ours = time(table, &case);
            table.compare(&case, ours, peer, goal, floor);
        };
        let bucket = TokenBucket::new(rate, rate.count).unwrap();
        row("token bucket", Some(goal), &|table, name| {
            table.time(name, threads, |_| bucket.take(now_ns(), 1).is_ok())
        });
        if threads > 2 {
            continue;
        }
        let window = SlidingWindow::new(rate).unwrap();
        row("sliding window", None, &|table, name| {
            table.time(name, threads, |_| window.take(now_ns(), 1).is_ok())
        });
        if rate == HUGE {
            let pacer = Pacer::new(rate, 1, 1_000_000_000).unwrap();
            row("pacer", None, &|table, name| {
                table.time(name, threads, |_| pacer.reserve(now_ns(), 1).is_ok())
            });
            let warming = Warming::new(
                TokenBucket::new(rate, rate.count).unwrap(),
                WarmUp::new(10_000_000_000, 3).unwrap(),
            );
            row("cold token bucket", None, &|table, name| {
                table.time(name, threads, |_| warming.take(now_ns(), 1).is_ok())
            });
        }
    }
    if threads > 1 {
        let (bucket, governor) =
            (TokenBucket::new(HUGE, HUGE.count).unwrap(), peers::governor(HUGE));
        let (ours, peer) = (
            table.tail(threads, |_| bucket.take(now_ns(), 1)),
            table.tail(threads, |_| governor.check()),
        );
        table.compare("token bucket, admit, p99.9", ours, ("governor", peer), Some(1.0), None);
    }
    let (bulkhead, semaphore) = (Bulkhead::new(SEATS).unwrap(), peers::Semaphore::new(SEATS));
    let ours = table.time("bulkhead", threads, |_| bulkhead.enter().is_some());
    let peer = table.time("semaphore", threads, |_| semaphore.run(|| ()));
    table.compare("bulkhead", ours, ("atomic semaphore", peer), None, None);
}

pub fn breaker(table: &mut Table, threads: u64) {
    let floor = table.time("coarse clock", threads, |_| coarse_now_ns());
    let goal = Some(if threads == 1 { 2.0 } else { 8.0 });
    for (case, has_failures) in [("breaker, all succeed", false), ("breaker, 10% fail", true)] {
        let breaker = Breaker::new(BreakerConfig::new(Trip::ErrorRatio(500_000_000))).unwrap();
        let (recloser, failsafe) = (peers::recloser(), peers::failsafe());
        let result = |number| if has_failures && fails(number) { Err(()) } else { Ok(()) };
        let ours = |number| {
            let ticket = breaker.admit_with(coarse_now_ns).unwrap();
            breaker.report(
                ticket,
                result(number).map_or(Outcome::Failure, |()| Outcome::Success),
                coarse_now_ns(),
                0,
            )
        };
        let theirs = |number| recloser.call(|| result(number)).is_ok();
        let timing = table.time(case, threads, ours);
        let peer = table.time(&format!("recloser, {case}"), threads, theirs);
        table.compare(case, timing, ("recloser", peer), goal, floor);
        if !has_failures {
            let peer =
                table.time("failsafe", threads, |number| failsafe.call(|| result(number)).is_ok());
            table.compare(case, timing, ("failsafe", peer), None, floor);
        } else if threads > 1 {
            let (ours, peer) = (table.tail(threads, ours), table.tail(threads, theirs));
            table.compare("breaker, 10% fail, p99.9", ours, ("recloser", peer), Some(1.0), None);
        }
    }
}

/// Keys are picked at random, so the busiest are refused and the rest admitted.
pub fn keyed(table: &mut Table, threads: u64) {
    let floor = table.time("clock, beside keys", threads, |_| now_ns());
    let rate = Rate::per_second(1000);
    for (case, keys) in [("100 keys", 100), ("10,000 keys", 10_000), ("1,000,000 keys", 1_000_000)]
    {
        let governor = RateLimiter::keyed(peers::quota(rate));
        let entries: Vec<Pair> = (0..2 * keys.max(65_536)).map(|_| Pair::default()).collect();
        let keyed = KeyedBucket::with_storage(rate, rate.count, now_ns(), entries).unwrap();
        let rules =
            RuleSet::from_text("[[limit]]\nresource = 'keyed'\nrate = '1000/s'\nper = 'key'")
                .unwrap();
        let capacities = Capacities { keys: keys.max(65_536) as u32, ..Capacities::default() };
        let guard = Options::new()
            .rules(rules)
            .capacities(capacities)
            .open()
            .unwrap()
            .guard("keyed")
            .unwrap();
        // Growing its map is not part of governor's steady cost.
        (0..keys).for_each(|key| {
            _ = (
                governor.check_key(&key),
                keyed.take(key, now_ns(), 1),
                guard.allow_with(&Call::new().key(key)),
            )
        });

        let peer = (
            "governor",
            table.time(&format!("governor, {case}"), threads, |number| {
                governor.check_key(&scatter(number, keys)).is_ok()
            }),
        );
        let case = format!("keyed limit, {case}");
        let ours = table
            .time(&case, threads, |number| keyed.take(scatter(number, keys), now_ns(), 1).is_ok());
        table.compare(&case, ours, peer, Some(2.0), floor);
        let case = format!("{case}, by rule, with statistics");
        let ours = table.time(&case, threads, |number| {
            guard.allow_with(&Call::new().key(scatter(number, keys))).is_ok()
        });
        table.compare(&case, ours, peer, None, floor);
    }
}
