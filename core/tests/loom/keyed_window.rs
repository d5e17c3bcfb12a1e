//! One key's window: calls, rolls, refunds and resets against each other.

use std::rc::Rc;
use std::sync::atomic::Ordering::Acquire;

use resilience_core::keyed_window::{self, KeyWindow, KeyedWindowPolicy};
use resilience_core::limits::SECOND_NS;
use resilience_core::*;

use crate::explore::*;
use crate::interrupt::{at_each_operation, kill, pause};

/// Six a minute, in groups of 15 s.
struct OneKey {
    policy: KeyedWindowPolicy,
    newest: Word,
    older: [Word; 4],
}

impl OneKey {
    /// With calls already made, each given as its second and its cost.
    fn after(calls: &[(u64, u32)]) -> Rc<Self> {
        let key = Self {
            policy: KeyedWindowPolicy::new(Rate::per_minute(6)).unwrap(),
            newest: Word::new(keyed_window::fresh(0)),
            older: std::array::from_fn(|_| Word::new(0)),
        };
        assert!(calls.iter().all(|(second, cost)| key.take(*second, *cost)));
        Rc::new(key)
    }

    fn window(&self) -> KeyWindow<'_> {
        KeyWindow {
            newest: &self.newest,
            older: Some(&self.older),
            seen: self.newest.load(Acquire),
        }
    }

    fn take(&self, second: u64, cost: u32) -> bool {
        loop {
            match self.policy.try_take(self.window(), second * SECOND_NS, cost) {
                Ok(false) => {}
                verdict => return verdict.is_ok(),
            }
        }
    }

    fn refund(&self, admitted_second: u64, amount: u64) {
        let at_ns = admitted_second * SECOND_NS;
        while self.policy.try_refund(self.window(), at_ns, at_ns, amount).is_none() {}
    }

    fn count(&self, second: u64) -> u64 {
        self.window().count(second * SECOND_NS)
    }
}

#[test]
fn two_calls_that_roll_share_the_last_room_and_count_the_old_group_once() {
    expect(SCANNING, [(true, false, 6), (false, true, 6)], || {
        let key = OneKey::after(&[(1, 5)]);
        let (first, second) = race(&key, |key| key.take(20, 1), |key| key.take(21, 1));
        (first, second, key.count(21))
    });
}

#[test]
fn a_call_that_joins_a_group_as_it_rolls_is_not_lost() {
    expect(SCANNING, [6], || {
        let key = OneKey::after(&[(1, 4)]);
        assert_eq!(race(&key, |key| key.take(2, 1), |key| key.take(20, 1)), (true, true));
        key.count(20)
    });
}

/// The group of second 0 counts until 60, and the roll at 61 overwrites it.
#[test]
fn an_old_stamp_that_uses_the_room_of_an_overwritten_group_counts_as_later() {
    expect(SCANNING, [(false, 1), (true, 2)], || {
        let key = OneKey::after(&[(0, 2), (1, 1), (16, 1), (31, 1), (46, 1)]);
        let (old, ()) = race(&key, |key| key.take(59, 1), |key| assert!(key.take(61, 1)));
        (old, key.count(120))
    });
}

#[test]
fn a_refund_against_a_roll_comes_back_exactly_once() {
    expect(SCANNING, [(3, 1)], || {
        let key = OneKey::after(&[(1, 5)]);
        race(&key, |key| key.refund(1, 3), |key| assert!(key.take(20, 1)));
        (key.count(20), key.count(61))
    });
}

#[test]
fn a_refund_against_the_expiry_of_its_call_leaves_later_calls_counted() {
    expect(SCANNING, [6], || {
        let key = OneKey::after(&[(1, 6)]);
        race(&key, |key| key.refund(1, 6), |key| assert!(key.take(61, 6)));
        key.count(61)
    });
}

#[test]
fn a_reset_against_a_roll_forgets_all_earlier_calls() {
    expect(SCANNING, [0, 1], || {
        let key = OneKey::after(&[(1, 2), (16, 3)]);
        let reset = |key: &OneKey| while !key.policy.try_reset(key.window(), 31 * SECOND_NS) {};
        race(&key, reset, |key| assert!(key.take(31, 1)));
        key.count(31)
    });
}

#[test]
fn a_roll_that_is_killed_or_paused_holds_nobody_up_and_loses_no_call() {
    let operations = at_each_operation(|at| {
        let key = OneKey::after(&[(1, 3)]);
        let killed = kill(at, || assert!(key.take(20, 1)));
        assert_eq!(drain(|| key.take(21, 1)), if killed { 3 } else { 2 });
        killed
    });
    assert!(operations > 10);
    at_each_operation(|at| {
        let key = OneKey::after(&[(1, 3)]);
        let others = key.clone();
        let meanwhile = move || assert!((20..200).step_by(15).all(|second| others.take(second, 1)));
        let paused = pause(at, meanwhile, || assert!(key.take(20, 1)));
        assert!(!paused || key.count(185) == 5, "{}", key.count(185));
        paused
    });
}
