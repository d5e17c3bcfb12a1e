//! Runs contenders under criterion, and writes the rows that compare them.

use std::hint::black_box;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use serde_json::{Value, json};

const SAMPLES: usize = 30;
const TAIL_CALLS: u64 = 400_000;

/// Nanoseconds for one call, as one of the calling threads sees it.
#[derive(Clone, Copy)]
pub struct Timing {
    median_ns: f64,
    threads: u64,
}

pub struct Table {
    criterion: Criterion,
    rows: Vec<Value>,
}

/// Runs `work` on each thread at once, and returns what each returned and the time they all took.
fn race<T: Send>(threads: u64, work: impl Fn(u64) -> T + Sync) -> (Vec<T>, Duration) {
    let barrier = Barrier::new(threads as usize);
    let run = |thread| {
        barrier.wait();
        (Instant::now(), work(thread), Instant::now())
    };
    let runs: Vec<_> = std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|thread| scope.spawn(move || run(thread))).collect();
        [run(0)].into_iter().chain(others.into_iter().map(|other| other.join().unwrap())).collect()
    });
    let elapsed =
        runs.iter().map(|run| run.2).max().unwrap() - runs.iter().map(|run| run.0).min().unwrap();
    (runs.into_iter().map(|run| run.1).collect(), elapsed)
}

/// Each thread counts from a different place, so that threads do not move in step.
fn numbers(thread: u64, count: u64) -> std::ops::Range<u64> {
    thread << 40..(thread << 40) + count
}

impl Table {
    pub fn new() -> Self {
        let criterion = Criterion::default()
            .sample_size(SAMPLES)
            .nresamples(1001)
            .warm_up_time(Duration::from_millis(200))
            .measurement_time(Duration::from_millis(600))
            .configure_from_args();
        Self { criterion, rows: Vec::new() }
    }

    /// Times `call`, which is given a running number. `None` if the command line filters it out.
    pub fn time<T>(
        &mut self,
        name: &str,
        threads: u64,
        call: impl Fn(u64) -> T + Sync,
    ) -> Option<Timing> {
        // More threads than cores take turns, which is not the call's cost.
        let turns = threads.div_ceil(std::thread::available_parallelism().unwrap().get() as u64);
        let mut samples = Vec::new();
        let mut group = self.criterion.benchmark_group(format!("{threads} threads"));
        group.sampling_mode(SamplingMode::Flat).bench_function(name, |bencher| {
            bencher.iter_custom(|calls| {
                let elapsed = race(threads, |thread| {
                    numbers(thread, calls).for_each(|number| _ = black_box(call(number)))
                })
                .1;
                samples.push(elapsed.as_nanos() as f64 / (calls * turns) as f64);
                elapsed
            });
        });
        let mut samples = samples.split_off(samples.len().checked_sub(SAMPLES)?);
        samples.sort_by(f64::total_cmp);
        Some(Timing { median_ns: samples[SAMPLES / 2], threads })
    }

    /// The 99.9th percentile of single calls, two clock reads included.
    pub fn tail<T>(&self, threads: u64, call: impl Fn(u64) -> T + Sync) -> Option<Timing> {
        let timed = |number| {
            let began_ns = resilience::now_ns();
            black_box(call(number));
            resilience::now_ns().saturating_sub(began_ns)
        };
        let mut times =
            race(threads, |thread| numbers(thread, TAIL_CALLS).map(timed).collect::<Vec<_>>())
                .0
                .concat();
        let rank = times.len() * 999 / 1000;
        Some(Timing { median_ns: *times.select_nth_unstable(rank).1 as f64, threads })
    }

    /// Adds a row. `goal` is the wanted ratio of the peer's time to ours.
    pub fn compare(
        &mut self,
        case: &str,
        ours: Option<Timing>,
        peer: (&str, Option<Timing>),
        goal: Option<f64>,
        floor: Option<Timing>,
    ) {
        if let Some(ours) = ours.filter(|_| peer.0.is_empty() || peer.1.is_some()) {
            self.rows.push(json!({
                "case": case,
                "interface": "rust",
                "threads": ours.threads,
                "ours_ns": ours.median_ns,
                "peer": peer.1.map(|_| peer.0),
                "peer_ns": peer.1.map(|timing| timing.median_ns),
                "goal": goal,
                "floor_ns": floor.map(|timing| timing.median_ns),
            }));
        }
    }

    pub fn write(self) {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/bench");
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(format!("{folder}/rust.json"), Value::from(self.rows).to_string()).unwrap();
    }
}
