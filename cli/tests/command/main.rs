//! The `resilience` command, run as its users run it.

mod calls;
mod check;
// It runs Python, which a test under Wine cannot.
#[cfg(unix)]
mod conformance;
mod operate;
mod service;
mod simulate;
mod support;
#[cfg(unix)]
mod top;
mod traces;
