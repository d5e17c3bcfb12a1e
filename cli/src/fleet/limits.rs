//! Asking the server for tokens: what `lease.lua` is told, and what it answers.

use std::sync::LazyLock;
use std::time::Duration;

use redis::Value;
use resilience::ClusterLimit;
use resilience::primitives::engine::AgeMark;
use resilience::primitives::limits::MILLISECOND_NS;

use super::{Request, Script, TIMEOUT};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(&include_str!("lease.lua").replace("$TIMEOUT_MS", &TIMEOUT.as_millis().to_string()))
});
/// Part of each key. Agents that use different ones do not share a limit.
const STATE_FORMAT: u32 = 1;
/// Lua's numbers are exact below this.
const TOTAL_MASK: u64 = (1 << 52) - 1;

/// What a host asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ask {
    /// The stock that would see it through the next few reports.
    pub want: u64,
    /// The stock that would serve its largest recent burst.
    pub peak: u64,
    /// The fewest tokens that are of use to it.
    pub lot: u64,
}

/// One host's report on one limit.
pub struct Report {
    pub host_id: u64,
    pub sent_ns: u64,
    /// The longest that the host will spend from the answer's stock.
    pub term_ns: u64,
    pub held: u64,
    /// All the cost that it has admitted.
    pub admitted: u64,
    /// None of that is younger than this.
    pub admitted_age_ns: u64,
    /// The part of that which still counts, and which the server may not have heard of.
    pub unheard: u64,
    /// The ages of those calls, youngest first.
    pub unheard_ages: Vec<AgeMark>,
    /// When the last report that the server answered was sent. Zero if there was none.
    pub heard_ns: u64,
    /// What the server then said that the fleet had spent, in case it has forgotten.
    pub recalled: u64,
    pub recalled_ages: Vec<AgeMark>,
    pub refund: u64,
    /// The age of the oldest call that the refund is for.
    pub refund_age_ns: u64,
    pub ask: Ask,
    pub was_refused: bool,
    /// It wants no more, not even a reserve.
    pub is_leaving: bool,
    /// If not, a server that does not know the host changes nothing, and answers with nil.
    pub may_join: bool,
    /// The answer is to show the fleet's window.
    pub wants_window: bool,
}

/// The server's answer.
pub struct Grant {
    /// The tokens that the host may hold, counting those that it reported.
    pub allowed: u64,
    pub hosts: u32,
    /// What the fleet has left, with the tokens in all stocks.
    pub unspent: u64,
    /// What counts against the limit, which a charge can take past it.
    pub spent: u64,
    pub ready_in_ns: u64,
    pub whole_in_ns: u64,
    /// When to report again, if that matters.
    pub report_in_ns: Option<u64>,
    /// Some host has lately been refused tokens.
    pub is_scarce: bool,
    /// The age and the cost of each of its slices, oldest first, if the report asked for them.
    pub window: Option<Vec<(u64, u64)>>,
    pub refunds: Refunds,
}

/// All that refunds have taken out of a window.
#[derive(Clone, Copy, Default)]
pub struct Refunds {
    total: u64,
    /// Changes when the server may have lost some of the total.
    since_ms: u64,
}

impl Refunds {
    /// What has been refunded after an `earlier` answer, if the server still knows.
    pub fn after(self, earlier: Self) -> Option<u64> {
        self.total.checked_sub(earlier.total).filter(|_| self.since_ms == earlier.since_ms)
    }
}

/// A limit as the server counts it.
pub struct Counted {
    pub count: u64,
    pub period: Duration,
    /// The most that it admits at once.
    pub capacity: u64,
}

/// Tokens turn over once a report at best, so a short period is counted over a second or more.
pub fn counted(limit: &ClusterLimit) -> Counted {
    let periods = Duration::from_secs(1).as_nanos().div_ceil(limit.rate.period.as_nanos()) as u32;
    let count = limit.rate.count.saturating_mul(periods.into());
    Counted { count, period: limit.rate.period * periods, capacity: limit.burst.unwrap_or(count) }
}

pub fn request(limit: &ClusterLimit, report: &Report) -> Request {
    let (Counted { count, period, .. }, ask) = (counted(limit), report.ask);
    let milliseconds = |ns: u64| ns.div_ceil(MILLISECOND_NS);
    let whole_numbers = [
        limit.burst.unwrap_or(0),
        milliseconds(report.sent_ns),
        milliseconds(report.term_ns),
        report.held,
        report.admitted & TOTAL_MASK,
        report.admitted_age_ns / MILLISECOND_NS,
        report.unheard,
        milliseconds(report.heard_ns),
        report.recalled,
        report.refund,
        milliseconds(report.refund_age_ns),
        ask.want,
        ask.peak,
        ask.lot,
    ];
    let numbers = [count as f64, period.as_secs_f64() * 1e3]
        .into_iter()
        .chain(whole_numbers.map(|number| number as f64));
    let flags = [report.was_refused, report.is_leaving, report.may_join, report.wants_window];
    let packed = (report.host_id.to_le_bytes().into_iter())
        .chain(numbers.flat_map(f64::to_le_bytes))
        .chain(flags.map(u8::from));
    let pack = |marks: &[AgeMark]| {
        let numbers = marks.iter().flat_map(|mark| [mark.age_ns / MILLISECOND_NS, mark.younger]);
        numbers.flat_map(|number| (number as f64).to_le_bytes()).collect()
    };
    let arguments = vec![packed.collect(), pack(&report.unheard_ages), pack(&report.recalled_ages)];
    let name = format!("limit:{STATE_FORMAT}:{}", limit.key);
    Request { script: &SCRIPT, name, arguments }
}

pub fn grant(answer: Value) -> anyhow::Result<Grant> {
    let (
        allowed,
        hosts,
        unspent,
        spent,
        ready_ms,
        whole_ms,
        report_ms,
        is_scarce,
        window,
        total,
        since_ms,
    ) = redis::from_redis_value(answer)?;
    let [ready_in_ns, whole_in_ns, report_in_ns] =
        [ready_ms, whole_ms, report_ms].map(|ms: u64| ms.saturating_mul(MILLISECOND_NS));
    let report_in_ns = Some(report_in_ns).filter(|ns| *ns != 0);
    let window = Option::map(window, slices);
    Ok(Grant {
        allowed,
        hosts,
        unspent,
        spent,
        ready_in_ns,
        whole_in_ns,
        report_in_ns,
        is_scarce,
        window,
        refunds: Refunds { total, since_ms },
    })
}

fn slices((now_ms, stamps_ms, costs): (i64, Vec<i64>, Vec<u64>)) -> Vec<(u64, u64)> {
    // The server has cut the stamps to whole numbers.
    let age_ms = |stamp_ms: i64| now_ms.saturating_sub(stamp_ms).max(1).cast_unsigned() - 1;
    stamps_ms.into_iter().map(|ms| age_ms(ms).saturating_mul(MILLISECOND_NS)).zip(costs).collect()
}
