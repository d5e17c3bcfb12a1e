//! Holding calls back while a server refuses them.

use resilience::{Call, Counter, Guard, ManualClock, Outcome, Permit, Reason};

use crate::support::*;

const THROTTLE: &str = "[[throttle]]; resource='a'";

fn refuse(permit: Permit<&Guard>) {
    permit.push_back(None);
    permit.cancel();
}

/// Tries 100 calls a second, and returns how many went out.
fn send(
    guard: &Guard,
    call: Call<'_>,
    clock: &ManualClock,
    seconds: u64,
    mut answer: impl FnMut(Permit<&Guard>),
) -> usize {
    let permits = (0..100 * seconds).filter_map(|_| {
        clock.advance(ms(10));
        guard.enter_with(&call).ok()
    });
    permits.map(&mut answer).count()
}

#[test]
fn a_server_that_refuses_all_gets_a_tenth_until_it_recovers() {
    for rules in [THROTTLE.to_owned(), format!("{THROTTLE}; per='key'")] {
        let ((_, a, clock), call) = (manual(&rules), Call::new().key("host"));
        (0..20).for_each(|_| refuse(a.enter_with(&call).unwrap()));
        assert!((520..=680).contains(&send(&a, call, &clock, 60, refuse)));
        send(&a, call, &clock, 60, |permit| permit.succeed());
        assert_eq!(send(&a, call, &clock, 5, |permit| permit.succeed()), 500);
        assert!(count(&a, Counter::RefusedThrottle) > 5000);
    }
}

#[test]
fn a_server_gets_twice_what_it_accepts() {
    let ((_, a, clock), mut ready) = (manual(THROTTLE), ms(0));
    let mut accept_ten_a_second = |permit: Permit<&Guard>| {
        if clock.now() < ready {
            return refuse(permit);
        }
        ready = ready.max(clock.now().saturating_sub(ms(1000))) + ms(100);
        permit.succeed();
    };
    send(&a, Call::new(), &clock, 60, &mut accept_ten_a_second);
    let sent = send(&a, Call::new(), &clock, 60, &mut accept_ten_a_second);
    assert!((1080..=1320).contains(&sent), "{sent}");
}

#[test]
fn other_failures_and_calls_in_flight_hold_nothing_back() {
    let (_, a, clock) = manual(THROTTLE);
    assert_eq!(fill(&a, Call::new()).len(), 1000);
    assert_eq!(send(&a, Call::new(), &clock, 60, |permit| permit.fail()), 6000);
}

#[test]
fn a_call_counts_once_however_often_it_is_reported() {
    let ((_, a, clock), mut calls) = (manual(THROTTLE), 0);
    let sent = send(&a, Call::new(), &clock, 60, |permit| {
        calls += 1;
        if calls % 3 != 0 {
            return permit.succeed();
        }
        permit.push_back(None);
        permit.push_back(None);
        permit.end(Outcome::Timeout);
    });
    assert_eq!(sent, 6000);
}

#[test]
fn timeouts_count_even_if_the_work_never_ends() {
    let (_, a, clock) = manual(THROTTLE);
    assert!(send(&a, Call::new(), &clock, 10, |permit| _ = permit.end(Outcome::Timeout)) < 160);
    clock.advance(ms(31_000));
    assert_eq!(passes(&a, 50), 50);

    let (_, a, clock) =
        manual(&format!("{THROTTLE}; per='key'; [[timeout]]; resource='a'; after='100ms'"));
    let hang = |permit: Permit<&Guard>| _ = permit.into_id();
    send(&a, Call::new().key(1), &clock, 10, hang);
    assert!(send(&a, Call::new().key(1), &clock, 10, hang) < 200);
}

#[test]
fn a_retry_after_holds_back_every_call_of_its_key_until_then() {
    let (_, a, clock) = manual(&format!("{THROTTLE}; per='key'"));
    let [ann, bob] = ["ann", "bob"].map(|key| Call::new().key(key));
    let (first, second) = (a.enter_with(&ann).unwrap(), a.enter_with(&ann).unwrap());
    first.push_back(Some(ms(120_000)));
    second.push_back(Some(ms(1000)));
    clock.advance(ms(100_000));
    let rejected = refusal_of(&a, ann);
    assert_eq!((rejected.reason(), rejected.retry_after()), (Reason::Throttle, Some(ms(20_000))));
    assert_eq!([ann, bob].map(|call| passes_with(&a, call, 50)), [0, 50]);
    clock.advance(ms(20_000));
    assert_eq!(passes_with(&a, ann, 50), 50);
}

#[test]
fn max_pause_bounds_a_retry_after_and_a_reload_can_cut_one_short() {
    let (engine, a, clock) = manual(THROTTLE);
    a.enter().unwrap().push_back(Some(std::time::Duration::MAX));
    assert_eq!(refusal(&a).1, Some(ms(3_600_000)));
    reload(&engine, &format!("{THROTTLE}; max_pause='2s'"));
    assert_eq!(refusal(&a).1, Some(ms(2000)));
    clock.advance(ms(2000));
    assert!(a.allow());
}

#[test]
fn a_shadow_only_counts() {
    let (_, a, _) = manual(&format!("{THROTTLE}; shadow=true"));
    a.enter().unwrap().push_back(Some(ms(1000)));
    assert_eq!((passes(&a, 5), count(&a, Counter::Shadowed)), (5, 5));
}

#[test]
fn waiting_for_a_seat_does_not_count_as_being_accepted() {
    let (_, a, _) = manual(&format!("{THROTTLE}; [[bulkhead]]; resource='a'; max=1; queue=1"));
    let permit = a.enter().unwrap();
    (0..100).for_each(|_| assert_eq!(a.begin(&Call::new()), Ok(resilience::Begun::Queue)));
    refuse(permit);
    (0..40).for_each(|_| _ = a.enter().map(refuse));
    assert_ne!(count(&a, Counter::RefusedThrottle), 0);
}
