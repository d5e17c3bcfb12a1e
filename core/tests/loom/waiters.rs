//! The table of calls that wait for a seat.

use std::rc::Rc;

use resilience_core::waiters::*;
use resilience_core::{Bulkhead, Priority, Word};

use crate::explore::*;
use crate::interrupt::{at_each_operation, kill};

const GROUPS: usize = 2;

struct Table {
    words: Vec<Word>,
    seat: Bulkhead,
}

fn table() -> Rc<Table> {
    let words = (0..Waiters::words(GROUPS)).map(|_| Word::new(0)).collect();
    Rc::new(Table { words, seat: Bulkhead::new(1).unwrap() })
}

impl Table {
    fn waiters(&self) -> Waiters<'_> {
        Waiters::new(&self.words, GROUPS).unwrap()
    }

    fn line(&self, id: u64) -> LineView<'_> {
        self.waiters().line(LineId(id), 0)
    }

    /// Shows one call. Each owner has a rule of its own, so that no share stands in the way.
    fn join(&self, id: u64, owner: u16) -> Option<Place> {
        let line = Line {
            id: LineId(id),
            rule: owner.into(),
            room: 1,
            seats_seen: 0,
            max_wait_ns: u64::MAX,
        };
        let rank = Rank::last(Priority::High);
        let mut group = Group {
            first: rank,
            last: rank,
            is_asking: false,
            levels: Default::default(),
            expires_ns: 1,
        };
        group.levels[Priority::High as usize].count = 1;
        self.waiters()
            .open(&line, owner, |_| true)
            .inspect(|place| self.waiters().publish(*place, &group))
    }

    fn count(&self, id: u64) -> u64 {
        self.line(id).count_down_to(Priority::Low)
    }
}

#[test]
fn a_waiter_finds_the_freed_seat_or_is_found() {
    expect(SCANNING, [(false, true), (true, false), (true, true)], || {
        let table = table();
        std::mem::forget(table.seat.enter());
        race(
            &table,
            |table| {
                table.join(1, 1);
                table.seat.enter().map(std::mem::forget).is_some()
            },
            |table| {
                table.seat.release();
                table.waiters().any(LineId(1)) && table.line(1).first_owner() == Some(1)
            },
        )
    });
}

#[test]
fn two_processes_never_both_take_a_queues_last_place() {
    expect(SCANNING, [(false, false), (false, true), (true, false)], || {
        let fits =
            |owner| move |table: &Table| table.join(1, owner).is_some() && table.count(1) == 1;
        let table = table();
        let fitted = race(&table, fits(1), fits(2));
        assert_eq!(table.count(1), 2, "each has a place of its own");
        fitted
    });
}

#[test]
fn a_place_that_is_used_again_never_shows_in_its_old_line() {
    expect(SCANNING, [None, Some(1)], || {
        let table = table();
        let place = table.join(1, 1).unwrap();
        let reuse = move |table: &Table| {
            table.waiters().close(place);
            assert_eq!(table.join(2, 2), Some(place));
        };
        race(&table, reuse, |table| table.line(1).first_owner()).1
    });
}

#[test]
fn of_two_that_reclaim_a_dead_owners_place_one_does_and_its_next_use_stays() {
    expect(SCANNING, [(false, true), (true, false)], || {
        let table = table();
        table.join(1, 1);
        let reclaim = |table: &Table, owner| table.line(1).reclaim(owner, |other| other == 1);
        let reclaimed = race(
            &table,
            move |table| reclaim(table, 2),
            move |table| {
                let reclaimed = reclaim(table, 3);
                table.join(1, 3);
                reclaimed
            },
        );
        assert_eq!((table.count(1), table.line(1).first_owner()), (1, Some(3)));
        reclaimed
    });
}

#[test]
fn a_death_anywhere_loses_no_place() {
    let operations = at_each_operation(|at| {
        let table = table();
        table.join(1, 1);
        let killed = kill(at, || {
            table.line(1).reclaim(2, |owner| owner == 1);
            table.waiters().close(table.join(1, 2).unwrap());
        });
        table.waiters().reclaim_all(3, |owner| owner < 3);
        assert!(!table.waiters().any(LineId(1)), "killed at {at}");
        assert!(table.join(1, 3).is_some() && table.join(1, 4).is_some(), "killed at {at}");
        killed
    });
    assert!(operations > 30);
}
