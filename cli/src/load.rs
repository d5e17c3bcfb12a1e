//! `resilience load`.

use std::io::Write;

use resilience::rules::{Difference, Rule, differences, to_toml};
use resilience::{DEFAULT_SOURCE, Engine, RuleSet};

use crate::fleet::{self, RedisArgs};
use crate::place::Place;
use crate::rule_files::RuleFiles;
use crate::segment::Segment;
use crate::text::counted;

/// Replace the rules of a running segment, or with --redis of a whole fleet, keeping their state
#[derive(clap::Args)]
#[command(mut_arg("shared", |shared| shared.required(false).required_unless_present("redis")))]
pub struct Args {
    #[command(flatten)]
    segment: Option<Segment>,
    /// The source to replace; the others stay as they are. Without it, the service's own rules:
    /// all of them, or with --redis those that the files have too
    #[arg(long)]
    source: Option<String>,
    #[command(flatten)]
    rules: RuleFiles,
    #[command(flatten)]
    redis: RedisArgs,
}

/// A rule on one line, as its kind and its TOML settings.
fn line(rule: &Rule) -> String {
    format!("{} {}", rule.kind_name(), settings(rule).join(", "))
}

fn settings(rule: &Rule) -> Vec<String> {
    let toml = to_toml(std::slice::from_ref(rule));
    toml.lines().skip(1).filter(|line| !line.is_empty()).map(str::to_owned).collect()
}

fn describe(difference: &Difference) -> String {
    match difference {
        Difference::Added(rule) => format!("added    {}", line(rule)),
        Difference::Removed(rule) => format!("removed  {}", line(rule)),
        Difference::Changed { before, after } => {
            let (mut old, new) = (settings(before), settings(after));
            old.retain(|setting| !new.contains(setting));
            let was = if old.is_empty() { "the default".to_owned() } else { old.join(", ") };
            format!("changed  {} (was {was})", line(after))
        }
    }
}

fn load(
    engine: &Engine,
    source: &str,
    rules: &RuleSet,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let before = engine.rules(Some(source))?;
    engine.load_rules(source, rules)?;
    let differences = differences(&before, rules.rules());
    for difference in &differences {
        writeln!(out, "{}", describe(difference))?;
    }
    let (loaded, version) = (counted(rules.rules().len(), "rule"), engine.version());
    let unchanged = if differences.is_empty() { ", as before" } else { "" };
    writeln!(out, "source {source:?} has {loaded}{unchanged}, at version {version}")?;
    Ok(match engine.source_state(source)?.map_or(0, |state| state.processes) {
        0 => writeln!(
            out,
            "This lasts until the next load, or until a process starts with rules for this source."
        ),
        _ => writeln!(
            out,
            "This lasts until the service's own rules change, or all of its processes have stopped.\n\
             To keep it, change the service's rule file, or load it under another --source."
        ),
    }?)
}

pub fn run(args: &Args, out: &mut impl Write) -> anyhow::Result<()> {
    let (rules, source) = (args.rules.read()?, args.source.as_deref().unwrap_or(DEFAULT_SOURCE));
    let mut server = match Place::of(args.segment.as_ref(), &args.redis)? {
        Place::Segment(segment) => return load(&segment.attach()?, source, &rules, out),
        Place::Fleet(server) => server,
    };
    // A source's name that the agents would refuse is refused here, where somebody sees it.
    Engine::new(RuleSet::default())?.load_rules(source, &RuleSet::default())?;
    // With no rules it withdraws the source, which gives the service its own back.
    let adds = args.source.is_none() || rules.rules().is_empty();
    fleet::rules::publish(&mut server, source, &rules, adds)?;
    let loaded = counted(rules.rules().len(), "rule");
    Ok(writeln!(out, "published {loaded} as source {source:?}")?)
}
