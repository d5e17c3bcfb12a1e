//! One Sentinel rule while it is translated, and the fields that its kinds have in common.

use std::time::Duration;

use crate::rules::bounds::{MAX_CALLS_PER_SECOND, MAX_IN_FLIGHT};
use crate::rules::document::Node;
use crate::rules::error::Fault;
use crate::rules::model::{Rate, Target};

pub(super) struct Entry<'a> {
    pub node: &'a Node,
    /// Whether it is in sentinel-golang's spelling.
    pub is_go: bool,
    pub notes: Vec<Fault>,
}

/// A number that is not negative.
pub(super) fn amount(field: &Node) -> Result<f64, Fault> {
    match field.number()? {
        number if number < 0.0 => Err(field.mismatch("0 or more")),
        number => Ok(number.abs()),
    }
}

/// Whole seconds, above zero.
pub(super) fn seconds(field: &Node) -> Result<Duration, Fault> {
    match field.whole()? {
        0 => Err(field.mismatch("1 or more")),
        seconds => Ok(Duration::from_secs(seconds)),
    }
}

impl<'a> Entry<'a> {
    pub fn new(node: &'a Node) -> Result<Self, Fault> {
        let go_amount = node.get("threshold").or(node.get("triggerCount"));
        if let (Some(go), Some(_)) = (go_amount, node.get("count")) {
            return Err(go.fault("is Go's spelling of Java's `count`; give only one"));
        }
        let go_fields = ["metricType", "tokenCalculateStrategy", "retryTimeoutMs"];
        let is_go = go_amount.is_some() || go_fields.iter().any(|key| node.get(key).is_some());
        Ok(Self { node, is_go, notes: Vec::new() })
    }

    pub fn note(&mut self, text: impl Into<String>) {
        self.notes.push(Fault::at(self.node.line, text));
    }

    pub fn spelled<T>(&self, java: T, go: T) -> T {
        if self.is_go { go } else { java }
    }

    pub fn target(&self) -> Result<Target, Fault> {
        let resource = self.node.required("resource", Node::trimmed)?;
        Ok(match self.node.or("regex", Node::flag, false)? {
            true => Target::Pattern(resource),
            false => resource.into(),
        })
    }

    /// The field `count`, or `threshold` in Go. Sentinel takes a missing one as 0, which turns a
    /// slip in its name into an outage.
    pub fn count(&self) -> Result<&'a Node, Fault> {
        self.node.required(self.spelled("count", "threshold"), Ok)
    }

    /// A numeric code. `meanings` names the legal ones, from 0 up.
    pub fn code(&self, key: &str, default: usize, meanings: &[&str]) -> Result<usize, Fault> {
        let read = |field: &Node| {
            let code = field.whole().ok().filter(|code| *code < meanings.len());
            code.ok_or_else(|| {
                let legal = meanings.iter().enumerate();
                let legal: Vec<_> = legal.map(|(code, name)| format!("{code} ({name})")).collect();
                field.mismatch(&legal.join(" or "))
            })
        };
        self.node.or(key, read, default)
    }

    /// A field's amount, lowered to `most`: people write a huge count to mean no limit.
    fn capped(&mut self, field: &Node, most: f64) -> Result<f64, Fault> {
        let amount = amount(field)?;
        if amount > most {
            self.notes.push(field.fault(format!("is lowered to the highest possible, {most}")));
        }
        Ok(amount.min(most))
    }

    pub fn rate(&mut self, field: &Node, period: Duration) -> Result<Rate, Fault> {
        let most = (MAX_CALLS_PER_SECOND as f64 * period.as_secs_f64()).floor();
        let count = self.capped(field, most)?.to_string();
        Rate::from_decimal(&count, period).ok_or_else(|| field.fault("is out of range for a rate"))
    }

    pub fn in_flight(&mut self, field: &Node) -> Result<u32, Fault> {
        Ok(self.capped(field, MAX_IN_FLIGHT.into())? as u32)
    }

    pub fn is_cluster(&self) -> Result<bool, Fault> {
        self.node.or("clusterMode", Node::flag, false)
    }

    /// Notes that a rule in cluster mode, if it is one, is enforced on each host instead.
    pub fn keep_local(&mut self, why: &str) -> Result<(), Fault> {
        if self.is_cluster()? {
            self.note(format!(
                "`clusterMode` is dropped and each host gets the whole count, since {why}"
            ));
        }
        Ok(())
    }
}
