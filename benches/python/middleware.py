"""What a limit for each client adds to a request, beside Flask-Limiter and slowapi."""

from collections.abc import Callable, Iterator
from typing import Any
from wsgiref.util import setup_testing_defaults

import fastapi
import flask
import flask_limiter
import slowapi
import slowapi.middleware
import slowapi.util
from timing import Measure, Row, best, mean, row

import resilience.flask
import resilience.starlette
from resilience import Engine, Rule, asgi

GOAL = 5
RATE = "1000000/second"
# The overhead is a small difference between large times.
ROUNDS = 60


def engine() -> Engine:
    """Our limit."""
    return Engine([Rule("limit", resource="/", rate=RATE, per="key")])


def flask_request(kind: str) -> Measure:
    """One request to a Flask application, with no server."""
    app = flask.Flask("bench")
    app.get("/")(lambda: "hello")
    serve: Callable[..., Any] = app.wsgi_app
    if kind == "ours":
        resilience.flask.protect(app, engine())
        serve = app.wsgi_app
    elif kind == "Flask-Limiter":
        address = flask_limiter.util.get_remote_address
        flask_limiter.Limiter(address, app=app, default_limits=[RATE], storage_uri="memory://")
    environ = {"REMOTE_ADDR": "127.0.0.1"}
    setup_testing_defaults(environ)

    def request() -> None:
        body = serve(environ.copy(), lambda *_: None)
        assert b"".join(body) == b"hello"
        body.close()

    return mean("request()", request=request)


def fastapi_request(kind: str) -> Measure:
    """One request to a FastAPI application, with no server."""
    app = fastapi.FastAPI()

    async def hello(request: fastapi.Request) -> fastapi.Response:
        return fastapi.Response("hello")

    handler: Callable[..., Any] = hello
    if kind == "ours":
        resilience.starlette.protect(app, engine())
    elif kind == "slowapi, decorator":
        handler = slowapi.Limiter(slowapi.util.get_remote_address).limit(RATE)(hello)
    elif kind == "slowapi, middleware":
        app.state.limiter = slowapi.Limiter(slowapi.util.get_remote_address, [RATE])
        app.add_middleware(slowapi.middleware.SlowAPIASGIMiddleware)
    app.get("/")(handler)
    scope = {"type": "http", "method": "GET", "path": "/", "query_string": b"", "headers": []}
    scope |= {"client": ("127.0.0.1", 1), "scheme": "http", "server": ("127.0.0.1", 2)}

    async def send(message: asgi.Message) -> None:
        assert message.get("status", 200) == 200

    # Nothing in the request waits, so it needs no event loop.
    statement = "try: app(scope.copy(), None, send).send(None)\nexcept StopIteration: pass"
    return mean(statement, app=app, scope=scope, send=send)


def overheads() -> Iterator[Row]:
    """Each time is that of a request, less that of the same request with no limit."""
    for case, request, peers in [
        ("WSGI middleware's overhead", flask_request, ["Flask-Limiter"]),
        (
            "ASGI middleware's overhead",
            fastapi_request,
            ["slowapi, decorator", "slowapi, middleware"],
        ),
    ]:
        bare_ns, *times_ns = best(*map(request, ["bare", "ours", *peers]), rounds=ROUNDS)
        ours_ns, *peers_ns = (time_ns - bare_ns for time_ns in times_ns)
        yield row(case, ours_ns, dict(zip(peers, peers_ns, strict=True)), GOAL)
