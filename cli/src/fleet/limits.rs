//! Asking the server for tokens.

use std::sync::LazyLock;
use std::time::Duration;

use redis::Script;
use resilience::ClusterLimit;
use resilience::primitives::engine::ClusterReport;

use super::Server;

const SOURCE: &str = include_str!("lease.lua");
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));
/// Part of each key. Change it with the form of the script's state.
const STATE_FORMAT: u32 = 1;
/// Lua's numbers are exact below this.
const TOTAL_MASK: u64 = (1 << 52) - 1;

/// What a host asks for.
#[derive(Clone, Copy)]
pub struct Ask {
    /// The stock that would see it through the next few reports.
    pub want: u64,
    /// The fewest tokens that are of use to it.
    pub lot: u64,
    /// It wants no more, not even a reserve.
    pub is_leaving: bool,
}

/// The server's answer.
pub struct Grant {
    /// The tokens that the host may hold, counting those that it reported.
    pub allowed: u64,
    pub hosts: u32,
    pub ready_in: Duration,
    /// When a busy host should report again.
    pub report_in: Duration,
}

pub fn ask(
    server: &mut Server,
    (host_id, now_ns): (u64, u64),
    limit: &ClusterLimit,
    report: &ClusterReport,
    ask: Ask,
) -> anyhow::Result<Grant> {
    let key = server.key(&format!("limit:{STATE_FORMAT}:{}", limit.key));
    // Tokens turn over once a report at best, so a short period is counted over a second or more.
    let periods = Duration::from_secs(1).as_nanos().div_ceil(limit.rate.period.as_nanos()) as u32;
    let count = limit.rate.count.saturating_mul(periods.into());
    let period_ms = (limit.rate.period * periods).as_secs_f64() * 1e3;
    let kind = if limit.burst.is_some() { "bucket" } else { "window" };
    let lease = &report.lease;
    let arguments = (
        (1, key, format!("{host_id:x}")),
        (kind, count, period_ms, limit.burst.unwrap_or(0)),
        (now_ns / 1_000_000, lease.held, lease.admitted & TOTAL_MASK, report.local_count),
        (ask.want, ask.lot, lease.smallest_refused.is_some(), ask.is_leaving),
    );
    // `Script::invoke` would load the script on every node of a cluster, and fail if one is down.
    let (allowed, hosts, ready_ms, report_ms) = server.request(|connection| {
        match redis::cmd("EVALSHA").arg(SCRIPT.get_hash()).arg(&arguments).query(connection) {
            Err(error) if error.code() == Some("NOSCRIPT") => {
                redis::cmd("EVAL").arg(SOURCE).arg(&arguments).query(connection)
            }
            answer => answer,
        }
    })?;
    let (ready_in, report_in) = (Duration::from_millis(ready_ms), Duration::from_millis(report_ms));
    Ok(Grant { allowed, hosts, ready_in, report_in })
}
