//! The engine's express path against its general one, which an engine without stripes always takes.

use resilience_core::engine::*;
use resilience_core::*;

use crate::support::{MS, Random, SECOND};

const ID: ResourceId = ResourceId::new(0, 0);
const LEASE_RULE: u32 = 5;

fn sizes(stripes: u32) -> Capacities {
    Capacities { stripes, histogram: true, key_entries: 4, ..Capacities::small(1, 16, 4096) }
}

/// A limit, a bulkhead, a breaker and a timeout, each there or not.
fn rules(random: &mut Random) -> [Option<StepSpec<'static>>; 4] {
    let rate = Rate::new(random.magnitude(200), random.pick(&[SECOND, 7 * MS + 1]));
    let bucket = BucketPolicy::new(rate, random.magnitude(9), random.pick(&[0, 50 * MS])).unwrap();
    let window = WindowPolicy::new(rate, 4).unwrap();
    let (limit, per) = random.pick(&[
        (Action::Bucket(bucket), Per::Rule),
        (Action::Bucket(bucket), Per::Key(0)),
        (Action::Bucket(bucket), Per::Origin),
        (Action::Window(window), Per::Rule),
    ]);
    let trip = random.pick(&[
        Trip::ErrorRatio(400_000_000),
        Trip::ErrorCount(9),
        Trip::ConsecutiveErrors(3),
        Trip::SlowRatio { ratio_ppb: 600_000_000, slow_after_ns: 20 * MS },
    ]);
    let config =
        BreakerConfig { window_ns: SECOND, open_for_ns: 90 * MS, ..BreakerConfig::new(trip) };
    [
        StepSpec {
            selectors: Selectors { per, ..Selectors::default() },
            ..StepSpec::new(1, limit)
        },
        StepSpec::new(2, Action::Bulkhead(BulkheadPolicy::new(random.up_to(5) as u32).unwrap())),
        StepSpec::new(3, Action::Breaker(BreakerPolicy::new(config, 4).unwrap(), Force::Auto)),
        StepSpec::new(4, Action::Timeout(TimeoutPolicy::fixed(40 * MS).unwrap())),
    ]
    .map(|spec| (!random.one_in(4)).then_some(spec))
}

/// All that a caller can see of some seeded traffic and reloads.
fn history(seed: u64, stripes: u32) -> Vec<String> {
    let memory: Vec<_> = (0..sizes(stripes).words()).map(|_| Word::new(0)).collect();
    let engine = Engine::new(&memory, sizes(stripes), 0).unwrap();
    let (mut random, mut allocator) = (Random(seed), Bump::new(sizes(stripes)));
    let (mut now_ns, mut links, mut permits, mut seen) = (SECOND, [None; 4], vec![], vec![]);
    for turn in 0..600 {
        now_ns += random.pick(&[0, 1, MS, MS, 9 * MS, 30 * MS]);
        if turn % 150 == 0 {
            let mut writer = engine.writer(&mut allocator, now_ns);
            let specs = rules(&mut random);
            let is_undivided = specs[0].is_some_and(|limit| limit.selectors.per == Per::Rule);
            for (link, spec) in links.iter_mut().zip(specs) {
                *link = spec.map(|spec| writer.step(&spec, *link).unwrap());
            }
            let mut steps: Vec<_> = links.into_iter().flatten().collect();
            if let Some(local) = links[0].filter(|_| is_undivided && random.one_in(2)) {
                let lease = Action::Lease(LeasePolicy::new(local, 9, 2));
                steps[0] = writer.step(&StepSpec::new(LEASE_RULE, lease), None).unwrap();
            }
            engine.stage(ID, Some(writer.plan(ID, &steps).unwrap()));
            engine.publish(now_ns);
            let keyed_step = |space| links[0].filter(|link| link.key_space() == space);
            engine.finish_repricing(steps.into_iter(), keyed_step, || now_ns);
        }
        let key = random.pick(&[Key::Absent, 1.into(), 2.into(), "three".into()]);
        let call = Call::new().key(key).origin(random.pick(&["", "web", "batch"]));
        let call = call.cost(random.pick(&[1, 1, 1, 0, 2, 300]));
        let (good, bad) = (Outcome::Success, Outcome::Failure);
        let outcome = random.pick(&[good, good, good, bad, Outcome::Neutral]);
        seen.push(match random.up_to(19) {
            0..=5 if permits.len() < 12 => {
                let verdict = engine.enter(ID, &call, now_ns, &Alone);
                permits.extend(verdict.map(|admission| admission.permit));
                format!("{:?}", verdict.map(|admission| (admission.wait_ns, admission.timeout_ns)))
            }
            6..=9 if !permits.is_empty() => {
                format!("{:?}", engine.exit(permits.remove(0), outcome, now_ns, &Alone))
            }
            10..=13 if !permits.is_empty() => {
                format!("{:?}", engine.exit_owned(permits.pop().unwrap(), outcome, now_ns, &Alone))
            }
            14 if !permits.is_empty() => {
                format!("{:?}", engine.time_out(permits[0], now_ns, &Alone))
            }
            16 if random.one_in(2) => {
                let report = engine.report_lease(ID, LEASE_RULE, now_ns, &Alone);
                let (change, until_ns) = (random.up_to(20) as i64, now_ns + random.up_to(400 * MS));
                let renewal = Renewal { change, until_ns, ready_ns: 0, hosts: 2 };
                format!("{report:?} {}", engine.renew_lease(ID, LEASE_RULE, renewal, &Alone))
            }
            15 => {
                let force = random.pick(&[Force::Open, Force::Closed]);
                format!("{}", engine.force(ID, if random.one_in(6) { force } else { Force::Auto }))
            }
            _ => format!("{:?}", engine.allow(ID, &call, now_ns, &Alone)),
        });
    }
    seen.push(format!("{:?}", (engine.counts(0), engine.histogram(0), engine.recent(0, now_ns))));
    seen
}

#[test]
fn both_paths_give_the_same_verdicts_and_statistics() {
    for seed in 0..200 {
        for (turn, (express, general)) in history(seed, 2).iter().zip(history(seed, 0)).enumerate()
        {
            assert_eq!(*express, general, "seed {seed}, turn {turn}");
        }
    }
}
