//! Appearing in Sentinel's dashboard. The agent announces itself, and the dashboard calls back.

mod commands;
mod heartbeat;
mod history;
mod rule_json;
mod rules;

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener};
use std::sync::Arc;

use anyhow::{Context, ensure};
use ipnet::IpNet;
use resilience::Engine;

use super::http;
use commands::Commands;
use heartbeat::{Heartbeat, Url};

/// The version of Sentinel whose protocol this is. The dashboard chooses its requests by it.
const SENTINEL_VERSION: &str = "1.8.9";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Sentinel's dashboard")]
pub struct DashboardArgs {
    /// The dashboard to appear in, such as http://10.0.0.5:8080
    #[arg(long, value_name = "URL", requires = "app")]
    dashboard: Option<Url>,
    /// The application's name there
    #[arg(long, value_name = "NAME", requires = "dashboard", value_parser = app)]
    app: Option<String>,
    /// Let the dashboard change rules
    #[arg(long, requires = "dashboard")]
    allow_edits: bool,
    /// Where to take its commands [default: the address that faces it, on 8719 or the next free port]
    #[arg(long, value_name = "ADDRESS", requires = "dashboard", value_parser = listen_address)]
    dashboard_listen: Option<SocketAddr>,
    /// The IP:PORT that it should call, if that is another, as behind NAT
    #[arg(long, value_name = "ADDRESS", requires = "dashboard")]
    dashboard_callback: Option<SocketAddrV4>,
    /// The addresses or networks that its commands come from [default: those of its URL's host]
    #[arg(long, value_name = "NETWORK", requires = "dashboard", value_parser = network, value_delimiter = ',')]
    dashboard_from: Vec<IpNet>,
}

fn app(name: &str) -> anyhow::Result<String> {
    let fits = !name.trim().is_empty() && name.encode_utf16().count() <= 256;
    ensure!(fits, "the dashboard takes a name of 1 to 256 characters");
    Ok(name.into())
}

fn listen_address(text: &str) -> anyhow::Result<SocketAddr> {
    let address = http::address(text)?;
    ensure!(address.is_ipv4(), "the dashboard can call only IPv4 addresses");
    Ok(address)
}

fn network(text: &str) -> anyhow::Result<IpNet> {
    let network = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
    network.ok().context("give an address, or a network such as 10.0.0.0/24")
}

/// As Sentinel does, so that several agents on a host need no settings.
fn listen_on_a_free_port(address: Ipv4Addr) -> anyhow::Result<TcpListener> {
    let choices: Vec<SocketAddr> = (8719..8819).map(|port| (address, port).into()).collect();
    TcpListener::bind(&choices[..])
        .with_context(|| format!("cannot listen on {address}; see --dashboard-listen"))
}

/// Does nothing without `--dashboard`. A dashboard that is down, or whose name has no address yet,
/// is logged and tried again, since the agent has other work.
pub fn start(args: &DashboardArgs, engine: &Engine) -> anyhow::Result<()> {
    let (Some(url), Some(app)) = (args.dashboard.clone(), args.app.clone()) else { return Ok(()) };
    let commands = Arc::new(Commands::new(engine, args.allow_edits, args.dashboard_from.clone())?);
    let listener = args.dashboard_listen.map(|at| http::listen(at, "--dashboard-listen"));
    let mut heartbeat = Heartbeat {
        url,
        app,
        commands: commands.clone(),
        callback: args.dashboard_callback,
        listening: None,
    };
    if let Some(listener) = listener {
        heartbeat.serve(listener?)?;
    }
    let runtime = http::runtime()?;
    std::thread::spawn(move || runtime.block_on(heartbeat.run()));
    std::thread::spawn(move || commands.keep_history());
    Ok(())
}
