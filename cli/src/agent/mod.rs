//! `resilience agent`.

mod accounts;
mod ages;
mod dashboard;
mod debt;
mod demand;
mod exchange;
mod follow;
mod http;
mod keys;
mod lease;
mod ledger;
mod metrics;
mod published;
mod releases;
#[cfg(test)]
mod simulation;
mod trouble;

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Context;
use resilience::DEFAULT_SOURCE;

use crate::fleet::RedisArgs;
use crate::os::Service;
use crate::rule_files::{self, FormatArg};
use crate::segment::Segment;
use crate::text::warn;
use trouble::Trouble;

/// How long a stopping agent tries to give its tokens back. Its leases end by themselves anyway.
const FAREWELL: Duration = Duration::from_secs(2);
const SEGMENT_POLL: Duration = Duration::from_millis(250);

/// Serve /metrics, follow a rule file, join the fleet on Redis, and appear in Sentinel's dashboard
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    segment: Segment,
    /// Where to serve /metrics: HOST:PORT, or a port on loopback
    #[arg(long, value_name = "ADDRESS", default_value = "9464", value_parser = http::address)]
    listen: SocketAddr,
    /// Rule files to load now, and again whenever one changes
    #[arg(long, value_name = "FILE", num_args = 1..)]
    rules: Vec<PathBuf>,
    /// The source that the rule files replace
    #[arg(long, default_value = DEFAULT_SOURCE, requires = "rules")]
    source: String,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    redis: RedisArgs,
    #[command(flatten)]
    dashboard: dashboard::DashboardArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let service = Service::start()?;

    let server = args.redis.server()?;
    let listener = http::listen(args.listen, "--listen")?;
    let mut options = args.segment.options().source(&args.source);
    if !args.rules.is_empty() {
        options = options.rules(rule_files::read(&args.rules, &args.format)?);
    }
    let engine = options.open()?;
    let watch = |path: &PathBuf| {
        let shown = path.clone();
        engine.watch(path, &args.source, args.format.format, move |result| match result {
            Ok(()) => warn(format_args!("loaded the rules in {shown:?}")),
            Err(error) => warn(format_args!("keeping the last good rules: {error}")),
        })
    };
    let _watchers = args.rules.iter().map(watch).collect::<Result<Vec<_>, _>>()?;

    let (exchanging, has_left) = mpsc::channel::<()>();
    let mut stops = Vec::new();
    if let Some(server) = server {
        let (leases, seed) = (Arc::new(engine.leases()?), RandomState::new().hash_one(0));
        let leaser = lease::Leaser::new(engine.clone(), leases.clone(), seed);
        stops.push(exchange::start(leaser, server.twin(), exchanging.clone()));
        // On a connection of its own, so that a large snapshot holds up no lease.
        let sharer = keys::KeySharer::new(engine.clone(), leases, seed);
        stops.push(exchange::start(sharer, server.twin(), exchanging.clone()));
        let followed = engine.clone();
        thread::spawn(move || follow::run(&followed, server));
    }
    drop(exchanging);
    dashboard::start(&args.dashboard, &engine)?;
    warn(format_args!("serving http://{}/metrics", listener.local_addr()?));
    http::serve(listener, Arc::new(metrics::Metrics(engine.clone())))?;

    let (end, ending) = mpsc::channel();
    thread::spawn(move || end.send(service.wait_for_stop()));
    let signal = loop {
        match ending.recv_timeout(SEGMENT_POLL) {
            Ok(signal) => break Some(signal.context("cannot wait for a signal")?),
            Err(_) if engine.is_segment_deleted() && args.segment.look().is_ok() => break None,
            Err(_) => {}
        }
    };
    match signal {
        Some(signal) => warn(format_args!("stopping on {signal}")),
        None => warn("starting again, since another segment has taken the name"),
    }
    drop(stops);
    // Nothing is ever sent: the wait ends when the exchanging threads do.
    _ = has_left.recv_timeout(FAREWELL);
    if signal.is_some() {
        return Ok(());
    }
    Err(service.restart()).context("cannot start again")
}
