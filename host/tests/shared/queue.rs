//! Waiting for a seat across processes.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use resilience::Priority::{Critical, Low, Normal};
use resilience::{Attempt, Call, Counter, Outcome, Reason};

use crate::process::*;
use crate::support::*;

#[test]
fn max_is_the_most_that_run_on_the_host() {
    let place = Place::new();
    let (_engine, a) =
        place.open("[[bulkhead]]; resource='a'; max=2; queue=14; isolation='thread'");
    let [_, most] = place.board();
    let worker = |place: &Place| {
        let (a, [running, most]) = (place.attach(), place.board());
        let work = |_: Attempt<'_>| {
            most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            std::thread::sleep(ms(2));
            Ok::<_, ()>(running.fetch_sub(1, SeqCst))
        };
        let caller = || (0..5).for_each(|_| _ = a.call().run_pooled(work).unwrap());
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(caller)));
    };
    [(); 4].map(|()| place.spawn(worker)).into_iter().for_each(Child::succeeds);
    assert_eq!((most.load(SeqCst), count(&a, Counter::Succeeded)), (2, 80));
}

#[test]
fn two_callers_share_one_seat_and_one_place_without_a_refusal() {
    let place = Place::new();
    let caller = |place: &Place| {
        let (_engine, a) = place.open("[[bulkhead]]; resource='a'; max=1; queue=1");
        for _ in 0..300 {
            let _permit = a.enter_waiting(&Call::new(), Some(LONG_WAIT)).unwrap();
            std::thread::sleep(Duration::from_micros(50));
        }
    };
    [(); 2].map(|()| place.spawn(caller)).into_iter().for_each(Child::succeeds);
}

#[test]
fn callers_who_fill_the_seats_and_the_queue_exactly_are_never_refused() {
    let place = Place::new();
    let caller = |place: &Place| {
        let (_engine, a) = place.open("[[bulkhead]]; resource='a'; max=2; queue=2");
        for _ in 0..20_000 {
            let _permit = a.enter_waiting(&Call::new(), Some(LONG_WAIT)).unwrap();
            std::thread::yield_now();
        }
    };
    [(); 4].map(|()| place.spawn(caller)).into_iter().for_each(Child::succeeds);
}

#[test]
fn the_queue_has_one_length_and_one_order_for_all_who_share_it() {
    let place = Place::new();
    let (_engine, here) = place.open("[[bulkhead]]; resource='a'; max=1; queue=3");
    let (there, holder) = (place.attach(), here.enter().unwrap());
    let [low, first, second] = [(&there, Low), (&here, Normal), (&there, Normal)]
        .map(|(guard, priority)| (guard, join(guard, priority)));
    assert_eq!(refused(&join(&here, Low)), Reason::Bulkhead);
    let critical = (&here, join(&here, Critical));
    assert_eq!(refused(&low.1), Reason::Bulkhead);
    holder.succeed();
    for (guard, waiter) in [critical, first, second] {
        guard.exit(seated(&waiter), Outcome::Success).unwrap().unwrap();
    }
}

#[test]
fn a_killed_waiter_loses_its_place_and_stalls_nobody() {
    let place = Place::new();
    let (_engine, a) = place.open("[[bulkhead]]; resource='a'; max=1; queue=2");
    let holder = a.enter().unwrap();
    let victims = [(); 2].map(|()| place.holding(|place| join(&place.attach(), Normal)));
    victims.into_iter().for_each(Child::kill);
    let waiter = join(&a, Normal);
    holder.succeed();
    let holder = seated(&waiter);

    place.holding(|place| join(&place.attach(), Normal)).kill();
    a.exit(holder, Outcome::Success).unwrap().unwrap();
    assert!(a.allow());
}

#[test]
fn a_stopped_waiter_is_passed_over_and_is_served_when_it_resumes() {
    let place = Place::new();
    let (_engine, a) = place.open("[[bulkhead]]; resource='a'; max=1; queue=2");
    let (holder, [has_joined]) = (a.enter().unwrap(), place.board());
    let stopped = place.spawn(|place| {
        let (waiter, [has_joined]) = (join(&place.attach(), Normal), place.board());
        has_joined.store(1, SeqCst);
        seated(&waiter);
    });
    eventually(|| has_joined.load(SeqCst) != 0);
    stopped.stop();
    let waiter = join(&a, Normal);
    holder.succeed();
    a.exit(seated(&waiter), Outcome::Success).unwrap().unwrap();
    stopped.resume();
    stopped.succeeds();
}

#[test]
fn a_killed_holders_seat_reaches_a_waiter() {
    let place = Place::new();
    let (_engine, a) = place.open("[[bulkhead]]; resource='a'; max=1; queue=1");
    let holder = place.holding(|place| place.attach().enter().unwrap().into_owned());
    let waiter = join(&a, Normal);
    holder.kill();
    seated(&waiter);
}

#[test]
#[cfg(unix)]
fn a_forked_child_waits_by_itself_and_leaves_its_parents_waiters_alone() {
    let place = Place::new();
    let (_engine, a) = place.open("[[bulkhead]]; resource='a'; max=1; queue=2");
    let (holder, [has_joined]) = (a.enter().unwrap(), board());
    let mut waiter = Some(join(&a, Normal));
    let child = Child::fork(|| {
        drop(waiter.take());
        let own = join(&a, Normal);
        has_joined.store(1, SeqCst);
        seated(&own);
    });
    eventually(|| has_joined.load(SeqCst) != 0);
    holder.succeed();
    a.exit(seated(&waiter.unwrap()), Outcome::Success).unwrap().unwrap();
    child.succeeds();
}
