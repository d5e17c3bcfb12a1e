//! Each kind of rule, and each way of choosing its calls.

use std::time::Duration;

use resilience::rules::{Rate, Rule};
use resilience::{Call, Counter, Direction, Engine, Force, Key, Outcome, Reason, RuleSet};

use crate::support::*;

/// Runs a check on a limit of two and on a bulkhead of two. `RULE` stands for the rule's start.
fn on_both_kinds(text: &str, check: impl Fn(&Engine, &dyn Fn(&str, Call<'_>) -> usize)) {
    for start in ["[[limit]]; rate='2/min';", "[[bulkhead]]; max=2;"] {
        let (engine, ..) = manual(&text.replace("RULE", start));
        check(&engine, &|resource, call| {
            let guard = engine.guard(resource).unwrap();
            (0..5).filter_map(|_| guard.admit(&call).ok()).count()
        });
    }
}

fn from(origin: &str) -> Call<'_> {
    Call::new().origin(origin)
}

#[test]
fn an_origin_has_its_rule_and_each_other_origin_its_own_allowance() {
    on_both_kinds("RULE resource='a'; origin='batch'", |_, take| {
        assert_eq!(
            [from("batch"), from("web"), Call::new()].map(|call| take("a", call)),
            [2, 5, 5]
        );
    });
    on_both_kinds("RULE resource='a'; other_origins=true", |_, take| {
        assert_eq!([from("x"), from("y"), from("x")].map(|call| take("a", call)), [2, 2, 0]);
    });
    let (_, a, _) = manual(
        "[[limit]]; resource='a'; rate='4/s'; origin='vip';
         [[limit]]; resource='a'; rate='1/s'; other_origins=true",
    );
    assert_eq!(["vip", "x"].map(|origin| passes_with(&a, from(origin), 9)), [4, 1]);
}

#[test]
fn an_entrance_selects_calls() {
    on_both_kinds("RULE resource='a'; entrance='checkout'", |_, take| {
        assert_eq!(["checkout", "cart"].map(|name| take("a", Call::new().entrance(name))), [2, 5]);
    });
}

#[test]
fn an_entrance_with_no_method_selects_every_method() {
    on_both_kinds("RULE resource='a'; entrance='/cart'", |_, take| {
        let names = ["POST /cart", "/cart", "POST /carts", "my /cart"];
        assert_eq!(names.map(|name| take("a", Call::new().entrance(name))), [2, 0, 5, 5]);
    });
}

#[test]
fn a_related_resource_holds_another_back() {
    on_both_kinds("RULE resource='a'; related='write'", |_, take| {
        assert_eq!(["a", "write", "a"].map(|name| take(name, Call::new())), [5, 5, 0]);
    });
}

#[test]
fn a_group_shares_one_state_and_a_pattern_gives_each_its_own() {
    on_both_kinds("RULE resources=['a', 'b']", |_, take| {
        assert_eq!(["a", "b", "c"].map(|name| take(name, Call::new())), [2, 0, 5]);
    });
    on_both_kinds("RULE pattern='up/.+'; except=['up/health']", |_, take| {
        let names = ["up/1", "up/2", "up/1", "up/health", "backup/1"];
        assert_eq!(names.map(|name| take(name, Call::new())), [2, 2, 0, 5, 5]);
    });
}

#[test]
fn each_key_or_origin_has_its_own_allowance() {
    on_both_kinds("RULE resource='a'; per='key'", |_, take| {
        let calls = [Call::new().key(2_u64), Call::new().key("2"), Call::new().key("b"), from("x")];
        assert_eq!(calls.map(|call| take("a", call)), [2, 0, 2, 5]);
    });
    on_both_kinds("RULE resource='a'; per='origin'", |_, take| {
        assert_eq!([from("x"), from("y"), from("x")].map(|call| take("a", call)), [2, 2, 0]);
    });
}

#[test]
fn two_rules_each_use_their_own_key() {
    let text = "RULE resource='a'; per='key'; RULE resource='a'; per='key'; key_index=1";
    on_both_kinds(text, |_, take| {
        let pairs = [["u", "v"], ["u", "w"], ["w", "v"], ["v", "u"]];
        let taken = pairs.map(|pair| take("a", Call::new().keys(&pair.map(Key::from))));
        assert_eq!(taken, [2, 0, 0, 2]);
    });
}

#[test]
fn overrides_replace_the_allowance() {
    let (_, a, _) =
        manual("[[limit]]; resource='a'; rate='2/s'; per='key'; overrides={vip='4/s', bad='0/s'}");
    let keys = ["vip", "bad", "x"];
    assert_eq!(keys.map(|key| passes_with(&a, Call::new().key(key), 9)), [4, 0, 2]);
    let (_, a, _) =
        manual("[[bulkhead]]; resource='a'; max=2; per='key'; overrides={vip=4, bad=0}");
    assert_eq!(keys.map(|key| fill(&a, Call::new().key(key)).len()), [4, 0, 2]);
}

#[test]
fn access_lists_allow_and_deny() {
    for (list, wanted) in [("allow", [1, 0, 0]), ("deny", [0, 1, 1])] {
        let (_, a, _) = manual(&format!("[[access]]; resource='a'; {list}=['ops', 'billing']"));
        let calls = [from("ops"), from("op"), Call::new()];
        assert_eq!(calls.map(|call| passes_with(&a, call, 1)), wanted);
        assert!(count(&a, Counter::RefusedAccess) > 0);
    }
}

#[test]
fn a_list_of_any_length_holds_its_origins_and_no_others() {
    let names = Vec::from_iter((0..2000).map(|number| format!("client-{number}")));
    for len in (1..20).chain([100, 1000]) {
        let (_, a, _) = manual(&format!("[[access]]; resource='a'; allow={:?}", &names[..len]));
        let allowed = names.iter().filter(|name| a.allow_with(&Call::new().origin(name)).is_ok());
        assert!(allowed.eq(&names[..len]), "{len}");
    }
}

#[test]
fn a_shadow_counts_and_refuses_nothing() {
    on_both_kinds("RULE resource='a'; shadow=true", |engine, take| {
        assert_eq!(take("a", Call::new()), 5);
        let stats = engine.stats().unwrap();
        assert_eq!(stats.rules[0].shadow_refusals, Some(3));
        assert_eq!(stats.resource("a").unwrap().counts.get(Counter::Shadowed), 3);
    });
}

#[test]
fn a_refusal_has_its_rule_message_and_retry_time() {
    let (_, a, _) = manual(
        "[[limit]]; resource='a'; rate='1/s'; burst=2; name='plan'; message=\"upgrade\\nnow\"",
    );
    assert_eq!(refusal_of(&a, Call::new().cost(3)).retry_after(), None);
    assert_eq!(passes_with(&a, Call::new().cost(2), 2), 1);
    let rejected = refusal_of(&a, Call::new());
    assert_eq!(rejected.rule().as_deref(), Some("plan"));
    assert_eq!(rejected.message().as_deref(), Some("upgrade\nnow"));
    assert_eq!(
        rejected.to_string(),
        r#""a" refused (limit) by rule "plan": "upgrade\nnow"; retry after 1.000s"#
    );
}

#[test]
fn a_pacer_gives_waits() {
    let (_, a, _) = manual("[[limit]]; resource='a'; rate='10/s'; max_wait='250ms'");
    let waits: Vec<_> = fill(&a, Call::new()).iter().map(|permit| permit.wait()).collect();
    assert_eq!(waits, [ms(0), ms(100), ms(200)]);
}

#[test]
fn system_rules_cover_inbound_calls_of_all_resources() {
    for bound in ["max_rate='3/s'", "max_in_flight=3"] {
        let (engine, a, _) = manual(&format!("[system]; {bound}"));
        let (b, inbound) = (engine.guard("b").unwrap(), Call::new().inbound());
        let _held = a.enter_with(&inbound).unwrap();
        let rest = fill(&b, inbound);
        assert_eq!((rest.len(), refusal_of(&a, inbound).reason()), (2, Reason::System));
        assert_eq!(passes(&a, 9), 9);
    }
}

#[test]
fn slow_inbound_calls_are_shed_in_part() {
    let (_, a, clock) = manual("[system]; max_avg_time='10ms'");
    let admitted_of_100 = |took_ms| {
        let permits: Vec<_> = (0..100).flat_map(|_| a.enter_with(&Call::new().inbound())).collect();
        clock.advance(ms(took_ms));
        let admitted = permits.into_iter().map(|permit| permit.succeed()).count();
        clock.advance(ms(250 - took_ms));
        admitted
    };
    let slow: Vec<_> = (0..20).map(|_| admitted_of_100(100)).collect();
    assert!(slow[0] == 100 && (1..60).contains(&slow[19]), "{slow:?}");
    let quick: Vec<_> = (0..200).map(|_| admitted_of_100(1)).collect();
    assert_eq!(quick[199], 100);
}

#[test]
fn an_operators_force_outranks_the_rule_and_outlasts_reloads() {
    let (engine, a, _) = manual("[[breaker]]; resource='a'; force='open'");
    assert_eq!(refusal(&a), (Reason::Breaker, None));
    a.force(Force::Closed).unwrap();
    assert!(a.allow());
    a.force(Force::Open).unwrap();
    reload(&engine, "[]");
    assert_eq!(refusal(&a), (Reason::Breaker, None));
    a.force(Force::Auto).unwrap();
    assert!(a.allow());
}

#[test]
fn an_overrun_is_a_timeout_and_a_named_rule_beats_a_pattern() {
    let (_, a, clock) =
        manual("[[timeout]]; pattern='.*'; after='1s'; [[timeout]]; resource='a'; after='100ms'");
    let permit = a.enter().unwrap();
    assert_eq!(permit.timeout(), Some(ms(100)));
    clock.advance(ms(101));
    assert_eq!(permit.end(Outcome::Success), Outcome::Timeout);
}

#[test]
fn of_several_timeouts_or_retry_rules_a_source_has_its_first_and_the_strictest_source_wins() {
    let both = |target: &str, number: u64| {
        format!("[[timeout]];{target};after='{number}s';[[retry]];{target};attempts={number};")
    };
    let (named, general) = ("resource='a'", "pattern='.*'");
    for (own, operators, wanted) in [
        (both(named, 5) + &both(named, 2), "[]".into(), 5),
        (both(general, 5) + &both(general, 2), both(general, 9), 5),
        (both(named, 5), both(named, 2), 2),
        (both(named, 5), both(named, 9), 5),
        (both(general, 5), both(general, 2), 2),
        (both(named, 5), both(general, 2), 5),
        (both(general, 5), both(named, 9), 9),
    ] {
        for source in ["a-first", "z-last"] {
            let (engine, a, _) = manual(&own);
            engine.load_rules(source, &rules(&operators)).unwrap();
            let (timeout, attempts) = (a.enter().unwrap().timeout(), a.advice().unwrap().attempts);
            assert_eq!((timeout, attempts), (Some(ms(1000) * wanted), wanted), "{own} {operators}");
        }
    }
    let notes = |text: String| rules(&text).notes().to_vec();
    assert_eq!(
        notes(both(named, 5) + &both(named, 2)),
        [(7, "timeout"), (10, "retry")].map(|(line, kind)| {
            format!("<text>:{line}: this {kind} rule never applies: a resource has only its first")
        })
    );
    assert!(notes(both(named, 5) + &both("resources=['a','b']", 2)).is_empty());
}

#[test]
fn a_timeout_follows_response_times() {
    let (_, a, clock) = manual("[[timeout]]; resource='a'; after='p99'; min='1ms'; max='5s'");
    assert_eq!(a.enter().unwrap().timeout(), Some(ms(5000)));
    for _ in 0..3000 {
        let permit = a.enter().unwrap();
        clock.advance(ms(20));
        permit.succeed();
    }
    let timeout = Duration::from_nanos(a.advice().unwrap().timeout_ns);
    assert!((ms(20)..ms(50)).contains(&timeout), "{timeout:?}");
}

#[test]
fn rules_built_in_code_work_and_read_back() {
    let built = [Rule::limit("a", Rate::per_minute(2))];
    let engine = Engine::new(RuleSet::new(built.clone()).unwrap()).unwrap();
    assert_eq!(passes(&engine.guard("a").unwrap(), 5), 2);
    assert_eq!(engine.rules(None).unwrap(), built);
}

#[test]
fn hystrixs_defaults_leave_inbound_calls_alone() {
    let (engine, guard, _) = manual("hystrix.threadpool.default.coreSize=2");
    let inbound = || Call::new().inbound();
    let requests: Vec<_> = (0..30).map(|_| guard.enter_with(&inbound()).unwrap()).collect();
    assert!(requests.iter().all(|request| request.timeout().is_none()));
    requests.into_iter().for_each(|request| request.fail());
    assert_eq!(fill(&guard, Call::new()).len(), 2);
    let advice = guard.advice().unwrap();
    assert!(advice.pool.is_some());
    assert_eq!(advice.pooled_directions, 1 << Direction::Outbound as u8);

    engine.load_rules("own", &rules("[[timeout]];pattern = '.+';after = '5s'")).unwrap();
    let timeout = |call| guard.enter_with(&call).unwrap().timeout();
    assert_eq!((timeout(Call::new()), timeout(inbound())), (Some(ms(1000)), Some(ms(5000))));
    (0..20).for_each(|_| guard.enter().unwrap().fail());
    assert_eq!((passes(&guard, 1), passes_with(&guard, inbound(), 1)), (0, 1));
}

#[test]
fn a_call_that_is_inbound_again_skips_system_rules_and_those_for_outbound_calls() {
    let again = Call::new().direction(Direction::InboundAgain);
    for rule in ["limit]]; rate='0/s'", "bulkhead]]; max=0", "limit]]; rate='1/h'; burst=1"] {
        let rules =
            format!("[system]; max_in_flight=0; [[{rule}; pattern='.*'; outbound_only=true");
        let (_, a, _) = manual(&rules);
        assert!((0..3).all(|_| a.allow_with(&again).is_ok()), "{rule}");
        assert!(a.allow_with(&Call::new().inbound()).is_err() && !(a.allow() && a.allow()));
    }
    // Nor does such a rule learn from its end.
    for rule in [
        "breaker]]; consecutive_errors=1",
        "breaker]]; consecutive_errors=1; shadow=true",
        "timeout]]; after='1ms'",
    ] {
        let (_, a, _) = manual(&format!("[[{rule}; pattern='.*'; outbound_only=true"));
        for _ in 0..3 {
            let permit = a.enter_with(&again).unwrap();
            assert_eq!(permit.timeout(), None);
            permit.fail();
        }
        assert!(a.allow(), "{rule}");
    }
}

#[test]
fn each_audience_has_its_directions_when_a_call_begins_and_when_it_ends() {
    let audiences = [
        ("", [true; 4]),
        ("outbound_only=true", [true, false, false, true]),
        ("commands_only=true", [true, false, false, false]),
        ("commands_only=true; outbound_only=true", [true, false, false, false]),
    ];
    for (audience, applies) in audiences {
        for (direction, applies) in Direction::ALL.into_iter().zip(applies) {
            let call = Call::new().direction(direction);
            for (rule, reason) in [
                ("limit]]; rate='1/h'", Reason::Limit),
                ("limit]]; rate='1/h'; burst=1", Reason::Limit),
                ("bulkhead]]; max=1", Reason::Bulkhead),
            ] {
                let (_, a, _) = manual(&format!("[[{rule}; pattern='.*'; {audience}"));
                let (_first, second) = (a.enter_with(&call).unwrap(), a.enter_with(&call));
                let refused = second.err().map(|error| error.rejected().unwrap().reason());
                assert_eq!(refused, applies.then_some(reason), "{rule} {audience} {direction:?}");
            }
            let (_, a, _) =
                manual(&format!("[[breaker]]; consecutive_errors=1; pattern='.*'; {audience}"));
            a.enter_with(&call).unwrap().fail();
            assert_eq!(!a.allow(), applies, "{audience} {direction:?}");
        }
    }
}

#[test]
fn each_direction_gets_the_strictest_of_its_sources_first_timeouts() {
    let timeout =
        |after, audience| format!("[[timeout]]; pattern='.*'; after='{after}'; {audience};");
    let own = timeout("9s", "commands_only=true")
        + &timeout("7s", "outbound_only=true")
        + &timeout("1s", "");
    let (engine, a, _) = manual(&own);
    let seconds = || {
        Direction::ALL.map(|direction| {
            a.enter_with(&Call::new().direction(direction)).unwrap().timeout().unwrap().as_secs()
        })
    };
    assert_eq!(seconds(), [9, 1, 1, 7]);
    for (after, expected) in [("8s", [8, 1, 1, 7]), ("5s", [5, 1, 1, 5]), ("20s", [9, 1, 1, 7])] {
        engine.load_rules("operator", &rules(&timeout(after, ""))).unwrap();
        assert_eq!(seconds(), expected, "{after}");
    }
}

#[test]
fn a_timeout_that_is_chosen_for_two_audiences_learns_from_each_call_once() {
    let (engine, a, clock) = manual(
        "[[timeout]]; resource='a'; after='9s'; commands_only=true;
         [[timeout]]; resource='a'; after='2s'; outbound_only=true",
    );
    let median = "[[timeout]]; resource='a'; after='p50'; min='1s'; max='5s'";
    engine.load_rules("operator", &rules(median)).unwrap();
    // It needs twenty samples.
    for sample in 1..=20 {
        let permit = a.enter().unwrap();
        assert_eq!(permit.timeout(), Some(ms(5000)), "{sample}");
        permit.succeed();
        clock.advance(ms(1000));
    }
    assert_eq!(a.enter().unwrap().timeout(), Some(ms(1000)));
}

#[test]
fn a_call_keeps_its_direction_for_rules_that_are_loaded_while_it_runs() {
    for direction in Direction::ALL {
        let (engine, a, clock) = manual("[[timeout]]; resource='a'; after='1s'");
        let call = Call::new().direction(direction);
        // Calls that find a permit record at hand go the quickest way.
        drop([(); 30].map(|()| a.enter_with(&call).unwrap()));
        let hung = [(); 30].map(|()| a.admit(&call).unwrap().permit);
        let median = "after='p50'; min='1s'; max='5s'; commands_only=true";
        reload(&engine, &format!("[[timeout]]; resource='a'; {median}"));
        hung.into_iter().for_each(|permit| a.time_out(permit).unwrap().unwrap());
        // The median stays at the longest until successes outnumber the timeouts that it has learned.
        let is_unmoved = |_: &u32| {
            clock.advance(ms(1000));
            let permit = a.enter().unwrap();
            let timeout = permit.timeout();
            permit.succeed();
            timeout == Some(ms(5000))
        };
        let expected = if direction == Direction::Outbound { 30 } else { 20 };
        assert_eq!((0..99).take_while(is_unmoved).count(), expected, "{direction:?}");
    }
}

#[test]
fn a_timeout_for_outbound_calls_leaves_commands_to_their_own_in_either_order() {
    let [hosts, commands] = [("9s", "outbound_only"), ("2s", "commands_only")]
        .map(|(after, only)| format!("[[timeout]]; pattern='.*'; after='{after}'; {only}=true;"));
    for both in [hosts.clone() + &commands, commands + &hosts] {
        let (_, a, _) = manual(&both);
        let timeout = |way| a.enter_with(&Call::new().direction(way)).unwrap().timeout();
        let expected = [Some(ms(2000)), None, None, Some(ms(9000))];
        assert_eq!(Direction::ALL.map(timeout), expected);
    }
}

#[test]
fn a_pool_that_is_named_has_room_for_every_call_that_it_is_for() {
    let pool = |max, audience| {
        format!(
            "[[bulkhead]]; name='{max}'; pattern='.*'; max={max}; isolation='thread'; {audience};"
        )
    };
    let (narrow, wide) = (pool(2, "commands_only=true"), pool(50, "outbound_only=true"));
    for both in [narrow.clone() + &wide, wide + &narrow] {
        let advice = manual(&both).1.advice().unwrap();
        assert_eq!((advice.pool.unwrap().threads, advice.pooled_directions), (50, 0b1001));
    }
}

#[test]
fn every_rule_that_reads_an_origin_reads_the_inherited_one() {
    for rule in [
        "access]]; deny=['ann']",
        "limit]]; rate='1/h'; origin='ann'",
        "limit]]; rate='9/h'; per='origin'; overrides={ann='1/h'}",
    ] {
        let (_, a, _) = manual(&format!("[[{rule}; resource='a'"));
        let passes = |origin, call| {
            resilience::with_origin(origin, || (0..3).all(|_| a.allow_with(call).is_ok()))
        };
        let (bare, stated) = (Call::new(), Call::new().origin("eve"));
        assert_eq!(
            [passes("bob", &bare), passes("ann", &bare), passes("ann", &stated)],
            [true, false, true],
            "{rule}"
        );
    }
}
