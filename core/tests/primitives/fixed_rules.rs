//! Fixed rules in a build that can also host an engine, as the desktop C library is.

use resilience_core::engine::*;
use resilience_core::limits::SECOND_NS;
use resilience_core::{BreakerConfig, Outcome, Rate, Trip, Word};

const RADIO: ResourceId = ResourceId::fixed(0);

#[test]
fn any_set_of_plain_rules_runs_in_the_memory_that_it_asks_for() {
    let all = [
        FixedRule::breaker(RADIO, BreakerConfig::new(Trip::ConsecutiveErrors(3)), 0),
        FixedRule::bulkhead(RADIO, 2),
        FixedRule::timeout(RADIO, SECOND_NS),
        FixedRule::pacer(RADIO, Rate::per_second(5), 1, SECOND_NS),
    ];
    for set in 0..1 << all.len() {
        let chosen = all.iter().enumerate().filter(|(at, _)| set >> at & 1 != 0);
        let list: Vec<_> = chosen.map(|(_, rule)| *rule).collect();
        let sizes = FixedSizes { resources: 1, permits: 4, key_entries: 0 };
        let rules = FixedRules::new(sizes, &list).unwrap();
        let memory: Vec<_> = (0..rules.words()).map(|_| Word::new(0)).collect();
        let engine = rules.start(&memory, 0).unwrap_or_else(|error| panic!("{error}: {list:?}"));
        for admission in [(); 2].map(|()| engine.enter(RADIO, &Call::new(), 0, &Alone).unwrap()) {
            let counted = engine.exit(admission.permit, Outcome::Success, 0, &Alone);
            assert_eq!(counted, Ok(Outcome::Success), "{list:?}");
        }
    }
}

/// With fewer than two holds to a record, the words that follow a call's own are the next call's.
#[test]
fn the_end_of_a_call_leaves_the_next_record_alone() {
    const RESOURCES: u32 = 32;
    let sizes = FixedSizes { resources: RESOURCES, permits: 4, key_entries: 0 };
    let limit = FixedRule::bucket(RADIO, Rate::per_second(1), 100);
    // Each number of limits puts the plans at other places.
    for (limits, bulkheads) in (0..16).flat_map(|limits| [(limits, 0), (limits, 1)]) {
        let list = [vec![limit; limits], vec![FixedRule::bulkhead(RADIO, 2); bulkheads]].concat();
        let rules = FixedRules::new(sizes, &list).unwrap();
        let memory: Vec<_> = (0..rules.words()).map(|_| Word::new(0)).collect();
        let engine = rules.start(&memory, 0).unwrap();
        for id in (0..RESOURCES).map(ResourceId::fixed) {
            let case = format!("{limits} limits, {bulkheads} bulkheads, {id:?}");
            for admission in [(); 2].map(|()| engine.enter(id, &Call::new(), 0, &Alone).unwrap()) {
                let counted = engine.exit(admission.permit, Outcome::Success, 0, &Alone);
                assert_eq!(counted, Ok(Outcome::Success), "{case}");
            }
            assert_eq!(engine.counts(id.index).in_flight(), 0, "{case}");
        }
    }
}
