//! The fleet's rules: one hash, with a field for each source and one that changes with any of them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::UNIX_EPOCH;

use resilience::RuleSet;
use resilience::rules::{Format, RuleError, to_toml};

use super::Server;

const KEY: &str = "rules";
const REVISION: &str = "revision";
const SOURCE_PREFIX: &str = "source:";
/// The first line of each source. Change the number when an older agent would misread the rest.
const HEADER: &str = "# resilience rules, format 1\n";
/// The second line: this, and milliseconds since 1970. Version 0.1.0 does not write it.
const PUBLISHED_AT: &str = "# published at ";
/// The third line of a source that leaves the service's other rules in force.
const ADDS: &str = "# adds to the service's own rules\n";
/// The last line of a source that an agent has put back.
const RESTORED: &str = "# restored\n";
const REPLACE_IF_UNCHANGED: &str = "if (redis.call('HGET', KEYS[1], ARGV[1]) or '') == ARGV[2] then
    redis.call('HSET', KEYS[1], ARGV[1], ARGV[3], ARGV[4], ARGV[5])
end";

/// Random, because a counter would repeat itself on a server that lost its data.
fn new_revision() -> u64 {
    RandomState::new().hash_one(0)
}

/// If the rules `add`, they replace only those of the service's own that are the same rules.
pub fn publish(
    server: &mut Server,
    source: &str,
    rules: &RuleSet,
    add: bool,
) -> anyhow::Result<()> {
    let now_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    let adds = if add { ADDS } else { "" };
    let text = format!("{HEADER}{PUBLISHED_AT}{now_ms}\n{adds}{}", to_toml(rules.rules()));
    let mut command = redis::cmd("HSET");
    command.arg(server.key(KEY)).arg(format!("{SOURCE_PREFIX}{source}")).arg(text);
    server.request(|connection| command.arg(REVISION).arg(new_revision()).exec(connection))
}

/// A source's text as it was published.
pub fn original(stored: &[u8]) -> &[u8] {
    stored.strip_suffix(RESTORED.as_bytes()).unwrap_or(stored)
}

pub fn adds(stored: &[u8]) -> bool {
    stored.split_inclusive(|byte| *byte == b'\n').nth(2) == Some(ADDS.as_bytes())
}

fn published_ms(stored: &[u8]) -> Option<u64> {
    str::from_utf8(stored).ok()?.lines().nth(1)?.strip_prefix(PUBLISHED_AT)?.parse().ok()
}

/// Puts an agent's `copy` of a source back if the server has lost it, or has an older copy from an
/// agent that missed a change. False if there is no need.
pub fn restore(
    server: &mut Server,
    source: &str,
    copy: &[u8],
    stored: Option<&[u8]>,
) -> anyhow::Result<bool> {
    let is_needed = stored.is_none_or(|stored| {
        original(stored) != stored && published_ms(stored) < published_ms(copy)
    });
    if is_needed {
        let mut command = redis::cmd("EVAL");
        command.arg(REPLACE_IF_UNCHANGED).arg(1).arg(server.key(KEY));
        command.arg(format!("{SOURCE_PREFIX}{source}")).arg(stored.unwrap_or_default());
        command.arg([copy, RESTORED.as_bytes()].concat()).arg(REVISION).arg(new_revision());
        server.request(|connection| command.exec(connection))?;
    }
    Ok(is_needed)
}

/// `None` if nothing has been published.
pub fn revision(server: &mut Server) -> anyhow::Result<Option<Vec<u8>>> {
    let key = server.key(KEY);
    server.request(|connection| redis::cmd("HGET").arg(key).arg(REVISION).query(connection))
}

/// Each source's name and stored text.
pub fn sources(server: &mut Server) -> anyhow::Result<BTreeMap<String, Vec<u8>>> {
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
