//! The table in tests/traces/README.md.

use serde_json::Value;

use crate::support::{Folder, files_in, in_repository};

struct Trace {
    folder: Folder,
    rules: Value,
    calls: Vec<Value>,
}

type Answers = Vec<(String, f64)>;

impl Trace {
    fn new(number: usize) -> Self {
        let path = &files_in(&in_repository("tests/traces"), "json")[number - 1];
        let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let calls = trace["calls"].as_array().unwrap().clone();
        let mut csv = "time_ms,resource,origin,entrance,key,inbound,duration_ms,error".to_owned();
        for call in &calls {
            let cells: Vec<_> = (0..8).map(|at| call[at].to_string()).collect();
            csv += &format!("\n{}", cells.join(","));
        }
        let folder = Folder::new();
        folder.write("calls.csv", csv).write("rules.json", trace["rules"].to_string());
        Self { folder, rules: trace["rules"].clone(), calls }
    }

    fn sentinel(&self) -> Answers {
        let answer = |call: &Value| (call[8].as_str().unwrap().into(), call[9].as_f64().unwrap());
        self.calls.iter().map(answer).collect()
    }

    fn replay(&self, rules: &str) -> Answers {
        let csv = self.folder.ok(&format!("simulate --rules {rules} --calls calls.csv --verdicts"));
        let rows = csv.lines().skip(1).map(|row| row.split_once(',').unwrap());
        let answers: Answers =
            rows.map(|(word, wait)| (word.into(), wait.parse().unwrap())).collect();
        assert_eq!(answers.len(), self.calls.len());
        answers
    }

    fn ours(&self) -> Answers {
        self.replay("rules.json")
    }

    fn converted(&self, edit: impl Fn(String) -> String) -> Answers {
        self.folder.write("rules.toml", edit(self.folder.ok("convert rules.json")));
        self.replay("rules.toml")
    }

    #[track_caller]
    fn assert_same_calls_pass(&self, ours: &Answers) {
        for ((ours, theirs), call) in ours.iter().zip(self.sentinel()).zip(&self.calls) {
            let agree =
                (ours.0 == "pass") == (theirs.0 == "pass") && (ours.1 - theirs.1).abs() <= 1.0;
            assert!(agree, "{} gave {ours:?} for {call}", self.rules);
        }
    }
}

fn passed(answers: &Answers) -> usize {
    answers.iter().filter(|(verdict, _)| verdict == "pass").count()
}

#[test]
fn pacing_and_concurrency_match_call_for_call() {
    for trace in [6, 7, 9].map(Trace::new) {
        trace.assert_same_calls_pass(&trace.ours());
    }
}

#[test]
fn breakers_with_one_bucket_match_call_for_call() {
    for trace in [13, 14, 15, 16, 25].map(Trace::new) {
        let one_bucket = |toml: String| toml.replace("[[breaker]]", "[[breaker]]\nbuckets = 1");
        trace.assert_same_calls_pass(&trace.converted(one_bucket));
    }
}

#[test]
fn no_second_admits_more_than_the_count() {
    for trace in [1, 2, 3].map(Trace::new) {
        let count = trace.rules["flow"][0]["count"].as_u64().unwrap() as usize;
        let admitted = trace.calls.iter().zip(trace.ours()).filter(|(_, ours)| ours.0 == "pass");
        let times_ms: Vec<_> = admitted.map(|(call, _)| call[0].as_u64().unwrap()).collect();
        let shortest_ms = times_ms.windows(count + 1).map(|run| run[count] - run[0]).min();
        assert!(shortest_ms.unwrap() >= 1000, "{}: {shortest_ms:?}", trace.rules);
    }
}

#[test]
fn access_matches_but_for_an_allow_list_and_no_origin() {
    let trace = Trace::new(17);
    for (call, (ours, _)) in trace.calls.iter().zip(trace.ours()) {
        let is_refused = call[8] == "authority" || call[1] == "admin" && call[2] == "";
        assert_eq!(ours, if is_refused { "access" } else { "pass" }, "{call}");
    }
}

#[test]
fn totals_are_close_to_sentinels() {
    let far = (1..=26).filter_map(|number| {
        let trace = Trace::new(number);
        let (ours, theirs) = (passed(&trace.ours()), passed(&trace.sentinel()));
        let is_close = match number {
            3 => (ours, theirs) == (70, 90),
            5 => ours.abs_diff(theirs) * 4 <= theirs,
            22 => (ours, theirs) == (357, 408),
            23 => 0 < ours && ours < trace.calls.len(),
            _ => ours.abs_diff(theirs) * 10 <= theirs,
        };
        (!is_close).then_some((number, ours, theirs))
    });
    assert_eq!(far.collect::<Vec<_>>(), []);
}

#[test]
fn converted_rules_give_the_same_verdicts() {
    for trace in (1..=26).map(Trace::new) {
        assert_eq!(trace.converted(|toml| toml), trace.ours(), "{}", trace.rules);
    }
}
