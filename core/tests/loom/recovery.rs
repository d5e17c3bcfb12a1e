//! Recovery of a dead owner's call, against live calls and other recoverers.
//!
//! Most models run once for every atomic operation at which the owner can have died.

use std::cell::Cell;
use std::rc::Rc;

use resilience_core::engine::*;
use resilience_core::{Outcome, Readings};

use crate::explore::*;
use crate::interrupt::kill;
use crate::rig::*;

/// Runs `model` on a bulkhead of 4, where a survivor holds two seats and the victim has died. A
/// bulkhead at zero would hide a seat that came back twice, so one of the two stays held.
fn after_each_death(model: fn(&Rc<Rig>, PermitId)) {
    let died = |at| {
        results(ENGINE, move || {
            let (rig, _) = Rig::with([bulkhead(4)]);
            let (held, _kept) = (rig.enter(FIRST).unwrap(), rig.enter(FIRST).unwrap());
            let killed = kill(at, || {
                let permit = rig.enter_as(VICTIM, FIRST, 0).unwrap();
                rig.engine().exit(permit, Outcome::Success, NOW, &VICTIM).unwrap();
            });
            model(&rig, held);
            killed
        })
    };
    assert!((0..).take_while(|at| died(*at).contains(&true)).count() > 20);
}

fn recover(owner: Owner) -> impl Fn(&Rig) -> usize {
    move |rig| rig.engine().recover_dead(NOW, &owner)
}

#[test]
fn recovery_against_enter() {
    after_each_death(|rig, _| {
        race(rig, recover(RESCUER), |rig| rig.enter(FIRST).unwrap());
        assert_eq!((rig.seats(FIRST), rig.records_in_use()), (3, 3));
    });
}

#[test]
fn recovery_against_exit() {
    after_each_death(|rig, held| {
        let (_, ended) = race(rig, recover(RESCUER), move |rig| rig.exit(held));
        assert!(ended);
        assert_eq!((rig.seats(FIRST), rig.records_in_use()), (1, 1));
    });
}

#[test]
fn recovery_against_recovery() {
    after_each_death(|rig, _| {
        let abandoned = rig.records_in_use() - 2;
        let (first, second) = race(rig, recover(RESCUER), recover(Owner { number: 4, ..RESCUER }));
        assert_eq!((first + second, rig.seats(FIRST), rig.records_in_use()), (abandoned, 2, 2));
    });
}

/// The recoverer found the number dead, and a new process has been given it since.
#[test]
fn recovery_spares_the_calls_of_a_successor() {
    struct Watcher(Rc<Cell<bool>>);
    impl Readings for Watcher {}
    impl Platform for Watcher {
        fn is_alive(&self, _owner: u16) -> bool {
            self.0.get()
        }
    }

    after_each_death(|rig, _| {
        let abandoned = rig.records_in_use() - 2;
        let is_taken = Rc::new(Cell::new(false));
        let watcher = Watcher(is_taken.clone());
        let (recovered, (inherited, permit)) = race(
            rig,
            move |rig| rig.engine().recover_dead(NOW, &watcher),
            move |rig| {
                is_taken.set(true);
                let inherited = rig.engine().recover_predecessor(NOW, &VICTIM);
                (inherited, rig.enter_as(VICTIM, FIRST, 0).unwrap())
            },
        );
        assert_eq!((recovered + inherited, rig.seats(FIRST)), (abandoned, 3));
        rig.engine().exit(permit, Outcome::Success, NOW, &VICTIM).unwrap();
    });
}

#[test]
fn of_two_refused_callers_one_looks_for_the_dead_and_one_gets_the_seat() {
    struct Recovering(Cell<usize>);
    impl Readings for Recovering {}
    impl Platform for Recovering {
        fn recovery_time_ns(&self) -> Option<u64> {
            Some(NOW)
        }

        fn is_alive(&self, _owner: u16) -> bool {
            self.0.set(self.0.get() + 1);
            false
        }
    }

    expect(ENGINE, [(1, 1, 1)], || {
        let (rig, step) = Rig::with_two(bulkhead(1));
        rig.install(THIRD, &[step]);
        rig.enter_as(VICTIM, THIRD, 0).unwrap();
        let shared = Rc::new((rig, Recovering(Cell::new(0))));
        let enter = |id| {
            move |(rig, platform): &(Rc<Rig>, Recovering)| {
                usize::from(rig.decide(id, &Call::new(), NOW, platform).is_ok())
            }
        };
        let (first, second) = race(&shared, enter(FIRST), enter(SECOND));
        let seated = first + second;
        (seated, shared.1.0.get(), shared.0.seats(FIRST))
    });
}
