"""`Guard.allow` beside limits and throttled-py, and a shared engine beside limits on Redis."""

import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import limits
import throttled
from floors import keyed_crossing, one_crossing
from limits.storage import MemoryStorage, RedisStorage
from limits.strategies import FixedWindowRateLimiter
from timing import Measure, Row, compare, mean

from resilience import Engine, Guard, Rule

GOAL, KEYED_GOAL = 10, 5
PLENTY = 10**9


def ours(per_second: int, shared: Path | None = None, **settings: object) -> Guard:
    """A guard with one limit."""
    rule = Rule("limit", resource="work", rate=f"{per_second}/s", **settings)
    return Engine([rule], shared=shared).guard("work")


def peers(per_second: int, key: str, **names: object) -> dict[str, Measure]:
    """Each peer's quickest limiters, in memory. `key` is an expression."""
    hit = FixedWindowRateLimiter(MemoryStorage()).hit
    item = limits.RateLimitItemPerSecond(per_second)
    measures = {"limits": mean(f"hit(item, {key})", hit=hit, item=item, **names)}
    for kind in ("fixed_window", "gcra"):
        store = throttled.MemoryStore(options={"MAX_SIZE": 2_000_000})
        limiter = throttled.Throttled(using=kind, quota=throttled.per_sec(per_second), store=store)
        statement = f"limit({key}).limited"
        measures[f"throttled-py, {kind}"] = mean(statement, limit=limiter.limit, **names)
    return measures


def in_memory() -> Iterator[Row]:
    """One limit, and one for each key."""
    for case, per_second in [
        ("limiter, admitting", PLENTY),
        ("limiter, refusing at 1,000/s", 1000),
    ]:
        allow = mean("guard.allow()", guard=ours(per_second))
        yield compare(case, allow, peers(per_second, "'work'"), GOAL, floor=one_crossing())

    for count in (100, 1_000_000):
        keys = cycle([f"user-{number}" for number in range(count)])
        allow = mean("guard.allow(key=next(keys))", guard=ours(10**6, per="key"), keys=keys)
        others = peers(10**6, "next(keys)", keys=keys)
        yield compare(
            f"limiter, {count:,} keys", allow, others, KEYED_GOAL, floor=keyed_crossing(keys)
        )


@contextmanager
def local_redis(folder: Path) -> Iterator[str]:
    """Runs a server on loopback, and gives its URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not any("Ready to accept" in line for line in server.stdout or ()):
                raise RuntimeError("redis-server did not start")
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.terminate()


def across_processes(folder: Path) -> Iterator[Row]:
    """A limit that every process of a host sees."""
    shared = mean("guard.allow()", guard=ours(PLENTY, folder / "limiter"))
    with local_redis(folder) as url:
        hit = FixedWindowRateLimiter(RedisStorage(url)).hit
        remote = mean("hit(item)", hit=hit, item=limits.RateLimitItemPerSecond(PLENTY))
        yield compare("shared limiter", shared, {"limits on a local Redis": remote}, 50)
