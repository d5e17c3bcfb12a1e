//! Bulkheads that size themselves, and priorities. `benches/overload` has them under real load.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use resilience::Priority::{Critical, High, Low, Normal};
use resilience::{Call, Guard, ManualClock, Outcome, Permit, Priority, Reason, with_priority};

use crate::support::*;

const AUTO: &str = "[[bulkhead]]; resource='a'; max='auto'";

fn at(priority: Priority) -> Call<'static> {
    Call::new().priority(priority)
}

fn size(guard: &Guard) -> u64 {
    guard.stats().unwrap().auto_max().unwrap()
}

/// Keeps every seat taken, while `workers` take 10 ms for each call. Calls end with `outcome`.
fn saturate(guard: &Guard, clock: &ManualClock, workers: usize, seconds: u64, outcome: Outcome) {
    let mut inside = VecDeque::new();
    for _ in 0..100 * seconds {
        inside.extend(fill(guard, Call::new().inbound()));
        clock.advance(ms(10));
        for _ in 0..workers.min(inside.len()) {
            inside.pop_front().unwrap().end(outcome);
            inside.extend(guard.enter_with(&Call::new().inbound()).ok());
        }
    }
}

/// The usual size in a few more seconds: a probe lowers it for a moment.
fn settled_size(guard: &Guard, clock: &ManualClock, workers: usize) -> u64 {
    saturate(guard, clock, workers, 5, Outcome::Success);
    let mut sizes = [(); 5].map(|()| {
        saturate(guard, clock, workers, 1, Outcome::Success);
        size(guard)
    });
    sizes.sort_unstable();
    sizes[2]
}

#[test]
fn auto_follows_the_capacity_down_and_up_and_shows_its_size() {
    for rules in [AUTO, "[system]; max_in_flight='auto'"] {
        let (engine, a, clock) = manual(rules);
        assert_eq!(size(&a), 32);
        for workers in [8, 100, 20] {
            let size = settled_size(&a, &clock, workers) as usize;
            assert!((workers..=workers * 5 / 4 + 3).contains(&size), "{size} for {workers}");
        }
        let line = format!("resilience_concurrency_limit{{resource=\"a\"}} {}\n", size(&a));
        assert!(engine.stats().unwrap().to_prometheus().contains(&line));
    }
}

#[test]
fn at_most_caps_it_for_every_priority() {
    let (_, a, clock) = manual(&format!("{AUTO}; at_most=12"));
    assert_eq!(settled_size(&a, &clock, 100), 12);
    assert!(a.allow_with(&at(Low)).is_ok());
    assert_eq!(fill(&a, at(Critical)).len(), 12);
}

#[test]
fn a_reload_keeps_the_size_that_was_found_and_the_seats_that_are_taken() {
    let (engine, a, clock) = manual(AUTO);
    saturate(&a, &clock, 8, 5, Outcome::Success);
    let found = size(&a);
    reload(&engine, &format!("{AUTO}; at_most=500"));
    let held = fill(&a, Call::new());
    assert!(found < 16 && held.len() as u64 == found);
    reload(&engine, "[[bulkhead]]; resource='a'; max=20");
    assert_eq!(fill(&a, Call::new()).len(), 20 - held.len());
}

#[test]
fn calls_that_all_time_out_shrink_it_although_their_latency_is_level() {
    let (_, a, clock) = manual(AUTO);
    saturate(&a, &clock, 1000, 3, Outcome::Timeout);
    assert_eq!(size(&a), 1);
    assert!(settled_size(&a, &clock, 50) >= 50);
}

/// Starts a call every 5 ms, to a server with room for all. Each takes within 100 ms of `time_ms`.
/// Returns how many were refused.
fn offer(guard: &Guard, clock: &ManualClock, seconds: u64, time_ms: u64, outcome: Outcome) -> u64 {
    let (mut ending, mut refused) = (BTreeMap::<_, Vec<_>>::new(), 0);
    for tick in 0..200 * seconds {
        match guard.enter() {
            Ok(permit) => {
                ending.entry(tick + time_ms / 5 - 20 + tick * 7 % 41).or_default().push(permit);
            }
            Err(_) => refused += 1,
        }
        clock.advance(ms(5));
        ending.remove(&tick).into_iter().flatten().for_each(|permit| _ = permit.end(outcome));
    }
    refused
}

#[test]
fn a_server_with_room_gets_its_seats_within_two_response_times_of_the_start() {
    let (_, a, clock) = manual(AUTO);
    let refused = offer(&a, &clock, 20, 500, Outcome::Success);
    assert!(refused < 200, "{refused}");
}

#[test]
fn the_size_comes_back_soon_after_an_outage_of_timeouts() {
    let (_, a, clock) = manual(AUTO);
    offer(&a, &clock, 20, 500, Outcome::Success);
    offer(&a, &clock, 60, 2000, Outcome::Timeout);
    assert_eq!(size(&a), 1);
    offer(&a, &clock, 15, 500, Outcome::Success);
    assert_eq!(offer(&a, &clock, 5, 500, Outcome::Success), 0);
}

#[test]
fn a_queue_in_the_seats_kept_for_higher_levels_is_not_taken_for_the_baseline() {
    let (_, a, clock) = manual(AUTO);
    let fill_levels =
        || [Low, Normal, High, Critical].into_iter().flat_map(|level| fill(&a, at(level)));
    let mut inside = VecDeque::new();
    for _ in 0..1000 {
        inside.extend(fill_levels());
        clock.advance(ms(10));
        for _ in 0..inside.len().min(10) {
            inside.pop_front().unwrap().succeed();
            inside.extend(fill_levels());
        }
    }
    assert!(size(&a) <= 20, "{} for 10 workers", size(&a));
}

#[test]
fn calls_that_fail_at_once_do_not_become_the_baseline() {
    let (_, a, clock) = manual(AUTO);
    let before = settled_size(&a, &clock, 40);
    for _ in 0..5000 {
        clock.advance(ms(1));
        a.enter().unwrap().fail();
    }
    assert!(size(&a) >= before * 3 / 4);
    saturate(&a, &clock, 40, 1, Outcome::Success);
    assert!(size(&a) >= 30);
}

#[test]
fn calls_that_never_end_do_not_shut_out_the_rest_and_a_hang_gets_no_new_seats() {
    let (_, a, clock) = manual(AUTO);
    let streams: Vec<_> = (0..24).map(|_| a.enter().unwrap()).collect();
    let mut served = 0;
    for _ in 0..10 {
        let before = count(&a, resilience::Counter::Succeeded);
        saturate(&a, &clock, 2, 3, Outcome::Success);
        served = count(&a, resilience::Counter::Succeeded) - before;
        assert!(served > 0);
    }
    assert!(served >= 300, "{served} of 600");
    drop(streams);

    let (_, a, clock) = manual(AUTO);
    offer(&a, &clock, 20, 500, Outcome::Success);
    let before = size(&a);
    assert!((before..before * 5 / 4).contains(&hang(&a, &clock)), "{before}");
}

/// Makes calls that each take `ticks` of `tick`, one in each, and returns those still in flight.
fn flow<'a>(
    guard: &'a Guard,
    clock: &ManualClock,
    (tick, ticks): (Duration, usize),
    calls: usize,
) -> VecDeque<Option<Permit<&'a Guard>>> {
    let mut inside = VecDeque::new();
    for _ in 0..calls {
        inside.push_back(guard.enter().ok());
        clock.advance(tick);
        if inside.len() > ticks {
            inside.drain(..1).flatten().for_each(Permit::succeed);
        }
    }
    inside
}

#[test]
fn a_hang_under_steady_traffic_is_not_taken_for_a_pause() {
    for (tick, ticks) in [(ms(1), 10), (ms(1), 100), (ms(1), 1000), (ms(10), 20)] {
        // The hang begins at different points of a window.
        for tenths in 0..6 {
            let (_, a, clock) = manual(AUTO);
            let mut hung = flow(&a, &clock, (tick, ticks), ticks * (500 + tenths) / 10 + 1000);
            let before = size(&a);
            for _ in 0..ticks + 200 {
                hung.push_back(a.enter().ok());
                clock.advance(tick);
            }
            assert_eq!(size(&a), before, "{ticks} in flight, {tenths} tenths");
        }
    }
}

#[test]
fn calls_that_rest_are_not_taken_for_a_pause() {
    let (_, a, clock) = manual(AUTO);
    let tick = Duration::from_micros(100);
    flow(&a, &clock, (tick, 1000), 100_000).into_iter().flatten().for_each(Permit::succeed);
    let before = size(&a);
    flow(&a, &clock, (tick, 5), 60_000).into_iter().flatten().for_each(Permit::succeed);
    assert!(before > 1000 && size(&a) < before / 2, "{} after {before}", size(&a));
}

#[test]
fn a_short_pause_in_a_long_window_adds_few_seats() {
    for calls in (12_000..12_600).step_by(50) {
        let (_, a, clock) = manual(AUTO);
        let mut inside = flow(&a, &clock, (ms(20), 1000), calls);
        let before = size(&a);
        clock.advance(ms(1400));
        inside.pop_front().flatten().unwrap().succeed();
        assert!(size(&a) < before * 5 / 4, "{} after {before}, at call {calls}", size(&a));
    }
}

/// How many calls get a seat in 500 s, if none of them ends.
fn hang(guard: &Guard, clock: &ManualClock) -> u64 {
    let mut hung = Vec::new();
    for _ in 0..100 {
        clock.advance(ms(5000));
        hung.extend(std::iter::from_fn(|| guard.enter().ok()));
    }
    hung.len() as u64
}

#[test]
fn first_calls_that_do_not_end_raise_the_size_up_to_a_bound() {
    for (rules, bound) in [(AUTO, 1024), (&format!("{AUTO}; at_most=50"), 50)] {
        let (_, a, clock) = manual(rules);
        // Time without a call in flight counts for nothing.
        a.enter().unwrap().succeed();
        clock.advance(ms(60_000));
        assert_eq!(fill(&a, Call::new()).len(), 32);
        assert_eq!(hang(&a, &clock), bound);
    }
    // Quick ends show that the calls after them are waiting, and not slow.
    for quick_calls in [2, 8] {
        let (_, a, clock) = manual(AUTO);
        (0..quick_calls).for_each(|_| a.enter().unwrap().succeed());
        assert!(hang(&a, &clock) <= 33);
    }
}

#[test]
fn a_reload_from_a_number_starts_from_the_calls_in_flight() {
    let (engine, a, _) = manual("[[bulkhead]]; resource='a'; max=500");
    let _held = [(); 100].map(|()| a.enter().unwrap());
    reload(&engine, AUTO);
    assert_eq!((fill(&a, Call::new()).len(), size(&a)), (66, 166));
}

#[test]
fn calls_that_all_end_as_neutral_move_the_size() {
    let (_, a, clock) = manual(AUTO);
    offer(&a, &clock, 5, 500, Outcome::Neutral);
    assert_eq!(offer(&a, &clock, 20, 500, Outcome::Neutral), 0);
    let (_, a, clock) = manual(AUTO);
    saturate(&a, &clock, 8, 5, Outcome::Neutral);
    assert!(size(&a) < 16, "{}", size(&a));
}

#[test]
fn streams_that_are_closed_early_do_not_hide_a_queue() {
    let (_, a, clock) = manual(AUTO);
    saturate(&a, &clock, 20, 2, Outcome::Success);
    for _ in 0..10 {
        let streams = [(); 4].map(|()| a.enter().unwrap());
        saturate(&a, &clock, 20, 1, Outcome::Success);
        streams.into_iter().for_each(|stream| _ = stream.end(Outcome::Neutral));
    }
    assert!(settled_size(&a, &clock, 20) <= 28);
}

#[test]
fn only_the_calls_that_it_covers_are_measured() {
    let (_, a, clock) = manual(&format!("{AUTO}; origin='web'"));
    for _ in 0..100 {
        let others = [(); 40].map(|()| a.enter().unwrap());
        clock.advance(ms(10));
        others.into_iter().for_each(|permit| _ = permit.end(Outcome::Timeout));
    }
    assert_eq!(size(&a), 32);
}

#[test]
fn a_level_that_calls_alone_gets_every_seat() {
    for (rules, seats) in [
        ("[[bulkhead]]; resource='a'; max=10", 10),
        ("[[bulkhead]]; resource='a'; max=10; per='key'", 10),
        (AUTO, 32),
        ("[system]; max_in_flight=10", 10),
        ("[system]; max_rate='10/s'", 10),
    ] {
        let (_, a, clock) = manual(rules);
        for priority in Priority::ALL {
            assert_eq!(fill(&a, at(priority).inbound().key(1)).len(), seats, "{rules}: {priority}");
            clock.advance(ms(17_000));
        }
    }
}

#[test]
fn the_lowest_level_goes_first() {
    for rules in ["[[bulkhead]]; resource='a'; max=40", "[system]; max_in_flight=40"] {
        let (_, a, _) = manual(rules);
        let rising = [Low, Normal, High, Critical].map(|priority| at(priority).inbound());
        rising.iter().for_each(|call| a.allow_with(call).unwrap());
        drop(fill(&a, rising[1]));
        let held = rising.map(|call| fill(&a, call));
        assert_eq!(held.each_ref().map(Vec::len), [28, 3, 3, 6], "{rules}");
    }
}

#[test]
fn one_keys_priorities_take_nothing_from_another_key() {
    let (_, a, _) = manual("[[bulkhead]]; resource='a'; max=10; per='key'");
    a.allow_with(&at(Critical).key("ann")).unwrap();
    assert_eq!(["ann", "bob"].map(|key| fill(&a, Call::new().key(key)).len()), [7, 10]);
}

#[test]
fn nested_calls_inherit_a_priority() {
    let (engine, a, _) = manual("[[bulkhead]]; resource='a'; max=10");
    a.allow_with(&at(High)).unwrap();
    let seats = |call| fill(&a, call).len();
    assert_eq!(with_priority(High, || [seats(Call::new()), seats(at(Normal))]), [10, 7]);
    assert_eq!(seats(Call::new()), 7);
    let outer = engine.guard("outer").unwrap();
    let call = || outer.call::<usize, ()>().with(at(High));
    assert_eq!(call().run(|_| Ok(seats(Call::new()))).unwrap(), 10);
    let inner = a.clone();
    assert_eq!(call().run_pooled(move |_| Ok(fill(&inner, Call::new()).len())).unwrap(), 10);
}

#[test]
fn a_waiter_leaves_the_seats_that_are_kept_for_a_higher_level() {
    let (_, a, _) = manual("[[bulkhead]]; resource='a'; max=4; queue=5");
    a.allow_with(&at(Critical)).unwrap();
    let (mut held, waiter) = (fill(&a, at(Low)), join(&a, Low));
    assert!(held.len() == 2 && is_waiting(&waiter));
    a.allow_with(&at(Critical)).unwrap();
    assert!(is_waiting(&waiter));
    held.pop();
    seated(&waiter);
}

#[test]
fn calls_can_wait_for_a_seat_of_an_auto_bulkhead() {
    let (_, a, _) = manual(&format!("{AUTO}; max_wait='1s'"));
    let (mut held, waiter) = (fill(&a, Call::new()), join(&a, Normal));
    assert_eq!((held.len(), refusal(&a).0), (32, Reason::Bulkhead));
    held.pop();
    seated(&waiter);
}

#[test]
fn normal_calls_have_their_reserve_though_they_never_met_a_busy_bulkhead() {
    for text in ["[[bulkhead]]; resource='a'; max=40", "[system]; max_in_flight=40"] {
        let (_, a, clock) = manual(text);
        let at = |priority| Call::new().inbound().priority(priority);
        let low_seats = || fill(&a, at(Priority::Low)).len();
        assert_eq!(low_seats(), 40);
        for _ in 0..3 {
            assert_eq!(passes_with(&a, at(Priority::Normal), 100), 100);
            clock.advance(ms(10_000));
            assert_eq!(low_seats(), 34);
        }
        clock.advance(ms(10_000));
        assert_eq!(low_seats(), 40);
        Priority::ALL.into_iter().for_each(|priority| a.allow_with(&at(priority)).unwrap());
        assert_eq!(low_seats(), 28);
    }
}
