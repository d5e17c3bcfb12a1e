//! The layer around axum's router, without sockets.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::ConnectInfo;
use axum::http::{Request, Response};
use axum::routing::{get, post};
use resilience::{
    Call, Counter, Engine, ManualClock, Options, Priority, RuleSet, current_priority,
};
use resilience_tower::{GuardLayer, Refusal};
use tower_layer::Layer;
use tower_service::Service;

fn open(rules: &str) -> (Engine, ManualClock) {
    let (rules, clock) = (RuleSet::from_text(rules).unwrap(), ManualClock::new());
    (Options::new().rules(rules).clock(clock.clone()).open().unwrap(), clock)
}

fn count(engine: &Engine, resource: &str, counter: Counter) -> u64 {
    engine.guard(resource).unwrap().stats().unwrap().counts.get(counter)
}

async fn send<S, B>(app: &mut S, line: &str) -> Response<B>
where
    S: Service<Request<Body>, Response = Response<B>, Error = Infallible>,
{
    let (method, path) = line.split_once(' ').unwrap();
    let peer = ConnectInfo(SocketAddr::from(([192, 0, 2, 7], 5000)));
    let request = Request::builder().method(method).uri(path).extension(peer);
    poll_fn(|context| app.poll_ready(context)).await.unwrap();
    app.call(request.body(Body::empty()).unwrap()).await.unwrap()
}

async fn statuses<S, B>(app: &mut S, lines: &[&str]) -> Vec<u16>
where
    S: Service<Request<Body>, Response = Response<B>, Error = Infallible>,
{
    let mut statuses = Vec::new();
    for line in lines {
        statuses.push(send(app, line).await.status().as_u16());
    }
    statuses
}

#[tokio::test]
async fn the_resource_that_is_charged_is_the_route_whose_handler_ran() {
    let mut served = 0;
    for seed in 0..25 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut path = |parts: &[&str]| -> String {
            let segments = (0..random.usize(1..4))
                .map(|at| random.choice(parts).unwrap().replace('N', &at.to_string()));
            segments.map(|segment| format!("/{segment}")).collect()
        };
        let mut routes: Vec<String> = (0..6).map(|_| path(&["a", "b", "c", "{pN}"])).collect();
        routes.sort();
        routes.dedup();
        let ran = Arc::new(Mutex::new(None));
        let router = |prefix: &str| {
            routes.iter().fold(Router::new(), |router, route| {
                let (ran, name) = (ran.clone(), format!("{prefix}{route}"));
                router.route(route, get(move || async move { *ran.lock().unwrap() = Some(name) }))
            })
        };
        let app = || router("").nest("/nested", router("/nested"));
        let names = routes.iter().flat_map(|route| [route.clone(), format!("/nested{route}")]);
        let rule = |name| format!("[[bulkhead]]\nresource = '{name}'\nmax = 9\n");
        let (engine, _) = open(&names.map(rule).collect::<String>());
        let layer = GuardLayer::new(&engine);
        let (mut inside, mut outside) = (app().layer(layer.clone()), layer.layer(app()));

        let admitted = || -> Vec<(String, u64)> {
            let resources = engine.stats().unwrap().resources.into_iter();
            let routes = resources.filter(|resource| resource.name != "http");
            routes.map(|route| (route.name, route.counts.get(Counter::Admitted))).collect()
        };
        let mut latest = admitted();
        for round in 0..40 {
            let line =
                format!("GET {}", path(&["a", "b", "c", "nested", "%61", "a%2Fb", "", ".."]));
            if round % 2 == 0 {
                send(&mut inside, &line).await;
            } else {
                send(&mut outside, &line).await;
            }
            let before = std::mem::replace(&mut latest, admitted());
            let Some(route) = ran.lock().unwrap().take() else { continue };
            let charged = latest.iter().filter(|now| now.1 != 0 && !before.contains(now));
            // Outside the router, a layer between may decode or tidy the path, which counts too.
            let is_ambiguous =
                round % 2 == 1 && ["%", "//", ".."].iter().any(|odd| line.contains(odd));
            let charged = charged.filter(|(name, _)| !is_ambiguous || *name == route);
            assert_eq!(
                charged.map(|(name, _)| name).collect::<Vec<_>>(),
                [&route],
                "{seed}: {line}"
            );
            served += 1;
        }
    }
    assert!(served > 80, "only {served} requests reached a handler");
}

#[tokio::test]
async fn a_limit_holds_wherever_the_layer_is() {
    let requests = ["GET /api/search", "HEAD /api/search", "GET /api/search", "POST /api/search"];
    let api = || Router::new().route("/search", get("found").post("saved"));
    for arrangement in 0..4 {
        let (engine, _) =
            open("limit = [{resource = 'GET /api/search', rate = '2/h', per = 'key'}]");
        let layer = GuardLayer::new(&engine);
        let mut app = match arrangement {
            0 => Router::new().nest("/api", api()).layer(layer),
            1 => Router::new().nest("/api", api().layer(layer)),
            2 => Router::new().nest_service("/api", api()).layer(layer),
            _ => Router::new().fallback_service(
                layer.layer(Router::new().nest("/api", api().layer(layer.clone()))),
            ),
        };
        assert_eq!(statuses(&mut app, &requests).await, [200, 200, 429, 200], "{arrangement}");
    }
}

#[tokio::test]
async fn a_wrapped_router_has_every_route_guarded_and_knows_each_client() {
    let (engine, _) = open("limit = [{pattern = '/.*', rate = '1/h', per = 'key'}]");
    let app = Router::new().route("/first", get(())).merge(Router::new().route("/last", get(())));
    let mut server = GuardLayer::new(&engine).wrap(app);
    for client in [1, 2] {
        let mut app = server.call(SocketAddr::from(([192, 0, 2, client], 5000))).await.unwrap();
        let requests = ["GET /first", "GET /last", "GET /first", "GET /last"];
        assert_eq!(statuses(&mut app, &requests).await, [200, 200, 429, 429]);
    }
}

#[tokio::test]
async fn an_exemption_wins_over_a_named_resource() {
    let (engine, _) = open("limit = [{resource = 'free', rate = '0/s'}]");
    let layer = GuardLayer::new(&engine).resource(|_| Some("free".into())).exempt(["GET /health"]);
    let mut app = Router::new().route("/health", get("ok").post("ok")).layer(layer);
    assert_eq!(statuses(&mut app, &["GET /health", "POST /health"]).await, [200, 429]);
}

#[tokio::test]
async fn a_body_holds_its_seat_and_a_slow_client_is_no_timeout() {
    let (engine, clock) =
        open("bulkhead = [{resource = '/', max = 1}]\ntimeout = [{resource = '/', after = '1h'}]");
    let chunks = || async {
        Body::from_stream(futures_util::stream::iter(["a", "b"].map(Ok::<_, Infallible>)))
    };
    let mut app = Router::new().route("/", get(chunks)).layer(GuardLayer::new(&engine));
    let mut body = send(&mut app, "GET /").await.into_body();
    while poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await.is_some() {
        assert_eq!(send(&mut app, "GET /").await.status(), 503);
        clock.advance(Duration::from_secs(7200));
    }
    assert_eq!(count(&engine, "/", Counter::Succeeded), 1);
    assert_eq!(count(&engine, "/", Counter::TimedOut), 0);
}

#[tokio::test]
async fn clients_that_leave_a_new_route_are_no_timeouts() {
    let (engine, clock) = open("[]");
    let hang = get(std::future::pending::<()>);
    let mut app = Router::new().route("/", hang).layer(GuardLayer::new(&engine));
    for _ in 0..20 {
        let mut request = Box::pin(send(&mut app, "GET /"));
        assert!(futures_util::FutureExt::now_or_never(&mut request).is_none());
        clock.advance(Duration::from_secs(2));
    }
    assert_eq!(count(&engine, "/", Counter::Cancelled), 20);
}

#[tokio::test]
async fn a_request_waits_for_a_seat() {
    let (engine, _) = open("bulkhead = [{resource = '/', max = 1, queue = 1}]");
    let mut app = Router::new().route("/", get(())).layer(GuardLayer::new(&engine));
    let seat = engine.guard("/").unwrap().enter().unwrap().into_owned();
    let mut waiting = Box::pin(send(&mut app, "GET /"));
    assert!(futures_util::FutureExt::now_or_never(&mut waiting).is_none());
    seat.succeed();
    let response = tokio::time::timeout(Duration::from_secs(60), waiting).await.unwrap();
    assert_eq!(response.status(), 200);
}

#[tokio::test]
async fn a_handler_inherits_its_requests_priority() {
    let (engine, _) = open("[]");
    let layer =
        GuardLayer::new(&engine).priority(|request| Priority::from_name(request.uri.query()?));
    let handler = || async { [("priority", current_priority().name())] };
    let mut app = Router::new().route("/", get(handler)).layer(layer);
    assert_eq!(send(&mut app, "GET /?low").await.headers()["priority"], "low");
    assert_eq!(send(&mut app, "GET /").await.headers()["priority"], "normal");
}

#[tokio::test]
async fn a_handlers_calls_have_its_requests_origin() {
    let (engine, _) = open("access = [{resource = 'db', deny = ['crawler']}]");
    let layer = GuardLayer::new(&engine).origin(|request| Some(request.uri.query()?.to_owned()));
    let (db, pool) = (engine.guard("db").unwrap(), engine.guard("pool").unwrap());
    let handler = async move || {
        tokio::task::yield_now().await;
        let here = db.allow();
        let pooled = pool.call().run_pooled(move |_| Ok::<_, ()>(db.allow())).unwrap();
        [("admitted", format!("{here} {pooled}"))]
    };
    let mut app = Router::new().route("/", get(handler)).layer(layer);
    assert_eq!(send(&mut app, "GET /?crawler").await.headers()["admitted"], "false false");
    assert_eq!(send(&mut app, "GET /").await.headers()["admitted"], "true true");
}

#[tokio::test]
async fn each_resource_of_a_request_is_inbound_and_system_rules_count_it_once() {
    let (engine, _) = open(
        "limit = [{resource = 'GET /', rate = '9/h'}, {resource = '/', rate = '9/h'},
                  {pattern = '.*', rate = '0/s', outbound_only = true}]
         system = {max_rate = '2/h'}",
    );
    let app = Router::new().route("/", get(())).layer(GuardLayer::new(&engine));
    let mut app = GuardLayer::new(&engine).resource(|_| Some("site".to_owned())).layer(app);
    assert_eq!(statuses(&mut app, &["GET /"; 3]).await, [200, 200, 503]);
}

#[tokio::test]
async fn a_request_that_a_later_resource_refuses_uses_up_nothing() {
    let limits = ["resource = 'site'", "resource = 'GET /'"]
        .map(|name| format!("{{{name}, rate = '2/h'}}, {{{name}, rate = '2/h', per = 'key'}}"));
    for wait in ["", ", queue = 1, max_wait = '1ms'"] {
        let rules = format!(
            "limit = [{}]\nsystem = {{max_rate = '3/h'}}\nbulkhead = [{{resource = '/', max = 1{wait}}}]",
            limits.join(", ")
        );
        let engine = Engine::new(RuleSet::from_text(&rules).unwrap()).unwrap();
        let app = Router::new().route("/", get(())).layer(GuardLayer::new(&engine));
        let mut app = GuardLayer::new(&engine).resource(|_| Some("site".to_owned())).layer(app);
        let seat = engine.guard("/").unwrap().enter().unwrap().into_owned();
        assert_eq!(statuses(&mut app, &["GET /"; 3]).await, [503; 3], "{wait}");
        seat.succeed();
        assert_eq!(statuses(&mut app, &["GET /"; 3]).await, [200, 200, 429], "{wait}");
    }
}

#[tokio::test]
async fn a_refusal_inside_a_handler_stays_charged() {
    let (engine, _) = open(
        "limit = [{resource = 'GET /', rate = '2/h'}]
         breaker = [{resource = 'db', force = 'open'}]",
    );
    let db = engine.guard("db").unwrap();
    let handler = async move || db.enter().map(|permit| permit.succeed()).map_err(Refusal);
    let mut app = Router::new().route("/", get(handler)).layer(GuardLayer::new(&engine));
    assert_eq!(statuses(&mut app, &["GET /"; 3]).await, [503, 503, 429]);
}

#[tokio::test]
async fn the_quota_that_is_sent_is_the_tightest_of_all_a_requests_resources() {
    let names = ["site", "GET /", "/"];
    for tightest in names {
        let rules = names.map(|name| {
            format!(
                "[[limit]]\nresource = '{name}'\nrate = '{}/h'\n",
                if name == tightest { 2 } else { 9 }
            )
        });
        let (engine, _) = open(&rules.concat());
        let layer =
            || GuardLayer::new(&engine).quota_headers(resilience::http::HeaderStyle::Legacy);
        let app = Router::new().route("/", get(())).layer(layer());
        let mut app = layer().resource(|_| Some("site".to_owned())).layer(app);
        for remaining in ["1", "0", "0"] {
            let response = send(&mut app, "GET /").await;
            assert_eq!(response.headers()["x-ratelimit-remaining"], remaining, "{tightest}");
        }
    }
}

#[tokio::test]
async fn a_handlers_calls_have_its_route_as_their_entrance() {
    let lines = ["enter", "async", "pooled", "body", "stated"].map(|way| format!("?{way}"));
    for entrance in ["/export", "GET /export"] {
        let (engine, _) =
            open(&format!("limit = [{{resource = 'db', entrance = '{entrance}', rate = '0/s'}}]"));
        let db = engine.guard("db").unwrap();
        let handler = get(async move |uri: axum::http::Uri| {
            tokio::task::yield_now().await;
            let ask = {
                let db = db.clone();
                move || Ok::<_, Infallible>(db.allow().to_string())
            };
            Body::from(match uri.query().unwrap() {
                "enter" => db.enter().map(|permit| permit.succeed()).is_ok().to_string(),
                "async" => {
                    db.call_async().run(|_| async { Ok::<_, ()>(()) }).await.is_ok().to_string()
                }
                "pooled" => {
                    db.engine().guard("pool").unwrap().call().run_pooled(move |_| ask()).unwrap()
                }
                "body" => {
                    return Body::from_stream(futures_util::stream::once(async move { ask() }));
                }
                _ => db.allow_with(&Call::new().entrance("other")).is_ok().to_string(),
            })
        });
        let app = Router::new().route("/export", handler.clone()).route("/other", handler);
        let mut app = app.layer(GuardLayer::new(&engine));
        for (route, query) in lines.iter().flat_map(|query| [("/export", query), ("/other", query)])
        {
            let body = send(&mut app, &format!("GET {route}{query}")).await.into_body();
            let is_admitted = axum::body::to_bytes(body, 10).await.unwrap() == "true";
            assert_eq!(
                is_admitted,
                route == "/other" || query == "?stated",
                "{entrance}: {route}{query}"
            );
        }
    }
}

#[tokio::test]
async fn a_subtree_covers_the_routes_that_are_nested_under_it() {
    let api = || {
        Router::new()
            .route("/items/{id}", get(()))
            .nest("/admin", Router::new().route("/users", get(())))
    };
    let requests = ["GET /api/items/1", "GET /api/admin/users", "GET /api/items/2", "GET /apiary"];
    for app in [Router::new().nest("/api", api()), Router::new().nest_service("/api", api())] {
        let app = app.route("/apiary", get(()));
        for name in ["/api/", "GET /api/"] {
            let (engine, _) = open(&format!("limit = [{{resource = '{name}', rate = '2/h'}}]"));
            let mut app = app.clone().layer(GuardLayer::new(&engine));
            assert_eq!(statuses(&mut app, &requests).await, [200, 200, 429, 200], "{name}");
        }
        let (engine, _) = open("limit = [{pattern = '.*', rate = '0/s'}]");
        let mut app = app.layer(GuardLayer::new(&engine).exempt(["/api/"]));
        assert_eq!(statuses(&mut app, &requests).await, [200, 200, 200, 429]);
    }
    let (engine, _) = open("limit = [{resource = '/api/{$}', rate = '0/s'}]");
    let mut app =
        Router::new().nest("/api", api()).route("/api/", get(())).layer(GuardLayer::new(&engine));
    assert_eq!(statuses(&mut app, &["GET /api/", "GET /api/items/1"]).await, [429, 200]);
}

#[tokio::test]
async fn a_quota_is_sent_with_a_response_and_with_a_refusal() {
    let (engine, _) = open("limit = [{resource = '/', rate = '2/min', per = 'key'}]");
    let layer = GuardLayer::new(&engine).quota_headers(resilience::http::HeaderStyle::Both);
    let mut app = Router::new().route("/", get(())).layer(layer);
    for (status, remaining) in [(200, "1"), (200, "0"), (429, "0")] {
        let response = send(&mut app, "GET /").await;
        assert_eq!(response.status(), status);
        assert_eq!(response.headers()["x-ratelimit-remaining"], remaining);
        assert!(response.headers().contains_key("ratelimit-policy"));
    }
}

#[tokio::test]
async fn a_pattern_holds_where_axum_gives_no_route() {
    let api = || Router::new().route("/items/{id}", get("item")).route("/other", get("other"));
    let requests = ["GET /api/items/1", "GET /api/items/2", "GET /api/items/3", "GET /api/other"];
    // axum names a nested route with its prefix, so the last pattern is for some other route.
    for (pattern, third) in
        [("/api/items/.*", 429), (r"GET /api/items/\{id\}", 429), ("/items/.*", 200)]
    {
        let layer = || {
            GuardLayer::new(&open(&format!("limit = [{{pattern = '{pattern}', rate = '2/h'}}]")).0)
        };
        let mut outside = layer().layer(Router::new().nest("/api", api()));
        assert_eq!(statuses(&mut outside, &requests).await, [200, 200, third, 200], "{pattern}");
        let mut around = Router::new().nest_service("/api", api()).layer(layer());
        assert_eq!(statuses(&mut around, &requests).await, [200, 200, third, 200], "{pattern}");
    }
}

#[tokio::test]
async fn an_outer_layer_spares_no_request_another_key_or_another_engine() {
    let rules = "limit = [{resource = '/', rate = '1/h', per = 'key'}]";
    let by_query =
        |engine: &Engine| GuardLayer::new(engine).key(|it| it.uri.query().map(Into::into));
    let route = |layer| Router::new().route("/", get(())).layer::<GuardLayer>(layer);
    let (engine, _) = open(rules);
    let mut app = route(GuardLayer::new(&engine)).layer(by_query(&engine));
    assert_eq!(statuses(&mut app, &["GET /?a", "GET /?b"]).await, [200, 429]);
    let mut app = route(GuardLayer::new(&open(rules).0)).layer(GuardLayer::new(&open("[]").0));
    assert_eq!(statuses(&mut app, &["GET /", "GET /"]).await, [200, 429]);
}

#[tokio::test]
async fn a_slow_or_broken_upload_is_no_fault_of_its_handler() {
    let (engine, clock) = open("timeout = [{resource = '/', after = '1h'}]");
    let read = |body: Body| async move {
        let read = axum::body::to_bytes(body, 100).await;
        read.map_err(|_| axum::http::StatusCode::INTERNAL_SERVER_ERROR)
    };
    let mut app = Router::new().route("/", post(read)).layer(GuardLayer::new(&engine));
    for (chunk, counter) in [(Ok(""), Counter::Succeeded), (Err("cut off"), Counter::Cancelled)] {
        let clock = clock.clone();
        let upload = Body::from_stream(futures_util::stream::once(async move {
            tokio::task::yield_now().await;
            clock.advance(Duration::from_secs(7200));
            chunk
        }));
        drop(app.call(Request::post("/").body(upload).unwrap()).await.unwrap());
        assert_eq!(count(&engine, "/", counter), 1, "{chunk:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_gets_its_whole_timeout_unless_its_client_takes_longer_than_that() {
    const HANG: u64 = 1_000_000;
    let sleep = |seconds| tokio::time::sleep(Duration::from_secs(seconds));
    for (uploading, serving, status, took, counter) in [
        (40, 99, 200, 139, Counter::Succeeded),
        (99, 99, 200, 198, Counter::Succeeded),
        (150, 49, 200, 199, Counter::Succeeded),
        (70, HANG, 504, 170, Counter::TimedOut),
        (110, 99, 504, 200, Counter::Cancelled),
        (HANG, 0, 504, 200, Counter::Cancelled),
    ] {
        let (engine, _) = open("timeout = [{resource = '/', after = '100s'}]");
        let handler = post(async move |_: String| sleep(serving).await);
        let mut app = Router::new().route("/", handler).layer(GuardLayer::new(&engine));
        let upload = Body::from_stream(futures_util::stream::once(async move {
            sleep(uploading).await;
            Ok::<_, Infallible>("")
        }));
        let began = tokio::time::Instant::now();
        let response = app.call(Request::post("/").body(upload).unwrap()).await.unwrap();
        assert_eq!(
            (response.status().as_u16(), began.elapsed().as_secs(), count(&engine, "/", counter)),
            (status, took, 1),
            "{uploading} + {serving}"
        );
    }
}

#[tokio::test]
async fn a_rule_that_cannot_apply_says_so_with_the_remedy() {
    const NAME: &str = "a_rule_that_cannot_apply_says_so_with_the_remedy";
    // Standard error can be read only from another process.
    let Ok(wiring) = std::env::var(NAME) else {
        let stderr = |wiring| {
            let mut test = Command::new(std::env::current_exe().unwrap());
            let output = test.args(["--exact", NAME]).env(NAME, wiring).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stderr).unwrap()
        };
        assert_eq!(stderr("right"), "");
        assert_eq!(stderr("added later").matches("routes that were added before").count(), 1);
        assert_eq!(stderr("no peer").matches("serve the router through").count(), 1);
        assert_eq!(stderr("outside").matches("give the Router that has the routes").count(), 1);
        let nested = stderr("nested service");
        assert!(nested.contains("with Router::nest") && !nested.contains("wrap"), "{nested}");
        return;
    };
    let (engine, _) = open("limit = [{resource = '/a', rate = '1/h', per = 'key'}]");
    let (router, layer) = (Router::new().route("/a", get(())), GuardLayer::new(&engine));
    let requests = ["GET /a", "GET /a", "GET /b"];
    match &*wiring {
        "right" => {
            let mut server = layer.clone().wrap(router.layer(layer));
            let mut app = server.call(SocketAddr::from(([192, 0, 2, 7], 5000))).await.unwrap();
            assert_eq!(statuses(&mut app, &requests).await, [200, 429, 404]);
        }
        "nested service" => {
            let (engine, _) = open("limit = [{resource = '/api/a', rate = '0/s'}]");
            let mut server =
                GuardLayer::new(&engine).wrap(Router::new().nest_service("/api", router));
            let mut app = server.call(SocketAddr::from(([192, 0, 2, 7], 5000))).await.unwrap();
            assert_eq!(statuses(&mut app, &["GET /api/a"]).await, [429]);
        }
        "added later" => {
            let mut app = Router::new().route("/b", get(())).layer(layer).route("/a", get(()));
            assert_eq!(statuses(&mut app, &["GET /b", "GET /b"]).await, [200, 200]);
        }
        "outside" => {
            assert_eq!(statuses(&mut layer.layer(router), &requests).await, [200, 429, 404])
        }
        _ => {
            let mut app = router.layer(layer);
            for _ in 0..2 {
                app.call(Request::get("/a").body(Body::empty()).unwrap()).await.unwrap();
            }
            let metrics = engine.stats().unwrap().to_prometheus();
            let mut counts =
                metrics.lines().filter(|line| line.contains("calls_without_key_total{"));
            assert!(counts.any(|line| line.ends_with(" 2")), "{metrics}");
        }
    }
}
