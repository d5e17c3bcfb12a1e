//! Pausing or killing a caller just before a chosen atomic operation.
//!
//! A kill unwinds the stack. The core has no destructor on these paths, so memory is left exactly
//! as SIGKILL would leave it.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use resilience_core::Word;

use crate::explore::once;

struct Killed;

#[derive(Default)]
struct Script {
    operations: usize,
    /// The next is the last.
    pauses: Vec<(usize, Box<dyn FnOnce()>)>,
    kill_at: Option<usize>,
}

thread_local!(static SCRIPT: RefCell<Option<Script>> = const { RefCell::new(None) });

fn before_operation() {
    // Taken out, so that what runs during a pause is not itself counted or interrupted.
    let Some(mut script) = SCRIPT.take() else { return };
    if let Some((_, meanwhile)) = script.pauses.pop_if(|(at, _)| *at == script.operations) {
        meanwhile();
    }
    if script.kill_at == Some(script.operations) {
        resume_unwind(Box::new(Killed));
    }
    script.operations += 1;
    SCRIPT.set(Some(script));
}

/// The script as `work` left it, unless it was killed.
fn run(script: Script, work: impl FnOnce()) -> Option<Script> {
    Word::watch(before_operation);
    SCRIPT.set(Some(script));
    match catch_unwind(AssertUnwindSafe(work)) {
        Err(payload) if !payload.is::<Killed>() => resume_unwind(payload),
        _ => SCRIPT.take(),
    }
}

/// Kills `work` after `at` operations. False if it ended first.
pub fn kill(at: usize, work: impl FnOnce()) -> bool {
    run(Script { kill_at: Some(at), ..Script::default() }, work).is_none()
}

/// Runs `meanwhile` after `at` operations of `work`. False if `work` ended first.
pub fn pause(at: usize, meanwhile: impl FnOnce() + 'static, work: impl FnOnce()) -> bool {
    let script = Script { pauses: vec![(at, Box::new(meanwhile))], ..Script::default() };
    run(script, work).unwrap().pauses.is_empty()
}

/// Pauses `work` before and after one operation. False if it ended first.
pub fn pause_around(
    at: usize,
    before: impl FnOnce() + 'static,
    after: impl FnOnce() + 'static,
    work: impl FnOnce(),
) -> bool {
    let pauses = vec![(at + 1, Box::new(after) as _), (at, Box::new(before) as _)];
    run(Script { pauses, ..Script::default() }, work).unwrap().pauses.is_empty()
}

/// Pauses `work`, and kills it `later` operations after it resumes. False if it ended first.
pub fn pause_and_kill(
    at: usize,
    meanwhile: impl FnOnce() + 'static,
    later: usize,
    work: impl FnOnce(),
) -> bool {
    let pauses = vec![(at, Box::new(meanwhile) as _)];
    run(Script { operations: 0, pauses, kill_at: Some(at + later) }, work).is_none()
}

/// Runs `scenario` on one thread for 0, 1, 2... until it returns false, and returns that number.
pub fn at_each_operation(scenario: impl Fn(usize) -> bool + Copy + Send + Sync + 'static) -> usize {
    (0..).find(|&at| !once(move || scenario(at))).unwrap()
}
