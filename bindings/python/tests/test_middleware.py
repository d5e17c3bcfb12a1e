"""The middleware. Most tests run on both WSGI and ASGI."""

import asyncio
import json
from types import SimpleNamespace
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import flask
import pytest
from support import counts

import resilience
from resilience import Engine, Rule, asgi, wsgi


class WsgiSite:
    """Serves `handler`, which gives a status and chunks. A request's "user" is in both forms."""

    def __init__(self, engine, handler, **options):
        def app(environ, start_response):
            status, chunks = handler()
            start_response(f"{status} Words", [("Content-Type", "text/plain")])
            return chunks

        self.app = validator(wsgi.Middleware(app, engine, **options))

    def request(self, path="/", method="GET", peer="127.0.0.1", user=None, on_chunk=id):
        environ = {"PATH_INFO": path.encode().decode("latin-1"), "REQUEST_METHOD": method}
        environ |= {"REMOTE_ADDR": peer, "QUERY_STRING": "", "SCRIPT_NAME": "", "my.user": user}
        setup_testing_defaults(environ)
        response = SimpleNamespace(body=b"")

        def start_response(status, headers):
            response.status = int(status[:3])
            response.headers = {name.lower(): value for name, value in headers}

        chunks = self.app(environ, start_response)
        try:
            for chunk in chunks:
                on_chunk(chunk)
                response.body += chunk
        finally:
            chunks.close()
        return response


class AsgiSite:
    """Like `WsgiSite`."""

    def __init__(self, engine, handler, **options):
        async def app(scope, receive, send):
            status, chunks = handler()
            await send({"type": "http.response.start", "status": status, "headers": []})
            for chunk in chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})

        self.app = asgi.Middleware(app, engine, **options)

    def request(self, path="/", method="GET", peer="127.0.0.1", user=None, on_chunk=id):
        scope = {"type": "http", "root_path": "/root", "path": f"/root{path}", "method": method}
        response = SimpleNamespace(body=b"")

        async def send(message):
            if "status" in message:
                response.status = message["status"]
                response.headers = {k.decode(): v.decode() for k, v in message["headers"]}
            elif "body" in message:
                on_chunk(message["body"])
                response.body += message["body"]

        asyncio.run(self.app(scope | {"client": (peer, 1), "my.user": user}, None, send))
        return response


@pytest.fixture(params=[WsgiSite, AsgiSite])
def site(request):
    return request.param


def hello():
    return 200, [b"hello"]


def user_of(request):
    return request["my.user"]


@pytest.mark.parametrize(
    ("rule", "status", "reason", "retry_after"),
    [
        (Rule("limit", resource="http", rate="1/1500ms", burst=1), 429, "limit", "2"),
        (Rule("breaker", resource="http", error_count=1, open_for="5s"), 503, "breaker", "5"),
        (Rule("bulkhead", resource="http", max=0), 503, "bulkhead", None),
        (Rule("access", resource="http", allow=["ops"]), 403, "access", None),
        (Rule("system", max_in_flight=0), 503, "system", None),
    ],
)
def test_a_refusal_has_its_status_and_time(site, clock, rule, status, reason, retry_after):
    message = '"quoted"\r\nSet-Cookie: 请'
    engine = Engine([Rule(rule.kind, **rule.settings, message=message)], clock=clock)
    server = site(engine, lambda: (500, []))
    server.request()
    response = server.request()
    assert (response.status, response.headers.pop("retry-after", None)) == (status, retry_after)
    length = str(len(response.body))
    assert response.headers == {
        "content-type": "application/problem+json",
        "content-length": length,
        "x-content-type-options": "nosniff",
    }
    problem = json.loads(response.body)
    assert (problem["status"], problem["reason"], problem["detail"]) == (status, reason, message)


def test_the_response_can_be_replaced(site, guard_with):
    def respond(rejected):
        return wsgi.Response(420, [("Content-Type", "text/plain")], rejected.reason.encode())

    engine = guard_with("http", limit={"rate": "0/s"}).engine
    response = site(engine, hello, respond=respond).request()
    assert (response.status, response.body) == (420, b"limit")


def test_the_permit_is_held_until_the_body_ends(site, guard_with):
    guard, seen = guard_with("http"), []
    server = site(guard.engine, lambda: (200, iter([b"a", b"b"])))
    assert server.request(on_chunk=lambda _: seen.append(counts(guard))).body == b"ab"
    assert seen == [{"in_flight": 1}] * 2 and counts(guard) == {"succeeded": 1}


def test_outcomes(site, guard_with):
    def broken_body():
        yield b"a"
        raise OSError

    def hang_up(_):
        raise BrokenPipeError

    guard = guard_with("http")
    for status in (200, 404, 429, 501, 500, 503):
        assert site(guard.engine, lambda status=status: (status, [])).request().status == status
    with pytest.raises(ZeroDivisionError):
        site(guard.engine, lambda: 1 / 0).request()
    with pytest.raises(OSError):
        site(guard.engine, lambda: (200, broken_body())).request()
    with pytest.raises(BrokenPipeError):
        site(guard.engine, hello).request(on_chunk=hang_up)
    assert counts(guard) == {"succeeded": 3, "failed": 4, "cancelled": 2}


ROUTES = ["/orders/{id}", "/orders/new", "POST /login", "GET /f/<path:p>", "/支付", "/a.b/<int:n>"]


@pytest.mark.parametrize(
    ("method", "path", "resource"),
    [
        ("GET", "/orders/7", "/orders/{id}"),
        ("GET", "/orders/new", "/orders/new"),
        ("GET", "/orders/7/lines", "http"),
        ("POST", "/login", "POST /login"),
        ("POST", "//login", "POST /login"),
        ("POST", "/login\n", "POST /login"),
        ("POST", "/login/", "POST /login"),
        ("POST", "/health/../login", "POST /login"),
        ("GET", "/login", "http"),
        ("GET", "/health\n", "http"),
        ("HEAD", "/f/a/b\nc", "GET /f/<path:p>"),
        ("GET", "/支付", "/支付"),
        ("GET", "/a.b/1", "/a.b/<int:n>"),
        ("GET", "/axb/1", "http"),
        ("GET", "/health", None),
    ],
)
def test_requests_are_named_by_route(site, method, path, resource):
    engine = Engine()
    site(engine, hello, routes=ROUTES, exempt=["/health"]).request(path, method)
    admitted = {row["name"]: row["admitted"] for row in engine.stats()["resources"]}
    assert admitted == {name: name == resource for name in [*ROUTES, "http"]}


def test_bad_routes_are_refused(site):
    with pytest.raises(ValueError, match="a route is like"):
        site(Engine(), hello, routes=["orders"])
    with pytest.raises(TypeError, match="not one str"):
        site(Engine(), hello, exempt="/health")


def test_names_from_a_function_stay_bounded_and_never_skip_their_rules(site, clock):
    rules = [Rule("limit", pattern=".+", rate="1/min")]
    engine = Engine(rules, clock=clock, capacities={"resources": 8})
    server = site(engine, hello, resource=user_of, default=None)
    statuses = [server.request(user=str(number)).status for number in [*range(20), 0]]
    assert statuses == [200] * 8 + [503] * 12 + [429]
    assert server.request().status == 200


def test_the_key_is_the_peer_unless_a_function_gives_another(site, guard_with):
    engine = guard_with("http", limit={"rate": "1/min", "per": "key"}).engine
    server, peers = site(engine, hello), ["127.0.0.1", "127.0.0.2", "127.0.0.1"]
    assert [server.request(peer=peer).status for peer in peers] == [200, 200, 429]
    server, users = site(engine, hello, key=user_of), ["ann", "x" * 9000, "ann", None, None]
    assert [server.request(user=user).status for user in users] == [200, 200, 429, 200, 200]


def test_origin_entrance_and_deadline_reach_the_calls_within(site, clock):
    rules = [
        Rule("access", resource="/cart", deny=["bot"]),
        Rule("limit", resource="db", rate="0/s", origin="batch", name="by-origin"),
        Rule("limit", resource="db", rate="0/s", entrance="/report", name="by-entrance"),
        Rule("timeout", resource="/cart", after="2s"),
    ]
    engine = Engine(rules, clock=clock)
    query = engine.guard("db").protect(fallback=lambda cause: cause.rule)(resilience.remaining)

    def body():
        yield str(query()).encode()

    server = site(engine, lambda: (200, body()), routes=["/cart", "/report"], origin=user_of)
    assert server.request("/cart", user="bot").status == 403
    assert server.request("/cart", user="batch").body == b"by-origin"
    assert server.request("/report").body == b"by-entrance"
    assert server.request("/cart", user="x" * 9000).body == b"2.0"
    assert query() is None


def test_a_paced_request_waits_for_its_turn(site, guard_with, clock):
    server = site(guard_with("http", limit={"rate": "1/s", "max_wait": "5s"}).engine, hello)
    assert [server.request().status for _ in range(3)] == [200] * 3 and clock.now == 2


def test_a_spelling_that_flask_serves_meets_the_routes_rules(guard_with):
    app, guard = flask.Flask(__name__), guard_with("/login")
    app.get("/login")(lambda: "hello")
    app.wsgi_app = wsgi.Middleware(app.wsgi_app, guard.engine, routes=["/login"])
    response = app.test_client().get("/", environ_overrides={"PATH_INFO": "//login"})
    assert response.text == "hello" and counts(guard) == {"succeeded": 1}


def test_asgi_frees_the_permit_for_background_work_and_passes_other_scopes(guard_with):
    guard, seen = guard_with("http"), []

    async def app(scope, receive, send):
        await send({"type": "http.response.body"})
        seen.append(counts(guard))

    for scope in ({"type": "lifespan"}, {"type": "http", "method": "GET", "path": "/"}):
        asyncio.run(asgi.Middleware(app, guard.engine)(scope, None, lambda _: asyncio.sleep(0)))
    assert seen == [{}, {"succeeded": 1}]


def test_an_asgi_client_that_leaves_cannot_open_a_breaker(guard_with):
    guard = guard_with("http")

    async def app(scope, receive, send):
        raise RuntimeError(await receive())

    async def receive():
        return {"type": "http.disconnect"}

    scope = {"type": "http", "method": "POST", "path": "/"}
    with pytest.raises(RuntimeError):
        asyncio.run(asgi.Middleware(app, guard.engine)(scope, receive, None))
    assert counts(guard) == {"cancelled": 1}
