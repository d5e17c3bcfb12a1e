//! An owner killed at every atomic operation of its calls, and its rescuer at every one of recovery.

use std::rc::Rc;

use resilience_core::engine::*;
use resilience_core::limits::SECOND_NS;
use resilience_core::{BreakerState, Outcome};

use crate::explore::{drain, once};
use crate::interrupt::{at_each_operation, kill, pause_and_kill};
use crate::rig::*;

const SEATS: u32 = 3;

/// The first resource has a breaker and two bulkheads. The second has only the undivided one, and
/// the third only the keyed one. A survivor holds a seat in each, to show any that is freed twice.
fn scene() -> Rc<Rig> {
    let (rig, [_, plain, keyed]) =
        Rig::with([breaker(5), bulkhead(SEATS), per_key(bulkhead(SEATS))]);
    rig.install(SECOND, &[plain]);
    rig.install(THIRD, &[keyed]);
    rig.enter(FIRST).unwrap();
    rig
}

/// What the victim does before it dies.
#[derive(Clone, Copy, Debug)]
enum Life {
    Exit,
    ExitOwned,
    TimeOutAndExit,
    /// With a key that is not in the table yet.
    NewKey,
}

impl Life {
    const ALL: [Self; 4] = [Self::Exit, Self::ExitOwned, Self::TimeOutAndExit, Self::NewKey];

    fn live(self, rig: &Rig) {
        let (engine, key) = (rig.engine(), u32::from(matches!(self, Self::NewKey)));
        let permit = rig.enter_as(VICTIM, FIRST, key).unwrap();
        if let Self::TimeOutAndExit = self {
            engine.time_out(permit, NOW, &VICTIM).unwrap();
        }
        let exit = if let Self::ExitOwned = self { Engine::exit_owned } else { Engine::exit };
        exit(&engine, permit, Outcome::Success, NOW, &VICTIM).unwrap();
    }
}

/// Survivors' calls, which replace the victim's signatures and evict its key if that is idle.
fn traffic(rig: &Rig) {
    assert!(rig.call(FIRST));
    if let Ok(permit) = rig.enter_as(SURVIVOR, THIRD, 2) {
        assert!(rig.exit(permit));
    }
}

fn recover_and_check(rig: &Rig, context: std::fmt::Arguments<'_>) {
    let engine = rig.engine();
    // All but the survivor's: the victim's call, and the pin that a time-out takes for a moment.
    let abandoned = rig.records_in_use() - 1;
    assert_eq!(engine.recover_dead(NOW, &SURVIVOR), abandoned, "{context}");
    assert_eq!((rig.records_in_use(), rig.seats(SECOND)), (1, 1), "{context}");
    assert!(rig.count(Counter::Recovered) <= 1, "{context}");
    for (key, free) in [(1, SEATS), (0, SEATS - 1)] {
        let mut permits = Vec::new();
        drain(|| rig.enter_as(SURVIVOR, THIRD, key).map(|permit| permits.push(permit)).is_ok());
        assert_eq!(permits.len(), free as usize, "key {key}, {context}");
        assert!(permits.into_iter().all(|permit| rig.exit(permit)));
    }
}

#[test]
fn seats_come_back_once_wherever_their_owner_dies() {
    for (life, has_traffic) in Life::ALL.into_iter().flat_map(|life| [(life, false), (life, true)])
    {
        let operations = at_each_operation(move |at| {
            let rig = scene();
            let killed = kill(at, || life.live(&rig));
            if has_traffic {
                traffic(&rig);
            }
            recover_and_check(&rig, format_args!("{life:?} killed at {at}"));
            killed
        });
        assert!(operations > 80);
    }
}

/// The survivors' calls in the pause make the victim lose its compare-and-swaps and try again.
#[test]
fn seats_come_back_once_when_their_owner_is_overtaken_and_then_dies() {
    for pause_at in 0..lifetime(Life::Exit) {
        at_each_operation(move |later| {
            let rig = scene();
            let others = rig.clone();
            let killed =
                pause_and_kill(pause_at, move || traffic(&others), later, || Life::Exit.live(&rig));
            recover_and_check(&rig, format_args!("paused at {pause_at}, killed {later} later"));
            killed
        });
    }
}

fn lifetime(life: Life) -> usize {
    at_each_operation(move |at| {
        let rig = scene();
        kill(at, || life.live(&rig))
    })
}

#[test]
fn seats_come_back_once_wherever_their_rescuer_dies_too() {
    for victim_at in 0..lifetime(Life::Exit) {
        for has_traffic in [false, true] {
            at_each_operation(move |at| {
                let rig = scene();
                assert!(kill(victim_at, || Life::Exit.live(&rig)));
                let killed = kill(at, || _ = rig.engine().recover_dead(NOW, &RESCUER));
                if has_traffic {
                    traffic(&rig);
                }
                recover_and_check(&rig, format_args!("killed at {victim_at} and {at}"));
                killed
            });
        }
    }
}

#[test]
fn a_seat_comes_back_once_when_its_owner_dies_rolling_back() {
    let operations = at_each_operation(|at| {
        // Each step alone has room, so the call finds the bulkhead full only once it has a seat.
        let (rig, [seats]) = Rig::with([bulkhead(2)]);
        rig.install(SECOND, &[seats, seats]);
        rig.enter(FIRST).unwrap();
        let refused = || assert_eq!(rig.enter_as(VICTIM, SECOND, 0), Err(Reason::Bulkhead));
        let killed = kill(at, refused);
        rig.engine().recover_dead(NOW, &SURVIVOR);
        assert_eq!((rig.seats(FIRST), rig.records_in_use()), (1, 1), "killed at {at}");
        killed
    });
    assert!(operations > 30);
}

/// An owner that dies in its exit can leave the receipt for its entry behind.
#[test]
fn an_old_receipt_cannot_vouch_for_a_later_seat() {
    let exit = |at| {
        let (rig, [seats]) = Rig::sized(Capacities { permits: 2, ..SIZES }, [bulkhead(2)]);
        rig.install(SECOND, &[seats]);
        let permit = rig.enter_as(VICTIM, FIRST, 0).unwrap();
        let engine = rig.engine();
        let killed = kill(at, || _ = engine.exit(permit, Outcome::Success, NOW, &VICTIM));
        engine.recover_dead(NOW, &SURVIVOR);
        rig.wrap_first_record(permit);
        (rig, killed)
    };
    for exit_at in 0..at_each_operation(move |at| exit(at).1) {
        at_each_operation(move |at| {
            let (rig, _) = exit(exit_at);
            let killed = kill(at, || _ = rig.enter_as(VICTIM, FIRST, 0));
            assert!(rig.call(SECOND));
            rig.engine().recover_dead(NOW, &SURVIVOR);
            assert_eq!(rig.seats(FIRST), 0, "killed at {exit_at} and {at}");
            killed
        });
    }
}

#[test]
fn a_dead_owners_probe_comes_back_or_expires_and_is_never_doubled() {
    let operations = at_each_operation(|at| {
        let (rig, _) = Rig::with([probing_breaker(1, 2)]);
        rig.trip(FIRST);
        // The other probe keeps the round going, so that a second return would count.
        rig.enter(FIRST).unwrap();
        let engine = rig.engine();
        let killed = kill(at, || {
            let permit = rig.enter_as(VICTIM, FIRST, 0).unwrap();
            engine.exit(permit, Outcome::Neutral, NOW, &VICTIM).unwrap();
        });
        let mut probes = drain(|| rig.enter(FIRST).is_ok());
        engine.recover_dead(NOW, &SURVIVOR);
        probes += drain(|| rig.enter(FIRST).is_ok());
        assert!(probes <= 1, "killed at {at}");
        let expired_ns = NOW + 31 * SECOND_NS;
        (0..2).for_each(|_| engine.allow(FIRST, &Call::new(), expired_ns, &Alone).unwrap());
        assert_eq!(engine.breaker_state(FIRST, expired_ns), Some(BreakerState::Closed));
        killed
    });
    assert!(operations > 30);
}

#[test]
fn a_probe_in_flight_comes_back_at_once() {
    once(|| {
        let (rig, _) = Rig::with([breaker(1)]);
        rig.trip(FIRST);
        rig.enter_as(VICTIM, FIRST, 0).unwrap();
        let before = drain(|| rig.enter(FIRST).is_ok());
        rig.engine().recover_dead(NOW, &SURVIVOR);
        assert_eq!((before, drain(|| rig.enter(FIRST).is_ok())), (0, 1));
    });
}

#[test]
fn a_dead_owners_return_is_not_repeated_on_the_key_that_took_its_entry() {
    let operations = at_each_operation(|at| {
        let rig = Rig::new(ONE_KEY);
        rig.install(FIRST, &[rig.step(per_key(bulkhead(1)), None)]);
        let killed = kill(at, || Life::Exit.live(&rig));
        let seats_taken = || drain(|| rig.enter_as(SURVIVOR, FIRST, 1).is_ok());
        let before = seats_taken();
        rig.engine().recover_dead(NOW, &SURVIVOR);
        assert_eq!(before + seats_taken(), 1, "killed at {at}");
        killed
    });
    assert!(operations > 50);
}
