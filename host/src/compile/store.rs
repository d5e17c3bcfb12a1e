//! Putting the sources' next texts in force.

use std::sync::Arc;

use super::catalogue::{Catalogue, Source};
use super::{SourceText, WriteLock};
use crate::rules::to_toml;
use crate::{Error, RuleSet};

impl WriteLock<'_> {
    /// `texts` are in the order of their names. `given` spares parsing a text that is just those
    /// rules. After an error nothing has changed.
    pub(crate) fn store<'t>(
        &self,
        current: &Catalogue,
        texts: impl Iterator<Item = &'t SourceText>,
        given: Option<&RuleSet>,
    ) -> Result<(), Error> {
        let core = &self.tables.core;
        let given = given.map(|set| (to_toml(set.rules()), set.rules()));
        let compile = |text: &SourceText| match &given {
            Some((toml, rules)) if *toml == text.toml => {
                Source::new(core, text.clone(), rules.to_vec()).map(Arc::new)
            }
            _ => Source::from_text(core, text.clone(), Some(current)),
        };
        let sources = texts.filter(|text| text.is_kept()).map(compile).collect::<Result<_, _>>()?;
        let next = Arc::new(Catalogue::new(current.version.wrapping_add(1), sources));
        self.with_index(|| self.publish(&next))?;
        self.instance.catalogue.keep(&next);
        Ok(())
    }
}
