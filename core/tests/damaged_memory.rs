//! Random words written over a live engine's memory cause no panic and no endless loop.
//!
//! Run it in a debug build, where an overflow panics.

use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::Duration;

use resilience_core::engine::*;
use resilience_core::limits::{MAX_TIME_NS, MILLISECOND_NS, SECOND_NS};
use resilience_core::*;

const ROUNDS: u64 = 1500;
const RESOURCES: u32 = 8;
const SIZES: Capacities = Capacities {
    resources: RESOURCES,
    permits: 6,
    holds: 3,
    key_entries: 10,
    events: 4,
    arena_words: 3072,
    growth: Some(Growth { permit_step: 2, first_key_entries: 2, keyed_rules: 16, stripes: 2 }),
};
const OUTCOMES: [Outcome; 4] =
    [Outcome::Success, Outcome::Failure, Outcome::Neutral, Outcome::Timeout];

struct Random(u64);

impl Random {
    /// The high halves of two steps of a linear congruential generator.
    fn word(&mut self) -> u64 {
        let mut half = || {
            self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            self.0 >> 32
        };
        half() << 32 | half()
    }

    fn below(&mut self, bound: usize) -> usize {
        (self.word() % bound as u64) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// An overloaded machine, where every other owner is dead.
struct Process(u16, u64);

impl Readings for Process {
    fn cpu_permille(&self) -> Option<u32> {
        Some(900)
    }

    fn load_permille(&self) -> Option<u32> {
        Some(9000)
    }
}

impl Platform for Process {
    fn owner(&self) -> u16 {
        self.0
    }

    fn recovery_time_ns(&self) -> Option<u64> {
        Some(self.1)
    }

    fn is_alive(&self, _owner: u16) -> bool {
        false
    }
}

fn id(index: u32) -> ResourceId {
    ResourceId::new(index, 0)
}

/// Every kind of step, each with the index of its resource. `scale` changes rates and buckets.
fn specs(scale: u64, origins: List, own: List) -> Vec<(u32, StepSpec)> {
    let spec = |action| StepSpec::new(1, action);
    let rate = Rate::new(7 * scale, 3 * SECOND_NS);
    let buckets = 2 * scale as usize;
    let bucket = spec(Action::Bucket(BucketPolicy::new(rate, 3, SECOND_NS).unwrap()));
    let window = spec(Action::Window(WindowPolicy::new(rate, buckets).unwrap()));
    let bulkhead =
        spec(Action::Bulkhead(BulkheadPolicy::new(2).unwrap().pooled().with_queue(1, 1000)));
    let breaker = |trip| {
        let config = BreakerConfig { min_calls: 1, probes: 2, ..BreakerConfig::new(trip) };
        spec(Action::Breaker(BreakerPolicy::new(config, buckets).unwrap(), Force::Auto))
    };
    let keyed_window =
        spec(Action::KeyedWindow(keyed_window::KeyedWindowPolicy::new(rate).unwrap()));
    let keyed = |spec, per, overrides| StepSpec {
        selectors: Selectors { per, overrides, ..Selectors::default() },
        ..spec
    };
    let warming = |spec| StepSpec { warm_up: WarmUp::new(SECOND_NS, 3).ok(), ..spec };
    let system = |signal| StepSpec {
        role: Role::System,
        ..spec(Action::Bulkhead(
            BulkheadPolicy::new(1000)
                .unwrap()
                .with_sizing(resilience_core::Sizing::Steered(signal)),
        ))
    };
    let backoff = Backoff { base_ns: MILLISECOND_NS, max_ns: SECOND_NS };
    vec![
        (0, bulkhead),
        (0, breaker(Trip::ErrorRatio(500_000_000))),
        (0, bucket),
        (1, warming(window)),
        (1, warming(bucket)),
        (1, breaker(Trip::ConsecutiveErrors(2))),
        (2, keyed(bucket, Per::Key(0), own)),
        (2, keyed(bulkhead, Per::Origin, List::EMPTY)),
        (
            2,
            StepSpec {
                selectors: Selectors { origins, ..Selectors::default() },
                ..spec(Action::Access { allow: false })
            },
        ),
        (3, system(Signal::Cpu(800))),
        (3, system(Signal::AverageTime(MILLISECOND_NS))),
        (3, system(Signal::Load(1000))),
        (4, spec(Action::Timeout(TimeoutPolicy::quantile(500_000_000, 1, SECOND_NS).unwrap()))),
        (4, spec(Action::Retry(RetryPolicy::new(3, backoff, true, 200_000_000, 1).unwrap()))),
        (5, StepSpec { role: Role::Meter, ..window }),
        (5, StepSpec { role: Role::Gate, ..bulkhead }),
        (5, StepSpec { shadow: true, ..spec(Action::RefuseAll) }),
        (6, keyed(bucket, Per::Key(0), List::EMPTY)),
        (6, warming(keyed(keyed_window, Per::Key(0), own))),
        (7, window),
    ]
}

struct Round<'a> {
    engine: Engine<'a>,
    plans: Vec<ResolvedPlan<'a>>,
    random: Random,
    allocator: Bump,
    steps: Vec<Step>,
    permits: Vec<(u16, PermitId)>,
    now_ns: u64,
    damage_reports: usize,
}

impl Round<'_> {
    /// Each step carries on from the last load's, or now and then from one of another kind.
    fn load(&mut self, scale: u64) -> Result<(), ArenaFull> {
        let (engine, now_ns) = (self.engine, self.now_ns);
        let mut writer = engine.writer(&mut self.allocator, now_ns, &Alone);
        let earlier_info = self.steps.first().map(|step| engine.info_of(*step));
        let label = Label { name: b"rule", message: b"slow down" };
        let info = writer.rule_info(1, label, true, earlier_info.unwrap_or_default())?;
        let bucket = specs(scale, List::EMPTY, List::EMPTY)[2].1;
        let own = writer.override_step(bucket.action, None)?;
        let own = writer.overrides(&[(engine.hash(0.into()), own)])?;
        let origins = writer.list(&[engine.hash("barred".into())])?;
        let mut steps = Vec::new();
        for (position, (index, spec)) in specs(scale, origins, own).into_iter().enumerate() {
            let earlier = self.steps.get(position + usize::from(self.random.below(4) == 0));
            steps.push((index, writer.step(&StepSpec { info, ..spec }, earlier.copied())?));
        }
        steps.push((7, writer.copy(steps[1].1, self.steps.get(1).copied(), None)?));
        let local = writer.step(&bucket, None)?;
        let lease = StepSpec::new(1, Action::Lease(LeasePolicy::new(local, 3, 2)));
        steps.push((4, writer.step(&lease, self.steps.last().copied())?));
        for index in 0..RESOURCES {
            let steps: Vec<_> = steps.iter().filter(|s| s.0 == index).map(|s| s.1).collect();
            engine.stage(id(index), Some(writer.plan(id(index), &steps)?));
        }
        engine.publish(now_ns);
        self.steps = steps.into_iter().map(|(_, step)| step).collect();
        let keyed_step =
            |space| self.steps.iter().copied().find(|step| engine.key_space(*step) == Some(space));
        engine.finish_reload(self.steps.iter().copied(), keyed_step, || now_ns);
        Ok(())
    }

    fn call(&mut self) {
        let (engine, random) = (self.engine, &mut self.random);
        self.now_ns += random.pick(&[0, 1, MILLISECOND_NS, 300 * MILLISECOND_NS, 6 * SECOND_NS]);
        let extreme_ns = random.pick(&[0, MAX_TIME_NS, u64::MAX]);
        let now_ns = if random.below(100) == 0 { extreme_ns } else { self.now_ns };
        let (id, owner) = (id(random.below(RESOURCES as usize) as u32), random.pick(&[1, 1, 1, 2]));
        let process = Process(owner, now_ns);
        let call =
            Call::new().inbound().key(random.below(6)).cost(random.pick(&[1, 1, 0, u32::MAX]));
        let call = call.origin(random.pick(&["", "web", "batch", "barred"]));
        match engine.enter_resolved(&self.plans[id.index as usize], &call, now_ns, &process) {
            Ok(admission) => self.permits.push((owner, admission.permit)),
            Err(error) => self.damage_reports += usize::from(error == EnterError::Damaged),
        }
        _ = engine.allow(id, &call, now_ns, &process);
        engine.quotas(id, &call, now_ns, &process, |quota| _ = black_box(quota.remaining()));
        if random.below(8) == 0 {
            engine.reset(id, &call, now_ns, &process);
        }
        if let Some((_, permit)) = self.permits.last() {
            _ = engine.charge(*permit, &call, random.pick(&[0, 5, u32::MAX]), now_ns, &process);
        }
        _ = engine.retry(id, RetryRequest { attempts: 1, ..Default::default() }, now_ns, &process);
        if engine.report_lease(id, 1, now_ns, &process).is_some() {
            let until_ns = now_ns.saturating_add(SECOND_NS);
            engine.renew_lease(
                id,
                1,
                Renewal { change: 2, until_ns, hosts: 2, ..Renewal::default() },
                &process,
            );
        }
        if self.permits.len() > 3 {
            let (owner, permit) = self.permits.swap_remove(random.below(4));
            let (process, outcome) = (Process(owner, now_ns), random.pick(&OUTCOMES));
            _ = engine.schedule_of(engine.lengthen(permit.short()), &process);
            if random.below(3) == 0 {
                _ = engine.time_out(permit, now_ns, &process);
            }
            _ = engine.exit(permit, outcome, now_ns, &process);
        }
    }

    fn read_everything(&self) {
        let (engine, now_ns) = (self.engine, self.now_ns);
        for index in 0..RESOURCES {
            let id = engine.resource_at(index).map_or(id(index), |(id, _)| id);
            black_box((engine.advice(id), engine.breaker_state(id, now_ns), engine.forced(id)));
            black_box((engine.counts(index).refused(), engine.recent(index, now_ns)));
            black_box(engine.label(id, 1, &mut [0; 8]));
        }
        let current = (0..RESOURCES).filter_map(|index| engine.resource_at(index));
        for plan in current.map(|(_, plan)| plan).chain(engine.pinned_plans()) {
            black_box(engine.resource_of(plan));
            engine.visit_plan(plan, |_, _| {});
            for step in engine.steps_of(plan) {
                engine.visit_step(step, |_| true, |_, _| {});
                black_box(engine.is_at_rest(step, engine.last_used_ns(0), now_ns));
            }
        }
        for info in self.steps.iter().take(2).map(|step| engine.info_of(*step)) {
            black_box(engine.rule_counts(info));
            engine.hot_keys(info).for_each(|hot| _ = black_box(hot.key()));
        }
        black_box((engine.in_flight().count(), engine.next_event(0, now_ns), engine.usage(now_ns)));
        engine.count_overdue(now_ns, &Process(1, now_ns));
    }

    /// A wholly random word is mostly out of range, so most of these are nearly right instead.
    fn scribble(&mut self, memory: &[Word]) {
        let in_use: Vec<_> = memory.iter().filter(|word| word.load(Relaxed) != 0).collect();
        let random = &mut self.random;
        for _ in 0..random.pick(&[3, 10, 30, 100, 1000]) {
            let anywhere = &memory[random.below(memory.len())];
            let word = if random.below(3) == 0 { anywhere } else { random.pick(&in_use) };
            let choices = [
                random.word(),
                random.word() >> random.below(64),
                0,
                u64::MAX,
                u64::MAX >> random.below(64),
                word.load(Relaxed) ^ 1 << random.below(64),
                word.load(Relaxed) ^ 1 << random.below(64),
                word.load(Relaxed).wrapping_add(random.below(16) as u64),
                random.pick(&in_use).load(Relaxed),
            ];
            word.store(random.pick(&choices), Relaxed);
        }
    }
}

/// How many calls were told that the memory is damaged.
fn play(seed: u64) -> usize {
    let memory: Vec<_> = (0..SIZES.words()).map(|_| Word::new(0)).collect();
    let engine = Engine::new(&memory, SIZES, seed).unwrap();
    assert!(engine.prepare(&Alone) && (0..RESOURCES).all(|index| engine.open_place(index, &Alone)));
    let mut round = Round {
        engine,
        random: Random(seed),
        plans: (0..RESOURCES).map(|index| ResolvedPlan::new(&engine, id(index)).unwrap()).collect(),
        allocator: Bump::new(SIZES),
        steps: Vec::new(),
        permits: Vec::new(),
        now_ns: 0,
        damage_reports: 0,
    };
    for scale in [1, 2] {
        round.load(scale).unwrap();
        (0..15).for_each(|_| round.call());
    }
    assert_eq!(round.damage_reports, 0);
    round.scribble(&memory);
    round.read_everything();
    (0..30).for_each(|_| round.call());
    engine.recover_dead(round.now_ns, &Process(3, 0));
    engine.recover_predecessor(round.now_ns, &Process(3, 0));
    round.load(3).unwrap();
    (0..10).for_each(|_| round.call());
    for index in 0..RESOURCES {
        engine.force(id(index), Force::Open, 0);
        engine.retire(id(index));
        engine.open_place(index, &Alone);
    }
    round.damage_reports
}

#[test]
fn no_damage_causes_a_panic_or_an_endless_loop() {
    let (sender, finished) = mpsc::channel();
    std::thread::spawn(move || (0..ROUNDS).try_for_each(|seed| sender.send(play(seed))));
    let mut noticed = 0;
    for seed in 0..ROUNDS {
        // A round takes milliseconds. The time-out only turns a hang into a failure with a seed.
        let reports = finished.recv_timeout(Duration::from_secs(120));
        noticed += u64::from(reports.unwrap_or_else(|error| panic!("seed {seed}: {error}")) != 0);
    }
    assert!(noticed > ROUNDS / 10, "the damage reached calls in only {noticed} rounds");
}
