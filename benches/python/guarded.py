"""The decorator beside pybreaker, circuitbreaker and tenacity."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from itertools import cycle
from typing import Any

import circuitbreaker
import floors
import pybreaker
import tenacity
from timing import Measure, Row, best, compare, mean, row

from resilience import Engine, Guard, Rule, context

GOAL = 2
TRY_CALL = "try: call()\nexcept Exception: pass"
TRY_AWAIT = "try: call().send(None)\nexcept StopIteration: pass"


def rules_of(resource: str, **bulkhead: object) -> list[Rule]:
    """A limit, a bulkhead and a breaker. The peers have only the breaker."""
    return [
        Rule("limit", resource=resource, rate="1000000000/s"),
        Rule("bulkhead", resource=resource, **{"max": 64} | bulkhead),
        Rule("breaker", resource=resource, error_ratio=0.5, open_for="1h"),
    ]


def ours(*more: Rule, **bulkhead: object) -> Guard:
    """A guard with those rules."""
    return Engine([*rules_of("work", **bulkhead), *more]).guard("work")


def decorators() -> dict[str, Any]:
    """A fresh decorator of ours, and one of each peer."""
    return {
        "ours": ours(),
        "pybreaker": pybreaker.CircuitBreaker(fail_max=20, reset_timeout=3600),
        "circuitbreaker": circuitbreaker.CircuitBreaker(20, recovery_timeout=3600),
    }


def succeed() -> None:
    """Work that takes no time."""


async def succeed_async() -> None:
    """The same, as a coroutine."""


def failing_one_in(period: int) -> Callable[[], None]:
    """Work that raises once in each `period` calls."""
    turns = cycle(range(period))

    def work() -> None:
        if not next(turns):
            raise ConnectionError

    return work


def against_each(case: str, work: Callable[[], None], threads: int) -> Iterator[Row]:
    """A row for each peer."""
    calls = {name: decorate(work) for name, decorate in decorators().items()}
    for call in [*calls.values()] * 30:
        # This opens the breakers of work that always fails.
        with suppress(Exception):
            call()
    if work is succeed:
        calls["floor"] = floors.decorated(work)
    measures = (mean(TRY_CALL, threads, call=call) for call in calls.values())
    times_ns = dict(zip(calls, best(*measures), strict=True))
    # circuitbreaker takes no lock, and is about the least that a breaker in Python can cost.
    for peer in (
        ("pybreaker", "circuitbreaker") if work is succeed and threads == 1 else ["pybreaker"]
    ):
        goal = GOAL if peer == "pybreaker" else None
        yield row(
            case, times_ns["ours"], {peer: times_ns[peer]}, goal, threads, times_ns.get("floor")
        )


def in_request(measure: Measure) -> Measure:
    """A measure that is taken in the context that middleware gives to a handler."""
    with context(entrance="/orders"):
        return partial(copy_context().run, measure)


def breakers() -> Iterator[Row]:
    """A limit, a bulkhead, a breaker and statistics, against a breaker."""
    for threads in (1, 16):
        yield from against_each("guarded call", succeed, threads)
    yield from against_each("guarded call, 10% failures", failing_one_in(10), 1)
    yield from against_each("guarded call, breaker open", failing_one_in(1), 1)

    guard, breaker = ours(), pybreaker.CircuitBreaker()

    async def in_async_block(block: Guard | floors.Block) -> None:
        async with block:
            await succeed_async()

    async def in_its_block() -> None:
        # pybreaker's decorator does not wait for a coroutine, but its block does.
        with breaker.calling():
            await succeed_async()

    awaited = mean(TRY_AWAIT, call=in_its_block)
    for case, measure, peer in [
        (
            "guarded call inside a request",
            in_request(mean("call()", call=guard(succeed))),
            mean("call()", call=breaker(succeed)),
        ),
        ("guarded coroutine", mean(TRY_AWAIT, call=guard(succeed_async)), awaited),
    ]:
        yield compare(case, measure, {"pybreaker": peer}, GOAL)
    blocks = guard, floors.Block()
    block, floor = (mean("with block: pass", block=each) for each in blocks)
    peer = mean("with breaker.calling(): pass", breaker=breaker)
    yield compare("guarded `with` block", block, {"pybreaker": peer}, GOAL, floor)
    statement = TRY_AWAIT.replace("call()", "call(block)")
    block, floor = (mean(statement, call=in_async_block, block=each) for each in blocks)
    yield compare("guarded `async with` block", block, {"pybreaker": awaited}, GOAL, floor)

    names = [f"service-{number}" for number in range(10_000)]
    engine = Engine([rule for name in names for rule in rules_of(name)])
    calls = cycle([engine.guard(name)(succeed) for name in names])
    others = cycle([pybreaker.CircuitBreaker()(succeed) for _ in names])
    for _ in names:
        next(calls)(), next(others)()
    many, peer = (mean("next(calls)()", calls=each) for each in (calls, others))
    yield compare("guarded call, 10,000 resources", many, {"pybreaker": peer}, GOAL)


def retries() -> Iterator[Row]:
    """The success path of a call that would be retried."""
    protect = ours(Rule("retry", resource="work")).protect(retry_on=ConnectionError, fallback=repr)
    retry = tenacity.retry(
        retry=tenacity.retry_if_exception_type(ConnectionError),
        stop=tenacity.stop_after_attempt(3),
        wait=tenacity.wait_random_exponential(0.05),
    )
    peer = {"tenacity": mean("call()", call=retry(succeed))}
    yield compare("retrying decorator, success", mean("call()", call=protect(succeed)), peer, 10)


@contextmanager
def on_one_core() -> Iterator[None]:
    """A block in which this thread, and those that it starts, share a core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def pools() -> Iterator[Row]:
    """A call that goes to another thread and back, with a timeout.

    It runs on one core: a wake-up costs twice as much on another, and the scheduler chooses.
    """
    timeout = Rule("timeout", resource="work", after="10s")
    call = ours(timeout, max=8, isolation="thread")(succeed)
    with on_one_core(), ThreadPoolExecutor(8) as pool:
        other = pybreaker.CircuitBreaker()(lambda: pool.submit(succeed).result(10))
        peer = {"ThreadPoolExecutor + pybreaker": mean("call()", call=other)}
        result = compare(
            "guarded call in a thread pool, one core", mean("call()", call=call), peer, 1
        )
    yield result
