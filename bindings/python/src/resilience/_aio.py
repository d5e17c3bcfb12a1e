"""Sleeps, waits and timeouts on asyncio, by an engine's clock."""

from __future__ import annotations

import asyncio
from contextvars import Context
from math import inf
from typing import Protocol, Self
from weakref import ref

from ._abi import NEVER
from ._call import Details
from ._context import current_chain
from ._resource import Resource
from ._runtime import Runtime
from ._seats import Waiter

# A shared timer is never cancelled, so it must not be far off.
_LONGEST_SHARED_SECONDS = 1.0


async def sleep(engine: Runtime, duration_ns: int) -> None:
    """Sleeps, or moves a manual clock on and lets other tasks run."""
    if engine._clock is None:
        await asyncio.sleep(duration_ns / 1e9)
    else:
        engine._clock._advance_ns(duration_ns)
        await asyncio.sleep(0)


async def wait_for_seat(guard: Resource, details: Details, live: list[int]) -> int:
    """Waits until the call has a seat or is refused, and gives that answer."""
    loop = asyncio.get_running_loop()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    woken = loop.create_future()
    with Waiter(guard, live) as waiter:
        waiter.join_on(loop, details, wake)
        while True:
            await woken
            if (answer := waiter.answer()) is not None:
                return answer
            woken = loop.create_future()


class _Permit(Protocol):
    _guard: Resource
    _live: list[int]

    def _rule_remaining_ns(self) -> int: ...


class Alarms:
    """The alarms of a guard that share one timer, which is due before any of them.

    Most calls end before that, and are spared a timer of their own.
    """

    __slots__ = ("__weakref__", "loop", "time", "waiting")

    def __init__(self, loop: asyncio.AbstractEventLoop, time: float) -> None:
        self.loop, self.time = loop, time
        self.waiting: set[Alarm] = set()
        loop.call_at(time, self._part, context=Context())

    def _part(self) -> None:
        self.time = inf
        while self.waiting:
            self.waiting.pop().look()


class Alarm:
    """Cancels a block when its permit's time is up, as `asyncio.timeout` does. Raises `Timeout`."""

    __slots__ = (
        *("_cancelling", "_deadline", "_is_cancelled", "_permit"),
        *("_shared", "_task", "_timer", "has_rung"),
    )
    _shared: Alarms | None
    _timer: asyncio.Handle | None

    def __init__(self, permit: _Permit) -> None:
        self._permit, self._deadline = permit, current_chain().deadline
        self._shared = self._timer = None
        self._is_cancelled = self.has_rung = False

    def __enter__(self) -> Self:
        if (left_ns := self._left_ns()) == NEVER:
            return self
        if (task := asyncio.current_task()) is None:
            raise RuntimeError("a timeout can cancel only an asyncio task")
        self._task, self._cancelling, loop = task, task.cancelling(), task.get_loop()
        if left_ns == 0:
            self._timer = loop.call_soon(self.look)
            return self
        # The loop's clock is not the engine's, so its timers only say when to look.
        guard = self._permit._guard
        time = loop.time() + min(guard.engine._nap_seconds(left_ns), _LONGEST_SHARED_SECONDS)
        shared = guard._alarms and guard._alarms()
        if shared is None or shared.loop is not loop or shared.time > time:
            shared = Alarms(loop, time)
            # A loop that is closed must be able to let go of its tasks, and so of their seats.
            guard._alarms = ref(shared)
        self._shared = shared
        shared.waiting.add(self)
        return self

    def _left_ns(self) -> int:
        permit, deadline = self._permit, self._deadline
        if not permit._live:
            return NEVER
        own_ns = permit._rule_remaining_ns()
        return own_ns if deadline is None else min(own_ns, deadline.remaining_ns())

    def look(self) -> None:
        """Cancels the task, or sets a timer to look again."""
        if (left_ns := self._left_ns()) == 0:
            self._is_cancelled = self._task.cancel()
        elif left_ns != NEVER:
            nap = self._permit._guard.engine._nap_seconds(left_ns)
            self._timer = self._task.get_loop().call_later(nap, self.look)

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if self._shared is not None:
            self._shared.waiting.discard(self)
        if self._timer is not None:
            self._timer.cancel()
        # Somebody else may have cancelled the task too.
        is_ours = self._is_cancelled and self._task.uncancel() <= self._cancelling
        if is_ours and isinstance(error, asyncio.CancelledError):
            self.has_rung = True
            raise self._permit._guard._timeout() from error
