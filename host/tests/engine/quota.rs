//! Keyed windows, looks at a quota, charges and resets.

use std::time::Duration;

use resilience::http::HeaderStyle;
use resilience::{Call, Capacities, ExitError, Guard, Reason};

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);
/// Every algorithm, at 100 a minute.
const KINDS: [&str; 4] = ["", "per='key'", "burst=100", "burst=100;per='key'"];

fn limit(settings: &str) -> String {
    format!("[[limit]];resource='a';{settings};")
}

fn ann() -> Call<'static> {
    Call::new().key("ann")
}

fn remaining(guard: &Guard, call: Call<'_>) -> u64 {
    guard.quota(&call).unwrap().unwrap().remaining
}

#[test]
fn a_keyed_rate_admits_at_most_its_count_in_any_span_and_a_burst_makes_it_a_bucket() {
    for (settings, in_a_minute) in [("per='key'", 5), ("per='origin'", 5), ("per='key';burst=5", 9)]
    {
        let (_engine, guard, clock) = manual(&limit(&format!("rate='5/min';{settings}")));
        let second = |_| (passes_with(&guard, ann().origin("ann"), 9), clock.advance(ms(1000))).0;
        assert_eq!((0..60).map(second).sum::<usize>(), in_a_minute, "{settings}");
    }
}

#[test]
fn a_later_charge_replaces_an_earlier_one_of_the_same_call_only() {
    for kind in KINDS {
        let (_engine, guard, _) = manual(&limit(&format!("rate='100/min';{kind}")));
        let call = ann().cost(5);
        for spent in [0, 15, 30] {
            let permit = guard.enter_with(&call).unwrap();
            for cost in [20, 40, 0, 15] {
                permit.charge(&call, cost).unwrap();
                assert_eq!(remaining(&guard, call), 100 - spent - u64::from(cost), "{kind}");
            }
            permit.succeed();
        }
    }
}

#[test]
fn a_charge_far_above_the_limit_can_be_lowered_and_leaves_another_calls_debt() {
    for (kind, high) in KINDS.into_iter().flat_map(|kind| [101, 250, 1000].map(|high| (kind, high)))
    {
        let (_engine, guard, clock) = manual(&limit(&format!("rate='100/min';{kind}")));
        let [mine, other] = [(); 2].map(|()| guard.enter_with(&ann()).unwrap());
        mine.charge(&ann(), high).unwrap();
        assert!(guard.allow_with(&ann()).is_err(), "{kind} {high}");
        mine.charge(&ann(), 40).unwrap();
        assert_eq!(remaining(&guard, ann()), 59, "{kind} {high}");
        assert!(guard.allow_with(&ann()).is_ok(), "{kind} {high}");

        other.charge(&ann(), 299).unwrap();
        mine.charge(&ann(), 1000).unwrap();
        mine.charge(&ann(), 0).unwrap();
        // A bucket admits a call again while it still lacks all but one of its tokens.
        clock.advance(MINUTE * 2);
        assert!(guard.allow_with(&ann()).is_err(), "{kind} {high}");
        clock.advance(MINUTE + ms(1000));
        assert_eq!(remaining(&guard, ann()), 100, "{kind} {high}");
    }
}

#[test]
fn an_old_calls_refund_leaves_later_calls_that_a_lowered_limit_has_put_in_debt() {
    let (engine, guard, clock) = manual(&limit("rate='1000/min';per='key'"));
    let call = ann().cost(500);
    let old = guard.enter_with(&call).unwrap();
    clock.advance(MINUTE * 5);
    guard.allow_with(&call).unwrap();
    reload(&engine, &limit("rate='100/min';per='key'"));
    old.charge(&call, 0).unwrap();
    assert_eq!(guard.quota(&call).unwrap().unwrap().used, 500);
}

#[test]
fn thousands_of_keys_at_four_fifths_of_their_rate_are_never_refused() {
    let (_engine, guard, clock) = manual(&limit("rate='8/min';per='key'"));
    for _ in 0..20 {
        assert!((0..3000).all(|key| guard.allow_with(&Call::new().key(key)).is_ok()));
        clock.advance(MINUTE * 5 / 4 / 8);
    }
}

#[test]
fn an_override_is_a_window_unless_it_has_a_burst_even_under_a_rate_of_zero() {
    let overrides = "overrides={ann='9/min', bob={rate='60/min', burst=3}, eve='0/min'}";
    for (rate, others) in [(5, 5), (0, 0)] {
        let (_engine, guard, clock) =
            manual(&limit(&format!("rate='{rate}/min';per='key';{overrides}")));
        let all = || {
            ["ann", "bob", "eve", "sam"].map(|key| passes_with(&guard, Call::new().key(key), 20))
        };
        assert_eq!(all(), [9, 3, 0, others]);
        clock.advance(ms(20_000));
        assert_eq!(all(), [0, 3, 0, 0]);
    }
}

#[test]
fn reloads_keep_what_a_key_has_used() {
    let rules = |rate: &str, bob: u32| {
        limit(&format!(
            "rate='{rate}';per='key';overrides={{bob={{rate='{bob}/day', burst={bob}}}}}"
        ))
    };
    let (engine, guard, clock) = manual(&rules("10/day", 10));
    let both = |calls| ["ann", "bob"].map(|key| passes_with(&guard, Call::new().key(key), calls));
    assert_eq!(both(4), [4, 4]);
    reload(&engine, &rules("0/day", 10));
    reload(&engine, &rules("6/day", 6));
    assert_eq!(both(9), [2, 2]);
    reload(&engine, &rules("8/min", 6));
    assert_eq!(both(9), [2, 0]);
    clock.advance(MINUTE);
    assert_eq!(both(9), [8, 0]);
}

#[test]
fn a_key_keeps_its_debt_when_its_window_becomes_a_bucket_and_back() {
    let kinds = ["", "burst=10", "", "overrides={ann={rate='10/day', burst=10}}", ""];
    let rules = |kind| limit(&format!("rate='10/day';per='key';{kind}"));
    let (engine, guard, _clock) = manual(&rules(""));
    for (left, kind) in [9, 8, 7, 6, 5].into_iter().zip(kinds) {
        reload(&engine, &rules(kind));
        assert_eq!((passes_with(&guard, ann(), 1), remaining(&guard, ann())), (1, left), "{kind}");
    }
}

#[test]
fn a_keyed_window_warms_up() {
    let (_engine, guard, clock) = manual(&limit("rate='30/s';per='key';warm_up='3s'"));
    let second = |_| (passes_with(&guard, ann(), 99), clock.advance(ms(1000))).0;
    let admitted: Vec<_> = (0..8).map(second).collect();
    assert_eq!([admitted[0], admitted[7]], [10, 30]);
}

#[test]
fn a_key_inherits_nothing_from_a_removed_rule_that_had_its_entry() {
    let named = |name| limit(&format!("name='{name}';rate='10/day';per='key'"));
    let (engine, clock) = sized(&named("old"), Capacities { keys: 16, ..SMALL });
    let guard = engine.guard("a").unwrap();
    let all =
        |calls| (0..8).map(|key| passes_with(&guard, Call::new().key(key), calls)).sum::<usize>();
    for _ in 0..3 {
        assert_eq!(all(3), 24);
        clock.advance(MINUTE * 60 * 7);
    }
    for name in ["second", "third", "fourth"] {
        reload(&engine, &named(name));
        assert_eq!(all(20), 80);
    }
}

#[test]
fn a_look_takes_nothing_and_gives_the_tightest_limit_that_could_refuse() {
    let rules = [
        "name='daily';rate='12/day';per='key'",
        "name='all';rate='10/min'",
        "rate='1/min';shadow=true",
        "rate='1/min';origin='batch'",
    ];
    let (engine, guard, clock) = manual(&rules.map(limit).concat());
    let look = || {
        let quota = guard.quota(&ann()).unwrap().unwrap();
        (guard.label(quota.rule).unwrap().0, quota.limit, quota.remaining, quota.reset_after)
    };
    assert_eq!([look(), look()], [(); 2].map(|()| ("all".into(), 10, 10, Duration::ZERO)));
    assert_eq!(passes_with(&guard, ann(), 7), 7);
    clock.advance(ms(1000));
    assert_eq!(look(), ("all".into(), 10, 3, ms(59_000)));
    clock.advance(ms(59_000));
    assert_eq!(look(), ("daily".into(), 12, 5, MINUTE * (24 * 60 - 1)));
    assert_eq!(refusal_of(&guard, ann().cost(6)).quota(&ann()).unwrap().unwrap().limit, 12);
    assert_eq!(engine.guard("b").unwrap().quota(&ann()).unwrap(), None);
}

#[test]
fn more_goes_into_debt_and_less_comes_back() {
    for kind in KINDS {
        let (_engine, guard, clock) = manual(&limit(&format!("rate='100/min';{kind}")));
        let permit = guard.enter_with(&ann().cost(50)).unwrap();
        permit.charge(&ann().cost(50), 10).unwrap();
        assert_eq!(remaining(&guard, ann()), 90, "{kind}");
        assert_eq!(passes_with(&guard, ann().cost(30), 9), 3, "{kind}");

        clock.advance(2 * MINUTE);
        let permit = guard.enter_with(&ann()).unwrap();
        permit.charge(&ann(), 300).unwrap();
        let retry_after = refusal_of(&guard, ann()).retry_after().unwrap();
        assert!((2 * MINUTE..=3 * MINUTE).contains(&retry_after), "{kind}: {retry_after:?}");
        clock.advance(retry_after - ms(1));
        assert_eq!((remaining(&guard, ann()), passes_with(&guard, ann(), 1)), (0, 0), "{kind}");
        clock.advance(ms(1));
        assert_eq!(passes_with(&guard, ann(), 1), 1, "{kind}");

        let ended = permit.into_id();
        guard.exit(ended, resilience::Outcome::Success).unwrap().unwrap();
        assert_eq!(guard.charge(ended, &ann(), 0).unwrap(), Err(ExitError::Stale));
    }
}

#[test]
fn a_refund_gives_nothing_where_the_call_counts_no_more_or_never_did() {
    for kind in KINDS {
        let rules = |name| limit(&format!("name='{name}';rate='100/min';{kind}"));
        let (engine, guard, clock) = manual(&rules("old"));
        let whole = ann().cost(100);
        let late = guard.enter_with(&whole).unwrap();
        clock.advance(MINUTE);
        let before_reload = guard.enter_with(&whole).unwrap();
        late.charge(&whole, 0).unwrap();
        assert_eq!(remaining(&guard, ann()), 0, "{kind}");
        reload(&engine, &rules("new"));
        assert_eq!(passes_with(&guard, whole, 1), 1);
        before_reload.charge(&whole, 0).unwrap();
        assert_eq!(remaining(&guard, ann()), 0, "{kind}");
    }
}

#[test]
fn large_estimates_that_come_back_do_not_lower_the_rate() {
    for kind in &KINDS[..2] {
        let (_engine, guard, clock) = manual(&limit(&format!("rate='1000/min';{kind}")));
        for _ in 0..400 {
            let permit = guard.enter_with(&ann().cost(200)).unwrap();
            clock.advance(ms(1000));
            permit.charge(&ann().cost(200), 10).unwrap();
        }
    }
}

/// Calls end in any order, and each turns out to cost at most what it stated.
#[test]
fn final_costs_keep_to_the_bound_of_a_window_and_of_a_bucket() {
    for (seed, kind) in (1..=40_u64).zip(KINDS.iter().cycle()) {
        let mut state = seed;
        let mut below = |bound: u64| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) % bound
        };
        let (_engine, guard, clock) = manual(&limit(&format!("rate='100/min';{kind}")));
        let (mut log, mut open) = (Vec::<(u64, u64)>::new(), Vec::new());
        for _ in 0..600 {
            let scale = [1, 1000, 8000][below(3) as usize];
            clock.advance(ms(below(scale)));
            let cost = 1 + below(40);
            match guard.enter_with(&ann().cost(cost as u32)) {
                Ok(permit) => {
                    open.push((log.len(), permit));
                    log.push((clock.now().as_millis() as u64, cost));
                }
                Err(error) => {
                    assert_eq!(error.rejected().unwrap().reason(), Reason::Limit);
                    assert!(remaining(&guard, ann()) < cost, "seed {seed}");
                }
            }
            if !open.is_empty() && below(3) == 0 {
                let (call, permit) = open.swap_remove(below(open.len() as u64) as usize);
                let (stated, cost) = (log[call].1, below(log[call].1));
                permit.charge(&ann().cost(stated as u32), cost as u32).unwrap();
                log[call].1 = cost;
            }
        }
        for (first, (from_ms, _)) in log.iter().enumerate() {
            let mut sum = 0;
            for (at_ms, cost) in &log[first..] {
                sum += cost;
                let span_ms = at_ms - from_ms;
                let holds = match kind.contains("burst") {
                    true => sum * 600 <= 100 * 600 + span_ms,
                    false => sum <= 100 || span_ms >= 60_000,
                };
                assert!(holds, "seed {seed}, {kind}: {sum} in {span_ms} ms");
            }
        }
    }
}

#[test]
fn a_reset_forgets_one_key_and_leaves_other_keys_and_unkeyed_limits() {
    for kind in ["", "burst=5"] {
        let rules = limit(&format!("rate='5/h';per='key';{kind}")) + &limit("rate='17/h'");
        let (_engine, guard, _clock) = manual(&rules);
        let passes = |key| passes_with(&guard, Call::new().key(key), 9);
        assert_eq!([passes("ann"), passes("bob")], [5, 5]);
        assert!(guard.reset(&ann()).unwrap() && !guard.reset(&Call::new()).unwrap());
        assert_eq!([passes("ann"), passes("bob"), passes("eve")], [5, 0, 2], "{kind}");
    }
}

#[test]
fn a_refund_after_a_reset_leaves_later_calls_and_other_keys_get_theirs() {
    for kind in ["", "burst=100"] {
        let (_engine, guard, clock) = manual(&limit(&format!("rate='100/day';per='key';{kind}")));
        let [call, bobs] = ["ann", "bob"].map(|key| Call::new().key(key).cost(50));
        let [earlier, other] = [call, bobs].map(|call| guard.enter_with(&call).unwrap());
        guard.reset(&call).unwrap();
        assert_eq!(passes_with(&guard, ann(), 30), 30);
        clock.advance(ms(1));
        let later = guard.enter_with(&call).unwrap();
        earlier.charge(&call, 0).unwrap();
        assert_eq!(remaining(&guard, call), 20, "{kind}");
        later.charge(&call, 10).unwrap();
        other.charge(&bobs, 10).unwrap();
        assert_eq!([call, bobs].map(|call| remaining(&guard, call)), [60, 90], "{kind}");
    }
}

#[test]
fn a_cost_that_can_never_fit_is_refused_as_such() {
    for kind in KINDS.into_iter().chain(["cluster=true", "cluster=true;per='key'"]) {
        let (_engine, guard, _clock) = manual(&limit(&format!("rate='100/min';{kind}")));
        let message = refusal_of(&guard, ann().cost(101)).to_string();
        assert!(
            message.ends_with("; the limit is zero, or the call costs more than it can ever admit"),
            "{message}"
        );
    }
}

#[test]
fn headers_give_the_quota_and_carry_a_name_only_as_text() {
    let (engine, guard, clock) = manual(&limit(r#"name="a\"b\\c\r\né";rate='2/min';burst=2"#));
    let headers = |guard: &Guard, refused, style| {
        let headers = guard.quota_headers(&ann(), refused, style).unwrap();
        Vec::from_iter(headers.items.into_iter().map(|(name, value)| format!("{name}: {value}")))
    };
    assert_eq!(passes(&guard, 2), 2);
    clock.advance(ms(500));
    assert_eq!(
        headers(&guard, None, HeaderStyle::Legacy),
        ["X-RateLimit-Limit: 2", "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 60"]
    );
    let rule = guard.quota(&ann()).unwrap().unwrap().rule;
    assert_eq!(
        headers(&guard, Some((rule, refusal(&guard).1)), HeaderStyle::Ietf),
        [r#"RateLimit-Policy: "a\"b\\c___";q=2;w=60"#, r#"RateLimit: "a\"b\\c___";r=0;t=30"#]
    );
    assert!(headers(&engine.guard("b").unwrap(), None, HeaderStyle::Both).is_empty());
}

#[test]
fn a_reset_is_later_than_its_window_only_for_a_debt() {
    let (_engine, guard, clock) = manual(&limit("rate='5/min';per='key'"));
    let reset =
        || guard.quota_headers(&ann(), None, HeaderStyle::Legacy).unwrap().items.remove(2).1;
    clock.advance(std::time::Duration::from_nanos(1234));
    let permit = guard.enter_with(&ann()).unwrap();
    assert_eq!(reset(), "60");
    permit.charge(&ann(), 10).unwrap();
    assert!(reset().parse::<u32>().unwrap() >= 120);
}

#[test]
fn a_later_charge_does_not_open_a_limit_that_is_being_paid_off() {
    for kind in KINDS {
        let (_engine, guard, clock) = manual(&limit(&format!("rate='100/min';{kind}")));
        let [large, late] = [(); 2].map(|()| guard.enter_with(&ann()).unwrap());
        large.charge(&ann(), 1000).unwrap();
        clock.advance(2 * MINUTE);
        late.charge(&ann(), 2).unwrap();
        assert_eq!(passes_with(&guard, ann(), 1), 0, "{kind}");
        clock.advance(9 * MINUTE);
        assert_eq!(passes_with(&guard, ann(), 200), 100, "{kind}");
    }
}

#[test]
fn a_refund_goes_by_the_admission_however_the_start_of_the_work_has_moved() {
    for (kind, seat) in
        KINDS.into_iter().zip(["", "[[bulkhead]];resource='a';max=9;"].iter().cycle())
    {
        let (_engine, guard, clock) = manual(&(limit(&format!("rate='100/min';{kind}")) + seat));
        let whole = ann().cost(100);
        let [pooled, stopped] =
            [(); 2].map(|()| guard.enter_with(&ann().cost(50)).unwrap().into_id());
        clock.advance(MINUTE);
        assert_eq!(passes_with(&guard, whole, 1), 1);
        guard.start_work(pooled).unwrap().unwrap();
        guard.start_work(stopped).unwrap().unwrap();
        guard.pause(stopped).unwrap().unwrap();
        for permit in [pooled, stopped] {
            guard.charge(permit, &ann().cost(50), 0).unwrap().unwrap();
            assert_eq!(remaining(&guard, ann()), 0, "{kind}");
        }

        clock.advance(MINUTE);
        let prompt = guard.enter_with(&whole).unwrap().into_id();
        guard.pause(prompt).unwrap().unwrap();
        guard.charge(prompt, &whole, 30).unwrap().unwrap();
        assert_eq!(remaining(&guard, ann()), 70, "{kind}");
    }
}

#[test]
fn a_moved_call_that_uses_every_hold_gets_its_refund_and_keeps_its_seat() {
    let rules = limit("rate='100/min';per='key'") + "[[bulkhead]];resource='a';max=1;";
    let (engine, clock) = sized(&rules, Capacities { holds: 1, ..SMALL });
    let guard = engine.guard("a").unwrap();
    clock.advance(9 * MINUTE);
    let permit = guard.enter_with(&ann().cost(50)).unwrap().into_id();
    guard.start_work(permit).unwrap().unwrap();
    guard.charge(permit, &ann().cost(50), 0).unwrap().unwrap();
    assert_eq!((remaining(&guard, ann()), passes_with(&guard, ann(), 1)), (100, 0));
    guard.exit(permit, resilience::Outcome::Success).unwrap().unwrap();
    assert_eq!(passes_with(&guard, ann(), 1), 1);
}

#[test]
fn a_cost_that_was_raised_later_all_comes_back() {
    for kind in &KINDS[..2] {
        let (_engine, guard, clock) = manual(&limit(&format!("rate='100/min';{kind}")));
        let permit = guard.enter_with(&ann().cost(10)).unwrap();
        clock.advance(ms(20_000));
        permit.charge(&ann().cost(10), 80).unwrap();
        permit.charge(&ann().cost(80), 20).unwrap();
        assert_eq!(remaining(&guard, ann()), 80, "{kind}");
    }
}

#[test]
fn a_keyed_window_beside_a_paced_limit_gives_a_whole_refund() {
    let rules = limit("rate='100/min';per='key'") + &limit("rate='999/s';burst=999;max_wait='30s'");
    let (_engine, guard, clock) = manual(&rules);
    clock.advance(MINUTE);
    assert_eq!(passes_with(&guard, ann(), 1), 1);
    clock.advance(ms(20_000));
    guard.enter_with(&ann().cost(90)).unwrap().charge(&ann().cost(90), 9).unwrap();
    assert_eq!(remaining(&guard, ann()), 90);
}

#[test]
fn a_refund_that_ends_a_keys_debt_ends_its_longer_wait() {
    let (_engine, guard, clock) = manual(&limit("rate='100/min';per='key'"));
    let permit = guard.enter_with(&ann()).unwrap();
    permit.charge(&ann(), 190).unwrap();
    permit.charge(&ann().cost(190), 20).unwrap();
    assert_eq!(passes_with(&guard, ann(), 200), 80);
    clock.advance(MINUTE);
    assert_eq!(passes_with(&guard, ann(), 200), 100);
}

#[test]
fn a_call_that_has_queued_gets_its_refund_with_every_hold_in_use() {
    for holds in [1, 2, 14, 18] {
        for kind in KINDS {
            let seats = "[[bulkhead]];resource='a';max=1;queue=1;".repeat(holds as usize);
            let text = format!("{seats}{}", limit(&format!("rate='100/min';{kind}")));
            let (engine, clock) = sized(&text, Capacities { holds, rules: 64, ..SMALL });
            let (guard, call) = (engine.guard("a").unwrap(), ann().cost(50));
            clock.advance(10 * MINUTE);
            let first = guard.enter_with(&ann()).unwrap();
            let waiter = guard.join_queue(&call, None);
            assert!(is_waiting(&waiter));
            first.succeed();
            let permit = seated(&waiter);
            guard.start_work(permit).unwrap().unwrap();
            guard.charge(permit, &call, 10).unwrap().unwrap();
            assert_eq!(remaining(&guard, ann()), 89, "{holds} holds, {kind}");
        }
    }
}

#[test]
fn a_paced_call_gets_its_whole_refund_from_the_other_limits() {
    for kind in KINDS {
        let pace = limit("name='pace';rate='100/s';max_wait='2min'");
        let (_engine, guard, clock) = manual(&(pace + &limit(&format!("rate='100/min';{kind}"))));
        clock.advance(10 * MINUTE);
        let call = ann().cost(50);
        let permits = [(); 2].map(|()| guard.enter_with(&call).unwrap());
        permits.iter().for_each(|permit| permit.charge(&call, 10).unwrap());
        let quotas = guard.quotas(&call).unwrap();
        let used = quotas.iter().find(|quota| quota.limit == 100).unwrap().used;
        assert_eq!(used, 20, "{kind}");
    }
}

#[test]
fn an_override_that_is_built_in_code_holds_for_its_key_alone() {
    use resilience::rules::{Limit, Per, Rate, Rule};
    let limit =
        Limit::new(Rate::per_minute(2)).per(Per::Key(0)).with_override("ann", Rate::per_minute(5));
    let rules = resilience::RuleSet::new(vec![Rule::new("a", limit)]).unwrap();
    let guard = resilience::Engine::new(rules).unwrap().guard("a").unwrap();
    assert_eq!(["ann", "bob"].map(|key| passes_with(&guard, Call::new().key(key), 9)), [5, 2]);
}
