//! The dashboard's rules. Each kind is a source of its own.
//!
//! An edit sends back a whole list as the dashboard understood it. So it is shown only a list that
//! reads back to exactly the rules in force.

use std::collections::HashMap;

use anyhow::{Context, anyhow, ensure};
use resilience::rules::Format;
use resilience::{Engine, RuleSet};
use serde_json::{Map, Value};

use super::rule_json;

fn source(kind: Format) -> String {
    format!("dashboard-{kind}")
}

/// The lists as they were sent, which have fields that the engine has no use for.
#[derive(Default)]
pub struct Rules(HashMap<Format, Vec<Map<String, Value>>>);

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
        self.0.get(&kind).into_iter().chain(&described).map(complete).find(is_exact).with_context(
            || {
                format!(
                    "the source {} holds rules that the dashboard cannot express; load them as \
                 another source, and [] as this one",
                    source(kind)
                )
            },
        )
    }

    pub fn list(&self, engine: &Engine, kind: Format) -> anyhow::Result<String> {
        let list = self.exact_list(engine, kind)?;
        let list = if kind == Format::System { rule_json::one_for_each_bound(&list) } else { list };
        Ok(Value::from(list).to_string())
    }

    pub fn replace(
        &mut self,
        engine: &Engine,
        kind: Format,
        data: &str,
    ) -> anyhow::Result<RuleSet> {
        self.exact_list(engine, kind)?;
        let rules = RuleSet::parse(data, kind).map_err(|error| anyhow!(error.cause))?;
        let sent: Vec<Map<String, Value>> =
            serde_json::from_str(data).context("`data` must be a JSON list of rules")?;
        ensure!(
            sent.iter().all(|rule| rule.get("regex").is_none_or(|flag| flag != true)),
            "the dashboard would turn `regex` off at its next edit; load such rules from a file"
        );
        engine.load_rules(&source(kind), &rules)?;
        self.0.insert(kind, sent);
        Ok(rules)
    }
}
