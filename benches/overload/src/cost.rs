//! What a guarded call costs under `max = "auto"`, beside one under a fixed `max`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use resilience::{Engine, Guard, RuleSet};

const CALLS: u32 = 200_000;
const ROUNDS: usize = 15;
const WARM_UP: Duration = Duration::from_secs(3);
const OTHER_RULES: &str = "[[limit]]\nresource = 'api'\nrate = '1000000000/s'\nburst = 1000000000\n\
                           [[breaker]]\nresource = 'api'\nerror_ratio = 0.5";

fn call_many(guard: &Guard, in_flight: usize) {
    let (mut permits, mut admitted) = (VecDeque::with_capacity(in_flight), 0);
    while admitted < CALLS {
        // A refusal would make `auto` look cheaper, so only admitted calls count.
        let is_admitted = guard.enter().map(|permit| permits.push_back(permit)).is_ok();
        admitted += u32::from(is_admitted);
        if (permits.len() == in_flight || !is_admitted)
            && let Some(oldest) = permits.pop_front()
        {
            oldest.succeed();
        }
    }
}

fn time(guard: &Guard, threads: usize, in_flight: usize) -> Duration {
    let start = Instant::now();
    std::thread::scope(|scope| {
        (0..threads).for_each(|_| _ = scope.spawn(|| call_many(guard, in_flight)))
    });
    start.elapsed()
}

pub fn print_table() {
    println!(
        "| rules | threads | in flight on each | fixed | auto | ratio |\n|---|--:|--:|--:|--:|--:|"
    );
    for (name, others) in [("bulkhead", ""), ("limit, bulkhead, breaker", OTHER_RULES)] {
        for (threads, in_flight) in [(1, 1), (1, 100), (2, 1)] {
            let guards = ["1000", "'auto'"].map(|max| {
                let text = format!("[[bulkhead]]\nresource = 'api'\nmax = {max}\n{others}");
                let engine = Engine::new(RuleSet::from_text(&text).expect("valid rules"));
                engine.and_then(|engine| engine.guard("api")).expect("an engine")
            });
            // A cold `auto` refuses a few of 100 calls, and any refusal slows the next second's calls.
            let start = Instant::now();
            while start.elapsed() < WARM_UP {
                time(&guards[1], threads, in_flight);
            }
            let rounds = [(); ROUNDS]
                .map(|()| guards.each_ref().map(|guard| time(guard, threads, in_flight)));
            let [fixed, auto] = [0, 1].map(|side| {
                let mut times = rounds.map(|round| round[side]);
                times.sort_unstable();
                times[ROUNDS / 2].as_secs_f64() * 1e9 / f64::from(CALLS)
            });
            let ratio = auto / fixed;
            println!(
                "| {name} | {threads} | {in_flight} | {fixed:.0} ns | {auto:.0} ns | {ratio:.2} |"
            );
        }
    }
}
