//! `resilience check`.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use resilience::rules::{Format, Kind, Origins, Per, Rule, RuleError, Target, compile_pattern};
use resilience::{DEFAULT_SOURCE, Engine, Error, RuleSet};

use crate::rule_files::{RuleFiles, named_resources};
use crate::text::{counted, printable, warn};

/// Check rule files, and print the most that each limit lets through
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    rules: RuleFiles,
}

/// Does what a service does when it starts and at its first reload, which needs room for two
/// versions. So whatever passes here works there.
fn open(rules: &RuleSet) -> Result<(), Error> {
    let engine = Engine::new(rules.clone())?;
    named_resources(rules).into_iter().try_for_each(|name| engine.guard(name).map(drop))?;
    let all_but_one = rules.rules().split_last().map_or(&[][..], |(_, others)| others);
    engine.load_rules(DEFAULT_SOURCE, &RuleSet::new(all_but_one.iter().cloned())?)
}

fn check(file: &Path, format: Format) -> Result<RuleSet, RuleError> {
    let rules = RuleSet::from_files([file], format)?;
    open(&rules).map(|()| rules).map_err(|error| {
        let cause = match error {
            Error::Rules(error) => error.cause,
            other => other.to_string(),
        };
        RuleError::new(file.to_string_lossy(), None, cause)
    })
}

fn subject(target: &Target) -> String {
    match target {
        Target::Resources(names) => names.join(" + "),
        Target::Pattern(pattern) => format!("each match of {pattern}"),
        Target::Inbound => "all inbound calls".to_owned(),
    }
}

/// What a rule covers, and the most that it lets through if it bounds a rate.
fn worst_case(rule: &Rule) -> Option<String> {
    let mut subject = subject(&rule.target);
    let limit = match &rule.kind {
        Kind::Limit(limit) => limit,
        Kind::System(system) => &resilience::rules::Limit::new(system.max_rate?),
        _ => return None,
    };
    if let Origins::Only(origin) = &limit.scope.origins {
        subject += &format!(" from {origin}");
    }
    if let Some(entrance) = &limit.scope.entrance {
        subject += &format!(" through {entrance}");
    }
    let shadow = if rule.shadow { " (a shadow, so it only counts)" } else { "" };
    Some(printable(&format!("{subject}: {}{shadow}", limit.worst_case())))
}

/// Whether one call can meet both. Two patterns are only compared as text.
fn overlap(one: &Target, other: &Target) -> bool {
    match (one, other) {
        (Target::Inbound, _) | (_, Target::Inbound) => true,
        (Target::Resources(names), Target::Resources(others)) => {
            names.iter().any(|name| others.contains(name))
        }
        (Target::Resources(names), Target::Pattern(pattern))
        | (Target::Pattern(pattern), Target::Resources(names)) => compile_pattern(pattern)
            .is_ok_and(|pattern| names.iter().any(|name| pattern.is_match(name))),
        (Target::Pattern(_), Target::Pattern(_)) => one == other,
    }
}

/// How many seats of `seating` the calls that wait under `pacing` can hold. A bulkhead that has a
/// queue, or finds its own size, makes room for them.
fn seats_of_waiting_calls(pacing: &Rule, seating: &Rule) -> Option<String> {
    let Kind::Limit(limit) = &pacing.kind else { return None };
    let waiting = (limit.max_wait?.as_nanos() * u128::from(limit.rate.count))
        .div_ceil(limit.rate.period.as_nanos());
    let seats = match &seating.kind {
        Kind::Bulkhead(it) if !it.auto && it.queue == 0 && it.max_wait.is_none() => {
            it.scope.related.is_none().then_some(())?;
            format!("a bulkhead's {}; a `queue` there lets other calls wait for one", it.max)
        }
        Kind::System(it) if !it.auto => {
            format!("the {} of `max_in_flight`, if they are inbound", it.max_in_flight?)
        }
        _ => return None,
    };
    let applies = waiting != 0 && !pacing.shadow && !seating.shadow;
    (applies && overlap(&pacing.target, &seating.target)).then(|| {
        let each = match limit.scope.per {
            Some(Per::Key(_)) => " for each key",
            _ if limit.scope.is_divided() => " for each origin",
            _ => "",
        };
        printable(&format!(
            "{}: calls that wait for their turn hold seats, up to {waiting}{each}, out of {seats}",
            subject(&pacing.target)
        ))
    })
}

pub fn run(args: &Args, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let (files, format) = (&args.rules.files, args.rules.format.format);
    let checked: Vec<_> = files.iter().map(|file| check(file, format)).collect();
    let all = || checked.iter().flatten().flat_map(RuleSet::rules);
    let report = |out: &mut dyn Write| {
        for (file, rules) in files.iter().zip(&checked) {
            let Ok(rules) = rules else { continue };
            let count = counted(rules.rules().len(), "rule");
            writeln!(out, "{}: ok, {count}", printable(&file.to_string_lossy()))?;
            for line in rules.rules().iter().filter_map(worst_case) {
                writeln!(out, "  {line}")?;
            }
            let is_pacing =
                |rule: &&Rule| matches!(&rule.kind, Kind::Limit(limit) if limit.max_wait.is_some());
            for pacing in rules.rules().iter().filter(is_pacing) {
                for note in all().filter_map(|seating| seats_of_waiting_calls(pacing, seating)) {
                    writeln!(out, "  note: {note}")?;
                }
            }
            for note in rules.notes() {
                writeln!(out, "  note: {note}")?;
            }
        }
        out.flush()
    };
    let reported = report(out);
    // A closed pipe must not turn a bad file into exit status 0.
    if checked.iter().any(Result::is_err) {
        checked.iter().filter_map(|rules| rules.as_ref().err()).for_each(warn);
        return Ok(ExitCode::FAILURE);
    }
    if files.len() > 1
        && let Err(error) =
            RuleSet::new(all().cloned()).map_err(Error::from).and_then(|all| open(&all))
    {
        warn(format_args!("note: these files cannot be loaded as one source: {error}"));
    }
    Ok(reported.map(|()| ExitCode::SUCCESS)?)
}
