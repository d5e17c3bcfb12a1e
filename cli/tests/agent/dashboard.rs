//! The agent under a stand-in for Sentinel's dashboard. tests/dashboard compares its replies with
//! Sentinel's own.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use nix::sys::signal::Signal;
use resilience::RuleSet;
use serde_json::{Value, json};

use crate::support::*;

struct Dashboard {
    listener: TcpListener,
    /// The address in the last heartbeat.
    callback: String,
}

impl Dashboard {
    fn on(ip: &str) -> Self {
        let listener = TcpListener::bind((ip, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { listener, callback: String::new() }
    }

    fn launch(&self, host: &mut Host, options: &[&str]) {
        let url = format!("http://{}", self.listener.local_addr().unwrap());
        host.start_agent(&[&["--dashboard", &url, "--app", "订单 & co"], options].concat());
    }

    fn joined_by(host: &mut Host, options: &[&str]) -> Self {
        let mut dashboard = Self::on("127.0.0.1");
        dashboard.launch(host, options);
        dashboard.take_heartbeat(r#"{"success": true}"#);
        dashboard
    }

    fn take_heartbeat(&mut self, reply: &str) -> HashMap<String, String> {
        let mut accepted = None;
        eventually("a heartbeat comes", || {
            accepted = self.listener.accept().ok();
            accepted.is_some()
        });
        let (mut stream, _) = accepted.unwrap();
        stream.set_read_timeout(Some(30 * SECOND)).unwrap();
        let mut reader = BufReader::new(&stream);
        let lines = reader.by_ref().lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        assert_eq!(head[0], "POST /registry/machine HTTP/1.1");
        let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")).unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        write!(stream, "HTTP/1.1 200 \r\nContent-Length: {}\r\n\r\n{reply}", reply.len()).unwrap();
        let form: HashMap<_, _> = form_urlencoded::parse(&body).into_owned().collect();
        self.callback = format!("{}:{}", form["ip"], form["port"]);
        form
    }

    fn send(&self, request: &str, headers: &str, body: &str) -> (u16, String) {
        let (mut stream, mut answer) = (TcpStream::connect(&self.callback).unwrap(), String::new());
        let length = body.len();
        let message =
            format!("{request} HTTP/1.1\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
        stream.set_read_timeout(Some(30 * SECOND)).unwrap();
        stream.write_all(message.as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.send(&format!("GET {path}"), "", "")
    }

    fn set(&self, kind: &str, rules: &Value) -> (u16, String) {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("type", kind).append_pair("data", &rules.to_string());
        let path = if kind == "param" { "POST /setParamFlowRules" } else { "POST /setRules" };
        self.send(path, "", &form.finish())
    }

    fn rules(&self, kind: &str) -> Value {
        let path = if kind == "param" { "/getParamFlowRules" } else { "/getRules" };
        let (status, body) = self.get(&format!("{path}?type={kind}"));
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }
}

fn success() -> (u16, String) {
    (200, "success".into())
}

fn block_api() -> Value {
    json!([{"resource": "api", "count": 0.0}])
}

#[test]
fn the_agent_announces_itself_until_the_dashboard_takes_it() {
    let (mut host, mut dashboard) = (Host::new(""), Dashboard::on("127.0.0.1"));
    dashboard.launch(&mut host, &[]);
    let form = dashboard.take_heartbeat(r#"{"success": false, "msg": "no room"}"#);
    let fields = ["app", "ip", "v", "app_type"].map(|name| form[name].as_str());
    assert_eq!(fields, ["订单 & co", "127.0.0.1", "1.8.9", "0"]);
    host.await_log("it refuses: \"no room\"");
    dashboard.take_heartbeat(r#"{"success": true}"#);
    host.await_log(&format!("the dashboard knows \"订单 & co\" at {}", dashboard.callback));
    for path in ["/gateway/getRules", "/gateway/updateApiDefinitions", "/cluster/server/info"] {
        let (status, body) = dashboard.get(path);
        assert!(status == 400 && body.starts_with("Unknown command"), "{body}");
    }
}

#[test]
fn only_the_dashboards_address_is_answered() {
    // This test's requests come from 127.0.0.1.
    for (from, status) in [(None, 403), (Some("127.0.0.3"), 403), (Some("127.0.0.0/30"), 200)] {
        let (mut host, mut dashboard) = (Host::new(""), Dashboard::on("127.0.0.2"));
        let mut options = vec!["--allow-edits"];
        options.extend(from.into_iter().flat_map(|network| ["--dashboard-from", network]));
        dashboard.launch(&mut host, &options);
        dashboard.take_heartbeat(r#"{"success": true}"#);
        assert_eq!(dashboard.get("/jsonTree").0, status);
        assert_eq!(dashboard.set("flow", &block_api()).0, status);
        assert_eq!(host.admits(1), usize::from(status == 403));
        assert_eq!(host.log().contains("refused a command from 127.0.0.1"), status == 403);
    }
}

#[test]
fn a_change_needs_the_flag_and_cannot_come_from_a_browser() {
    let mut host = Host::new("");
    let dashboard = Dashboard::joined_by(&mut host, &[]);
    assert_eq!(dashboard.set("flow", &block_api()).0, 400);
    host.await_log(
        "refused the dashboard's flow rules: the agent was started without --allow-edits",
    );
    assert_eq!(dashboard.rules("flow"), json!([]));

    let dashboard = Dashboard::joined_by(&mut host, &["--allow-edits"]);
    let form = "type=flow&data=%5B%7B%22resource%22:%22api%22,%22count%22:0%7D%5D";
    assert_eq!(dashboard.get(&format!("/setRules?{form}")).0, 400);
    assert_eq!(dashboard.send("POST /setRules", "Origin: null\r\n", form).0, 400);
    assert_eq!(host.admits(1), 1);
    assert_eq!(dashboard.send("POST /setRules", "", form), success());
    assert_eq!(host.admits(1), 0);
}

#[test]
fn edits_touch_only_their_own_kind_and_a_bad_list_changes_nothing() {
    let mut host = Host::new("[[limit]]\npattern = 'a.+'\nrate = '3/h'");
    let dashboard = Dashboard::joined_by(&mut host, &["--allow-edits"]);
    assert_eq!(dashboard.rules("flow"), json!([]));
    assert_eq!(dashboard.set("flow", &block_api()), success());
    assert_eq!(dashboard.set("degrade", &json!([])), success());
    for bad in [
        json!([{"resource": "b", "count": 1}, {"resource": "c", "count": -1}]),
        json!([{"resource": "b.*", "count": 1, "regex": true}]),
        json!([{"resource": "b", "count": 1, "paramItem": {}}]),
        json!({"authority": [{"resource": "api", "limitApp": "me"}]}),
    ] {
        assert_eq!(dashboard.set("flow", &bad).0, 400, "{bad}");
    }
    assert_eq!(host.admits(1), 0);
    assert_eq!(dashboard.set("flow", &json!([])), success());
    assert_eq!(host.admits(9), 3);
}

#[test]
fn a_page_that_ignores_a_refusal_lists_it_until_an_edit_is_saved() {
    let mut host = Host::new("");
    let dashboard = Dashboard::joined_by(&mut host, &["--allow-edits"]);
    let degrade = json!({"resource": "a", "grade": 2, "count": 3, "timeWindow": 5});
    let authority = json!({"resource": "a", "limitApp": "x", "strategy": 1});
    for (kind, good, field) in [("degrade", degrade, "grade"), ("authority", authority, "strategy")]
    {
        let mut bad = good.clone();
        bad[field] = 7.into();
        let (status, reason) = dashboard.set(kind, &json!([bad]));
        let notice = dashboard.rules(kind)[0].take();
        assert_eq!(status, 400);
        assert_eq!(notice["resource"], format!("YOUR CHANGE WAS NOT SAVED: {reason}"));

        // The dashboard takes the row for a rule, and sends it back with the next edit.
        assert_eq!(dashboard.set(kind, &json!([notice, good])), success());
        let listed = dashboard.rules(kind);
        assert_eq!((&listed[0]["resource"], &listed[1]), (&json!("a"), &Value::Null));
        assert_eq!(host.engine.rules(Some(&format!("dashboard-{kind}"))).unwrap().len(), 1);
    }
}

#[test]
fn a_list_that_the_dashboard_would_mangle_is_neither_shown_nor_replaced() {
    let mut host = Host::new("");
    let rules = RuleSet::from_text("[[limit]]\nresource = 'api'\nrate = '2/h'\nburst = 2").unwrap();
    host.engine.load_rules("dashboard-flow", &rules).unwrap();
    let dashboard = Dashboard::joined_by(&mut host, &["--allow-edits"]);
    assert!(dashboard.get("/getRules?type=flow").1.contains("cannot express"));
    assert_eq!(dashboard.set("flow", &json!([])).0, 400);
    assert_eq!(host.admits(9), 2);
}

#[test]
fn after_a_restart_the_lists_mean_what_they_did() {
    let items = json!([{"object": "7", "classType": "int", "count": 9}]);
    let lists = [
        (
            "flow",
            json!([
                {"resource": "50% a+b%41", "count": 7.3},
                {"resource": "b", "count": 0.2, "limitApp": "other"},
                {"resource": "c", "count": 10, "controlBehavior": 3, "warmUpPeriodSec": 4},
                {"resource": "d", "count": 3, "grade": 0, "strategy": 2, "refResource": "a", "limitApp": "x"},
                {"resource": "e", "count": 3, "strategy": 1, "refResource": "a"},
                {"resource": "f", "count": 0, "clusterMode": true, "clusterConfig": {"thresholdType": 1}},
            ]),
        ),
        (
            "degrade",
            json!([
                {"resource": "a", "count": 80, "slowRatioThreshold": 0.4, "timeWindow": 5},
                {"resource": "b", "grade": 1, "count": 1, "timeWindow": 90, "minRequestAmount": 2},
                {"resource": "*", "grade": 2, "count": 3, "timeWindow": 5, "statIntervalMs": 7000},
            ]),
        ),
        (
            "param",
            json!([
                {"resource": "a", "paramIdx": 1, "count": 5, "durationInSec": 60, "burstCount": 2,
                    "paramFlowItemList": items},
                {"resource": "b", "paramIdx": 0, "count": 2.5, "durationInSec": 10},
                {"resource": "c", "paramIdx": 0, "count": 5, "controlBehavior": 2, "maxQueueingTimeMs": 30},
                {"resource": "d", "paramIdx": -1, "grade": 0, "count": 5, "paramFlowItemList": items},
            ]),
        ),
        ("authority", json!([{"resource": "a", "limitApp": "x,y", "strategy": 1}])),
        ("system", json!([{"highestCpuUsage": 0.8}, {"avgRt": 20}, {"qps": 2.5, "maxThread": -1}])),
    ];
    let mut host = Host::new("");
    let dashboard = Dashboard::joined_by(&mut host, &["--allow-edits"]);
    lists.iter().for_each(|(kind, list)| assert_eq!(dashboard.set(kind, list), success()));
    let before = host.engine.rules(None).unwrap();
    host.agent().end(Signal::SIGKILL);

    let dashboard = Dashboard::joined_by(&mut host, &["--allow-edits"]);
    let first = &dashboard.rules("flow")[0];
    assert_eq!((&first["resource"], &first["count"]), (&json!("50% a+b%41"), &json!(7.3)));
    for (kind, _) in &lists {
        assert_eq!(dashboard.set(kind, &dashboard.rules(kind)), success());
    }
    assert_eq!(host.engine.rules(None).unwrap(), before);
}

#[test]
fn a_name_is_listed_as_it_is_in_force() {
    let mut host = Host::new("");
    let dashboard = Dashboard::joined_by(&mut host, &["--allow-edits"]);
    assert_eq!(dashboard.set("flow", &json!([{"resource": " api ", "count": 0}])), success());
    assert_eq!((&dashboard.rules("flow")[0]["resource"], host.admits(1)), (&json!("api"), 0));
}

#[test]
fn a_number_is_shown_with_the_digits_that_it_was_sent_with() {
    let mut host = Host::new("");
    let dashboard = Dashboard::joined_by(&mut host, &["--allow-edits"]);
    let form = r#"data=[{"qps":1000000000200000000000000000000000000}]"#;
    assert_eq!(dashboard.send("POST /setRules?type=system", "", form), success());
    let shown = dashboard.get("/getRules?type=system").1;
    assert!(shown.contains(r#""qps":1.0000000002e+36"#), "{shown}");
}

#[test]
fn each_second_has_one_line_for_each_resource_whatever_its_name() {
    let mut host = Host::new("");
    let guard = host.engine.guard("a|b\nc").unwrap();
    guard.allow();
    let dashboard = Dashboard::joined_by(&mut host, &[]);
    guard.enter().unwrap().fail();
    let mut lines = String::new();
    eventually("the call is in a second that has ended", || {
        lines = dashboard.get("/metric?startTime=0").1;
        lines.contains("|1|1|")
    });
    let rows: Vec<Vec<_>> = lines.lines().map(|line| line.split('|').collect()).collect();
    assert!(rows.iter().all(|row| row.len() == 10 && row[1] == "a_b_c"), "{lines}");
    assert_eq!(rows.iter().map(|row| row[2].parse::<u64>().unwrap()).sum::<u64>(), 1);
    let ms: u64 = rows[0][0].parse().unwrap();
    let between = |from, to| dashboard.get(&format!("/metric?startTime={from}&endTime={to}")).1;
    assert_eq!(between(ms, ms).lines().count(), 1);
    assert_eq!(between(ms - 7000, ms - 1000), "");
}
