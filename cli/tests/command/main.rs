//! The `resilience` command, run as its users run it.

mod conformance;
mod support;
mod traces;
