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
use server::{Limiter, serve};

const SEEDS: Range<u64> = 1..4;
const RANDOM_SCENARIOS: u64 = 60;

fn run(scenario: &Scenario, seed: u64, limiter: &mut dyn Limiter) -> Figures {
    let arrivals = scenario.arrivals(seed);
    Figures::of(scenario, &arrivals, &serve(scenario, &arrivals, limiter))
}

/// The mean figures of ours under these rules.
fn run_ours(rules: &str, scenario: &Scenario, seeds: Range<u64>) -> Figures {
    Figures::mean(&Vec::from_iter(seeds.map(|seed| run(scenario, seed, &mut Ours::new(rules)))))
}

/// The mean figures of ours, and of each peer if there are any.
fn run_all(scenario: &Scenario, seeds: Range<u64>, peers: &mut Option<Netflix>) -> Vec<Figures> {
    let mut columns = vec![run_ours(AUTO, scenario, seeds.clone())];
    if let Some(peers) = peers {
        columns.extend((0..LIMITS.len()).map(|limit| {
            let runs = seeds.clone().map(|seed| run(scenario, seed, peers.renew(limit)));
            Figures::mean(&Vec::from_iter(runs))
        }));
    }
    columns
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

fn print_group(
    name: &str,
    scenarios: &[Scenario],
    peers: &mut Option<Netflix>,
) -> Vec<Vec<Figures>> {
    let row = |scenario: &Scenario| {
        let row = run_all(scenario, SEEDS, peers);
        let cell = |figures: &Figures| {
            format!("{:.0} / {:.1}", 100.0 * figures.goodput.min(1.0), figures.p99)
        };
        print_row(&scenario.name, row.iter().map(cell));
        row
    };
    let rows = Vec::from_iter(scenarios.iter().map(row));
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
    let mut peers = arguments.next().map(|class_path| Netflix::start(&class_path));
    let names = ["auto"].into_iter().chain(LIMITS.into_iter().filter(|_| peers.is_some()));
    print_row("goodput in % / p99", names.clone().map(str::to_owned));
    print_row("---", names.map(|_| "--:".to_owned()));

    let scenarios = Scenario::named();
    let named = print_group("named", &scenarios, &mut peers);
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
    print_group("unusual", &Scenario::unusual(), &mut peers);

    let numbers = first..first + RANDOM_SCENARIOS;
    let drawn = numbers.map(|number| run_all(&Scenario::drawn(number), 1..2, &mut peers));
    let title = format!("**{RANDOM_SCENARIOS} random: mean / worst score**");
    print_summary(&title, &Vec::from_iter(drawn), scores);
}
