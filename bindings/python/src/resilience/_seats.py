"""Waiting for a bulkhead's seat. The library keeps the order and the time; this only sleeps."""

from __future__ import annotations

import _thread
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from ctypes import byref, c_void_p
from functools import partial
from typing import Any, Protocol, Self

from . import _native
from ._abi import NEVER, QUICK_PERMIT, QUICK_QUEUE, QUICK_REFUSED
from ._call import NO_DETAILS, Details
from ._context import NO_CHAIN, current_chain, remaining_ns
from ._convert import Owner, checked
from ._native import keeping_answer
from ._resource import Resource

# A thread comes out of the library this often, so that signal handlers run.
_BLOCK_NS = 50_000_000


class _Loop(Protocol):
    def add_reader(self, descriptor: int, callback: Callable[[], None], /) -> object: ...
    def remove_reader(self, descriptor: int, /) -> object: ...
    def call_soon_threadsafe(self, callback: Callable[[], None], /) -> object: ...


class _Notifier(Owner):
    """Wakes the waiters of one event loop. It lasts for as long as there are any."""

    __slots__ = ("_descriptor", "_loop", "wakers")

    def __init__(self, loop: _Loop) -> None:
        handle = c_void_p()
        checked(_native.notifier_new(byref(handle)))
        self._own(handle, _native.notifier_free)
        self._loop = loop
        self._descriptor = _native.notifier_fd(self._handle)
        self.wakers: dict[int, Callable[[], object]] = {}

    def start(self) -> None:
        _notifiers[self._loop] = self
        if self._descriptor >= 0:
            self._loop.add_reader(self._descriptor, self._dispatch)
        elif isinstance(self._loop, _Hub):
            self._loop.start_thread(self._relay)
        else:
            _thread.start_new_thread(self._relay, ())

    def stop_if_idle(self) -> None:
        if not self.wakers and _notifiers.get(self._loop) is self:
            del _notifiers[self._loop]
            if self._descriptor >= 0:
                self._loop.remove_reader(self._descriptor)

    def _wake(self, number: int) -> None:
        if wake := self.wakers.get(number):
            wake()

    def _dispatch(self) -> None:
        while (number := _native.notifier_take(self._handle, 0)) > 0:
            self._wake(number)

    def _relay(self) -> None:
        """Waits on a thread of its own, since on Windows there is no descriptor to watch."""
        # A loop that was closed with tasks still waiting has nobody to wake.
        with suppress(RuntimeError):
            while _notifiers.get(self._loop) is self:
                if (number := _native.notifier_wait(self._handle, _BLOCK_NS)) > 0:
                    self._loop.call_soon_threadsafe(partial(self._wake, number))


_notifiers: dict[_Loop, _Notifier] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_notifiers.clear)


class Waiter:
    """A call's place in a queue. The permit that it is given goes into `live`."""

    __slots__ = ("_guard", "_live", "_notifier", "number")

    def __init__(self, guard: Resource, live: list[int]) -> None:
        self._guard, self._live = guard, live
        self._notifier: _Notifier | None = None
        self.number = 0

    def join(self, details: Details) -> None:
        """Takes a place."""
        left_ns, notifier = remaining_ns(), self._notifier and self._notifier._handle
        chain = current_chain()
        is_plain = chain is NO_CHAIN and details is NO_DETAILS and left_ns == NEVER
        call = None if is_plain else self._guard._describe(chain, details, left_ns)
        handle = self._guard._handle
        self.number = keeping_answer(_native.join_queue, handle, call, left_ns, notifier)
        checked(self.number)

    def join_on(self, loop: _Loop, details: Details, wake: Callable[[], object]) -> None:
        """Takes a place, and has the loop call `wake` when there may be an answer."""
        if (notifier := _notifiers.get(loop)) is None:
            notifier = _Notifier(loop)
            notifier.start()
        self._notifier = notifier
        self.join(details)
        notifier.wakers[self.number] = wake

    def answer(self, block_ns: int = 0) -> int | None:
        """The admission or the refusal, or None while it still waits."""
        look = _native.await_seat if block_ns else _native.look_for_seat
        answer = keeping_answer(look, self._guard._handle, self.number, block_ns)
        if answer < QUICK_REFUSED:
            if answer & QUICK_QUEUE:
                return None
            self._live[0] = answer & QUICK_PERMIT
        return answer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            _native.leave_queue(self._guard._handle, self.number)
        finally:
            if notifier := self._notifier:
                notifier.wakers.pop(self.number, None)
                notifier.stop_if_idle()


class _Hub:
    """gevent's loop of this thread, with the methods of asyncio's."""

    def __init__(self, gevent: Any) -> None:
        self._hub = gevent.get_hub()

    def __hash__(self) -> int:
        return id(self._hub)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Hub) and other._hub is self._hub

    def add_reader(self, descriptor: int, callback: Callable[[], None], /) -> None:
        self._hub.resilience_reader = self._hub.loop.io(descriptor, 1)
        self._hub.resilience_reader.start(callback)

    def remove_reader(self, _: int, /) -> None:
        self._hub.resilience_reader.close()

    def call_soon_threadsafe(self, callback: Callable[[], None], /) -> None:
        self._hub.loop.run_callback_threadsafe(callback)

    def start_thread(self, work: Callable[[], None]) -> None:
        self._hub.threadpool.spawn(work)


def _wait_in_greenlet(waiter: Waiter, details: Details) -> int:
    import gevent.event

    is_ready = gevent.event.Event()
    waiter.join_on(_Hub(gevent), details, is_ready.set)
    while (answer := waiter.answer()) is None:
        is_ready.wait()
        is_ready.clear()
    return answer


def wait(guard: Resource, details: Details, live: list[int]) -> int:
    """Blocks until the call has a seat or is refused, and gives that answer."""
    waiter = Waiter(guard, live)
    try:
        if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("time"):
            with waiter:
                return _wait_in_greenlet(waiter, details)
        waiter.join(details)
        while (answer := waiter.answer(_BLOCK_NS)) is None:
            # Other kinds of green thread get their turn here.
            time.sleep(0)
        return answer
    finally:
        # No Python function is entered first, since a signal's exception could skip it.
        _native.leave_queue(guard._handle, waiter.number)
