//! Callers that give up: the impatient never open a breaker, and a hang does.

use resilience::{BreakerState, Call, Counter, Ending, Facts, Guard, ManualClock, Outcome};

use crate::support::*;

const BREAKER: &str = "[[breaker]]; resource='a'; consecutive_errors=3;";

fn end_after(guard: &Guard, clock: &ManualClock, millis: u64, ending: Ending) -> Outcome {
    let permit = guard.enter().unwrap();
    clock.advance(ms(millis));
    permit.report(ending)
}

#[test]
fn impatient_callers_leave_a_healthy_dependencys_breaker_closed() {
    let (_, a, clock) = manual(BREAKER);
    end_after(&a, &clock, 100, Ending::Returned);
    for millis in (10..300).step_by(10) {
        assert_eq!(end_after(&a, &clock, millis, Ending::Deadline), Outcome::Neutral);
    }
}

#[test]
fn dropped_permits_open_the_breaker_of_a_dependency_that_hangs() {
    let (_, a, clock) = manual(BREAKER);
    (0..30).for_each(|_| _ = end_after(&a, &clock, 2, Ending::Returned));
    for _ in 0..3 {
        let _permit = a.enter().unwrap();
        clock.advance(ms(100));
    }
    assert_eq!(a.stats().unwrap().breaker, Some(BreakerState::Open));
}

/// A dependency whose calls take 50 ms, and one in twenty of them 400 ms.
fn with_a_long_tail() -> (Guard, ManualClock) {
    let (_, a, clock) = manual(BREAKER);
    for call in 0..200 {
        end_after(&a, &clock, if call % 20 == 0 { 400 } else { 50 }, Ending::Returned);
    }
    (a, clock)
}

#[test]
fn a_hang_opens_the_breaker_under_a_deadline_that_slow_successes_come_near() {
    for (millis, ending, neutral) in
        [(1000, Ending::Deadline, 10), (1000, Ending::Cancelled, 10), (200, Ending::Deadline, 50)]
    {
        let (a, clock) = with_a_long_tail();
        let is_timeout = |_| end_after(&a, &clock, millis, ending) == Outcome::Timeout;
        assert_eq!((0..100).position(is_timeout), Some(neutral), "{ending:?} after {millis} ms");
        (0..2).for_each(|_| _ = end_after(&a, &clock, millis, ending));
        assert_eq!(a.stats().unwrap().breaker, Some(BreakerState::Open));

        clock.advance(ms(5000));
        assert_eq!(end_after(&a, &clock, millis, ending), Outcome::Timeout, "the probe");
        clock.advance(ms(5000));
        end_after(&a, &clock, 50, Ending::Returned);
        assert_eq!(end_after(&a, &clock, millis, ending), Outcome::Neutral, "once it has healed");
    }
}

#[test]
fn no_hang_is_seen_in_early_give_ups_a_burst_of_them_or_clients_that_leave() {
    let (a, clock) = with_a_long_tail();
    (0..500).for_each(|_| _ = end_after(&a, &clock, 45, Ending::Deadline));
    (0..500).for_each(|_| _ = end_after(&a, &clock, 1000, Ending::ClientLeft));
    for _ in 0..20 {
        end_after(&a, &clock, 50, Ending::Returned);
        let burst = Vec::from_iter((0..100).map(|_| a.enter().unwrap()));
        clock.advance(ms(1000));
        drop(burst);
    }
    assert_eq!([Counter::Cancelled, Counter::TimedOut].map(|one| count(&a, one)), [3000, 0]);
}

#[test]
fn only_successes_say_how_long_a_healthy_call_takes() {
    for (past, millis) in [(Ending::Raised, 30_000), (Ending::Raised, 1), (Ending::TimedOut, 10)] {
        let (_, a, clock) = manual("[]");
        (0..500).for_each(|_| _ = end_after(&a, &clock, millis, past));
        (0..3).for_each(|_| _ = end_after(&a, &clock, 100, Ending::Returned));
        let outcomes = [250, 400].map(|millis| end_after(&a, &clock, millis, Ending::Cancelled));
        assert_eq!(outcomes, [Outcome::Neutral, Outcome::Timeout], "{past:?} in {millis} ms");
    }
}

#[test]
fn the_first_ten_are_callers_that_gave_up_even_on_work_that_never_ends() {
    let (_, a, clock) = manual("[]");
    (0..20).for_each(|_| _ = end_after(&a, &clock, 1, Ending::Ignored));
    let give_up = |_| {
        let permit = a.enter().unwrap().into_id();
        clock.advance(ms(100));
        let facts = Facts { is_still_running: true, ..Facts::new(Ending::Deadline) };
        a.end_attempt(Some(permit), facts).counted
    };
    assert_eq!(
        (0..20).map(give_up).position(|counted| counted == Some(Outcome::Timeout)),
        Some(10)
    );
}

#[test]
fn with_no_success_cancellations_count_after_ten_seconds_of_waiting_however_short_each_is() {
    for (millis, neutral) in [(30_000, 10), (1000, 10), (50, 200), (20, 500), (1, 10_000)] {
        let (_, a, clock) = manual(BREAKER);
        let is_timeout = |_| end_after(&a, &clock, millis, Ending::Cancelled) == Outcome::Timeout;
        assert_eq!((0..20_000).position(is_timeout), Some(neutral), "after {millis} ms");
        (0..2).for_each(|_| _ = end_after(&a, &clock, millis, Ending::Cancelled));
        assert_eq!(a.stats().unwrap().breaker, Some(BreakerState::Open));
    }
}

#[test]
fn clients_that_leave_add_nothing_to_that_waiting() {
    let (_, a, clock) = manual("[]");
    for _ in 0..300 {
        assert_eq!(end_after(&a, &clock, 1000, Ending::ClientLeft), Outcome::Neutral);
    }
    assert_eq!(end_after(&a, &clock, 1000, Ending::Cancelled), Outcome::Neutral);
}

#[test]
fn an_explicit_cancel_is_neutral_however_late() {
    let (_, a, clock) = manual(BREAKER);
    end_after(&a, &clock, 2, Ending::Returned);
    let permit = a.enter().unwrap();
    clock.advance(ms(100));
    permit.cancel();
    assert_eq!(count(&a, Counter::Cancelled), 1);
}

#[test]
fn a_permit_made_while_a_panic_unwinds_is_not_failed_by_it() {
    struct CallsOnDrop<'a>(&'a Guard);
    impl Drop for CallsOnDrop<'_> {
        fn drop(&mut self) {
            drop(self.0.enter().unwrap());
        }
    }
    let (_, a, _) = manual("[]");
    let panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let _held = (a.enter().unwrap(), CallsOnDrop(&a));
        std::panic::resume_unwind(Box::new("a bug"));
    }));
    assert!(panicked.is_err());
    assert_eq!([Counter::Failed, Counter::Cancelled].map(|one| count(&a, one)), [1, 1]);
}

#[test]
fn a_calls_time_can_start_again_and_be_stopped() {
    let (_, a, clock) = manual("[[timeout]]; resource='a'; after='1s'");
    let permit = a.enter().unwrap().into_id();
    clock.advance(ms(900));
    a.start_work(permit).unwrap().unwrap();
    assert_eq!(a.schedule_of(permit), Ok(Ok((900_000_000, 1_000_000_000))));
    for _ in 0..3 {
        // A second pause or resumption changes nothing.
        for (step, wait) in [(Guard::resume as fn(_, _) -> _, 50), (Guard::pause, 60_000)] {
            for _ in 0..2 {
                step(&a, permit).unwrap().unwrap();
                clock.advance(ms(wait));
            }
        }
    }
    assert_eq!(a.exit(permit, Outcome::Success), Ok(Ok(Outcome::Success)));
    assert_eq!(count(&a, Counter::TotalTimeNs), 300_000_000);
}

#[test]
fn a_pause_does_not_hide_an_overrun_that_came_before_it() {
    let (_, a, clock) = manual("[[timeout]]; resource='a'; after='1s'");
    let permit = a.enter().unwrap().into_id();
    clock.advance(ms(1100));
    a.pause(permit).unwrap().unwrap();
    assert_eq!(a.exit(permit, Outcome::Success), Ok(Ok(Outcome::Timeout)));
}

#[test]
fn a_paused_call_has_no_more_to_wait_for_than_its_turn() {
    let (engine, a, clock) = manual("[[limit]]; resource='a'; rate='1/s'; max_wait='5s'");
    let [begun, paced] = [(); 2].map(|()| a.admit(&Call::new()).unwrap().permit);
    clock.advance(ms(300));
    let waits_ns = [begun, paced].map(|permit| {
        a.pause(permit).unwrap().unwrap();
        a.schedule_of(permit).unwrap().unwrap().0.saturating_sub(engine.now_ns())
    });
    assert_eq!(waits_ns, [0, 700_000_000]);
}

#[test]
fn a_pause_never_makes_a_paced_wait_part_of_the_work() {
    for go_on in [Guard::resume as fn(&_, _) -> _, Guard::start_work] {
        // The turn is at 1,000 ms, and the work ends at 1,400 ms.
        for (paused_ms, worked_ms) in [(100, 400), (1200, 200)] {
            let (_, a, clock) = manual(
                "[[limit]]; resource='a'; rate='1/s'; max_wait='5s';
                 [[timeout]]; resource='a'; after='500ms'",
            );
            a.enter().unwrap().succeed();
            let permit = a.admit(&Call::new()).unwrap().permit;
            for _ in 0..2 {
                a.pause(permit).unwrap().unwrap();
                clock.advance(ms(paused_ms / 2));
            }
            go_on(&a, permit).unwrap().unwrap();
            clock.advance(ms(1400 - paused_ms));
            assert_eq!(a.exit(permit, Outcome::Success), Ok(Ok(Outcome::Success)));
            assert_eq!(count(&a, Counter::TotalTimeNs), worked_ms * 1_000_000);
        }
    }
}
