"""Times statements side by side, and makes the rows of the table."""

import gc
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from timeit import Timer
from typing import Any, TypeAlias

Row: TypeAlias = dict[str, Any]
Measure: TypeAlias = Callable[[], float]
"""Takes one sample, in nanoseconds."""

ROUNDS = 11
SHORTEST_RUN_SECONDS = 0.002


def mean(statement: str, threads: int = 1, /, **names: object) -> Measure:
    """A statement's time as each of `threads` sees it. No wrapper function is timed with it."""
    timer = Timer(statement, "gc.enable()", globals={"gc": gc, **names})
    count = 1
    while min(timer.repeat(2, count)) < SHORTEST_RUN_SECONDS:
        count *= 2
    # Threads need several of the GIL's turns, of 5 ms each, to meet each other.
    count *= {1: 1, 2: 12}.get(threads, 4)

    def measure() -> float:
        if threads == 1:
            return min(timer.repeat(5, count)) / count * 1e9
        with ThreadPoolExecutor(threads) as pool:
            start_ns = time.perf_counter_ns()
            list(pool.map(timer.timeit, [count] * threads))
            return (time.perf_counter_ns() - start_ns) / count

    return measure


def best(*measures: Measure, rounds: int = ROUNDS) -> list[float]:
    """The least sample of each. They take turns, so that all meet the same machine."""
    samples = [[measure() for measure in measures] for _ in range(rounds)]
    return [min(column) for column in zip(*samples, strict=True)]


def row(
    case: str,
    ours_ns: float,
    peers_ns: Mapping[str, float],
    goal: float | None,
    threads: int = 1,
    floor_ns: float | None = None,
) -> Row:
    """A row that holds ours against the fastest of the peers."""
    peer = min(peers_ns, key=peers_ns.__getitem__, default=None)
    return {
        "case": case,
        "interface": "python",
        "threads": threads,
        "ours_ns": ours_ns,
        "peer": peer,
        "peer_ns": peer and peers_ns[peer],
        "goal": goal,
        "floor_ns": floor_ns,
    }


def compare(
    case: str,
    ours: Measure,
    peers: Mapping[str, Measure],
    goal: float | None,
    floor: Measure | None = None,
) -> Row:
    """Measures a row."""
    ours_ns, *others_ns = best(ours, *peers.values(), *([floor] if floor else []))
    floor_ns = others_ns.pop() if floor else None
    return row(case, ours_ns, dict(zip(peers, others_ns, strict=True)), goal, floor_ns=floor_ns)
