//! The fleet's rules: one hash, with a field for each source and one that changes with any of them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use resilience::RuleSet;
use resilience::rules::{Format, RuleError, to_toml};

use super::Server;

const KEY: &str = "rules";
const REVISION: &str = "revision";
const SOURCE_PREFIX: &str = "source:";
/// The first line of each source. Change the number when an older agent would misread the rest.
const HEADER: &str = "# resilience rules, format 1\n";

pub fn publish(server: &mut Server, source: &str, rules: &RuleSet) -> anyhow::Result<()> {
    let text = format!("{HEADER}{}", to_toml(rules.rules()));
    // Random, because a counter would repeat itself on a server that lost its data.
    let revision = RandomState::new().hash_one(&text);
    let mut command = redis::cmd("HSET");
    command.arg(server.key(KEY)).arg(format!("{SOURCE_PREFIX}{source}")).arg(text);
    server.request(|connection| command.arg(REVISION).arg(revision).exec(connection))
}

/// `None` if nothing has been published.
pub fn revision(server: &mut Server) -> anyhow::Result<Option<Vec<u8>>> {
    let key = server.key(KEY);
    server.request(|connection| redis::cmd("HGET").arg(key).arg(REVISION).query(connection))
}

/// Each source's name and stored text.
pub fn sources(server: &mut Server) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
    let key = server.key(KEY);
    let fields: BTreeMap<String, Vec<u8>> =
        server.request(|connection| redis::cmd("HGETALL").arg(key).query(connection))?;
    let source =
        |(field, text): (String, _)| Some((field.strip_prefix(SOURCE_PREFIX)?.into(), text));
    Ok(fields.into_iter().filter_map(source).collect())
}

pub fn parse(stored: &[u8]) -> Result<RuleSet, RuleError> {
    match str::from_utf8(stored) {
        Ok(text) if text.starts_with(HEADER) => RuleSet::parse(text, Format::Toml),
        _ => Err(RuleError::new(
            "<text>",
            Some(1),
            format!("this agent reads only rules that start with {:?}", HEADER.trim_end()),
        )),
    }
}
