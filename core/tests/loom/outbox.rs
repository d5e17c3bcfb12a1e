//! An outbox: calls against each other and against the agent.

use std::rc::Rc;

use resilience_core::*;

use crate::explore::*;
use crate::interrupt::{at_each_operation, kill};

type Words = Pairs<4>;

fn words() -> Rc<Words> {
    Rc::new(std::array::from_fn(|_| [Word::new(0), Word::new(0)]))
}

fn note(words: &Words, key: u64, amount: u64) {
    Outbox::new(words).unwrap().note(key, KeyChange::Used, amount);
}

/// What the keys 1 and 2 have used, and whether that is all.
fn collect(words: &Words) -> ([u64; 2], bool) {
    let mut used = [0; 2];
    let is_whole =
        Outbox::new(words).unwrap().drain(0, |key, _, amount| used[key as usize - 1] += amount);
    (used, is_whole)
}

#[test]
fn two_keys_that_want_one_slot_keep_their_amounts_apart() {
    expect(SCANNING, [([3, 5], true)], || {
        let words = words();
        race(&words, |words| note(words, 1, 3), |words| note(words, 2, 5));
        collect(&words)
    });
}

#[test]
fn an_amount_is_collected_once_and_for_its_own_key_when_its_slot_changes_hands() {
    let found = results(SCANNING, || {
        let words = words();
        note(&words, 1, 1);
        let agent = |words: &Words| (collect(words), note(words, 2, 5)).0;
        let ((), (first, was_whole)) = race(&words, |words| note(words, 1, 3), agent);
        let (second, is_whole) = collect(&words);
        assert!(!(was_whole && is_whole) || [first[0] + second[0], second[1]] == [4, 5]);
        assert!(second[1] == 5 || second[1] == 0);
        first[0]
    });
    assert_eq!(Vec::from_iter(found), [1, 4]);
}

#[test]
fn an_agent_that_is_killed_leaves_no_slot_closed() {
    let operations = at_each_operation(|at| {
        let words = words();
        note(&words, 1, 1);
        let killed = kill(at, || _ = collect(&words));
        collect(&words);
        note(&words, 1, 3);
        note(&words, 2, 5);
        assert_eq!(collect(&words), ([3, 5], true));
        killed
    });
    assert!(operations > 5);
}
