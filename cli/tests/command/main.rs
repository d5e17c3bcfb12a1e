//! The `resilience` command, run as its users run it.

mod calls;
mod check;
mod conformance;
mod operate;
mod simulate;
mod support;
mod top;
mod traces;
