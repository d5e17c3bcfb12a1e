//! Rules that an agent has from its fleet, and how they join the service's own.

use std::collections::BTreeSet;

use resilience_core::engine::Engine as Core;

use super::declarations::digest;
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Published {
    pub(super) toml: String,
    pub(super) publication: Publication,
    /// The digests of the service's rules when these came, or of the first that it had afterwards.
    pub(super) earlier: Option<BTreeSet<u64>>,
}

impl Published {
    /// Rule by rule, the later change wins: a published rule, unless the service has changed its
    /// `own` since.
    pub(super) fn merge(&mut self, core: &Core<'_>, own: &str) -> Result<String, Error> {
        let (own, published) = (parse(own)?, parse(&self.toml)?);
        let digest_of = |rule: &Rule| digest(core, &to_toml(std::slice::from_ref(rule)));
        let now: BTreeSet<_> = identify(&own).iter().map(|part| digest_of(&part.rule)).collect();
        let earlier = self.earlier.get_or_insert_with(|| now.clone());
        if *earlier == now && !self.publication.adds {
            return Ok(self.toml.clone());
        }
        let later = |difference| match difference {
            Difference::Changed { before, .. } if !earlier.contains(&digest_of(&before)) => {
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
