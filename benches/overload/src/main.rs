//! Overload control in virtual time: `max = "auto"`, and Netflix's limiters through the same loop.
//!
//! Usage: bench-overload FIRST-RANDOM-SCENARIO [CLASS-PATH-OF-THE-PEERS]
//!        bench-overload cost

mod cost;
#[cfg(test)]
mod goals;
mod measure;
mod netflix;
mod ours;
mod random;
mod scenario;
mod server;

use std::ops::Range;

use measure::Figures;
use netflix::{LIMITS, Netflix};
use ours::{AUTO, Ours};
use scenario::Scenario;
use server::{Run, serve};

const SEEDS: Range<u64> = 1..4;
const RANDOM_SCENARIOS: u64 = 60;

/// The mean figures of ours under these rules.
fn run_ours(rules: &str, scenario: &Scenario, seeds: Range<u64>) -> Figures {
    let run = |seed| serve(vec![Run::new(scenario, &scenario.arrivals(seed), Ours::new(rules))]);
    Figures::mean(&Vec::from_iter(seeds.flat_map(run)))
}

/// For each scenario, the mean figures of ours, and of each peer if there are any.
fn run_all(
    scenarios: &[Scenario],
    seeds: Range<u64>,
    peers: Option<&Netflix>,
) -> Vec<Vec<Figures>> {
    let ours = |scenario| vec![run_ours(AUTO, scenario, seeds.clone())];
    let mut rows = Vec::from_iter(scenarios.iter().map(ours));
    let Some(peers) = peers else { return rows };
    let traffic =
        Vec::from_iter(scenarios.iter().flat_map(|scenario| {
            seeds.clone().map(move |seed| (scenario, scenario.arrivals(seed)))
        }));
    for limit in 0..LIMITS.len() {
        let runs =
            traffic.iter().map(|(scenario, calls)| Run::new(scenario, calls, peers.limiter(limit)));
        let figures = serve(runs.collect());
        for (row, runs) in rows.iter_mut().zip(figures.chunks(seeds.clone().count())) {
            row.push(Figures::mean(runs));
        }
    }
    rows
}

fn print_row(title: &str, cells: impl IntoIterator<Item = String>) {
    println!("| {title} | {} |", Vec::from_iter(cells).join(" | "));
}

/// A row with one figure for each limiter, made from that limiter's figures in all scenarios.
fn print_summary(title: &str, rows: &[Vec<Figures>], summary: impl Fn(&[Figures]) -> String) {
    let column = |at| Vec::from_iter(rows.iter().map(|row: &Vec<Figures>| row[at]));
    print_row(title, (0..rows[0].len()).map(|at| summary(&column(at))));
}

fn scores(runs: &[Figures]) -> String {
    let worst = runs.iter().map(|run| run.score).fold(1.0, f64::min);
    format!("{:.2} / {worst:.2}", Figures::mean(runs).score)
}

fn print_group(name: &str, scenarios: &[Scenario], peers: Option<&Netflix>) -> Vec<Vec<Figures>> {
    let rows = run_all(scenarios, SEEDS, peers);
    let cell =
        |figures: &Figures| format!("{:.0} / {:.1}", 100.0 * figures.goodput.min(1.0), figures.p99);
    for (scenario, row) in scenarios.iter().zip(&rows) {
        print_row(&scenario.name, row.iter().map(cell));
    }
    print_summary(&format!("**{name}: mean / worst score**"), &rows, scores);
    rows
}

fn main() {
    let mut arguments = std::env::args().skip(1).peekable();
    if arguments.next_if_eq("cost").is_some() {
        return cost::print_table();
    }
    let first = arguments.next().and_then(|number| number.parse::<u64>().ok());
    let first = first.expect("the first argument numbers the first random scenario");
    let peers = arguments.next().map(|class_path| Netflix::start(&class_path));
    let names = ["auto"].into_iter().chain(LIMITS.into_iter().filter(|_| peers.is_some()));
    print_row("goodput in % / p99", names.clone().map(str::to_owned));
    print_row("---", names.map(|_| "--:".to_owned()));

    let scenarios = Scenario::named();
    let named = print_group("named", &scenarios, peers.as_ref());
    let most =
        |runs: &[Figures], figure: fn(&Figures) -> f64| runs.iter().map(figure).fold(0.0, f64::max);
    print_summary("worst false refusals, %", &named, |runs| {
        format!("{:.1}", 100.0 * most(runs, |run| run.false_refusals))
    });
    print_summary("worst recovery, s", &named, |runs| {
        format!("{:.0}", most(runs, |run| run.recovery_seconds))
    });
    let classes = scenarios.iter().position(|scenario| scenario.priorities.len() > 1);
    print_summary("top priority: % served / p99", &named, |runs| {
        let figures = runs[classes.expect("one scenario has priorities")];
        format!("{:.1} / {:.1}", 100.0 * figures.top_served, figures.top_p99)
    });
    print_group("unusual", &Scenario::unusual(), peers.as_ref());

    let drawn = Vec::from_iter((first..first + RANDOM_SCENARIOS).map(Scenario::drawn));
    let title = format!("**{RANDOM_SCENARIOS} random: mean / worst score**");
    print_summary(&title, &run_all(&drawn, 1..2, peers.as_ref()), scores);
    print_ours_alone(first + 2_000_000);
}

/// More scenarios than there is time to ask the peers about.
fn print_ours_alone(first: u64) {
    println!("\n| a server with room | refused, % |\n|---|--:|");
    for scenario in Scenario::roomy().into_iter().chain(Scenario::pausing()) {
        let refused = run_ours(AUTO, &scenario, 1..11).false_refusals;
        print_row(&scenario.name, [format!("{:.1}", 100.0 * refused)]);
    }
    println!("\n| random scenarios | mean / worst score | under 0.55 |\n|---|--:|--:|");
    let usual = Vec::from_iter((first..first + 2000).map(Scenario::drawn));
    let wide = Vec::from_iter((first..first + 200).map(Scenario::drawn_widely));
    for (name, scenarios) in [("as above", usual), ("from wider ranges", wide)] {
        let runs = run_all(&scenarios, 1..2, None).concat();
        let poor = runs.iter().filter(|run| run.score < 0.55).count();
        print_row(&format!("{} {name}", runs.len()), [scores(&runs), poor.to_string()]);
    }
}
