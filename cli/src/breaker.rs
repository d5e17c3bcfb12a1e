//! `resilience breaker`.

use std::io::Write;

use resilience::Force;

use crate::segment::Segment;
use crate::text::warn;

/// Force a resource's breaker open or closed, through reloads and restarts
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    segment: Segment,
    /// The resource, which needs no breaker rule
    resource: String,
    #[arg(ignore_case = true)]
    state: State,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum State {
    /// Refuse every call
    Open,
    /// Let no breaker refuse a call
    #[value(alias = "closed")]
    Close,
    /// Leave it to the rules again
    Auto,
}

pub fn run(args: &Args, out: &mut impl Write) -> anyhow::Result<()> {
    let (force, words) = match args.state {
        State::Open => (Force::Open, "is forced open: every call is refused"),
        State::Close => (Force::Closed, "is forced closed: no breaker refuses its calls"),
        State::Auto => (Force::Auto, "follows its rules"),
    };
    let (engine, resource) = (args.segment.attach()?, &args.resource);
    if engine.stats()?.resource(resource).is_none() {
        warn(format_args!("note: no process has used {resource:?} yet; is it spelled right?"));
    }
    engine.guard(resource)?.force(force)?;
    Ok(writeln!(out, "{resource:?} {words}")?)
}
