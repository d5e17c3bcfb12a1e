//! The hand-over of a controller's window from one decider to the next.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use resilience_core::engine::*;
use resilience_core::limits::{MILLISECOND_NS, SECOND_NS};
use resilience_core::*;

use crate::explore::*;
use crate::rig::*;

/// Places in a controller's words.
const SAMPLES: usize = 1;
const LIMIT: usize = 4;
const START: usize = 5;
const WINDOWS: usize = 17;

fn sized(sizing: Sizing) -> StepSpec {
    StepSpec::new(1, Action::Bulkhead(BulkheadPolicy::new(100).unwrap().with_sizing(sizing)))
}

#[test]
fn of_two_calls_that_could_end_a_window_one_does() {
    // The later one is in that window, or in the next, or is dropped. None is in both.
    expect(SCANNING, [(1, 0), (1, 1)], || {
        let (rig, [step]) = Rig::with([sized(Sizing::Auto)]);
        (0..7).for_each(|_| assert!(rig.call(FIRST)));
        let [first, second] = [(); 2].map(|()| rig.enter(FIRST).unwrap());
        race(&rig, move |rig| assert!(rig.exit(first)), move |rig| assert!(rig.exit(second)));
        (rig.controller_word(step, WINDOWS), rig.controller_word(step, SAMPLES) & 0xff)
    });
}

/// A processor at twice its threshold, so that each decision takes an eighth off the limit.
struct Busy {
    rig: Rc<Rig>,
    readings: Cell<u32>,
    /// What happens in the middle of the next decision.
    meanwhile: Cell<fn(&Self)>,
}

impl Readings for Busy {
    fn cpu_permille(&self) -> Option<u32> {
        self.readings.set(self.readings.get() + 1);
        self.meanwhile.replace(|_| {})(self);
        Some(1000)
    }
}

impl Platform for Busy {}

impl Busy {
    fn new() -> (Rc<Self>, Step) {
        let (rig, step) = Rig::with_two(sized(Sizing::Steered(Signal::Cpu(500))));
        // A call with no reading decides nothing. It notes its priority, which keeps that out of the race.
        rig.allow(FIRST, &Call::new(), NOW - 300 * MILLISECOND_NS, &Alone).unwrap();
        (Rc::new(Self { rig, readings: Cell::new(0), meanwhile: Cell::new(|_| {}) }), step)
    }

    fn knock(&self, id: ResourceId, now_ns: u64) {
        _ = self.rig.decide(id, &Call::new(), now_ns, self);
    }

    /// The decisions that were begun, and the limit in 64ths of a seat.
    fn result(&self, step: Step) -> (u32, u64) {
        (self.readings.get(), self.rig.controller_word(step, LIMIT) >> 10)
    }
}

#[test]
fn each_decision_starts_from_the_one_before() {
    expect(SCANNING, [(1, 56), (2, 49)], || {
        let (busy, step) = Busy::new();
        race(
            &busy,
            |busy| busy.knock(FIRST, NOW),
            |busy| busy.knock(SECOND, NOW + 250 * MILLISECOND_NS),
        );
        busy.result(step)
    });
}

#[test]
fn a_decider_that_stops_is_replaced_and_then_changes_nothing() {
    let result = once(|| {
        let (busy, step) = Busy::new();
        busy.meanwhile.set(|busy| {
            for quarters in [2, 5, 6] {
                busy.knock(FIRST, NOW + quarters * SECOND_NS / 4);
            }
        });
        busy.knock(FIRST, NOW);
        busy.result(step)
    });
    assert_eq!(result, (3, 49));
}

#[test]
fn a_window_whose_decider_was_killed_is_not_taken_for_a_pause() {
    let (samples, start_ns) = once(|| {
        let (rig, [step]) = Rig::with([sized(Sizing::Auto)]);
        rig.controller(step, SAMPLES).store(1 << 63 | (NOW - 5 * SECOND_NS), Relaxed);
        assert!(rig.call(FIRST));
        (rig.controller_word(step, SAMPLES), rig.controller_word(step, START))
    });
    assert_eq!((samples, start_ns), (0, NOW));
}
