//! What all HTTP and gRPC adapters share.

use std::time::{Duration, SystemTime};

use resilience::http::{self, Finding, Mark, Problem, Routed, Routes, TrustedProxies};
use resilience::{Engine, Outcome, Reason, RuleSet, grpc};

fn key(proxies: &str, peer: &str, forwarded: impl AsRef<[u8]>) -> Option<String> {
    let proxies = TrustedProxies::parse(proxies).unwrap();
    let key = proxies.client_key(peer.as_bytes(), forwarded.as_ref())?;
    Some(String::from_utf8(key.as_bytes().to_vec()).unwrap())
}

#[test]
fn every_form_of_an_address_gives_one_key() {
    let forms: [(&str, &[&str]); 4] = [
        ("192.0.2.7", &["192.0.2.7:5000", "::ffff:192.0.2.7", "[::FFFF:c000:207]:80"]),
        ("192.0.2.7", &["::ffff:192.0.2.7:5000", "64:ff9b::192.0.2.7", " 192.0.2.7 "]),
        (
            "2001:db8:1:2::/64",
            &["2001:db8:1:2::1", "[2001:DB8:1:2:a:b:c:d]:443", "2001:db8:1:2:0:0:0:9%eth0"],
        ),
        ("::1", &["::1", "[::1]:9", "0:0:0:0:0:0:0:1"]),
    ];
    for (expected, forms) in forms {
        for form in forms {
            assert_eq!(key("", form, "").unwrap(), expected, "{form} as the peer");
            assert_eq!(key("private", "10.0.0.1", form).unwrap(), expected, "{form} forwarded");
        }
    }
    assert_eq!(key("", "testclient", "192.0.2.7").unwrap(), "testclient");
    assert_eq!(key("", &"x".repeat(99), "").unwrap(), "x".repeat(64));
}

#[test]
fn a_forwarded_header_is_believed_only_as_far_as_trusted_proxies_wrote_it() {
    for (peer, forwarded, expected) in [
        ("192.0.2.7", "198.51.100.1", "192.0.2.7"),
        ("11.0.0.1", "198.51.100.1", "11.0.0.1"),
        ("10.0.0.1", "198.51.100.1, 192.0.2.7", "192.0.2.7"),
        ("[::ffff:10.0.0.1]:80", "198.51.100.1,192.0.2.7 , 10.9.9.9,,", "192.0.2.7"),
        ("2001:db8:ff::1", "10.0.0.3, 10.0.0.2", "10.0.0.3"),
        ("10.0.0.1", "", "10.0.0.1"),
        ("10.0.0.1", "198.51.100.1, unknown", "10.0.0.1"),
        ("10.0.0.1", "\"198.51.100.1, 192.0.2.7", "192.0.2.7"),
        ("10.0.0.1", "for=198.51.100.1, proto=https;For=\"192.0.2.7:1\";by=x", "192.0.2.7"),
        ("10.0.0.1", "for=\"[2001:db8:1:2::5]:1\"", "2001:db8:1:2::/64"),
        ("10.0.0.1", r#"for=192.0.2.7;host="a\",for=198.51.100.1;b=""#, "192.0.2.7"),
    ] {
        let found = key("10.0.0.0/8, 2001:db8:ff::/48", peer, forwarded);
        assert_eq!(found.unwrap(), expected, "{forwarded:?} from {peer}");
    }
    assert_eq!(key("0.0.0.0/0", "10.0.0.1", b"\xff, 192.0.2.7").unwrap(), "192.0.2.7");
}

#[test]
fn nothing_that_a_client_puts_first_changes_its_key() {
    let pieces = ["\"", "\\", ",", ";", "for=", "10.0.0.9", "198.51.100.1", " ", "[", "unix:"];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let claim: String =
            (0..random.usize(..8)).map(|_| random.choice(pieces).unwrap()).collect();
        for appended in ["192.0.2.7", "for=\"192.0.2.7\";proto=http, for=10.0.0.2"] {
            let found = key("private", "10.0.0.1", format!("{claim}, {appended}"));
            assert_eq!(found.unwrap(), "192.0.2.7", "after {claim:?}");
        }
    }
}

#[test]
fn clients_behind_a_unix_socket_never_share_a_key() {
    for peer in ["", "@", "/run/app.sock", "unix:", "localhost"] {
        assert_eq!(key("", peer, "198.51.100.1, 192.0.2.7").unwrap(), "192.0.2.7");
        assert_eq!(key("", peer, ""), None);
    }
}

#[test]
fn a_proxy_that_is_no_address_is_named_in_the_error() {
    for entry in ["*", "proxy.internal", "10.0.0.0/33", "10.0.0.0/", "::/129", "10.0.0.1:80"] {
        let error = TrustedProxies::parse(&format!("::1,{entry}")).unwrap_err().to_string();
        assert!(error.contains(&format!("\"{entry}\" is not an IP address")), "{error}");
    }
}

#[test]
fn every_spelling_of_a_host_gives_one_name() {
    for (scheme, authority, expected) in [
        ("http", "API.Example", "api.example"),
        ("HTTP", "api.example:80", "api.example"),
        ("http", "api.example.:080", "api.example"),
        ("http", "api.example:", "api.example"),
        ("https", "ann:p@ss@api.example:443", "api.example"),
        ("https", "api.example:80", "api.example:80"),
        ("http", "api.example:08080", "api.example:8080"),
        ("http", "api.example:HTTP", "api.example:http"),
        ("http", "[2001:DB8:0::1]:80", "[2001:db8::1]"),
        ("http", "2001:db8::1", "[2001:db8::1]"),
        ("http", "[::ffff:192.0.2.7]:81", "192.0.2.7:81"),
    ] {
        assert_eq!(http::host_name(scheme, authority), expected);
    }
}

#[test]
fn retry_after_is_read_in_every_form_that_servers_send() {
    // RFC 9110's example, Sun, 06 Nov 1994 08:49:37 GMT, is 784111777.
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(784_111_777 - 30);
    let wait = |value, date| http::retry_after(value, date, now).map(|wait| wait.as_secs_f64());
    for value in [
        "30",
        " 030 ",
        "30.0",
        "30s",
        "5, 30",
        "Sun, 06 Nov 1994 08:49:37 GMT",
        "Sunday, 06-Nov-94 08:49:37 GMT",
        "Sun Nov  6 08:49:37 1994",
        "Sun, 6 Nov 1994 09:49:37 +0100",
        "1994-11-06T08:49:37Z",
        "1994-11-06T08:49:37.000Z",
        "1994-11-06T03:19:37-05:30",
    ] {
        assert_eq!(wait(value, ""), Some(30.0), "{value}");
    }
    assert_eq!(wait("0.25", ""), Some(0.25));
    assert_eq!(
        wait("Fri, 01 Mar 2024 00:00:00 GMT", "Wed, 28 Feb 2024 23:59:59 GMT"),
        Some(86401.0)
    );
    assert_eq!(wait("1700000060", "Tue, 14 Nov 2023 22:13:20 GMT"), Some(60.0));
    assert_eq!(http::retry_after(&"9".repeat(400), "", now), Some(Duration::MAX));
    for value in [
        "",
        "0",
        "-5",
        "inf",
        "1e3",
        "soon",
        "Sun, 06 Nov 1994 08:00:00 GMT",
        "Sun, 06 Nov 1994 25:00:00 GMT",
    ] {
        assert_eq!(wait(value, ""), None, "{value}");
    }
}

#[test]
fn a_refusal_is_a_problem_document_that_keeps_a_message_as_text() {
    let rules = "[[limit]]\nresource = 'a'\nname = 'secret'\nrate = '1/min'\nmessage = 'a \"b\"'";
    let engine = Engine::new(RuleSet::from_text(rules).unwrap()).unwrap();
    let guard = engine.guard("a").unwrap();
    guard.enter().unwrap().succeed();
    let problem = Problem::from(&guard.enter().unwrap_err());
    assert_eq!(problem.status, 429);
    assert!(problem.retry_after_seconds.is_some());
    assert_eq!(
        problem.body,
        r#"{"status":429,"title":"Too Many Requests","reason":"limit","detail":"a \"b\""}"#
    );
    assert_eq!(Problem::unavailable().body, r#"{"status":503,"title":"Service Unavailable"}"#);
}

#[test]
fn only_a_servers_own_faults_count_against_it() {
    let outcomes = [200, 404, 429, 500, 501, 503].map(http::outcome);
    let (success, neutral, failure) = (Outcome::Success, Outcome::Neutral, Outcome::Failure);
    assert_eq!(outcomes, [success, success, neutral, failure, success, failure]);
    let failures: Vec<u32> = (0..=16).filter(|code| grpc::outcome(*code) == failure).collect();
    assert_eq!(failures, [2, 13, 14, 15]);
    assert_eq!([Reason::Access, Reason::Limit, Reason::Breaker].map(grpc::code_for), [7, 8, 14]);
}

fn routes(rules: &str, exempt: &[&str]) -> (Engine, Routes) {
    let engine = Engine::new(RuleSet::from_text(rules).unwrap()).unwrap();
    let routes = Routes::new(&engine, exempt.iter().map(|route| (*route).to_owned()).collect());
    (engine, routes)
}

/// A request's resources. With no route given, or only a subtree, the router is hidden.
fn resources(routes: &Routes, line: &str, given: &[&str]) -> String {
    let (method, path) = line.split_once(' ').unwrap();
    let may_go_on = given.first().is_none_or(|route| route.ends_with('/'));
    let host = "shop.example:80";
    let request = Routed { method, host, path, routes: given, may_go_on, prefix_segments: 2 };
    let mut names = Vec::new();
    let finding = routes.find(&request, |name| names.push(name.to_owned())).unwrap();
    assert_eq!(finding == Finding::Exempt, names.is_empty());
    names.join(", ")
}

#[test]
fn a_rule_covers_a_route_with_its_method_or_without() {
    let (engine, routes) = routes(
        "limit = [{resources = ['/a', 'POST /a', '/api/'], rate = '9/s'},
                  {pattern = 'GET /b.*', rate = '9/s'},
                  {pattern = '.*/c.*', except = ['GET /cart'], rate = '9/s'}]",
        &[],
    );
    assert_eq!(resources(&routes, "GET /a", &["GET /a"]), "GET /a, /a");
    assert_eq!(resources(&routes, "POST /a", &["/a"]), "/a, POST /a");
    assert_eq!(resources(&routes, "HEAD /b", &["/b"]), "/b, GET /b");
    assert_eq!(resources(&routes, "PUT /b", &["/b"]), "/b");
    assert_eq!(resources(&routes, "GET /c", &["GET /c"]), "GET /c");
    assert_eq!(resources(&routes, "GET /cart", &["GET /cart"]), "GET /cart");
    assert_eq!(resources(&routes, "GET /api/x", &["/api/x", "/api/", "/"]), "/api/x, /api/");
    engine.load_text("[]").unwrap();
    assert_eq!(resources(&routes, "GET /a", &["GET /a"]), "GET /a");
}

#[test]
fn behind_a_hidden_router_a_path_passes_the_rules_of_every_route_that_it_may_reach() {
    let (_, routes) = routes(
        "limit = [{resources = ['/', '/items/:id', 'GET /items/new', '/files/{path...}', '/files/index',
                   '/admin/', 'GET shop.example/cart', 'other.example/cart'], rate = '9/s'}]",
        &["/health", "/static/"],
    );
    for (line, expected) in [
        ("GET /", "/, http"),
        ("GET /other", "http"),
        ("GET /items/1", "/items/:id, http"),
        ("HEAD /items/new", "GET /items/new, http"),
        ("POST /items/new", "/items/:id, http"),
        ("GET /items/%6eew", "/items/:id, GET /items/new, http"),
        ("GET /items%2F1", "/items/:id, http"),
        ("GET //x/../items/1/", "/items/:id, http"),
        ("GET /api/v1/items/1", "/items/:id, http"),
        ("GET /api/v1/old/items/1", "http"),
        ("GET /files/a/b", "/files/{path...}, http"),
        ("GET /files/index", "/files/index, http"),
        ("GET /admin/items/1", "/admin/, /items/:id, http"),
        ("GET /cart", "GET shop.example/cart, http"),
        ("GET /health", ""),
        ("GET /static/a/b", ""),
        ("GET /x/health", "http"),
        ("GET /static/../items/1", "/items/:id, http"),
        ("GET /static/%2e%2e/items/1", "/items/:id, http"),
    ] {
        assert_eq!(resources(&routes, line, &[]), expected, "{line}");
    }
    routes.mark("GET", "/items/:id", Mark::GuardedInside);
    assert_eq!(resources(&routes, "GET /items/1", &[]), "http");
    assert_eq!(resources(&routes, "PUT /items/1", &[]), "/items/:id, http");
    routes.mark("GET", "GET /items/new", Mark::Visible);
    assert_eq!(resources(&routes, "GET /docs/items/new", &["/docs/"]), "/docs/");
}

#[test]
fn the_paths_that_a_pattern_matches_share_one_resource_that_it_covers() {
    let long = format!("/({}|items)/.+", "é".repeat(300));
    for pattern in ["/items/.+", "GET /(items|users)/[^/]+", r"GET /items/\{id\}", &long] {
        let rule =
            format!("limit = [{{pattern = '{pattern}', except = ['/items/free'], rate = '1/h'}}]");
        let (engine, routes) = routes(&rule, &[]);
        let allowed =
            ["GET /items/1", "HEAD /v1/items/2", "GET /items/free", "GET /other"].map(|line| {
                resources(&routes, line, &[])
                    .split(", ")
                    .all(|name| engine.guard(name).unwrap().allow())
            });
        assert_eq!(allowed, [true, false, true, true], "{pattern}");
    }
}
