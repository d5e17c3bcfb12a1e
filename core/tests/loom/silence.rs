//! Callers that give up at once, and the word that counts them.

use resilience_core::engine::*;
use resilience_core::limits::SECOND_NS;

use crate::explore::*;
use crate::rig::*;

/// A give-up counts only if it took longer than most successes, so their times must be kept.
const WITH_TIMES: Capacities =
    Capacities { growth: Some(Growth { stripes: 1, ..GROWTH }), ..SIZES };

/// Gives up so many seconds from now, and returns the silence before that.
fn give_up(rig: &Rig, seconds: u64) -> Silence {
    match rig.engine().note_give_up(FIRST, Ending::Deadline, SECOND_NS, NOW + seconds * SECOND_NS) {
        History::Successes { silence, .. } => silence,
        history => panic!("{history:?}"),
    }
}

/// The loser of a race goes uncounted. It takes back neither the count nor the start of the others.
#[test]
fn a_late_give_up_never_undoes_those_that_overtook_it() {
    // The count, and the second in which the silence began.
    expect(SCANNING, [(2, 1), (2, 2), (3, 1), (3, 2)], || {
        let (rig, []) = Rig::sized(WITH_TIMES, []);
        assert!(rig.call(FIRST));
        race(&rig, |rig| give_up(rig, 1), |rig| [2, 3].map(|seconds| give_up(rig, seconds)));
        let Silence { give_ups, lasted_ns } = give_up(&rig, 10);
        (give_ups, 10 - lasted_ns / SECOND_NS)
    });
}
