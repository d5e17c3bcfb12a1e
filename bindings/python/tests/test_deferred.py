"""Plain functions that return their work for later."""

import asyncio
import contextlib
import functools
import io
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import counts

from resilience import Rejected, Timeout

RETRY = {"attempts": 2, "backoff": "1s"}


def decorated(function):
    return functools.wraps(function)(lambda *args: function(*args))


class Awaitable:
    def __init__(self, work):
        self.work = work

    def __await__(self):
        return self.work.__await__()


class AwaitableBlock(Awaitable):
    async def __aenter__(self):
        self.log = await self.work
        return self.log

    async def __aexit__(self, *_):
        self.log.append("left")


@pytest.fixture(
    params=[
        decorated,
        functools.singledispatch,
        lambda function: lambda argument: function(argument),
        lambda function: lambda argument: Awaitable(function(argument)),
        lambda function: lambda argument: AwaitableBlock(function(argument)),
        lambda function: lambda argument: asyncio.ensure_future(function(argument)),
    ],
    ids=["decorated", "singledispatch", "lambda", "awaitable", "block", "task"],
)
def hide(request):
    """Makes a plain function of an `async def`."""
    return request.param


async def give(results):
    await asyncio.sleep(0)
    if isinstance(result := results.pop(0), Exception):
        raise result
    return result


def test_what_is_awaited_is_counted_retried_and_replaced(hide, guard_with):
    guard = guard_with(retry=RETRY, breaker={"consecutive_errors": 2})
    call = guard.protect(retry_on=OSError, fallback=type)(hide(give))

    async def main():
        return [await call(results) for results in ([OSError(), 42], [OSError()] * 2, [42])]

    assert asyncio.run(main()) == [42, OSError, Rejected]
    assert counts(guard) == {"succeeded": 1, "failed": 3, "refused": 1}


def test_it_keeps_its_seat_and_waits_for_one_without_blocking_the_loop(hide, guard_with):
    guard = guard_with(bulkhead={"max": 1, "queue": 1})
    call = guard(hide(give))

    async def main():
        return await asyncio.gather(*(call([42]) for _ in range(3)), return_exceptions=True)

    assert [type(result) for result in asyncio.run(main())] == [int, int, Rejected]


def test_it_is_cancelled_at_its_timeout(hide, guard_with, clock):
    guard = guard_with(timeout={"after": "1s"})

    async def hang(seconds):
        clock.advance(seconds)
        await asyncio.Event().wait()

    async def main():
        await guard(hide(hang))(1)

    with pytest.raises(Timeout):
        asyncio.run(main())
    assert counts(guard) == {"timed_out": 1}


def test_what_may_be_awaited_or_entered_can_still_be_entered(guard_with):
    guard, log = guard_with(retry=RETRY), []
    call = guard.protect(retry_on=OSError)(lambda results: AwaitableBlock(give(results)))

    async def main():
        async with call([OSError(), log]) as entered:
            entered.append("inside")

    asyncio.run(main())
    assert log == ["inside", "left"] and counts(guard) == {"failed": 1, "succeeded": 1}


def test_a_decorator_that_runs_the_coroutine_itself_stays_plain(guard_with):
    guard = guard_with(limit={"rate": "1/h"})
    blocking = functools.wraps(give)(lambda results: asyncio.run(give(results)))
    assert [guard.protect(fallback=type)(blocking)([42]) for _ in range(2)] == [42, Rejected]


def test_a_threads_future_keeps_the_seat_until_it_is_done(guard_with, release):
    guard = guard_with(bulkhead={"max": 2})
    with ThreadPoolExecutor(1) as threads:
        submit = guard.protect(fallback=type)(threads.submit)
        running, queued = submit(release.wait), submit(int)
        assert submit(int).result() is Rejected
        assert queued.cancel() and queued.cancelled()
        release.set()
        assert running.result() is True and submit(int, "?").result() is ValueError
        assert counts(guard) == {"succeeded": 1, "failed": 1, "cancelled": 1, "refused": 1}
        with pytest.raises(TypeError, match="retry_on cannot repeat"):
            guard.protect(retry_on=OSError)(threads.submit)(int)


class Numbers:
    def __init__(self, texts):
        self.texts = iter(texts)

    def __iter__(self):
        return self

    def __next__(self):
        return int(next(self.texts))


class AsyncNumbers:
    def __init__(self, texts):
        self.texts = iter(texts)

    def __aiter__(self):
        return self

    async def __anext__(self):
        return int(next(self.texts))


def test_items_that_are_yet_to_come_keep_the_seat(guard_with):
    guard = guard_with()

    async def numbers(texts):
        for text in texts:
            yield int(text)

    async def gather(items):
        return [item async for item in items]

    for make, read in [
        (lambda texts: (int(text) for text in texts), list),
        (lambda texts: map(int, texts), list),
        (lambda texts: itertools.chain(map(int, texts)), list),
        (lambda texts: itertools.islice(map(int, texts), 9), list),
        (Numbers, list),
        (decorated(numbers), lambda items: asyncio.run(gather(items))),
        (AsyncNumbers, lambda items: asyncio.run(gather(items))),
    ]:
        items = guard.protect(fallback=lambda _: [0])(make)("12?")
        assert guard.stats().in_flight == 1 and read(items) == [1, 2, 0]
    assert counts(guard) == {"failed": 7}


def test_what_cannot_be_followed_is_an_error(guard_with):
    guard = guard_with()
    with pytest.raises(TypeError, match="put the guard below @contextmanager"):
        guard(contextlib.contextmanager(lambda: (yield)))()
    with pytest.raises(TypeError, match="an async fallback needs an async function"):
        guard.protect(fallback=lambda _: asyncio.sleep(0))(int)("?")
    assert counts(guard) == {"cancelled": 1, "failed": 1}


def test_a_handle_or_a_view_of_values_is_returned_as_it_is(guard_with):
    guard, values = guard_with(), [io.StringIO(), iter([1]), iter({1: 2}), itertools.count()]
    assert all(guard(lambda each: each)(value) is value for value in values)
    assert counts(guard) == {"succeeded": 4}
    assert "".join(guard(Numbers)("12").texts) == "12"


@pytest.mark.parametrize("rules", [{}, {"timeout": {"after": "1h"}}], ids=["plain", "timed"])
def test_work_that_an_async_function_returns_is_followed(guard_with, rules):
    guard = guard_with(retry=RETRY, **rules)

    @guard.protect(retry_on=OSError)
    async def begin(results):
        return give(results)

    @guard
    async def open_stream():
        async def items():
            yield int("?")

        return items()

    async def main():
        assert await (await begin([OSError(), 42])) == 42
        with pytest.raises(ValueError):
            await anext(await open_stream())

    asyncio.run(main())
    assert counts(guard) == {"succeeded": 1, "failed": 2}
