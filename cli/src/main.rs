//! The `resilience` command.

mod agent;
mod breaker;
mod check;
mod completions;
mod convert;
mod fleet;
mod key;
mod load;
mod os;
mod place;
mod remove;
mod report;
mod rule_files;
mod rules;
mod segment;
mod simulate;
mod stats;
mod table;
mod text;
mod top;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::Parser;

/// Check, simulate, watch and control rate limits, circuit breakers and bulkheads
#[derive(Parser)]
#[command(name = "resilience", version)]
enum Command {
    Check(check::Args),
    Convert(convert::Args),
    Simulate(Box<simulate::Args>),
    Top(top::Args),
    Stats(stats::Args),
    Agent(Box<agent::Args>),
    Load(Box<load::Args>),
    Rules(Box<rules::Args>),
    Breaker(breaker::Args),
    Key(key::Args),
    Remove(remove::Args),
    Completions(completions::Args),
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    // Commands write here and never use `println!`, which panics on a closed pipe.
    let out = &mut BufWriter::new(io::stdout());
    match command {
        Command::Check(args) => return check::run(&args, out),
        Command::Convert(args) => convert::run(&args, out)?,
        Command::Simulate(args) => simulate::run(&args, out)?,
        Command::Top(args) => top::run(&args)?,
        Command::Stats(args) => stats::run(&args, out)?,
        Command::Agent(args) => agent::run(&args)?,
        Command::Load(args) => load::run(&args, out)?,
        Command::Rules(args) => rules::run(&args, out)?,
        Command::Breaker(args) => breaker::run(&args, out)?,
        Command::Key(args) => key::run(&args, out)?,
        Command::Remove(args) => remove::run(&args, out)?,
        Command::Completions(args) => completions::run(&args, out)?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        if text::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        text::warn(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
