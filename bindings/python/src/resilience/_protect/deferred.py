"""Follows work that a plain function returns for later, such as a coroutine or a generator."""

from __future__ import annotations

import inspect
import sys
from _thread import allocate_lock
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Coroutine,
    Generator,
    Iterator,
)
from contextlib import _GeneratorContextManagerBase
from functools import cached_property
from itertools import chain, combinations, count, permutations, product, repeat
from typing import Any, NoReturn

from .._abi import END_CANCELLED, QUICK_QUEUE, QUICK_REFUSED, QUICK_WAIT
from .._errors import Timeout
from .._hooks import Function, discard, is_kind
from .generators import follow_async_items, follow_items
from .run import MISSED, Run
from .values import Follower, find_follower

_value_types: set[type] = set()
_SIGNS_OF_A_VALUE = "__len__", "__length_hint__", "__getitem__", "__enter__", "__aenter__"


def _follow_awaitable(run: Run, work: Awaitable[object] | None) -> Any:
    from .coroutines import run_async

    return run_async(run, work)


class _AwaitableBlock(Coroutine[Any, Any, Any]):
    """Work that may be awaited or entered, as aiohttp's requests may. Entering it is the call."""

    def __init__(self, run: Run, work: Any) -> None:
        self._run, self._work = run, work
        self._entered: Any = None

    @cached_property
    def _awaited(self) -> Any:
        return _follow_awaitable(self._run, self._work)

    def __await__(self) -> Any:
        return self._awaited.__await__()

    def send(self, value: Any) -> Any:
        return self._awaited.send(value)

    def throw(self, *error: Any) -> Any:
        return self._awaited.throw(*error)

    def close(self) -> None:
        self._awaited.close()

    async def _enter(self, block: Any) -> Any:
        value = await block.__aenter__()
        self._entered = block
        return value

    async def __aenter__(self) -> Any:
        run, function = self._run, self._run.function
        run.function = lambda *args, **kwargs: self._enter(function(*args, **kwargs))
        try:
            return await _follow_awaitable(
                run, None if self._work is None else self._enter(self._work)
            )
        finally:
            run.function = function

    async def __aexit__(self, *exception: object) -> Any:
        return self._entered is not None and await self._entered.__aexit__(*exception)


def _follow_task(run: Run, work: Any) -> Any:
    import asyncio

    loop = asyncio.get_running_loop() if work is None else work.get_loop()
    task = loop.create_task(_follow_awaitable(run, work))

    def tidy(_: object) -> None:
        # A task that is cancelled before its first step never sees its work.
        run.abandon()
        if work is not None:
            work.cancel()

    task.add_done_callback(tidy)
    return task


def _follow_future(run: Run, work: Any) -> Any:
    from concurrent.futures import Future

    if run.policy.retries:
        run.refuse(work, "retry_on cannot repeat that; protect the function that is submitted")

    class Followed(Future[Any]):
        """It is done only after the seat is free, which the work's own future would not be."""

        def cancel(self) -> bool:
            return work.cancel() and super().cancel()

        def running(self) -> bool:
            return bool(work.running())

    def end(_: object) -> None:
        try:
            if work.cancelled():
                run.permit._report(END_CANCELLED)
                Future.cancel(followed)
                followed.set_running_or_notify_cancel()
                return
            try:
                result = work.result()
            except Exception as error:
                result = run.raised(error)
            else:
                result = run.returned(result)
            followed.set_result(run.give_up() if result is MISSED else result)
        except BaseException as error:
            run.abandon()
            followed.set_exception(error)

    followed = Followed()
    work.add_done_callback(end)
    return followed


class _Cursor:
    """An iterator that is no generator, whose attributes can still be read."""

    def __init__(self, work: Any, items: Any) -> None:
        self._work, self._items = work, items

    def __getattr__(self, name: str) -> Any:
        return getattr(self._work, name)


class _SyncCursor(_Cursor, Iterator[Any]):
    """Unlike a generator, it may be read by several threads, and again after an error."""

    def __init__(self, work: Any, items: Any) -> None:
        super().__init__(work, items)
        self._reading, self._has_failed = allocate_lock(), False

    def __next__(self) -> Any:
        # The call has ended then, or another thread's read is keeping its time.
        if self._has_failed or not self._reading.acquire(blocking=False):
            return next(self._work)
        try:
            return next(self._items)
        except Exception as error:
            self._has_failed = not isinstance(error, StopIteration)
            raise
        finally:
            self._reading.release()

    def close(self) -> None:
        self._items.close()


class _AsyncCursor(_Cursor, AsyncIterator[Any]):
    def __anext__(self) -> Any:
        return anext(self._items)

    async def aclose(self) -> None:
        await self._items.aclose()


def _follow_iterator(run: Run, work: Any) -> Any:
    return _SyncCursor(work, follow_items(run, work))


def _follow_async_iterator(run: Run, work: Any) -> Any:
    async def items() -> AsyncGenerator[Any, Any]:
        async for item in work:
            yield item

    return _AsyncCursor(work, follow_async_items(run, items()))


def _only_gives_items(kind: type) -> bool:
    """Whether an iterator is work to come, and neither a view of values nor a handle."""
    if issubclass(kind, combinations | count | permutations | product | repeat):
        return False
    if any(hasattr(kind, name) for name in _SIGNS_OF_A_VALUE):
        return False
    return kind is chain or all(name.startswith("_") for name in dir(kind))


def _follow_block(run: Run, work: object) -> NoReturn:
    run.refuse(work, "put the guard below @contextmanager, or round the block as `with guard:`")


def _follower_of(result: object) -> Follower | None:
    # Nobody has a future of a module that has not been imported.
    asyncio, futures = sys.modules.get("asyncio"), sys.modules.get("concurrent.futures")
    if asyncio and isinstance(result, asyncio.Future):
        return _follow_task
    if futures and isinstance(result, futures.Future):
        return _follow_future
    if inspect.isawaitable(result):
        return _AwaitableBlock if hasattr(result, "__aenter__") else _follow_awaitable
    if isinstance(result, Generator):
        return follow_items
    if isinstance(result, AsyncGenerator):
        return follow_async_items
    if isinstance(result, Iterator | AsyncIterator) and _only_gives_items(type(result)):
        return _follow_iterator if isinstance(result, Iterator) else _follow_async_iterator
    return _follow_block if isinstance(result, _GeneratorContextManagerBase) else None


_AWAITED = _follow_awaitable, _AwaitableBlock, _follow_task


def _is_in_event_loop() -> bool:
    return bool((asyncio := sys.modules.get("asyncio")) and asyncio._get_running_loop())


def wraps_coroutine_function(function: Function) -> bool:
    """Whether plain decorators hide an `async def`."""
    return is_kind(inspect.iscoroutinefunction, inspect.unwrap(function))


class Results:
    """What one function has been returning.

    A call that is refused or must wait has no result to go by. If the last result was to be
    awaited, so is this one: its caller expects that, and an event loop must not block.
    """

    __slots__ = ("_follower", "_is_a_guess", "is_plain", "value_types")

    def __init__(self, function: Function) -> None:
        self._is_a_guess = True
        self._expect(_follow_awaitable if wraps_coroutine_function(function) else None)

    def _expect(self, follower: Follower | None) -> None:
        self._follower = follower
        self.is_plain = follower is None
        # The results that need no second look.
        self.value_types = _value_types if follower is None else frozenset()

    def follower_of(self, result: object) -> Follower | None:
        """What follows a result, or None if it is a value."""
        is_known = type(result) in _value_types
        follower = None if is_known else find_follower(result, _follower_of, _value_types)
        self._is_a_guess = False
        self._expect(follower)
        return follower

    def stand_in(self, run: Run) -> Any:
        """Something to await in place of a call that cannot start at once, or else None."""
        if self._follower is None or self._follower not in (*_AWAITED, follow_async_items):
            return None
        if (self._is_a_guess or self._follower is _follow_task) and not _is_in_event_loop():
            return None
        try:
            run.permit._ask(run.details)
        except Timeout:
            return self._follower(run, None)
        answer = run.permit._answer
        is_held_up = answer >= QUICK_REFUSED or answer & (QUICK_QUEUE | QUICK_WAIT)
        return self._follower(run, None) if is_held_up else None

    def give_up(self, run: Run) -> Any:
        """`Run.give_up`, with a fallback's result in the form that the caller expects."""
        result = run.give_up()
        if not run.falls_back:
            return result
        if self._follower is _follow_future:
            future = sys.modules["concurrent.futures"].Future()
            future.set_result(result)
            return future
        is_async = self._follower in _AWAITED
        if is_async and (_is_in_event_loop() or not self._is_a_guess):
            return _awaited(result)
        was_refused = run.permit._answer >= QUICK_REFUSED
        if inspect.iscoroutine(result) and not (was_refused and _is_in_event_loop()):
            discard(result)
            raise TypeError("an async fallback needs an async function")
        return result


async def _awaited(result: object) -> object:
    return await result if inspect.isawaitable(result) else result
