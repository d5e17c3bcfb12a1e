//! The engine within one process.

mod booking;
mod call;
mod call_async;
mod capacity;
mod conformance;
mod give_up;
mod hazards;
mod machine;
mod nested;
mod overdue;
mod overload;
mod queue;
mod quota;
mod records;
mod reload;
mod routine;
mod selectors;
mod stats;
mod stress;
#[path = "../support/mod.rs"]
mod support;
mod tables;
mod throttle;
mod watch;
