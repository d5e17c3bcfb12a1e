"""Threads for work that its caller may have to leave behind. Admission bounds how many run.

`ThreadPoolExecutor` does not survive a fork, and keeps a process whose work hangs from exiting.
No lock is made at import, since gevent may patch `threading` afterwards.
"""

from __future__ import annotations

import _thread
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from .._abi import MAX_POOL_THREADS, NEUTRAL, NEVER, QUICK_POOL
from .._errors import Rejected
from .._permit import Permit

IDLE_SECONDS = 5.0


def _held_lock() -> threading.Lock:
    """A signal: one thread waits to acquire it, and another releases it."""
    lock = threading.Lock()
    lock.acquire()
    return lock


class Task:
    """Work for another thread. Its caller ends the permit, unless it leaves first."""

    __slots__ = ("_done", "_error", "_is_shared", "_permit", "_result", "_work")

    def __init__(self, permit: Permit, work: Callable[[], object]) -> None:
        self._permit = permit
        self._work = copy_context(), work
        self._done = _held_lock()
        self._error: BaseException | None = None
        self._is_shared = True

    def start(self) -> None:
        """Gives it to a thread. Raises `Rejected` if there is none to be had."""
        guard = self._permit._guard
        running = _running.get((guard.engine, guard.resource), ())
        if len(running) >= MAX_POOL_THREADS and not self._permit._answer & QUICK_POOL:
            message = f"all {MAX_POOL_THREADS} threads are busy; a thread bulkhead can give it more"
            raise Rejected(guard.resource, "capacity", None, None, message)
        try:
            # Iterating keeps a signal from coming between taking a worker and waking it.
            for worker in iter(_idle.pop, None):
                worker.task = self
                return worker.wake.release()
        except IndexError:
            pass
        try:
            # `Thread.start` breaks the new thread if a signal handler raises inside it.
            _thread.start_new_thread(_Worker(self).serve, ())
        except RuntimeError as error:
            raise Rejected(guard.resource, "capacity", None, None, str(error)) from error

    def run(self) -> None:
        """Does the work, in its caller's context, unless the caller has withdrawn it."""
        if (work := self.take_work()) is None:
            return
        guard = self._permit._guard
        name = guard.engine, guard.resource
        running = _running.setdefault(name, set())
        running.add(self)
        try:
            self._permit._start_work()
            self._result = work[0].run(work[1])
        except BaseException as error:
            self._error = error
        running.discard(self)
        if not running:
            _running.pop(name, None)

    def take_work(self) -> Any:
        """The work, for the first to ask: the thread that runs it, or a caller that leaves."""
        try:
            work = self._work
            del self._work
        except AttributeError:
            return None
        return work

    def finish(self) -> None:
        """Wakes the caller."""
        self._done.release()
        self.let_go()

    def let_go(self) -> None:
        """The thread calls this, and so does a caller that leaves. The second frees the seat."""
        try:
            del self._is_shared
        except AttributeError:
            self._error = None
            self._permit._end(NEUTRAL)

    def wait(self) -> bool:
        """Waits for the work until the deadline, and tells whether it is done."""
        permit = self._permit
        while left_ns := permit._remaining_ns():
            nap = -1 if left_ns == NEVER else permit._guard.engine._nap_seconds(left_ns)
            if self._done.acquire(True, nap):
                return True
        return self._done.acquire(blocking=False)

    def result(self) -> Any:
        """Returns or raises what the work did."""
        if self._error is None:
            return self._result
        try:
            raise self._error
        finally:
            self._error = None


class _Worker:
    """A thread that starts when a task needs it, and ends after a few idle seconds."""

    __slots__ = ("task", "wake")

    def __init__(self, task: Task) -> None:
        self.task = task
        self.wake = _held_lock()

    def serve(self) -> None:
        while True:
            task = self.task
            del self.task
            task.run()
            # First, so that a caller that has its result finds the thread free.
            _idle.append(self)
            task.finish()
            del task
            if not self.wake.acquire(True, IDLE_SECONDS):
                with suppress(ValueError):
                    return _idle.remove(self)
                self.wake.acquire()


_idle: list[_Worker] = []
_running: dict[object, set[Task]] = {}
# A forked child has none of the threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
    os.register_at_fork(after_in_child=_running.clear)
