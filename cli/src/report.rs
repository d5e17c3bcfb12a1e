//! The tables that `stats` prints and `top` draws.

use std::cmp::Reverse;
use std::time::Duration;

use resilience::{BreakerState, Change, Counter, Engine, Force, ResourceStats, Stats};

use crate::table::Align::{Left, Right};
use crate::table::{Table, duration_cell, or_dash, refusals_cell};
use crate::text::{counted, printable};

const HOT_KEYS_SHOWN: usize = 10;
const EVENTS_SHOWN: usize = 10;

fn state_name(state: BreakerState) -> &'static str {
    match state {
        BreakerState::Closed => "closed",
        BreakerState::HalfOpen => "half-open",
        BreakerState::Open => "open",
    }
}

/// One printable line on the whole engine.
pub fn headline(engine: &Engine, stats: &Stats) -> String {
    let path = engine.segment_path().unwrap_or("".as_ref()).display();
    let mut line = format!(
        "{path}{}: {} attached, {} at version {}",
        if stats.is_segment_deleted { " (deleted)" } else { "" },
        stats.processes,
        counted(stats.rules.len(), "rule"),
        stats.version
    );
    if stats.failed_loads > 0 {
        line += &format!(", {}", counted(stats.failed_loads as usize, "failed load"));
    }
    if stats.resources_refused > 0 {
        line += &format!(", no room for {}", counted(stats.resources_refused as usize, "resource"));
    }
    printable(&line)
}

fn resource_row(now: &ResourceStats, before: Option<&ResourceStats>) -> Vec<String> {
    // Counts that went down belong to a resource that was reclaimed and came back.
    let admitted = |stats: &ResourceStats| stats.counts.get(Counter::Admitted);
    let before = before.filter(|before| admitted(before) <= admitted(now));
    let mut since = now.clone();
    for (count, old) in since.histogram.iter_mut().zip(before.iter().flat_map(|old| *old.histogram))
    {
        *count = count.saturating_sub(old);
    }
    let counted = |counter| {
        now.counts.get(counter).saturating_sub(before.map_or(0, |old| old.counts.get(counter)))
    };
    let breaker = match now.forced {
        Force::Open => Some("forced open"),
        Force::Closed => Some("forced closed"),
        Force::Auto => now.breaker.map(state_name),
    };
    let counts = [now.recent.admitted, now.recent.refused, now.recent.failed];
    let mut row = vec![now.name.clone()];
    row.extend(counts.map(|count| count.to_string()));
    row.push(match now.auto_max() {
        Some(max) => format!("{}/{max}", now.in_flight),
        None => now.in_flight.to_string(),
    });
    row.extend([0.5, 0.99, 0.995].map(|at| or_dash(since.quantile(at).map(duration_cell))));
    row.push(or_dash(breaker.map(str::to_owned)));
    row.push(counted(Counter::Admitted).to_string());
    row.push(refusals_cell(|reason| counted(Counter::refused(reason))));
    row
}

/// A row for each resource. Totals and response times count from `before`, if that is given.
pub fn resources<'a>(
    resources: impl IntoIterator<Item = &'a ResourceStats>,
    before: Option<&Stats>,
) -> Table {
    let earlier = |name: &str| {
        let resources = &before?.resources;
        resources.get(resources.binary_search_by(|old| old.name.as_str().cmp(name)).ok()?)
    };
    let columns = &[
        ("RESOURCE", Left),
        ("PASS/S", Right),
        ("REFUSE/S", Right),
        ("FAIL/S", Right),
        ("ACTIVE", Right),
        ("P50", Right),
        ("P99", Right),
        ("P99.5", Right),
        ("BREAKER", Left),
        ("PASSED", Right),
        ("REFUSED", Left),
    ];
    Table::new(columns, resources.into_iter().map(|now| resource_row(now, earlier(&now.name))))
}

#[derive(clap::Args)]
pub struct KeysArg {
    /// Show hot keys whole, although they may be secrets
    #[arg(long)]
    show_keys: bool,
}

impl KeysArg {
    /// The engine's statistics, as they may be shown.
    pub fn stats(&self, engine: &Engine) -> Result<Stats, resilience::Error> {
        let mut stats = engine.stats()?;
        if !self.show_keys {
            let keys = stats.rules.iter_mut().flat_map(|rule| &mut rule.hot_keys);
            keys.for_each(|(key, _)| *key = shortened(key));
        }
        Ok(stats)
    }
}

/// A third of a key, and at most eight characters. They come from both ends, since the keys of one
/// service often start alike.
fn shortened(key: &str) -> String {
    let letters: Vec<char> = key.chars().collect();
    let shown = (letters.len() / 3).min(8);
    let (start, end) = (&letters[..shown.div_ceil(2)], &letters[letters.len() - shown / 2..]);
    start.iter().chain(&['…']).chain(end).collect()
}

/// The keys that are refused most, over all rules.
pub fn hot_keys(stats: &Stats) -> Table {
    let mut keys: Vec<_> = stats
        .rules
        .iter()
        .flat_map(|rule| rule.hot_keys.iter().map(move |(key, count)| (key, *count, &rule.name)))
        .collect();
    keys.sort_by_key(|(_, count, _)| Reverse(*count));
    let rows = keys.into_iter().take(HOT_KEYS_SHOWN);
    Table::new(
        &[("HOT KEY", Left), ("REFUSED", Right), ("RULE", Left)],
        rows.map(|(key, count, rule)| [key.clone(), count.to_string(), rule.clone()]),
    )
}

/// The latest breaker transitions and reloads, the newest first.
pub fn events(engine: &Engine) -> Table {
    let first = engine.event_count().saturating_sub(EVENTS_SHOWN as u64);
    let events: Vec<_> = engine.events(first).collect();
    let now_ns = engine.now_ns();
    let rows = events.into_iter().rev().map(|event| {
        let age = duration_cell(Duration::from_nanos(now_ns.saturating_sub(event.time_ns)));
        let change = match event.change {
            Change::Breaker { resource, rule, from, to } => {
                let cause =
                    if rule.starts_with("force:") { format!(" ({rule})") } else { String::new() };
                format!("{resource}: {} -> {}{cause}", state_name(from), state_name(to))
            }
            Change::Reload { version } => format!("rules loaded, version {version}"),
        };
        [age, change]
    });
    Table::new(&[("AGO", Right), ("EVENT", Left)], rows)
}

/// What shadow rules would have refused, and the rules that nothing has matched. Not printable.
pub fn rule_remarks(stats: &Stats) -> impl Iterator<Item = String> {
    stats.rules.iter().filter_map(|rule| match rule.shadow_refusals {
        _ if !rule.matched => Some(format!("no call has matched the rule {:?}", rule.name)),
        Some(refusals) => Some(format!(
            "the shadow rule {:?} would have refused {}",
            rule.name,
            counted(refusals as usize, "call")
        )),
        None => None,
    })
}
