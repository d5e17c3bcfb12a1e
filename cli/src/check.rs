//! `resilience check`.

use std::io::Write;
use std::process::ExitCode;

use resilience::rules::{Kind, Origins, Rule, RuleError, Target};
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
    let engine = Engine::new(RuleSet::new(rules.rules().iter().cloned())?)?;
    named_resources(rules).into_iter().try_for_each(|name| engine.guard(name).map(drop))?;
    let all_but_one = rules.rules().split_last().map_or(&[][..], |(_, others)| others);
    engine.load_rules(DEFAULT_SOURCE, &RuleSet::new(all_but_one.iter().cloned())?)
}

fn check(files: &str, rules: RuleSet) -> Result<RuleSet, RuleError> {
    open(&rules).map(|()| rules).map_err(|error| {
        let cause = match error {
            Error::Rules(error) => error.cause,
            other => other.to_string(),
        };
        RuleError::new(files, None, cause)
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

pub fn run(args: &Args, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let (mut files, mut checked) = (Vec::new(), Vec::new());
    for (paths, rules) in RuleSet::from_each(&args.rules.files, args.rules.format.format) {
        let names = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy())).join(", ");
        checked.push(rules.and_then(|rules| check(&names, rules)));
        files.push(names);
    }
    let all = || checked.iter().flatten().flat_map(RuleSet::rules);
    let report = |out: &mut dyn Write| {
        for (file, rules) in files.iter().zip(&checked) {
            let Ok(rules) = rules else { continue };
            let count = counted(rules.rules().len(), "rule");
            writeln!(out, "{}: ok, {count}", printable(file))?;
            for line in rules.rules().iter().filter_map(worst_case) {
                writeln!(out, "  {line}")?;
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
