"""Applications with a limit for each client: ours, a peer's or none."""

from collections.abc import Callable
from typing import Any

import fastapi
import flask
import flask_limiter
import slowapi
import slowapi.middleware
import slowapi.util

import resilience.flask
import resilience.starlette
from resilience import Engine, Rule

RATE = "1000000/second"
# Half of the routes come before the one that is requested.
TABLES = [f"table{number}" for number in range(15)]
PATH = "/table7/7"


def engine() -> Engine:
    """Our limit, which every route has."""
    return Engine([Rule("limit", pattern="/.*", rate=RATE, per="key")])


def on_flask(kind: str) -> flask.Flask:
    """A Flask application."""
    app = flask.Flask("bench")
    for table in TABLES:
        app.get(f"/{table}", endpoint=table)(lambda: "hello")
        app.get(f"/{table}/<id>", endpoint=f"{table}_row")(lambda id: "hello")
    if kind == "ours":
        resilience.flask.protect(app, engine(), exempt=["/health"])
    elif kind == "Flask-Limiter":
        address = flask_limiter.util.get_remote_address
        flask_limiter.Limiter(address, app=app, default_limits=[RATE], storage_uri="memory://")
    return app


def on_fastapi(kind: str) -> fastapi.FastAPI:
    """A FastAPI application."""
    app = fastapi.FastAPI()

    async def hello(request: fastapi.Request) -> fastapi.Response:
        return fastapi.Response("hello")

    handler: Callable[..., Any] = hello
    if kind == "ours":
        resilience.starlette.protect(app, engine(), exempt=["/health"])
    elif kind == "slowapi, decorator":
        handler = slowapi.Limiter(slowapi.util.get_remote_address).limit(RATE)(hello)
    elif kind == "slowapi, middleware":
        app.state.limiter = slowapi.Limiter(slowapi.util.get_remote_address, [RATE])
        app.add_middleware(slowapi.middleware.SlowAPIASGIMiddleware)
    for table in TABLES:
        app.get(f"/{table}")(handler)
        app.get(f"/{table}/{{id}}")(handler)
    return app
