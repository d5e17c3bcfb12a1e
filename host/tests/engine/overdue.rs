//! Calls that hang count while they are still running.

use resilience::{Call, Counter, Outcome, Reason};

use crate::support::*;

#[test]
fn calls_that_hang_past_their_timeout_open_the_breaker_and_count_once() {
    let (_, a, clock) = manual(
        "[[timeout]]; resource='a'; after='1s'; [[breaker]]; resource='a'; consecutive_errors=3",
    );
    let hung = [(); 3].map(|()| a.enter().unwrap());
    clock.advance(ms(900));
    assert!(a.enter().map(|permit| permit.end(Outcome::Neutral)).is_ok());
    clock.advance(ms(400));
    assert_eq!((refusal(&a).0, count(&a, Counter::TimedOut)), (Reason::Breaker, 3));
    assert_eq!(a.stats().unwrap().in_flight, 3);
    hung.into_iter().for_each(|permit| permit.succeed());
    assert_eq!((count(&a, Counter::TimedOut), count(&a, Counter::Succeeded)), (3, 0));
    assert_eq!(a.stats().unwrap().in_flight, 0);
}

#[test]
fn an_overdue_call_keeps_its_seat_until_it_ends() {
    let (_, a, clock) =
        manual("[[timeout]]; resource='a'; after='1s'; [[bulkhead]]; resource='a'; max=1");
    let hung = a.enter().unwrap();
    clock.advance(ms(5000));
    assert_eq!((refusal(&a).0, count(&a, Counter::TimedOut)), (Reason::Bulkhead, 1));
    hung.succeed();
    assert_eq!(fill(&a, Call::new()).len(), 1);
}

#[test]
fn calls_that_hang_are_slow_calls_without_any_timeout() {
    let (_, a, clock) =
        manual("[[breaker]]; resource='a'; slow_ratio=0.5; slow_after='1s'; min_calls=4");
    let hung = [(); 4].map(|()| a.enter().unwrap());
    clock.advance(ms(1300));
    assert_eq!(refusal(&a).0, Reason::Breaker);
    hung.into_iter().for_each(|permit| permit.succeed());
    assert_eq!(count(&a, Counter::Succeeded), 4);
}
