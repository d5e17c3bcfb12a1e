//! The arguments that name rule files.

use std::collections::HashSet;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use resilience::RuleSet;
use resilience::rules::{Format, RuleError};

use crate::text::warn;

#[derive(clap::Args)]
pub struct FormatArg {
    /// The format of the rule files
    #[arg(long, default_value = "auto", ignore_case = true, value_parser = format_parser())]
    pub format: Format,
}

fn format_parser() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(Format::ALL.map(Format::name)).try_map(|name| name.parse::<Format>())
}

#[derive(clap::Args)]
pub struct RuleFiles {
    /// Rule files: TOML, Sentinel JSON, or Hystrix properties or YAML
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub format: FormatArg,
}

/// Reads files as one set, and reports on standard error what an import ignored or changed.
pub fn read(files: &[PathBuf], format: &FormatArg) -> Result<RuleSet, RuleError> {
    let mut rules = RuleSet::from_files(files, format.format)?;
    rules.take_notes().iter().for_each(|note| warn(format_args!("note: {note}")));
    Ok(rules)
}

impl RuleFiles {
    pub fn read(&self) -> Result<RuleSet, RuleError> {
        read(&self.files, &self.format)
    }
}

/// The resources that rules name, in the order of their first mention.
pub fn named_resources(rules: &RuleSet) -> Vec<&str> {
    let names = rules.rules().iter().flat_map(|rule| rule.target.names());
    let mut seen = HashSet::new();
    names.map(String::as_str).filter(|name| seen.insert(*name)).collect()
}
