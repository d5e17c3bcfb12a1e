"""`with guard:` blocks, for which Python gives `__exit__` only the guard and not the permit.

A statement looks `__exit__` up just before it calls `__enter__`, and holds it until the block ends.
So the look-up makes the permit and gives a method of it. The statement then owns the permit,
wherever it is resumed and however it is cut short.

`ExitStack` and the like look `__exit__` up on the class, or afterwards. Their permits are found
again through the context.
"""

from __future__ import annotations

import threading
from contextvars import ContextVar
from types import MethodType
from typing import Any
from weakref import ref

from ._abi import QUICK_PERMIT, QUICK_REFUSED
from ._call import NO_DETAILS
from ._context import NO_CHAIN, current_chain
from ._native import succeed_quick
from ._permit import UNASKED, Permit
from ._resource import Resource

_looked_up = threading.local()
_detached: ContextVar[tuple[Permit, ...]] = ContextVar("resilience.blocks", default=())
# A block may end in another context than it began in, which cannot change the first one's tuple.
_ENDED = -2


def _attach(permit: Permit) -> None:
    """Keeps a permit for `_detach`, unless a statement holds it."""
    if type(permit) is not _Block:
        _detached.set((*(other for other in _detached.get() if other._answer != _ENDED), permit))


def _detach(guard: Resource) -> Permit:
    for permit in reversed(_detached.get()):
        if permit._guard is guard and permit._answer != _ENDED:
            permit._answer = _ENDED
            return permit
    raise RuntimeError(f"{guard!r} was not entered here; use `with guard.enter():`")


class _Left(tuple[()]):
    """What ending a block gives. It is false for `with`, and `async with` can await it."""

    __slots__ = ()
    __await__ = tuple.__iter__


_LEFT = _Left()


class _Block(Permit):
    """The permit that a look-up makes."""

    __slots__ = ()
    # The look-up fills it in, which saves a tenth of a block's time.
    __init__ = object.__init__

    def leave(self, kind: object, error: BaseException | None, _: object) -> _Left:
        """Ends it, or else a detached one."""
        if self._answer == UNASKED:
            _detach(self._guard).__exit__(kind, error, None)
        elif error is not None or self._long or self._alarm is not None:
            self.__exit__(kind, error, None)
        else:
            # This is `_end`, without its frame.
            guard, live = self._guard, self._live
            try:
                short = live[0]
                del live[0]
            except IndexError:
                return _LEFT
            self.__del__ = tuple
            if answer := succeed_quick(guard._handle, short):
                guard._ended(answer)
        return _LEFT


def enter(guard: Resource, only_asks: bool = False) -> Permit:
    """`Guard.__enter__`. With `only_asks` it leaves any wait or refusal to its caller."""
    try:
        permit: Permit | None = _looked_up.permit()
    except AttributeError:
        permit = None
    if permit is None or permit._guard is not guard or permit._answer != UNASKED:
        permit = Permit(guard)
    elif (chain := current_chain()).deadline is None:
        permit._chain = chain
        for answer in guard._begins if chain is NO_CHAIN else guard._chained_begins:
            permit._answer = answer
            if answer <= QUICK_PERMIT:
                permit._live[0] = answer
                return permit
            if answer < QUICK_REFUSED:
                permit._live[0] = answer & QUICK_PERMIT
            break
    if not only_asks:
        permit._take_turn(NO_DETAILS)
        _attach(permit)
        if permit._timeout_ns:
            guard._warn_of_idle_timeout("a `with` block: give its sockets permit.remaining")
    return permit


async def enter_async(guard: Resource) -> Permit:
    """`Guard.__aenter__`."""
    permit = enter(guard, True)
    if 0 < permit._answer <= QUICK_PERMIT:
        return permit
    await permit._take_turn_async(NO_DETAILS)
    _attach(permit)
    return permit._begin_async_block()


def _look_up(guard: Resource) -> object:
    permit = _Block()
    permit._guard, permit._answer, permit._details = guard, UNASKED, NO_DETAILS
    permit._wait_ns = permit._timeout_ns = permit._long = 0
    permit._alarm = permit._scope = None
    live = permit._live = [0]
    permit.__del__ = MethodType(guard._drop, live)
    _looked_up.permit = ref(permit)
    return permit.leave


class _Exit(property):
    """`__exit__` and `__aexit__`, which is called itself when it was looked up on the class."""

    def __call__(self, guard: Resource, kind: object, error: Any, _: object) -> _Left:
        _detach(guard).__exit__(kind, error, None)
        return _LEFT


EXIT = _Exit(_look_up)
