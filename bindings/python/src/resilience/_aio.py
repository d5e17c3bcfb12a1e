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
    is_ready = asyncio.Event()
    with Waiter(guard, live) as waiter:
        waiter.join_on(asyncio.get_running_loop(), details, is_ready.set)
        while (answer := waiter.answer()) is None:
            await is_ready.wait()
            is_ready.clear()
        return answer


class Alarm:
    """Cancels a block when `remaining_ns` gives zero, and then raises `Timeout`."""

    __slots__ = ("_guard", "_remaining_ns", "_scope", "_timer", "has_rung")

    def __init__(self, guard: Resource, remaining_ns: Callable[[], int]) -> None:
        self._guard = guard
        self._remaining_ns = remaining_ns
        self._scope = asyncio.timeout(None)
        self._timer: asyncio.TimerHandle | None = None
        self.has_rung = False

    async def __aenter__(self) -> Self:
        await self._scope.__aenter__()
        self._look()
        return self

    def _look(self) -> None:
        # The loop's clock is not the engine's, so its timer only says when to look.
        left_ns = self._remaining_ns()
        if left_ns == 0:
            self._scope.reschedule(0)
        elif left_ns != NEVER:
            nap = self._guard.engine._nap_seconds(left_ns)
            self._timer = asyncio.get_running_loop().call_later(nap, self._look)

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
