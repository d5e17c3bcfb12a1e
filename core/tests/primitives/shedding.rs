//! Load shedding in a closed loop with a modelled server that can serve 1,000 calls a second.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::ops::RangeInclusive;

use resilience_core::engine::{Action, Call, EnterError, Platform, Reason, Role};
use resilience_core::{BulkheadPolicy, Outcome, Readings, Signal, Sizing};

use crate::support::*;

#[derive(Default)]
struct Machine {
    cpu: Cell<u32>,
    load: Cell<u32>,
}

impl Readings for Machine {
    fn cpu_permille(&self) -> Option<u32> {
        Some(self.cpu.get())
    }

    fn load_permille(&self) -> Option<u32> {
        Some(self.load.get())
    }
}

impl Platform for Machine {}

fn steered(signal: Signal) -> Action {
    Action::Bulkhead(BulkheadPolicy::new(1_000_000).unwrap().with_sizing(Sizing::Steered(signal)))
}

/// What each second saw.
#[derive(Debug, Default)]
struct Timeline {
    admitted: Vec<u64>,
    average_ms: Vec<u64>,
}

/// Offers each phase's calls a second, for its seconds, to `workers` that share one queue. CPU use
/// is sampled each second, and the load average every five, as Linux does.
fn serve(signal: Signal, workers: u64, phases: &[(usize, u64)]) -> Timeline {
    let (memory, machine) = (engine_memory(), Machine::default());
    let engine = engine_with(&memory, steered(signal), Role::System);
    let mut free_at: BinaryHeap<_> = (0..workers).map(|_| Reverse(0)).collect();
    let (mut running, mut timeline, mut load) = (VecDeque::new(), Timeline::default(), 0.0);
    let mut random = Random(1);
    let rates = phases.iter().flat_map(|(seconds, rate)| std::iter::repeat_n(*rate, *seconds));
    for (second, rate) in (1..).zip(rates) {
        let (mut admitted, mut total_ns, running_before) = (0_u64, 0, running.len());
        for call in 0..rate {
            let now = second * SECOND + (call * SECOND + random.up_to(SECOND - 1)) / rate;
            while let Some(&(end, permit)) = running.front().filter(|(end, _)| *end <= now) {
                engine.exit(permit, Outcome::Success, end, &machine).unwrap();
                running.pop_front();
            }
            match engine.enter(RESOURCE, &Call::new().inbound(), now, &machine) {
                Ok(admission) => {
                    let end = free_at.pop().unwrap().0.max(now) + workers * MS;
                    free_at.push(Reverse(end));
                    running.push_back((end, admission.permit));
                    (admitted, total_ns) = (admitted + 1, total_ns + end - now);
                }
                Err(EnterError::Refused(refusal)) => assert_eq!(refusal.reason, Reason::System),
                Err(error) => panic!("{error}"),
            }
        }
        machine.cpu.set((running_before + admitted as usize - running.len()).min(1000) as u32);
        if second % 5 == 0 {
            load += (running.len() as f64 - load) * 0.08;
            machine.load.set((load * 1000.0) as u32);
        }
        timeline.admitted.push(admitted);
        timeline.average_ms.push(total_ns / admitted.max(1) / MS);
    }
    println!("{signal:?} with {workers} workers, {phases:?}: {timeline:?}");
    timeline
}

#[track_caller]
fn assert_within(values: &[u64], range: RangeInclusive<u64>) {
    assert!(values.iter().all(|value| range.contains(value)), "{values:?} leave {range:?}");
}

#[test]
fn shedding_on_cpu_settles_and_recovers() {
    for rate in [1000, 2000, 5000] {
        let admitted = serve(Signal::Cpu(800), 1, &[(60, rate), (15, 500)]).admitted;
        assert_within(&admitted[..60], 500..=rate);
        assert_within(&admitted[20..60], 600..=950);
        assert_within(&admitted[68..], 500..=500);
    }
}

#[test]
fn shedding_on_response_time_settles_and_recovers() {
    let cases = [(20, 2000), (100, 1200), (100, 2000), (250, 2000), (250, 4000), (1000, 2000)];
    let timelines = cases.map(|(ms, rate)| {
        serve(Signal::AverageTime(ms * MS), 8, &[(5, 500), (55, rate), (15, 500)])
    });
    for ((ms, rate), timeline) in cases.into_iter().zip(timelines) {
        assert_within(&timeline.admitted[..5], 500..=500);
        assert_within(&timeline.admitted[5..60], 150..=rate);
        assert_within(&timeline.admitted[30..60], 750..=1250);
        assert_within(&timeline.average_ms[30..60], 0..=2 * ms);
        assert_within(&timeline.admitted[70..], 500..=500);
    }
}

/// The calls admitted, of 200 a second, by a service with no queue whose calls take `takes`.
fn admitted_without_a_queue(seconds: u64, takes: impl Fn(u64, &mut Random) -> u64) -> Vec<u64> {
    let (memory, machine, mut random) = (engine_memory(), Machine::default(), Random(2));
    let engine = engine_with(&memory, steered(Signal::AverageTime(250 * MS)), Role::System);
    let mut running = BTreeMap::new();
    let mut call = |now| {
        while let Some(call) = running.first_entry().filter(|call| *call.key() <= (now, now)) {
            let ((end, _), permit) = call.remove_entry();
            engine.exit(permit, Outcome::Success, end, &machine).unwrap();
        }
        let Ok(admission) = engine.enter(RESOURCE, &Call::new().inbound(), now, &machine) else {
            return 0;
        };
        running.insert((now + takes(now / SECOND, &mut random), now), admission.permit);
        1
    };
    (0..seconds).map(|at| (0..200).map(|n| call(at * SECOND + n * 5 * MS)).sum()).collect()
}

#[test]
fn uneven_response_times_under_the_threshold_shed_nothing() {
    let takes = |second, random: &mut Random| {
        random.exponential(if second % 2 == 0 { MS } else { 120 * MS })
    };
    assert_within(&admitted_without_a_queue(30, takes), 200..=200);
}

#[test]
fn a_slow_dependency_is_shed_down_to_a_trickle_until_it_recovers() {
    for slow in [500 * MS, 2 * SECOND] {
        let takes = |second, random: &mut Random| {
            if (5..90).contains(&second) { slow / 2 + random.up_to(slow) } else { 20 * MS }
        };
        let admitted = admitted_without_a_queue(110, takes);
        assert_within(&[admitted[60..90].iter().sum()], 1..=60);
        assert_within(&admitted[105..], 200..=200);
    }
}

#[test]
fn shedding_on_load_drains_the_queue_gradually_and_recovers() {
    for workers in [4, 32] {
        let timeline = serve(Signal::Load(40_000), workers, &[(5, 500), (70, 2000), (15, 500)]);
        assert_within(&timeline.admitted[..5], 500..=500);
        assert_within(&timeline.admitted[5..75], 400..=2000);
        assert_within(&timeline.admitted[65..75], 700..=1050);
        // A load of 40 is 40 calls in flight, which at 1,000 a second take 40 ms.
        assert_within(&timeline.average_ms[65..75], 0..=44);
        assert_within(&timeline.admitted[77..], 490..=500);
    }
}

struct Process(u16);

impl Readings for Process {}

impl Platform for Process {
    fn owner(&self) -> u16 {
        self.0
    }
}

#[test]
fn a_process_that_gets_most_of_the_calls_does_not_leave_anothers_workers_idle() {
    let memory = engine_memory();
    let auto = BulkheadPolicy::new(1_000_000).unwrap().with_sizing(Sizing::Auto);
    let engine = engine_with(&memory, Action::Bulkhead(auto), Role::System);
    // Each has 8 workers and can serve 100 calls a second. One gets 450, and the other 150.
    let (mut free_at, mut running) = ([[0; 8]; 2], BTreeMap::new());
    let (mut random, mut now, mut served, mut total_ns) = (Random(3), 0, 0, 0);
    while now < 30 * SECOND {
        now += 1 + random.exponential(SECOND / 600);
        while let Some(call) = running.first_entry().filter(|call| *call.key() <= (now, now)) {
            let ((end, start), (permit, process)) = call.remove_entry();
            engine.exit(permit, Outcome::Success, end, &process).unwrap();
            (served, total_ns) = (served + 1, total_ns + end - start);
        }
        let at = usize::from(random.up_to(99) < 25);
        let process = Process(at as u16 + 1);
        if let Ok(admission) = engine.enter(RESOURCE, &Call::new().inbound(), now, &process) {
            let end = free_at[at].iter_mut().min().unwrap();
            *end = now.max(*end) + 40 * MS + random.up_to(80 * MS);
            running.insert((*end, now), (admission.permit, process));
        }
    }
    assert_within(&[served / 30], 180..=200);
    assert_within(&[total_ns / served / MS], 80..=160);
}
