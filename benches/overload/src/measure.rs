//! How well a limiter did.

use crate::scenario::{Arrival, Scenario};

/// The figures of one run, or the means of several.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    /// Calls finished in time over the ideal, which in each phase is the lesser of arrivals and
    /// capacity, less the share that is too slow even for an idle server.
    pub goodput: f64,
    /// The 99th percentile of admitted calls' latency, over theirs on an idle server.
    pub p99: f64,
    /// The share refused in phases whose load is at most 0.8 of capacity.
    pub false_refusals: f64,
    /// Seconds into the last phase until goodput holds at 0.9 and mean latency within 2x.
    pub recovery_seconds: f64,
    /// The share of the highest priority's calls that were served in time.
    pub top_served: f64,
    /// `p99` for those calls alone.
    pub top_p99: f64,
    /// Goodput, up to 1, over `p99`.
    pub score: f64,
}

/// The calls that arrived in whole seconds that hold about a hundred.
#[derive(Clone, Copy, Default)]
struct Bucket {
    calls: f64,
    in_time: f64,
    latency_ns: f64,
    idle_latency_ns: f64,
}

/// The 99th percentile of the first of each pair of times, over that of the second.
fn p99_ratio(pairs_ns: &[[f64; 2]]) -> f64 {
    let p99 = |side: usize| {
        let mut times_ns = Vec::from_iter(pairs_ns.iter().map(|pair| pair[side]));
        *times_ns.select_nth_unstable_by(pairs_ns.len() * 99 / 100, f64::total_cmp).1
    };
    if pairs_ns.is_empty() { 1.0 } else { p99(0) / p99(1) }
}

impl Figures {
    /// Scores a run, given when each call ended, or `None` if it was refused.
    pub fn of(scenario: &Scenario, arrivals: &[Arrival], ends_ns: &[Option<u64>]) -> Self {
        let deadline_ns = scenario.deadline_ms * 1e6;
        let [mut ideal, mut good, mut calm, mut calm_refused, mut top, mut top_good] = [0.0_f64; 6];
        let (mut latencies_ns, mut top_latencies_ns) = (Vec::new(), Vec::new());
        let mut recovery_seconds = 0.0;
        for (phase, start_ns, end_ns) in scenario.spans().skip(scenario.unscored) {
            let capacity = scenario.capacity(phase);
            let bucket_seconds = (100.0 / phase.rate.min(capacity)).ceil();
            let whole_buckets = (phase.seconds / bucket_seconds) as usize;
            let mut buckets = vec![Bucket::default(); whole_buckets + 1];
            let [first, last] =
                [start_ns, end_ns].map(|ns| arrivals.partition_point(|call| call.at_ns < ns));
            let (calls, mut possible) = ((last - first) as f64, 0.0);
            for (call, end_ns) in arrivals[first..last].iter().zip(&ends_ns[first..last]) {
                let idle_latency_ns = call.demand_ns as f64 * phase.slowdown;
                let latency_ns = end_ns.map(|end_ns| (end_ns - call.at_ns) as f64);
                let in_time = f64::from(latency_ns.is_some_and(|ns| ns <= deadline_ns));
                let is_top = f64::from(call.priority == 0);
                possible += f64::from(idle_latency_ns <= deadline_ns);
                (good, top, top_good) = (good + in_time, top + is_top, top_good + is_top * in_time);
                let seconds = (call.at_ns - start_ns) as f64 / 1e9;
                let bucket = &mut buckets[(seconds / bucket_seconds) as usize];
                bucket.calls += 1.0;
                bucket.in_time += in_time;
                if let Some(latency_ns) = latency_ns {
                    bucket.latency_ns += latency_ns;
                    bucket.idle_latency_ns += idle_latency_ns;
                    latencies_ns.push([latency_ns, idle_latency_ns]);
                    top_latencies_ns.extend(latencies_ns.last().filter(|_| call.priority == 0));
                }
            }
            ideal += possible * (capacity * phase.seconds / calls).min(1.0);
            if phase.rate <= 0.8 * capacity {
                calm += calls;
                calm_refused +=
                    ends_ns[first..last].iter().filter(|ns| ns.is_none()).count() as f64;
            }
            let is_well = |bucket: &Bucket| {
                bucket.in_time >= 0.9 * bucket.calls.min(capacity * bucket_seconds)
                    && bucket.latency_ns <= 2.0 * bucket.idle_latency_ns
            };
            recovery_seconds = buckets[..whole_buckets]
                .windows(3)
                .position(|three| three.iter().all(is_well))
                .map_or(phase.seconds, |bucket| bucket as f64 * bucket_seconds);
        }
        let (goodput, p99) = (good / ideal, p99_ratio(&latencies_ns));
        Self {
            goodput,
            p99,
            false_refusals: calm_refused / calm.max(1.0),
            recovery_seconds,
            top_served: top_good / top,
            top_p99: p99_ratio(&top_latencies_ns),
            score: goodput.min(1.0) / p99,
        }
    }

    /// The mean of each figure.
    pub fn mean(runs: &[Self]) -> Self {
        let mean =
            |figure: fn(&Self) -> f64| runs.iter().map(figure).sum::<f64>() / runs.len() as f64;
        Self {
            goodput: mean(|run| run.goodput),
            p99: mean(|run| run.p99),
            false_refusals: mean(|run| run.false_refusals),
            recovery_seconds: mean(|run| run.recovery_seconds),
            top_served: mean(|run| run.top_served),
            top_p99: mean(|run| run.top_p99),
            score: mean(|run| run.score),
        }
    }
}
