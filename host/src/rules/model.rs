//! The one rule model. Every file format translates into it, with all defaults filled in.

use std::time::Duration;

pub use resilience_core::engine::Audience;

/// One rule: what it covers and what it does.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// The resources that it covers.
    pub target: Target,
    /// Names that a [`Target::Pattern`] skips although it matches them.
    pub except: Vec<String>,
    /// Its identity over reloads, and its name in refusals and statistics.
    pub name: Option<String>,
    /// Text that its refusals carry.
    pub message: Option<String>,
    /// Count what it would refuse, and refuse nothing.
    pub shadow: bool,
    /// The calls that it applies to, by their direction.
    pub audience: Audience,
    /// What it does.
    pub kind: Kind,
}

/// The resources that a rule covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// These resources, which share one state.
    Resources(Vec<String>),
    /// Each resource whose whole name matches this regular expression, with a state of its own.
    Pattern(String),
    /// Every inbound call. Only for [`Kind::System`].
    Inbound,
}

/// What a rule does.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// Bounds the rate of calls.
    Limit(Limit),
    /// Bounds the calls in flight.
    Bulkhead(Bulkhead),
    /// Stops calls to a dependency that is failing.
    Breaker(Breaker),
    /// Bounds the time of one attempt.
    Timeout(Timeout),
    /// Repeats failed attempts.
    Retry(Retry),
    /// Admits or refuses by origin.
    Access(Access),
    /// Sheds inbound calls when the service is overloaded.
    System(System),
    /// Holds calls back while their server refuses them.
    Throttle(Throttle),
}

/// `count` calls in each `period`. A count of zero refuses all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    /// Calls in one period.
    pub count: u64,
    /// The period.
    pub period: Duration,
}

/// Which calls a limit or bulkhead applies to, and how it divides them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    /// Gives each key or each origin its own allowance.
    pub per: Option<Per>,
    /// Which callers it applies to.
    pub origins: Origins,
    /// Only calls that came in through this entrance.
    pub entrance: Option<String>,
    /// Measure this resource in place of the rule's own.
    pub related: Option<String>,
}

/// What a limit or bulkhead is divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Per {
    /// The call's key at this position. A negative position counts from the last key.
    Key(i16),
    /// The call's origin.
    Origin,
}

/// The callers that a limit or bulkhead applies to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Origins {
    /// Every call.
    #[default]
    All,
    /// Only this caller.
    Only(String),
    /// Each caller, separately, that no rule of the same kind on the resource names.
    Others,
}

/// A rate limit. It is a token bucket if it has a `burst` or a `max_wait`, and a sliding window
/// otherwise.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    /// The sustained rate.
    pub rate: Rate,
    /// Tokens that the bucket holds. Unset, it is 1 with `max_wait` and the rate's count without.
    pub burst: Option<u64>,
    /// The longest that a call is told to wait for its turn.
    pub max_wait: Option<Duration>,
    /// Start slowly and ramp up under load.
    pub warm_up: Option<WarmUp>,
    /// Buckets in the sliding window.
    pub buckets: u32,
    /// Which calls it applies to.
    pub scope: Scope,
    /// Keys or origins that have a rate of their own.
    pub overrides: Vec<Override>,
    /// The rate is for all hosts together.
    pub cluster: bool,
    /// This host's rate while a cluster limit is cut off from the others.
    pub local_rate: Option<Rate>,
}

/// One key's or origin's own rate.
#[derive(Clone, Debug, PartialEq)]
pub struct Override {
    /// The key or origin.
    pub key: String,
    /// Its rate.
    pub rate: Rate,
    /// Its burst. Unset, it is the limit's `burst`, or that field's default at this rate.
    pub burst: Option<u64>,
}

/// A limit's ramp from cold to its full rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WarmUp {
    /// How long the ramp takes under full load.
    pub period: Duration,
    /// A cold limit runs at its rate divided by this.
    pub cold_factor: u32,
}

/// A bound on calls in flight.
#[derive(Clone, Debug, PartialEq)]
pub struct Bulkhead {
    /// Calls that may run at once. With `auto`, the most that it may allow.
    pub max: u32,
    /// Find and follow the capacity of what it guards.
    pub auto: bool,
    /// Which calls it applies to.
    pub scope: Scope,
    /// Keys or origins that have a `max` of their own.
    pub overrides: Vec<(String, u32)>,
    /// Where the work runs.
    pub isolation: Isolation,
    /// Calls that may wait for a seat. At zero none may, unless there is a `max_wait`, which is then
    /// the only bound.
    pub queue: u32,
    /// The longest that a call waits for a seat.
    pub max_wait: Option<Duration>,
}

/// Where a bulkhead's work runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    /// On the caller's thread.
    #[default]
    Semaphore,
    /// On a pool's threads.
    Thread,
}

/// A circuit breaker.
#[derive(Clone, Debug, PartialEq)]
pub struct Breaker {
    /// What opens it.
    pub trip: Trip,
    /// Open above the threshold, not at it.
    pub strict: bool,
    /// Calls that the window must hold before it can open.
    pub min_calls: u32,
    /// How far back it looks. Unset, that is 10 s, and `min_calls` bad calls in a row also open a
    /// ratio breaker, however slowly they come.
    pub window: Option<Duration>,
    /// Buckets in the window.
    pub buckets: u32,
    /// How long it stays open before it probes.
    pub open_for: Duration,
    /// Calls admitted while half-open. All must succeed.
    pub probes: u32,
    /// When a probe that has not reported gives up its place.
    pub probe_timeout: Duration,
    /// Holds it in one state.
    pub force: Option<Forced>,
}

/// What opens a breaker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trip {
    /// This share of the window's calls failed.
    ErrorRatio(f64),
    /// This many of the window's calls failed.
    ErrorCount(u32),
    /// This many calls in a row failed.
    ConsecutiveErrors(u32),
    /// This share of the window's calls were slow.
    SlowRatio {
        /// The share.
        ratio: f64,
        /// A call that takes longer than this is slow.
        slow_after: Duration,
    },
}

/// The state that a breaker is held in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forced {
    /// Refuse every call.
    Open,
    /// Admit every call.
    Closed,
}

/// The time that one attempt may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timeout {
    /// Always this long.
    Fixed(Duration),
    /// A quantile of recent response times, held between two bounds.
    Quantile {
        /// Between 0 and 1: p99.5 is 0.995.
        quantile: f64,
        /// The shortest timeout.
        min: Duration,
        /// The longest timeout, and the one in force until there are enough samples.
        max: Duration,
    },
}

/// When and how often a failed attempt is repeated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retry {
    /// Attempts in all, the first included.
    pub attempts: u32,
    /// The longest pause before the first retry. It doubles for each later one.
    pub backoff: Duration,
    /// Where the doubling stops, and the longest Retry-After that is obeyed. Unset, they are 10 s and a
    /// minute, or `backoff` if that is longer.
    pub max_backoff: Option<Duration>,
    /// Draw each pause evenly between zero and its full length.
    pub jitter: bool,
    /// Retries as a share of the calls in the last ten seconds.
    pub budget: f64,
    /// Retries in ten seconds that are allowed however light the traffic is.
    pub min_retries: u32,
}

/// A list of origins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// Admit only these. A call with no origin is refused.
    Allow(Vec<String>),
    /// Refuse these.
    Deny(Vec<String>),
}

/// Holds calls back while their server refuses them for its load, or lets them time out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Throttle {
    /// Which calls it applies to. It cannot have `related`.
    pub scope: Scope,
    /// The longest that a server's Retry-After holds calls back.
    pub max_pause: Duration,
}

/// Bounds on all inbound calls together.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct System {
    /// Their rate.
    pub max_rate: Option<Rate>,
    /// How many are in flight. With `auto`, the most that it may allow.
    pub max_in_flight: Option<u32>,
    /// Find and follow how many can be in flight.
    pub auto: bool,
    /// Their average response time.
    pub max_avg_time: Option<Duration>,
    /// CPU use from 0 to 1, of the cgroup's quota where there is one.
    pub max_cpu: Option<f64>,
    /// The one-minute load average.
    pub max_load: Option<f64>,
}
