//! What an attempt's decision asks for, and its edges. The conformance suite has the table's rows.

use resilience_core::Outcome;
use resilience_core::engine::{Decision, Ending, Facts, History, Next, Silence, Timing};

use crate::support::*;

fn gave_up(elapsed_ns: u64, history: History) -> Outcome {
    let timing = Timing { elapsed_ns, timeout_ns: 0 };
    Decision::of(Facts::new(Ending::Deadline), timing, || history, || None).outcome
}

#[test]
fn a_hang_is_three_times_a_slow_success_and_more_than_a_threads_pause() {
    for (p99_ns, longest_ns) in [(100 * MS, 300 * MS), (1000, 5 * MS)] {
        let history = History::Successes { p99_ns, silence: Silence::default() };
        assert_eq!(gave_up(longest_ns, history), Outcome::Neutral);
        assert_eq!(gave_up(longest_ns + 1, history), Outcome::Timeout);
    }
    assert_eq!(gave_up(0, History::NoSuccess { give_ups: 99, cancelled_ns: 0 }), Outcome::Neutral);
}

#[test]
fn only_an_ending_that_may_be_repeated_draws_on_the_budget() {
    use Ending::*;
    let retry = Next::Retry { pause_ns: 7 };
    for (ending, outcome, next) in [
        (Returned, Outcome::Success, Next::Return),
        (Raised, Outcome::Failure, retry),
        (Ignored, Outcome::Neutral, Next::Return),
        (Declined, Outcome::Neutral, retry),
        (InnerRefusal, Outcome::Neutral, Next::FallBack),
        (InnerDeadline, Outcome::Neutral, Next::FallBack),
        (TimedOut, Outcome::Timeout, retry),
        (Deadline, Outcome::Neutral, Next::FallBack),
        (Cancelled, Outcome::Neutral, Next::Return),
        (ClientLeft, Outcome::Neutral, Next::Return),
        (NotStarted, Outcome::Neutral, Next::FallBack),
    ] {
        let facts = Facts { is_safe_to_retry: true, has_fallback: true, ..Facts::new(ending) };
        let (history, mut has_drawn) =
            (|| History::NoSuccess { give_ups: 0, cancelled_ns: 0 }, false);
        let decision = Decision::of(facts, Timing::default(), history, || {
            has_drawn = true;
            Some(7)
        });
        assert_eq!(
            (decision, has_drawn),
            (Decision { outcome, next }, next == retry),
            "{ending:?}"
        );

        let overrun = Timing { elapsed_ns: SECOND + 1, timeout_ns: SECOND };
        let is_timeout = Decision::of(facts, overrun, history, || None).outcome == Outcome::Timeout;
        assert_eq!(is_timeout, ending != NotStarted, "{ending:?}");
    }
}

#[test]
fn an_inner_call_with_no_time_left_does_not_excuse_work_that_used_its_own_time_up() {
    let facts = Facts { is_safe_to_retry: true, ..Facts::new(Ending::InnerDeadline) };
    let decide = |remaining_ns, timeout_ns| {
        let timing = Timing { elapsed_ns: SECOND, timeout_ns };
        let history = || History::Successes { p99_ns: SECOND / 100, silence: Silence::default() };
        let decision = Decision::of(Facts { remaining_ns, ..facts }, timing, history, || Some(7));
        (decision.outcome, decision.next)
    };
    assert_eq!(decide(Some(1), SECOND + 1), (Outcome::Neutral, Next::Return));
    assert_eq!(decide(Some(0), 0), (Outcome::Timeout, Next::Return));
    assert_eq!(decide(None, SECOND), (Outcome::Timeout, Next::Retry { pause_ns: 7 }));
}
