//! Times contenders in turns, and writes the rows that compare them.

use std::hint::black_box;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

const SAMPLES: usize = 21;
const SAMPLE_TIME: Duration = Duration::from_millis(15);
/// Long enough for the engine's upkeep to have seen the load.
const WARM_UP_TIME: Duration = Duration::from_millis(300);

/// Makes so many calls on each of so many threads, and gives the time that they took.
pub type Contender<'a> = Box<dyn Fn(u64, u64) -> Duration + 'a>;

/// A contender in which each thread calls what `start` gave it, with a running number.
pub fn threaded<'a, T, F: FnMut(u64) -> T>(start: impl Fn() -> F + Sync + 'a) -> Contender<'a> {
    Box::new(move |threads, calls| {
        let barrier = Barrier::new(threads as usize);
        let run = |thread: u64| {
            let mut call = start();
            barrier.wait();
            let began = Instant::now();
            // Each thread counts from a different place, so that threads do not move in step.
            (thread << 40..(thread << 40) + calls).for_each(|number| _ = black_box(call(number)));
            (began, Instant::now())
        };
        let runs: Vec<_> = std::thread::scope(|scope| {
            let others: Vec<_> =
                (1..threads).map(|thread| scope.spawn(move || run(thread))).collect();
            [run(0)]
                .into_iter()
                .chain(others.into_iter().map(|other| other.join().unwrap()))
                .collect()
        });
        runs.iter().map(|run| run.1).max().unwrap() - runs.iter().map(|run| run.0).min().unwrap()
    })
}

/// A contender whose threads keep no state of their own.
pub fn calling<'a, T>(call: impl Fn(u64) -> T + Sync + Copy + 'a) -> Contender<'a> {
    threaded(move || call)
}

/// Nanoseconds for one call of each contender, as a calling thread sees it. They take turns, so
/// that whatever else the machine does falls on all alike.
fn medians_ns(threads: u64, contenders: &[&Contender<'_>]) -> Vec<f64> {
    // More threads than cores take turns, which is not the call's cost.
    let turns = threads.div_ceil(std::thread::available_parallelism().unwrap().get() as u64);
    let calibrate = |contender: &&Contender<'_>| {
        let (began, mut calls) = (Instant::now(), 1);
        while began.elapsed() < WARM_UP_TIME {
            calls *= if contender(threads, calls) < SAMPLE_TIME * turns as u32 { 2 } else { 1 };
        }
        calls
    };
    let counts: Vec<u64> = contenders.iter().map(calibrate).collect();
    let mut samples = vec![Vec::new(); contenders.len()];
    for _ in 0..SAMPLES {
        for ((contender, calls), samples) in contenders.iter().zip(&counts).zip(&mut samples) {
            samples.push(contender(threads, *calls).as_nanos() as f64 / (calls * turns) as f64);
        }
    }
    let median =
        |mut samples: Vec<f64>| *samples.select_nth_unstable_by(SAMPLES / 2, f64::total_cmp).1;
    samples.into_iter().map(median).collect()
}

pub struct Table {
    /// Only cases whose names hold one of these run. With none, all do.
    filters: Vec<String>,
    rows: Vec<Value>,
}

impl Table {
    pub fn new() -> Self {
        let filters = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
        Self { filters, rows: Vec::new() }
    }

    pub fn wants(&self, case: &str, threads: u64) -> bool {
        let name = format!("{case}/{threads}$");
        self.filters.is_empty() || self.filters.iter().any(|filter| name.contains(filter))
    }

    /// Adds a row. `goal` is the wanted ratio of the peer's time to ours, and `clock_reads` are
    /// those that the case cannot do without.
    pub fn compare(
        &mut self,
        (case, threads): (&str, u64),
        ours: Contender<'_>,
        (name, peer): (&str, Contender<'_>),
        goal: f64,
        clock_reads: u32,
    ) {
        if self.wants(case, threads) {
            let floor = calling(move |_| {
                (0..clock_reads).for_each(|_| _ = black_box(resilience::now_ns()))
            });
            let times = medians_ns(threads, &[&ours, &peer, &floor]);
            self.add(
                case,
                threads,
                times[0],
                json!({"peer": name, "peer_ns": times[1], "goal": goal, "floor_ns": times[2]}),
            );
        }
    }

    /// Adds a row for something that no peer does.
    pub fn alone(&mut self, case: &str, ours: Contender<'_>) {
        if self.wants(case, 1) {
            let ours_ns = medians_ns(1, &[&ours])[0];
            self.add(case, 1, ours_ns, json!({"peer": null, "peer_ns": null, "goal": null}));
        }
    }

    fn add(&mut self, case: &str, threads: u64, ours_ns: f64, mut row: Value) {
        let peer_ns = row["peer_ns"].as_f64().unwrap_or(f64::NAN);
        println!(
            "{case}/{threads}: {ours_ns:.1} ns against {peer_ns:.1}, {:.2}x",
            peer_ns / ours_ns
        );
        (row["case"], row["interface"]) = (case.into(), "rust".into());
        (row["threads"], row["ours_ns"]) = (threads.into(), ours_ns.into());
        self.rows.push(row);
    }

    pub fn write(self) {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/bench");
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(format!("{folder}/rust.json"), Value::from(self.rows).to_string()).unwrap();
    }
}
