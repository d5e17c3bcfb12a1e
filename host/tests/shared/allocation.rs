//! The call path allocates nothing, and resources that come and go take no more memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::VecDeque;

use resilience::{Call, CallError, Capacities, Counter, Engine, Key, Notifier, Reason, WaiterId};

use crate::process::*;
use crate::support::*;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every request on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's promises are the ones needed.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        // SAFETY: the caller's promises are the ones needed.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

#[test]
fn admitting_refusing_and_reading_the_machine_allocate_nothing() {
    assert_eq!(allocations(|| drop(std::hint::black_box(Box::new(1)))), 1);
    let load = if cfg!(windows) { "" } else { "max_load=9999.0" };
    let (_, a, clock) = manual(&format!(
        "[system]; max_cpu=1.0; {load}; max_avg_time='1h';
         [[limit]]; resource='a'; rate='900/s'; warm_up='1s';
         [[limit]]; resource='a'; rate='2/s'; per='key'; message='slow down';
         [[bulkhead]]; resource='a'; max=2; per='origin';
         [[breaker]]; resource='a'; consecutive_errors=2; open_for='100ms';
         [[timeout]]; resource='a'; after='p99'; min='1ms'; max='1s';
         [[retry]]; resource='a'; [[access]]; resource='a'; deny=['intruder']",
    ));
    let mut causes = 0;
    let calls = || {
        for turn in 0..2000_u64 {
            clock.advance(ms(5));
            let keys = [Key::from(turn % 7), Key::from("second")];
            let origin = if turn % 50 == 0 { "intruder" } else { "web" };
            let call = Call::new().keys(&keys).origin(origin).inbound();
            drop([(); 3].map(|()| a.enter_with(&call)));
            let work = |_: resilience::Attempt<'_>| if turn % 100 < 3 { Err(()) } else { Ok(()) };
            if let Err(CallError::Rejected(rejected)) = a.call().retry_on(|()| true).run(work) {
                causes += usize::from(std::error::Error::source(&rejected).is_some());
            }
        }
    };
    // Only a refused retry does: the last error's text, and the box that holds it.
    assert_eq!(allocations(calls), 2 * causes);
    for reason in [Reason::Access, Reason::Breaker, Reason::Bulkhead, Reason::Limit] {
        assert!(count(&a, Counter::refused(reason)) > 0, "{reason}");
    }
    assert!(count(&a, Counter::Retries) > 0 && count(&a, Counter::BreakerClosed) > 0);
}

#[test]
fn exits_that_tell_a_notifier_allocate_nothing() {
    let engine = Engine::new(rules("[[bulkhead]]; resource='a'; max=200; queue=200")).unwrap();
    let (a, notifier) = (engine.guard("a").unwrap(), Notifier::new().unwrap());
    let mut holders = [(); 200].map(|()| a.enter().unwrap()).into_iter();
    let waiters = [(); 200].map(|()| WaiterId::join(&a, &Call::new(), None, Some(&notifier)));
    assert_eq!(allocations(|| holders.by_ref().for_each(|holder| holder.succeed())), 0);
    let mut told = waiters.map(|_| notifier.take(LONG_WAIT).unwrap());
    told.sort();
    assert_eq!(told, waiters);
}

#[test]
#[cfg(unix)]
fn a_childs_first_call_and_recovery_allocate_nothing() {
    let place = Place::new();
    let (_, shared) = place.open("[[bulkhead]]; resource='a'; max=1");
    let (_, private, _) = manual("[[bulkhead]]; resource='a'; max=1");
    let gets_the_seat =
        |a: &resilience::Guard| assert_eq!(allocations(|| eventually(|| a.allow())), 0);
    let _held = private.enter().unwrap();
    Child::fork(|| gets_the_seat(&private)).succeeds();
    Child::holding(|| shared.enter().unwrap()).kill();
    Child::fork(|| gets_the_seat(&shared)).succeeds();
    assert_eq!(count(&shared, Counter::Recovered), 1);
}

#[test]
fn a_million_pattern_resources_run_in_fixed_memory_and_old_guards_still_work() {
    let capacities = Capacities { resources: 1024, ..Capacities::default() };
    let (engine, clock) = sized("[[bulkhead]]; pattern='[0-9]+'; max=1", capacities);
    let first = engine.guard("0").unwrap();
    let (mut live, mut bytes_early) = (VecDeque::new(), 0);
    for number in 0..1_000_000 {
        clock.advance(ms(1));
        let guard = engine.guard(&format!("{number:07}")).unwrap();
        live.push_back((guard.enter().unwrap().into_owned(), guard));
        if live.len() > 100 {
            assert!(!live.pop_front().unwrap().1.allow());
        }
        bytes_early = if number == 10_000 { LIVE_BYTES.get() } else { bytes_early };
    }
    assert_eq!(LIVE_BYTES.get(), bytes_early);
    let stats = engine.stats().unwrap();
    assert!(stats.resources_reclaimed > 998_000 && stats.resource("0").is_none());
    assert_eq!(fill(&first, Call::new()).len(), 1);
}

#[test]
fn recovery_after_a_kill_allocates_nothing() {
    let place = Place::new();
    let (_, a) = place.open("[[bulkhead]]; resource='a'; max=1");
    place.holding(|place| place.attach().enter().unwrap().into_owned()).kill();
    assert_eq!(allocations(|| eventually(|| a.allow())), 0);
}
