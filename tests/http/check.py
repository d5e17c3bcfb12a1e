"""Usage: check.py COMMAND...

Starts a server and puts the table of HTTP cases to it. README.md says what the server must do.
"""

import http.client
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
START_SECONDS = 120
ANSWER_SECONDS = 30
CALLS = re.compile(r'^resilience_calls_total\{resource="(.*)",outcome="(\w+)"\} (\d+)', re.M)
IN_FLIGHT = re.compile(r"^resilience_inflight\{.*\} [1-9]", re.M)

Case = dict[str, Any]
Faults = Iterator[str]


class Answer(NamedTuple):
    """A response. The status is 0 if the server hung up instead."""

    status: int
    headers: dict[str, str]
    body: bytes


class Server:
    def __init__(self, port: int) -> None:
        self.port = port
        self.new_clients = (f"198.51.100.{number}" for number in itertools.count(1))

    def ask(self, request: str, client: str, peer: str = "", leaves: bool = False) -> Answer:
        """Writes the request line itself, since a client library would tidy it."""
        lines = [f"{request} HTTP/1.1", "Host: 127.0.0.1", "Connection: close"]
        lines += (f"X-Forwarded-For: {line}" for line in client.splitlines())
        with socket.create_connection(("127.0.0.1", self.port), ANSWER_SECONDS, (peer, 0)) as wire:
            wire.sendall("\r\n".join([*lines, "", ""]).encode())
            with http.client.HTTPResponse(wire, method=request.split()[0]) as response:
                try:
                    response.begin()
                    body = response.read(1 if leaves else None)
                except (ConnectionError, http.client.HTTPException):
                    return Answer(0, {}, b"")
                headers = {name.lower(): value for name, value in response.getheaders()}
                return Answer(response.status, headers, body)

    def outcomes(self) -> Counter[str]:
        """How all calls have ended, once none is in flight."""
        deadline = time.monotonic() + ANSWER_SECONDS
        while IN_FLIGHT.search(text := self.ask("GET /metrics", "").body.decode()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"a permit was never ended:\n{text}")
            time.sleep(0.02)
        # A snapshot is not taken at one instant, so its counts may be older than its gauges.
        counts: Counter[str] = Counter()
        for _, outcome, count in CALLS.findall(self.ask("GET /metrics", "").body.decode()):
            counts[outcome] += int(count)
        return counts


def expect(what: str, got: object, expected: object) -> Faults:
    if got != expected:
        yield f"{what}: expected {expected!r}, got {got!r}"


def check_spellings(server: Server, case: Case) -> Faults:
    client, route = next(server.new_clients), case["route"]
    answers = [server.ask(f"GET {route}", client) for _ in range(3)]
    yield from expect(route, [answer.status for answer in answers], [200, 200, 429])
    before = server.outcomes()
    for request in case["requests"]:
        answer = server.ask(request, client)
        # A router may take a spelling for the exempt route, whose handler answers otherwise.
        if answer.status == 200 and answer.body in (answers[0].body, b""):
            yield f"{request} reached the handler of {route} and skipped its limit"
    yield from expect(f"failures near {route}", (server.outcomes() - before)["failure"], 0)


def check_clients(server: Server, case: Case) -> Faults:
    same, peer = case["same"], case.get("peer", "")
    statuses = [server.ask("GET /limited", client, peer).status for client in same]
    yield from expect(case["name"], statuses, [200, 200] + [429] * (len(same) - 2))
    if other := case.get("other"):
        yield from expect(f"client {other}", server.ask("GET /limited", other).status, 200)


def check_answers(server: Server, case: Case) -> Faults:
    client, request, name = next(server.new_clients), f"GET {case['path']}", case["name"]
    for _ in range(case.get("before", 0)):
        server.ask(request, client)
    before, times = server.outcomes(), case.get("times", 1)
    for _ in range(times):
        status, headers, body = server.ask(request, client, leaves=case.get("leaves", False))
        if "status" in case:
            yield from expect(name, status, case["status"])
        elif (status, body) == (200, b""):
            yield f"{name}: got 200 with no body"
        if "problem" in case and status == case["status"]:
            kind = headers.get("content-type", "").split(";")[0]
            yield from expect(name, kind, "application/problem+json")
            yield from expect(f"{name}, nosniff", headers.get("x-content-type-options"), "nosniff")
            yield from expect(name, json.loads(body) if "json" in kind else body, case["problem"])
            has_wait = headers.get("retry-after", "").isdigit()
            yield from expect(f"{name}, Retry-After", has_wait, case.get("retry_after", False))
    counted = {case["counts"]: times} if "counts" in case else {}
    yield from expect(f"{name}, counted", dict(server.outcomes() - before), counted)


def check_table(server: Server) -> Faults:
    table = tomllib.loads((HERE / "cases.toml").read_text())
    table["answers"] += (
        {"name": f"status {code}", "path": f"/status/{code}", "status": code, "counts": outcome}
        for outcome, codes in table["statuses"].items()
        for code in codes
    )
    checks = {"spellings": check_spellings, "clients": check_clients, "answers": check_answers}
    for kind, check in checks.items():
        for case in table[kind]:
            yield from check(server, case)


def wait_until_serving(server: Server, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            if server.ask("GET /metrics", "").status == 200:
                return
        except OSError:
            pass
        time.sleep(0.05)
    raise TimeoutError("the server did not start")


def main(command: list[str]) -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        server = Server(probe.getsockname()[1])
    environment = {**os.environ, "PORT": str(server.port), "RULES": str(HERE / "rules.toml")}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            command, env=environment, stdout=log, stderr=log, process_group=0
        )
        faults: list[str] = []
        try:
            wait_until_serving(server, process)
            faults.extend(check_table(server))
        except OSError as error:
            faults.append(repr(error))
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if faults:
            log.seek(0)
            print("The server's output ended with:", log.read()[-3000:], *faults, sep="\n")
    print(f"{'FAILED' if faults else 'Passed'} the table of HTTP cases:", *command)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
