//! Reads this library's TOML.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use toml::de::{DeTable, DeValue};

use super::document::{Lines, Node, Value};
use super::error::{Fault, nearest, quoted, unknown};
use super::model::*;
use super::units::parse_duration;
use super::validate::{BUCKETS_NEED_A_WINDOW, Checked, RUNS_HAVE_NO_WINDOW};

type Reader = fn(&Node) -> Result<Kind, Fault>;

// Each constant is a list of keys, separated by spaces.
const COMMON: &str = "name message shadow";
const TARGET: &str = "resource resources pattern except outbound_only commands_only";
const SCOPE: &str = "per key_index overrides origin other_origins entrance related";
const LIMIT: &str = "rate burst max_wait warm_up cold_factor buckets cluster local_rate";
const TRIPS: &str = "error_ratio error_count consecutive_errors slow_ratio";
const BREAKER: &str =
    "slow_after strict min_calls window buckets open_for probes probe_timeout force";
const RETRY: &str = "attempts backoff max_backoff jitter budget min_retries";
const SYSTEM: &str = "max_rate max_in_flight at_most max_avg_time max_cpu max_load";

const KINDS: [(&str, &[&str], Reader); 8] = [
    ("limit", &[TARGET, LIMIT, SCOPE, COMMON], limit),
    ("bulkhead", &[TARGET, "max at_most isolation queue max_wait", SCOPE, COMMON], bulkhead),
    ("breaker", &[TARGET, TRIPS, BREAKER, COMMON], breaker),
    ("timeout", &[TARGET, "after min max", COMMON], timeout),
    ("retry", &[TARGET, RETRY, COMMON], retry),
    ("access", &[TARGET, "allow deny", COMMON], access),
    ("system", &[SYSTEM, COMMON], system),
    ("throttle", &[TARGET, "max_pause per key_index origin entrance", COMMON], throttle),
];

pub(super) fn read(text: &str, found: &mut Checked) -> Result<(), Fault> {
    super::size::check_toml(text)?;
    let lines = Lines::new(text);
    let root = DeTable::parse(text).map_err(|error| {
        let line = error.span().map(|span| lines.of(span.start));
        let mut cause = format!("not valid TOML: {}", error.message());
        // Quoting the line shows a character that an editor hides, such as a no-break space.
        if let Some(source) = line.and_then(|line| text.lines().nth(line - 1)) {
            cause += &format!(", in {}", quoted(source));
        }
        Fault { line, ..Fault::whole(cause) }
    })?;
    let sections = fields(root.into_inner(), &lines);
    let mut tables = Vec::new();
    for section in &sections {
        let Some(kind) = KINDS.iter().find(|kind| kind.0 == &*section.key) else {
            let cause = unknown("kind of rule", &section.key, &KINDS.map(|kind| kind.0));
            return Err(Fault::at(section.line, cause));
        };
        tables.extend(section.items().iter().map(|table| (table, kind)));
    }
    tables.sort_by_key(|(table, _)| table.line);
    let mut taken = HashSet::new();
    for (table, (_, keys, read_kind)) in tables {
        only_keys(table, keys)?;
        let rule = rule(table, *read_kind)?;
        found
            .notes
            .extend(outranked(&rule, &mut taken).map(|note| Fault::at(table.line, note).slip()));
        found.add(rule).map_err(|flaw| {
            Fault::at(table.get(flaw.key).unwrap_or(table).line, flaw.to_string())
        })?;
        found.notes.extend(table.fields().iter().filter_map(likely_slip));
    }
    Ok(())
}

/// A note on a timeout or retry rule whose resources are all `taken` by earlier ones of its kind.
fn outranked(rule: &Rule, taken: &mut HashSet<(&'static str, String)>) -> Option<String> {
    matches!(rule.kind, Kind::Timeout(_) | Kind::Retry(_)).then_some(())?;
    let kind = rule.kind_name();
    let claims = Vec::from_iter(rule.target.names().iter().map(|name| (kind, name.clone())));
    let is_outranked = !claims.is_empty() && claims.iter().all(|claim| taken.contains(claim));
    taken.extend(claims.into_iter().filter(|_| rule.audience == Audience::All));
    is_outranked.then(|| format!("this {kind} rule never applies: a resource has only its first"))
}

/// A note on a value that is valid, and seldom means what its writer thinks.
fn likely_slip(field: &Node) -> Option<Fault> {
    let text = field.text().ok()?;
    let ends_in_m =
        text.trim_end().strip_suffix('M').is_some_and(|it| !it.ends_with(char::is_alphabetic));
    let advice = match &*field.key {
        "pattern" if text.contains("/*") => {
            "is a regular expression, in which `/*` means any number of slashes; for any text after a slash, write `/.*`"
        }
        "rate" | "local_rate" | "max_rate" if ends_in_m => {
            "is counted in minutes; write `min` or `month`"
        }
        _ => return None,
    };
    Some(field.fault(format!("= {} {advice}", quoted(&text))).slip())
}

fn fields(table: DeTable<'_>, lines: &Lines) -> Vec<Node> {
    let mut entries: Vec<_> = table.into_iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let convert = |(key, value): (toml::Spanned<toml::de::DeString<'_>>, _)| {
        node(Rc::from(&**key.get_ref()), value, lines)
    };
    entries.into_iter().map(convert).collect()
}

fn node(key: Rc<str>, value: toml::Spanned<DeValue<'_>>, lines: &Lines) -> Node {
    let line = lines.of(value.span().start);
    let value = match value.into_inner() {
        DeValue::String(text) => Value::Text(text.into_owned()),
        DeValue::Integer(digits) => {
            let number = i128::from_str_radix(digits.as_str(), digits.radix());
            Value::Number(number.map_or_else(|_| digits.to_string(), |n| n.to_string()))
        }
        DeValue::Float(digits) => Value::Number(digits.as_str().into()),
        DeValue::Boolean(flag) => Value::Bool(flag),
        DeValue::Datetime(date) => Value::Text(date.to_string()),
        DeValue::Array(items) => {
            Value::List(items.into_iter().map(|item| node(key.clone(), item, lines)).collect())
        }
        DeValue::Table(table) => Value::Table(fields(table, lines)),
    };
    Node { key, line, value }
}

fn only_keys(table: &Node, lists: &[&str]) -> Result<(), Fault> {
    let known = || lists.iter().flat_map(|list| list.split(' '));
    match table.table()?.iter().find(|field| known().all(|key| key != &*field.key)) {
        Some(field) => {
            let mut cause = unknown("key", &field.key, &known().collect::<Vec<_>>());
            if field.key.contains("tries") && known().any(|key| key == "attempts") {
                let key = quoted(&field.key);
                cause = format!(
                    "unknown key {key}; `attempts` is the number of tries, the first included"
                );
            }
            Err(Fault::at(field.line, cause))
        }
        None => Ok(()),
    }
}

/// The one of `keys` that the table has, if it has any.
fn one_of<'a>(table: &'a Node, keys: &str) -> Result<Option<&'a Node>, Fault> {
    let listed = |field: &&Node| keys.split(' ').any(|key| key == &*field.key);
    let mut present = table.fields().iter().filter(listed);
    match (present.next(), present.next()) {
        (Some(first), Some(second)) => Err(second.fault(format!("cannot go with `{}`", first.key))),
        (first, _) => Ok(first),
    }
}

/// Refuses keys that would have no effect.
fn reject(table: &Node, keys: &str, problem: &str) -> Result<(), Fault> {
    let present = keys.split(' ').find_map(|key| table.get(key));
    present.map_or(Ok(()), |field| Err(field.fault(problem)))
}

fn duration(node: &Node) -> Result<Duration, Fault> {
    parse_duration(&node.text()?).map_err(|error| node.fault(format!("= {error}")))
}

fn rate(node: &Node) -> Result<Rate, Fault> {
    node.text()?.parse().map_err(|error| node.fault(format!("= {error}")))
}

fn rule(table: &Node, read_kind: Reader) -> Result<Rule, Fault> {
    let target = match one_of(table, "resource resources pattern")? {
        Some(field) if &*field.key == "pattern" => Target::Pattern(field.text()?),
        Some(field) if &*field.key == "resource" => field.text()?.into(),
        Some(field) => Target::Resources(field.texts()?),
        None => Target::Inbound,
    };
    Ok(Rule {
        target,
        except: table.or("except", Node::texts, Vec::new())?,
        name: table.optional("name", Node::text)?,
        message: table.optional("message", Node::text)?,
        shadow: table.or("shadow", Node::flag, false)?,
        audience: audience(table)?,
        kind: read_kind(table)?,
    })
}

fn audience(table: &Node) -> Result<Audience, Fault> {
    let is_set = |key| table.or(key, Node::flag, false);
    Ok(match (is_set("outbound_only")?, is_set("commands_only")?) {
        (_, true) => Audience::Commands,
        (true, false) => Audience::Outbound,
        (false, false) => Audience::All,
    })
}

fn scope(table: &Node) -> Result<Scope, Fault> {
    let by_key = Per::Key(table.or("key_index", Node::whole, 0)?);
    let per =
        table.optional("per", |node| node.word(&[("key", by_key), ("origin", Per::Origin)]))?;
    if per != Some(by_key) {
        reject(table, "key_index", "needs `per = \"key\"`")?;
    }
    let origins = if table.or("other_origins", Node::flag, false)? {
        reject(table, "origin", "cannot go with `other_origins`")?;
        Origins::Others
    } else {
        table.optional("origin", Node::text)?.map_or(Origins::All, Origins::Only)
    };
    Ok(Scope {
        per,
        origins,
        entrance: table.optional("entrance", Node::text)?,
        related: table.optional("related", Node::text)?,
    })
}

fn overrides<T>(table: &Node, read: fn(&Node) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
    let read = |node: &Node| {
        // TOML makes a table of `example.com = 5`.
        let inner = node.table().ok().and_then(<[Node]>::first);
        match inner.filter(|inner| nearest(&inner.key, &["rate", "burst"]).is_none()) {
            Some(inner) => read(node).map_err(|fault| {
                let name = quoted(&format!("{}.{}", node.key, inner.key));
                let cause = format!(
                    "{}; if {name} is or begins a key, put that key in quotes",
                    fault.cause
                );
                Fault { cause, ..fault }
            }),
            None => read(node),
        }
    };
    table.or("overrides", Node::table, &[])?.iter().map(read).collect()
}

fn rate_override(node: &Node) -> Result<Override, Fault> {
    let key = node.key.to_string();
    if node.table().is_err() {
        return Ok(Override { key, rate: rate(node)?, burst: None });
    }
    only_keys(node, &["rate burst"])?;
    Ok(Override {
        key,
        rate: node.required("rate", rate)?,
        burst: node.optional("burst", Node::whole)?,
    })
}

fn limit(table: &Node) -> Result<Kind, Fault> {
    let cold_factor = table.or("cold_factor", Node::whole, WarmUp::DEFAULT_COLD_FACTOR)?;
    let warm_up = table.optional("warm_up", duration)?;
    let limit = Limit {
        rate: table.required("rate", rate)?,
        burst: table.optional("burst", Node::whole)?,
        max_wait: table.optional("max_wait", duration)?,
        warm_up: warm_up.map(|period| WarmUp { period, cold_factor }),
        buckets: table.or("buckets", Node::whole, Limit::DEFAULT_BUCKETS)?,
        scope: scope(table)?,
        overrides: overrides(table, rate_override)?,
        cluster: table.or("cluster", Node::flag, false)?,
        local_rate: table.optional("local_rate", rate)?,
    };
    if warm_up.is_none() {
        reject(table, "cold_factor", "needs `warm_up`")?;
    }
    if !limit.is_whole_window() {
        reject(table, "buckets", BUCKETS_NEED_A_WINDOW)?;
    }
    Ok(limit.into())
}

/// The calls that `key` allows in flight, if that is bounded, and whether it says `"auto"`.
fn seats(table: &Node, key: &str) -> Result<(Option<u32>, bool), Fault> {
    let word = table.get(key).filter(|node| matches!(node.value, Value::Text(_)));
    if word.is_some_and(|node| node.word(&[("auto", ())]).is_ok()) {
        return Ok((table.optional("at_most", Node::whole)?, true));
    }
    if let Some(node) = word.filter(|node| node.number().is_err()) {
        return Err(node.mismatch("a whole number or \"auto\""));
    }
    reject(table, "at_most", &format!("needs `{key} = \"auto\"`"))?;
    Ok((table.optional(key, Node::whole)?, false))
}

fn bulkhead(table: &Node) -> Result<Kind, Fault> {
    table.required("max", Ok)?;
    let (max, auto) = seats(table, "max")?;
    let max_wait = table.optional("max_wait", duration)?;
    let queue = table.or("queue", Node::whole, 0)?;
    if queue == 0 && max_wait.is_some() {
        reject(table, "queue", "of 0 lets no call wait, so `max_wait` would have no effect")?;
    }
    let choices = [("semaphore", Isolation::Semaphore), ("thread", Isolation::Thread)];
    let isolation = table.or("isolation", |node| node.word(&choices), Isolation::Semaphore)?;
    Ok(Kind::Bulkhead(Bulkhead {
        max: max.unwrap_or(Bulkhead::auto().max),
        auto,
        scope: scope(table)?,
        overrides: overrides(table, |node| Ok((node.key.to_string(), node.whole()?)))?,
        isolation,
        queue,
        max_wait,
    }))
}

fn trip(table: &Node, field: &Node) -> Result<Trip, Fault> {
    Ok(match &*field.key {
        "error_ratio" => Trip::ErrorRatio(field.number()?),
        "error_count" => Trip::ErrorCount(field.whole()?),
        "slow_ratio" => Trip::SlowRatio {
            ratio: field.number()?,
            slow_after: table.required("slow_after", duration)?,
        },
        _ => {
            reject(table, "min_calls window buckets", RUNS_HAVE_NO_WINDOW)?;
            Trip::ConsecutiveErrors(field.whole()?)
        }
    })
}

fn breaker(table: &Node) -> Result<Kind, Fault> {
    let states = [("open", Forced::Open), ("closed", Forced::Closed)];
    let force = table.optional("force", |node| node.word(&states))?;
    if table.get("slow_ratio").is_none() {
        reject(table, "slow_after", "needs `slow_ratio`")?;
    }
    let default = match (one_of(table, TRIPS)?, force) {
        (Some(field), _) => Breaker::new(trip(table, field)?),
        (None, Some(state)) => Breaker::forced(state),
        (None, None) => {
            let trips = TRIPS.replace(' ', "`, `");
            return Err(table.fault(format!("needs one of `{trips}`, or `force`")));
        }
    };
    let open_for = table.or("open_for", duration, default.open_for)?;
    let default = default.with_open_for(open_for);
    Ok(Kind::Breaker(Breaker {
        strict: table.or("strict", Node::flag, default.strict)?,
        min_calls: table.or("min_calls", Node::whole, default.min_calls)?,
        window: table.optional("window", duration)?,
        buckets: table.or("buckets", Node::whole, default.buckets)?,
        probes: table.or("probes", Node::whole, default.probes)?,
        probe_timeout: table.or("probe_timeout", duration, default.probe_timeout)?,
        force,
        ..default
    }))
}

fn timeout(table: &Node) -> Result<Kind, Fault> {
    let after = table.required("after", Ok)?;
    let text = after.text()?;
    let Some(percent) =
        text.trim().strip_prefix(['p', 'P']).filter(|rest| !rest.ends_with(char::is_alphabetic))
    else {
        reject(table, "min max", "is only for a quantile, such as `after = \"p99\"`")?;
        return Ok(Timeout::Fixed(duration(after)?).into());
    };
    // Moving the decimal point in the text gives the nearest float; a division would not.
    let quantile = format!("{percent}e-2").parse().map_err(|_| {
        after.fault(format!("= {} is not a quantile such as \"p99.5\"", quoted(&text)))
    })?;
    Ok(Kind::Timeout(Timeout::Quantile {
        quantile,
        min: table.required("min", duration)?,
        max: table.required("max", duration)?,
    }))
}

fn retry(table: &Node) -> Result<Kind, Fault> {
    let backoff = table.optional("backoff", duration)?;
    let default = backoff.map_or_else(Retry::default, Retry::from_backoff);
    Ok(Kind::Retry(Retry {
        attempts: table.or("attempts", Node::whole, default.attempts)?,
        backoff: default.backoff,
        max_backoff: table.optional("max_backoff", duration)?,
        jitter: table.or("jitter", Node::flag, default.jitter)?,
        budget: table.or("budget", Node::number, default.budget)?,
        min_retries: table.or("min_retries", Node::whole, default.min_retries)?,
    }))
}

fn access(table: &Node) -> Result<Kind, Fault> {
    match one_of(table, "allow deny")? {
        Some(field) if &*field.key == "allow" => Ok(Access::Allow(field.texts()?).into()),
        Some(field) => Ok(Access::Deny(field.texts()?).into()),
        None => Err(table.fault("needs `allow` or `deny`")),
    }
}

fn throttle(table: &Node) -> Result<Kind, Fault> {
    Ok(Kind::Throttle(Throttle {
        scope: scope(table)?,
        max_pause: table.or("max_pause", duration, Throttle::default().max_pause)?,
    }))
}

fn system(table: &Node) -> Result<Kind, Fault> {
    let (max_in_flight, auto) = seats(table, "max_in_flight")?;
    Ok(Kind::System(System {
        max_rate: table.optional("max_rate", rate)?,
        max_in_flight,
        auto,
        max_avg_time: table.optional("max_avg_time", duration)?,
        max_cpu: table.optional("max_cpu", Node::number)?,
        max_load: table.optional("max_load", Node::number)?,
    }))
}
