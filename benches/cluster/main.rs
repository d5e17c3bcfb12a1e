//! A cluster-limited call beside a local one, a metrics scrape, and a fleet's load on Redis.

mod fleet;

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use resilience::primitives::Renewal;
use resilience::{Engine, Guard, RuleSet};
use serde_json::{Value, json};

use crate::fleet::{HOSTS, KEYS, LIMITS, RATE_PER_SECOND, SATURATED};

type Fallible<T> = Result<T, Box<dyn Error>>;

const ROUNDS: usize = 41;
const CALLS: u32 = 100_000;
/// A cluster-limited call may cost 1.2 times a local one.
const GOAL: f64 = 1.0 / 1.2;

fn row(case: &str, threads: usize, ours_ns: f64, local_ns: Option<f64>) -> Value {
    json!({
        "case": case, "interface": "rust", "threads": threads, "ours_ns": ours_ns,
        "peer": local_ns.map(|_| "the same limit on one host"), "peer_ns": local_ns,
        "goal": local_ns.map(|_| GOAL), "floor_ns": null,
    })
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn call_ns(guard: &Guard, threads: usize, is_admitted: bool) -> f64 {
    let start = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| (0..CALLS).for_each(|_| assert_eq!(guard.allow(), is_admitted)));
        }
    });
    start.elapsed().as_nanos() as f64 / f64::from(CALLS)
}

/// `stock` is the lease's tokens, or `None` for a lease that has ended.
fn compare(case: &str, settings: &str, stock: Option<i64>, threads: usize) -> Fallible<Value> {
    let engine = Engine::new(RuleSet::from_text(&format!(
        "[[limit]]\nresource = 'local'\n{settings}\n\
         [[limit]]\nresource = 'fleet'\n{settings}\ncluster = true"
    ))?)?;
    let (leases, local, fleet) = (engine.leases()?, engine.guard("local")?, engine.guard("fleet")?);
    let (change, until_ns) = stock.map_or((0, 0), |tokens| (tokens, u64::MAX));
    leases
        .renew(&leases.limits()?[0], Renewal { change, until_ns, hosts: 1, ..Renewal::default() });
    // The refusing case's one token.
    local.allow();
    let round = |_| [&fleet, &local].map(|guard| call_ns(guard, threads, stock != Some(0))).into();
    let (ours, theirs) = (0..ROUNDS).map(round).unzip();
    Ok(row(case, threads, median(ours), Some(median(theirs))))
}

fn scrape(resources: usize) -> Fallible<Value> {
    let rules = "[[limit]]\npattern = '.*'\nrate = '100/s'\n\
        [[breaker]]\npattern = '.*'\nerror_ratio = 0.5";
    let engine = Engine::new(RuleSet::from_text(rules)?)?;
    for index in 0..resources {
        engine.guard(&format!("resource-{index}"))?.enter()?.succeed();
    }
    let round = |_| {
        let start = Instant::now();
        black_box(engine.stats()?.to_prometheus());
        Ok(start.elapsed().as_nanos() as f64)
    };
    let times = (0..ROUNDS).map(round).collect::<Fallible<_>>()?;
    Ok(row(&format!("metrics page, {resources} resources"), 1, median(times), None))
}

fn main() -> Fallible<()> {
    let [_, command, output] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: bench-cluster RESILIENCE FILE.json".into());
    };
    let (window, bucket) = ("rate = '1000000000/s'", "rate = '1000000000/s'\nburst = 1000000000");
    let plenty = Some(i32::MAX.into());
    let cases = [
        ("cluster window, leased", window, plenty),
        ("cluster bucket, leased", bucket, plenty),
        ("cluster window, refused", "rate = '1/h'", Some(0)),
        ("cluster window, cut off", window, None),
    ];
    let mut rows = Vec::new();
    for (case, settings, stock) in cases {
        for threads in [1, 2] {
            rows.push(compare(case, settings, stock, threads)?);
        }
    }
    rows.extend([scrape(100)?, scrape(1000)?]);
    let case = format!(
        "Redis's time in a second: {HOSTS} hosts, {LIMITS} limits, {SATURATED} saturated, {KEYS} keys"
    );
    let shares = fleet::run(command.as_ref())?;
    let mut busy = row(&case, 1, shares.busy * 1e9, Some(0.5e9));
    (busy["peer"], busy["goal"]) = ("half a second".into(), 1.into());
    let (case, rule_ns) = ("between a saturated limit's calls there", 1e9 / RATE_PER_SECOND as f64);
    let mut pace = row(case, 1, rule_ns / shares.admitted, Some(rule_ns));
    (pace["peer"], pace["goal"]) = ("its rule".into(), 0.97.into());
    rows.extend([busy, pace]);
    rows.iter().for_each(|row| println!("{row}"));
    Ok(std::fs::write(output, Value::from(rows).to_string())?)
}
