//! The throttle: a client holds calls back while its server refuses them.
//!
//! It has two [expiring](super::expiring) words. One is the end of the pause
//! that the server has asked for. The other counts recent requests, and those that were not
//! accepted, and calls are held back with the probability
//! `(requests - 2 x accepts) / (requests + 1)`, as in Google's "Site Reliability Engineering".
//! A call counts as accepted while it is in flight, so that a burst cannot throttle itself.

use crate::arithmetic::{Field, mix, scale};
use crate::limits::{MAX_DURATION_NS, MAX_TIME_NS, SECOND_NS};
use crate::{ConfigError, Denied};

const REQUESTS: Field = Field::new(0, 15);
const REJECTS: Field = Field::new(15, 15);
/// When the counts were last faded. A tick is 4.3 s.
const TICK: Field = Field::new(30, 30);
const TICK_BITS: u32 = 32;
/// After 30 s with no call, all is forgotten.
const MEMORY_TICKS: u64 = 7;
const MIN_REQUESTS: u64 = 20;
/// Some calls always go, to learn when the server has recovered.
const MAX_HELD_PERCENT: u64 = 90;

/// When a word of counts comes to mean the same as zero.
pub(crate) const fn forgotten_at_ns(counts: u64) -> u64 {
    if REQUESTS.get(counts) == 0 { 0 } else { (TICK.get(counts) + MEMORY_TICKS) << TICK_BITS }
}

#[derive(Clone, Copy)]
struct Counts {
    tick: u64,
    requests: u64,
    /// Refused by the server, timed out, or held back here.
    rejects: u64,
}

impl Counts {
    fn at(word: u64, now_ns: u64) -> Self {
        let tick = (now_ns.min(MAX_TIME_NS) >> TICK_BITS).max(TICK.get(word));
        if now_ns >= forgotten_at_ns(word) {
            return Self { tick, requests: 0, rejects: 0 };
        }
        let counts = Self { tick, requests: REQUESTS.get(word), rejects: REJECTS.get(word) };
        // A quarter for each tick gives calls the mean age that they have in a 30 s window. Light
        // traffic fades more slowly, so that it adds up to as many calls as that window would hold.
        (TICK.get(word)..tick).fold(counts, |counts, _| {
            counts.faded(if counts.requests < 2 * MIN_REQUESTS { 8 } else { 4 })
        })
    }

    fn faded(self, divisor: u64) -> Self {
        let [requests, rejects] = [self.requests, self.rejects].map(|n| n - n / divisor);
        Self { requests, rejects, ..self }
    }

    fn plus(self, requests: u64, rejects: u64) -> u64 {
        let counts = if self.requests == REQUESTS.max { self.faded(4) } else { self };
        let requests = counts.requests + requests;
        TICK.put(counts.tick)
            | REQUESTS.put(requests)
            | REJECTS.put(requests.min(counts.rejects + rejects))
    }
}

/// The word of counts after a call is sent.
pub(crate) fn sent(counts: u64, now_ns: u64) -> u64 {
    Counts::at(counts, now_ns).plus(1, 0)
}

/// The word after a call that was counted as sent turns out not to be.
pub(crate) fn unsent(counts: u64, now_ns: u64) -> u64 {
    let counts = Counts::at(counts, now_ns);
    Counts { requests: counts.requests.saturating_sub(1), ..counts }.plus(0, 0)
}

/// The word after a call is held back.
pub(crate) fn held_back(counts: u64, now_ns: u64) -> u64 {
    Counts::at(counts, now_ns).plus(1, 1)
}

/// The word after a call that was sent is refused, or times out.
pub(crate) fn rejected(counts: u64, now_ns: u64) -> u64 {
    Counts::at(counts, now_ns).plus(0, 1)
}

/// The share of calls that are being held back, in thousandths.
fn held_permille(counts: u64, now_ns: u64) -> u64 {
    let Counts { requests, rejects, .. } = Counts::at(counts, now_ns);
    let excess = requests.saturating_sub(2 * requests.saturating_sub(rejects));
    if requests < MIN_REQUESTS {
        return 0;
    }
    (1000 * excess / (requests + 1)).min(10 * MAX_HELD_PERCENT)
}

/// Decides whether the counts let a call go. They change with each call, and so serve as dice.
pub(crate) fn check_counts(counts: u64, now_ns: u64) -> Result<(), Denied> {
    match held_permille(counts, now_ns) {
        held if scale(1000, mix(counts, now_ns)) < held => Err(Denied::after(SECOND_NS)),
        _ => Ok(()),
    }
}

record! {
    /// A throttle's settings, checked.
    pub struct ThrottlePolicy[1] {
        max_pause_ns,
    }
}

impl ThrottlePolicy {
    /// A throttle that obeys a Retry-After for up to `max_pause_ns`.
    pub const fn new(max_pause_ns: u64) -> Result<Self, ConfigError> {
        if max_pause_ns > MAX_DURATION_NS {
            return Err(ConfigError::Duration);
        }
        Ok(Self { max_pause_ns })
    }

    /// The longest that its words mean anything after a call.
    pub(crate) fn memory_ns(self) -> u64 {
        self.max_pause_ns.max(MEMORY_TICKS << TICK_BITS)
    }

    /// When a pause that is asked for now ends.
    pub(crate) fn pause_end_ns(self, retry_after_ns: u64, now_ns: u64) -> u64 {
        now_ns.saturating_add(retry_after_ns.min(self.max_pause_ns)).min(MAX_TIME_NS)
    }
}
