//! One tenant of a table cannot ruin the others.

use resilience::{Call, Capacities, Counter, Engine, Guard, Reason};

use crate::support::*;

const HOUR_MS: u64 = 3_600_000;

fn used(engine: &Engine, table: &str) -> u64 {
    engine.stats().unwrap().tables.iter().find(|found| found.name == table).unwrap().used
}

fn keys_passing(guard: &Guard, keys: std::ops::Range<u64>) -> usize {
    keys.filter(|key| guard.allow_with(&Call::new().key(*key)).is_ok()).count()
}

#[test]
fn a_million_keys_can_be_in_debt() {
    for rule in ["rate='1/day'", "rate='1/day'; burst=1"] {
        let (engine, a, _) = manual(&format!("[[limit]]; resource='a'; per='key'; {rule}"));
        assert_eq!(keys_passing(&a, 0..1_000_000), 1_000_000);
        assert_eq!(keys_passing(&a, 0..20_000) + keys_passing(&a, 980_000..1_000_000), 0);
        assert_eq!(count(&a, Counter::RefusedCapacity), 0);
        assert!((950_000..1_050_000).contains(&used(&engine, "keys")));
    }
}

const API: &str = "[[limit]]; resource='api'; rate='1/h'; per='key';
    [[bulkhead]]; resource='db'; max=1; per='key';";
const RESET: &str = "[[limit]]; resource='reset'; rate='3/day'; per='key';";
const FEW_KEYS: Capacities = Capacities { keys: 4096, ..SMALL };

#[test]
fn a_flood_of_keys_refuses_only_the_flooded_rule() {
    let (engine, _) = sized(&format!("{API}{RESET}"), FEW_KEYS);
    let [api, db, reset] = ["api", "db", "reset"].map(|name| engine.guard(name).unwrap());
    assert!((4096..20_000).contains(&keys_passing(&reset, 0..50_000)));
    assert!(count(&reset, Counter::RefusedCapacity) > 30_000);
    assert_eq!((keys_passing(&api, 0..300), keys_passing(&api, 0..300)), (300, 0));
    assert_eq!(keys_passing(&db, 0..3000), 3000);
}

#[test]
fn a_removed_rules_keys_are_freed() {
    let (engine, _) = sized(&format!("{API}{RESET}"), FEW_KEYS);
    keys_passing(&engine.guard("reset").unwrap(), 0..50_000);
    assert!(used(&engine, "keys") >= 4096);
    reload(&engine, API);
    assert_eq!(used(&engine, "keys"), 0);
    assert_eq!(keys_passing(&engine.guard("api").unwrap(), 0..4096), 4096);
}

#[test]
fn rules_that_come_and_go_do_not_inherit_a_removed_rules_keys() {
    let (engine, _) = sized(RESET, FEW_KEYS);
    keys_passing(&engine.guard("reset").unwrap(), 0..50_000);
    for at in 0..100 {
        reload(&engine, &format!("[[limit]]; resource='r{at}'; rate='1/day'; per='key'"));
        assert_eq!(used(&engine, "keys"), 0);
    }
}

#[test]
fn each_of_hundreds_of_keyed_rules_keeps_its_debts_through_a_new_rate() {
    let rule = |at| format!("[[limit]]; resource='r{at}'; rate='1/day'; burst=1; per='key';");
    let text = String::from_iter((0..300).map(rule));
    let (engine, _, clock) = manual(&text);
    let guards = Vec::from_iter((0..300).map(|at| engine.guard(&format!("r{at}")).unwrap()));
    let passing = || guards.iter().map(|guard| keys_passing(guard, 0..10)).sum::<usize>();
    assert_eq!((passing(), passing()), (3000, 0));
    for rate in ["1/min", "1/h"] {
        reload(&engine, &text.replace("1/day", rate));
    }
    clock.advance(ms(HOUR_MS - 1));
    assert_eq!(passing(), 0);
    clock.advance(ms(2));
    assert_eq!(passing(), 3000);
}

#[test]
fn a_shadow_rule_displaces_nobody() {
    let (engine, _) = sized(&format!("{API}{RESET}shadow=true"), FEW_KEYS);
    let [api, reset] = ["api", "reset"].map(|name| engine.guard(name).unwrap());
    assert_eq!(keys_passing(&api, 0..2000), 2000);
    assert_eq!(keys_passing(&reset, 0..50_000), 50_000);
    assert_eq!(keys_passing(&api, 0..4096), 2096);
}

#[test]
fn a_hung_resource_leaves_permits_for_the_others() {
    let (engine, hung, _) = manual("[]");
    let held = Vec::from_iter(std::iter::from_fn(|| hung.enter().ok()));
    assert_eq!((held.len(), refusal(&hung).0), (131_072, Reason::Capacity));
    assert_eq!(used(&engine, "permits"), 131_072);
    let healthy = engine.guard("healthy").unwrap();
    assert_eq!(fill(&healthy, Call::new()).len(), 1000);
}

#[test]
fn permits_that_one_resource_has_finished_with_serve_another() {
    let (engine, _) = sized("[]", SMALL);
    for name in ["a", "b", "c", "a"] {
        assert_eq!(fill(&engine.guard(name).unwrap(), Call::new()).len(), SMALL.permits as usize);
    }
}

#[test]
fn twenty_thousand_resources_can_be_in_use() {
    let (engine, _, _) = manual("[[breaker]]; pattern='host.*'; consecutive_errors=1");
    let guards = Vec::from_iter((0..20_000).map(|at| engine.guard(&format!("host{at}")).unwrap()));
    guards.iter().for_each(|guard| guard.enter().unwrap().fail());
    assert!(guards.iter().all(|guard| !guard.allow()));
}

#[test]
fn hosts_that_failed_long_ago_give_up_their_places() {
    for (rule, failures) in
        [("consecutive_errors=5", 1), ("consecutive_errors=5", 5), ("error_ratio=0.5", 20)]
    {
        let (engine, clock) = sized(&format!("[[breaker]]; pattern='.+'; {rule}"), SMALL);
        for host in 0..100 {
            clock.advance(ms(HOUR_MS));
            let guard = engine.guard(&format!("hook{host}")).unwrap();
            (0..failures).for_each(|_| _ = guard.enter().map(|permit| permit.fail()));
        }
        assert_eq!(engine.stats().unwrap().resources_refused, 0);
    }
}

#[test]
fn a_flood_of_names_under_one_pattern_leaves_room_for_the_others() {
    let text = "[[limit]]; pattern='hook.*'; rate='1/day'; [[limit]]; pattern='db.*'; rate='1/day'";
    let (engine, _) = sized(text, Capacities { resources: 64, ..SMALL });
    let is_added = |name: String| engine.guard(&name).is_ok_and(|guard| guard.allow());
    assert_eq!((0..200).filter(|at| is_added(format!("hook{at}"))).count(), 64);
    assert!((0..4).all(|at| is_added(format!("db{at}"))));
}

#[test]
fn a_list_is_stored_once_however_many_resources_it_applies_to() {
    let names = |each: &str| Vec::from_iter((0..5000).map(|at| format!("'k{at}'{each}"))).join(",");
    let deny = format!("[[access]]; pattern='.+'; deny=[{}];", names(""));
    let overrides = format!(
        "[[limit]]; pattern='.+'; rate='1/s'; per='key'; overrides={{{}}};",
        names("='2/s'")
    );
    for list in [deny, overrides] {
        let bytes = |routes: usize| {
            let route = |at| format!("[[limit]]; resource='route{at}'; rate='10/s';");
            let text = list.clone() + &(0..routes).map(route).collect::<String>();
            let (engine, _, _) = manual(&text);
            for rate in ["11/s", "12/s", "10/s"] {
                reload(&engine, &text.replace("10/s", rate));
            }
            used(&engine, "rule_bytes")
        };
        let (few, many) = (bytes(1), bytes(200));
        assert!(few > 40_000 && many < few + 200 * 2000, "{few} and {many}");
    }
}
