"""Cancellation and timeouts of coroutines."""

import asyncio
import gc
import itertools
import time
from contextlib import AsyncExitStack

import anyio
import pytest
from support import counts

import resilience
from resilience import Rule, Timeout

EVERYTHING = {
    "limit": {"rate": "1/s", "max_wait": "1min"},
    "bulkhead": {"max": 1},
    "breaker": {"error_count": 9},
    "timeout": {"after": "1h"},
    "retry": {"attempts": 2},
}


async def hang():
    await asyncio.Event().wait()


async def turns(count=3):
    for _ in range(count):
        await asyncio.sleep(0)


def test_the_permit_lasts_as_long_as_the_work(guard_with):
    guard = guard_with(bulkhead={"max": 1}, breaker={"consecutive_errors": 2})

    @guard
    async def fail():
        await turns()
        raise OSError

    async def main():
        task = asyncio.create_task(guard(hang)())
        await turns()
        assert counts(guard) == {"in_flight": 1}
        task.cancel()
        await asyncio.wait([task])
        assert counts(guard) == {"cancelled": 1}
        for _ in range(2):
            with pytest.raises(OSError):
                await fail()

    asyncio.run(main())
    assert guard.stats().breaker == "open"


async def through_decorator(guard, work):
    await guard.protect(retry_on=BaseException, fallback=lambda _: turns())(work)()


async def through_block(guard, work):
    async with guard:
        await work()


async def through_stack(guard, work):
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(guard)
        await work()


async def through_generator(guard, work):
    @guard
    async def items():
        yield await work()
        yield await turns()

    async for _ in items():
        pass


WAYS = [through_decorator, through_block, through_stack, through_generator]


@pytest.mark.parametrize("rules", [{}, EVERYTHING])
@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_cancelling_at_any_await_holds_nothing_and_is_no_failure(guard_with, way, fails, rules):
    async def is_cancelled_after(steps):
        guard, raised, begun = guard_with(**rules), [], []
        # The next call has to wait for its turn.
        assert guard.allow()

        async def work():
            begun.append(1)
            await turns()
            if fails:
                raised.append(1)
                raise OSError

        task = asyncio.create_task(way(guard, work))
        await turns(steps)
        was_running, begun_before = task.cancel(), len(begun)
        await asyncio.gather(task, return_exceptions=True)
        stats = guard.stats()
        assert task.cancelled() == was_running and len(begun) == begun_before
        assert (stats.in_flight, stats.failed, stats.timed_out) == (0, len(raised), 0)
        return was_running

    points = next(n for n in itertools.count() if not asyncio.run(is_cancelled_after(n)))
    assert points > 3


@pytest.mark.parametrize("way", [lambda guard, work: guard(work)(), through_block])
def test_a_timeout_cancels_the_work_which_keeps_its_seat_until_it_ends(guard_with, clock, way):
    guard = guard_with(timeout={"after": "1s"})

    async def work():
        try:
            clock.advance(1)
            await hang()
        finally:
            await turns()
            assert counts(guard) == {"in_flight": 1}

    async def main():
        with pytest.raises(Timeout):
            await way(guard, work)
        assert asyncio.current_task().cancelling() == 0

    asyncio.run(main())
    assert counts(guard) == {"timed_out": 1}


async def under_timeout(call):
    async with asyncio.timeout(0.001):
        await call


async def under_cancel_scope(call):
    with anyio.fail_after(0.001):
        await call


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("seconds", "state"), [(1, "open"), (0.01, "closed")])
@pytest.mark.parametrize(
    "under", [under_timeout, under_cancel_scope, lambda call: asyncio.wait_for(call, 0.001)]
)
def test_a_callers_own_timeout_opens_the_breaker_unless_it_is_hasty(
    guard_with, clock, way, under, seconds, state
):
    guard = guard_with(breaker={"consecutive_errors": 2})

    async def work():
        clock.advance(seconds)
        await hang()

    async def main():
        for _ in range(12):
            with pytest.raises(TimeoutError):
                await under(way(guard, work))

    asyncio.run(main())
    assert guard.stats().breaker == state


def test_a_block_that_has_ended_its_permit_is_not_cancelled(guard_with, clock):
    async def main():
        async with guard_with(timeout={"after": "1s"}) as permit:
            permit.succeed()
            clock.advance(2)
            await asyncio.sleep(0.01)
            return "done"

    assert asyncio.run(main()) == "done"


def test_timeouts_on_the_real_clock_reach_the_fallback():
    engine = resilience.Engine([Rule("timeout", resource="ruled", after="20ms")])
    ruled, free = engine.guard("ruled"), engine.guard("free")

    async def fallback(cause):
        return type(cause)

    assert asyncio.run(ruled.protect(fallback=fallback, ignore=OSError)(hang)()) is Timeout
    assert asyncio.run(free.protect(fallback=fallback, within=0.2)(hang)()) is Timeout
    assert counts(ruled) == {"timed_out": 1} and ruled.stats().total_time >= 0.02
    assert counts(free).keys() <= {"cancelled"}


def test_each_of_many_calls_is_cancelled_at_its_own_time():
    guard, ended = resilience.Engine([Rule("timeout", resource="a", after="1h")]).guard("a"), []

    async def call(seconds):
        start = time.monotonic()
        with pytest.raises(Timeout):
            await guard.protect(within=seconds)(hang)()
        ended.append((seconds, time.monotonic() - start >= seconds))

    async def main():
        patient = asyncio.create_task(guard(hang)())
        await turns()
        await asyncio.gather(*map(call, (0.1, 0.02, 0.05)))
        assert not patient.done()

    asyncio.run(main())
    assert sorted(ended) == [(0.02, True), (0.05, True), (0.1, True)]


def test_the_works_own_timeout_error_is_a_failure(guard_with):
    guard = guard_with(timeout={"after": "1s"})
    with pytest.raises(TimeoutError) as raised:
        asyncio.run(guard(asyncio.wait_for)(hang(), 0.001))
    assert type(raised.value) is TimeoutError and counts(guard) == {"failed": 1}


def test_waits_and_pauses_leave_the_loop_running():
    rules = [
        Rule("limit", resource="paced", rate="1/min", max_wait="1h"),
        Rule("retry", resource="retried", backoff="50s", jitter=False),
    ]
    engine = resilience.Engine(rules)
    paced, retried = engine.guard("paced"), engine.guard("retried")

    @retried.protect(retry_on=OSError)
    async def fail():
        raise OSError

    async def main():
        assert paced.allow()
        tasks = [asyncio.create_task(way(paced, turns)) for way in WAYS]
        tasks.append(asyncio.create_task(fail()))
        await turns(20)
        assert not any(task.done() for task in tasks)

    asyncio.run(main())
    assert counts(paced) == {"succeeded": 1, "cancelled": 4} and counts(retried) == {"failed": 1}


def test_a_task_that_outlives_a_call_is_free_of_its_deadline(guard_with, clock):
    guard = guard_with(timeout={"after": "1s"})

    async def later():
        await turns()
        return resilience.remaining()

    @guard
    async def start():
        return asyncio.create_task(later())

    async def main():
        task = await start()
        clock.advance(5)
        return await task

    assert asyncio.run(main()) is None


@pytest.mark.parametrize("rules", [{}, {"timeout": {"after": "1h"}}])
def test_an_abandoned_coroutine_gives_its_permit_back(guard_with, rules):
    guard, loop = guard_with(**rules), asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    tasks = [loop.create_task(way(guard, hang)) for way in (through_decorator, through_block)]
    loop.run_until_complete(turns())
    loop.close()
    del tasks, loop
    gc.collect()
    assert counts(guard) == {"cancelled": 2}
