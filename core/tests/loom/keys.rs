//! The key table, through the keyed bucket.

use std::rc::Rc;

use resilience_core::limits::SECOND_NS;
use resilience_core::*;

use crate::explore::*;
use crate::interrupt::{at_each_operation, kill, pause, pause_around};

/// One call a second for each key. In a table this small, every key has the same home.
fn table<const ENTRIES: usize>() -> Rc<KeyedBucket<Pairs<ENTRIES>>> {
    Rc::new(KeyedBucket::new(Rate::per_second(1), 1, 0).unwrap())
}

fn take<const ENTRIES: usize>(
    key: &'static str,
    now_s: u64,
) -> impl Fn(&KeyedBucket<Pairs<ENTRIES>>) -> bool {
    move |table| table.take(key, now_s * SECOND_NS, 1).is_ok()
}

#[test]
fn two_threads_inserting_one_key_share_one_bucket() {
    expect(SCANNING, [(true, false), (false, true)], || {
        race(&table::<2>(), take("key", 0), take("key", 0))
    });
}

/// At 59 s the first entry is in debt, and at 62 s it is idle, so the threads claim different ones.
#[test]
fn claims_for_one_key_in_two_entries_leave_one_bucket() {
    expect(SCANNING, [(true, false), (false, true)], || {
        let table = Rc::new(KeyedBucket::<Pairs<2>>::new(Rate::per_minute(1), 2, 0).unwrap());
        table.take("other", 0, 1).unwrap();
        race(
            &table,
            |table| table.take("key", 59 * SECOND_NS, 2).is_ok(),
            |table| table.take("key", 62 * SECOND_NS, 2).is_ok(),
        )
    });
}

#[test]
fn two_keys_inserted_at_once_get_no_second_token() {
    let found = results(SCANNING, || {
        let table = table::<2>();
        let (first, second) = race(&table, take("first", 5), take("second", 5));
        for (key, passed) in [("first", first), ("second", second)] {
            assert!(usize::from(passed) + drain(|| take(key, 5)(&table)) <= 1, "{key}");
        }
        (first, second)
    });
    assert!(found.contains(&(true, true)) && !found.contains(&(false, false)), "{found:?}");
}

#[test]
fn eviction_against_use_never_forgets_a_debt() {
    expect(SCANNING, [(true, false), (false, true)], || {
        let table = table::<1>();
        assert!(take("old", 0)(&table));
        let passed = race(&table, take("old", 5), take("new", 5));
        assert!(!take("old", 5)(&table) && !take("new", 5)(&table));
        passed
    });
}

#[test]
fn an_old_stamp_cannot_spend_a_token_again_after_its_key_is_evicted() {
    expect(SCANNING, [(false, true)], || {
        let table = table::<2>();
        assert!(take("old", 0)(&table));
        race(&table, take("old", 0), take("new", 5))
    });
}

#[test]
fn a_killed_insertion_neither_blocks_nor_keeps_the_entry() {
    for next_key in ["new", "another"] {
        let operations = at_each_operation(move |at| {
            let table = table::<1>();
            assert!(take("old", 0)(&table));
            let killed = kill(at, || assert!(take("new", 5)(&table)));
            assert!(drain(|| take(next_key, 5)(&table)) <= usize::from(killed));
            assert_eq!(drain(|| take(next_key, 6)(&table)), 1);
            killed
        });
        assert!(operations > 20);
    }
}

/// An entry's version wraps after 16 evictions.
#[test]
fn a_paused_insertion_does_not_evict_a_key_that_has_come_back() {
    for evictions in 14..=17_u64 {
        let operations = at_each_operation(move |at| {
            let table = table::<1>();
            assert!(take("old", 0)(&table));
            let other = table.clone();
            let meanwhile = move || {
                come_back(&other, evictions);
            };
            let paused = pause(at, meanwhile, || _ = take("new", 5)(&table));
            if paused {
                assert!(matches!(table.take("old", 1000 * SECOND_NS, 1), Err(KeyDenied::Limit(_))));
            }
            paused
        });
        assert!(operations > 20);
    }
}

/// Enough other keys for the entry's version to come round, and then "old", which is left in debt.
fn come_back(table: &KeyedBucket<Pairs<1>>, evictions: u64) {
    assert!((1..evictions).all(|key| table.take(key, 10 * key * SECOND_NS, 1).is_ok()));
    assert!(take("old", 1000)(table));
}

/// The later claim's maker is killed at each step, so the first thread may wake during that claim.
#[test]
fn a_paused_insertion_does_not_end_a_later_claim_of_its_key() {
    for evictions in 15..=16 {
        for later_at in 0..24 {
            at_each_operation(move |at| {
                let table = table::<1>();
                let other = table.clone();
                let meanwhile = move || {
                    come_back(&other, evictions);
                    kill(later_at, || _ = take("new", 2000)(&other));
                };
                let paused = pause(at, meanwhile, || _ = take("new", 5)(&table));
                // Its bucket starts no earlier than the last one that was evicted.
                assert!(!paused || !take("new", 6)(&table), "paused at {at}");
                paused
            });
        }
    }
}

#[test]
fn an_entry_outlasts_any_number_of_interrupted_insertions() {
    at_each_operation(|at| {
        let table = table::<1>();
        (1..12).all(|round| {
            let other = table.clone();
            let meanwhile = move || _ = take("interrupt", 10 * round)(&other);
            let paused = pause(at, meanwhile, || _ = take("main", 10 * round)(&table));
            assert_eq!(drain(|| take("next", 10 * round + 5)(&table)), 1);
            paused
        })
    });
}

/// Around each operation in turn, the key leaves its entry to one that is in debt, and comes back.
#[test]
fn a_paused_call_is_not_judged_by_the_key_that_had_its_entry_meanwhile() {
    for evictions in 15..=16_u64 {
        at_each_operation(move |at| {
            let table = table::<1>();
            assert!(take("old", 0)(&table));
            let [first, second] = [(); 2].map(|()| table.clone());
            let pass =
                |table: &KeyedBucket<_>, key: u64| _ = table.take(key, 10 * key * SECOND_NS, 1);
            let leave = move || _ = first.take(1, 10 * SECOND_NS, 1);
            let come_back = move || {
                (2..evictions).for_each(|key| pass(&second, key));
                _ = take("old", 1000)(&second);
            };
            let mut verdict = Ok(());
            let call = || verdict = table.take("old", 10 * SECOND_NS, 1);
            let paused = pause_around(at, leave, come_back, call);
            // Its own key is in debt for 991 s from then, and the other for one.
            let retry_ns = match verdict {
                Err(KeyDenied::Limit(denied)) => denied.retry_after_ns(),
                Ok(()) | Err(_) => None,
            };
            assert!(retry_ns.is_none_or(|ns| ns > 2 * SECOND_NS), "paused at {at}");
            paused
        });
    }
}
