//! What must hold for any rule text, in any format.

use std::sync::Arc;
use std::time::Duration;

use resilience::rules::{self, Format, Kind};
use resilience::{Call, Capacities, Engine, Error, Guard, ManualClock, Options, Readings, RuleSet};

struct NoReadings;

impl Readings for NoReadings {}

/// Loads each NUL-separated text over the one before, with calls in flight.
pub fn load_in_turn(texts: &str, format: Format) {
    let sets: Vec<_> = texts.split('\0').take(4).filter_map(|text| parse(text, format)).collect();
    if sets.is_empty() {
        return;
    }
    let capacities =
        Capacities { resources: 16, rules: 64, keys: 16, permits: 16, ..Capacities::default() };
    let options = Options::new().capacities(capacities).readings(Arc::new(NoReadings));
    let engine = options.clock(ManualClock::new()).seed(1).open().unwrap();
    let mut held = Vec::new();
    for set in sets {
        let before = engine.rules(None).unwrap();
        match engine.load_rules("default", &set) {
            Ok(()) => assert_eq!(engine.rules(None).unwrap(), set.rules()),
            Err(Error::Capacity(_) | Error::Rules(_)) => {
                assert_eq!(engine.rules(None).unwrap(), before);
            }
            Err(error) => panic!("{error}"),
        }
        for guard in guards(&engine, &set) {
            make_calls(&guard);
            held.extend(guard.enter_with(&Call::new().key("vip")).map(|call| call.into_owned()));
        }
    }
    drop(held);
    let stats = engine.stats().unwrap();
    assert!(stats.resources.iter().all(|resource| resource.in_flight == 0));
    stats.to_json().lines().chain(stats.to_prometheus().lines()).for_each(assert_printable);
}

/// An error points into the text, and valid rules read back from their TOML.
fn parse(text: &str, format: Format) -> Option<RuleSet> {
    let set = RuleSet::parse(text, format)
        .inspect_err(|error| {
            assert_printable(&error.to_string());
            let lines = text.split(['\n', '\r']).count();
            assert!(error.line.is_none_or(|line| (1..=lines).contains(&line)), "{error}");
        })
        .ok()?;
    set.notes().iter().for_each(|note| assert_printable(note));
    let toml = rules::to_toml(set.rules());
    toml.lines().for_each(assert_printable);
    assert_eq!(RuleSet::parse(&toml, Format::Toml).unwrap().rules(), set.rules());
    for rule in set.rules() {
        if let Kind::Limit(limit) = &rule.kind {
            assert_printable(&limit.worst_case());
        }
    }
    Some(set)
}

fn guards(engine: &Engine, set: &RuleSet) -> Vec<Guard> {
    let names = set.rules().iter().take(8).map(|rule| rule.target.names().first());
    let names = names.map(|name| name.map_or("up/1", String::as_str));
    let guard = |name| match engine.guard(name) {
        Err(Error::Capacity(_) | Error::Rules(_)) => None,
        other => Some(other.unwrap()),
    };
    names.filter_map(guard).collect()
}

fn make_calls(guard: &Guard) {
    for (round, step_ms) in [0, 0, 1, 900, 60_000, 1 << 32].into_iter().enumerate() {
        let call = Call::new().origin("web").key(["vip", "2"][round % 2]).inbound();
        let entered = guard.enter_with(&call);
        guard.engine().sleep(Duration::from_millis(step_ms));
        match entered {
            Ok(permit) if round < 3 => permit.fail(),
            Ok(permit) => permit.succeed(),
            Err(error) => assert!(error.rejected().is_some(), "{error}"),
        }
    }
}

fn assert_printable(line: &str) {
    assert!(!line.contains(char::is_control), "{line:?}");
}
