//! Keeping one published source in force beside the rules that the service has for it.

use resilience::rules::{Difference, Rule, differences, not_replaced};
use resilience::{Engine, Error, RuleSet};

use crate::fleet::rules;
use crate::text::{counted, warn};

/// The last good text of a source.
pub struct Published {
    pub text: Vec<u8>,
    pub published_ms: u64,
    /// The service's own rules when the text came, or the first that it had afterwards.
    earlier: Option<Vec<Rule>>,
    /// The service's release when the text was last loaded.
    release: u64,
    /// That load was refused.
    has_failed: bool,
}

/// Rule by rule, the later change wins: a published rule, unless the service has changed its `own`
/// since. The service's other rules stay if the text `adds`, and come back with any change.
fn merge(published: &[Rule], adds: bool, earlier: &[Rule], own: &[Rule]) -> Vec<Rule> {
    let changes = differences(earlier, own);
    if changes.is_empty() && !adds {
        return published.to_vec();
    }
    let is_later = |rule: &Rule| {
        changes.iter().any(|change| match change {
            Difference::Added(after) | Difference::Changed { after, .. } => after == rule,
            Difference::Removed(_) => false,
        })
    };
    let winner = |difference| match difference {
        Difference::Changed { before, .. } => Some(before).filter(is_later),
        Difference::Added(_) | Difference::Removed(_) => None,
    };
    let winners: Vec<_> = differences(own, published).into_iter().filter_map(winner).collect();
    let kept = not_replaced(published, &winners);
    let others = not_replaced(own, &kept);
    [kept, others].concat()
}

/// How many of `rules` are missing or different among those `in_force`.
fn overridden(rules: &[Rule], in_force: &[Rule]) -> usize {
    differences(rules, in_force).iter().filter(|it| !matches!(it, Difference::Added(_))).count()
}

impl Published {
    pub fn load(
        engine: &Engine,
        source: &str,
        text: &[u8],
        published_ms: u64,
    ) -> Result<Self, Error> {
        let text = text.to_vec();
        let mut new = Self { text, published_ms, earlier: None, release: 0, has_failed: false };
        new.apply(engine, source).map(|()| new)
    }

    fn apply(&mut self, engine: &Engine, source: &str) -> Result<(), Error> {
        let published = match rules::parse(&self.text) {
            Ok(published) => published,
            failed => return engine.load_with(source, || failed),
        };
        // Before the rules are read, so that a release in between shows as a change.
        let release = engine.source_state(source)?.map_or(0, |state| state.release);
        let (own, published) = (engine.own_rules(source)?, published.rules());
        if self.earlier.is_none() {
            self.earlier.clone_from(&own);
        }
        let (earlier, own) = (self.earlier.as_deref().unwrap_or_default(), own.unwrap_or_default());
        let merged = merge(published, rules::adds(&self.text), earlier, &own);
        let (replaced, outdated) = (overridden(&own, &merged), overridden(published, &merged));
        let loaded = engine.load_with(source, || RuleSet::new(merged));
        if !matches!(loaded, Err(Error::Busy)) {
            (self.release, self.has_failed) = (release, loaded.is_err());
        }
        loaded?;
        let mut message = format!("loaded source {source:?} from Redis");
        if replaced != 0 {
            message += &format!(", in place of {} of the service's own", counted(replaced, "rule"));
        }
        if outdated != 0 {
            let outdated = counted(outdated, "rule");
            message += &format!(", except for {outdated} that the service has changed since");
        }
        warn(message);
        Ok(())
    }

    /// A restart or a release puts only the service's own rules in force. This needs no server.
    pub fn follow_service(&mut self, engine: &Engine, source: &str) -> Result<(), Error> {
        let Some(state) = engine.source_state(source)? else { return Ok(()) };
        let has_changed = state.processes != 0 && state.release != self.release;
        if has_changed || !(state.is_loaded || self.has_failed) {
            return self.apply(engine, source);
        }
        Ok(())
    }
}
