//! Running a model through its interleavings.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use loom::thread::JoinHandle;
use resilience_core::Word;

/// The most pre-emptions in one execution, for each of a model's two searches.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// Loads see the newest value, and any two accesses of one word are tried in both orders.
    pub interleaved: usize,
    /// Loads see every stale value that their ordering allows.
    pub stale: usize,
}

pub const PRIMITIVE: Bounds = Bounds { interleaved: 3, stale: 3 };
pub const ENGINE: Bounds = Bounds { interleaved: 2, stale: 2 };
/// For scans of the key table, whose many loads multiply the stale values to try.
pub const SCANNING: Bounds = Bounds { interleaved: 2, stale: 1 };

/// Each setting is fixed here, so that no `LOOM_` variable can cut the search short.
fn search<T: Ord + Send + 'static>(
    preemptions: usize,
    model: impl Fn() -> T + Send + Sync + 'static,
) -> BTreeSet<T> {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_duration = None;
    builder.max_permutations = None;
    builder.checkpoint_file = None;
    // A thread that waits for a dead one passes this, which fails the test.
    builder.max_branches = 20_000;
    let found = Arc::new(Mutex::new(BTreeSet::new()));
    let sink = found.clone();
    builder.check(move || {
        Word::begin_execution();
        let result = model();
        sink.lock().unwrap().insert(result);
    });
    std::mem::take(&mut found.lock().unwrap())
}

/// Runs a scenario that has one thread.
pub fn once<T: Ord + Send + 'static>(scenario: impl Fn() -> T + Send + Sync + 'static) -> T {
    search(0, scenario).pop_first().unwrap()
}

/// Every result that `model` can have.
pub fn results<T: Ord + Send + 'static>(
    bounds: Bounds,
    model: impl Fn() -> T + Copy + Send + Sync + 'static,
) -> BTreeSet<T> {
    let (mut found, mut written) = (search(bounds.stale, model), Word::take_written());
    // The order of two loads matters only if some execution writes the word. So the search goes on
    // until it has known all such words from its start.
    loop {
        Word::make_loads_conflict(written.clone());
        found.extend(search(bounds.interleaved, model));
        Word::make_loads_conflict(BTreeSet::new());
        let known = written.len();
        written.extend(Word::take_written());
        if written.len() == known {
            return found;
        }
    }
}

/// Fails if `model` can have another result, and also if one of these is never reached: a model
/// whose threads do not really race proves nothing.
#[track_caller]
pub fn expect<T: Ord + Debug + Send + 'static, const N: usize>(
    bounds: Bounds,
    expected: [T; N],
    model: impl Fn() -> T + Copy + Send + Sync + 'static,
) {
    assert_eq!(results(bounds, model), BTreeSet::from(expected));
}

fn spawn<S: 'static, T: 'static>(
    shared: &Rc<S>,
    work: impl FnOnce(&S) -> T + 'static,
) -> JoinHandle<T> {
    let shared = shared.clone();
    Word::begin_race();
    loom::thread::spawn(move || work(&shared))
}

pub fn race<S: 'static, A: 'static, B: 'static>(
    shared: &Rc<S>,
    first: impl FnOnce(&S) -> A + 'static,
    second: impl FnOnce(&S) -> B + 'static,
) -> (A, B) {
    let (first, second) = (spawn(shared, first), spawn(shared, second));
    (first.join().unwrap(), second.join().unwrap())
}

pub fn race_three<S: 'static, A: 'static, B: 'static, C: 'static>(
    shared: &Rc<S>,
    first: impl FnOnce(&S) -> A + 'static,
    second: impl FnOnce(&S) -> B + 'static,
    third: impl FnOnce(&S) -> C + 'static,
) -> (A, B, C) {
    let first = spawn(shared, first);
    let (second, third) = race(shared, second, third);
    (first.join().unwrap(), second, third)
}

/// How many of `threads` that each try once succeed.
pub fn winners<S: 'static>(shared: &Rc<S>, threads: usize, attempt: fn(&S) -> bool) -> usize {
    let threads: Vec<_> = (0..threads).map(|_| spawn(shared, attempt)).collect();
    threads.into_iter().map(|thread| usize::from(thread.join().unwrap())).sum()
}

/// How many times in a row `attempt` succeeds.
pub fn drain(mut attempt: impl FnMut() -> bool) -> usize {
    (0..20).take_while(|_| attempt()).count()
}
