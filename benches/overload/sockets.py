"""Goodput on real sockets: uvicorn with two workers that share one engine, under open-loop load.

Run it with `make bench-overload-sockets`, which puts examples/demo on the path. Arguments choose
among the rows, as in `sockets.py shared keep-alive`.
"""

import asyncio
import os
import socket
import statistics
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from open_loop import Answer, Client, offer

import resilience
from resilience.asgi import Middleware, Receive, Scope, Send

PROCESSES, SLOTS, WORK_SECONDS, DEADLINE_SECONDS = 2, 16, 0.08, 1.0
CAPACITY = SLOTS / WORK_SECONDS
SECONDS = 10
LOADS_FOR_PEAK = (0.6, 0.8, 1.0, 1.2)
AUTO = '[[bulkhead]]\nresource = "api"\nmax = "auto"'


def application() -> Middleware:
    """Each request needs a slot: of the database that all workers share, or of its worker's own."""
    database_port = int(os.environ["DATABASE_PORT"])
    own_slots = asyncio.Semaphore(SLOTS // PROCESSES)

    async def work(_scope: Scope, _receive: Receive, send: Send) -> None:
        if database_port:
            reader, writer = await asyncio.open_connection("127.0.0.1", database_port)
            with closing(writer):
                await reader.read()
        else:
            async with own_slots:
                await asyncio.sleep(WORK_SECONDS)
        body = str(os.getpid()).encode()
        length = (b"content-length", str(len(body)).encode())
        await send({"type": "http.response.start", "status": 200, "headers": [length]})
        await send({"type": "http.response.body", "body": body})

    folder = Path(os.environ["FOLDER"])
    engine = resilience.Engine(text=os.environ["RULES"], shared=folder / "engine")
    (folder / f"{os.getpid()}.ready").touch()
    return Middleware(work, engine=engine, resource=lambda _: "api")


@asynccontextmanager
async def database() -> AsyncIterator[int]:
    """Runs a server that holds each connection for one slot's work, and gives its port."""
    slots = asyncio.Semaphore(SLOTS)

    async def query(_reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.CancelledError):
            async with slots:
                await asyncio.sleep(WORK_SECONDS)

    with closing(await asyncio.start_server(query, "127.0.0.1", 0)) as server:
        yield server.sockets[0].getsockname()[1]


@asynccontextmanager
async def uvicorn(rules: str, database_port: int) -> AsyncIterator[int]:
    """Runs uvicorn, and gives its port once both workers have started."""
    with socket.create_server(("127.0.0.1", 0)) as listener, TemporaryDirectory() as folder:
        # uvicorn takes a socket that it is handed for a Unix one, and leaves Nagle's algorithm on.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [sys.executable, "-m", "uvicorn", "sockets:application", "--factory"]
        command += ["--app-dir", str(Path(__file__).parent), "--fd", str(listener.fileno())]
        command += ["--workers", str(PROCESSES), "--lifespan", "off", "--log-level", "critical"]
        command += ["--timeout-graceful-shutdown", "1", "--timeout-worker-healthcheck", "60"]
        settings = {"RULES": rules, "FOLDER": folder, "DATABASE_PORT": str(database_port)}
        server = await asyncio.create_subprocess_exec(
            *command, env=os.environ | settings, pass_fds=[listener.fileno()]
        )
        try:
            while len(list(Path(folder).glob("*.ready"))) < PROCESSES:
                if server.returncode is not None:
                    sys.exit("uvicorn did not start")
                await asyncio.sleep(0.1)
            yield listener.getsockname()[1]
        finally:
            with suppress(ProcessLookupError):
                server.terminate()
            await server.wait()


class Figures(NamedTuple):
    """Of the answers that came in time."""

    goodput: float
    median_seconds: float
    busier_share: float


async def measure(slots: str, connections: str, rules: str, load: float) -> Figures:
    """One run, from a cold start."""
    answers: list[Answer] = []

    def report(answer: Answer) -> None:
        if answer.word == "ok" and time.monotonic() - start <= SECONDS:
            answers.append(answer)

    async with (
        database() as database_port,
        uvicorn(rules, database_port if slots == "shared" else 0) as port,
    ):
        start = time.monotonic()
        with closing(Client(port, DEADLINE_SECONDS, connections == "keep-alive")) as client:
            await offer(client, SECONDS * [load * CAPACITY], report)
    median = statistics.median(answer.seconds for answer in answers)
    busier = max(Counter(answer.body for answer in answers).values())
    return Figures(len(answers) / SECONDS, median, busier / len(answers))


async def main() -> None:
    """Prints a table. The peak is the most goodput with no rule, at any of several loads."""
    titles = "slots | connections | peak | 3x, no rule | 3x, auto | of peak | median"
    print(f"| {titles} | busier worker |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for row in product(["shared", "per-worker"], ["fresh", "keep-alive"]):
        if set(sys.argv[1:]) <= set(row):
            peak = max([(await measure(*row, "[]", load)).goodput for load in LOADS_FOR_PEAK])
            plain, auto = [await measure(*row, rules, 3) for rules in ("[]", AUTO)]
            cells = [*row, *(f"{rate:.0f}/s" for rate in (peak, plain.goodput, auto.goodput))]
            cells += [f"{auto.goodput / peak:.0%}", f"{auto.median_seconds * 1000:.0f} ms"]
            print(f"| {' | '.join(cells)} | {auto.busier_share:.0%} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
