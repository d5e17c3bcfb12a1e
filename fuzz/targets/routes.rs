//! Finding a request's resources. The lines are a rule's route, a rule's pattern, an exempt route, and
//! then requests: a method, a host, a path and any routes that the framework gave, with tabs between.
#![no_main]

use std::collections::HashSet;

use resilience::http::{Finding, Routed, Routes, UNROUTED};
use resilience::rules::{Rule, Target};
use resilience::{Capacities, Options, RuleSet};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let lines: Vec<&str> = text.split('\n').collect();
    let [route, pattern, exempt, ref requests @ ..] = lines[..] else { return };
    let targets = [route.into(), "/login".into(), Target::pattern(pattern)];
    let Ok(rules) = RuleSet::new(targets.map(|target| Rule::bulkhead(target, 1))) else { return };
    let capacities =
        Capacities { resources: 16, rules: 64, keys: 16, permits: 16, ..Capacities::default() };
    let Ok(engine) = Options::new().rules(rules).capacities(capacities).open() else { return };
    let finder = Routes::new(&engine, vec![exempt.to_owned()]);
    let mut written = vec![route, "/login", exempt, UNROUTED];

    for request in requests {
        let fields: Vec<&str> = request.split('\t').collect();
        let [method, host, path, ref routes @ ..] = fields[..] else { continue };
        let mut charged = HashSet::new();
        let request = Routed { method, host, path, routes, may_go_on: true, prefix_segments: 8 };
        let charge = |name: &str| assert!(charged.insert(name.to_owned()), "{name:?} twice");
        let finding = finder.find(&request, charge).unwrap();
        assert_eq!(finding == Finding::Exempt, charged.is_empty());
        // A client that could choose a resource's name could fill the engine.
        written.extend(routes);
        let is_written = |name: &String| {
            let path = name.trim_start_matches(|c: char| c.is_ascii_uppercase()).trim_ascii_start();
            name.starts_with('~') || written.iter().any(|known| known.ends_with(path))
        };
        assert!(charged.iter().all(is_written), "{charged:?}");
    }
});
