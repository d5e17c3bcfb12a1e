"""How each framework's adapter admits, answers and counts a request."""

import asyncio
import contextlib
import json
from contextlib import suppress
from threading import Timer

import flask
import pytest
from fastapi.responses import PlainTextResponse
from starlette.applications import Starlette
from support import call_wsgi, counts

import resilience.flask
import resilience.starlette
from resilience import Engine, Rejected, Rule
from resilience._context import NO_CHAIN, current_chain

pytestmark = pytest.mark.usefixtures("django_settings")


def test_a_refusal_inside_a_handler_is_answered_as_one(site):
    engine = Engine([Rule("limit", resource="sms", rate="0/s", message="inner")])
    request = site(engine, engine.guard("sms")(str))
    for response in [request() for _ in range(3)]:
        assert (response.status, json.loads(response.body)["detail"]) == (429, "inner")
    assert counts(engine.guard("/work")) == {"cancelled": 3}


def test_a_call_inside_a_handler_that_is_too_late_to_begin_is_no_failure(site):
    engine = Engine([])
    request = site(engine, engine.guard("sms").protect(within=0)(str))
    with contextlib.suppress(TimeoutError):
        request()
    assert counts(engine.guard("/work")) == {"cancelled": 1}


def test_a_handler_that_gives_up_at_its_timeout_is_answered_504(site, guard_with, clock):
    guard = guard_with("/work", timeout={"after": "1s"})
    query = guard.engine.guard("db")(str)
    assert site(guard.engine, lambda: clock.advance(1) or query())().status == 504
    assert counts(guard) == {"timed_out": 1}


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


def test_flasks_own_answer_to_a_refusal_stands_and_is_no_failure():
    engine, app = Engine([Rule("bulkhead", resource="db", max=0)]), flask.Flask("site")
    app.get("/work")(engine.guard("db")(lambda: ""))
    app.errorhandler(Rejected)(lambda rejected: (rejected.resource, 503))
    resilience.flask.protect(app, engine)
    assert call_wsgi(app, "/work").body == b"db"
    assert counts(engine.guard("/work")) == {"cancelled": 1}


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
