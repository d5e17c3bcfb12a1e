"""What each framework's adapter does with a request, besides naming it."""

import asyncio
import io
import json
from contextlib import ExitStack, suppress
from functools import partial
from threading import Timer
from types import ModuleType
from wsgiref.util import FileWrapper, setup_testing_defaults

import fastapi
import flask
import pytest
from asgiref.sync import sync_to_async
from django.conf.urls.i18n import i18n_patterns
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.http import FileResponse, HttpResponse, StreamingHttpResponse
from django.test import override_settings
from django.urls import include, path
from django.utils.decorators import async_only_middleware
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.testclient import TestClient
from starlette.applications import Starlette
from starlette.testclient import WebSocketDenialResponse
from support import call_asgi, call_wsgi, counts

import resilience.flask
import resilience.starlette
from resilience import Engine, Rejected, Rule, asgi, wsgi
from resilience._context import NO_CHAIN, current_chain
from resilience._http import streams

DJANGO_MIDDLEWARE = "resilience.django.Middleware"

pytestmark = pytest.mark.usefixtures("django_settings")


def flask_site(stack, engine, handler, is_wrapped, **options):
    app = flask.Flask("site")
    app.get("/work")(lambda: handler())
    app.errorhandler(Exception)(lambda _: ("broken", 500))
    if is_wrapped:
        app.wsgi_app = wsgi.Middleware(app.wsgi_app, engine, routes=["/work"], **options)
    else:
        resilience.flask.protect(app, engine, **options)
    return lambda: call_wsgi(app, "/work")


def django_project(stack, *urlpatterns, **settings):
    urls = ModuleType("urls")
    urls.urlpatterns = urlpatterns
    stack.enter_context(override_settings(ROOT_URLCONF=urls, **settings))


def django_site(stack, engine, handler, is_wrapped, is_async=False, **options):
    def view(_):
        body = handler()
        return HttpResponse(body) if isinstance(body, str) else StreamingHttpResponse(body)

    ours = [] if is_wrapped else [DJANGO_MIDDLEWARE]
    settings = {"engine": engine, **options}
    django_project(stack, path("work", view), MIDDLEWARE=ours, RESILIENCE=settings)
    app, kind = (ASGIHandler(), asgi) if is_async else (WSGIHandler(), wsgi)
    if is_wrapped:
        app = kind.Middleware(app, engine, routes=["/work"], **options)
    return lambda: asyncio.run(call_asgi(app, "/work")) if is_async else call_wsgi(app, "/work")


def async_django_site(*arguments, **options):
    return django_site(*arguments, is_async=True, **options)


def fastapi_site(stack, engine, handler, is_wrapped, **options):
    app = fastapi.FastAPI()

    @app.get("/work")
    def work():
        body = handler()
        return PlainTextResponse(body) if isinstance(body, str) else StreamingResponse(body)

    @app.middleware("http")
    async def pass_on(request, call_next):
        return await call_next(request)

    if is_wrapped:
        app = asgi.Middleware(app, engine, routes=["/work"], **options)
    else:
        resilience.starlette.protect(app, engine, **options)
    return lambda: asyncio.run(call_asgi(app, "/work"))


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(params=[False, True], ids=["own", "wrapped"])
def is_wrapped(request):
    return request.param


@pytest.fixture(params=[flask_site, django_site, async_django_site, fastapi_site])
def site(request, stack, is_wrapped):
    """Serves `handler` at /work, and gives a function that makes a request."""
    return lambda engine, handler, **options: request.param(
        stack, engine, handler, is_wrapped, **options
    )


def test_a_refusal_inside_a_handler_is_answered_as_one(site):
    engine = Engine([Rule("limit", resource="sms", rate="0/s", message="inner")])
    request = site(engine, engine.guard("sms")(str))
    for response in [request() for _ in range(3)]:
        assert (response.status, json.loads(response.body)["detail"]) == (429, "inner")
    assert counts(engine.guard("/work")) == {"cancelled": 3}


def test_a_handler_that_gives_up_at_its_timeout_is_answered_504(site, guard_with, clock):
    guard = guard_with("/work", timeout={"after": "1s"})
    query = guard.engine.guard("db")(str)
    assert site(guard.engine, lambda: clock.advance(1) or query())().status == 504
    assert counts(guard) == {"timed_out": 1}


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
def test_a_streamed_body_keeps_the_permit_and_the_context(site, guard_with):
    guard = guard_with("/work", timeout={"after": "1s"})

    def body():
        yield f"{guard.stats().in_flight} {resilience.remaining()}"

    assert site(guard.engine, body)().body == b"1 1.0"
    assert counts(guard) == {"succeeded": 1} and resilience.remaining() is None


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize(("resource", "ending"), [("shut", "cancelled"), ("open", "failed")])
def test_an_error_in_a_stream_is_a_failure_but_a_refusal_is_not(site, rows, resource, ending):
    engine = Engine([Rule("limit", resource="shut", rate="0/s")])

    def body():
        yield from ["row"] * rows
        with engine.guard(resource):
            raise ZeroDivisionError

    request = site(engine, body)
    # A route's first requests take another way than those that follow.
    for _ in range(3):
        with suppress(Rejected, ZeroDivisionError):
            request()
    assert counts(engine.guard("/work")) == {ending: 3}


class Cycle:
    """A server's side of a request. uvicorn's has `disconnected`, and others raise."""

    def __init__(self, tells):
        self.has_left = False
        if tells:
            self.disconnected = False

    def leave(self):
        self.has_left = True
        if hasattr(self, "disconnected"):
            self.disconnected = True

    async def receive(self):
        return {"type": "http.request", "body": b"42"}

    async def send(self, _):
        if self.has_left and not hasattr(self, "disconnected"):
            raise BrokenPipeError


@pytest.mark.parametrize("tells", [True, False])
@pytest.mark.parametrize(
    ("step", "ending"),
    [
        *[("200", "succeeded"), ("429", "cancelled"), ("503", "failed"), ("raise", "failed")],
        *[("read", "succeeded"), ("leave", "cancelled"), ("mute", "cancelled")],
    ],
)
def test_a_routes_later_requests_count_as_its_first(guard_with, tells, step, ending):
    guard, app, cycles = guard_with("/work"), Starlette(), []

    async def work(request):
        if step == "leave":
            cycles[-1].leave()
        if step == "mute":
            return lambda *_: asyncio.sleep(0)
        if step == "raise":
            raise ZeroDivisionError
        body = await request.body() if step == "read" else b""
        return PlainTextResponse(body, int(step) if step.isdigit() else 200)

    async def main():
        scope = {"type": "http", "method": "GET", "path": "/work", "headers": []}
        for _ in range(4):
            cycles.append(cycle := Cycle(tells))
            with suppress(ZeroDivisionError, BrokenPipeError):
                await app(scope | {"client": ("127.0.0.1", 1)}, cycle.receive, cycle.send)
            assert current_chain() is NO_CHAIN

    app.add_route("/work", work)
    resilience.starlette.protect(app, guard.engine)
    asyncio.run(main())
    assert counts(guard) == {ending: 4}


def test_clients_that_leave_count_only_against_a_route_that_was_once_quicker(guard_with, clock):
    guard, app = guard_with("/work"), Starlette()

    def visit(seconds, leaves):
        cycle = Cycle(True)
        app.state.steps = lambda: (leaves and cycle.leave(), clock.advance(seconds))
        scope = {"type": "http", "method": "GET", "path": "/work", "headers": []}
        asyncio.run(app(scope, cycle.receive, cycle.send))

    app.add_route("/work", lambda _: app.state.steps() and PlainTextResponse(""))
    resilience.starlette.protect(app, guard.engine)
    for seconds, leaves in [*[(5, True)] * 20, (1, False), (5, True)]:
        visit(seconds, leaves)
    assert counts(guard) == {"cancelled": 20, "succeeded": 1, "timed_out": 1}


def test_a_known_route_follows_a_change_of_the_rules(site, is_wrapped):
    engine = Engine([Rule("limit", resource="/work", rate="3/h", per="key")])
    request = site(engine, str)
    assert [request().status for _ in range(4)] == [200, 200, 200, 429]
    engine.load([Rule("access", resource="GET /work", allow=["nobody"])])
    assert request().status == (200 if is_wrapped else 403)


def test_an_exemption_wins_over_the_resource_function(site, guard_with):
    engine = guard_with("free", limit={"rate": "0/s"}).engine
    assert site(engine, str, resource=lambda _: "free")().status == 429
    assert site(engine, str, resource=lambda _: "free", exempt=["/work"])().status == 200


def test_a_request_waits_for_a_seat(site):
    guard = Engine([Rule("bulkhead", resource="/work", max=1, max_wait="1min")]).guard("/work")
    held = guard.enter()
    Timer(0.05, held.succeed).start()
    assert site(guard.engine, str)().status == 200


def test_quota_headers_are_sent_only_if_asked_for(site, guard_with):
    engine = guard_with("/work", limit={"rate": "2/min", "per": "key"}).engine
    assert "ratelimit" not in "".join(site(engine, str)().headers)
    request = site(engine, str, quota_headers="both")
    for response, status in [(request(), 200), (request(), 429)]:
        assert (response.status, response.headers["x-ratelimit-remaining"]) == (status, "0")
        assert response.headers["ratelimit-policy"].endswith(";q=2;w=60")
    assert response.headers["ratelimit"].endswith(f";r=0;t={response.headers['retry-after']}")


def test_a_closed_engine_is_answered_503(site):
    with Engine() as engine:
        request = site(engine, str)
    assert request().status == 503


def test_a_hook_of_the_wrong_kind_is_an_error(site):
    with pytest.raises(TypeError, match="key must be a plain function"):
        site(Engine(), str, key=asyncio.sleep)


@pytest.mark.parametrize("framework", ["flask", "fastapi"])
def test_an_exempt_path_of_a_known_route_stays_exempt(framework):
    engine = Engine([Rule("limit", pattern="/items/.*", rate="0/s")])
    if framework == "flask":
        app = flask.Flask("site")
        app.get("/items/<id>")(lambda id: "")
        resilience.flask.protect(app, engine, exempt=["/items/free"])
        request = partial(call_wsgi, app)
    else:
        app = fastapi.FastAPI()
        app.get("/items/{id}")(lambda id: "")
        resilience.starlette.protect(app, engine, exempt=["/items/free"])
        request = lambda path_: asyncio.run(call_asgi(app, path_))  # noqa: E731
    statuses = [request(f"/items/{id}").status for id in (1, 2, 3, "free", "freed")]
    assert statuses == [429, 429, 429, 200, 429]


def test_flasks_own_answer_to_a_refusal_stands_and_is_no_failure():
    engine, app = Engine([Rule("bulkhead", resource="db", max=0)]), flask.Flask("site")
    app.get("/work")(engine.guard("db")(lambda: ""))
    app.errorhandler(Rejected)(lambda rejected: (rejected.resource, 503))
    resilience.flask.protect(app, engine)
    assert call_wsgi(app, "/work").body == b"db"
    assert counts(engine.guard("/work")) == {"cancelled": 1}


def test_routes_splits_a_route_by_method_in_any_spelling():
    engine, app = Engine(), flask.Flask("site")
    app.route("/orders/<int:number>", methods=["GET", "POST"])(lambda number: "")
    app.get("/orders/<name>", endpoint="by_name")(lambda name: "")
    options = {"routes": ["POST /orders/{id}"], "exempt": ["GET /orders/<int:id>"]}
    resilience.flask.protect(app, engine, **options)
    for method, path_ in [("POST", "/orders/1"), ("GET", "/orders/1"), ("GET", "/orders/new")]:
        call_wsgi(app, path_, method)
    admitted = {row["name"]: row["admitted"] for row in engine.stats()["resources"]}
    assert admitted == {"POST /orders/{id}": 1, "/orders/<name>": 1, "http": 0}


@pytest.fixture(params=["flask", "django", "fastapi"])
def shop(request, stack):
    """Serves /in/7 by a route with a converter and /in/new by one without. Gives their names."""

    def serve(engine):
        if request.param == "fastapi":
            app, inner = fastapi.FastAPI(), fastapi.APIRouter()
            for route in ("/{id:int}", "/{name}"):
                inner.get(route)(lambda: "")
            app.include_router(inner, prefix="/in")
            resilience.starlette.protect(app, engine)
            return lambda path_: asyncio.run(call_asgi(app, path_)), "/in/{id:int}", "/in/{name}"
        routes = "/in/<int:id>", "/in/<name>"
        if request.param == "flask":
            app = flask.Flask("site")
            for route in routes:
                app.add_url_rule(route, route, lambda **_: "")
            resilience.flask.protect(app, engine)
        else:
            views = [path(route[4:], lambda _, **__: HttpResponse()) for route in routes]
            settings = {"MIDDLEWARE": [DJANGO_MIDDLEWARE], "RESILIENCE": {"engine": engine}}
            django_project(stack, path("in/", include(views)), **settings)
            app = WSGIHandler()
        return partial(call_wsgi, app), *routes

    return serve


def test_a_rule_covers_its_route_in_any_spelling(shop):
    engine = Engine()
    get, by_number, _ = shop(engine)
    names = ["/in/{id}", "GET /in/{id}", "/in/<int:number>", by_number]
    for name in names:
        engine.load([Rule("limit", resource=name, rate="2/h"), *bulkheads(names)])
        assert [get("/in/7").status for _ in range(3)] == [200, 200, 429], name
    assert [engine.guard(name).stats().succeeded for name in names] == [8] * 4
    assert sum(engine.guard(name).stats().in_flight for name in names) == 0


def bulkheads(names):
    return [Rule("bulkhead", resource=name, max=1) for name in names]


def test_a_rule_that_names_one_route_exactly_leaves_its_sibling_alone(shop):
    engine = Engine()
    get, _, by_name = shop(engine)
    engine.load([Rule("limit", resources=[by_name, "POST /in/{id}"], rate="0/s")])
    assert [get("/in/7").status, get("/in/new").status] == [200, 429]


def test_a_django_route_is_one_resource_in_every_language(stack):
    engine = Engine()
    middleware = ["django.middleware.locale.LocaleMiddleware", DJANGO_MIDDLEWARE]
    patterns = i18n_patterns(path("login", lambda _: HttpResponse()))
    django_project(stack, *patterns, MIDDLEWARE=middleware, RESILIENCE={"engine": engine})
    assert [call_wsgi(WSGIHandler(), f"/{code}/login").status for code in ("en", "fr")] == [200] * 2
    assert counts(engine.guard("/login")) == {"succeeded": 2}


@pytest.mark.parametrize("framework", ["flask", "django"])
def test_a_file_reaches_the_server_as_a_file(framework, stack, is_wrapped):
    engine = Engine()
    if framework == "flask":
        app = flask.Flask("site")
        app.get("/work")(lambda: flask.send_file(io.BytesIO(b"42"), "text/plain"))
        if not is_wrapped:
            resilience.flask.protect(app, engine)
    else:
        ours = [] if is_wrapped else [DJANGO_MIDDLEWARE]
        view = path("work", lambda _: FileResponse(io.BytesIO(b"42")))
        django_project(stack, view, MIDDLEWARE=ours, RESILIENCE={"engine": engine})
        app = WSGIHandler()
    app = wsgi.Middleware(app, engine, routes=["/work"]) if is_wrapped else app
    environ = {"PATH_INFO": "/work", "wsgi.file_wrapper": FileWrapper}
    setup_testing_defaults(environ)
    body = app(environ, lambda *_: None)
    assert type(body) is FileWrapper and counts(engine.guard("/work")) == {"in_flight": 1}
    body.close()
    assert counts(engine.guard("/work")) == {"succeeded": 1}


def test_a_websockets_handshake_is_a_call(guard_with, is_wrapped):
    guard, app = guard_with("/chat", limit={"rate": "1/h"}), fastapi.FastAPI()

    @app.websocket("/chat")
    async def chat(socket: fastapi.WebSocket):
        await socket.accept()
        await socket.send_json(counts(guard))

    if is_wrapped:
        app.add_middleware(asgi.Middleware, engine=guard.engine, routes=["/chat"])
    else:
        resilience.starlette.protect(app, guard.engine)
    with TestClient(app).websocket_connect("/chat") as socket:
        assert socket.receive_json() == {"succeeded": 1}
    with (
        pytest.raises(WebSocketDenialResponse) as raised,
        TestClient(app).websocket_connect("/chat"),
    ):
        pass
    assert raised.value.status_code == 429


def test_behind_a_unix_socket_the_key_is_the_forwarded_address(guard_with, caplog):
    engine, app = guard_with("/", limit={"rate": "1/h", "per": "key"}).engine, flask.Flask("site")
    app.get("/")(lambda: "")
    resilience.flask.protect(app, engine)

    def status(client):
        return call_wsgi(app, "/", REMOTE_ADDR="", HTTP_X_FORWARDED_FOR=client).status

    assert list(map(status, ["192.0.2.1", "192.0.2.2", "192.0.2.1"])) == [200, 200, 429]
    assert list(map(status, ["", ""])) == [200, 200]
    assert caplog.text.count("no client address") == 1
    assert [rule["calls_without_key"] for rule in engine.stats()["rules"]] == [2]


def test_the_seat_is_free_once_the_client_has_its_content_length(guard_with):
    guard, app = guard_with("/work", bulkhead={"max": 1}), flask.Flask("site")
    app.get("/work")(lambda: "done")
    resilience.flask.protect(app, guard.engine)
    # The test client reads one chunk, and closes nothing.
    responses = [app.test_client().get("/work") for _ in range(3)]
    assert [response.status_code for response in responses] == [200] * 3

    async def stream(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": length})
        for in_flight in (1, 0):
            await send({"type": "http.response.body", "body": b"ab", "more_body": True})
            assert guard.stats().in_flight == in_flight

    length = [(b"content-length", b"4")]
    asyncio.run(call_asgi(asgi.Middleware(stream, guard.engine, routes=["/work"]), "/work"))
    assert counts(guard) == {"succeeded": 4}


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
def test_a_refusal_before_a_streams_first_chunk_is_answered_as_one(site, monkeypatch):
    monkeypatch.setattr(streams, "FIRST_CHUNK_WAIT_S", 60)
    engine = Engine([Rule("limit", resource="rows", rate="0/s")])
    request = site(engine, engine.guard("rows")(lambda: (yield "row")))
    for response in [request() for _ in range(3)]:
        assert (response.status, json.loads(response.body)["reason"]) == (429, "limit")
    assert counts(engine.guard("/work")) == {"cancelled": 3}


@pytest.mark.parametrize("framework", [async_django_site, fastapi_site])
def test_an_async_stream_is_served_whole_or_refused(framework, stack, is_wrapped, monkeypatch):
    monkeypatch.setattr(streams, "FIRST_CHUNK_WAIT_S", 60)
    engine = Engine([Rule("limit", resource="rows", rate="2/h")])

    async def rows():
        await asyncio.sleep(0)
        async with engine.guard("rows"):
            yield "a"
            yield "b"

    request = framework(stack, engine, rows, is_wrapped)
    assert [request().body, request().body, request().status] == [b"ab", b"ab", 429]
    assert counts(engine.guard("/work")) == {"succeeded": 2, "cancelled": 1}


def sync_only(get_response):
    return lambda request: get_response(request)


@async_only_middleware
def async_only(get_response):
    async def allow_origin(request):
        response = await get_response(request)
        response["Access-Control-Allow-Origin"] = "*"
        return response

    return allow_origin


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
@pytest.mark.parametrize("is_asgi", [False, True], ids=["wsgi", "asgi"])
@pytest.mark.parametrize("place", [0, 1], ids=["outside", "inside"])
@pytest.mark.parametrize("other", ["sync_only", "async_only"])
def test_an_async_django_stream_works_beside_any_middleware(stack, is_asgi, place, other):
    engine = Engine([Rule("limit", resource="rows", rate="1/h")])

    @engine.guard("rows")
    async def rows():
        # As Django's ORM does.
        for row in "ab":
            yield await sync_to_async(str)(row)

    middleware = [DJANGO_MIDDLEWARE]
    middleware.insert(place, f"{__name__}.{other}")
    route = path("work", lambda _: StreamingHttpResponse(rows()))
    django_project(stack, route, MIDDLEWARE=middleware, RESILIENCE={"engine": engine})
    served, refused = (
        asyncio.run(call_asgi(ASGIHandler(), "/work"))
        if is_asgi
        else call_wsgi(WSGIHandler(), "/work")
        for _ in range(2)
    )
    assert (served.body, refused.status) == (b"ab", 429)
    assert counts(engine.guard("/work")) == {"succeeded": 1, "cancelled": 1}
    if (other, place) == ("async_only", 0):
        assert refused.headers["access-control-allow-origin"] == "*"


@pytest.mark.parametrize("is_wrapped", [False])
@pytest.mark.parametrize("framework", [async_django_site, fastapi_site])
@pytest.mark.parametrize("delay", ["work", "queue"])
def test_a_stream_that_is_refused_late_is_answered(
    framework, stack, is_wrapped, delay, monkeypatch
):
    monkeypatch.setattr(streams, "FIRST_EVENT_WAIT_S", 0.01)
    monkeypatch.setattr(streams, "FIRST_CHUNK_WAIT_S", 60 if delay == "work" else 0.05)
    waits = {"max_wait": "300ms"} if delay == "queue" else {}
    guard = Engine([Rule("bulkhead", resource="rows", max=1, **waits)]).guard("rows")

    async def rows():
        if delay == "work":
            await asyncio.sleep(0.3)
        async with guard:
            yield "a"

    with guard:
        assert framework(stack, guard.engine, rows, is_wrapped)().status == 503


@pytest.mark.parametrize("framework", ["django", "starlette"])
@pytest.mark.parametrize(("kind", "wait_s"), [("text/event-stream", 600), ("text/csv", 0.01)])
def test_a_quiet_stream_still_sends_its_headers(framework, stack, kind, wait_s, monkeypatch):
    monkeypatch.setattr(streams, "FIRST_CHUNK_WAIT_S", wait_s)
    engine, has_headers = Engine([]), asyncio.Event()

    async def events():
        await has_headers.wait()
        yield "event"

    if framework == "django":
        route = path("work", lambda _: StreamingHttpResponse(events(), kind))
        ours = [DJANGO_MIDDLEWARE]
        django_project(stack, route, MIDDLEWARE=ours, RESILIENCE={"engine": engine})
        app = ASGIHandler()
    else:
        app = Starlette()
        app.add_route("/work", lambda _: StreamingResponse(events(), media_type=kind))
        resilience.starlette.protect(app, engine)

    async def server(scope, receive, send):
        await app(scope, receive, lambda message: has_headers.set() or send(message))

    assert asyncio.run(call_asgi(server, "/work")).body == b"event"
    assert counts(engine.guard("/work")) == {"succeeded": 1}


@pytest.mark.parametrize("is_wrapped", [False])
def test_a_rule_may_name_one_method_of_a_route(site):
    both = ["GET /work", "GET /other"]
    engine = Engine([Rule("limit", resource="/work", rate="2/h")])
    get = site(engine, str)
    engine.load([Rule("limit", resource="POST /work", rate="0/s")], source="later")
    assert get().status == 200
    engine.load([Rule("access", resources=both, allow=["nobody"])], source="later")
    assert get().status == 403
    engine.load([Rule("bulkhead", resources=both, max=1)], source="later")
    assert [get().status for _ in range(2)] == [200, 429]
    assert counts(engine.guard("/work")) == {"succeeded": 2, "refused": 1}
    assert counts(engine.guard("GET /work")) == {"succeeded": 1, "cancelled": 1, "refused": 1}


@pytest.mark.parametrize("is_wrapped", [False])
@pytest.mark.parametrize(
    ("pattern", "statuses"),
    [("GET /w.*", [200, 200, 429]), ("POST /w.*", [200] * 3), (".*", [200, 200, 429])],
)
def test_a_pattern_may_name_a_method_and_is_passed_once(site, pattern, statuses):
    engine = Engine([Rule("limit", pattern=pattern, rate="2/h")])
    get = site(engine, str)
    assert [get().status for _ in range(3)] == statuses
    names = {row["name"] for row in engine.stats()["resources"]}
    assert ("GET /work" in names) == pattern.startswith("GET")


def test_only_a_small_body_in_memory_ends_before_it_is_read(guard_with):
    guard, app = guard_with("/<kind>"), flask.Flask("site")
    bodies = {"small": "ab", "large": "a" * 100_000, "lazy": (iter("ab"), {"Content-Length": "2"})}
    app.get("/<kind>")(lambda kind: bodies[kind])
    resilience.flask.protect(app, guard.engine)
    for kind in bodies:
        setup_testing_defaults(environ := {"PATH_INFO": f"/{kind}"})
        body = app(environ, lambda *_: None)
        assert guard.stats().in_flight == (kind != "small")
        body.close()
    assert counts(guard) == {"succeeded": 1, "cancelled": 2}
