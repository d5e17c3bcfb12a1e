//! What the manual promises of overload control. All of it runs in virtual time, from fixed seeds.

use crate::measure::Figures;
use crate::ours::AUTO;
use crate::scenario::{Phase, Scenario};
use crate::{SEEDS, run_ours};

fn scenario(name: &str) -> Scenario {
    let mut all = Scenario::named().into_iter().chain(Scenario::unusual()).chain(Scenario::roomy());
    all.find(|scenario| scenario.name == name).unwrap()
}

#[track_caller]
fn assert_scores(runs: &[Figures], mean: f64, worst: f64) {
    assert!(Figures::mean(runs).score >= mean, "{:?}", Figures::mean(runs));
    assert!(runs.iter().all(|run| run.score >= worst), "{runs:#?}");
}

#[test]
fn the_testbed_agrees_with_erlangs_formula() {
    // With no queue, 32 workers that are offered 64 calls' work refuse 51.4% of them.
    let double = scenario("double");
    let double = Scenario { phases: vec![double.phases[1]], unscored: 0, ..double };
    let figures = run_ours("[[bulkhead]]\nresource = 'api'\nmax = 32", &double, SEEDS);
    assert!((figures.top_served - 0.486).abs() < 0.005 && figures.p99 < 1.001, "{figures:?}");
}

#[test]
fn auto_meets_its_goals_in_each_named_scenario() {
    let check = |scenario: &Scenario| {
        let figures = run_ours(AUTO, scenario, SEEDS);
        let Figures { goodput, p99, false_refusals, recovery_seconds, .. } = figures;
        assert!(
            goodput >= 0.92 && p99 <= 1.3 && false_refusals <= 0.015 && recovery_seconds <= 10.0,
            "{}: {figures:?}",
            scenario.name
        );
        figures
    };
    assert_scores(&Vec::from_iter(Scenario::named().iter().map(check)), 0.89, 0.75);
}

#[test]
fn auto_meets_its_goals_in_random_scenarios() {
    let runs = (5000..5030).map(|number| run_ours(AUTO, &Scenario::drawn(number), 1..2));
    assert_scores(&Vec::from_iter(runs), 0.84, 0.55);
}

#[test]
fn auto_follows_a_server_that_changes_abruptly() {
    for (number, trouble) in [
        (103_453, "calls pile up behind the two workers that are left"),
        (103_879, "the calls from before a probe are slow to clear"),
        (7_000_038, "the server quickens and loses workers at once"),
        (7_000_232, "the server slows, and then quickens under overload"),
    ] {
        let figures = run_ours(AUTO, &Scenario::drawn(number), 1..2);
        assert!(figures.score >= 0.7, "{trouble}: {figures:?}");
    }
}

#[test]
fn auto_lets_the_bursts_and_moods_of_a_server_with_room_pass() {
    for name in ["fan-out", "bursts", "wander", "surge"] {
        let figures = run_ours(AUTO, &scenario(name), 1..2);
        assert!(figures.goodput >= 0.97, "{name}: {figures:?}");
    }
}

#[test]
fn auto_admits_slow_calls_from_the_start() {
    for scenario in Scenario::roomy().iter().filter(|scenario| scenario.unscored == 0) {
        let figures = run_ours(AUTO, scenario, SEEDS);
        assert!(figures.false_refusals <= 0.015, "{}: {figures:?}", scenario.name);
    }
}

#[test]
fn auto_admits_the_calls_that_a_pause_of_its_process_held_up() {
    for scenario in Scenario::pausing() {
        let figures = run_ours(AUTO, &scenario, 1..2);
        assert!(figures.false_refusals <= 0.002, "{}: {figures:?}", scenario.name);
    }
}

#[test]
fn pauses_do_not_hide_a_queue() {
    for pauses_ms in [(300, 100), (2000, 300)].map(Some) {
        let figures = run_ours(AUTO, &Scenario { pauses_ms, ..scenario("double") }, 1..2);
        assert!(figures.goodput >= 0.5 && figures.p99 <= 2.0, "{figures:?}");
    }
}

#[test]
fn auto_soon_admits_calls_that_have_become_slow() {
    for (name, seeds) in [("50 ms to 1 s", 1..9), ("slower, with streams", 1..3)] {
        let figures = run_ours(AUTO, &scenario(name), seeds);
        assert!(figures.false_refusals <= 0.15, "{name}: {figures:?}");
    }
}

#[test]
fn a_few_slow_calls_do_not_set_off_a_bound_on_average_time() {
    for (name, time) in [("mixed", "200ms"), ("sparse", "800ms")] {
        let figures =
            run_ours(&format!("[system]\nmax_avg_time = '{time}'"), &scenario(name), SEEDS);
        assert!(figures.false_refusals <= 0.015, "{name}: {figures:?}");
    }
}

#[test]
fn a_small_server_that_starts_under_a_flood_loses_its_queue() {
    let flood = Phase { seconds: 8.0, rate: 800.0, workers: 4, slowdown: 1.0 };
    let (phases, deadline_ms) = (vec![flood; 2], 60_000.0);
    let start = Scenario { phases, deadline_ms, sigma: 0.1, ..scenario("steady") };
    let figures = run_ours(AUTO, &start, SEEDS);
    assert!(figures.goodput >= 0.92 && figures.p99 <= 2.0, "{figures:?}");
}

#[test]
fn the_top_priority_is_served_at_twice_the_load() {
    for rules in [
        AUTO,
        "[[bulkhead]]\nresource = 'api'\nmax = 36",
        "[system]\nmax_in_flight = 'auto'",
        "[system]\nmax_in_flight = 36",
        "[system]\nmax_rate = '300/s'",
    ] {
        let figures = run_ours(rules, &scenario("classes"), 1..2);
        assert!(figures.top_served >= 0.98 && figures.top_p99 <= 1.2, "{rules}: {figures:?}");
    }
}

#[test]
fn a_bound_on_average_time_keeps_goodput_and_recovers() {
    for (name, goodput) in [("double", 0.97), ("tenfold", 0.9), ("thrash", 0.8), ("classes", 0.97)]
    {
        let figures = run_ours("[system]\nmax_avg_time = '200ms'", &scenario(name), 1..2);
        assert!(
            figures.goodput >= goodput && figures.recovery_seconds <= 10.0,
            "{name}: {figures:?}"
        );
        assert!(name != "classes" || figures.top_served >= 0.98, "{figures:?}");
    }
}
