//! Calls that wait for a paced turn beside a bulkhead, and hold no seat meanwhile.

use resilience::{Begun, Call, Counter, Declined, Engine, Fault, Guard, ManualClock};
use resilience::{Outcome, Priority, Reason, SteppedQueue};

use crate::support::*;

const PACED: &str = "[[limit]]; resource='a'; rate='10/s'; max_wait='1s';";

fn seats(max: usize) -> String {
    format!("[[bulkhead]]; resource='a'; max={max};")
}

/// When each call starts in milliseconds, or why it is refused. All arrive at once, with these keys,
/// and each takes `work_ms`.
fn run(rules: &str, keys: &[&str], work_ms: u64) -> (Guard, Vec<Result<u64, Reason>>) {
    let (engine, a, clock) = manual(rules);
    let (mut queue, mut answers) = (SteppedQueue::new(&engine), Vec::new());
    for (at, key) in keys.iter().enumerate() {
        match a.begin(&Call::new().key(*key)) {
            Ok(Begun::Queue) => queue.join(&a, &Call::new().key(*key), at),
            Ok(Begun::Admitted(admission)) => answers.push((at, Ok(admission))),
            Err(declined) => answers.push((at, Err(declined))),
        }
    }
    let (mut results, mut running) = (vec![Err(Reason::Capacity); keys.len()], Vec::new());
    for now_ms in 0..3000 {
        for (_, permit) in running.extract_if(.., |(end_ms, _)| *end_ms <= now_ms) {
            a.exit(permit, Outcome::Success).unwrap().unwrap();
        }
        for (at, answer) in answers.drain(..).chain(queue.step()) {
            results[at] = match answer {
                Ok(admission) => {
                    let start_ms = now_ms + admission.wait_ns / 1_000_000;
                    running.push((start_ms + work_ms, admission.permit));
                    Ok(start_ms)
                }
                Err(Declined::Refused(refusal)) => Err(refusal.reason),
                Err(fault) => panic!("{fault:?}"),
            };
        }
        clock.advance(ms(1));
    }
    (a, results)
}

#[test]
fn a_bulkhead_changes_nothing_for_paced_calls_that_do_not_overlap() {
    let mut keys = vec!["ann"; 20];
    keys.extend(["bob"; 3]);
    for (settings, max) in
        [("", 1), ("burst=5;", 5), ("per='key';", 2), ("warm_up='1s';", 1), ("cluster=true;", 1)]
    {
        let limit = format!("{PACED}{settings}[[limit]]; resource='a'; name='day'; rate='99/d';");
        let ((_, alone), (a, seated)) =
            (run(&limit, &keys, 10), run(&(seats(max) + &limit), &keys, 10));
        assert_eq!(seated, alone, "{settings}");
        let admitted = seated.iter().flatten().count() as u64;
        assert!(admitted > max as u64 && seated.contains(&Err(Reason::Limit)), "{settings}");
        let counts = [Counter::Admitted, Counter::RefusedLimit].map(|one| count(&a, one));
        assert_eq!(counts, [admitted, 23 - admitted], "{settings}");
        let day = a.quotas(&Call::new()).unwrap().into_iter().find(|quota| quota.limit == 99);
        assert_eq!(day.unwrap().used, admitted, "{settings}");
    }
}

#[test]
fn other_rules_count_a_paced_call_once_and_as_it_arrives() {
    let mut keys = vec!["ann"; 11];
    keys.push("bob");
    for other in [
        "[[limit]]; resource='a'; rate='8/d'; per='key'",
        "[[limit]]; resource='a'; rate='2/d'; per='key'; overrides={vip='3/d'}",
        "[[limit]]; resource='a'; rate='2/d'; per='key'; burst=2",
        "[[limit]]; resource='a'; rate='1/d'; shadow=true",
        "[[limit]]; resource='b'; rate='1/d'; related='a'",
        "[[retry]]; resource='a'",
    ] {
        let limits = format!("{PACED}{other}");
        assert_eq!(run(&(seats(1) + &limits), &keys, 10).1, run(&limits, &keys, 10).1, "{other}");
    }
}

#[test]
fn a_call_that_has_booked_gets_its_refund_from_the_window_that_counted_it() {
    let (_, a, _) = with_its_turn_spent(&format!("{PACED}[[limit]]; resource='a'; rate='50/s'"));
    let call = Call::new().cost(5);
    let permit = a.enter_waiting(&call, None).unwrap();
    let used = || a.quotas(&call).unwrap().into_iter().find(|it| it.limit == 50).unwrap().used;
    assert_eq!(used(), 6);
    permit.charge(&call, 2).unwrap();
    assert_eq!(used(), 3);
}

#[test]
fn a_call_whose_turn_finds_every_seat_at_work_is_refused_and_uses_no_other_limit() {
    let rules = format!("{PACED}{}[[limit]]; resource='a'; name='day'; rate='99/d'", seats(2));
    let (a, results) = run(&rules, &["ann"; 6], 250);
    let full = Err(Reason::Bulkhead);
    assert_eq!(results, [Ok(0), Ok(100), full, Ok(300), Ok(400), full]);
    assert!(a.quotas(&Call::new()).unwrap().iter().any(|quota| quota.remaining == 95));
}

#[test]
fn calls_that_queue_for_a_seat_never_start_closer_together_than_the_limit_allows() {
    let (_, results) = run(&format!("{PACED}{}queue=9", seats(2)), &["ann"; 6], 250);
    let starts = Vec::from_iter(results.into_iter().map(Result::unwrap));
    assert!(starts.windows(2).all(|pair| pair[1] >= pair[0] + 100), "{starts:?}");
}

fn with_its_turn_spent(rules: &str) -> (Engine, Guard, ManualClock) {
    let (engine, a, clock) = manual(&(seats(1) + rules));
    assert!(a.allow());
    (engine, a, clock)
}

#[test]
fn a_blocking_call_sleeps_until_its_turn_and_is_refused_at_once_if_that_is_too_late() {
    let (engine, a, _) = with_its_turn_spent(PACED);
    let too_late = a.enter_waiting(&Call::new(), Some(ms(100))).unwrap_err();
    assert_eq!((too_late.rejected().unwrap().reason(), engine.now_ns()), (Reason::Limit, 0));
    let permit = a.enter_waiting(&Call::new(), Some(ms(101))).unwrap();
    assert_eq!((permit.wait(), engine.now_ns()), (ms(0), 100_000_000));
}

#[test]
fn a_call_that_waits_for_its_turn_can_leave_and_hears_of_a_closed_engine() {
    let text = seats(1)
        + "[[limit]]; resource='a'; rate='1/h'; max_wait='9h';"
        + "[[limit]]; resource='a'; rate='9/d'";
    let engine = Engine::new(rules(&text)).unwrap();
    let a = engine.guard("a").unwrap();
    assert!(a.allow());
    let [leaves, stays] = [(); 2].map(|()| join(&a, Priority::Normal));
    assert!(is_waiting(&leaves) && is_waiting(&stays));
    let used = || Vec::from_iter(a.quotas(&Call::new()).unwrap().iter().map(|quota| quota.used));
    assert_eq!(used(), [3, 3]);
    drop(leaves);
    // The later call has been promised its turn, so no other may have the one before it.
    assert_eq!(used(), [3, 2]);
    let stats = a.stats().unwrap();
    assert_eq!(
        (stats.in_flight, stats.counts.get(Counter::Admitted), stats.counts.refused()),
        (0, 1, 0)
    );
    engine.close();
    assert_eq!(stays.wait(LONG_WAIT), Some(Err(Declined::Fault(Fault::Closed))));
}
