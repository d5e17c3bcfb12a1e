//! The clock that widens a wrapping tick.

use resilience_core::limits::MAX_TIME_NS;
use resilience_core::{
    Breaker, BreakerConfig, ConfigError, Outcome, Rate, TickClock, Trip, checked,
};

use crate::support::*;

#[test]
fn a_breaker_keeps_its_open_time_over_a_wrap() {
    for (trip, refused, probe) in [(4_294_967_000, [u32::MAX, 0, 703], 704), (0, [0, 1, 999], 1000)]
    {
        let clock = TickClock::new(Rate::per_second(1000)).unwrap();
        let config =
            BreakerConfig { open_for_ns: SECOND, ..BreakerConfig::new(Trip::ErrorCount(1)) };
        let (breaker, now) = (Breaker::new(config).unwrap(), clock.now_ns(trip));
        breaker.report(breaker.admit(now).unwrap(), Outcome::Failure, now, 0);
        assert!(refused.iter().all(|tick| breaker.admit(clock.now_ns(*tick)).is_err()));
        assert!(breaker.admit(clock.now_ns(probe)).unwrap().is_probe());
    }
}

#[test]
fn time_is_exact_over_many_laps_with_stale_readings() {
    for mut random in (0..200).map(Random) {
        let hertz = random.pick(&[1000, 1024, 32_768, 48_000_000, 168_000_000, 3_000_000_007]);
        let clock = TickClock::new(Rate::per_second(hertz)).unwrap();
        let mut latest = random.up_to(u32::MAX.into());
        assert_eq!(clock.widen(latest as u32), latest);
        for _ in 0..300 {
            latest += if random.one_in(4) { 1 << 31 } else { random.magnitude(1 << 31) };
            let lag = if random.one_in(4) { 1 << 29 } else { random.magnitude(1 << 29) };
            for ticks in [latest, latest.saturating_sub(lag)] {
                let exact = u128::from(ticks) * u128::from(SECOND) / u128::from(hertz);
                let now = u128::from(clock.now_ns(ticks as u32));
                assert!((exact..=exact + 1).contains(&now), "{ticks} at {hertz} Hz: {now}");
            }
        }
    }
}

#[test]
fn a_reading_from_before_the_start_is_not_a_leap_forward() {
    static CLOCK: TickClock = checked!(TickClock::new(Rate::per_second(3)));
    assert_eq!([3, u32::MAX, 6].map(|tick| CLOCK.now_ns(tick)), [SECOND, 0, 2 * SECOND]);
}

#[test]
fn a_slow_counter_that_starts_high_still_has_most_of_times_range_ahead() {
    for hertz in [1, 2, 7, 8, 100] {
        for first in [2_999_999_970, 3_000_000_000, 0xffff_fff0_u32] {
            let clock = TickClock::new(Rate::per_second(hertz.into())).unwrap();
            let start = clock.now_ns(first);
            assert!(start < MAX_TIME_NS / 5, "{first} at {hertz} Hz");
            assert_eq!(clock.now_ns(first.wrapping_add(60 * hertz)) - start, 60 * SECOND);
        }
    }
}

#[test]
fn a_counter_must_run() {
    assert_eq!(TickClock::new(Rate::per_second(0)).unwrap_err(), ConfigError::Rate);
    assert_eq!(TickClock::new(Rate::new(1, u64::MAX)).unwrap().now_ns(u32::MAX), u64::MAX);
}
