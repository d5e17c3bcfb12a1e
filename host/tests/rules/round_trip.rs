//! Every valid list of rules survives being written as TOML and read back.

use std::collections::HashMap;
use std::time::Duration;

use resilience::rules::*;

/// Draws rules, valid or not, with a seeded xorshift generator.
struct Draw(u64);

impl Draw {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0 % bound
    }

    fn flag(&mut self) -> bool {
        self.below(4) == 0
    }

    fn sometimes<T>(&mut self, draw: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.flag().then(|| draw(self))
    }

    fn list<T>(&mut self, draw: fn(&mut Self) -> T) -> Vec<T> {
        let length = self.sometimes(|this| 1 + this.below(3)).unwrap_or(0);
        (0..length).map(|_| draw(self)).collect()
    }

    /// Spread evenly over the orders of magnitude up to 10^digits.
    fn magnitude(&mut self, digits: u64) -> u64 {
        let bound = 10u64.pow(self.below(digits + 1) as u32);
        self.below(bound + 1)
    }

    fn small(&mut self) -> u32 {
        self.magnitude(3) as u32
    }

    fn ratio(&mut self) -> f64 {
        let scale = self.magnitude(18).max(1);
        self.below(scale + 1) as f64 / scale as f64 * self.sometimes(|_| 1e-200).unwrap_or(1.0)
    }

    fn duration(&mut self) -> Duration {
        match self.below(3) {
            0 => Duration::from_secs(self.magnitude(2) * 5),
            1 => Duration::from_millis(self.magnitude(6)),
            _ => Duration::from_nanos(self.magnitude(18)),
        }
    }

    fn rate(&mut self) -> Rate {
        Rate::new(self.magnitude(12), self.duration())
    }

    fn text(&mut self) -> String {
        let letters: Vec<char> =
            "ab1 .#=,'\"\\\n\r\t\0\x7f\u{85}\u{feff}é名🦀[]{}".chars().collect();
        let length = 1 + self.below(5);
        (0..length).map(|_| letters[self.below(letters.len() as u64) as usize]).collect()
    }

    fn scope(&mut self) -> Scope {
        Scope {
            per: match self.below(4) {
                0 => Some(Per::Key(self.below(5) as i16 - 2)),
                1 => Some(Per::Origin),
                _ => None,
            },
            origins: match self.below(6) {
                0 => Origins::Only(self.text()),
                1 => Origins::Others,
                _ => Origins::All,
            },
            entrance: self.sometimes(Self::text),
            related: self.sometimes(Self::text),
        }
    }

    fn limit(&mut self) -> Limit {
        Limit {
            rate: self.rate(),
            burst: self.sometimes(|this| this.magnitude(19)),
            max_wait: self.sometimes(Self::duration),
            warm_up: self
                .sometimes(|this| WarmUp { period: this.duration(), cold_factor: this.small() }),
            buckets: self.sometimes(Self::small).unwrap_or(20),
            scope: self.scope(),
            overrides: self.list(|this| Override {
                key: this.text(),
                rate: this.rate(),
                burst: this.sometimes(|this| this.magnitude(4)),
            }),
            cluster: self.flag(),
            local_rate: self.sometimes(Self::rate),
        }
    }

    fn breaker(&mut self) -> Breaker {
        let default = match self.below(5) {
            0 => Breaker::new(Trip::ErrorRatio(self.ratio())),
            1 => Breaker::new(Trip::ErrorCount(self.small())),
            2 => Breaker::new(Trip::ConsecutiveErrors(self.small())),
            3 => Breaker::new(Trip::SlowRatio { ratio: self.ratio(), slow_after: self.duration() }),
            _ => Breaker::forced(Forced::Open),
        };
        Breaker {
            trip: default.trip,
            strict: self.flag(),
            min_calls: self.sometimes(Self::small).unwrap_or(default.min_calls),
            window: self.sometimes(Self::duration),
            buckets: self.sometimes(Self::small).unwrap_or(default.buckets),
            open_for: self.sometimes(Self::duration).unwrap_or(default.open_for),
            probes: self.sometimes(Self::small).unwrap_or(default.probes),
            probe_timeout: self.sometimes(Self::duration).unwrap_or(default.probe_timeout),
            force: self.sometimes(|_| Forced::Closed).or(default.force),
        }
    }

    fn kind(&mut self) -> Kind {
        match self.below(15) {
            0..5 => self.limit().into(),
            5 | 6 => self.breaker().into(),
            7 | 8 => Kind::Bulkhead(Bulkhead {
                max: self.small(),
                auto: self.below(4) == 0,
                scope: self.scope(),
                overrides: self.list(|this| (this.text(), this.small())),
                isolation: self.sometimes(|_| Isolation::Thread).unwrap_or_default(),
                queue: self.sometimes(Self::small).unwrap_or(0),
                max_wait: self.sometimes(Self::duration),
            }),
            9 if self.flag() => Timeout::Fixed(self.duration()).into(),
            9 | 10 => Kind::Timeout(Timeout::Quantile {
                quantile: self.ratio(),
                min: self.duration(),
                max: self.duration(),
            }),
            11 => Kind::Retry(Retry {
                attempts: self.small(),
                backoff: self.duration(),
                max_backoff: self.sometimes(Self::duration),
                jitter: self.flag(),
                budget: self.ratio(),
                min_retries: self.small(),
            }),
            12 if self.flag() => Access::Deny(self.list(Self::text)).into(),
            12 => Access::Allow(self.list(Self::text)).into(),
            13 => Kind::Throttle(Throttle { scope: self.scope(), max_pause: self.duration() }),
            _ => Kind::System(System {
                max_rate: self.sometimes(Self::rate),
                max_in_flight: self.sometimes(Self::small),
                auto: self.flag(),
                max_avg_time: self.sometimes(Self::duration),
                max_cpu: self.sometimes(Self::ratio),
                max_load: self.sometimes(|this| this.ratio() * 64.0),
            }),
        }
    }

    fn rule(&mut self) -> Rule {
        let kind = self.kind();
        let (target, except) = match self.below(8) {
            _ if matches!(kind, Kind::System(_)) => (Target::Inbound, Vec::new()),
            0 => (Target::pattern(r"/a\.b/[0-9]+"), self.list(Self::text)),
            1 => (Target::resources([self.text(), self.text()]), Vec::new()),
            _ => (self.text().into(), Vec::new()),
        };
        let (name, message) = (self.sometimes(Self::text), self.sometimes(Self::text));
        let audience = match self.below(4) {
            0 if target != Target::Inbound => Audience::Outbound,
            1 if target != Target::Inbound => Audience::Commands,
            _ => Audience::All,
        };
        Rule { target, except, name, message, shadow: self.flag(), audience, kind }
    }
}

#[test]
fn valid_rules_read_back_equal_and_in_order() {
    let mut draw = Draw(0x5eed_1234_abcd_0001);
    let mut covered = HashMap::<_, u32>::new();
    for _ in 0..2000 {
        let mut rules: Vec<Rule> = (0..12).map(|_| draw.rule()).collect();
        rules.retain(|rule| validate(std::slice::from_ref(rule)).is_ok());
        let text = to_toml(&rules);
        let read_back = parse(&text, "stored", Format::Auto).map(|parsed| parsed.rules);
        // Two rules may have drawn one name, and then both ways must refuse them.
        assert_eq!(read_back.ok(), validate(&rules).ok().map(|()| rules.clone()), "{text}");
        for rule in &rules {
            *covered.entry(rule.kind_name()).or_default() += 1;
        }
    }
    assert!(covered.len() == 8 && covered.values().all(|count| *count > 200), "{covered:?}");
}

#[test]
fn ten_thousand_rules_load_and_the_last_is_found_by_line() {
    let rules: Vec<_> =
        (0..10_000).map(|n| Rule::limit(format!("r{n}"), Rate::per_second(n))).collect();
    let text = to_toml(&rules);
    assert_eq!(parse(&text, "x", Format::Toml).unwrap().rules, rules);
    let error = parse(&(text + "burst = 0"), "x", Format::Toml).unwrap_err();
    assert_eq!(error.line, Some(40_000));
}

#[test]
fn defaults_are_left_out() {
    let rules = [Rule::retry("a", 3), Rule::new("b", Breaker::forced(Forced::Open))];
    let expected =
        "[[retry]]\nresource = \"a\"\n\n[[breaker]]\nresource = \"b\"\nforce = \"open\"\n";
    assert_eq!(to_toml(&rules), expected);
}
