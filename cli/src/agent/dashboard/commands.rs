//! The commands that the dashboard sends.

use std::collections::HashMap;
use std::fmt::Write;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use hyper::body::Bytes;
use hyper::header::ORIGIN;
use hyper::{Method, Request, Response, StatusCode};
use ipnet::IpNet;
use resilience::rules::Format;
use resilience::{Engine, Stats};
use serde_json::{Value, json};

use super::SENTINEL_VERSION;
use super::history::{Calls, History, now_ms};
use super::rules::Rules;
use crate::agent::Trouble;
use crate::agent::http::{Site, text};
use crate::text::{counted, warn};

type Parameters = HashMap<String, String>;

pub struct Commands {
    engine: Engine,
    allows_edits: bool,
    /// If the operator names any, they stand in place of `dashboard_addresses`.
    stated_networks: Vec<IpNet>,
    dashboard_addresses: Mutex<Vec<IpAddr>>,
    /// When a stranger was last logged, so that strangers cannot fill the log.
    stranger_logged_ms: Mutex<u64>,
    history: Mutex<History>,
    rules: Mutex<Rules>,
}

fn totals(stats: &Stats) -> impl Iterator<Item = (&str, Calls)> {
    stats.resources.iter().map(|resource| (resource.name.as_str(), Calls::of(resource)))
}

impl Site for Commands {
    const MAX_BODY_BYTES: usize = 8 << 20;

    fn admits(&self, peer: IpAddr) -> bool {
        let is_dashboard = match &self.stated_networks[..] {
            [] => self.dashboard_addresses.lock().unwrap().contains(&peer),
            networks => networks.iter().any(|network| network.contains(&peer)),
        };
        let mut logged_ms = self.stranger_logged_ms.lock().unwrap();
        if !is_dashboard && logged_ms.abs_diff(now_ms()) > 60_000 {
            *logged_ms = now_ms();
            warn(format_args!(
                "refused a command from {peer}; if that is the dashboard, see --dashboard-from"
            ));
        }
        is_dashboard
    }

    fn answer(&self, request: &Request<Bytes>) -> Response<String> {
        match self.run(request) {
            Ok(body) => text(StatusCode::OK, body),
            Err(error) => text(StatusCode::BAD_REQUEST, format!("{error:#}")),
        }
    }
}

impl Commands {
    pub fn new(engine: &Engine, allows_edits: bool, networks: Vec<IpNet>) -> anyhow::Result<Self> {
        Ok(Self {
            engine: engine.clone(),
            allows_edits,
            stated_networks: networks,
            dashboard_addresses: Mutex::default(),
            stranger_logged_ms: Mutex::default(),
            history: Mutex::new(History::new(now_ms() / 1000, totals(&engine.stats()?))),
            rules: Mutex::default(),
        })
    }

    pub fn set_dashboard_addresses(&self, addresses: Vec<IpAddr>) {
        *self.dashboard_addresses.lock().unwrap() = addresses;
    }

    /// Runs until the process ends.
    pub fn keep_history(&self) {
        let mut trouble = Trouble::default();
        loop {
            std::thread::sleep(Duration::from_millis(1000 - now_ms() % 1000));
            // Held while the totals are read, so that no reader has older totals than these.
            let (mut history, second) = (self.history.lock().unwrap(), now_ms() / 1000);
            match self.engine.stats() {
                Ok(stats) => {
                    history.record(second, totals(&stats));
                    trouble.end();
                }
                Err(error) => trouble.note(format!("cannot read the dashboard's figures: {error}")),
            }
        }
    }

    fn run(&self, request: &Request<Bytes>) -> anyhow::Result<String> {
        let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let given: Parameters = query
            .chain(form_urlencoded::parse(request.body()))
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let list = |kind| self.rules.lock().unwrap().list(&self.engine, kind);
        Ok(match request.uri().path().trim_start_matches('/') {
            "metric" => self.metric_lines(&given)?,
            "jsonTree" => tree(self.nodes()?).to_string(),
            "clusterNode" => {
                let mut nodes = self.nodes()?;
                if given.get("type").is_some_and(|kind| kind.eq_ignore_ascii_case("notZero")) {
                    nodes.retain(|node| node["oneMinuteTotal"] != 0);
                }
                Value::from(nodes).to_string()
            }
            "getRules" => list(kind(&given)?)?,
            "getParamFlowRules" => list(Format::ParamFlow)?,
            "setRules" => self.edit(request, kind(&given)?, &given)?,
            "setParamFlowRules" => self.edit(request, Format::ParamFlow, &given)?,
            "getClusterMode" => {
                json!({"mode": -1, "lastModified": 0, "clientAvailable": false, "serverAvailable": false})
                    .to_string()
            }
            "version" => SENTINEL_VERSION.into(),
            // The dashboard looks for the first two words, and then says "not supported".
            name if name.starts_with("gateway/") => bail!(
                "Unknown command `{name}`: gateway rules are not supported; use a hot-parameter \
                 rule, and pass the header, address or parameter as the call's key"
            ),
            name => bail!("Unknown command `{name}`"),
        })
    }

    fn edit(
        &self,
        request: &Request<Bytes>,
        kind: Format,
        given: &Parameters,
    ) -> anyhow::Result<String> {
        let replace = || {
            ensure!(self.allows_edits, "the agent was started without --allow-edits");
            // A page that is open on the dashboard's machine can send requests from its address.
            let is_from_a_page =
                request.method() != Method::POST || request.headers().contains_key(ORIGIN);
            ensure!(!is_from_a_page, "a change must be a POST, and not a browser's");
            let data = given.get("data").context("`data` is missing")?;
            self.rules.lock().unwrap().replace(&self.engine, kind, data)
        };
        let loaded = replace().inspect_err(|error| {
            warn(format_args!("refused the dashboard's {kind} rules: {error:#}"));
            self.rules.lock().unwrap().note_refusal(kind, error);
        })?;
        let count = counted(loaded.rules().len(), &format!("{kind} rule"));
        warn(format_args!("loaded {count} from the dashboard"));
        loaded.notes().iter().for_each(|note| warn(format_args!("note: {note}")));
        Ok("success".into())
    }

    fn metric_lines(&self, given: &Parameters) -> anyhow::Result<String> {
        let filled = |name: &str| given.get(name).filter(|text| !text.is_empty());
        let second = |name| {
            let ms = filled(name).map(|text| text.parse::<u64>()).transpose();
            ms.map(|ms| ms.map(|ms| ms / 1000))
                .with_context(|| format!("`{name}` must be milliseconds"))
        };
        let mut lines = String::new();
        let Some(first) = second("startTime")? else { return Ok(lines) };
        let (wanted, only) = (first..=second("endTime")?.unwrap_or(u64::MAX), filled("identity"));
        let history = self.history.lock().unwrap();
        for (second, resources) in history.seconds().filter(|(at, _)| wanted.contains(at)) {
            for (name, calls) in resources {
                if only.is_none_or(|only| **only == **name) {
                    let Calls { passed, blocked, completed, errors, .. } = calls;
                    let (name, mean_ms) = (name.replace(['|', '\n', '\r'], "_"), calls.mean_ms());
                    writeln!(
                        lines,
                        "{second}000|{name}|{passed}|{blocked}|{completed}|{errors}|{mean_ms}|0|0|0"
                    )?;
                }
            }
        }
        Ok(lines)
    }

    /// One for each resource that has been called.
    fn nodes(&self) -> anyhow::Result<Vec<Value>> {
        let history = self.history.lock().unwrap();
        let (stats, seconds, minutes) = (self.engine.stats()?, history.sums(1), history.sums(59));
        let called = stats.resources.iter().filter(|resource| Calls::of(resource).total() > 0);
        let nodes = called.map(|resource| {
            let name = resource.name.as_str();
            let [second, minute] =
                [&seconds, &minutes].map(|sums| sums.get(name).copied().unwrap_or_default());
            node(
                name,
                resource.in_flight,
                second,
                minute.plus(history.unfinished(name, Calls::of(resource))),
            )
        });
        Ok(nodes.collect())
    }
}

fn kind(given: &Parameters) -> anyhow::Result<Format> {
    let kinds = [Format::Flow, Format::Degrade, Format::System, Format::Authority];
    let named = |kind: &Format| {
        given.get("type").is_some_and(|name| name.eq_ignore_ascii_case(kind.name()))
    };
    kinds.into_iter().find(named).context("invalid type")
}

fn node(resource: &str, in_flight: u64, second: Calls, minute: Calls) -> Value {
    json!({
        "resource": resource,
        "threadNum": in_flight,
        "passQps": second.passed,
        "blockQps": second.blocked,
        "totalQps": second.total(),
        "successQps": second.completed,
        "exceptionQps": second.errors,
        "averageRt": second.mean_ms(),
        "oneMinutePass": minute.passed,
        "oneMinuteBlock": minute.blocked,
        "oneMinuteException": minute.errors,
        "oneMinuteTotal": minute.total(),
        "timestamp": now_ms(),
    })
}

/// A root, which the dashboard does not show, with the resources under it.
fn tree(mut nodes: Vec<Value>) -> Value {
    nodes.insert(0, node("machine-root", 0, Calls::default(), Calls::default()));
    for (position, node) in nodes.iter_mut().enumerate() {
        node["id"] = position.to_string().into();
        if position > 0 {
            node["parentId"] = "0".into();
        }
    }
    nodes.into()
}
