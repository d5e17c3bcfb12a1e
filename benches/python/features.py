"""What quotas, priorities, timeouts and waiting add to a call."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from itertools import cycle

import guarded
import limiters
import limits
import pybreaker
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from timing import Measure, Row, compare, mean

from resilience import Engine, Rule

TASKS, TURNS = 64, 20


def quotas() -> Iterator[Row]:
    """Reading a key's quota, and a call whose true cost is known only at its end."""
    item = limits.RateLimitItemPerSecond(limiters.PLENTY)
    keys = cycle([f"user-{number}" for number in range(100)])
    names = {
        "guard": limiters.ours(10**6, per="key"),
        "limiter": FixedWindowRateLimiter(MemoryStorage()),
        "item": item,
        "keys": keys,
    }
    for case, ours, peer in [
        (
            "a call with a cost, charged at its end",
            "with guard.enter(key=next(keys), cost=2) as permit: permit.charge(3)",
            "key = next(keys); limiter.hit(item, key, cost=2); limiter.hit(item, key, cost=1)",
        ),
        (
            "reading a key's quota",
            "guard.quota(key=next(keys))",
            "limiter.get_window_stats(item, next(keys))",
        ),
    ]:
        yield compare(case, mean(ours, **names), {"limits": mean(peer, **names)}, 1)


def taking_turns(seat: AbstractAsyncContextManager[object]) -> Measure:
    """The time of one turn, while many tasks wait for a few seats."""

    async def take_turns() -> None:
        for _ in range(TURNS):
            async with seat:
                await asyncio.sleep(0)

    async def crowd() -> float:
        start_ns = time.perf_counter_ns()
        await asyncio.gather(*(take_turns() for _ in range(TASKS)))
        return (time.perf_counter_ns() - start_ns) / (TASKS * TURNS)

    runner = asyncio.Runner()
    return lambda: runner.run(crowd())


def in_a_loop(call: Callable[[], Awaitable[object]]) -> Measure:
    """The time of a coroutine that needs an event loop."""

    async def repeat() -> float:
        start_ns = time.perf_counter_ns()
        for _ in range(TASKS * TURNS):
            await call()
        return (time.perf_counter_ns() - start_ns) / (TASKS * TURNS)

    return lambda: asyncio.run(repeat())


def overload() -> Iterator[Row]:
    """The tools against overload. Python has no peer for most."""
    timeout = Rule("timeout", resource="work", after="10s")
    keyed = Rule("limit", resource="work", rate="10000000/s", per="key")
    for case, call in [
        (
            "guarded call with a key",
            guarded.ours(keyed).protect(key=lambda: "ann")(guarded.succeed),
        ),
        ("guarded call with a priority", guarded.ours().protect(priority="low")(guarded.succeed)),
        ("guarded call with a timeout", guarded.ours(timeout)(guarded.succeed)),
    ]:
        yield compare(case, mean("call()", call=call), {}, None)
    engine = Engine(guarded.rules_of("work"))
    with engine.deadline(3600):
        nested = mean("call()", call=engine.guard("work")(guarded.succeed))
        result = compare("guarded call under a deadline", nested, {}, None)
    yield result
    breaker = pybreaker.CircuitBreaker()

    async def by_hand() -> None:
        with breaker.calling():
            async with asyncio.timeout(10):
                await guarded.succeed_async()

    ours = in_a_loop(guarded.ours(timeout)(guarded.succeed_async))
    peer = {"pybreaker + asyncio.timeout": in_a_loop(by_hand)}
    yield compare("guarded coroutine with a timeout", ours, peer, 1)
    ours = taking_turns(guarded.ours(max=4, queue=TASKS, max_wait="1min"))
    peer = {"asyncio.Semaphore": taking_turns(asyncio.Semaphore(4))}
    yield compare("a task's wait for a seat", ours, peer, None)
