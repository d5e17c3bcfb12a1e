"""An admitted call."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from types import MethodType
from typing import TYPE_CHECKING, Any, Self
from weakref import ref

from . import _native, _seats
from ._abi import (
    END_CANCELLED,
    END_DEADLINE,
    END_IGNORED,
    END_INNER_DEADLINE,
    END_NOT_STARTED,
    END_RAISED,
    END_TIMED_OUT,
    ERROR_STALE,
    FAILURE,
    NEUTRAL,
    NEVER,
    QUICK_EVENTS,
    QUICK_PERMIT,
    QUICK_QUEUE,
    QUICK_REFUSED,
    QUICK_TIMEOUT,
    QUICK_WAIT,
    STILL_RUNNING,
    SUCCESS,
)
from ._call import NO_DETAILS, Details
from ._context import NO_CHAIN, Scope, current_chain, remaining_ns
from ._convert import checked, pause_to_ns, to_seconds, whole
from ._errors import Rejected, StalePermit, unstarted_in
from ._native import begin_like_quick, end_attempt_quick, exit_quick, timeout_quick, wide
from ._quota import Quota
from ._resource import Resource

if TYPE_CHECKING:
    from ._aio import Alarm

UNASKED = -1


class QueueWatcher:
    """Is told of its context's calls that wait for a seat."""

    waiter: Callable[[], Permit | None] | None = None
    """The latest of them."""


QUEUE_WATCHER: ContextVar[QueueWatcher | None] = ContextVar("resilience.watcher", default=None)


def ending_of(error: BaseException) -> int:
    """How work ended that raised `error`, as an `RSL_END_` fact."""
    if not isinstance(error, Exception):
        # A generator is closed between its items, when nobody is waiting for the work.
        return END_IGNORED if isinstance(error, GeneratorExit) else END_CANCELLED
    if (inner := unstarted_in(error)) is None:
        return END_RAISED
    return inner._as_ending() if isinstance(inner, Rejected) else END_INNER_DEADLINE


@cache
def on_asyncio() -> Any:
    """`_aio`, which costs the import of asyncio. An import statement is slow even after that."""
    from . import _aio

    return _aio


class Permit:
    """The right to make one call. End it once, from any thread; one that is dropped is cancelled.

    As a context manager it sleeps for `wait`, and ends with the block unless it has ended before.
    """

    __slots__ = (
        "__del__",
        "__weakref__",
        "_alarm",
        "_answer",
        "_chain",
        "_details",
        "_due_ns",
        "_guard",
        "_live",
        "_long",
        "_scope",
        "_timeout_ns",
        "_wait_ns",
        "_wide_long",
    )
    # The finaliser runs no Python code, in which a signal handler's exception would be lost.
    __del__: Callable[[], object]
    # The short permit, or zero before admission, until the call ends. It must be ended exactly
    # once: of threads that race, one takes it out, and so does the finaliser.
    _live: list[int]
    _alarm: Alarm | None
    _scope: Scope | None

    def __init__(self, guard: Resource) -> None:
        self._guard = guard
        self._answer, self._chain, self._details = UNASKED, NO_CHAIN, NO_DETAILS
        self._wait_ns = self._timeout_ns = self._long = 0
        self._alarm = self._scope = None
        live = self._live = [0]
        self.__del__ = MethodType(guard._drop, live)

    @property
    def wait(self) -> float:
        """Seconds to wait before starting the work. Zero unless a limit has a `max_wait`."""
        return self._wait_ns / 1e9

    @property
    def timeout(self) -> float | None:
        """Seconds that the work may take after the wait, if a rule says."""
        return self._timeout_ns / 1e9 if self._timeout_ns else None

    @property
    def remaining(self) -> float | None:
        """Seconds until the timeout or the caller's deadline, whichever is first, or None."""
        return to_seconds(self._remaining_ns())

    @property
    def quota(self) -> Quota | None:
        """What the call's key now has left of its tightest limit. None with no limit."""
        return self._guard._quota(self._chain, self._details)

    def charge(self, cost: int) -> None:
        """Gives the call's true cost, before its end. More goes into debt, and less comes back."""
        guard = self._guard
        call, long = guard._describe(self._chain, self._details), self._long_permit()
        status = long and _native.guard_charge(guard._handle, wide(long), call, whole("cost", cost))
        if not long or status == ERROR_STALE:
            raise self._stale()
        checked(status)

    def succeed(self) -> None:
        """The call worked. If it overran its timeout, it counts as timed out."""
        self._end_once(SUCCESS)

    def fail(self) -> None:
        """The call failed."""
        self._end_once(FAILURE)

    def cancel(self) -> None:
        """The call was not made, or its end says nothing of the dependency."""
        self._end_once(NEUTRAL)

    def time_out(self) -> None:
        """Counts a timeout while the work goes on. The call keeps its seats until it is ended."""
        if long := self._lengthen():
            _native.guard_time_out(self._guard._handle, long)
            self._guard.engine._log_events()

    def push_back(self, retry_after: float | None = None) -> None:
        """Tells throttles that the server refused the call, and for how long. End it afterwards."""
        if long := self._lengthen():
            _native.guard_push_back(self._guard._handle, long, pause_to_ns(retry_after))

    def __enter__(self) -> Self:
        if self._wait_ns:
            self._sleep()
        if self._scope is not None:
            self._scope.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        alarm, self._alarm = self._alarm, None
        try:
            if alarm is not None:
                alarm.__exit__(kind, error, None)
        finally:
            if self._scope is not None:
                self._scope.__exit__()
            if error is None:
                self._end(SUCCESS)
            else:
                self._report(self._late_ending() if alarm and alarm.has_rung else ending_of(error))

    async def __aenter__(self) -> Self:
        if self._wait_ns:
            await self._sleep_async()
        return self._begin_async_block()

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self.__exit__(kind, error, None)

    def __reduce__(self) -> str:
        raise TypeError("a Permit cannot be copied or pickled")

    def _begin_async_block(self) -> Self:
        if self._timeout_ns or current_chain().deadline is not None:
            self._alarm = self._new_alarm().__enter__()
        if self._scope is not None:
            self._scope.__enter__()
        return self

    def _new_alarm(self) -> Alarm:
        alarm: Alarm = on_asyncio().Alarm(self)
        return alarm

    def _ask(self, details: Details) -> bool:
        """Asks for admission, unless that has been done, and tells whether to wait for a seat."""
        self._chain, self._details = current_chain(), details
        if (answer := self._answer) == UNASKED:
            answer = self._answer = self._guard._ask(begin_like_quick, details)
            if answer < QUICK_REFUSED:
                self._live[0] = answer & QUICK_PERMIT
        if (is_queued := self._is_queued()) and (watcher := QUEUE_WATCHER.get()):
            watcher.waiter = ref(self)
        return is_queued

    def _is_queued(self) -> bool:
        return self._answer < QUICK_REFUSED and bool(self._answer & QUICK_QUEUE)

    def _take_turn(self, details: Details) -> None:
        """Gets the call admitted, and waits for as long as the rules say. Raises `Rejected`."""
        if self._ask(details):
            self._answer = _seats.wait(self._guard, details, self._live)
        if self._answer > QUICK_PERMIT:
            self._read_answer()
            if self._wait_ns:
                self._sleep()

    async def _take_turn_async(self, details: Details) -> None:
        if self._ask(details):
            self._answer = await on_asyncio().wait_for_seat(self._guard, details, self._live)
        if self._answer > QUICK_PERMIT:
            self._read_answer()
            if self._wait_ns:
                await self._sleep_async()

    def _read_answer(self) -> None:
        guard, answer = self._guard, self._answer
        if answer >= QUICK_REFUSED:
            self.__del__ = tuple
            raise guard._rejection(answer, self._details)
        if answer & QUICK_WAIT:
            self._wait_ns = checked(_native.wait_quick(guard._handle, answer & QUICK_PERMIT))
        if answer & QUICK_TIMEOUT:
            self._timeout_ns = checked(timeout_quick(guard._handle, answer & QUICK_PERMIT))
            self._due_ns = guard.engine._now_ns() + self._wait_ns + self._timeout_ns
        if answer & QUICK_EVENTS:
            guard.engine._log_events()

    def _sleep(self) -> None:
        try:
            self._guard.engine._sleep(self._wait_ns)
        except BaseException:
            self._report(END_NOT_STARTED)
            raise

    async def _sleep_async(self) -> None:
        try:
            await on_asyncio().sleep(self._guard.engine, self._wait_ns)
        except BaseException:
            self._report(END_NOT_STARTED)
            raise

    def _start_work(self) -> None:
        """Starts the call's time and its timeout again, after a wait that was our own."""
        if self._lengthen():
            _native.guard_start_work(self._guard._handle, self._wide_long)
            self._due_ns = self._guard.engine._now_ns() + self._timeout_ns

    def _pause(self) -> int:
        """Stops the call's time while the work waits for its caller. `_resume` takes the result."""
        if self._long or self._lengthen():
            _native.guard_pause(self._guard._handle, self._wide_long)
        return self._guard.engine._now_ns() if self._timeout_ns else NEVER

    def _resume(self, paused_ns: int = NEVER) -> None:
        """Lets the call's time run on, and moves the end of its timeout back by the pause."""
        if self._long:
            _native.guard_resume(self._guard._handle, self._wide_long)
        if paused_ns != NEVER:
            self._due_ns += self._guard.engine._now_ns() - paused_ns

    def _rule_remaining_ns(self) -> int:
        if not self._timeout_ns:
            return NEVER
        left_ns = self._due_ns - self._guard.engine._now_ns()
        return left_ns if left_ns > 0 else 0

    def _remaining_ns(self) -> int:
        own_ns, deadline = self._rule_remaining_ns(), current_chain().deadline
        return own_ns if deadline is None else min(own_ns, deadline.remaining_ns())

    def _late_ending(self) -> int:
        """Whose time ran out: the rule's or the caller's."""
        return END_TIMED_OUT if self._rule_remaining_ns() == 0 else END_DEADLINE

    def _long_permit(self) -> int:
        """The `rsl_permit`, which is safe in a race with the call's end. Zero if it has ended."""
        long = self._long
        if not long and self._live and self._answer != UNASKED:
            long = _native.lengthen_quick(self._guard._handle, self._answer & QUICK_PERMIT)
        # If it has ended meanwhile, the short permit may have named a later call.
        return long if long > 0 and self._live else 0

    def _lengthen(self) -> int:
        """`_long_permit` for a use that changes the call, which must then end by that too."""
        if (long := self._long_permit()) and not self._long:
            # Widened now, since a signal's handler can run after any call within `_end`.
            self._wide_long, self._long = wide(long), long
        return long

    def _end(self, outcome: int) -> bool:
        """Ends the call with an outcome, unless it has ended already."""
        guard, live = self._guard, self._live
        try:
            short = live[0]
            del live[0]
        except IndexError:
            return False
        self.__del__ = tuple
        if self._long:
            if _native.guard_exit(guard._handle, self._wide_long, outcome, None) == 0:
                guard.engine._log_events()
            return True
        answer = exit_quick(guard._handle, short, outcome)
        if answer >= QUICK_EVENTS:
            guard._ended(answer)
        return True

    def _report(self, facts: int, attempts: int = 1, retry_after_ns: int = 0) -> int:
        """Ends the call with what happened, and gives the library's word on what follows.

        With `STILL_RUNNING` the call is only counted, and keeps its seats until `_end`.
        """
        guard, live = self._guard, self._live
        if not live:
            return 0
        pause, left = wide(retry_after_ns), wide(remaining_ns())
        permit: object
        if facts & STILL_RUNNING:
            end, permit = _native.end_attempt, wide(self._lengthen())
        else:
            long = self._long and self._wide_long
            try:
                permit = long or live[0]
                del live[0]
            except IndexError:
                return 0
            self.__del__ = tuple
            end = _native.end_attempt if long else end_attempt_quick
        answer = end(guard._handle, permit, facts, attempts, pause, left)
        if answer < QUICK_EVENTS:
            return answer
        guard._ended(answer)
        return answer - QUICK_EVENTS if answer < QUICK_REFUSED else 0

    def _end_once(self, outcome: int) -> None:
        if not self._end(outcome):
            raise self._stale()

    def _stale(self) -> StalePermit:
        return StalePermit(f"this permit of {self._guard.resource!r} has already ended")


def hold(permit: Permit, answer: int) -> Permit:
    """Gives a new permit the library's answer. If this raises, the answer is still the caller's."""
    permit._answer = answer
    if answer < QUICK_REFUSED:
        permit._live[0] = answer & QUICK_PERMIT
    return permit
