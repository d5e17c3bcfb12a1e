//! The breaker against a plain state machine that keeps every sample.

use resilience_core::{
    Breaker, BreakerConfig, BreakerState, Denied, Force, Outcome, Transition, Trip,
};

use crate::support::*;

struct Model {
    config: BreakerConfig,
    buckets: u64,
    state: BreakerState,
    /// Grows with each change of state and each round of probes.
    generation: u64,
    /// The first generation whose probes no failed probe, and no closing, has come after.
    unfailed_generation: u64,
    since: u64,
    late_failures: u64,
    probes_out: u32,
    probes_passed: u32,
    latest_bucket: u64,
    samples: Vec<(u64, bool)>,
}

impl Model {
    fn begin(&mut self, state: BreakerState, since: u64) -> Option<Transition> {
        let from = std::mem::replace(&mut self.state, state);
        (self.since, self.generation, self.probes_out) = (since, self.generation + 1, 0);
        self.samples.clear();
        Some(Transition { from, to: state })
    }

    fn admit(&mut self, now: u64) -> Result<u64, Option<u64>> {
        let BreakerConfig { open_for_ns, probe_timeout_ns, probes, .. } = self.config;
        let (reopens, expires) = (self.since + open_for_ns, self.since + probe_timeout_ns);
        let round = now.next_multiple_of(1000);
        match self.state {
            BreakerState::Closed => return Ok(self.generation),
            BreakerState::Open if now < reopens => return Err(Some(reopens - now)),
            BreakerState::Open => {
                self.begin(BreakerState::HalfOpen, round);
                (self.probes_passed, self.unfailed_generation) = (0, self.generation);
            }
            _ if self.probes_out == 0 || now >= expires => {
                self.begin(BreakerState::HalfOpen, round.max(self.since + 1000));
            }
            _ if self.probes_out + self.probes_passed < probes => {}
            _ => return Err(Some(open_for_ns.min(expires - now))),
        }
        self.probes_out += 1;
        Ok(self.generation)
    }

    fn trips(&self) -> bool {
        let recent = self.samples.iter().filter(|(at, _)| at + self.buckets > self.latest_bucket);
        let (calls, bad) = recent.fold((0, 0), |(n, bad), sample| (n + 1, bad + sample.1 as u64));
        let reaches = |value, bound| value > bound || value == bound && !self.config.strict;
        let enough = calls >= self.config.min_calls.into();
        let run = self.samples.iter().rev().take_while(|(_, is_bad)| *is_bad).count() as u64;
        match self.config.trip {
            Trip::ConsecutiveErrors(count) => reaches(run, count.into()),
            Trip::ErrorCount(count) => enough && reaches(bad, count.into()),
            Trip::ErrorRatio(ratio_ppb) | Trip::SlowRatio { ratio_ppb, .. } => {
                enough && reaches(bad * 1_000_000_000, calls * u64::from(ratio_ppb))
                    || self.config.window_ns == 0 && run >= self.config.min_calls.max(1).into()
            }
        }
    }

    fn report(&mut self, call: Call, outcome: Outcome, now: u64, took: u64) -> Option<Transition> {
        let is_bad = match (outcome, self.config.trip) {
            (Outcome::Neutral, _) => None,
            (Outcome::Timeout, _) => Some(true),
            (_, Trip::SlowRatio { slow_after_ns, .. }) => Some(took > slow_after_ns),
            _ => Some(outcome == Outcome::Failure),
        };
        if !call.is_probe && is_bad.is_some() {
            let window_ns = Some(self.config.window_ns).filter(|ns| *ns != 0);
            let bucket = now / window_ns.unwrap_or(10 * SECOND).div_ceil(self.buckets);
            self.latest_bucket = self.latest_bucket.max(bucket);
        }
        let is_late = call.generation != self.generation;
        let still_counts = call.is_probe
            && self.state == BreakerState::HalfOpen
            && call.generation >= self.unfailed_generation
            && call.late_failures == self.late_failures;
        if is_late && !still_counts {
            return None;
        }
        if !call.is_probe {
            self.samples.push((self.latest_bucket, is_bad?));
            return self.trips().then(|| self.begin(BreakerState::Open, now.max(self.since)))?;
        }
        self.probes_out -= u32::from(!is_late);
        if is_late && is_bad? {
            self.late_failures += 1;
            return None;
        }
        let now = now.max(self.since - 999);
        if is_bad? {
            return self.begin(BreakerState::Open, now);
        }
        self.probes_passed += 1;
        (self.probes_passed == self.config.probes).then(|| self.begin(BreakerState::Closed, now))?
    }
}

struct Call {
    generation: u64,
    is_probe: bool,
    /// The model's, when the call was admitted.
    late_failures: u64,
}

fn config(random: &mut Random, step: u64) -> BreakerConfig {
    let strict = random.one_in(2);
    let ratio_ppb = random.pick(&[1, 250_000_000, 333_333_333, 500_000_000, 1_000_000_000]);
    let ratio_ppb = ratio_ppb - u32::from(strict && ratio_ppb % 1_000_000_000 <= 1);
    let count = random.magnitude(6) as u32 - u32::from(strict);
    let trip = random.pick(&[
        Trip::ErrorRatio(ratio_ppb),
        Trip::ErrorCount(count),
        Trip::ConsecutiveErrors(count),
        Trip::SlowRatio { ratio_ppb, slow_after_ns: 2 },
    ]);
    let states_window = random.one_in(2);
    let mut duration = |steps| MS.max(step + random.up_to(steps * step));
    BreakerConfig {
        trip,
        strict,
        window_ns: if states_window { duration(40) } else { 0 },
        open_for_ns: duration(8),
        probe_timeout_ns: duration(8),
        min_calls: random.up_to(8) as u32,
        probes: random.pick(&[1, 1, 2, 3, 31]),
    }
}

#[test]
fn a_breaker_follows_the_model() {
    let mut closings = 0;
    for mut random in (0..600).map(Random) {
        let step = random.pick(&[MS / 4, MS + 1, SECOND / 4, SECOND, DAY]);
        let (config, buckets) = (config(&mut random, step), random.pick(&[1, 2, 10, 10, 33]));
        println!("{config:?} in {buckets} buckets");
        let breaker = Breaker::with_storage(config, pairs(buckets as usize)).unwrap();
        let mut model = Model {
            config,
            buckets,
            state: BreakerState::Closed,
            generation: 1,
            unfailed_generation: 0,
            late_failures: 0,
            since: 0,
            probes_out: 0,
            probes_passed: 0,
            latest_bucket: 0,
            samples: Vec::new(),
        };
        let mut stamps = Stamps::new(&mut random, step);
        let (mut running, mut force) = (Vec::new(), Force::Auto);
        for _ in 0..600 {
            let now = stamps.draw(&mut random);
            if random.one_in(50) {
                force = random.pick(&[Force::Auto, Force::Auto, Force::Open, Force::Closed]);
                breaker.force(force);
            }
            if random.up_to(3) >= running.len() as u64 {
                let expected = match force {
                    Force::Auto => model.admit(now),
                    Force::Open => Err(None),
                    Force::Closed => Ok(0),
                };
                let verdict = breaker.admit(now).map_err(Denied::retry_after_ns);
                assert_eq!(verdict.as_ref().err(), expected.as_ref().err());
                if let (Ok(ticket), Ok(generation)) = (verdict, expected) {
                    let is_probe = force == Force::Auto && model.state == BreakerState::HalfOpen;
                    assert_eq!(ticket.is_probe(), is_probe);
                    running.push((
                        ticket,
                        Call { generation, is_probe, late_failures: model.late_failures },
                    ));
                }
            } else {
                use Outcome::*;
                let (ticket, call) = running.remove(random.bits() as usize % running.len());
                let outcome = random.pick(&[Success, Success, Success, Failure, Neutral, Timeout]);
                let (took, was_forced) = (random.up_to(3), call.generation == 0);
                let expected = (!was_forced).then(|| model.report(call, outcome, now, took));
                assert_eq!(breaker.report(ticket, outcome, now, took), expected.flatten());
                closings += expected.flatten().is_some_and(|t| t.to == BreakerState::Closed) as u32;
            }
            assert_eq!(breaker.state(), force.over(model.state));
        }
    }
    assert!(closings > 1000, "only {closings} full cycles");
}
