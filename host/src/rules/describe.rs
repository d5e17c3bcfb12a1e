//! What follows from a rule's settings.

use super::model::*;
use super::units::format_duration;

impl Rule {
    /// Its table's name in TOML: `limit`, `bulkhead`, `breaker`, `timeout`, `retry`, `access`,
    /// `system` or `throttle`.
    pub fn kind_name(&self) -> &'static str {
        match self.kind {
            Kind::Limit(_) => "limit",
            Kind::Bulkhead(_) => "bulkhead",
            Kind::Breaker(_) => "breaker",
            Kind::Timeout(_) => "timeout",
            Kind::Retry(_) => "retry",
            Kind::Access(_) => "access",
            Kind::System(_) => "system",
            Kind::Throttle(_) => "throttle",
        }
    }

    pub(crate) fn scope(&self) -> Option<&Scope> {
        match &self.kind {
            Kind::Limit(limit) => Some(&limit.scope),
            Kind::Bulkhead(bulkhead) => Some(&bulkhead.scope),
            Kind::Throttle(throttle) => Some(&throttle.scope),
            Kind::Breaker(_)
            | Kind::Timeout(_)
            | Kind::Retry(_)
            | Kind::Access(_)
            | Kind::System(_) => None,
        }
    }
}

impl Target {
    /// The resources that it names. A pattern names none.
    pub fn names(&self) -> &[String] {
        match self {
            Self::Resources(names) => names,
            Self::Pattern(_) | Self::Inbound => &[],
        }
    }
}

impl Scope {
    /// Whether each key or origin has an allowance of its own.
    pub fn is_divided(&self) -> bool {
        self.per.is_some() || self.origins == Origins::Others
    }
}

impl Limit {
    /// Whether it is a sliding window and not a token bucket. An override with a `burst` of its own
    /// is a bucket in any case.
    pub fn is_window(&self) -> bool {
        self.burst.is_none() && self.max_wait.is_none()
    }

    /// Whether it is one sliding window for all its calls.
    pub(super) fn is_whole_window(&self) -> bool {
        self.is_window() && !self.scope.is_divided()
    }

    /// The tokens that a bucket holds at `rate`, given an override's `own` burst. A rate of zero
    /// refuses all, so its bucket holds none.
    pub fn burst_at(&self, rate: Rate, own: Option<u64>) -> u64 {
        if rate.count == 0 {
            return 0;
        }
        let default = if self.max_wait.is_some() { 1 } else { rate.count };
        own.or(self.burst).unwrap_or(default)
    }

    /// One sentence on the most that it lets through.
    pub fn worst_case(&self) -> String {
        let Rate { count, period } = self.rate;
        let period = format_duration(period);
        let mut sentence = if count == 0 {
            "refuses every call".to_owned()
        } else if self.scope.related.is_some() {
            format!("admits any number of calls until the related resource reaches {}", self.rate)
        } else if self.is_window() {
            format!("admits at most {} in any {period}", calls(count.into()))
        } else {
            // The span is half-open, so the token that arrives at its very end is not in it.
            let burst = u128::from(self.burst_at(self.rate, None));
            let most = (burst + u128::from(count)).saturating_sub(1);
            format!("lets at most {} start at once and {most} in any {period}", calls(burst))
        };
        sentence += match self.scope.per {
            Some(Per::Key(_)) => " for each key",
            _ if self.scope.is_divided() => " for each origin",
            _ => "",
        };
        if self.cluster {
            sentence += " on all hosts together";
        }
        if !self.overrides.is_empty() {
            sentence += " without an override";
        }
        if let Some(wait) = self.max_wait.filter(|_| count > 0) {
            sentence += &format!(", after a wait of up to {}", format_duration(wait));
        }
        sentence
    }
}

fn calls(count: u128) -> String {
    format!("{count} call{}", if count == 1 { "" } else { "s" })
}
