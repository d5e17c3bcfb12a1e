//! Rules that an agent has from its fleet, and how they join the service's own.

use std::collections::BTreeSet;

use resilience_core::Key;

use super::parse;
use crate::rules::{Difference, Rule, differences, identify, not_replaced, to_toml};
use crate::{Error, RuleSet};

/// How rules were published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publication {
    /// Whether the service's other rules stay in force. If not, they return with its next change.
    pub adds: bool,
    /// Tells it from another publication of the same rules, which counts as a change.
    pub id: u64,
}

/// The versions of the service's rules that a publication overrides, as digests that are the same on
/// every host. The union of two overrides what either does.
pub type Overridden = BTreeSet<u64>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Published {
    pub(super) toml: String,
    pub(super) publication: Publication,
    /// As the fleet has it. Until then, the service's rules when these came, or the first that it had
    /// afterwards.
    pub(crate) overridden: Option<Overridden>,
}

/// Fleets store these, so a change to the text of a rule would end its override at an upgrade.
fn digest_of(rule: &Rule) -> u64 {
    digest(to_toml(std::slice::from_ref(rule)).as_bytes())
}

fn digest(bytes: &[u8]) -> u64 {
    Key::Bytes(bytes).fleet_name().unwrap_or_default()
}

impl Published {
    /// Rule by rule, the later change wins: a published rule, unless the service has changed its
    /// `own` since.
    pub(super) fn merge(&mut self, own: &str) -> Result<String, Error> {
        let (own, published) = (parse(own)?, parse(&self.toml)?);
        let now: Overridden = identify(&own).iter().map(|part| digest_of(&part.rule)).collect();
        // The whole has a digest too, since a release may only remove a rule.
        let whole = digest(&Vec::from_iter(now.iter().flat_map(|rule| rule.to_le_bytes())));
        let overridden =
            self.overridden.get_or_insert_with(|| now.into_iter().chain([whole]).collect());
        if overridden.contains(&whole) && !self.publication.adds {
            return Ok(self.toml.clone());
        }
        let later = |difference| match difference {
            Difference::Changed { before, .. } if !overridden.contains(&digest_of(&before)) => {
                Some(before)
            }
            _ => None,
        };
        let later: Vec<_> = differences(&own, &published).into_iter().filter_map(later).collect();
        let kept = not_replaced(&published, &later);
        let others = not_replaced(&own, &kept);
        let both = RuleSet::new([kept, others].concat());
        Ok(to_toml(both.map_err(|error| Error::Invalid(error.cause))?.rules()))
    }
}
