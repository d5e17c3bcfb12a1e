//! Warm-up on each of the three limits.

use resilience_core::engine::{Action, Alone, Call, EnterError, StepSpec};
use resilience_core::{
    ConfigError, Denied, Outcome, Pacer, Rate, SlidingWindow, TokenBucket, WarmUp, Warming,
    WindowPolicy, checked,
};

use crate::bucket::ExactBucket;
use crate::support::*;
use crate::window::Log;

const HUNDRED: Rate = Rate::per_second(100);
const TEN_SECONDS: WarmUp = checked!(WarmUp::new(10 * SECOND, 3));

fn pacer(rate: Rate, curve: WarmUp) -> Warming<Pacer> {
    Warming::new(Pacer::new(rate, 1, u64::MAX).unwrap(), curve)
}

/// The waits of a caller that sleeps for each turn and then asks again.
fn waits(pacer: &Warming<Pacer>, now: &mut u64, calls: usize) -> Vec<u64> {
    let mut call = || pacer.reserve(*now, 1).inspect(|wait| *now += wait).unwrap();
    (0..calls).map(|_| call()).collect()
}

#[test]
fn guavas_case_a_matches() {
    static PACER: Warming<Pacer> = Warming::new(
        checked!(Pacer::new(Rate::per_second(2), 1, u64::MAX)),
        checked!(WarmUp::new(4 * SECOND, 3)),
    );
    let expected = [0, 1375, 1125, 875, 625, 500, 500, 500].map(|ms| ms * MS);
    let mut now = 0;
    assert_eq!(waits(&PACER, &mut now, 8), expected);
    now += 4500 * MS;
    assert_eq!(waits(&PACER, &mut now, 8), expected);
}

#[test]
fn sentinels_counts_for_each_second_are_followed() {
    static WINDOW: Warming<SlidingWindow> =
        Warming::new(checked!(SlidingWindow::new(HUNDRED)), TEN_SECONDS);
    let expected = [33, 34, 36, 38, 41, 44, 47, 52, 58, 68, 83, 100];
    let second = |at| (0..1000).filter(|ms| WINDOW.take(at * SECOND + ms * MS, 1).is_ok()).count();
    let counts: Vec<_> = (100..112).map(second).collect();
    for (ours, theirs) in counts.iter().zip(expected) {
        assert!(ours.abs_diff(theirs) * 4 <= theirs, "{counts:?}");
    }
    let (ours, theirs) = (counts.iter().sum::<usize>(), expected.iter().sum::<usize>());
    assert!(ours.abs_diff(theirs) * 10 <= theirs, "{counts:?}");
    assert_eq!([112, 113, 114].map(second)[2], 100);
}

#[test]
fn a_saturated_pacer_follows_the_exact_curve() {
    for mut random in (0..200).map(Random) {
        let (interval, factor) = (random.magnitude(DAY / 100), 2 + random.up_to(8));
        // The warmth at which the curve ends is 2 x period / (1 + factor).
        let ramp = 2 * (interval * random.magnitude(400) + random.up_to(interval)).max(MS);
        let curve = WarmUp::new(ramp / 2 * (1 + factor), factor as u32).unwrap();
        let pacer = pacer(Rate::new(1, interval), curve);
        let mut now = YEAR;
        for call in 0..1000 {
            waits(&pacer, &mut now, 1);
            let (ramp, left) = (u128::from(ramp), u128::from(ramp.saturating_sub(call * interval)));
            let area = (u128::from(factor - 1) * (ramp * ramp - left * left)).div_ceil(2 * ramp);
            let exact = YEAR + call * interval + area as u64;
            assert!(now.abs_diff(exact) <= 1, "call {call} of {interval} ns: {now}, not {exact}");
        }
    }
}

/// Runs random traffic, checks each retry time, and passes on each admission.
fn drive(
    random: &mut Random,
    (step, most): (u64, u64),
    take: impl Fn(u64, u32) -> Result<u64, Denied>,
    mut admitted: impl FnMut(u64, u32),
) {
    let mut stamps = Stamps::new(random, step);
    for _ in 0..300 {
        let (now, cost) = (stamps.draw(random), random.magnitude(most.min(1 << 31)) as u32);
        match take(now, cost).map_err(|denied| denied.retry_after_ns().unwrap()) {
            Ok(wait) => admitted(now + wait, cost),
            Err(retry) if random.one_in(3) => {
                assert!(take(now + retry - 1, cost).is_err(), "admitted before its retry time");
                let wait = take(now + retry, cost).expect("refused at its retry time");
                admitted(now + retry + wait, cost);
                stamps.latest = stamps.latest.max(now + retry);
            }
            Err(_) => {}
        }
    }
}

fn curve(random: &mut Random, step: u64) -> WarmUp {
    WarmUp::new(MS.max(step * random.magnitude(200)), random.pick(&[2, 3, 3, 10])).unwrap()
}

#[test]
fn a_warming_bucket_or_pacer_never_outruns_the_plain_one() {
    for mut random in (0..300).map(Random) {
        let (rate, burst) = (random.rate(), random.magnitude(8));
        let (step, paced) = (interval_ns(rate), random.one_in(2));
        let curve = curve(&mut random, step);
        let bucket = Warming::new(TokenBucket::new(rate, burst).unwrap(), curve);
        let pacer = Warming::new(Pacer::new(rate, burst, 5 * step).unwrap(), curve);
        let take =
            |now, n| if paced { pacer.reserve(now, n) } else { bucket.take(now, n).map(|()| 0) };
        let mut model = ExactBucket::new(rate, burst);
        let mut latest = 0;
        drive(&mut random, (step, burst), take, |start, cost| {
            latest = start.max(latest);
            assert!(model.wait_ns(latest, cost) <= 1, "{rate:?}");
            model.take(latest, cost);
        });
    }
}

#[test]
fn a_warming_window_is_never_over_and_tells_when_to_retry() {
    for mut random in (0..200).map(Random) {
        let rate = random.rate();
        let step = rate.period_ns / rate.count.min(30);
        let window = Warming::new(SlidingWindow::new(rate).unwrap(), curve(&mut random, step));
        let mut log = Log::new(rate, 20);
        let take = |now, cost| window.take(now, cost).map(|()| 0);
        drive(&mut random, (step, rate.count), take, |now, cost| log.admit(now, cost));
    }
}

#[test]
fn the_engines_warming_window_gives_the_same_verdicts_and_retry_times() {
    for mut random in (0..30).map(Random) {
        let (memory, action) =
            (engine_memory(), Action::Window(WindowPolicy::new(HUNDRED, 20).unwrap()));
        let engine =
            engine_of(&memory, StepSpec { warm_up: Some(TEN_SECONDS), ..StepSpec::new(1, action) });
        let window = Warming::new(SlidingWindow::new(HUNDRED).unwrap(), TEN_SECONDS);
        let mut stamps = Stamps::new(&mut random, 50 * MS);
        for _ in 0..300 {
            let (now, cost) = (stamps.draw(&mut random), random.magnitude(30) as u32);
            let verdict = match engine.enter(RESOURCE, &Call::new().cost(cost), now, &Alone) {
                Ok(admission) => {
                    Ok(engine.exit(admission.permit, Outcome::Success, now, &Alone).is_ok())
                }
                Err(EnterError::Refused(refusal)) => Err(refusal.retry_after_ns()),
                Err(error) => panic!("{error}"),
            };
            assert_eq!(
                verdict,
                window.take(now, cost).map(|()| true).map_err(Denied::retry_after_ns)
            );
        }
    }
}

/// The interval of a warm 100/s pacer after `seconds` with `per_second` calls in each.
fn interval_after(seconds: u64, per_second: u64) -> u64 {
    let (pacer, mut now) = (pacer(HUNDRED, TEN_SECONDS), 0);
    assert_eq!(waits(&pacer, &mut now, 700)[699], 10 * MS);
    for call in 1..=seconds * per_second {
        pacer.reserve(now + call * SECOND / per_second, 1).unwrap();
    }
    now += seconds * SECOND;
    waits(&pacer, &mut now, 3)[2]
}

#[test]
fn it_cools_at_its_rate_while_traffic_is_light() {
    // The curve is 500 calls long, and light is under 0.8 x 100 / 3 calls a second.
    assert_eq!(interval_after(60, 27), 10 * MS);
    for (seconds, per_second) in [(3, 0), (4, 0), (4, 10), (5, 25), (7, 0), (60, 25)] {
        let expected = |seconds: u64| 10 * MS + (seconds * (100 - per_second)).min(500) * MS / 25;
        // It takes up to a second and a quarter to see that traffic has become light.
        let range = expected(seconds - 2) - MS..=expected(seconds);
        let interval = interval_after(seconds, per_second);
        assert!(range.contains(&interval), "{interval} after {seconds} s at {per_second}/s");
    }
}

#[test]
fn a_slow_limit_warms_up_too() {
    let curve = WarmUp::new(600 * SECOND, 3).unwrap();
    let bucket = Warming::new(TokenBucket::new(Rate::per_minute(6), 1).unwrap(), curve);
    let window = Warming::new(SlidingWindow::new(Rate::per_minute(6)).unwrap(), curve);
    let minute = |at: u64| {
        let stamps = || (at * 60..(at + 1) * 60).map(|second| second * SECOND);
        let taken = stamps().filter(|now| bucket.take(*now, 1).is_ok()).count();
        (taken, stamps().filter(|now| window.take(*now, 1).is_ok()).count())
    };
    let counts: Vec<_> = (0..16).map(minute).collect();
    assert_eq!((counts[0], counts[15]), ((3, 2), (6, 6)), "{counts:?}");
}

#[test]
fn settings_out_of_range_are_errors() {
    for period in [0, 999, u64::MAX] {
        assert_eq!(WarmUp::new(period, 3), Err(ConfigError::Duration));
    }
    for factor in [0, 1, 101] {
        assert_eq!(WarmUp::new(SECOND, factor), Err(ConfigError::ColdFactor));
    }
}

#[test]
fn the_limit_holds_at_the_end_of_time() {
    for (period, factor) in [(MS, 2), (MS, 100), (31 * YEAR, 2), (31 * YEAR, 100)] {
        for rate in [Rate::new(1, 31 * YEAR), Rate::new(1, MS), Rate::per_second(SECOND)] {
            let curve = WarmUp::new(period, factor).unwrap();
            let bucket = Warming::new(TokenBucket::new(rate, 1).unwrap(), curve);
            let window = Warming::new(SlidingWindow::new(rate).unwrap(), curve);
            let pacer = pacer(rate, curve);
            for now in EXTREME_TIMES {
                assert!(bucket.take(now, u32::MAX).is_err() && window.take(now, u32::MAX).is_err());
                assert!(pacer.reserve(now, u32::MAX).unwrap_or(0) <= 32 * YEAR);
            }
            let all = rate.count as u32;
            assert!(bucket.take(u64::MAX, 1).is_ok() && bucket.take(u64::MAX, 1).is_err());
            assert!(window.take(u64::MAX, all).is_ok() && window.take(u64::MAX, 1).is_err());
        }
    }
}
