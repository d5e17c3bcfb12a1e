//! Translates Hystrix `.properties` files.

mod properties;
mod settings;

use std::collections::BTreeMap;
use std::time::Duration;

use super::bounds::{MAX_BUCKETS, MAX_IN_FLIGHT, MIN_SPAN};
use super::document::Node;
use super::error::{Fault, quoted};
use super::model::*;
use super::validate::Checked;
use settings::*;

pub(super) fn read(text: &str, found: &mut Checked) -> Result<(), Fault> {
    let properties = properties::parse(text)?;
    let (commands, pools) = settings::sort(&properties, &mut found.notes)?;
    let mut import = Import { commands, pools, found };
    let named: Vec<&str> = import.commands.keys().collect();
    let members = import.pool_members()?;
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
    if !import.commands.has(DEFAULT) && !import.pools.has(DEFAULT) {
        return Ok(());
    }
    // Hystrix's defaults are for commands, and a server's own requests are not commands.
    let others = |kind: Kind| {
        Rule::new(Target::pattern(".*"), kind).excepting(named.iter().copied()).for_outbound_calls()
    };
    for kind in import.command_rules(DEFAULT)? {
        import.add(others(kind), DEFAULT)?;
    }
    if import.uses_threads(DEFAULT)? {
        let mut rule = others(import.pool(DEFAULT)?.into());
        let pooled = members.into_values().flatten();
        rule.except.extend(pooled.filter(|name| !import.commands.has(name)));
        import.add(rule, DEFAULT)?;
    }
    Ok(())
}

struct Import<'a> {
    commands: Settings<'a>,
    pools: Settings<'a>,
    found: &'a mut Checked,
}

/// A size. People write a huge one to mean no bound, so it is lowered to what a bulkhead holds.
fn size(property: &Node) -> Result<u32, Fault> {
    Ok(property.whole::<u32>()?.min(MAX_IN_FLIGHT))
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
            cause: format!("in the {kind} rule for {}, {flaw}", quoted(key)),
        })
    }

    fn uses_threads(&self, command: &str) -> Result<bool, Fault> {
        let read = |property: &Node| property.word(&[("THREAD", true), ("SEMAPHORE", false)]);
        self.commands.value(command, STRATEGY, read, true)
    }

    /// The resources that run in each pool.
    fn pool_members(&mut self) -> Result<BTreeMap<String, Vec<String>>, Fault> {
        let mut members = BTreeMap::<String, Vec<String>>::new();
        for command in self.commands.keys() {
            if self.uses_threads(command)? {
                let keys = POOL_KEYS.iter().filter_map(|name| self.commands.own(command, name));
                let pool = keys.filter_map(Node::scalar).find(|pool| !pool.is_empty());
                members.entry(pool.unwrap_or(command).into()).or_default().push(command.into());
            }
        }
        for pool in self.pools.keys() {
            if members.contains_key(pool) {
                continue;
            }
            let outcome = if !self.commands.has(pool) && self.uses_threads(DEFAULT)? {
                members.insert(pool.into(), vec![pool.into()]);
                "so it covers the resource of that name; add others with `hystrix.command.<key>.groupKey`"
            } else {
                "so it is ignored"
            };
            self.found.notes.push(Fault {
                line: self.pools.line(pool),
                cause: format!("no command runs in the pool {}, {outcome}", quoted(pool)),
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
            let after =
                settings.value(command, TIMEOUT_MS, positive_millis, Duration::from_secs(1))?;
            kinds.push(Timeout::Fixed(after).into());
        }
        if !self.uses_threads(command)? {
            kinds.push(Bulkhead::new(settings.value(command, SEMAPHORE_SIZE, size, 10)?).into());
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
            window,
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
        Ok(Bulkhead::new(max).in_threads(capacity.min(threshold).min(MAX_IN_FLIGHT - max)))
    }
}
