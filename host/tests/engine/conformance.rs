//! The Rust runner of the conformance suite's protected calls, in each of its three styles.

use std::collections::HashMap;
use std::error::Error as _;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use resilience::{
    Attempt, CallError, Counter, Engine, Guard, ManualClock, Options, Permit, RuleSet,
};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    InPlace,
    Pooled,
    Async,
}

#[derive(Debug)]
enum Trouble {
    Plain,
    Safe(Option<Duration>),
    Ignored,
    Inner(resilience::Error),
    Late(Box<CallError<Trouble>>),
    SocketTimeout,
}

type Answer = Result<String, CallError<Trouble>>;

fn time(word: &str) -> Duration {
    ms(word.parse().unwrap())
}

fn describe(cause: CallError<Trouble>) -> String {
    match cause {
        CallError::Rejected(rejected) => {
            let caused = if rejected.source().is_some() { ":caused" } else { "" };
            format!("refused:{}{caused}", rejected.reason())
        }
        CallError::Failed(Trouble::Inner(error)) => describe(error.into()),
        CallError::Failed(Trouble::Late(error)) => describe(*error),
        CallError::Failed(Trouble::SocketTimeout) | CallError::TimedOut => "timeout".into(),
        CallError::Failed(_) => "error".into(),
        CallError::Engine(error) => error.to_string().replace("the engine is ", ""),
    }
}

fn fall_back(cause: CallError<Trouble>) -> Answer {
    Ok(format!("fallback:{}", describe(cause)))
}

/// The steps of one call.
struct Work {
    engine: Engine,
    clock: ManualClock,
    steps: Vec<String>,
    attempts: AtomicU32,
}

impl Work {
    /// `None` if it hangs.
    fn step(&self, attempt: Attempt<'_>) -> Option<Result<String, Trouble>> {
        self.attempts.fetch_add(1, SeqCst);
        let parts = Vec::from_iter(self.steps[attempt.number() as usize - 1].split(':'));
        self.clock.advance(time(parts[1]));
        Some(Err(match parts[0] {
            "hang" | "cancel" => return None,
            "ok" => return Some(Ok("value".into())),
            "fail" => Trouble::Plain,
            "safe" => Trouble::Safe(parts.get(2).copied().map(time)),
            "ignored" => Trouble::Ignored,
            "inner" => Trouble::Inner(self.engine.guard("shut").unwrap().enter().unwrap_err()),
            "late" => {
                let inner = self.engine.guard("plain").unwrap();
                Trouble::Late(
                    inner.call().within(Duration::ZERO).run(|_| Ok(())).unwrap_err().into(),
                )
            }
            "close" => (self.engine.close(), Trouble::Safe(None)).1,
            other => panic!("unknown step {other}"),
        }))
    }
}

/// Applies a line's options to either kind of builder, whose methods have the same names.
macro_rules! with_options {
    ($call:expr, $options:expr, $fallback:expr) => {{
        let retries_timeouts = $options.contains("retry_timeouts");
        let mut call = $call
            .ignore(|trouble| matches!(trouble, Trouble::Ignored))
            .retry_after(|trouble| if let Trouble::Safe(pause) = trouble { *pause } else { None })
            .retry_on(move |trouble| match trouble {
                Trouble::Safe(_) | Trouble::Inner(_) | Trouble::Ignored => true,
                Trouble::SocketTimeout | Trouble::Late(_) => retries_timeouts,
                Trouble::Plain => false,
            });
        for option in $options.split(',') {
            call = match option.split_once('=').unwrap_or((option, "")) {
                ("-", _) => call,
                ("fallback", _) => call.fallback($fallback),
                ("retry_timeouts", _) => call.retry_on_timeout(),
                ("within", word) => call.within(time(word)),
                _ => panic!("unknown option {option}"),
            };
        }
        call
    }};
}

fn call_blocking(guard: &Guard, options: &str, work: &Arc<Work>, style: Style) -> Option<Answer> {
    if let Some(word) = work.steps[0].strip_prefix("cancel:") {
        let _dropped = guard.enter().unwrap();
        work.attempts.store(1, SeqCst);
        work.clock.advance(time(word));
        return None;
    }
    let (call, work) = (with_options!(guard.call(), options, fall_back), work.clone());
    if style == Style::InPlace {
        return Some(call.run(|attempt| work.step(attempt).unwrap_or(Err(Trouble::SocketTimeout))));
    }
    let gate = Arc::new(RwLock::new(()));
    let (_shut, gate) = (gate.write().unwrap(), gate.clone());
    let hang = move || (drop(gate.read()), Ok("too late".to_owned())).1;
    Some(call.run_pooled(move |attempt| work.step(attempt).unwrap_or_else(&hang)))
}

fn call_async(guard: &Guard, options: &str, work: &Work) -> Option<Answer> {
    let call = with_options!(guard.call_async(), options, |cause| async { fall_back(cause) });
    let running = call.run(|attempt| async move {
        let Some(result) = work.step(attempt) else { return std::future::pending().await };
        result
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let longest = if work.steps[0].starts_with("cancel:") { Duration::ZERO } else { LONG_WAIT };
    runtime.block_on(async { tokio::time::timeout(longest, running).await.ok() })
}

struct Runner {
    style: Style,
    clock: ManualClock,
    engine: Engine,
    guards: HashMap<String, Guard>,
    held: Option<Permit<Guard>>,
}

impl Runner {
    fn guard(&mut self, resource: &str) -> Guard {
        let open = || self.engine.guard(resource).unwrap();
        self.guards.entry(resource.to_owned()).or_insert_with(open).clone()
    }

    fn call(&mut self, resource: &str, options: &str, steps: &[&str]) -> String {
        let (guard, began) = (self.guard(resource), self.clock.now());
        let work = Arc::new(Work {
            engine: self.engine.clone(),
            clock: self.clock.clone(),
            steps: steps.iter().map(|step| step.to_string()).collect(),
            attempts: AtomicU32::new(0),
        });
        let answer = match self.style {
            Style::Async => call_async(&guard, options, &work),
            style => call_blocking(&guard, options, &work, style),
        };
        let result = answer.map_or("cancelled".into(), |answer| answer.unwrap_or_else(describe));
        format!(
            "{result} {} {}",
            work.attempts.load(SeqCst),
            (self.clock.now() - began).as_millis()
        )
    }

    fn counts(&mut self, resource: &str) -> String {
        let guard = self.guard(resource);
        eventually(|| guard.stats().unwrap().in_flight == 0);
        let counts = guard.stats().unwrap().counts;
        let all = [
            ("succeeded", counts.get(Counter::Succeeded)),
            ("failed", counts.get(Counter::Failed)),
            ("cancelled", counts.get(Counter::Cancelled)),
            ("timed_out", counts.get(Counter::TimedOut)),
            ("refused", counts.refused()),
            ("retries", counts.get(Counter::Retries)),
            ("fallbacks", counts.get(Counter::Fallbacks)),
        ];
        let shown = all.into_iter().filter(|(_, count)| *count != 0);
        Vec::from_iter(shown.map(|(name, count)| format!("{name}={count}"))).join(" ")
    }

    fn perform(&mut self, folder: &Path, words: &[&str]) -> String {
        match *words {
            ["call", resource, options, ref steps @ ..] => {
                return self.call(resource, options, steps);
            }
            ["counts", resource] => return self.counts(resource),
            ["state", resource] => {
                let state = self.guard(resource).stats().unwrap().breaker.unwrap();
                return format!("{state:?}").to_lowercase();
            }
            ["open", file] => {
                let options = Options::new().rules(RuleSet::from_file(folder.join(file)).unwrap());
                self.engine = options.clock(self.clock.clone()).open().unwrap();
            }
            ["hold", resource] => {
                self.held = Some(self.guard(resource).enter().unwrap().into_owned())
            }
            ["release"] => self.held.take().unwrap().cancel(),
            _ => panic!("unknown operation {words:?}"),
        }
        String::new()
    }
}

fn replay_all(style: Style) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/conformance/cases");
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let scripts = Vec::from_iter(paths.filter(|path| path.extension() == Some("calls".as_ref())));
    assert!(scripts.len() >= 4, "{scripts:?}");
    for path in scripts {
        let (engine, _, clock) = manual("[]");
        let mut runner = Runner { style, clock, engine, guards: HashMap::new(), held: None };
        let script = std::fs::read_to_string(&path).unwrap();
        for line in script.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (operation, expected) = line.split_once(" => ").unwrap_or((line, ""));
            let words = Vec::from_iter(operation.split(' '));
            let (times, words) = match &words[..] {
                ["times", times, words @ ..] => (times.parse().unwrap(), words),
                words => (1, words),
            };
            for _ in 0..times {
                assert_eq!(runner.perform(&folder, words), expected, "{}: {line}", path.display());
            }
        }
    }
}

#[test]
fn in_place() {
    replay_all(Style::InPlace);
}

#[test]
fn pooled() {
    replay_all(Style::Pooled);
}

#[test]
fn on_tokio() {
    replay_all(Style::Async);
}
