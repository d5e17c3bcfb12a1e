//! Translates Hystrix's settings, from a properties file or from Spring's YAML.

mod placeholders;
mod profiles;
mod properties;
mod settings;
mod yaml;
mod zuul;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::bounds::{MAX_BUCKETS, MAX_IN_FLIGHT, MIN_SPAN};
use super::document::{Node, Value};
use super::error::{Fault, LINES_PER_FILE, quoted};
use super::format::hystrix_syntax;
use super::model::*;
use super::validate::Checked;
use placeholders::Placeholders;
use settings::*;
use zuul::{SHARED_POOL, Zuul};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Syntax {
    Properties,
    Yaml,
}

/// The documents of the file at `position` among those that are parsed as one.
fn documents_of(
    text: &str,
    syntax: Syntax,
    position: usize,
    notes: &mut Vec<Fault>,
) -> Result<Vec<Vec<Node>>, Fault> {
    let first_line = position.saturating_mul(LINES_PER_FILE);
    let moved = |fault: Fault| Fault { line: fault.line.map(|line| first_line + line), ..fault };
    let mut own_notes = Vec::new();
    let mut documents = match syntax {
        Syntax::Properties => properties::parse(text),
        Syntax::Yaml => yaml::parse(text, &mut own_notes),
    }
    .map_err(moved)?;
    documents.iter_mut().flatten().for_each(|property| property.line += first_line);
    notes.extend(own_notes.into_iter().map(moved));
    Ok(documents)
}

/// The properties that Spring would have from the documents.
fn properties_in_force(
    documents: Vec<Vec<Node>>,
    origins: &[&str],
    notes: &mut Vec<Fault>,
) -> Result<Vec<Node>, Fault> {
    let mut properties = profiles::select(documents, origins, notes)?;
    let mut placeholders = Placeholders::new(properties.iter());
    let fill = |node: &Node| {
        let may_count = is_ours(&node.key) || node.key.contains("ribbon.");
        may_count.then(|| placeholders.fill(node, notes))
    };
    let filled: Vec<_> = properties.iter().map(fill).collect();
    for (property, text) in properties.iter_mut().zip(filled) {
        if let Some(text) = text {
            property.value = Value::Text(text);
        }
    }
    Ok(properties)
}

/// Reads texts, each given with its origin, as one.
pub(super) fn read(texts: &[(&str, &str)], found: &mut Checked) -> Result<(), Fault> {
    let (mut documents, mut syntax) = (Vec::new(), Syntax::Properties);
    for (position, (text, origin)) in texts.iter().enumerate() {
        let own = hystrix_syntax(text, origin);
        documents.extend(documents_of(text, own, position, &mut found.notes)?);
        syntax = if own == Syntax::Yaml { own } else { syntax };
    }
    let origins = Vec::from_iter(texts.iter().map(|(_, origin)| *origin));
    let properties = properties_in_force(documents, &origins, &mut found.notes)?;
    let Sorted { commands, pools, zuul } = settings::sort(&properties, syntax, &mut found.notes)?;
    let services = zuul.iter().flat_map(|zuul| zuul.services.keys());
    let named: BTreeSet<&str> = commands.keys().chain(services).collect();
    let mut import = Import { commands, pools, zuul, found };
    let members = import.pool_members(&named)?;
    for command in &named {
        for kind in import.command_rules(command)? {
            import.add(Rule::new(*command, kind), command)?;
        }
    }
    for (pool, resources) in &members {
        let rule = Rule::new(Target::resources(resources), import.pool(pool)?);
        // The name keeps the pool's permits when a reload changes its members.
        import.add(rule.named(format!("threadpool.{pool}")), pool)?;
    }
    if !import.commands.has(DEFAULT) && !import.pools.has(DEFAULT) && import.zuul.is_none() {
        return Ok(());
    }
    let others = |kind: Kind| {
        Rule::new(Target::pattern(".*"), kind)
            .excepting(named.iter().copied())
            .only_for(Audience::Commands)
    };
    for kind in import.command_rules(DEFAULT)? {
        import.add(others(kind), DEFAULT)?;
    }
    if import.uses_threads(DEFAULT)? {
        let pool = if import.routes_share_a_pool()? { SHARED_POOL } else { DEFAULT };
        let mut rule = others(import.pool(pool)?.into());
        let pooled = members.into_values().flatten();
        rule.except.extend(pooled.filter(|name| !named.contains(name.as_str())));
        import.add(rule, DEFAULT)?;
    }
    Ok(())
}

struct Import<'a> {
    commands: Settings<'a>,
    pools: Settings<'a>,
    zuul: Option<Zuul<'a>>,
    found: &'a mut Checked,
}

/// A size. People write a huge one to mean no bound, so it is lowered to what a bulkhead holds.
fn size(property: &Node) -> Result<u32, Fault> {
    Ok(property.whole::<u32>()?.min(MAX_IN_FLIGHT))
}

fn is_thread(property: &Node) -> Result<bool, Fault> {
    property.word(&[("THREAD", true), ("SEMAPHORE", false)])
}

fn positive_millis(property: &Node) -> Result<Duration, Fault> {
    match property.millis()? {
        Duration::ZERO => Err(property.mismatch("1 or more")),
        duration => Ok(duration),
    }
}

fn percent(property: &Node) -> Result<u32, Fault> {
    match property.whole()? {
        0 => Err(property.fault("of 0 would always trip, even on healthy calls")),
        percent => Ok(percent),
    }
}

impl Import<'_> {
    fn add(&mut self, rule: Rule, key: &str) -> Result<(), Fault> {
        let kind = rule.kind_name();
        self.found.add(rule).map_err(|flaw| Fault {
            line: self.commands.line(key).or(self.pools.line(key)),
            ..Fault::whole(format!("in the {kind} rule for {}, {flaw}", quoted(key)))
        })
    }

    /// Zuul, if it runs this command. One with a `#` is a Feign client's.
    fn zuul_of(&self, command: &str) -> Option<&Zuul<'_>> {
        self.zuul.as_ref().filter(|_| !command.contains('#'))
    }

    /// Zuul, if it runs this command and the command has no such property of its own.
    fn zuul_setting(&self, command: &str, name: &str) -> Option<&Zuul<'_>> {
        let has_own = command != DEFAULT && self.commands.own(command, name).is_some();
        self.zuul_of(command).filter(|_| !has_own)
    }

    fn uses_threads(&self, command: &str) -> Result<bool, Fault> {
        match self.zuul_setting(command, STRATEGY) {
            Some(zuul) => zuul.uses_threads(),
            None => self.commands.value(command, STRATEGY, is_thread, true),
        }
    }

    fn semaphore(&self, command: &str) -> Result<u32, Fault> {
        match self.zuul_setting(command, SEMAPHORE_SIZE) {
            Some(zuul) if !zuul.uses_threads()? => zuul.semaphore(command),
            _ => self.commands.value(command, SEMAPHORE_SIZE, size, 10),
        }
    }

    fn timeout(&self, command: &str) -> Result<Duration, Fault> {
        let built_in = match self.zuul_of(command) {
            Some(zuul) => zuul.timeout(command)?,
            None => Duration::from_secs(1),
        };
        self.commands.value(command, TIMEOUT_MS, positive_millis, built_in)
    }

    fn pool_of(&self, command: &str) -> Result<String, Fault> {
        if let Some(key) = POOL_KEYS.iter().find_map(|name| self.commands.own(command, name)) {
            return filled(key, Node::text);
        }
        let Some(zuul) = self.zuul_of(command) else { return Ok(command.into()) };
        Ok(zuul.pool_prefix()?.map_or_else(|| SHARED_POOL.into(), |prefix| prefix + command))
    }

    fn routes_share_a_pool(&self) -> Result<bool, Fault> {
        let Some(zuul) = &self.zuul else { return Ok(false) };
        Ok(zuul.uses_threads()? && zuul.pool_prefix()?.is_none())
    }

    /// The resources that run in each pool.
    fn pool_members(
        &mut self,
        named: &BTreeSet<&str>,
    ) -> Result<BTreeMap<String, Vec<String>>, Fault> {
        let mut commands = named.clone();
        let is_shared = self.routes_share_a_pool()?;
        if is_shared {
            commands.extend(self.zuul.iter().flat_map(Zuul::routed_services));
            self.found.notes.push(Fault::whole(format!(
                "Zuul runs all routes in the pool {SHARED_POOL}; a service that the file does not \
                 name gets a pool of that size to itself"
            )));
        }
        let mut members = BTreeMap::<String, Vec<String>>::new();
        for command in &commands {
            if self.uses_threads(command)? {
                members.entry(self.pool_of(command)?).or_default().push((*command).into());
            }
        }
        let prefix = self.zuul.as_ref().map(Zuul::pool_prefix).transpose()?.flatten();
        for pool in self.pools.keys() {
            if members.contains_key(pool) || is_shared && pool == SHARED_POOL {
                continue;
            }
            let resource = pool.strip_prefix(prefix.as_deref().unwrap_or_default());
            let is_free = |name: &&str| !is_shared && !name.is_empty() && !commands.contains(name);
            let outcome = match resource.filter(is_free) {
                Some(resource) if self.uses_threads(DEFAULT)? => {
                    members.insert(pool.into(), vec![resource.into()]);
                    if prefix.is_some() {
                        continue;
                    }
                    "so it covers the resource of that name; add others with `hystrix.command.<key>.groupKey`"
                }
                _ => "so it is ignored",
            };
            self.found.notes.push(Fault {
                line: self.pools.line(pool),
                ..Fault::whole(format!("no command runs in the pool {}, {outcome}", quoted(pool)))
            });
        }
        Ok(members)
    }

    /// A command's breaker, timeout and semaphore, as far as it has them.
    fn command_rules(&self, command: &str) -> Result<Vec<Kind>, Fault> {
        let settings = &self.commands;
        let mut kinds = Vec::new();
        if settings.value(command, BREAKER_ENABLED, Node::flag, true)? {
            kinds.push(self.breaker(command)?.into());
        }
        if settings.value(command, TIMEOUT_ENABLED, Node::flag, true)? {
            kinds.push(Timeout::Fixed(self.timeout(command)?).into());
        }
        if !self.uses_threads(command)? {
            kinds.push(Bulkhead::new(self.semaphore(command)?).into());
        }
        Ok(kinds)
    }

    fn breaker(&self, command: &str) -> Result<Breaker, Fault> {
        let settings = &self.commands;
        let percent = settings.value(command, ERROR_PERCENT, percent, 50)?;
        let window =
            settings.value(command, WINDOW_MS, positive_millis, Duration::from_secs(10))?;
        let bucket =
            settings.value(command, BUCKET_MS, positive_millis, Duration::from_millis(500))?;
        let sleep = settings.value(command, SLEEP_MS, Node::millis, Duration::from_secs(5))?;
        // A threshold over 100 is a common way to say "never open".
        let closed = settings.value(command, FORCE_CLOSED, Node::flag, false)? || percent > 100;
        let open = settings.value(command, FORCE_OPEN, Node::flag, false)?;
        let trip = Trip::ErrorRatio(f64::from(percent.min(100)) / 100.0);
        Ok(Breaker {
            min_calls: settings.value(command, VOLUME, Node::whole, 20)?.max(1),
            window: Some(window),
            buckets: (window.as_millis() / bucket.as_millis()).clamp(1, MAX_BUCKETS.into()) as u32,
            force: open.then_some(Forced::Open).or(closed.then_some(Forced::Closed)),
            ..Breaker::new(trip).with_open_for(sleep.max(MIN_SPAN))
        })
    }

    fn pool(&self, pool: &str) -> Result<Bulkhead, Fault> {
        let settings = &self.pools;
        let core = settings.value(pool, CORE_SIZE, size, 10)?;
        let maximum = settings.value(pool, MAXIMUM_SIZE, size, 10)?;
        let capacity = settings.value(pool, QUEUE_SIZE, Node::whole, -1i32)?.max(0).unsigned_abs();
        let threshold = settings.value(pool, QUEUE_THRESHOLD, Node::whole, 5u32)?;
        // Java's pool grows only when its queue is full, which a lower threshold prevents.
        let queue_fills = capacity == 0 || threshold > capacity;
        let grows = settings.value(pool, MAY_GROW, Node::flag, false)? && queue_fills;
        let max = if grows { maximum.max(core) } else { core };
        Ok(Bulkhead::new(max).in_threads(capacity.min(threshold).min(MAX_IN_FLIGHT)))
    }
}
