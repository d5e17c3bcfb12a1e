//! `resilience key`.

use std::io::Write;
use std::time::Duration;

use anyhow::ensure;
use resilience::rules::format_duration;
use resilience::{Call, Guard, Key, Quota};

use crate::segment::Segment;
use crate::text::printable;

/// Show what one key has left of a resource's limits, or forget what it owes
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    segment: Segment,
    resource: String,
    /// The key, or the origin for a limit that is per origin
    #[arg(allow_negative_numbers = true)]
    key: String,
    /// Forget what it owes. For a cluster limit, on every host
    #[arg(long)]
    reset: bool,
    /// The caller, for a limit that has an `origin`. By default KEY
    #[arg(long, value_name = "NAME")]
    origin: Option<String>,
    /// The entrance, for a limit that has one
    #[arg(long, value_name = "NAME")]
    entrance: Option<String>,
}

fn rounded_up(duration: Duration) -> String {
    let mut left = duration.as_secs() + u64::from(duration.subsec_nanos() != 0);
    let parts = [(86_400, "d"), (3600, "h"), (60, "min"), (1, "s")];
    let terms = parts.iter().filter_map(|(unit, name)| {
        let count = left / unit;
        left %= unit;
        (count != 0).then(|| format!("{count}{name}"))
    });
    terms.collect()
}

fn describe(guard: &Guard, quota: Quota) -> String {
    let (name, _) = guard.label(quota.rule).unwrap_or_default();
    let Quota { limit, remaining, used, .. } = quota;
    let period = format_duration(quota.period);
    let mut line = format!("{}: {remaining} of {limit} in {period} left", printable(&name));
    if used > limit {
        line += &format!(", {} over", used - limit);
    }
    if !quota.reset_after.is_zero() {
        line += &format!(", all back in {}", rounded_up(quota.reset_after));
    }
    line
}

pub fn run(args: &Args, out: &mut impl Write) -> anyhow::Result<()> {
    let (engine, Args { resource, key, .. }) = (args.segment.attach()?, args);
    ensure!(
        engine.stats()?.resource(resource).is_some(),
        "no rule names {resource:?}, and no process has used it"
    );
    let guard = engine.guard(resource)?;
    // A limit may take its key from any position.
    let keys = vec![Key::from(&**key); 1 << 15];
    let call = Call::new().keys(&keys).origin(args.origin.as_deref().unwrap_or(key));
    let call = call.entrance(args.entrance.as_deref().unwrap_or_default());
    if args.reset {
        ensure!(guard.reset(&call)?, "no limit of {resource:?} is divided by key or origin");
        writeln!(out, "{key:?} owes nothing to {resource:?}")?;
    }
    let quotas = guard.quotas(&call)?;
    ensure!(args.reset || !quotas.is_empty(), "no limit of {resource:?} applies to {key:?}");
    for quota in quotas {
        writeln!(out, "{}", describe(&guard, quota))?;
    }
    Ok(())
}
