//! The timeout that follows a quantile, in a closed loop with its calls.

use resilience_core::engine::{Action, Alone, Call, Engine, Role};
use resilience_core::{Outcome, TimeoutPolicy, Word};

use crate::support::*;

const MIN: u64 = 20 * MS;
const MAX: u64 = 5 * SECOND;

/// Makes 100 calls a second under a p99 timeout.
struct Client<'a> {
    engine: Engine<'a>,
    now: u64,
    random: Random,
}

impl<'a> Client<'a> {
    fn new(memory: &'a [Word]) -> Self {
        let policy = TimeoutPolicy::quantile(990_000_000, MIN, MAX).unwrap();
        let engine = engine_with(memory, Action::Timeout(policy), Role::Own);
        Self { engine, now: 0, random: Random(5) }
    }

    fn timeout(&self) -> u64 {
        self.engine.advice(RESOURCE).unwrap().timeout_ns
    }

    /// The calls that time out in `seconds`, when the dependency takes `needs`.
    fn run(&mut self, seconds: u64, needs: impl Fn(&mut Random) -> u64) -> u64 {
        let call = |_| {
            self.now += 10 * MS;
            let admission = self.engine.enter(RESOURCE, &Call::new(), self.now, &Alone).unwrap();
            let (needs, given) = (needs(&mut self.random), admission.timeout_ns);
            assert!((MIN..=MAX).contains(&given));
            let outcome = if needs > given { Outcome::Timeout } else { Outcome::Success };
            self.engine
                .exit(admission.permit, outcome, self.now + needs.min(given), &Alone)
                .unwrap();
            u64::from(needs > given)
        };
        (0..seconds * 100).map(call).sum()
    }
}

#[test]
fn it_follows_response_times_within_its_bounds() {
    let memory = engine_memory();
    let mut client = Client::new(&memory);
    assert_eq!(client.timeout(), MAX);
    for slowest in [100 * MS, 800 * MS, 50 * MS, MS, 60 * SECOND] {
        client.run(90, |random| random.up_to(slowest));
        let range = (slowest * 9 / 10).clamp(MIN, MAX)..=(slowest * 5 / 4).clamp(MIN, MAX);
        assert!(range.contains(&client.timeout()), "{} for {slowest}", client.timeout());
    }
}

#[test]
fn its_own_timeouts_do_not_ratchet_it_down() {
    let memory = engine_memory();
    let mut client = Client::new(&memory);
    for _ in 0..10 {
        let timeouts = client.run(60, |random| random.exponential(100 * MS));
        // The true quantile is 461 ms, and cuts off 60 calls a minute.
        assert!((380 * MS..800 * MS).contains(&client.timeout()), "{}", client.timeout());
        assert!(timeouts < 100, "{timeouts}");
    }
}

#[test]
fn it_soon_makes_room_for_a_slower_dependency() {
    let memory = engine_memory();
    let mut client = Client::new(&memory);
    client.run(60, |_| 50 * MS);
    client.run(6, |_| 400 * MS);
    assert_eq!(client.run(60, |_| 400 * MS), 0);
}

#[test]
fn it_comes_back_down_after_an_outage() {
    let memory = engine_memory();
    let mut client = Client::new(&memory);
    client.run(30, |_| 100 * MS);
    let before = client.timeout();
    client.run(120, |_| u64::MAX);
    assert_eq!(client.timeout(), MAX);
    assert_eq!(client.run(75, |_| 100 * MS), 0);
    assert_eq!(client.timeout(), before);
}
