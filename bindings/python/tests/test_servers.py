"""Flask under gunicorn and FastAPI under uvicorn, with real workers and a real dependency."""

import json
import socket
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest
from support import ROOT, counts, eventually, get, run_python, serving

from resilience import Engine, Rule

GUNICORN = "gunicorn --bind fd://{fd} --no-control-socket --log-level warning --timeout 120"
UVICORN = "uvicorn --fd {fd} --log-level warning --timeout-worker-healthcheck 120"


@pytest.fixture
def run_server(tmp_path, dependency):
    """Starts a server on `rules`, and gives its port and an engine on its segment."""

    @contextmanager
    def run(command, *rules):
        file, segment = tmp_path / "rules.toml", tmp_path / "segment"
        file.write_text(Engine(rules).rules_text())
        settings = {"RULES": file, "SEGMENT": segment, "PORT": dependency.server_port}
        with serving(command, Path(__file__).with_name("apps"), **settings) as port:
            assert get(port, "/def/well") == (200, "42")
            dependency.requests.clear()
            with Engine(shared=segment, attach_only=True) as engine:
                yield port, engine

    return run


def get_many(port, path, count):
    with ThreadPoolExecutor(16) as clients:
        return list(clients.map(lambda _: get(port, path), range(count)))


@pytest.mark.parametrize("preload", ["", "--preload"])
def test_eight_workers_share_one_limit_and_one_probe(run_server, dependency, preload):
    limit = Rule("limit", resource="/limited", rate="50/min")
    breaker = Rule("breaker", resource="ill", error_count=1, open_for="300ms", probe_timeout="1h")
    command = f"{GUNICORN} --workers 8 {preload} on_flask:app"
    with run_server(command, limit, breaker) as (port, engine):
        # A process counts once it has attached or, if it was forked, made a call. This one
        # counts too, and so does a master that preloads.
        processes = 8 + 1 + bool(preload)
        eventually(lambda: get_many(port, "/none", 16) and engine.stats()["processes"] == processes)
        responses = get_many(port, "/limited", 2000)
        assert Counter(status for status, _ in responses) == {200: 50, 429: 1950}
        assert len({pid for status, pid in responses if status == 200}) > 1

        dependency.script, dependency.usual = [500], "hang"
        assert get(port, "/def/ill") == (200, "ConnectionError")
        assert engine.guard("ill").stats().breaker == "open"
        time.sleep(0.3)
        with ThreadPoolExecutor(16) as clients:
            calls = [clients.submit(get, port, "/def/ill") for _ in range(200)]
            try:
                eventually(lambda: sum(call.done() for call in calls) == 199)
            finally:
                dependency.released.set()
        assert Counter(call.result()[1] for call in calls) == {"breaker": 199, "42": 1}
        assert len(dependency.requests) == 2
        assert set(get_many(port, "/def/ill", 32)) == {(200, "42")}


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        (f"{GUNICORN} --workers 2 --threads 4 --preload on_flask:app", "def"),
        (f"{UVICORN} on_fastapi:app", "def"),
        (f"{UVICORN} on_fastapi:app", "async"),
    ],
    ids=["flask", "fastapi-def", "fastapi-async"],
)
def test_a_hung_dependency_fills_only_its_own_pool(run_server, dependency, command, kind):
    rules = [
        Rule("bulkhead", pattern="ill|well", max=2, isolation="thread"),
        Rule("timeout", resource="ill", after="500ms"),
        Rule("breaker", resource="ill", error_count=2, open_for="200ms"),
    ]
    with run_server(command, *rules) as (port, engine), ThreadPoolExecutor(60) as clients:
        dependency.usual = "hang"
        ill = engine.guard("ill")

        def timed(path):
            start = time.monotonic()
            return get(port, path)[1], time.monotonic() - start

        # There are more of these than the server has threads.
        calls = [clients.submit(timed, f"/{kind}/ill") for _ in range(60)]
        eventually(lambda: dependency.requests)
        assert [get(port, f"/{kind}/well") for _ in range(20)] == [(200, "42")] * 20
        answers = [call.result() for call in calls]
        waits = [seconds for answer, seconds in answers if answer == "Timeout"]
        assert {answer for answer, _ in answers} <= {"Timeout", "bulkhead", "breaker"}
        assert len(waits) == ill.stats().timed_out == ill.stats().admitted >= 2
        assert min(waits) >= 0.5
        # A thread cannot be stopped, so it keeps its seat. A coroutine is cancelled.
        assert ill.stats().in_flight == (2 if kind == "def" else 0)
        assert ill.stats().breaker == "open"

        dependency.released.set()
        eventually(lambda: get(port, f"/{kind}/ill") == (200, "42"))
        assert ill.stats().breaker == "closed"
        eventually(lambda: ill.stats().in_flight == 0)


@pytest.mark.parametrize(
    "command", [f"{GUNICORN} --workers 2 flask_app:app", f"{UVICORN} --workers 2 fastapi_app:app"]
)
def test_the_example_servers(tmp_path, dependency, command):
    settings = {"SEGMENT": tmp_path / "segment", "PRICES_URL": dependency.url, "NO_PROXY": "*"}
    with serving(command, ROOT / "examples/python", **settings) as port:
        dependency.script = [200, 500]
        responses = [get(port, "/price") for _ in range(6)]
        assert [status for status, _ in responses] == [200] * 5 + [429]
        assert [json.loads(body)["price"] for _, body in responses[:3]] == ["42", "unknown", "42"]
        assert 'admissions_total{resource="/price"} 5\n' in get(port, "/metrics")[1]


TABLE_SERVER = Path(__file__).with_name("apps") / "table.py"
PAIRS = [
    "flask gunicorn",
    "flask waitress",
    "django gunicorn",
    "django uvicorn",
    "fastapi uvicorn",
    "nothing waitress",
    "nothing uvicorn",
]


@pytest.mark.parametrize("pair", PAIRS)
def test_the_table_of_http_cases(pair):
    run_python(ROOT / "tests/http/check.py", sys.executable, TABLE_SERVER, *pair.split())


@pytest.mark.parametrize("pair", PAIRS)
def test_a_client_that_leaves_before_its_answer_is_no_success(pair, tmp_path):
    (tmp_path / "rules.toml").write_text("[]")
    settings = {"RULES": tmp_path / "rules.toml", "SEGMENT": tmp_path / "segment"}
    with serving(f"table {pair} {{fd}}", TABLE_SERVER.parent, **settings) as port:
        assert get(port, "/limited") == (200, "limited")
        engine = Engine(shared=tmp_path / "segment", attach_only=True)
        guard = engine.guard("/held")
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(b"GET /held HTTP/1.1\r\nHost: site\r\n\r\n")
            eventually(lambda: guard.stats().in_flight)
        engine.guard("release").allow()
        eventually(lambda: not guard.stats().in_flight)
        assert counts(guard) == {"cancelled": 1}


@pytest.mark.parametrize("pair", PAIRS)
def test_a_client_that_leaves_while_it_waits_for_a_seat_is_not_served(pair, tmp_path):
    (tmp_path / "rules.toml").write_text("[[bulkhead]]\nresource = '/held'\nmax = 1\nqueue = 2")
    settings = {"RULES": tmp_path / "rules.toml", "SEGMENT": tmp_path / "segment"}
    with serving(f"table {pair} {{fd}}", TABLE_SERVER.parent, **settings) as port:
        assert get(port, "/limited") == (200, "limited")
        engine = Engine(shared=tmp_path / "segment", attach_only=True)
        guard = engine.guard("/held")
        with ThreadPoolExecutor(1) as first:
            served = first.submit(get, port, "/held")
            eventually(lambda: guard.stats().in_flight)
            clients = [socket.create_connection(("127.0.0.1", port)) for _ in range(3)]
            for client in clients:
                client.sendall(b"GET /held HTTP/1.1\r\nHost: site\r\n\r\n")
            eventually(lambda: guard.stats().refused)
            for client in clients:
                client.close()
            engine.guard("release").allow()
            assert served.result() == (200, "held")
        eventually(lambda: get(port, "/held") == (200, "held"))
        assert engine.guard("holding").stats().admitted == 2


STREAM_APP = """
import flask, resilience, resilience.flask
engine = resilience.Engine([resilience.Rule("limit", resource="rows", rate="0/s")])
rows = engine.guard("rows")(lambda: (yield "row"))
app = flask.Flask("site")
app.get("/")(lambda: (rows(), {"Content-Encoding": "gzip"}))
resilience.flask.protect(app, engine)
"""


def test_a_refusal_keeps_no_header_of_the_stream_that_it_replaces(tmp_path):
    (tmp_path / "site_.py").write_text(STREAM_APP)
    with serving("gunicorn --bind fd://{fd} site_:app", tmp_path) as port:
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/")
        with connection.getresponse() as response:
            assert (response.status, response.getheader("Content-Encoding")) == (429, None)
            assert response.getheader("Content-Type") == "application/problem+json"
        connection.close()
