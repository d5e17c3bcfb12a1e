"""`with guard:` blocks, for which Python gives `__exit__` only the guard and not the permit.

A statement looks `__exit__` up just before it calls `__enter__`, and holds it until the block ends.
So the look-up makes the permit and gives a method of it. The statement then owns the permit,
wherever it is resumed and however it is cut short.

`ExitStack` and the like look `__exit__` up on the class, or afterwards. Their permits are found
again through the context.
"""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from types import MethodType, TracebackType
from typing import Any, TypeAlias
from weakref import ref

from ._abi import QUICK_PERMIT, QUICK_REFUSED, SUCCESS
from ._call import NO_DETAILS
from ._context import NO_CHAIN, current_chain
from ._permit import UNASKED, Permit, ending_of
from ._resource import Resource

_Kind: TypeAlias = type[BaseException] | None
_Error: TypeAlias = BaseException | None


class _LookedUp(threading.local):
    permit: Callable[[], Permit | None] = staticmethod(lambda: None)


_looked_up = _LookedUp()
_detached: ContextVar[tuple[Permit, ...]] = ContextVar("resilience.blocks", default=())
# A block may end in another context than it began in, which cannot change the first one's tuple.
_ENDED = -2


def _attach(permit: Permit) -> None:
    _detached.set((*(other for other in _detached.get() if other._answer != _ENDED), permit))


def _detach(guard: Resource) -> Permit:
    for permit in reversed(_detached.get()):
        if permit._guard is guard and permit._answer != _ENDED:
            permit._answer = _ENDED
            return permit
    raise RuntimeError(f"{guard!r} was not entered here; use `with guard.enter():`")


def _claim(guard: Resource) -> Permit | None:
    permit = _looked_up.permit()
    is_fresh = permit is not None and permit._guard is guard and permit._answer == UNASKED
    return permit if is_fresh else None


def enter(guard: Resource) -> Permit:
    """`Guard.__enter__`."""
    permit = _looked_up.permit()
    if permit is None or permit._guard is not guard or permit._answer != UNASKED:
        permit = Permit(guard)
        permit._take_turn(NO_DETAILS)
        _attach(permit)
        return permit
    if current_chain() is NO_CHAIN:
        for answer in guard._begins:
            permit._answer = answer
            if answer < QUICK_REFUSED:
                permit._live[0] = answer & QUICK_PERMIT
            if answer <= QUICK_PERMIT:
                return permit
            break
    permit._take_turn(NO_DETAILS)
    if permit._timeout_ns:
        permit._warn_of_idle_timeout("a `with` block: give its sockets permit.remaining")
    return permit


def enter_async(guard: Resource) -> Awaitable[Permit]:
    """`Guard.__aenter__`."""
    return _enter_async(guard, _claim(guard))


async def _enter_async(guard: Resource, claimed: Permit | None) -> Permit:
    permit = claimed or Permit(guard)
    await permit._take_turn_async(NO_DETAILS)
    if claimed is None:
        _attach(permit)
    return await permit._begin_async_block()


def _leave(permit: Permit, kind: _Kind, error: _Error, _: TracebackType | None) -> None:
    if permit._answer == UNASKED:
        permit = _detach(permit._guard)
    if error is None:
        permit._end(SUCCESS)
    else:
        permit._report(ending_of(error))


def _leave_async(
    permit: Permit, kind: _Kind, error: _Error, _: TracebackType | None
) -> Awaitable[None]:
    if permit._answer == UNASKED:
        permit = _detach(permit._guard)
    return permit.__aexit__(kind, error, None)


class _Exit(property):
    """`__exit__` or `__aexit__`, which is called itself when it was looked up on the class."""

    def __init__(self, leave: Callable[..., Any]) -> None:
        def look_up(guard: Resource) -> MethodType:
            permit = Permit(guard)
            _looked_up.permit = ref(permit)
            return MethodType(leave, permit)

        super().__init__(look_up)
        self._leave = leave

    def __call__(self, guard: Resource, *exception: object) -> Any:
        return self._leave(Permit(guard), *exception)


EXIT, ASYNC_EXIT = _Exit(_leave), _Exit(_leave_async)
