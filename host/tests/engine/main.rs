//! The engine within one process.

mod call;
mod call_async;
mod capacity;
mod conformance;
mod give_up;
mod hazards;
mod machine;
mod overload;
mod queue;
mod quota;
mod reload;
mod selectors;
mod stats;
mod stress;
#[path = "../support/mod.rs"]
mod support;
mod throttle;
mod watch;
