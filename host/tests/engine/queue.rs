//! Waiting for a seat, within one process.

use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Wake, Waker};
use std::thread::ThreadId;
use std::time::Duration;

use resilience::Priority::{Critical, Low, Normal};
use resilience::{Admission, Outcome, Reason, Waiter, WaiterId};
use resilience::{Begun, Call, Counter, Declined, Engine, ExitError, Fault, Force, Notifier};

use crate::support::*;

fn one_seat(keys: &str) -> String {
    format!("[[bulkhead]]; resource='a'; max=1; {keys}")
}

#[test]
fn calls_are_served_in_order_and_one_too_many_is_refused_at_once() {
    let (_, a, _) = manual(&one_seat("queue=3"));
    let holder = a.enter().unwrap();
    assert_eq!(a.begin(&Call::new()), Ok(Begun::Queue));
    let waiters = [(); 3].map(|()| join(&a, Normal));
    assert_eq!(count(&a, Counter::RefusedBulkhead), 0);
    assert_eq!(refused(&join(&a, Normal)), Reason::Bulkhead);
    assert!(matches!(a.begin(&Call::new()), Err(Declined::Refused(_))));
    holder.succeed();
    for (at, waiter) in waiters.iter().enumerate() {
        let permit = seated(waiter);
        assert!(waiters[at + 1..].iter().all(is_waiting));
        a.exit(permit, Outcome::Success).unwrap().unwrap();
    }
    assert_eq!([Counter::Admitted, Counter::RefusedBulkhead].map(|one| count(&a, one)), [4, 2]);
}

#[test]
fn a_waiting_call_has_its_own_entrance_whoever_frees_the_seat() {
    let (_, a, _) =
        manual(&one_seat("queue=1; [[limit]]; resource='a'; entrance='export'; rate='1/h'"));
    for (waiting, freeing, is_left) in [("", "export", true), ("export", "", false)] {
        let holder = a.enter().unwrap();
        let waiter = resilience::with_entrance(waiting, || join(&a, Normal));
        resilience::with_entrance(freeing, || holder.succeed());
        a.exit(seated(&waiter), Outcome::Success).unwrap().unwrap();
        let quota = a.quota(&Call::new().entrance("export")).unwrap().unwrap();
        assert_eq!(quota.remaining == 1, is_left, "{waiting:?}");
    }
}

#[test]
fn a_waiting_call_has_its_own_origin_whoever_frees_the_seat() {
    let (_, a, _) = manual(&one_seat("queue=1; [[limit]]; resource='a'; per='origin'; rate='1/h'"));
    let holder = a.enter().unwrap();
    let waiter = resilience::with_origin("ann", || join(&a, Normal));
    resilience::with_origin("bob", || holder.succeed());
    a.exit(seated(&waiter), Outcome::Success).unwrap().unwrap();
    let left =
        |name| resilience::with_origin(name, || a.quota(&Call::new()).unwrap().unwrap().remaining);
    assert_eq!(["ann", "bob"].map(left), [0, 1]);
}

#[test]
fn enter_never_waits_and_never_overtakes() {
    let (_, a, _) = manual(&one_seat("queue=1"));
    let mut holder = a.enter().unwrap().into_id();
    for _ in 0..50 {
        let waiter = join(&a, Normal);
        a.exit(holder, Outcome::Success).unwrap().unwrap();
        assert!(!a.allow());
        holder = seated(&waiter);
    }
}

#[test]
fn a_wait_ends_at_the_least_of_the_rules_the_calls_and_the_callers_time() {
    let (_, a, clock) = manual(&one_seat("max_wait='30min'; name='db'"));
    let _holder = a.enter().unwrap();
    let minutes = |count: u64| ms(count * 60_000);
    let by_rule = join(&a, Normal);
    let by_call = a.join_queue(&Call::new().max_wait(minutes(20)), None);
    let by_caller = a.join_queue(&Call::new(), Some(minutes(10)));
    clock.set(minutes(10));
    assert_eq!(refused(&by_caller), Reason::Bulkhead);
    assert!(is_waiting(&by_call));
    clock.set(minutes(20));
    assert_eq!(refused(&by_call), Reason::Bulkhead);
    assert!(is_waiting(&by_rule));
    clock.set(minutes(30));
    let error = a.explain(by_rule.wait(LONG_WAIT).unwrap().unwrap_err());
    assert_eq!(error.rejected().unwrap().rule().as_deref(), Some("db"));
    assert_eq!([Counter::Admitted, Counter::RefusedBulkhead].map(|one| count(&a, one)), [1, 3]);
}

#[test]
fn a_wait_that_nobody_ends_moves_a_manual_clock_as_a_sleep_would() {
    let (_, a, clock) = manual(&one_seat("max_wait='200ms'"));
    let _holder = a.enter().unwrap();
    assert!(a.enter_waiting(&Call::new(), None).unwrap_err().rejected().is_some());
    assert_eq!(clock.now(), ms(200));
}

#[test]
fn on_the_real_clock_a_wait_lasts_its_max_wait() {
    let a = Engine::new(rules(&one_seat("max_wait='30ms'"))).unwrap().guard("a").unwrap();
    let (_holder, began) = (a.enter().unwrap(), std::time::Instant::now());
    assert_eq!(refused(&join(&a, Normal)), Reason::Bulkhead);
    assert!(began.elapsed() >= ms(29));
}

#[test]
fn time_in_the_queue_is_no_part_of_the_calls() {
    let (_, a, clock) = manual(&one_seat("queue=1; [[timeout]]; resource='a'; after='1s'"));
    let (holder, waiter) = (a.enter().unwrap(), join(&a, Normal));
    clock.advance(ms(900));
    holder.cancel();
    eventually(|| count(&a, Counter::Admitted) == 2);
    assert!(is_waiting(&join(&a, Normal)), "the seat has been handed over");
    clock.advance(ms(5000));
    assert_eq!(count(&a, Counter::TimedOut), 0);
    let permit = seated(&waiter);
    clock.advance(ms(900));
    assert_eq!(a.exit(permit, Outcome::Success), Ok(Ok(Outcome::Success)));
    assert_eq!(count(&a, Counter::TotalTimeNs), 900_000_000);
}

#[test]
fn a_higher_priority_goes_first_and_takes_the_last_ones_place_in_a_full_queue() {
    let (_, a, _) = manual(&one_seat("queue=3"));
    let holder = a.enter().unwrap();
    let [low, last, normal, critical] = [Low, Low, Normal, Critical].map(|level| join(&a, level));
    assert_eq!(refused(&last), Reason::Bulkhead);
    holder.succeed();
    for waiter in [critical, normal, low] {
        a.exit(seated(&waiter), Outcome::Success).unwrap().unwrap();
    }
}

#[test]
fn an_overloaded_queue_serves_the_newest_first_and_briefly_until_it_empties() {
    let (_, a, clock) = manual(&one_seat("max_wait='20min'"));
    let set_minute = |minute: u64| clock.set(ms(minute * 60_000));
    let (holder, first) = (a.enter().unwrap(), join(&a, Normal));
    set_minute(15);
    let old = join(&a, Normal);
    set_minute(20);
    assert_eq!(refused(&first), Reason::Bulkhead);
    let [newer, newest, critical] = [Normal, Normal, Critical].map(|level| join(&a, level));
    holder.succeed();
    a.exit(seated(&critical), Outcome::Success).unwrap().unwrap();
    let permit = seated(&newest);
    let still_critical = join(&a, Critical);
    set_minute(21);
    assert_eq!(refused(&newer), Reason::Bulkhead);
    assert!(is_waiting(&old) && is_waiting(&still_critical));

    drop((old, still_critical));
    let [early, _late] = [Normal, Normal].map(|level| join(&a, level));
    set_minute(30);
    a.exit(permit, Outcome::Success).unwrap().unwrap();
    seated(&early);
}

#[test]
fn a_waiter_that_leaves_passes_on_its_place_and_its_seat() {
    let (_, a, _) = manual(&one_seat("queue=3"));
    let holder = a.enter().unwrap();
    let [first, second, third] = [(); 3].map(|()| join(&a, Normal));
    drop(first);
    holder.succeed();
    eventually(|| count(&a, Counter::Admitted) == 2);
    drop(second);
    seated(&third);
    assert_eq!((count(&a, Counter::Cancelled), a.stats().unwrap().in_flight), (1, 1));
}

#[test]
fn each_key_has_its_own_seats_and_queue() {
    let (_, a, _) = manual(&one_seat("queue=1; per='key'; overrides={ vip=2, banned=0 }"));
    let call = |key: &'static str| Call::new().key(key);
    let [ann, bob, vip] = ["ann", "bob", "vip"].map(|key| fill(&a, call(key)));
    let [for_ann, for_bob, for_vip, extra, banned] =
        ["ann", "bob", "vip", "ann", "banned"].map(|key| a.join_queue(&call(key), None));
    assert_eq!([refused(&extra), refused(&banned)], [Reason::Bulkhead; 2]);
    drop((bob, vip));
    _ = [seated(&for_bob), seated(&for_vip)];
    assert!(is_waiting(&for_ann));
    drop(ann);
    seated(&for_ann);
}

#[test]
fn a_thousand_keys_and_hundreds_of_bulkheads_each_have_a_queue() {
    let (engine, a, _) =
        manual(&one_seat("queue=1; per='key'; [[bulkhead]]; pattern='b.+'; max=1; queue=1"));
    let others = Vec::from_iter((0..600).map(|name| engine.guard(&format!("b{name}")).unwrap()));
    let keys = (0..1000_u64).map(|key| (&a, Call::new().key(key)));
    let queued = keys
        .chain(others.iter().map(|b| (b, Call::new())))
        .map(|(guard, call)| (guard.enter_with(&call).unwrap(), guard.join_queue(&call, None)));
    let (holders, waiters): (Vec<_>, Vec<_>) = queued.unzip();
    assert!(waiters.iter().all(is_waiting));
    holders.into_iter().for_each(|holder| holder.succeed());
    waiters.iter().for_each(|waiter| _ = seated(waiter));
}

#[test]
fn a_call_waits_at_each_full_bulkhead_and_holds_no_seat_meanwhile() {
    let (engine, a, _) = manual(
        "[[bulkhead]]; resources=['a','b']; max=1; queue=1;
         [[bulkhead]]; resources=['a','c']; max=1; queue=1",
    );
    let [b, c] = ["b", "c"].map(|name| engine.guard(name).unwrap());
    let (in_b, in_c, waiter) = (b.enter().unwrap(), c.enter().unwrap(), join(&a, Normal));
    in_b.succeed();
    eventually(|| b.allow());
    assert!(is_waiting(&waiter));
    in_c.succeed();
    seated(&waiter);
}

#[test]
fn waiters_follow_a_reload_a_breaker_and_a_close() {
    let (engine, a, _) = manual(&one_seat("queue=9"));
    let (_holder, widened) = (a.enter().unwrap(), join(&a, Normal));
    reload(&engine, "[[bulkhead]]; resource='a'; max=2; queue=9");
    seated(&widened);
    let broken = join(&a, Normal);
    a.force(Force::Open).unwrap();
    assert_eq!(refused(&broken), Reason::Breaker);
    a.force(Force::Auto).unwrap();
    let closed = join(&a, Normal);
    engine.close();
    assert_eq!(closed.wait(LONG_WAIT), Some(Err(Declined::Fault(Fault::Closed))));
}

#[test]
fn a_shadow_makes_nobody_wait() {
    let (_, a, _) = manual(&one_seat("queue=1; shadow=true"));
    let _holder = a.enter().unwrap();
    assert!(matches!(a.begin(&Call::new()), Ok(Begun::Admitted(_))));
}

#[test]
fn a_notifiers_descriptor_is_readable_while_it_has_ids() {
    let (_, a, _) = manual(&one_seat("queue=2"));
    let (notifier, holder) = (Notifier::new().unwrap(), a.enter().unwrap());
    // Windows has no descriptor, and the rest holds there too.
    #[cfg(windows)]
    let readability_is = |_| notifier.descriptor().is_none();
    #[cfg(unix)]
    let readability_is = |expected: bool| {
        let mut poll =
            libc::pollfd { fd: notifier.descriptor().unwrap(), events: libc::POLLIN, revents: 0 };
        // SAFETY: `poll` is one valid entry.
        unsafe { libc::poll(&raw mut poll, 1, 0) == i32::from(expected) }
    };
    let [first, second] = [(); 2].map(|()| WaiterId::join(&a, &Call::new(), None, Some(&notifier)));
    assert_eq!((readability_is(false), first.wait(&a, Duration::ZERO)), (true, Ok(None)));
    holder.succeed();
    eventually(|| readability_is(true));
    assert_eq!((notifier.take(LONG_WAIT), readability_is(false)), (Some(first), true));
    assert_eq!((first.leave(&a), first.leave(&a)), (Ok(()), Err(ExitError::Stale)));
    assert_eq!(notifier.take(LONG_WAIT), Some(second));
    assert!(matches!(second.wait(&a, Duration::ZERO), Ok(Some(Ok(_)))));
    assert_eq!(second.wait(&a, Duration::ZERO), Err(ExitError::Stale));
}

/// The library's thread may hold the queue's lock at an exit, and then hands that seat over itself.
fn most_hand_overs(mut is_direct: impl FnMut() -> bool) {
    let direct = (0..100).filter(|_| is_direct()).count();
    assert!(direct > 50, "{direct} of 100");
}

#[test]
fn an_exit_tells_its_own_thread_which_waiter_may_go() {
    let a = Engine::new(rules(&one_seat("queue=1"))).unwrap().guard("a").unwrap();
    let (notifier, mut holder) = (Notifier::new().unwrap(), a.enter().unwrap().into_id());
    most_hand_overs(|| {
        let waiter = WaiterId::join(&a, &Call::new(), None, Some(&notifier));
        Notifier::intercept(Some(&notifier));
        a.exit(holder, Outcome::Success).unwrap().unwrap();
        let intercepted = Notifier::intercept(None);
        assert_eq!(intercepted.or_else(|| notifier.take(LONG_WAIT)), Some(waiter));
        holder = waiter.wait(&a, LONG_WAIT).unwrap().unwrap().unwrap().permit;
        intercepted.is_some()
    });
}

#[test]
fn an_exit_wakes_a_task_for_each_seat() {
    #[derive(Default)]
    struct Task(OnceLock<ThreadId>);
    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            _ = self.0.set(std::thread::current().id());
        }
    }
    let engine = Engine::new(rules("[[bulkhead]]; resource='a'; max=2; queue=2")).unwrap();
    let a = engine.guard("a").unwrap();
    most_hand_overs(|| {
        let holders = fill(&a, Call::new());
        let tasks = [(); 2].map(|()| {
            let (task, mut waiter) = (Arc::<Task>::default(), join(&a, Normal));
            let waker = Waker::from(task.clone());
            assert!(Pin::new(&mut waiter).poll(&mut Context::from_waker(&waker)).is_pending());
            (task, waiter)
        });
        drop(holders);
        let wakers = tasks.each_ref().map(|(task, _)| *task.0.wait());
        tasks.iter().for_each(|(_, it)| _ = a.exit(seated(it), Outcome::Success));
        wakers == [std::thread::current().id(); 2]
    });
}

/// A thread that is woken often runs before the one that woke it goes on.
#[test]
fn a_waiter_is_woken_only_once_the_ended_call_has_left_its_other_bulkheads() {
    struct Eager(Mutex<Waiter>, OnceLock<Option<Result<Admission, Declined>>>);
    impl Wake for Eager {
        fn wake(self: Arc<Self>) {
            _ = self.1.set(self.0.lock().unwrap().wait(LONG_WAIT));
        }
    }
    let text = one_seat("queue=1;") + &one_seat("per='key'");
    let (a, call) = (Engine::new(rules(&text)).unwrap().guard("a").unwrap(), Call::new().key(7));
    for _ in 0..10 {
        let holder = a.enter_with(&call).unwrap();
        let task = Arc::new(Eager(Mutex::new(a.join_queue(&call, None)), OnceLock::new()));
        let (waker, mut waiter) = (Waker::from(task.clone()), task.0.lock().unwrap());
        assert!(Pin::new(&mut *waiter).poll(&mut Context::from_waker(&waker)).is_pending());
        drop(waiter);
        holder.succeed();
        let admission = task.1.wait().unwrap().unwrap();
        a.exit(admission.permit, Outcome::Success).unwrap().unwrap();
    }
}

#[test]
fn a_waiter_that_is_slow_to_wake_keeps_its_seat_and_holds_up_no_other() {
    let (_, a, clock) = manual("[[bulkhead]]; resource='a'; max=2; max_wait='1min'");
    let (notifier, holders) = (Notifier::new().unwrap(), fill(&a, Call::new()));
    let slow = WaiterId::join(&a, &Call::new(), None, Some(&notifier));
    let prompt = join(&a, Normal);
    drop(holders);
    seated(&prompt);
    clock.advance(ms(120_000));
    assert!(matches!(slow.wait(&a, LONG_WAIT), Ok(Some(Ok(_)))));
}

#[test]
fn as_many_callers_as_seats_and_places_all_get_through_and_no_more_than_max_run() {
    let engine = Engine::new(rules("[[bulkhead]]; resource='a'; max=2; queue=6")).unwrap();
    let (a, running) = (engine.guard("a").unwrap(), AtomicU32::new(0));
    let work = |_: resilience::Attempt<'_>| {
        assert!(running.fetch_add(1, SeqCst) < 2);
        std::thread::yield_now();
        Ok::<_, ()>(running.fetch_sub(1, SeqCst))
    };
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..50).for_each(|_| _ = a.call().within(LONG_WAIT).run(work).unwrap()));
        }
    });
    assert_eq!(count(&a, Counter::Succeeded), 400);
}

#[test]
fn a_reload_that_lowers_max_wait_ends_the_waits_that_have_begun() {
    let engine = Engine::new(rules(&one_seat("queue=3"))).unwrap();
    let a = engine.guard("a").unwrap();
    let _holder = a.enter().unwrap();
    let waiters = [(); 2].map(|()| join(&a, Normal));
    reload(&engine, &one_seat("queue=3; max_wait='10ms'"));
    assert_eq!(waiters.each_ref().map(refused), [Reason::Bulkhead; 2]);
}
