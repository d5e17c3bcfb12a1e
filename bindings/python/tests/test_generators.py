"""Generators are guarded until they end."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import copy_context
from types import SimpleNamespace

import pytest
from support import counts

import resilience
from resilience import Rejected


class Driven:
    """Gives an async generator that never really waits the methods of a plain one."""

    def __init__(self, generator):
        self.generator = generator

    def __iter__(self):
        return self

    def __next__(self):
        return self.send(None)

    def finish(self, step):
        try:
            step.send(None)
        except StopIteration as stop:
            return stop.value
        except StopAsyncIteration:
            raise StopIteration from None

    def send(self, value):
        return self.finish(self.generator.asend(value))

    def throw(self, error):
        return self.finish(self.generator.athrow(error))

    def close(self):
        self.finish(self.generator.aclose())


@pytest.fixture(params=["def", "async def"])
def rows(request):
    """Starts a protected generator that echoes what it is sent, and then raises `error`."""

    def plain(error, log):
        try:
            yield (yield 1)
        except KeyError:
            yield "caught"
        finally:
            log.append("closed")
        if error:
            raise error

    async def awaiting(error, log):
        try:
            yield (yield 1)
        except KeyError:
            yield "caught"
        finally:
            log.append("closed")
        if error:
            raise error

    def start(guard, error=None, log=None, **options):
        function, drive = (plain, iter) if request.param == "def" else (awaiting, Driven)
        return drive(guard.protect(**options)(function)(error, [] if log is None else log))

    return start


def test_the_permit_lasts_from_the_first_item_to_the_end(guard_with, rows):
    guard = guard_with(bulkhead={"max": 1})
    first = rows(guard)
    assert counts(guard) == {}
    assert (next(first), first.send("echo"), first.throw(KeyError())) == (1, "echo", "caught")
    with pytest.raises(Rejected):
        next(rows(guard))
    assert list(first) == []
    assert counts(guard) == {"succeeded": 1, "refused": 1}


def test_an_error_fails_closing_succeeds_and_an_overrun_times_out(guard_with, rows, clock):
    guard, log = guard_with(timeout={"after": "1s"}), []
    with pytest.raises(OSError):
        list(rows(guard, OSError()))
    slow_log = SimpleNamespace(append=lambda _: clock.advance(2))
    closed, slow = rows(guard, log=log), rows(guard, log=slow_log)
    next(closed), next(slow)
    closed.close()
    assert log == ["closed"]
    list(slow)
    assert counts(guard) == {"failed": 1, "succeeded": 1, "timed_out": 1}


def test_the_fallbacks_items_follow(guard_with, rows):
    guard = guard_with(breaker={"error_count": 1})
    options = {"fallback": lambda cause: [type(cause)]}
    assert list(rows(guard, OSError(), **options)) == [1, None, OSError]
    assert list(rows(guard, **options)) == [Rejected]


def test_a_generator_returns_its_value(guard_with):
    @guard_with()
    def total():
        yield
        return 42

    def outer():
        yield (yield from total())

    assert list(outer()) == [None, 42]


def test_an_async_generator_may_fall_back_on_another(guard_with):
    async def cached(cause=None):
        yield cause.reason

    async def main():
        protected = guard_with(bulkhead={"max": 0}).protect(fallback=cached)(cached)
        return [item async for item in protected()]

    assert asyncio.run(main()) == ["bulkhead"]


@pytest.mark.parametrize("style", ["plain", "async", "block"])
def test_a_slow_reader_that_stops_early_opens_no_breaker(style, guard_with, clock):
    guard = guard_with(breaker={"consecutive_errors": 1})

    async def rows_later():
        yield 1

    def rows_in_block():
        with guard:
            yield 1

    rows = {
        "plain": guard(lambda: (row for row in [1])),
        "async": lambda: Driven(guard(rows_later)()),
        "block": rows_in_block,
    }[style]
    assert list(rows()) == [1]
    for _ in range(2):
        reader = rows()
        next(reader)
        clock.advance(60)
        reader.close()
    # A block cannot tell the reader's time from its own.
    assert counts(guard) == (
        {"succeeded": 1, "cancelled": 2} if style == "block" else {"succeeded": 3}
    )


def test_readers_that_stop_early_keep_a_breaker_closed_and_can_close_it(guard_with, clock):
    guard = guard_with(breaker={"error_ratio": 0.5, "open_for": "1s"})

    @guard
    def rows(is_broken):
        yield 1 / (not is_broken)
        yield 2

    for call in range(300):
        with suppress(ZeroDivisionError):
            next(rows(call % 10 == 0))
    assert counts(guard) == {"succeeded": 270, "failed": 30}
    while guard.stats().breaker == "closed":
        with suppress(ZeroDivisionError):
            next(rows(True))
    clock.advance(1)
    next(rows(False))
    assert guard.stats().breaker == "closed"


@pytest.mark.parametrize("style", ["plain", "async", "returned", "returned_async"])
def test_each_step_has_what_is_left_of_the_timeout_as_its_deadline(style, guard_with, clock):
    guard = guard_with(timeout={"after": "10s"})

    def rows():
        for _ in range(3):
            clock.advance(1)
            yield resilience.remaining()

    async def rows_later():
        for row in rows():
            yield row

    reader = {
        "plain": guard(rows),
        "async": lambda: Driven(guard(rows_later)()),
        "returned": guard(lambda: rows()),
        "returned_async": lambda: Driven(guard(lambda: rows_later())()),
    }[style]()
    for expected in 9, 8:
        clock.advance(60)
        assert (next(reader), resilience.remaining()) == (expected, None)
    with guard.engine.deadline(3):
        assert next(reader) == 2


def test_a_generators_own_block_spans_its_steps_and_not_its_reader(guard_with, clock):
    guard = guard_with(timeout={"after": "10s"})

    @guard
    def rows():
        with guard.engine.deadline(5):
            yield resilience.remaining()
            clock.advance(1)
            yield resilience.remaining()
        yield resilience.remaining()
        yield resilience.remaining()

    assert [(row, resilience.remaining()) for row in rows()] == [(n, None) for n in (5, 4, 9, 9)]


@pytest.mark.parametrize(
    ("rules", "step_s", "ending"),
    [
        ({"timeout": {"after": "1s"}}, 0.2, "succeeded"),
        ({"timeout": {"after": "1s"}}, 0.4, "timed_out"),
        ({}, 0.4, "succeeded"),
    ],
)
@pytest.mark.parametrize("style", ["plain", "async", "returned", "returned_async"])
def test_a_generators_time_is_its_own_and_not_its_readers(
    style, rules, step_s, ending, guard_with, clock
):
    guard = guard_with(**rules)

    def rows(count=3):
        for row in range(count):
            clock.advance(step_s)
            yield row

    async def rows_later(count=3):
        for row in rows(count):
            yield row

    def begin(rest):
        clock.advance(step_s)
        return rest(2)

    reader = {
        "plain": guard(rows),
        "async": lambda: Driven(guard(rows_later)()),
        "returned": lambda: guard(begin)(rows),
        "returned_async": lambda: Driven(guard(begin)(rows_later)),
    }[style]()
    clock.advance(60)
    for _ in reader:
        clock.advance(60)
    assert counts(guard) == {ending: 1}
    assert guard.quantile(0.5) == pytest.approx(3 * step_s, rel=0.1)


def test_a_function_that_is_slow_to_return_its_iterator_makes_a_slow_call(guard_with, clock):
    guard = guard_with()
    assert list(guard(lambda: clock.advance(5) or map(str, [1]))()) == ["1"]
    assert guard.quantile(0.5) > 4


def test_the_block_of_a_context_manager_is_its_generators_time(guard_with, clock):
    guard = guard_with(timeout={"after": "1s"})

    @contextmanager
    @guard
    def block():
        yield

    @asynccontextmanager
    @guard
    async def async_block():
        yield

    async def main():
        async with async_block():
            clock.advance(2)

    with block():
        clock.advance(2)
    asyncio.run(main())
    assert counts(guard) == {"timed_out": 2}


def test_an_iterator_that_is_dropped_unread_is_neutral(guard_with, clock):
    guard = guard_with(timeout={"after": "1s"})
    rows = guard(lambda: map(str, [1]))()
    clock.advance(2)
    del rows
    assert counts(guard) == {"cancelled": 1}


def test_a_returned_iterator_goes_on_after_an_error(guard_with):
    guard = guard_with()
    numbers = guard(lambda: map(int, "1x3"))()
    assert next(numbers) == 1
    with pytest.raises(ValueError, match="'x'"):
        next(numbers)
    assert list(numbers) == [3] and counts(guard) == {"failed": 1}


def test_several_threads_can_read_a_returned_iterator(guard_with):
    guard, both = guard_with(), threading.Barrier(2, timeout=10)
    turns = guard(lambda: iter(both.wait, None))()
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(next, [turns] * 2)) == [0, 1]
    turns.close()
    assert counts(guard) == {"succeeded": 1}


def test_an_event_loop_that_ends_closes_an_unfinished_generator_once(guard_with):
    guard, log, kept = guard_with(), [], []

    @guard
    async def rows():
        try:
            yield 1
        finally:
            await asyncio.sleep(0)
            log.append("closed")

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, about: log.append(about))
        kept.append(rows())
        await anext(kept[0])

    asyncio.run(main())
    assert log == ["closed"] and counts(guard) == {"succeeded": 1}


def test_a_context_may_span_steps_that_a_framework_runs_in_contexts_of_their_own():
    def rows():
        with resilience.context(origin="ann"):
            yield 1

    reader = rows()
    assert [copy_context().run(next, reader, None) for _ in range(2)] == [1, None]
