//! Fault tolerance for calls between services: rate limits, circuit breakers, bulkheads and load
//! shedding, with one state for every process on a host if you ask for it.
//!
//! ```
//! use resilience::{Engine, Reason, RuleSet};
//!
//! let rules = RuleSet::from_text("[[limit]]\nresource = 'search'\nrate = '1/min'")?;
//! let engine = Engine::new(rules)?;
//! let search = engine.guard("search")?;
//!
//! let permit = search.enter()?;
//! // The call goes here.
//! permit.succeed();
//!
//! let error = search.enter().unwrap_err();
//! assert_eq!(error.rejected().map(|rejected| rejected.reason()), Some(Reason::Limit));
//! # Ok::<(), resilience::Error>(())
//! ```
//!
//! The limiters, the breaker and the bulkhead also work alone: see [`primitives`] and [`now_ns`].

mod call;
mod capacities;
mod clock;
mod cluster;
mod compile;
mod engine;
mod error;
mod export;
mod fork_safe_cell;
pub mod grpc;
pub mod http;
mod instance;
mod options;
mod os;
mod processor;
mod readings;
pub mod rules;
mod segment;
mod sources;
mod succession;
mod upkeep;
mod watch;

pub use call::attempt::Ended;
pub use call::guard::Guard;
pub use call::inherited::{current_entrance, current_origin, with_entrance, with_origin};
pub use call::permit::Permit;
pub use call::pool::MAX_POOL_THREADS;
pub use call::priority::{current_priority, prioritized, replace_priority, with_priority};
#[cfg(feature = "tokio")]
pub use call::protected::AsyncProtected;
pub use call::protected::{Attempt, CallError, FuturesNeedCallAsync, Protected};
pub use call::queue::{Begun, Notifier, SteppedQueue, Waiter, WaiterId};
pub use call::quota::Quota;
pub use capacities::Capacities;
pub use clock::{ManualClock, coarse_now_ns, now_ns};
pub use cluster::{Allowance, ClusterLimit, ClusterMode, KeyReport, Leases};
pub use engine::{DEFAULT_SOURCE, Engine, SourceState};
pub use error::{Declined, Error, Fault, Rejected};
pub use export::events::{Change, Event};
pub use export::metrics::PROMETHEUS_CONTENT_TYPE;
pub use export::stats::{ResourceStats, RuleStats, Stats, TableStats};
pub use export::text::printable;
pub use options::Options;
#[doc(hidden)]
pub use os::CancelDeferral;
pub use os::machine::Machine;
pub use resilience_core as primitives;
pub use resilience_core::engine::{
    Admission, Advice, Call, Counter, Counts, Direction, Ending, ExitError, Facts, Gauge, KeyList,
    Keys, Next, PermitId, Pool, Reason, Recent, Refusal,
};
pub use resilience_core::{BreakerState, Force, GiveUp, Key, Outcome, Priority, Readings};
pub use rules::set::RuleSet;
pub use segment::remove_segment;
pub use sources::{Overridden, Publication};
pub use watch::Watcher;

/// Runs the code in the manual's pages.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../docs/rust.md")]
    struct Rust;
    #[doc = include_str!("../../docs/reload.md")]
    struct Reload;
    #[doc = include_str!("../../docs/quotas.md")]
    struct Quotas;
}
