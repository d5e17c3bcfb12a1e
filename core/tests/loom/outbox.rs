//! An outbox: calls against each other and against the agent.

use std::rc::Rc;

use resilience_core::*;

use crate::explore::*;
use crate::interrupt::{at_each_operation, kill};

type Words = Pairs<4>;

fn words() -> Rc<Words> {
    Rc::new(std::array::from_fn(|_| [Word::new(0), Word::new(0)]))
}

fn used(limit: u16, key: u64, amount: u32) -> KeyNote {
    KeyNote { limit, key, change: KeyChange::Used, amount }
}

fn note(words: &Words, key: u64, amount: u32) {
    let outbox = Outbox::new(words).unwrap();
    if !outbox.add(used(1, key, amount)) {
        outbox.note_overflow(Overflow { spilled_rows: 0, has_dropped: true });
    }
}

/// What the keys 1 and 2 have used, and whether that is all.
fn collect(words: &Words) -> ([u32; 2], bool) {
    let mut used = [0; 2];
    let overflow =
        Outbox::new(words).unwrap().drain(0, |note| used[note.key as usize - 1] += note.amount);
    (used, !overflow.has_dropped)
}

#[test]
fn the_agent_takes_no_other_limits_amount_from_a_slot_that_they_share() {
    expect(SCANNING, [(None, true), (None, false)], || {
        let (words, note) = (words(), used(2, 1, 3));
        let (added, taken) = race(
            &words,
            move |words| note.add_to(&words[0]),
            |words| KeyNote::take_from(&words[0], |limit| limit == 1),
        );
        assert_eq!(KeyNote::take_from(&words[0], |limit| limit == 2), added.map(|_| note));
        (taken.map(|note| note.amount), added.is_some())
    });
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
