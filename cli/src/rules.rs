//! `resilience rules`.

use std::io::Write;

use anyhow::{Context, ensure};
use resilience::Engine;
use resilience::rules::to_toml;

use crate::fleet::rules::{adds, fetch, parse};
use crate::fleet::{RedisArgs, Server};
use crate::place::Place;
use crate::segment::Segment;

/// Print the rules in force, or with --redis those that are published, as TOML
#[derive(clap::Args)]
#[command(mut_arg("shared", |shared| shared.required(false).required_unless_present("redis")))]
pub struct Args {
    #[command(flatten)]
    segment: Option<Segment>,
    /// Only the rules of this source
    #[arg(long)]
    source: Option<String>,
    #[command(flatten)]
    redis: RedisArgs,
}

impl Args {
    fn chosen(&self, sources: Vec<String>) -> anyhow::Result<Vec<String>> {
        let Some(source) = &self.source else { return Ok(sources) };
        ensure!(sources.contains(source), "there is no source {source:?}, only {sources:?}");
        Ok(vec![source.clone()])
    }
}

fn in_force(args: &Args, engine: &Engine) -> anyhow::Result<Vec<String>> {
    let mut sections = Vec::new();
    for source in args.chosen(engine.sources()?)? {
        let rules = engine.rules(Some(&source))?;
        if !rules.is_empty() {
            sections.push(format!("# source {source:?}\n{}", to_toml(&rules)));
        }
    }
    Ok(sections)
}

fn published(args: &Args, server: &mut Server) -> anyhow::Result<Vec<String>> {
    let (stored, mut sections) = (fetch(server)?.sources, Vec::new());
    for source in args.chosen(stored.keys().cloned().collect())? {
        let text = stored[&source].text();
        let rules = parse(text).with_context(|| format!("cannot read source {source:?}"))?;
        let how = if adds(text) { ", added to the service's own rules" } else { "" };
        if !rules.rules().is_empty() {
            let toml = to_toml(rules.rules());
            sections.push(format!("# source {source:?}{how}\n{toml}"));
        }
    }
    Ok(sections)
}

pub fn run(args: &Args, out: &mut impl Write) -> anyhow::Result<()> {
    let sections = match Place::of(args.segment.as_ref(), &args.redis)? {
        Place::Segment(segment) => in_force(args, &segment.look()?)?,
        Place::Fleet(mut server) => published(args, &mut server)?,
    };
    let text = if sections.is_empty() { to_toml(&[]) } else { sections.join("\n") };
    Ok(out.write_all(text.as_bytes())?)
}
