//! `resilience rules`.

use std::io::Write;

use anyhow::ensure;
use resilience::rules::to_toml;

use crate::segment::Segment;

/// Print the rules in force, as TOML
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    segment: Segment,
    /// Only the rules of this source
    #[arg(long)]
    source: Option<String>,
}

pub fn run(args: &Args, out: &mut impl Write) -> anyhow::Result<()> {
    let engine = args.segment.look()?;
    let mut sources = engine.sources()?;
    if let Some(source) = &args.source {
        ensure!(sources.contains(source), "there is no source {source:?}, only {sources:?}");
        sources = vec![source.clone()];
    }
    let mut sections = Vec::new();
    for source in sources {
        let rules = engine.rules(Some(&source))?;
        if !rules.is_empty() {
            sections.push(format!("# source {source:?}\n{}", to_toml(&rules)));
        }
    }
    let text = if sections.is_empty() { to_toml(&[]) } else { sections.join("\n") };
    Ok(out.write_all(text.as_bytes())?)
}
