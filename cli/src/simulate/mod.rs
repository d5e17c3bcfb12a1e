//! `resilience simulate`.

mod calls;
mod generated;
mod numbers;
mod plot;
mod replay;
mod server;
mod summary;
mod timeline;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use resilience::rules::Kind;
use resilience::{Capacities, RuleSet};

use self::replay::{Arrival, Replay};
use crate::rule_files::{self, FormatArg};
use crate::text::warn;

/// Run calls through the real engine on a manual clock
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").args(["calls", "load"]).required(true))]
pub struct Args {
    /// Rule files, loaded together
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    rules: Vec<PathBuf>,
    #[command(flatten)]
    format: FormatArg,
    /// A CSV file of calls, with the columns time_ms and resource; - is standard input
    #[arg(long, value_name = "FILE.csv", conflicts_with = "Load")]
    calls: Option<PathBuf>,
    /// The decimal mark of the calls, for numbers such as 1,234 that could be read both ways
    #[arg(long, value_name = "MARK", value_parser = [".", ","], requires = "calls")]
    decimal_mark: Option<String>,
    /// Print `verdict,wait_ms` for each call, in place of the summary
    #[arg(long)]
    verdicts: bool,
    /// Make calls as `enter` or a microcontroller does, and not as protected calls
    #[arg(long)]
    permits: bool,
    /// Draw admitted calls, refused calls, breaker state and a server's latency over time
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Draw this resource; may be repeated [default: the first six that are called]
    #[arg(long, value_name = "NAME", requires = "plot")]
    plot_resource: Vec<String>,
    /// The engine's room for resources that have state at one time
    #[arg(long, value_name = "COUNT")]
    max_resources: Option<u32>,
    /// The engine's room for keys in debt or in flight
    #[arg(long, value_name = "COUNT")]
    max_keys: Option<u32>,
    /// The engine's room for calls in flight
    #[arg(long, value_name = "COUNT")]
    max_permits: Option<u32>,
    #[command(flatten, next_help_heading = "Generated load")]
    generated: generated::Load,
    #[command(flatten, next_help_heading = "Server")]
    server: server::Settings,
}

/// Names are compared exactly, so a call of "API" gets past the rules of "api".
fn note_near_misses<'a>(rules: &RuleSet, called: impl Iterator<Item = &'a str>) {
    const MOST_NOTES: usize = 10;
    let named: HashSet<_> = rule_files::named_resources(rules).into_iter().collect();
    let alike: HashMap<_, _> = named.iter().map(|name| (calls::squash(name), *name)).collect();
    let misses = called.filter(|name| !named.contains(name));
    let misses: BTreeSet<_> =
        misses.filter_map(|name| Some((name, *alike.get(&calls::squash(name))?))).collect();
    for (called, named) in misses.into_iter().take(MOST_NOTES) {
        warn(format_args!(
            "note: the rules of {named:?} do not cover {called:?}: names must match exactly"
        ));
    }
}

fn note_idle_system_rules(rules: &RuleSet) {
    if rules.rules().iter().any(|rule| matches!(rule.kind, Kind::System(_))) {
        warn(format_args!(
            "note: system rules cover only inbound calls: give --inbound, or an `inbound` column"
        ));
    }
}

fn note_empty_plots(chosen: &[String], summary: &summary::Summary) {
    for name in chosen.iter().filter(|name| summary.resources().all(|called| called != *name)) {
        warn(format_args!("note: nothing called {name:?}, so its plot is empty"));
    }
}

pub fn run(args: &Args, out: &mut impl Write) -> anyhow::Result<()> {
    let rules = rule_files::read(&args.rules, &args.format)?;
    let capacities = Capacities {
        resources: args.max_resources.unwrap_or_default(),
        keys: args.max_keys.unwrap_or_default(),
        permits: args.max_permits.unwrap_or_default(),
        ..Capacities::default()
    };
    let timeline = args.plot.as_ref().map(|_| timeline::Timeline::new(&args.plot_resource));
    let mut replay = Replay::new(rules.clone(), capacities, args.server, timeline)?;
    replay.uses_permits = args.permits;
    let mut header = args.verdicts.then_some("verdict,wait_ms\n");
    let mut has_inbound = false;
    let mut write_verdicts = |replay: &mut Replay| {
        while let Some(verdict) = replay.take_verdict() {
            out.write_all(header.take().unwrap_or_default().as_bytes())?;
            match verdict {
                _ if !args.verdicts => {}
                Ok(0) => out.write_all(b"pass,0\n")?,
                Ok(wait_ns) => writeln!(out, "pass,{}", numbers::format_ms(wait_ns))?,
                Err(reason) => writeln!(out, "{reason},0")?,
            }
        }
        anyhow::Ok(())
    };
    let mut play = |arrival: &Arrival<'_>| {
        has_inbound |= arrival.call.is_inbound();
        replay.enter(arrival)?;
        write_verdicts(&mut replay)
    };
    match &args.calls {
        Some(path) => {
            let mark = args.decimal_mark.as_ref().and_then(|mark| mark.chars().next());
            calls::read(path, mark, &mut play)?
        }
        None => args.generated.generate(&rules, &mut play)?,
    }
    replay.finish()?;
    write_verdicts(&mut replay)?;
    out.write_all(header.unwrap_or_default().as_bytes())?;
    if !has_inbound {
        note_idle_system_rules(&rules);
    }
    note_empty_plots(&args.plot_resource, &replay.summary);
    note_near_misses(&rules, replay.summary.resources());
    if let Some((path, timeline)) = args.plot.as_ref().zip(replay.timeline.as_ref()) {
        std::fs::write(path, plot::svg(timeline)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    if !args.verdicts {
        replay.summary.write(&replay.engine.stats()?, out)?;
    }
    Ok(())
}
