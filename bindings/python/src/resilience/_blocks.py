"""Finds the permit of a `with guard:` block again, since Python gives `__exit__` only the guard.

A statement begins and ends in one frame, even in a generator that is resumed by other threads or
tasks. `ExitStack` and the like use two frames, but one context.
"""

from __future__ import annotations

from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._guard import Guard
    from ._permit import Permit

# The innermost block of each frame, linked to the others by `_outer`.
_innermost: dict[FrameType, Permit] = {}
# The newest block of each context, linked to the others by `_earlier`.
_newest: ContextVar[Permit | None] = ContextVar("resilience.block", default=None)


def begin(frame: FrameType, permit: Permit) -> Permit:
    """Records a block that begins in `frame`."""
    earlier = _newest.get()
    while earlier is not None and earlier._frame is None:
        earlier = earlier._earlier
    permit._frame, permit._outer, permit._earlier = frame, _innermost.get(frame), earlier
    _innermost[frame] = permit
    _newest.set(permit)
    return permit


async def begin_async(frame: FrameType, guard: Guard) -> Permit:
    """Enters an `async with` block, and records it."""
    return begin(frame, await guard.enter().__aenter__())


def end(frame: FrameType, guard: Guard) -> Permit:
    """Forgets the block that ends in `frame`, and returns its permit."""
    permit = _innermost.get(frame)
    if permit is None or permit._guard is not guard:
        permit = _newest.get()
        while permit is not None and (permit._frame is None or permit._guard is not guard):
            permit = permit._earlier
    if permit is None or permit._frame is None:
        raise RuntimeError(f"{guard!r} was not entered here; use `with guard.enter():`")
    if permit._outer is None:
        _innermost.pop(permit._frame, None)
    else:
        _innermost[permit._frame] = permit._outer
    permit._frame = permit._outer = None
    return permit
