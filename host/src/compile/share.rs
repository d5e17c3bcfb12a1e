//! One host's share of a limit that holds across hosts.

use std::time::Duration;

use resilience_core::limits::MAX_DURATION_NS;

use crate::rules::{Limit, Rate};

/// The rate and burst that one of `hosts` holds to while it is cut off. Unless the rule says so,
/// neither is zero where the fleet's is not.
pub(super) fn local_share(limit: &Limit, hosts: u32) -> (Rate, Option<u64>) {
    let Rate { count, period } = limit.rate;
    let longest = Duration::from_nanos(MAX_DURATION_NS);
    let whole_period = period.saturating_mul(hosts);
    let rate = limit.local_rate.unwrap_or(match count / u64::from(hosts) {
        _ if count == 0 => limit.rate,
        // Stretching a bucket's period loses nothing to rounding.
        _ if !limit.is_window() && whole_period <= longest => Rate { count, period: whole_period },
        0 => Rate { count: 1, period: (whole_period / count as u32).min(longest) },
        share => Rate { count: share, period },
    });
    (rate, limit.burst.map(|burst| (burst / u64::from(hosts)).max(1)))
}
