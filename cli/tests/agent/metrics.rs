//! /metrics, as Prometheus's own checker reads it.

use std::fs::{self, File};
use std::process::{Command, Output};

use nix::sys::signal::Signal;

use crate::support::*;

const RULES: &str = r#"
[[limit]]
name = "say \"no\"\\"
resource = "api"
rate = "2/h"
cluster = true

[[limit]]
pattern = "(?s).*"
rate = "1/h"
per = "key"
shadow = true

[[breaker]]
resource = "支付"
consecutive_errors = 1

[[bulkhead]]
resource = "支付"
max = 8
"#;

fn promtool(host: &Host, page: &str) -> Output {
    fs::write(host.path("page"), page).unwrap();
    let mut command =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../target/tools/promtool"));
    command.args(["check", "metrics"]).stdin(File::open(host.path("page")).unwrap());
    command.output().expect("promtool: run `make cluster-tools`")
}

#[test]
fn promtool_accepts_the_page_whatever_the_names() {
    let mut host = Host::new(RULES);
    host.start_agent(&[]);
    // A host that has had no lease admits one call, and then the rate.
    assert_eq!(host.admits(5), 1);
    for name in ["a \"quoted\"\\ name\nof two lines", "支付", "\u{1b}[2J\r", "\u{fffd}001b[2J\r"]
    {
        host.engine.guard(name).unwrap().enter().unwrap().fail();
    }
    let (head, page) = host.request("GET /metrics?debug=1");
    assert!(head.starts_with("HTTP/1.1 200") && head.contains("text/plain; version=0.0.4"));
    let checked = promtool(&host, &page);
    assert!(checked.status.success(), "{checked:?}");
    assert!(!promtool(&host, &page.replace("\\n", "\n")).status.success());

    for line in [
        r#"resilience_calls_total{resource="a \"quoted\"\\ name\nof two lines",outcome="failure"} 1"#,
        r#"resilience_rejections_total{resource="api",reason="limit",enforced="true"} 4"#,
        r#"resilience_breaker_state{resource="支付",state="open"} 1"#,
        r#"resilience_concurrency_limit{resource="支付"} 8"#,
        r#"resilience_cluster_leased{source="default",rule="say \"no\"\\"} 0"#,
    ] {
        assert!(page.lines().any(|other| other == line), "{line} is not in\n{page}");
    }
    assert!(page.chars().all(|character| character == '\n' || !character.is_control()));
    let mut series: Vec<_> = page.lines().map(|line| line.rsplit_once(' ').unwrap().0).collect();
    series.sort_unstable();
    assert!(series.windows(2).all(|pair| pair[0] != pair[1]), "a series appears twice");
}

#[test]
fn the_agent_serves_one_page_on_loopback_and_stops_cleanly() {
    let mut host = Host::new("");
    host.start_agent(&[]);
    assert!(host.address().starts_with("127.0.0.1:"));
    assert!(host.request("GET /").0.starts_with("HTTP/1.1 404"));
    assert!(host.request("POST /metrics").0.starts_with("HTTP/1.1 405"));
    let mut second = resilience();
    second.args(["agent", "--listen", &host.address(), "--shared"]).arg(host.path("other"));
    assert!(failure(second.output().unwrap()).contains("cannot listen on 127.0.0.1:"));
    assert!(!host.path("other").exists());
    assert_eq!(host.agent().end(Signal::SIGTERM).code(), Some(0));
}
