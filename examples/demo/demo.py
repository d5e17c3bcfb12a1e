"""Runs a C and a Python client against a dependency that slows, fails and recovers.

Usage: demo.py C-CLIENT
"""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import SimpleQueue
from subprocess import PIPE, Popen
from tempfile import TemporaryDirectory
from threading import Thread
from typing import IO

import resilience

HERE = Path(__file__).parent
HEALTH_BY_SECOND = 4 * ["healthy"] + 2 * ["slow"] + 3 * ["failing"] + 6 * ["healthy"]
WORDS = ("ok", "slow", "failed", "limit", "breaker")
STATES = {"open": "opens", "half_open": "probes", "closed": "closes"}
HEADING = """\
A C and a Python process each try about 30 calls a second. Through shared memory they have one limit
of 20 a second, and one breaker that opens for 2 s after 5 errors in a row.

      dependency     C:  called         refused       Python:  called      refused      the breaker
time  state   got    ok  slow failed   limit breaker    ok  slow failed   limit breaker"""


class Dependency(BaseHTTPRequestHandler):
    """Answers as its health allows."""

    health = "healthy"
    arrivals: SimpleQueue[str] = SimpleQueue()

    def do_GET(self) -> None:
        health = self.health
        self.arrivals.put(health)
        if health == "slow":
            time.sleep(0.5)
        # A client that has timed out has hung up.
        with suppress(ConnectionError):
            self.send_response_only(500 if health == "failing" else 200)
            self.end_headers()


@contextmanager
def run_client(command: list[str]) -> Iterator[SimpleQueue[str]]:
    """Starts a client, and gathers its words in the background once it has said its first."""
    words: SimpleQueue[str] = SimpleQueue()

    def read(output: IO[str]) -> None:
        for line in output:
            words.put(line.strip())

    with Popen(command, stdout=PIPE, text=True) as client:
        if not (client.stdout and client.stdout.readline()):
            sys.exit(f"{command} did not start")
        reader = Thread(target=read, args=[client.stdout])
        reader.start()
        try:
            yield words
        finally:
            client.terminate()
            reader.join()


def drain(words: SimpleQueue[str]) -> Counter[str]:
    """Counts the words since the last look."""
    return Counter(words.get() for _ in range(words.qsize()))


def columns(words: Counter[str]) -> str:
    """One client's part of a row."""
    return "{:>6}{:>6}{:>7}{:>8}{:>8}".format(*(words[word] or "." for word in WORDS))


def print_timeline(engine: resilience.Engine, clients: list[SimpleQueue[str]]) -> None:
    """Takes the dependency through its troubles, and prints a row for each second."""
    print(HEADING, flush=True)
    for words in (*clients, Dependency.arrivals):
        drain(words)
    start, next_event = time.monotonic(), 0
    for second, health in enumerate(HEALTH_BY_SECOND, 1):
        Dependency.health = health
        time.sleep(max(start + second - time.monotonic(), 0))
        got = drain(Dependency.arrivals).total()
        calls = "".join(columns(drain(words)) for words in clients)
        events = engine.events(next_event)
        next_event = events[-1].number + 1 if events else next_event
        changes = ", ".join(STATES[event.after] for event in events if event.after)
        print(f"{second:>2} s  {health:<8}{got:>3}{calls}   {changes}".rstrip(), flush=True)


def main(c_client: str) -> None:
    """Starts everything, and stops it again."""
    with ExitStack() as stack:
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Dependency))
        Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        segment = stack.enter_context(TemporaryDirectory(dir="/dev/shm")) + "/engine"
        arguments = [str(HERE / "rules.toml"), segment, str(server.server_port)]
        python = stack.enter_context(run_client([sys.executable, f"{HERE}/client.py", *arguments]))
        c = stack.enter_context(run_client([c_client, *arguments]))
        engine = stack.enter_context(resilience.Engine(shared=segment, read_only=True))
        print_timeline(engine, [c, python])


if __name__ == "__main__":
    main(*sys.argv[1:])
