//! Telling the dashboard where to call.

use std::net::{IpAddr, SocketAddr, SocketAddrV4, TcpListener};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use http_body_util::{BodyExt, Limited};
use hyper::header::{CONNECTION, CONTENT_TYPE, HOST};
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::commands::Commands;
use super::history::now_ms;
use super::{SENTINEL_VERSION, listen_on_a_free_port};
use crate::agent::{Trouble, http};
use crate::text::warn;

const INTERVAL: Duration = Duration::from_secs(10);
const INTERVAL_AFTER_A_FAILURE: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_REPLY_BYTES: usize = 64 << 10;

/// Where the dashboard takes heartbeats.
#[derive(Clone)]
pub struct Url {
    host: String,
    port: u16,
    path: String,
}

impl FromStr for Url {
    type Err = anyhow::Error;

    /// Also takes `host:port`, as Sentinel's setting does, and what a browser's address bar shows.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        const EXAMPLE: &str = "give a URL such as http://10.0.0.5:8080";
        let scheme = if text.contains("://") { "" } else { "http://" };
        let url: Uri = format!("{scheme}{text}").parse().context(EXAMPLE)?;
        ensure!(url.scheme_str() == Some("http"), "the protocol is plain HTTP; {EXAMPLE}");
        let authority = url.authority().context(EXAMPLE)?;
        ensure!(!authority.as_str().contains('@'), "heartbeats need no user or password");
        let (host, port) = (authority.host(), authority.port_u16());
        ensure!(!host.starts_with('['), "the dashboard can call back only over IPv4");
        ensure!(!host.is_empty() && (port.is_some() || authority == host), EXAMPLE);
        let path = format!("{}/registry/machine", url.path().trim_end_matches('/'));
        Ok(Self { host: host.into(), port: port.unwrap_or(80), path })
    }
}

pub struct Heartbeat {
    pub url: Url,
    pub app: String,
    pub commands: Arc<Commands>,
    pub callback: Option<SocketAddrV4>,
    pub listening: Option<SocketAddr>,
}

impl Heartbeat {
    pub fn serve(&mut self, listener: TcpListener) -> anyhow::Result<SocketAddr> {
        let address = listener.local_addr()?;
        http::serve(listener, self.commands.clone())?;
        warn(format_args!("taking the dashboard's commands on {address}"));
        Ok(*self.listening.insert(address))
    }

    /// Runs until the process ends.
    pub async fn run(mut self) {
        let (mut trouble, mut was_heard) = (Trouble::default(), false);
        loop {
            let sent = timeout(INTERVAL, self.send()).await;
            let pause = match sent.unwrap_or_else(|_| Err(anyhow!("it does not answer"))) {
                Ok(callback) => {
                    if trouble.end() | !std::mem::replace(&mut was_heard, true) {
                        warn(format_args!("the dashboard knows {:?} at {callback}", self.app));
                    }
                    INTERVAL
                }
                Err(error) => {
                    let Url { host, port, .. } = &self.url;
                    trouble.note(format!("cannot join the dashboard at {host}:{port}: {error:#}"));
                    INTERVAL_AFTER_A_FAILURE
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Looks the name up each time, since a dashboard that is restarted may move.
    async fn connect(&self) -> anyhow::Result<TcpStream> {
        let found = tokio::net::lookup_host((self.url.host.as_str(), self.url.port)).await?;
        let addresses: Vec<_> = found.filter(SocketAddr::is_ipv4).collect();
        self.commands.set_dashboard_addresses(addresses.iter().map(SocketAddr::ip).collect());
        let mut failure = anyhow!("it has no IPv4 address");
        for address in addresses {
            match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => failure = error.into(),
                Err(_) => failure = anyhow!("it does not answer"),
            }
        }
        Err(failure)
    }

    /// Gives the address that the dashboard was told to call.
    async fn send(&mut self) -> anyhow::Result<SocketAddr> {
        let stream = self.connect().await?;
        let IpAddr::V4(facing) = stream.local_addr()?.ip() else { bail!("it is not on IPv4") };
        let mut callback = match self.listening {
            Some(address) => address,
            None => self.serve(listen_on_a_free_port(facing)?)?,
        };
        if callback.ip().is_unspecified() {
            callback.set_ip(facing.into());
        }
        let callback = self.callback.map_or(callback, SocketAddr::from);
        let request = Request::post(&self.url.path)
            .header(HOST, format!("{}:{}", self.url.host, self.url.port))
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded; charset=UTF-8")
            .header(CONNECTION, "close")
            .body(self.form(callback))?;
        exchange(stream, request).await.map(|()| callback)
    }

    fn form(&self, callback: SocketAddr) -> String {
        let hostname = crate::os::host_name();
        form_urlencoded::Serializer::new(String::new())
            .append_pair("app", &self.app)
            .append_pair("app_type", "0")
            .append_pair("v", SENTINEL_VERSION)
            .append_pair("version", &now_ms().to_string())
            .append_pair("hostname", &hostname.to_string_lossy())
            .append_pair("ip", &callback.ip().to_string())
            .append_pair("port", &callback.port().to_string())
            .finish()
    }
}

async fn exchange(stream: TcpStream, request: Request<String>) -> anyhow::Result<()> {
    let mut client = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) =
        client.title_case_headers(true).handshake(TokioIo::new(stream)).await?;
    // Dropping the set ends the task, and so closes the socket.
    let mut tasks = tokio::task::JoinSet::new();
    tasks.spawn(connection);
    let response = sender.send_request(request).await?;
    ensure!(response.status().is_success(), "it answers {}; is the URL right?", response.status());
    let body = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await;
    let reply: serde_json::Value = body
        .ok()
        .and_then(|body| serde_json::from_slice(&body.to_bytes()).ok())
        .context("its answer is not a dashboard's; is the URL right?")?;
    // It refuses with status 200.
    ensure!(reply["success"] == true, "it refuses: {}", reply["msg"]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_be_written_as_sentinel_or_a_browser_has_it() {
        for (text, expected) in [
            ("localhost:8080", ("localhost", 8080, "/registry/machine")),
            ("http://10.0.0.5/", ("10.0.0.5", 80, "/registry/machine")),
            ("http://ops:81/sentinel/#/dashboard/home", ("ops", 81, "/sentinel/registry/machine")),
        ] {
            let Url { host, port, path } = text.parse().unwrap();
            assert_eq!((&*host, port, &*path), expected);
        }
        for text in ["", "https://ops", "ops:99999", "me:secret@ops", "[::1]:80", "a:1,b:2"] {
            assert!(text.parse::<Url>().is_err(), "{text}");
        }
    }
}
