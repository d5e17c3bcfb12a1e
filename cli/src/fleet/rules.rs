//! The fleet's rules: one hash, with a field for each source and one that changes with any of them.
//!
//! Each text is dated by the server's clock, so an agent can tell a new one from an old one that has
//! come back with a snapshot. The marks are comments, which agents of 0.1.0 pass over.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use resilience::rules::{Format, RuleError, to_toml};
use resilience::{Overridden, RuleSet};

use super::Server;

const KEY: &str = "rules";
const REVISION: &str = "revision";
const SOURCE_PREFIX: &str = "source:";
/// The first line of each source. Change the number when an older agent would misread the rest.
const HEADER: &str = "# resilience rules, format 1\n";
/// The third line of a source that leaves the service's other rules in force.
const ADDS: &str = "# adds to the service's own rules\n";
/// The second line: this, and milliseconds since 1970. Version 0.1.0 does not write it.
const PUBLISHED_AT: &str = "# published at ";
/// After the text: this, and the digests of the service's rules that it overrides. Being one value,
/// the two are replaced, lost and put back together.
const OVERRIDES: &str = "\n# overrides ";
/// Last, in a source that an agent has put back: this, and when it was published.
const RESTORED_AS_OF: &str = "\n# restored as of ";
const FETCH: &str = "return { redis.call('TIME'), redis.call('HGETALL', KEYS[1]) }";
const REPLACE_IF_UNCHANGED: &str = "if (redis.call('HGET', KEYS[1], ARGV[1]) or '') == ARGV[2] then
    redis.call('HSET', KEYS[1], ARGV[1], ARGV[3], ARGV[4], ARGV[5])
end";

/// One source as the server has it.
pub struct Stored {
    value: Vec<u8>,
    text_len: usize,
    pub overridden: Option<Overridden>,
    restored_ms: Option<u64>,
}

/// Takes the last line off `text`, if it is `mark` and something that `read` accepts.
fn take_mark<T>(text: &mut &[u8], mark: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
    let (rest, line) = str::from_utf8(text).ok()?.rsplit_once(mark)?;
    read(line).inspect(|_| *text = rest.as_bytes())
}

impl Stored {
    fn new(value: Vec<u8>) -> Self {
        let mut text = &value[..];
        let restored_ms = take_mark(&mut text, RESTORED_AS_OF, |date| date.parse().ok());
        let overridden = take_mark(&mut text, OVERRIDES, |digests| {
            digests.split(' ').map(|digest| u64::from_str_radix(digest, 16).ok()).collect()
        });
        Self { text_len: text.len(), value, overridden, restored_ms }
    }

    /// The text as it was published.
    pub fn text(&self) -> &[u8] {
        &self.value[..self.text_len]
    }

    pub fn published_ms(&self) -> Option<u64> {
        self.restored_ms.or_else(|| date_ms(&self.value))
    }
}

fn marked(text: &[u8], overridden: Option<&Overridden>, restored_ms: Option<u64>) -> Vec<u8> {
    let overrides = overridden.map(|digests| {
        let digests = Vec::from_iter(digests.iter().map(|digest| format!("{digest:x}")));
        format!("{OVERRIDES}{}", digests.join(" "))
    });
    let restored = restored_ms.map(|ms| format!("{RESTORED_AS_OF}{ms}"));
    [text, String::from_iter(overrides.into_iter().chain(restored)).as_bytes()].concat()
}

/// All that the server had at one moment.
pub struct Fetched {
    pub now_ms: u64,
    pub revision: Option<Vec<u8>>,
    pub sources: BTreeMap<String, Stored>,
}

/// Random, because a counter would repeat itself on a server that lost its data.
fn new_revision() -> u64 {
    RandomState::new().hash_one(0)
}

/// `None` if nothing has been published.
pub fn revision(server: &mut Server) -> anyhow::Result<Option<Vec<u8>>> {
    let key = server.key(KEY);
    server.request(|connection| redis::cmd("HGET").arg(key).arg(REVISION).query(connection))
}

pub fn fetch(server: &mut Server) -> anyhow::Result<Fetched> {
    let key = server.key(KEY);
    let ((seconds, microseconds), mut fields): ((u64, u64), BTreeMap<String, Vec<u8>>) =
        server.request(|it| redis::cmd("EVAL").arg(FETCH).arg(1).arg(key).query(it))?;
    let source = |(field, text): (String, _)| {
        Some((field.strip_prefix(SOURCE_PREFIX)?.into(), Stored::new(text)))
    };
    Ok(Fetched {
        now_ms: seconds * 1000 + microseconds / 1000,
        revision: fields.remove(REVISION),
        sources: fields.into_iter().filter_map(source).collect(),
    })
}

/// If the rules `add`, they replace only those of the service's own that are the same rules.
pub fn publish(
    server: &mut Server,
    source: &str,
    rules: &RuleSet,
    add: bool,
) -> anyhow::Result<()> {
    let Fetched { now_ms, sources, .. } = fetch(server)?;
    // The server's clock may have gone back since the last text.
    let last_ms = sources.get(source).and_then(Stored::published_ms).unwrap_or(0);
    let (date, adds) = (now_ms.max(last_ms.saturating_add(1)), if add { ADDS } else { "" });
    let text = format!("{HEADER}{PUBLISHED_AT}{date}\n{adds}{}", to_toml(rules.rules()));
    let mut command = redis::cmd("HSET");
    command.arg(server.key(KEY)).arg(format!("{SOURCE_PREFIX}{source}")).arg(text);
    server.request(|connection| command.arg(REVISION).arg(new_revision()).exec(connection))
}

/// Does nothing if what is `stored` has changed meanwhile.
fn replace(
    server: &mut Server,
    source: &str,
    stored: Option<&Stored>,
    value: &[u8],
) -> anyhow::Result<()> {
    let mut command = redis::cmd("EVAL");
    command.arg(REPLACE_IF_UNCHANGED).arg(1).arg(server.key(KEY));
    command.arg(format!("{SOURCE_PREFIX}{source}")).arg(stored.map_or(&[][..], |it| &it.value));
    command.arg(value).arg(REVISION).arg(new_revision());
    server.request(|connection| command.exec(connection))
}

/// Puts a `text` back in place of what is `stored`, unless that has changed meanwhile.
pub fn restore(
    server: &mut Server,
    source: &str,
    (text, overridden, published_ms): (&[u8], Option<&Overridden>, u64),
    stored: Option<&Stored>,
) -> anyhow::Result<()> {
    replace(server, source, stored, &marked(text, overridden, Some(published_ms)))
}

/// Records what the text that is `stored` overrides, unless that has changed meanwhile.
pub fn record(
    server: &mut Server,
    source: &str,
    stored: &Stored,
    overridden: &Overridden,
) -> anyhow::Result<()> {
    let value = marked(stored.text(), Some(overridden), stored.restored_ms);
    replace(server, source, Some(stored), &value)
}

pub fn date_ms(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.lines().nth(1)?.strip_prefix(PUBLISHED_AT)?.parse().ok()
}

pub fn adds(text: &[u8]) -> bool {
    text.split_inclusive(|byte| *byte == b'\n').nth(2) == Some(ADDS.as_bytes())
}

pub fn parse(text: &[u8]) -> Result<RuleSet, RuleError> {
    match str::from_utf8(text) {
        Ok(text) if text.starts_with(HEADER) => RuleSet::parse(text, Format::Toml),
        _ => Err(RuleError::new(
            "<text>",
            Some(1),
            format!("this agent reads only rules that start with {:?}", HEADER.trim_end()),
        )),
    }
}
