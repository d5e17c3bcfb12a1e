//! A service with rules of its own, and rules to publish over them.

use resilience::rules::differences;
use resilience::{Engine, Options, RuleSet};

use crate::redis_server::Redis;
use crate::support::*;

/// Limits with no name, from words such as `api=5/s`.
pub fn limits(words: &str) -> String {
    let table = |(name, rate)| format!("[[limit]]\nresource = '{name}'\nrate = '{rate}'\n");
    words.split(' ').flat_map(|word| word.split_once('=')).map(table).collect()
}

impl Host {
    pub fn start_service(&self, words: &str) -> Engine {
        let options = Options::new().shared(self.engine.segment_path().unwrap());
        options.rules(RuleSet::from_text(&limits(words)).unwrap()).open().unwrap()
    }

    #[track_caller]
    pub fn await_limits(&self, words: &str) {
        let expected = RuleSet::from_text(&limits(words)).unwrap();
        eventually(&format!("the rules are {words}"), || {
            differences(expected.rules(), &self.engine.rules(None).unwrap()).is_empty()
        });
    }
}

pub fn publish_as_released(redis: &Redis, rules: &str) {
    let text = format!("# resilience rules, format 1\n{rules}");
    redis.run::<()>(&["HSET", "resilience:rules", "source:default", &text, "revision", &text]);
}
