"""What a limit for each client adds to a request, beside Flask-Limiter and slowapi."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any
from wsgiref.util import setup_testing_defaults

import sites
from timing import Measure, Row, best, mean, row

from resilience import asgi

GOAL = 5
# The overhead is a small difference between large times, which vary with an application's place
# in memory. So each time is the mean of several copies.
ROUNDS, COPIES = 20, 4
CLIENTS = [f"192.0.2.{number}" for number in range(100)]
HEADERS = {"host": "shop", "user-agent": "bench", "accept": "*/*", "accept-encoding": "gzip"}


def flask_request(kind: str) -> Measure:
    """One request to a Flask application, with no server."""
    serve = sites.on_flask(kind).wsgi_app
    environ = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in HEADERS.items()}
    setup_testing_defaults(environ)
    environs = cycle([environ | {"PATH_INFO": sites.PATH, "REMOTE_ADDR": each} for each in CLIENTS])

    def request() -> None:
        body: Any = serve(next(environs).copy(), lambda *_: print)
        assert b"".join(body) == b"hello"
        body.close()

    return mean("request()", request=request)


class Cycle:
    """A server's side of a request, in the form that uvicorn gives it."""

    def __init__(self) -> None:
        self.disconnected = False

    async def receive(self) -> asgi.Message:
        return {"type": "http.request"}

    async def send(self, message: asgi.Message) -> None:
        assert message.get("status", 200) == 200


def fastapi_request(kind: str) -> Measure:
    """One request to a FastAPI application, with no server."""
    scope: asgi.Message = {"type": "http", "method": "GET", "path": sites.PATH, "query_string": b""}
    scope["headers"] = [(name.encode(), value.encode()) for name, value in HEADERS.items()]
    scopes = cycle([{**scope, "client": (each, 1), "server": ("shop", 80)} for each in CLIENTS])

    # Nothing in the request waits, so it needs no event loop.
    request = "app(next(scopes).copy(), cycle.receive, cycle.send).send(None)"
    statement = f"try: {request}\nexcept StopIteration: pass"
    return mean(statement, app=sites.on_fastapi(kind), scopes=scopes, cycle=Cycle())


def overheads() -> Iterator[Row]:
    """Each time is that of a request, less that of the same request with no limit."""
    slowapi = ["slowapi, decorator", "slowapi, middleware"]
    for case, request, peers in [
        ("Flask middleware's overhead", flask_request, ["Flask-Limiter"]),
        ("FastAPI middleware's overhead", fastapi_request, slowapi),
    ]:
        kinds = ["bare", "ours", *peers]
        all_ns = best(*map(request, kinds * COPIES), rounds=ROUNDS)
        bare_ns, *times_ns = (sum(all_ns[at :: len(kinds)]) / COPIES for at in range(len(kinds)))
        ours_ns, *peers_ns = (time_ns - bare_ns for time_ns in times_ns)
        yield row(case, ours_ns, dict(zip(peers, peers_ns, strict=True)), GOAL)
