"""`with guard:` blocks, for which Python gives `__exit__` only the guard and not the permit.

A statement looks `__exit__` up just before it calls `__enter__`, and holds it until the block ends.
So the look-up makes the permit and gives a method of it. The statement then owns the permit,
wherever it is resumed and however it is cut short.

`ExitStack` and the like look `__exit__` up on the class, or afterwards. Their permits are found
again through the context.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextvars import ContextVar
from types import MethodType, TracebackType
from typing import Any, TypeAlias
from weakref import ref

from ._abi import QUICK_PERMIT, QUICK_REFUSED
from ._call import NO_DETAILS
from ._context import NO_CHAIN, Chain, current_chain
from ._native import succeed_quick
from ._permit import DEFAULT_CALL, UNASKED, Live, Permit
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


class _Block(Permit):
    """The permit that a look-up makes. Its two methods end it, or else a detached one."""

    __slots__ = ()
    # The look-up fills it in, which saves a tenth of a block's time.
    __init__ = object.__init__

    def leave(self, kind: _Kind, error: _Error, _: TracebackType | None) -> None:
        if self._answer == UNASKED:
            return _detach(self._guard).__exit__(kind, error, None)
        if error is not None or self._long:
            return self.__exit__(kind, error, None)
        # This is `_end`, without its frame.
        guard, live = self._guard, self._live
        try:
            short = live[0]
            del live[0]
        except IndexError:
            return
        self.__del__ = tuple
        if answer := succeed_quick(guard._handle or guard._lasting_handle, short):
            guard._ended(answer)

    async def leave_async(self, kind: _Kind, error: _Error, _: TracebackType | None) -> None:
        if self._answer == UNASKED:
            await _detach(self._guard).__aexit__(kind, error, None)
        elif self._alarm is not None:
            await self.__aexit__(kind, error, None)
        else:
            self.leave(kind, error, None)


def enter(guard: Resource) -> Permit:
    """`Guard.__enter__`."""
    held = _looked_up.permit
    permit = held()
    if permit is None or permit._guard is not guard or permit._answer != UNASKED:
        permit = Permit(guard)
        permit._take_turn(NO_DETAILS)
        _attach(permit)
        return permit
    if (chain := current_chain()) is NO_CHAIN:
        for answer in guard._begins:
            permit._answer = answer
            if answer <= QUICK_PERMIT:
                permit._live[0] = answer
                return permit
            if answer < QUICK_REFUSED:
                permit._live[0] = answer & QUICK_PERMIT
            break
    elif _is_let_in(permit, chain):
        return permit
    permit._take_turn(NO_DETAILS)
    if permit._timeout_ns:
        permit._warn_of_idle_timeout("a `with` block: give its sockets permit.remaining")
    return permit


def _is_let_in(permit: Permit, chain: Chain) -> bool:
    """Asks, unless there is a deadline, and tells whether the answer needs no more attention."""
    if chain.deadline is not None:
        return False
    guard = permit._guard
    for answer in guard._begins if chain is NO_CHAIN else guard._chained_begins:  # noqa: B007
        break
    permit._answer = answer
    if answer < QUICK_REFUSED:
        permit._live[0] = answer & QUICK_PERMIT
    if chain is not NO_CHAIN:
        permit._call = chain, NO_DETAILS
    return answer <= QUICK_PERMIT


async def enter_async(guard: Resource) -> Permit:
    """`Guard.__aenter__`."""
    permit = _looked_up.permit()
    if permit is None or permit._guard is not guard or permit._answer != UNASKED:
        permit = Permit(guard)
        await permit._take_turn_async(NO_DETAILS)
        _attach(permit)
    elif _is_let_in(permit, current_chain()):
        return permit
    else:
        await permit._take_turn_async(NO_DETAILS)
    return await permit._begin_async_block()


class _Exit(property):
    """`__exit__` or `__aexit__`, which is called itself when it was looked up on the class."""

    def __init__(self, is_async: bool) -> None:
        def look_up(guard: Resource) -> object:
            permit = _Block()
            permit._guard = guard
            permit._answer, permit._call = UNASKED, DEFAULT_CALL
            permit._wait_ns = permit._timeout_ns = permit._long = 0
            permit._alarm = permit._scope = None
            live = permit._live = Live((0,))
            permit.__del__ = MethodType(guard._give_up, live)
            _looked_up.permit = ref(permit)
            return permit.leave_async if is_async else permit.leave

        super().__init__(look_up)
        self._is_async = is_async

    def __call__(self, guard: Resource, kind: _Kind, error: _Error, _: object) -> Any:
        permit = _detach(guard)
        return (permit.__aexit__ if self._is_async else permit.__exit__)(kind, error, None)


EXIT, ASYNC_EXIT = _Exit(is_async=False), _Exit(is_async=True)
