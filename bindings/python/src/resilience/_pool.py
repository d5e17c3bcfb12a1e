"""Bounded pools of threads, for work that its caller may have to leave behind.

`ThreadPoolExecutor` cannot be resized, does not survive a fork, and keeps a process whose work
hangs from exiting. Admission bounds the queue, since a queued task holds a seat.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from contextvars import copy_context
from typing import Any

from . import _abi
from ._context import Within
from ._errors import Rejected
from ._permit import Permit
from ._policy import Args, Function, Kwargs

DEFAULT_THREADS = 64
"""The threads of a resource that has a timeout and no pool in its rules."""
IDLE_SECONDS = 5.0


def _held_lock() -> threading.Lock:
    """A signal: one thread waits to acquire it, and another releases it."""
    lock = threading.Lock()
    lock.acquire()
    return lock


class Task:
    """Work that has been given to a pool. Its caller ends the permit, unless it leaves first."""

    __slots__ = ("_done", "_error", "_is_left", "_permit", "_pool", "_result", "_work", "is_over")

    def __init__(self, pool: _Pool, permit: Permit, work: tuple[Function, Args, Kwargs]) -> None:
        self._pool = pool
        self._permit = permit
        self._work = copy_context(), work
        self._done = _held_lock()
        self._error: BaseException | None = None
        # The pool's lock covers these two.
        self._is_left = self.is_over = False

    def run(self) -> None:
        """Does the work, in its caller's context."""
        context, work = self._work
        try:
            self._result = context.run(self._call, *work)
        except BaseException as error:
            self._error = error

    def _call(self, function: Function, args: Args, kwargs: Kwargs) -> Any:
        permit = self._permit
        if not permit._timeout_ns:
            return function(*args, **kwargs)
        with Within(permit._guard.engine, permit._rule_remaining_ns()):
            return function(*args, **kwargs)

    def hand_over(self) -> None:
        """Wakes the caller, or ends the permit for one that has left."""
        if self._is_left:
            self._error = None
            self._permit._end(_abi.NEUTRAL)
        else:
            self._done.release()

    def wait(self) -> bool:
        """Waits for the work until the deadline. If it is late, the permit is seen to."""
        permit = self._permit
        try:
            while left_ns := permit._remaining_ns():
                nap = -1 if left_ns == _abi.NEVER else permit._guard.engine._nap_seconds(left_ns)
                if self._done.acquire(timeout=nap):
                    return True
            if self.is_over:
                return True
            if permit._late_outcome() == _abi.TIMEOUT:
                permit.time_out()
        except BaseException:
            self._leave()
            raise
        self._leave()
        return False

    def _leave(self) -> None:
        pool = self._pool
        with pool.lock:
            is_queued = self in pool.queue
            if is_queued:
                pool.queue.remove(self)
            self._is_left = not (is_queued or self.is_over)
        if not self._is_left:
            self._permit._end(_abi.NEUTRAL)

    def result(self) -> Any:
        """Returns or raises what the work did."""
        if self._error is None:
            return self._result
        try:
            raise self._error
        finally:
            self._error = None


class _Pool:
    """Threads that start when a task needs them, and end after a few idle seconds."""

    def __init__(self, key: object) -> None:
        self.key = key
        self.lock = _lock
        self.queue: deque[Task] = deque()
        self.idle: list[threading.Lock] = []
        self.threads = self.running = self.max_running = 0

    def staff(self) -> None:
        """Has a thread awake for each task that may run. The lock must be held."""
        wanted = min(self.running + len(self.queue), self.max_running)
        while self.threads - len(self.idle) < wanted:
            if self.idle:
                self.idle.pop().release()
            else:
                threading.Thread(target=self._serve, name="resilience-pool", daemon=True).start()
                self.threads += 1

    def _next_task(self, wake: threading.Lock) -> Task | None:
        if self.queue and self.running < self.max_running:
            self.running += 1
            return self.queue.popleft()
        self.idle.append(wake)
        return None

    def _serve(self) -> None:
        wake = _held_lock()
        while True:
            with self.lock:
                task = self._next_task(wake)
            while task is not None:
                task.run()
                # First, so that a caller that has its result finds the thread free.
                with self.lock:
                    self.running -= 1
                    task.is_over = True
                    following = self._next_task(wake)
                task.hand_over()
                task = following
            if not wake.acquire(timeout=IDLE_SECONDS) and self._retire(wake):
                return

    def _retire(self, wake: threading.Lock) -> bool:
        with self.lock:
            if wake.acquire(blocking=False):
                return False
            self.idle.remove(wake)
            self.threads -= 1
            if not self.threads:
                del _pools[self.key]
            return True


_pools: dict[object, _Pool] = {}
_lock = threading.Lock()


def _start_afresh() -> None:
    """A forked child has none of the threads, and may have a held lock."""
    global _pools, _lock
    _pools, _lock = {}, threading.Lock()


os.register_at_fork(after_in_child=_start_afresh)


def submit(
    permit: Permit, advice: _abi.Advice, function: Function, args: Args, kwargs: Kwargs
) -> Task:
    """Gives work to its resource's pool. Raises `Rejected` if there is no thread for it."""
    guard, threads = permit._guard, advice.pool_threads
    key = guard.engine, advice.pool_id if threads else guard.resource
    with _lock:
        pool = _pools.get(key) or _pools.setdefault(key, _Pool(key))
        pool.max_running = threads or DEFAULT_THREADS
        if not threads and pool.running + len(pool.queue) >= DEFAULT_THREADS:
            message = f"all {DEFAULT_THREADS} threads are busy; a thread bulkhead can give it more"
            raise Rejected(guard.resource, "capacity", None, None, message)
        task = Task(pool, permit, (function, args, kwargs))
        pool.queue.append(task)
        try:
            pool.staff()
        except RuntimeError as error:
            pool.queue.pop()
            raise Rejected(guard.resource, "capacity", None, None, str(error)) from error
        return task
