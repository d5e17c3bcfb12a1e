//! The whole protected call.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, RwLock};

use resilience::{Attempt, Call, CallError, Counter, Engine, Guard, MAX_POOL_THREADS, Reason};

use crate::support::*;

const RETRY: &str = "[[retry]]; resource='a'; attempts=4; backoff='1s'; jitter=false;";
const TIMEOUT: &str = "[[timeout]]; resource='a'; after='100ms';";

type Answer = Result<u32, &'static str>;

fn describe(result: Result<u32, CallError<&str>>) -> String {
    match result {
        Ok(value) => value.to_string(),
        Err(CallError::Rejected(rejected)) => rejected.reason().to_string(),
        Err(cause) => cause.to_string(),
    }
}

#[test]
fn only_errors_named_as_safe_are_retried() {
    let (_, a, clock) = manual(RETRY);
    let third_works =
        |attempt: Attempt<'_>| if attempt.number() < 3 { Err("reset") } else { Ok(3) };
    assert_eq!(describe(a.call().run(third_works)), "reset");
    let call = a.call().retry_on(|error| *error == "reset");
    assert_eq!(describe(call.run(|_| Err("declined"))), "declined");
    assert_eq!((clock.now(), count(&a, Counter::Admitted)), (ms(0), 2));
    assert_eq!((describe(call.run(third_works)), clock.now()), ("3".into(), ms(3000)));
    assert_eq!(describe(call.run(|_| Err("reset"))), "reset");
    assert_eq!((clock.now(), count(&a, Counter::Retries)), (ms(10_000), 5));
}

#[test]
fn a_server_that_declines_is_retried_and_throttled_but_opens_no_breaker() {
    let (_, a, clock) = manual(&format!(
        "{RETRY} [[breaker]]; resource='a'; consecutive_errors=1; [[throttle]]; resource='a'"
    ));
    let call = a.call().declined_on(|error| *error == "429").retry_on(|_| true);
    let call = call.fallback(|_| Ok(7));
    assert_eq!((describe(call.run(|_| Err("429"))), clock.now()), ("7".into(), ms(7000)));
    assert_eq!((count(&a, Counter::Cancelled), count(&a, Counter::Failed)), (4, 0));
    let once = a.call().declined_on(|_| true);
    let refusal = (0..200).map(|_| describe(once.run(|_| Err("429")))).find(|end| end != "429");
    assert_eq!(refusal, Some(Reason::Throttle.to_string()));
}

#[test]
fn an_hour_of_backoff_runs_at_once_on_a_manual_clock() {
    let (_, a, clock) =
        manual("[[retry]]; resource='a'; attempts=61; backoff='1min'; jitter=false");
    assert_eq!(describe(a.call().retry_on(|_| true).run(|_| Err("down"))), "down");
    assert_eq!(clock.now(), ms(3_600_000));
}

#[test]
fn a_refusal_is_not_retried_and_the_fallback_gets_the_cause() {
    let (_, a, _) = manual(&format!("{RETRY} [[breaker]]; resource='a'; consecutive_errors=2"));
    let call = a.call().retry_on(|_| true).fallback(|cause| match cause {
        CallError::Rejected(rejected) if rejected.reason() == Reason::Breaker => Ok(7),
        cause => Err(cause),
    });
    assert_eq!(describe(call.run(|_| Err("down"))), "7");
    let counters = [Counter::Failed, Counter::RefusedBreaker, Counter::Fallbacks];
    assert_eq!(counters.map(|counter| count(&a, counter)), [2, 1, 1]);
}

#[test]
fn a_closed_engine_runs_no_fallback_even_when_the_deadline_has_passed() {
    let (engine, a, _) = manual("[]");
    engine.close();
    let result = a.call().within(ms(0)).fallback(|_| Ok(1)).run(|_| Answer::Ok(2));
    assert!(matches!(result, Err(CallError::Engine(_))), "{result:?}");
}

#[test]
fn a_refusal_that_ends_the_retries_has_the_last_error_as_its_cause() {
    let (_, a, _) = manual(&format!("{RETRY} [[breaker]]; resource='a'; consecutive_errors=2"));
    let fail = |attempt: Attempt<'_>| {
        Err::<(), _>(std::io::Error::other(format!("try {}", attempt.number())))
    };
    let error = a.call().retry_on(|_| true).run(fail).unwrap_err();
    assert!(matches!(error, CallError::Rejected(_)));
    assert!(std::error::Error::source(&error).unwrap().to_string().contains("try 2"));
}

#[test]
fn an_inner_refusal_is_neutral_however_it_is_wrapped_unless_the_work_has_handled_it() {
    type Wrapped = Box<dyn std::error::Error + Send + Sync>;
    let (engine, a, _) = manual(&format!("{RETRY} [[bulkhead]]; resource='b'; max=0"));
    let b = engine.guard("b").unwrap();
    let handles = |_: Attempt<'_>| b.enter().map(drop).map_err(|_| "the cache is down too");
    assert!(a.call().run(handles).is_err());
    let lets_out = move |_: Attempt<'_>| -> Result<(), Wrapped> {
        b.enter().map_err(std::io::Error::other)?.succeed();
        Ok(())
    };
    let call = a.call().retry_on(|_| true);
    assert!(call.run(lets_out.clone()).is_err() && call.run_pooled(lets_out).is_err());
    let counters = [Counter::Failed, Counter::Cancelled, Counter::Retries];
    assert_eq!(counters.map(|counter| count(&a, counter)), [1, 2, 0]);
}

#[test]
fn a_late_call_excuses_the_calls_around_it_only_until_one_of_them_recovers() {
    let (engine, a, _) = manual("[]");
    let [middle, inner] = ["b", "c"].map(|name| engine.guard(name).unwrap());
    let late = |_: Attempt<'_>| {
        let result = inner.call::<(), ()>().within(ms(0)).run(|_| Ok(()));
        result.map_err(|_| "too late".to_owned())
    };
    _ = a.call().run(|_| middle.call().run(late));
    assert_eq!([count(&a, Counter::Cancelled), count(&a, Counter::Failed)], [1, 0]);
    _ = a.call().run(|_| {
        middle.call().fallback(|_| Ok(())).run(late).unwrap();
        Err::<(), _>("the dependency is down".to_owned())
    });
    assert_eq!([count(&a, Counter::Cancelled), count(&a, Counter::Failed)], [1, 1]);
}

#[test]
fn a_refusal_that_is_kept_does_not_excuse_an_error_that_cannot_hold_it() {
    let (engine, a, _) = manual("[[bulkhead]]; resource='b'; max=0");
    let (b, mut kept) = (engine.guard("b").unwrap(), Vec::new());
    _ = a.call().run(|_| {
        kept.extend(b.enter().err());
        Err::<(), _>("the dependency is down")
    });
    assert_eq!((kept.len(), count(&a, Counter::Failed)), (1, 1));
}

#[test]
fn an_ignored_error_is_neutral_and_goes_straight_to_the_caller() {
    let (_, a, _) = manual(&format!("{RETRY} [[breaker]]; resource='a'; consecutive_errors=1"));
    let call = a.call().ignore(|error| *error == "404").retry_on(|_| true).fallback(|_| Ok(0));
    assert_eq!(describe(call.run(|_| Err("404"))), "404");
    assert_eq!(describe(call.run_pooled(|_| Err("404"))), "404");
    assert_eq!((count(&a, Counter::Cancelled), count(&a, Counter::Admitted)), (2, 2));
}

#[test]
fn retry_after_lengthens_a_pause_and_the_deadline_ends_the_retries() {
    let (_, a, clock) = manual(RETRY);
    let seen = RefCell::new(Vec::new());
    let call = a.call().retry_on(|_| true).retry_after(|_| Some(ms(1500))).within(ms(5000));
    let result = call.run(|attempt| {
        seen.borrow_mut().push(attempt.remaining().unwrap());
        Err("busy")
    });
    assert_eq!((describe(result), clock.now()), ("busy".into(), ms(3500)));
    assert_eq!(*seen.borrow(), [ms(5000), ms(3500), ms(1500)]);
    assert_eq!(describe(a.call().within(ms(0)).run(|_| Ok(1))), "the call timed out");
    assert_eq!(count(&a, Counter::Admitted), 3);
}

#[test]
fn a_stated_max_backoff_bounds_retry_after_and_a_minute_does_otherwise() {
    for (keys, longest) in [("", ms(60_000)), ("max_backoff='10s'", ms(10_000))] {
        let (_, a, _) = manual(&format!("{RETRY} {keys}"));
        assert_eq!(a.retry(1, Some(longest), None), Ok(longest));
        assert_eq!(a.retry(1, Some(longest + ms(1)), None), Err(resilience::GiveUp::Deadline));
    }
}

#[test]
fn a_paced_call_waits_and_its_timeout_starts_afterwards() {
    let pacer = "[[limit]]; resource='a'; rate='1/s'; max_wait='5s'; per='key'";
    let (_, a, clock) = manual(&format!("{TIMEOUT}{pacer}"));
    let call = || a.call().with(Call::new().key("k"));
    let remaining_ms = |attempt: Attempt<'_>| Ok(attempt.remaining().unwrap().as_millis() as u32);
    assert_eq!(describe(call().run(remaining_ms)), "100");
    assert_eq!(describe(call().within(ms(900)).run(remaining_ms)), "limit");
    assert_eq!((describe(call().run(remaining_ms)), clock.now()), ("100".into(), ms(1000)));
    assert_eq!(describe(call().within(ms(1040)).run(remaining_ms)), "40");
}

#[test]
fn inline_work_that_overruns_counts_as_timed_out_and_keeps_its_result() {
    let (_, a, clock) = manual(TIMEOUT);
    let slow = |_: Attempt<'_>| {
        clock.advance(ms(101));
        Ok(1)
    };
    assert_eq!(describe(a.call().run(slow)), "1");
    assert_eq!((count(&a, Counter::TimedOut), count(&a, Counter::Succeeded)), (1, 0));
    assert!(!a.should_warn(), "the overrun has given the one warning");
    assert!(manual(TIMEOUT).1.should_warn());
}

#[test]
fn in_a_full_outage_retries_add_only_the_budgets_share() {
    let (_, a, clock) = manual("[[retry]]; resource='a'; attempts=5; backoff='1us'; budget=0.2");
    let (call, attempts) = (a.call().retry_on(|_| true), Cell::new(0));
    for _ in 0..10_000 {
        clock.advance(ms(10));
        let result = call.run(|_| {
            attempts.set(attempts.get() + 1);
            Answer::Err("down")
        });
        assert!(result.is_err());
    }
    assert!((11_700..=12_010).contains(&attempts.get()), "{attempts:?}");
    assert!(count(&a, Counter::RetriesDenied) > 9000);
}

#[test]
fn a_panic_reaches_the_caller_and_counts_as_a_failure() {
    let (_, a, _) = manual("[[bulkhead]]; resource='a'; max=1; isolation='thread'");
    let work = |_: Attempt<'_>| -> Answer { std::panic::resume_unwind(Box::new("a bug")) };
    assert!(catch_unwind(AssertUnwindSafe(|| a.call().run(work))).is_err());
    assert!(catch_unwind(AssertUnwindSafe(|| a.call().run_pooled(work))).is_err());
    assert_eq!(describe(a.call().run_pooled(|_| Ok(1))), "1");
    assert_eq!(count(&a, Counter::Failed), 2);
}

/// Work that hangs for as long as the test holds its gate.
#[derive(Clone, Default)]
struct Hanging {
    gate: Arc<RwLock<()>>,
    started: Arc<AtomicUsize>,
}

impl Hanging {
    fn work(&self) -> impl Fn(Attempt<'_>) -> Answer + Send + Sync + 'static {
        let hanging = self.clone();
        move |_| {
            hanging.started.fetch_add(1, SeqCst);
            drop(hanging.gate.read());
            Ok(1)
        }
    }

    fn call(&self, guard: &Guard) -> std::thread::JoinHandle<String> {
        let (guard, work) = (guard.clone(), self.work());
        std::thread::spawn(move || describe(guard.call().run_pooled(work)))
    }

    fn await_started(&self, calls: usize) {
        eventually(|| self.started.load(SeqCst) == calls);
    }
}

fn await_in_flight(guard: &Guard, calls: u64) {
    eventually(|| guard.stats().unwrap().in_flight == calls);
}

#[test]
fn a_pool_keeps_its_thread_when_abandoned_work_panics_as_it_is_dropped() {
    struct PanicsOnDrop;
    impl Drop for PanicsOnDrop {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new("a bug"));
        }
    }
    let (_, a, clock) =
        manual(&format!("{TIMEOUT} [[bulkhead]]; resource='a'; max=1; isolation='thread'"));
    let hanging = Hanging::default();
    let gate = hanging.gate.write().unwrap();
    let (guard, hang, captured) = (a.clone(), hanging.work(), PanicsOnDrop);
    let work = move |attempt: Attempt<'_>| {
        let _kept = &captured;
        hang(attempt)
    };
    let caller = std::thread::spawn(move || describe(guard.call().run_pooled(work)));
    hanging.await_started(1);
    clock.advance(ms(100));
    caller.join().unwrap();
    drop(gate);
    await_in_flight(&a, 0);
    let next = hanging.call(&a);
    hanging.await_started(2);
    assert_eq!(next.join().unwrap(), "1");
}

#[test]
fn a_timeout_frees_the_caller_and_not_the_seat() {
    let (_, a, clock) = manual(&format!("{TIMEOUT} [[bulkhead]]; resource='a'; max=1"));
    let hanging = Hanging::default();
    let gate = hanging.gate.write().unwrap();
    let caller = hanging.call(&a);
    hanging.await_started(1);
    clock.set(ms(100));
    assert_eq!(caller.join().unwrap(), "the call timed out");
    clock.set(ms(200));
    assert_eq!(refusal(&a).0, Reason::Bulkhead);
    clock.set(ms(500));
    drop(gate);
    await_in_flight(&a, 0);
    assert_eq!((count(&a, Counter::TimedOut), count(&a, Counter::Succeeded)), (1, 0));
    assert!(a.allow());
}

#[test]
fn a_pool_has_its_threads_and_its_queue_and_grows_on_reload() {
    let pool = |max| format!("[[bulkhead]]; resource='a'; max={max}; isolation='thread'; queue=1");
    let (engine, a, _) = manual(&pool(2));
    let hanging = Hanging::default();
    let gate = hanging.gate.write().unwrap();
    let mut callers: Vec<_> = (0..3).map(|_| hanging.call(&a)).collect();
    hanging.await_started(2);
    eventually(|| a.begin(&Call::new()).is_err());
    assert_eq!(hanging.call(&a).join().unwrap(), "bulkhead");
    assert_eq!(describe(engine.guard("b").unwrap().call().run_pooled(|_| Ok(2))), "2");
    assert_eq!(hanging.started.load(SeqCst), 2);

    reload(&engine, &pool(4));
    hanging.await_started(3);
    callers.push(hanging.call(&a));
    hanging.await_started(4);
    drop(gate);
    assert!(callers.into_iter().all(|caller| caller.join().unwrap() == "1"));
}

#[test]
fn queued_work_whose_time_is_up_never_starts() {
    let pool = "[[bulkhead]]; resource='a'; max=1; isolation='thread'; queue=1";
    let (engine, a, _) = manual(pool);
    let hanging = Hanging::default();
    let gate = hanging.gate.write().unwrap();
    let first = hanging.call(&a);
    hanging.await_started(1);
    reload(&engine, &format!("{pool}; max_wait='100ms'"));
    let queued = hanging.call(&a);
    eventually(|| (engine.sleep(ms(100)), queued.is_finished()).1);
    assert_eq!(queued.join().unwrap(), "bulkhead");
    assert_eq!(a.stats().unwrap().in_flight, 1);
    drop(gate);
    assert_eq!(first.join().unwrap(), "1");
    assert_eq!(describe(a.call().run_pooled(|_| Ok(2))), "2");
    assert_eq!(hanging.started.load(SeqCst), 1);
}

#[test]
fn without_a_bulkhead_the_pool_is_bounded_all_the_same() {
    assert_pool_is_bounded("", Call::new());
}

#[test]
fn a_bulkhead_for_other_calls_leaves_the_pool_bounded() {
    let pool = "[[bulkhead]]; resource='a'; max=2; isolation='thread'; commands_only=true";
    assert_pool_is_bounded(pool, Call::new().direction(resilience::Direction::Automatic));
}

fn assert_pool_is_bounded(other_rules: &str, call: Call<'_>) {
    let text = format!("[[timeout]]; resource='a'; after='100us'; {other_rules}");
    let engine = Engine::new(rules(&text)).unwrap();
    let (a, hanging) = (engine.guard("a").unwrap(), Hanging::default());
    let gate = hanging.gate.write().unwrap();
    for _ in 0..MAX_POOL_THREADS {
        assert_eq!(describe(a.call().with(call).run_pooled(hanging.work())), "the call timed out");
    }
    assert_eq!(describe(a.call().with(call).run_pooled(hanging.work())), "capacity");
    assert_eq!(describe(engine.guard("b").unwrap().call().run_pooled(|_| Ok(2))), "2");
    drop(gate);
    await_in_flight(&a, 0);
}

#[test]
fn on_the_real_clock_timeouts_are_retried_only_when_named_and_impatience_is_neutral() {
    let text = "[[timeout]]; resource='a'; after='5ms'; [[retry]]; resource='a'; backoff='1ms'";
    let engine = Engine::new(rules(text)).unwrap();
    let (a, b) = (engine.guard("a").unwrap(), engine.guard("b").unwrap());
    let hanging = Hanging::default();
    let gate = hanging.gate.write().unwrap();
    assert_eq!(
        describe(a.call().retry_on(|_| true).run_pooled(hanging.work())),
        "the call timed out"
    );
    assert_eq!(count(&a, Counter::TimedOut), 1);
    let call = a.call().retry_on_timeout().fallback(|_| Ok(9));
    assert_eq!(describe(call.run_pooled(hanging.work())), "9");
    assert_eq!(count(&a, Counter::TimedOut), 4);

    assert_eq!(describe(b.call().within(ms(5)).run_pooled(hanging.work())), "the call timed out");
    drop(gate);
    await_in_flight(&b, 0);
    assert_eq!(count(&b, Counter::Cancelled), count(&b, Counter::Admitted));
}
