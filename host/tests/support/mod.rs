//! What both of the engine's test programs need.
#![allow(dead_code, reason = "each program uses a part")]

use std::time::{Duration, Instant};

use resilience::{Call, Capacities, Counter, Engine, Guard, ManualClock, Options, Permit};
use resilience::{Declined, PermitId, Priority, Reason, Rejected, RuleSet, Waiter};

/// Far longer than anything takes, even on a loaded machine.
pub const LONG_WAIT: Duration = Duration::from_secs(60);

pub const SMALL: Capacities = Capacities {
    resources: 8,
    rules: 16,
    keys: 64,
    permits: 32,
    processes: 16,
    holds: 4,
    stripes: 2,
};

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Rules on one line, with semicolons for line breaks.
pub fn toml(text: &str) -> String {
    text.replace(';', "\n")
}

pub fn rules(text: &str) -> RuleSet {
    RuleSet::from_text(&toml(text)).unwrap()
}

pub fn reload(engine: &Engine, text: &str) {
    engine.load_text(&toml(text)).unwrap();
}

pub fn sized(text: &str, capacities: Capacities) -> (Engine, ManualClock) {
    let clock = ManualClock::new();
    let options = Options::new().rules(rules(text)).clock(clock.clone()).seed(7);
    (options.capacities(capacities).lock_timeout(LONG_WAIT).open().unwrap(), clock)
}

/// An engine on a manual clock, and the guard of its resource "a".
pub fn manual(text: &str) -> (Engine, Guard, ManualClock) {
    let (engine, clock) = sized(text, Capacities::default());
    let guard = engine.guard("a").unwrap();
    (engine, guard, clock)
}

pub fn passes_with(guard: &Guard, call: Call<'_>, tries: usize) -> usize {
    (0..tries).filter(|_| guard.allow_with(&call).is_ok()).count()
}

pub fn passes(guard: &Guard, tries: usize) -> usize {
    passes_with(guard, Call::new(), tries)
}

/// As many permits as the rules give.
pub fn fill<'g>(guard: &'g Guard, call: Call<'_>) -> Vec<Permit<&'g Guard>> {
    (0..1000).map_while(|_| guard.enter_with(&call).ok()).collect()
}

#[track_caller]
pub fn refusal_of(guard: &Guard, call: Call<'_>) -> Rejected {
    guard.enter_with(&call).unwrap_err().rejected().unwrap().clone()
}

#[track_caller]
pub fn refusal(guard: &Guard) -> (Reason, Option<Duration>) {
    let rejected = refusal_of(guard, Call::new());
    (rejected.reason(), rejected.retry_after())
}

pub fn count(guard: &Guard, counter: Counter) -> u64 {
    guard.stats().unwrap().counts.get(counter)
}

pub fn join(guard: &Guard, priority: Priority) -> Waiter {
    guard.join_queue(&Call::new().priority(priority), None)
}

pub fn is_waiting(waiter: &Waiter) -> bool {
    waiter.wait(Duration::ZERO).is_none()
}

#[track_caller]
pub fn seated(waiter: &Waiter) -> PermitId {
    waiter.wait(LONG_WAIT).expect("it still waits").unwrap().permit
}

#[track_caller]
pub fn refused(waiter: &Waiter) -> Reason {
    match waiter.wait(LONG_WAIT) {
        Some(Err(Declined::Refused(refusal))) => refusal.reason,
        other => panic!("it got {other:?}"),
    }
}

#[track_caller]
pub fn eventually(mut is_true: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_true() {
        assert!(began.elapsed() < LONG_WAIT, "it never happened");
        std::thread::sleep(Duration::from_micros(200));
    }
}

#[track_caller]
pub fn assert_says<T>(result: Result<T, resilience::Error>, words: &str) {
    let error = result.map(drop).unwrap_err().to_string();
    assert!(error.contains(words), "{error:?} does not say {words:?}");
}
