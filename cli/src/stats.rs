//! `resilience stats`.

use std::io::Write;

use resilience::ClusterMode;

use crate::report;
use crate::segment::Segment;
use crate::text::printable;

/// Print a segment's statistics once
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    segment: Segment,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print Prometheus text
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
    #[command(flatten)]
    keys: report::KeysArg,
}

pub fn run(args: &Args, out: &mut impl Write) -> anyhow::Result<()> {
    let engine = args.segment.look()?;
    let stats = args.keys.stats(&engine)?;
    if args.json {
        return Ok(writeln!(out, "{}", stats.to_json())?);
    }
    if args.prometheus {
        return Ok(out.write_all(stats.to_prometheus().as_bytes())?);
    }
    writeln!(out, "{}\n", report::headline(&engine, &stats))?;
    report::resources(&stats.resources, None).write(out)?;
    for table in [report::hot_keys(&stats), report::events(&engine)] {
        if !table.rows().is_empty() {
            writeln!(out)?;
            table.write(out)?;
        }
    }
    let local = stats.rules.iter().filter(|rule| rule.cluster == Some(ClusterMode::Local));
    let local = local.map(|rule| {
        format!("the cluster limit {:?} is local: no agent here is in touch with Redis", rule.name)
    });
    for (at, remark) in report::rule_remarks(&stats).chain(local).enumerate() {
        writeln!(out, "{}{}", if at == 0 { "\n" } else { "" }, printable(&remark))?;
    }
    Ok(())
}
