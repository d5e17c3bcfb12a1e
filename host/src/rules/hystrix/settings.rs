//! Sorts Hystrix properties by the command or pool that they belong to.

use std::collections::BTreeMap;

use crate::rules::document::Node;
use crate::rules::error::{Fault, nearest, quoted};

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
        self.find(key, name).map_or(Ok(built_in), read)
    }

    /// Files `<key>.<name>`. Gives a note if the property, or one that it replaces, goes unused.
    fn insert(
        &mut self,
        path: &'a str,
        property: &'a Node,
        names: &[&'static str],
    ) -> Option<Fault> {
        let Some((key, name)) = names.iter().find_map(|name| Some((key_of(path, name)?, *name)))
        else {
            return Some(ignored(property, &advice(path, names)));
        };
        let key = if key.eq_ignore_ascii_case(DEFAULT) { DEFAULT } else { key };
        if key == DEFAULT && POOL_KEYS.contains(&name) {
            return Some(ignored(property, "it is only for a named command"));
        }
        let replaced = self.0.entry(key).or_default().insert(name, property)?;
        Some(ignored(replaced, &format!("line {} sets it again", property.line)))
    }
}

/// The `<key>` of `<key>.<name>`. It is found from the end, because a key may hold dots.
fn key_of<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    let (key, tail) = path.split_at_checked(path.len().checked_sub(name.len())?)?;
    key.strip_suffix('.').filter(|_| tail.eq_ignore_ascii_case(name))
}

fn after<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    let (head, rest) = path.split_at_checked(prefix.len())?;
    head.eq_ignore_ascii_case(prefix).then_some(rest)
}

const NO_MEANING: &str = "it has no meaning here";

fn advice(path: &str, names: &[&str]) -> String {
    if WITHOUT_MEANING.split(' ').any(|name| key_of(path, name).is_some()) {
        return NO_MEANING.into();
    }
    let name = path.split_once('.').map_or(path, |(_, name)| name);
    match nearest(name, names) {
        Some(right) => format!("Hystrix has no such property; did you mean `{right}`?"),
        None => "Hystrix has no such property".into(),
    }
}

fn ignored(property: &Node, why: &str) -> Fault {
    Fault::at(property.line, format!("ignored {}: {why}", quoted(&property.key)))
}

/// The settings of commands and of pools. Every other property gets a note.
pub(super) fn sort<'a>(
    properties: &'a [Node],
    notes: &mut Vec<Fault>,
) -> Result<(Settings<'a>, Settings<'a>), Fault> {
    let (mut commands, mut pools) = (Settings::default(), Settings::default());
    let mut any_hystrix = false;
    for property in properties {
        let Some(path) = after(&property.key, "hystrix.") else {
            notes.push(ignored(property, "it does not start with `hystrix.`"));
            continue;
        };
        any_hystrix = true;
        notes.extend(match (after(path, "command."), after(path, "threadpool.")) {
            (Some(path), _) => commands.insert(path, property, &COMMAND_PROPERTIES),
            (_, Some(path)) => pools.insert(path, property, &POOL_PROPERTIES),
            _ => Some(ignored(property, NO_MEANING)),
        });
    }
    if !any_hystrix {
        return Err(Fault::whole("no property starts with `hystrix.`; write [] to mean no rules"));
    }
    Ok((commands, pools))
}
