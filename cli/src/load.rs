//! `resilience load`.

use std::io::Write;

use resilience::DEFAULT_SOURCE;

use crate::rule_files::RuleFiles;
use crate::segment::Segment;
use crate::text::counted;

/// Replace the rules of a running segment, keeping their state
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    segment: Segment,
    /// The source to replace; the others stay as they are
    #[arg(long, default_value = DEFAULT_SOURCE)]
    source: String,
    #[command(flatten)]
    rules: RuleFiles,
}

pub fn run(args: &Args, out: &mut impl Write) -> anyhow::Result<()> {
    let rules = args.rules.read()?;
    let engine = args.segment.attach()?;
    engine.load_rules(&args.source, &rules)?;
    let loaded = counted(rules.rules().len(), "rule");
    Ok(writeln!(out, "source {:?} has {loaded}, at version {}", args.source, engine.version())?)
}
