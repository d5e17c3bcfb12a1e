//! Rules in code. The constructors here are also the one home of every default.

use std::time::Duration;

use resilience_core::RetryPolicy;

use super::model::*;

impl Rule {
    /// A rule of any kind. A string as the target is one resource.
    pub fn new(target: impl Into<Target>, kind: impl Into<Kind>) -> Self {
        Self {
            target: target.into(),
            except: Vec::new(),
            name: None,
            message: None,
            shadow: false,
            audience: Audience::All,
            kind: kind.into(),
        }
    }

    /// A sliding-window limit. For the other limiters, give [`Rule::new`] a [`Limit`].
    pub fn limit(target: impl Into<Target>, rate: Rate) -> Self {
        Self::new(target, Limit::new(rate))
    }

    /// A bound on calls in flight.
    pub fn bulkhead(target: impl Into<Target>, max: u32) -> Self {
        Self::new(target, Bulkhead::new(max))
    }

    /// A circuit breaker with the default settings.
    pub fn breaker(target: impl Into<Target>, trip: Trip) -> Self {
        Self::new(target, Breaker::new(trip))
    }

    /// A fixed timeout.
    pub fn timeout(target: impl Into<Target>, after: Duration) -> Self {
        Self::new(target, Timeout::Fixed(after))
    }

    /// Retries, up to `attempts` attempts in all.
    pub fn retry(target: impl Into<Target>, attempts: u32) -> Self {
        Self::new(target, Retry { attempts, ..Retry::default() })
    }

    /// Admits only these origins.
    pub fn allow(
        target: impl Into<Target>,
        origins: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        Self::new(target, Access::Allow(strings(origins)))
    }

    /// Refuses these origins.
    pub fn deny(target: impl Into<Target>, origins: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::new(target, Access::Deny(strings(origins)))
    }

    /// Bounds on all inbound calls.
    pub fn system(bounds: System) -> Self {
        Self::new(Target::Inbound, bounds)
    }

    /// Gives it a name.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Gives its refusals a message.
    pub fn with_message(mut self, message: impl Into<String>) -> Self {
        self.message = Some(message.into());
        self
    }

    /// Makes it count what it would refuse, and refuse nothing.
    pub fn shadowed(mut self) -> Self {
        self.shadow = true;
        self
    }

    /// Makes it skip the calls of other directions.
    pub fn only_for(mut self, audience: Audience) -> Self {
        self.audience = audience;
        self
    }

    /// Makes its pattern skip these names.
    pub fn excepting(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.except = strings(names);
        self
    }
}

fn strings(items: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

impl Target {
    /// Several resources that share one state.
    pub fn resources(names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::Resources(strings(names))
    }

    /// Each resource whose whole name matches.
    pub fn pattern(pattern: impl Into<String>) -> Self {
        Self::Pattern(pattern.into())
    }
}

impl From<&str> for Target {
    fn from(resource: &str) -> Self {
        Self::resources([resource])
    }
}

impl From<String> for Target {
    fn from(resource: String) -> Self {
        Self::resources([resource])
    }
}

macro_rules! kind_from {
    ($($kind:ident),*) => {$(
        impl From<$kind> for Kind {
            fn from(settings: $kind) -> Self {
                Self::$kind(settings)
            }
        }
    )*};
}

kind_from!(Limit, Bulkhead, Breaker, Timeout, Retry, Access, System, Throttle);

impl Limit {
    /// The default of [`Limit::buckets`].
    pub const DEFAULT_BUCKETS: u32 = 20;

    /// A sliding window over all calls.
    pub fn new(rate: Rate) -> Self {
        Self {
            rate,
            burst: None,
            max_wait: None,
            warm_up: None,
            buckets: Self::DEFAULT_BUCKETS,
            scope: Scope::default(),
            overrides: Vec::new(),
            cluster: false,
            local_rate: None,
        }
    }

    /// Makes it a token bucket that holds `burst`.
    pub fn with_burst(mut self, burst: u64) -> Self {
        self.burst = Some(burst);
        self
    }

    /// Makes it space calls evenly, and tell each to wait up to `max_wait`.
    pub fn with_max_wait(mut self, max_wait: Duration) -> Self {
        self.max_wait = Some(max_wait);
        self
    }

    /// Makes it start cold and reach its rate after `period` under load.
    pub fn with_warm_up(mut self, period: Duration) -> Self {
        self.warm_up = Some(WarmUp::new(period));
        self
    }

    /// Gives each key or origin an allowance of its own.
    pub fn per(mut self, per: Per) -> Self {
        self.scope.per = Some(per);
        self
    }

    /// Gives one key or origin a rate of its own.
    pub fn with_override(mut self, key: impl Into<String>, rate: Rate) -> Self {
        let key = key.into();
        self.overrides.push(Override { key, rate, burst: None });
        self
    }
}

impl WarmUp {
    /// The default of [`WarmUp::cold_factor`].
    pub const DEFAULT_COLD_FACTOR: u32 = 3;

    /// A ramp of this length from the default cold rate.
    pub fn new(period: Duration) -> Self {
        Self { period, cold_factor: Self::DEFAULT_COLD_FACTOR }
    }
}

impl Bulkhead {
    /// At most `max` calls at once, each on its caller's thread.
    pub fn new(max: u32) -> Self {
        Self {
            max,
            auto: false,
            scope: Scope::default(),
            overrides: Vec::new(),
            isolation: Isolation::Semaphore,
            queue: 0,
            max_wait: None,
        }
    }

    /// As many calls at once as what it guards turns out to have room for.
    pub fn auto() -> Self {
        Self { auto: true, ..Self::new(super::bounds::MAX_IN_FLIGHT) }
    }

    /// Gives each key or origin `max` calls of its own.
    pub fn per(mut self, per: Per) -> Self {
        self.scope.per = Some(per);
        self
    }

    /// Runs the work in a pool of `max` threads, with up to `queue` calls waiting.
    pub fn in_threads(mut self, queue: u32) -> Self {
        self.isolation = Isolation::Thread;
        self.with_queue(queue)
    }

    /// Lets up to `queue` calls wait for a seat.
    pub fn with_queue(mut self, queue: u32) -> Self {
        self.queue = queue;
        self
    }

    /// Lets a call wait this long for a seat.
    pub fn with_max_wait(mut self, max_wait: Duration) -> Self {
        self.max_wait = Some(max_wait);
        self
    }
}

impl Default for Throttle {
    fn default() -> Self {
        Self { scope: Scope::default(), max_pause: Duration::from_secs(3600) }
    }
}

impl Breaker {
    /// How far back one that states no window looks.
    pub const DEFAULT_WINDOW: Duration = Duration::from_secs(10);

    /// A breaker with the default settings for this trip.
    pub fn new(trip: Trip) -> Self {
        let min_calls = match trip {
            Trip::ErrorRatio(_) | Trip::SlowRatio { .. } => 20,
            Trip::ErrorCount(_) | Trip::ConsecutiveErrors(_) => 1,
        };
        let open_for = Duration::from_secs(5);
        Self {
            trip,
            strict: false,
            min_calls,
            window: None,
            buckets: 10,
            open_for,
            probes: 1,
            probe_timeout: Self::default_probe_timeout(open_for),
            force: None,
        }
    }

    /// A breaker that is held in one state. Its trip has no effect while it is.
    pub fn forced(state: Forced) -> Self {
        Self { force: Some(state), ..Self::new(Trip::ErrorRatio(0.5)) }
    }

    /// Sets `open_for`, and `probe_timeout` to the default that goes with it.
    pub fn with_open_for(mut self, open_for: Duration) -> Self {
        self.open_for = open_for;
        self.probe_timeout = Self::default_probe_timeout(open_for);
        self
    }

    /// Sets the calls that the window must hold before it can open.
    pub fn with_min_calls(mut self, min_calls: u32) -> Self {
        self.min_calls = min_calls;
        self
    }

    /// Sets how far back it looks.
    pub fn with_window(mut self, window: Duration) -> Self {
        self.window = Some(window);
        self
    }

    fn default_probe_timeout(open_for: Duration) -> Duration {
        open_for.max(Duration::from_secs(30))
    }
}

impl Retry {
    /// The default settings, with this first pause.
    pub fn from_backoff(backoff: Duration) -> Self {
        let budget = RetryPolicy::DEFAULT_BUDGET_PPB as f64 / 1e9;
        let min_retries = RetryPolicy::DEFAULT_MIN_RETRIES;
        Self { attempts: 3, backoff, max_backoff: None, jitter: true, budget, min_retries }
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self::from_backoff(Duration::from_millis(50))
    }
}
