"""Goodput on real sockets: uvicorn with two workers that share one engine, under open-loop load.

Run it with `make bench-overload-sockets`, which puts examples/demo on the path.
"""

import asyncio
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from open_loop import Answer, offer

import resilience
from resilience.asgi import Middleware, Receive, Scope, Send

PROCESSES, POOL, WORK_SECONDS, DEADLINE_SECONDS = 2, 8, 0.08, 1.0
CAPACITY = PROCESSES * POOL / WORK_SECONDS
SECONDS = 12
RULES = {"no rule": "[]", "auto": '[[bulkhead]]\nresource = "api"\nmax = "auto"'}


def application() -> Middleware:
    """Each request needs one of its process's connections to a database."""
    pool = asyncio.Semaphore(POOL)

    async def work(_scope: Scope, _receive: Receive, send: Send) -> None:
        async with pool:
            await asyncio.sleep(WORK_SECONDS)
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})

    folder = Path(os.environ["FOLDER"])
    engine = resilience.Engine(text=os.environ["RULES"], shared=folder / "engine")
    (folder / f"{os.getpid()}.ready").touch()
    return Middleware(work, engine=engine, resource=lambda _: "api")


@contextmanager
def serving(rules: str) -> Iterator[int]:
    """Runs uvicorn, and gives its port once both workers have started."""
    with socket.create_server(("127.0.0.1", 0)) as listener, TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "uvicorn", "sockets:application", "--factory"]
        command += ["--app-dir", str(Path(__file__).parent), "--fd", str(listener.fileno())]
        command += ["--workers", str(PROCESSES), "--lifespan", "off", "--log-level", "critical"]
        command += ["--timeout-graceful-shutdown", "1", "--timeout-worker-healthcheck", "60"]
        settings = os.environ | {"RULES": rules, "FOLDER": folder}
        with subprocess.Popen(command, env=settings, pass_fds=[listener.fileno()]) as server:
            try:
                while len(list(Path(folder).glob("*.ready"))) < PROCESSES:
                    if server.poll() is not None:
                        sys.exit("uvicorn did not start")
                    time.sleep(0.1)
                yield listener.getsockname()[1]
            finally:
                server.terminate()


def measure(port: int, load: float) -> tuple[float, float]:
    """Answers in time for each second, and their median latency in seconds."""
    answers: list[Answer] = []
    start = time.monotonic()

    def report(answer: Answer) -> None:
        if answer.word == "ok" and time.monotonic() - start <= SECONDS:
            answers.append(answer)

    asyncio.run(offer(port, SECONDS * [load * CAPACITY], DEADLINE_SECONDS, report))
    return len(answers) / SECONDS, statistics.median(answer.seconds for answer in answers)


def main() -> None:
    """Prints a table. Capacity is what the two pools could serve if both were always busy."""
    print("| rule | load | goodput a second | of capacity | median latency |")
    print("|---|--:|--:|--:|--:|")
    for rule, load in [("no rule", 1), ("no rule", 3), ("auto", 3)]:
        with serving(RULES[rule]) as port:
            goodput, median = measure(port, load)
        figures = f"{goodput:.0f} | {goodput / CAPACITY:.0%} | {median * 1000:.0f} ms"
        print(f"| {rule} | {load}x | {figures} |", flush=True)


if __name__ == "__main__":
    main()
