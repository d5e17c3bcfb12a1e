//! `resilience simulate`.

mod calls;
mod generated;
mod numbers;
mod plot;
mod replay;
mod summary;
mod timeline;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use resilience::Capacities;

use self::replay::{Arrival, Replay};
use crate::rule_files::{self, FormatArg};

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
    /// Print `verdict,wait_ms` for each call, in place of the summary
    #[arg(long)]
    verdicts: bool,
    /// Draw admitted calls, refused calls and breaker state over time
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
    let mut replay = Replay::new(rules.clone(), capacities, timeline)?;
    let mut header = args.verdicts.then_some("verdict,wait_ms\n");
    let mut play = |arrival: &Arrival<'_>| {
        let verdict = replay.enter(arrival)?;
        if args.verdicts {
            out.write_all(header.take().unwrap_or_default().as_bytes())?;
            match verdict {
                Ok(0) => out.write_all(b"pass,0\n")?,
                Ok(wait_ns) => writeln!(out, "pass,{}", numbers::format_ms(wait_ns))?,
                Err(reason) => writeln!(out, "{reason},0")?,
            }
        }
        Ok(())
    };
    match &args.calls {
        Some(path) => calls::read(path, &mut play)?,
        None => args.generated.generate(&rules, &mut play)?,
    }
    out.write_all(header.unwrap_or_default().as_bytes())?;
    replay.finish()?;
    if let Some((path, timeline)) = args.plot.as_ref().zip(replay.timeline.as_ref()) {
        std::fs::write(path, plot::svg(timeline)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    if !args.verdicts {
        replay.summary.write(&replay.engine.stats()?, out)?;
    }
    Ok(())
}
