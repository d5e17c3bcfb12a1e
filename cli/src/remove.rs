//! `resilience remove`.

use std::io::Write;

use crate::segment::Segment;

/// Delete a segment that no process uses
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    segment: Segment,
}

pub fn run(args: &Args, out: &mut impl Write) -> anyhow::Result<()> {
    resilience::remove_segment(args.segment.options())?;
    Ok(writeln!(out, "removed {:?}", args.segment.shared)?)
}
