//! Sorts Hystrix properties by the command or pool that they belong to.

use std::collections::BTreeMap;

use super::Syntax;
use super::zuul::Zuul;
use crate::rules::document::Node;
use crate::rules::error::{Fault, LINES_PER_FILE, MAX_NOTES, nearest, quoted};

pub(super) const STRATEGY: &str = "execution.isolation.strategy";
pub(super) const TIMEOUT_MS: &str = "execution.isolation.thread.timeoutInMilliseconds";
pub(super) const TIMEOUT_ENABLED: &str = "execution.timeout.enabled";
pub(super) const SEMAPHORE_SIZE: &str = "execution.isolation.semaphore.maxConcurrentRequests";
pub(super) const BREAKER_ENABLED: &str = "circuitBreaker.enabled";
pub(super) const VOLUME: &str = "circuitBreaker.requestVolumeThreshold";
pub(super) const ERROR_PERCENT: &str = "circuitBreaker.errorThresholdPercentage";
pub(super) const SLEEP_MS: &str = "circuitBreaker.sleepWindowInMilliseconds";
pub(super) const FORCE_OPEN: &str = "circuitBreaker.forceOpen";
pub(super) const FORCE_CLOSED: &str = "circuitBreaker.forceClosed";
pub(super) const WINDOW_MS: &str = "metrics.rollingStats.timeInMilliseconds";
pub(super) const BUCKET_MS: &str = "metrics.healthSnapshot.intervalInMilliseconds";
/// What names a command's pool, strongest first. Hystrix takes the last two from code.
pub(super) const POOL_KEYS: [&str; 3] = ["threadPoolKeyOverride", "threadPoolKey", "groupKey"];

pub(super) const CORE_SIZE: &str = "coreSize";
pub(super) const MAXIMUM_SIZE: &str = "maximumSize";
pub(super) const MAY_GROW: &str = "allowMaximumSizeToDivergeFromCoreSize";
pub(super) const QUEUE_SIZE: &str = "maxQueueSize";
pub(super) const QUEUE_THRESHOLD: &str = "queueSizeRejectionThreshold";

const COMMAND_PROPERTIES: [&str; 15] = [
    STRATEGY,
    TIMEOUT_MS,
    TIMEOUT_ENABLED,
    SEMAPHORE_SIZE,
    BREAKER_ENABLED,
    VOLUME,
    ERROR_PERCENT,
    SLEEP_MS,
    FORCE_OPEN,
    FORCE_CLOSED,
    WINDOW_MS,
    BUCKET_MS,
    POOL_KEYS[0],
    POOL_KEYS[1],
    POOL_KEYS[2],
];
const POOL_PROPERTIES: [&str; 5] = [CORE_SIZE, MAXIMUM_SIZE, MAY_GROW, QUEUE_SIZE, QUEUE_THRESHOLD];

/// Hystrix's other properties, separated by spaces. Knowing them tells them from slips.
const WITHOUT_MEANING: &str = "execution.isolation.thread.interruptOnTimeout \
    execution.isolation.thread.interruptOnFutureCancel execution.isolation.thread.interruptOnCancel \
    fallback.enabled fallback.isolation.semaphore.maxConcurrentRequests requestCache.enabled \
    requestLog.enabled metrics.rollingStats.numBuckets metrics.rollingPercentile.enabled \
    metrics.rollingPercentile.timeInMilliseconds metrics.rollingPercentile.numBuckets \
    metrics.rollingPercentile.bucketSize keepAliveTimeMinutes metrics.rollingStats.timeInMilliseconds";

/// The key whose properties apply where a command or pool has none of its own.
pub(super) const DEFAULT: &str = "default";

/// The properties of all commands, or of all pools, by key and name.
#[derive(Default)]
pub(super) struct Settings<'a>(BTreeMap<&'a str, BTreeMap<&'static str, &'a Node>>);

impl<'a> Settings<'a> {
    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// Every key but `default`.
    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.0.keys().copied().filter(|key| *key != DEFAULT)
    }

    /// The first line that sets something for this key.
    pub fn line(&self, key: &str) -> Option<usize> {
        self.0.get(key)?.values().map(|node| node.line).min()
    }

    pub fn own(&self, key: &str, name: &str) -> Option<&'a Node> {
        self.0.get(key)?.get(name).copied()
    }

    /// The key's own property, or else that of `default`.
    fn find(&self, key: &str, name: &str) -> Option<&'a Node> {
        self.own(key, name).or_else(|| self.own(DEFAULT, name))
    }

    /// The value of [`Self::find`], or else Hystrix's built-in one.
    pub fn value<T>(
        &self,
        key: &str,
        name: &str,
        read: impl FnOnce(&Node) -> Result<T, Fault>,
        built_in: T,
    ) -> Result<T, Fault> {
        self.find(key, name).map_or(Ok(built_in), |property| filled(property, read))
    }

    /// Gives the property that it replaces.
    pub fn set(
        &mut self,
        key: &'a str,
        name: &'static str,
        property: &'a Node,
    ) -> Option<&'a Node> {
        self.0.entry(key).or_default().insert(name, property)
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|_, properties| {
            properties.remove(name);
            !properties.is_empty()
        });
    }

    /// Files `<key>.<name>`. Gives a note if the property, or one that it replaces, goes unused.
    fn insert(
        &mut self,
        path: &'a str,
        property: &'a Node,
        names: &[&'static str],
        wants_advice: bool,
    ) -> Option<Fault> {
        let is_empty = property.scalar() == Some("");
        let Some((key, name)) = names.iter().find_map(|name| Some((key_of(path, name)?, *name)))
        else {
            // In YAML, a heading with nothing under it is an empty property.
            return (wants_advice && !is_empty).then(|| unknown(property, path, names));
        };
        if is_empty {
            return Some(ignored(property, "it has no value"));
        }
        let key = if key.eq_ignore_ascii_case(DEFAULT) { DEFAULT } else { key };
        if key == DEFAULT && POOL_KEYS.contains(&name) {
            return Some(ignored(property, "it is only for a named command"));
        }
        let replaced = self.set(key, name, property)?;
        // To replace another file's property is what a profile's file is for.
        (replaced.line / LINES_PER_FILE == property.line / LINES_PER_FILE).then(|| {
            ignored(replaced, &format!("line {} sets it again", property.line % LINES_PER_FILE))
        })
    }
}

/// Reads a property whose placeholders must all have been filled.
pub(super) fn filled<T>(
    property: &Node,
    read: impl FnOnce(&Node) -> Result<T, Fault>,
) -> Result<T, Fault> {
    if !property.scalar().is_some_and(|text| text.contains("${")) {
        return read(property);
    }
    let mut fault = read(property).err().unwrap_or_else(|| property.mismatch("a name"));
    fault.cause += "; set the placeholder's property or variable, or write ${name:default}";
    Err(fault)
}

/// Spring's relaxed names: `coreSize`, `core-size` and `CORE_SIZE` are one.
fn is_same_word(one: &str, other: &str) -> bool {
    let letters = |word| str::bytes(word).filter(|byte| !b"-_".contains(byte));
    let lower = |byte: u8| byte.to_ascii_lowercase();
    letters(one).map(lower).eq(letters(other).map(lower))
}

/// The `<key>` of `<key>.<name>`. It is found from the end, because a key may hold dots.
pub(super) fn key_of<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    name.rsplit('.').try_fold(path, |path, word| {
        path.rsplit_once('.').filter(|(_, last)| is_same_word(last, word)).map(|(rest, _)| rest)
    })
}

/// The `<rest>` of `<prefix>.<rest>`, which is empty for the prefix alone.
pub(super) fn after<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    prefix.split('.').try_fold(path, |path, word| {
        let (first, rest) = path.split_once('.').unwrap_or((path, ""));
        is_same_word(first, word).then_some(rest)
    })
}

/// Whether a property is Hystrix's or Zuul's.
pub(super) fn is_ours(name: &str) -> bool {
    after(name, "hystrix").or_else(|| after(name, "zuul")).is_some()
}

const NO_MEANING: &str = "it has no meaning here";
const NOT_HYSTRIXS: &str = "it does not start with `hystrix.`";

/// The note on a command's or a pool's property that has none of these `names`.
fn unknown(property: &Node, path: &str, names: &[&str]) -> Fault {
    if WITHOUT_MEANING.split(' ').any(|name| key_of(path, name).is_some()) {
        return ignored(property, NO_MEANING);
    }
    let name = path.split_once('.').map_or(path, |(_, name)| name);
    let advice = nearest(name, names).map(|right| format!("; did you mean `{right}`?"));
    ignored(property, &format!("Hystrix has no such property{}", advice.unwrap_or_default())).slip()
}

fn ignored(property: &Node, why: &str) -> Fault {
    Fault::at(property.line, format!("ignored {}: {why}", quoted(&property.key)))
}

/// Whether a property outside `hystrix.` looks meant for it, as a wrong indent or a slip does.
fn is_astray(name: &str) -> bool {
    let is_section = |word| is_same_word(word, "command") || is_same_word(word, "threadpool");
    let mut pairs = name.split('.').zip(name.split('.').skip(1));
    pairs.any(|(word, next)| is_section(next) && nearest(word, &["hystrix"]).is_some())
}

fn is_resilience4j(property: &Node) -> bool {
    after(&property.key, "resilience4j").is_some()
}

/// Why properties with no value for Hystrix or Zuul among them are refused.
fn refusal(properties: &[Node], notes: &[Fault]) -> Fault {
    if let Some(property) = properties.iter().find(|property| is_resilience4j(property)) {
        let cause = "these are resilience4j's settings, which are not supported; write them as \
            [[breaker]], [[retry]], [[bulkhead]], [[limit]] and [[timeout]] rules in TOML";
        return Fault::at(property.line, cause);
    }
    if let Some(empty) = properties.iter().find(|property| is_ours(&property.key)) {
        let cause = format!("{} has no value; write [] to mean no rules", quoted(&empty.key));
        return Fault::at(empty.line, cause);
    }
    let mut cause = "no property starts with `hystrix.`; write [] to mean no rules".to_owned();
    if let Some(note) = notes.iter().find(|note| note.cause.starts_with("ignored")) {
        cause += &format!(". Line {}: {}", note.line.unwrap_or(1) % LINES_PER_FILE, note.cause);
    }
    Fault::whole(cause)
}

pub(super) struct Sorted<'a> {
    pub commands: Settings<'a>,
    pub pools: Settings<'a>,
    /// Present if the file is a Zuul gateway's.
    pub zuul: Option<Zuul<'a>>,
}

/// Sorts properties by what they belong to. Those that go unused get a note, except in YAML, which
/// is a whole application's file, for those that are plainly about something else.
pub(super) fn sort<'a>(
    properties: &'a [Node],
    syntax: Syntax,
    notes: &mut Vec<Fault>,
) -> Result<Sorted<'a>, Fault> {
    let (mut commands, mut pools) = (Settings::default(), Settings::default());
    let is_zuuls = |property: &Node| after(&property.key, "zuul").is_some();
    let mut zuul = properties.iter().any(is_zuuls).then(Zuul::default);
    if !properties.iter().any(|property| is_ours(&property.key) && property.scalar() != Some("")) {
        let astray = properties.iter().find(|property| is_astray(&property.key));
        notes.extend(astray.map(|property| ignored(property, NOT_HYSTRIXS)));
        return Err(refusal(properties, notes));
    }
    for property in properties {
        let (wants_notes, is_empty) = (notes.len() <= MAX_NOTES, property.scalar() == Some(""));
        let note = if let Some(path) = after(&property.key, "hystrix") {
            match (after(path, "command"), after(path, "threadpool")) {
                (Some(path), _) => {
                    commands.insert(path, property, &COMMAND_PROPERTIES, wants_notes)
                }
                (_, Some(path)) => pools.insert(path, property, &POOL_PROPERTIES, wants_notes),
                _ => (!is_empty).then(|| ignored(property, NO_MEANING)),
            }
        } else if !is_empty && zuul.as_mut().is_some_and(|zuul| zuul.take(property)) || !wants_notes
        {
            None
        } else if is_resilience4j(property) {
            Some(ignored(property, "resilience4j's settings are not supported"))
        } else if syntax == Syntax::Properties || is_astray(&property.key) {
            let why = if is_zuuls(property) { NO_MEANING } else { NOT_HYSTRIXS };
            Some(Fault { is_slip: is_astray(&property.key), ..ignored(property, why) })
        } else {
            None
        };
        notes.extend(note.filter(|_| wants_notes));
    }
    if let Some(zuul) = &mut zuul {
        if commands.own(DEFAULT, TIMEOUT_MS).is_some() {
            zuul.forget_timeouts();
        }
        let outranked = [Some(STRATEGY), (!zuul.uses_threads()?).then_some(SEMAPHORE_SIZE)];
        for property in outranked.iter().flatten().filter_map(|name| commands.own(DEFAULT, name)) {
            notes.push(ignored(property, "Zuul's own isolation settings outrank it"));
        }
    }
    Ok(Sorted { commands, pools, zuul })
}
