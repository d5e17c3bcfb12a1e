//! The Rust runner of tests/conformance.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use resilience::{
    Admission, Call, Counter, Direction, Engine, Force, GiveUp, Guard, Key, ManualClock, Options,
    Outcome, Rejected, RuleSet,
};

use crate::support::{Folder, PROGRAM, files_in, in_repository};

struct Runner<'a> {
    folder: &'a Path,
    clock: ManualClock,
    engine: Option<Engine>,
    permits: HashMap<&'a str, (Guard, Admission)>,
    refusal: Option<Rejected>,
}

fn given(word: &str) -> Option<&str> {
    (word != "-").then_some(word)
}

fn time(word: &str) -> Option<Duration> {
    given(word).map(|word| Duration::from_nanos(word.parse().unwrap()))
}

fn or_none(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn pick<T, const N: usize>(word: &str, choices: [(&str, T); N]) -> T {
    choices.into_iter().find(|(name, _)| *name == word).expect(word).1
}

impl<'a> Runner<'a> {
    fn guard(&self, resource: &str) -> Guard {
        self.engine.as_ref().unwrap().guard(resource).unwrap()
    }

    fn enter(&mut self, id: &'a str, resource: &str, call: &Call<'_>) -> String {
        let guard = self.guard(resource);
        match guard.admit(call) {
            Ok(admission) => {
                self.permits.insert(id, (guard, admission));
                format!("pass {}", admission.wait_ns)
            }
            Err(declined) => {
                self.refusal = guard.explain(declined).rejected().cloned();
                self.refusal.as_ref().unwrap().reason().to_string()
            }
        }
    }

    fn count(&self, resource: &str, counter: &str) -> u64 {
        let stats = self.guard(resource).stats().unwrap();
        let count = |counter| stats.counts.get(counter);
        let counters = [
            ("admitted", count(Counter::Admitted)),
            ("refused", stats.counts.refused()),
            ("succeeded", count(Counter::Succeeded)),
            ("failed", count(Counter::Failed)),
            ("cancelled", count(Counter::Cancelled)),
            ("timed_out", count(Counter::TimedOut)),
            ("retries", count(Counter::Retries)),
            ("retries_denied", count(Counter::RetriesDenied)),
            ("in_flight", stats.in_flight),
        ];
        pick(counter, counters)
    }

    /// An operation that has a result.
    fn ask(&mut self, words: &[&'a str]) -> String {
        match *words {
            ["load", source, file] => {
                let read = || RuleSet::from_file(self.folder.join(file));
                let loaded = self.engine.as_ref().unwrap().load_with(source, read);
                if loaded.is_ok() { "ok" } else { "error" }.into()
            }
            ["enter", id, resource, origin, entrance, keys, cost, direction] => {
                let keys: Vec<_> = keys.split(',').filter_map(given).map(Key::from).collect();
                let call = Call::new()
                    .direction(Direction::inbound_if(direction == "in"))
                    .origin(given(origin).unwrap_or_default())
                    .entrance(given(entrance).unwrap_or_default())
                    .keys(&keys)
                    .cost(cost.parse().unwrap());
                self.enter(id, resource, &call)
            }
            ["refusal"] => {
                let refusal = self.refusal.as_ref().unwrap();
                let retry_ns = refusal.retry_after().map(|wait| wait.as_nanos());
                format!("{} {}", or_none(retry_ns), or_none(refusal.rule()))
            }
            ["timeout_of", id] => or_none(Some(self.permits[id].1.timeout_ns).filter(|ns| *ns > 0)),
            ["retry", resource, attempts, retry_after, remaining] => {
                let attempts = attempts.parse().unwrap();
                match self.guard(resource).retry(attempts, time(retry_after), time(remaining)) {
                    Ok(pause) => format!("pause {}", pause.as_nanos()),
                    Err(GiveUp::Attempts) => "attempts".into(),
                    Err(GiveUp::Deadline) => "deadline".into(),
                    Err(GiveUp::Budget) => "budget".into(),
                }
            }
            ["count", resource, counter] => self.count(resource, counter).to_string(),
            _ => panic!("unknown operation {words:?}"),
        }
    }

    /// An operation that has none.
    fn act(&mut self, words: &[&str]) {
        match *words {
            ["open", file] => {
                let rules = RuleSet::from_file(self.folder.join(file)).unwrap();
                self.engine =
                    Some(Options::new().rules(rules).clock(self.clock.clone()).open().unwrap());
            }
            ["clock", now] => self.clock.set(time(now).unwrap()),
            ["time_out", id] => {
                let (guard, admission) = &self.permits[id];
                guard.time_out(admission.permit).unwrap().unwrap();
            }
            ["exit", id, outcome] => {
                use Outcome::{Failure, Neutral, Success};
                let outcomes = [("success", Success), ("failure", Failure), ("cancel", Neutral)];
                let (guard, admission) = self.permits.remove(id).unwrap();
                guard.exit(admission.permit, pick(outcome, outcomes)).unwrap().unwrap();
            }
            ["force", resource, state] => {
                let states =
                    [("open", Force::Open), ("closed", Force::Closed), ("auto", Force::Auto)];
                self.guard(resource).force(pick(state, states)).unwrap();
            }
            _ => panic!("unknown operation {words:?}"),
        }
    }
}

#[test]
fn every_script_gives_its_results() {
    let scratch = Folder::new();
    let folder = &scratch.path("suite");
    let expand = in_repository("tests/conformance/expand.py");
    assert!(
        Command::new("python3").arg(expand).arg(PROGRAM).arg(folder).status().unwrap().success()
    );
    let scripts = files_in(folder, "script");
    assert!(scripts.len() > 26, "the traces and the cases should all be there: {scripts:?}");
    for path in scripts {
        let script = std::fs::read_to_string(&path).unwrap();
        let (clock, permits) = (ManualClock::new(), HashMap::new());
        let mut runner = Runner { folder, clock, engine: None, permits, refusal: None };
        for (number, line) in (1..).zip(script.lines()) {
            match line.split_once(" => ") {
                _ if line.is_empty() || line.starts_with('#') => {}
                Some((operation, expected)) => {
                    let result = runner.ask(&Vec::from_iter(operation.split(' ')));
                    assert_eq!(result, expected, "{}:{number}: {operation}", path.display());
                }
                None => runner.act(&Vec::from_iter(line.split(' '))),
            }
        }
        assert!(runner.permits.is_empty(), "{} leaves a call in flight", path.display());
    }
}
