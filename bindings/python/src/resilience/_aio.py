"""Sleeps and timeouts on asyncio, by an engine's clock."""

from __future__ import annotations

import asyncio
from types import TracebackType
from typing import TYPE_CHECKING, Self

from ._abi import NEUTRAL, NEVER

if TYPE_CHECKING:
    from ._engine import Engine
    from ._permit import Permit


async def sleep(engine: Engine, duration_ns: int) -> None:
    """Sleeps, or moves a manual clock on and lets other tasks run."""
    if engine._clock is None:
        await asyncio.sleep(duration_ns / 1e9)
    else:
        engine._clock._advance_ns(duration_ns)
        await asyncio.sleep(0)


async def take_turn(permit: Permit) -> None:
    """Sleeps for a permit's wait. If that is cut short, so is the call."""
    if permit._wait_ns:
        try:
            await sleep(permit._guard.engine, permit._wait_ns)
        except BaseException:
            permit._end(NEUTRAL)
            raise


class Alarm:
    """Cancels a block when its time is up. It then ends the permit and raises `Timeout`."""

    __slots__ = ("_permit", "_scope", "_timer", "has_rung")

    def __init__(self, permit: Permit) -> None:
        self._permit = permit
        self._scope = asyncio.timeout(None)
        self._timer: asyncio.TimerHandle | None = None
        self.has_rung = False

    async def __aenter__(self) -> Self:
        await self._scope.__aenter__()
        self._look()
        return self

    def _look(self) -> None:
        # The loop's clock is not the engine's, so its timer only says when to look.
        left_ns = self._permit._remaining_ns() if self._permit._live else NEVER
        if left_ns == 0:
            self._scope.reschedule(0)
        elif left_ns != NEVER:
            nap = self._permit._guard.engine._nap_seconds(left_ns)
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
            self._permit._end(self._permit._late_outcome())
            raise self._permit._guard._timeout() from error
