"""How each framework's adapter treats a response's body: streams, files and WebSockets."""

import asyncio
import io
import json
from contextlib import suppress
from wsgiref.util import FileWrapper, setup_testing_defaults

import fastapi
import flask
import pytest
from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.http import FileResponse, StreamingHttpResponse
from django.urls import path
from django.utils.decorators import async_only_middleware
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from sites import DJANGO_MIDDLEWARE, async_django_site, django_project, fastapi_site
from starlette.applications import Starlette
from starlette.testclient import WebSocketDenialResponse
from support import call_asgi, call_wsgi, counts

import resilience.flask
import resilience.starlette
from resilience import Engine, Rejected, Rule, asgi, wsgi
from resilience._http import streams

pytestmark = pytest.mark.usefixtures("django_settings")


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


@pytest.mark.parametrize("framework", [async_django_site, fastapi_site])
def test_a_refusal_after_the_first_chunk_is_the_streams_own_to_catch(framework, stack, is_wrapped):
    engine = Engine([Rule("limit", resource="rows", rate="0/s")])

    async def rows():
        yield "a"
        try:
            async with engine.guard("rows"):
                yield "b"
        except Rejected as rejected:
            yield rejected.reason

    response = framework(stack, engine, rows, is_wrapped)()
    assert (response.status, response.body) == (200, b"alimit")
    assert counts(engine.guard("/work")) == {"succeeded": 1}


@pytest.mark.parametrize("framework", [async_django_site, fastapi_site])
def test_the_middlewares_own_late_refusal_comes_before_any_status(
    framework, stack, is_wrapped, monkeypatch
):
    monkeypatch.setattr(streams, "FIRST_CHUNK_WAIT_S", 0.01)
    guard = Engine([Rule("bulkhead", resource="/work", max=1, max_wait="100ms")]).guard("/work")
    with guard:
        assert framework(stack, guard.engine, pytest.fail, is_wrapped)().status == 503
