//! `resilience convert`.

use std::io::Write;

use resilience::rules::to_toml;

use crate::rule_files::RuleFiles;

/// Print rule files of any format as one TOML file
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    rules: RuleFiles,
}

pub fn run(args: &Args, out: &mut impl Write) -> anyhow::Result<()> {
    Ok(out.write_all(to_toml(args.rules.read()?.rules()).as_bytes())?)
}
