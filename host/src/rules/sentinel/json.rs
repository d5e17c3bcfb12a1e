//! Sentinel's JSON as a tree, with field names in their usual spelling.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast, parse_to_ast};

use crate::rules::document::{Lines, Node, Value, squash};
use crate::rules::error::{Fault, MAX_NOTES, nearest, quoted};
use crate::rules::format::NO_RULES;

/// Fields of Java and Go rules, separated by spaces.
const RULE_FIELDS: &str = "resource limitApp regex grade count strategy refResource \
    controlBehavior warmUpPeriodSec maxQueueingTimeMs clusterMode clusterConfig thresholdType \
    timeWindow minRequestAmount statIntervalMs slowRatioThreshold passCount qps maxThread avgRt \
    highestSystemLoad highestCpuUsage paramIdx durationInSec burstCount paramFlowItemList object \
    classType threshold tokenCalculateStrategy relationStrategy warmUpColdFactor statIntervalInMs \
    metricType maxAllowedRtMs retryTimeoutMs probeNum paramIndex paramKey specificItems valKind \
    valStr triggerCount rule";

/// Fields that dashboards and clients add, and that say nothing about a rule's effect here.
const BOOKKEEPING_FIELDS: &str = "id app ip port gmtCreate gmtModified paramsMaxCapacity \
    lowMemUsageThreshold highMemUsageThreshold memLowWaterMarkBytes memHighWaterMarkBytes";

/// Fields that only gateway rules and their API groups have.
pub(super) const GATEWAY_FIELDS: &str = "paramItem resourceMode intervalSec intervalUnit \
    maxQueueingTimeoutMs burst apiName predicateItems";

fn known_fields() -> impl Iterator<Item = &'static str> {
    let lists = [RULE_FIELDS, BOOKKEEPING_FIELDS, GATEWAY_FIELDS];
    lists.into_iter().flat_map(|list| list.split(' '))
}

/// Parses JSON with comments. A `null` is the same as a field that is not there.
pub(super) fn parse(text: &str) -> Result<Node, Fault> {
    crate::rules::size::check_json(text)?;
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = parse_to_ast(text, &CollectOptions::default(), &options).map_err(|error| {
        let column = error.column_display();
        Fault::at(
            error.line_display(),
            format!("not valid JSON at column {column}: {}", error.kind()),
        )
    })?;
    let tree = Tree {
        lines: Lines::new(text),
        spellings: known_fields().map(|name| (squash(name), name.into())).collect(),
    };
    let root = parsed.value.map(|root| tree.node("rule".into(), root));
    root.transpose()?.flatten().ok_or_else(|| Fault::whole(NO_RULES))
}

struct Tree {
    lines: Lines,
    /// Sentinel's own parsers overlook letter case in field names.
    spellings: HashMap<String, Rc<str>>,
}

impl Tree {
    fn node(&self, key: Rc<str>, value: ast::Value<'_>) -> Result<Option<Node>, Fault> {
        let line = self.lines.of(value.start());
        let value = match value {
            ast::Value::NullKeyword(_) => return Ok(None),
            ast::Value::StringLit(text) => Value::Text(text.value.into_owned()),
            ast::Value::NumberLit(digits) => Value::Number(digits.value.into()),
            ast::Value::BooleanLit(flag) => Value::Bool(flag.value),
            ast::Value::Array(array) => {
                let items = array.elements.into_iter();
                let items = items.filter_map(|item| self.node(key.clone(), item).transpose());
                Value::List(items.collect::<Result<_, _>>()?)
            }
            ast::Value::Object(object) => Value::Table(self.fields(object)?),
        };
        Ok(Some(Node { key, line, value }))
    }

    fn fields(&self, object: ast::Object<'_>) -> Result<Vec<Node>, Fault> {
        let mut seen = HashSet::new();
        let mut fields = Vec::new();
        for property in object.properties {
            let name = property.name.as_str();
            let usual = self.spellings.get(&squash(name));
            let key = usual.cloned().unwrap_or_else(|| name.into());
            if let Some(field) = self.node(key, property.value)? {
                if usual.is_some_and(|usual| !seen.insert(usual)) {
                    return Err(field.fault("is given twice"));
                }
                fields.push(field);
            }
        }
        Ok(fields)
    }
}

/// One note for each name of a field that the import does not know.
pub(super) fn note_unknown_fields(rules: &[&Node], notes: &mut Vec<Fault>) {
    let known: Vec<&str> = known_fields().collect();
    let mut seen: HashSet<&str> = known.iter().copied().collect();
    for field in rules.iter().flat_map(|rule| rule.fields()) {
        if notes.len() <= MAX_NOTES && seen.insert(&field.key) {
            let advice =
                nearest(&field.key, &known).map(|name| format!("; did you mean `{name}`?"));
            let is_slip = advice.is_some();
            let note =
                format!("ignored the field {}{}", quoted(&field.key), advice.unwrap_or_default());
            notes.push(Fault { is_slip, ..Fault::at(field.line, note) });
        }
    }
}
