//! The reader's side: counters, events, hot keys, and where each rule and table stands.

pub(super) mod counters;
pub(super) mod events;
mod history;
pub(super) mod hot_keys;
pub(super) mod inspect;
pub(super) mod rule_info;
pub(super) mod usage;
