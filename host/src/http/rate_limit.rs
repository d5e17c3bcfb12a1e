//! The headers that tell a client its quota.

use std::time::Duration;

use crate::{Call, Error, Guard, Quota};

/// The most bytes of a rule's name that a header carries.
const MAX_NAME_BYTES: usize = 64;
/// The largest integer of a structured field (RFC 9651).
const MAX_INTEGER: u64 = 999_999_999_999_999;

/// Which headers to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderStyle {
    /// `RateLimit-Policy` and `RateLimit`, of the IETF's draft.
    Ietf,
    /// `X-RateLimit-Limit`, `X-RateLimit-Remaining` and `X-RateLimit-Reset`, which is in seconds
    /// from now.
    Legacy,
    /// All five.
    Both,
}

/// The headers that tell of one limit.
#[derive(Clone, Debug, Default)]
pub struct QuotaHeaders {
    /// Of a request's several calls, send the headers for which this is greatest. It is the limit's
    /// [`tightness`](Quota::tightness), `i64::MAX` if the limit has refused, and 0 with no limit.
    pub tightness: u64,
    /// Each header's name, and its value in printable ASCII.
    pub items: Items,
}

type Items = Vec<(&'static str, String)>;

fn whole_seconds(duration: Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() != 0)
}

/// A name as a structured field's string, which has only printable ASCII.
fn quoted(name: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' => character.to_string(),
        _ => "_".to_owned(),
    };
    format!("\"{}\"", name.chars().take(MAX_NAME_BYTES).map(escape).collect::<String>())
}

fn headers(quota: Quota, name: &str, reset_after: Duration, style: HeaderStyle) -> Items {
    let [limit, remaining] = [quota.limit, quota.remaining].map(|count| count.min(MAX_INTEGER));
    let (name, period, reset) =
        (quoted(name), whole_seconds(quota.period), whole_seconds(reset_after));
    let mut headers = Vec::new();
    if style != HeaderStyle::Legacy {
        headers.push(("RateLimit-Policy", format!("{name};q={limit};w={}", period.max(1))));
        headers.push(("RateLimit", format!("{name};r={remaining};t={reset}")));
    }
    if style != HeaderStyle::Ietf {
        headers.push(("X-RateLimit-Limit", limit.to_string()));
        headers.push(("X-RateLimit-Remaining", remaining.to_string()));
        headers.push(("X-RateLimit-Reset", reset.to_string()));
    }
    headers
}

impl Guard {
    /// The headers for the response to `call`, or none if no limit applies to it. `refused` is the
    /// rule and the retry time of its refusal, if it was refused.
    pub fn quota_headers(
        &self,
        call: &Call<'_>,
        refused: Option<(u32, Option<Duration>)>,
        style: HeaderStyle,
    ) -> Result<QuotaHeaders, Error> {
        let (rule, retry_after) = refused.unwrap_or_default();
        let Some(quota) = self.quota_of(call, rule)? else { return Ok(QuotaHeaders::default()) };
        // Times are stored rounded up, which must not show as a reset later than the window.
        let is_rounded = quota.reset_after.saturating_sub(quota.period)
            <= Duration::from_secs(1).min(quota.period / 100);
        let usual =
            if is_rounded { quota.reset_after.min(quota.period) } else { quota.reset_after };
        // The draft has Retry-After point no earlier than the reset.
        let reset_after = retry_after.filter(|_| quota.rule == rule).unwrap_or(usual);
        let (name, _) = self.label(quota.rule).unwrap_or_default();
        let tightness = if quota.rule == rule { i64::MAX as u64 } else { quota.tightness() };
        Ok(QuotaHeaders { tightness, items: headers(quota, &name, reset_after, style) })
    }
}
