//! The engine within one process.

mod call;
mod capacity;
mod hazards;
mod machine;
mod reload;
mod selectors;
mod stats;
mod stress;
#[path = "../support/mod.rs"]
mod support;
mod watch;
