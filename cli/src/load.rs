//! `resilience load`.

use std::io::Write;

use anyhow::{Context, ensure};
use resilience::{DEFAULT_SOURCE, Engine, RuleSet};

use crate::fleet::{self, RedisArgs};
use crate::rule_files::RuleFiles;
use crate::segment::Segment;
use crate::text::counted;

/// Replace the rules of a running segment, or with --redis of a whole fleet, keeping their state
#[derive(clap::Args)]
#[command(mut_arg("shared", |shared| shared.required(false).required_unless_present("redis")))]
pub struct Args {
    #[command(flatten)]
    segment: Option<Segment>,
    /// The source to replace; the others stay as they are
    #[arg(long, default_value = DEFAULT_SOURCE)]
    source: String,
    #[command(flatten)]
    rules: RuleFiles,
    #[command(flatten)]
    redis: RedisArgs,
}

pub fn run(args: &Args, out: &mut impl Write) -> anyhow::Result<()> {
    let (rules, source) = (args.rules.read()?, &args.source);
    let loaded = counted(rules.rules().len(), "rule");
    let Some(mut server) = args.redis.server()? else {
        let engine = args.segment.as_ref().context("give --shared or --redis")?.attach()?;
        engine.load_rules(source, &rules)?;
        return Ok(writeln!(
            out,
            "source {source:?} has {loaded}, at version {}",
            engine.version()
        )?);
    };
    // A segment that only the environment names is no part of this request.
    let usual = std::env::var_os("RESILIENCE_SHARED");
    let names_segment = |segment: &Segment| Some(segment.shared.as_os_str()) != usual.as_deref();
    ensure!(
        !args.segment.as_ref().is_some_and(names_segment),
        "give --shared or --redis, not both"
    );
    // A source's name that the agents would refuse is refused here, where somebody sees it.
    Engine::new(RuleSet::default())?.load_rules(source, &RuleSet::default())?;
    fleet::rules::publish(&mut server, source, &rules)?;
    Ok(writeln!(out, "published {loaded} as source {source:?}")?)
}
