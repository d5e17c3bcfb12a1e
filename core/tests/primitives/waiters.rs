//! The table of calls that wait for a seat, as it grows and fills.

use resilience_core::Word;
use resilience_core::waiters::{Line, LineId, SHARD_GROUPS, Waiters};

/// The places that each of two rules gets in turn, if it asks until it is refused.
fn shares(has_memory: bool) -> [usize; 2] {
    let words = Vec::from_iter((0..Waiters::words(SHARD_GROUPS)).map(|_| Word::new(0)));
    let waiters = Waiters::new(&words, SHARD_GROUPS).unwrap();
    [1, 2].map(|rule| {
        let line =
            |id| Line { id: LineId(id), rule, room: 1, seats_seen: 0, max_wait_ns: u64::MAX };
        (0..).map_while(|id| waiters.open(&line(id), 1, |_| has_memory)).count()
    })
}

#[test]
fn a_rule_leaves_half_of_the_free_places_to_others() {
    assert_eq!(shares(true), [2048, 1024]);
}

#[test]
fn it_does_so_too_in_a_table_that_cannot_grow() {
    assert_eq!(shares(false), [32, 16]);
}
