//! Since when this host has had the service's own rules, by the server's clock.

use std::collections::HashMap;

use resilience::{Engine, Error};

/// For each source, its release and the time of the first fetch that followed it.
#[derive(Default)]
pub struct Releases(HashMap<String, (u64, Option<u64>)>);

impl Releases {
    /// Returns whether any release has yet to be dated.
    pub fn look(&mut self, engine: &Engine) -> Result<bool, Error> {
        let dated = |(source, release): (String, u64)| {
            let known = self.0.get(&source).filter(|(last, _)| *last == release);
            (source, known.copied().unwrap_or((release, None)))
        };
        self.0 = engine.releases()?.into_iter().map(dated).collect();
        Ok(self.0.values().any(|(_, since_ms)| since_ms.is_none()))
    }

    pub fn date(&mut self, now_ms: u64) {
        self.0.values_mut().for_each(|(_, since_ms)| _ = since_ms.get_or_insert(now_ms));
    }

    /// Whether the source's release is known to have been running here by then.
    pub fn ran_by(&self, source: &str, at_ms: u64) -> bool {
        matches!(self.0.get(source), Some((_, Some(since_ms))) if *since_ms <= at_ms)
    }
}
