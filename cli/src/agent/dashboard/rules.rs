//! The dashboard's rules. Each kind is a source of its own.
//!
//! An edit sends back a whole list as the dashboard understood it. So it is shown only a list that
//! reads back to exactly the rules in force.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use resilience::rules::Format;
use resilience::{Engine, RuleSet};
use serde_json::{Map, Value, json};

use super::rule_json;

/// Begins the name of a row that is no rule, but tells of a refused edit.
const NOTICE: &str = "YOUR CHANGE WAS NOT SAVED: ";
const NOTICE_LIFE: Duration = Duration::from_secs(60);

fn source(kind: Format) -> String {
    format!("dashboard-{kind}")
}

#[derive(Default)]
pub struct Rules {
    /// The lists as they were sent, which have fields that the engine has no use for.
    sent: HashMap<Format, Vec<Map<String, Value>>>,
    notices: HashMap<Format, (Instant, String)>,
}

impl Rules {
    /// The list as it was sent, or after a restart one that means the same.
    fn exact_list(&self, engine: &Engine, kind: Format) -> anyhow::Result<Vec<Value>> {
        let rules = engine.rules(Some(&source(kind)))?;
        let described: Option<Vec<_>> =
            rules.iter().map(|rule| rule_json::describe(rule, kind)).collect();
        let complete = |list: &Vec<Map<String, Value>>| -> Vec<Value> {
            list.iter().map(|fields| rule_json::complete(fields, kind)).collect()
        };
        let is_exact = |list: &Vec<Value>| {
            RuleSet::parse(&Value::from(&list[..]).to_string(), kind)
                .is_ok_and(|read| read.rules() == rules)
        };
        self.sent
            .get(&kind)
            .into_iter()
            .chain(&described)
            .map(complete)
            .find(is_exact)
            .with_context(|| {
                format!(
                    "the source {} holds rules that the dashboard cannot express; load them as \
                 another source, and [] as this one",
                    source(kind)
                )
            })
    }

    pub fn list(&self, engine: &Engine, kind: Format) -> anyhow::Result<String> {
        let list = self.exact_list(engine, kind)?;
        let list = if kind == Format::System { rule_json::one_for_each_bound(&list) } else { list };
        let notice = self.notices.get(&kind).filter(|(at, _)| at.elapsed() < NOTICE_LIFE);
        let notice = notice.map(|(_, name)| {
            rule_json::complete(&Map::from_iter([("resource".into(), json!(name))]), kind)
        });
        Ok(Value::from_iter(notice.into_iter().chain(list)).to_string())
    }

    /// These two pages ignore a refusal, and then fetch the list again. So the list tells of it.
    pub fn note_refusal(&mut self, kind: Format, error: &anyhow::Error) {
        if [Format::Degrade, Format::Authority].contains(&kind) {
            self.notices.insert(kind, (Instant::now(), format!("{NOTICE}{error:#}")));
        }
    }

    pub fn replace(
        &mut self,
        engine: &Engine,
        kind: Format,
        data: &str,
    ) -> anyhow::Result<RuleSet> {
        self.exact_list(engine, kind)?;
        let mut sent: Vec<Map<String, Value>> =
            serde_json::from_str(data).context("`data` must be a JSON list of rules")?;
        let is_notice = |name: &Value| name.as_str().is_some_and(|name| name.starts_with(NOTICE));
        sent.retain(|rule| !rule.get("resource").is_some_and(is_notice));
        // The import trims names, and the list must show those that are in force.
        for (field, value) in sent.iter_mut().flatten() {
            if let ("resource" | "refResource" | "limitApp", Value::String(name)) =
                (&**field, value)
            {
                *name = name.trim().into();
            }
        }
        let rules = RuleSet::parse(&serde_json::to_string(&sent)?, kind)
            .map_err(|error| anyhow!(error.cause))?;
        ensure!(
            sent.iter().all(|rule| rule.get("regex").is_none_or(|flag| flag != true)),
            "the dashboard would turn `regex` off at its next edit; load such rules from a file"
        );
        engine.load_rules(&source(kind), &rules)?;
        self.sent.insert(kind, sent);
        self.notices.remove(&kind);
        Ok(rules)
    }
}
