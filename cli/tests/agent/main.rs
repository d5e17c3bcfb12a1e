//! The agent as a real process, with real Redis servers on loopback. `make cluster-tools` installs
//! what these tests run.
#![cfg(unix)]

mod connections;
mod dashboard;
mod limits;
mod manifest;
mod metrics;
mod outages;
mod overrides;
mod redis_server;
mod rules;
mod server;
mod service;
mod support;
