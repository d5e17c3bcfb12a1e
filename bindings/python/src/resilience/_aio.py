"""Sleeps, waits and timeouts on asyncio, by an engine's clock."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from types import TracebackType
from typing import Self

from ._abi import NEVER
from ._call import Details
from ._resource import Resource
from ._runtime import Runtime
from ._seats import Waiter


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


class Alarm:
    """Cancels a block when `remaining_ns`, now `left_ns`, gives zero, and raises `Timeout`."""

    __slots__ = ("_guard", "_left_ns", "_remaining_ns", "_scope", "_timer", "has_rung")

    def __init__(self, guard: Resource, remaining_ns: Callable[[], int], left_ns: int) -> None:
        self._guard, self._remaining_ns, self._left_ns = guard, remaining_ns, left_ns
        self._scope = asyncio.Timeout(None)
        self._timer: asyncio.TimerHandle | None = None
        self.has_rung = False

    async def __aenter__(self) -> Self:
        await self._scope.__aenter__()
        self._set(self._left_ns)
        return self

    def _set(self, left_ns: int) -> None:
        # The loop's clock is not the engine's, so its timer only says when to look.
        if left_ns == 0:
            self._scope.reschedule(0)
        elif left_ns != NEVER:
            nap = self._guard.engine._nap_seconds(left_ns)
            self._timer = asyncio.get_running_loop().call_later(nap, self._look)

    def _look(self) -> None:
        self._set(self._remaining_ns())

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._timer is not None:
            self._timer.cancel()
        try:
            await self._scope.__aexit__(kind, error, None)
        except TimeoutError:
            self.has_rung = True
            raise self._guard._timeout() from error
